//! The Helm chart and the kustomizations, in every variant.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{ControlPlane, Options, Output, programs, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const EVERYTHING: &str = "admission.enabled=true,admission.clientCAConfigMap=callers,\
    budgets.enabled=true,tenants.enabled=true,monitoring.enabled=true,\
    monitoring.labels.release=prometheus,certificate.issuerRef.name=ca,replicas=3,\
    extraArgs={--logging-format=json},podAnnotations.a=b,podLabels.c=d,nodeSelector.e=f,\
    tolerations[0].operator=Exists,imagePullSecrets[0].name=pull,priorityClassName=high,\
    affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].topologyKey=zone,\
    affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].labelSelector.matchLabels.c=d";

async fn helm(action: &[&str], values: &str) -> Output {
    let mut command = Command::new(programs::tool("helm", "kubernetes-helm"));
    command.args(action).arg(format!("{ROOT}/deploy/chart"));
    command.args(["--namespace=karmada-system", "--set=image=quotaview:test", "--set", values]);
    command.env("KUBECONFIG", "/dev/null");
    run(command).await
}

async fn render(values: &str) -> Vec<Value> {
    parse(&helm(&["template", "quotaview"], values).await.ok())
}

fn parse(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

/// Panics if two objects are the same one.
fn identities(objects: &[Value]) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    for object in objects {
        let metadata = &object["metadata"];
        let identity = format!("{} {} {}", object["kind"], metadata["namespace"], metadata["name"]);
        assert!(seen.insert(identity.clone()), "{identity} is defined twice");
    }
    seen
}

async fn dry_run(plane: &ControlPlane, objects: &[Value]) {
    let file = plane.path("objects.json");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    fs::write(&file, list.to_string()).unwrap();
    let strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"];
    let args = [&["create", "-f", file.to_str().unwrap()], &strictly[..]].concat();
    assert_eq!(plane.kubectl(&args).await.ok().lines().count(), identities(objects).len());
}

/// Kinds of the Prometheus Operator and of cert-manager. They accept any content.
pub async fn add_operator_kinds(plane: &ControlPlane) {
    for (group, kind) in [
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
        ("cert-manager.io", "Certificate"),
    ] {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.{group}");
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let crd = json!({"metadata": {"name": name}, "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        }});
        let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        assert_eq!(plane.create(crds, &crd).await.0, 201);
        plane.wait_established(&name).await;
    }
}

fn objects_under(folder: &Path) -> Vec<Value> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| !path.ends_with("kustomization.yaml"))
        .flat_map(|path| match path.is_dir() {
            true => objects_under(&path),
            false => parse(&fs::read_to_string(path).unwrap()),
        })
        .collect()
}

#[tokio::test]
async fn an_api_server_accepts_every_variant() {
    let options = Options { without_crds: true, without_quotaview: true, ..Options::default() };
    let plane = ControlPlane::start_with(options).await;
    add_operator_kinds(&plane).await;
    let restricted = "pod-security.kubernetes.io/warn=restricted";
    plane.kubectl(&["label", "namespace", "karmada-system", restricted]).await.ok();

    for (values, count) in [
        ("", 4),
        ("budgets.enabled=true,replicas=1", 4),
        ("admission.enabled=true", 5),
        ("admission.enabled=true,admission.networkPolicy.enabled=false", 4),
        ("certificate.secretName=mine", 4),
        ("status.enabled=false", 4),
        ("monitoring.enabled=true", 7),
        ("monitoring.enabled=true,monitoring.alerts=false,monitoring.dashboard=false", 5),
        (EVERYTHING, 9),
    ] {
        helm(&["lint", "--strict"], values).await.ok();
        let objects = render(values).await;
        assert_eq!(objects.len(), count, "{values}");
        dry_run(&plane, &objects).await;
    }

    let (shipped, overlay) = (Path::new(ROOT).join("apiservice"), plane.path("overlay"));
    fs::create_dir(&overlay).unwrap();
    symlink(&shipped, overlay.join("shipped")).unwrap();
    let all =
        ["admission", "budgets", "metrics", "tenants"].map(|c| format!("shipped/components/{c}"));
    let mut objects = Vec::new();
    for components in [&all[..0]].into_iter().chain(all.chunks(1)).chain([&all[..]]) {
        let kustomization = json!({"resources": ["shipped"], "components": components});
        fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        objects = parse(&plane.kubectl(&["kustomize", overlay.to_str().unwrap()]).await.ok());
        dry_run(&plane, &objects).await;
    }
    assert_eq!(identities(&objects), identities(&objects_under(&shipped)));
    assert!(!json!(objects).to_string().contains("insecureSkip"));
}

#[tokio::test]
async fn the_defaults_are_safe() {
    let objects = render("").await;
    let deployment = &of_kind(&objects, "Deployment")["spec"];
    let pod = &deployment["template"]["spec"];
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(of_kind(&objects, "Service")["spec"]["sessionAffinity"], "ClientIP");

    // No process shows that selectors match, since no controller runs.
    let objects = render(EVERYTHING).await;
    let template = &of_kind(&objects, "Deployment")["spec"]["template"];
    let (pod, service) = (&template["metadata"]["labels"], of_kind(&objects, "Service"));
    let spec = |kind| &of_kind(&objects, kind)["spec"];
    for (selector, labels) in [
        (&service["spec"]["selector"], pod),
        (&spec("PodDisruptionBudget")["selector"]["matchLabels"], pod),
        (&spec("NetworkPolicy")["podSelector"]["matchLabels"], pod),
        (&template["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"], pod),
        (&spec("ServiceMonitor")["selector"]["matchLabels"], &service["metadata"]["labels"]),
    ] {
        let mut pairs = selector.as_object().unwrap().iter();
        assert!(pairs.all(|(key, value)| labels[key] == *value), "{selector} misses {labels}");
    }
}

#[tokio::test]
async fn the_rules_and_the_dashboard_arrive_unchanged() {
    let objects = render("monitoring.enabled=true").await;
    let file = |name| fs::read_to_string(format!("{ROOT}/deploy/chart/files/{name}")).unwrap();
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], parse(&file("alerts.yaml"))[0]);
    let dashboard = objects.iter().find_map(|object| object["data"]["quotaview.json"].as_str());
    assert_eq!(dashboard.unwrap().trim(), file("grafana-dashboard.json").trim());
    assert_eq!(of_kind(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["honorLabels"], true);
}

#[tokio::test]
async fn the_schema_rejects_nonsense() {
    for (values, named) in [
        ("image=", "image"),
        ("replicas=0", "replicas"),
        ("replicas=two", "replicas"),
        ("admision.enabled=true", "admision"),
        ("admission.enable=true", "enable"),
        ("admission=true", "admission"),
        ("budgets.enabled=yes", "enabled"),
        ("karmada.server=http://karmada", "server"),
        ("certificate.lifetime=1y", "lifetime"),
        ("certificate.issuerRef.kind=Issuer", "name"),
        ("resources.limits.memory=256MB", "memory"),
        ("extraArgs={--webhook-port=1}", "extraArgs"),
    ] {
        let refusal = helm(&["template", "quotaview"], values).await.err();
        assert!(refusal.contains("schema") && refusal.contains(named), "{values}: {refusal}");
    }
    let without_status = "admission.enabled=true,status.enabled=false";
    let refusal = helm(&["template", "quotaview"], without_status).await.err();
    assert!(refusal.contains("needs status.enabled"), "{refusal}");
}
