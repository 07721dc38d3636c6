//! OpenAPI v2 and v3, generated from the served types.

use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use crate::api::{GROUP, GROUP_VERSION, Kind, Metadata, VERSION, inline_schemas};

const GVK: &str = "x-kubernetes-group-version-kind";

/// Name, type and description. Those from `watch` on apply to watchable resources only.
const LIST_PARAMETERS: [(&str, &str, &str); 10] = [
    ("labelSelector", "string", "Restricts the result by labels."),
    (
        "fieldSelector",
        "string",
        "Restricts the result by metadata.name, metadata.namespace or status.state.",
    ),
    (
        "limit",
        "integer",
        "The most objects to return. The list's metadata.continue leads to the rest.",
    ),
    ("continue", "string", "The token that the previous page gave."),
    ("resourceVersion", "string", "The version to read at, or to watch from."),
    ("resourceVersionMatch", "string", "How resourceVersion applies: Exact or NotOlderThan."),
    ("watch", "boolean", "Streams changes instead of listing."),
    ("allowWatchBookmarks", "boolean", "Lets a watch send BOOKMARK events."),
    ("sendInitialEvents", "boolean", "Starts a watch with an ADDED event for each object."),
    ("timeoutSeconds", "integer", "Ends a watch after this long."),
];

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    V2,
    V3,
}

pub fn v2(kinds: &[&Kind]) -> Value {
    let (paths, schemas) = Dialect::V2.describe(kinds);
    json!({"swagger": "2.0", "info": info(), "paths": paths, "definitions": schemas})
}

pub fn v3(kinds: &[&Kind]) -> Value {
    let (paths, schemas) = Dialect::V3.describe(kinds);
    json!({"openapi": "3.0.0", "info": info(), "paths": paths, "components": {"schemas": schemas}})
}

fn info() -> Value {
    json!({"title": "quotaview", "version": env!("CARGO_PKG_VERSION")})
}

fn schema_name(kind: &str) -> String {
    format!("io.quotaview.usage.{VERSION}.{kind}")
}

fn group_version_kind(kind: &str) -> Value {
    json!({"group": GROUP, "version": VERSION, "kind": kind})
}

fn described(kind: &str, description: &str) -> Value {
    json!({"type": kind, "description": description})
}

fn top_level(
    kind: &str,
    description: &str,
    metadata: Value,
    (field, content): (&str, Value),
) -> (String, Value) {
    let schema = json!({
        "type": "object",
        "description": description,
        GVK: [group_version_kind(kind)],
        "properties": {
            "apiVersion": described("string", "The API group and version of this representation."),
            "kind": described("string", "The kind of this object."),
            "metadata": metadata,
            field: content,
        },
    });
    (schema_name(kind), schema)
}

impl Dialect {
    fn describe(self, kinds: &[&Kind]) -> (Map<String, Value>, Map<String, Value>) {
        let (mut paths, mut schemas) = (Map::new(), Map::new());
        for kind in kinds {
            schemas.extend(self.schemas(kind));
            let everywhere = format!("/apis/{GROUP_VERSION}/{}", kind.plural);
            let in_namespace =
                format!("/apis/{GROUP_VERSION}/namespaces/{{namespace}}/{}", kind.plural);
            let home = if kind.namespaced { &in_namespace } else { &everywhere };
            for path in [&everywhere, home, &format!("{home}/{{name}}")] {
                paths.insert(path.clone(), self.path_item(kind, path));
            }
        }
        (paths, schemas)
    }

    fn schemas(self, kind: &Kind) -> [(String, Value); 2] {
        let [metadata, status] = [Metadata::json_schema, kind.status_schema].map(inline_schemas);
        let list_metadata = json!({
            "type": "object",
            "description": "The standard list metadata.",
            "properties": {
                "resourceVersion": described("string", "The version to start a watch from."),
                "continue": described("string", "The token that leads to the next page."),
                "remainingItemCount": described("integer", "How many objects later pages hold."),
            },
        });
        let items = json!({"type": "array", "description": "The objects.", "items": self.reference(kind.name)});
        let list = format!("{}List", kind.name);
        [
            top_level(kind.name, kind.description, metadata, ("status", status)),
            top_level(
                &list,
                &format!("A list of {}.", kind.plural),
                list_metadata,
                ("items", items),
            ),
        ]
    }

    fn reference(self, kind: &str) -> Value {
        let root = if self == Self::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{root}/{}", schema_name(kind))})
    }

    fn parameter(self, place: &str, (name, kind, description): (&str, &str, &str)) -> Value {
        let mut parameter = json!({"name": name, "in": place, "description": description, "required": place == "path"});
        match self {
            Self::V2 => parameter["type"] = kind.into(),
            Self::V3 => parameter["schema"] = json!({"type": kind}),
        }
        parameter
    }

    fn path_item(self, kind: &Kind, path: &str) -> Value {
        let in_path =
            [("namespace", "string", "The namespace."), ("name", "string", "The object's name.")];
        let in_path =
            in_path.into_iter().filter(|(name, ..)| path.contains(&format!("{{{name}}}")));
        let is_list = !path.ends_with("{name}");
        let in_query = LIST_PARAMETERS
            .into_iter()
            .take_while(|(name, ..)| is_list && (kind.watchable || *name != "watch"));
        let (action, verb, returned) = if is_list {
            ("list", "list", format!("{}List", kind.name))
        } else {
            ("get", "read", kind.name.into())
        };
        let (scope, suffix) = match (kind.namespaced, path.contains("{namespace}")) {
            (_, true) => ("Namespaced", ""),
            (true, false) => ("", "ForAllNamespaces"),
            (false, false) => ("", ""),
        };
        let schema = self.reference(&returned);
        let answer = match self {
            Self::V2 => json!({"description": "OK", "schema": schema}),
            Self::V3 => {
                json!({"description": "OK", "content": {"application/json": {"schema": schema}, "application/yaml": {"schema": schema}}})
            }
        };
        json!({
            "parameters": Vec::from_iter(in_path.map(|parameter| self.parameter("path", parameter))),
            "get": {
                "operationId": format!("{verb}UsageQuotaviewIoV1alpha1{scope}{}{suffix}", kind.name),
                "description": format!("{verb} {}", kind.plural),
                "tags": ["usageQuotaviewIo_v1alpha1"],
                "parameters": Vec::from_iter(in_query.map(|parameter| self.parameter("query", parameter))),
                "responses": {"200": answer},
                "x-kubernetes-action": action,
                GVK: group_version_kind(kind.name),
            },
        })
    }
}
