//! The warnings of a QuotaUsage. Each says what to do, and their number and length are bounded.

use std::fmt::Display;

use super::render::status_differences;
use crate::api::{STAMPED_QUOTA, Warning, WarningReason, list_amounts};
use crate::karmada::HANDOVER_FLAGS;
use crate::ledger::{
    Account, Bindings, GrantState, Ledger, Name, Quota, Totals, is_suspicious, measured_resource,
};

/// How many culprits a reason names before it counts the rest.
const NAMED: usize = 5;
/// How many bindings are searched for the suspicious ones that a quota measures.
const SEARCHED: usize = 100;

pub(super) fn warnings(ledger: &Ledger, account: &Account, totals: &Totals) -> Vec<Warning> {
    let quota = &account.quota;
    let namespace = &quota.identity.key.namespace;
    let bindings = ledger.fleet().get(namespace);
    let mut warnings = Vec::new();
    let mut warn = |reason, messages: Vec<String>| {
        warnings.extend(messages.into_iter().map(|message| Warning { reason, message }));
    };
    warn(WarningReason::NotMeasurable, not_measurable(quota).into_iter().collect());
    warn(WarningReason::IgnoredByKarmada, ignored_by_karmada(quota).into_iter().collect());
    warn(WarningReason::SuspiciousUnit, suspicious_units(quota, bindings));
    warn(WarningReason::InvalidBinding, bindings.map(invalid_bindings).unwrap_or_default());
    let faults = quota.faults.iter().take(NAMED);
    warn(
        WarningReason::InvalidQuota,
        faults
            .map(|fault| {
                format!("Part of the quota is left out: {}. Correct its spec.", fault.cause)
            })
            .collect(),
    );
    if account.is_drifting() && !quota.stores(&account.used(&totals.used)) {
        warn(WarningReason::StatusDrift, vec![drift(account, totals)]);
    }
    if *quota.identity.key.name == *STAMPED_QUOTA {
        let pending =
            ledger.grants_to(namespace).filter(|(_, grant)| grant.state == GrantState::Pending);
        let messages = pending.take(NAMED).map(|(budget, grant)| {
            format!(
                "QuotaBudget {} is short by {} to grant this namespace its share. Ask its owner to raise the budget or to lower other shares.",
                budget.identity.key.name,
                list_amounts(&grant.short_by.customary()),
            )
        });
        warn(WarningReason::BudgetPending, messages.collect());
    }
    warnings
}

/// `a, b and 3 more`, or nothing if there are none.
fn some_of(mut culprits: impl Iterator<Item = impl Display>) -> Option<String> {
    let named: Vec<_> =
        culprits.by_ref().take(NAMED).map(|culprit| format!("{culprit:.320}")).collect();
    match culprits.count() {
        _ if named.is_empty() => None,
        0 => Some(named.join(", ")),
        more => Some(format!("{} and {more} more", named.join(", "))),
    }
}

fn not_measurable(quota: &Quota) -> Option<String> {
    let keys = some_of(quota.hard.keys().filter(|key| measured_resource(key).is_none()))?;
    Some(format!(
        "Bindings say nothing of {keys}, so nothing measures or enforces that across clusters. Remove it, or limit it per cluster with staticAssignments."
    ))
}

fn ignored_by_karmada(quota: &Quota) -> Option<String> {
    let prefixed = quota.measures().filter(|measure| **measure.key != *measure.resource);
    let keys = some_of(prefixed.map(|measure| measure.key))?;
    Some(format!(
        "Karmada's webhook doesn't enforce {keys}. Drop the \"requests.\" prefix, unless quotaview's admission is on."
    ))
}

fn suspicious_units(quota: &Quota, bindings: Option<&Bindings>) -> Vec<String> {
    const ADVICE: &str = "m is a thousandth, M a million and Mi a mebibyte";
    let limits =
        quota.measures().filter(|measure| is_suspicious(measure.resource, measure.hard.amount));
    // A huge cpu limit is a common way to say "no limit".
    let limits = limits.filter(|measure| measure.resource != "cpu").map(|measure| {
        format!(
            "The limit of {} is {} bytes. Check its suffix: {ADVICE}.",
            measure.key,
            measure.hard.amount.approximate()
        )
    });
    let suspects =
        bindings.into_iter().flat_map(|bindings| bindings.suspicious.iter().take(SEARCHED));
    let requests = suspects.filter_map(|binding| {
        let is_measured = |resource: &&Name| quota.measures().any(|measure| *measure.resource == ***resource);
        let resource = binding.charge.shape.suspicious.iter().find(is_measured)?;
        let size = if **resource == *"cpu" { "a million cores or more" } else { "less than a megabyte" };
        Some(format!(
            "Binding {} requests {size} of {resource} for a pod, and is charged that. Check the workload's suffix: {ADVICE}.",
            binding.name
        ))
    });
    limits.chain(requests).take(NAMED).collect()
}

fn invalid_bindings(bindings: &Bindings) -> Vec<String> {
    let named = bindings.invalid.iter().take(NAMED).map(|binding| {
        let reason = binding.charge.why_invalid().unwrap_or_default();
        format!(
            "Binding {} is left out of all totals: {reason}. Correct or delete it.",
            binding.name
        )
    });
    let more = bindings.invalid.len().checked_sub(NAMED).filter(|more| *more > 0);
    named
        .chain(more.map(|more| {
            format!("{more} more bindings are left out. Correct those above to see them.")
        }))
        .collect()
}

fn drift(account: &Account, totals: &Totals) -> String {
    let used = account.used(&totals.used);
    let differences = status_differences(&account.quota, &used);
    let differences =
        differences.map(|[field, stored, truth]| format!("{field} is {stored} instead of {truth}"));
    format!(
        "The quota's stored status is wrong: {}. Run quotaview's status controller, and start karmada-controller-manager with {HANDOVER_FLAGS}.",
        some_of(differences).unwrap_or_default(),
    )
}
