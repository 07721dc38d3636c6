//! kubectl and kube-controller-manager, through the aggregator.

use serde_json::json;

use crate::harness::{
    ControlPlane, Options, PATIENCE, Process, Proxy, eventually, eventually_eq, objects,
};
use crate::reading::{BINARY, assert_refused, direct, metric, quota_usages, scale, serving, shop};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

async fn wait_printed(process: &Process, text: &str) {
    eventually(PATIENCE, text, async || {
        process.assert_running();
        if process.log().contains(text) { Ok(()) } else { Err(process.log()) }
    })
    .await;
}

#[tokio::test]
async fn kubectl_waits_watches_describes_and_impersonates() {
    let (plane, server) = serving(&shop()).await;
    let direct = direct(&plane, &server);
    let kubectl = async |line| plane.kubectl(&words(line)).await;
    let wait_watches = async |count: u64| {
        eventually_eq(PATIENCE, "watches", count, async || metric(&direct, "watches").await).await;
    };

    for (watch_list, cores) in [("false", 2), ("true", 3)] {
        let wait = format!(
            "wait -n shop qu/compute --timeout=2m --for=jsonpath={{.status.used.cpu}}={cores}"
        );
        let (wait, kubeconfig) = (words(&wait), plane.kubeconfig());
        let env = [("KUBE_FEATURE_WatchListClient", watch_list)];
        let (output, ()) = tokio::join!(plane.kubectl_with(&kubeconfig, &env, &wait), async {
            wait_watches(1).await;
            scale(&plane, "shop", cores).await;
        });
        assert_eq!(output.stderr, "");
        assert!(output.ok().contains("condition met"));
        wait_watches(0).await;
    }

    let watchers = ["get qu -A -w", "get qu -n shop compute -w"].map(|line| {
        let command = plane.kubectl_command(&plane.kubeconfig(), &words(line));
        Process::spawn(command, &plane.path(line))
    });
    wait_watches(2).await;
    scale(&plane, "shop", 9).await;
    for watcher in &watchers {
        wait_printed(watcher, "9/10 (90%)").await;
        let log = watcher.log();
        assert!(log.lines().count() == 3 && log.contains("3/10 (30%)"), "{log}");
    }

    let described = kubectl("describe -n shop qu,workloadusages").await.ok();
    assert!(described.contains("NearLimit") && described.contains("Placed"), "{described}");

    let refusal = kubectl("get qu -n shop --as ann").await.err();
    assert!(refusal.contains(r#"User "ann" cannot list resource "quotausages""#), "{refusal}");
    kubectl("create role reader -n shop --verb=list --resource=quotausages").await.ok();
    kubectl("create rolebinding reader -n shop --role=reader --user=bob").await.ok();
    eventually_eq(PATIENCE, "can-i", "yes\n", async || {
        kubectl("auth can-i list qu -n shop --as bob").await.stdout
    })
    .await;
    assert_eq!(kubectl("auth can-i watch qu -n shop --as bob").await.stdout, "no\n");
    assert!(kubectl("get qu -n shop --as bob").await.ok().contains("NearLimit"));
}

#[tokio::test]
async fn namespaces_and_orphans_are_deleted_whatever_state_we_are_in() {
    let plane =
        ControlPlane::start_with(Options { without_crds: true, ..Options::default() }).await;
    let spawn = || plane.server(BINARY).args(&["--cache-sync-timeout=0s"]).spawn();
    let mut replicas = [spawn().await, spawn().await];
    let service = Proxy::start(&[replicas[0].port()]).await;
    plane.register(service.port()).await;
    let controllers = plane.start_controllers(&["namespace", "garbagecollector"]);

    assert_refused(&plane.admin.get(&quota_usages("shop")).await, 429, "has not read");
    assert_cleans_up(&plane, "syncing").await;

    plane.install_crds().await;
    plane.load_all(&shop()).await;
    for replica in &replicas {
        replica.wait_ready().await;
    }
    assert_cleans_up(&plane, "shop").await;

    service.set_backends(&[replicas[1].port()]);
    tokio::join!(assert_cleans_up(&plane, "restarting"), replicas[0].restart());
    assert!(!controllers.log().contains("usage.quotaview.io"), "{}", controllers.log_tail());
}

async fn assert_cleans_up(plane: &ControlPlane, namespace: &str) {
    let config_map = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}});
    plane.load_all(&[config_map("owner")]).await;
    let uid = plane.get(&objects::path(&config_map("owner"))).await.1["metadata"]["uid"].take();
    let mut owned = config_map("owned");
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    plane.load(&owned).await;

    let namespace = objects::namespace(namespace);
    for (deleted, gone) in [(&config_map("owner"), &owned), (&namespace, &namespace)] {
        assert_eq!(plane.delete(&objects::path(deleted)).await.0, 200);
        let path = objects::path(gone);
        eventually_eq(PATIENCE, &path, 404, async || plane.get(&path).await.0).await;
    }
}
