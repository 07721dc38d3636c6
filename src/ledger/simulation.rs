//! A seeded world in which a webhook reserves as Karmada's does, writes are slow or fail, and the
//! reconciler sees both streams late, restarts and relists.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::tests::{demand, quota, seen};
use super::{Change, Key, Ledger, Quota, SeenBinding, Stamp};

const KEYS: [&str; 2] = ["cpu", "example.io/gpu"];
const LIMITS: [i64; 2] = [24, 10];
const STEP: Duration = Duration::from_millis(100);
const STEPS_PER_SECOND: u64 = 10;

/// One amount for each of [`KEYS`].
type Pair = [i64; 2];

#[derive(Clone, Copy)]
struct Conditions {
    /// Writes the computed total, as the obvious reconciler does.
    naive: bool,
    /// Restarts, relists, stalls and very slow writes.
    hostile: bool,
    /// The step until which some admitted writes are never stored.
    failures_until: u64,
}

/// A binding write that passed the webhook and isn't stored yet.
struct Admitted {
    name: u32,
    before: Pair,
    after: Pair,
    begun: i64,
    lands_at: u64,
    fails: bool,
}

/// A watch that delivers in order, and only what is older than its lag.
struct Stream<T> {
    queue: VecDeque<(u64, Change<T>)>,
    lag: u64,
}

impl<T> Stream<T> {
    fn due(&mut self, step: u64) -> Option<Change<T>> {
        let lag = self.lag;
        self.queue.pop_front_if(|(sent, _)| *sent + lag <= step).map(|(_, change)| change)
    }
}

struct World {
    random: fastrand::Rng,
    conditions: Conditions,
    start: Instant,
    step: u64,
    version: u64,
    bindings: BTreeMap<u32, Pair>,
    stored: (Pair, Stamp),
    admitted: Vec<Admitted>,
    binding_stream: Stream<SeenBinding>,
    quota_stream: Stream<Quota>,
    ledger: Ledger,
}

fn with_amounts<T>(pair: Pair, build: impl FnOnce(&[(&str, &str)]) -> T) -> T {
    build(&[(KEYS[0], &pair[0].to_string()), (KEYS[1], &pair[1].to_string())])
}

impl World {
    fn new(seed: u64, conditions: Conditions) -> Self {
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            conditions,
            start: Instant::now(),
            step: 0,
            version: 1,
            bindings: BTreeMap::new(),
            stored: ([0, 0], Stamp { version: 1, begun: Some(0) }),
            admitted: Vec::new(),
            binding_stream: Stream { queue: VecDeque::new(), lag: 0 },
            quota_stream: Stream { queue: VecDeque::new(), lag: 0 },
            ledger: Ledger::default(),
        };
        world.relist_bindings();
        world.relist_quotas();
        world
    }

    fn now(&self) -> Instant {
        self.start + STEP * self.step as u32
    }

    fn second(&self) -> i64 {
        (self.step / STEPS_PER_SECOND) as i64
    }

    fn stamp(&mut self, begun: i64) -> Stamp {
        self.version += 1;
        Stamp { version: self.version, begun: Some(begun) }
    }

    fn quota(&self) -> Quota {
        let (used, stamp) = self.stored;
        let quota =
            with_amounts(LIMITS, |hard| with_amounts(used, |used| quota("n", hard, used, 0)));
        Quota { stamp, ..quota }
    }

    fn record(name: u32, amounts: Pair, stamp: Stamp) -> SeenBinding {
        let demand = with_amounts(amounts, |request| demand(request, &[("a", 1)]));
        SeenBinding { stamp, ..seen("n", &name.to_string(), demand, 0) }
    }

    fn store_status(&mut self, used: Pair) {
        self.stored = (used, self.stamp(self.second()));
        self.quota_stream.queue.push_back((self.step, Change::Applied(self.quota())));
    }

    fn relist_bindings(&mut self) {
        let listed =
            self.bindings.iter().map(|(name, used)| Self::record(*name, *used, Stamp::default()));
        self.binding_stream.queue.clear();
        self.ledger.apply_bindings(Change::Listed(listed.collect()), self.now());
    }

    fn relist_quotas(&mut self) {
        self.quota_stream.queue.clear();
        self.ledger.apply_quotas(Change::Listed(vec![self.quota()]), self.now());
    }

    fn start_a_write(&mut self) {
        let name = self.random.u32(0..14);
        if self.admitted.iter().any(|write| write.name == name) {
            return;
        }
        let before = self.bindings.get(&name).copied();
        if let Some(before) = before.filter(|_| self.random.bool()) {
            self.bindings.remove(&name);
            let record = Self::record(name, before, self.stamp(0));
            return self.binding_stream.queue.push_back((self.step, Change::Deleted(record)));
        }
        let (before, after) =
            (before.unwrap_or_default(), [self.random.i64(1..6), self.random.i64(0..3)]);
        let used = [0, 1].map(|key| (self.stored.0[key] + after[key] - before[key]).max(0));
        if used[0] > LIMITS[0] || used[1] > LIMITS[1] {
            return;
        }
        self.store_status(used);
        let slowest = if self.conditions.hostile && self.random.u8(0..40) == 0 { 335 } else { 6 };
        // No reconciler can make up for the webhook freeing quota for a shrink that then fails.
        let may_fail = self.step < self.conditions.failures_until
            && after[0] >= before[0]
            && after[1] >= before[1];
        self.admitted.push(Admitted {
            name,
            before,
            after,
            begun: self.second(),
            lands_at: self.step + self.random.u64(0..slowest),
            fails: may_fail && self.random.u8(0..25) == 0,
        });
    }

    fn land_writes(&mut self) {
        let step = self.step;
        let landing: Vec<_> =
            self.admitted.extract_if(.., |write| write.lands_at <= step).collect();
        for write in landing.into_iter().filter(|write| !write.fails) {
            self.bindings.insert(write.name, write.after);
            let record = Self::record(write.name, write.after, self.stamp(write.begun));
            self.binding_stream.queue.push_back((step, Change::Applied(record)));
        }
    }

    fn misbehave(&mut self) {
        match self.random.u32(0..1500) {
            0 => {
                self.ledger = Ledger::default();
                self.relist_quotas();
                self.relist_bindings();
            }
            1 => self.relist_bindings(),
            2 => self.relist_quotas(),
            3 => self.ledger.take_over(self.now()),
            4 => self.binding_stream.lag = 600,
            5..20 => self.binding_stream.lag = self.random.u64(0..15),
            20..35 => self.quota_stream.lag = self.random.u64(0..4),
            _ => {}
        }
    }

    fn reconcile(&mut self) {
        let (step, now) = (self.step, self.now());
        if step % (10 * STEPS_PER_SECOND) == 0 {
            self.binding_stream.queue.push_back((step, Change::CurrentAsOf(now)));
            self.quota_stream.queue.push_back((step, Change::CurrentAsOf(now)));
        }
        while let Some(change) = self.binding_stream.due(step) {
            self.ledger.apply_bindings(change, now);
        }
        while let Some(change) = self.quota_stream.due(step) {
            self.ledger.apply_quotas(change, now);
        }
        self.ledger.take_touched();

        let (account, totals) = self.ledger.account(&Key::new("n", "compute")).unwrap();
        let due = if self.conditions.naive {
            account.used(&totals.used)
        } else {
            account.due(&totals.used)
        };
        let based_on = account.quota.stamp.version;
        if !account.quota.stores(&due) && based_on == self.stored.1.version {
            self.store_status(KEYS.map(|key| due[key].amount.approximate() as i64));
            self.ledger.status_written(based_on, self.quota(), now);
        }
    }

    fn used(&self, key: usize) -> i64 {
        self.bindings.values().map(|amounts| amounts[key]).sum()
    }

    /// Runs one step, and returns whether a limit is overrun.
    fn advance(&mut self) -> bool {
        self.step += 1;
        self.start_a_write();
        self.land_writes();
        if self.conditions.hostile {
            self.misbehave();
        }
        self.reconcile();
        (0..2).any(|key| {
            // The webhook frees a shrink before it is stored; that excess is its own doing.
            let freed: i64 = self
                .admitted
                .iter()
                .map(|write| (write.before[key] - write.after[key]).max(0))
                .sum();
            self.used(key) - freed > LIMITS[key]
        })
    }
}

fn overruns(seed: u64, naive: bool) -> bool {
    let mut world = World::new(seed, Conditions { naive, hostile: true, failures_until: u64::MAX });
    (0..300 * STEPS_PER_SECOND).any(|_| world.advance())
}

#[test]
fn no_limit_is_overrun() {
    for seed in 0..60 {
        assert!(!overruns(seed, false), "seed {seed}");
    }
}

#[test]
#[ignore = "a soak of several minutes"]
fn soak_no_limit_is_overrun() {
    for seed in 60..5000 {
        assert!(!overruns(seed, false), "seed {seed}");
    }
}

#[test]
fn writing_the_plain_total_overruns_the_limit() {
    assert!((0..10).all(|seed| overruns(seed, true)));
}

#[test]
fn failed_reservations_are_gone_within_a_minute_in_a_busy_namespace() {
    let failures_until = 30 * STEPS_PER_SECOND;
    let mut leaks = 0;
    for seed in 0..20 {
        let mut world =
            World::new(seed, Conditions { naive: false, hostile: false, failures_until });
        let mut unexplained_after = |steps| {
            while world.step < steps {
                world.advance();
            }
            let growth = |write: &Admitted| (write.after[0] - write.before[0]).max(0);
            world.stored.0[0] - world.used(0) - world.admitted.iter().map(growth).sum::<i64>()
        };
        leaks += i32::from(unexplained_after(failures_until + 10) > 0);
        assert!(unexplained_after(failures_until + 60 * STEPS_PER_SECOND) <= 0, "seed {seed}");
    }
    assert!(leaks >= 10, "only {leaks} runs had a failed write");
}
