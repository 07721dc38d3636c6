//! The plan's writes in any order, stopped and made afresh after each, as by a crash.

use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::members::{Namespaces, as_owner, stamped_quota};
use super::plan::{QuotaWrite, plan};
use crate::api::{MOST_MEMBERS, STAMPED_QUOTA};
use crate::ledger::tests::{demand, limits, resources, seen};
use crate::ledger::{
    Budget, Change, GrantState, Identity, Key, Ledger, Quota, Resources, Stamp, Terms,
};
use crate::quantity::Amount;

const HARD: i64 = 20;
const BUDGETS: [&str; 2] = ["red", "blue"];

struct World {
    ledger: Ledger,
    namespaces: Namespaces,
    version: u64,
    random: fastrand::Rng,
}

impl World {
    fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { ledger: Ledger::default(), namespaces: Namespaces::new(), version: 0, random }
    }

    fn label(&mut self, namespace: &str, budgets: &[&str]) {
        let labels = budgets.iter().map(|label| ((*label).into(), String::new()));
        let key = Key::new("", namespace);
        let identity = Identity { key, labels: Arc::new(labels.collect()), ..Identity::default() };
        self.namespaces.insert(identity.key.name.clone(), identity);
    }

    fn set_usage(&mut self, namespace: &str, cpus: i64) {
        let binding = seen(namespace, "web", demand(&[("cpu", "1")], &[("one", cpus)]), 0);
        self.ledger.apply_bindings(Change::Applied(binding), Instant::now());
    }

    fn stamped(&self, namespace: &str) -> Amount {
        stamped_quota(&self.ledger, namespace)
            .map_or(Amount::ZERO, |quota| quota.hard["cpu"].amount)
    }

    fn cpus(&mut self, most: u8) -> Resources {
        resources(&[("cpu", &self.random.u8(1..most).to_string())])
    }

    fn edit_budget(&mut self, name: &str) {
        let (default, of_first) = (self.cpus(9), self.cpus(18));
        self.set_wishes(name, default, of_first);
    }

    fn set_wishes(&mut self, name: &str, default: Resources, of_first: Resources) {
        let terms = Ok(Terms {
            selector: name.parse().unwrap(),
            hard: limits(&[("cpu", &HARD.to_string())]),
            default,
            overrides: [("0".into(), of_first)].into(),
        });
        let mut budget =
            self.ledger.budgets().get(name).map(|old| Budget::clone(old)).unwrap_or_else(|| {
                Budget {
                    identity: Identity {
                        key: Key::new("", name),
                        uid: Uuid::from_u128(self.random.u128(..)),
                        ..Identity::default()
                    },
                    version: 0,
                    generation: 0,
                    terms: terms.clone(),
                    grants: Default::default(),
                    allocated: Resources::default(),
                    observed_generation: 0,
                    conditions: Vec::new(),
                }
            });
        budget.terms = terms;
        self.ledger.apply_budgets(Change::Applied(budget.into()));
    }

    fn disturb(&mut self) {
        let namespace = self.random.u8(0..6).to_string();
        match self.random.u8(0..4) {
            0 => {
                let name = BUDGETS[self.random.usize(0..2)];
                self.edit_budget(name);
            }
            1 => {
                let deleted =
                    stamped_quota(&self.ledger, &namespace).map(|quota| Quota::clone(quota));
                deleted.into_iter().for_each(|quota| {
                    self.ledger.apply_quotas(Change::Deleted(quota), Instant::now())
                });
            }
            _ => {
                let labels = Vec::from_iter(BUDGETS.into_iter().filter(|_| self.random.bool()));
                self.label(&namespace, &labels);
            }
        }
    }

    /// Makes one write of a fresh plan, if it has any.
    fn step(&mut self, name: &str) -> bool {
        let plan = plan(&self.ledger, &self.namespaces, &name.into(), 0);
        let mut writes: Vec<_> = plan.lowerings.into_iter().chain(plan.stamps).collect();
        self.random.shuffle(&mut writes);
        self.version += 1;
        let stamp = Stamp { version: self.version, begun: None };
        let change = match (writes.pop(), plan.record) {
            (None, None) => return false,
            (write, Some(next)) if write.is_none() || self.random.bool() => {
                self.ledger.apply_budgets(Change::Applied(next.into()));
                return true;
            }
            (Some(QuotaWrite::Create { namespace, limits }), _) => {
                let key = Key::new(&namespace, STAMPED_QUOTA);
                let identity = Identity {
                    key,
                    uid: Uuid::from_u128(self.version.into()),
                    ..Identity::default()
                };
                let owner = Some(as_owner(&self.ledger.budgets()[name]));
                Change::Applied(Quota { identity, stamp, owner, hard: limits, ..Quota::default() })
            }
            (Some(QuotaWrite::Restamp { quota, limits }), _) => {
                let owner = Some(as_owner(&self.ledger.budgets()[name]));
                Change::Applied(Quota { hard: limits, stamp, owner, ..Quota::clone(&quota) })
            }
            (Some(QuotaWrite::Delete(quota)), _) => Change::Deleted(Quota::clone(&quota)),
            (None, Some(_)) => unreachable!("taken above"),
        };
        self.ledger.apply_quotas(change, Instant::now());
        true
    }

    fn assert_no_share_is_out_twice(&self) {
        for budget in self.ledger.budgets().values() {
            let granted: Amount =
                budget.grants.values().map(|grant| grant.granted.get("cpu")).sum();
            assert!(granted <= Amount::units(HARD));
            for quota in self.ledger.quotas().filter(|quota| quota.owner == Some(as_owner(budget)))
            {
                assert!(
                    quota.hard["cpu"].amount
                        <= budget.grants[&quota.identity.key.namespace].granted.get("cpu")
                );
            }
        }
    }
}

#[test]
fn stamped_limits_stay_within_the_record_after_every_write_and_all_settles() {
    for seed in 0..40 {
        let mut world = World::new(seed);
        BUDGETS.into_iter().for_each(|name| world.edit_budget(name));
        for round in 0..300 {
            if world.random.u8(0..3) == 0 {
                world.disturb();
            }
            world.step(BUDGETS[round % 2]);
            world.assert_no_share_is_out_twice();
        }
        assert!(
            (0..100).any(|_| BUDGETS.map(|name| world.step(name)) == [false; 2]),
            "seed {seed} never settles"
        );
        for (name, namespace) in &world.namespaces {
            let rows = world
                .ledger
                .grants_to(name)
                .filter(|(_, grant)| grant.state != GrantState::Conflict);
            let granted: Vec<_> = rows.map(|(_, grant)| grant.granted.get("cpu")).collect();
            assert_eq!(granted.len(), namespace.labels.len().min(1), "seed {seed}");
            assert_eq!(
                granted.first().copied(),
                stamped_quota(&world.ledger, name).map(|quota| quota.hard["cpu"].amount)
            );
        }
    }
}

#[test]
fn what_falling_usage_frees_is_granted_only_once_its_quota_is_lowered() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.set_wishes("red", resources(&[("cpu", "12")]), resources(&[("cpu", "2")]));
        world.label("0", &["red"]);
        world.label("1", &["red"]);
        for (usage, limits) in [(16, [16, 0]), (2, [2, 12])] {
            world.set_usage("0", usage);
            while world.step("red") {
                assert!(world.stamped("0") + world.stamped("1") <= Amount::units(HARD));
            }
            assert_eq!([world.stamped("0"), world.stamped("1")], limits.map(Amount::units));
        }
    }
}

#[test]
fn a_quota_that_loses_its_owner_before_it_is_on_record_is_still_restamped() {
    let mut world = World::new(0);
    world.set_wishes("red", resources(&[("cpu", "2")]), resources(&[("cpu", "2")]));
    world.label("0", &["red"]);
    while stamped_quota(&world.ledger, "0").is_none() {
        world.step("red");
    }
    world.version += 1;
    let edited = Quota {
        owner: None,
        hard: limits(&[("cpu", "99")]),
        stamp: Stamp { version: world.version, begun: None },
        ..Quota::clone(stamped_quota(&world.ledger, "0").unwrap())
    };
    world.ledger.apply_quotas(Change::Applied(edited), Instant::now());
    assert!((0..10).any(|_| !world.step("red")));
    assert_eq!(world.stamped("0"), Amount::units(2));
}

#[test]
fn members_past_the_limit_get_nothing_and_the_status_says_so() {
    let mut world = World::new(0);
    world.edit_budget("red");
    (0..=MOST_MEMBERS).for_each(|member| world.label(&member.to_string(), &["red"]));
    let record = plan(&world.ledger, &world.namespaces, &"red".into(), 0).record.unwrap();
    assert_eq!((record.grants.len(), &*record.conditions[0].reason), (2000, "TooManyMembers"));
}
