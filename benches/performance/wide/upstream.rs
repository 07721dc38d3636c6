//! A synthetic API server: lists of a fleet, and a watch of the binding changes that it is given.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::fleet::{Fleet, joined};

/// The version of everything in a list. Change number n, from 0, has the version `LISTED + n + 1`.
const LISTED: usize = 1;
const EVENTS_PER_CHUNK: usize = 16;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A binding's index, and the replicas that it has on top of its first state.
pub type Change = (usize, u64);

pub struct Upstream {
    pub port: u16,
    state: Arc<State>,
    _accepting: AbortOnDropHandle<()>,
}

struct State {
    fleet: Fleet,
    client_ca: String,
    changes: watch::Sender<Vec<Change>>,
}

impl Upstream {
    pub async fn start(fleet: Fleet, client_ca: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let state = Arc::new(State {
            fleet,
            client_ca: client_ca.into(),
            changes: watch::Sender::default(),
        });
        Self {
            port: listener.local_addr().unwrap().port(),
            _accepting: AbortOnDropHandle::new(tokio::spawn(accept(listener, state.clone()))),
            state,
        }
    }

    /// Only watches show changes. Nothing here makes a client list twice.
    pub fn send(&self, changes: impl IntoIterator<Item = Change>) {
        self.state.changes.send_modify(|log| log.extend(changes));
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    loop {
        let (stream, state) = (listener.accept().await.unwrap().0, state.clone());
        stream.set_nodelay(true).unwrap();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(Response::new(state.answer(&request))))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl State {
    fn answer(&self, request: &Request<Incoming>) -> Body {
        let query = request.uri().query().unwrap_or_default();
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let number = |name: &str| query.get(name).and_then(|value| value.parse::<usize>().ok());
        let plural = request.uri().path().rsplit('/').next().unwrap();
        if query.contains_key("watch") {
            let end =
                Instant::now() + Duration::from_secs(number("timeoutSeconds").unwrap() as u64);
            let seen =
                (plural == "resourcebindings").then(|| number("resourceVersion").unwrap() - LISTED);
            return self.watch(seen.unwrap_or(usize::MAX), end);
        }

        let fleet = &self.fleet;
        let (count, item): (_, &dyn Fn(usize) -> String) = match plural {
            "resourcebindings" => (fleet.bindings, &|index| fleet.binding(index, 0, LISTED as u64)),
            "federatedresourcequotas" => (fleet.quotas, &|index| listed(fleet.quota(index))),
            "clusters" => (fleet.clusters, &|index| listed(fleet.cluster(index))),
            "configmaps" => (1, &|_| listed(self.trust())),
            _ => (0, &|_| String::new()),
        };
        let start = number("continue").unwrap_or(0);
        let end = count.min(start + number("limit").unwrap_or(count));
        let metadata = json!({
            "resourceVersion": (LISTED + self.changes.borrow().len()).to_string(),
            "continue": if end < count { end.to_string() } else { String::new() },
        });
        let items = joined((start..end).map(item));
        Full::from(format!(r#"{{"items":[{items}],"metadata":{metadata}}}"#)).boxed_unsync()
    }

    /// The changes after the first `seen`, until `end`.
    fn watch(&self, seen: usize, end: Instant) -> Body {
        let fleet = self.fleet;
        let chunks = stream::unfold(
            (self.changes.subscribe(), seen),
            move |(mut changes, seen)| async move {
                if Instant::now() >= end {
                    return None;
                }
                let log =
                    timeout_at(end, changes.wait_for(|log| log.len() > seen)).await.ok()?.ok()?;
                let upto = log.len().min(seen + EVENTS_PER_CHUNK);
                let event = |number: usize| {
                    let binding =
                        fleet.binding(log[number].0, log[number].1, (LISTED + number + 1) as u64);
                    format!("{{\"type\":\"MODIFIED\",\"object\":{binding}}}\n")
                };
                let chunk: String = (seen..upto).map(event).collect();
                drop(log);
                Some((Ok(Frame::data(chunk.into())), (changes, upto)))
            },
        );
        StreamBody::new(chunks).boxed_unsync()
    }

    fn trust(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": "kube-system", "name": "extension-apiserver-authentication"},
            "data": {"client-ca-file": self.client_ca},
        })
    }
}

pub fn listed(mut object: Value) -> String {
    object["metadata"]["resourceVersion"] = json!(LISTED.to_string());
    object.to_string()
}
