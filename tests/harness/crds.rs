//! Karmada's resources: minimal stand-ins, or the real CRDs in the folder `KARMADA_CRDS`.

use std::{env, fs};

use serde_json::{Value, json};

use super::{ControlPlane, PATIENCE, eventually};

pub(super) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

impl ControlPlane {
    /// Installs those of Karmada's CRDs that are missing, and waits until they are served.
    pub async fn install_crds(&self) {
        let real = real_crds();
        let stand_ins = [
            stand_in("policy.karmada.io", "v1alpha1", "FederatedResourceQuota", "Namespaced"),
            stand_in("work.karmada.io", "v1alpha2", "ResourceBinding", "Namespaced"),
            stand_in("cluster.karmada.io", "v1alpha1", "Cluster", "Cluster"),
        ];
        for stand_in in &stand_ins {
            let name = &stand_in["metadata"]["name"];
            let crd = real.iter().find(|crd| crd["metadata"]["name"] == *name).unwrap_or(stand_in);
            let (code, body) = self.create(CRDS, crd).await;
            assert!(matches!(code, 201 | 409), "{body}");
            self.wait_established(name.as_str().unwrap()).await;
        }
    }

    /// Waits until the CRD of that name is served at full speed.
    pub async fn wait_established(&self, name: &str) {
        let path = format!("{CRDS}/{name}");
        eventually(PATIENCE, &format!("{name} to be established"), async || {
            let (_, mut crd) = self.get(&path).await;
            let mut conditions = crd["status"]["conditions"].as_array_mut().into_iter().flatten();
            let Some(established) =
                conditions.find(|c| c["type"] == "Established" && c["status"] == "True")
            else {
                return Err(crd["status"].take());
            };
            // kube-apiserver delays each create by 2 s while this condition is under 5 s old.
            established["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
            match self.replace(&format!("{path}/status"), &crd).await {
                (200, _) => Ok(()),
                (_, refusal) => Err(refusal),
            }
        })
        .await;
    }
}

pub(super) fn stand_in(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase()).replace("policys", "policies");
    let short_names = Vec::from_iter((kind == "ResourceBinding").then_some("rb"));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "shortNames": short_names},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

fn real_crds() -> Vec<Value> {
    let Some(folder) = env::var_os("KARMADA_CRDS").filter(|folder| !folder.is_empty()) else {
        return Vec::new();
    };
    fs::read_dir(&folder)
        .unwrap_or_else(|error| panic!("KARMADA_CRDS={}: {error}", folder.display()))
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
        .map(|path| {
            serde_saphyr::from_str(&fs::read_to_string(&path).unwrap())
                .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
        })
        .collect()
}
