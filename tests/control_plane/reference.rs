//! Agreement with what Go and Karmada themselves computed, kept in the folder `QUOTAVIEW_SHARED`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs};

use quotaview::karmada::read_binding;
use quotaview::ledger::{Change, Ledger};
use quotaview::quantity::{Amount, Quantity};
use serde_json::{Value, json};

use crate::harness::ControlPlane;
use crate::report::report_with;
use crate::sample::{self, assert_says, column, kubectl, rows};

const VIEWS: [&str; 3] = ["quotausages", "workloadusages", "clusterusages"];

fn shared(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("QUOTAVIEW_SHARED").expect("QUOTAVIEW_SHARED is not set")).join(name)
}

fn vectors(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(shared(name)).unwrap();
    assert!(!text.is_empty());
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A plain decimal, read without the parser under test.
fn decimal(text: &str) -> Amount {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text, ""));
    let nano = "1n".parse::<Quantity>().unwrap().amount;
    let mut amount = Amount::units(whole.parse::<i64>().unwrap().abs());
    amount += nano.checked_times(format!("{fraction:0<9}").parse().unwrap()).unwrap();
    if text.starts_with('-') { Amount::ZERO - amount } else { amount }
}

#[test]
#[ignore = "needs QUOTAVIEW_SHARED"]
fn quantities_read_and_print_as_in_go() {
    let wrong = vectors("vectors/quantities.jsonl").into_iter().filter_map(|vector| {
        let text = |field: &str| vector[field].as_str().unwrap();
        let read = text("input").parse::<Quantity>().ok().map(|it| (it.amount, it.to_string()));
        let expected =
            (vector["valid"] == true).then(|| (decimal(text("value")), text("canonical").into()));
        (read != expected).then(|| format!("{vector}: {read:?}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
#[ignore = "needs QUOTAVIEW_SHARED"]
fn usage_adds_up_as_in_karmada() {
    for vector in vectors("vectors/usage.jsonl") {
        let mut ledger = Ledger::default();
        for (number, spec) in vector["bindings"].as_array().unwrap().iter().enumerate() {
            let metadata = json!({"namespace": "n", "name": format!("w{number}")});
            let (seen, _) =
                read_binding(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap();
            ledger.apply_bindings(Change::Applied(seen), Instant::now());
        }
        let used = ledger.namespace("n").into_iter().flat_map(|it| it.totals.used.iter());
        let used = BTreeMap::from_iter(used.map(|(name, amount)| (name.to_string(), amount)));
        let expected = vector["used"].as_object().unwrap().iter().map(|(name, text)| {
            (name.clone(), text.as_str().unwrap().parse::<Quantity>().unwrap().amount)
        });
        let expected = BTreeMap::from_iter(expected.filter(|(_, amount)| !amount.is_zero()));
        assert_eq!(used, expected, "{vector}");
    }
}

#[tokio::test]
#[ignore = "needs QUOTAVIEW_SHARED"]
async fn karmadas_own_objects_give_the_known_answers() {
    let path = shared("samples/fleet.json");
    let mut fleet: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let objects = fleet["items"].as_array_mut().unwrap();
    for object in objects.iter_mut() {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| !["resourceVersion", "uid", "managedFields"].contains(&&**key));
    }
    let plane = ControlPlane::start().await;
    let _server = sample::serve(&plane, objects).await;

    let (mut served, mut reported) = (Vec::new(), Vec::new());
    for view in VIEWS {
        let report = |more: &[&str]| {
            report_with(&[&[view, "-f", path.to_str().unwrap()], more].concat(), b"").ok()
        };
        served.push(kubectl(&plane, &format!("get {view} -A -o json")).await);
        reported.push(report(&["-o", "json"]));
        assert_eq!(rows(&kubectl(&plane, &format!("get {view} -A")).await), rows(&report(&[])));
    }
    for lists in [served, reported] {
        known_answers(&Vec::from_iter(lists.iter().map(|list| list.parse().unwrap())));
    }
    assert_eq!(
        rows(&kubectl(&plane, "get quotausages -A").await)[1..4],
        [
            "ml | compute | Available | 29.5/64 (46%) | 110.2Gi/256Gi (43%) | nvidia.com/gpu 6/8 (75%) | 1",
            "pasted | compute | Exceeded | 2/1 (200%) | <none> | limits.cpu ?/2, pods ?/3 | 0",
            "shop | compute | Available | 4/5 (80%) | 4Gi/16Gi (25%) | <none> | 1",
        ]
    );
}

/// `lists` has one for each of [`VIEWS`].
fn known_answers(lists: &[Value]) {
    let [quotas, workloads, clusters] = lists else { unreachable!() };
    assert_eq!(column(quotas, "/metadata/namespace"), json!(["ml", "pasted", "shop", "streams"]));
    assert_eq!(
        column(quotas, "/status/used"),
        json!([
            // Karmada rounded a request of 4.1Gi up to 4402341479 bytes before storing it.
            {"cpu": "29500m", "memory": "118286239541", "nvidia.com/gpu": "6"},
            {"requests.cpu": "2"},
            {"cpu": "4", "memory": "4Gi"},
            {"cpu": "9", "memory": "10240m"},
        ])
    );
    let states = json!(["Available", "Exceeded", "Available", "Available"]);
    assert_eq!(column(quotas, "/status/state"), states);
    assert_eq!(column(quotas, "/status/blocked"), json!([1, 0, 1, 0]));
    let [ml, pasted, shop, streams] = [0, 1, 2, 3].map(|place| &quotas["items"][place]["status"]);
    assert_eq!(json!([ml["pending"]["nvidia.com/gpu"], shop["pending"]["cpu"]]), json!(["4", "2"]));
    let member1 = &ml["clusters"][0];
    assert_eq!(json!([member1["used"]["cpu"], member1["assigned"]["cpu"]]), json!(["10", "32"]));
    let warnings = pasted["warnings"].to_string();
    assert_says(&warnings, &["NotMeasurable", "limits.cpu, pods", "IgnoredByKarmada"]);
    assert_says(&streams["warnings"].to_string(), &["SuspiciousUnit", "clicks-flinkdeployment"]);

    let workloads = workloads["items"].as_array().unwrap();
    let blocked = workloads.iter().filter(|workload| workload["status"]["state"] == "Blocked");
    assert_eq!(workloads.len(), 7, "a DaemonSet and a ConfigMap ask for nothing");
    assert_eq!(
        Value::from_iter(
            blocked.map(|it| json!([it["metadata"]["name"], it["status"]["shortBy"]]))
        ),
        json!([["train-deployment", {"nvidia.com/gpu": "2"}], ["web-deployment", {"cpu": "1"}]])
    );

    assert_eq!(column(clusters, "/status/used/cpu"), json!(["21", "12", "11500m"]));
    assert_eq!(column(clusters, "/status/assigned/cpu"), json!(["32", "16", null]));
    assert_eq!(column(clusters, "/metadata/labels/env"), json!(["prod", "prod", "staging"]));
}
