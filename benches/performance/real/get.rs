//! GETs of one object by a user whom RBAC authorizes, against Karmada's aggregated server.

use std::time::Duration;

use serde_json::json;

use super::Site;
use crate::Run;
use crate::harness::{Client, ControlPlane, FRONT_PROXY_NAME, Process, karmada_bin, objects};
use crate::measure::{Tally, USAGE, collect_garbage, cpu, fetch};
use crate::table::{Figure, Target, grouped, row};

const STREAMS: usize = 16;
const USER: &str = "system:serviceaccount:karmada-system:reader";

struct Costs {
    bytes: usize,
    cpu: Duration,
    direct: Figure,
    aggregated: Figure,
}

pub async fn measure(run: &Run, site: &mut Site) {
    let groups = ["usage.quotaview.io", "cluster.karmada.io"];
    let rule =
        json!({"apiGroups": groups, "resources": ["quotausages", "clusters"], "verbs": ["get"]});
    let token = site.token_with("reader", rule).await;
    let path = format!("{USAGE}/namespaces/{}/quotausages/compute", site.fleet.namespace(1));
    let (plane, server) = site.serve(run).await;
    let ours = costs(run, plane, &token, server, server.port(), &path).await;

    let mut theirs = None;
    if karmada_bin().is_some() {
        theirs = run.table.attempt("get: Karmada", karmada(run, plane, &token, ours.bytes)).await;
        plane.unregister_karmada_aggregated_apiserver().await;
    }
    let theirs = theirs.as_ref();
    let name = format!("Karmada, {} B", grouped(theirs.map_or(0, |theirs| theirs.bytes)));
    let cpu = row(format!("CPU per authorized GET of {} B", grouped(ours.bytes)), ours.cpu);
    run.table
        .add(cpu.beside(&name, theirs.map(|theirs| theirs.cpu)).target(Target::TimesLess(10.0)));
    run.table.add(
        row("GETs, directly", ours.direct).beside("Karmada", theirs.map(|theirs| theirs.direct)),
    );
    let rate = row("GETs through the aggregator", ours.aggregated);
    run.table.add(
        rate.beside("Karmada", theirs.map(|theirs| theirs.aggregated))
            .target(Target::TimesMore(2.5)),
    );
}

/// Serves a Cluster of about `bytes`.
async fn karmada(run: &Run, plane: &ControlPlane, token: &str, bytes: usize) -> Costs {
    let server = plane.start_karmada_aggregated_apiserver().await;
    let cluster = objects::cluster("sample", "region", &[]);
    let path = objects::path(&cluster);
    plane.load(&cluster).await;
    let pad = async |length| {
        let patch = json!({"metadata": {"annotations": {"padding": "x".repeat(length)}}});
        plane.patch(&path, &patch).await.1.to_string().len()
    };
    pad(bytes.saturating_sub(pad(0).await)).await;
    costs(run, plane, token, &server, server.held_port(), &path).await
}

async fn costs(
    run: &Run,
    plane: &ControlPlane,
    token: &str,
    server: &Process,
    port: u16,
    path: &str,
) -> Costs {
    // The direct requests are those that the aggregator would send.
    let front_proxy = plane.front_proxy_ca.client(FRONT_PROXY_NAME, &[]);
    let direct = Client::new(port).identity(&front_proxy).header("x-remote-user", USER);
    // That lets a Go server answer from its cache, which is its best case.
    let cached = format!("{path}?resourceVersion=0");
    let bytes = fetch(&direct, &cached).await.body.len();
    let load = async |client: &Client, path: &str, length| {
        let tally = Tally::of(length, STREAMS, async |_| client.get(path).await.code == 200).await;
        assert_eq!(tally.failed, 0, "GETs of {path} failed");
        tally
    };
    let warm_up = run.load_time() / 8;

    collect_garbage(plane).await;
    load(&direct, &cached, warm_up).await;
    let before = cpu(server);
    let tally = load(&direct, &cached, run.load_time()).await;
    let cpu = (cpu(server) - before) / tally.passed;

    let user = plane.client().token(token);
    load(&user, path, warm_up).await;
    Costs {
        bytes,
        cpu,
        direct: tally.rate(),
        aggregated: load(&user, path, run.load_time()).await.rate(),
    }
}
