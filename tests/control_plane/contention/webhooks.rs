//! Other people's validating webhooks.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use http_body_util::BodyExt;
use quotaview::net::{Listener, Request, Response, ServingCertificate};
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{cpus, cpus_of, quota_path, stored_cpus};
use crate::harness::{ControlPlane, PATIENCE, Port, eventually, objects};

/// Serves until it is dropped.
pub struct Webhook {
    _stop: DropGuard,
    _port: Port,
}

impl Webhook {
    /// Reviews creates, updates and deletes of `resource` and its subresources, in any group.
    /// `review` gets the request, and denies it with an error.
    pub async fn start<F: Future<Output = Result<(), String>> + Send + 'static>(
        plane: &ControlPlane,
        name: &str,
        resource: &str,
        review: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Self {
        let (port, stop, review) = (Port::reserve(), CancellationToken::new(), Arc::new(review));
        let in_force = Arc::new(AtomicBool::new(false));
        let (identity, certificate) =
            (plane.ca.serving(&["127.0.0.1"]), Arc::new(ServingCertificate::default()));
        certificate.replace(identity.cert.as_bytes(), identity.key.as_bytes()).unwrap();
        let probed = in_force.clone();
        let service = tower::service_fn(move |request: Request| {
            let (review, probed) = (review.clone(), probed.clone());
            async move {
                let body = request
                    .into_body()
                    .collect()
                    .await
                    .map(|body| body.to_bytes())
                    .unwrap_or_default();
                let request =
                    serde_json::from_slice::<Value>(&body).unwrap_or_default()["request"].take();
                probed.store(true, Ordering::Relaxed);
                let verdict =
                    if request["dryRun"] == false { review(request.clone()).await } else { Ok(()) };
                let response = json!({"uid": request["uid"], "allowed": verdict.is_ok(), "status": {"code": 403, "message": verdict.err()}});
                let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
                Ok::<_, Infallible>(Response::new(answer.to_string().into()))
            }
        });
        let listener =
            Listener::bind(([127, 0, 0, 1], port.number).into(), certificate).await.unwrap();
        tokio::spawn(listener.serve(service, stop.clone()));

        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": [resource, format!("{resource}/*")]});
        plane
            .load(&json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": name},
                "webhooks": [{
                    "name": format!("{name}.example.io"),
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "NoneOnDryRun",
                    "clientConfig": {"url": format!("https://127.0.0.1:{}/", port.number), "caBundle": BASE64_STANDARD.encode(&plane.ca.pem)},
                    "rules": [rule],
                }],
            }))
            .await;
        let probe = match resource {
            "resourcebindings" => cpus("karmada-system", "probe", 1),
            "quotabudgets" => json!({
                "apiVersion": "budget.quotaview.io/v1alpha1",
                "kind": "QuotaBudget",
                "metadata": {"name": "probe"},
                "spec": {"namespaceSelector": {"matchLabels": {"a": "b"}}, "hard": {"cpu": 1}, "namespaceDefault": {"cpu": 1}},
            }),
            "leases" => json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"namespace": "karmada-system", "name": "probe"},
            }),
            _ => super::compute("karmada-system", &[]),
        };
        eventually(PATIENCE, "the webhook to be called", async || {
            let answer =
                plane.create(&format!("{}?dryRun=All", objects::collection(&probe)), &probe).await;
            if in_force.load(Ordering::Relaxed) { Ok(()) } else { Err(answer) }
        })
        .await;
        Self { _stop: stop.drop_guard(), _port: port }
    }
}

/// Holds each create and update for 300 ms, and then fails it if the binding's name says so.
pub async fn slow_webhook(plane: &ControlPlane) -> Webhook {
    Webhook::start(plane, "slow", "resourcebindings", |request| async move {
        if request["operation"] != "DELETE" {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        if request["name"].as_str().unwrap().starts_with("doomed") {
            Err("doomed".into())
        } else {
            Ok(())
        }
    })
    .await
}

/// Adds a binding's growth to the stored status of `compute` before the binding is stored, as
/// Karmada's webhook does. Unlike that, it doesn't free a shrink early, which can overrun a quota
/// whatever the reconciler does.
pub async fn reserving_webhook(plane: &ControlPlane) -> Webhook {
    let admin = plane.admin.clone();
    Webhook::start(plane, "reserving", "resourcebindings", move |request| {
        let admin = admin.clone();
        async move {
            let [old, new] = [&request["oldObject"], &request["object"]]
                .map(|binding| if binding.is_null() { 0 } else { cpus_of(binding) });
            let path = quota_path(request["namespace"].as_str().unwrap(), "compute");
            for _ in (0..5).take_while(|_| new > old) {
                let mut quota = admin.get(&path).await.json();
                let sum = stored_cpus(&quota) + new - old;
                if sum > quota["spec"]["overall"]["cpu"].as_str().unwrap().parse().unwrap() {
                    return Err("over the limit".into());
                }
                quota["status"]["overallUsed"]["cpu"] = sum.to_string().into();
                if admin
                    .send(Method::PUT, &format!("{path}/status"), quota.to_string())
                    .await
                    .unwrap()
                    .code
                    == 200
                {
                    return Ok(());
                }
            }
            if new > old { Err("too many conflicts".into()) } else { Ok(()) }
        }
    })
    .await
}
