//! What the tests of the API's protocol share.

use serde_json::{Value, json};

use crate::harness::{Client, ControlPlane, PATIENCE, Response, Server, eventually_eq, objects};

pub const BINARY: &str = env!("CARGO_BIN_EXE_quotaview");
pub const API: &str = "/apis/usage.quotaview.io/v1alpha1";
pub const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// A plane that holds `objects`, with one registered replica.
pub async fn serving(objects: &[Value]) -> (ControlPlane, Server) {
    let plane = ControlPlane::start().await;
    plane.load_all(objects).await;
    let server = plane.server(BINARY).start().await;
    plane.register(server.port()).await;
    (plane, server)
}

/// An administrator who talks to the replica itself.
pub fn direct(plane: &ControlPlane, server: &Server) -> Client {
    server.client().identity(&plane.ca.client("admin", &["system:masters"]))
}

/// A quota of 10 cores.
pub fn quota(namespace: &str, name: &str) -> Value {
    objects::quota(namespace, name, &[("cpu", "10")]).build()
}

/// A quota whose QuotaUsage takes about 70 KB.
pub fn bulky_quota(namespace: &str, name: &str) -> Value {
    let mut quota = quota(namespace, name);
    quota["metadata"]["labels"] = (0..530).map(|n| (format!("{n:063}"), "x".repeat(63))).collect();
    quota
}

/// The binding `web`.
pub fn web(namespace: &str, cores: i64) -> Value {
    objects::binding(namespace, "web").request(&[("cpu", "1")]).on("member1", cores).build()
}

/// The namespace `shop`, which uses 1 core of its quota `compute`.
pub fn shop() -> [Value; 2] {
    [quota("shop", "compute"), web("shop", 1)]
}

pub async fn scale(plane: &ControlPlane, namespace: &str, cores: i64) {
    let binding = web(namespace, cores);
    let (code, body) =
        plane.patch(&objects::path(&binding), &json!({"spec": binding["spec"]})).await;
    assert_eq!(code, 200, "{body}");
}

pub fn quota_usages(namespace: &str) -> String {
    format!("{API}/namespaces/{namespace}/quotausages")
}

/// Waits until the quota `compute` shows `cores` as used.
pub async fn wait_used(client: &Client, namespace: &str, cores: i64) {
    let path = format!("{}/compute", quota_usages(namespace));
    eventually_eq(PATIENCE, "the used cpu", cores.to_string(), async || {
        client.get(&path).await.json()["status"]["used"]["cpu"].clone()
    })
    .await;
}

pub fn version(object: &Value) -> u64 {
    let text = object["metadata"]["resourceVersion"].as_str();
    text.unwrap_or_else(|| panic!("no resourceVersion in {object}")).parse().unwrap()
}

/// The value of a series, less the prefix `quotaview_`.
pub async fn metric(client: &Client, series: &str) -> u64 {
    let (text, start) = (client.get("/metrics").await.text(), format!("quotaview_{series} "));
    let value = text.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
}

/// Asserts a Status with this code, whose message holds `cause`.
#[track_caller]
pub fn assert_refused(response: &Response, code: u16, cause: &str) {
    let status = response.json();
    assert_eq!(response.code, code, "{status}");
    assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)), "{status}");
    assert!(status["message"].as_str().unwrap().contains(cause), "{status}");
    if code == 429 {
        assert_eq!(response.header("retry-after"), "1");
    }
}
