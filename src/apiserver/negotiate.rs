//! Which representation a client asks for.

use http::HeaderMap;
use http::header::{ACCEPT, ACCEPT_ENCODING, USER_AGENT};

use super::error::ApiError;
use super::request::Query;

/// Clauses past this many are not looked at.
const MOST_CLAUSES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syntax {
    Json,
    PrettyJson,
    Yaml,
}

/// What each row of a table carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Include {
    Nothing,
    Metadata,
    Object,
}

/// The strings are the `meta.k8s.io` version that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Object,
    Metadata(&'static str),
    Table(&'static str, Include),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Representation {
    pub shape: Shape,
    pub syntax: Syntax,
    /// Whether a large body may be compressed.
    pub gzip: bool,
}

/// One choice in an Accept or Accept-Encoding header.
#[derive(Debug)]
pub struct Clause<'a> {
    value: &'a str,
    parameters: &'a str,
}

impl<'a> Clause<'a> {
    pub fn parameter(&self, name: &str) -> &'a str {
        let mut pairs = self.parameters.split(';').filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| key.trim() == name)
            .map_or("", |(_, value)| value.trim().trim_matches('"'))
    }

    pub fn syntax(&self) -> Option<Syntax> {
        match &*self.value.to_ascii_lowercase() {
            "application/json" | "application/*" | "*/*" | "*" => Some(Syntax::Json),
            "application/yaml" => Some(Syntax::Yaml),
            _ => None,
        }
    }

    fn thousandths(&self) -> i32 {
        self.parameter("q").parse::<f32>().map_or(1000, |quality| (quality * 1000.0) as i32)
    }
}

/// The wanted choices, best first.
fn clauses(header: &str) -> Vec<Clause<'_>> {
    let clauses = header.split(',').take(MOST_CLAUSES).map(|clause| {
        let (value, parameters) = clause.split_once(';').unwrap_or((clause, ""));
        Clause { value: value.trim(), parameters }
    });
    let mut clauses: Vec<_> = clauses.filter(|clause| clause.thousandths() > 0).collect();
    clauses.sort_by_cached_key(|clause| (-clause.thousandths(), clause.value.matches('*').count()));
    clauses
}

fn header<'a>(headers: &'a HeaderMap, name: &http::HeaderName) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

pub fn accepted(headers: &HeaderMap) -> Vec<Clause<'_>> {
    clauses(Some(header(headers, &ACCEPT)).filter(|accept| !accept.is_empty()).unwrap_or("*/*"))
}

impl Representation {
    /// `verb` is get, list or watch.
    pub fn negotiate(headers: &HeaderMap, query: &Query<'_>, verb: &str) -> Result<Self, ApiError> {
        let is_watch = verb == "watch";
        let servable = accepted(headers).into_iter().find_map(|clause| {
            let syntax = clause.syntax().filter(|syntax| !is_watch || *syntax == Syntax::Json)?;
            let version =
                match (clause.parameter("as"), clause.parameter("g"), clause.parameter("v")) {
                    ("", _, _) => "",
                    (
                        "Table" | "PartialObjectMetadata" | "PartialObjectMetadataList",
                        "meta.k8s.io",
                        version,
                    ) => match version {
                        "v1" => "meta.k8s.io/v1",
                        "v1beta1" => "meta.k8s.io/v1beta1",
                        _ => return None,
                    },
                    _ => return None,
                };
            Some((syntax, clause.parameter("as"), version))
        });
        let offered =
            if is_watch { "application/json" } else { "application/json, application/yaml" };
        let (mut syntax, kind, version) =
            servable.ok_or_else(|| ApiError::not_acceptable(offered))?;
        let shape = match (kind, verb == "list") {
            ("", _) => Shape::Object,
            ("Table", _) => Shape::Table(version, include(query)?),
            ("PartialObjectMetadata", false) | ("PartialObjectMetadataList", true) => {
                Shape::Metadata(version)
            }
            _ => {
                return Err(ApiError::not_acceptable(
                    "PartialObjectMetadataList for lists, else PartialObjectMetadata",
                ));
            }
        };
        let agent = header(headers, &USER_AGENT);
        let is_read_by_people =
            ["curl", "Wget", "Mozilla"].iter().any(|name| agent.starts_with(name));
        if syntax == Syntax::Json && !is_watch && query.flag("pretty").unwrap_or(is_read_by_people)
        {
            syntax = Syntax::PrettyJson;
        }
        let gzip = !is_watch
            && clauses(header(headers, &ACCEPT_ENCODING))
                .iter()
                .any(|clause| clause.value == "gzip");
        Ok(Self { shape, syntax, gzip })
    }
}

fn include(query: &Query<'_>) -> Result<Include, ApiError> {
    match query.text("includeObject") {
        "" | "Metadata" => Ok(Include::Metadata),
        "Object" => Ok(Include::Object),
        "None" => Ok(Include::Nothing),
        other => Err(ApiError::bad_request(format!(
            "includeObject must be Metadata, Object or None, not {other:?}"
        ))),
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_accept_header_gives_a_bounded_sorted_choice(
        header in r#"(application/json|\*/\*|[,;=" é]|;q=|0|\.5|1e99|-1|NaN){0,200}"#
    ) {
        let qualities: Vec<_> = clauses(&header).iter().map(Clause::thousandths).collect();
        proptest::prop_assert!(qualities.len() <= MOST_CLAUSES && qualities.is_sorted_by(|a, b| a >= b));
    }
}
