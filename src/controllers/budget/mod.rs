//! Shares each QuotaBudget out as one FederatedResourceQuota per member namespace.

mod allocation;
mod members;
mod plan;
mod refusals;
#[cfg(test)]
mod tests;
mod writes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::members::NamespacePattern;
use self::members::{Namespaces, is_eligible, selects, stamped_quota};
use self::plan::{CONFLICT_REASON, Plan, QuotaWrite, is_stamped, plan, shares};
use self::refusals::Refusals;
use super::Context;
use super::queue::{Outcome, Queue};
use crate::api::STAMPED_QUOTA;
use crate::ingest;
use crate::karmada::{BUDGETS, QUOTAS, Resource, UpstreamError};
use crate::ledger::{
    Budget, Change, Freshness, GrantState, Identity, Key, Ledger, Name, Touch, in_formats_of,
    mirror,
};
use crate::view::Listener;

/// After this many writes the plan is made again, so that a repair doesn't wait for a long rollout.
const BATCH: usize = 50;
const CACHE_PATIENCE: Duration = Duration::from_secs(2);

struct BudgetController {
    context: &'static Context,
    queue: Queue<Name>,
    /// Locked after the ledger.
    namespaces: Mutex<(Namespaces, Freshness)>,
    refusals: Mutex<Refusals>,
}

pub async fn run(context: &'static Context) -> Infallible {
    let controller = Arc::new(BudgetController {
        context,
        queue: Queue::new(),
        namespaces: Mutex::default(),
        refusals: Mutex::default(),
    });
    let listening = controller.clone();
    let listener: Arc<Listener> = Arc::new(move |ledger, touch| listening.notice(ledger, touch));
    context.store.listen(&listener);
    {
        let ledger = context.store.read();
        let owners = ledger.quotas().filter_map(|quota| Some(&quota.owner.as_ref()?.0));
        ledger.budgets().keys().chain(owners).for_each(|name| controller.queue.add(name));
    }
    let work = controller.queue.work("budget", context.backoff, &context.metrics.queues, |name| {
        controller.reconcile(name)
    });
    tokio::select! {
        never = work => never,
        never = ingest::namespaces().follow(&context.upstream, |_| {}, |change| controller.namespaces_changed(change)) => never,
    }
}

impl BudgetController {
    fn notice(&self, ledger: &Ledger, touch: &Touch) {
        match touch {
            Touch::Budget(name) => {
                // It may have let go of a namespace that another budget waits for.
                let waits = |budget: &&Arc<Budget>| {
                    budget.conditions.iter().any(|condition| condition.reason == CONFLICT_REASON)
                };
                let waiting =
                    ledger.budgets().values().filter(waits).map(|budget| &budget.identity.key.name);
                waiting.chain([name]).for_each(|name| self.queue.add(name));
            }
            Touch::Quota(Key { namespace, name }) if **name == *STAMPED_QUOTA => {
                let quota = stamped_quota(ledger, namespace);
                let mut owner = quota.and_then(|quota| Some(&quota.owner.as_ref()?.0));
                for (budget, _) in ledger.grants_to(namespace) {
                    owner = owner.filter(|owner| **owner != budget.identity.key.name);
                    if !is_in_order(ledger, budget, namespace) {
                        self.queue.add(&budget.identity.key.name);
                    }
                }
                owner.into_iter().for_each(|owner| self.queue.add(owner));
            }
            _ => {}
        }
    }

    fn namespaces_changed(&self, change: Change<Identity>) {
        let is_eligible =
            |namespace: &Identity| is_eligible(namespace, &self.context.skipped_namespaces);
        let change = match change {
            Change::Listed(listed) => {
                Change::Listed(listed.into_iter().filter(is_eligible).collect())
            }
            Change::Applied(namespace) if !is_eligible(&namespace) => Change::Deleted(namespace),
            other => other,
        };
        let ledger = self.context.store.read();
        let (namespaces, freshness) = &mut *self.namespaces.lock();
        freshness.note(&change);
        for (name, old) in mirror(namespaces, change, |namespace| &namespace.key.name) {
            let versions = || old.iter().chain(namespaces.get(&name));
            let affected = ledger
                .budgets()
                .iter()
                .filter(|(_, budget)| versions().any(|namespace| selects(budget, namespace)));
            affected.for_each(|(name, _)| self.queue.add(name));
        }
    }

    fn plan(&self, name: &Name) -> Option<(Plan, Option<Arc<Budget>>)> {
        let (ledger, now) = (self.context.store.read(), Instant::now());
        let (namespaces, freshness) = &*self.namespaces.lock();
        (freshness.is_fresh(now) && ledger.inputs.check_with_budgets(now).is_ok()).then(|| {
            let plan =
                plan(&ledger, namespaces, name, k8s_openapi::jiff::Timestamp::now().as_second());
            (plan, ledger.budgets().get(name).cloned())
        })
    }

    async fn reconcile(&self, name: Name) -> Outcome {
        let mut outcome = Outcome::Unchanged;
        loop {
            let Some((plan, budget)) = self.plan(&name) else {
                return Outcome::Wait(Duration::from_millis(500));
            };
            let mut pauses = Vec::new();
            let mut next_batch = |writes: Vec<QuotaWrite>| -> Vec<_> {
                let (refusals, now) = (self.refusals.lock(), Instant::now());
                let is_due = |write: &QuotaWrite| {
                    let pause = refusals.pause(write.namespace(), now);
                    pauses.extend(pause);
                    pause.is_none()
                };
                writes.into_iter().filter(is_due).take(BATCH).collect()
            };
            let (lowerings, stamps) = (next_batch(plan.lowerings), next_batch(plan.stamps));
            let step = match (plan.record, &budget) {
                _ if !lowerings.is_empty() => {
                    self.write_quotas(&name, budget.as_deref(), lowerings).await
                }
                (Some(next), Some(budget)) if plan.moves_shares || stamps.is_empty() => {
                    self.record(budget, &next).await
                }
                _ if !stamps.is_empty() => {
                    self.write_quotas(&name, budget.as_deref(), stamps).await
                }
                _ => return pauses.into_iter().min().map_or(outcome, Outcome::PartlyFailed),
            };
            match step {
                Ok(()) => outcome = Outcome::Written,
                Err(stopped) => return stopped,
            }
        }
    }

    async fn write_quotas(
        &self,
        name: &Name,
        budget: Option<&Budget>,
        batch: Vec<QuotaWrite>,
    ) -> Result<(), Outcome> {
        // Our copy may be behind what the last leader recorded.
        let feed = ingest::budgets().within(Key::new("", name));
        let stored = feed
            .fetch(&self.context.upstream)
            .await
            .map_err(|error| stopped_by(&error, BUDGETS))?;
        if stored.map(|stored| stored.version) != budget.map(|budget| budget.version) {
            return Err(Outcome::Conflict);
        }
        let mut last_written = None;
        for write in batch {
            self.context.throttle.wait().await;
            match writes::send(&self.context.upstream, budget, &write).await {
                Ok(()) => {
                    self.refusals.lock().clear(write.namespace());
                    last_written = Some(write);
                }
                Err(error) if stopped_by(&error, QUOTAS) == Outcome::Conflict => {
                    return Err(Outcome::Conflict);
                }
                Err(_) => self.refusals.lock().note(
                    write.namespace(),
                    self.context.backoff,
                    Instant::now(),
                ),
            }
        }
        // Changes arrive in order, so once the last has, all have.
        self.seen(|ledger| {
            last_written.as_ref().is_none_or(|write| {
                match (write, stamped_quota(ledger, write.namespace())) {
                    (QuotaWrite::Create { .. }, now) => now.is_some(),
                    (QuotaWrite::Restamp { quota, .. } | QuotaWrite::Delete(quota), now) => {
                        now != Some(quota)
                    }
                }
            })
        })
        .await
    }

    async fn record(&self, budget: &Budget, next: &Budget) -> Result<(), Outcome> {
        let (upstream, name) = (&self.context.upstream, &budget.identity.key.name);
        let mut has_waited = false;
        for (namespace, grant) in &budget.grants {
            let kept =
                next.grants.get(namespace).map(|next| next.granted.clone()).unwrap_or_default();
            if grant.granted.excess_over(&kept).is_empty() {
                continue;
            }
            // A share is released on the API server's word that its quota is lowered, not on our copy's.
            let feed = ingest::quotas().within(Key::new(namespace, STAMPED_QUOTA));
            let stored = feed.fetch(upstream).await.map_err(|error| stopped_by(&error, QUOTAS))?;
            has_waited = true;
            let ledger = self.context.store.read();
            if stored.as_ref().map(|quota| &quota.hard)
                != stamped_quota(&ledger, namespace).map(|quota| &quota.hard)
            {
                return Err(Outcome::Conflict);
            }
        }
        // Our copy may have caught up since the plan, and that is all that was compared.
        let planned_now = || self.plan(name).and_then(|(plan, _)| plan.record);
        if has_waited && planned_now().is_none_or(|now| !shares(&now).eq(shares(next))) {
            return Err(Outcome::Conflict);
        }
        self.context.throttle.wait().await;
        writes::record(upstream, next).await.map_err(|error| stopped_by(&error, BUDGETS))?;
        self.seen(|ledger| {
            ledger.budgets().get(name).is_none_or(|now| now.version != budget.version)
        })
        .await
    }

    /// Waits for our own write to reach the ledger, so that the next plan doesn't repeat it. A late
    /// event is no failure, and must not make the budget back off.
    async fn seen(&self, has_arrived: impl Fn(&Ledger) -> bool) -> Result<(), Outcome> {
        tokio::time::timeout(CACHE_PATIENCE, self.context.store.until(has_arrived))
            .await
            .map_err(|_| Outcome::Conflict)
    }
}

/// Whether a member's quota and usage are as its row expects. Most binding events end here.
fn is_in_order(ledger: &Ledger, budget: &Budget, namespace: &Name) -> bool {
    let check = || {
        let (terms, grant) = (budget.terms.as_ref().ok()?, budget.grants.get(namespace)?);
        let (quota, used) =
            (stamped_quota(ledger, namespace)?, &ledger.namespace(namespace)?.totals.used);
        Some(match grant.state {
            GrantState::Conflict => quota.owner != Some(members::as_owner(budget)),
            _ => {
                grant.quota_uid == Some(quota.identity.uid)
                    && is_stamped(quota, budget, &in_formats_of(&terms.hard, &grant.granted))
                    && terms.hard.keys().all(|key| used.get(key) <= grant.granted.get(key))
            }
        })
    };
    check().unwrap_or(false)
}

/// Logs a failure that isn't just a lost race.
fn stopped_by(error: &UpstreamError, resource: Resource) -> Outcome {
    if error.is_lost_race() {
        return Outcome::Conflict;
    }
    tracing::warn!("a budget cannot be applied: {}", error.with_cure(resource));
    Outcome::Failed
}
