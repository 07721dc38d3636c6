//! Accepts TLS connections and serves HTTP/2 and HTTP/1.1 on them, within fixed limits.

use std::convert::Infallible;
use std::net::{Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::{Service, ServiceExt};

use super::patience::{StreamExecutor, while_read};
use super::{Body, Peer, ServingCertificate};

/// Carries its connection's `Arc<Peer>` as an extension.
pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;

const MOST_CONNECTIONS: usize = 10_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(32);
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const IDLE_CHECK_PERIOD: Duration = Duration::from_secs(5);
const MOST_HEADER_BYTES: u32 = 1 << 20;
/// The aggregator sends each of a user's groups as a header.
const MOST_HTTP1_HEADERS: usize = 4096;
/// All users share the aggregator's connection, and at the cap it would dial another replica.
const MOST_STREAMS: u32 = 12_000;
/// Clients that leave at once, as when an API server restarts, must not take the connection down.
const MOST_PENDING_RESETS: usize = 2000;
const SEND_BUFFER_BYTES: usize = 64 << 10;

pub struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
}

impl Listener {
    pub async fn bind(
        address: SocketAddr,
        certificate: Arc<ServingCertificate>,
    ) -> std::io::Result<Self> {
        let acceptor = Arc::new(certificate.server_config()).into();
        // As in Go, 0.0.0.0 stands for IPv6 too, where the host has it.
        let both = SocketAddr::from((Ipv6Addr::UNSPECIFIED, address.port()));
        let choices = [if address.ip().is_unspecified() { both } else { address }, address];
        Ok(Self { socket: TcpListener::bind(&choices[..]).await?, acceptor })
    }

    /// Serves until `stop`, then sends GOAWAY and returns once all open requests are answered.
    pub async fn serve<S>(self, service: S, stop: CancellationToken)
    where
        S: Service<Request, Response = Response, Error = Infallible, Future: Send>
            + Clone
            + Send
            + 'static,
    {
        let connections = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok(_) if connections.len() >= MOST_CONNECTIONS => {}
                Ok((stream, _)) => {
                    connections.spawn(while_read(serve_connection(
                        stream,
                        self.acceptor.clone(),
                        service.clone(),
                        stop.child_token(),
                    )));
                }
                Err(error) => {
                    // Most likely out of file descriptors, which takes a while to change.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
        drop(self);
        connections.close();
        connections.wait().await;
    }
}

/// When a connection last finished a request. Each open request holds a clone.
#[derive(Clone)]
struct Activity(Arc<Mutex<Instant>>);

impl Drop for Activity {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Activity {
    /// Returns once no request has been open for `time`. `owners` clones aren't requests.
    async fn idle_for(&self, time: Duration, owners: usize) {
        while Arc::strong_count(&self.0) > owners || self.0.lock().elapsed() < time {
            sleep(IDLE_CHECK_PERIOD).await;
        }
    }
}

async fn serve_connection<S>(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    service: S,
    closing: CancellationToken,
) where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    // Failing to set this only costs latency.
    stream.set_nodelay(true).ok();
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else {
        return;
    };
    let session = stream.get_ref().1;
    let peer = Arc::new(Peer::new(
        session.peer_certificates().unwrap_or_default().to_vec(),
        closing.clone(),
    ));
    let builder = match session.alpn_protocol() {
        Some(b"h2") => protocols().http2_only(),
        _ => protocols().http1_only(),
    };

    let activity = Activity(Arc::new(Mutex::new(Instant::now())));
    let of_service = activity.clone();
    let service = hyper::service::service_fn(move |mut request: Request| {
        request.extensions_mut().insert(peer.clone());
        let open = of_service.clone();
        service.clone().oneshot(request).map_ok(|response| response.map(|body| body.holding(open)))
    });
    let owners = Arc::strong_count(&activity.0);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = closing.cancelled() => {}
        () = activity.idle_for(IDLE_TIMEOUT, owners) => {}
    }
    connection.as_mut().graceful_shutdown();
    // A peer that never acknowledges GOAWAY is not waited for.
    *activity.0.lock() = Instant::now();
    tokio::select! {
        _ = connection => {}
        () = activity.idle_for(IDLE_CHECK_PERIOD, owners) => {}
    }
}

fn protocols() -> Builder<StreamExecutor> {
    let mut builder = Builder::new(StreamExecutor);
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_headers(MOST_HTTP1_HEADERS)
        .max_buf_size(MOST_HEADER_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_header_list_size(MOST_HEADER_BYTES)
        .max_concurrent_streams(MOST_STREAMS)
        .max_pending_accept_reset_streams(MOST_PENDING_RESETS)
        .max_send_buf_size(SEND_BUFFER_BYTES);
    builder
}
