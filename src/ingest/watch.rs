//! List, then watch for ever.
//!
//! Silence proves nothing, so watches are short: one that the API server ends on time shows that
//! nothing is missing up to then.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Feed;
use crate::karmada::{Upstream, UpstreamError, read_identity};
use crate::ledger::Change;

const WATCH_LENGTH: Duration = Duration::from_secs(5);
/// For when a sign of life is overdue.
const SHORT_WATCH_LENGTH: Duration = Duration::from_secs(1);
/// A watch of one object backs no total, so it can be slow to notice a stall.
const LONG_WATCH_LENGTH: Duration = Duration::from_secs(30);
/// A busy watch that ends later than this was held up, and may have been cut short of its backlog.
const LATE: Duration = Duration::from_secs(3);
const STALLED: Duration = Duration::from_secs(10);
const RESTORE_CHECK_PERIOD: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    object: &'a RawValue,
}

struct Cursor {
    version: u64,
    /// Whether the last watch showed that nothing is missing.
    confirmed: bool,
    /// When the API server was last known not to be behind `version`.
    checked: Option<Instant>,
    /// The API server's version at that time. Changes up to it are backlog.
    newest: u64,
    /// Whether the last watch ran its length without a change.
    was_quiet: bool,
}

impl Cursor {
    fn at(version: u64, now: Instant) -> Self {
        Self { version, confirmed: false, checked: Some(now), newest: version, was_quiet: false }
    }

    /// Judges whether a watch that was asked to last `length` shows that nothing is missing.
    fn watch_ended(&mut self, length: Duration, lasted: Duration, changes: usize) {
        let is_whole = lasted >= length.mul_f64(0.95);
        // The API server ends a watch on time even in the middle of a backlog, and if it is held
        // up, before the first of it.
        let is_past_backlog = self.version >= self.newest;
        let has_caught_up = match changes {
            0 => is_past_backlog || self.confirmed || self.was_quiet,
            _ => is_past_backlog && lasted < length + LATE,
        };
        (self.confirmed, self.was_quiet) = (is_whole && has_caught_up, is_whole && changes == 0);
    }
}

impl<T> Feed<T> {
    /// Reports every change to `sink`, through any failure. `each_page` is as for [`Feed::list`].
    pub async fn follow(
        self,
        upstream: &Upstream,
        mut each_page: impl FnMut(&mut [T]),
        mut sink: impl FnMut(Change<T>),
    ) -> Infallible {
        let mut cursor = None;
        let mut delay = FIRST_RETRY;
        let mut logged: Option<(String, Instant)> = None;
        loop {
            let step = match &mut cursor {
                None => self
                    .relist(upstream, &mut each_page, &mut sink)
                    .await
                    .map(|start| cursor = Some(start)),
                Some(cursor) => self.watch(upstream, cursor, &mut sink).await,
            };
            let Err(error) = step else {
                if cursor.as_ref().is_some_and(|cursor| cursor.confirmed) {
                    delay = FIRST_RETRY;
                    if logged.take().is_some() {
                        tracing::info!("reading {} again", self.resource);
                    }
                }
                continue;
            };
            let expired = error.is(StatusCode::GONE);
            if expired
                || error.is(StatusCode::NOT_FOUND)
                || matches!(error, UpstreamError::Unreadable(_))
            {
                cursor = None;
            } else if let Some(cursor) = &mut cursor {
                (cursor.confirmed, cursor.was_quiet, cursor.checked) = (false, false, None);
            }
            if !expired {
                let reason = error.with_cure(self.resource);
                let is_news =
                    |(last, at): &(String, Instant)| *last != reason && at.elapsed() > STALLED;
                if logged.as_ref().is_none_or(is_news) {
                    tracing::warn!("{reason}. Retrying until it works");
                    logged = Some((reason.clone(), Instant::now()));
                }
                sink(Change::Broken(reason));
            }
            tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = SLOWEST_RETRY.min(delay * 2);
        }
    }

    /// Keeps `latest` at the one object that the feed is narrowed to; `None` while it doesn't exist.
    pub async fn follow_one(
        self,
        upstream: &Upstream,
        mut latest: impl FnMut(Option<T>),
    ) -> Infallible {
        let sink = |change| match change {
            Change::Listed(mut objects) => latest(objects.pop()),
            Change::Applied(object) => latest(Some(object)),
            Change::Deleted(_) => latest(None),
            Change::CurrentAsOf(_) | Change::Broken(_) => {}
        };
        self.follow(upstream, |_| {}, sink).await
    }

    async fn relist(
        &self,
        upstream: &Upstream,
        each_page: &mut impl FnMut(&mut [T]),
        sink: &mut impl FnMut(Change<T>),
    ) -> Result<Cursor, UpstreamError> {
        let started = Instant::now();
        let (records, version) = self.list(upstream, each_page).await?;
        if self.scope.name.is_empty() {
            tracing::info!(count = records.len(), "listed {}", self.resource);
        }
        sink(Change::Listed(records));
        sink(Change::CurrentAsOf(started));
        Ok(Cursor::at(version, started))
    }

    async fn watch(
        &self,
        upstream: &Upstream,
        cursor: &mut Cursor,
        sink: &mut impl FnMut(Change<T>),
    ) -> Result<(), UpstreamError> {
        // After etcd is restored from a backup, a watch from the future just stays silent.
        if cursor.checked.is_none_or(|checked| checked.elapsed() > RESTORE_CHECK_PERIOD) {
            cursor.newest = self.newest_version(upstream).await?;
            if cursor.newest < cursor.version {
                return Err(UpstreamError::from_status(410, b"the API server went back in time"));
            }
            cursor.checked = Some(Instant::now());
        }
        let length = match (cursor.confirmed, self.scope.name.is_empty()) {
            (false, _) => SHORT_WATCH_LENGTH,
            (true, true) => WATCH_LENGTH,
            (true, false) => LONG_WATCH_LENGTH,
        };
        let path = self.path(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &cursor.version.to_string()),
            ("timeoutSeconds", &length.as_secs().to_string()),
        ]);
        let started = Instant::now();
        let events = self.read_events(upstream, &path, cursor, sink);
        let changes = tokio::time::timeout(length + STALLED, events).await??;

        let lasted = started.elapsed();
        cursor.watch_ended(length, lasted, changes);
        if cursor.confirmed {
            sink(Change::CurrentAsOf(started + lasted.min(length)));
        } else {
            tokio::time::sleep(FIRST_RETRY).await;
        }
        Ok(())
    }

    /// Reads one watch to its end, and returns how many changes it held.
    async fn read_events(
        &self,
        upstream: &Upstream,
        path: &str,
        cursor: &mut Cursor,
        sink: &mut impl FnMut(Change<T>),
    ) -> Result<usize, UpstreamError> {
        let mut body = upstream.stream(path).await?;
        let (mut unfinished, mut changes) = (Vec::new(), 0);
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            let mut line_start = 0;
            for line_end in memchr::memchr_iter(b'\n', &data) {
                unfinished.extend_from_slice(&data[line_start..line_end]);
                if let Some(change) = self.read_event(&unfinished, cursor)? {
                    sink(change);
                    changes += 1;
                }
                unfinished.clear();
                line_start = line_end + 1;
            }
            unfinished.extend_from_slice(&data[line_start..]);
        }
        Ok(changes)
    }

    fn read_event(
        &self,
        line: &[u8],
        cursor: &mut Cursor,
    ) -> Result<Option<Change<T>>, UpstreamError> {
        let event: Event<'_> = serde_json::from_slice(line)?;
        let json = event.object.get();
        let change = match event.r#type {
            "ERROR" => return Err(UpstreamError::from_status(500, json.as_bytes())),
            "BOOKMARK" => {
                cursor.version = read_identity(json)?.1;
                return Ok(None);
            }
            "DELETED" => Change::Deleted,
            _ => Change::Applied,
        };
        let (record, version) = (self.read)(json)?;
        cursor.version = version;
        Ok(Some(change(record)))
    }
}

#[test]
fn only_a_watch_that_ends_on_time_and_past_its_backlog_confirms() {
    // Each watch is its seconds and its changes.
    for (version, watches, confirms) in [
        (9, &[(5, 1)][..], true),
        (9, &[(5, 0)], true),
        (9, &[(4, 0)], false),
        (9, &[(8, 1)], false),
        (8, &[(5, 1)], false),
        (8, &[(5, 0)], false),
        (8, &[(5, 0), (5, 0)], true),
        (8, &[(5, 0), (5, 1)], false),
        (8, &[(4, 0), (5, 0)], false),
    ] {
        let mut cursor = Cursor { newest: 9, ..Cursor::at(version, Instant::now()) };
        for (seconds, changes) in watches {
            cursor.watch_ended(WATCH_LENGTH, Duration::from_secs(*seconds), *changes);
        }
        assert_eq!(cursor.confirmed, confirms, "{version}, {watches:?}");
    }
}
