//! Changes of Clusters and QuotaBudgets. No total depends on either.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Budget, Change, Cluster, Ledger, Name, Touch, set_link};

impl Ledger {
    pub fn apply_clusters(&mut self, change: Change<Cluster>) {
        let knew = self.inputs.know_clusters();
        self.inputs.clusters.note(&change);
        let changed = mirror(&mut self.clusters, change, |cluster| &cluster.identity.key.name);
        self.touched.extend(changed.into_iter().map(|(name, _)| Touch::Cluster(name)));
        if knew != self.inputs.know_clusters() {
            self.touched.extend(self.cluster_names().into_iter().map(Touch::Cluster));
        }
    }

    pub fn apply_budgets(&mut self, change: Change<Arc<Budget>>) {
        self.inputs.budgets.get_or_insert_default().note(&change);
        for (name, old) in mirror(&mut self.budgets, change, |budget| &budget.identity.key.name) {
            let new = self.budgets.get(&name);
            for namespace in old.iter().chain(new).flat_map(|budget| budget.grants.keys()) {
                let [before, after] =
                    [old.as_ref(), new].map(|budget| budget?.grants.get(namespace));
                if before != after {
                    set_link(&mut self.budgets_by_member, namespace, &name, after.is_some());
                    // The quotas of a pending namespace carry a warning.
                    let accounts = self
                        .namespaces
                        .get(namespace)
                        .into_iter()
                        .flat_map(|member| member.accounts.values());
                    self.touched.extend(
                        accounts.map(|account| Touch::Quota(account.quota.identity.key.clone())),
                    );
                }
            }
            self.touched.push(Touch::Budget(name));
        }
    }
}

/// Applies `change` to `known`, and returns the names that really changed, with what they were.
pub fn mirror<T: PartialEq>(
    known: &mut BTreeMap<Name, T>,
    change: Change<T>,
    name_of: impl Fn(&T) -> &Name,
) -> Vec<(Name, Option<T>)> {
    let (objects, mut before) = match change {
        Change::Listed(listed) => (listed, std::mem::take(known)),
        Change::Applied(object) => {
            let old = known.remove_entry(name_of(&object));
            (vec![object], old.into_iter().collect())
        }
        Change::Deleted(object) => {
            (vec![], known.remove_entry(name_of(&object)).into_iter().collect())
        }
        Change::CurrentAsOf(_) | Change::Broken(_) => return vec![],
    };
    let mut changed = Vec::new();
    for object in objects {
        let name = name_of(&object).clone();
        let old = before.remove(&name);
        if old.as_ref() != Some(&object) {
            changed.push((name.clone(), old));
        }
        known.insert(name, object);
    }
    changed.extend(before.into_iter().map(|(name, old)| (name, Some(old))));
    changed
}
