//! The status controller and its runtime.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::contention::*;
use crate::harness::{ControlPlane, PATIENCE, Proxy, eventually, eventually_eq, objects};

const QUOTA_WRITES: &str = "federatedresourcequotas";

#[tokio::test]
async fn status_follows_bindings_and_the_spec_and_is_repaired() {
    let plane = ControlPlane::start().await;
    let mut quota = compute("shop", &[("cpu", "5"), ("requests.memory", "1Gi"), ("pods", "3")]);
    let members = json!([{"clusterName": "member1", "used": {"cpu": "7"}}]);
    quota["status"] = json!({"aggregatedStatus": members});
    let mut leaving = compute("leaving", &[("cpu", "5")]);
    leaving["metadata"]["finalizers"] = json!(["example.io/hold"]);
    plane
        .load_all(&[
            quota.clone(),
            leaving.clone(),
            cpus("shop", "web", 2),
            cpus("leaving", "web", 1),
        ])
        .await;
    plane.delete(&objects::path(&leaving)).await;
    let mut server =
        quotaview(&plane).args(&["--federated-resource-quota-sync-period=200ms"]).start().await;

    let path = objects::path(&quota);
    let await_status = async |overall: &Value, used: Value| {
        let expected =
            json!({"overall": overall, "overallUsed": used, "aggregatedStatus": members});
        eventually_eq(PATIENCE, "the status", expected, async || {
            plane.get(&path).await.1["status"].take()
        })
        .await;
    };
    await_status(&quota["spec"]["overall"], json!({"cpu": "2", "requests.memory": "0"})).await;
    plane.load(&cpus("shop", "api", 1)).await;
    plane.await_stored_cpus("shop", 3).await;
    plane.edit(&binding_path("shop", "web"), scaled_to(6)).await;
    plane.await_stored_cpus("shop", 7).await;
    eventually_eq(PATIENCE, "the Events", ["QuotaExceeded"], async || {
        plane.event_reasons(None).await
    })
    .await;

    // Neither a restart nor time makes it write, or say anything, again.
    let writes = plane.writes_to(QUOTA_WRITES).await;
    server.restart().await;
    eventually(PATIENCE, "a reconcile", async || {
        (metric(&plane, &server, "quotaview_reconciles_total").await > 0.0).then_some(()).ok_or(())
    })
    .await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(plane.writes_to(QUOTA_WRITES).await, writes);

    plane.delete(&binding_path("shop", "web")).await;
    plane
        .edit(
            &path,
            json!({"spec": {"overall": {"cpu": "8", "requests.memory": null, "pods": null}}}),
        )
        .await;
    await_status(&json!({"cpu": "8"}), json!({"cpu": "1"})).await;
    for corruption in [
        json!({"overallUsed": {"cpu": "-4", "pods": "9"}}),
        json!({"overall": null, "overallUsed": null}),
    ] {
        plane.edit(&format!("{path}/status"), json!({"status": corruption})).await;
        await_status(&json!({"cpu": "8"}), json!({"cpu": "1"})).await;
    }
    assert_eq!(plane.event_reasons(None).await, ["QuotaExceeded", "QuotaRecovered"]);
    assert_eq!(plane.get(&objects::path(&leaving)).await.1["status"], Value::Null);
    assert_eq!(metric(&plane, &server, "quotaview_recount_differences_total").await, 0.0);
}

#[tokio::test]
async fn a_burst_is_merged_and_a_failing_quota_backs_off_alone() {
    let plane = ControlPlane::start().await;
    plane
        .load_all(
            &["busy", "calm", "broken"].map(|namespace| compute(namespace, &[("cpu", "999")])),
        )
        .await;
    let refuse = |request: Value| async move {
        if request["namespace"] == "broken" { Err("not today".into()) } else { Ok(()) }
    };
    let _refusing = Webhook::start(&plane, "refusing", QUOTA_WRITES, refuse).await;
    let started = Instant::now();
    let server = quotaview(&plane).args(&["--rate-limiter-base-delay=200ms"]).start().await;

    let mut versions = plane
        .admin
        .stream(&format!(
            "{}?watch=true&resourceVersion=0",
            objects::collection(&compute("busy", &[]))
        ))
        .await
        .unwrap();
    let burst_started = Instant::now();
    for number in 0..150 {
        plane
            .load(&cpus(if number == 75 { "calm" } else { "busy" }, &format!("web-{number}"), 1))
            .await;
    }
    let mut writes = 0;
    while let stored @ ..149 = stored_cpus(&versions.event().await["object"]) {
        // The write of zero may be from before the burst.
        writes += i32::from(stored > 0);
    }
    // Bounds that only a slower machine can make easier.
    assert!(
        f64::from(writes) <= 10.0 * burst_started.elapsed().as_secs_f64() + 1.0,
        "{writes} writes"
    );
    plane.await_stored_cpus("calm", 1).await;
    eventually_eq(PATIENCE, "the Events", ["StatusWriteFailed"], async || {
        plane.event_reasons(Some("broken")).await
    })
    .await;
    let failures = eventually(PATIENCE, "a failure to be counted", async || {
        let failed = r#"quotaview_reconciles_total{controller="status",result="failed"}"#;
        Some(metric(&plane, &server, failed).await).filter(|count| *count > 0.0).ok_or(())
    })
    .await;
    assert!(
        failures <= (started.elapsed().as_secs_f64() * 5.0).log2() + 2.0,
        "{failures} failures"
    );
    assert!(server.log().contains("not today"));
}

#[tokio::test]
async fn the_lease_passes_on_after_a_stop_a_kill_and_a_cut() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "99")]), cpus("shop", "web", 1)]).await;
    let proxies = [Proxy::start(&[plane.port()]).await, Proxy::start(&[plane.port()]).await];
    let mut replicas = Vec::new();
    for proxy in &proxies {
        replicas.push(quotaview(&plane).through(proxy).args(&SHORT_LEASE).start().await);
    }
    let converges_on = async |count| {
        plane.edit(&binding_path("shop", "web"), scaled_to(count)).await;
        plane.await_stored_cpus("shop", count).await;
    };
    let holder = async || plane.get(LEASE).await.1["spec"]["holderIdentity"].take();

    let (first, identity) = (leader(&plane, &replicas).await, holder().await);
    assert!(replicas[first].terminate().await.success());
    assert_ne!(holder().await, identity, "the lease wasn't released");
    converges_on(7).await;
    replicas[first].restart().await;

    let second = leader(&plane, &replicas).await;
    replicas[second].kill();
    converges_on(3).await;
    replicas[second].restart().await;

    let (third, identity) = (leader(&plane, &replicas).await, holder().await);
    proxies[third].stall();
    eventually(PATIENCE, "a new holder", async || {
        (holder().await != identity).then_some(()).ok_or(())
    })
    .await;
    assert_eq!(metric(&plane, &replicas[third], "quotaview_leader ").await, 0.0, "it still leads");
    converges_on(5).await;
    proxies[third].resume();
    replicas[1 - third].terminate().await;
    converges_on(2).await;
}

#[tokio::test]
async fn the_lease_is_renewed_and_released_though_someone_else_wrote_it_last() {
    let plane = ControlPlane::start().await;
    let (admin, has_cut_in) = (plane.admin.clone(), AtomicBool::new(false));
    // A write between the release's read and its own, as a renewal still on its way would be.
    let _cutting_in = Webhook::start(&plane, "cutting-in", "leases", move |request| {
        let is_release =
            request["name"] == "quotaview" && request["object"]["spec"]["holderIdentity"].is_null();
        let cuts_in = is_release
            && request["operation"] == "UPDATE"
            && !has_cut_in.swap(true, Ordering::Relaxed);
        let admin = admin.header("content-type", "application/merge-patch+json");
        async move {
            if cuts_in {
                let note = json!({"metadata": {"annotations": {"note": "late"}}});
                admin.send(Method::PATCH, LEASE, note.to_string()).await.unwrap();
            }
            Ok(())
        }
    })
    .await;
    let server = quotaview(&plane).start().await;
    let renewed_after = async |earlier: &Value| {
        eventually(PATIENCE, "a renewal", async || {
            let time = plane.get(LEASE).await.1["spec"]["renewTime"].clone();
            if time.is_string() && time != earlier["spec"]["renewTime"] {
                Ok(())
            } else {
                Err(time)
            }
        })
        .await;
    };
    renewed_after(&Value::Null).await;
    renewed_after(&plane.edit(LEASE, json!({"metadata": {"labels": {"by": "hand"}}})).await).await;
    assert_eq!(plane.get(LEASE).await.1["metadata"]["labels"]["by"], "hand");
    assert_eq!(plane.delete(LEASE).await.0, 200);
    renewed_after(&Value::Null).await;

    assert!(server.terminate().await.success());
    let lease = plane.get(LEASE).await.1;
    assert_eq!(lease["metadata"]["annotations"]["note"], "late");
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null);
    assert!(!server.log().contains("stepped down"), "{}", server.log());
}

#[tokio::test]
async fn it_stands_down_from_a_write_fight_and_names_the_flags() {
    const FLAGS: &str = "--feature-gates=FederatedQuotaEnforcement=true --controllers=*,-federatedResourceQuotaEnforcement";
    let plane = ControlPlane::start().await;
    let fleet = (0..30)
        .map(|number| format!("team-{number}"))
        .flat_map(|team| [compute(&team, &[("cpu", "9")]), cpus(&team, "web", 2)]);
    plane.load_all(&Vec::from_iter(fleet)).await;
    // As Karmada's status controller does with its gate off and no static assignments.
    let (admin, mut changes) = (
        plane.admin.clone(),
        plane.admin.stream(&format!("{QUOTAS}?watch=true&resourceVersion=0")).await.unwrap(),
    );
    let _rival = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let mut quota = changes.event().await["object"].take();
            quota["status"] = json!({"overall": quota["spec"]["overall"]});
            admin
                .send(Method::PUT, &format!("{}/status", objects::path(&quota)), quota.to_string())
                .await
                .unwrap();
        }
    }));
    let last = quota_path("team-9", "compute");
    eventually_eq(PATIENCE, "the rival's status", "9", async || {
        plane.get(&last).await.1["status"]["overall"]["cpu"].clone()
    })
    .await;
    let server = quotaview(&plane).start().await;

    let status = eventually(PATIENCE, "a warning", async || {
        let status = usage(&plane, &server, "team-29").await["status"].take();
        if status["warnings"][0]["reason"] == "StatusDrift" { Ok(status) } else { Err(status) }
    })
    .await;
    assert_eq!(status["used"]["cpu"], "2");
    assert!(status["warnings"][0]["message"].as_str().unwrap().contains(FLAGS));
    assert!(server.log().contains(FLAGS));
    assert!(plane.kubectl(&["events", "-A"]).await.ok().contains(FLAGS));
    assert_eq!(plane.event_reasons(None).await, ["StatusWriteUndone"]);
    assert_eq!(metric(&plane, &server, "quotaview_status_stood_down").await, 1.0);
    let writes = metric(
        &plane,
        &server,
        r#"quotaview_reconciles_total{controller="status",result="written"}"#,
    )
    .await;
    assert!(writes <= 20.0, "{writes} writes");
}
