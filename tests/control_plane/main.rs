//! Tests against a real etcd and kube-apiserver. They are one binary, since each is linked anew.

#[path = "../harness/mod.rs"]
mod harness;

mod access;
mod admission;
mod budgets;
mod clients;
mod contention;
mod access;
mod certificate;
mod chart;
mod dashboard;
mod faults;
mod generated;
mod ingest;
mod informer;
mod limits;
mod lists;
mod install;
mod monitoring;
mod openapi;
mod programs;
mod quotausages;
mod reference;
mod report;
mod reservations;
mod sample;
mod side_by_side;
mod startup;
mod status;
mod views;
mod reading;
mod reservations;
mod rotation;
mod side_by_side;
mod staleness;
mod status;
mod watch;
