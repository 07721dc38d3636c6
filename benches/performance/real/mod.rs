//! Sections that run against a real etcd and kube-apiserver.

pub mod admission;
pub mod budget;
mod etcd;
pub mod get;
pub mod kubectl;
mod relist;
mod site;
mod statuses;
pub mod sync;
pub mod watch;

pub use site::Site;
