//! What the ledger keeps of quotas, clusters and budgets, and how inputs reach it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::resources::{customary, measured_resource};
use super::{Binding, Key, Name, Resources};
use crate::quantity::{Amount, Quantity};
use crate::selector::{LabelSelector, Labels};

/// What a stream of upstream objects reports.
#[derive(Debug)]
pub enum Change<T> {
    /// A complete list, which replaces all that was known.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// Every change made before this time has been reported.
    CurrentAsOf(Instant),
    /// The stream is down for this reason, and is being retried.
    Broken(String),
}

/// Where a write stands in the API server's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The resourceVersion. Quotas and bindings share one etcd, so theirs compare.
    pub version: u64,
    /// The second at which the API server began the request, if the object tells.
    pub begun: Option<i64>,
}

/// A binding as one event or list showed it.
#[derive(Clone, Debug)]
pub struct SeenBinding {
    pub binding: Arc<Binding>,
    pub stamp: Stamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub key: Key,
    pub uid: Uuid,
    /// Seconds since 1970.
    pub created: i64,
    pub labels: Arc<Labels>,
    pub deleting: bool,
}

/// Limits by key, zeros included.
pub type Limits = BTreeMap<Name, Quantity>;

/// A map in a quota's stored status. `None` is a value that can't be read.
pub type StoredAmounts = BTreeMap<Name, Option<Amount>>;

/// A FederatedResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub identity: Identity,
    pub stamp: Stamp,
    /// The QuotaBudget that an owner reference names.
    pub owner: Option<(Name, Uuid)>,
    pub hard: Limits,
    /// By cluster.
    pub assignments: BTreeMap<Name, Limits>,
    /// What had to be left out of the spec.
    pub faults: Vec<Fault>,
    pub stored: StoredStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The key whose limit is at fault, if it is one.
    pub key: Option<Name>,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredStatus {
    pub overall: StoredAmounts,
    pub used: StoredAmounts,
    /// The sum over `aggregatedStatus`, which a default Karmada install writes to `overallUsed`.
    pub member_sum: Resources,
}

impl StoredStatus {
    /// The stored usage of `key`. A missing, unreadable or negative value reserves nothing, and an
    /// absurd one no more than any limit can be, so that sums of reservations can't overflow.
    pub fn used_of(&self, key: &str) -> Amount {
        self.used
            .get(key)
            .copied()
            .flatten()
            .unwrap_or_default()
            .clamp(Amount::ZERO, Amount::LARGEST)
    }

    pub fn used_by_value(&self) -> Resources {
        self.used.keys().map(|key| (key.clone(), self.used_of(key))).collect()
    }
}

/// A limit that bindings can be measured against.
#[derive(Clone, Copy, Debug)]
pub struct Measure<'a> {
    pub key: &'a Name,
    pub resource: &'a str,
    pub hard: Quantity,
}

/// The measurable ones among `limits`.
pub fn measures(limits: &Limits) -> impl Iterator<Item = Measure<'_>> + Clone {
    limits.iter().filter_map(|(key, &hard)| {
        let resource = measured_resource(key)?;
        Some(Measure { key, resource, hard })
    })
}

/// For each measurable key of `limits`, its amount in `amounts`, printing as the limit does.
pub fn in_formats_of(limits: &Limits, amounts: &Resources) -> Limits {
    let quantity_of =
        |measure: Measure<'_>| amounts.get(measure.resource).with_format(measure.hard.format);
    measures(limits).map(|measure| (measure.key.clone(), quantity_of(measure))).collect()
}

pub fn by_value(amounts: &Limits) -> Resources {
    amounts.iter().map(|(key, quantity)| (key.clone(), quantity.amount)).collect()
}

pub fn without_zeros(mut amounts: Limits) -> Limits {
    amounts.retain(|_, quantity| !quantity.amount.is_zero());
    amounts
}

/// The lowest limit on each resource, over several sets of limits that all apply.
pub fn tightest<'a>(all: impl Iterator<Item = &'a Limits>) -> Limits {
    let mut lowest = Limits::new();
    for measure in all.flat_map(measures) {
        let limit = lowest.entry(measure.resource.into()).or_insert(measure.hard);
        if measure.hard.amount < limit.amount {
            *limit = measure.hard;
        }
    }
    lowest
}

impl Quota {
    pub fn measures(&self) -> impl Iterator<Item = Measure<'_>> + Clone {
        measures(&self.hard)
    }

    /// Whether the stored status has the spec's limits and exactly `used`, by value.
    pub fn stores(&self, used: &Limits) -> bool {
        let mirrored = self.hard.iter().map(|(key, limit)| (key, Some(limit.amount)));
        let stored = &self.stored.used;
        self.stored.overall.iter().map(|(key, amount)| (key, *amount)).eq(mirrored)
            && stored.keys().all(|key| used.contains_key(key))
            && used.iter().all(|(key, used)| {
                stored.get(key).copied().unwrap_or(Some(Amount::ZERO)) == Some(used.amount)
            })
    }
}

/// A member cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub identity: Identity,
    pub provider: String,
    pub region: String,
    /// The Ready condition, unless it is absent or unknown.
    pub ready: Option<bool>,
}

/// A QuotaBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub identity: Identity,
    pub version: u64,
    pub generation: i64,
    /// The spec, or what is wrong with it.
    pub terms: Result<Terms, String>,
    /// The rows of the stored status, by namespace.
    pub grants: BTreeMap<Name, Grant>,
    pub allocated: Resources,
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
}

impl Budget {
    /// The total. While the spec is invalid, the keys of what is allocated stand in, with zeros.
    pub fn hard(&self) -> Limits {
        let stand_in = |(key, _): (&Name, Amount)| (key.clone(), customary(key, Amount::ZERO));
        match &self.terms {
            Ok(terms) => terms.hard.clone(),
            Err(_) => self.allocated.iter().map(stand_in).collect(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub selector: LabelSelector,
    pub hard: Limits,
    pub default: Resources,
    /// By namespace, each already laid over the default.
    pub overrides: BTreeMap<Name, Resources>,
}

impl Terms {
    pub fn wish_of(&self, namespace: &str) -> &Resources {
        self.overrides.get(namespace).unwrap_or(&self.default)
    }
}

/// One namespace's share of a budget.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub state: GrantState,
    pub granted: Resources,
    pub short_by: Resources,
    /// The quota that was stamped, so that it is still known after its owner reference is removed.
    pub quota_uid: Option<Uuid>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[schemars(inline)]
pub enum GrantState {
    Granted,
    #[default]
    Pending,
    Conflict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: String,
    pub holds: bool,
    pub reason: String,
    pub message: String,
    /// Seconds since 1970.
    pub since: i64,
}
