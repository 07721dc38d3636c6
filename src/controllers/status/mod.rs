//! Keeps `overall` and `overallUsed` of every quota in step with the ledger.

mod events;
mod guard;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::events::Note;
use self::guard::{Guard, Reading, Turn};
use super::Context;
use super::queue::{Outcome, Queue};
use crate::karmada::{HANDOVER_FLAGS, QUOTAS, write_status};
use crate::ledger::{Key, Ledger, Limits, Name, Quota, Touch, by_value};
use crate::view::Listener;

const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// While no write waits. Short enough to see a write as proof before the guard forgets it.
const IDLE_REVIEW_PERIOD: Duration = Duration::from_millis(1500);
const STALE_RETRY: Duration = Duration::from_secs(1);

struct StatusController {
    context: &'static Context,
    queue: Queue<Key>,
    /// Locked after the ledger.
    guard: Mutex<Guard>,
    held_back: Notify,
    exceeded: Mutex<HashSet<Key>>,
    failing: Mutex<HashSet<Key>>,
}

/// A quota and what the ledger says of it, at one moment.
struct Look {
    quota: Arc<Quota>,
    used: Limits,
    due: Limits,
}

impl Look {
    fn at(ledger: &Ledger, key: &Key) -> Option<Self> {
        let (account, totals) =
            ledger.account(key).filter(|(account, _)| !account.quota.identity.deleting)?;
        Some(Self {
            quota: account.quota.clone(),
            used: account.used(&totals.used),
            due: account.due(&totals.used),
        })
    }

    fn reading(&self) -> Reading {
        let status = &self.quota.stored;
        let stored = status.used_by_value();
        // We store zeros, and Karmada doesn't.
        let has_zeros = status.used.len() > stored.iter().count();
        let looks_reset = !status.overall.is_empty() && !has_zeros && stored == status.member_sum;
        Reading { stored, computed: by_value(&self.used), looks_reset }
    }
}

pub async fn run(context: &'static Context) -> Infallible {
    context.store.until(|ledger| ledger.inputs.have_synced()).await;
    let controller = Arc::new(StatusController {
        context,
        queue: Queue::new(),
        guard: Mutex::default(),
        held_back: Notify::new(),
        // What stored status shows has been told already, by whoever led before.
        exceeded: Mutex::new(
            context
                .store
                .read()
                .quotas()
                .filter(|quota| stores_excess(quota))
                .map(|quota| quota.identity.key.clone())
                .collect(),
        ),
        failing: Mutex::default(),
    });
    let listening = controller.clone();
    let listener: Arc<Listener> = Arc::new(move |ledger, touch| listening.notice(ledger, touch));
    context.store.listen(&listener);
    // This also queues every quota.
    context.store.update(Ledger::take_over);

    let work = controller
        .queue
        .work("status", context.backoff, &context.metrics.queues, |key| controller.reconcile(key));
    tokio::select! {
        never = work => never,
        never = controller.review_guard() => never,
        never = recount(context) => never,
    }
}

fn stores_excess(quota: &Quota) -> bool {
    let overall = &quota.stored.overall;
    overall.iter().any(|(key, limit)| limit.is_some_and(|limit| quota.stored.used_of(key) > limit))
}

impl StatusController {
    fn notice(&self, ledger: &Ledger, touch: &Touch) {
        match touch {
            Touch::Quota(key) => self.queue.add(key),
            Touch::ForeignStatus { before, after } => {
                let key = &after.identity.key;
                if let Some(look) = Look::at(ledger, key) {
                    self.guard.lock().saw_foreign_write(
                        key,
                        &before.stored,
                        &after.stored,
                        &by_value(&look.used),
                        Instant::now(),
                    );
                }
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Outcome {
        match self.look(&key).await {
            Ok(look) if look.quota.stores(&look.due) => {
                self.failing.lock().remove(&key);
                self.tell_of_excess(&look).await;
                return Outcome::Unchanged;
            }
            Ok(look) if self.guard.lock().may_write(&key, &look.reading(), Instant::now()) => {}
            Ok(_) => {
                self.held_back.notify_waiters();
                return Outcome::Unchanged;
            }
            Err(outcome) => return outcome,
        }
        self.context.throttle.wait().await;
        // Much may have changed during the wait.
        match self.look(&key).await {
            Ok(look) if !look.quota.stores(&look.due) => self.write(&key, look).await,
            Ok(_) => Outcome::Wait(Duration::ZERO),
            Err(outcome) => outcome,
        }
    }

    /// The quota as it is now, unless it must be left alone for the moment.
    async fn look(&self, key: &Key) -> Result<Look, Outcome> {
        let now = Instant::now();
        let look = {
            let ledger = self.context.store.read();
            ledger.inputs.check(now).map_err(|_| Outcome::Wait(STALE_RETRY))?;
            Look::at(&ledger, key)
        };
        let Some(look) = look else {
            self.guard.lock().forget(key);
            self.exceeded.lock().remove(key);
            self.failing.lock().remove(key);
            return Err(Outcome::Unchanged);
        };
        let turn = self.guard.lock().judge(key, &look.reading(), now);
        match turn {
            Turn::Proceed => Ok(look),
            Turn::Wait(delay) => Err(Outcome::Wait(delay)),
            Turn::StoodDown => {
                let message = format!(
                    "Something undoes every write to FederatedResourceQuota status, as a default Karmada install does, so quotaview now tries only every five minutes. Start karmada-controller-manager with {HANDOVER_FLAGS}."
                );
                tracing::warn!("{message}");
                self.context.metrics.stood_down.set(1);
                events::record(self.context, &look.quota, Note::StoodDown, &message).await;
                Err(Outcome::Wait(Duration::ZERO))
            }
        }
    }

    async fn write(&self, key: &Key, look: Look) -> Outcome {
        if !self.guard.lock().begin_write(key, look.reading(), by_value(&look.due), Instant::now())
        {
            return Outcome::Wait(Duration::ZERO);
        }
        let error = match write_status(&self.context.upstream, &look.quota, &look.due).await {
            Ok(written) => {
                self.context.store.update(|ledger, now| {
                    ledger.status_written(look.quota.stamp.version, written, now)
                });
                self.failing.lock().remove(key);
                self.tell_of_excess(&look).await;
                // The write has queued its own quota. Looking now saves waking up for that.
                self.queue.withdraw(key);
                match self.look(key).await {
                    Ok(look) if look.quota.stores(&look.due) => self.tell_of_excess(&look).await,
                    _ => self.queue.add(key),
                }
                return Outcome::Written;
            }
            Err(error) => error,
        };
        self.guard.lock().write_failed(key);
        if error.is_lost_race() {
            return Outcome::Conflict;
        }
        if self.failing.lock().insert(key.clone()) {
            let message = format!("Cannot write the status: {}", error.with_cure(QUOTAS));
            tracing::warn!(quota = %key, "{message}");
            events::record(self.context, &look.quota, Note::WriteFailed, &message).await;
        }
        Outcome::Failed
    }

    async fn tell_of_excess(&self, Look { quota, used, .. }: &Look) {
        let key = &quota.identity.key;
        let excess = used.iter().find(|(limit, used)| used.amount > quota.hard[*limit].amount);
        let (note, message) = match excess {
            Some((limit, used)) if self.exceeded.lock().insert(key.clone()) => (
                Note::Exceeded,
                format!("Usage of {limit} is {used}, above the limit of {}.", quota.hard[limit]),
            ),
            None if self.exceeded.lock().remove(key) => {
                (Note::Recovered, "Usage is within all limits again.".into())
            }
            _ => return,
        };
        events::record(self.context, quota, note, &message).await;
    }

    async fn review_guard(&self) -> Infallible {
        loop {
            let held_back = self.held_back.notified();
            if self.guard.lock().holds_back() {
                tokio::time::sleep(REVIEW_PERIOD).await;
            } else {
                tokio::time::timeout(IDLE_REVIEW_PERIOD, held_back).await.ok();
            }
            let (released, stood_down) = {
                let mut guard = self.guard.lock();
                (guard.review(Instant::now()), guard.has_stood_down())
            };
            if self.context.metrics.stood_down.set(stood_down.into()) == 1 && !stood_down {
                tracing::info!("status writes are no longer undone, so they resume");
            }
            released.iter().for_each(|key| self.queue.add(key));
        }
    }
}

/// Checks the running totals against the bindings, one namespace at a time.
async fn recount(context: &Context) -> Infallible {
    if context.recount_period.is_zero() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(context.recount_period).await;
        let namespaces: Vec<Name> =
            context.store.read().namespaces().map(|(name, _)| name.clone()).collect();
        for namespace in namespaces {
            if context.store.update(|ledger, now| ledger.recount(&namespace, now)) {
                context.metrics.recount_differences.inc();
                tracing::error!(%namespace, "a recount corrected the running totals; please report this as a bug");
            }
            tokio::task::yield_now().await;
        }
    }
}
