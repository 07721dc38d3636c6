//! Builders of objects that are valid under Karmada's real CRDs too.

use serde_json::{Value, json};

/// Amounts by resource name, or labels.
pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// The URL path of the collection that an object belongs to.
pub fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().expect("no apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object["kind"].as_str().expect("no kind").to_lowercase();
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{kind}s"),
        None => format!("/{root}/{version}/{kind}s"),
    }
}

/// The URL path of an object.
pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().expect("no name"))
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A member cluster that is Ready.
pub fn cluster(name: &str, region: &str, labels: Pairs) -> Value {
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": name, "labels": map(labels)},
        "spec": {"syncMode": "Push", "provider": "example", "region": region},
        "status": {"conditions": [condition("Ready", "True", "ClusterReady", "cluster is healthy")]},
    })
}

pub fn quota(namespace: &str, name: &str, overall: Pairs) -> Quota {
    Quota(json!({
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": "FederatedResourceQuota",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"overall": map(overall)},
    }))
}

/// A FederatedResourceQuota.
pub struct Quota(Value);

impl Quota {
    pub fn labels(mut self, labels: Pairs) -> Self {
        self.0["metadata"]["labels"] = map(labels);
        self
    }

    /// Adds a static assignment.
    pub fn assign(mut self, cluster: &str, hard: Pairs) -> Self {
        push(
            &mut self.0["spec"]["staticAssignments"],
            json!({"clusterName": cluster, "hard": map(hard)}),
        );
        self
    }

    pub fn build(self) -> Value {
        self.0
    }
}

/// The binding of a Deployment, named like it less any `-deployment`, with divided replicas.
pub fn binding(namespace: &str, name: &str) -> Binding {
    Binding(json!({
        "apiVersion": "work.karmada.io/v1alpha2",
        "kind": "ResourceBinding",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "resource": {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "namespace": namespace,
                "name": name.trim_end_matches("-deployment"),
            },
            "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}},
        },
    }))
}

/// A ResourceBinding.
pub struct Binding(Value);

impl Binding {
    pub fn workload(mut self, api_version: &str, kind: &str, name: &str) -> Self {
        for (field, value) in [("apiVersion", api_version), ("kind", kind), ("name", name)] {
            self.0["spec"]["resource"][field] = json!(value);
        }
        self
    }

    /// What each replica requests.
    pub fn request(mut self, request: Pairs) -> Self {
        self.0["spec"]["replicaRequirements"] = json!({"resourceRequest": map(request)});
        self
    }

    /// Places replicas on a cluster, and adds them to the replicas wanted.
    pub fn on(mut self, cluster: &str, replicas: i64) -> Self {
        push(&mut self.0["spec"]["clusters"], json!({"name": cluster, "replicas": replicas}));
        let wanted = self.0["spec"]["replicas"].as_i64().unwrap_or(0) + replicas;
        self.replicas(wanted)
    }

    /// Sets the replicas wanted. Call it after `on`.
    pub fn replicas(mut self, wanted: i64) -> Self {
        self.0["spec"]["replicas"] = json!(wanted);
        self
    }

    /// Wants its replicas on each cluster, not in total.
    pub fn duplicated(mut self) -> Self {
        self.0["spec"]["placement"]["replicaScheduling"]["replicaSchedulingType"] =
            json!("Duplicated");
        self
    }

    pub fn component(mut self, name: &str, replicas: i64, request: Pairs) -> Self {
        let component = json!({
            "name": name,
            "replicas": replicas,
            "replicaRequirements": {"resourceRequest": map(request)},
        });
        push(&mut self.0["spec"]["components"], component);
        self
    }

    /// Marks it as Karmada's scheduler does when a quota denies its placement.
    pub fn blocked(mut self, quota: &str, resource: &str, requested: &str, limit: &str) -> Self {
        let namespace = self.0["metadata"]["namespace"].as_str().unwrap();
        let message = format!(
            "admission webhook \"resourcebinding.karmada.io\" denied the request: \
             FederatedResourceQuota({namespace}/{quota}) exceeded for resource {resource}: \
             requested sum {requested}, limit {limit}."
        );
        self.0["status"] =
            json!({"conditions": [condition("Scheduled", "False", "QuotaExceeded", &message)]});
        self
    }

    pub fn build(self) -> Value {
        self.0
    }
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": "2025-01-01T00:00:00Z",
    })
}

fn map(pairs: Pairs) -> Value {
    pairs.iter().copied().collect()
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
