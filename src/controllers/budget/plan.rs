//! The writes that a budget needs, from what is stored. A pure function.
//!
//! A quota is only ever stamped with what is on record, and the record gives up a share only once
//! the quota is seen without it. So the writes can stop after any one, and no share is handed out
//! twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allocation::{Claim, allocate};
use super::members::{Namespaces, as_owner, has_claim, owner_of, selects, stamped_quota};
use crate::api::{MOST_MEMBERS, STAMPED_QUOTA, list_amounts};
use crate::ledger::{
    Budget, Condition, Grant, GrantState, Ledger, Limits, Name, Quota, Resources, Terms, by_value,
    in_formats_of,
};
use crate::quantity::Amount;

pub const CONFLICT_REASON: &str = "Conflict";

#[derive(Clone, Debug)]
pub enum QuotaWrite {
    Create { namespace: Name, limits: Limits },
    Restamp { quota: Arc<Quota>, limits: Limits },
    Delete(Arc<Quota>),
}

impl QuotaWrite {
    pub fn namespace(&self) -> &Name {
        match self {
            Self::Create { namespace, .. } => namespace,
            Self::Restamp { quota, .. } | Self::Delete(quota) => &quota.identity.key.namespace,
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The writes that let shares go back to the budget. Doing them first saves status writes.
    pub lowerings: Vec<QuotaWrite>,
    /// The budget with the status that it should have, if that differs.
    pub record: Option<Budget>,
    /// Whether `record` changes any share, rather than only telling of progress.
    pub moves_shares: bool,
    /// All other writes, repairs first.
    pub stamps: Vec<QuotaWrite>,
}

/// `now` is in seconds since 1970.
pub fn plan(ledger: &Ledger, namespaces: &Namespaces, name: &Name, now: i64) -> Plan {
    let budget = ledger.budgets().get(name);
    let stamped = ledger.quotas().filter(|quota| *quota.identity.key.name == *STAMPED_QUOTA);
    let owned = stamped.filter_map(|quota| {
        Some((quota, owner_of(ledger, quota).filter(|(owner, _)| owner == name)?))
    });
    let (own, orphans): (Vec<_>, Vec<_>) =
        owned.partition(|(_, owner)| budget.is_some_and(|budget| as_owner(budget) == *owner));
    let mut plan = Plan::default();
    orphans.into_iter().for_each(|(quota, _)| plan.delete(quota));

    // The garbage collector sees to the quotas of one that is being deleted, in the way that was asked for.
    let Some(budget) = budget.filter(|budget| !budget.identity.deleting) else {
        return plan;
    };
    let mut next = Budget { observed_generation: budget.generation, ..Budget::clone(budget) };
    match &budget.terms {
        Ok(terms) => {
            let own =
                own.into_iter().map(|(quota, _)| (&quota.identity.key.namespace, quota)).collect();
            let left_out = plan.share_out(ledger, namespaces, budget, terms, own, &mut next);
            set_conditions(ledger, &mut next, terms, left_out, now);
        }
        Err(fault) => set_condition(
            &mut next,
            "Ready",
            false,
            "InvalidSpec",
            format!("No quota is changed until this is corrected: {fault}"),
            now,
        ),
    }
    plan.moves_shares = !shares(&next).eq(shares(budget));
    plan.record = (next != **budget).then_some(next);
    plan
}

pub fn shares(budget: &Budget) -> impl Iterator<Item = (&Name, GrantState, &Resources)> {
    budget.grants.iter().map(|(name, grant)| (name, grant.state, &grant.granted))
}

impl Plan {
    fn delete(&mut self, quota: &Arc<Quota>) {
        if !quota.identity.deleting {
            self.lowerings.push(QuotaWrite::Delete(quota.clone()));
        }
    }

    /// Fills in the writes and `next`'s grants. Returns how many namespaces are past the limit.
    fn share_out(
        &mut self,
        ledger: &Ledger,
        namespaces: &Namespaces,
        budget: &Budget,
        terms: &Terms,
        mut leavers: BTreeMap<&Name, &Arc<Quota>>,
        next: &mut Budget,
    ) -> usize {
        let mut selected: Vec<_> =
            namespaces.values().filter(|namespace| selects(budget, namespace)).collect();
        let left_out = selected.len().saturating_sub(MOST_MEMBERS);
        selected.sort_by_key(|namespace| {
            (!budget.grants.contains_key(&namespace.key.name), namespace.created)
        });
        selected.truncate(MOST_MEMBERS);
        selected.sort_by_key(|namespace| (namespace.created, &namespace.key.name));

        next.grants.clear();
        let (mut names, mut claims) = (Vec::new(), Vec::new());
        for namespace in selected {
            let name = &namespace.key.name;
            if has_claim(ledger, budget, namespace) {
                claims.push(self.claim_of(ledger, budget, terms, name, leavers.remove(name)));
                names.push(name);
            } else {
                next.grants.insert(
                    name.clone(),
                    Grant { state: GrantState::Conflict, ..Grant::default() },
                );
            }
        }
        for (name, quota) in leavers {
            self.delete(quota);
            if let Some(Grant { granted, .. }) =
                budget.grants.get(name).filter(|_| !quota.identity.deleting)
            {
                claims.push(Claim {
                    wish: granted.clone(),
                    granted: granted.clone(),
                    usage: Resources::default(),
                });
                names.push(name);
            }
        }
        self.stamps.sort_by_key(|write| !matches!(write, QuotaWrite::Restamp { .. }));

        let grants;
        (grants, next.allocated) = allocate(&by_value(&terms.hard), &claims);
        for (name, grant) in names.into_iter().zip(grants) {
            let recorded = || budget.grants.get(name)?.quota_uid;
            let quota_uid =
                stamped_quota(ledger, name).map(|quota| quota.identity.uid).or_else(recorded);
            next.grants.insert(name.clone(), Grant { quota_uid, ..grant });
        }
        left_out
    }

    /// A member's claim. Also plans the write that its quota needs.
    fn claim_of(
        &mut self,
        ledger: &Ledger,
        budget: &Budget,
        terms: &Terms,
        name: &Name,
        quota: Option<&Arc<Quota>>,
    ) -> Claim {
        // A sum of bindings can be larger than any limit may be.
        let limited = |amounts: &Resources| {
            by_value(&in_formats_of(&terms.hard, amounts)).map(|_, sum| sum.min(Amount::LARGEST))
        };
        let recorded = budget.grants.get(name).filter(|grant| grant.state != GrantState::Conflict);
        let mut claim = Claim {
            wish: terms.wish_of(name).clone(),
            granted: recorded.map(|grant| limited(&grant.granted)).unwrap_or_default(),
            usage: ledger
                .namespace(name)
                .map(|namespace| limited(&namespace.totals.used))
                .unwrap_or_default(),
        };
        // Karmada refuses even a scale-down while usage is above the limit.
        let limits = in_formats_of(&terms.hard, &claim.granted.min(&claim.wish).max(&claim.usage));
        match quota {
            None if recorded.is_some() => {
                self.stamps.push(QuotaWrite::Create { namespace: name.clone(), limits })
            }
            Some(quota) if !is_stamped(quota, budget, &limits) => {
                let is_still_out = |key: &Name| {
                    quota.hard.get(key).is_none_or(|stamped| stamped.amount > limits[key].amount)
                };
                let gives_back =
                    claim.granted.excess_over(&claim.wish).iter().any(|(key, _)| is_still_out(key));
                let stamped = limited(&by_value(&quota.hard));
                let is_too_high =
                    recorded.is_some() && !stamped.excess_over(&by_value(&limits)).is_empty();
                let write = QuotaWrite::Restamp { quota: quota.clone(), limits };
                if gives_back {
                    // Until the quota is seen lowered, the member neither gives nor takes.
                    claim.wish = claim.granted.clone();
                }
                if gives_back || is_too_high {
                    // Until then it can also use all that is stamped.
                    claim.usage = claim.usage.max(&stamped);
                    self.lowerings.push(write);
                } else {
                    self.stamps.push(write);
                }
            }
            _ => {}
        }
        claim
    }
}

pub fn is_stamped(quota: &Quota, budget: &Budget, limits: &Limits) -> bool {
    quota.hard.keys().eq(limits.keys())
        && by_value(&quota.hard) == by_value(limits)
        && quota.assignments.is_empty()
        && quota.faults.is_empty()
        && quota.owner == Some(as_owner(budget))
}

/// Who has a namespace that is in conflict.
fn holder_of(ledger: &Ledger, namespace: &str) -> String {
    match stamped_quota(ledger, namespace).map(|quota| owner_of(ledger, quota)) {
        Some(Some((owner, _))) => format!("belongs to the budget {owner}"),
        Some(None) => format!("has a quota {STAMPED_QUOTA} that is no budget's"),
        None => "goes to another budget".into(),
    }
}

fn set_conditions(ledger: &Ledger, budget: &mut Budget, terms: &Terms, left_out: usize, now: i64) {
    let count = |state| budget.grants.values().filter(|grant| grant.state == state).count();
    let (conflicts, pending) = (count(GrantState::Conflict), count(GrantState::Pending));
    let unstamped = budget.grants.values().filter(|grant| grant.quota_uid.is_none()).count();
    let first_conflict = budget.grants.iter().find(|(_, row)| row.state == GrantState::Conflict);
    let (ready, reason, message) = if let Some((name, _)) = first_conflict {
        let holder = holder_of(ledger, name);
        (
            false,
            CONFLICT_REASON,
            format!("Namespace {name} {holder}. Namespaces in conflict: {conflicts}."),
        )
    } else if left_out > 0 {
        (
            false,
            "TooManyMembers",
            format!(
                "A budget has at most {MOST_MEMBERS} members, so {left_out} namespaces get no quota. Split it."
            ),
        )
    } else if unstamped > 0 {
        (
            false,
            "Stamping",
            "Some members have no quota yet. If this lasts, quotaview's log has the cause.".into(),
        )
    } else if pending > 0 {
        (
            true,
            "MembersPending",
            format!("Every member has its quota, and {pending} of them wait for more."),
        )
    } else {
        (true, "Granted", "Every member has its share.".into())
    };
    set_condition(budget, "Ready", ready, reason, message, now);

    let gap = budget.allocated.excess_over(&by_value(&terms.hard));
    let (reason, message) = match gap.is_empty() {
        true => ("WithinBudget", "What is allocated fits in hard.".into()),
        false => (
            "AllocatedAboveHard",
            format!("What is allocated is above hard by {}.", list_amounts(&gap.customary())),
        ),
    };
    set_condition(budget, "Overcommitted", !gap.is_empty(), reason, message, now);
}

fn set_condition(
    budget: &mut Budget,
    kind: &str,
    holds: bool,
    reason: &str,
    message: String,
    now: i64,
) {
    let new = Condition { kind: kind.into(), holds, reason: reason.into(), message, since: now };
    match budget.conditions.iter_mut().find(|condition| condition.kind == kind) {
        Some(old) if old.holds == holds => *old = Condition { since: old.since, ..new },
        Some(old) => *old = new,
        None => budget.conditions.push(new),
    }
}
