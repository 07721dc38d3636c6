//! Feeds the ledger.

use std::time::Duration;

use anyhow::anyhow;

use super::tasks::Tasks;
use crate::ingest::{self, Feed};
use crate::karmada::Upstream;
use crate::ledger::{Change, Freshness, Ledger};
use crate::view::Store;

pub fn start(
    tasks: &mut Tasks,
    store: &'static Store,
    upstream: &'static Upstream,
    with_budgets: bool,
) {
    let share = move |page: &mut [_]| {
        let ledger = store.read();
        page.iter_mut().for_each(|seen| ledger.share(seen));
    };
    let apply = move |change| store.update(|ledger, now| ledger.apply_bindings(change, now));
    tasks.endless("bindings", ingest::bindings().follow(upstream, share, apply));
    follow(tasks, store, upstream, ingest::quotas(), Ledger::apply_quotas);
    follow(tasks, store, upstream, ingest::clusters(), |ledger, change, _| {
        ledger.apply_clusters(change)
    });
    if with_budgets {
        store.update(|ledger, _| ledger.inputs.budgets = Some(Freshness::default()));
        follow(tasks, store, upstream, ingest::budgets(), |ledger, change, _| {
            ledger.apply_budgets(change)
        });
    }
    tasks.endless("store", store.run());
}

fn follow<T: Send + 'static>(
    tasks: &mut Tasks,
    store: &'static Store,
    upstream: &'static Upstream,
    feed: Feed<T>,
    apply: fn(&mut Ledger, Change<T>, std::time::Instant),
) {
    let name = feed.resource.plural;
    tasks.endless(
        name,
        feed.follow(
            upstream,
            |_| {},
            move |change| store.update(|ledger, now| apply(ledger, change, now)),
        ),
    );
}

/// Returns if an input has never synced and is failing after `timeout`. A slow first list is not
/// given up: a restart would only begin it again.
pub async fn failure_to_sync(store: &Store, timeout: Duration) -> anyhow::Error {
    tokio::time::sleep(timeout).await;
    while !timeout.is_zero() && !store.read().inputs.have_synced() {
        let failure = {
            let inputs = &store.read().inputs;
            [&inputs.bindings, &inputs.quotas]
                .into_iter()
                .filter(|input| input.as_of.is_none())
                .find_map(|input| input.failure.clone())
        };
        if let Some(failure) = failure {
            return anyhow!("not synced after --cache-sync-timeout ({timeout:?}): {failure}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    std::future::pending().await
}
