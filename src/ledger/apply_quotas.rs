//! Changes of FederatedResourceQuotas.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::{Account, Change, Direction, Key, Ledger, Namespace, Quota, Resources, Touch};

impl Ledger {
    pub fn apply_quotas(&mut self, change: Change<Quota>, now: Instant) {
        self.inputs.quotas.note(&change);
        match change {
            Change::Listed(listed) => {
                let mut vanished: BTreeSet<Key> = self.quota_keys().into_iter().collect();
                for quota in listed {
                    vanished.remove(&quota.identity.key);
                    self.put_quota(quota, false, now);
                }
                vanished.iter().for_each(|key| self.remove_quota(key, now));
                self.forget_reservation_history(now);
            }
            // The answer to our own write may have brought this version already.
            Change::Applied(quota) if self.has_reached(&quota) => {}
            Change::Applied(quota) => self.put_quota(quota, false, now),
            Change::Deleted(quota) => self.remove_quota(&quota.identity.key, now),
            Change::CurrentAsOf(_) | Change::Broken(_) => {}
        }
    }

    /// Takes the API server's answer to a status write that was conditional on `based_on`.
    pub fn status_written(&mut self, based_on: u64, written: Quota, now: Instant) {
        let key = written.identity.key.clone();
        if self.account(&key).is_some_and(|(account, _)| account.quota.stamp.version == based_on) {
            self.put_quota(written, true, now);
        } else if written.stamp.version != based_on {
            // The watch was quicker, and showed the write as anyone's.
            self.revise_account(&key, |account, _| account.disown(written.stamp.version), now);
        }
    }

    /// On becoming the leader. The last leader's writes looked like reservations, so history may
    /// hold too much; but unlike stored status, it tells a late deletion from a reservation.
    pub fn take_over(&mut self, now: Instant) {
        self.revise_accounts(Account::tighten, now);
    }

    /// After a gap in what was seen.
    pub(super) fn forget_reservation_history(&mut self, now: Instant) {
        self.revise_accounts(Account::forget_history, now);
    }

    fn revise_accounts(&mut self, revise: fn(&mut Account, &Resources, Instant), now: Instant) {
        for key in self.quota_keys() {
            self.revise_account(&key, |account, used| revise(account, used, now), now);
        }
    }

    /// Changes one account, and notes what follows from that.
    pub(super) fn revise_account(
        &mut self,
        key: &Key,
        revise: impl FnOnce(&mut Account, &Resources),
        now: Instant,
    ) {
        if let Some(Namespace { accounts, totals }) = self.namespaces.get_mut(&key.namespace)
            && let Some(account) = accounts.get_mut(&key.name)
        {
            revise(account, &totals.used);
            account.compare(&totals.used, now);
            self.unsettled.insert(key.clone());
        }
        self.touched.push(Touch::Quota(key.clone()));
    }

    /// For a one-off report, which can't wait to see whether a difference lasts.
    pub fn judge_drift_at_once(&mut self) {
        let accounts =
            self.namespaces.values_mut().flat_map(|namespace| namespace.accounts.values_mut());
        accounts.for_each(Account::judge_drift_at_once);
    }

    fn has_reached(&self, quota: &Quota) -> bool {
        self.account(&quota.identity.key).is_some_and(|(account, _)| {
            account.quota.identity.uid == quota.identity.uid
                && account.quota.stamp.version >= quota.stamp.version
        })
    }

    fn put_quota(&mut self, quota: Quota, ours: bool, now: Instant) {
        let (key, quota) = (quota.identity.key.clone(), Arc::new(quota));
        let Namespace { accounts, totals } =
            self.namespaces.entry(key.namespace.clone()).or_default();
        let old = accounts.get(&key.name).map(|account| account.quota.clone());
        match accounts.get_mut(&key.name) {
            Some(account) if account.quota.identity.uid == quota.identity.uid => {
                if !ours && account.quota.stored != quota.stored {
                    let (before, after) = (account.quota.clone(), quota.clone());
                    self.touched.push(Touch::ForeignStatus { before, after });
                }
                account.advance(quota.clone(), ours, &totals.used, now);
            }
            _ => {
                accounts.insert(key.name.clone(), Account::open(quota.clone(), &totals.used, now));
            }
        }
        self.quota_changed(&key, old.as_deref(), Some(&quota), now);
    }

    fn remove_quota(&mut self, key: &Key, now: Instant) {
        let namespace = self.namespaces.get_mut(&key.namespace);
        if let Some(account) = namespace.and_then(|namespace| namespace.accounts.remove(&key.name))
        {
            self.quota_changed(key, Some(&account.quota), None, now);
        }
    }

    fn quota_changed(&mut self, key: &Key, old: Option<&Quota>, new: Option<&Quota>, now: Instant) {
        let has_new_limits = old.map(|old| &old.hard) != new.map(|new| &new.hard);
        let [old, new] = [old, new].map(|quota| quota.map(|quota| &quota.assignments));
        if old != new {
            let [old, new] =
                [old, new].map(|assigned| assigned.into_iter().flat_map(|map| map.keys()));
            let totals = &mut self.namespaces.entry(key.namespace.clone()).or_default().totals;
            new.clone().for_each(|cluster| totals.count_reference(cluster, Direction::Add));
            old.clone().for_each(|cluster| totals.count_reference(cluster, Direction::Subtract));
            self.clusters_changed(&key.namespace, old.chain(new));
        }
        self.revise_account(key, |_, _| {}, now);
        if has_new_limits {
            self.room_changed(&key.namespace);
        }
    }
}
