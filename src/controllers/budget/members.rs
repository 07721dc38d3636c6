//! Which namespaces belong to a budget, and whose their quota is.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use regex_lite::Regex;

use crate::api::STAMPED_QUOTA;
use crate::ledger::{Budget, GrantState, Identity, Ledger, Name, Quota};

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub struct NamespacePattern(Regex);

impl FromStr for NamespacePattern {
    type Err = regex_lite::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

/// Whether a budget may select this namespace at all.
pub fn is_eligible(namespace: &Identity, skipped: &[NamespacePattern]) -> bool {
    let name = &*namespace.key.name;
    let is_karmadas =
        matches!(name, "karmada-system" | "karmada-cluster") || name.starts_with("karmada-es-");
    !namespace.deleting && !is_karmadas && !skipped.iter().any(|pattern| pattern.0.is_match(name))
}

pub fn selects(budget: &Budget, namespace: &Identity) -> bool {
    budget.terms.as_ref().is_ok_and(|terms| terms.selector.matches(&namespace.labels))
}

pub fn stamped_quota<'a>(ledger: &'a Ledger, namespace: &str) -> Option<&'a Arc<Quota>> {
    Some(&ledger.namespace(namespace)?.accounts.get(STAMPED_QUOTA)?.quota)
}

/// The name and uid of the budget that stamped `quota`. The budget's own record comes first, since
/// whoever can edit the quota can edit its owner reference.
pub fn owner_of(ledger: &Ledger, quota: &Quota) -> Option<(Name, uuid::Uuid)> {
    let mut grants = ledger.grants_to(&quota.identity.key.namespace);
    let recorded = grants.find(|(_, grant)| grant.quota_uid == Some(quota.identity.uid));
    // The edit may come before the new quota is on record.
    let as_created = || {
        let first = ledger.account(&quota.identity.key)?.0.first_owner.as_ref()?;
        ledger.grants_to(&quota.identity.key.namespace).find(|(budget, grant)| {
            grant.state != GrantState::Conflict && as_owner(budget) == *first
        })
    };
    recorded.or_else(as_created).map(|(budget, _)| as_owner(budget)).or_else(|| quota.owner.clone())
}

pub fn as_owner(budget: &Budget) -> (Name, uuid::Uuid) {
    (budget.identity.key.name.clone(), budget.identity.uid)
}

/// Whether `namespace`, which `budget` selects, is its to stamp: the present owner keeps a
/// namespace, and otherwise the oldest budget gets it.
pub fn has_claim(ledger: &Ledger, budget: &Budget, namespace: &Identity) -> bool {
    let name = &namespace.key.name;
    if let Some(quota) = stamped_quota(ledger, name) {
        return owner_of(ledger, quota) == Some(as_owner(budget));
    }
    let holds_share = |rival: &Budget| {
        rival.grants.get(name).is_some_and(|grant| grant.state != GrantState::Conflict)
    };
    let rivals = ledger
        .budgets()
        .values()
        .filter(|rival| !rival.identity.deleting && selects(rival, namespace));
    let winner = rivals.min_by_key(|rival| {
        (!holds_share(rival), rival.identity.created, &rival.identity.key.name)
    });
    winner.is_some_and(|winner| winner.identity.uid == budget.identity.uid)
}

/// The eligible namespaces, by name.
pub type Namespaces = BTreeMap<Name, Identity>;
