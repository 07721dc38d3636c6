//! One quota: its record, its reservations, and what its stored status should be.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::reservations::{RESERVATION_LIFE, Reservations};
use super::{Limits, Measure, Name, Quota, Resources, Stamp, in_formats_of};
use crate::quantity::Amount;

/// A working controller repairs a wrong status well within this time.
const REPAIR_TIME: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Account {
    pub quota: Arc<Quota>,
    /// The quota's owner when it was first seen.
    pub first_owner: Option<(Name, Uuid)>,
    reservations: BTreeMap<Name, Reservations>,
    /// Since when the stored status has differed from computed usage.
    differs_since: Option<Instant>,
    /// Since when reservations haven't explained the difference.
    wrong_since: Option<Instant>,
    drifting: bool,
}

impl Account {
    pub(super) fn open(quota: Arc<Quota>, used: &Resources, now: Instant) -> Self {
        let mut account = Self {
            first_owner: quota.owner.clone(),
            quota,
            reservations: BTreeMap::new(),
            differs_since: None,
            wrong_since: None,
            drifting: false,
        };
        account.forget_history(used, now);
        account
    }

    /// Computed usage for each measurable key, in the format of its limit.
    pub fn used(&self, used: &Resources) -> Limits {
        in_formats_of(&self.quota.hard, used)
    }

    /// What `overallUsed` should hold: computed usage, and the reservations that may be stored.
    pub fn due(&self, used: &Resources) -> Limits {
        let amount_of = |measure: Measure<'_>| {
            let computed = used.get(measure.resource);
            let held = self.reservations.get(measure.key).map(Reservations::held);
            let with_reserved = computed + held.unwrap_or_default();
            if self.quota.stored.overall.contains_key(measure.key) {
                with_reserved.min(self.quota.stored.used_of(measure.key)).max(computed)
            } else {
                // Karmada's webhook counts a new key up from zero, so the stored value is no cap.
                with_reserved
            }
        };
        let quantity_of =
            |measure: Measure<'_>| amount_of(measure).with_format(measure.hard.format);
        self.quota.measures().map(|measure| (measure.key.clone(), quantity_of(measure))).collect()
    }

    /// Whether stored status has been wrong for longer than a reservation lives.
    pub fn is_drifting(&self) -> bool {
        self.drifting
    }

    /// Takes all that is stored above usage as reserved.
    pub(super) fn forget_history(&mut self, used: &Resources, now: Instant) {
        self.reservations.clear();
        self.tighten(used, now);
    }

    /// Does so only for the keys where that holds less than their history does.
    pub(super) fn tighten(&mut self, used: &Resources, now: Instant) {
        for measure in self.quota.measures() {
            let fresh = baseline(&self.quota, measure, used, now);
            if self.reservations.get(measure.key).is_none_or(|known| fresh.held() < known.held()) {
                self.reservations.insert(measure.key.clone(), fresh);
            }
        }
    }

    /// Takes the next version of the quota. `ours` tells that the reconciler wrote it.
    pub(super) fn advance(&mut self, next: Arc<Quota>, ours: bool, used: &Resources, now: Instant) {
        let mut previous = std::mem::take(&mut self.reservations);
        for measure in next.measures() {
            let key = measure.key;
            // The write that first mirrors a key also brings in all the usage before it.
            let recounted = !ours
                && next.stored.overall.contains_key(key)
                && !self.quota.stored.overall.contains_key(key);
            let reservations = match previous.remove(key).filter(|_| !recounted) {
                Some(mut reservations) => {
                    let increase =
                        next.stored.used_of(key).excess_over(self.quota.stored.used_of(key));
                    reservations.stored(
                        if ours { Amount::ZERO } else { increase },
                        next.stamp,
                        now,
                    );
                    reservations
                }
                None => baseline(&next, measure, used, now),
            };
            self.reservations.insert(key.clone(), reservations);
        }
        self.quota = next;
    }

    pub(super) fn disown(&mut self, version: u64) {
        self.reservations.values_mut().for_each(|reservations| reservations.disown(version));
    }

    /// A binding's usage went from `before` to `after`, which is `None` once it is deleted.
    pub(super) fn binding_changed(
        &mut self,
        before: &Resources,
        after: Option<&Resources>,
        stamp: Stamp,
        now: Instant,
    ) {
        for measure in self.quota.measures() {
            let Some(reservations) = self.reservations.get_mut(measure.key) else {
                continue;
            };
            let old = before.get(measure.resource);
            let new = after.map_or(Amount::ZERO, |after| after.get(measure.resource));
            if new > old {
                reservations.grew(new - old, stamp, now);
            } else if new < old {
                reservations.shrank(old - new, stamp, after.is_none());
            }
        }
    }

    /// Starts or stops the clocks of drift, after any change.
    pub(super) fn compare(&mut self, used: &Resources, now: Instant) {
        let differs = !self.quota.stores(&self.used(used));
        let wrong = differs && !self.quota.stores(&self.due(used));
        self.differs_since = differs.then(|| self.differs_since.unwrap_or(now));
        self.wrong_since = wrong.then(|| self.wrong_since.unwrap_or(now));
    }

    /// Lets time pass, and returns whether that may have changed what is due or shown.
    pub(super) fn tick(
        &mut self,
        used: &Resources,
        as_of: (Instant, Instant),
        now: Instant,
    ) -> bool {
        let (mut has_freed, was_drifting) = (false, self.drifting);
        for reservations in self.reservations.values_mut() {
            has_freed |= reservations.expire(as_of.0, as_of.1);
        }
        if has_freed {
            self.compare(used, now);
        }
        let lasted = |since: Option<Instant>, time| since.is_some_and(|since| now >= since + time);
        // Only here does drift end, so that a repair which is undone at once doesn't reset an alert.
        self.drifting = (self.drifting && self.wrong_since.is_some())
            || (lasted(self.differs_since, RESERVATION_LIFE)
                && lasted(self.wrong_since, REPAIR_TIME));
        has_freed || was_drifting != self.drifting
    }

    /// For a one-off look, which has no history: any difference counts as drift.
    pub(super) fn judge_drift_at_once(&mut self) {
        self.drifting = self.differs_since.is_some();
    }

    /// Whether the passing of time can change nothing.
    pub(super) fn is_settled(&self) -> bool {
        !self.drifting
            && self.differs_since.is_none()
            && self.reservations.values().all(Reservations::is_idle)
    }
}

fn baseline(quota: &Quota, measure: Measure<'_>, used: &Resources, now: Instant) -> Reservations {
    let stored = quota.stored.used_of(measure.key);
    Reservations::starting_from(stored, used.get(measure.resource), quota.stamp, now)
}
