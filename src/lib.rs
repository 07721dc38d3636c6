//! Live, exact usage of Karmada's FederatedResourceQuotas.
//!
//! `docs/architecture.md` describes the modules. They are public for the binary, the tests and the
//! benchmarks, and are not a stable library interface.

pub mod api;
pub mod ingest;
pub mod karmada;
pub mod ledger;
pub mod quantity;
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
