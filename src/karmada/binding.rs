//! ResourceBindings.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::metadata::{
    Amounts, ConditionsOnly, Metadata, Text, Versioned, clipped, parse_amounts, unreadable,
};
use crate::ledger::{Binding, Charge, Demand, Name, Resources, SeenBinding};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Object<'a> {
    metadata: Metadata<'a>,
    spec: Option<Spec<'a>>,
    status: Option<ConditionsOnly<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    resource: Workload<'a>,
    replicas: Option<i64>,
    replica_requirements: Option<Requirements<'a>>,
    components: Option<Vec<Component<'a>>>,
    clusters: Option<Vec<Target<'a>>>,
    graceful_eviction_tasks: Option<Vec<Target<'a>>>,
    placement: Option<Placement<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Workload<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
    name: Text<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Requirements<'a> {
    resource_request: Amounts<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Component<'a> {
    replicas: Option<i64>,
    replica_requirements: Option<Requirements<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Target<'a> {
    #[serde(alias = "fromCluster")]
    name: Text<'a>,
    replicas: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Placement<'a> {
    replica_scheduling: Option<Scheduling<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Scheduling<'a> {
    replica_scheduling_type: Option<Text<'a>>,
}

/// Fails only if even the metadata is unreadable. Anything else yields an invalid binding.
pub fn read_binding(json: &str) -> Versioned<SeenBinding> {
    let seen: SeenBinding = serde_json::from_str(json).or_else(|error| {
        Metadata::of(json).map(|metadata| seen(&metadata, "", Err(unreadable(&error))))
    })?;
    let version = seen.stamp.version;
    Ok((seen, version))
}

/// Unlike [`read_binding`], this fails on a field of the wrong type.
impl<'de> Deserialize<'de> for SeenBinding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object { metadata, spec, status } = Object::deserialize(deserializer)?;
        let spec = spec.unwrap_or_default();
        let Workload { api_version, kind, name } = &spec.resource;
        let charge = demand(&spec, status.as_ref().is_some_and(is_blocked))
            .and_then(|demand| Charge::of(name_of(api_version), name_of(kind), demand));
        Ok(seen(&metadata, name, charge))
    }
}

fn seen(metadata: &Metadata<'_>, workload: &str, charge: Result<Charge, String>) -> SeenBinding {
    let created = metadata.created();
    let binding = Binding {
        namespace: name_of(&metadata.namespace),
        name: (*metadata.name).into(),
        uid: metadata.uid(),
        created: created.unwrap_or_default(),
        workload_name: workload[..workload.floor_char_boundary(LONGEST_NAME)].into(),
        charge: charge.unwrap_or_else(Charge::invalid),
    };
    let mut stamp = metadata.stamp("");
    stamp.begun = stamp.begun.max(created);
    SeenBinding { binding: Arc::new(binding), stamp }
}

/// A qualified name: a DNS name, a slash and 63 characters. The CRD sets no bound of its own.
const LONGEST_NAME: usize = 317;

fn name_of(text: &str) -> Name {
    text[..text.floor_char_boundary(LONGEST_NAME)].into()
}

fn demand(spec: &Spec<'_>, blocked: bool) -> Result<Demand, String> {
    let targets = |targets: &Option<Vec<Target<'_>>>| {
        let pair = |target: &Target<'_>| (name_of(&target.name), target.replicas.unwrap_or(0));
        targets.iter().flatten().map(pair).collect()
    };
    let components = spec.components.iter().flatten().map(|component| {
        Ok((component.replicas.unwrap_or(0), request(component.replica_requirements.as_ref())?))
    });
    let components = components.collect::<Result<Vec<_>, String>>()?;
    let scheduling =
        spec.placement.as_ref().and_then(|placement| placement.replica_scheduling.as_ref());
    Ok(Demand {
        replicas: spec.replicas.unwrap_or(0),
        request: request(spec.replica_requirements.as_ref().filter(|_| components.is_empty()))?,
        components,
        clusters: targets(&spec.clusters),
        evictions: targets(&spec.graceful_eviction_tasks),
        duplicated: scheduling.is_none_or(|scheduling| {
            scheduling.replica_scheduling_type.as_deref() == Some("Duplicated")
        }),
        blocked,
    })
}

fn request(requirements: Option<&Requirements<'_>>) -> Result<Resources, String> {
    let amounts =
        requirements.into_iter().flat_map(|required| parse_amounts(&required.resource_request));
    amounts
        .map(|(resource, quantity)| match quantity {
            _ if resource.len() > LONGEST_NAME => {
                Err(format!("{:?}... is no resource name", clipped(resource)))
            }
            Ok(quantity) => Ok((resource.into(), quantity.amount)),
            Err(error) => Err(format!("its request for {resource}, {error}")),
        })
        .collect()
}

/// Karmada has given a refusal by quota two reasons and two messages over its releases.
fn is_blocked(status: &ConditionsOnly<'_>) -> bool {
    status.find("Scheduled").is_some_and(|scheduled| {
        let message = &scheduled.message;
        scheduled.holds() == Some(false)
            && (*scheduled.reason == *"QuotaExceeded"
                || message.contains("Quota exceeded for FederatedResourceQuota")
                || (message.contains("FederatedResourceQuota(")
                    && message.contains(") exceeded for resource")))
    })
}

/// Whether two versions of a binding, valid or not, have the same requests and replica total.
pub fn has_same_amounts(old: &str, new: &str) -> bool {
    let amounts = |json| {
        let mut spec = serde_json::from_str::<Value>(json).ok()?.get_mut("spec")?.take();
        let clusters = spec["clusters"].as_array().map_or(&[][..], Vec::as_slice);
        let counts =
            clusters.iter().map(|cluster| cluster["replicas"].as_i64().map_or(0, i128::from));
        // Signs are kept apart, so that a negative count can't hide a larger positive one.
        let replicas: [i128; 2] = [counts.clone().map(|count| count.max(0)).sum(), counts.sum()];
        let copies = spec["components"].is_array().then_some(clusters.len());
        let mut take = |pointer| spec.pointer_mut(pointer).map(Value::take);
        Some((replicas, copies, take("/replicaRequirements/resourceRequest"), take("/components")))
    };
    amounts(old).is_some_and(|old| Some(old) == amounts(new))
}
