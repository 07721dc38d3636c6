//! `kubectl get quotausages`, through the APIService.

use http::Method;
use serde_json::{Value, json};

use crate::harness::objects::{self, binding, quota};
use crate::harness::{Client, ControlPlane, PATIENCE, Server, eventually_eq};
use crate::sample::{self, API, QUOTA_TABLE, assert_says, column, kubectl, rows};

#[tokio::test]
async fn kubectl_gets_live_usage() {
    let plane = ControlPlane::start().await;
    let mut server = sample::serve(&plane, &sample::fleet()).await;
    let direct = server.client().identity(&plane.ca.client("root", &["system:masters"]));

    tables(&plane).await;
    the_object(&plane).await;
    selectors(&plane).await;
    discovery(&plane, &direct).await;
    errors(&plane).await;
    health(&server).await;
    answers_follow_changes(&plane, &direct).await;
    uids(&plane, &mut server, &direct).await;
}

async fn tables(plane: &ControlPlane) {
    assert_eq!(rows(&kubectl(plane, "get quotausages -A").await), QUOTA_TABLE);
    // The quota's status is never written here, so it drifts if the test is slow.
    let labelled = kubectl(plane, "get qu compute -n ml -o wide --show-labels").await;
    assert_eq!(
        rows(&labelled.replace("StatusDrift", "<none>")),
        [
            "NAME | STATE | CPU | MEMORY | OTHER | BLOCKED | WORKLOADS | CLUSTERS | WARNINGS | LABELS",
            "compute | NearLimit | 9/10 (90%) | <none> | nvidia.com/gpu 6/8 (75%) | 0 | 1 | 2 | <none> | team=research",
        ]
    );
    let wide = kubectl(plane, "get qu -n pasted -o wide").await;
    assert_says(&wide, &["NotMeasurable, IgnoredByKarmada"]);

    let [header, ml, pasted, shop] = QUOTA_TABLE;
    let sorted = kubectl(plane, "get qu -A --sort-by=.status.highestPercent").await;
    assert_eq!(rows(&sorted), [header, shop, ml, pasted]);
    assert_eq!(rows(&kubectl(plane, "get qu -A --chunk-size=1").await), QUOTA_TABLE);

    let empty = plane.kubectl(&["get", "qu", "-n", "default"]).await;
    assert_eq!(empty.stderr, "No resources found in default namespace.\n");
}

async fn the_object(plane: &ControlPlane) {
    let yaml = kubectl(plane, "get qu compute -n shop -o yaml").await;
    let mut usage: Value = serde_saphyr::from_str(&yaml).unwrap();
    let warnings = usage["status"]["warnings"].as_array_mut().unwrap();
    warnings.retain(|warning| warning["reason"] != "StatusDrift");
    assert_eq!(
        usage["status"],
        json!({
            "state": "Available",
            "highestPercent": 80,
            "hard": {"cpu": "5", "memory": "16Gi"},
            "used": {"cpu": "4", "memory": "4Gi"},
            "remaining": {"cpu": "1", "memory": "12Gi"},
            "percent": {"cpu": 80, "memory": 25},
            "pending": {"cpu": "2", "memory": "2Gi"},
            "workloads": 1,
            "blocked": 1,
            "clusters": [
                {"name": "east", "used": {"cpu": "2", "memory": "2Gi"}, "assigned": {"cpu": "3"}},
                {"name": "west", "used": {"cpu": "2", "memory": "2Gi"}},
            ],
            "warnings": [],
        })
    );
    assert_eq!(usage["metadata"]["labels"], json!({"team": "web"}), "GitOps labels are dropped");
    let (_, source) = plane.get(&objects::path(&quota("shop", "compute", &[]).build())).await;
    assert_eq!(usage["metadata"]["creationTimestamp"], source["metadata"]["creationTimestamp"]);
    assert_ne!(usage["metadata"]["uid"], source["metadata"]["uid"]);

    let (_, pasted) = plane.get(&format!("{API}/namespaces/pasted/quotausages/compute")).await;
    assert_eq!(pasted["status"]["used"], json!({"requests.cpu": "2"}));
    assert_eq!(pasted["status"]["remaining"], json!({"requests.cpu": "-1"}));
}

async fn selectors(plane: &ControlPlane) {
    let [header, ml, _, shop] = QUOTA_TABLE;
    let both = "get qu -A -l team --field-selector status.state!=Exceeded";
    assert_eq!(rows(&kubectl(plane, both).await), [header, ml, shop]);
    for (query, namespaces) in [
        ("labelSelector=team%3Dweb", json!(["shop"])),
        ("labelSelector=team!%3Dweb", json!(["ml", "pasted"])),
        ("labelSelector=team+in+(web,research)", json!(["ml", "shop"])),
        ("labelSelector=!team", json!(["pasted"])),
        ("labelSelector=app.kubernetes.io/instance", json!([])),
        ("fieldSelector=status.state%3DExceeded", json!(["pasted"])),
        ("fieldSelector=metadata.namespace%3Dml,metadata.name%3Dcompute", json!(["ml"])),
        ("fieldSelector=metadata.name%3Dother", json!([])),
    ] {
        let (_, list) = plane.get(&format!("{API}/quotausages?{query}")).await;
        assert_eq!(column(&list, "/metadata/namespace"), namespaces, "{query}");
    }
}

async fn discovery(plane: &ControlPlane, direct: &Client) {
    let listed = kubectl(plane, "api-resources --api-group=usage.quotaview.io -o wide").await;
    assert_eq!(
        rows(&listed)[1..],
        [
            "budgetusages | usage.quotaview.io/v1alpha1 | false | BudgetUsage | get,list,watch",
            "clusterusages | usage.quotaview.io/v1alpha1 | false | ClusterUsage | get,list,watch",
            "quotausages | qu | usage.quotaview.io/v1alpha1 | true | QuotaUsage | get,list,watch",
            "workloadusages | usage.quotaview.io/v1alpha1 | true | WorkloadUsage | get,list",
        ]
    );
    let (_, legacy) = plane.get(API).await;
    assert_eq!(legacy["kind"], "APIResourceList");
    assert_eq!(legacy["resources"].as_array().unwrap().len(), 4);
    let groups = direct.get("/apis").await.json();
    assert_eq!(groups["groups"][0]["preferredVersion"]["version"], "v1alpha1");

    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let aggregator = direct.header("accept", aggregated);
    let first = aggregator.get("/apis").await;
    assert_eq!(first.header("content-type"), aggregated);
    assert_eq!(column(&first.json(), "/metadata/name"), json!(["usage.quotaview.io"]));
    let again = aggregator.header("if-none-match", first.header("etag")).get("/apis").await;
    assert_eq!((again.code, again.body.len()), (304, 0));
    assert_eq!(aggregator.header("if-none-match", "\"old\"").get("/apis").await.body, first.body);
}

async fn errors(plane: &ControlPlane) {
    assert_eq!(
        plane.kubectl(&["get", "qu", "other", "-n", "shop"]).await.err(),
        "Error from server (NotFound): quotausages.usage.quotaview.io \"other\" not found\n"
    );
    for (method, path, code, reason) in [
        (Method::GET, "/things", 404, "NotFound"),
        (Method::GET, "/quotausages/compute", 404, "NotFound"),
        (Method::GET, "/namespaces/shop/quotausages/compute/status", 404, "NotFound"),
        (Method::GET, "/namespaces/shop/clusterusages", 404, "NotFound"),
        (Method::GET, "/quotausages?labelSelector=a+in+b", 400, "BadRequest"),
        (Method::GET, "/quotausages?fieldSelector=spec.x%3D1", 400, "BadRequest"),
        (Method::GET, "/quotausages?limit=many", 400, "BadRequest"),
        (Method::GET, "/quotausages?continue=nonsense", 400, "BadRequest"),
        (Method::GET, "/workloadusages?watch=true", 405, "MethodNotAllowed"),
        (Method::POST, "/namespaces/shop/quotausages", 405, "MethodNotAllowed"),
        (Method::DELETE, "/namespaces/shop/quotausages/compute", 405, "MethodNotAllowed"),
    ] {
        let response = plane.admin.send(method, &format!("{API}{path}"), "").await.unwrap();
        let status = response.json();
        assert_eq!(
            json!([response.code, status["kind"], status["code"], status["reason"]]),
            json!([code, "Status", code, reason]),
            "{path}: {status}"
        );
    }
    let protobuf = plane.admin.header("accept", "application/vnd.kubernetes.protobuf");
    assert_eq!(protobuf.get(&format!("{API}/quotausages")).await.json()["code"], 406);
}

async fn health(server: &Server) {
    for client in [server.client(), server.client().http1()] {
        for path in ["/livez", "/readyz", "/healthz"] {
            let response = client.fresh().get(path).await;
            assert_eq!((response.code, &*response.text()), (200, "ok"), "{path}");
        }
    }
    let verbose = server.client().get("/readyz?verbose").await.text();
    assert_says(&verbose, &["[+]sync ok", "readyz check passed"]);
}

/// Once one answer shows a change, no other may come from before it, however often it was cached.
async fn answers_follow_changes(plane: &ControlPlane, direct: &Client) {
    let table = direct.header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let all = format!("{API}/quotausages");
    let list = format!("{API}/namespaces/shop/quotausages");
    let one = format!("{list}/compute");
    let expect = async |cpu: &str, cell: &str| {
        eventually_eq(PATIENCE, "used cpu", json!(cpu), async || {
            direct.get(&one).await.json()["status"]["used"]["cpu"].clone()
        })
        .await;
        for _ in 0..2 {
            assert_eq!(direct.get(&list).await.json()["items"][0]["status"]["used"]["cpu"], cpu);
            assert_eq!(direct.get(&all).await.json()["items"][2]["status"]["used"]["cpu"], cpu);
            assert_eq!(table.get(&list).await.json()["rows"][0]["cells"][2], cell);
            assert_eq!(table.get(&one).await.json()["rows"][0]["cells"][2], cell);
        }
    };
    expect("4", "4/5 (80%)").await;
    let extra = binding("shop", "extra").request(&[("cpu", "250m")]).on("east", 1).build();
    let path = objects::path(&extra);
    plane.load(&extra).await;
    expect("4250m", "4.25/5 (85%)").await;
    plane.patch(&path, &json!({"spec": {"clusters": [{"name": "east", "replicas": 4}]}})).await;
    expect("5", "5/5 (100%)").await;
    assert_eq!(direct.get(&one).await.json()["status"]["state"], "Full");
    plane.delete(&path).await;
    expect("4", "4/5 (80%)").await;
}

async fn uids(plane: &ControlPlane, server: &mut Server, direct: &Client) {
    let path = format!("{API}/namespaces/ml/quotausages/compute");
    let before = direct.get(&path).await.json()["metadata"]["uid"].take();
    assert!(before.is_string());
    server.restart().await;
    let direct = direct.fresh();
    assert_eq!(direct.get(&path).await.json()["metadata"]["uid"], before);

    let replacement = quota("ml", "compute", &[("cpu", "20")]).build();
    plane.delete(&objects::path(&replacement)).await;
    eventually_eq(PATIENCE, "the view", 404, async || direct.get(&path).await.code).await;
    plane.load(&replacement).await;
    eventually_eq(PATIENCE, "the view", 200, async || direct.get(&path).await.code).await;
    let after = direct.get(&path).await.json();
    assert_eq!(after["status"]["percent"], json!({"cpu": 45}));
    assert_ne!(after["metadata"]["uid"], before, "a new quota is a new view");
}
