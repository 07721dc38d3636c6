//! Live, exact usage of Karmada's FederatedResourceQuotas.
//!
//! `docs/architecture.md` describes the modules. They are public for the binary, the tests and the
//! benchmarks, and are not a stable library interface.

pub mod admission;
pub mod api;
pub mod apiserver;
pub mod app;
pub mod cli;
pub mod controllers;
pub mod ingest;
pub mod karmada;
pub mod ledger;
pub mod metrics;
pub mod net;
pub mod quantity;
pub mod report;
pub mod selector;
pub mod view;

/// Settings that make a property test try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
