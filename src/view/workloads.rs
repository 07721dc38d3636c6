//! WorkloadUsages are too many to keep, so each is rendered when it is read.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::render::{workload_state, workload_usage};
use super::revision::Revisions;
use super::{Filter, Objects, Published, Snapshot, View};
use crate::api::{Kind, Object, Status, WorkloadState, WorkloadUsageStatus};
use crate::ledger::{Binding, Bindings, Fleet, Inputs, Key, Ledger, Touch, Unavailable};
use crate::selector::Labels;

pub(super) struct Workloads {
    /// The revisions, and whether the ledger has moved on since the latest.
    clock: Mutex<(Revisions, bool)>,
}

impl Workloads {
    pub fn new() -> Self {
        Self { clock: Mutex::new((Revisions::new(), false)) }
    }
}

impl View for Workloads {
    fn kind(&self) -> &'static Kind {
        WorkloadUsageStatus::KIND
    }

    fn check(&self, inputs: &Inputs, now: Instant) -> Result<(), Unavailable> {
        inputs.check(now)
    }

    fn touch(&self, _: &Ledger, touch: &Touch) {
        if let Touch::Namespace(_) = touch {
            self.clock.lock().1 = true;
        }
    }

    fn snapshot(&self, ledger: &RwLock<Ledger>) -> Arc<dyn Snapshot> {
        let ledger = ledger.read();
        let (revisions, moved_on) = &mut *self.clock.lock();
        let revision =
            if std::mem::take(moved_on) { revisions.advance() } else { revisions.latest() };
        Arc::new(FleetSnapshot { fleet: ledger.fleet().clone(), revision })
    }

    fn log(&self) -> Option<&Published> {
        None
    }
}

struct FleetSnapshot {
    fleet: Fleet,
    revision: u64,
}

impl FleetSnapshot {
    fn render(&self, binding: &Binding, neighbours: &Bindings) -> Arc<Object> {
        let mut object = workload_usage(binding, neighbours);
        object.revision = self.revision;
        Arc::new(object)
    }
}

impl Snapshot for FleetSnapshot {
    fn revision(&self) -> u64 {
        self.revision
    }

    fn get(&self, key: &Key) -> Option<Arc<Object>> {
        let bindings = self.fleet.get(&key.namespace)?;
        Some(self.render(bindings.workloads.get(&key.name)?, bindings))
    }

    fn scan<'a>(&'a self, filter: &'a Filter, after: Option<&'a Key>) -> Objects<'a> {
        static NO_LABELS: Labels = Labels::new();
        let only_namespace = filter.only_namespace();
        let only_name = filter.fields.pinned("metadata.name");
        let only_blocked =
            filter.fields.pinned("status.state") == Some(WorkloadState::Blocked.into());

        let first = only_namespace.max(after.map(|after| &*after.namespace)).unwrap_or_default();
        let namespaces = self.fleet.range::<_, str>((Bound::Included(first), Bound::Unbounded));
        let namespaces = namespaces
            .take_while(move |(name, _)| only_namespace.is_none_or(|only| *only == ***name));
        Box::new(namespaces.flat_map(move |(namespace, bindings)| {
            let after =
                after.filter(|after| after.namespace == *namespace).map(|after| &*after.name);
            let start = match (after, only_name) {
                (Some(after), _) => Bound::Excluded(after),
                (None, name) => Bound::Included(name.unwrap_or_default()),
            };
            let candidates = if only_blocked { &bindings.blocked } else { &bindings.workloads };
            candidates
                .starting_at(start)
                .take_while(move |binding| only_name.is_none_or(|only| *binding.name <= *only))
                .filter(move |binding| {
                    filter.admits_parts(
                        namespace,
                        &binding.name,
                        workload_state(binding).into(),
                        &NO_LABELS,
                    )
                })
                .map(move |binding| self.render(binding, bindings))
        }))
    }

    fn count(&self, namespace: Option<&str>) -> usize {
        match namespace {
            Some(namespace) => {
                self.fleet.get(namespace).map_or(0, |bindings| bindings.workloads.len())
            }
            None => self.fleet.values().map(|bindings| bindings.workloads.len()).sum(),
        }
    }

    fn weight(&self) -> usize {
        const BYTES_PER_BINDING: usize = 300;
        self.count(None) * BYTES_PER_BINDING
    }
}
