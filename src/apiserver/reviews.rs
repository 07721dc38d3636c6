//! TokenReviews and SubjectAccessReviews, cached briefly. A failed review is never a pass.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use super::authentication::User;
use super::error::ApiError;
use super::request::{RequestInfo, Target};
use crate::karmada::{Resource, Upstream, UpstreamError};
use crate::view::{Cache, CacheCounters};

const REVIEW_LIFE: Duration = Duration::from_secs(10);
const CACHE_BYTES: usize = 4 << 20;
const MOST_AT_ONCE: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAYS_MILLIS: [u64; 4] = [500, 750, 1125, 1690];

/// A keyed hash, so that memory holds no token and a huge identity costs no more than a small one.
type Digest = [u8; 32];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenStatus {
    authenticated: bool,
    user: User,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Decision {
    allowed: bool,
    denied: bool,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AccessSpec<'a> {
    #[serde(flatten)]
    user: &'a User,
    resource_attributes: Option<&'a Target<'a>>,
    non_resource_attributes: Option<PathAttributes<'a>>,
}

#[derive(Serialize)]
struct PathAttributes<'a> {
    path: &'a str,
    verb: String,
}

pub struct Reviews {
    upstream: Upstream,
    key: hmac::Key,
    tokens: Cache<Digest, Option<Arc<User>>>,
    access: Cache<Digest, Arc<Decision>>,
    slots: Semaphore,
}

impl Reviews {
    pub fn new(upstream: Upstream, counters: &CacheCounters) -> Self {
        Self {
            upstream,
            key: hmac::Key::new(hmac::HMAC_SHA256, uuid::Uuid::new_v4().as_bytes()),
            tokens: Cache::new("tokens", counters, CACHE_BYTES, REVIEW_LIFE, |_, user| {
                user.as_deref().map_or(0, User::weight)
            }),
            access: Cache::new(
                "access",
                counters,
                CACHE_BYTES,
                REVIEW_LIFE,
                |_, decision: &Arc<Decision>| decision.reason.len(),
            ),
            slots: Semaphore::new(MOST_AT_ONCE),
        }
    }

    pub async fn holder_of(&self, token: &str) -> Result<Arc<User>, ApiError> {
        let review = async {
            let status: TokenStatus =
                self.review(Resource::of::<TokenReview>(), &json!({"token": token})).await?;
            Ok::<_, UpstreamError>(
                status.authenticated.then(|| Arc::new(status.user.authenticated())),
            )
        };
        let holder = self.tokens.get_or_compute(self.digest(token.as_bytes()), review).await;
        holder.ok().flatten().ok_or_else(ApiError::unauthorized)
    }

    pub async fn authorize(
        &self,
        user: &User,
        request: &RequestInfo<'_>,
        target: Option<&Target<'_>>,
    ) -> Result<(), ApiError> {
        let path =
            || PathAttributes { path: &request.path, verb: request.method.as_str().to_lowercase() };
        let spec = AccessSpec {
            user,
            resource_attributes: target,
            non_resource_attributes: target.is_none().then(path),
        };
        let digest = self.digest(&serde_json::to_vec(&spec).expect("a spec has string keys only"));
        let review =
            async { self.review(Resource::of::<SubjectAccessReview>(), &spec).await.map(Arc::new) };
        match self.access.get_or_compute(digest, review).await.as_deref() {
            Ok(Decision { allowed: true, denied: false, .. }) => Ok(()),
            Ok(Decision { allowed: false, reason, .. }) => Err(forbidden(&spec, reason)),
            Ok(_) => {
                Err(ApiError::internal("the access review both allowed and denied the request"))
            }
            Err(error) => {
                let failure =
                    ApiError::internal("the access review failed; quotaview's log has the cause");
                Err(if error.may_pass() { failure.retryable() } else { failure })
            }
        }
    }

    fn digest(&self, text: &[u8]) -> Digest {
        hmac::sign(&self.key, text).as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    async fn review<S: DeserializeOwned>(
        &self,
        resource: Resource,
        spec: &impl Serialize,
    ) -> Result<S, UpstreamError> {
        #[derive(Deserialize)]
        struct Reviewed<S> {
            status: S,
        }
        let path = resource.collection("");
        let review =
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec});
        let attempts = async {
            let _slot = self.slots.acquire().await;
            let mut delays = RETRY_DELAYS_MILLIS.into_iter();
            loop {
                match (self.upstream.write(Method::POST, &path, &review).await, delays.next()) {
                    (Err(error), Some(delay)) if error.may_pass() => {
                        tokio::time::sleep(Duration::from_millis(delay)).await
                    }
                    (answer, _) => {
                        return Ok(serde_json::from_slice::<Reviewed<S>>(&answer?)?.status);
                    }
                }
            }
        };
        let outcome =
            tokio::time::timeout(TIMEOUT, attempts).await.unwrap_or(Err(UpstreamError::TimedOut));
        outcome
            .inspect_err(|error| tracing::warn!("a review failed: {}", error.with_cure(resource)))
    }
}

/// In the wording of Kubernetes, which people search for.
fn forbidden(spec: &AccessSpec<'_>, reason: &str) -> ApiError {
    let user = &spec.user.name;
    let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    let Some(Target { verb, group, namespace, resource, name, .. }) = spec.resource_attributes
    else {
        let (verb, path) =
            spec.non_resource_attributes.as_ref().map_or(("", ""), |it| (&it.verb, it.path));
        let message = format!("forbidden: User {user:?} cannot {verb} path {path:?}{reason}");
        return ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message);
    };
    let named = if name.is_empty() { String::new() } else { format!(" {name:?}") };
    let scope = if namespace.is_empty() {
        "at the cluster scope".into()
    } else {
        format!("in the namespace {namespace:?}")
    };
    let message = format!(
        "{resource}.{group}{named} is forbidden: User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}{reason}"
    );
    ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message)
        .with_details(json!({"group": group, "kind": resource, "name": name}))
}
