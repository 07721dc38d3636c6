//! Lists and gets: paging, versions, selectors and representations.

use std::io::Read;

use http::Method;
use serde_json::{Value, json};

use crate::harness::{Client, ControlPlane, objects};
use crate::reading::{
    API, METADATA, TABLE, assert_refused, bulky_quota, direct, quota, quota_usages, scale, serving,
    shop, version, wait_used, web,
};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[tokio::test]
async fn lists_follow_the_protocol() {
    let mut fleet = Vec::from(shop());
    fleet.extend(["a", "b", "c", "compute"].map(|name| quota("pages", name)));
    // Its labels read as a boolean, a number and null unless YAML quotes them.
    let labels = [("tier", "gold"), ("on", "no"), ("size", "1e3"), ("owner", "null")];
    let limits = [("cpu", "2"), ("pods", "3")];
    fleet.push(objects::quota("full", "compute", &limits).labels(&labels).build());
    fleet.extend([web("pages", 1), web("full", 2)]);
    fleet.extend((0..18).map(|n| bulky_quota("bulk", &format!("q{n:02}"))));
    let (plane, server) = serving(&fleet).await;
    let direct = direct(&plane, &server);

    pages_share_one_snapshot(&plane).await;
    versions_pick_the_snapshot(&plane).await;
    selectors_narrow_a_list(&plane.admin).await;
    the_accept_header_picks_the_shape(&plane.admin).await;
    every_syntax_says_the_same(&plane.admin).await;
    only_large_bodies_are_compressed(&direct).await;
    only_large_bodies_are_compressed(&direct.http1()).await;
    bad_requests_get_a_status(&plane.admin).await;

    let head = direct.send(Method::HEAD, &quota_usages("shop"), "").await.unwrap();
    assert_eq!((head.code, head.body.len()), (200, 0));
    let audited = direct.header("audit-id", "7").get(&quota_usages("shop")).await;
    assert_eq!(audited.header("audit-id"), "7");
    assert_eq!(audited.header("cache-control"), "no-cache, private");
}

async fn read(client: &Client, path: &str) -> Value {
    let response = client.get(path).await;
    assert_eq!(response.code, 200, "{path}: {}", response.text());
    response.json()
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().unwrap()
}

async fn pages_share_one_snapshot(plane: &ControlPlane) {
    for (path, cores) in [(quota_usages("pages"), 2), (format!("{API}/workloadusages"), 3)] {
        let mut page = read(&plane.admin, &format!("{path}?limit=1")).await;
        let exactly = format!("resourceVersion={}&resourceVersionMatch=Exact", version(&page));
        scale(plane, "pages", cores).await;
        wait_used(&plane.admin, "pages", cores).await;
        let whole = read(&plane.admin, &format!("{path}?{exactly}")).await;
        assert_eq!(items(&whole).last().unwrap()["status"]["used"]["cpu"], "1");

        let mut paged = items(&page).to_vec();
        while let Some(token) = page["metadata"]["continue"].as_str() {
            assert_eq!(page["metadata"]["remainingItemCount"], items(&whole).len() - paged.len());
            page = read(&plane.admin, &format!("{path}?limit=1&continue={token}")).await;
            assert_eq!(version(&page), version(&whole));
            paged.extend_from_slice(items(&page));
        }
        assert_eq!(paged, items(&whole));
    }

    let first = read(&plane.admin, &format!("{}?limit=1", quota_usages("pages"))).await;
    let token = first["metadata"]["continue"].as_str().unwrap();
    let elsewhere = read(&plane.admin, &format!("{}?continue={token}", quota_usages("shop"))).await;
    assert!(items(&elsewhere).iter().all(|item| item["metadata"]["namespace"] == "shop"));

    // To another resource, as to another replica, the token's snapshot is unknown.
    let expired = plane.admin.get(&format!("{API}/workloadusages?continue={token}")).await;
    assert_refused(&expired, 410, "continue token");
    let onward = expired.json()["metadata"]["continue"].as_str().unwrap().to_owned();
    let rest = read(&plane.admin, &format!("{API}/workloadusages?continue={onward}")).await;
    assert_eq!(items(&rest).len(), 2);
}

async fn versions_pick_the_snapshot(plane: &ControlPlane) {
    let path = quota_usages("shop");
    let old = version(&read(&plane.admin, &path).await);
    scale(plane, "shop", 2).await;
    wait_used(&plane.admin, "shop", 2).await;
    let newest = read(&plane.admin, &path).await;
    for query in ["0".into(), "12345".into(), format!("{old}&resourceVersionMatch=NotOlderThan")] {
        assert_eq!(read(&plane.admin, &format!("{path}?resourceVersion={query}")).await, newest);
    }
    let exact = format!("{path}?resourceVersion=12345&resourceVersionMatch=Exact");
    assert_refused(&plane.admin.get(&exact).await, 410, "too old");
    let future = plane.admin.get(&format!("{path}?resourceVersion={}", old + (1 << 50))).await;
    assert_refused(&future, 504, "Too large resource version");
    assert_eq!(future.json()["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
}

async fn selectors_narrow_a_list(client: &Client) {
    for (query, expected) in [
        ("quotausages?fieldSelector=status.state%3DFull", vec!["full"]),
        (
            "quotausages?fieldSelector=metadata.name%3Dcompute,status.state!%3DFull",
            vec!["pages", "shop"],
        ),
        ("quotausages?labelSelector=tier+in+(gold,silver)", vec!["full"]),
        ("workloadusages?fieldSelector=metadata.namespace%3Dshop", vec!["shop"]),
        ("workloadusages?fieldSelector=status.state%3DBlocked", vec![]),
        ("namespaces/shop/quotausages?fieldSelector=metadata.namespace%3Dfull", vec![]),
        ("budgetusages", vec![]),
    ] {
        let list = read(client, &format!("{API}/{query}")).await;
        let found = items(&list).iter().map(|item| item["metadata"]["namespace"].clone());
        assert_eq!(Vec::from_iter(found), expected, "{query}");
    }
}

async fn the_accept_header_picks_the_shape(client: &Client) {
    let (all, one) = (quota_usages("shop"), format!("{}/compute", quota_usages("shop")));
    let binary_metadata = METADATA_LIST.replace("application/json", PROTOBUF);
    for (accept, path, kind) in [
        (format!("{PROTOBUF}, */*"), &all, "QuotaUsageList"),
        ("application/cbor, application/json;q=0.9".into(), &one, "QuotaUsage"),
        (
            format!("{binary_metadata},{METADATA_LIST},application/json"),
            &all,
            "PartialObjectMetadataList",
        ),
        (METADATA.into(), &one, "PartialObjectMetadata"),
        (format!("application/json;q=0.5,{TABLE}beta1"), &all, "Table"),
    ] {
        let response = client.header("accept", &accept).get(path).await;
        assert_eq!(response.header("content-type"), "application/json");
        assert_eq!(response.json()["kind"], kind, "{accept}");
    }
    assert_refused(&client.header("accept", PROTOBUF).get(&all).await, 406, "application/json");
    assert_refused(&client.header("accept", METADATA).get(&all).await, 406, "for lists");

    let tables = client.header("accept", TABLE);
    for (include, kind) in [
        ("", json!("PartialObjectMetadata")),
        ("Object", json!("QuotaUsage")),
        ("None", json!(null)),
    ] {
        let table = read(&tables, &format!("{all}?includeObject={include}")).await;
        assert_eq!(table["rows"][0]["object"]["kind"], kind);
    }
    let page = read(&tables, &format!("{}?limit=3", quota_usages("pages"))).await;
    assert_eq!(page["metadata"]["remainingItemCount"], 1);
}

async fn every_syntax_says_the_same(client: &Client) {
    let yaml = client.header("accept", "application/yaml");
    for path in [
        "none/quotausages?",
        "pages/quotausages?limit=3",
        "full/quotausages?",
        "full/quotausages/compute?",
    ] {
        let path = format!("{API}/namespaces/{path}");
        let compact = read(client, &path).await;
        let pretty = client.get(&format!("{path}&pretty=true")).await;
        assert!(pretty.text().starts_with("{\n  \""), "{}", pretty.text());
        assert_eq!(pretty.json(), compact);
        let response = yaml.get(&path).await;
        assert_eq!(response.header("content-type"), "application/yaml");
        assert_eq!(serde_saphyr::from_str::<Value>(&response.text()).unwrap(), compact);
    }
}

async fn only_large_bodies_are_compressed(client: &Client) {
    let gzip = client.header("accept-encoding", "gzip");
    for (limit, compressed, streamed) in [(1, false, false), (3, true, false), (17, true, true)] {
        let path = format!("{}?limit={limit}", quota_usages("bulk"));
        let (plain, asked) = (client.get(&path).await, gzip.get(&path).await);
        assert_eq!(plain.header("content-encoding"), "");
        assert_eq!(plain.header("content-length").is_empty(), streamed);
        assert_eq!(asked.header("content-encoding") == "gzip", compressed);
        let mut body = asked.body.to_vec();
        if compressed {
            body.clear();
            flate2::read::GzDecoder::new(&*asked.body).read_to_end(&mut body).unwrap();
        }
        assert!(body == plain.body, "the bodies differ at {limit}");
        let page = plain.json();
        assert_eq!(items(&page).len(), limit);
        assert_eq!(page["metadata"]["remainingItemCount"], 18 - limit);
    }
}

async fn bad_requests_get_a_status(client: &Client) {
    for (query, code, cause) in [
        ("?limit=many", 400, "limit"),
        ("?timeout=soon", 400, "timeout"),
        ("?labelSelector=a+in", 400, "label selector"),
        ("?fieldSelector=spec.x%3D1", 400, "field label not supported"),
        ("?resourceVersion=new", 400, "invalid resource version"),
        ("?continue=garbage", 400, "continue token"),
        ("?continue=x&resourceVersion=1", 400, "can't be combined"),
        ("?resourceVersionMatch=Exact", 422, "needs a resourceVersion"),
        ("?resourceVersionMatch=Exact&resourceVersion=0", 422, "resourceVersion 0"),
        ("?resourceVersionMatch=Near&resourceVersion=1", 422, "Exact or NotOlderThan"),
        ("?sendInitialEvents=true", 422, "watches only"),
        ("/absent", 404, r#"quotausages.usage.quotaview.io "absent" not found"#),
        ("/compute/status", 404, "could not find"),
    ] {
        assert_refused(&client.get(&format!("{}{query}", quota_usages("shop"))).await, code, cause);
    }
    assert_refused(&client.post(&quota_usages("shop"), &json!({})).await, 405, "create");
}
