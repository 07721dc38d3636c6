use std::time::Duration;

use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::quantity::{Amount, Quantity};

pub fn limits(amounts: &[(&str, &str)]) -> Limits {
    amounts.iter().map(|(key, text)| ((*key).into(), text.parse::<Quantity>().unwrap())).collect()
}

pub fn resources(amounts: &[(&str, &str)]) -> Resources {
    by_value(&limits(amounts))
}

pub fn demand(request: &[(&str, &str)], clusters: &[(&str, i64)]) -> Demand {
    Demand {
        request: resources(request),
        clusters: clusters.iter().map(|(name, replicas)| ((*name).into(), *replicas)).collect(),
        ..Demand::default()
    }
}

fn charge(demand: Demand) -> Charge {
    Charge::of("apps/v1".into(), "Deployment".into(), demand).unwrap_or_else(Charge::invalid)
}

pub fn seen(namespace: &str, name: &str, demand: Demand, version: u64) -> SeenBinding {
    let binding = Binding {
        namespace: namespace.into(),
        name: name.into(),
        charge: charge(demand),
        ..Binding::default()
    };
    SeenBinding { binding: binding.into(), stamp: Stamp { version, begun: None } }
}

/// A quota named `compute` whose status mirrors `hard` and stores `used`.
pub fn quota(namespace: &str, hard: &[(&str, &str)], used: &[(&str, &str)], version: u64) -> Quota {
    let stored = |amounts| {
        limits(amounts).into_iter().map(|(key, value)| (key, Some(value.amount))).collect()
    };
    Quota {
        identity: Identity {
            key: Key::new(namespace, "compute"),
            uid: Uuid::max(),
            ..Identity::default()
        },
        stamp: Stamp { version, begun: None },
        hard: limits(hard),
        stored: StoredStatus {
            overall: stored(hard),
            used: stored(used),
            ..StoredStatus::default()
        },
        ..Quota::default()
    }
}

pub fn confirm_current(ledger: &mut Ledger, now: Instant) {
    ledger.apply_quotas(Change::CurrentAsOf(now), now);
    ledger.apply_bindings(Change::CurrentAsOf(now), now);
}

const ONE_CPU: &[(&str, &str)] = &[("cpu", "1")];
const TEN_CPUS: &[(&str, &str)] = &[("cpu", "10")];

#[test]
fn placed_replicas_are_charged_and_the_wish_is_pending() {
    let blocked = |duplicated, clusters| {
        charge(Demand { replicas: 5, duplicated, blocked: true, ..demand(ONE_CPU, clusters) })
    };
    let placed = &[("a", 2), ("b", 2)];
    assert_eq!(blocked(true, placed).used(), resources(&[("cpu", "4")]));
    assert_eq!(blocked(true, placed).pending(), resources(&[("cpu", "6")]));
    assert_eq!(blocked(false, placed).pending(), resources(ONE_CPU));
    assert_eq!(blocked(true, &[]).pending(), resources(&[("cpu", "5")]));
}

#[test]
fn each_cluster_is_charged_all_components() {
    let components = vec![(1, resources(ONE_CPU)), (4, resources(&[("cpu", "2")]))];
    let charge = charge(Demand { components, ..demand(TEN_CPUS, &[("a", 0), ("b", 7)]) });
    assert_eq!(charge.used(), resources(&[("cpu", "18")]));
}

#[test]
fn absurd_bindings_are_left_out_with_a_reason() {
    let wide = |resources: usize, clusters: usize| Demand {
        request: (0..resources)
            .map(|n| ((*format!("a.io/{n}")).into(), Amount::units(1)))
            .collect(),
        clusters: (0..clusters).map(|n| ((*n.to_string()).into(), 1)).collect(),
        ..Demand::default()
    };
    assert_eq!(charge(wide(4, 2000)).why_invalid(), None);
    for (demand, reason) in [
        (wide(64, 126), "its clusters times its resources are more than 8000"),
        (demand(ONE_CPU, &[("a", 1); 2001]), "it names more than 2000 clusters"),
        (demand(&[("cpu", "-1")], &[("a", 1)]), "its request for cpu is negative"),
        (demand(ONE_CPU, &[("a", 3), ("b", -1)]), "cluster b has -1 replicas"),
        (demand(&[("memory", "7Ei")], &[("a", 1), ("b", 1)]), "its total of memory overflows"),
    ] {
        let charge = charge(demand);
        assert_eq!(charge.why_invalid(), Some(reason));
        assert!(charge.used().is_empty());
    }
    let negative_wish = charge(Demand { replicas: -1, ..demand(ONE_CPU, &[("a", 1)]) });
    assert_eq!(negative_wish.used(), resources(ONE_CPU));
}

#[test]
fn only_requests_of_pods_are_measurable() {
    for key in ["cpu", "requests.memory", "hugepages-2Mi", "requests.example.io/fpga"] {
        assert_eq!(measured_resource(key), Some(key.trim_start_matches("requests.")));
    }
    for key in [
        "limits.cpu",
        "limits.example.io/fpga",
        "requests.storage",
        "pods",
        "services",
        "count/jobs.batch",
        "gold.storageclass.storage.k8s.io/requests.storage",
    ] {
        assert_eq!(measured_resource(key), None, "{key}");
    }
}

fn due_cpus(ledger: &Ledger) -> String {
    let (account, totals) = ledger.account(&Key::new("n", "compute")).unwrap();
    account.due(&totals.used)["cpu"].to_string()
}

#[test]
fn a_reservation_expires_only_while_bindings_are_known_to_be_current() {
    let (mut ledger, start) = (Ledger::default(), Instant::now());
    ledger.apply_quotas(Change::Listed(vec![quota("n", TEN_CPUS, &[], 1)]), start);
    confirm_current(&mut ledger, start);
    ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, ONE_CPU, 2)), start);
    ledger.apply_bindings(Change::CurrentAsOf(start), start + RESERVATION_LIFE * 3);
    assert_eq!(due_cpus(&ledger), "1");
    confirm_current(&mut ledger, start + RESERVATION_LIFE);
    assert_eq!(due_cpus(&ledger), "0");
}

#[test]
fn a_reservation_on_a_new_quota_comes_on_top_of_earlier_usage() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    ledger.apply_bindings(Change::Applied(seen("n", "old", demand(ONE_CPU, &[("a", 5)]), 1)), now);
    for (used, version) in [(&[][..], 2), (ONE_CPU, 3)] {
        let mut unmirrored = quota("n", TEN_CPUS, used, version);
        unmirrored.stored.overall.clear();
        ledger.apply_quotas(Change::Applied(unmirrored), now);
    }
    assert_eq!(due_cpus(&ledger), "6");
}

#[test]
fn a_new_leader_frees_a_deletion_at_once_but_keeps_a_reservation() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    let web = || seen("n", "web", demand(ONE_CPU, &[("a", 5)]), 9);
    ledger.apply_bindings(Change::Applied(web()), now);
    for (used, version) in [("5", 2), ("6", 3)] {
        ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, &[("cpu", used)], version)), now);
    }
    ledger.apply_bindings(Change::Deleted(web()), now);
    ledger.take_over(now);
    assert_eq!(due_cpus(&ledger), "1");
}

#[test]
fn a_quota_event_touches_no_other_quota() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    let mut other = quota("n", TEN_CPUS, &[], 1);
    other.identity.key.name = "other".into();
    ledger.apply_quotas(Change::Applied(other), now);
    ledger.take_touched();
    ledger.apply_quotas(Change::Applied(quota("n", ONE_CPU, &[], 2)), now);
    assert_eq!(
        ledger.take_touched(),
        [Touch::Quota(Key::new("n", "compute")), Touch::Namespace("n".into())]
    );
}

#[test]
fn absurd_stored_values_overflow_nothing() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    for (version, used) in (1..600).zip(["1e27", "0"].into_iter().cycle()) {
        ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, &[("cpu", used)], version)), now);
    }
    confirm_current(&mut ledger, now + RESERVATION_LIFE);
    assert_eq!(due_cpus(&ledger), "0");
}

#[test]
fn drift_shows_after_a_reservations_life_and_ends_with_a_repair_that_lasts() {
    let (mut ledger, start) = (Ledger::default(), Instant::now());
    ledger
        .apply_bindings(Change::Applied(seen("n", "web", demand(ONE_CPU, &[("a", 1)]), 1)), start);
    ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, &[], 2)), start);
    let drifts_after = |ledger: &mut Ledger, seconds| {
        confirm_current(ledger, start + Duration::from_secs(seconds));
        ledger.account(&Key::new("n", "compute")).unwrap().0.is_drifting()
    };
    assert!(!drifts_after(&mut ledger, 39));
    assert!(drifts_after(&mut ledger, 40));
    ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, ONE_CPU, 3)), start);
    ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, &[], 4)), start + RESERVATION_LIFE);
    assert!(drifts_after(&mut ledger, 41), "the repair was undone");
    ledger.apply_quotas(Change::Applied(quota("n", TEN_CPUS, ONE_CPU, 5)), start);
    assert!(!drifts_after(&mut ledger, 42));
}

#[test]
fn a_cluster_event_touches_only_its_cluster_and_a_heartbeat_nothing() {
    let cluster = |name, ready| Cluster {
        identity: Identity { key: Key::new("", name), ..Identity::default() },
        provider: String::new(),
        region: String::new(),
        ready: Some(ready),
    };
    let mut ledger = Ledger::default();
    ledger.apply_clusters(Change::Listed(vec![cluster("a", true), cluster("b", true)]));
    ledger.take_touched();
    ledger.apply_clusters(Change::Applied(cluster("a", true)));
    assert_eq!(ledger.take_touched(), []);
    ledger.apply_clusters(Change::Applied(cluster("a", false)));
    assert_eq!(ledger.take_touched(), [Touch::Cluster("a".into())]);
}

/// Millicores, replicas by cluster, and the wish if blocked.
type Spec = (i64, Vec<(u8, i64)>, Option<i64>);
/// By namespace and name.
type World = BTreeMap<(u8, u8), Spec>;

#[derive(Clone, Debug)]
enum Step {
    Put((u8, u8), Spec),
    Delete((u8, u8)),
    Relist(World),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let place = || (0..3_u8, 0..5_u8);
    let clusters = || prop::collection::vec((0..4_u8, -1..9_i64), 0..4);
    let spec = || (-100..4000_i64, clusters(), prop::option::of(0..20_i64));
    let step = prop_oneof![
        6 => (place(), spec()).prop_map(|(place, spec)| Step::Put(place, spec)),
        3 => place().prop_map(Step::Delete),
        1 => prop::collection::btree_map(place(), spec(), 0..8).prop_map(Step::Relist),
    ];
    prop::collection::vec(step, 0..40)
}

fn record((namespace, name): (u8, u8), (millis, clusters, wish): &Spec) -> SeenBinding {
    let demand = Demand {
        clusters: clusters
            .iter()
            .map(|(name, count)| (name.to_string().as_str().into(), *count))
            .collect(),
        replicas: wish.unwrap_or(0),
        blocked: wish.is_some(),
        ..demand(&[("cpu", &format!("{millis}m"))], &[])
    };
    seen(&namespace.to_string(), &name.to_string(), demand, 0)
}

/// Millicores by (namespace, cluster or "pending"), counted without the ledger's code.
fn plain_count(world: &World) -> BTreeMap<(String, String), Amount> {
    let mut sums = BTreeMap::<_, i64>::new();
    for ((namespace, _), (millis, clusters, wish)) in world {
        if *millis < 0 || clusters.iter().any(|(_, count)| *count < 0) {
            continue;
        }
        let placed: i64 = clusters.iter().map(|(_, count)| count).sum();
        let rows = clusters.iter().map(|(cluster, count)| (cluster.to_string(), *count));
        let extra =
            [("used".into(), placed), ("pending".into(), (wish.unwrap_or(0) - placed).max(0))];
        for (row, count) in rows.chain(extra) {
            *sums.entry((namespace.to_string(), row)).or_default() += count * millis;
        }
    }
    let amount = |millis| format!("{millis}m").parse::<Quantity>().unwrap().amount;
    sums.into_iter()
        .filter(|(_, millis)| *millis != 0)
        .map(|(row, millis)| (row, amount(millis)))
        .collect()
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn any_order_of_events_equals_a_fresh_count(steps in steps()) {
        let (mut ledger, mut world, now) = (Ledger::default(), World::new(), Instant::now());
        for step in steps {
            let change = match step {
                Step::Put(place, spec) => {
                    world.insert(place, spec.clone());
                    Change::Applied(record(place, &spec))
                }
                Step::Delete(place) => Change::Deleted(record(place, &world.remove(&place).unwrap_or_default())),
                Step::Relist(listed) => {
                    world = listed;
                    Change::Listed(world.iter().map(|(place, spec)| record(*place, spec)).collect())
                }
            };
            ledger.apply_bindings(change, now);

            let mut counted = BTreeMap::new();
            for (name, Namespace { totals, .. }) in ledger.namespaces() {
                let rows = totals.clusters.iter().map(|(cluster, share)| (&**cluster, &share.used));
                for (row, amounts) in rows.chain([("used", &totals.used), ("pending", &totals.pending)]) {
                    counted.extend(amounts.iter().map(|(_, amount)| ((name.to_string(), row.to_owned()), amount)));
                }
                for cluster in totals.clusters.keys() {
                    prop_assert!(ledger.users_of(cluster).any(|(user, _)| user == name));
                }
            }
            prop_assert_eq!(counted, plain_count(&world));
            prop_assert_eq!(ledger.fleet().values().flat_map(Bindings::iter).count(), world.len());
        }
        for name in ["0", "1", "2"] {
            prop_assert!(!ledger.recount(&name.into(), now));
        }
        ledger.apply_bindings(Change::Listed(vec![]), now);
        prop_assert!(ledger.namespaces.is_empty() && ledger.fleet.is_empty() && ledger.cluster_users.is_empty());
    }
}

#[test]
fn a_recount_finds_and_repairs_wrong_totals() {
    let (mut ledger, now) = (Ledger::default(), Instant::now());
    ledger.apply_bindings(Change::Applied(seen("n", "web", demand(ONE_CPU, &[("a", 1)]), 1)), now);
    ledger.namespaces.get_mut("n").unwrap().totals.used = resources(TEN_CPUS);
    assert!(ledger.recount(&"n".into(), now));
    assert_eq!(ledger.namespace("n").unwrap().totals.used, resources(ONE_CPU));
}
