use std::collections::VecDeque;
use std::sync::LazyLock;

use super::*;
use crate::ledger::tests::resources;

const STEP: Duration = Duration::from_millis(50);

/// Quotas that each use one cpu, with a rival that writes `member_sum` over whatever we store.
struct Arena {
    guard: Guard,
    now: Instant,
    stored: Vec<Resources>,
    member_sum: Resources,
    /// `None` while there is no rival.
    rival_delay: Option<Duration>,
    undos: VecDeque<(Instant, usize)>,
    writes: usize,
    /// Whether anyone has written the statuses before.
    is_mirrored: bool,
}

fn one_cpu() -> Resources {
    static ONE: LazyLock<Resources> = LazyLock::new(|| resources(&[("cpu", "1")]));
    ONE.clone()
}

fn key(quota: usize) -> Key {
    Key::new(&quota.to_string(), "compute")
}

impl Arena {
    fn new(quotas: usize, member_sum: Resources, rival_delay: Option<Duration>) -> Self {
        let stored = vec![member_sum.clone(); quotas];
        Self {
            guard: Guard::default(),
            now: Instant::now(),
            stored,
            member_sum,
            rival_delay,
            undos: VecDeque::new(),
            writes: 0,
            is_mirrored: rival_delay.is_some(),
        }
    }

    fn overwrite(&mut self, quota: usize) {
        let status = |used: &Resources| StoredStatus {
            used: used.iter().map(|(key, amount)| (key.clone(), Some(amount))).collect(),
            member_sum: self.member_sum.clone(),
            ..StoredStatus::default()
        };
        let (before, after) = (status(&self.stored[quota]), status(&self.member_sum));
        self.guard.saw_foreign_write(&key(quota), &before, &after, &one_cpu(), self.now);
        (self.stored[quota], self.is_mirrored) = (self.member_sum.clone(), true);
    }

    /// Returns how many writes were made.
    fn run(&mut self, seconds: u64) -> usize {
        let (end, writes_before) = (self.now + Duration::from_secs(seconds), self.writes);
        while self.now < end {
            self.now += STEP;
            while let Some((_, quota)) = self.undos.pop_front_if(|(due, _)| *due <= self.now) {
                self.overwrite(quota);
            }
            self.guard.review(self.now);
            let mut free_workers = 4;
            for quota in 0..self.stored.len() {
                let stored = self.stored[quota].clone();
                let reading = Reading {
                    looks_reset: self.is_mirrored && stored == self.member_sum,
                    stored,
                    computed: one_cpu(),
                };
                if reading.stored != reading.computed
                    && self.guard.judge(&key(quota), &reading, self.now) == Turn::Proceed
                    && free_workers > 0
                    && self.guard.begin_write(&key(quota), reading, one_cpu(), self.now)
                {
                    (self.stored[quota], self.writes, free_workers) =
                        (one_cpu(), self.writes + 1, free_workers - 1);
                    self.undos.extend(self.rival_delay.map(|delay| (self.now + delay, quota)));
                }
            }
        }
        self.writes - writes_before
    }

    fn is_right(&self) -> bool {
        self.stored.iter().all(|stored| *stored == one_cpu())
    }
}

#[test]
fn a_fight_costs_few_writes_however_many_quotas_and_ends_by_itself() {
    for (quotas, delay) in [(1, 1), (3, 1), (24, 1), (24, 15), (24, 120)] {
        for member_sum in [Resources::default(), resources(&[("cpu", "500m")])] {
            let mut arena = Arena::new(quotas, member_sum, Some(STEP * delay));
            assert!(arena.run(60) <= 20 && arena.guard.has_stood_down(), "{quotas} quotas");
            assert_eq!([arena.run(300), arena.run(300)], [1, 1]);
            arena.rival_delay = None;
            arena.run(310);
            assert!(arena.is_right() && !arena.guard.has_stood_down());
        }
    }
}

#[test]
fn a_fight_that_starts_later_costs_as_few() {
    let mut arena = Arena::new(40, Resources::default(), None);
    assert_eq!(arena.run(30), 40);
    arena.rival_delay = Some(STEP);
    (0..40).for_each(|quota| arena.overwrite(quota));
    assert!(arena.run(60) <= 20 && arena.guard.has_stood_down());
}

#[test]
fn one_wipe_of_all_statuses_is_repaired() {
    let mut arena = Arena::new(40, Resources::default(), None);
    arena.run(2);
    assert!(arena.is_right());
    (0..40).for_each(|quota| arena.overwrite(quota));
    assert_eq!(arena.run(12), 40);
}

#[test]
fn a_webhook_that_scales_to_zero_is_no_rival() {
    let mut arena = Arena::new(1, Resources::default(), None);
    for _ in 0..20 {
        arena.is_mirrored = false;
        assert_eq!(arena.run(2), 1);
        arena.overwrite(0);
        let explained = Reading {
            stored: Resources::default(),
            computed: Resources::default(),
            looks_reset: true,
        };
        assert_eq!(arena.guard.judge(&key(0), &explained, arena.now), Turn::Proceed);
    }
    assert!(arena.guard.strikes.is_empty());
}

#[test]
fn a_rival_that_leaves_no_trace_before_our_first_write_costs_as_few() {
    let mut arena =
        Arena { is_mirrored: false, ..Arena::new(24, Resources::default(), Some(STEP * 4)) };
    assert!(arena.run(60) <= 20 && arena.guard.has_stood_down());
}

#[test]
fn a_suspect_that_is_never_judged_holds_up_no_other_quota() {
    let mut arena = Arena::new(41, Resources::default(), None);
    arena.run(12);
    arena.overwrite(40);
    arena.is_mirrored = false;
    arena.stored = vec![Resources::default(); 40];
    arena.run(12);
    assert!(arena.is_right());
}
