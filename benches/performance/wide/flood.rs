//! A flood of updates that change no charge, as when member clusters report status.

use std::time::Duration;

use tokio::task::JoinSet;

use super::rig::Rig;
use crate::Run;
use crate::measure::{USAGE, cpu, timed};
use crate::table::{Figure, row};

pub async fn measure(run: &Run) {
    let rig = Rig::start(run.fleet).await;
    let (idle_cpu, idle_rate) = flood(&rig, 0).await;
    let (busy_cpu, busy_rate) = flood(&rig, 1).await;
    run.table.add(
        row("CPU per status-only update in a flood", idle_cpu)
            .against("a change of replicas", busy_cpu),
    );
    run.table.add(
        row("Status-only updates taken in", idle_rate).against("changes of replicas", busy_rate),
    );

    let mut watches = JoinSet::new();
    for resource in ["quotausages", "clusterusages"] {
        let path = format!("{USAGE}/{resource}?watch=true");
        let mut lines = rig.client.fresh().stream(&path).await.unwrap();
        watches.spawn(async move { while let Ok(Some(_)) = lines.line().await {} });
    }
    let (watched_cpu, _) = flood(&rig, 2).await;
    assert!(watches.try_join_next().is_none(), "a watch ended");
    let watched = row("CPU per change with all quotas and clusters watched", watched_cpu);
    run.table.add(watched.against("unwatched", busy_cpu));
}

/// Sends a new version of every binding but the one that `mark` uses, with `extra` replicas.
async fn flood(rig: &Rig, extra: u64) -> (Duration, Figure) {
    let (events, before) = (rig.fleet.bindings as u32, cpu(&rig.server));
    let (time, ()) =
        timed(rig.mark_after((1..rig.fleet.bindings).map(|index| (index, extra)))).await;
    (
        (cpu(&rig.server) - before) / events,
        Figure::PerSecond(f64::from(events) / time.as_secs_f64()),
    )
}
