//! What Events tell.

use k8s_openapi::api::core::v1::ObjectReference;

/// A change that deserves an Event, once it is made.
#[derive(Clone, Debug)]
pub struct Transition {
    /// The deployment or the set that the Event is about.
    pub subject: ObjectReference,
    /// The change in one word.
    pub reason: String,
    /// The change for people.
    pub message: String,
    /// Somebody should look.
    pub warning: bool,
    /// Seconds since its creation, if a revision has just completed.
    pub completed_after: Option<f64>,
}
