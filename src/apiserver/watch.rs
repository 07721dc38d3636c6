//! Watch, for any resource that has a change log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::encode::{JSON, now, respond, write_event};
use super::error::ApiError;
use super::negotiate::{Representation, Shape, Syntax};
use super::options::WatchOptions;
use crate::api::Kind;
use crate::net::{Body, BodySender, Gone, Response};
use crate::view::{
    Cache, CacheCounters, Event, Filter, Next, Snapshot, Start, Store, Subscription, View,
    is_beyond,
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 32 << 10;
const EVENT_CACHE_BYTES: usize = 4 << 20;
/// Watchers that keep up all want an event within moments, and a table's age soon changes.
const EVENT_LIFE: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq, Hash)]
struct EventKey {
    resource: &'static str,
    revision: u64,
    event_type: &'static str,
    shape: Shape,
    with_columns: bool,
}

pub struct Watches {
    store: &'static Store,
    encoded: Cache<EventKey, Bytes>,
    open: Gauge,
    stop: CancellationToken,
}

impl Watches {
    /// All watches end at `stop`.
    pub fn new(
        store: &'static Store,
        counters: &CacheCounters,
        registry: &mut Registry,
        stop: CancellationToken,
    ) -> Self {
        let open = Gauge::default();
        registry.register("watches", "Open watches", open.clone());
        let encoded =
            Cache::new("events", counters, EVENT_CACHE_BYTES, EVENT_LIFE, |_, line: &Bytes| {
                line.len()
            });
        Self { store, encoded, open, stop }
    }

    pub async fn tidy(&self) {
        self.encoded.tidy().await;
    }

    pub fn start(
        &'static self,
        view: &'static dyn View,
        representation: Representation,
        filter: Filter,
        options: WatchOptions,
    ) -> Response {
        let asked = options.version.unwrap_or_default();
        let start =
            options.version.filter(|_| !options.initial_events).map_or(Start::Now, Start::After);
        // Some clients list again only if the 410 comes as an event, so neither is an HTTP error.
        let (subscription, snapshot) = match self.store.subscribe(view, &filter, start) {
            None => {
                return respond(
                    JSON,
                    error_event(&ApiError::expired(format!("too old resource version: {asked}"))),
                );
            }
            Some((_, snapshot)) if is_beyond(asked, snapshot.revision()) => {
                return respond(
                    JSON,
                    error_event(&ApiError::version_too_large(asked, snapshot.revision())),
                );
            }
            Some(started) => started,
        };
        let (sender, body) = Body::channel();
        let needs_columns = matches!(representation.shape, Shape::Table(..));
        let watch = Watch {
            all: self,
            kind: view.kind(),
            representation,
            filter,
            options,
            sender,
            needs_columns,
            unsent: Vec::new(),
        };
        tokio::spawn(async move {
            self.open.inc();
            // A reader that has gone needs no word of it.
            watch.run(subscription, snapshot).await.ok();
            self.open.dec();
        });
        respond(JSON, body)
    }
}

fn error_event(error: &ApiError) -> Vec<u8> {
    let mut line = Vec::new();
    write_event(&mut line, "ERROR", |out| Syntax::Json.write(out, &error.status()));
    line
}

struct Watch {
    all: &'static Watches,
    kind: &'static Kind,
    representation: Representation,
    filter: Filter,
    options: WatchOptions,
    sender: BodySender,
    /// Whether the next event is the first of a table.
    needs_columns: bool,
    unsent: Vec<u8>,
}

impl Watch {
    async fn run(
        mut self,
        mut subscription: Subscription<'_>,
        snapshot: Arc<dyn Snapshot>,
    ) -> Result<(), Gone> {
        let end = Instant::now() + self.options.length;
        if self.options.initial_events {
            self.send_initial_events(&*snapshot).await?;
        }
        drop(snapshot);
        let last_bookmark = end - LAST_BOOKMARK_LEAD.min(self.options.length);
        let next_alarm = |now: Instant| {
            if now < last_bookmark { last_bookmark.min(now + BOOKMARK_PERIOD) } else { end }
        };
        let mut alarm = std::pin::pin!(sleep_until(next_alarm(Instant::now())));
        let mut stopped = std::pin::pin!(self.all.stop.cancelled());
        loop {
            if self.unsent.len() >= CHUNK_BYTES || !subscription.has_backlog() {
                self.flush().await?;
            }
            tokio::select! {
                next = subscription.next() => match next {
                    Next::Event(event) => self.add_change(&event).await,
                    Next::Closed => break,
                    Next::Expired => {
                        self.unsent.extend(error_event(&ApiError::expired("the watch fell too far behind")));
                        break;
                    }
                },
                () = &mut alarm => {
                    if alarm.deadline() == end {
                        break;
                    }
                    if let Some(revision) = subscription.caught_up_to() {
                        self.add_bookmark(revision, false);
                    }
                    alarm.as_mut().reset(next_alarm(Instant::now()));
                }
                () = &mut stopped => break,
                () = self.sender.reader_left() => return Err(Gone),
            }
        }
        self.flush().await?;
        self.sender.finish().await
    }

    async fn send_initial_events(&mut self, snapshot: &dyn Snapshot) -> Result<(), Gone> {
        // In this order, a client that resumes from the last one that it got misses none.
        let mut objects: Vec<_> = snapshot.scan(&self.filter, None).collect();
        objects.sort_unstable_by_key(|object| object.revision);
        for object in objects {
            let with_columns = std::mem::take(&mut self.needs_columns);
            write_event(&mut self.unsent, "ADDED", |out| {
                self.representation.write_object(out, &object, with_columns, now())
            });
            if self.unsent.len() >= CHUNK_BYTES {
                self.flush().await?;
            }
        }
        self.add_bookmark(snapshot.revision(), true);
        Ok(())
    }

    async fn add_change(&mut self, event: &Event) {
        let [old, new] = [&event.old, &event.new]
            .map(|object| object.as_deref().filter(|object| self.filter.admits(object)));
        let (event_type, object) = match (old, new) {
            (None, None) => return,
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
        };
        let (representation, revision) = (self.representation, event.revision);
        let with_columns = std::mem::take(&mut self.needs_columns);
        let encode = async {
            let mut line = Vec::new();
            let mut object = object.clone();
            object.revision = revision;
            write_event(&mut line, event_type, |out| {
                representation.write_object(out, &object, with_columns, now())
            });
            Ok::<_, Infallible>(line.into_boxed_slice().into())
        };
        let key = EventKey {
            resource: self.kind.plural,
            revision,
            event_type,
            shape: representation.shape,
            with_columns,
        };
        let line = self
            .all
            .encoded
            .get_or_compute(key, encode)
            .await
            .unwrap_or_else(|never| match *never {});
        self.unsent.extend_from_slice(&line);
    }

    fn add_bookmark(&mut self, revision: u64, ends_initial_events: bool) {
        if self.options.bookmarks {
            let with_columns = std::mem::take(&mut self.needs_columns);
            let bookmark = self.representation.bookmark(
                self.kind,
                revision,
                ends_initial_events,
                with_columns,
            );
            write_event(&mut self.unsent, "BOOKMARK", |out| Syntax::Json.write(out, &bookmark));
        }
    }

    async fn flush(&mut self) -> Result<(), Gone> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        self.sender.send(std::mem::take(&mut self.unsent)).await
    }
}
