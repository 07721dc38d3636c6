//! The webhook, called by a real API server through the configuration that we ship.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::contention::*;
use crate::harness::{
    Ca, Client, ControlPlane, PATIENCE, Proxy, Server, eventually, eventually_eq, objects,
};

const PATH: &str = "/validate-resourcebinding";

async fn create(plane: &ControlPlane, binding: &Value) -> (u16, Value) {
    plane.create(&objects::collection(binding), binding).await
}

async fn stored(plane: &ControlPlane, namespace: &str, quota: &str) -> i64 {
    stored_cpus(&plane.get(&quota_path(namespace, quota)).await.1)
}

fn assert_denied((code, status): (u16, Value), message: &str) {
    assert_eq!((code, &status["reason"]), (403, &json!("QuotaExceeded")), "{status}");
    assert!(
        status["message"].as_str().unwrap().ends_with(&format!("denied the request: {message}")),
        "{status}"
    );
}

/// No controller runs here, so all that status shows is the webhook's doing.
#[tokio::test]
async fn only_growth_is_checked_and_only_stored_growth_is_charged() {
    let plane = ControlPlane::start().await;
    let invalid = |namespace, name| {
        objects::binding(namespace, name).request(&[("cpu", "-1")]).on("member1", 2).build()
    };
    plane
        .load_all(&[
            compute("repeats", &[("cpu", "9")]),
            compute("over", &[("cpu", "4"), ("memory", "8Gi")]),
            cpus("over", "web", 10),
            invalid("over", "legacy"),
            compute("prefixed", &[("requests.cpu", "1"), ("requests.nvidia.com/gpu", "1")]),
            compute("two", &[("cpu", "9")]),
            objects::quota("two", "tight", &[("cpu", "3")]).build(),
            cpus("free", "web", 1),
            compute("leaving", &[("cpu", "1")]),
        ])
        .await;
    let leaving = quota_path("leaving", "compute");
    plane.edit(&leaving, json!({"metadata": {"finalizers": ["example.io/hold"]}})).await;
    plane.delete(&leaving).await;
    let server = quotaview(&plane).webhook().args(&["--controllers=-status"]).start().await;
    plane.register_webhook(server.webhook_port()).await;

    assert!(server.log().contains("without the status controller"), "{}", server.log());

    plane.load(&cpus("repeats", "web", 1)).await;
    for _ in 0..5 {
        let (code, status) = create(&plane, &cpus("repeats", "web", 1)).await;
        assert_eq!((code, &status["reason"]), (409, &json!("AlreadyExists")));
    }
    // A dry run writes nothing, so no conflict tells the replica that it is behind.
    eventually_eq(PATIENCE, "the used cpus", "1", async || {
        usage(&plane, &server, "repeats").await["status"]["used"]["cpu"].clone()
    })
    .await;
    let dry_run = format!("{}?dryRun=All", objects::collection(&cpus("repeats", "any", 0)));
    assert_eq!(plane.create(&dry_run, &cpus("repeats", "fits", 8)).await.0, 201);
    assert_eq!(plane.create(&dry_run, &cpus("repeats", "too-large", 9)).await.0, 403);
    assert_eq!(stored(&plane, "repeats", "compute").await, 1);

    let web = binding_path("over", "web");
    let message = "FederatedResourceQuota(over/compute) exceeded for resource cpu: requested sum 11, limit 4. It is short by 7.";
    assert_denied(plane.patch(&web, &scaled_to(11)).await, message);
    plane
        .edit(
            &web,
            json!({"spec": {"replicaRequirements": {"resourceRequest": {"memory": "100Mi"}}}}),
        )
        .await;
    plane.edit(&web, json!({"spec": {"clusters": [{"name": "member2", "replicas": 10}]}})).await;
    plane.edit(&web, scaled_to(8)).await;
    assert_eq!(stored(&plane, "over", "compute").await, 10, "a request's word freed quota");

    let (code, status) = create(&plane, &invalid("over", "new")).await;
    assert!(
        code == 403
            && status["message"].as_str().unwrap().contains("its request for cpu is negative"),
        "{status}"
    );
    plane
        .edit(
            &binding_path("over", "legacy"),
            json!({"spec": {"clusters": [{"name": "member2", "replicas": 2}]}}),
        )
        .await;
    assert_eq!(plane.patch(&binding_path("over", "legacy"), &scaled_to(3)).await.0, 403);
    plane.load(&invalid("free", "new")).await;
    let target = |n| json!({"name": format!("member{n}"), "replicas": if n == 0 { 8 } else { 0 }});
    let padded = json!({"spec": {"clusters": Vec::from_iter((0..2001).map(target))}});
    assert_eq!(plane.patch(&web, &padded).await.0, 403, "it would have lost its charge");
    plane.load(&cpus("leaving", "web", 2)).await;

    let gpus = objects::binding("prefixed", "train")
        .request(&[("cpu", "1"), ("nvidia.com/gpu", "1")])
        .on("member1", 10)
        .build();
    let message = "FederatedResourceQuota(prefixed/compute) exceeded for resource requests.cpu: requested sum 10, limit 1. It is short by 9.";
    assert_denied(create(&plane, &gpus).await, message);

    plane.load(&cpus("two", "fits", 2)).await;
    let message = "FederatedResourceQuota(two/tight) exceeded for resource cpu: requested sum 4, limit 3. It is short by 1.";
    assert_denied(create(&plane, &cpus("two", "too-large", 2)).await, message);
    assert_eq!(
        [stored(&plane, "two", "compute").await, stored(&plane, "two", "tight").await],
        [2, 2]
    );

    // Another write comes between this update's review and its storing, so it is reviewed again.
    let (admin, has_interfered) = (
        plane.admin.header("content-type", "application/merge-patch+json"),
        Arc::new(AtomicBool::new(false)),
    );
    let _interfering = Webhook::start(&plane, "interfering", "resourcebindings", move |_| {
        let (admin, is_first) = (admin.clone(), !has_interfered.swap(true, Ordering::Relaxed));
        async move {
            if is_first {
                let label = json!({"metadata": {"labels": {"touched": "yes"}}}).to_string();
                admin.send(Method::PATCH, &binding_path("repeats", "web"), label).await.unwrap();
            }
            Ok(())
        }
    })
    .await;
    let reviews = async || metric(&plane, &server, "quotaview_admission_reviews_total").await;
    let before = reviews().await;
    plane.edit(&binding_path("repeats", "web"), scaled_to(4)).await;
    assert!(reviews().await >= before + 2.0);
    assert_eq!(stored(&plane, "repeats", "compute").await, 4);
}

#[tokio::test]
async fn a_refusal_found_late_is_refunded_to_the_earlier_quota() {
    let plane = ControlPlane::start().await;
    plane
        .load_all(&[
            compute("two", &[("cpu", "9")]),
            objects::quota("two", "tight", &[("cpu", "3")]).build(),
        ])
        .await;
    let server = quotaview(&plane).webhook().args(&["--controllers=-status"]).start().await;
    plane.register_webhook(server.webhook_port()).await;
    // As if another replica filled the second quota while we wrote the first.
    let admin = plane.admin.header("content-type", "application/merge-patch+json");
    let _rival = Webhook::start(&plane, "rival", "federatedresourcequotas", move |request| {
        let admin = admin.clone();
        async move {
            if request["name"] == "compute" {
                let full = json!({"status": {"overallUsed": {"cpu": "3"}}}).to_string();
                admin
                    .send(Method::PATCH, &format!("{}/status", quota_path("two", "tight")), full)
                    .await
                    .unwrap();
            }
            Ok(())
        }
    })
    .await;
    let message = "FederatedResourceQuota(two/tight) exceeded for resource cpu: requested sum 5, limit 3. It is short by 2.";
    assert_denied(create(&plane, &cpus("two", "web", 2)).await, message);
    assert_eq!(
        plane.get(&quota_path("two", "compute")).await.1["status"]["overallUsed"]["cpu"],
        "0"
    );
}

async fn two_replicas(plane: &ControlPlane) -> (Vec<Server>, Proxy) {
    let start = || quotaview(plane).webhook().args(&SHORT_LEASE).start();
    let replicas = vec![start().await, start().await];
    let service = Proxy::start(&[replicas[0].webhook_port(), replicas[1].webhook_port()]).await;
    plane.register_webhook(service.port()).await;
    (replicas, service)
}

/// How often each HTTP code answered `total` creates of one cpu, `writers` at a time.
async fn race(
    plane: &ControlPlane,
    namespace: &str,
    writers: usize,
    total: usize,
) -> BTreeMap<u16, usize> {
    let writer = |first| async move {
        let mut codes = Vec::new();
        for number in (first..total).step_by(writers) {
            codes.push(create(plane, &cpus(namespace, &format!("web-{number}"), 1)).await.0);
        }
        codes
    };
    let mut counts = BTreeMap::new();
    join_all((0..writers).map(writer))
        .await
        .concat()
        .into_iter()
        .for_each(|code| *counts.entry(code).or_default() += 1);
    counts
}

#[tokio::test]
async fn bursts_over_two_replicas_admit_exactly_what_fits() {
    let plane = ControlPlane::start().await;
    let limits = [("eight", "400"), ("thirty-two", "400"), ("exact", "100")];
    plane.load_all(&limits.map(|(namespace, limit)| compute(namespace, &[("cpu", limit)]))).await;
    let (replicas, _service) = two_replicas(&plane).await;

    assert_eq!(race(&plane, "exact", 32, 320).await, [(201, 100), (403, 220)].into());
    assert_eq!(stored(&plane, "exact", "compute").await, 100);
    assert_eq!(race(&plane, "eight", 8, 400).await, [(201, 400)].into());
    let writes = plane.writes_to("federatedresourcequotas").await;
    assert_eq!(race(&plane, "thirty-two", 32, 400).await, [(201, 400)].into());
    assert!(plane.writes_to("federatedresourcequotas").await - writes < 400, "nothing was batched");
    for replica in &replicas {
        assert!(
            metric(&plane, replica, r#"quotaview_admission_reviews_total{result="allowed"}"#).await
                > 1.0
        );
    }
}

#[tokio::test]
async fn the_limit_holds_with_deletes_failed_writes_and_killed_replicas() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "20")])]).await;
    let (mut replicas, _service) = two_replicas(&plane).await;
    let _slow = slow_webhook(&plane).await;
    let (watch, churn) = (PeakWatch::start(&plane, "shop"), Churn::start(&plane, "shop", 12));
    for round in 0..2 {
        assert_eq!(create(&plane, &cpus("shop", &format!("doomed-{round}"), 1)).await.0, 403);
        churn.advance(40).await;
        let leader = leader(&plane, &replicas).await;
        replicas[leader].kill();
        churn.advance(20).await;
        replicas[leader].restart().await;
    }
    churn.stop().await;
    assert!((14..=20).contains(&watch.peak()), "the peak was {}", watch.peak());
}

#[tokio::test]
async fn it_fails_closed_and_an_outage_stops_only_charged_writes() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "9")]), cpus("shop", "web", 2)]).await;
    let upstream = Proxy::start(&[plane.port()]).await;
    let mut server = quotaview(&plane).webhook().through(&upstream).start().await;
    plane.register_webhook(server.webhook_port()).await;
    let web = binding_path("shop", "web");
    let await_retryable = async |text: &str| {
        let dry_run = format!("{web}?dryRun=All");
        let status = eventually(PATIENCE, "a retryable refusal", async || {
            match plane.patch(&dry_run, &scaled_to(3)).await {
                (429, status) => Ok(status),
                other => Err(other),
            }
        })
        .await;
        assert!(
            status["message"].as_str().unwrap().contains(text)
                && status["details"]["retryAfterSeconds"] == 1,
            "{status}"
        );
    };

    upstream.stall();
    await_retryable("is out of date; try again").await;
    plane.edit(&web, scaled_to(1)).await;
    server.respawn();
    await_retryable("has not read all").await;

    server.kill();
    assert_eq!(plane.patch(&web, &scaled_to(3)).await.0, 500);
    plane.edit(&web, json!({"metadata": {"labels": {"a": "b"}}, "spec": {"replicas": 7}})).await;
    plane
        .edit(&format!("{web}/status"), json!({"status": {"schedulerObservedGeneration": 2}}))
        .await;
    plane
        .load(
            &objects::binding("shop", "settings")
                .workload("v1", "ConfigMap", "settings")
                .on("member1", 0)
                .build(),
        )
        .await;
    assert_eq!(plane.delete(&web).await.0, 200);
}

#[tokio::test]
async fn direct_callers_need_a_certificate_and_cannot_lower_usage() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "9")]), cpus("shop", "web", 5)]).await;
    let (callers, ca_file) = (Ca::new("callers"), plane.path("callers.crt"));
    std::fs::write(&ca_file, &callers.pem).unwrap();
    let server = quotaview(&plane)
        .webhook()
        .args(&["--webhook-client-ca-file", ca_file.to_str().unwrap()])
        .start()
        .await;
    plane.await_stored_cpus("shop", 5).await;
    let anonymous = Client::new(server.webhook_port());
    let trusted = anonymous.identity(&callers.client("kube-apiserver", &[]));

    let shrink = json!({"request": {"uid": "1", "namespace": "shop", "oldObject": cpus("shop", "web", 5), "object": cpus("shop", "web", 0)}});
    assert_eq!(anonymous.post(PATH, &shrink).await.code, 401);
    assert_eq!(
        anonymous.identity(&plane.ca.client("admin", &[])).post(PATH, &shrink).await.code,
        401
    );
    assert_eq!(
        trusted.post(PATH, &shrink).await.json()["response"],
        json!({"uid": "1", "allowed": true})
    );
    assert_eq!(stored(&plane, "shop", "compute").await, 5);

    assert_eq!(trusted.post(PATH, &json!([])).await.code, 400);
    assert_eq!(trusted.get("/metrics").await.code, 404);
    eventually_eq(PATIENCE, "the answer to a huge body", Some(413), async || {
        trusted.send(Method::POST, PATH, " ".repeat(8 << 20)).await.ok().map(|answer| answer.code)
    })
    .await;

    let mut slow = trusted.http1().tls().await.unwrap();
    slow.write_all(
        format!("POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{")
            .as_bytes(),
    )
    .await
    .unwrap();
    let mut status_line = [0; 12];
    slow.read_exact(&mut status_line).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 408");
}
