//! The ledger's figures as metrics. They are read at each scrape, so a series goes with its subject.

use std::fmt;
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::ledger::{Ledger, Limits, Name, Resources};
use crate::view::{Store, render};

pub struct LedgerMetrics(pub &'static Store);

impl fmt::Debug for LedgerMetrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("LedgerMetrics")
    }
}

struct Gauges {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    series: Vec<(Vec<Name>, f64)>,
}

impl Gauges {
    fn new(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Self {
        Self { name, help, labels, series: Vec::new() }
    }

    fn set(&mut self, subject: &[&Name], value: f64) {
        self.series.push((subject.iter().copied().cloned().collect(), value));
    }

    /// One series for each resource and type.
    fn set_amounts(&mut self, subject: &[&Name], types: &[(&str, &Limits)]) {
        for (kind, amounts) in types {
            let kind = Name::from(*kind);
            for (resource, quantity) in *amounts {
                self.set(&[subject, &[resource, &kind]].concat(), quantity.amount.approximate());
            }
        }
    }
}

impl Collector for LedgerMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let all = gather(&self.0.read(), Instant::now());
        for gauges in all {
            let mut family =
                encoder.encode_descriptor(gauges.name, gauges.help, None, MetricType::Gauge)?;
            for (values, value) in &gauges.series {
                let labels: Vec<_> = gauges
                    .labels
                    .iter()
                    .copied()
                    .zip(values.iter().map(|value| &**value))
                    .collect();
                family.encode_family(&labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

fn gather(ledger: &Ledger, now: Instant) -> Vec<Gauges> {
    let mut all = Vec::from(freshness(ledger, now));
    // An old figure is a wrong one, and with several replicas it would hide the right one.
    if ledger.inputs.check(now).is_ok() {
        all.extend(quotas(ledger));
        all.push(clusters(ledger));
    }
    if ledger.inputs.check_with_budgets(now).is_ok() {
        all.push(budgets(ledger));
    }
    all
}

fn freshness(ledger: &Ledger, now: Instant) -> [Gauges; 2] {
    let mut age = Gauges::new(
        "input_age_seconds",
        &["input"],
        "Time since the input was last known to be complete.",
    );
    let mut stale = Gauges::new(
        "input_stale",
        &["input"],
        "Whether the input is unsynced or too old to answer from.",
    );
    let inputs = &ledger.inputs;
    let always = [
        ("bindings", &inputs.bindings),
        ("quotas", &inputs.quotas),
        ("clusters", &inputs.clusters),
    ];
    for (input, freshness) in
        always.into_iter().chain(inputs.budgets.as_ref().map(|budgets| ("budgets", budgets)))
    {
        stale.set(&[&input.into()], (!freshness.is_fresh(now)).into());
        if let Some(as_of) = freshness.as_of {
            age.set(&[&input.into()], now.duration_since(as_of).as_secs_f64());
        }
    }
    [age, stale]
}

fn quotas(ledger: &Ledger) -> [Gauges; 3] {
    let mut amounts = Gauges::new(
        "quota",
        &["namespace", "quota", "resource", "type"],
        "A quota's hard, used and pending amounts.",
    );
    let mut blocked = Gauges::new(
        "quota_blocked_workloads",
        &["namespace", "quota"],
        "Workloads of the namespace that a quota has refused.",
    );
    let mut drift = Gauges::new(
        "quota_status_drift",
        &["namespace", "quota"],
        "Whether the quota's stored status is wrong.",
    );
    for (namespace, contents) in ledger.namespaces() {
        for (name, account) in &contents.accounts {
            let status = render::quota_figures(ledger, account, &contents.totals);
            let pending = account.used(&contents.totals.pending);
            amounts.set_amounts(
                &[namespace, name],
                &[("hard", &status.hard), ("used", &status.used), ("pending", &pending)],
            );
            blocked.set(&[namespace, name], status.blocked as f64);
            drift.set(&[namespace, name], account.is_drifting().into());
        }
    }
    [amounts, blocked, drift]
}

fn clusters(ledger: &Ledger) -> Gauges {
    let mut amounts = Gauges::new(
        "cluster_usage",
        &["cluster", "resource", "type"],
        "What is used and assigned on a cluster.",
    );
    for cluster in ledger.cluster_names() {
        let [used, assigned] = render::cluster_totals(render::shares_on(ledger, &cluster))
            .each_ref()
            .map(Resources::customary);
        amounts.set_amounts(&[&cluster], &[("used", &used), ("assigned", &assigned)]);
    }
    amounts
}

fn budgets(ledger: &Ledger) -> Gauges {
    let mut amounts = Gauges::new(
        "budget",
        &["budget", "resource", "type"],
        "A budget's hard, allocated and used amounts.",
    );
    for (name, budget) in ledger.budgets() {
        let status = render::budget_status(ledger, budget);
        amounts.set_amounts(
            &[name],
            &[("hard", &status.hard), ("allocated", &status.allocated), ("used", &status.used)],
        );
    }
    amounts
}
