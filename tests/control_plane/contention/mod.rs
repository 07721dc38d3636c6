//! What the tests of status, admission and budgets share: rival writers, and ways to watch them.

mod webhooks;
mod writers;

use serde_json::{Value, json};

pub use self::webhooks::{Webhook, reserving_webhook, slow_webhook};
pub use self::writers::{Churn, PeakWatch};
use crate::harness::objects::{self, Pairs};
use crate::harness::{ControlPlane, PATIENCE, Server, ServerBuilder, eventually_eq, sum_of};

pub const BINDINGS: &str = "/apis/work.karmada.io/v1alpha2/resourcebindings";
pub const QUOTAS: &str = "/apis/policy.karmada.io/v1alpha1/federatedresourcequotas";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/karmada-system/leases/quotaview";
/// So that a test needn't wait 15 s for a killed leader.
pub const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

pub fn quotaview(plane: &ControlPlane) -> ServerBuilder<'_> {
    plane.server(env!("CARGO_BIN_EXE_quotaview"))
}

/// A binding that uses `count` cpus.
pub fn cpus(namespace: &str, name: &str, count: i64) -> Value {
    objects::binding(namespace, name).request(&[("cpu", "1")]).on("member1", count).build()
}

/// A quota named `compute`.
pub fn compute(namespace: &str, hard: Pairs) -> Value {
    objects::quota(namespace, "compute", hard).build()
}

pub fn quota_path(namespace: &str, name: &str) -> String {
    objects::path(&objects::quota(namespace, name, &[]).build())
}

pub fn binding_path(namespace: &str, name: &str) -> String {
    objects::path(&cpus(namespace, name, 0))
}

/// The cpus of a binding that `cpus` made.
pub fn cpus_of(binding: &Value) -> i64 {
    binding["spec"]["clusters"][0]["replicas"].as_i64().unwrap()
}

pub fn scaled_to(count: i64) -> Value {
    json!({"spec": {"clusters": [{"name": "member1", "replicas": count}]}})
}

/// The cpus in a quota's stored `overallUsed`.
pub fn stored_cpus(quota: &Value) -> i64 {
    quota["status"]["overallUsed"]["cpu"].as_str().map_or(0, |cpus| cpus.parse().unwrap())
}

/// A replica's own answer about `compute`, or its refusal.
pub async fn usage(plane: &ControlPlane, server: &Server, namespace: &str) -> Value {
    let path =
        format!("/apis/usage.quotaview.io/v1alpha1/namespaces/{namespace}/quotausages/compute");
    server.client().identity(&plane.ca.client("admin", &["system:masters"])).get(&path).await.json()
}

/// The sum of the series that begin with `prefix`.
pub async fn metric(plane: &ControlPlane, server: &Server, prefix: &str) -> f64 {
    let text = server
        .client()
        .identity(&plane.ca.client("admin", &["system:masters"]))
        .get("/metrics")
        .await
        .text();
    sum_of(&text, prefix, |_| true)
}

/// The place of the replica that leads, once exactly one does.
pub async fn leader(plane: &ControlPlane, replicas: &[Server]) -> usize {
    crate::harness::eventually(PATIENCE, "one leader", async || {
        let mut leaders = Vec::new();
        for (place, replica) in replicas.iter().enumerate() {
            if metric(plane, replica, "quotaview_leader ").await == 1.0 {
                leaders.push(place);
            }
        }
        if let [only] = leaders[..] { Ok(only) } else { Err(leaders) }
    })
    .await
}

impl ControlPlane {
    pub async fn await_stored_cpus(&self, namespace: &str, expected: i64) {
        let path = quota_path(namespace, "compute");
        eventually_eq(PATIENCE, &format!("the stored cpus of {namespace}"), expected, async || {
            stored_cpus(&self.get(&path).await.1)
        })
        .await;
    }

    /// A merge patch that must succeed.
    pub async fn edit(&self, path: &str, patch: Value) -> Value {
        let (code, patched) = self.patch(path, &patch).await;
        assert_eq!(code, 200, "{patched}");
        patched
    }

    /// The sorted reasons of the Events in a namespace, or in all.
    pub async fn event_reasons(&self, namespace: Option<&str>) -> Vec<String> {
        let scope =
            namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        let events = self
            .get(&format!(
                "/api/v1/{scope}events?fieldSelector=involvedObject.kind=FederatedResourceQuota"
            ))
            .await
            .1;
        let mut reasons = Vec::from_iter(
            events["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|event| event["reason"].as_str().unwrap().to_owned()),
        );
        reasons.sort();
        reasons
    }

    /// Drops etcd's history. Without a watch cache, a watch that resumes then gets 410 Gone.
    pub async fn compact_etcd(&self) {
        let revision =
            self.get("/api/v1/namespaces?limit=1").await.1["metadata"]["resourceVersion"].take();
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--data",
            &json!({"revision": revision}).to_string(),
        ]);
        curl.arg(format!("{}/v3/kv/compaction", self.etcd_endpoint()));
        crate::harness::run(curl).await.ok();
    }
}
