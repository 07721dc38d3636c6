//! QuotaBudgets, with the CRD and RBAC that we ship.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::contention::*;
use crate::harness::{ControlPlane, PATIENCE, Server, eventually, eventually_eq, objects};

const BUDGETS: &str = "/apis/budget.quotaview.io/v1alpha1/quotabudgets";
const STAMPED: &str = "quota-budget";

fn budget(name: &str, hard: &str, default: &str) -> Value {
    json!({
        "apiVersion": "budget.quotaview.io/v1alpha1",
        "kind": "QuotaBudget",
        "metadata": {"name": name},
        "spec": {"namespaceSelector": {"matchLabels": {name: "member"}}, "hard": {"cpu": hard}, "namespaceDefault": {"cpu": default}},
    })
}

fn member(name: &str, budgets: &[&str]) -> Value {
    let mut namespace = objects::namespace(name);
    namespace["metadata"]["labels"] = budgets.iter().map(|budget| (*budget, "member")).collect();
    namespace
}

async fn start() -> (ControlPlane, Server) {
    let plane = ControlPlane::start().await;
    plane.enable("budgets").await;
    let server =
        quotaview(&plane).args(&["--controllers=*,budget", "--leader-elect=false"]).start().await;
    (plane, server)
}

/// `a=4 b=0`: the cpu limit of each quota named `quota-budget`.
async fn stamped(plane: &ControlPlane) -> String {
    let quotas = plane.get(&format!("{QUOTAS}?fieldSelector=metadata.name={STAMPED}")).await.1;
    let limit = |quota: &Value| {
        format!("{}={}", quota["metadata"]["namespace"], quota["spec"]["overall"]["cpu"])
    };
    Vec::from_iter(quotas["items"].as_array().unwrap().iter().map(limit)).join(" ").replace('"', "")
}

async fn await_stamped(plane: &ControlPlane, expected: &str) {
    eventually_eq(PATIENCE, "the stamped limits", expected, async || stamped(plane).await).await;
}

/// `a:Granted:4 b:Pending:0(2)`, with what is short in brackets, then each condition.
async fn await_status(plane: &ControlPlane, budget: &str, expected: &str) {
    eventually_eq(PATIENCE, &format!("the status of {budget}"), expected, async || {
        let status = plane.get(&format!("{BUDGETS}/{budget}")).await.1["status"].take();
        let rows = status["namespaces"].as_array().into_iter().flatten().map(|row| {
            format!(
                "{}:{}:{}({})",
                row["name"], row["state"], row["granted"]["cpu"], row["shortBy"]["cpu"]
            )
        });
        let conditions = status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|condition| format!("{}={}", condition["type"], condition["status"]));
        Vec::from_iter(rows.chain(conditions))
            .join(" ")
            .replace("(null)", "")
            .replace(":null", "")
            .replace('"', "")
    })
    .await;
}

#[tokio::test]
async fn shares_follow_wishes_and_room_and_nobody_is_displaced() {
    let (plane, server) = start().await;
    plane.register(server.port()).await;
    let path = format!("{BUDGETS}/team");
    plane
        .load_all(
            &["a", "b", "c", "kube-extra", "karmada-es-one"].map(|name| member(name, &["team"])),
        )
        .await;
    plane.load_all(&[compute("a", &[("cpu", "77")]), budget("team", "10", "4")]).await;
    await_stamped(&plane, "a=4 b=4 c=0").await;
    await_status(
        &plane,
        "team",
        "a:Granted:4 b:Granted:4 c:Pending:0(2) Ready=True Overcommitted=False",
    )
    .await;
    let namespace_version =
        plane.get("/api/v1/namespaces/a").await.1["metadata"]["resourceVersion"].take();

    plane.load_all(&[cpus("c", "web", 1), cpus("a", "web", 3)]).await;
    await_stamped(&plane, "a=4 b=4 c=1").await;
    let warnings =
        plane.kubectl(&["get", "qu", "-n", "c", "-o", "jsonpath={..warnings}"]).await.ok();
    assert!(
        warnings.contains("BudgetPending")
            && warnings.contains("QuotaBudget team is short by cpu 2"),
        "{warnings}"
    );
    let row = |table: String| {
        Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace().take(10)).join(" ")
    };
    let expected = "team Pending cpu 10 cpu 9 cpu 4 3 1";
    eventually_eq(PATIENCE, "the table", expected, async || {
        row(plane.kubectl(&["get", "budgetusages"]).await.ok())
    })
    .await;
    let mut report = std::process::Command::new(env!("CARGO_BIN_EXE_quotaview"));
    report.args(["report", "budgetusages", "--kubeconfig"]).arg(plane.kubeconfig());
    assert_eq!(row(crate::harness::run(report).await.ok()), expected);
    assert_eq!(
        metric(&plane, &server, r#"quotaview_budget{budget="team",resource="cpu",type="used"}"#)
            .await,
        4.0
    );
    assert!(plane.kubectl(&["get", "quotabudgets"]).await.ok().contains(r#"{"cpu":"10"}"#));

    // A lower wish reaches members, but not below their usage, and makes room at once.
    plane.edit(&path, json!({"spec": {"namespaceDefault": {"cpu": "2"}, "overrides": [{"namespace": "c", "hard": {"cpu": 5}}]}})).await;
    await_stamped(&plane, "a=3 b=2 c=5").await;
    plane.delete(&binding_path("a", "web")).await;
    await_stamped(&plane, "a=2 b=2 c=5").await;

    plane
        .edit(&path, json!({"spec": {"hard": {"cpu": "6"}, "namespaceDefault": {"cpu": "3"}}}))
        .await;
    await_status(
        &plane,
        "team",
        "a:Pending:2(4) b:Pending:2(4) c:Granted:5 Ready=True Overcommitted=True",
    )
    .await;
    assert!(
        plane.get(&path).await.1["status"]["conditions"][1]["message"]
            .as_str()
            .unwrap()
            .contains("by cpu 3")
    );
    plane.edit("/api/v1/namespaces/c", json!({"metadata": {"labels": null}})).await;
    await_stamped(&plane, "a=3 b=3").await;
    plane.delete("/api/v1/namespaces/b").await;
    await_status(&plane, "team", "a:Granted:3 Ready=True Overcommitted=False").await;

    let writes = async || plane.writes_to("quotabudgets").await;
    // The API server counts a write only after it has become visible.
    plane.load(&cpus("a", "first", 1)).await;
    plane.await_stored_cpus("a", 1).await;
    let settled = writes().await;
    plane.load(&cpus("a", "second", 1)).await;
    plane.await_stored_cpus("a", 2).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(writes().await, settled);

    plane.delete(&path).await;
    await_stamped(&plane, "").await;
    assert_eq!(plane.get(&quota_path("a", "compute")).await.1["spec"]["overall"]["cpu"], "77");
    assert_eq!(
        plane.get("/api/v1/namespaces/a").await.1["metadata"]["resourceVersion"],
        namespace_version
    );
}

#[tokio::test]
async fn edits_are_undone_and_what_is_someone_elses_is_left_alone() {
    let (plane, _server) = start().await;
    plane.load_all(&[member("a", &["young"]), member("foreign", &["young"])]).await;
    plane
        .load_all(&[
            objects::quota("foreign", STAMPED, &[("cpu", "50")]).build(),
            budget("old", "9", "1"),
            budget("young", "9", "2"),
        ])
        .await;
    await_status(&plane, "young", "a:Granted:2 foreign:Conflict Ready=False Overcommitted=False")
        .await;

    // A share is recorded before its quota is stamped.
    await_stamped(&plane, "a=2 foreign=50").await;
    let path = quota_path("a", STAMPED);
    let essence = async || {
        let quota = plane.get(&path).await.1;
        json!([quota["spec"], quota["metadata"]["ownerReferences"]])
    };
    let original = essence().await;
    assert_eq!(original[1][0]["name"], "young");
    for edit in [
        json!({"spec": {"overall": {"cpu": "99"}}, "metadata": {"ownerReferences": null}}),
        json!({"spec": {"overall": {"cpu": null, "memory": "-1"}, "staticAssignments": [{"clusterName": "x", "hard": {}}]}}),
        Value::Null,
    ] {
        let (code, _) = if edit.is_null() {
            plane.delete(&path).await
        } else {
            plane.patch(&path, &edit).await
        };
        assert_eq!(code, 200);
        eventually_eq(PATIENCE, "the quota", original.clone(), essence).await;
    }

    // The present owner keeps a namespace, and a new one goes to the older budget.
    plane.edit("/api/v1/namespaces/a", member("a", &["old"])).await;
    plane.load(&member("both", &["old", "young"])).await;
    await_status(&plane, "old", "a:Conflict both:Granted:1 Ready=False Overcommitted=False").await;
    await_stamped(&plane, "a=2 both=1 foreign=50").await;
    let await_ready = async |budget: &str, field: &str, expected: &str| {
        eventually_eq(PATIENCE, field, expected, async || {
            plane.get(&format!("{BUDGETS}/{budget}")).await.1["status"]["conditions"][0][field]
                .clone()
        })
        .await;
    };
    let message = "Namespace a belongs to the budget young. Namespaces in conflict: 1.";
    await_ready("old", "message", message).await;

    // The schema can't see that a label key is malformed.
    let invalid = json!({"spec": {"namespaceDefault": {"cpu": "5"}, "namespaceSelector": {"matchLabels": {"no spaces": "x"}}}});
    plane.edit(&format!("{BUDGETS}/young"), invalid).await;
    await_ready("young", "reason", "InvalidSpec").await;
    assert_eq!(stamped(&plane).await, "a=2 both=1 foreign=50");
    plane.delete(&format!("{BUDGETS}/young")).await;
    await_stamped(&plane, "a=1 both=1 foreign=50").await;

    for (spec, complaint) in [
        (json!({"namespaceSelector": {"matchLabels": null}}), "must not be empty"),
        (json!({"hard": {"memory": "1Gi"}}), "the same keys as hard"),
        (
            json!({"hard": {"pods": "1"}, "namespaceDefault": {"pods": "1"}}),
            "keys that Karmada enforces",
        ),
        (
            json!({"hard": {"requests.a.io/b": "1"}, "namespaceDefault": {"requests.a.io/b": "1"}}),
            "keys that Karmada enforces",
        ),
        (json!({"hard": {"cpu": "-1"}}), "should match"),
        (json!({"hard": {"cpu": -1}}), "greater than or equal to 0"),
        (json!({"overrides": [{"namespace": "a", "hard": {"memory": "1"}}]}), "keys that hard has"),
        (
            json!({"overrides": [{"namespace": "a", "hard": {}}, {"namespace": "a", "hard": {}}]}),
            "Duplicate",
        ),
    ] {
        let (code, status) = plane.patch(&format!("{BUDGETS}/old"), &json!({"spec": spec})).await;
        assert!(
            code == 422 && status["message"].as_str().unwrap().contains(complaint),
            "{spec}: {status}"
        );
    }
}

#[tokio::test]
async fn a_namespace_that_refuses_its_quota_holds_up_no_other() {
    let plane = ControlPlane::start().await;
    plane.enable("budgets").await;
    let _policy =
        Webhook::start(&plane, "policy", "federatedresourcequotas", |request| async move {
            if request["namespace"] == "closed" { Err("not here".into()) } else { Ok(()) }
        })
        .await;
    let flags = ["--controllers=*,budget", "--rate-limiter-base-delay=15m"];
    let server = quotaview(&plane).args(&flags).start().await;
    let namespaces = ["closed", "open"].map(|name| member(name, &["team"]));
    plane.load_all(&namespaces).await;
    plane.load(&budget("team", "10", "2")).await;
    await_stamped(&plane, "open=2").await;

    plane.edit(&quota_path("open", STAMPED), json!({"spec": {"overall": {"cpu": "9"}}})).await;
    plane.load(&member("young", &["team"])).await;
    await_stamped(&plane, "open=2 young=2").await;
    assert_eq!(server.log().matches("not here").count(), 1, "{}", server.log());
}

#[tokio::test]
async fn a_quota_that_is_altered_as_it_is_written_backs_off_and_is_named() {
    let plane = ControlPlane::start().await;
    plane.enable("budgets").await;
    // A default does what a mutating policy would.
    let holding = |properties: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let default = json!([{"clusterName": "east", "hard": {}}]);
    let assignments = json!({"type": "array", "items": holding(json!({})), "default": default});
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/federatedresourcequotas.policy.karmada.io";
    let mut versions = plane.get(crd).await.1["spec"]["versions"].clone();
    versions[0]["schema"]["openAPIV3Schema"] =
        holding(json!({"spec": holding(json!({"staticAssignments": assignments}))}));
    plane.edit(crd, json!({"spec": {"versions": versions}})).await;
    let probe = compute("karmada-system", &[("cpu", "1")]);
    let dry_run = format!("{}?dryRun=All", objects::collection(&probe));
    eventually_eq(PATIENCE, "the default", default, async || {
        let probe = json!({"apiVersion": probe["apiVersion"], "kind": probe["kind"], "metadata": probe["metadata"], "spec": {}});
        plane.create(&dry_run, &probe).await.1["spec"]["staticAssignments"].clone()
    })
    .await;

    plane.load_all(&[member("a", &["team"]), budget("team", "10", "2")]).await;
    let flags = ["--controllers=budget", "--rate-limiter-base-delay=15m"];
    let server = quotaview(&plane).args(&flags).start().await;
    await_status(&plane, "team", "a:Granted:2 Ready=True Overcommitted=False").await;
    plane.load(&member("b", &["team"])).await;
    await_stamped(&plane, "a=2 b=2").await;
    assert_eq!(server.log().matches("something alters a/quota-budget").count(), 1);
}

/// A webhook lets one write through at a time, and the server is killed after each.
#[tokio::test]
async fn a_crash_between_any_two_writes_hands_out_no_share_twice() {
    let (plane, mut server) = start().await;
    plane
        .load_all(&[
            member("a", &["team"]),
            member("b", &["team"]),
            member("c", &["team"]),
            budget("team", "10", "5"),
        ])
        .await;
    await_status(
        &plane,
        "team",
        "a:Granted:5 b:Granted:5 c:Pending:0(5) Ready=True Overcommitted=False",
    )
    .await;
    // A status write that beats a restamp would make the API server admit that one twice.
    for (namespace, limit) in [("a", "5"), ("b", "5"), ("c", "0")] {
        eventually_eq(PATIENCE, "the mirrored limit", limit, async || {
            plane.get(&quota_path(namespace, STAMPED)).await.1["status"]["overall"]["cpu"].clone()
        })
        .await;
    }
    server.kill();
    let wishes =
        json!([{"namespace": "a", "hard": {"cpu": "1"}}, {"namespace": "d", "hard": {"cpu": "4"}}]);
    plane.edit(&format!("{BUDGETS}/team"), json!({"spec": {"overrides": wishes}})).await;
    plane.edit("/api/v1/namespaces/b", json!({"metadata": {"labels": null}})).await;
    plane.load(&member("d", &["team"])).await;

    let tickets = Arc::new(Mutex::new(0));
    let mut gates = Vec::new();
    for resource in ["federatedresourcequotas", "quotabudgets"] {
        let tickets = tickets.clone();
        let gate = move |request: Value| {
            let is_free = request["subResource"] == "status" && request["name"] == STAMPED;
            std::future::ready(if is_free || std::mem::take(&mut *tickets.lock()) > 0 {
                Ok(())
            } else {
                Err("crashed".into())
            })
        };
        gates.push(Webhook::start(&plane, resource, resource, gate).await);
    }
    let state = async || {
        (stamped(&plane).await, plane.get(&format!("{BUDGETS}/team")).await.1["status"].take())
    };
    let mut crashes = 0;
    while stamped(&plane).await != "a=1 c=5 d=4" {
        let before = state().await;
        *tickets.lock() = 1;
        server.respawn();
        eventually(PATIENCE, "one write", async || {
            (state().await != before).then_some(()).ok_or(&before)
        })
        .await;
        server.kill();
        crashes += 1;

        let (limits, status) = state().await;
        let cpus = |row: &Value| row["granted"]["cpu"].as_str().unwrap().parse::<i64>().unwrap();
        let granted: BTreeMap<_, _> = status["namespaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["name"].as_str().unwrap(), cpus(row)))
            .collect();
        assert!(granted.values().sum::<i64>() <= 10, "{granted:?}");
        for (namespace, limit) in limits.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            assert!(
                limit.parse::<i64>().unwrap() <= granted[namespace],
                "{limits} against {granted:?}"
            );
        }
    }
    assert!(crashes >= 5);
}
