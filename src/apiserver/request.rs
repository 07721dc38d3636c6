//! What a request asks for. It is parsed once, so the authorizer and the handler can't disagree.

use std::borrow::Cow;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use crate::selector::{FieldSelector, SelectorError};

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Query<'_> {
    /// Of a repeated parameter, the first counts.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// An absent parameter and an empty one are the same.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }
}

/// The attributes of a request for a resource. Absent ones are empty.
#[derive(Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Target<'a> {
    pub verb: &'static str,
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

pub struct RequestInfo<'a> {
    pub method: &'a Method,
    pub path: Cow<'a, str>,
    pub query: Query<'a>,
    pub fields: Result<FieldSelector, SelectorError>,
}

impl<'a> RequestInfo<'a> {
    pub fn new(method: &'a Method, uri: &'a Uri) -> Self {
        let query =
            Query(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect());
        let fields = query.text("fieldSelector").parse();
        Self { method, path: percent_decode_str(uri.path()).decode_utf8_lossy(), query, fields }
    }

    /// `None` for a path such as `/metrics` or `/apis/GROUP/VERSION`.
    pub fn target(&self) -> Option<Target<'_>> {
        let segments: Vec<_> = self.path.trim_matches('/').splitn(10, '/').collect();
        let (group, version, rest) = match segments[..] {
            ["apis", group, version, _, ..] => (group, version, &segments[3..]),
            ["api", version, _, ..] => ("", version, &segments[2..]),
            _ => return None,
        };
        let (watch_path, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let segment = |place: usize| rest.get(place).copied().unwrap_or_default();
        let mut name = segment(1);
        let verb = match *self.method {
            Method::GET | Method::HEAD if watch_path => "watch",
            Method::GET | Method::HEAD if !name.is_empty() => "get",
            Method::GET | Method::HEAD => {
                // So that roles with resourceNames work. The selector itself narrows the results.
                let pinned =
                    self.fields.as_ref().ok().and_then(|fields| fields.pinned("metadata.name"));
                name = pinned
                    .filter(|name| !name.contains(['/', '%']) && !matches!(*name, "." | ".."))
                    .unwrap_or_default();
                if self.query.flag("watch") == Some(true) { "watch" } else { "list" }
            }
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if name.is_empty() => "deletecollection",
            Method::DELETE => "delete",
            _ => "",
        };
        Some(Target {
            verb,
            group,
            version,
            namespace,
            resource: segment(0),
            name,
            subresource: segment(2),
        })
    }
}

#[test]
fn paths_and_queries_give_the_attributes_that_rbac_expects() {
    for (method, path, expected) in [
        (Method::GET, "/apis/g/v/", None),
        (Method::GET, "/apis/g/v/things", Some(["list", "", "things", ""])),
        (Method::GET, "/apis/g/v/namespaces/n/things?watch=", Some(["watch", "n", "things", ""])),
        (Method::GET, "/apis/g/v/things?watch=FALSE&watch=1", Some(["list", "", "things", ""])),
        (
            Method::GET,
            "/apis/g/v/namespaces/n/things/a?watch=true",
            Some(["get", "n", "things", "a"]),
        ),
        (Method::GET, "/apis/g/v/watch/namespaces/n/things/a", Some(["watch", "n", "things", "a"])),
        (
            Method::GET,
            "/apis/g/v/things?fieldSelector=metadata.name%3Da",
            Some(["list", "", "things", "a"]),
        ),
        (
            Method::GET,
            "/apis/g/v/things?fieldSelector=metadata.namespace%3Dn",
            Some(["list", "", "things", ""]),
        ),
        (Method::DELETE, "/apis/g/v/things", Some(["deletecollection", "", "things", ""])),
    ] {
        let uri = path.parse().unwrap();
        let info = RequestInfo::new(&method, &uri);
        let found = info
            .target()
            .map(|target| [target.verb, target.namespace, target.resource, target.name]);
        assert_eq!(found, expected, "{path}");
    }
}
