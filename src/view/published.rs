//! A view that can be watched: its rendered objects, and a log of their changes.
//!
//! An upstream event only marks keys. They are rendered when someone reads or watches, so a view
//! that nobody looks at costs next to nothing.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use imbl::OrdMap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::{Notify, mpsc};

use super::revision::{Revisions, same_issuer};
use super::{Filter, Objects, Snapshot, View};
use crate::api::{Kind, Object};
use crate::ledger::{Inputs, Key, Ledger, Touch, Unavailable};

const LOG_LIFE: Duration = Duration::from_secs(5 * 60);
const LOG_BYTES: usize = 8 << 20;
const EVENT_BYTES: usize = 256;
/// No watcher can be further behind than the whole log.
const LONGEST_BACKLOG: usize = LOG_BYTES / EVENT_BYTES;
/// A cluster's view has a row for each namespace, so rendering it on every change would make the
/// cost of an event grow with the fleet.
const REST_PER_WORK: u32 = 9;

/// All that tells one watchable view from another.
pub(super) struct Recipe {
    pub kind: &'static Kind,
    pub check: fn(&Inputs, Instant) -> Result<(), Unavailable>,
    pub keys: fn(&Ledger) -> Vec<Key>,
    /// Marks the keys that a touch may have changed.
    pub mark: fn(&Ledger, &Touch, &mut BTreeSet<Key>),
    pub render: fn(&Ledger, &Key) -> Option<Object>,
}

/// One change of one object.
#[derive(Debug)]
pub struct Event {
    pub revision: u64,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
    at: Instant,
}

impl Event {
    /// The new object is counted by the view, or by the event that replaces it.
    fn weight(&self) -> usize {
        EVENT_BYTES + self.old.as_ref().map_or(0, |old| old.weight())
    }

    fn namespace(&self) -> &str {
        self.new.iter().chain(&self.old).next().map_or("", |object| &object.identity.key.namespace)
    }
}

pub struct Published {
    recipe: Recipe,
    /// Locked before the ledger.
    state: Mutex<State>,
    /// The keys to render again; `None` until the first read. Locked after the ledger.
    marked: Mutex<Option<BTreeSet<Key>>>,
    changed: Notify,
}

struct State {
    revisions: Revisions,
    current: Arc<Rendered>,
    log: VecDeque<Arc<Event>>,
    log_bytes: usize,
    /// The oldest revision that a watch can resume from.
    floor: u64,
    /// By the namespace that they watch, which is empty for all. They hold events weakly, so a slow
    /// reader keeps nothing alive.
    watchers: HashMap<String, HashMap<u64, mpsc::Sender<Weak<Event>>>>,
    next_watcher: u64,
}

#[derive(Clone, Default)]
struct Rendered {
    objects: OrdMap<Key, Arc<Object>>,
    revision: u64,
    weight: usize,
}

impl Published {
    pub(super) fn new(recipe: Recipe) -> Self {
        let state = State {
            revisions: Revisions::new(),
            current: Arc::default(),
            log: VecDeque::new(),
            log_bytes: 0,
            floor: 0,
            watchers: HashMap::new(),
            next_watcher: 0,
        };
        Self { recipe, state: Mutex::new(state), marked: Mutex::new(None), changed: Notify::new() }
    }

    /// Renders what is marked, and returns the state, now up to date with the ledger.
    fn refreshed(&self, ledger: &RwLock<Ledger>) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let ledger = ledger.read();
        let marked = self.marked.lock().replace(BTreeSet::new());
        let is_first_read = marked.is_none();
        let keys = marked.map_or_else(|| (self.recipe.keys)(&ledger), Vec::from_iter);
        let now = Instant::now();
        for key in keys {
            state.replace(&key, (self.recipe.render)(&ledger, &key), now);
        }
        if is_first_read {
            state.log.clear();
            state.log_bytes = 0;
            state.floor = state.revisions.latest();
            Arc::make_mut(&mut state.current).revision = state.floor;
        }
        state
    }

    /// Sends a change to the watchers at once, and merges those that follow it closely.
    pub(super) async fn feed_watchers(&self, ledger: &RwLock<Ledger>) -> std::convert::Infallible {
        loop {
            self.changed.notified().await;
            if !self.state.lock().watchers.is_empty() {
                let started = Instant::now();
                drop(self.refreshed(ledger));
                tokio::time::sleep(started.elapsed() * REST_PER_WORK).await;
            }
        }
    }

    /// Trims the log, and keeps the marks of deleted objects from piling up while nobody reads.
    pub(super) fn tidy(&self, ledger: &RwLock<Ledger>, now: Instant) {
        let marked = self.marked.lock().as_ref().map_or(0, BTreeSet::len);
        let piled_up = marked > 2 * self.state.lock().current.objects.len();
        let mut state = if piled_up { self.refreshed(ledger) } else { self.state.lock() };
        state.trim(now);
    }

    pub(super) fn end_watches(&self) {
        self.state.lock().watchers.clear();
    }

    /// Starts a watch, and returns it with the snapshot that is current. `None` if `start` is not a
    /// place in this log.
    pub(super) fn subscribe(
        &self,
        ledger: &RwLock<Ledger>,
        filter: &Filter,
        start: Start,
    ) -> Option<(Subscription<'_>, Arc<dyn Snapshot>)> {
        let mut state = self.refreshed(ledger);
        let namespace = filter.only_namespace().unwrap_or_default().to_owned();
        let (sender, events) = mpsc::channel(LONGEST_BACKLOG);
        if let Start::After(revision) = start {
            let head = state.current.revision;
            if !same_issuer(revision, head) || !(state.floor..=head).contains(&revision) {
                return None;
            }
            let missed =
                state.log.range(state.log.partition_point(|event| event.revision <= revision)..);
            for event in
                missed.filter(|event| namespace.is_empty() || event.namespace() == namespace)
            {
                sender.try_send(Arc::downgrade(event)).ok()?;
            }
        }
        state.next_watcher += 1;
        let id = state.next_watcher;
        state.watchers.entry(namespace.clone()).or_default().insert(id, sender);
        Some((Subscription { view: self, namespace, id, events }, state.current.clone()))
    }
}

impl State {
    fn replace(&mut self, key: &Key, new: Option<Object>, now: Instant) {
        let old = self.current.objects.get(key).cloned();
        match (&old, new) {
            (None, None) => {}
            (Some(old), Some(new)) if old.has_same_content(&new) => {}
            (Some(known), Some(new)) if known.identity.uid != new.identity.uid => {
                self.publish(key, old, None, now);
                self.publish(key, None, Some(new), now);
            }
            (_, new) => self.publish(key, old, new, now),
        }
    }

    fn publish(&mut self, key: &Key, old: Option<Arc<Object>>, new: Option<Object>, now: Instant) {
        let revision = self.revisions.advance();
        let new = new.map(|mut object| {
            object.revision = revision;
            Arc::new(object)
        });
        let current = Arc::make_mut(&mut self.current);
        current.revision = revision;
        current.weight += new.as_ref().map_or(0, |new| new.weight());
        current.weight -= old.as_ref().map_or(0, |old| old.weight());
        match &new {
            Some(new) => current.objects.insert(key.clone(), new.clone()),
            None => current.objects.remove(key),
        };

        let event = Arc::new(Event { revision, old, new, at: now });
        let own_namespace = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
        for audience in own_namespace.into_iter().chain([""]) {
            if let Some(watchers) = self.watchers.get_mut(audience) {
                // One that can't take the event is closed, never skipped.
                watchers.retain(|_, watcher| watcher.try_send(Arc::downgrade(&event)).is_ok());
            }
        }
        self.log_bytes += event.weight();
        self.log.push_back(event);
        self.trim(now);
    }

    fn trim(&mut self, now: Instant) {
        while let Some(event) =
            self.log.pop_front_if(|event| self.log_bytes > LOG_BYTES || event.at + LOG_LIFE < now)
        {
            self.log_bytes -= event.weight();
            self.floor = event.revision;
        }
    }
}

impl View for Published {
    fn kind(&self) -> &'static Kind {
        self.recipe.kind
    }

    fn check(&self, inputs: &Inputs, now: Instant) -> Result<(), Unavailable> {
        (self.recipe.check)(inputs, now)
    }

    fn touch(&self, ledger: &Ledger, touch: &Touch) {
        if let Some(marked) = &mut *self.marked.lock() {
            let before = marked.len();
            (self.recipe.mark)(ledger, touch, marked);
            if marked.len() > before {
                self.changed.notify_one();
            }
        }
    }

    fn snapshot(&self, ledger: &RwLock<Ledger>) -> Arc<dyn Snapshot> {
        self.refreshed(ledger).current.clone()
    }

    fn log(&self) -> Option<&Published> {
        Some(self)
    }
}

impl Snapshot for Rendered {
    fn revision(&self) -> u64 {
        self.revision
    }

    fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.objects.get(key).cloned()
    }

    fn scan<'a>(&'a self, filter: &'a Filter, after: Option<&'a Key>) -> Objects<'a> {
        let only = filter.only_namespace();
        let first = Key::new(only.unwrap_or_default(), "");
        let start =
            after.filter(|after| **after >= first).map_or(Bound::Included(&first), Bound::Excluded);
        let objects = self.objects.range::<_, Key>((start, Bound::Unbounded));
        let objects =
            objects.take_while(move |(key, _)| only.is_none_or(|only| *only == *key.namespace));
        Box::new(objects.map(|(_, object)| object).filter(|object| filter.admits(object)).cloned())
    }

    fn count(&self, namespace: Option<&str>) -> usize {
        let filter = Filter { namespace: namespace.map(str::to_owned), ..Filter::default() };
        if namespace.is_some() { self.scan(&filter, None).count() } else { self.objects.len() }
    }

    fn weight(&self) -> usize {
        self.weight
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Start {
    Now,
    After(u64),
}

pub enum Next {
    Event(Arc<Event>),
    /// The reader is so far behind that its next event has left the log.
    Expired,
    /// The watch was closed. The reader may resume from the last event.
    Closed,
}

/// The changes of one namespace, or of all, in order and without gaps.
pub struct Subscription<'a> {
    view: &'a Published,
    namespace: String,
    id: u64,
    events: mpsc::Receiver<Weak<Event>>,
}

impl Subscription<'_> {
    pub async fn next(&mut self) -> Next {
        match self.events.recv().await {
            Some(event) => event.upgrade().map_or(Next::Expired, Next::Event),
            None => Next::Closed,
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.events.is_empty()
    }

    /// The newest revision, if the reader has had every event up to it.
    pub fn caught_up_to(&self) -> Option<u64> {
        let state = self.view.state.lock();
        (self.events.is_empty() && !self.events.is_closed()).then_some(state.current.revision)
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let watchers = &mut self.view.state.lock().watchers;
        if let Some(neighbours) = watchers.get_mut(&self.namespace) {
            neighbours.remove(&self.id);
            if neighbours.is_empty() {
                watchers.remove(&self.namespace);
            }
        }
    }
}
