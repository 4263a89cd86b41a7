//! What Events tell.

use k8s_openapi::api::core::v1::ObjectReference;

/// What an Event says in place of what the cluster has said, which may quote a manifest.
pub const SEE_STATUS: &str = "Its status has the details.";

/// A change that deserves an Event, once it is made.
#[derive(Clone, Debug)]
pub struct Transition {
    /// The deployment or the set that the Event is about.
    pub subject: ObjectReference,
    /// The change in one word.
    pub reason: String,
    /// The change for people. It quotes no manifest, and does not name a packed Secret.
    pub message: String,
    /// Somebody should look.
    pub warning: bool,
    /// Seconds since its creation, if a revision has just completed.
    pub completed_after: Option<f64>,
}
