//! Each limit lies above real use, and past it the server answers or hangs up.

use std::net::Ipv4Addr;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::{Client, ControlPlane, Lines, PATIENCE, eventually, eventually_eq};
use crate::reading::{
    API, assert_refused, bulky_quota, direct, metric, quota_usages, scale, serving, shop, version,
    web,
};

#[tokio::test]
async fn large_and_many_requests_are_served_up_to_their_limits() {
    let (plane, server) = serving(&shop()).await;
    let direct = direct(&plane, &server);
    headers_and_selectors(&plane, &direct).await;
    requests_in_flight(&direct).await;
    watches(&plane, &direct).await;
    cancelled_requests(&direct).await;
    long_lists(&plane, &direct).await;
}

/// Opens and resets 1,000 streams in one write, as when all clients of an aggregator leave.
async fn cancelled_requests(direct: &Client) {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    const ENDS_HEADERS_AND_STREAM: u8 = 5;
    /// GET https /, by the places in HPACK's static table.
    const GET: [u8; 3] = [0x82, 0x87, 0x84];
    const CANCEL: [u8; 4] = [0, 0, 0, 8];
    const LAST: u32 = 2001;
    let frame = |kind, flags, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    let mut burst =
        [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    for stream in (1..LAST).step_by(2) {
        burst.extend(frame(HEADERS, ENDS_HEADERS_AND_STREAM, stream, &GET));
        burst.extend(frame(RESET, 0, stream, &CANCEL));
    }
    burst.extend(frame(HEADERS, ENDS_HEADERS_AND_STREAM, LAST, &GET));
    let mut connection = direct.tls().await.unwrap();
    connection.write_all(&burst).await.unwrap();
    let mut head = [0; 9];
    while head[3] != HEADERS || head[5..] != LAST.to_be_bytes() {
        connection.read_exact(&mut head).await.unwrap();
        assert_ne!(head[3], GOAWAY);
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        connection.read_exact(&mut vec![0; length as usize]).await.unwrap();
    }
}

async fn long_lists(plane: &ControlPlane, direct: &Client) {
    // Far more than a client's flow control lets through unread.
    plane.load_all(&Vec::from_iter((0..60).map(|n| bulky_quota("bulk", &format!("q{n}"))))).await;
    let (last, all) = (format!("{}/q59", quota_usages("bulk")), quota_usages("bulk"));
    eventually_eq(PATIENCE, "the quotas", 200, async || direct.get(&last).await.code).await;
    let unread = open(&direct.fresh(), &all, 64).await;
    assert_refused(&direct.get(&all).await, 429, "too many long lists");
    assert_eq!(direct.get(&quota_usages("shop")).await.code, 200);
    drop(unread);
    eventually_eq(PATIENCE, "a long list", 200, async || direct.get(&all).await.code).await;
}

async fn wait_watches(direct: &Client, count: u64) {
    eventually_eq(PATIENCE, "open watches", count, async || metric(direct, "watches").await).await;
}

async fn headers_and_selectors(plane: &ControlPlane, direct: &Client) {
    let path = quota_usages("shop");
    let grant = ["create", "clusterrolebinding", "last", "--clusterrole=cluster-admin"];
    plane.kubectl(&[&grant[..], &[&format!("--group={:060}", 999)]].concat()).await.ok();
    let user = plane.admin.header("impersonate-user", "ann");
    let user =
        (0..1000).fold(user, |user, n| user.header("impersonate-group", &format!("{n:060}")));
    eventually_eq(PATIENCE, "a read with 1,000 groups", 200, async || user.get(&path).await.code)
        .await;

    for client in [direct.fresh(), direct.http1()] {
        let many = (0..1000).fold(client.clone(), |client, _| client.header("x-note", "1"));
        assert_eq!(many.get(&path).await.code, 200);
        let huge = (0..60).fold(client, |client, _| client.header("x-note", &"0".repeat(10_000)));
        assert_refused(&huge.get(&path).await, 431, "larger than 512 KiB");
    }

    let among = |count| format!("{path}?labelSelector=a+notin+({}b)", "b,".repeat(count));
    assert_eq!(plane.admin.get(&among(8000)).await.code, 200);
    assert_refused(&plane.admin.get(&among(9000)).await, 400, "longer than 16384 bytes");
    let fields = format!("{path}?fieldSelector=metadata.name%3D{}", "a".repeat(17_000));
    assert_refused(&plane.admin.get(&fields).await, 400, "longer than 16384 bytes");
}

async fn requests_in_flight(direct: &Client) {
    // Each waits a few seconds for a version that never comes.
    let slow = format!("{API}/quotausages?resourceVersion={}", i64::MAX);
    // A server that is held up for those seconds finds both waits over.
    let cut_short = eventually(PATIENCE, "the request's own timeout", async || {
        let answer = direct.get(&format!("{slow}&timeout=100ms")).await;
        if answer.text().contains("Too large") { Err(answer) } else { Ok(answer) }
    });
    assert_refused(&cut_short.await, 504, "did not finish in time");
    // The aggregator's own requests take a slot now and then.
    let (refused, served) = eventually(PATIENCE, "400 served and some turned away", async || {
        let answers = join_all((0..500).map(|_| direct.get(&slow))).await;
        let (refused, served): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|answer| answer.code == 429);
        if (400..500).contains(&served.len()) { Ok((refused, served)) } else { Err(served.len()) }
    })
    .await;
    served.iter().for_each(|answer| assert_refused(answer, 504, "Too large"));
    refused.iter().for_each(|answer| assert_refused(answer, 429, "too many requests in flight"));
}

async fn open(client: &Client, path: &str, count: usize) -> Vec<Lines> {
    let opening = (0..count).map(|_| client.stream(path));
    let mut watches: Vec<_> = join_all(opening).await.into_iter().map(Result::unwrap).collect();
    if let Some(refused) = watches.iter_mut().find(|events| events.code != 200) {
        let status = refused.line().await;
        panic!("one of {count} times {path}: {} {status:?}", refused.code);
    }
    watches
}

async fn watches(plane: &ControlPlane, direct: &Client) {
    let head = version(&plane.get(&quota_usages("shop")).await.1);
    let [busy, idle] = ["shop", "idle"]
        .map(|namespace| format!("{}?watch=true&resourceVersion={head}", quota_usages(namespace)));
    let mut survivors = [open(&plane.admin, &busy, 1).await, open(direct, &busy, 1).await];
    let mut proxied = Vec::new();
    // kube-apiserver takes only 100 streams on a connection.
    for _ in 0..15 {
        proxied.extend(open(&plane.admin.fresh(), &busy, 100).await);
    }
    assert_eq!(plane.get(&quota_usages("shop")).await.0, 200);
    scale(plane, "shop", 2).await;
    for events in proxied.iter_mut().chain(survivors.iter_mut().flatten()) {
        assert_eq!(events.event().await["object"]["status"]["used"]["cpu"], "2");
    }

    let (filler, mut rest) = (direct.fresh(), Vec::new());
    for count in [500; 16].into_iter().chain([498]) {
        rest.extend(open(&filler, &idle, count).await);
    }
    assert_refused(&plane.admin.get(&idle).await, 429, "too many open watches");
    assert_eq!(plane.get(&quota_usages("shop")).await.0, 200);

    drop((proxied, rest, filler));
    wait_watches(direct, 2).await;
    scale(plane, "shop", 3).await;
    for events in survivors.iter_mut().flatten() {
        assert_eq!(events.event().await["object"]["status"]["used"]["cpu"], "3");
    }
    wait_watches(direct, 2).await;
}

/// The long waits run side by side.
#[tokio::test]
async fn slow_and_idle_peers_are_closed_but_a_quiet_watch_is_not() {
    let mut fleet = Vec::from(shop());
    fleet.extend([bulky_quota("bulk", "compute"), web("bulk", 1)]);
    let (plane, server) = serving(&fleet).await;
    let direct = direct(&plane, &server);

    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).await.unwrap());
    }
    let mut half_request = direct.http1().tls().await.unwrap();
    half_request.write_all(b"GET /livez HTTP/1.1\r\nHost:").await.unwrap();
    let no_preface = direct.tls().await.unwrap();
    let idle = direct.tls().await.unwrap();
    let (mut sender, idle) = hyper::client::conn::http2::handshake(
        hyper_util::rt::TokioExecutor::new(),
        hyper_util::rt::TokioIo::new(idle),
    )
    .await
    .unwrap();
    let idle = tokio::spawn(idle);
    let request = http::Request::get("https://localhost/livez").body(String::new()).unwrap();
    assert_eq!(sender.send_request(request).await.unwrap().status(), 200);

    let path = format!("{}?watch=true&allowWatchBookmarks=true", quota_usages("shop"));
    let mut quiet = direct.stream(&path).await.unwrap();
    assert_eq!(quiet.event().await["type"], "ADDED");
    assert_eq!(quiet.event().await["type"], "BOOKMARK");

    slow_readers_are_closed_and_never_skipped(&plane, &direct).await;
    join_all(silent.into_iter().map(assert_hung_up)).await;
    assert_hung_up(half_request).await;
    assert_hung_up(no_preface).await;
    timeout(PATIENCE, idle).await.expect("an idle connection stays open").unwrap().unwrap();

    let periodic = quiet.event().await;
    assert_eq!(periodic["type"], "BOOKMARK");
    assert_eq!(periodic["object"]["metadata"]["annotations"], json!(null));
    scale(&plane, "shop", 2).await;
    while quiet.event().await["type"] != "MODIFIED" {}
}

async fn assert_hung_up(mut stream: impl AsyncRead + Unpin) {
    let end = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.expect("still open");
    // TLS calls a close without notice an error.
    if let Err(error) = end {
        assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
    }
}

/// The slow reader shares its connection with a quiet watch, as behind the aggregator.
async fn slow_readers_are_closed_and_never_skipped(plane: &ControlPlane, direct: &Client) {
    let path = format!("{}?watch=true", quota_usages("bulk"));
    let mut slow = direct.stream(&path).await.unwrap();
    let mut fast = direct.fresh().stream(&path).await.unwrap();
    let mut all = vec![fast.event().await];
    // Twice what the client's flow control lets through.
    for cores in 2..60 {
        scale(plane, "bulk", cores).await;
        all.push(fast.event().await);
    }
    drop(fast);
    wait_watches(direct, 1).await;

    let mut all = all.iter();
    let broken = loop {
        match timeout(PATIENCE, slow.line()).await.unwrap() {
            Ok(line) => {
                let event: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
                assert!(Some(&event) == all.next(), "an event was skipped");
            }
            Err(error) => break format!("{error:#}"),
        }
    };
    assert!(all.next().is_some() && broken.contains("stream error received"), "{broken}");
}
