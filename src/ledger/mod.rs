//! The charging rule, totals and reservations. No I/O and no clock: time is an argument.
//!
//! An event changes totals by its own difference, and names what it [touched](Touch) so that
//! views and controllers look at nothing else.

mod account;
mod apply_bindings;
mod apply_fleet;
mod apply_quotas;
mod binding;
mod bindings;
mod freshness;
mod name;
mod records;
mod reservations;
mod resources;
#[cfg(test)]
mod simulation;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

pub use account::Account;
pub use apply_fleet::mirror;
pub use binding::{Binding, Charge, Demand, Placement};
pub use bindings::{BindingSet, Bindings};
pub use freshness::{Freshness, Inputs, STALE_AFTER, Unavailable};
pub use name::{Key, Name};
pub use records::*;
pub use reservations::RESERVATION_LIFE;
pub use resources::{Resources, is_bytes, is_suspicious, measured_resource, resource_in};
pub use totals::Totals;

use totals::Direction;

/// Something whose view or desired state may have changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    /// The quota, or the usage that it measures.
    Quota(Key),
    /// The workloads of this namespace, or the room left for them.
    Namespace(Name),
    Cluster(Name),
    /// The QuotaBudget itself.
    Budget(Name),
    /// Someone else changed the quota's stored status, which was `before`.
    ForeignStatus {
        before: Arc<Quota>,
        after: Arc<Quota>,
    },
}

/// The quotas and totals of one namespace.
#[derive(Debug, Default)]
pub struct Namespace {
    pub accounts: BTreeMap<Name, Account>,
    pub totals: Totals,
}

/// The bindings of all namespaces. A clone is a snapshot.
pub type Fleet = imbl::OrdMap<Name, Bindings>;

#[derive(Debug, Default)]
pub struct Ledger {
    pub inputs: Inputs,
    namespaces: BTreeMap<Name, Namespace>,
    fleet: Fleet,
    /// The namespaces that name each cluster.
    cluster_users: BTreeMap<Name, BTreeSet<Name>>,
    clusters: BTreeMap<Name, Cluster>,
    budgets: BTreeMap<Name, Arc<Budget>>,
    /// The budgets whose status has a row for each namespace.
    budgets_by_member: BTreeMap<Name, BTreeSet<Name>>,
    /// The quotas for which time matters.
    unsettled: BTreeSet<Key>,
    touched: Vec<Touch>,
}

impl Ledger {
    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&Name, &Namespace)> {
        self.namespaces.iter()
    }

    /// A quota's account, and the totals that it measures.
    pub fn account(&self, key: &Key) -> Option<(&Account, &Totals)> {
        let namespace = self.namespaces.get(&key.namespace)?;
        Some((namespace.accounts.get(&key.name)?, &namespace.totals))
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Arc<Quota>> {
        let accounts = self.namespaces.values().flat_map(|namespace| namespace.accounts.values());
        accounts.map(|account| &account.quota)
    }

    pub fn quota_keys(&self) -> Vec<Key> {
        self.quotas().map(|quota| quota.identity.key.clone()).collect()
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn binding(&self, namespace: &str, name: &str) -> Option<&Arc<Binding>> {
        self.fleet.get(namespace)?.get(name)
    }

    pub fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters.get(name)
    }

    /// Every cluster that exists, or that a binding or an assignment names.
    pub fn cluster_names(&self) -> BTreeSet<Name> {
        self.clusters.keys().chain(self.cluster_users.keys()).cloned().collect()
    }

    /// The namespaces whose bindings or assignments name `cluster`, sorted.
    pub fn users_of(&self, cluster: &str) -> impl Iterator<Item = (&Name, &Namespace)> {
        let users = self.cluster_users.get(cluster).into_iter().flatten();
        users.filter_map(|name| self.namespaces.get_key_value(name))
    }

    pub fn budgets(&self) -> &BTreeMap<Name, Arc<Budget>> {
        &self.budgets
    }

    /// The budgets that have a row for `namespace`, with that row.
    pub fn grants_to(&self, namespace: &str) -> impl Iterator<Item = (&Arc<Budget>, &Grant)> {
        let names = self.budgets_by_member.get(namespace).into_iter().flatten();
        let budgets = names.filter_map(|name| self.budgets.get(name));
        budgets.filter_map(move |budget| Some((budget, budget.grants.get(namespace)?)))
    }

    /// What changed since the last call. It may name a thing more than once.
    pub fn take_touched(&mut self) -> Vec<Touch> {
        std::mem::take(&mut self.touched)
    }

    /// Expires reservations and notices drift. Neither can be judged ahead of the bindings.
    fn tick(&mut self, now: Instant) {
        let Some(as_of) = self.inputs.bindings.as_of.zip(self.inputs.quotas.as_of) else {
            return;
        };
        self.unsettled.retain(|key| {
            let Some(Namespace { accounts, totals }) = self.namespaces.get_mut(&key.namespace)
            else {
                return false;
            };
            accounts.get_mut(&key.name).is_some_and(|account| {
                if account.tick(&totals.used, as_of, now) {
                    self.touched.push(Touch::Quota(key.clone()));
                }
                !account.is_settled()
            })
        });
    }

    /// Counts a namespace afresh from its bindings. Returns whether its totals were different, in
    /// which case they are replaced.
    pub fn recount(&mut self, name: &Name, now: Instant) -> bool {
        let Some(namespace) = self.namespaces.get_mut(name) else {
            return false;
        };
        let mut fresh = Totals::default();
        for binding in self.fleet.get(name).into_iter().flat_map(Bindings::iter) {
            fresh.count(&binding.charge, Direction::Add);
        }
        for cluster in
            namespace.accounts.values().flat_map(|account| account.quota.assignments.keys())
        {
            fresh.count_reference(cluster, Direction::Add);
        }
        let differed = fresh != namespace.totals;
        if differed {
            let stale = std::mem::replace(&mut namespace.totals, fresh);
            let clusters = stale.clusters.keys().chain(namespace.totals.clusters.keys());
            let clusters: Vec<_> = clusters.cloned().collect();
            self.clusters_changed(name, &clusters);
            self.totals_changed(name, |_| {}, now);
        }
        differed
    }

    /// Brings the index of clusters in step with a namespace's totals.
    fn clusters_changed<'a>(&mut self, name: &Name, clusters: impl IntoIterator<Item = &'a Name>) {
        let shares = self.namespaces.get(name).map(|namespace| &namespace.totals.clusters);
        for cluster in clusters {
            let named = shares.is_some_and(|shares| shares.contains_key(cluster));
            set_link(&mut self.cluster_users, cluster, name, named);
            self.touched.push(Touch::Cluster(cluster.clone()));
        }
    }

    /// Updates all that derives from a namespace's totals. `revise` is called for each account.
    fn totals_changed(&mut self, name: &Name, revise: impl Fn(&mut Account), now: Instant) {
        let accounts =
            self.namespace(name).into_iter().flat_map(|namespace| namespace.accounts.values());
        for key in Vec::from_iter(accounts.map(|account| account.quota.identity.key.clone())) {
            self.revise_account(&key, |account, _| revise(account), now);
        }
        self.room_changed(name);
    }

    /// Updates what a namespace's limits leave for blocked workloads, or drops it once it is empty.
    fn room_changed(&mut self, name: &Name) {
        let Some(Namespace { accounts, totals }) = self.namespaces.get(name) else {
            return;
        };
        self.touched.push(Touch::Namespace(name.clone()));
        let bindings = self.fleet.get(name);
        if bindings.is_none_or(Bindings::is_empty) {
            self.fleet.remove(name);
            if accounts.is_empty() {
                self.namespaces.remove(name);
            }
        } else if bindings.is_some_and(|bindings| !bindings.blocked.is_empty()) {
            let mut room = tightest(accounts.values().map(|account| &account.quota.hard));
            for (resource, room) in &mut room {
                room.amount -= totals.used.get(resource);
            }
            self.fleet[name].room = Arc::new(room);
        }
    }
}

/// Adds `to` to the index entry of `from`, or takes it out.
fn set_link(index: &mut BTreeMap<Name, BTreeSet<Name>>, from: &Name, to: &Name, linked: bool) {
    let links = index.entry(from.clone()).or_default();
    if linked {
        links.insert(to.clone());
    } else {
        links.remove(to);
    }
    if links.is_empty() {
        index.remove(from);
    }
}
