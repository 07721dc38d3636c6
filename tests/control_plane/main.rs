//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod admission;
mod budgets;
mod contention;
mod dashboard;
mod faults;
mod generated;
mod monitoring;
mod programs;
mod reservations;
mod side_by_side;
mod status;
