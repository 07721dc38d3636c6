//! The namespaces that refuse writes to their quota. Each backs off alone, so that the rest of its
//! budget goes on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::controllers::Backoff;
use crate::ledger::Name;

struct Refusal {
    in_a_row: u32,
    retry: Instant,
}

#[derive(Default)]
pub struct Refusals(HashMap<Name, Refusal>);

impl Refusals {
    pub fn note(&mut self, namespace: &Name, backoff: Backoff, now: Instant) {
        // One that needed no further write is forgotten.
        self.0.retain(|_, refusal| now < refusal.retry + backoff.longest);
        let in_a_row = 1 + self.0.get(namespace).map_or(0, |refusal| refusal.in_a_row);
        self.0
            .insert(namespace.clone(), Refusal { in_a_row, retry: now + backoff.after(in_a_row) });
    }

    pub fn clear(&mut self, namespace: &Name) {
        self.0.remove(namespace);
    }

    /// How long until the namespace may be tried again, unless it may now.
    pub fn pause(&self, namespace: &Name, now: Instant) -> Option<Duration> {
        self.0.get(namespace)?.retry.checked_duration_since(now)
    }
}
