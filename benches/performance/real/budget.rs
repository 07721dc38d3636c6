//! One budget over 1,000 namespaces, on a control plane of its own.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::site::{QUOTAS, WATCH};
use crate::harness::{ControlPlane, objects};
use crate::measure::{cpu, each};
use crate::table::{Figure, Target, grouped, row};
use crate::{QUOTAVIEW, Run};

const MEMBERS: usize = 1000;
/// Above the default to keep this short, and below what the API server manages.
const QPS: u32 = 150;

pub async fn measure(run: &Run) {
    let plane = ControlPlane::start().await;
    plane.enable("budgets").await;
    each(MEMBERS, 8, async |index| {
        let mut namespace = objects::namespace(&format!("member-{index:04}"));
        namespace["metadata"]["labels"] = json!({"department": "research"});
        plane.load(&namespace).await;
    })
    .await;
    let flags = ["--controllers=*,budget", &format!("--kube-api-qps={QPS}"), "--kube-api-burst=10"];
    let server = plane.server(QUOTAVIEW).args(&flags).start().await;
    let mut quotas = plane.admin.stream(&format!("{QUOTAS}?{WATCH}")).await.unwrap();
    let (writes_before, cpu_before) = (writes(&plane).await, cpu(&server));

    let started = Instant::now();
    plane
        .load(&json!({
            "apiVersion": "budget.quotaview.io/v1alpha1",
            "kind": "QuotaBudget",
            "metadata": {"name": "research"},
            "spec": {
                "namespaceSelector": {"matchLabels": {"department": "research"}},
                "hard": {"cpu": (4 * MEMBERS).to_string()},
                "namespaceDefault": {"cpu": "4"},
            },
        }))
        .await;
    let mut settled = HashSet::new();
    while settled.len() < MEMBERS {
        let quota = quotas.event().await["object"].take();
        if quota["status"]["overall"]["cpu"] == "4" {
            settled.insert(quota["metadata"]["namespace"].to_string());
        }
    }
    let (time, used) = (started.elapsed(), cpu(&server) - cpu_before);

    // The budget's own status comes last.
    sleep(Duration::from_secs(1)).await;
    let writes_after = writes(&plane).await;
    let count = (writes_after - writes_before) as usize;
    let name = format!("its {} writes at {QPS}/s", grouped(count));
    let settling = row("A budget over 1,000 namespaces settles", time);
    run.table.add(
        settling
            .against(&name, Duration::from_secs(count as u64) / QPS)
            .target(Target::AtMostTimes(1.2)),
    );
    run.table.add(row("CPU for the same", used));
    sleep(run.load_time()).await;
    let later = Figure::Count((writes(&plane).await - writes_after) as f64);
    let quiet = row(format!("Writes in the next {:?}", run.load_time()), later);
    run.table.add(quiet.target(Target::AtMost(Figure::Count(0.0))));
}

async fn writes(plane: &ControlPlane) -> u64 {
    plane.writes_to("federatedresourcequotas").await + plane.writes_to("quotabudgets").await
}
