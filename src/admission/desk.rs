//! Reserves growth in quota status. All requests that wait on a namespace go into one write per
//! quota, and the write is conditional, so replicas can't hand out the same room twice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Notify, oneshot};

use super::recent::Recent;
use super::review::{Refusal, Verdict, Write};
use super::tally::Tally;
use crate::ingest;
use crate::karmada::{QUOTAS, Upstream, UpstreamError, write_status};
use crate::ledger::{Ledger, Limits, Name, Quota, Resources};
use crate::view::Store;

/// Well inside the 10 s that the shipped webhook configuration allows.
const BATCH_TIME: Duration = Duration::from_secs(4);
/// How long requests are left to gather, once they come faster than one per write.
const GATHERING_TIME: Duration = Duration::from_millis(10);

struct Waiter {
    write: Write,
    growth: Resources,
    reply: oneshot::Sender<Verdict>,
}

/// A waiter's progress through a namespace's quotas.
struct Claim {
    waiter: Waiter,
    /// Its growth, less what is reserved for it already.
    due: Resources,
    /// It is reserved in this many quotas, counted from the first.
    reserved_in: usize,
    verdict: Verdict,
}

pub struct Desks {
    store: &'static Store,
    upstream: Upstream,
    /// A namespace has an entry for as long as its desk is open.
    waiting: Mutex<HashMap<Name, Vec<Waiter>>>,
    to_open: Mutex<Vec<Name>>,
    opening: Notify,
    pub recent: Mutex<Recent>,
    writes: Counter,
}

impl Desks {
    pub fn new(store: &'static Store, upstream: Upstream, writes: Counter) -> Self {
        Self {
            store,
            upstream,
            waiting: Mutex::default(),
            to_open: Mutex::default(),
            opening: Notify::new(),
            recent: Mutex::default(),
            writes,
        }
    }

    pub async fn reserve(&self, write: Write, growth: Resources) -> Verdict {
        let (reply, verdict) = oneshot::channel();
        let namespace = write.key.namespace.clone();
        let waiter = Waiter { write, growth, reply };
        match self.waiting.lock().entry(namespace.clone()) {
            Entry::Occupied(queue) => queue.into_mut().push(waiter),
            Entry::Vacant(vacancy) => {
                vacancy.insert(vec![waiter]);
                self.to_open.lock().push(namespace);
                self.opening.notify_one();
            }
        }
        verdict.await.unwrap_or_else(|_| {
            Err(Refusal::TryAgain("quotaview is shutting down; try again".into()))
        })
    }

    /// Serves all desks. Were each a task of its own, one that died would hang its namespace unseen.
    pub async fn run(&self) -> Infallible {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                () = self.opening.notified() => {
                    open.extend(self.to_open.lock().drain(..).map(|namespace| self.serve(namespace)));
                }
                Some(()) = open.next() => {}
            }
        }
    }

    async fn serve(&self, namespace: Name) {
        let mut quotas = Vec::new();
        loop {
            let waiters = match self.waiting.lock().entry(namespace.clone()) {
                Entry::Occupied(queue) if !queue.get().is_empty() => {
                    std::mem::take(queue.into_mut())
                }
                Entry::Occupied(queue) => return drop(queue.remove()),
                Entry::Vacant(_) => return,
            };
            quotas = self.newest_quotas(&namespace, &quotas);
            let is_burst = waiters.len() > 1;
            self.serve_batch(&namespace, &mut quotas, waiters).await;
            if is_burst {
                tokio::time::sleep(GATHERING_TIME).await;
            }
        }
    }

    /// The ledger's quotas, except where the answer to our last write is ahead of it.
    fn newest_quotas(&self, namespace: &str, known: &[Arc<Quota>]) -> Vec<Arc<Quota>> {
        let ledger = self.store.read();
        let newest = enforced_quotas(&ledger, namespace).map(|quota| {
            let is_ahead = |known: &&Arc<Quota>| {
                known.identity.key == quota.identity.key
                    && known.stamp.version > quota.stamp.version
            };
            known.iter().find(is_ahead).unwrap_or(quota).clone()
        });
        newest.collect()
    }

    fn computed(&self, namespace: &str) -> Resources {
        self.store
            .read()
            .namespace(namespace)
            .map(|namespace| namespace.totals.used.clone())
            .unwrap_or_default()
    }

    async fn serve_batch(&self, namespace: &str, quotas: &mut [Arc<Quota>], waiters: Vec<Waiter>) {
        let started = Instant::now();
        let mut claims: Vec<_> = {
            let recent = self.recent.lock();
            let still_waiting = waiters.into_iter().filter(|waiter| !waiter.reply.is_closed());
            let claim = |waiter: Waiter| {
                let due =
                    waiter.growth.excess_over(&recent.prepaid(&waiter.write, quotas, started));
                Claim { waiter, due, reserved_in: 0, verdict: Ok(()) }
            };
            still_waiting.map(claim).collect()
        };
        for place in 0..quotas.len() {
            let (quota, later) = quotas[place..].split_first_mut().expect("the place is in range");
            let mut verdicts = Vec::new();
            let decide = |quota: &Quota| {
                let taken;
                (verdicts, taken) = decide(quota, later, &self.computed(namespace), &claims);
                taken
            };
            if let Err(error) = self.update(quota, started + BATCH_TIME, decide).await {
                tracing::warn!(quota = %quota.identity.key, "cannot reserve: {}", error.with_cure(QUOTAS));
                let refusal = Refusal::TryAgain(format!(
                    "quotaview could not reserve quota: {error}; try again"
                ));
                verdicts = claims
                    .iter()
                    .map(|claim| claim.verdict.clone().and(Err(refusal.clone())))
                    .collect();
            }
            for (claim, verdict) in claims.iter_mut().zip(verdicts) {
                claim.reserved_in += usize::from(verdict.is_ok() && !claim.waiter.write.dry_run);
                claim.verdict = verdict;
            }
        }
        self.refund(namespace, quotas, &claims).await;

        let mut recent = self.recent.lock();
        for Claim { waiter, verdict, .. } in claims {
            if verdict.is_ok() && !waiter.write.dry_run {
                recent.note(&waiter.write, &waiter.growth, quotas, started);
            }
            // If the API server has given up, the reservation expires.
            waiter.reply.send(verdict).ok();
        }
    }

    /// Gives back what was reserved for claims that a later quota refused.
    async fn refund(&self, namespace: &str, quotas: &mut [Arc<Quota>], claims: &[Claim]) {
        let deadline = Instant::now() + BATCH_TIME;
        for (place, quota) in quotas.iter_mut().enumerate() {
            let mut owed = Resources::default();
            let refused =
                claims.iter().filter(|claim| claim.verdict.is_err() && claim.reserved_in > place);
            refused.for_each(|claim| owed.add_all(&claim.due));
            let uid = quota.identity.uid;
            let lower = |quota: &Quota| {
                let computed = self.computed(namespace);
                let mut tally = Tally::new(quota, &computed);
                tally.refund(&owed, &computed);
                (quota.identity.uid == uid).then_some(tally.taken)
            };
            if !owed.is_empty()
                && let Err(error) = self.update(quota, deadline, lower).await
            {
                tracing::warn!(quota = %quota.identity.key, "a reservation is left to expire: {}", error.with_cure(QUOTAS));
            }
        }
    }

    /// Stores the usage that `change` returns, asking it again whenever someone else wrote first.
    async fn update(
        &self,
        quota: &mut Arc<Quota>,
        deadline: Instant,
        mut change: impl FnMut(&Quota) -> Option<Limits>,
    ) -> Result<(), UpstreamError> {
        let attempts = async {
            let key = quota.identity.key.clone();
            let mut conflicts = 0;
            while let Some(used) = change(quota) {
                self.writes.inc();
                match write_status(&self.upstream, quota, &used).await {
                    Ok(written) => {
                        *quota = Arc::new(written);
                        break;
                    }
                    Err(error) if error.is_lost_race() => {
                        // Without a pause of its own, a replica can lose to a busier one every time.
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=conflicts)))
                            .await;
                        conflicts = (conflicts + 2).min(20);
                        let stored =
                            ingest::quotas().within(key.clone()).fetch(&self.upstream).await?;
                        // One that is gone limits nothing.
                        *quota = Arc::new(stored.unwrap_or_else(|| Quota {
                            identity: quota.identity.clone(),
                            ..Quota::default()
                        }));
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        tokio::time::timeout_at(deadline.into(), attempts).await?
    }
}

/// A quota that is being deleted is left out: nothing would return what is reserved in it.
pub fn enforced_quotas<'a>(
    ledger: &'a Ledger,
    namespace: &str,
) -> impl Iterator<Item = &'a Arc<Quota>> + use<'a> {
    let accounts = ledger.namespace(namespace).into_iter().flat_map(|it| it.accounts.values());
    accounts.map(|account| &account.quota).filter(|quota| !quota.identity.deleting)
}

/// Decides the claims against `quota`, and returns its new usage if any is to be reserved. The
/// `later` quotas are looked at too, so that little is reserved only to be refunded.
fn decide(
    quota: &Quota,
    later: &[Arc<Quota>],
    computed: &Resources,
    claims: &[Claim],
) -> (Vec<Verdict>, Option<Limits>) {
    let quotas = std::iter::once(quota).chain(later.iter().map(|later| &**later));
    let mut tallies: Vec<_> = quotas.map(|quota| Tally::new(quota, computed)).collect();
    let mut has_reserved = false;
    let verdicts = claims.iter().map(|claim| {
        claim.verdict.clone()?;
        tallies.iter().try_for_each(|tally| tally.check(&claim.due))?;
        for (place, tally) in tallies.iter_mut().enumerate().filter(|_| !claim.waiter.write.dry_run)
        {
            has_reserved |= tally.add(&claim.due) && place == 0;
        }
        Ok(())
    });
    let verdicts = verdicts.collect();
    (verdicts, has_reserved.then(|| tallies.swap_remove(0).taken))
}
