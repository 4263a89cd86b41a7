//! What kube-apiserver's refusals mean for a rollout.

use http::StatusCode;
use kube::core::{Status, response::StatusCause};
use objectset_rollout::{Failure, Identity, complaint};

use super::Address;

/// How the message of a 500 starts if it is the manifest that does not fit its kind's schema.
const MISFITS: [&str; 2] = ["failed to create typed patch object", "failed to convert new object"];
/// A longer message of a 422 would be cut before its reason, so it is told without the values that it quotes.
const LONG_MESSAGE_BYTES: usize = 200;

/// Why a request has not succeeded.
pub enum Setback {
    /// The server has answered with an error other than 404.
    Refused(Box<Status>),
    /// There is no such answer.
    Failed(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Setback {
    pub fn into_failure(self, address: &Address) -> Failure {
        match self {
            Self::Refused(status) => failure(&status, address),
            Self::Failed(failure) => failure,
        }
    }
}

/// The failure of a request to this address.
pub fn failure(status: &Status, address: &Address) -> Failure {
    let code = StatusCode::from_u16(status.code).unwrap_or_default();
    let message = match status.message.as_str() {
        _ if address.secret && !is_from_authorizer(status) => redacted(code, status),
        "" => format!("the server answered {code}"),
        long if long.len() > LONG_MESSAGE_BYTES && !blamed(status).is_empty() => complaints(status, address),
        message => message.into(),
    };
    match status.code {
        409 => Failure::Conflict,
        401 | 408 | 429 => Failure::Transient(message),
        500.. if !is_misfit(status) => Failure::Transient(message),
        _ => Failure::Rejected(message),
    }
}

/// Whether a refusal of a request for Secrets is the authorizer's, which never sees a body.
fn is_from_authorizer(status: &Status) -> bool {
    let name = status.details.as_ref().map_or("", |details| &details.name);
    let subject = if name.is_empty() { "secrets".into() } else { format!("secrets {name:?}") };
    let reason = status.message.strip_prefix(&format!("{subject} is forbidden: ")).unwrap_or_default();
    status.code == 403 && ["User \"", "cannot set an ownerRef"].iter().any(|start| reason.starts_with(start))
}

fn is_misfit(status: &Status) -> bool {
    MISFITS.iter().any(|start| status.message.starts_with(start))
}

/// Whether a server-side apply is refused since a list has two items with one key.
pub fn is_about_repeated_key(status: &Status) -> bool {
    is_misfit(status) && status.message.contains("duplicate entries for key")
}

/// Whether a custom resource's schema refuses a null, which any write other than a server-side apply would drop.
pub fn is_about_null(status: &Status) -> bool {
    causes(status)
        .any(|cause| cause.message.contains("value: \"null\"") || cause.message.contains("value: null"))
}

/// Whether validation misses a field, as it does in the remnant of a list's item.
pub fn is_about_missing_fields(status: &Status) -> bool {
    causes(status).any(|cause| cause.reason == "FieldValueRequired")
}

fn causes(status: &Status) -> impl Iterator<Item = &StatusCause> {
    status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty())
}

/// The fields that validation has found fault with. An admission policy names none.
pub fn blamed(status: &Status) -> Vec<&str> {
    causes(status).filter(|_| status.code == 422).map(|cause| cause.field.as_str()).collect()
}

/// What is wrong with each of those fields, in words that quote no value.
pub fn complaints(status: &Status, address: &Address) -> String {
    let describe = |cause: &StatusCause| {
        complaint(&cause.field, if address.secret { "it cannot be changed" } else { &cause.message })
    };
    causes(status).map(describe).collect::<Vec<_>>().join(", ")
}

/// What a 404 means for a write that could have created its object.
pub fn not_found(status: &Status, id: &Identity) -> Failure {
    match &status.details {
        Some(details) if details.kind == "namespaces" && !id.namespace.is_empty() => {
            Failure::Rejected(format!("the namespace {:?} does not exist", id.namespace))
        }
        Some(details) if details.name == id.name => Failure::Conflict,
        Some(details) if !details.name.is_empty() => {
            Failure::Rejected(format!("{} {:?} not found", details.kind, details.name))
        }
        _ => Failure::KindGone,
    }
}

/// Validation and webhooks quote values, so only the fields at fault are passed on.
fn redacted(code: StatusCode, status: &Status) -> String {
    let fields: Vec<_> = causes(status).map(|cause| cause.field.as_str()).collect();
    let place = if fields.is_empty() { String::new() } else { format!(" for {}", fields.join(", ")) };
    format!(
        "the server answered {code}{place}; its message may quote the Secret, so see it with kubectl apply --server-side --dry-run=server"
    )
}
