//! The install and uninstall commands, against a host API server and a Karmada one.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::chart::add_operator_kinds;
use crate::harness::{
    Ca, Client, ControlPlane, Network, Options, Output, PATIENCE, Pod, Process, eventually,
    eventually_eq, objects, programs, run,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const API_SERVICE: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.usage.quotaview.io";
const WEBHOOK: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/quotaview";
const BUDGETS: &str = "/apis/budget.quotaview.io/v1alpha1/quotabudgets";
const HANDED_OVER: &str = "--feature-gates=FederatedQuotaEnforcement=true --controllers=*,-federatedResourceQuotaEnforcement";
const OWNS_STATUS: &str = "flags let quotaview own";

/// Both clusters, with the test in the place of the host's controllers and kubelets.
struct Site {
    pods: Vec<Pod>,
    _token_controller: Process,
    host: ControlPlane,
    karmada: ControlPlane,
    network: Network,
    namespace: &'static str,
}

impl Site {
    async fn start(namespace: &'static str) -> Self {
        let network = Network::start();
        let bare = || Options { without_quotaview: true, ..Options::default() };
        let (host, karmada) = tokio::join!(
            ControlPlane::start_with(Options { without_crds: true, ..bare() }),
            ControlPlane::start_with(Options {
                apiserver_flags: vec![network.apiserver_flag()],
                ..bare()
            }),
        );
        let _token_controller = karmada.start_controllers(&["serviceaccount-token"]);
        host.create("/api/v1/namespaces", &objects::namespace(namespace)).await;
        let site = Self { pods: Vec::new(), _token_controller, host, karmada, network, namespace };
        site.on_host("create serviceaccount default").await;
        add_operator_kinds(&site.host).await;
        site
    }

    async fn on_host(&self, args: &str) -> String {
        let args = Vec::from_iter(["-n", self.namespace].into_iter().chain(args.split(' ')));
        self.host.kubectl(&args).await.ok()
    }

    fn path(&self, api: &str, rest: &str) -> String {
        format!("{api}/namespaces/{}/{rest}", self.namespace)
    }

    async fn deployment(&self) -> (u16, Value) {
        self.host.get(&self.path("/apis/apps/v1", "deployments/quotaview")).await
    }

    async fn deployment_after(&self, generation: &Value) -> Value {
        eventually(PATIENCE, "the Deployment to change", async || {
            let deployment = self.deployment().await.1;
            if deployment["metadata"]["generation"] == *generation {
                Err(())
            } else {
                Ok(deployment)
            }
        })
        .await
    }

    async fn secret(&self, name: &Value, key: &Value) -> String {
        let path = self.path("/api/v1", &format!("secrets/{}", name.as_str().unwrap()));
        let secret = self.host.get(&path).await.1;
        let encoded = secret["data"][key.as_str().unwrap()].as_str().unwrap();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }

    fn command(&self, script: &str, args: &str) -> Command {
        let programs = [programs::path("kubectl"), programs::tool("helm", "kubernetes-helm")];
        let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
        let path = env::var_os("PATH").unwrap();
        let mut command = Command::new(format!("{DEPLOY}/{script}.sh"));
        command.env_clear().env("HOME", self.host.path("home"));
        command.env("PATH", env::join_paths(folders.chain(env::split_paths(&path))).unwrap());
        command.arg("--host-kubeconfig").arg(self.host.kubeconfig());
        command.arg("--karmada-kubeconfig").arg(self.karmada.kubeconfig());
        command.args(args.split_whitespace());
        command
    }

    fn karmada_address(&self) -> String {
        format!("--set karmada.server=https://127.0.0.1:{}", self.karmada.port())
    }

    /// Runs the install, which must change the Deployment. `before_rollout` looks at Karmada while
    /// the command waits for the new pods.
    async fn install(
        &mut self,
        args: &str,
        before_rollout: impl AsyncFnOnce(&ControlPlane),
    ) -> Output {
        let generation = self.deployment().await.1["metadata"]["generation"].take();
        let mut install = Box::pin(run(self.command("install", args)));
        let deployment = tokio::select! {
            output = &mut install => panic!("ended before the rollout: {output:?}"),
            deployment = self.deployment_after(&generation) => deployment,
        };
        before_rollout(&self.karmada).await;
        self.roll_out(&deployment).await;
        install.await
    }

    async fn roll_out(&mut self, deployment: &Value) {
        let count = deployment["spec"]["replicas"].as_u64().unwrap();
        let binary = Path::new(env!("CARGO_BIN_EXE_quotaview"));
        let pods = join_all((0..count).map(|_| Pod::spawn(&self.host, deployment, binary))).await;
        join_all(pods.iter().map(Pod::wait_ready)).await;
        let service = self.host.get(&self.path("/api/v1", "services/quotaview")).await.1;
        self.network.route(&service, &pods);
        self.stop_pods().await;
        self.pods = pods;
        let status = json!({"status": {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
        }});
        let path = self.path("/apis/apps/v1", "deployments/quotaview/status");
        assert_eq!(self.host.patch(&path, &status).await.0, 200);
    }

    async fn stop_pods(&mut self) {
        for pod in self.pods.drain(..) {
            // Unlike SIGTERM, this skips the wait for the Service.
            pod.process.signal(Signal::SIGINT);
            assert!(pod.process.wait().await.success(), "{}", pod.process.log_tail());
            assert!(!pod.process.log().contains("forbidden"), "{}", pod.process.log());
        }
    }

    async fn uninstall(&mut self) -> String {
        // The command must wait for this, which stands for the processes.
        let labels = "app.kubernetes.io/name=quotaview,app.kubernetes.io/instance=quotaview";
        self.on_host(&format!("run replica --image=quotaview:test --labels={labels}")).await;
        let mut uninstall = Box::pin(run(self.command("uninstall", "")));
        let deleted =
            eventually_eq(PATIENCE, "the Deployment", 404, async || self.deployment().await.0);
        tokio::select! {
            output = &mut uninstall => panic!("ended while a pod ran: {output:?}"),
            () = deleted => {}
        }
        assert_eq!(registered(&self.karmada).await, [false, false]);
        self.stop_pods().await;
        self.on_host("delete pod replica").await;
        uninstall.await.ok()
    }

    /// Every stored object whose name or content mentions quotaview, in either cluster.
    async fn traces(&self) -> BTreeSet<String> {
        let mut traces = BTreeSet::new();
        for plane in [&self.host, &self.karmada] {
            let kinds =
                plane.kubectl(&["api-resources", "--verbs=list,delete", "-o=name"]).await.ok();
            let kinds = Vec::from_iter(kinds.lines()).join(",");
            let list = plane.kubectl(&["get", &kinds, "-A", "-o=json"]).await.ok();
            let list: Value = serde_json::from_str(&list).unwrap();
            for object in list["items"].as_array().unwrap() {
                let text = object.to_string();
                // kube-apiserver now and then reports on a new Service, in an Event that expires.
                if text.contains("quotaview") && !text.contains("ipallocator-repair-controller") {
                    let name = format!("{}/{}", object["kind"], object["metadata"]["name"]);
                    traces.insert(name.replace('"', ""));
                }
            }
        }
        traces
    }

    /// Scrapes a pod as the ServiceMonitor says.
    async fn scrape(&self) -> String {
        let path = self.path("/apis/monitoring.coreos.com/v1", "servicemonitors/quotaview");
        let endpoint = &self.host.get(&path).await.1["spec"]["endpoints"][0];
        let (tls, token) = (&endpoint["tlsConfig"], &endpoint["authorization"]["credentials"]);
        let ca = self.secret(&tls["ca"]["secret"]["name"], &tls["ca"]["secret"]["key"]).await;
        let client = Client::new(self.pods[0].ports[endpoint["port"].as_str().unwrap()].number)
            .trust(&ca, tls["serverName"].as_str().unwrap())
            .token(&self.secret(&token["name"], &token["key"]).await);
        client.get("/metrics").await.text()
    }
}

/// Whether the APIService and the webhook exist.
async fn registered(karmada: &ControlPlane) -> [bool; 2] {
    [karmada.get(API_SERVICE).await.0 == 200, karmada.get(WEBHOOK).await.0 == 200]
}

/// The status code of a dry run that asks for more than the quota of `shop`.
async fn overrun(karmada: &ControlPlane) -> u16 {
    let binding = objects::binding("shop", "big").request(&[("cpu", "9")]).on("one", 1).build();
    karmada.create(&format!("{}?dryRun=All", objects::collection(&binding)), &binding).await.0
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "no {words:?} in:\n{output}");
}

#[tokio::test]
async fn install_after_a_failure_then_upgrade_and_uninstall() {
    let mut site = Site::start("karmada-system").await;
    // The quota is exceeded, so that there is an Event to clear away.
    let quota = objects::quota("shop", "compute", &[("cpu", "5")]).build();
    let binding = objects::binding("shop", "web").request(&[("cpu", "2")]).on("one", 3).build();
    site.karmada.load_all(std::slice::from_ref(&quota)).await;
    site.on_host("create service clusterip prod-apiserver --tcp=5443").await;
    site.on_host("create service clusterip prod-aggregated-apiserver --tcp=443").await;
    let manager = "create deployment prod-controller-manager --image=karmada -- /bin/karmada-controller-manager";
    site.on_host(manager).await;

    assert_says(&run(site.command("install", "")).await.err(), "needs --image");
    let same = format!("--host-kubeconfig {}", site.karmada.kubeconfig().display());
    assert_says(&run(site.command("install", &same)).await.err(), "the same API server");
    let swapped = format!("{same} --karmada-kubeconfig {}", site.host.kubeconfig().display());
    assert_says(&run(site.command("install", &swapped)).await.err(), "swapped");
    assert_eq!(site.traces().await, BTreeSet::new());

    // No pod starts. The short timeout is for the rollout, so the token must be there already.
    let server = format!("{DEPLOY}/../apiservice/server");
    site.karmada
        .kubectl(&["apply", "--server-side", "--field-manager=quotaview-install", "-k", &server])
        .await
        .ok();
    let token = [
        "wait",
        "secret/quotaview-token",
        "-nkarmada-system",
        "--timeout=2m",
        "--for=jsonpath={.data.token}",
    ];
    site.karmada.kubectl(&token).await.ok();
    let args = "--image quotaview:1 --set admission.enabled=true --timeout 1";
    assert_says(&run(site.command("install", args)).await.err(), "the server is not ready");
    assert_eq!(registered(&site.karmada).await, [false, false]);
    let kubeconfig = site.on_host("get configmap quotaview -o=jsonpath={.data.kubeconfig}").await;
    assert_says(&kubeconfig, "https://prod-apiserver.karmada-system.svc:5443");

    let args = site.karmada_address();
    let unregistered =
        async |karmada: &ControlPlane| assert_eq!(registered(karmada).await, [false, false]);
    let output = site.install(&args, unregistered).await.ok();
    assert_says(&output, "status controller undoes");
    assert_says(&output, "erases the reservations");
    assert!(!output.contains("unchecked"), "{output}");
    assert_says(&site.karmada.kubectl(&["get", "quotausages", "-A"]).await.ok(), "compute");
    eventually_eq(PATIENCE, "an overrun", 403, async || overrun(&site.karmada).await).await;
    for path in [API_SERVICE, WEBHOOK] {
        let owners = site.karmada.get(path).await.1["metadata"]["managedFields"].take();
        let install =
            owners.as_array().unwrap().iter().find(|entry| entry["manager"] == "quotaview-install");
        assert_says(&install.unwrap().to_string(), "f:caBundle");
    }
    let token = site.secret(&json!("quotaview-karmada"), &json!("token")).await;
    let server = site.karmada.client().token(&token);
    assert_eq!(server.get(&objects::collection(&quota)).await.code, 200);
    assert_eq!(server.get("/api/v1/namespaces/karmada-system/secrets").await.code, 403);

    // An upgrade that doesn't mention admission keeps it.
    site.on_host("delete deployment prod-controller-manager").await;
    site.on_host(&format!("{manager} {HANDED_OVER}")).await;
    let args = "--image=quotaview:2 --set budgets.enabled=true,monitoring.enabled=true,tenants.enabled=true";
    let budgets_exist =
        async |karmada: &ControlPlane| assert_eq!(karmada.get(BUDGETS).await.0, 200);
    assert_says(&site.install(args, budgets_exist).await.ok(), OWNS_STATUS);
    assert_eq!(overrun(&site.karmada).await, 403);
    assert_says(&site.scrape().await, "quotaview_quota{");
    let reader = "/apis/rbac.authorization.k8s.io/v1/clusterroles/quotaview:reader";
    assert_says(
        &site.karmada.get(reader).await.1["metadata"]["labels"].to_string(),
        "aggregate-to-view",
    );

    let args = "--set admission.enabled=false,tenants.enabled=false";
    let only_the_api =
        async |karmada: &ControlPlane| assert_eq!(registered(karmada).await, [true, false]);
    site.install(args, only_the_api).await.ok();
    assert_eq!(overrun(&site.karmada).await, 201);
    assert!(
        !site.karmada.get(reader).await.1["metadata"]["labels"].to_string().contains("aggregate")
    );

    site.karmada.load(&binding).await;
    eventually(PATIENCE, "an Event", async || {
        let events = site.karmada.get("/api/v1/namespaces/shop/events").await.1.to_string();
        if events.contains("QuotaExceeded") { Ok(()) } else { Err(events) }
    })
    .await;
    assert!(site.traces().await.contains("Lease/quotaview"));
    assert_says(&site.uninstall().await, "hand it back");
    assert_eq!(site.karmada.get(&objects::path(&quota)).await.0, 200);
    assert_eq!(site.traces().await, BTreeSet::new());
    run(site.command("uninstall", "")).await.ok();
}

#[tokio::test]
async fn install_elsewhere_with_certificate_files_and_keep_budgets() {
    let mut site = Site::start("tools").await;
    let args = "--namespace tools --image quotaview:1 --set replicas=1,certificate.issuerRef.name=ca \
                --set admission.enabled=true,budgets.enabled=true,monitoring.enabled=true";
    assert_says(&run(site.command("install", args)).await.err(), "--set karmada.server=");

    // What cert-manager would make of the chart's Certificate.
    let ca = Ca::new("issuer");
    let issued = ca.serving(&["quotaview.karmada-system.svc"]);
    let secret = json!({
        "metadata": {"name": "quotaview-serving", "annotations": {"cert-manager.io/certificate-name": "quotaview"}},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": issued.cert, "tls.key": issued.key, "ca.crt": ca.pem},
    });
    assert_eq!(site.host.create(&site.path("/api/v1", "secrets"), &secret).await.0, 201);

    // Karmada can't resolve this name, and the operator gives up waiting.
    let astray = format!("{args} {} --set clusterDomain=astray", site.karmada_address());
    let install = Process::spawn(site.command("install", &astray), &site.host.path("install.log"));
    let deployment = site.deployment_after(&Value::Null).await;
    site.roll_out(&deployment).await;
    eventually_eq(PATIENCE, "the APIService", [true, false], async || {
        registered(&site.karmada).await
    })
    .await;
    install.signal(Signal::SIGTERM);
    assert!(!install.wait().await.success());
    assert_eq!(registered(&site.karmada).await, [false, false], "{}", install.log());

    // The webhook wants a client certificate that this Karmada doesn't have, so it can't be called.
    let file = site.host.path("callers.crt");
    fs::write(&file, &ca.pem).unwrap();
    site.on_host(&format!("create configmap callers --from-file=ca.crt={}", file.display())).await;
    let args = format!(
        "{args} {} --reset-values --set admission.clientCAConfigMap=callers",
        site.karmada_address()
    );
    assert_says(&site.install(&args, async |_| {}).await.err(), "can't call the webhook");
    assert_eq!(registered(&site.karmada).await, [true, false]);

    // As if Helm had been killed. The namespace is remembered, like the options.
    let release = site.path("/api/v1", "secrets/sh.helm.release.v1.quotaview.v1");
    site.host
        .patch(&release, &json!({"metadata": {"labels": {"status": "pending-install"}}}))
        .await;
    let output = site.install("--set admission.clientCAConfigMap=", async |_| {}).await.ok();
    assert_says(&output, "check its flags yourself");
    assert_eq!(
        site.karmada.get(API_SERVICE).await.1["spec"]["caBundle"],
        BASE64_STANDARD.encode(&ca.pem)
    );
    let wanted = site
        .on_host("get certificate quotaview -o=jsonpath={.spec.secretName},{.spec.dnsNames[*]}")
        .await;
    assert_eq!(wanted, "quotaview-serving,quotaview.karmada-system.svc");
    assert_says(&site.scrape().await, "quotaview_input_stale");

    site.karmada.load(&objects::namespace("shop")).await;
    let budget = json!({
        "apiVersion": "budget.quotaview.io/v1alpha1",
        "kind": "QuotaBudget",
        "metadata": {"name": "retail"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
            "hard": {"cpu": "5"},
            "namespaceDefault": {"cpu": "5"},
        },
    });
    let (code, answer) = site.karmada.create(BUDGETS, &budget).await;
    assert_eq!(code, 201, "{answer}");
    eventually_eq(PATIENCE, "an overrun", 403, async || overrun(&site.karmada).await).await;

    let elsewhere = run(site.command("uninstall", "--namespace default")).await.err();
    assert_says(&elsewhere, "installed in namespace tools");
    assert_says(&site.uninstall().await, "QuotaBudgets exist");
    let kept = [
        "APIService/v1alpha1.budget.quotaview.io",
        "CustomResourceDefinition/quotabudgets.budget.quotaview.io",
        "FederatedResourceQuota/quota-budget",
        "QuotaBudget/retail",
    ];
    assert_eq!(Vec::from_iter(site.traces().await), kept);
}

#[tokio::test]
async fn karmadas_flags_are_read_as_karmada_reads_them() {
    let gate = "--feature-gates=FederatedQuotaEnforcement=true";
    let webhook = format!("{HANDED_OVER}\n/bin/karmada-webhook {gate}");
    for (flags, verdict) in [
        ("", "status controller undoes"),
        (HANDED_OVER, OWNS_STATUS),
        (gate, "enforcement controller writes"),
        ("--controllers=*,-federatedResourceQuotaEnforcement", "status controller undoes"),
        ("--controllers=*,-federatedResourceQuotaStatus", OWNS_STATUS),
        (
            "--feature-gates=AllAlpha=true,AllBeta=true --controllers=*,hpaScaleTargetMarker",
            "enforcement controller writes",
        ),
        (
            "--feature-gates=FederatedQuotaEnforcement=false,AllAlpha=true",
            "status controller undoes",
        ),
        (
            "--feature-gates AllAlpha=true --controllers * --controllers -federatedResourceQuotaEnforcement",
            OWNS_STATUS,
        ),
        (
            &format!("--controllers=federatedResourceQuotaEnforcement {HANDED_OVER}"),
            "enforcement controller writes",
        ),
        (&webhook, "karmada-webhook enforces quotas too"),
    ] {
        let script = r#"set -euo pipefail; source "$0"; on_host() { echo "$DEPLOYED"; }; report_status_owner true"#;
        let mut command = Command::new("bash");
        command.args(["-c", script, &format!("{DEPLOY}/lib/karmada-flags.sh")]);
        command.env("DEPLOYED", format!("/bin/karmada-controller-manager {flags}"));
        assert_says(&run(command).await.ok(), verdict);
    }
}
