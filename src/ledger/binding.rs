//! The charging rule, and the few fields that are kept of a binding.

use internment::ArcIntern;
use uuid::Uuid;

use super::resources::is_suspicious;
use super::{Name, Resources};
use crate::quantity::Amount;

/// What a binding's spec says about amounts, before any rule is applied.
#[derive(Debug, Default)]
pub struct Demand {
    /// `spec.replicas`: a wish, never charged.
    pub replicas: i64,
    pub request: Resources,
    /// The replicas and request of each component.
    pub components: Vec<(i64, Resources)>,
    pub clusters: Vec<(Name, i64)>,
    pub evictions: Vec<(Name, i64)>,
    /// Whether `replicas` is wanted on each cluster rather than in total.
    pub duplicated: bool,
    /// Whether the scheduler was refused by a quota.
    pub blocked: bool,
}

/// The part that the bindings of similar workloads share.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub api_version: Name,
    pub kind: Name,
    /// What one placed unit is charged: a replica, or one set of all components.
    pub unit: Resources,
    /// The resources whose request looks like a slip of the suffix.
    pub suspicious: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub cluster: Name,
    pub units: u64,
}

/// What most bindings don't have, kept out of line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Exceptions {
    invalid: Option<String>,
    /// The units that a blocked workload wants on top.
    blocked: Option<u64>,
    evictions: Vec<Placement>,
}

/// What a binding is charged, and where. The default charges nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub shape: ArcIntern<Shape>,
    /// Sorted, one per cluster.
    pub placements: Box<[Placement]>,
    exceptions: Option<Box<Exceptions>>,
    /// Whether it uses or asks for anything.
    pub is_workload: bool,
}

impl Charge {
    /// Applies the charging rule. The error says why the binding must be left out.
    pub fn of(api_version: Name, kind: Name, demand: Demand) -> Result<Self, String> {
        if demand.clusters.len() > MOST_CLUSTERS {
            return Err(format!("it names more than {MOST_CLUSTERS} clusters"));
        }
        let by_components = !demand.components.is_empty();
        let parts = if by_components { demand.components } else { vec![(1, demand.request)] };
        let (unit, suspicious) = unit_of(&parts)?;

        let units_of = |replicas: u64| if by_components { 1 } else { replicas };
        let mut placements = Vec::with_capacity(demand.clusters.len());
        for (cluster, replicas) in demand.clusters {
            let replicas = checked_replicas(replicas, format_args!("cluster {cluster}"))?;
            placements.push(Placement { cluster, units: units_of(replicas) });
        }
        let placements = merged(placements);
        let placed = units_in(&placements);
        checked_product(&unit, placed)?;
        if placements.len() * unit.iter().count() > MOST_AMOUNTS {
            return Err(format!("its clusters times its resources are more than {MOST_AMOUNTS}"));
        }

        let wished = units_of(capped_replicas(demand.replicas));
        let copies = if demand.duplicated { placements.len().max(1) } else { 1 };
        let wanted = wished * copies as u64;
        let evictions = demand.evictions.into_iter().map(|(cluster, replicas)| Placement {
            cluster,
            units: units_of(capped_replicas(replicas)),
        });
        let exceptions = Exceptions {
            invalid: None,
            blocked: demand.blocked.then(|| wanted.saturating_sub(placed)),
            evictions: merged(evictions.filter(|eviction| eviction.units > 0).collect()),
        };
        let has_units = placed > 0 || wanted > 0 || !exceptions.evictions.is_empty();
        Ok(Self {
            is_workload: has_units && !unit.is_empty(),
            shape: ArcIntern::new(Shape { api_version, kind, unit, suspicious }),
            placements: placements.into(),
            exceptions: (exceptions != Exceptions::default()).then(|| exceptions.into()),
        })
    }

    /// The charge of a binding that is left out for `reason`.
    pub fn invalid(reason: String) -> Self {
        let invalid = Some(reason);
        Self {
            exceptions: Some(Box::new(Exceptions { invalid, ..Exceptions::default() })),
            ..Self::default()
        }
    }

    pub fn used(&self) -> Resources {
        self.shape.unit.times(units_in(&self.placements))
    }

    /// What a blocked workload asks for on top of what it has.
    pub fn pending(&self) -> Resources {
        let units = self.exceptions.as_ref().and_then(|exceptions| exceptions.blocked);
        units.map_or_else(Resources::default, |units| self.shape.unit.times(units))
    }

    /// What graceful eviction still runs, uncharged.
    pub fn evicting(&self) -> Resources {
        let units =
            self.exceptions.as_ref().map_or(0, |exceptions| units_in(&exceptions.evictions));
        self.shape.unit.times(units)
    }

    pub fn is_blocked(&self) -> bool {
        self.is_workload
            && self.exceptions.as_ref().is_some_and(|exceptions| exceptions.blocked.is_some())
    }

    pub fn why_invalid(&self) -> Option<&str> {
        self.exceptions.as_ref()?.invalid.as_deref()
    }
}

/// What the ledger keeps of a ResourceBinding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub namespace: Name,
    pub name: Box<str>,
    pub uid: Uuid,
    /// Seconds since 1970.
    pub created: i64,
    pub workload_name: Box<str>,
    pub charge: Charge,
}

/// The sum of replicas × request, and the resources with a suspicious request.
fn unit_of(parts: &[(i64, Resources)]) -> Result<(Resources, Vec<Name>), String> {
    let mut amounts = Vec::new();
    let mut suspicious = Vec::new();
    for (replicas, request) in parts {
        let replicas = checked_replicas(*replicas, format_args!("a component"))?;
        checked_product(request, replicas)?;
        for (resource, amount) in request.iter() {
            amounts.push((resource.clone(), amount.capped_times(replicas)));
            if replicas > 0 && is_suspicious(resource, amount) {
                suspicious.push(resource.clone());
            }
        }
    }
    suspicious.sort_unstable();
    suspicious.dedup();
    let unit: Resources = amounts.into_iter().collect();
    if unit.iter().nth(MOST_RESOURCES).is_some() {
        return Err(format!("it requests more than {MOST_RESOURCES} kinds of resource"));
    }
    checked_product(&unit, 1)?;
    Ok((unit, suspicious))
}

/// Totals are kept per cluster and resource, so these bound what one binding can make us hold.
const MOST_RESOURCES: usize = 64;
const MOST_CLUSTERS: usize = 2000;
const MOST_AMOUNTS: usize = 8000;
/// Karmada's replica counts are 32-bit.
const MOST_REPLICAS: i64 = i32::MAX as i64;

fn checked_replicas(replicas: i64, owner: std::fmt::Arguments<'_>) -> Result<u64, String> {
    match replicas {
        0..=MOST_REPLICAS => Ok(replicas.unsigned_abs()),
        _ => Err(format!("{owner} has {replicas} replicas")),
    }
}

/// For counts that are never charged: leaving the binding out for those would free its quota.
fn capped_replicas(replicas: i64) -> u64 {
    replicas.clamp(0, MOST_REPLICAS).unsigned_abs()
}

fn checked_product(resources: &Resources, count: u64) -> Result<(), String> {
    for (resource, amount) in resources.iter() {
        if amount < Amount::ZERO {
            return Err(format!("its request for {resource} is negative"));
        }
        if amount.checked_times(count).is_none() {
            return Err(format!("its total of {resource} overflows"));
        }
    }
    Ok(())
}

fn merged(mut placements: Vec<Placement>) -> Vec<Placement> {
    placements.sort_unstable_by(|left, right| left.cluster.cmp(&right.cluster));
    placements.dedup_by(|next, kept| {
        let same = next.cluster == kept.cluster;
        kept.units += if same { next.units } else { 0 };
        same
    });
    placements
}

fn units_in(placements: &[Placement]) -> u64 {
    placements.iter().map(|placement| placement.units).sum()
}
