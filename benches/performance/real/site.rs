//! A control plane that holds the fleet. The sections share it, since loading takes long.

use std::time::Duration;

use serde_json::json;

use super::etcd;
use crate::fleet::Fleet;
use crate::harness::{ControlPlane, Options, Server, eventually, karmada_bin, objects};
use crate::measure::each;
use crate::{QUOTAVIEW, Run};

pub const BINDINGS: &str = "/apis/work.karmada.io/v1alpha2/resourcebindings";
pub const QUOTAS: &str = "/apis/policy.karmada.io/v1alpha1/federatedresourcequotas";
/// Without a version, a watch waits for a sign from etcd that its older releases never give.
pub const WATCH: &str = "watch=true&resourceVersion=0";
const LONGEST_CACHE_FILL: Duration = Duration::from_secs(300);

pub struct Site {
    /// A registered quotaview with default flags, kept because its first list takes long too.
    server: Option<Server>,
    pub plane: ControlPlane,
    pub fleet: Fleet,
    /// How many bindings are gone from the start of the large namespace.
    pub deleted: usize,
}

impl Site {
    pub async fn load(run: &Run) -> Self {
        let fleet = run.fleet;
        run.table.progress("starting the control plane");
        // That check reads all of etcd every five minutes, in the middle of any measurement.
        let apiserver_flags = vec!["--feature-gates=DetectCacheInconsistency=false".into()];
        let plane =
            ControlPlane::start_with(Options { apiserver_flags, ..Options::default() }).await;
        if karmada_bin().is_some() {
            plane.install_other_karmada_crds().await;
        }

        run.table.progress("loading the fleet");
        each(fleet.quotas, 8, async |index| {
            drop(plane.load(&objects::namespace(&fleet.namespace(index))).await)
        })
        .await;
        each(fleet.clusters, 8, async |index| drop(plane.load(&fleet.cluster(index)).await)).await;
        // kube-apiserver caches a kind from the first request for it, and there has been none.
        etcd::store(&plane, "policy.karmada.io/federatedresourcequotas", fleet.quotas, |index| {
            (format!("{}/compute", fleet.namespace(index)), fleet.quota(index).to_string())
        })
        .await;
        etcd::store(&plane, "work.karmada.io/resourcebindings", fleet.bindings, |index| {
            let namespace = fleet.namespace(fleet.namespace_of(index));
            (format!("{namespace}/{}", fleet.binding_name(index)), fleet.binding(index, 0, 0))
        })
        .await;

        run.table.progress("waiting for kube-apiserver to cache it");
        for collection in [QUOTAS, BINDINGS] {
            // Until then it refuses watches, or holds them.
            let probe =
                format!("{collection}?{WATCH}&timeoutSeconds=1&fieldSelector=metadata.name=none");
            eventually(LONGEST_CACHE_FILL, "kube-apiserver's cache", async || {
                let response = plane.admin.get(&probe).await;
                if response.code == 200 && response.body.is_empty() {
                    Ok(())
                } else {
                    Err(response.text())
                }
            })
            .await;
        }
        Self { server: None, plane, fleet, deleted: 0 }
    }

    /// Starts quotaview unless it runs.
    pub async fn serve(&mut self, run: &Run) -> (&ControlPlane, &Server) {
        if self.server.as_ref().is_none_or(|server| server.exited().is_some()) {
            run.table.progress("starting quotaview");
            let server = self.plane.server(QUOTAVIEW).webhook().start().await;
            self.plane.register(server.port()).await;
            self.server = Some(server);
        }
        (&self.plane, self.server.as_ref().unwrap())
    }

    pub fn stop_serving(&mut self) {
        self.server = None;
    }

    /// The token of a new ServiceAccount that may do what `rule` says, and no more.
    pub async fn token_with(&self, name: &str, rule: serde_json::Value) -> String {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        let metadata = json!({"name": name});
        let role = json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]});
        let binding = json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "karmada-system", "name": name}],
        });
        self.plane.load_all(&[role, binding]).await;
        self.plane.token("karmada-system", name).await
    }
}
