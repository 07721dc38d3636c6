//! Totals stay right whatever happens to the API server, and whatever is stored in it.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::objects::{self, binding, quota};
use crate::harness::{Client, ControlPlane, Options, PATIENCE, Proxy, eventually, eventually_eq};
use crate::sample::{API, QUOTAVIEW, assert_says};

/// More than a page of a list.
const BINDINGS: usize = 520;

fn small(number: usize) -> Value {
    binding("big", &format!("app-{number}")).request(&[("cpu", "1")]).on("east", 1).build()
}

async fn status(client: &Client, namespace: &str, name: &str) -> Value {
    let path = format!("{API}/namespaces/{namespace}/quotausages/{name}");
    // While it has no answer, it closes connections.
    client.fresh().get(&path).await.json()["status"].take()
}

async fn wait_for_cpu(client: &Client, cpu: usize) {
    eventually_eq(PATIENCE, "used cpu", json!({"cpu": cpu.to_string()}), async || {
        status(client, "big", "compute").await["used"].clone()
    })
    .await;
}

#[tokio::test]
async fn totals_survive_late_crds_lost_watches_restarts_and_absurd_objects() {
    let plane =
        ControlPlane::start_with(Options { without_crds: true, ..Options::default() }).await;
    let proxy = Proxy::start(&[plane.port()]).await;
    let flags = ["--controllers=-status", "--leader-elect=false", "--cache-sync-timeout=0s"];
    let server = plane.server(QUOTAVIEW).args(&flags).through(&proxy).spawn().await;
    let client = server.client().identity(&plane.ca.client("root", &["system:masters"]));
    let lists = || server.log().matches("listed resourcebindings").count();

    // Without CRDs there is discovery, but no answer, not even an empty one.
    eventually(PATIENCE, "the missing CRD to be named", async || {
        let log = server.log();
        if log.contains("does not serve resourcebindings") { Ok(()) } else { Err(log) }
    })
    .await;
    eventually_eq(PATIENCE, "discovery", 200, async || client.fresh().get(API).await.code).await;
    let early = client.get(&format!("{API}/quotausages")).await;
    assert_eq!((early.code, early.header("retry-after")), (429, "1"), "{}", early.text());
    assert_says(&server.client().get("/readyz").await.text(), &["[-]sync failed"]);

    plane.install_crds().await;
    plane.load_all(&[quota("big", "compute", &[("cpu", "1000")]).build(), small(0)]).await;
    server.wait_ready().await;
    wait_for_cpu(&client, 1).await;

    // A restarted API server has no history to resume from, so the watch gets 410 Gone.
    let lists_before = lists();
    proxy.refuse();
    let load = async |number| drop(plane.load(&small(number)).await);
    stream::iter(1..=BINDINGS).for_each_concurrent(8, load).await;
    assert_eq!(plane.delete(&objects::path(&small(0))).await.0, 200);
    plane.stop_apiserver();
    plane.start_apiserver().await;
    proxy.resume();
    wait_for_cpu(&client, BINDINGS).await;
    assert!(lists() > lists_before, "it listed again");

    // A broken connection alone loses nothing either.
    proxy.refuse();
    plane.delete(&objects::path(&small(1))).await;
    proxy.resume();
    wait_for_cpu(&client, BINDINGS - 1).await;

    absurd_objects(&plane, &client).await;
    server.assert_running();
}

async fn absurd_objects(plane: &ControlPlane, client: &Client) {
    let odd = |name, cpu, replicas| {
        binding("odd", name).request(&[("cpu", cpu)]).on("east", replicas).replicas(1).build()
    };
    plane
        .load_all(&[
            quota("odd", "broken", &[("cpu", "-1"), ("memory", "1Gi")]).build(),
            quota("odd", "compute", &[("cpu", "10")]).build(),
            odd("negative", "-3", 1),
            odd("fewer-than-none", "1", -2),
            odd("enormous", "1e999999999", 1),
            odd("overflowing", "9e18", 2_000_000_000),
            odd("sound", "2", 2),
        ])
        .await;
    let used = async || status(client, "odd", "compute").await["used"].clone();
    eventually_eq(PATIENCE, "usage", json!({"cpu": "4"}), used).await;

    let warnings = status(client, "odd", "compute").await["warnings"].take();
    let invalid = warnings.as_array().unwrap().iter().filter(|it| it["reason"] == "InvalidBinding");
    assert_eq!(invalid.count(), 4, "{warnings}");
    assert_says(
        &warnings.to_string(),
        &[
            "Binding negative is left out of all totals: its request for cpu is negative",
            "Binding fewer-than-none is left out of all totals: cluster east has -2 replicas",
            "Binding enormous is left out of all totals: its request for cpu",
            "Binding overflowing is left out of all totals: its total of cpu overflows",
        ],
    );
    let broken = status(client, "odd", "broken").await;
    assert_eq!(broken["used"], json!({"memory": "0"}));
    assert_says(&broken["warnings"].to_string(), &["InvalidQuota", "cpu, -1, is negative"]);
    let neighbour = status(client, "big", "compute").await;
    assert_eq!(neighbour["used"]["cpu"], (BINDINGS - 1).to_string());
    assert!(!neighbour["warnings"].to_string().contains("Invalid"), "{neighbour}");

    // A corrected binding counts, and deleting an invalid one takes nothing away.
    plane.delete(&objects::path(&odd("overflowing", "0", 0))).await;
    let corrected = odd("negative", "3", 1);
    plane.patch(&objects::path(&corrected), &json!({"spec": corrected["spec"]})).await;
    eventually_eq(PATIENCE, "usage", json!({"cpu": "7"}), used).await;
    let warnings = status(client, "odd", "compute").await["warnings"].to_string();
    assert_eq!(warnings.matches("InvalidBinding").count(), 2, "{warnings}");
}
