//! The reservations inside one key of a quota's stored `overallUsed`.
//!
//! A webhook adds a binding's growth there before the binding is stored. Each such increase is
//! held until a growth is seen that may be its own, or until the write can no longer succeed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Stamp;
use crate::quantity::Amount;

/// An API server gives up a write after 34 s.
pub const RESERVATION_LIFE: Duration = Duration::from_secs(40);

/// Forgetting an early growth only holds its reservation for longer.
const MOST_CREDITS: usize = 1024;

#[derive(Clone, Copy, Debug)]
struct Entry {
    amount: Amount,
    stamp: Stamp,
    seen: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Reservations {
    queue: VecDeque<Entry>,
    /// Growth that was seen before its reservation.
    credits: VecDeque<Entry>,
    /// The stored value that tracking started from, while its reservations may live.
    baseline: Option<Entry>,
}

impl Reservations {
    /// Starts without history: whatever is stored above `computed` may be reserved.
    pub fn starting_from(stored: Amount, computed: Amount, stamp: Stamp, now: Instant) -> Self {
        let baseline = Entry { amount: stored, stamp, seen: now };
        let mut reservations =
            Self { baseline: (!stored.is_zero()).then_some(baseline), ..Self::default() };
        reservations.widen_baseline(stored.excess_over(computed));
        reservations
    }

    pub fn held(&self) -> Amount {
        self.queue.iter().map(|entry| entry.amount).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.credits.is_empty() && self.baseline.is_none()
    }

    /// The write `stamp` to the quota raised the stored value by `increase`, which may be zero.
    pub fn stored(&mut self, increase: Amount, stamp: Stamp, now: Instant) {
        // Later reservations have even higher versions, so these credits can't be theirs.
        self.credits.retain(|credit| credit.stamp.version > stamp.version);
        let amount = consume(&mut self.credits, increase, |growth| may_follow(growth, stamp));
        if !amount.is_zero() {
            self.queue.push_back(Entry { amount, stamp, seen: now });
        }
    }

    /// The write with this version was the reconciler's, and reserved nothing.
    pub fn disown(&mut self, version: u64) {
        self.queue.retain(|entry| entry.stamp.version != version);
    }

    pub fn grew(&mut self, growth: Amount, stamp: Stamp, now: Instant) {
        let amount = consume(&mut self.queue, growth, |reserved| may_follow(stamp, reserved));
        if !amount.is_zero() && self.credits.len() < MOST_CREDITS {
            self.credits.push_back(Entry { amount, stamp, seen: now });
        }
    }

    /// The baseline may have had this shrink taken off already: by a reconciler that saw it before
    /// we did, or by Karmada's webhook, which subtracts first. Then more was reserved than it seemed.
    pub fn shrank(&mut self, shrink: Amount, stamp: Stamp, deleted: bool) {
        let Some(baseline) = self.baseline else {
            return;
        };
        let stored_before = stamp.version < baseline.stamp.version;
        if stored_before || (!deleted && !begun_after(stamp, baseline.stamp)) {
            self.widen_baseline(shrink);
        }
    }

    /// Drops what can no longer be stored, given how far each stream is known to have come.
    /// Returns whether less is held.
    pub fn expire(&mut self, bindings_as_of: Instant, quotas_as_of: Instant) -> bool {
        let lives = |entry: &Entry| entry.seen + RESERVATION_LIFE > bindings_as_of;
        let count = self.queue.len();
        self.queue.retain(lives);
        self.baseline = self.baseline.filter(lives);
        self.credits.retain(|credit| credit.seen > quotas_as_of);
        self.queue.len() < count
    }

    fn widen_baseline(&mut self, amount: Amount) {
        if let Some(baseline) = self.baseline.filter(|_| !amount.is_zero()) {
            // It stands for reservations of any age, so any growth may be theirs.
            let stamp = Stamp::default();
            self.queue.push_front(Entry { amount, stamp, ..baseline });
        }
    }
}

/// Whether the binding write `growth` can be the one that `reservation` was made for.
///
/// By versions alone, each new growth would consume a reservation that was never stored and leave
/// its own behind, so in a busy namespace the failed one would never expire.
fn may_follow(growth: Stamp, reservation: Stamp) -> bool {
    reservation.version < growth.version && !begun_after(growth, reservation)
}

fn begun_after(write: Stamp, other: Stamp) -> bool {
    write.begun.zip(other.begun).is_some_and(|(write, other)| write > other)
}

/// Takes `amount` out of the entries that `fit`, oldest first, and returns what is left of it.
fn consume(
    entries: &mut VecDeque<Entry>,
    mut amount: Amount,
    fit: impl Fn(Stamp) -> bool,
) -> Amount {
    entries.retain_mut(|entry| {
        if fit(entry.stamp) {
            let taken = entry.amount.min(amount);
            entry.amount -= taken;
            amount -= taken;
        }
        !entry.amount.is_zero()
    });
    amount
}
