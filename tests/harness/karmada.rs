//! Karmada's own programs, from the folder `KARMADA_BIN`. Each runs until its result is dropped.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::json;

use super::crds::{CRDS, stand_in};
use super::{Client, ControlPlane, PATIENCE, Port, Process, eventually, objects};

const WEBHOOK: &str = "resourcebinding.karmada.io";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const CLUSTER_API: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.cluster.karmada.io";
const NO_PORTS: [&str; 2] = ["--metrics-bind-address=0", "--health-probe-bind-address=0"];

/// What the programs watch besides quotas, bindings and clusters: group, version, kind and scope.
const OTHER_KINDS: [[&str; 4]; 9] = [
    ["config", "v1alpha1", "ResourceInterpreterCustomization", "Cluster"],
    ["config", "v1alpha1", "ResourceInterpreterWebhookConfiguration", "Cluster"],
    ["policy", "v1alpha1", "ClusterOverridePolicy", "Cluster"],
    ["policy", "v1alpha1", "ClusterPropagationPolicy", "Cluster"],
    ["policy", "v1alpha1", "OverridePolicy", "Namespaced"],
    ["policy", "v1alpha1", "PropagationPolicy", "Namespaced"],
    ["work", "v1alpha1", "Work", "Namespaced"],
    ["work", "v1alpha2", "ClusterResourceBinding", "Cluster"],
    ["networking", "v1alpha1", "MultiClusterService", "Namespaced"],
];

/// The folder that holds Karmada's programs under their release names, if one is given.
pub fn karmada_bin() -> Option<PathBuf> {
    env::var_os("KARMADA_BIN").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

impl ControlPlane {
    /// Starts it with `--controllers` and the gate FederatedQuotaEnforcement, and doesn't wait.
    pub async fn start_karmada_controller_manager(&self, controllers: &str, gate: bool) -> Process {
        self.start_karmada_controller_manager_as(&self.kubeconfig(), controllers, gate).await
    }

    pub async fn start_karmada_controller_manager_as(
        &self,
        kubeconfig: &Path,
        controllers: &str,
        gate: bool,
    ) -> Process {
        self.install_other_karmada_crds().await;
        let mut command = self.karmada_command("karmada-controller-manager");
        // Of two such flags, the last counts.
        command.arg("--kubeconfig").arg(kubeconfig);
        command.args(NO_PORTS).arg("--leader-elect=false");
        command.arg(format!("--controllers={controllers}"));
        command.arg(format!("--feature-gates=FederatedQuotaEnforcement={gate}"));
        Process::spawn(command, &self.path("karmada-controller-manager.log"))
    }

    /// Starts it without estimators, and doesn't wait.
    ///
    /// It places only bindings with the label `propagationpolicy.karmada.io/permanent-id`, and only
    /// on clusters whose `status.apiEnablements` names the workload's kind.
    pub async fn start_karmada_scheduler(&self) -> Process {
        self.install_other_karmada_crds().await;
        let mut command = self.karmada_command("karmada-scheduler");
        command.args(NO_PORTS).args(["--leader-elect=false", "--enable-scheduler-estimator=false"]);
        Process::spawn(command, &self.path("karmada-scheduler.log"))
    }

    /// Starts it with the gate on, and waits until kube-apiserver asks it about bindings.
    pub async fn start_karmada_webhook(&self) -> Process {
        self.install_other_karmada_crds().await;
        let port = Port::reserve();
        self.ca.serving(&["127.0.0.1"]).write(&self.path("karmada-webhook"));
        let mut command = self.karmada_command("karmada-webhook");
        command.args(NO_PORTS).arg("--feature-gates=FederatedQuotaEnforcement=true");
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={}", port.number)]);
        command.args(["--cert-dir=.", "--tls-cert-file-name=karmada-webhook.crt"]);
        command.arg("--tls-private-key-file-name=karmada-webhook.key");
        let url = format!("https://127.0.0.1:{}/validate-resourcebinding", port.number);
        let webhook = Process::spawn(command, &self.path("karmada-webhook.log")).holding(port);

        self.unregister_karmada_webhook().await;
        let calls_before = self.karmada_webhook_passes().await;
        self.load(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "karmada"},
            "webhooks": [{
                "name": WEBHOOK,
                "admissionReviewVersions": ["v1"],
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&self.ca.pem)},
                "failurePolicy": "Fail",
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": 3,
                "rules": [{
                    "apiGroups": ["work.karmada.io"],
                    "apiVersions": ["*"],
                    "operations": ["CREATE", "UPDATE"],
                    "resources": ["resourcebindings"],
                    "scope": "Namespaced",
                }],
            }],
        }))
        .await;

        // The configuration has no status, so only a call shows that it is in force.
        let probe =
            objects::binding("karmada-system", "probe").request(&[("cpu", "1")]).on("probe", 1);
        let probe = probe.build();
        let dry_run = format!("{}?dryRun=All", objects::collection(&probe));
        eventually(PATIENCE, "kube-apiserver to call karmada-webhook", async || {
            webhook.assert_running();
            let answer = self.create(&dry_run, &probe).await;
            let called = answer.0 == 201 && self.karmada_webhook_passes().await > calls_before;
            if called { Ok(()) } else { Err(answer) }
        })
        .await;
        webhook
    }

    /// Without this, writes of bindings fail once the webhook has ended.
    pub async fn unregister_karmada_webhook(&self) {
        self.delete(&format!("{WEBHOOKS}/karmada")).await;
    }

    /// Has it serve Clusters in place of the stand-in CRD, whose objects it doesn't share.
    pub async fn start_karmada_aggregated_apiserver(&self) -> Process {
        const NAME: &str = "karmada-aggregated-apiserver";
        let port = Port::reserve();
        let number = port.number;
        self.ca.serving(&[&format!("{NAME}.karmada-system.svc")]).write(&self.path(NAME));
        let mut command = self.karmada_command(NAME);
        command.arg("--authentication-kubeconfig").arg(self.kubeconfig());
        command.arg("--authorization-kubeconfig").arg(self.kubeconfig());
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={number}")]);
        command.args(["--etcd-prefix=/karmada", "--etcd-servers", &self.etcd_endpoint()]);
        command.arg(format!("--tls-cert-file={NAME}.crt"));
        command.arg(format!("--tls-private-key-file={NAME}.key"));
        let server = Process::spawn(command, &self.path(&format!("{NAME}.log"))).holding(port);

        // kube-apiserver backs off from an APIService that fails its first check.
        let probe = Client::new(number);
        eventually(PATIENCE, &format!("{NAME} to be ready"), async || {
            server.assert_running();
            match probe.send(Method::GET, "/readyz", "").await {
                Ok(response) if response.code == 200 => Ok(()),
                other => Err(other),
            }
        })
        .await;
        let service = json!({
            "metadata": {"name": NAME},
            "spec": {"type": "ExternalName", "externalName": "localhost"},
        });
        self.create("/api/v1/namespaces/karmada-system/services", &service).await;
        // Without that label, kube-apiserver stops pointing the APIService at the CRD.
        let redirect = json!({
            "metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": null}},
            "spec": {
                "service": {"name": NAME, "namespace": "karmada-system", "port": number},
                "caBundle": BASE64_STANDARD.encode(&self.ca.pem),
            },
        });
        let (code, body) = self.patch(CLUSTER_API, &redirect).await;
        assert_eq!(code, 200, "{body}");
        eventually(PATIENCE, &format!("{NAME} to serve Clusters"), async || {
            let condition = self.get(CLUSTER_API).await.1["status"]["conditions"][0].clone();
            let (_, resources) = self.get("/apis/cluster.karmada.io/v1alpha1").await;
            // No CRD has that subresource.
            let served = resources.to_string().contains("clusters/proxy");
            if served && condition["reason"] == "Passed" { Ok(()) } else { Err(condition) }
        })
        .await;
        server
    }

    /// Hands Clusters back to the stand-in CRD.
    pub async fn unregister_karmada_aggregated_apiserver(&self) {
        self.delete(CLUSTER_API).await;
        eventually(PATIENCE, "the CRD to serve Clusters again", async || {
            let condition = self.get(CLUSTER_API).await.1["status"]["conditions"][0].clone();
            if condition["reason"] == "Local" { Ok(()) } else { Err(condition) }
        })
        .await;
    }

    /// The programs above call it themselves. Call it first to keep it out of a timing.
    pub async fn install_other_karmada_crds(&self) {
        let mut created = Vec::new();
        for [group, version, kind, scope] in OTHER_KINDS {
            let crd = stand_in(&format!("{group}.karmada.io"), version, kind, scope);
            match self.create(CRDS, &crd).await {
                (201, _) => created.push(crd),
                (code, body) => assert_eq!(code, 409, "{body}"),
            }
        }
        for crd in created {
            self.wait_established(crd["metadata"]["name"].as_str().unwrap()).await;
        }
    }

    fn karmada_command(&self, name: &str) -> Command {
        let folder = karmada_bin()
            .unwrap_or_else(|| panic!("set KARMADA_BIN to a folder that holds {name}"));
        let program = folder.join(name).canonicalize();
        let program = program
            .unwrap_or_else(|error| panic!("KARMADA_BIN={}: {name}: {error}", folder.display()));
        let mut command = Command::new(program);
        command.arg("--kubeconfig").arg(self.kubeconfig()).current_dir(self.path(""));
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command
    }

    async fn karmada_webhook_passes(&self) -> u64 {
        let is_pass = |line: &str| line.contains(WEBHOOK) && line.contains(r#"rejected="false""#);
        self.count("apiserver_admission_webhook_request_total", is_pass).await
    }
}
