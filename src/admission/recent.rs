//! What this replica has just reserved, so that a repeated write isn't charged again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::review::{Base, Write};
use crate::ledger::{Key, Quota, Resources};

/// A write that shares a reservation has 34 s to be stored, and the reservation lives for 40 s.
const SHARING_TIME: Duration = Duration::from_secs(5);

struct Reserved {
    base: Option<Base>,
    growth: Resources,
    quotas: Vec<Arc<Quota>>,
    since: Instant,
}

#[derive(Default)]
pub struct Recent(HashMap<Key, Reserved>);

impl Recent {
    /// Whether a binding of this name may have been stored, though the ledger hasn't seen it yet.
    pub fn has(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    /// What is reserved already for an update, in all of `quotas`.
    pub fn prepaid(&self, write: &Write, quotas: &[Arc<Quota>], now: Instant) -> Resources {
        self.shareable(write, quotas, now)
            .map(|reserved| reserved.growth.clone())
            .unwrap_or_default()
    }

    /// Notes that `growth` is reserved for `write`. `since` is no later than the reservation.
    pub fn note(
        &mut self,
        write: &Write,
        growth: &Resources,
        quotas: &[Arc<Quota>],
        since: Instant,
    ) {
        let (mut base, mut growth, mut since) = (write.base.clone(), growth.clone(), since);
        if let Some(shared) = self.shareable(write, quotas, since) {
            (growth, since) = (growth.max(&shared.growth), shared.since);
        } else if self
            .0
            .get(&write.key)
            .and_then(|known| known.base.as_ref())
            .zip(base.as_ref())
            .is_some_and(is_newer)
        {
            // A write from an outdated base can't be stored, and nothing may lean on it.
            base = None;
        }
        self.0.insert(write.key.clone(), Reserved { base, growth, quotas: quotas.to_vec(), since });
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, reserved| now < reserved.since + SHARING_TIME);
    }

    fn shareable(&self, write: &Write, quotas: &[Arc<Quota>], now: Instant) -> Option<&Reserved> {
        let reserved =
            self.0.get(&write.key).filter(|reserved| now < reserved.since + SHARING_TIME)?;
        let (first, second) = (reserved.base.as_ref()?, write.base.as_ref()?);
        // Either both start from one spec, so only one can be stored, or a single write came between
        // that left usage alone, so the reservation is unspent.
        let is_unspent = first.uid == second.uid
            && first.used == second.used
            && matches!(second.generation.checked_sub(first.generation), Some(0 | 1));
        let is_same = |(old, new): (&Arc<Quota>, &Arc<Quota>)| {
            old.identity.uid == new.identity.uid && old.hard.keys().eq(new.hard.keys())
        };
        let has_same_quotas = reserved.quotas.len() == quotas.len()
            && reserved.quotas.iter().zip(quotas).all(is_same);
        (is_unspent && has_same_quotas).then_some(reserved)
    }
}

fn is_newer((known, other): (&Base, &Base)) -> bool {
    known.uid == other.uid && known.generation > other.generation
}

#[test]
fn only_an_unspent_young_reservation_is_shared() {
    use crate::ledger::tests::resources;
    let cpus = |count: &str| resources(&[("cpu", count)]);
    let update = |generation, used| Write {
        key: Key::new("n", "web"),
        base: Some(Base { uid: uuid::Uuid::max(), generation, used: cpus(used) }),
        growth: Ok(cpus("2")),
        dry_run: false,
    };
    let (mut recent, now) = (Recent::default(), Instant::now());
    recent.note(&update(3, "1"), &cpus("2"), &[], now);
    for (write, is_shared) in [
        (update(3, "1"), true),
        (update(4, "1"), true),
        (update(4, "3"), false),
        (update(5, "1"), false),
        (Write { base: None, ..update(3, "1") }, false),
    ] {
        assert_eq!(!recent.prepaid(&write, &[], now).is_empty(), is_shared, "{write:?}");
    }
    assert!(recent.prepaid(&update(3, "1"), &[], now + SHARING_TIME).is_empty());
    assert!(recent.prepaid(&update(3, "1"), &[Arc::default()], now).is_empty());
}
