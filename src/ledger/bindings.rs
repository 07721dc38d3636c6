//! The bindings of one namespace, in persistent sets: a copy is a snapshot, and costs nothing.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdSet;

use super::{Binding, Limits, Resources};

#[derive(Clone, Debug)]
struct ByName(Arc<Binding>);

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        &self.0.name
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.name.cmp(&other.0.name)
    }
}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

/// Bindings sorted by name.
#[derive(Clone, Debug, Default)]
pub struct BindingSet(OrdSet<ByName>);

impl BindingSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Binding>> {
        self.0.get(name).map(|found| &found.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.0.iter().map(|entry| &entry.0)
    }

    pub fn starting_at<'a>(
        &'a self,
        start: Bound<&str>,
    ) -> impl Iterator<Item = &'a Arc<Binding>> + use<'a> {
        self.0.range::<_, str>((start, Bound::Unbounded)).map(|entry| &entry.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// Those that use or ask for something.
    pub workloads: BindingSet,
    /// The workloads that a quota has refused.
    pub blocked: BindingSet,
    /// The workloads with a request that looks like a slip of the suffix.
    pub suspicious: BindingSet,
    /// Those that are left out of all totals.
    pub invalid: BindingSet,
    /// Those that need no resources, such as ConfigMaps.
    free: BindingSet,
    /// What the tightest quota leaves of each limited resource. Kept only while some are blocked.
    pub(super) room: Arc<Limits>,
}

impl Bindings {
    pub fn get(&self, name: &str) -> Option<&Arc<Binding>> {
        [&self.workloads, &self.free, &self.invalid].into_iter().find_map(|set| set.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.workloads.iter().chain(self.free.iter()).chain(self.invalid.iter())
    }

    pub fn is_empty(&self) -> bool {
        self.workloads.is_empty() && self.free.is_empty() && self.invalid.is_empty()
    }

    /// How much more quota it takes before `pending` fits.
    pub fn short_by(&self, pending: &Resources) -> Resources {
        pending.map(|resource, amount| match self.room.get(resource) {
            Some(room) => amount.excess_over(room.amount),
            None => Default::default(),
        })
    }

    pub(super) fn insert(&mut self, binding: &Arc<Binding>) {
        for set in self.sets_of(binding) {
            set.0.insert(ByName(binding.clone()));
        }
    }

    pub(super) fn remove(&mut self, binding: &Binding) {
        for set in self.sets_of(binding) {
            set.0.remove(&*binding.name);
        }
    }

    fn sets_of(&mut self, binding: &Binding) -> impl Iterator<Item = &mut BindingSet> {
        let charge = &binding.charge;
        let invalid = charge.why_invalid().is_some();
        [
            (&mut self.workloads, charge.is_workload),
            (&mut self.blocked, charge.is_blocked()),
            (&mut self.suspicious, charge.is_workload && !charge.shape.suspicious.is_empty()),
            (&mut self.invalid, invalid),
            (&mut self.free, !charge.is_workload && !invalid),
        ]
        .into_iter()
        .filter_map(|(set, belongs)| belongs.then_some(set))
    }
}
