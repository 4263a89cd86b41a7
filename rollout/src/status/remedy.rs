//! What a message advises, by its reason.

use crate::base::Reason;

/// The advice for a revision that reports this reason.
pub fn remedy(reason: Reason) -> &'static str {
    match reason {
        Reason::ObjectCollision => {
            "To adopt the object(s), raise collisionProtection (IfNoController adopts an object that has no \
                 controller, None takes any): for a ClusterObjectDeployment in its template, for a directly \
                 managed ClusterObjectSet in a new revision."
        }
        Reason::PreconditionsNotMet => {
            "Retrying. Remove the cause, or correct the manifest in a new revision."
        }
        Reason::RetryableError => "Retrying.",
        Reason::ObjectFailed => {
            "Correct them in a new revision, or remove the cause and run kubectl cod retry."
        }
        Reason::InvalidSpecification => "Correct it in a new revision.",
        _ => {
            "The rollout goes on once they are ready: check them with kubectl describe, or correct them in a new revision."
        }
    }
}

/// A stored status message without its advice, for a client that gives advice of its own.
pub fn without_remedy(message: &str) -> &str {
    let advised = [
        Reason::ObjectsNotReady,
        Reason::RetryableError,
        Reason::PreconditionsNotMet,
        Reason::ObjectCollision,
        Reason::ObjectFailed,
    ];
    let parts = advised.iter().find_map(|reason| message.split_once(remedy(*reason)));
    parts.map_or(message, |(cause, _)| cause.trim_end())
}
