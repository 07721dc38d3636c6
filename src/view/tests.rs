use std::collections::BTreeMap;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::*;
use crate::ledger::tests::{demand, quota, seen};
use crate::ledger::{Change, Demand};

fn put_binding(store: &Store, namespace: &str, name: &str, demand: Demand) {
    store.update(|ledger, now| {
        ledger.apply_bindings(Change::Applied(seen(namespace, name, demand, 1)), now)
    });
}

fn put_quota(store: &Store, namespace: &str, hard: &[(&str, &str)]) {
    let version = store
        .read()
        .account(&Key::new(namespace, "compute"))
        .map_or(0, |(account, _)| account.quota.stamp.version);
    store.update(|ledger, now| {
        ledger.apply_quotas(Change::Applied(quota(namespace, hard, &[], version + 1)), now)
    });
}

fn cpus(count: i64) -> Demand {
    demand(&[("cpu", "1")], &[("a", count)])
}

fn status(store: &Store, plural: &str, namespace: &str, name: &str) -> Value {
    let object =
        store.snapshot(store.view(plural).unwrap()).get(&Key::new(namespace, name)).unwrap();
    serde_json::to_value(&*object).unwrap()["status"].take()
}

#[test]
fn the_worst_measurable_key_sets_the_state() {
    for (hard, used, state, percent) in [
        (&[("cpu", "100")][..], 89, "Available", 89),
        (&[("cpu", "100"), ("memory", "1Gi")], 90, "NearLimit", 90),
        (&[("cpu", "100")], 100, "Full", 100),
        (&[("cpu", "1000")], 1001, "Exceeded", 100),
        (&[("cpu", "100"), ("example.io/gpu", "0")], 1, "Available", 1),
        (&[("cpu", "0")], 1, "Exceeded", 100),
        (&[("pods", "3")], 9, "Unknown", 0),
    ] {
        let store = Store::default();
        put_quota(&store, "n", hard);
        put_binding(&store, "n", "web", cpus(used));
        let status = status(&store, "quotausages", "n", "compute");
        assert_eq!(
            (&status["state"], &status["highestPercent"]),
            (&json!(state), &json!(percent)),
            "{hard:?}"
        );
    }
}

#[test]
fn a_blocked_workload_is_short_by_what_the_tightest_quota_lacks() {
    let store = Store::default();
    put_binding(&store, "n", "web", Demand { replicas: 7, blocked: true, ..cpus(4) });
    for (limit, short_by) in [("5", json!({"cpu": "2"})), ("7", Value::Null)] {
        put_quota(&store, "n", &[("cpu", "50"), ("requests.cpu", limit)]);
        let status = status(&store, "workloadusages", "n", "web");
        assert_eq!((&status["pending"], &status["shortBy"]), (&json!({"cpu": "3"}), &short_by));
    }
}

#[test]
fn warnings_are_bounded() {
    let store = Store::default();
    put_quota(&store, "n", &[("cpu", "1")]);
    (0..100).for_each(|name| put_binding(&store, "n", &name.to_string(), cpus(-1)));
    let status = status(&store, "quotausages", "n", "compute");
    assert_eq!(status["warnings"].as_array().unwrap().len(), 6);
    assert!(status["warnings"][5]["message"].as_str().unwrap().starts_with("95 more"));
}

#[test]
fn a_snapshot_outlives_changes_and_scans_from_any_key() {
    let store = Store::default();
    let keys = [("a", "x"), ("a", "y"), ("b", "x"), ("c", "w")];
    keys.iter().for_each(|(namespace, name)| put_binding(&store, namespace, name, cpus(1)));
    let snapshot = store.snapshot(store.view("workloadusages").unwrap());
    store.update(|ledger, now| ledger.apply_bindings(Change::Listed(vec![]), now));

    let scan = |namespace: Option<&str>, fields: &str, after: Option<Key>| {
        let filter = Filter {
            namespace: namespace.map(Into::into),
            fields: fields.parse().unwrap(),
            ..Filter::default()
        };
        snapshot
            .scan(&filter, after.as_ref())
            .map(|object| object.identity.key.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(scan(None, "", Some(Key::new("a", "x"))), ["a/y", "b/x", "c/w"]);
    assert_eq!(scan(Some("b"), "", Some(Key::new("a", "x"))), ["b/x"]);
    assert!(scan(Some("a"), "", Some(Key::new("b", ""))).is_empty());
    assert_eq!(scan(None, "metadata.name=x", None), ["a/x", "b/x"]);
    assert!(scan(None, "status.state=Blocked", None).is_empty());
}

#[test]
fn a_watcher_that_resumes_after_any_event_misses_nothing() {
    let (store, filter, mut random) =
        (Store::default(), Filter::default(), fastrand::Rng::with_seed(1));
    let view = store.view("quotausages").unwrap();
    let mut last = store.snapshot(view).revision();
    let mut mirror = BTreeMap::new();
    for _ in 0..500 {
        let namespace = random.u8(0..4).to_string();
        match random.u8(0..8) {
            0 => store.update(|ledger, now| ledger.apply_quotas(Change::Listed(vec![]), now)),
            1..4 => put_quota(&store, &namespace, &[("cpu", &random.u8(1..3).to_string())]),
            _ => put_binding(&store, &namespace, "web", cpus(random.i64(0..3))),
        }
        while let Some(Next::Event(event)) =
            store.subscribe(view, &filter, Start::After(last)).unwrap().0.next().now_or_never()
        {
            let changed = event
                .old
                .as_ref()
                .zip(event.new.as_ref())
                .is_none_or(|(old, new)| !old.has_same_content(new));
            assert!(event.revision > last && changed);
            last = event.revision;
            mirror.retain(|key, _| event.old.as_ref().is_none_or(|old| old.identity.key != *key));
            mirror.extend(event.new.iter().map(|new| (new.identity.key.clone(), new.revision)));
        }
        let snapshot = store.snapshot(view);
        assert!(
            snapshot
                .scan(&filter, None)
                .map(|object| (object.identity.key.clone(), object.revision))
                .eq(mirror.clone())
        );
    }
    for foreign in [1, last - 1, last + (1 << 22)] {
        assert!(store.subscribe(view, &filter, Start::After(foreign)).is_none());
    }
}

#[test]
fn a_reader_that_falls_out_of_the_log_is_told_so() {
    let store = Store::default();
    let view = store.view("quotausages").unwrap();
    put_quota(&store, "n", &[("cpu", "1")]);
    let (mut slow, _) = store.subscribe(view, &Filter::default(), Start::Now).unwrap();
    for count in 1..12_000 {
        put_binding(&store, "n", "web", cpus(count));
        store.snapshot(view);
    }
    assert_eq!(slow.caught_up_to(), None);
    assert!(matches!(slow.next().now_or_never(), Some(Next::Expired)));
}
