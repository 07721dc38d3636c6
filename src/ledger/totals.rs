//! The running sums of one namespace.

use std::collections::BTreeMap;

use super::{Charge, Name, Resources};
use crate::quantity::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Add,
    Subtract,
}

/// What a namespace has on one cluster.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClusterShare {
    pub used: Resources,
    /// How many bindings and assignments name the cluster.
    references: usize,
}

impl ClusterShare {
    /// Returns how many there are now.
    fn count_reference(&mut self, direction: Direction) -> usize {
        match direction {
            Direction::Add => self.references += 1,
            Direction::Subtract => self.references -= 1,
        }
        self.references
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub used: Resources,
    /// What blocked workloads ask for on top.
    pub pending: Resources,
    pub clusters: BTreeMap<Name, ClusterShare>,
}

impl Totals {
    pub(super) fn count(&mut self, charge: &Charge, direction: Direction) {
        let signed = |amount: Amount| match direction {
            Direction::Add => amount,
            Direction::Subtract => Amount::ZERO - amount,
        };
        for placement in &charge.placements {
            let share = self.clusters.entry(placement.cluster.clone()).or_default();
            for (resource, amount) in charge.shape.unit.iter() {
                let amount = signed(amount.capped_times(placement.units));
                share.used.add(resource, amount);
                self.used.add(resource, amount);
            }
            if share.count_reference(direction) == 0 {
                self.clusters.remove(&placement.cluster);
            }
        }
        for (resource, amount) in charge.pending().iter() {
            self.pending.add(resource, signed(amount));
        }
    }

    pub(super) fn count_reference(&mut self, cluster: &Name, direction: Direction) {
        if self.clusters.entry(cluster.clone()).or_default().count_reference(direction) == 0 {
            self.clusters.remove(cluster);
        }
    }
}
