//! A queue of keys to reconcile. Each key is merged, paced and backed off on its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// At most ten writes a second for one key.
const PACE: Duration = Duration::from_millis(100);
const WORKERS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub base: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after so many failures in a row.
    pub(super) fn after(self, failures: u32) -> Duration {
        self.base.saturating_mul(2_u32.saturating_pow(failures - 1)).min(self.longest).max(PACE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Unchanged,
    Written,
    /// Someone else wrote first.
    Conflict,
    Failed,
    /// A part failed, and backs off by itself. Look again after this long, or at the next change.
    PartlyFailed(Duration),
    /// Nothing can be done yet. Look again after this long, or at the next change.
    Wait(Duration),
}

#[derive(Clone)]
pub struct QueueMetrics {
    results: Family<[(&'static str, &'static str); 2], Counter>,
    durations: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl QueueMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            results: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 8))
            }),
        };
        registry.register(
            "reconciles",
            "Reconciles by controller and result",
            metrics.results.clone(),
        );
        registry.register(
            "reconcile_duration_seconds",
            "Time taken by reconciles that write",
            metrics.durations.clone(),
        );
        metrics
    }

    fn record(&self, controller: &'static str, outcome: Outcome, duration: Duration) {
        let result = match outcome {
            Outcome::Unchanged | Outcome::Wait(_) => "unchanged",
            Outcome::Written => "written",
            Outcome::Conflict => "conflict",
            Outcome::Failed | Outcome::PartlyFailed(_) => "failed",
        };
        self.results.get_or_create(&[("controller", controller), ("result", result)]).inc();
        if result != "unchanged" {
            self.durations
                .get_or_create(&[("controller", controller)])
                .observe(duration.as_secs_f64());
        }
    }
}

struct Entry {
    /// When it is to run next. Set while it runs, it means that it must run again.
    due: Option<Instant>,
    running: bool,
    not_before: Instant,
    failures: u32,
}

struct Schedule<K> {
    entries: BTreeMap<K, Entry>,
    /// The keys that wait, longest due first, so that none starves.
    waiting: BTreeSet<(Instant, K)>,
    /// The keys that have an entry only for their pace, and until when.
    resting: VecDeque<(Instant, K)>,
}

pub struct Queue<K> {
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
}

impl<K: Ord + Clone> Queue<K> {
    pub fn new() -> Self {
        let schedule = Schedule {
            entries: BTreeMap::new(),
            waiting: BTreeSet::new(),
            resting: VecDeque::new(),
        };
        Self { schedule: Mutex::new(schedule), changed: Notify::new() }
    }

    pub fn add(&self, key: &K) {
        let now = Instant::now();
        let Schedule { entries, waiting, .. } = &mut *self.schedule.lock();
        let entry = entries.entry(key.clone()).or_insert(Entry {
            due: None,
            running: false,
            not_before: now,
            failures: 0,
        });
        let due = now.max(entry.not_before);
        if entry.due.is_some_and(|known| known <= due) {
            return;
        }
        let later = entry.due.replace(due);
        if !entry.running {
            if let Some(later) = later {
                waiting.remove(&(later, key.clone()));
            }
            waiting.insert((due, key.clone()));
            self.changed.notify_waiters();
        }
    }

    /// Forgets that a running key was added again. Its reconcile must then look once more itself.
    pub fn withdraw(&self, key: &K) {
        if let Some(entry) = self.schedule.lock().entries.get_mut(key).filter(|entry| entry.running)
        {
            entry.due = None;
        }
    }

    /// Reconciles keys as they come due, several at once but never one key twice at once.
    pub async fn work<F: Future<Output = Outcome>>(
        &self,
        controller: &'static str,
        backoff: Backoff,
        metrics: &QueueMetrics,
        reconcile: impl Fn(K) -> F,
    ) -> Infallible {
        let worker = || async {
            loop {
                let key = self.next().await;
                let started = Instant::now();
                let outcome = reconcile(key.clone()).await;
                metrics.record(controller, outcome, started.elapsed());
                self.finish(key, outcome, backoff);
                tokio::task::coop::consume_budget().await;
            }
        };
        select_all((0..WORKERS).map(|_| Box::pin(worker()))).await.0
    }

    async fn next(&self) -> K {
        loop {
            let changed = self.changed.notified();
            match self.take_due() {
                Ok(key) => return key,
                Err(Some(due)) => {
                    tokio::select! { () = changed => {}, () = sleep_until(due) => {} }
                }
                Err(None) => changed.await,
            }
        }
    }

    /// The key that is due, or else when the next one is.
    fn take_due(&self) -> Result<K, Option<Instant>> {
        let Schedule { entries, waiting, .. } = &mut *self.schedule.lock();
        match waiting.first().map(|(due, _)| *due) {
            Some(due) if due <= Instant::now() => {}
            later => return Err(later),
        }
        let (_, key) = waiting.pop_first().ok_or(None)?;
        entries.entry(key.clone()).and_modify(|entry| (entry.due, entry.running) = (None, true));
        Ok(key)
    }

    fn finish(&self, key: K, outcome: Outcome, backoff: Backoff) {
        let now = Instant::now();
        let Schedule { entries, waiting, resting } = &mut *self.schedule.lock();
        while let Some((until, rested)) = resting.pop_front_if(|(until, _)| *until <= now) {
            let is_idle = |entry: &Entry| entry.due.is_none() && !entry.running;
            if entries.get(&rested).is_some_and(|entry| is_idle(entry) && entry.not_before == until)
            {
                entries.remove(&rested);
            }
        }
        let Some(mut entry) = entries.remove(&key) else {
            return;
        };
        entry.failures = if outcome == Outcome::Failed { entry.failures + 1 } else { 0 };
        let pause = match outcome {
            Outcome::Unchanged | Outcome::Wait(_) => Duration::ZERO,
            Outcome::Written | Outcome::Conflict | Outcome::PartlyFailed(_) => PACE,
            Outcome::Failed => backoff.after(entry.failures),
        };
        let due = match (outcome, entry.due) {
            (Outcome::Unchanged, None) => return,
            (Outcome::Written, None) => None,
            (Outcome::Wait(delay) | Outcome::PartlyFailed(delay), None) => Some(now + delay),
            _ => Some(now + pause),
        };
        entries
            .insert(key.clone(), Entry { due, running: false, not_before: now + pause, ..entry });
        if let Some(due) = due {
            waiting.insert((due, key));
            self.changed.notify_waiters();
        } else {
            resting.push_back((now + pause, key));
        }
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_busy_key_is_paced_a_failing_one_backs_off_and_neither_delays_a_third() {
    let (queue, start, runs) = (Queue::new(), Instant::now(), Mutex::new(Vec::new()));
    let backoff = Backoff { base: Duration::from_millis(100), longest: Duration::from_secs(1) };
    let metrics = QueueMetrics::register(&mut Registry::default());
    let work = queue.work("test", backoff, &metrics, |key| {
        runs.lock().push((key, start.elapsed().as_millis()));
        std::future::ready(match key {
            "busy" => Outcome::Written,
            "failing" => Outcome::Failed,
            _ => Outcome::Unchanged,
        })
    });
    let changes = async {
        for step in 0..95 {
            ["busy", "failing", "calm"][..if step == 33 { 3 } else { 2 }]
                .iter()
                .for_each(|key| queue.add(key));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! { _ = work => {}, () = changes => {} }
    let times = |wanted| {
        Vec::from_iter(runs.lock().iter().filter(|(key, _)| *key == wanted).map(|(_, time)| *time))
    };
    assert_eq!(times("busy"), Vec::from_iter((0..1000).step_by(100)));
    assert_eq!(times("failing"), [0, 100, 300, 700]);
    assert_eq!(times("calm"), [330]);
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_written_key_keeps_its_pace_without_running_again_and_is_then_forgotten() {
    let (queue, start, runs) = (Queue::new(), Instant::now(), Mutex::new(Vec::new()));
    let backoff = Backoff { base: PACE, longest: PACE };
    let metrics = QueueMetrics::register(&mut Registry::default());
    let work = queue.work("test", backoff, &metrics, |key| {
        runs.lock().push((key, start.elapsed().as_millis()));
        queue.add(&key);
        queue.withdraw(&key);
        std::future::ready(Outcome::Written)
    });
    let changes = async {
        for (key, pause) in [("first", 30), ("first", 970), ("second", 10)] {
            queue.add(&key);
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    };
    tokio::select! { _ = work => {}, () = changes => {} }
    assert_eq!(*runs.lock(), [("first", 0), ("first", 100), ("second", 1000)]);
    assert_eq!(Vec::from_iter(queue.schedule.lock().entries.keys().copied()), ["second"]);
}
