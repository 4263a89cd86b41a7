//! The verbs delete and deletecollection.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use objectset_storage::{
    Object, Preconditions, Propagation, Write,
    field::{Fault, FieldError, quote},
};
use serde_json::json;

use super::{ApiError, Intent, Registry, WriteRequest, Writer, Written};
use crate::registry::{ListOptions, Listing};

/// The options of a delete, with a propagation policy that is known to be valid.
pub struct DeleteOptions {
    given: meta::DeleteOptions,
    propagation: Option<Propagation>,
}

impl TryFrom<meta::DeleteOptions> for DeleteOptions {
    type Error = ApiError;

    fn try_from(given: meta::DeleteOptions) -> Result<Self, ApiError> {
        let invalid = |fault, detail: &str| {
            let error = FieldError::new("propagationPolicy", fault, detail);
            Err(ApiError::invalid_options("DeleteOptions", &[error]))
        };
        let propagation = match (given.propagation_policy.as_deref(), given.orphan_dependents) {
            (None, None) => None,
            (Some(_), Some(_)) => return invalid(Fault::Invalid, "cannot go with orphanDependents"),
            (Some("Orphan"), _) | (_, Some(true)) => Some(Propagation::Orphan),
            (Some("Background"), _) | (_, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            (Some(other), _) => {
                let detail = format!("{}: supported values: Foreground, Background, Orphan", quote(other));
                return invalid(Fault::NotSupported, &detail);
            }
        };
        Ok(Self { given, propagation })
    }
}

impl Registry {
    /// Deletes an object or, if it has finalizers, marks it for deletion.
    pub async fn delete(
        &self,
        request: &mut WriteRequest<'_>,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<Written, ApiError> {
        self.writer(request, name).run(Intent::Delete(options)).await
    }

    /// Deletes the selected objects one by one, and returns their heads as they were listed.
    pub(crate) async fn delete_collection(
        &self,
        request: &mut WriteRequest<'_>,
        selection: &ListOptions,
        options: &DeleteOptions,
    ) -> Result<Listing, ApiError> {
        let list = self.list(request.user, request.kind, selection).await?;
        // A refusal must leave all of them as they are.
        for object in &list.page.objects {
            self.writer(request, object.name()).authorize_deletion(&object.json()).await?;
        }
        for object in &list.page.objects {
            match self.delete(request, object.name(), options).await {
                Err(error) if error.reason() != "NotFound" => return Err(error),
                _ => {}
            }
        }
        Ok(list)
    }
}

impl Writer<'_, '_> {
    /// Checks a deletion's preconditions, runs admission, and returns the write to commit.
    pub(super) async fn plan_deletion(
        &mut self,
        current: &Arc<Object>,
        options: &DeleteOptions,
    ) -> Result<Write, ApiError> {
        let meta::Preconditions { uid, resource_version } =
            options.given.preconditions.clone().unwrap_or_default();
        let preconditions = Preconditions { uid, resource_version };
        let write =
            self.checked(Write::delete(current, &preconditions, options.propagation, Timestamp::now()))?;
        self.refuse_mistaken_collection(current).await?;
        self.admit_deletion(current, &json!(options.given)).await?;
        Ok(write)
    }
}
