//! A small fleet with known totals, and ways to read what quotaview makes of it.

use serde_json::{Value, json};

use crate::harness::objects::{binding, cluster, quota};
use crate::harness::{ControlPlane, PATIENCE, Server, eventually_eq};

pub const QUOTAVIEW: &str = env!("CARGO_BIN_EXE_quotaview");
pub const API: &str = "/apis/usage.quotaview.io/v1alpha1";

/// The table of [`fleet`], as [`rows`] gives it.
pub const QUOTA_TABLE: [&str; 4] = [
    "NAMESPACE | NAME | STATE | CPU | MEMORY | OTHER | BLOCKED",
    "ml | compute | NearLimit | 9/10 (90%) | <none> | nvidia.com/gpu 6/8 (75%) | 0",
    "pasted | compute | Exceeded | 2/1 (200%) | <none> | limits.cpu ?/2, pods ?/3 | 0",
    "shop | compute | Available | 4/5 (80%) | 4Gi/16Gi (25%) | <none> | 1",
];

pub fn fleet() -> Vec<Value> {
    let shop_labels = [
        ("team", "web"),
        ("app.kubernetes.io/instance", "shop"),
        ("kustomize.toolkit.fluxcd.io/name", "shop"),
    ];
    vec![
        cluster("east", "us-east", &[("env", "prod")]),
        cluster("west", "us-west", &[("env", "prod")]),
        cluster("lab", "eu-north", &[("env", "test")]),
        quota("shop", "compute", &[("cpu", "5"), ("memory", "16Gi")])
            .labels(&shop_labels)
            .assign("east", &[("cpu", "3")])
            .build(),
        quota("ml", "compute", &[("cpu", "10"), ("nvidia.com/gpu", "8")])
            .labels(&[("team", "research")])
            .build(),
        quota("pasted", "compute", &[("requests.cpu", "1"), ("limits.cpu", "2"), ("pods", "3")])
            .build(),
        binding("shop", "web-deployment")
            .request(&[("cpu", "1"), ("memory", "1Gi")])
            .on("east", 2)
            .on("west", 2)
            .replicas(3)
            .duplicated()
            .blocked("compute", "cpu", "6", "5")
            .build(),
        binding("shop", "settings-configmap").workload("v1", "ConfigMap", "settings").build(),
        binding("ml", "serve-deployment")
            .request(&[("cpu", "3"), ("nvidia.com/gpu", "2")])
            .on("east", 2)
            .on("lab", 1)
            .build(),
        binding("pasted", "api-deployment").request(&[("cpu", "500m")]).on("west", 4).build(),
    ]
}

/// Serves `objects` through the APIService. Stored status stays as it was loaded.
pub async fn serve(plane: &ControlPlane, objects: &[Value]) -> Server {
    plane.load_all(objects).await;
    let server = plane.server(QUOTAVIEW).args(&["--controllers=-status"]).start().await;
    plane.register(server.port()).await;
    server
}

/// The first table in `text`, with ` | ` between cells and without the column AGE.
pub fn rows(text: &str) -> Vec<String> {
    let cells = |line| str::split(line, "   ").map(str::trim).filter(|cell| !cell.is_empty());
    let age = text.lines().next().and_then(|header| cells(header).position(|cell| cell == "AGE"));
    let row = |line| {
        let kept = cells(line).enumerate().filter(|(place, _)| Some(*place) != age);
        Vec::from_iter(kept.map(|(_, cell)| cell)).join(" | ")
    };
    text.lines().take_while(|line| !line.is_empty()).map(row).collect()
}

/// What the administrator's kubectl prints for `arguments`, which are split at spaces.
pub async fn kubectl(plane: &ControlPlane, arguments: &str) -> String {
    plane.kubectl(&Vec::from_iter(arguments.split(' '))).await.ok()
}

/// The value at the JSON `pointer` in each item of a list.
pub fn column(list: &Value, pointer: &str) -> Value {
    let items = list["items"].as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Waits until RBAC gives `allowed` for `user` to `verb` the `resource.group` in `namespace`.
/// quotaview caches a review, so it mustn't be asked before.
pub async fn wait_for_rbac(
    plane: &ControlPlane,
    user: &str,
    [verb, resource, namespace]: [&str; 3],
    allowed: bool,
) {
    let (resource, group) = resource.split_once('.').unwrap();
    let (group, name) = group.split_once('/').unwrap_or((group, ""));
    let attributes = json!({
        "verb": verb, "resource": resource, "group": group, "namespace": namespace, "name": name,
    });
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    eventually_eq(PATIENCE, &format!("the review of {review}"), json!(allowed), async || {
        let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        plane.create(reviews, &review).await.1["status"]["allowed"].clone()
    })
    .await;
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
