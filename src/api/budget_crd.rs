//! The CustomResourceDefinition of QuotaBudget, generated from its Rust type.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{QuotaBudget, inline_schemas};

/// Each key is repeated in every row of the status.
const MOST_KEYS: usize = 8;

pub(super) fn amounts_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": MOST_KEYS,
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "minimum": 0,
            "maxLength": 64,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
        },
    })
}

pub fn budget_crd() -> Value {
    let mut schema = inline_schemas(QuotaBudget::json_schema);
    let rule = |rule: &str, message: &str| json!({"rule": rule, "message": message});
    let spec = &mut schema["properties"]["spec"];
    spec["x-kubernetes-validations"] = json!([
        rule(
            "size(self.hard) == size(self.namespaceDefault) && self.hard.all(k, k in self.namespaceDefault)",
            "namespaceDefault must have the same keys as hard",
        ),
        rule(
            "!has(self.overrides) || self.overrides.all(o, o.hard.all(k, k in self.hard))",
            "an override may only have keys that hard has",
        ),
    ]);
    spec["properties"]["namespaceSelector"]["x-kubernetes-validations"] = json!([rule(
        "has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0",
        "namespaceSelector must not be empty",
    )]);
    let hard = &mut spec["properties"]["hard"];
    hard["minProperties"] = 1.into();
    hard["x-kubernetes-validations"] = json!([rule(
        "self.all(k, k in ['cpu', 'memory', 'ephemeral-storage'] || k.startsWith('hugepages-') || k.contains('/') \
         && !['requests.', 'limits.', 'count/'].exists(p, k.startsWith(p)) && !k.contains('class.storage.k8s.io/') \
         && !k.contains('class.resource.k8s.io/'))",
        "hard may only have keys that Karmada enforces: cpu, memory, ephemeral-storage, hugepages-* and extended resources",
    )]);

    let column =
        |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let condition = |name: &str| {
        column(name, "string", &format!(".status.conditions[?(@.type=='{name}')].status"))
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "quotabudgets.budget.quotaview.io"},
        "spec": {
            "group": "budget.quotaview.io",
            "scope": "Cluster",
            "names": {"kind": "QuotaBudget", "plural": "quotabudgets", "singular": "quotabudget"},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    column("Hard", "string", ".spec.hard"),
                    column("Allocated", "string", ".status.allocated"),
                    condition("Ready"),
                    condition("Overcommitted"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                ],
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
