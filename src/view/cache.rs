//! A weighed LRU for what can be computed again.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// What moka spends on an entry, besides its key and value.
const ENTRY_OVERHEAD: usize = 400;

/// The hits and misses of all caches.
#[derive(Clone, Default)]
pub struct CacheCounters(Family<[(&'static str, &'static str); 2], Counter>);

impl CacheCounters {
    pub fn register(registry: &mut Registry) -> Self {
        let counters = Self::default();
        registry.register("cache_lookups", "Lookups by cache and result", counters.0.clone());
        counters
    }
}

pub struct Cache<K, V> {
    entries: moka::future::Cache<K, V>,
    hits: Counter,
    misses: Counter,
}

impl<K: Hash + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// A cache of at most `bytes`, by `weigh`, that keeps no entry for longer than `life`.
    pub fn new(
        name: &'static str,
        counters: &CacheCounters,
        bytes: usize,
        life: Duration,
        weigh: fn(&K, &V) -> usize,
    ) -> Self {
        let counter =
            |result| counters.0.get_or_create_owned(&[("cache", name), ("result", result)]);
        let entries = moka::future::Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(bytes as u64)
            .weigher(move |key, value| {
                (ENTRY_OVERHEAD + weigh(key, value)).try_into().unwrap_or(u32::MAX)
            })
            .time_to_live(life);
        Self { entries: entries.build(), hits: counter("hit"), misses: counter("miss") }
    }

    pub async fn get(&self, key: &K) -> Option<V> {
        let found = self.entries.get(key).await;
        (if found.is_some() { &self.hits } else { &self.misses }).inc();
        found
    }

    pub async fn insert(&self, key: K, value: V) {
        self.entries.insert(key, value).await;
        // moka evicts in batches of dozens, which with large values is far past the bound.
        self.tidy().await;
    }

    /// Computes a missing value once, however many callers wait for it. Errors aren't kept.
    pub async fn get_or_compute<E: Send + Sync + 'static>(
        &self,
        key: K,
        compute: impl Future<Output = Result<V, E>>,
    ) -> Result<V, Arc<E>> {
        if let Some(found) = self.entries.get(&key).await {
            self.hits.inc();
            return Ok(found);
        }
        // Boxed, so that the future of a hit stays small.
        let entry = Box::pin(self.entries.entry(key).or_try_insert_with(compute)).await;
        let computed = entry.as_ref().map_or(true, |entry| entry.is_fresh());
        (if computed { &self.misses } else { &self.hits }).inc();
        if computed {
            self.tidy().await;
        }
        entry.map(moka::Entry::into_value)
    }

    /// Frees what has expired or is over the bound.
    pub async fn tidy(&self) {
        self.entries.run_pending_tasks().await;
    }
}

#[cfg(test)]
#[tokio::test]
async fn past_its_bytes_it_drops_what_was_used_longest_ago() {
    const VALUE_BYTES: usize = 10_000;
    let room_for_three = 3 * (VALUE_BYTES + ENTRY_OVERHEAD);
    let counters = CacheCounters::default();
    let cache =
        Cache::new("test", &counters, room_for_three, Duration::from_secs(3600), |_, ()| {
            VALUE_BYTES
        });
    for key in 0..3 {
        cache.insert(key, ()).await;
    }
    cache.get(&0).await;
    cache.insert(3, ()).await;
    for (key, is_kept) in [(0, true), (1, false), (2, true), (3, true)] {
        assert_eq!(cache.get(&key).await.is_some(), is_kept, "{key}");
    }
}
