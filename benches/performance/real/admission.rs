//! 32 writers create bindings that all fit, in one namespace.

use std::time::Duration;

use serde_json::json;

use super::Site;
use crate::Run;
use crate::fleet::LIMITS;
use crate::harness::{ControlPlane, karmada_bin, objects};
use crate::measure::{Tally, collect_garbage};
use crate::table::{Figure, Target, row};

const WRITERS: usize = 32;
const OUR_WEBHOOK: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/quotaview";

pub async fn measure(run: &Run, site: &mut Site) {
    let (plane, server) = site.serve(run).await;
    // With no quota there, quotaview has no status to write and stays out of the baseline.
    plane.load(&objects::namespace("unchecked")).await;
    let bare = create(plane, "unchecked", run.load_time()).await;
    assert_eq!(bare.failed, 0, "creates failed with no webhook");

    add_quota(plane, "ours").await;
    plane.register_webhook(server.webhook_port()).await;
    let ours = create(plane, "ours", run.load_time()).await;
    plane.delete(OUR_WEBHOOK).await;
    // Its status writes would conflict with those of Karmada's webhook.
    site.stop_serving();
    let admitted = || row("Admitted, 32 writers", ours.rate());
    run.table.add(admitted().against("no webhook", bare.rate()).target(Target::AtLeastTimes(0.5)));

    let karmada = async {
        add_quota(&site.plane, "theirs").await;
        let _webhook = site.plane.start_karmada_webhook().await;
        // It admits so few that a short run would count next to none.
        create(&site.plane, "theirs", 2 * run.load_time()).await
    };
    let theirs = match karmada_bin() {
        Some(_) => run.table.attempt("admission: Karmada", karmada).await,
        None => None,
    };
    if let Some(theirs) = &theirs {
        run.table.add(admitted().against("Karmada", theirs.rate()));
    }
    let failures = |tally: &Tally| Figure::Count(tally.failed.into());
    let name =
        format!("Karmada, of {}", theirs.as_ref().map_or(0, |tally| tally.passed + tally.failed));
    let failed = row("Failed requests in the same", failures(&ours))
        .beside(&name, theirs.as_ref().map(failures));
    run.table.add(failed.target(Target::AtMost(Figure::Count(0.0))));
}

async fn add_quota(plane: &ControlPlane, namespace: &str) {
    let mut quota = objects::quota(namespace, "compute", LIMITS).build();
    // Karmada's webhook passes everything until a controller has written this.
    quota["status"] = json!({"overall": quota["spec"]["overall"]});
    plane.load_all(&[quota]).await;
}

async fn create(plane: &ControlPlane, namespace: &str, length: Duration) -> Tally {
    collect_garbage(plane).await;
    Tally::of(length, WRITERS, async |serial| {
        let binding = objects::binding(namespace, &format!("new-{serial}"));
        let binding =
            binding.request(&[("cpu", "100m"), ("memory", "128Mi")]).on("member-000", 2).build();
        plane.admin.post(&objects::collection(&binding), &binding).await.code == 201
    })
    .await
}
