//! An HTTPS client that sends exactly what a test tells it to.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Identity;

/// Speaks HTTP/2 to a loopback port, over one connection that is reopened only once it has closed.
///
/// Clones share the connection, as do the results of `header` and `token`.
#[derive(Clone)]
pub struct Client {
    port: u16,
    /// A CA in PEM, and the name that the server's certificate must have.
    trust: Option<(String, String)>,
    identity: Option<Identity>,
    http1: bool,
    headers: HeaderMap,
    connection: Arc<Mutex<Option<Connection>>>,
}

enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    /// An anonymous client that accepts any server certificate, as a kubelet's probes do.
    pub fn new(port: u16) -> Self {
        Self {
            port,
            trust: None,
            identity: None,
            http1: false,
            headers: HeaderMap::new(),
            connection: Arc::default(),
        }
    }

    pub fn trust(&self, ca_pem: &str, server_name: &str) -> Self {
        Self { trust: Some((ca_pem.into(), server_name.into())), ..self.fresh() }
    }

    pub fn identity(&self, identity: &Identity) -> Self {
        Self { identity: Some(identity.clone()), ..self.fresh() }
    }

    /// The same client of another port, such as a proxy's.
    pub fn at(&self, port: u16) -> Self {
        Self { port, ..self.fresh() }
    }

    pub fn http1(&self) -> Self {
        Self { http1: true, ..self.fresh() }
    }

    /// The same client on a connection of its own.
    pub fn fresh(&self) -> Self {
        Self { connection: Arc::default(), ..self.clone() }
    }

    /// Adds a header to every request. A name may be given several times.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        let value = value.as_bytes().try_into().unwrap();
        client.headers.append(name.parse::<HeaderName>().unwrap(), value);
        client
    }

    pub fn token(&self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Panics unless there is a response; `send` doesn't.
    pub async fn get(&self, path: &str) -> Response {
        let response = self.send(Method::GET, path, "").await;
        response.unwrap_or_else(|error| panic!("GET {path}: {error:#}"))
    }

    pub async fn post(&self, path: &str, body: &Value) -> Response {
        let response = self.send(Method::POST, path, body.to_string()).await;
        response.unwrap_or_else(|error| panic!("POST {path}: {error:#}"))
    }

    /// A body is declared as JSON unless the client has a content type.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response> {
        let (head, body) = self.start(method, path, body.into()).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(Response { code: head.status.as_u16(), headers: head.headers, body })
    }

    /// Sends a GET, and returns as soon as the headers are in.
    pub async fn stream(&self, path: &str) -> Result<Lines> {
        let (head, body) = self.start(Method::GET, path, Bytes::new()).await?.into_parts();
        Ok(Lines { code: head.status.as_u16(), headers: head.headers, body, buffer: Vec::new() })
    }

    /// A bare TLS connection, for tests that look at the certificate or write their own bytes.
    pub async fn tls(&self) -> Result<TlsStream<TcpStream>> {
        let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?;
        let (builder, name) = match &self.trust {
            Some((ca, name)) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(ca));
                (builder.with_root_certificates(roots), name.as_str())
            }
            None => (
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer)),
                "localhost",
            ),
        };
        let mut config = match &self.identity {
            Some(Identity { cert, key }) => builder.with_client_auth_cert(
                certificates(cert),
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![if self.http1 { "http/1.1" } else { "h2" }.into()];
        let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        tcp.set_nodelay(true)?;
        let name = ServerName::try_from(name.to_owned())?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, tcp).await?)
    }

    async fn start(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<http::Response<Incoming>> {
        let authority = format!("localhost:{}", self.port);
        let mut headers = self.headers.clone();
        if !body.is_empty() {
            headers.entry(CONTENT_TYPE).or_insert("application/json".try_into()?);
        }
        let uri = if self.http1 {
            headers.entry(HOST).or_insert(authority.try_into()?);
            path.to_owned()
        } else {
            format!("https://{authority}{path}")
        };
        let mut request = Request::builder().method(method).uri(uri).body(Full::new(body))?;
        *request.headers_mut() = headers;

        let mut kept = self.connection.lock().await;
        let open = match &mut *kept {
            Some(Connection::Http1(sender)) => sender.ready().await.is_ok(),
            Some(Connection::Http2(sender)) => sender.ready().await.is_ok(),
            None => false,
        };
        let connection = match &mut *kept {
            Some(connection) if open => connection,
            closed => closed.insert(self.connect().await?),
        };
        Ok(match connection {
            Connection::Http1(sender) => sender.send_request(request).await?,
            Connection::Http2(sender) => {
                let response = sender.send_request(request);
                drop(kept);
                response.await?
            }
        })
    }

    async fn connect(&self) -> Result<Connection> {
        let io = TokioIo::new(self.tls().await?);
        if self.http1 {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            Ok(Connection::Http1(sender))
        } else {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Ok(Connection::Http2(sender))
        }
    }
}

#[derive(Debug)]
pub struct Response {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body; one that isn't JSON comes as a string, so that a failed assertion shows it.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| self.text().into())
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// A response that is read line by line, such as a watch.
pub struct Lines {
    pub code: u16,
    pub headers: HeaderMap,
    body: Incoming,
    buffer: Vec<u8>,
}

impl Lines {
    /// `None` at a clean end, and an error if the stream broke. Safe to cancel.
    pub async fn line(&mut self) -> Result<Option<String>> {
        let length = loop {
            if let Some(newline) = memchr::memchr(b'\n', &self.buffer) {
                break newline + 1;
            }
            match self.body.frame().await {
                Some(frame) => {
                    self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default())
                }
                None if self.buffer.is_empty() => return Ok(None),
                None => break self.buffer.len(),
            }
        };
        let line = String::from_utf8(self.buffer.drain(..length).collect())?;
        Ok(Some(line.trim_end_matches('\n').to_owned()))
    }

    /// The next line as JSON. Panics if none comes.
    pub async fn event(&mut self) -> Value {
        let line = tokio::time::timeout(super::PATIENCE, self.line()).await.expect("no event came");
        serde_json::from_str(&line.expect("the stream broke").expect("the stream ended")).unwrap()
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube already uses it")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
}

#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
