//! Failures as clients see them: a Kubernetes `Status`.

use std::fmt::{self, Display};

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, Status, StatusCause, StatusDetails};
use objectset_openapi::v1::KindInfo;
use objectset_storage::{
    Error,
    field::{FieldError, quote},
    json::JsonError,
};

use crate::admission::Denial;

/// A failed request, as the Kubernetes `Status` that its client gets.
#[derive(Clone, Debug)]
pub struct ApiError(Box<Status>);

impl ApiError {
    /// Builds an error from an HTTP code, a reason such as `NotFound`, and a message for people.
    pub fn new(code: StatusCode, reason: &str, message: impl Display) -> Self {
        Self(Box::new(Status {
            status: Some("Failure".into()),
            code: Some(code.as_u16().into()),
            reason: Some(reason.into()),
            message: Some(message.to_string()),
            ..Default::default()
        }))
    }

    /// A 400: the request cannot be understood.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    /// A 413: the request or its result is over a limit.
    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    /// A 500: the fault is the server's.
    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    /// A 503: something that the server needs is not ready, or cannot be reached.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    /// A 504: the request could not be completed in time.
    pub fn timeout(message: impl Display) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message)
    }

    /// A 422 with one cause for each of `errors`.
    /// `kind` is what is invalid: one of our kinds, or the options of a request.
    pub fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let list = errors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let list = if errors.len() > 1 { format!("[{list}]") } else { list };
        let message = format!("{kind}.{group} {} is invalid: {list}", quote(name));
        let error = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).about(group, kind, name);
        errors.iter().fold(error, |error, each| {
            error.with_cause(&format!("FieldValue{:?}", each.fault), Some(&each.field), &each.message)
        })
    }

    /// A 422 for a request's options. `kind` is their type, such as `ListOptions`.
    pub fn invalid_options(kind: &str, errors: &[FieldError]) -> Self {
        Self::invalid("meta.k8s.io", kind, "", errors)
    }

    fn details(&mut self) -> &mut StatusDetails {
        self.0.details.get_or_insert_default()
    }

    /// Names the object in the error's `details`. Empty parts are left out.
    pub fn about(mut self, group: &str, kind: &str, name: &str) -> Self {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let details = self.details();
        (details.group, details.kind, details.name) = (given(group), given(kind), given(name));
        self
    }

    /// Adds an entry to the error's `details.causes`.
    pub fn with_cause(mut self, reason: &str, field: Option<&str>, message: &str) -> Self {
        let cause = StatusCause {
            reason: Some(reason.into()),
            field: field.map(Into::into),
            message: Some(message.into()),
        };
        self.details().causes.get_or_insert_default().push(cause);
        self
    }

    /// Tells the client when to try again. client-go repeats a request only if its answer has this.
    pub fn with_retry_after(mut self, seconds: i32) -> Self {
        self.details().retry_after_seconds = Some(seconds);
        self
    }

    /// Adds a continue token, with which a client can go on listing after its snapshot has expired.
    pub(super) fn with_continue(mut self, token: String) -> Self {
        self.0.metadata = ListMeta { continue_: Some(token), ..Default::default() };
        self
    }

    /// The HTTP status code.
    pub fn code(&self) -> StatusCode {
        let code = self.0.code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The cause in one word for programs, such as `NotFound`.
    pub fn reason(&self) -> &str {
        self.0.reason.as_deref().unwrap_or_default()
    }

    /// The whole `Status`, which is the body of the response.
    pub fn status(&self) -> &Status {
        &self.0
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message.as_deref().unwrap_or_default())
    }
}

impl std::error::Error for ApiError {}

impl From<JsonError> for ApiError {
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::TooLarge | JsonError::TooManyValues | JsonError::TooManyOperations => {
                Self::too_large(error)
            }
            JsonError::Operation { .. } | JsonError::TestFailed { .. } => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", error)
            }
            JsonError::Text(_) | JsonError::NotCanonical => {
                Self::bad_request(format_args!("cannot read the body: {error}"))
            }
        }
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        let code = StatusCode::from_u16(denial.code).unwrap_or(StatusCode::BAD_REQUEST);
        Self::new(code, &denial.reason, denial.message)
    }
}

/// The object that a request is about, for naming it in errors.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub group: &'a str,
    pub kind: &'static KindInfo,
    pub name: &'a str,
}

impl Subject<'_> {
    fn failure(self, code: StatusCode, reason: &str, before: &str, after: impl Display) -> ApiError {
        let message = format_args!("{before}{}.{} {}{after}", self.kind.plural, self.group, quote(self.name));
        ApiError::new(code, reason, message).about(self.group, self.kind.plural, self.name)
    }

    /// A 404: the object does not exist.
    pub fn not_found(self) -> ApiError {
        self.failure(StatusCode::NOT_FOUND, "NotFound", "", " not found")
    }

    /// A 403: the user lacks a right that the write needs.
    pub fn forbidden(self, why: impl Display) -> ApiError {
        self.failure(StatusCode::FORBIDDEN, "Forbidden", "", format_args!(" is forbidden: {why}"))
    }

    /// A 409: the name is taken. `deleting` says that the object which has it is being deleted.
    pub fn already_exists(self, deleting: bool) -> ApiError {
        let before = if deleting { "object is being deleted: " } else { "" };
        self.failure(StatusCode::CONFLICT, "AlreadyExists", before, " already exists")
    }

    /// A 409: the write does not fit the object's current state.
    pub fn conflict(self, why: impl Display) -> ApiError {
        let before = "Operation cannot be fulfilled on ";
        self.failure(StatusCode::CONFLICT, "Conflict", before, format_args!(": {why}"))
    }

    /// Turns an error of the storage crate into the one that clients get.
    pub fn error(self, error: Error) -> ApiError {
        match error {
            Error::Json(error) => error.into(),
            Error::Malformed(error) => {
                ApiError::bad_request(format_args!("not a valid {}: {error}", self.kind.kind))
            }
            Error::Invalid(errors) => ApiError::invalid(self.group, self.kind.kind, self.name, &errors),
            Error::TooLarge { .. } => ApiError::too_large(error),
            Error::Conflict(_) | Error::Overtaken => self.conflict(error),
            Error::Expired(_) => ApiError::new(StatusCode::GONE, "Expired", error),
            Error::FutureVersion { .. } => ApiError::timeout(error)
                .with_cause("ResourceVersionTooLarge", None, "Too large resource version")
                .with_retry_after(1),
            Error::Damaged { .. } => ApiError::internal(error),
            Error::Full => ApiError::new(StatusCode::INSUFFICIENT_STORAGE, "InternalError", error),
            Error::Unavailable(_) => ApiError::unavailable(error),
        }
    }
}
