//! resourceVersions for views, which no upstream version describes.
//!
//! A revision is a tick that follows the clock, over a random tag. A number from another replica
//! or an earlier run has another tag, so it is never mistaken for a place in our log.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const TAG_BITS: u32 = 22;
/// 2025-01-01, which leaves the 41 bits of a tick 69 years.
const EPOCH: Duration = Duration::from_secs(1_735_689_600);
/// Replicas' clocks differ, and a burst of changes runs ahead of the clock.
const TOLERATED_LEAD_MILLIS: u64 = 10 * 60 * 1000;

#[derive(Debug)]
pub(super) struct Revisions {
    latest: u64,
}

impl Revisions {
    pub fn new() -> Self {
        let tag = uuid::Uuid::new_v4().as_u64_pair().1 % (1 << TAG_BITS);
        Self { latest: (clock_tick().max(1) << TAG_BITS) | tag }
    }

    pub fn latest(&self) -> u64 {
        self.latest
    }

    pub fn advance(&mut self) -> u64 {
        let tick = clock_tick().max((self.latest >> TAG_BITS) + 1);
        self.latest = (tick << TAG_BITS) | tag_of(self.latest);
        self.latest
    }
}

fn clock_tick() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH + EPOCH).unwrap_or_default().as_millis() as u64
}

fn tag_of(revision: u64) -> u64 {
    revision % (1 << TAG_BITS)
}

pub(super) fn same_issuer(left: u64, right: u64) -> bool {
    tag_of(left) == tag_of(right)
}

/// Whether `asked` lies in the future for a view that stands at `head`.
pub fn is_beyond(asked: u64, head: u64) -> bool {
    asked > head
        && (same_issuer(asked, head) || asked >> TAG_BITS > clock_tick() + TOLERATED_LEAD_MILLIS)
}
