//! Member clusters.

use serde::Deserialize;

use super::metadata::{ConditionsOnly, Metadata, Text, Versioned};
use crate::ledger::Cluster;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Object<'a> {
    spec: Spec<'a>,
    status: Option<ConditionsOnly<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    provider: Text<'a>,
    region: Text<'a>,
}

/// A cluster with an unreadable spec or status is in an unknown state.
pub fn read_cluster(json: &str) -> Versioned<Cluster> {
    let metadata = Metadata::of(json)?;
    let Object { spec, status } = serde_json::from_str(json).unwrap_or_default();
    let cluster = Cluster {
        identity: metadata.identity()?,
        provider: spec.provider.to_string(),
        region: spec.region.to_string(),
        ready: status.and_then(|status| status.find("Ready")?.holds()),
    };
    Ok((cluster, metadata.version()))
}
