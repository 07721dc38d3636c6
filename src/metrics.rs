//! The ledger's figures as metrics. They are read at each scrape, so a series goes with its subject.

use std::fmt;
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder};
use prometheus_client::metrics::MetricType;

use crate::ledger::{Ledger, Limits, Resources};
use crate::view::{Store, render};

pub struct LedgerMetrics(pub &'static Store);

impl fmt::Debug for LedgerMetrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("LedgerMetrics")
    }
}

struct Gauges<'a, const N: usize> {
    family: MetricEncoder<'a>,
    labels: [&'static str; N],
}

impl<'a, const N: usize> Gauges<'a, N> {
    fn new(
        out: &'a mut DescriptorEncoder<'_>,
        name: &'static str,
        labels: [&'static str; N],
        help: &'static str,
    ) -> Result<Self, fmt::Error> {
        Ok(Self { family: out.encode_descriptor(name, help, None, MetricType::Gauge)?, labels })
    }

    fn set(&mut self, subject: [&str; N], value: f64) -> fmt::Result {
        let labels: [_; N] = std::array::from_fn(|place| (self.labels[place], subject[place]));
        self.family.encode_family(&labels)?.encode_gauge(&value)
    }
}

/// The resource, type and value of each series.
fn amounts<'a, const N: usize>(
    types: [(&'a str, &'a Limits); N],
) -> impl Iterator<Item = (&'a str, &'a str, f64)> {
    types.into_iter().flat_map(|(kind, amounts)| {
        amounts
            .iter()
            .map(move |(resource, quantity)| (&**resource, kind, quantity.amount.approximate()))
    })
}

impl Collector for LedgerMetrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let (ledger, now) = (self.0.read(), Instant::now());
        freshness(&mut out, &ledger, now)?;
        // An old figure is a wrong one, and with several replicas it would hide the right one.
        if ledger.inputs.check(now).is_ok() {
            quotas(&mut out, &ledger)?;
            clusters(&mut out, &ledger)?;
        }
        if ledger.inputs.check_with_budgets(now).is_ok() {
            budgets(&mut out, &ledger)?;
        }
        Ok(())
    }
}

fn freshness(out: &mut DescriptorEncoder<'_>, ledger: &Ledger, now: Instant) -> fmt::Result {
    let inputs = &ledger.inputs;
    let always = [
        ("bindings", &inputs.bindings),
        ("quotas", &inputs.quotas),
        ("clusters", &inputs.clusters),
    ];
    let all = always.into_iter().chain(inputs.budgets.as_ref().map(|budgets| ("budgets", budgets)));

    let help = "Time since the input was last known to be complete.";
    let mut age = Gauges::new(out, "input_age_seconds", ["input"], help)?;
    for (input, freshness) in all.clone() {
        if let Some(as_of) = freshness.as_of {
            age.set([input], now.duration_since(as_of).as_secs_f64())?;
        }
    }
    let help = "Whether the input is unsynced or too old to answer from.";
    let mut stale = Gauges::new(out, "input_stale", ["input"], help)?;
    for (input, freshness) in all {
        stale.set([input], (!freshness.is_fresh(now)).into())?;
    }
    Ok(())
}

fn quotas(out: &mut DescriptorEncoder<'_>, ledger: &Ledger) -> fmt::Result {
    let accounts = || {
        ledger.namespaces().flat_map(|(namespace, contents)| {
            let accounts = contents.accounts.iter();
            accounts.map(|(name, account)| ([&**namespace, name], account, &contents.totals))
        })
    };
    let help = "A quota's hard, used and pending amounts.";
    let mut gauges = Gauges::new(out, "quota", ["namespace", "quota", "resource", "type"], help)?;
    for ([namespace, name], account, totals) in accounts() {
        let (used, pending) = (account.used(&totals.used), account.used(&totals.pending));
        let types = [("hard", &account.quota.hard), ("used", &used), ("pending", &pending)];
        for (resource, kind, value) in amounts(types) {
            gauges.set([namespace, name, resource, kind], value)?;
        }
    }
    let help = "Workloads of the namespace that a quota has refused.";
    let mut blocked = Gauges::new(out, "quota_blocked_workloads", ["namespace", "quota"], help)?;
    for (subject @ [namespace, _], ..) in accounts() {
        blocked.set(subject, render::blocked_workloads(ledger, namespace) as f64)?;
    }
    let help = "Whether the quota's stored status is wrong.";
    let mut drift = Gauges::new(out, "quota_status_drift", ["namespace", "quota"], help)?;
    accounts()
        .try_for_each(|(subject, account, _)| drift.set(subject, account.is_drifting().into()))
}

fn clusters(out: &mut DescriptorEncoder<'_>, ledger: &Ledger) -> fmt::Result {
    let help = "What is used and assigned on a cluster.";
    let mut gauges = Gauges::new(out, "cluster_usage", ["cluster", "resource", "type"], help)?;
    for cluster in ledger.cluster_names() {
        let [used, assigned] = render::cluster_totals(render::shares_on(ledger, &cluster))
            .each_ref()
            .map(Resources::customary);
        for (resource, kind, value) in amounts([("used", &used), ("assigned", &assigned)]) {
            gauges.set([&cluster, resource, kind], value)?;
        }
    }
    Ok(())
}

fn budgets(out: &mut DescriptorEncoder<'_>, ledger: &Ledger) -> fmt::Result {
    let help = "A budget's hard, allocated and used amounts.";
    let mut gauges = Gauges::new(out, "budget", ["budget", "resource", "type"], help)?;
    for (name, budget) in ledger.budgets() {
        let status = render::budget_status(ledger, budget);
        let types =
            [("hard", &status.hard), ("allocated", &status.allocated), ("used", &status.used)];
        for (resource, kind, value) in amounts(types) {
            gauges.set([name, resource, kind], value)?;
        }
    }
    Ok(())
}
