//! Applies the files that we ship in `apiservice/`, changing only where they point.

use std::fs;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ControlPlane, PATIENCE, eventually, objects};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/apiservice");
const API_SERVICE: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.usage.quotaview.io";
const AGGREGATED_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

impl ControlPlane {
    /// Adds the component `tenants` or `budgets`. For `admission` there is `register_webhook`.
    pub async fn enable(&self, component: &str) {
        self.components.lock().push(format!("shipped/components/{component}"));
        self.apply_server_objects().await;
        if component == "budgets" {
            self.wait_established("quotabudgets.budget.quotaview.io").await;
        }
    }

    /// Points the APIService at `port`, and waits until it is Available and in discovery.
    pub async fn register(&self, port: u16) {
        self.register_with(port, Some(&self.ca.pem)).await;
    }

    /// Without a CA, `caBundle` is left to the certificate controller.
    pub async fn register_with(&self, port: u16, ca_pem: Option<&str>) {
        let patch = redirect("APIService", "/spec", port, ca_pem);
        self.apply(json!({"resources": ["shipped/registration"], "patches": [patch]})).await;

        eventually(PATIENCE, "the APIService to be Available", async || {
            let condition = self.get(API_SERVICE).await.1["status"]["conditions"][0].clone();
            if condition["status"] == "True" { Ok(()) } else { Err(condition) }
        })
        .await;
        let discovery = self.admin.header("accept", AGGREGATED_DISCOVERY);
        eventually(PATIENCE, "usage.quotaview.io to be in discovery", async || {
            let groups = discovery.get("/apis").await.json();
            let mut groups = groups["items"].as_array().into_iter().flatten();
            match groups.find(|group| group["metadata"]["name"] == "usage.quotaview.io") {
                Some(group) if group["versions"][0]["freshness"] == "Current" => {}
                other => return Err(json!(other)),
            }
            match self.get("/apis/usage.quotaview.io/v1alpha1").await {
                (200, _) => Ok(()),
                (_, refusal) => Err(refusal),
            }
        })
        .await;
    }

    /// Points the admission webhook at `port`, and waits until kube-apiserver has called it.
    pub async fn register_webhook(&self, port: u16) {
        self.register_webhook_with(port, Some(&self.ca.pem)).await;
    }

    pub async fn register_webhook_with(&self, port: u16, ca_pem: Option<&str>) {
        let patch =
            redirect("ValidatingWebhookConfiguration", "/webhooks/0/clientConfig", port, ca_pem);
        self.apply(json!({"components": ["shipped/components/admission"], "patches": [patch]}))
            .await;

        // The configuration has no status, so only a call shows that it is in force.
        let probe = objects::binding("karmada-system", "probe")
            .request(&[("cpu", "1")])
            .on("probe", 1)
            .build();
        let dry_run = format!("{}?dryRun=All", objects::collection(&probe));
        eventually(PATIENCE, "kube-apiserver to call the webhook", async || {
            let answer = self.create(&dry_run, &probe).await;
            let called = self.admin.get("/metrics").await.text().lines().any(|line| {
                line.starts_with("apiserver_admission_webhook_request_total")
                    && line.contains("resourcebinding.quotaview.io")
            });
            if called && answer.0 == 201 { Ok(()) } else { Err(answer) }
        })
        .await;
    }

    pub(super) async fn apply_server_objects(&self) {
        let components = self.components.lock().clone();
        let patch = patch("Service", &[("/spec/externalName".into(), json!("localhost"))]);
        self.apply(
            json!({"resources": ["shipped/server"], "components": components, "patches": [patch]}),
        )
        .await;
    }

    async fn apply(&self, kustomization: Value) {
        let overlay = TempDir::new_in(self.path("")).unwrap();
        // kustomize refuses absolute paths.
        symlink(SHIPPED, overlay.path().join("shipped")).unwrap();
        fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
        let overlay = overlay.path().to_str().unwrap();
        self.kubectl(&["apply", "--server-side", "--force-conflicts", "-k", overlay]).await.ok();
    }
}

/// Sets the port and CA in the client configuration at `pointer`.
fn redirect(kind: &str, pointer: &str, port: u16, ca_pem: Option<&str>) -> Value {
    let mut fields = vec![(format!("{pointer}/service/port"), json!(port))];
    fields.extend(
        ca_pem.map(|pem| (format!("{pointer}/caBundle"), json!(BASE64_STANDARD.encode(pem)))),
    );
    patch(kind, &fields)
}

fn patch(kind: &str, fields: &[(String, Value)]) -> Value {
    let operations: Value = fields
        .iter()
        .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
        .collect();
    json!({"target": {"kind": kind}, "patch": operations.to_string()})
}
