//! Who uses a quota, where, and what is stuck: `workloadusages` and `clusterusages`.

use serde_json::{Value, json};

use crate::harness::objects::{self, binding, cluster, quota};
use crate::harness::{ControlPlane, PATIENCE, eventually_eq};
use crate::sample::{self, API, column, kubectl, rows};

#[tokio::test]
async fn workloads_and_clusters_are_shown_live() {
    let plane = ControlPlane::start().await;
    let _server = sample::serve(&plane, &sample::fleet()).await;

    clusters(&plane).await;
    cluster_events(&plane).await;
    workloads(&plane).await;
    short_by_follows_the_quota(&plane).await;
    without_the_cluster_api(&plane).await;
}

/// Waits until each item of the list at `path` has the expected value at `pointer`.
async fn wait_for(plane: &ControlPlane, path: &str, pointer: &str, expected: Value) {
    eventually_eq(PATIENCE, &format!("{pointer} of {path}"), expected, async || {
        match plane.get(&format!("{API}/{path}")).await {
            (200, list) => column(&list, pointer),
            (_, refusal) => refusal,
        }
    })
    .await;
}

async fn wait_for_states(plane: &ControlPlane, states: Value) {
    wait_for(plane, "clusterusages", "/status/state", states).await;
}

async fn clusters(plane: &ControlPlane) {
    wait_for_states(plane, json!(["Ready", "Ready", "Ready"])).await;
    assert_eq!(
        rows(&kubectl(plane, "get clusterusages -l env=prod -o wide").await),
        [
            "NAME | STATE | CPU | MEMORY | OTHER | ASSIGNED | NAMESPACES | PROVIDER | REGION",
            "east | Ready | 8 | 2Gi | nvidia.com/gpu 4 | cpu 3 | 2 | example | us-east",
            "west | Ready | 4 | 2Gi | <none> | <none> | 2 | example | us-west",
        ]
    );
    assert_eq!(
        plane.get(&format!("{API}/clusterusages/east")).await.1["status"]["namespaces"],
        json!([
            {"name": "ml", "used": {"cpu": "6", "nvidia.com/gpu": "4"}},
            {"name": "shop", "used": {"cpu": "2", "memory": "2Gi"}, "assigned": {"cpu": "3"}},
        ])
    );
}

async fn cluster_events(plane: &ControlPlane) {
    let path = |name| objects::path(&cluster(name, "", &[]));
    let version = async |name| {
        let (code, mut view) = plane.get(&format!("{API}/clusterusages/{name}")).await;
        assert_eq!(code, 200);
        view["metadata"]["resourceVersion"].take()
    };
    let before = [version("east").await, version("lab").await];
    let heartbeat = json!({"status": {"resourceSummary": {"allocated": {"cpu": "7"}}}});
    assert_eq!(plane.patch(&format!("{}/status", path("east")), &heartbeat).await.0, 200);
    // Events come in order, so once this one shows, the heartbeat has been seen.
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    plane.patch(&format!("{}/status", path("lab")), &down).await;
    wait_for_states(plane, json!(["Ready", "NotReady", "Ready"])).await;
    assert_eq!(version("east").await, before[0]);
    assert_ne!(version("lab").await, before[1]);

    let relabelled = json!({"metadata": {"labels": {"env": "prod"}, "finalizers": ["a.io/b"]}});
    plane.patch(&path("lab"), &relabelled).await;
    let in_prod = "clusterusages?labelSelector=env%3Dprod";
    wait_for(plane, in_prod, "/metadata/name", json!(["east", "lab", "west"])).await;
    plane.delete(&path("lab")).await;
    wait_for_states(plane, json!(["Ready", "Terminating", "Ready"])).await;
    plane.patch(&path("lab"), &json!({"metadata": {"finalizers": null}})).await;
    wait_for_states(plane, json!(["Ready", "Missing", "Ready"])).await;
    wait_for(plane, "clusterusages", "/status/used/cpu", json!(["8", "3", "4"])).await;

    // An assignment alone names a cluster too, and only for as long as it lasts.
    let reserve = quota("ml", "reserve", &[("cpu", "50")]).assign("zone", &[("cpu", "5")]).build();
    plane.load(&reserve).await;
    wait_for_states(plane, json!(["Ready", "Missing", "Ready", "Missing"])).await;
    wait_for(plane, "clusterusages", "/status/assigned/cpu", json!(["3", null, null, "5"])).await;
    plane.delete(&objects::path(&reserve)).await;
    wait_for_states(plane, json!(["Ready", "Missing", "Ready"])).await;
}

async fn workloads(plane: &ControlPlane) {
    let unscheduled = |name, reason: &str, message: &str| {
        let wanting = binding("batch", name).request(&[("cpu", "2")]).replicas(3);
        let mut object = wanting.blocked("compute", "cpu", "16", "12").build();
        let condition = &mut object["status"]["conditions"][0];
        condition["reason"] = json!(reason);
        if !message.is_empty() {
            condition["message"] = json!(message);
        }
        object
    };
    let mut moving = binding("batch", "moving").request(&[("cpu", "500m")]).on("west", 2).build();
    moving["spec"]["gracefulEvictionTasks"] = json!([
        {"fromCluster": "east", "replicas": 3, "reason": "TaintUntolerated", "producer": "test"},
    ]);
    let flink = binding("batch", "flink")
        .workload("flink.apache.org/v1beta1", "FlinkDeployment", "clicks")
        .component("jobmanager", 1, &[("cpu", "1")])
        .component("taskmanager", 4, &[("cpu", "2"), ("memory", "2Gi")])
        .on("east", 0);
    let v1_14 = "Quota exceeded for FederatedResourceQuota batch/compute.";
    plane
        .load_all(&[
            quota("batch", "compute", &[("cpu", "12")]).build(),
            flink.build(),
            moving,
            unscheduled("by-reason", "QuotaExceeded", "denied"),
            unscheduled("by-message", "SchedulerError", ""),
            unscheduled("by-old-message", "SchedulerError", v1_14),
            unscheduled("no-fit", "NoClusterFit", "0/3 clusters are available"),
            binding("batch", "small").request(&[("cpu", "0")]).on("east", 1).build(),
            binding("batch", "waiting").request(&[("cpu", "1")]).replicas(1).build(),
        ])
        .await;
    let short = json!(["4", "4", "4", null, null, null, null]);
    wait_for(plane, "namespaces/batch/workloadusages", "/status/shortBy/cpu", short).await;

    let blocked = |name| {
        format!(
            "{name} | Deployment | {name} | Blocked | <none> | <none> | <none> | <none> | cpu 4 | cpu 6 | <none>"
        )
    };
    let unplaced =
        |name| format!("{name} | Deployment | {name} | Unplaced{}", " | <none>".repeat(7));
    assert_eq!(
        rows(&kubectl(plane, "get workloadusages -n batch -o wide --chunk-size=2").await),
        [
            "NAME | KIND | WORKLOAD | STATE | CPU | MEMORY | OTHER | CLUSTERS | SHORT BY | PENDING | EVICTING",
            &blocked("by-message"),
            &blocked("by-old-message"),
            &blocked("by-reason"),
            "flink | FlinkDeployment | clicks | Placed | 9 | 8Gi | <none> | east | <none> | <none> | <none>",
            "moving | Deployment | moving | Placed | 1 | <none> | <none> | west | <none> | <none> | cpu 1.5",
            &unplaced("no-fit"),
            &unplaced("waiting"),
        ]
    );
    let names = async |arguments: &str| {
        let table = kubectl(plane, &format!("get workloadusages --no-headers {arguments}")).await;
        let place = usize::from(arguments.contains("-A"));
        Vec::from_iter(
            table.lines().map(|row| row.split_whitespace().nth(place).unwrap().to_owned()),
        )
    };
    assert_eq!(
        names("-A --field-selector status.state=Blocked --chunk-size=1").await,
        ["by-message", "by-old-message", "by-reason", "web-deployment"]
    );
    assert_eq!(
        names("-n batch --sort-by=.status.used.cpu --field-selector status.state=Placed").await,
        ["moving", "flink"]
    );
    assert_eq!(names("-n batch --sort-by=.status.used.cpu").await[5..], ["moving", "flink"]);

    let (_, usage) = plane.get(&format!("{API}/namespaces/batch/quotausages/compute")).await;
    let status = &usage["status"];
    assert_eq!(
        json!([status["used"], status["pending"], status["workloads"], status["blocked"]]),
        json!([{"cpu": "10"}, {"cpu": "18"}, 7, 3])
    );
    let (_, page) = plane.get(&format!("{API}/namespaces/batch/workloadusages?limit=2")).await;
    assert_eq!(page["metadata"]["remainingItemCount"], 5);
    let idle = format!("{API}/namespaces/shop/workloadusages/settings-configmap");
    assert_eq!(plane.get(&idle).await.0, 404);
}

async fn short_by_follows_the_quota(plane: &ControlPlane) {
    let shop = "namespaces/shop/workloadusages";
    wait_for(plane, shop, "/status/shortBy", json!([{"cpu": "1"}])).await;
    let path = objects::path(&quota("shop", "compute", &[]).build());
    plane.patch(&path, &json!({"spec": {"overall": {"cpu": "5500m"}}})).await;
    wait_for(plane, shop, "/status/shortBy", json!([{"cpu": "500m"}])).await;
    plane.patch(&path, &json!({"spec": {"overall": {"cpu": "6"}}})).await;
    wait_for(plane, shop, "/status/shortBy", json!([null])).await;
    wait_for(plane, shop, "/status/state", json!(["Blocked"])).await;
}

async fn without_the_cluster_api(plane: &ControlPlane) {
    let unknown = json!(["Unknown", "Unknown", "Unknown"]);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/quotaview:server";
    let rules = plane.get(role).await.1["rules"].take();
    let mut fewer = rules.as_array().unwrap().clone();
    fewer.retain(|rule| rule["resources"] != json!(["clusters"]));
    plane.patch(role, &json!({"rules": fewer})).await;
    wait_for_states(plane, unknown.clone()).await;
    plane.patch(role, &json!({"rules": rules})).await;
    wait_for_states(plane, json!(["Ready", "Missing", "Ready"])).await;

    kubectl(plane, "delete crd clusters.cluster.karmada.io").await;
    wait_for_states(plane, unknown.clone()).await;

    // A server that has never seen the Cluster API is ready, and has the same totals.
    let late = plane.server(sample::QUOTAVIEW).start().await;
    let client = late.client().identity(&plane.ca.client("root", &["system:masters"]));
    let path = format!("{API}/clusterusages");
    eventually_eq(PATIENCE, "clusterusages", 200, async || client.fresh().get(&path).await.code)
        .await;
    let list = client.get(&path).await.json();
    assert_eq!(column(&list, "/status/state"), unknown);
    assert_eq!(column(&list, "/status/used/cpu"), json!(["17", "3", "5"]));
}
