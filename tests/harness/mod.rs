//! A real Kubernetes control plane on loopback, with quotaview behind it.
//!
//! The integration tests, the demo and the benchmarks all include this module. Whatever can only
//! mean a broken setup panics with its cause, and dropping a value ends the processes it started.

// Each of those programs uses only a part of it.
#![allow(dead_code, unused_imports)]

mod admin;
mod client;
mod crds;
mod eventually;
pub mod install;
mod karmada;
mod kubectl;
mod kubelet;
mod manifests;
mod metrics;
mod network;
pub mod objects;
mod pki;
mod plane;
mod port;
mod process;
pub mod programs;
mod proxy;
mod server;

pub use client::{Client, Lines, Response, provider};
pub use eventually::{PATIENCE, eventually, eventually_eq};
pub use karmada::karmada_bin;
pub use kubelet::Pod;
pub use metrics::sum_of;
pub use network::Network;
pub use pki::{Ca, Identity};
pub use plane::{ControlPlane, FRONT_PROXY_NAME, Options};
pub use port::Port;
pub use process::{Output, Process, run};
pub use proxy::Proxy;
pub use server::{SERVING_NAMES, Server, ServerBuilder};
