//! The aggregated API server: limits, authentication, authorization, then one generic handler.

mod authentication;
mod documents;
mod encode;
mod error;
mod health;
mod negotiate;
mod openapi;
mod options;
mod paging;
mod read;
mod request;
mod request_metrics;
mod reviews;
mod trust;
mod watch;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use self::authentication::{Credentials, User};
use self::documents::Documents;
use self::error::ApiError;
use self::negotiate::Representation;
use self::options::{ListOptions, WatchOptions};
use self::read::{Read, Reader};
use self::request::{RequestInfo, Target};
use self::request_metrics::{RequestLabels, RequestMetrics};
use self::reviews::Reviews;
use self::trust::LiveTrust;
use self::watch::Watches;
use crate::api::{GROUP, VERSION};
use crate::karmada::Upstream;
use crate::ledger::{Key, Unavailable};
use crate::net::{Body, Peer, Request, Response};
use crate::quantity::parse_duration;
use crate::view::{CacheCounters, Store, View};

const MOST_REQUESTS: usize = 400;
const MOST_WATCHES: usize = 10_000;
const MOST_HEADER_BYTES: usize = 512 << 10;
const LONGEST_REQUEST: Duration = Duration::from_secs(60);
/// While every replica is stale, this keeps the aggregator from dialling for each request.
const SHORTEST_STAY: Duration = Duration::from_secs(5);
const TIDY_PERIOD: Duration = Duration::from_secs(10);
const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");

type Slot = Option<SemaphorePermit<'static>>;

/// The two steps of a shutdown.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Readiness fails, but requests are still served.
    pub announced: CancellationToken,
    /// Watches end and connections close.
    pub draining: CancellationToken,
}

pub struct ApiServer {
    store: &'static Store,
    upstream: Upstream,
    trust: LiveTrust,
    reviews: Reviews,
    documents: Documents,
    reader: Reader,
    watches: Watches,
    request_slots: Semaphore,
    watch_slots: Semaphore,
    metrics: RequestMetrics,
    registry: Registry,
    shutdown: Shutdown,
}

impl ApiServer {
    /// It adds its own metrics to `registry`, and serves them all.
    pub fn new(
        store: &'static Store,
        upstream: Upstream,
        mut registry: Registry,
        shutdown: Shutdown,
    ) -> Self {
        let counters = CacheCounters::register(&mut registry);
        Self {
            store,
            trust: LiveTrust::default(),
            reviews: Reviews::new(upstream.clone(), &counters),
            upstream,
            documents: Documents::new(&Vec::from_iter(store.views().map(View::kind))),
            reader: Reader::new(store, &counters),
            watches: Watches::new(store, &counters, &mut registry, shutdown.draining.clone()),
            request_slots: Semaphore::new(MOST_REQUESTS),
            watch_slots: Semaphore::new(MOST_WATCHES),
            metrics: RequestMetrics::register(&mut registry),
            registry,
            shutdown,
        }
    }

    /// Keeps the trusted CAs current, and frees what has expired in the caches.
    pub async fn maintain(&self) -> Infallible {
        let tidy = async {
            loop {
                tokio::time::sleep(TIDY_PERIOD).await;
                self.reader.tidy().await;
                self.watches.tidy().await;
            }
        };
        tokio::select! {
            never = self.trust.follow(&self.upstream) => never,
            never = tidy => never,
        }
    }

    pub async fn handle(&'static self, request: Request) -> Response {
        let started = Instant::now();
        let (head, _) = request.into_parts();
        let info = RequestInfo::new(&head.method, &head.uri);
        let target = info.target();
        let view = target.as_ref().and_then(|target| self.view_of(target));
        let answer = async {
            let limit = time_limit(&info, target.as_ref())?;
            let answer =
                tokio::time::timeout(limit, self.answer(&head, &info, target.as_ref(), view)).await;
            answer.unwrap_or_else(|_| Err(ApiError::timeout("the request did not finish in time")))
        };
        let mut response = answer.await.unwrap_or_else(ApiError::into_response);
        // Over HTTP/2, hyper would send it, which clients take for a protocol error.
        if head.method == Method::HEAD {
            *response.body_mut() = Body::default();
        }

        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
        headers.insert(AUDIT_ID, head.headers.get(AUDIT_ID).cloned().unwrap_or_else(new_audit_id));
        let labels = RequestLabels {
            verb: target.as_ref().map_or("other", |target| target.verb),
            resource: view.map_or("", |view| view.kind().plural),
            code: response.status().as_u16(),
        };
        self.metrics.record(&labels, started.elapsed());
        response
    }

    async fn answer(
        &'static self,
        head: &Parts,
        info: &RequestInfo<'_>,
        target: Option<&Target<'_>>,
        view: Option<&'static dyn View>,
    ) -> Result<Response, ApiError> {
        let peer: &Arc<Peer> = head.extensions.get().expect("the listener adds the peer");
        check_headers(&head.headers)?;
        let slot = self.let_in(peer, &head.headers, info, target).await?;
        let Some(target) = target else {
            return self.serve_path(info, &head.headers);
        };
        let view = view.ok_or_else(ApiError::no_such_path)?;
        if !view.kind().verbs().contains(&target.verb) {
            return Err(ApiError::not_allowed(
                target.verb,
                &format!("{}.{GROUP}", view.kind().plural),
            ));
        }
        let representation = Representation::negotiate(&head.headers, &info.query, target.verb)?;
        self.store.check(view).inspect_err(|_| {
            // Another replica may be better off.
            if peer.connected_for() > SHORTEST_STAY {
                peer.send_away();
            }
        })?;
        let read = || Read {
            view,
            representation,
            path_and_query: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        };
        let response = match target.verb {
            "get" => {
                self.reader
                    .get(
                        read(),
                        &Key::new(target.namespace, target.name),
                        options::resource_version(&info.query)?,
                    )
                    .await
            }
            "list" => {
                self.reader
                    .list(read(), options::filter(info, target)?, ListOptions::parse(&info.query)?)
                    .await
            }
            _ => Ok(self.watches.start(
                view,
                representation,
                options::filter(info, target)?,
                WatchOptions::parse(&info.query)?,
            )),
        };
        Ok(response?.map(|body| body.holding(slot)))
    }

    /// Authenticates and authorizes the request, and finds it a place among those in flight.
    async fn let_in(
        &'static self,
        peer: &Peer,
        headers: &HeaderMap,
        info: &RequestInfo<'_>,
        target: Option<&Target<'_>>,
    ) -> Result<Slot, ApiError> {
        const SUPERUSERS: &str = "system:masters";
        let trust = match self.trust.current() {
            // A 401 would reach the user, and blame credentials that are fine.
            None if peer.has_certificate() && !health::is_probe(&info.path) => {
                return Err(Unavailable::NotSynced("client CAs").into());
            }
            trust => trust.unwrap_or_default(),
        };
        let credentials = authentication::credentials(&trust, peer, headers);
        let is_proxied = matches!(credentials, Credentials::Proxied(_));
        let is_probe = health::is_probe(&info.path);
        // However busy we are, the kubelet's and the aggregator's probes must get through.
        let slot = match &credentials {
            Credentials::Absent if is_probe => None,
            Credentials::Proxied(user) if target.is_none() && user.is_in(SUPERUSERS) => None,
            _ => Some(self.take_slot(target)?),
        };
        let user = match credentials {
            Credentials::Proxied(user) | Credentials::Certified(user) => Ok(Arc::new(user)),
            Credentials::Token(token) => self.reviews.holder_of(token).await,
            Credentials::Untrusted => Err(ApiError::unauthorized()),
            Credentials::Absent => Ok(Arc::new(User::anonymous())),
        };
        // Strangers don't get to keep a connection, but the proxy's is everyone's.
        if !is_proxied && user.as_ref().map_or(true, |user| user.is_anonymous()) {
            peer.send_away();
        }
        let user = user?;
        if !is_probe && !user.is_in(SUPERUSERS) {
            self.reviews.authorize(&user, info, target).await?;
        }
        Ok(slot)
    }

    fn take_slot(
        &'static self,
        target: Option<&Target<'_>>,
    ) -> Result<SemaphorePermit<'static>, ApiError> {
        let (slots, what) = if is_watch(target) {
            (&self.watch_slots, "open watches")
        } else {
            (&self.request_slots, "requests in flight")
        };
        slots
            .try_acquire()
            .map_err(|_| ApiError::retry_later(format!("too many {what}; try again shortly")))
    }

    fn view_of(&self, target: &Target<'_>) -> Option<&'static dyn View> {
        let view = self.store.view(target.resource)?;
        let is_in_scope = match view.kind().namespaced {
            true => !target.namespace.is_empty() || target.verb != "get",
            false => target.namespace.is_empty(),
        };
        ((target.group, target.version, target.subresource) == (GROUP, VERSION, "") && is_in_scope)
            .then_some(view)
    }

    fn serve_path(
        &self,
        info: &RequestInfo<'_>,
        headers: &HeaderMap,
    ) -> Result<Response, ApiError> {
        if !matches!(*info.method, Method::GET | Method::HEAD) {
            return Err(ApiError::not_allowed(info.method.as_str(), "this path"));
        }
        let mut segments = info.path.trim_matches('/').splitn(2, '/');
        match (segments.next().unwrap_or_default(), segments.next()) {
            ("metrics", None) => {
                let mut text = String::new();
                let encoded = prometheus_client::encoding::text::encode(&mut text, &self.registry);
                encoded.map_err(|_| ApiError::internal("cannot encode the metrics"))?;
                Ok(encode::respond(
                    "application/openmetrics-text; version=1.0.0; charset=utf-8",
                    text,
                ))
            }
            (endpoint @ ("livez" | "healthz"), only) => {
                health::report(endpoint, only, &[("ping", true)], &info.query)
            }
            ("readyz", only) => {
                // Stale inputs don't count: with every replica unready, discovery would be down too.
                let checks = [
                    ("ping", true),
                    ("trust", self.trust.current().is_some()),
                    ("sync", self.store.read().inputs.have_synced()),
                    ("shutdown", !self.shutdown.announced.is_cancelled()),
                ];
                health::report("readyz", only, &checks, &info.query)
            }
            _ => self.documents.serve(info, headers),
        }
    }
}

fn is_watch(target: Option<&Target<'_>>) -> bool {
    target.is_some_and(|target| target.verb == "watch")
}

/// How long it may take until the response begins.
fn time_limit(info: &RequestInfo<'_>, target: Option<&Target<'_>>) -> Result<Duration, ApiError> {
    let asked =
        Some(info.query.text("timeout")).filter(|text| !text.is_empty() && !is_watch(target));
    let asked = asked
        .map(parse_duration)
        .transpose()
        .map_err(|error| ApiError::bad_request(format!("invalid timeout: {error}")))?;
    Ok(asked
        .filter(|limit| !limit.is_zero())
        .map_or(LONGEST_REQUEST, |limit| limit.min(LONGEST_REQUEST)))
}

fn check_headers(headers: &HeaderMap) -> Result<(), ApiError> {
    if headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
        > MOST_HEADER_BYTES
    {
        let message = format!("the headers are larger than {} KiB", MOST_HEADER_BYTES >> 10);
        return Err(ApiError::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "RequestEntityTooLarge",
            message,
        ));
    }
    // Ignoring them would answer with the caller's own, wider rights.
    if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "Forbidden",
            "impersonation works only through the Karmada API server",
        ));
    }
    Ok(())
}

fn new_audit_id() -> HeaderValue {
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    HeaderValue::try_from(id.to_string()).expect("a uuid is a valid header")
}
