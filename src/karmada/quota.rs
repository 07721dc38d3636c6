//! FederatedResourceQuotas.

use std::collections::BTreeMap;

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::metadata::{
    Amounts, Metadata, Text, Versioned, clipped, parse_amounts, parse_uid, unreadable,
};
use super::{BUDGETS, QUOTAS, Upstream, UpstreamError};
use crate::ledger::{Fault, Limits, Name, Quota, StoredAmounts, StoredStatus};
use crate::quantity::{Amount, Quantity};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Object<'a> {
    spec: Option<Spec<'a>>,
    /// Read apart, so that a corrupt status can be repaired.
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    overall: Amounts<'a>,
    static_assignments: Option<Vec<PerCluster<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    overall: Amounts<'a>,
    overall_used: Amounts<'a>,
    aggregated_status: Option<Vec<PerCluster<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct PerCluster<'a> {
    cluster_name: Text<'a>,
    hard: Amounts<'a>,
    used: Amounts<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Owner<'a> {
    api_version: Text<'a>,
    name: Text<'a>,
    uid: Text<'a>,
}

/// Fails only if even the metadata is unreadable. Anything else is left out and listed as a fault.
pub fn read_quota(json: &str) -> Versioned<Quota> {
    let metadata = Metadata::of(json)?;
    let mut faults = Vec::new();
    let object = serde_json::from_str(json).unwrap_or_else(|error| {
        faults.push(Fault { key: None, cause: unreadable(&error) });
        Object::default()
    });
    let spec = object.spec.unwrap_or_default();
    let status = object.status.and_then(|status| serde_json::from_str(status.get()).ok());
    let owners: Vec<Owner<'_>> =
        serde_json::from_str(metadata.owner_references.map_or("[]", RawValue::get))?;
    let owner = owners.iter().find(|owner| *owner.api_version == *BUDGETS.api_version);

    let hard = limits(&spec.overall, "limit", &mut faults);
    let assignments = spec.static_assignments.iter().flatten().map(|assignment| {
        let cluster = clipped(&assignment.cluster_name);
        (cluster.into(), limits(&assignment.hard, &format!("assignment to {cluster}"), &mut faults))
    });
    let quota = Quota {
        identity: metadata.identity()?,
        stamp: metadata.stamp("status"),
        owner: owner.map(|owner| ((*owner.name).into(), parse_uid(&owner.uid))),
        hard,
        assignments: assignments.collect(),
        faults,
        stored: stored_status(&status.unwrap_or_default()),
    };
    Ok((quota, metadata.version()))
}

fn limits(amounts: &Amounts<'_>, what: &str, faults: &mut Vec<Fault>) -> Limits {
    let mut limits = Limits::new();
    for (key, quantity) in parse_amounts(amounts) {
        match quantity.and_then(sane) {
            Ok(quantity) => drop(limits.insert(key.into(), quantity)),
            Err(error) => faults.push(Fault {
                key: Some(key.into()),
                cause: format!("its {what} of {}, {error}", clipped(key)),
            }),
        }
    }
    limits
}

fn sane(quantity: Quantity) -> Result<Quantity, String> {
    match quantity.amount {
        amount if amount < Amount::ZERO => Err(format!("{quantity}, is negative")),
        amount if amount > Amount::LARGEST => Err(format!("{quantity}, is too large")),
        _ => Ok(quantity),
    }
}

fn stored_status(status: &Status<'_>) -> StoredStatus {
    let stored = |amounts| -> StoredAmounts {
        let amount = |quantity: Result<Quantity, _>| quantity.ok().map(|quantity| quantity.amount);
        parse_amounts(amounts).map(|(key, quantity)| (key.into(), amount(quantity))).collect()
    };
    let members =
        status.aggregated_status.iter().flatten().flat_map(|member| parse_amounts(&member.used));
    let members =
        members.filter_map(|(key, used)| Some((key.into(), used.and_then(sane).ok()?.amount)));
    StoredStatus {
        overall: stored(&status.overall),
        used: stored(&status.overall_used),
        member_sum: members.collect(),
    }
}

/// Makes `quota`'s status mirror its spec and hold `used`, provided that nobody has written the
/// quota since. Returns it as it is then stored.
pub async fn write_status(
    upstream: &Upstream,
    quota: &Quota,
    used: &Limits,
) -> Result<Quota, UpstreamError> {
    let path = QUOTAS.status(&quota.identity.key);
    write_quota(upstream, Method::PATCH, &path, &status_patch(quota, used)).await
}

/// Returns the quota as it is stored after the write.
pub async fn write_quota(
    upstream: &Upstream,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Quota, UpstreamError> {
    let answer = upstream.write(method, path, body).await?;
    Ok(read_quota(&String::from_utf8_lossy(&answer))?.0)
}

/// A merge patch, which leaves `aggregatedStatus` alone.
pub(super) fn status_patch(quota: &Quota, used: &Limits) -> Value {
    fn replacing<'a>(
        stored: &'a StoredAmounts,
        new: &'a Limits,
    ) -> BTreeMap<&'a Name, Option<&'a Quantity>> {
        stored.keys().chain(new.keys()).map(|key| (key, new.get(key))).collect()
    }
    json!({
        "metadata": {"resourceVersion": quota.stamp.version.to_string()},
        "status": {
            "overall": replacing(&quota.stored.overall, &quota.hard),
            "overallUsed": replacing(&quota.stored.used, used),
        },
    })
}
