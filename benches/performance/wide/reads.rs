//! Each way of reading, while bindings change all over the fleet and while nothing does.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::rig::Rig;
use crate::Run;
use crate::fleet::Fleet;
use crate::harness::Client;
use crate::measure::{USAGE, fetch, median, timed};
use crate::table::{Figure, grouped, row};

const CHANGES_PER_TICK: usize = 5;
const TICK: Duration = Duration::from_millis(5);

pub async fn measure(run: &Run) {
    let rig = Rig::start(Fleet { quotas: 10 * run.fleet.quotas, ..run.fleet }).await;
    let (quotas, large) = (grouped(rig.fleet.quotas), rig.fleet.namespace(0));
    let usage = |rest: &str| format!("{USAGE}/{rest}");
    let reads = [
        (format!("Table of {quotas} quotas"), &rig.tables, usage("quotausages")),
        (format!("JSON of {quotas} quotas"), &rig.client, usage("quotausages")),
        ("A page of 500 quotas".into(), &rig.tables, usage("quotausages?limit=500")),
        (
            "A tenth of the quotas, by label".into(),
            &rig.tables,
            usage("quotausages?labelSelector=tier%3Dt3"),
        ),
        (
            "No quota, by state".into(),
            &rig.tables,
            usage("quotausages?fieldSelector=status.state%3DExceeded"),
        ),
        (
            "No workload, by state".into(),
            &rig.tables,
            usage("workloadusages?fieldSelector=status.state%3DBlocked"),
        ),
        (
            "Workloads of the large namespace".into(),
            &rig.tables,
            usage(&format!("namespaces/{large}/workloadusages")),
        ),
        ("Table of clusterusages".into(), &rig.tables, usage("clusterusages")),
        (format!("/metrics with {quotas} quotas"), &rig.client, "/metrics".into()),
    ];
    let mut serial = 0;
    for (what, client, path) in reads {
        rig.mark().await;
        let at_rest = sample(run, client, &path).await;
        let changing = tokio::select! {
            time = sample(run, client, &path) => time,
            never = churn(&rig, &mut serial) => match never {},
        };
        run.table.add(
            row(format!("{what}, 1,000 changes a second"), changing).against("at rest", at_rest),
        );
    }
    run.table.add(row("Peak memory after those reads", Figure::Bytes(rig.server.peak_rss())));
}

async fn sample(run: &Run, client: &Client, path: &str) -> Duration {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || started.elapsed() < run.load_time() / 8 {
        // Changes come in between, or a fast read would mostly find its last answer cached.
        tokio::time::sleep(4 * TICK).await;
        times.push(timed(fetch(client, path)).await.0);
    }
    median(times)
}

async fn churn(rig: &Rig, serial: &mut usize) -> Infallible {
    let mut ticks = tokio::time::interval(TICK);
    loop {
        ticks.tick().await;
        // The first binding is left to `mark`. The stride is prime, to reach every namespace.
        let change =
            |serial: usize| (1 + serial * 7919 % (rig.fleet.bindings - 1), 1 + serial as u64 % 97);
        rig.upstream.send((*serial..*serial + CHANGES_PER_TICK).map(change));
        *serial += CHANGES_PER_TICK;
    }
}
