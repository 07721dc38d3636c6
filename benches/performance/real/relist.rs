//! Makes a client list again, by answering its watch as an API server does after a compaction.
//!
//! A real compaction wouldn't reach a watch that is served from the cache, and restarting
//! kube-apiserver takes minutes at the full size.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Site;
use crate::harness::{ControlPlane, Proxy};
use crate::measure::within;

const EXPIRED: &str = r#"{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410,"message":"too old resource version"}"#;

/// Expires the watches that pass through `proxy`, and deletes a binding before they come back.
/// Only a list can show that deletion, so the client has relisted once it knows of it.
pub async fn force(site: &mut Site, proxy: &Proxy) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let told = Arc::new(Notify::new());
    proxy.set_backends(&[listener.local_addr().unwrap().port()]);
    let _expiring =
        AbortOnDropHandle::new(tokio::spawn(expire(listener, acceptor(&site.plane), told.clone())));
    proxy.cut();
    within(Duration::from_secs(30), "the client to ask for bindings again", told.notified()).await;
    // The answer must arrive before its connection is cut.
    tokio::time::sleep(Duration::from_millis(200)).await;
    site.delete_next().await;
    proxy.set_backends(&[site.plane.port()]);
    proxy.cut();
}

async fn expire(listener: TcpListener, tls: TlsAcceptor, told: Arc<Notify>) {
    loop {
        let (handshake, told) = (tls.accept(listener.accept().await.unwrap().0), told.clone());
        let answer = service_fn(move |request: Request<Incoming>| {
            // Everything else is to come back without a list.
            let expired = request.uri().path().ends_with("/resourcebindings");
            let response = Response::builder().header("content-type", "application/json");
            let (code, body) = if expired { (410, EXPIRED) } else { (429, "") };
            if expired {
                told.notify_one();
            }
            async move {
                Ok::<_, Infallible>(
                    response.status(code).body(Full::new(Bytes::from(body))).unwrap(),
                )
            }
        });
        tokio::spawn(async move {
            if let Ok(stream) = handshake.await {
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await;
            }
        });
    }
}

fn acceptor(plane: &ControlPlane) -> TlsAcceptor {
    let identity = plane.ca.serving(&["127.0.0.1"]);
    let chain = vec![CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(crate::harness::provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(chain, key).unwrap()).into()
}
