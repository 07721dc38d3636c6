//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod dashboard;
mod admission;
mod budgets;
mod contention;
mod generated;
mod monitoring;
mod programs;
mod reservations;
mod status;
