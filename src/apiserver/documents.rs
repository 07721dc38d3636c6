//! Discovery, OpenAPI and the version. They never depend on the ledger, because stale discovery of
//! any group blocks every namespace deletion.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::encode::{JSON, respond};
use super::error::ApiError;
use super::negotiate::accepted;
use super::openapi;
use super::request::RequestInfo;
use crate::api::{GROUP, GROUP_VERSION, Kind, VERSION};
use crate::net::{Body, Response};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A document with a hash of its content, which is the same on every replica.
struct Tagged {
    body: Bytes,
    hash: String,
}

impl Tagged {
    fn new(document: &Value) -> Self {
        let body = document.to_string();
        let hash = uuid::Uuid::new_v5(&uuid::Uuid::nil(), body.as_bytes()).simple().to_string();
        Self { body: body.into(), hash }
    }

    fn respond(&self, content_type: &'static str, headers: &HeaderMap) -> Response {
        let tag = HeaderValue::try_from(format!("\"{}\"", self.hash))
            .expect("hex digits are a valid header");
        let mut response = respond(content_type, self.body.clone());
        if headers.get(IF_NONE_MATCH) == Some(&tag) {
            (*response.status_mut(), *response.body_mut()) =
                (StatusCode::NOT_MODIFIED, Body::default());
        }
        response.headers_mut().extend([(ETAG, tag), (VARY, HeaderValue::from_static("Accept"))]);
        response
    }
}

pub struct Documents {
    aggregated: Tagged,
    openapi_v2: Tagged,
    openapi_v3_root: Tagged,
    openapi_v3: Tagged,
    resources: Bytes,
}

impl Documents {
    pub fn new(kinds: &[&Kind]) -> Self {
        let openapi_v3 = Tagged::new(&openapi::v3(kinds));
        let url = format!("/openapi/v3/apis/{GROUP_VERSION}?hash={}", openapi_v3.hash);
        Self {
            aggregated: Tagged::new(&aggregated(kinds)),
            openapi_v2: Tagged::new(&openapi::v2(kinds)),
            openapi_v3_root: Tagged::new(
                &json!({"paths": {format!("apis/{GROUP_VERSION}"): {"serverRelativeURL": url}}}),
            ),
            openapi_v3,
            resources: resources(kinds).to_string().into(),
        }
    }

    pub fn serve(
        &self,
        request: &RequestInfo<'_>,
        headers: &HeaderMap,
    ) -> Result<Response, ApiError> {
        let segments: Vec<_> = request.path.trim_matches('/').splitn(6, '/').collect();
        // JSON is YAML too. Whether the first servable choice is the aggregated form, if there is one.
        let choice = accepted(headers)
            .into_iter()
            .filter(|clause| clause.syntax().is_some())
            .find_map(|clause| match ["g", "v", "as"].map(|name| clause.parameter(name)) {
                ["apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList"] if segments == ["apis"] => {
                    Some(true)
                }
                [_, _, kind] => kind.is_empty().then_some(false),
            });
        let plain = |document: Value| respond(JSON, document.to_string());
        let response = match segments[..] {
            ["apis"] if choice == Some(true) => self.aggregated.respond(AGGREGATED, headers),
            ["apis"] => {
                plain(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": [group()]}))
            }
            ["apis", GROUP] => plain(group()),
            ["apis", GROUP, VERSION] => respond(JSON, self.resources.clone()),
            ["openapi", "v2"] => self.openapi_v2.respond(JSON, headers),
            ["openapi", "v3"] => self.openapi_v3_root.respond(JSON, headers),
            ["openapi", "v3", "apis", GROUP, VERSION] => {
                let mut response = self.openapi_v3.respond(JSON, headers);
                // A stale hash gets the current document: the aggregator turns a redirect into an error.
                if request.query.text("hash") == self.openapi_v3.hash {
                    response.headers_mut().insert(
                        CACHE_CONTROL,
                        HeaderValue::from_static("public, immutable, max-age=31536000"),
                    );
                }
                response
            }
            ["version"] => plain(version()),
            _ => return Err(ApiError::no_such_path()),
        };
        choice.map(|_| response).ok_or_else(|| ApiError::not_acceptable(JSON))
    }
}

fn group() -> Value {
    let version = json!({"groupVersion": GROUP_VERSION, "version": VERSION});
    json!({"apiVersion": "v1", "kind": "APIGroup", "name": GROUP, "versions": [version], "preferredVersion": version})
}

fn resources(kinds: &[&Kind]) -> Value {
    let resource = |kind: &&Kind| {
        json!({
            "name": kind.plural,
            "singularName": kind.singular(),
            "kind": kind.name,
            "namespaced": kind.namespaced,
            "verbs": kind.verbs(),
            "shortNames": kind.short_names,
        })
    };
    let resources: Vec<_> = kinds.iter().map(resource).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": GROUP_VERSION, "resources": resources})
}

fn aggregated(kinds: &[&Kind]) -> Value {
    let resource = |kind: &&Kind| {
        json!({
            "resource": kind.plural,
            "singularResource": kind.singular(),
            "responseKind": {"group": GROUP, "version": VERSION, "kind": kind.name},
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "verbs": kind.verbs(),
            "shortNames": kind.short_names,
        })
    };
    let version = json!({"version": VERSION, "freshness": "Current", "resources": Vec::from_iter(kinds.iter().map(resource))});
    json!({
        "apiVersion": "apidiscovery.k8s.io/v2",
        "kind": "APIGroupDiscoveryList",
        "metadata": {},
        "items": [{"metadata": {"name": GROUP}, "versions": [version]}],
    })
}

fn version() -> Value {
    json!({
        "major": env!("CARGO_PKG_VERSION_MAJOR"),
        "minor": env!("CARGO_PKG_VERSION_MINOR"),
        "gitVersion": concat!("v", env!("CARGO_PKG_VERSION")),
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
        // Generated clients require these.
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "",
    })
}
