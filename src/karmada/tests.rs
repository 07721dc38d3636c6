use serde_json::{Value, json};

use super::*;
use crate::ledger::Charge;
use crate::ledger::tests::{limits, resources};

fn binding(spec: Value, status: Value) -> String {
    json!({"metadata": {"namespace": "n", "name": "web"}, "spec": spec, "status": status})
        .to_string()
}

fn charge(spec: Value, status: Value) -> Charge {
    read_binding(&binding(spec, status)).unwrap().0.binding.charge.clone()
}

fn spec(cpu: Value, replicas: &[i64]) -> Value {
    let clusters = replicas
        .iter()
        .enumerate()
        .map(|(name, replicas)| json!({"name": name, "replicas": replicas}));
    json!({"replicaRequirements": {"resourceRequest": {"cpu": cpu}}, "clusters": Vec::from_iter(clusters)})
}

#[test]
fn quantities_may_be_bare_numbers_or_padded() {
    for cpu in [json!("500m"), json!(0.5), json!(" 0.5 ")] {
        assert_eq!(charge(spec(cpu, &[4]), Value::Null).used(), resources(&[("cpu", "2")]));
    }
}

#[test]
fn an_unreadable_binding_keeps_its_name_and_gives_the_cause() {
    for (spec, cause) in [
        (spec(json!("1e999999999"), &[1]), r#"its request for cpu, "1e999999999" is too large"#),
        (
            json!({"clusters": 3}),
            "it is unreadable: invalid type: integer `3`, expected a sequence",
        ),
    ] {
        let (seen, _) = read_binding(&binding(spec, Value::Null)).unwrap();
        assert_eq!((&*seen.binding.name, seen.binding.charge.why_invalid()), ("web", Some(cause)));
    }
}

#[test]
fn every_spelling_of_a_refusal_by_quota_blocks() {
    for (status, reason, message, blocked) in [
        ("False", "QuotaExceeded", "", true),
        (
            "False",
            "SchedulerError",
            "denied: FederatedResourceQuota(n/q) exceeded for resource cpu: x",
            true,
        ),
        ("False", "SchedulerError", "denied: Quota exceeded for FederatedResourceQuota n/q.", true),
        ("False", "SchedulerError", "failed to apply FederatedResourceQuota updates", false),
        ("True", "QuotaExceeded", "", false),
    ] {
        let condition =
            json!({"type": "Scheduled", "status": status, "reason": reason, "message": message});
        let charge = charge(spec(json!(1), &[1]), json!({"conditions": [condition]}));
        assert_eq!(charge.is_blocked(), blocked, "{condition}");
    }
}

#[test]
fn a_failover_keeps_the_amounts_of_an_invalid_binding() {
    let with = |replicas| binding(spec(json!("-1"), replicas), Value::Null);
    assert!(has_same_amounts(&with(&[2, 2]), &with(&[4])));
    assert!(!has_same_amounts(&with(&[2, 2]), &with(&[5])));
    assert!(!has_same_amounts(&with(&[2, 2]), &with(&[9, -5])));
}

#[test]
fn a_status_patch_drops_foreign_keys_and_bad_limits() {
    let stored = json!({
        "metadata": {"name": "q", "resourceVersion": "7"},
        "spec": {"overall": {"cpu": 4, "memory": "-1Gi", "pods": "1e1.5"}},
        "status": {"overall": {"gone": "1"}, "overallUsed": {"pods": "3", "cpu": "x"}},
    });
    let (quota, _) = read_quota(&stored.to_string()).unwrap();
    assert_eq!(quota.faults.len(), 2);
    let status =
        json!({"overall": {"cpu": "4", "gone": null}, "overallUsed": {"cpu": "1", "pods": null}});
    let patch = json!({"metadata": {"resourceVersion": "7"}, "status": status});
    assert_eq!(super::quota::status_patch(&quota, &limits(&[("cpu", "1")])), patch);
}
