//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod dashboard;
mod generated;
mod monitoring;
mod programs;
