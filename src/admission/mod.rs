//! The validating webhook for ResourceBindings.

mod desk;
mod recent;
mod review;
mod tally;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use self::desk::{Desks, enforced_quotas};
use self::review::{Refusal, Review, Verdict, Write};
use crate::ingest;
use crate::karmada::Upstream;
use crate::net::{ClientCa, Peer, Request, Response};
use crate::view::Store;

const PATH: &str = "/validate-resourcebinding";
/// A review holds two objects of at most 3 MiB each.
const LARGEST_BODY: usize = 7 << 20;
const ALL_BODIES: usize = 32 << 20;
/// What a request counts as before its body comes, which also bounds their number.
const SMALLEST_BODY: u32 = 8 << 10;
const BODY_TIME: Duration = Duration::from_secs(5);

/// A request that is no review, or that we won't read.
struct Rejection(StatusCode, String);

pub struct Admission {
    store: &'static Store,
    upstream: Upstream,
    desks: Desks,
    /// If set, callers need a certificate from it.
    pub client_ca: RwLock<Option<Arc<ClientCa>>>,
    body_bytes: Semaphore,
    reviews: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Admission {
    pub fn new(store: &'static Store, upstream: Upstream, registry: &mut Registry) -> Self {
        let (reviews, writes) = (Family::default(), Counter::default());
        registry.register("admission_reviews", "Admission reviews by result", reviews.clone());
        registry.register(
            "admission_writes",
            "Status writes that admission attempted",
            writes.clone(),
        );
        let desks = Desks::new(store, upstream.clone(), writes);
        Self {
            store,
            upstream,
            desks,
            client_ca: RwLock::default(),
            body_bytes: Semaphore::new(ALL_BODIES),
            reviews,
        }
    }

    /// Makes the reservations that reviews wait for, and forgets old ones.
    pub async fn run(&self) -> Infallible {
        let forget = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.desks.recent.lock().expire(Instant::now());
            }
        };
        tokio::select! {
            never = self.desks.run() => never,
            never = forget => never,
        }
    }

    pub async fn handle(&self, request: Request) -> Response {
        let (code, body) = match self.review(request).await {
            Ok(answer) => (StatusCode::OK, answer),
            Err(Rejection(code, message)) => (
                code,
                json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message}),
            ),
        };
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    async fn review(&self, request: Request) -> Result<Value, Rejection> {
        let peer: &Arc<Peer> = request.extensions().get().expect("the listener adds the peer");
        if self.client_ca.read().as_ref().is_some_and(|ca| peer.verified_by(ca).is_none()) {
            peer.send_away();
            return Err(Rejection(
                StatusCode::UNAUTHORIZED,
                "a client certificate from the configured CA is required".into(),
            ));
        }
        if (request.method(), request.uri().path()) != (&Method::POST, PATH) {
            return Err(Rejection(
                StatusCode::NOT_FOUND,
                format!("this port serves only POST {PATH}"),
            ));
        }
        let body = tokio::time::timeout(BODY_TIME, self.read(request.into_body())).await;
        let (body, _held) = body.map_err(|_| {
            Rejection(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into())
        })??;

        let malformed = |error| {
            Rejection(
                StatusCode::BAD_REQUEST,
                format!("this is not an AdmissionReview of a ResourceBinding: {error}"),
            )
        };
        let Review { request } = serde_json::from_slice(&body).map_err(malformed)?;
        let verdict = match request.write().map_err(malformed)? {
            Some(write) => self.decide(write).await,
            None => Ok(()),
        };
        let result = match &verdict {
            Ok(()) => "allowed",
            Err(Refusal::TryAgain(_)) => "failed",
            Err(_) => "denied",
        };
        self.reviews.get_or_create(&[("result", result)]).inc();
        Ok(review::answer(&request.uid, &verdict))
    }

    async fn read(&self, mut body: Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Rejection> {
        let hold = |bytes| {
            let held = self.body_bytes.try_acquire_many(bytes);
            held.map_err(|_| {
                Rejection(
                    StatusCode::TOO_MANY_REQUESTS,
                    "too many reviews at once; try again".into(),
                )
            })
        };
        let (mut bytes, mut held) = (Vec::new(), hold(SMALLEST_BODY)?);
        loop {
            if bytes.len() as u64 + body.size_hint().lower() > LARGEST_BODY as u64 {
                return Err(Rejection(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is larger than {} MiB", LARGEST_BODY >> 20),
                ));
            }
            let Some(frame) = body.frame().await else {
                return Ok((bytes, held));
            };
            let data = frame
                .map_err(|error| Rejection(StatusCode::BAD_REQUEST, error.to_string()))?
                .into_data()
                .unwrap_or_default();
            held.merge(hold(data.len() as u32)?);
            bytes.extend_from_slice(&data);
        }
    }

    async fn decide(&self, write: Write) -> Verdict {
        let key = &write.key;
        let is_known = {
            let ledger = self.store.read();
            ledger
                .inputs
                .check(Instant::now())
                .map_err(|unavailable| Refusal::TryAgain(unavailable.to_string()))?;
            if enforced_quotas(&ledger, &key.namespace).next().is_none() {
                return Ok(());
            }
            ledger.binding(&key.namespace, &key.name).is_some()
        };
        let growth = write.growth.clone().map_err(Refusal::Invalid)?;
        // A create that is bound to fail would hold quota until its reservation expired. It can't
        // simply be let through: the other binding might be deleted just in time.
        if write.base.is_none()
            && !key.name.is_empty()
            && (is_known || self.desks.recent.lock().has(key))
        {
            let stored = ingest::bindings().within(key.clone()).fetch(&self.upstream).await;
            if stored.is_ok_and(|stored| stored.is_some()) {
                return Err(Refusal::AlreadyExists(write.key));
            }
        }
        self.desks.reserve(write, growth).await
    }
}
