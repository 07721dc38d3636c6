//! Who is asking: by the front proxy's headers, a client certificate or a bearer token.

use std::collections::BTreeMap;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::trust::Trust;
use crate::net::Peer;

const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";

/// Reads from a TokenReview's status, and writes into a SubjectAccessReview's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename(serialize = "user", deserialize = "username"))]
    pub name: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub fn anonymous() -> Self {
        Self { name: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..Self::default() }
    }

    pub fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    pub fn authenticated(mut self) -> Self {
        if !self.is_anonymous() && !self.is_in(AUTHENTICATED) && !self.is_in(UNAUTHENTICATED) {
            self.groups.push(AUTHENTICATED.into());
        }
        self
    }

    pub fn weight(&self) -> usize {
        let texts = self.groups.iter().chain(self.extra.values().flatten());
        self.name.len() + texts.map(|text| text.len() + 32).sum::<usize>()
    }
}

/// What a request's credentials show without asking the API server.
pub enum Credentials<'a> {
    /// The front proxy vouches for this user.
    Proxied(User),
    Certified(User),
    Token(&'a str),
    Untrusted,
    Absent,
}

pub fn credentials<'a>(trust: &Trust, peer: &Peer, headers: &'a HeaderMap) -> Credentials<'a> {
    let proxy = trust.proxy_ca.as_ref().and_then(|ca| peer.verified_by(ca));
    let proxy = proxy.filter(|proxy| {
        trust.proxy_names.is_empty() || trust.proxy_names.contains(&proxy.common_name)
    });
    if let Some(user) = proxy.and_then(|_| user_in_headers(trust, headers)) {
        return Credentials::Proxied(user.authenticated());
    }
    let client = trust.client_ca.as_ref().and_then(|ca| peer.verified_by(ca));
    if let Some(subject) = client.filter(|subject| !subject.common_name.is_empty()) {
        let credential = format!("X509SHA256={}", subject.fingerprint);
        let user = User {
            name: subject.common_name.clone(),
            uid: subject.uid.clone(),
            groups: subject.organizations.clone(),
            extra: [("authentication.kubernetes.io/credential-id".into(), vec![credential])].into(),
        };
        return Credentials::Certified(user.authenticated());
    }
    match bearer_token(headers) {
        Some(token) => Credentials::Token(token),
        None if peer.has_certificate() => Credentials::Untrusted,
        None => Credentials::Absent,
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer"))?;
    words.next()
}

fn user_in_headers(trust: &Trust, headers: &HeaderMap) -> Option<User> {
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let first = |names: &[String]| {
        names.iter().filter_map(|name| headers.get(name)).find(|value| !value.is_empty()).map(text)
    };
    let groups = trust.group_headers.iter().flat_map(|name| headers.get_all(name));
    let mut extra = BTreeMap::<_, Vec<_>>::new();
    for prefix in &trust.extra_prefixes {
        for (name, value) in headers {
            if let Some(key) = name.as_str().strip_prefix(prefix) {
                extra.entry(unescaped(key)).or_default().push(text(value));
            }
        }
    }
    Some(User {
        name: first(&trust.user_headers)?,
        uid: first(&trust.uid_headers).unwrap_or_default(),
        groups: groups.filter(|group| !group.is_empty()).map(text).collect(),
        extra,
    })
}

/// A key with a broken escape stays as it is.
fn unescaped(key: &str) -> String {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(key)
        .decode_utf8()
        .ok()
        .filter(|_| key.split('%').skip(1).all(is_escape));
    decoded.map_or_else(|| key.to_owned(), Into::into)
}

#[test]
fn identity_headers_are_read_as_the_aggregator_writes_them() {
    let trust = Trust {
        user_headers: vec!["x-other".into(), "x-user".into()],
        group_headers: vec!["x-group".into()],
        extra_prefixes: vec!["x-extra-".into()],
        ..Trust::default()
    };
    let mut headers = HeaderMap::new();
    for (name, value) in [
        ("x-other", ""),
        ("x-user", "zoë"),
        ("x-uid", "7"),
        ("x-group", "a,b"),
        ("x-group", ""),
        ("x-group", "c"),
        ("x-extra-example.io%2f%41+b", "%41"),
        ("x-extra-%41%", "raw"),
    ] {
        headers.append(name, http::HeaderValue::from_bytes(value.as_bytes()).unwrap());
    }
    let extra = serde_json::json!({"example.io/A+b": ["%41"], "%41%": ["raw"]});
    let expected =
        serde_json::json!({"user": "zoë", "uid": "", "groups": ["a,b", "c"], "extra": extra});
    assert_eq!(serde_json::to_value(user_in_headers(&trust, &headers)).unwrap(), expected);
}
