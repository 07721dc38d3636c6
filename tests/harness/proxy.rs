//! A TCP proxy that can fail on demand, and stand in for a Service over replicas.

use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    port: u16,
    routing: Arc<Mutex<Routing>>,
    stalled: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Routing {
    /// In the order in which the next connection tries them.
    backends: Vec<u16>,
    refusing: bool,
    /// Ends the connections that are open now.
    cut: CancellationToken,
}

impl Proxy {
    /// Forwards to loopback ports in turn, passing over those that don't accept.
    pub async fn start(backends: &[u16]) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let routing =
            Arc::new(Mutex::new(Routing { backends: backends.into(), ..Routing::default() }));
        let (stalled, stall) = watch::channel(false);
        Self {
            port: listener.local_addr().unwrap().port(),
            _accepting: AbortOnDropHandle::new(tokio::spawn(accept(
                listener,
                routing.clone(),
                stall,
            ))),
            routing,
            stalled,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Open connections stay where they are, as with a Service.
    pub fn set_backends(&self, backends: &[u16]) {
        self.routing.lock().backends = backends.into();
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        std::mem::take(&mut self.routing.lock().cut).cancel();
    }

    /// Holds back all bytes, on new connections too, and closes nothing.
    pub fn stall(&self) {
        self.stalled.send_replace(true);
    }

    /// Closes every open connection, and each new one at once.
    pub fn refuse(&self) {
        self.routing.lock().refusing = true;
        self.cut();
    }

    /// Undoes `stall` and `refuse`.
    pub fn resume(&self) {
        self.routing.lock().refusing = false;
        self.stalled.send_replace(false);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
    }
}

async fn accept(listener: TcpListener, routing: Arc<Mutex<Routing>>, stall: watch::Receiver<bool>) {
    loop {
        let (client, _) = listener.accept().await.expect("the proxy can't accept");
        let mut routing = routing.lock();
        if !routing.refusing && !routing.backends.is_empty() {
            let connection = forward(client, routing.backends.clone(), stall.clone());
            tokio::spawn(routing.cut.clone().run_until_cancelled_owned(connection));
            routing.backends.rotate_left(1);
        }
    }
}

async fn forward(
    mut client: TcpStream,
    backends: Vec<u16>,
    stall: watch::Receiver<bool>,
) -> io::Result<()> {
    for port in backends {
        if let Ok(mut backend) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            client.set_nodelay(true)?;
            backend.set_nodelay(true)?;
            let (from_client, to_client) = client.split();
            let (from_backend, to_backend) = backend.split();
            tokio::try_join!(
                copy(from_client, to_backend, stall.clone()),
                copy(from_backend, to_client, stall)
            )?;
            break;
        }
    }
    Ok(())
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut stall: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        // A stall hides the end of a connection too.
        stall.wait_for(|stalled| !stalled).await.map_err(io::Error::other)?;
        match read? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
