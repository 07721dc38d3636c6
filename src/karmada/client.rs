//! Requests to the API server, each with a deadline and none retried behind the caller's back.

use std::error::Error;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use crate::ledger::Key;

const TIMEOUT: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A kind of object on the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    /// The path of the collection in `namespace`, or in all of them if that is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let Self { api_version, plural, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match utf8_percent_encode(namespace, ESCAPED_IN_PATHS) {
            _ if namespace.is_empty() => format!("/{root}/{api_version}/{plural}"),
            namespace => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        }
    }

    pub fn object(&self, key: &Key) -> String {
        let name = utf8_percent_encode(&key.name, ESCAPED_IN_PATHS);
        format!("{}/{name}", self.collection(&key.namespace))
    }

    pub fn status(&self, key: &Key) -> String {
        self.object(key) + "/status"
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api_version.split_once('/') {
            Some((group, _)) => write!(out, "{}.{group}", self.plural),
            None => out.write_str(self.plural),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use the kubeconfig {origin}: {cause}. Pass --kubeconfig with the Karmada API server's kubeconfig"
)]
pub struct ConfigError {
    origin: String,
    cause: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
}

impl UpstreamError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status.as_u16())
    }

    /// Whether someone else changed or deleted the object first.
    pub fn is_lost_race(&self) -> bool {
        self.is(StatusCode::CONFLICT) || self.is(StatusCode::NOT_FOUND)
    }

    /// Whether the same request may work a moment later.
    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::Refused { code: ..429, .. } | Self::Unreadable(_))
    }

    /// The error and what to do about it, for a request about `resource`.
    pub fn with_cure(&self, resource: Resource) -> String {
        let cure = match self {
            Self::Refused { code: 404, .. } => {
                return format!(
                    "the API server does not serve {resource}. Point --kubeconfig at the Karmada API server, and install the CRD there if it is missing"
                );
            }
            Self::Refused { code: 403, .. } => {
                "Grant this access: apiservice/ holds the RBAC that quotaview needs"
            }
            Self::Refused { code: 401, .. } => "Renew the credentials in the kubeconfig",
            Self::Unreachable(_) | Self::TimedOut => {
                "Check that it is up, and its address and CA in the kubeconfig"
            }
            _ => return format!("{resource}: {self}"),
        };
        format!("{resource}: {self}. {cure}")
    }

    /// The refusal that a Status object describes.
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match status["message"].as_str() {
            Some(message) => message.to_owned(),
            None => String::from_utf8_lossy(&body[..body.len().min(200)]).trim().to_owned(),
        };
        let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(code);
        Self::Refused { code, message }
    }
}

impl From<kube::Error> for UpstreamError {
    fn from(error: kube::Error) -> Self {
        Self::Unreachable(root_cause(&error))
    }
}

impl From<serde_json::Error> for UpstreamError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<tokio::time::error::Elapsed> for UpstreamError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The root cause alone wouldn't say which of the files that a kubeconfig names is at fault.
fn all_causes(error: &dyn Error) -> String {
    let text = error.to_string();
    // Later lines are a parser's excerpt of the file, which may hold credentials.
    let own = text.lines().next().unwrap_or_default();
    match error.source().map(all_causes) {
        Some(deeper) if !own.contains(&deeper) => format!("{own}: {deeper}"),
        _ => own.to_owned(),
    }
}

/// kubectl passes over the missing files in `KUBECONFIG`, and kube doesn't.
fn usual_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let files = std::env::split_paths(&listed).filter(|path| path.exists());
    let merged = files.map(Kubeconfig::read_from).reduce(|first, next| first?.merge(next?));
    merged.unwrap_or_else(Kubeconfig::read)
}

#[derive(Clone)]
pub struct Upstream(kube::Client);

impl Upstream {
    /// Without a `kubeconfig`, it looks where kubectl does.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> Result<Self, ConfigError> {
        let connect = async {
            let file = kubeconfig.map_or_else(usual_kubeconfig, Kubeconfig::read_from)?;
            if let Some(name) = &context
                && file.contexts.iter().all(|known| known.name != *name)
            {
                return Err(format!("it has no context {name:?}").into());
            }
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
            config.default_retry = false;
            config.connect_timeout = Some(TIMEOUT);
            config.read_timeout = None;
            // The API server names the field manager after this.
            let agent = concat!("quotaview/", env!("CARGO_PKG_VERSION"));
            config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));
            Ok::<_, Box<dyn Error>>(kube::Client::try_from(config)?)
        };
        connect.await.map(Self).map_err(|error| ConfigError {
            origin: kubeconfig.map_or("in KUBECONFIG or ~/.kube/config".into(), |path| {
                path.display().to_string()
            }),
            cause: all_causes(&*error),
        })
    }

    /// The body of a successful GET, to be read as it comes. The caller sets the deadline.
    pub async fn stream(&self, path: &str) -> Result<Body, UpstreamError> {
        self.open(Method::GET, path, Vec::new()).await
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, UpstreamError> {
        self.call(Method::GET, path, Vec::new()).await
    }

    /// A PATCH is a JSON merge patch.
    pub async fn write(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Bytes, UpstreamError> {
        self.call(method, path, serde_json::to_vec(body)?).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Bytes, UpstreamError> {
        let call = async { Ok(self.open(method, path, body).await?.collect_bytes().await?) };
        tokio::time::timeout(TIMEOUT, call).await?
    }

    async fn open(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Body, UpstreamError> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = Request::builder().method(method).uri(path);
        let request =
            request.header(ACCEPT, JSON).header(CONTENT_TYPE, content_type).body(body.into());
        let request = request.map_err(|error| UpstreamError::Unreachable(error.to_string()))?;
        let (head, body) = self.0.send(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(UpstreamError::from_status(head.status.as_u16(), &body.collect_bytes().await?))
    }
}
