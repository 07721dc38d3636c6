//! The status controller beside a webhook that reserves before bindings are stored.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::contention::*;
use crate::harness::{ControlPlane, Options, PATIENCE, Proxy, eventually, objects};

const LIMIT: i64 = 10;

async fn contested_plane(options: Options) -> (ControlPlane, [Webhook; 2]) {
    let plane = ControlPlane::start_with(options).await;
    plane.load_all(&[compute("shop", &[("cpu", &LIMIT.to_string())])]).await;
    let webhooks = [reserving_webhook(&plane).await, slow_webhook(&plane).await];
    (plane, webhooks)
}

#[tokio::test]
async fn the_limit_holds_through_a_restart_a_relist_a_stall_and_a_new_leader() {
    let options =
        Options { apiserver_flags: vec!["--watch-cache=false".into()], ..Options::default() };
    let (plane, _webhooks) = contested_plane(options).await;
    let proxy = Proxy::start(&[plane.port()]).await;
    let mut replicas = vec![quotaview(&plane).through(&proxy).args(&SHORT_LEASE).start().await];
    let (watch, churn) = (PeakWatch::start(&plane, "shop"), Churn::start(&plane, "shop", 6));
    assert_eq!(
        plane
            .create(&objects::collection(&cpus("shop", "any", 0)), &cpus("shop", "doomed", 1))
            .await
            .0,
        403
    );
    churn.advance(30).await;

    replicas[0].respawn();
    churn.advance(30).await;

    let lists = || replicas[0].log().matches("listed resourcebindings").count();
    let lists_before = lists();
    proxy.refuse();
    for name in ["a", "b", "c"] {
        plane.load(&objects::namespace(name)).await;
    }
    plane.compact_etcd().await;
    proxy.resume();
    eventually(PATIENCE, "a relist", async || (lists() > lists_before).then_some(()).ok_or(()))
        .await;
    churn.advance(20).await;

    proxy.stall();
    sleep(Duration::from_secs(2)).await;
    proxy.resume();
    replicas.push(quotaview(&plane).args(&SHORT_LEASE).start().await);
    churn.advance(20).await;

    replicas[leader(&plane, &replicas).await].kill();
    churn.advance(30).await;
    churn.stop().await;
    eventually(PATIENCE, "status to equal what is stored", async || {
        let stored = stored_cpus(&plane.get(&quota_path("shop", "compute")).await.1);
        if stored == watch.now() { Ok(()) } else { Err((stored, watch.now())) }
    })
    .await;
    assert!((LIMIT - 3..=LIMIT).contains(&watch.peak()), "the peak was {}", watch.peak());
}

/// Shows that the test above can fail.
#[tokio::test]
async fn a_reconciler_that_writes_the_total_overruns_the_limit() {
    let (plane, _webhooks) = contested_plane(Options::default()).await;
    let (watch, _churn) = (PeakWatch::start(&plane, "shop"), Churn::start(&plane, "shop", 6));
    let status = format!("{}/status", quota_path("shop", "compute"));
    eventually(PATIENCE, "an overrun", async || {
        plane
            .edit(&status, json!({"status": {"overallUsed": {"cpu": watch.now().to_string()}}}))
            .await;
        if watch.peak() > LIMIT { Ok(()) } else { Err(watch.peak()) }
    })
    .await;
}

#[tokio::test]
async fn a_reservation_that_is_never_stored_expires_in_a_busy_namespace() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "99")])]).await;
    let _reserving = reserving_webhook(&plane).await;
    let _server = quotaview(&plane).start().await;
    let passing = cpus("shop", "passing", 1);
    plane.load(&cpus("shop", "taken", 1)).await;
    assert_eq!(
        plane.create(&objects::collection(&passing), &cpus("shop", "taken", 1)).await.0,
        409
    );

    let mut rounds = 0;
    eventually(PATIENCE, "the reservation to go", async || {
        rounds += 1;
        plane.load(&passing).await;
        plane.delete(&objects::path(&passing)).await;
        sleep(Duration::from_millis(250)).await;
        let stored = stored_cpus(&plane.get(&quota_path("shop", "compute")).await.1);
        if stored == 1 { Ok(()) } else { Err(stored) }
    })
    .await;
    assert!(rounds > 1, "it was erased at once");
}
