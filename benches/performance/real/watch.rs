//! 2,000 watches and a stream of lists, all over the aggregator's one connection.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Site;
use super::site::BINDINGS;
use crate::Run;
use crate::fleet::Fleet;
use crate::harness::{Client, ControlPlane, Lines, Server, sum_of};
use crate::measure::{TABLE, USAGE, collect_garbage, fetch, median, within};
use crate::table::{Figure, Target, row};

const WATCHES: usize = 2000;
/// kube-apiserver allows 100 streams on a connection.
const WATCHES_PER_CONNECTION: usize = 80;
const CHANGES: usize = 15;
const PAUSE: Duration = Duration::from_millis(120);
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn measure(run: &Run, site: &mut Site) {
    let fleet = site.fleet;
    let (plane, server) = site.serve(run).await;
    let (spread, _) = fan_out(plane, server, &fleet, fleet.quotas - 1).await;
    let row_of =
        |how, time| row(format!("Upstream event to watcher, median, 2,000 watches {how}"), time);
    run.table.add(
        row_of("over all quotas", spread).target(Target::AtMost(Duration::from_millis(5).into())),
    );
    let (crowded, encodes) = fan_out(plane, server, &fleet, 1).await;
    run.table.add(row_of("of one quota", crowded));
    run.table.add(
        row("Encodes per event in the same", Figure::Count(encodes))
            .target(Target::AtMost(Figure::Count(1.0))),
    );
}

/// Spreads the watches over so many small namespaces. Returns the delay and the encodes per event.
async fn fan_out(
    plane: &ControlPlane,
    server: &Server,
    fleet: &Fleet,
    namespaces: usize,
) -> (Duration, f64) {
    let mut tasks = JoinSet::new();
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let mut watchers = vec![0; namespaces + 1];
    for first in (0..WATCHES).step_by(WATCHES_PER_CONNECTION) {
        let client = plane.admin.fresh();
        let open = (first..first + WATCHES_PER_CONNECTION).map(|watch| {
            let namespace = 1 + watch % namespaces;
            watchers[namespace] += 1;
            open(
                &client,
                format!("{USAGE}/namespaces/{}/quotausages?watch=true", fleet.namespace(namespace)),
            )
        });
        for lines in futures_util::future::join_all(open).await {
            tasks.spawn(stamp(lines, arrived.clone()));
        }
    }
    let (sent, mut upstream) = mpsc::unbounded_channel();
    let version =
        plane.get(&format!("{BINDINGS}?limit=1")).await.1["metadata"]["resourceVersion"].take();
    let path = format!("{BINDINGS}?watch=true&resourceVersion={}", version.as_str().unwrap());
    tasks.spawn(stamp(plane.admin.fresh().stream(&path).await.unwrap(), sent));
    tasks.spawn(keep_listing(plane.admin.fresh().header("accept", TABLE), fleet.namespace(1)));

    let admin = server.client().identity(&plane.ca.client("admin", &["system:masters"]));
    let encodes = async || {
        let is_encode =
            |line: &str| line.contains(r#"cache="events""#) && line.contains(r#"result="miss""#);
        sum_of(&fetch(&admin, "/metrics").await.text(), "quotaview_cache_lookups_total", is_encode)
    };
    collect_garbage(plane).await;
    let (encodes_before, mut delays) = (encodes().await, Vec::new());
    for change in 0..CHANGES {
        tokio::time::sleep(PAUSE).await;
        let namespace = 1 + change % namespaces;
        // Each call has a binding of its own, or a patch could repeat an earlier one.
        let index = fleet.members(namespace).start + usize::from(namespaces == 1);
        let clusters = fleet.placement(index, change as u64 + 1).into_iter();
        let clusters: Vec<_> =
            clusters.map(|(name, replicas)| json!({"name": name, "replicas": replicas})).collect();
        let (code, body) =
            plane.patch(&fleet.binding_path(index), &json!({"spec": {"clusters": clusters}})).await;
        assert_eq!(code, 200, "{body}");
        let event: Instant = within(PATIENCE, "the upstream event", upstream.recv()).await.unwrap();
        for _ in 0..watchers[namespace] {
            let arrival = within(PATIENCE, "a watcher's event", arrivals.recv()).await.unwrap();
            delays.push(arrival.saturating_duration_since(event));
        }
    }
    let encodes = (encodes().await - encodes_before) / CHANGES as f64;
    assert!(tasks.try_join_next().is_none(), "a watch or a list failed");
    (median(delays), encodes)
}

async fn open(client: &Client, path: String) -> Lines {
    let mut lines = client.stream(&path).await.unwrap();
    let first = lines.event().await;
    assert_eq!(first["type"], "ADDED", "{first}");
    lines
}

async fn stamp(mut lines: Lines, arrivals: mpsc::UnboundedSender<Instant>) {
    while let Ok(Some(_)) = lines.line().await {
        let _ = arrivals.send(Instant::now());
    }
}

async fn keep_listing(client: Client, namespace: String) {
    loop {
        fetch(&client, &format!("{USAGE}/quotausages?limit=500")).await;
        fetch(&client, &format!("{USAGE}/namespaces/{namespace}/workloadusages")).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
