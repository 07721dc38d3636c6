//! The ledger as API objects: snapshots to list, a change log to watch, and an LRU beside them.

mod cache;
mod filter;
mod published;
pub mod render;
mod revision;
mod store;
#[cfg(test)]
mod tests;
mod warnings;
mod workloads;

use std::sync::Arc;

use parking_lot::RwLock;

pub use cache::{Cache, CacheCounters};
pub use filter::{Filter, SELECTABLE_FIELDS};
pub use published::{Event, Next, Published, Start, Subscription};
pub use revision::is_beyond;
pub use store::{Listener, Store};

use crate::api::{Kind, Object};
use crate::ledger::{Inputs, Key, Ledger, Touch, Unavailable};

pub type Objects<'a> = Box<dyn Iterator<Item = Arc<Object>> + Send + 'a>;

/// All objects of one kind at one revision. It never changes.
pub trait Snapshot: Send + Sync {
    fn revision(&self) -> u64;

    fn get(&self, key: &Key) -> Option<Arc<Object>>;

    /// The objects that pass `filter`, sorted, starting after the key `after`.
    fn scan<'a>(&'a self, filter: &'a Filter, after: Option<&'a Key>) -> Objects<'a>;

    /// How many objects there are in `namespace`, or in all.
    fn count(&self, namespace: Option<&str>) -> usize;

    /// Roughly how many bytes it would keep alive if everything changed.
    fn weight(&self) -> usize;
}

/// One served resource.
pub trait View: Send + Sync {
    fn kind(&self) -> &'static Kind;

    /// Whether the inputs that it depends on can be trusted.
    fn check(&self, inputs: &Inputs, now: std::time::Instant) -> Result<(), Unavailable>;

    /// Notes a change. The ledger is locked for writing meanwhile, so this does little.
    fn touch(&self, ledger: &Ledger, touch: &Touch);

    fn snapshot(&self, ledger: &RwLock<Ledger>) -> Arc<dyn Snapshot>;

    /// Its change log, if it can be watched.
    fn log(&self) -> Option<&Published>;
}
