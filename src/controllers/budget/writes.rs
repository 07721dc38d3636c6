//! A plan's steps as requests.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

use super::plan::{QuotaWrite, is_stamped};
use crate::api::{BudgetStatus, STAMPED_QUOTA};
use crate::karmada::{BUDGETS, QUOTAS, Upstream, UpstreamError, write_quota};
use crate::ledger::{Budget, Name, Quota};

pub async fn send(
    upstream: &Upstream,
    budget: Option<&Budget>,
    write: &QuotaWrite,
) -> Result<(), UpstreamError> {
    let owners = Value::from_iter(budget.map(|budget| {
        json!({
            "apiVersion": BUDGETS.api_version,
            "kind": BUDGETS.kind,
            "name": budget.identity.key.name,
            "uid": budget.identity.uid.to_string(),
            "controller": true,
        })
    }));
    // The uid keeps a write from reaching another quota of the same name. A resourceVersion would
    // also let a busy namespace's status writes keep a repair out.
    let (method, path, body, limits) = match write {
        QuotaWrite::Create { namespace, limits } => {
            let metadata = json!({"name": STAMPED_QUOTA, "ownerReferences": owners});
            let quota = json!({"apiVersion": QUOTAS.api_version, "kind": QUOTAS.kind, "metadata": metadata, "spec": {"overall": limits}});
            (Method::POST, QUOTAS.collection(namespace), quota, limits)
        }
        QuotaWrite::Restamp { quota, limits } => {
            let keys = keys_of(quota).chain(limits.keys());
            let overall: BTreeMap<_, _> = keys.map(|key| (key, limits.get(key))).collect();
            let metadata =
                json!({"uid": quota.identity.uid.to_string(), "ownerReferences": owners});
            let patch = json!({"metadata": metadata, "spec": {"overall": overall, "staticAssignments": null}});
            (Method::PATCH, QUOTAS.object(&quota.identity.key), patch, limits)
        }
        QuotaWrite::Delete(quota) => {
            let options = json!({"preconditions": {"uid": quota.identity.uid.to_string()}});
            let path = QUOTAS.object(&quota.identity.key);
            return upstream.write(Method::DELETE, &path, &options).await.map(drop);
        }
    };
    let stored = write_quota(upstream, method, &path, &body).await?;
    // Such a key may be an edit that we haven't seen yet, and the next write takes it out.
    let has_new_key = keys_of(&stored).any(|key| body["spec"]["overall"].get(&**key).is_none());
    if !has_new_key && budget.is_some_and(|budget| !is_stamped(&stored, budget, limits)) {
        // Writing it again would change nothing, so it must back off like a refusal.
        let message = format!(
            "something alters {}/{STAMPED_QUOTA} as it is written. Exempt it from mutating admission",
            write.namespace()
        );
        return Err(UpstreamError::Refused { code: 422, message });
    }
    Ok(())
}

/// Those of its spec, with readable limits or not.
fn keys_of(quota: &Quota) -> impl Iterator<Item = &Name> {
    quota.hard.keys().chain(quota.faults.iter().filter_map(|fault| fault.key.as_ref()))
}

/// Stores `budget`'s status, unless the budget has changed since it was read.
pub async fn record(upstream: &Upstream, budget: &Budget) -> Result<(), UpstreamError> {
    let key = &budget.identity.key;
    let body = json!({
        "apiVersion": BUDGETS.api_version,
        "kind": BUDGETS.kind,
        "metadata": {"name": key.name, "resourceVersion": budget.version.to_string()},
        "status": BudgetStatus::of(budget),
    });
    upstream.write(Method::PUT, &BUDGETS.status(key), &body).await.map(drop)
}
