//! Streams of upstream objects, as [changes](crate::ledger::Change) of slim records.

mod list;
mod watch;

use std::sync::Arc;

use serde::de::DeserializeOwned;

use self::list::Page;
use crate::api::QuotaBudget;
use crate::karmada::{self, Resource, Versioned};
use crate::ledger::{Budget, Cluster, Identity, Key, Quota, SeenBinding};

type Skim<T> = fn(&str) -> serde_json::Result<Page<T>>;

/// Which objects to read, and how to turn each into a record.
pub struct Feed<T> {
    pub resource: Resource,
    pub read: fn(&str) -> Versioned<T>,
    /// Reads a whole page in one pass, in half the time, unless one of its objects is odd.
    skim: Option<Skim<T>>,
    /// Narrows the feed to a namespace, a name or both. Empty parts mean all.
    scope: Key,
}

impl<T> Feed<T> {
    fn new(resource: Resource, read: fn(&str) -> Versioned<T>) -> Self {
        Self { resource, read, skim: None, scope: Key::default() }
    }

    pub fn within(self, scope: Key) -> Self {
        Self { scope, ..self }
    }

    fn path(&self, parameters: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
        if !self.scope.name.is_empty() {
            // RBAC that names one object allows a list or watch only in this form.
            let name = self.scope.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            query.append_pair("fieldSelector", &format!("metadata.name={name}"));
        }
        format!("{}?{}", self.resource.collection(&self.scope.namespace), query.finish())
    }
}

pub fn bindings() -> Feed<SeenBinding> {
    let feed = Feed::new(karmada::BINDINGS, karmada::read_binding);
    Feed { skim: Some(|json| serde_json::from_str(json)), ..feed }
}

pub fn quotas() -> Feed<Quota> {
    Feed::new(karmada::QUOTAS, karmada::read_quota)
}

pub fn clusters() -> Feed<Cluster> {
    Feed::new(karmada::CLUSTERS, karmada::read_cluster)
}

pub fn budgets() -> Feed<Arc<Budget>> {
    Feed::new(karmada::BUDGETS, |json| {
        let (identity, version) = karmada::read_identity(json)?;
        Ok((Arc::new(QuotaBudget::read(json, identity, version)), version))
    })
}

pub fn namespaces() -> Feed<Identity> {
    Feed::new(Resource::of::<k8s_openapi::api::core::v1::Namespace>(), karmada::read_identity)
}

/// One object of any kind, with every field that it has.
pub fn json(resource: Resource, key: Key) -> Feed<serde_json::Value> {
    Feed::new(resource, karmada::read_typed).within(key)
}

/// One of Kubernetes' own objects, whole.
pub fn object<K: k8s_openapi::Resource + DeserializeOwned>(key: Key) -> Feed<K> {
    Feed::new(Resource::of::<K>(), karmada::read_typed).within(key)
}
