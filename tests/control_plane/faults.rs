//! Every kind of fault, in a seeded order, under constant change with admission on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::contention::*;
use crate::harness::{
    Client, ControlPlane, Options, PATIENCE, Proxy, Server, eventually, eventually_eq,
};

/// The writers press against the limit of the first, and never reach that of the second.
const LIMITS: [(&str, i64); 2] = [("tight", 15), ("roomy", 9999)];
const USAGES: &str = "/apis/usage.quotaview.io/v1alpha1/quotausages";
const SERVER_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/quotaview:server";
const BINDING_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/resourcebindings.work.karmada.io";

#[derive(Clone, Copy, Debug)]
enum Fault {
    RestartApiServer,
    CompactEtcd,
    Stall,
    Cut,
    RevokeRbac,
    RecreateCrd,
    KillReplica,
}

struct Rig {
    plane: ControlPlane,
    upstream: Proxy,
    replicas: Vec<Server>,
    random: fastrand::Rng,
}

impl Rig {
    async fn inflict(&mut self, fault: Fault) {
        let (plane, length) = (&self.plane, Duration::from_millis(self.random.u64(500..3000)));
        match fault {
            Fault::RestartApiServer => {
                plane.stop_apiserver();
                plane.start_apiserver().await;
            }
            Fault::CompactEtcd => {
                self.upstream.refuse();
                sleep(length).await;
                plane.compact_etcd().await;
            }
            Fault::Stall => {
                self.upstream.stall();
                sleep(length).await;
            }
            Fault::Cut => self.upstream.cut(),
            Fault::RevokeRbac => {
                let rules = plane.get(SERVER_ROLE).await.1["rules"].take();
                plane.edit(SERVER_ROLE, json!({"rules": []})).await;
                self.upstream.cut();
                sleep(length).await;
                plane.edit(SERVER_ROLE, json!({"rules": rules})).await;
            }
            Fault::RecreateCrd => {
                let mut crd = plane.delete(BINDING_CRD).await.1;
                eventually_eq(PATIENCE, "the CRD's code", 404, async || {
                    plane.get(BINDING_CRD).await.0
                })
                .await;
                crd["metadata"] = json!({"name": crd["metadata"]["name"]});
                crd["status"].take();
                assert_eq!(
                    plane.create(BINDING_CRD.rsplit_once('/').unwrap().0, &crd).await.0,
                    201
                );
            }
            Fault::KillReplica => {
                let replica = &mut self.replicas[self.random.usize(0..2)];
                replica.respawn();
                replica.wait_ready().await;
            }
        }
        self.upstream.resume();
    }
}

/// Cpus by namespace.
type Figures = BTreeMap<String, i64>;

fn figures(list: &Value, cpus_of: impl Fn(&Value) -> i64) -> Figures {
    let mut figures = Figures::new();
    for item in list["items"].as_array().into_iter().flatten() {
        *figures.entry(item["metadata"]["namespace"].as_str().unwrap().into()).or_default() +=
            cpus_of(item);
    }
    figures
}

fn used_cpus(usage: &Value) -> i64 {
    usage["status"]["used"]["cpu"].as_str().unwrap().parse().unwrap()
}

/// An informer at its plainest: it lists again only when it is told that it must.
async fn follow(client: Client, store: Arc<Mutex<Figures>>) {
    let mut version = None;
    loop {
        sleep(Duration::from_millis(100)).await;
        let Some(resume_from) = &version else {
            if let Ok(list) =
                client.send(http::Method::GET, USAGES, "").await.map(|answer| answer.json())
                && list["kind"] == "QuotaUsageList"
            {
                *store.lock() = figures(&list, used_cpus);
                version = list["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            }
            continue;
        };
        let Ok(mut lines) =
            client.stream(&format!("{USAGES}?watch=true&resourceVersion={resume_from}")).await
        else {
            continue;
        };
        while let (200, Ok(Some(line))) = (lines.code, lines.line().await) {
            let object = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
            version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            store.lock().extend(
                version
                    .as_ref()
                    .map(|_| figures(&json!({"items": [object]}), used_cpus))
                    .unwrap_or_default(),
            );
        }
    }
}

async fn survive(seed: u64, rounds: usize) {
    // Without a watch cache, compaction really ends a watch.
    let options =
        Options { apiserver_flags: vec!["--watch-cache=false".into()], ..Options::default() };
    let plane = ControlPlane::start_with(options).await;
    plane
        .load_all(
            &LIMITS.map(|(namespace, limit)| compute(namespace, &[("cpu", &limit.to_string())])),
        )
        .await;
    let upstream = Proxy::start(&[plane.port()]).await;
    let start = || quotaview(&plane).through(&upstream).webhook().args(&SHORT_LEASE).start();
    let replicas = vec![start().await, start().await];
    let webhook_service =
        Proxy::start(&Vec::from_iter(replicas.iter().map(Server::webhook_port))).await;
    plane.register_webhook(webhook_service.port()).await;

    let admin = plane.ca.client("admin", &["system:masters"]);
    let clients = Vec::from_iter(replicas.iter().map(|replica| replica.client().identity(&admin)));
    let stores = Vec::from_iter(clients.iter().map(|_| Arc::<Mutex<Figures>>::default()));
    let _informers = Vec::from_iter(clients.iter().zip(&stores).map(|(client, store)| {
        AbortOnDropHandle::new(tokio::spawn(follow(client.clone(), store.clone())))
    }));
    let watch = PeakWatch::start(&plane, "tight");
    let [tight, roomy] = LIMITS.map(|(namespace, _)| Churn::start(&plane, namespace, 4));
    roomy.advance(100).await;
    let memory_before = replicas.iter().map(|replica| replica.rss()).max().unwrap();

    let mut rig = Rig { plane, upstream, replicas, random: fastrand::Rng::with_seed(seed) };
    for _ in 0..rounds {
        use Fault::*;
        let mut faults =
            [RestartApiServer, CompactEtcd, Stall, Cut, RevokeRbac, RecreateCrd, KillReplica];
        rig.random.shuffle(&mut faults);
        for fault in faults {
            eprintln!("seed {seed}: {fault:?}");
            rig.inflict(fault).await;
            roomy.advance(25).await;
        }
    }
    tight.stop().await;
    roomy.stop().await;

    eventually(PATIENCE, "everything to equal a recount", async || {
        let mut recount = Figures::from(LIMITS.map(|(namespace, _)| (namespace.to_owned(), 0)));
        recount.extend(figures(&rig.plane.get(BINDINGS).await.1, cpus_of));
        let mut seen = vec![figures(&rig.plane.get(QUOTAS).await.1, stored_cpus)];
        for (client, store) in clients.iter().zip(&stores) {
            seen.push(figures(&client.fresh().get(USAGES).await.json(), used_cpus));
            seen.push(store.lock().clone());
        }
        if seen.iter().all(|figures| *figures == recount) { Ok(()) } else { Err((recount, seen)) }
    })
    .await;
    assert!((10..=LIMITS[0].1).contains(&watch.peak()), "the peak was {}", watch.peak());
    for replica in &rig.replicas {
        eprintln!("resident memory went from {memory_before} to {} bytes", replica.rss());
        // Code that only faults run is paged in meanwhile.
        assert!(replica.rss() < memory_before + memory_before / 4);
    }
}

#[tokio::test]
async fn all_agree_with_a_recount_after_every_kind_of_fault() {
    survive(1, 1).await;
}

#[tokio::test]
#[ignore = "a soak of about a quarter of an hour"]
async fn soak_with_many_orders_of_faults() {
    for seed in 2..6 {
        survive(seed, 8).await;
    }
}
