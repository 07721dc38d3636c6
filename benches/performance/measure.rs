//! Clocks, medians and load.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::harness::{Client, ControlPlane, Process, Response};

pub const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
pub const USAGE: &str = "/apis/usage.quotaview.io/v1alpha1";

/// CPU time of all its threads, to the nanosecond.
pub fn cpu(process: &Process) -> Duration {
    process.assert_running();
    clock_getcpuclockid(Pid::from_raw(process.pid() as i32)).unwrap().now().unwrap().into()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let started = Instant::now();
    let result = work.await;
    (started.elapsed(), result)
}

pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| panic!("waited {limit:?} for {what}"))
}

/// Runs `job` for each index below `count`, `width` at a time.
pub async fn each(count: usize, width: usize, job: impl AsyncFn(usize)) {
    stream::iter(0..count).for_each_concurrent(width, |index| job(index)).await;
}

/// A GET that must succeed, since a refusal would be timed as a fast answer.
pub async fn fetch(client: &Client, path: &str) -> Response {
    let response = client.get(path).await;
    assert_eq!(response.code, 200, "GET {path}: {}", response.text());
    response
}

/// With a heap of gigabytes, a collection takes both cores for seconds. One now keeps the next out
/// of a short measurement.
pub async fn collect_garbage(plane: &ControlPlane) {
    fetch(&plane.admin, "/debug/pprof/heap?gc=1").await;
}

/// Like the harness's `eventually`, but without the growing pauses that would blur a timing.
pub async fn poll<T, E: Debug>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let started = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(seen) => {
                assert!(started.elapsed() < limit, "waited {limit:?} for {what}: {seen:?}")
            }
        }
        tokio::time::sleep(started.elapsed() / 50).await;
    }
}

/// What came of a load.
pub struct Tally {
    pub passed: u32,
    pub failed: u32,
    pub time: Duration,
}

impl Tally {
    /// Has `streams` callers repeat `request`, which is given a serial number and says if it passed.
    pub async fn of(
        length: Duration,
        streams: usize,
        request: impl AsyncFn(usize) -> bool,
    ) -> Self {
        let started = Instant::now();
        let serials = (0..).take_while(|_| started.elapsed() < length);
        let outcomes =
            stream::iter(serials).map(|serial| request(serial)).buffer_unordered(streams);
        let outcomes: Vec<bool> = outcomes.collect().await;
        let passed = outcomes.iter().filter(|passed| **passed).count() as u32;
        Self { passed, failed: outcomes.len() as u32 - passed, time: started.elapsed() }
    }

    pub fn rate(&self) -> crate::table::Figure {
        crate::table::Figure::PerSecond(f64::from(self.passed) / self.time.as_secs_f64())
    }
}

/// The token of the next page, read without decoding the items.
pub fn continue_token(page: &[u8]) -> Option<String> {
    const KEY: &[u8] = br#""continue":""#;
    let rest = &page[memchr::memmem::rfind(page, KEY)? + KEY.len()..];
    let token = &rest[..memchr::memchr(b'"', rest)?];
    (!token.is_empty()).then(|| form_urlencoded::byte_serialize(token).collect())
}

/// Reads a collection in pages of 500, and returns how many there were.
pub async fn read_pages(client: &Client, collection: &str) -> usize {
    let (mut token, mut pages) = (Some(String::new()), 0);
    while let Some(from) = token {
        token = continue_token(
            &fetch(client, &format!("{collection}?limit=500&continue={from}")).await.body,
        );
        pages += 1;
    }
    pages
}
