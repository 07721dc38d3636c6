//! How far each input is known to have come.

use std::time::{Duration, Instant};

use super::Change;

/// An input that has been broken or silent for this long gives no answers.
pub const STALE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Freshness {
    /// Every change before this time is in the ledger. `None` until the first sync.
    pub as_of: Option<Instant>,
    /// Why the stream is down, while it is.
    pub failure: Option<String>,
}

impl Freshness {
    pub fn note<T>(&mut self, change: &Change<T>) {
        match change {
            Change::CurrentAsOf(time) => {
                self.as_of = self.as_of.max(Some(*time));
                self.failure = None;
            }
            Change::Broken(reason) => self.failure = Some(reason.clone()),
            Change::Listed(_) | Change::Applied(_) | Change::Deleted(_) => {}
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.as_of.is_some_and(|as_of| now < as_of + STALE_AFTER)
    }

    pub fn check(&self, input: &'static str, now: Instant) -> Result<(), Unavailable> {
        match self.as_of {
            _ if self.is_fresh(now) => Ok(()),
            None => Err(Unavailable::NotSynced(input)),
            Some(_) => Err(Unavailable::Stale(input)),
        }
    }
}

/// Why the ledger can't be trusted now. Trying again later may work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("quotaview has not read all {0} yet; try again shortly")]
    NotSynced(&'static str),
    #[error("quotaview's copy of {0} is out of date; try again shortly")]
    Stale(&'static str),
}

#[derive(Debug, Default)]
pub struct Inputs {
    pub bindings: Freshness,
    pub quotas: Freshness,
    pub clusters: Freshness,
    /// `None` where budgets are switched off.
    pub budgets: Option<Freshness>,
}

impl Inputs {
    /// Whether totals can be trusted. They never depend on clusters or budgets.
    pub fn check(&self, now: Instant) -> Result<(), Unavailable> {
        self.bindings.check("ResourceBindings", now)?;
        self.quotas.check("FederatedResourceQuotas", now)
    }

    /// Clusters may be unreadable, but the first attempt must be over, or some would seem deleted.
    pub fn check_with_clusters(&self, now: Instant) -> Result<(), Unavailable> {
        self.check(now)?;
        let tried = self.clusters.as_of.is_some() || self.clusters.failure.is_some();
        tried.then_some(()).ok_or(Unavailable::NotSynced("Clusters"))
    }

    pub fn check_with_budgets(&self, now: Instant) -> Result<(), Unavailable> {
        self.check(now)?;
        self.budgets.as_ref().map_or(Ok(()), |budgets| budgets.check("QuotaBudgets", now))
    }

    pub fn have_synced(&self) -> bool {
        self.bindings.as_of.is_some() && self.quotas.as_of.is_some()
    }

    /// Whether what is known of Clusters is current.
    pub fn know_clusters(&self) -> bool {
        self.clusters.as_of.is_some() && self.clusters.failure.is_none()
    }
}

#[test]
fn an_input_gives_answers_from_its_first_sync_until_thirty_silent_seconds() {
    let (mut input, synced) = (Freshness::default(), Instant::now());
    assert_eq!(input.check("things", synced), Err(Unavailable::NotSynced("things")));
    input.note(&Change::<()>::CurrentAsOf(synced));
    let after = |seconds| input.check("things", synced + Duration::from_secs(seconds));
    assert_eq!([after(29), after(30)], [Ok(()), Err(Unavailable::Stale("things"))]);
}
