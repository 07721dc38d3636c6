//! An answer is current, or it is a retryable error.

use http::Method;

use crate::harness::{
    Client, ControlPlane, Options, PATIENCE, Proxy, Response, Server, eventually,
};
use crate::reading::{API, BINARY, assert_refused, direct, quota_usages, scale, shop, wait_used};

#[tokio::test]
async fn unsynced_broken_and_stalled_inputs_give_429_while_discovery_answers() {
    let plane =
        ControlPlane::start_with(Options { without_crds: true, ..Options::default() }).await;
    let [broken, stalled] =
        [Proxy::start(&[plane.port()]).await, Proxy::start(&[plane.port()]).await];
    broken.refuse();
    let start = async |proxy| {
        plane.server(BINARY).args(&["--cache-sync-timeout=0s"]).through(proxy).spawn().await
    };
    let replicas = [start(&broken).await, start(&stalled).await];

    // It doesn't know yet whom to trust. A 401 would tell users that their credentials are wrong.
    let first = answer(&direct(&plane, &replicas[0]), &quota_usages("shop"), |_| true).await;
    assert_refused(&first, 429, "has not read");
    broken.resume();

    for replica in &replicas {
        answer(&direct(&plane, replica), API, |response| response.code == 200).await;
        assert_only_discovery_answers(&plane, replica, "has not read all").await;
        assert!(replica.client().get("/readyz").await.text().contains("[-]sync"));
    }

    plane.install_crds().await;
    plane.load_all(&shop()).await;
    let mut watches = Vec::new();
    for replica in &replicas {
        let client = direct(&plane, replica);
        replica.wait_ready().await;
        wait_used(&client, "shop", 1).await;
        let mut events = client.stream(&format!("{API}/quotausages?watch=true")).await.unwrap();
        assert_eq!(events.event().await["type"], "ADDED");
        watches.push(events);
    }

    broken.refuse();
    stalled.stall();
    scale(&plane, "shop", 2).await;
    for (replica, mut events) in replicas.iter().zip(watches) {
        let end = tokio::time::timeout(PATIENCE, events.line()).await.expect("the watch goes on");
        assert_eq!(end.unwrap(), None);
        assert_only_discovery_answers(&plane, replica, "out of date").await;
        assert_eq!(replica.client().get("/readyz").await.code, 200);
    }
    let tenant = replicas[0].client().identity(&plane.ca.client("ann", &[]));
    let unreviewed = tenant.get(&quota_usages("shop")).await;
    assert_refused(&unreviewed, 500, "the access review failed");
    assert_eq!(unreviewed.header("retry-after"), "1");

    broken.resume();
    stalled.resume();
    for replica in &replicas {
        let client = direct(&plane, replica);
        let list = answer(&client, &quota_usages("shop"), |response| response.code != 429).await;
        assert_eq!(list.json()["items"][0]["status"]["used"]["cpu"], "2");
    }
}

/// The first response that is `wanted`.
async fn answer(client: &Client, path: &str, wanted: fn(&Response) -> bool) -> Response {
    eventually(PATIENCE, path, async || match client.send(Method::GET, path, "").await {
        Ok(response) if wanted(&response) => Ok(response),
        other => Err(other),
    })
    .await
}

async fn assert_only_discovery_answers(plane: &ControlPlane, replica: &Server, cause: &str) {
    let client = direct(plane, replica);
    for resource in [
        "quotausages",
        "quotausages?watch=true",
        "namespaces/shop/quotausages/compute",
        "workloadusages",
        "clusterusages",
        "budgetusages",
    ] {
        assert_refused(&client.fresh().get(&format!("{API}/{resource}")).await, 429, cause);
    }
    for path in ["/apis", API, "/openapi/v2", "/openapi/v3", "/livez"] {
        assert_eq!(client.get(path).await.code, 200, "{path}");
    }
}
