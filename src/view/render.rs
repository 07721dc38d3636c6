//! Ledger to status. The API, metrics and `report` all show what these functions return.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::warnings::warnings;
use crate::api::{
    BudgetMember, BudgetState, BudgetUsageStatus, ClusterState, ClusterUsageStatus, Object,
    QuotaState, QuotaUsageStatus, Share, Workload, WorkloadCluster, WorkloadState,
    WorkloadUsageStatus,
};
use crate::ledger::{
    Account, Binding, Bindings, Budget, GrantState, Identity, Key, Ledger, Limits, Name, Namespace,
    Quota, Resources, Totals, by_value, in_formats_of, tightest, without_zeros,
};
use crate::quantity::{Amount, Format};

const NEAR_LIMIT_PERCENT: i64 = 90;

/// A quota's status without its cluster rows and warnings.
pub fn quota_figures(ledger: &Ledger, account: &Account, totals: &Totals) -> QuotaUsageStatus {
    let quota = &account.quota;
    let bindings = ledger.fleet().get(&quota.identity.key.namespace);
    let mut status = QuotaUsageStatus {
        hard: quota.hard.clone(),
        used: account.used(&totals.used),
        pending: without_zeros(in_formats_of(&quota.hard, &totals.pending)),
        workloads: bindings.map_or(0, |bindings| bindings.workloads.len() as i64),
        blocked: blocked_workloads(ledger, &quota.identity.key.namespace),
        ..QuotaUsageStatus::default()
    };
    for measure in quota.measures() {
        let (used, hard) = (totals.used.get(measure.resource), measure.hard.amount);
        let percent = used.percent_of(hard);
        status
            .remaining
            .insert(measure.key.clone(), (hard - used).with_format(measure.hard.format));
        status.percent.insert(measure.key.clone(), percent);
        status.highest_percent = status.highest_percent.max(percent);
        status.state = status.state.max(state_of(used, hard));
    }
    status
}

pub fn blocked_workloads(ledger: &Ledger, namespace: &str) -> i64 {
    ledger.fleet().get(namespace).map_or(0, |bindings| bindings.blocked.len() as i64)
}

fn state_of(used: Amount, hard: Amount) -> QuotaState {
    match used.percent_of(hard) {
        _ if used > hard => QuotaState::Exceeded,
        // A ban that is kept says nothing about how full the quota is.
        _ if hard.is_zero() => QuotaState::Unknown,
        100.. => QuotaState::Full,
        NEAR_LIMIT_PERCENT.. => QuotaState::NearLimit,
        _ => QuotaState::Available,
    }
}

pub fn quota_status(ledger: &Ledger, account: &Account, totals: &Totals) -> QuotaUsageStatus {
    QuotaUsageStatus {
        clusters: cluster_rows(&account.quota, totals),
        warnings: warnings(ledger, account, totals),
        ..quota_figures(ledger, account, totals)
    }
}

fn cluster_rows(quota: &Quota, totals: &Totals) -> Vec<Share> {
    let rows = totals.clusters.iter().filter_map(|(name, share)| {
        let used = in_formats_of(&quota.hard, &share.used);
        let assigned = quota.assignments.get(name);
        let matters = assigned.is_some() || used.values().any(|used| !used.amount.is_zero());
        matters.then(|| Share {
            name: name.clone(),
            used,
            assigned: assigned.cloned().unwrap_or_default(),
        })
    });
    rows.collect()
}

/// Where a quota's stored status isn't its spec and `used`: the field, its value and the true one.
pub fn status_differences<'a>(
    quota: &'a Quota,
    used: &'a Limits,
) -> impl Iterator<Item = [String; 3]> {
    const ABSENT: &str = "<none>";
    let maps = [
        ("overallUsed", &quota.stored.used, used),
        ("overall", &quota.stored.overall, &quota.hard),
    ];
    maps.into_iter().flat_map(|(map, stored, truth)| {
        let keys = BTreeSet::from_iter(stored.keys().chain(truth.keys()));
        keys.into_iter().filter_map(move |key| {
            let truth = truth.get(key);
            let stored = match stored.get(key) {
                None if map == "overallUsed" && truth?.amount.is_zero() => return None,
                None => ABSENT.into(),
                Some(None) => "<unreadable>".into(),
                Some(stored) if *stored == truth.map(|truth| truth.amount) => return None,
                Some(Some(stored)) => stored
                    .with_format(truth.map_or(Format::Decimal, |truth| truth.format))
                    .to_string(),
            };
            Some([format!("{map}.{key}"), stored, truth.map_or(ABSENT.into(), ToString::to_string)])
        })
    })
}

pub(super) fn quota_usage(ledger: &Ledger, key: &Key) -> Option<Object> {
    let (account, totals) = ledger.account(key)?;
    Some(Object::new(&account.quota.identity, &quota_status(ledger, account, totals)))
}

pub(super) fn workload_state(binding: &Binding) -> WorkloadState {
    match &binding.charge {
        charge if charge.is_blocked() => WorkloadState::Blocked,
        charge if charge.placements.iter().any(|placement| placement.units > 0) => {
            WorkloadState::Placed
        }
        _ => WorkloadState::Unplaced,
    }
}

/// `neighbours` are the bindings of its namespace.
pub(super) fn workload_usage(binding: &Binding, neighbours: &Bindings) -> Object {
    let (charge, shape) = (&binding.charge, &binding.charge.shape);
    let placements = charge.placements.iter().filter(|placement| placement.units > 0);
    let clusters = placements.map(|placement| WorkloadCluster {
        name: placement.cluster.clone(),
        used: shape.unit.times(placement.units).customary(),
    });
    let pending = charge.pending();
    let status = WorkloadUsageStatus {
        workload: Workload {
            api_version: shape.api_version.clone(),
            kind: shape.kind.clone(),
            name: binding.workload_name.to_string(),
        },
        state: workload_state(binding),
        used: charge.used().customary(),
        clusters: clusters.collect(),
        short_by: neighbours.short_by(&pending).customary(),
        pending: pending.customary(),
        evicting: charge.evicting().customary(),
    };
    let key = Key { namespace: binding.namespace.clone(), name: (*binding.name).into() };
    Object::new(
        &Identity { key, uid: binding.uid, created: binding.created, ..Identity::default() },
        &status,
    )
}

/// What each namespace uses and is assigned on `cluster`.
pub fn shares_on<'a>(
    ledger: &'a Ledger,
    cluster: &'a str,
) -> impl Iterator<Item = (&'a Name, &'a Resources, Limits)> {
    ledger.users_of(cluster).filter_map(move |(name, Namespace { accounts, totals })| {
        let assigned = tightest(
            accounts.values().filter_map(|account| account.quota.assignments.get(cluster)),
        );
        let used = &totals.clusters.get(cluster)?.used;
        (!used.is_empty() || !assigned.is_empty()).then_some((name, used, assigned))
    })
}

/// What is used and what is assigned, over all of a cluster's shares.
pub fn cluster_totals<'a>(
    shares: impl Iterator<Item = (&'a Name, &'a Resources, Limits)>,
) -> [Resources; 2] {
    let [mut all_used, mut all_assigned] = <[Resources; 2]>::default();
    for (_, used, assigned) in shares {
        all_used.add_all(used);
        all_assigned.add_all(&by_value(&assigned));
    }
    [all_used, all_assigned]
}

pub(super) fn cluster_usage(ledger: &Ledger, key: &Key) -> Option<Object> {
    let cluster = ledger.cluster(&key.name);
    if cluster.is_none() && ledger.users_of(&key.name).next().is_none() {
        return None;
    }
    let shares: Vec<_> = shares_on(ledger, &key.name).collect();
    let [all_used, all_assigned] = cluster_totals(shares.iter().cloned());
    let namespaces = shares.into_iter().map(|(name, used, assigned)| Share {
        name: name.clone(),
        used: used.customary(),
        assigned,
    });
    let status = ClusterUsageStatus {
        state: match cluster {
            _ if !ledger.inputs.know_clusters() => ClusterState::Unknown,
            None => ClusterState::Missing,
            Some(cluster) if cluster.identity.deleting => ClusterState::Terminating,
            Some(cluster) => match cluster.ready {
                Some(true) => ClusterState::Ready,
                Some(false) => ClusterState::NotReady,
                None => ClusterState::Unknown,
            },
        },
        provider: cluster.map(|cluster| cluster.provider.clone()).unwrap_or_default(),
        region: cluster.map(|cluster| cluster.region.clone()).unwrap_or_default(),
        namespaces: namespaces.collect(),
        used: all_used.customary(),
        assigned: all_assigned.customary(),
    };
    // The uid comes from the name alone, so that a cluster that goes missing is still the same view.
    let source = cluster.map(|cluster| cluster.identity.clone()).unwrap_or_default();
    Some(Object::new(&Identity { key: key.clone(), uid: Uuid::nil(), ..source }, &status))
}

pub fn budget_status(ledger: &Ledger, budget: &Budget) -> BudgetUsageStatus {
    let hard = budget.hard();
    let (nothing, mut used, mut allocated) =
        (Resources::default(), Resources::default(), Resources::default());
    let members = budget.grants.iter().map(|(name, grant)| {
        let own = ledger.namespace(name).map_or(&nothing, |namespace| &namespace.totals.used);
        if grant.state != GrantState::Conflict {
            used.add_all(own);
            allocated.add_all(&grant.granted.max(own));
        }
        BudgetMember {
            name: name.clone(),
            state: grant.state,
            granted: in_formats_of(&hard, &grant.granted),
            used: in_formats_of(&hard, own),
            short_by: without_zeros(in_formats_of(&hard, &grant.short_by)),
        }
    });
    let namespaces: Vec<_> = members.collect();
    let has_member = |state| namespaces.iter().any(|member| member.state == state);
    BudgetUsageStatus {
        state: match &budget.terms {
            Err(_) => BudgetState::Invalid,
            _ if hard.iter().any(|(key, limit)| allocated.get(key) > limit.amount) => {
                BudgetState::Overcommitted
            }
            _ if has_member(GrantState::Conflict) => BudgetState::Conflict,
            _ if has_member(GrantState::Pending) => BudgetState::Pending,
            _ => BudgetState::Ready,
        },
        allocated: in_formats_of(&hard, &allocated),
        used: in_formats_of(&hard, &used),
        hard: if budget.terms.is_ok() { hard } else { Limits::new() },
        namespaces,
    }
}

pub(super) fn budget_usage(ledger: &Ledger, key: &Key) -> Option<Object> {
    let budget = ledger.budgets().get(&key.name)?;
    Some(Object::new(&budget.identity, &budget_status(ledger, budget)))
}
