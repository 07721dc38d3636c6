//! Failures, as the Kubernetes Status that clients expect.

use http::StatusCode;
use http::header::RETRY_AFTER;
use serde_json::{Value, json};

use super::encode::{JSON, respond};
use crate::api::{GROUP, Kind};
use crate::ledger::Unavailable;
use crate::net::Response;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
    /// A token that goes on with a list from newer data.
    continue_token: Option<String>,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), details: json!({}), continue_token: None }
    }

    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// Clients repeat a request whose answer says when to.
    pub fn retryable(mut self) -> Self {
        self.details["retryAfterSeconds"] = 1.into();
        self
    }

    pub fn with_continue_token(self, token: String) -> Self {
        Self { continue_token: Some(token), ..self }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
    }

    pub fn no_such_path() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            "the server could not find the requested resource",
        )
    }

    pub fn no_such_object(kind: &Kind, name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            format!("{}.{GROUP} {name:?} not found", kind.plural),
        )
        .with_details(json!({"name": name, "group": GROUP, "kind": kind.plural}))
    }

    pub fn not_allowed(verb: &str, what: &str) -> Self {
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
            format!("{verb} is not supported on {what}"),
        )
    }

    pub fn not_acceptable(offered: &str) -> Self {
        Self::new(
            StatusCode::NOT_ACCEPTABLE,
            "NotAcceptable",
            format!("only these media types are served here: {offered}"),
        )
    }

    pub fn expired(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub fn invalid_option(field: &str, problem: &str) -> Self {
        let message = format!("ListOptions.meta.k8s.io \"\" is invalid: {field}: {problem}");
        let cause = json!({"reason": "FieldValueForbidden", "field": field, "message": problem});
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
            .with_details(json!({"group": "meta.k8s.io", "kind": "ListOptions", "causes": [cause]}))
    }

    pub fn retry_later(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).retryable()
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub fn timeout(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message)
    }

    pub fn version_too_large(asked: u64, current: u64) -> Self {
        // Older clients look for this wording rather than the cause.
        let cause =
            json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        Self::timeout(format!("Too large resource version: {asked}, current: {current}"))
            .with_details(json!({"causes": [cause]}))
            .retryable()
    }

    pub fn status(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": self.continue_token.as_ref().map_or(json!({}), |token| json!({"continue": token})),
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": self.reason,
            "message": self.message,
            "details": self.details,
        })
    }

    pub fn into_response(self) -> Response {
        let mut response = respond(JSON, format!("{}\n", self.status()));
        *response.status_mut() = self.code;
        if let Some(seconds) = self.details["retryAfterSeconds"].as_u64() {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

impl From<Unavailable> for ApiError {
    fn from(unavailable: Unavailable) -> Self {
        Self::retry_later(unavailable.to_string())
    }
}
