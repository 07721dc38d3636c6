//! An informer never silently misses a change, whatever is cut or killed.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{reflector, watcher};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{ControlPlane, PATIENCE, Proxy, eventually, eventually_eq, objects};
use crate::reading::{API, BINARY, quota, scale, web};

const NAMESPACES: [&str; 4] = ["a", "b", "c", "d"];

#[tokio::test]
async fn reflectors_converge_after_cut_connections_and_a_killed_replica() {
    let plane = ControlPlane::start().await;
    plane.load_all(&NAMESPACES.map(|namespace| web(namespace, 1))).await;
    let upstream = Proxy::start(&[plane.port()]).await;
    let mut replicas = [
        plane.server(BINARY).through(&upstream).start().await,
        plane.server(BINARY).through(&upstream).start().await,
    ];
    let service = Proxy::start(&[replicas[0].port()]).await;
    plane.register(service.port()).await;
    let informers = [
        Informer::start(&plane, watcher::Config::default().page_size(2)).await,
        Informer::start(&plane, watcher::Config::default().streaming_lists()).await,
    ];

    let mut random = fastrand::Rng::with_seed(7);
    let mut model = Model::default();
    for round in 0..8 {
        for _ in 0..12 {
            model.change(&plane, &mut random).await;
            match random.u8(0..12) {
                0 => service.cut(),
                1 => upstream.cut(),
                _ => {}
            }
        }
        // So far the watches were all on the first replica, so its end moves them.
        match round {
            3 => {
                service.set_backends(&replicas.each_ref().map(|replica| replica.port()));
                replicas[0].kill();
            }
            5 => replicas[0].respawn(),
            _ => {}
        }
        model.change(&plane, &mut random).await;

        // Checked in each round, since a later relist would hide a miss.
        let listed = eventually(PATIENCE, "a list to match the model", async || {
            let list = plane.admin.send(http::Method::GET, &format!("{API}/quotausages"), "").await;
            let list = list.map_err(|error| json!(error.to_string()))?.json();
            let listed = contents(list["items"].as_array().ok_or_else(|| list.clone())?.clone());
            if model.matches(&listed) { Ok(listed) } else { Err(list) }
        })
        .await;
        for informer in &informers {
            eventually_eq(PATIENCE, "the store", listed.clone(), async || informer.contents())
                .await;
        }
    }
}

/// Objects by namespace and name, without the resourceVersion, which differs between replicas.
type Contents = BTreeMap<(String, String), Value>;

fn contents(objects: impl IntoIterator<Item = Value>) -> Contents {
    let entry = |object: Value| {
        let text = |field| object["metadata"][field].as_str().unwrap().to_owned();
        ((text("namespace"), text("name")), json!({"uid": text("uid"), "status": object["status"]}))
    };
    objects.into_iter().map(entry).collect()
}

#[derive(Default)]
struct Model {
    limits: BTreeMap<(&'static str, &'static str), i64>,
    cores: BTreeMap<&'static str, i64>,
    changes: i64,
}

impl Model {
    /// No amount is used twice, so no earlier state passes for the last.
    async fn change(&mut self, plane: &ControlPlane, random: &mut fastrand::Rng) {
        self.changes += 1;
        let key = (random.choice(NAMESPACES).unwrap(), random.choice(["x", "y"]).unwrap());
        let mut object = quota(key.0, key.1);
        object["spec"]["overall"]["cpu"] = self.changes.to_string().into();
        let path = objects::path(&object);
        match (random.u8(0..4), self.limits.contains_key(&key)) {
            (0, true) => {
                assert_eq!(plane.delete(&path).await.0, 200);
                self.limits.remove(&key);
            }
            (1, true) => {
                assert_eq!(plane.patch(&path, &object).await.0, 200);
                self.limits.insert(key, self.changes);
            }
            (0 | 1, false) => {
                plane.load(&object).await;
                self.limits.insert(key, self.changes);
            }
            _ => {
                scale(plane, key.0, self.changes).await;
                self.cores.insert(key.0, self.changes);
            }
        }
    }

    fn matches(&self, listed: &Contents) -> bool {
        let expected = self.limits.iter().map(|((namespace, name), hard)| {
            let used = self.cores.get(namespace).unwrap_or(&1);
            json!([namespace, name, hard.to_string(), used.to_string()])
        });
        expected.eq(listed.iter().map(|((namespace, name), object)| {
            let status = &object["status"];
            json!([namespace, name, status["hard"]["cpu"], status["used"]["cpu"]])
        }))
    }
}

struct Informer {
    store: reflector::Store<DynamicObject>,
    _running: AbortOnDropHandle<()>,
}

impl Informer {
    async fn start(plane: &ControlPlane, settings: watcher::Config) -> Self {
        let file = Kubeconfig::read_from(plane.kubeconfig()).unwrap();
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
        config.proxy_url = None;
        let kind = GroupVersionKind::gvk("usage.quotaview.io", "v1alpha1", "QuotaUsage");
        let resource = ApiResource::from_gvk(&kind);
        let api = Api::<DynamicObject>::all_with(config.try_into().unwrap(), &resource);
        let writer = reflector::store::Writer::new(resource);
        let store = writer.as_reader();
        let running = reflector(writer, watcher(api, settings)).for_each(|event| async move {
            if event.is_err() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { store, _running: AbortOnDropHandle::new(tokio::spawn(running)) }
    }

    fn contents(&self) -> Contents {
        contents(self.store.state().iter().map(|object| json!(**object)))
    }
}
