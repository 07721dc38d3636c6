//! The one ledger of a process, and everything that follows its changes.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;

use super::published::Recipe;
use super::workloads::Workloads;
use super::{Filter, Published, Snapshot, Start, Subscription, View, render};
use crate::api::{BudgetUsageStatus, ClusterUsageStatus, QuotaUsageStatus, Status};
use crate::ledger::{Inputs, Key, Ledger, Name, Touch, Unavailable};

const TIDY_PERIOD: Duration = Duration::from_secs(2);

/// Is told of each change while the ledger is locked for writing, so it should only note a key.
pub type Listener = dyn Fn(&Ledger, &Touch) + Send + Sync;

pub struct Store {
    ledger: RwLock<Ledger>,
    views: Vec<Box<dyn View>>,
    listeners: Mutex<Vec<Weak<Listener>>>,
    updated: Notify,
}

fn cluster_scoped(name: &Name) -> Key {
    Key { namespace: Name::default(), name: name.clone() }
}

/// The served resources.
fn views() -> Vec<Box<dyn View>> {
    let quotas = Recipe {
        kind: QuotaUsageStatus::KIND,
        check: Inputs::check,
        keys: Ledger::quota_keys,
        mark: |_, touch, marked| {
            if let Touch::Quota(key) = touch {
                marked.insert(key.clone());
            }
        },
        render: render::quota_usage,
    };
    let clusters = Recipe {
        kind: ClusterUsageStatus::KIND,
        check: Inputs::check_with_clusters,
        keys: |ledger| ledger.cluster_names().iter().map(cluster_scoped).collect(),
        mark: |_, touch, marked| {
            if let Touch::Cluster(name) = touch {
                marked.insert(cluster_scoped(name));
            }
        },
        render: render::cluster_usage,
    };
    let budgets = Recipe {
        kind: BudgetUsageStatus::KIND,
        check: Inputs::check_with_budgets,
        keys: |ledger| ledger.budgets().keys().map(cluster_scoped).collect(),
        mark: |ledger, touch, marked| match touch {
            Touch::Budget(name) => marked.extend([cluster_scoped(name)]),
            Touch::Namespace(name) => {
                marked.extend(ledger.grants_to(name).map(|(budget, _)| budget.identity.key.clone()))
            }
            _ => {}
        },
        render: render::budget_usage,
    };
    let [quotas, clusters, budgets] =
        [quotas, clusters, budgets].map(|recipe| Box::new(Published::new(recipe)));
    vec![quotas, Box::new(Workloads::new()), clusters, budgets]
}

impl Default for Store {
    fn default() -> Self {
        Self {
            ledger: RwLock::default(),
            views: views(),
            listeners: Mutex::default(),
            updated: Notify::new(),
        }
    }
}

impl Store {
    /// Don't take a snapshot or update while holding this.
    pub fn read(&self) -> RwLockReadGuard<'_, Ledger> {
        self.ledger.read()
    }

    /// Changes the ledger. No reader sees it before every view knows what to render again.
    pub fn update<R>(&self, change: impl FnOnce(&mut Ledger, Instant) -> R) -> R {
        let mut ledger = self.ledger.write();
        let result = change(&mut ledger, Instant::now());
        let touched = ledger.take_touched();
        if !touched.is_empty() {
            let listeners: Vec<_> =
                self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
            for touch in &touched {
                self.views.iter().for_each(|view| view.touch(&ledger, touch));
                listeners.iter().for_each(|listener| listener(&ledger, touch));
            }
        }
        self.updated.notify_waiters();
        result
    }

    /// Returns once the ledger is as `holds` wants it.
    pub async fn until(&self, holds: impl Fn(&Ledger) -> bool) {
        loop {
            let updated = self.updated.notified();
            if holds(&self.read()) {
                return;
            }
            updated.await;
        }
    }

    /// Calls `listener` for as long as the caller keeps it.
    pub fn listen(&self, listener: &Arc<Listener>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    pub fn views(&self) -> impl Iterator<Item = &dyn View> {
        self.views.iter().map(|view| &**view)
    }

    pub fn view(&self, plural: &str) -> Option<&dyn View> {
        self.views().find(|view| view.kind().plural == plural)
    }

    pub fn check(&self, view: &dyn View) -> Result<(), Unavailable> {
        view.check(&self.ledger.read().inputs, Instant::now())
    }

    /// The view as it is now. Call [`Store::check`] first to know whether that is the truth.
    pub fn snapshot(&self, view: &dyn View) -> Arc<dyn Snapshot> {
        view.snapshot(&self.ledger)
    }

    /// Starts a watch, and returns it with the current snapshot. `None` if it can't resume from `start`.
    pub fn subscribe<'a>(
        &self,
        view: &'a dyn View,
        filter: &Filter,
        start: Start,
    ) -> Option<(Subscription<'a>, Arc<dyn Snapshot>)> {
        view.log()?.subscribe(&self.ledger, filter, start)
    }

    /// Feeds watchers, trims logs, and ends the watches of stale views.
    pub async fn run(&self) -> Infallible {
        let feeds =
            self.views().filter_map(View::log).map(|log| Box::pin(log.feed_watchers(&self.ledger)));
        let tidy = async {
            loop {
                tokio::time::sleep(TIDY_PERIOD).await;
                for log in self.views().filter_map(View::log) {
                    log.tidy(&self.ledger, Instant::now());
                    if self.check(log).is_err() {
                        log.end_watches();
                    }
                }
            }
        };
        tokio::select! {
            (never, ..) = select_all(feeds) => never,
            never = tidy => never,
        }
    }
}
