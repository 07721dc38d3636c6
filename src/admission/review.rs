//! AdmissionReviews: what a write asks of quota, and our answer.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::karmada::{BINDINGS, has_same_amounts, read_binding};
use crate::ledger::{Key, Resources};

#[derive(Deserialize)]
pub struct Review<'a> {
    #[serde(borrow)]
    pub request: ReviewRequest<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReviewRequest<'a> {
    pub uid: String,
    namespace: String,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

/// The stored state that an update starts from. Of all writes from one base, at most one is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub uid: Uuid,
    pub generation: i64,
    pub used: Resources,
}

/// A write that needs a decision.
#[derive(Clone, Debug)]
pub struct Write {
    pub key: Key,
    /// `None` for a create.
    pub base: Option<Base>,
    /// By how much each resource grows, or why the binding is invalid.
    pub growth: Result<Resources, String>,
    pub dry_run: bool,
}

impl ReviewRequest<'_> {
    /// `None` for a write that always passes, because nothing grows.
    pub fn write(&self) -> Result<Option<Write>, serde_json::Error> {
        #[derive(Deserialize)]
        struct Generational {
            metadata: Generation,
        }
        #[derive(Deserialize)]
        struct Generation {
            generation: Option<i64>,
        }
        let (Some(json), old_json) =
            (self.object.map(RawValue::get), self.old_object.map(RawValue::get))
        else {
            return Ok(None);
        };
        let new = read_binding(json)?.0.binding;
        let old = old_json.map(read_binding).transpose()?.map(|(old, _)| old.binding);
        let used_before = old.as_ref().map(|old| old.charge.used()).unwrap_or_default();
        // A valid binding that turned invalid would lose its charge and go on running.
        let was_invalid = old.as_ref().is_some_and(|old| old.charge.why_invalid().is_some());
        let growth = match new.charge.why_invalid() {
            Some(_) if was_invalid && old_json.is_some_and(|old| has_same_amounts(old, json)) => {
                return Ok(None);
            }
            Some(reason) => Err(reason.to_owned()),
            None => Ok(new.charge.used().excess_over(&used_before)),
        };
        if growth.as_ref().is_ok_and(Resources::is_empty) {
            return Ok(None);
        }
        let generation = old_json
            .map(serde_json::from_str::<Generational>)
            .transpose()?
            .and_then(|old| old.metadata.generation);
        let base = old.map(|old| Base {
            uid: old.uid,
            generation: generation.unwrap_or_default(),
            used: used_before,
        });
        let namespace = if self.namespace.is_empty() { &*new.namespace } else { &self.namespace };
        Ok(Some(Write {
            key: Key::new(namespace, &new.name),
            base,
            growth,
            dry_run: self.dry_run == Some(true),
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    QuotaExceeded(String),
    Invalid(String),
    AlreadyExists(Key),
    /// We can't tell now, so the write must not pass.
    TryAgain(String),
}

pub type Verdict = Result<(), Refusal>;

pub fn answer(uid: &str, verdict: &Verdict) -> Value {
    let mut response = json!({"uid": uid, "allowed": verdict.is_ok()});
    if let Err(refusal) = verdict {
        let (code, reason, message) = match refusal {
            // Karmada's scheduler marks the binding as blocked on exactly this code and reason.
            Refusal::QuotaExceeded(message) => (403, "QuotaExceeded", message.clone()),
            Refusal::Invalid(cause) => (
                403,
                "Forbidden",
                format!("the binding can't be charged to its namespace's quota: {cause}"),
            ),
            Refusal::AlreadyExists(key) => {
                (409, "AlreadyExists", format!("{BINDINGS} {:?} already exists", key.name))
            }
            Refusal::TryAgain(message) => (429, "TooManyRequests", message.clone()),
        };
        response["status"] =
            json!({"status": "Failure", "code": code, "reason": reason, "message": message});
        if code == 429 {
            response["status"]["details"] = json!({"retryAfterSeconds": 1});
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
