//! Changes of ResourceBindings.

use std::sync::Arc;
use std::time::Instant;

use super::{Binding, Change, Direction, Ledger, Name, SeenBinding, Stamp};

impl Ledger {
    pub fn apply_bindings(&mut self, change: Change<SeenBinding>, now: Instant) {
        self.inputs.bindings.note(&change);
        match change {
            Change::Listed(listed) => self.replace_bindings(listed, now),
            Change::Applied(seen) => self.observe(&seen.binding, true, seen.stamp, now),
            Change::Deleted(seen) => self.observe(&seen.binding, false, seen.stamp, now),
            Change::CurrentAsOf(_) => self.tick(now),
            Change::Broken(_) => {}
        }
    }

    /// Swaps a listed binding for the ledger's own copy if they are equal, so that a list which
    /// is being built aside holds only what has changed.
    pub fn share(&self, seen: &mut SeenBinding) {
        let known = self.binding(&seen.binding.namespace, &seen.binding.name);
        if let Some(known) = known.filter(|known| **known == seen.binding) {
            seen.binding = known.clone();
        }
    }

    fn observe(&mut self, binding: &Arc<Binding>, exists: bool, stamp: Stamp, now: Instant) {
        let name = &binding.namespace;
        let old = self.binding(name, &binding.name).cloned();
        let new = exists.then_some(binding);
        if old.as_ref() == new {
            return;
        }
        self.swap(name, old.as_deref(), new);
        let before = old.as_ref().map(|old| old.charge.used()).unwrap_or_default();
        let after = new.map(|new| new.charge.used());
        let placements = old.iter().chain(new).flat_map(|binding| &binding.charge.placements);
        self.clusters_changed(name, placements.map(|placement| &placement.cluster));
        self.totals_changed(
            name,
            |account| account.binding_changed(&before, after.as_ref(), stamp, now),
            now,
        );
    }

    fn replace_bindings(&mut self, mut listed: Vec<SeenBinding>, now: Instant) {
        fn place(seen: &SeenBinding) -> (&Name, &str) {
            (&seen.binding.namespace, &seen.binding.name)
        }
        // Stable, so that of two with one name the later wins.
        listed.sort_by(|left, right| place(left).cmp(&place(right)));
        let mut vanished = self.fleet.clone();
        for group in
            listed.chunk_by(|left, right| left.binding.namespace == right.binding.namespace)
        {
            let name = &group[0].binding.namespace;
            vanished.remove(name);
            self.replace_namespace(name, group, now);
        }
        for name in vanished.keys() {
            self.replace_namespace(name, &[], now);
        }
        self.forget_reservation_history(now);
    }

    /// `listed` is sorted by name.
    fn replace_namespace(&mut self, name: &Name, listed: &[SeenBinding], now: Instant) {
        let clusters_of = |ledger: &Self| -> Vec<Name> {
            let shares = ledger.namespace(name).map(|namespace| namespace.totals.clusters.keys());
            shares.into_iter().flatten().cloned().collect()
        };
        let clusters_before = clusters_of(self);
        let known = self.fleet.get(name).cloned().unwrap_or_default();
        let mut changed = false;
        for old in known.iter() {
            if listed.binary_search_by(|seen| seen.binding.name.cmp(&old.name)).is_err() {
                self.swap(name, Some(old), None);
                changed = true;
            }
        }
        for SeenBinding { binding, .. } in listed {
            let old = self.binding(name, &binding.name).cloned();
            if old.as_ref() != Some(binding) {
                self.swap(name, old.as_deref(), Some(binding));
                changed = true;
            }
        }
        if changed {
            let clusters_after = clusters_of(self);
            self.clusters_changed(name, clusters_before.iter().chain(&clusters_after));
            self.totals_changed(name, |_| {}, now);
        }
    }

    fn swap(&mut self, name: &Name, old: Option<&Binding>, new: Option<&Arc<Binding>>) {
        let totals = &mut self.namespaces.entry(name.clone()).or_default().totals;
        let bindings = self.fleet.entry(name.clone()).or_default();
        if let Some(old) = old {
            totals.count(&old.charge, Direction::Subtract);
            bindings.remove(old);
        }
        if let Some(new) = new {
            totals.count(&new.charge, Direction::Add);
            bindings.insert(new);
        }
    }
}
