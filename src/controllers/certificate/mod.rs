//! The self-managed certificate. Every replica serves what the Secret holds; the leader renews it
//! and keeps `caBundle` current.

mod material;

use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::{Method, StatusCode};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::material::Material;
use super::Context;
use crate::api::{GROUP, VERSION};
use crate::ingest;
use crate::karmada::{Resource, Upstream, UpstreamError};
use crate::ledger::Key;
use crate::net::ServingCertificate;

const SECRETS: Resource = Resource::of::<Secret>();
const API_SERVICES: Resource = Resource::of::<APIService>();
const WEBHOOKS: Resource = Resource::of::<ValidatingWebhookConfiguration>();
const SECRET: &str = "quotaview-tls";
/// The name of the Service and of the webhook configuration.
const NAME: &str = "quotaview";
const RETRY_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the Secret is.
    pub namespace: String,
    pub lifetime: Duration,
}

impl Settings {
    fn secret(&self) -> Key {
        Key::new(&self.namespace, SECRET)
    }

    /// The aggregator checks the name in the APIService, wherever that name leads.
    fn names(&self) -> Vec<String> {
        let mut names =
            vec![format!("{NAME}.karmada-system.svc"), format!("{NAME}.{}.svc", self.namespace)];
        names.dedup();
        names.extend(["localhost".into(), "127.0.0.1".into()]);
        names
    }

    /// How long every API server gets to pick up a new bundle.
    fn overlap(&self) -> Duration {
        (self.lifetime / 10).min(Duration::from_secs(10 * 60))
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn material_in(secret: Option<&Secret>) -> Material {
    secret.and_then(|secret| secret.data.as_ref()).map(Material::from_data).unwrap_or_default()
}

/// The latest state of an object: `None` until it is read, `Some(None)` while it doesn't exist.
type Latest<T> = watch::Sender<Option<Option<T>>>;

async fn follow<T>(feed: ingest::Feed<T>, upstream: &Upstream, latest: &Latest<T>) -> Infallible {
    feed.follow_one(upstream, |object| drop(latest.send_replace(Some(object)))).await
}

/// Serves the Secret's certificate, and puts one there if it has none. Of replicas that try at
/// once, one wins and the others take its certificate.
pub async fn serve_from_secret(
    upstream: &Upstream,
    settings: &Settings,
    serving: &ServingCertificate,
) -> Infallible {
    let (latest, mut secrets) = watch::channel(None::<Option<Secret>>);
    let load = async {
        loop {
            let secret = secrets.borrow_and_update().clone();
            if let Some(secret) = secret {
                let material = material_in(secret.as_ref());
                let pair = &material.current;
                if !material.is_servable(now())
                    || serving.replace(pair.certificate.as_bytes(), pair.key.as_bytes()).is_err()
                {
                    advance(upstream, settings, secret.as_ref(), Duration::ZERO).await;
                }
            }
            tokio::select! { _ = secrets.changed() => {}, () = tokio::time::sleep(RETRY_PERIOD) => {} }
        }
    };
    tokio::select! {
        never = follow(ingest::object(settings.secret()), upstream, &latest) => never,
        never = load => never,
    }
}

/// Takes the next step of issuing or renewal, if one is due and nobody else has taken it.
async fn advance(
    upstream: &Upstream,
    settings: &Settings,
    secret: Option<&Secret>,
    trusted_for: Duration,
) {
    let data = match material_in(secret).advanced(settings, trusted_for, now()) {
        Ok(Some(material)) => material.into_data(),
        Ok(None) => return,
        Err(error) => return tracing::error!("cannot issue a certificate: {error}"),
    };
    let key = settings.secret();
    let (method, path, metadata) = match secret {
        Some(secret) => (
            Method::PATCH,
            SECRETS.object(&key),
            json!({"resourceVersion": secret.metadata.resource_version}),
        ),
        None => (Method::POST, SECRETS.collection(&key.namespace), json!({"name": SECRET})),
    };
    let data: Value = data
        .into_iter()
        .filter(|(_, value)| secret.is_some() || value.is_some())
        .map(|(key, value)| (key, json!(value)))
        .collect();
    match upstream.write(method, &path, &json!({"metadata": metadata, "data": data})).await {
        Ok(_) => tracing::info!("wrote a new certificate or CA to Secret {key}"),
        Err(error) if secret.is_none() && error.is(StatusCode::FORBIDDEN) => {
            tracing::warn!(
                "Secret {key} doesn't exist. Apply apiservice/server, which creates it empty, or pass --tls-cert-file"
            );
        }
        Err(error) => complain(&error, SECRETS),
    }
}

fn complain(error: &UpstreamError, resource: Resource) {
    if !error.is(StatusCode::CONFLICT) {
        tracing::warn!("cannot keep the certificate current: {}", error.with_cure(resource));
    }
}

pub(super) async fn run(context: &'static Context) -> Infallible {
    let (Some(settings), upstream) = (&context.certificate, &context.upstream) else {
        return std::future::pending().await;
    };
    let targets = [(API_SERVICES, format!("{VERSION}.{GROUP}")), (WEBHOOKS, NAME.to_owned())];
    let targets =
        targets.map(|(resource, name)| (resource, Key::new("", &name), Latest::<Value>::default()));
    let secret = Latest::<Secret>::default();
    let reconcile = async {
        let mut changes = (secret.subscribe(), targets[0].2.subscribe(), targets[1].2.subscribe());
        let mut trusted: Option<(String, Instant)> = None;
        loop {
            let stored = secret.borrow().clone().flatten();
            let material = material_in(stored.as_ref());
            if material.is_servable(now()) {
                let mut is_trusted = true;
                for (resource, key, latest) in &targets {
                    let object = latest.borrow().clone();
                    is_trusted &= publish(upstream, *resource, key, object, &material.bundle).await;
                }
                let since = trusted
                    .filter(|(bundle, _)| *bundle == material.bundle)
                    .map_or_else(Instant::now, |(_, since)| since);
                trusted = is_trusted.then_some((material.bundle, since));
                advance(
                    upstream,
                    settings,
                    stored.as_ref(),
                    if is_trusted { since.elapsed() } else { Duration::ZERO },
                )
                .await;
            }
            tokio::select! {
                _ = changes.0.changed() => {}
                _ = changes.1.changed() => {}
                _ = changes.2.changed() => {}
                () = tokio::time::sleep(RETRY_PERIOD.min(settings.overlap() / 2)) => {}
            }
            // Another injector of caBundle would otherwise be fought at full speed.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let [api_service, webhook] = targets.each_ref().map(|(resource, key, latest)| {
        follow(ingest::json(*resource, key.clone()), upstream, latest)
    });
    tokio::select! {
        never = follow(ingest::object(settings.secret()), upstream, &secret) => never,
        never = api_service => never,
        never = webhook => never,
        never = reconcile => never,
    }
}

/// Puts `bundle` in the object's `caBundle`. Returns whether the object is known to need no change.
async fn publish(
    upstream: &Upstream,
    resource: Resource,
    key: &Key,
    object: Option<Option<Value>>,
    bundle: &str,
) -> bool {
    let Some(Some(object)) = object else {
        return object.is_some();
    };
    let bundle = json!(ByteString(bundle.into()));
    let mut patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}});
    if resource == API_SERVICES {
        if object["spec"]["caBundle"] == bundle {
            return true;
        }
        patch["spec"] = json!({"caBundle": bundle, "insecureSkipTLSVerify": null});
    } else {
        patch["webhooks"] = object["webhooks"].clone();
        patch["webhooks"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|webhook| webhook["clientConfig"]["caBundle"] = bundle.clone());
        if patch["webhooks"] == object["webhooks"] {
            return true;
        }
    }
    if let Err(error) = upstream.write(Method::PATCH, &resource.object(key), &patch).await {
        complain(&error, resource);
    }
    false
}
