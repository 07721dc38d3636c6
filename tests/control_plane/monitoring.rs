//! /metrics, and the alert rules and Grafana dashboard that we ship for it.

mod prometheus;

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::objects::{self, binding, cluster, quota};
use crate::harness::{ControlPlane, PATIENCE, eventually, eventually_eq, run};
use prometheus::{Prometheus, Samples, program};

const QUOTAVIEW: &str = env!("CARGO_BIN_EXE_quotaview");
const ALERTS: &str = include_str!("../../deploy/chart/files/alerts.yaml");
const GRAFANA: &str = include_str!("../../deploy/chart/files/grafana-dashboard.json");
const QUOTA_USAGES: &str = "/apis/usage.quotaview.io/v1alpha1/quotausages";

#[tokio::test]
async fn alert_rules_pass_their_unit_tests() {
    const TESTS: &str = "tests/control_plane/monitoring/alerts.test.yaml";
    let mut promtool = Command::new(program("promtool"));
    promtool.args(["test", "rules", TESTS]).current_dir(env!("CARGO_MANIFEST_DIR"));
    run(promtool).await.ok();

    let tests = include_str!("monitoring/alerts.test.yaml");
    for alert in alert_queries().keys() {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "no test has {alert} fire");
    }
}

#[tokio::test]
async fn metrics_need_rights_and_follow_quotas() {
    const HOSTILE: &str = "a\"} 1\nforged_total{b=\"\\";
    let plane = ControlPlane::start().await;
    let shop = quota("shop", "compute", &[("cpu", "4"), (HOSTILE, "7")]).build();
    let web = binding("shop", "web").request(&[("cpu", "500m")]).on("east", 3).build();
    plane.load_all(&[shop.clone(), web, quota("ml", "compute", &[("cpu", "1")]).build()]).await;
    let server = plane.server(QUOTAVIEW).start().await;
    let token = scraper_token(&plane).await;

    assert!(matches!(server.client().get("/metrics").await.code, 401 | 403));
    let stranger = server.client().token(&plane.token("shop", "stranger").await);
    assert_eq!(stranger.get("/metrics").await.code, 403);

    let prometheus = Prometheus::start(&plane, &token, &[&server]);
    let hostile = format!("resource={HOSTILE} type=hard");
    let expected =
        [(&*hostile, 7.), ("resource=cpu type=hard", 4.), ("resource=cpu type=used", 1.5)];
    let query = r#"sum by (resource, type) (quotaview_quota{namespace="shop"} > 0)"#;
    expect(&prometheus, query, &expected).await;
    expect(&prometheus, "forged_total", &[]).await;

    plane.delete(&objects::path(&shop)).await;
    expect(&prometheus, r#"group by (namespace) ({quota="compute"})"#, &[("namespace=ml", 1.)])
        .await;
}

#[tokio::test]
async fn grafana_and_alerts_are_right_with_two_replicas() {
    let plane = ControlPlane::start().await;
    plane.enable("budgets").await;
    plane.load_all(&fleet()).await;
    let replica = || plane.server(QUOTAVIEW).args(&["--controllers=*,budget"]).webhook().start();
    let (first, second) = tokio::join!(replica(), replica());
    let prometheus = Prometheus::start(&plane, &scraper_token(&plane).await, &[&first, &second]);
    plane.register_webhook(first.webhook_port()).await;
    let admin = plane.ca.client("admin", &["system:masters"]);
    let clients = [&first, &second].map(|replica| replica.client().identity(&admin));
    let mut watches = Vec::new();
    for client in &clients {
        watches.push(client.stream(&format!("{QUOTA_USAGES}?watch=true")).await.unwrap());
    }
    // Only once both export everything could a query count twice.
    expect(
        &prometheus,
        r#"count(quotaview_quota{quota="quota-budget",resource="cpu",type="hard"})"#,
        &[("", 2.)],
    )
    .await;

    let mut panels = panel_queries(".+");
    for (panel, expected) in expected_panels() {
        let query = panels.remove(panel).unwrap_or_else(|| panic!("there is no panel {panel}"));
        expect(&prometheus, &query, &expected).await;
    }
    // What is left are rates and ages. Those have no fixed value, and need activity to have any.
    let mut round = 0;
    for (panel, query) in &panels {
        eventually(PATIENCE, &format!("figures in the panel {panel}"), async || {
            let samples = prometheus.query(query).await?;
            let is_per_replica = |labels: &String| labels.contains("pod=");
            assert!(!samples.keys().any(is_per_replica), "{panel}: {samples:?}");
            if !samples.values().any(|value| *value > 0.) {
                round += 1;
                let work = binding("lab", &format!("job-{round}")).request(&[("cpu", "1m")]);
                let work = work.on("east", 1).build();
                // Admission stores the growth, and only a deletion leaves the controller a write.
                plane.load(&work).await;
                plane.delete(&objects::path(&work)).await;
                clients[round % 2].get(QUOTA_USAGES).await;
                anyhow::bail!("{query} gives {samples:?}");
            }
            Ok(())
        })
        .await;
    }

    let narrowed = panel_queries("(full|near)");
    for (panel, value) in [("Quotas A", 3.), ("Exceeded A", 0.)] {
        expect(&prometheus, &narrowed[panel], &[("", value)]).await;
    }
    let grafana: Value = serde_json::from_str(GRAFANA).unwrap();
    let variable = grafana["templating"]["list"][1]["query"].as_str().unwrap();
    let (metric, label) =
        variable["label_values(".len()..variable.len() - 1].split_once(',').unwrap();
    let namespaces = ["namespace=full", "namespace=lab", "namespace=near", "namespace=over"];
    expect(
        &prometheus,
        &format!("group by ({label}) ({metric})"),
        &namespaces.map(|labels| (labels, 1.)),
    )
    .await;

    for (alert, query) in alert_queries() {
        let expected: &[_] = match &*alert {
            "FederatedQuotaNearLimit" => &[(FULL, 1.), (NEAR, 0.9)],
            "FederatedQuotaExceeded" => &[(OVER, 2.)],
            "FederatedQuotaBlocksWorkloads" => &[("namespace=full", 1.)],
            _ => &[],
        };
        expect(&prometheus, &query, expected).await;
    }
}

const FULL: &str = "namespace=full quota=compute resource=cpu";
const ROOMY: &str = "namespace=full quota=roomy resource=cpu";
const LAB: &str = "namespace=lab quota=quota-budget resource=cpu";
const NEAR: &str = "namespace=near quota=compute resource=cpu";
const OVER: &str = "namespace=over quota=compute resource=cpu";

fn fleet() -> Vec<Value> {
    let work =
        |namespace, name| binding(namespace, name).request(&[("cpu", "1"), ("memory", "1G")]);
    let mut lab = objects::namespace("lab");
    lab["metadata"]["labels"] = json!({"team": "research"});
    vec![
        cluster("east", "us-east", &[]),
        quota("near", "compute", &[("cpu", "10")]).assign("east", &[("cpu", "10")]).build(),
        work("near", "web").on("east", 9).build(),
        quota("full", "compute", &[("cpu", "2")]).build(),
        quota("full", "roomy", &[("cpu", "8")]).build(),
        work("full", "web").on("east", 2).build(),
        work("full", "waiting").replicas(3).blocked("compute", "cpu", "5", "2").build(),
        quota("over", "compute", &[("cpu", "4")]).build(),
        work("over", "web").on("west", 6).build(),
        lab,
        json!({
            "apiVersion": "budget.quotaview.io/v1alpha1",
            "kind": "QuotaBudget",
            "metadata": {"name": "research"},
            "spec": {
                "namespaceSelector": {"matchLabels": {"team": "research"}},
                "hard": {"cpu": "100"},
                "namespaceDefault": {"cpu": "25"},
            },
        }),
    ]
}

fn expected_panels() -> Vec<(&'static str, Vec<(&'static str, f64)>)> {
    let limits =
        |values: [f64; 5]| [FULL, ROOMY, LAB, NEAR, OVER].into_iter().zip(values).collect();
    let single = |value| vec![("", value)];
    let (east, west) = ("cluster=east type=used", "cluster=west type=used");
    vec![
        ("Quotas A", single(5.)),
        ("Near limit or full A", single(2.)),
        ("Exceeded A", single(1.)),
        ("Blocked workloads A", single(1.)),
        ("Drifting A", single(0.)),
        ("Replicas answering A", single(2.)),
        ("Fullest limits A", limits([1., 0.25, 0., 0.9, 1.5])),
        ("Share used A", limits([1., 0.25, 0., 0.9, 1.5])),
        ("Limits A", limits([2., 2., 0., 9., 6.])),
        ("Limits B", limits([3., 3., 0., 0., 0.])),
        ("Limits C", limits([2., 8., 25., 10., 4.])),
        ("Blocked by namespace A", vec![("namespace=full", 1.)]),
        ("CPU by cluster A", vec![(east, 11.), ("cluster=east type=assigned", 10.), (west, 6.)]),
        ("Memory by cluster A", vec![(east, 11e9), (west, 6e9)]),
        (
            "Budgets A",
            vec![
                ("budget=research resource=cpu type=allocated", 0.25),
                ("budget=research resource=cpu type=used", 0.),
            ],
        ),
        ("Open watches A", single(2.)),
        ("Controller health A", single(1.)),
        ("Controller health B", single(0.)),
        ("Controller health C", single(0.)),
    ]
}

/// By the panel's title and the query's letter, with variables filled in as Grafana would.
fn panel_queries(namespace: &str) -> BTreeMap<String, String> {
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    let mut queries = BTreeMap::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().into_iter().flatten() {
            let name = format!("{} {}", text(&panel["title"]), text(&target["refId"]));
            let query = text(&target["expr"]).replace("$namespace", namespace);
            queries.insert(name, query.replace("$__rate_interval", "5m"));
        }
    }
    assert_eq!(queries.len(), GRAFANA.matches("\"expr\"").count(), "a query is left out");
    queries
}

fn alert_queries() -> BTreeMap<String, String> {
    let file: Value = serde_saphyr::from_str(ALERTS).unwrap();
    let groups = file["groups"].as_array().unwrap().iter();
    let rules = groups.flat_map(|group| group["rules"].as_array().unwrap());
    rules.map(|rule| (text(&rule["alert"]), text(&rule["expr"]))).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

async fn scraper_token(plane: &ControlPlane) -> String {
    let binding = "create clusterrolebinding prometheus --clusterrole=quotaview:metrics-reader \
                   --serviceaccount=karmada-system:prometheus";
    plane.kubectl(&binding.split_whitespace().collect::<Vec<_>>()).await.ok();
    plane.token("karmada-system", "prometheus").await
}

async fn expect(prometheus: &Prometheus, query: &str, expected: &[(&str, f64)]) {
    let expected: Samples =
        expected.iter().map(|(labels, value)| (labels.to_string(), *value)).collect();
    eventually_eq(PATIENCE, query, Ok(expected), async || {
        prometheus.query(query).await.map_err(|error| format!("{error:#}"))
    })
    .await;
}
