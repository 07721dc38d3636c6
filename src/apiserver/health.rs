//! `/livez`, `/readyz` and `/healthz`.

use std::fmt::Write;

use http::StatusCode;

use super::encode::{TEXT, respond};
use super::error::ApiError;
use super::request::Query;
use crate::net::Response;

/// The only paths that need no authorization.
pub fn is_probe(path: &str) -> bool {
    matches!(path, "/livez" | "/readyz" | "/healthz")
}

/// Answers `/ENDPOINT` from all `checks`, or `/ENDPOINT/CHECK` from one.
pub fn report(
    endpoint: &str,
    only: Option<&str>,
    checks: &[(&str, bool)],
    query: &Query<'_>,
) -> Result<Response, ApiError> {
    let (mut lines, mut healthy) = (String::new(), true);
    for (name, passes) in checks.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
        let excluded = query
            .all("exclude")
            .flat_map(|names| names.split(','))
            .any(|excluded| excluded == *name);
        healthy &= *passes || excluded;
        let (sign, verdict) = match (excluded, passes) {
            (true, _) => ('+', "excluded: ok"),
            (_, true) => ('+', "ok"),
            (_, false) => ('-', "failed: reason withheld"),
        };
        writeln!(lines, "[{sign}]{name} {verdict}").expect("writing to memory can't fail");
    }
    let mut response = match healthy {
        _ if lines.is_empty() => return Err(ApiError::no_such_path()),
        true if query.get("verbose").is_none() => respond(TEXT, "ok"),
        true => respond(TEXT, format!("{lines}{endpoint} check passed\n")),
        false => respond(TEXT, format!("{lines}{endpoint} check failed\n")),
    };
    if !healthy {
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    }
    Ok(response)
}
