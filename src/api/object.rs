//! What all served resources share.

use k8s_openapi::jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Cell, Column, GROUP_VERSION};
use crate::ledger::Identity;
use crate::selector::Labels;

/// A served resource, as discovery, OpenAPI and tables describe it.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub namespaced: bool,
    pub watchable: bool,
    pub description: &'static str,
    /// Those between the name and the age, then the wide ones.
    pub(super) columns: &'static [Column],
    pub status_schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Kind {
    pub fn verbs(&self) -> &'static [&'static str] {
        if self.watchable { &["get", "list", "watch"] } else { &["get", "list"] }
    }

    pub fn singular(&self) -> String {
        self.name.to_lowercase()
    }
}

/// The `status` of a served resource, which is all that tells one resource from another.
pub trait Status: Serialize + JsonSchema {
    const KIND: &'static Kind;

    /// The value of the field selector `status.state`.
    fn state(&self) -> &'static str;

    /// One for each of the kind's own columns.
    fn cells(&self) -> Vec<Cell>;
}

/// An object of any served kind. Its status is encoded once, and only copied from then on.
#[derive(Clone, Debug)]
pub struct Object {
    pub kind: &'static Kind,
    pub identity: Identity,
    /// The resourceVersion, or 0 outside a server.
    pub revision: u64,
    pub state: &'static str,
    status: Box<RawValue>,
    pub(super) cells: Vec<Cell>,
}

impl Object {
    /// The view of the upstream object `source`.
    pub fn new<S: Status>(source: &Identity, status: &S) -> Self {
        let mut identity = source.clone();
        // The garbage collector compares uids, so a view must not share its source's.
        let seed = format!("{}/{}", S::KIND.plural, source.key);
        identity.uid = Uuid::new_v5(&source.uid, seed.as_bytes());
        identity.deleting = false;
        if source.labels.keys().any(|key| is_tracking_label(key)) {
            std::sync::Arc::make_mut(&mut identity.labels).retain(|key, _| !is_tracking_label(key));
        }
        Self {
            kind: S::KIND,
            identity,
            revision: 0,
            state: status.state(),
            status: serde_json::value::to_raw_value(status)
                .expect("statuses have string keys only"),
            cells: status.cells(),
        }
    }

    pub fn has_same_content(&self, other: &Self) -> bool {
        self.identity == other.identity && self.status.get() == other.status.get()
    }

    /// Roughly how many bytes it holds.
    pub fn weight(&self) -> usize {
        let labels = self.identity.labels.iter().map(|(key, value)| key.len() + value.len() + 64);
        512 + self.status.get().len() + labels.sum::<usize>()
    }

    pub fn metadata(&self) -> Metadata<'_> {
        let Identity { key, uid, created, labels, .. } = &self.identity;
        let created = Timestamp::from_second(*created).ok().filter(|_| *created != 0);
        Metadata {
            name: &key.name,
            namespace: &key.namespace,
            uid: uid.to_string(),
            resource_version: if self.revision == 0 {
                String::new()
            } else {
                self.revision.to_string()
            },
            creation_timestamp: created.map(|time| time.to_string()).unwrap_or_default(),
            labels,
        }
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut object = serializer.serialize_struct("Object", 4)?;
        object.serialize_field("apiVersion", GROUP_VERSION)?;
        object.serialize_field("kind", self.kind.name)?;
        object.serialize_field("metadata", &self.metadata())?;
        object.serialize_field("status", &self.status)?;
        object.end()
    }
}

/// A GitOps tool that finds its label on an object that it didn't apply tries to prune it.
fn is_tracking_label(key: &str) -> bool {
    const DOMAINS: [&str; 5] = [
        "argocd.argoproj.io",
        "toolkit.fluxcd.io",
        "applyset.kubernetes.io",
        "kapp.k14s.io",
        "objectset.rio.cattle.io",
    ];
    matches!(key, "app.kubernetes.io/instance" | "app.kubernetes.io/managed-by")
        || key
            .split_once('/')
            .is_some_and(|(domain, _)| DOMAINS.iter().any(|known| domain.ends_with(known)))
}

/// The standard object metadata that a view has.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata<'a> {
    /// The name of the object that this is a view of.
    name: &'a str,
    /// The namespace of the object that this is a view of.
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: &'a str,
    /// An identifier of the view's own, the same on every replica.
    uid: String,
    /// An opaque version. A watch resumes from it only on the replica that issued it.
    #[serde(skip_serializing_if = "String::is_empty")]
    resource_version: String,
    /// When the object that this is a view of was created.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(extend("format" = "date-time"))]
    creation_timestamp: String,
    /// The labels of the quota, cluster or budget, less those that GitOps tools track objects by.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    labels: &'a Labels,
}
