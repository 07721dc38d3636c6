//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod access;
mod admission;
mod budgets;
mod certificate;
mod chart;
mod clients;
mod contention;
mod dashboard;
mod faults;
mod generated;
mod informer;
mod ingest;
mod install;
mod limits;
mod lists;
mod monitoring;
mod openapi;
mod programs;
mod quotausages;
mod reading;
mod reference;
mod report;
mod reservations;
mod rotation;
mod sample;
mod side_by_side;
mod staleness;
mod startup;
mod status;
mod views;
mod watch;
