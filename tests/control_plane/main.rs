//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod admission;
mod budgets;
mod contention;
mod access;
mod dashboard;
mod faults;
mod generated;
mod ingest;
mod monitoring;
mod programs;
mod reservations;
mod side_by_side;
mod status;
mod quotausages;
mod reference;
mod report;
mod sample;
mod startup;
mod views;
