//! One implementation of each verb, for every kind and every caller.

mod error;
mod fields;
mod local;
mod read;
mod selector;
mod visibility;
mod watch;
mod write;

use std::sync::Arc;

pub use error::ApiError;
pub use local::Local;
use objectset_openapi::VERSION;
use objectset_storage::Store;
pub use read::{ListOptions, Listing};
pub use watch::{EventType, Subscription};
pub use write::{AccessReview, Body, FieldValidation, Patch, WriteRequest};

use crate::admission::Admission;

/// The verbs of the API, over one store. A clone shares the store.
#[derive(Clone)]
pub struct Registry {
    store: Store,
    admission: Arc<Admission>,
    group: Arc<str>,
    api_version: Arc<str>,
    /// It serves the controller, whose sets may gain only a deployment that is live as their owner, and name their
    /// own authors. Users may name any owner, as in Kubernetes.
    is_controllers: bool,
    /// Judges what callers see, and the authors of writes. The controllers have none.
    reviews: Option<Arc<dyn AccessReview>>,
    requires_service_account: bool,
    shown: Arc<visibility::Shown>,
}

impl Registry {
    /// Serves the store under an API group.
    pub fn new(store: Store, admission: Admission, group: &str) -> Self {
        let api_version = format!("{group}/{VERSION}").into();
        Self {
            store,
            admission: Arc::new(admission),
            group: group.into(),
            api_version,
            is_controllers: false,
            reviews: None,
            requires_service_account: false,
            shown: Arc::default(),
        }
    }

    /// Sets whether a write with no ServiceAccount needs the verb `escalate`, and callers see only their own records.
    pub fn requiring_service_account(self, requires_service_account: bool) -> Self {
        Self { requires_service_account, ..self }
    }

    /// Has the rights of each caller checked.
    pub(crate) fn reviewed_by(self, reviews: Arc<dyn AccessReview>) -> Self {
        Self { reviews: Some(reviews), ..self }
    }

    /// The API group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The API group and version, as objects carry it.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }
}
