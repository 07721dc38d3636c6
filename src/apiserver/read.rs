//! Get and list, for any resource.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, VARY};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::encode::{ListMetadata, ListWriter, now, respond};
use super::error::ApiError;
use super::negotiate::{Representation, Shape};
use super::options::{ListOptions, Source};
use super::paging::Token;
use crate::ledger::Key;
use crate::net::{Body, BodySender, Gone, Response};
use crate::view::{Cache, CacheCounters, Filter, Snapshot, Store, View, is_beyond};

const RESPONSE_CACHE_BYTES: usize = 16 << 20;
/// A longer list is sent as it is encoded, and isn't cached.
const LARGEST_WHOLE_BODY: usize = 1 << 20;
const CHUNK_BYTES: usize = 128 << 10;
/// Each holds up to 1 MiB for as long as its reader takes.
const MOST_LONG_LISTS: usize = 64;
const SMALLEST_GZIPPED: usize = 128 << 10;
const SNAPSHOT_CACHE_BYTES: usize = 256 << 20;
const CACHE_LIFE: Duration = Duration::from_secs(5 * 60);
const WAIT_FOR_VERSION: Duration = Duration::from_secs(3);

/// Everything that a body depends on, so that a cached one is never stale.
#[derive(PartialEq, Eq, Hash)]
struct ResponseKey {
    path_and_query: String,
    revision: u64,
    representation: Representation,
    /// Tables show an age.
    second: Option<i64>,
}

#[derive(Clone)]
struct Encoded {
    body: Bytes,
    gzipped: bool,
    continues: bool,
}

/// What a get or list asks for.
pub struct Read {
    pub view: &'static dyn View,
    pub representation: Representation,
    pub path_and_query: String,
}

pub struct Reader {
    store: &'static Store,
    responses: Cache<ResponseKey, Encoded>,
    /// The snapshots behind `continue` tokens, by resource and revision.
    snapshots: Cache<(&'static str, u64), Arc<dyn Snapshot>>,
    long_lists: Semaphore,
}

impl Reader {
    pub fn new(store: &'static Store, counters: &CacheCounters) -> Self {
        let weigh_response =
            |key: &ResponseKey, encoded: &Encoded| key.path_and_query.len() + encoded.body.len();
        // Snapshots share nearly all of their weight, so however large they are, a few must fit.
        let weigh_snapshot =
            |_: &_, snapshot: &Arc<dyn Snapshot>| snapshot.weight().min(SNAPSHOT_CACHE_BYTES / 16);
        Self {
            store,
            responses: Cache::new(
                "responses",
                counters,
                RESPONSE_CACHE_BYTES,
                CACHE_LIFE,
                weigh_response,
            ),
            snapshots: Cache::new(
                "snapshots",
                counters,
                SNAPSHOT_CACHE_BYTES,
                CACHE_LIFE,
                weigh_snapshot,
            ),
            long_lists: Semaphore::new(MOST_LONG_LISTS),
        }
    }

    pub async fn tidy(&self) {
        self.responses.tidy().await;
        self.snapshots.tidy().await;
    }

    pub async fn get(
        &self,
        read: Read,
        key: &Key,
        version: Option<u64>,
    ) -> Result<Response, ApiError> {
        let Read { view, representation, .. } = read;
        let object = self.not_older_than(view, version).await?.get(key);
        let object = object.ok_or_else(|| ApiError::no_such_object(view.kind(), &key.name))?;
        let now = now();
        let encode = async {
            let mut body = Vec::new();
            representation.write_object(&mut body, &object, true, now);
            Ok::<_, std::convert::Infallible>(Encoded::new(body, representation, false))
        };
        let encoded = self.responses.get_or_compute(read.key(object.revision, now), encode).await;
        Ok(encoded.unwrap_or_else(|never| match *never {}).into_response(representation))
    }

    pub async fn list(
        &'static self,
        read: Read,
        filter: Filter,
        options: ListOptions,
    ) -> Result<Response, ApiError> {
        let Read { view, representation, .. } = read;
        let (snapshot, token) = self.locate(view, options.source).await?;
        let (revision, now) = (snapshot.revision(), now());
        let key = read.key(revision, now);
        let encoded = match self.responses.get(&key).await {
            Some(encoded) => encoded,
            None => {
                let mut body = Vec::new();
                let writer = ListWriter::begin(&mut body, view.kind(), representation, now);
                let mut page = Page::new(snapshot.clone(), filter, token, options.limit, writer);
                let Some(continues) = page.write(&mut body, LARGEST_WHOLE_BODY) else {
                    if options.limit.is_some() {
                        self.retain(view, snapshot).await;
                    }
                    let (sender, stream) = Body::channel();
                    let stream = stream.holding(self.long_list_slot()?);
                    tokio::spawn(page.stream(body, representation.gzip, sender));
                    return Ok(with_encoding(
                        respond(representation.syntax.content_type(), stream),
                        representation.gzip,
                    ));
                };
                let encoded = Encoded::new(body, representation, continues);
                self.responses.insert(key, encoded.clone()).await;
                encoded
            }
        };
        if encoded.continues {
            self.retain(view, snapshot).await;
        }
        let slot = (encoded.body.len() > CHUNK_BYTES).then(|| self.long_list_slot()).transpose()?;
        Ok(encoded.into_response(representation).map(|body| body.holding(slot)))
    }

    fn long_list_slot(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let refusal = |_| ApiError::retry_later("too many long lists at once; try again shortly");
        self.long_lists.try_acquire().map_err(refusal)
    }

    async fn retain(&self, view: &dyn View, snapshot: Arc<dyn Snapshot>) {
        let key = (view.kind().plural, snapshot.revision());
        if self.snapshots.get(&key).await.is_none() {
            self.snapshots.insert(key, snapshot).await;
        }
    }

    async fn locate(
        &self,
        view: &dyn View,
        source: Source,
    ) -> Result<(Arc<dyn Snapshot>, Option<Token>), ApiError> {
        let (revision, token) = match source {
            Source::NotOlderThan(version) => {
                return Ok((self.not_older_than(view, version).await?, None));
            }
            Source::Continue(token @ Token { pinned: None, .. }) => {
                return Ok((self.store.snapshot(view), Some(token)));
            }
            Source::Continue(token @ Token { pinned: Some((revision, _)), .. }) => {
                (revision, Some(token))
            }
            Source::Exactly(revision) => (revision, None),
        };
        if let Some(retained) = self.snapshots.get(&(view.kind().plural, revision)).await {
            return Ok((retained, token));
        }
        match (self.not_older_than(view, token.is_none().then_some(revision)).await?, token) {
            (current, token) if current.revision() == revision => Ok((current, token)),
            (_, None) => Err(ApiError::expired(format!("too old resource version: {revision}"))),
            (_, Some(token)) => {
                let message = "the continue token is too old, or from another replica. Start the list again, or go on from newer data with the token in this answer";
                Err(ApiError::expired(message)
                    .with_continue_token(Token { pinned: None, ..token }.encode()))
            }
        }
    }

    pub async fn not_older_than(
        &self,
        view: &dyn View,
        version: Option<u64>,
    ) -> Result<Arc<dyn Snapshot>, ApiError> {
        let asked = version.unwrap_or_default();
        let mut snapshot = self.store.snapshot(view);
        if is_beyond(asked, snapshot.revision()) {
            tokio::time::sleep(WAIT_FOR_VERSION).await;
            snapshot = self.store.snapshot(view);
        }
        if is_beyond(asked, snapshot.revision()) {
            return Err(ApiError::version_too_large(asked, snapshot.revision()));
        }
        Ok(snapshot)
    }
}

impl Read {
    fn key(self, revision: u64, now: i64) -> ResponseKey {
        let Self { representation, path_and_query, .. } = self;
        let second = matches!(representation.shape, Shape::Table(..)).then_some(now);
        ResponseKey { path_and_query, revision, representation, second }
    }
}

const IN_MEMORY: &str = "writing to memory can't fail";

impl Encoded {
    fn new(mut body: Vec<u8>, representation: Representation, continues: bool) -> Self {
        let gzipped = representation.gzip && body.len() > SMALLEST_GZIPPED;
        if gzipped {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            body = gzip.write_all(&body).and_then(|()| gzip.finish()).expect(IN_MEMORY);
        }
        // Spare capacity would be held without being weighed.
        Self { body: body.into_boxed_slice().into(), gzipped, continues }
    }

    fn into_response(self, representation: Representation) -> Response {
        with_encoding(respond(representation.syntax.content_type(), self.body), self.gzipped)
    }
}

fn with_encoding(mut response: Response, gzipped: bool) -> Response {
    if gzipped {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response.headers_mut().insert(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
    response
}

/// One page of a list, partly written.
struct Page {
    snapshot: Arc<dyn Snapshot>,
    filter: Filter,
    last: Option<Key>,
    /// How many objects earlier pages held, if that is known.
    earlier: Option<u32>,
    limit: Option<usize>,
    writer: ListWriter,
}

impl Page {
    fn new(
        snapshot: Arc<dyn Snapshot>,
        filter: Filter,
        token: Option<Token>,
        limit: Option<usize>,
        writer: ListWriter,
    ) -> Self {
        let earlier =
            token.as_ref().map_or(Some(0), |token| token.pinned.map(|(_, earlier)| earlier));
        Self { snapshot, filter, last: token.map(|token| token.after), earlier, limit, writer }
    }

    /// Writes until `out` holds `enough` bytes. Once the page is whole, returns whether more follow.
    fn write(&mut self, out: &mut Vec<u8>, enough: usize) -> Option<bool> {
        let mut metadata = ListMetadata::at(self.snapshot.revision());
        let start = self.last.clone();
        for object in self.snapshot.scan(&self.filter, start.as_ref()) {
            if self.limit == Some(self.writer.written) {
                let listed =
                    self.earlier.map(|earlier| earlier.saturating_add(self.writer.written as u32));
                let pinned = Some((self.snapshot.revision(), listed.unwrap_or(u32::MAX)));
                metadata.r#continue =
                    self.last.clone().map(|after| Token { pinned, after }.encode());
                let listed = listed.filter(|_| !self.filter.has_selector());
                let total = || self.snapshot.count(self.filter.namespace.as_deref());
                metadata.remaining_item_count =
                    listed.and_then(|listed| total().checked_sub(listed as usize));
                break;
            }
            self.writer.push(out, &object);
            self.last = Some(object.identity.key.clone());
            if out.len() >= enough {
                return None;
            }
        }
        self.writer.end(out, &metadata);
        Some(metadata.r#continue.is_some())
    }

    async fn stream(
        mut self,
        mut chunk: Vec<u8>,
        gzip: bool,
        sender: BodySender,
    ) -> Result<(), Gone> {
        let mut gzip = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        let mut is_last = false;
        loop {
            if let Some(gzip) = &mut gzip {
                gzip.write_all(&chunk)
                    .and_then(|()| if is_last { gzip.try_finish() } else { Ok(()) })
                    .expect(IN_MEMORY);
                chunk = std::mem::take(gzip.get_mut());
            }
            sender.send(std::mem::take(&mut chunk)).await?;
            if is_last {
                return sender.finish().await;
            }
            is_last = self.write(&mut chunk, CHUNK_BYTES).is_some();
        }
    }
}
