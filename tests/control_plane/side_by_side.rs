//! Beside Karmada's own programs: `KARMADA_BIN=FOLDER cargo test side_by_side:: -- --ignored`.

use std::time::Duration;

use serde_json::json;

use crate::contention::*;
use crate::harness::{ControlPlane, PATIENCE, eventually, eventually_eq, objects};

const STOOD_DOWN: &str = "quotaview_status_stood_down";
const WRITTEN: &str = r#"quotaview_reconciles_total{controller="status",result="written"}"#;

#[tokio::test]
#[ignore = "needs KARMADA_BIN"]
async fn the_limit_holds_beside_karmadas_webhook() {
    let plane = ControlPlane::start().await;
    plane.load_all(&[compute("shop", &[("cpu", "10")])]).await;
    let _webhooks = (plane.start_karmada_webhook().await, slow_webhook(&plane).await);
    let server = quotaview(&plane).start().await;
    // Karmada's webhook frees a scale-down before it is stored, and so can overrun a quota on its own.
    let (watch, churn) =
        (PeakWatch::start(&plane, "shop"), Churn::without_scale_downs(&plane, "shop", 6));
    churn.advance(200).await;
    churn.stop().await;
    assert_eq!(watch.peak(), 10);

    let churn = Churn::start(&plane, "shop", 6);
    churn.advance(100).await;
    churn.stop().await;
    let path = quota_path("shop", "compute");
    eventually_eq(PATIENCE, "status less what is stored", 0, async || {
        stored_cpus(&plane.get(&path).await.1) - watch.now()
    })
    .await;
    assert_eq!(metric(&plane, &server, STOOD_DOWN).await, 0.0);
}

#[tokio::test]
#[ignore = "needs KARMADA_BIN, and takes over five minutes"]
async fn it_yields_to_a_default_karmada_and_resumes_once_the_gate_is_on() {
    let plane = ControlPlane::start().await;
    let teams = Vec::from_iter((0..50).map(|number| format!("team-{number}")));
    plane
        .load_all(&Vec::from_iter(
            teams.iter().flat_map(|team| [compute(team, &[("cpu", "9")]), cpus(team, "web", 2)]),
        ))
        .await;
    let karmada =
        plane.start_karmada_controller_manager("federatedResourceQuotaStatus", false).await;
    let last = quota_path("team-9", "compute");
    eventually_eq(PATIENCE, "Karmada's status", "9", async || {
        plane.get(&last).await.1["status"]["overall"]["cpu"].clone()
    })
    .await;

    let server = quotaview(&plane).start().await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(metric(&plane, &server, STOOD_DOWN).await, 1.0);
    let writes = metric(&plane, &server, WRITTEN).await;
    assert!(writes <= 20.0, "{writes} writes");
    eprintln!("{writes} writes in the first minute");

    // Both of its controllers are on now, which is no fight.
    drop(karmada);
    let _karmada = plane
        .start_karmada_controller_manager(
            "federatedResourceQuotaStatus,federatedResourceQuotaEnforcement",
            true,
        )
        .await;
    plane.await_stored_cpus("team-9", 2).await;
    plane.load(&cpus("team-9", "api", 1)).await;
    eventually_eq(PATIENCE * 3, "standing down", 0.0, async || {
        metric(&plane, &server, STOOD_DOWN).await
    })
    .await;
    let (watch, churn) = (PeakWatch::start(&plane, "team-1"), Churn::start(&plane, "team-1", 4));
    churn.advance(300).await;
    churn.stop().await;
    let path = quota_path("team-1", "compute");
    eventually_eq(PATIENCE, "status less what is stored", 0, async || {
        stored_cpus(&plane.get(&path).await.1) - watch.now()
    })
    .await;
    assert_eq!(metric(&plane, &server, STOOD_DOWN).await, 0.0);
}

#[tokio::test]
#[ignore = "needs KARMADA_BIN"]
async fn karmadas_scheduler_marks_a_binding_that_we_deny() {
    let plane = ControlPlane::start().await;
    let mut cluster = objects::cluster("member1", "north", &[]);
    cluster["status"]["apiEnablements"] = json!([{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment", "name": "deployments"}]}]);
    let mut binding =
        objects::binding("shop", "web").request(&[("cpu", "1")]).replicas(6).duplicated().build();
    binding["metadata"]["labels"] = json!({"propagationpolicy.karmada.io/permanent-id": "1"});
    plane.load_all(&[cluster, compute("shop", &[("cpu", "5")]), binding.clone()]).await;
    let server = quotaview(&plane).webhook().start().await;
    plane.register(server.port()).await;
    plane.register_webhook(server.webhook_port()).await;
    let _scheduler = plane.start_karmada_scheduler().await;

    let condition = eventually(PATIENCE, "a condition", async || {
        let condition =
            plane.get(&objects::path(&binding)).await.1["status"]["conditions"][0].clone();
        if condition["reason"] == "QuotaExceeded" { Ok(condition) } else { Err(condition) }
    })
    .await;
    assert!(
        condition["message"]
            .as_str()
            .unwrap()
            .ends_with("requested sum 6, limit 5. It is short by 1.")
    );
    let short_by = [
        "get",
        "workloadusages",
        "-A",
        "--field-selector=status.state=Blocked",
        "-o=jsonpath={..shortBy.cpu}",
    ];
    eventually_eq(PATIENCE, "what it is short by", "1", async || {
        plane.kubectl(&short_by).await.ok()
    })
    .await;
    plane.edit(&objects::path(&binding), json!({"spec": {"replicas": 5}})).await;
    plane.await_stored_cpus("shop", 5).await;
}
