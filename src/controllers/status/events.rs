//! Events on a quota. They mark transitions only.

use http::Method;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::controllers::Context;
use crate::karmada::{QUOTAS, Resource};
use crate::ledger::{Identity, Quota};

const EVENTS: Resource = Resource::of::<Event>();
const LONGEST_NOTE: usize = 1024;

#[derive(Clone, Copy)]
pub enum Note {
    Exceeded,
    Recovered,
    WriteFailed,
    StoodDown,
}

/// An Event is a courtesy, so one that fails is logged and not tried again.
pub async fn record(context: &Context, quota: &Quota, note: Note, message: &str) {
    let (severity, reason) = match note {
        Note::Exceeded => ("Warning", "QuotaExceeded"),
        Note::Recovered => ("Normal", "QuotaRecovered"),
        Note::WriteFailed => ("Warning", "StatusWriteFailed"),
        Note::StoodDown => ("Warning", "StatusWriteUndone"),
    };
    let Identity { key, uid, .. } = &quota.identity;
    let event = json!({
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"generateName": "quotaview-"},
        "regarding": {
            "apiVersion": QUOTAS.api_version,
            "kind": QUOTAS.kind,
            "namespace": key.namespace,
            "name": key.name,
            "uid": uid.to_string(),
        },
        "eventTime": MicroTime(Timestamp::now()),
        "type": severity,
        "reason": reason,
        "note": message[..message.floor_char_boundary(LONGEST_NOTE)],
        "action": "SyncStatus",
        "reportingController": "quotaview.io/status",
        "reportingInstance": context.identity,
    });
    context.throttle.wait().await;
    if let Err(error) =
        context.upstream.write(Method::POST, &EVENTS.collection(&key.namespace), &event).await
    {
        tracing::warn!(quota = %key, "cannot record the Event {reason}: {}", error.with_cure(EVENTS));
    }
}
