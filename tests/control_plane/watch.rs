//! The watch protocol, through the aggregator.

use serde_json::{Value, json};

use crate::harness::{Client, ControlPlane, Lines, PATIENCE, eventually_eq, objects};
use crate::reading::{
    API, METADATA, TABLE, assert_refused, direct, metric, quota, quota_usages, scale, serving,
    shop, version, wait_used, web,
};

const WATCH_LIST: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

#[tokio::test]
async fn watches_follow_the_protocol() {
    let (plane, server) = serving(&shop()).await;
    every_shape_shows_a_change(&plane).await;
    a_watch_resumes_after_any_event(&plane).await;
    initial_events_end_with_a_bookmark(&plane).await;
    a_watch_ends_at_its_timeout(&plane).await;
    objects_enter_and_leave_a_selector(&plane).await;
    only_changes_of_the_view_are_events(&plane).await;
    unknown_versions_expire_in_the_stream(&plane).await;
    an_event_is_encoded_once(&plane, &direct(&plane, &server)).await;
    bad_watches_are_refused(&plane.admin).await;
}

async fn watch(client: &Client, namespace: &str, query: &str) -> Lines {
    let path = format!("{}?watch=true&{query}", quota_usages(namespace));
    let events = client.stream(&path).await.unwrap();
    assert_eq!(events.code, 200);
    assert_eq!(events.headers["content-type"], "application/json");
    events
}

async fn from_now(plane: &ControlPlane, namespace: &str) -> String {
    format!("resourceVersion={}", version(&plane.get(&quota_usages(namespace)).await.1))
}

async fn next(events: &mut Lines, event_type: &str) -> Value {
    let mut event = events.event().await;
    assert_eq!(event["type"], event_type, "{event}");
    event["object"].take()
}

async fn rest(mut events: Lines) -> Vec<Value> {
    let mut all = Vec::new();
    while let Some(line) = tokio::time::timeout(PATIENCE, events.line()).await.unwrap().unwrap() {
        all.push(serde_json::from_str(&line).unwrap());
    }
    all
}

async fn furnish(plane: &ControlPlane, namespace: &str) {
    plane.load_all(&[quota(namespace, "compute"), web(namespace, 1)]).await;
    wait_used(&plane.admin, namespace, 1).await;
}

async fn every_shape_shows_a_change(plane: &ControlPlane) {
    // Its state is `Unknown` for a moment if the API server turns the first watch away.
    eventually_eq(PATIENCE, "the cluster's state", "Missing", async || {
        plane.get(&format!("{API}/clusterusages/member1")).await.1["status"]["state"].clone()
    })
    .await;
    let mut whole = watch(&plane.admin, "shop", "pretty=true").await;
    let mut tables = watch(&plane.admin.header("accept", TABLE), "shop", "").await;
    let mut partial = watch(&plane.admin.header("accept", METADATA), "shop", "").await;
    let mut clusters = plane.admin.stream(&format!("{API}/watch/clusterusages")).await.unwrap();
    assert_eq!(next(&mut whole, "ADDED").await["status"]["used"]["cpu"], "1");
    assert_eq!(next(&mut tables, "ADDED").await["columnDefinitions"][0]["name"], "Name");
    assert_eq!(next(&mut partial, "ADDED").await["metadata"]["name"], "compute");
    assert_eq!(next(&mut clusters, "ADDED").await["metadata"]["name"], "member1");

    scale(plane, "shop", 2).await;
    let object = next(&mut whole, "MODIFIED").await;
    assert_eq!(object, plane.get(&format!("{}/compute", quota_usages("shop"))).await.1);
    let table = next(&mut tables, "MODIFIED").await;
    assert_eq!(version(&table), version(&object));
    assert_eq!(table["rows"][0]["cells"][2], "2/10 (20%)");
    assert!(table["columnDefinitions"].is_null());
    assert_eq!(
        next(&mut partial, "MODIFIED").await,
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
    );
    assert_eq!(next(&mut clusters, "MODIFIED").await["status"]["used"]["cpu"], "2");
}

async fn a_watch_resumes_after_any_event(plane: &ControlPlane) {
    // One binding changes both quotas, and a client may be cut off between the two events.
    plane.load_all(&[quota("resume", "another")]).await;
    furnish(plane, "resume").await;
    let mut live = watch(&plane.admin, "resume", &from_now(plane, "resume").await).await;
    let mut seen = Vec::new();
    for cores in [2, 3] {
        scale(plane, "resume", cores).await;
        seen.extend([live.event().await, live.event().await]);
    }
    for (place, event) in seen.iter().enumerate() {
        let query = format!("resourceVersion={}", version(&event["object"]));
        let mut resumed = watch(&plane.admin, "resume", &query).await;
        for missed in &seen[place + 1..] {
            assert_eq!(&resumed.event().await, missed);
        }
    }
}

async fn initial_events_end_with_a_bookmark(plane: &ControlPlane) {
    let end = json!({"k8s.io/initial-events-end": "true"});
    let list = plane.get(&quota_usages("shop")).await.1;
    // Another replica's version is no obstacle here.
    for start in ["", "&resourceVersion=0", "&resourceVersion=12345"] {
        let mut events = watch(&plane.admin, "shop", &format!("{WATCH_LIST}{start}")).await;
        assert_eq!(next(&mut events, "ADDED").await, list["items"][0]);
        let bookmark = next(&mut events, "BOOKMARK").await;
        assert_eq!(bookmark["kind"], "QuotaUsage");
        assert_eq!(bookmark["metadata"]["annotations"], end);
        assert_eq!(version(&bookmark), version(&list));
    }
    let query = format!("{WATCH_LIST}&includeObject=None");
    let mut none = watch(&plane.admin.header("accept", TABLE), "empty", &query).await;
    let table = next(&mut none, "BOOKMARK").await;
    assert_eq!(table["rows"][0]["object"]["metadata"]["annotations"], end);

    let query = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan";
    let mut changes = watch(&plane.admin, "shop", query).await;
    scale(plane, "shop", 3).await;
    assert_eq!(next(&mut changes, "MODIFIED").await["status"]["used"]["cpu"], "3");
}

async fn a_watch_ends_at_its_timeout(plane: &ControlPlane) {
    let head = version(&plane.get(&quota_usages("shop")).await.1);
    let query = format!("resourceVersion={head}&timeoutSeconds=4");
    let plain = watch(&plane.admin, "shop", &query).await;
    let marked = watch(&plane.admin, "shop", &format!("{query}&allowWatchBookmarks=true")).await;
    assert_eq!(rest(plain).await, [Value::Null; 0]);
    let metadata = json!({"resourceVersion": head.to_string()});
    let object = json!({"apiVersion": "usage.quotaview.io/v1alpha1", "kind": "QuotaUsage", "metadata": metadata});
    assert_eq!(rest(marked).await, [json!({"type": "BOOKMARK", "object": object})]);
}

async fn objects_enter_and_leave_a_selector(plane: &ControlPlane) {
    furnish(plane, "select").await;
    let mut full = watch(&plane.admin, "select", "fieldSelector=status.state%3DFull").await;
    scale(plane, "select", 10).await;
    let entered = next(&mut full, "ADDED").await;
    scale(plane, "select", 1).await;
    let left = next(&mut full, "DELETED").await;
    assert_eq!(left["status"], entered["status"]);
    assert!(version(&left) > version(&entered));

    let mut gold = watch(&plane.admin, "select", "labelSelector=tier%3Dgold").await;
    let mut labelled = quota("select", "compute");
    labelled["metadata"]["labels"] = json!({"tier": "gold"});
    plane.patch(&objects::path(&labelled), &labelled).await;
    let first = next(&mut gold, "ADDED").await;
    plane.delete(&objects::path(&labelled)).await;
    plane.load(&labelled).await;
    assert_eq!(next(&mut gold, "DELETED").await["metadata"]["uid"], first["metadata"]["uid"]);
    assert_ne!(next(&mut gold, "ADDED").await["metadata"]["uid"], first["metadata"]["uid"]);
}

async fn only_changes_of_the_view_are_events(plane: &ControlPlane) {
    furnish(plane, "quiet").await;
    let mut events = watch(&plane.admin, "quiet", &from_now(plane, "quiet").await).await;
    for object in [quota("quiet", "compute"), web("quiet", 1)] {
        let note = json!({"metadata": {"annotations": {"note": "unseen"}}});
        assert_eq!(plane.patch(&objects::path(&object), &note).await.0, 200);
    }
    scale(plane, "shop", 4).await;
    scale(plane, "quiet", 2).await;
    assert_eq!(next(&mut events, "MODIFIED").await["status"]["used"]["cpu"], "2");
}

async fn unknown_versions_expire_in_the_stream(plane: &ControlPlane) {
    let head = version(&plane.get(&quota_usages("shop")).await.1);
    // Upstream's, another replica's, one from before the start, and one from the future.
    for unknown in [12345, head ^ 1, head - (1 << 50), head + (1 << 50)] {
        let query = format!("resourceVersion={unknown}");
        let events = rest(watch(&plane.admin.header("accept", TABLE), "shop", &query).await).await;
        let [event] = &events[..] else { panic!("{events:?}") };
        assert_eq!(event["type"], "ERROR");
        let status = ["kind", "code", "reason"].map(|field| event["object"][field].clone());
        assert_eq!(status, [json!("Status"), json!(410), json!("Expired")]);
    }
}

async fn an_event_is_encoded_once(plane: &ControlPlane, direct: &Client) {
    const ENCODED: &str = r#"cache_lookups_total{cache="events",result="miss"}"#;
    furnish(plane, "shared").await;
    let start = from_now(plane, "shared").await;
    let mut watchers = Vec::new();
    for accept in ["application/json", TABLE, METADATA].repeat(10) {
        watchers.push(watch(&plane.admin.header("accept", accept), "shared", &start).await);
    }
    let before = metric(direct, ENCODED).await;
    scale(plane, "shared", 2).await;
    for events in &mut watchers {
        next(events, "MODIFIED").await;
    }
    assert_eq!(metric(direct, ENCODED).await - before, 3);
}

async fn bad_watches_are_refused(client: &Client) {
    for (query, code, cause) in [
        ("quotausages?watch=1&sendInitialEvents=true", 422, "needs NotOlderThan"),
        ("quotausages?watch=1&resourceVersionMatch=NotOlderThan", 422, "needs sendInitialEvents"),
        ("quotausages?watch=1&timeoutSeconds=soon", 400, "timeoutSeconds"),
        ("workloadusages?watch=1", 405, "watch is not supported"),
    ] {
        assert_refused(&client.get(&format!("{API}/{query}")).await, code, cause);
    }
    let yaml = client.header("accept", "application/yaml");
    assert_refused(&yaml.get(&format!("{API}/quotausages?watch=1")).await, 406, "application/json");
}
