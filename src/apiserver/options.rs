//! The parameters of a list or watch, validated as Kubernetes does.

use std::time::Duration;

use super::error::ApiError;
use super::paging::Token;
use super::request::{Query, RequestInfo, Target};
use crate::selector::FieldRequirement;
use crate::view::{Filter, SELECTABLE_FIELDS};

pub fn filter(request: &RequestInfo<'_>, target: &Target<'_>) -> Result<Filter, ApiError> {
    let labels = request.query.text("labelSelector").parse();
    let labels = labels
        .map_err(|error| ApiError::bad_request(format!("invalid label selector: {error}")))?;
    let fields = request.fields.as_ref();
    let mut fields = fields
        .map_err(|error| ApiError::bad_request(format!("invalid field selector: {error}")))?
        .clone();
    if let Some(unknown) = fields.0.iter().find(|term| !SELECTABLE_FIELDS.contains(&&*term.field)) {
        let message = format!(
            "field label not supported: {}; use {}",
            unknown.field,
            SELECTABLE_FIELDS.join(", ")
        );
        return Err(ApiError::bad_request(message));
    }
    // Access may have been granted for this name alone.
    if !target.name.is_empty() {
        fields.0.insert(
            0,
            FieldRequirement {
                field: "metadata.name".into(),
                value: target.name.into(),
                equal: true,
            },
        );
    }
    let namespace = Some(target.namespace.to_owned()).filter(|namespace| !namespace.is_empty());
    Ok(Filter { namespace, labels, fields })
}

/// `None` if the parameter is absent, empty, zero or negative.
fn positive(query: &Query<'_>, name: &str) -> Result<Option<u64>, ApiError> {
    let text = Some(query.text(name)).filter(|text| !text.is_empty()).unwrap_or("0");
    let number: i64 = text.parse().map_err(|_| {
        ApiError::bad_request(format!("{name} must be a whole number, not {text:?}"))
    })?;
    Ok((number > 0).then_some(number.unsigned_abs()))
}

/// `None` if any will do.
pub fn resource_version(query: &Query<'_>) -> Result<Option<u64>, ApiError> {
    match query.text("resourceVersion") {
        "" => Ok(None),
        text => match text.parse::<u64>() {
            Ok(version) => Ok((version > 0).then_some(version)),
            Err(_) => Err(ApiError::bad_request(format!("invalid resource version {text:?}"))),
        },
    }
}

fn forbid(condition: bool, field: &str, problem: &str) -> Result<(), ApiError> {
    if condition { Err(ApiError::invalid_option(field, problem)) } else { Ok(()) }
}

/// Which snapshot a list is read from.
pub enum Source {
    NotOlderThan(Option<u64>),
    Exactly(u64),
    Continue(Token),
}

pub struct ListOptions {
    pub source: Source,
    pub limit: Option<usize>,
}

impl ListOptions {
    pub fn parse(query: &Query<'_>) -> Result<Self, ApiError> {
        const MATCH: &str = "resourceVersionMatch";
        let (matching, token) = (query.text(MATCH), query.text("continue"));
        let limit = positive(query, "limit")?.map(|limit| limit as usize);
        forbid(
            query.get("sendInitialEvents").is_some(),
            "sendInitialEvents",
            "it is for watches only",
        )?;
        if !matching.is_empty() {
            forbid(query.text("resourceVersion").is_empty(), MATCH, "it needs a resourceVersion")?;
            forbid(!token.is_empty(), MATCH, "it can't be combined with continue")?;
            forbid(
                !matches!(matching, "Exact" | "NotOlderThan"),
                MATCH,
                "it must be Exact or NotOlderThan",
            )?;
        }
        let source = match (resource_version(query)?, matching) {
            (Some(_), _) if !token.is_empty() => {
                return Err(ApiError::bad_request(
                    "a resourceVersion can't be combined with continue",
                ));
            }
            (None, _) if !token.is_empty() => Source::Continue(Token::decode(token)?),
            (None, "Exact") => {
                return Err(ApiError::invalid_option(
                    MATCH,
                    "Exact can't be combined with resourceVersion 0",
                ));
            }
            (Some(version), "Exact") => Source::Exactly(version),
            (Some(version), "") if limit.is_some() => Source::Exactly(version),
            (version, _) => Source::NotOlderThan(version),
        };
        // As in Go's watch cache: reflectors ask this way first, and one answer is safe across replicas.
        Ok(Self {
            source,
            limit: limit.filter(|_| query.text("resourceVersion") != "0" || !token.is_empty()),
        })
    }
}

/// A watch is authorized only when it opens, so this bounds how long revoked access lasts.
const LONGEST_WATCH: Duration = Duration::from_secs(60 * 60);

pub struct WatchOptions {
    pub version: Option<u64>,
    pub initial_events: bool,
    pub bookmarks: bool,
    pub length: Duration,
}

impl WatchOptions {
    pub fn parse(query: &Query<'_>) -> Result<Self, ApiError> {
        const MATCH: &str = "resourceVersionMatch";
        let (matching, initial_events) = (query.text(MATCH), query.flag("sendInitialEvents"));
        forbid(
            initial_events.is_some() && matching != "NotOlderThan",
            MATCH,
            "sendInitialEvents needs NotOlderThan",
        )?;
        forbid(
            initial_events.is_none() && !matching.is_empty(),
            MATCH,
            "on a watch it needs sendInitialEvents",
        )?;
        forbid(
            !matching.is_empty() && !query.text("continue").is_empty(),
            MATCH,
            "it can't be combined with continue",
        )?;
        let version = resource_version(query)?;
        let asked_length = positive(query, "timeoutSeconds")?.map(Duration::from_secs);
        Ok(Self {
            version,
            initial_events: initial_events.unwrap_or(version.is_none()),
            bookmarks: query.flag("allowWatchBookmarks") == Some(true),
            length: asked_length
                .unwrap_or_else(|| LONGEST_WATCH.mul_f64(0.5 + fastrand::f64() / 2.0))
                .min(LONGEST_WATCH),
        })
    }
}
