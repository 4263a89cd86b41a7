//! The verb patch: JSON patch, merge patch and server-side apply.

use std::sync::Arc;

use objectset_storage::{
    Error, Object, Part, Submission, Write, blocking,
    field::quote,
    json::{Budget, Json, JsonPatch},
    open_partial,
};

use super::{ApiError, Body, MayCreate, Writer};
use crate::admission::Operation;

/// The body of a patch request, by its content type.
pub enum Patch<'a> {
    /// A JSON patch (RFC 6902).
    Json(JsonPatch),
    /// A JSON merge patch (RFC 7386).
    Merge(Body),
    /// A server-side apply.
    Apply {
        /// The fields that the manager wants to own, with their values.
        configuration: Body,
        /// Whether to take fields from other managers instead of reporting a conflict.
        force: bool,
        /// The authorization to create the object, checked only if it does not exist.
        may_create: MayCreate<'a>,
    },
}

impl Writer<'_, '_> {
    /// Applies a patch to `current`, runs admission and the kind's rules, and returns the write to commit.
    pub(super) async fn plan_patch(
        &mut self,
        patch: &Patch<'_>,
        current: Option<&Arc<Object>>,
    ) -> Result<Write, ApiError> {
        let (current, submission) = match (patch, current) {
            (Patch::Apply { configuration, force, may_create }, None) if self.request.part == Part::Main => {
                let submission = self.apply(configuration, *force, &Json::Null)?;
                if let Some(uid) = submission.json()["metadata"]["uid"].as_str() {
                    let why = format!("uid mismatch: no object has the uid {}", quote(uid));
                    return Err(self.subject.conflict(why));
                }
                may_create.clone().await?;
                let submission = self.mutate(Operation::Create, submission, None).await?;
                return self.plan_creation(submission, &Json::Null).await;
            }
            (_, None) => return Err(self.subject.not_found()),
            (Patch::Apply { configuration, force, .. }, Some(current)) => {
                (current, self.apply(configuration, *force, current.json())?)
            }
            (Patch::Merge(body), Some(current)) => {
                if body.json.type_name() != "object" {
                    return Err(ApiError::bad_request("a merge patch must be an object"));
                }
                let patched = current.json().merge_patch(&body.json, &mut Budget::default())?;
                (current, self.accept_patched(&patched, current.json(), &body.duplicate_fields, &[])?)
            }
            (Patch::Json(patch), Some(current)) => {
                let patched = patch.apply(current.json().clone())?;
                let (duplicate, unknown) = (&patch.duplicate_fields, &patch.unknown_fields);
                (current, self.accept_patched(&patched, current.json(), duplicate, unknown)?)
            }
        };
        self.plan_update(current, submission).await
    }

    /// `duplicate` and `unknown` are the faulty fields of the patch itself.
    fn accept_patched(
        &mut self,
        patched: &Json,
        stored: &Json,
        duplicate: &[String],
        unknown: &[String],
    ) -> Result<Submission, ApiError> {
        let (mut submission, pruned) = self.normalize_patched(patched, stored)?;
        self.report_fields(duplicate, &[unknown, &pruned].concat())?;
        self.record_update(&mut submission, stored)?;
        Ok(submission)
    }

    /// The request was readable, so a result that is not is invalid and no bad request.
    fn normalize_patched(
        &self,
        patched: &Json,
        stored: &Json,
    ) -> Result<(Submission, Vec<String>), ApiError> {
        let (submission, pruned) =
            self.checked(Submission::new(self.subject.kind, patched, stored).map_err(|error| match error {
                Error::Malformed(error) => Error::Invalid(vec![error]),
                other => other,
            }))?;
        self.check_type(submission.json())?;
        self.check_name(&submission)?;
        Ok((submission, pruned))
    }

    fn apply(&mut self, body: &Body, force: bool, stored: &Json) -> Result<Submission, ApiError> {
        let opened = blocking(body.json.size(), || open_partial(self.subject.kind, &body.json, stored));
        let (configuration, unknown) = self.checked(opened)?;
        self.check_type(&configuration)?;
        if configuration["kind"].text() != self.subject.kind.kind {
            return Err(ApiError::bad_request(format_args!("kind must be {}", self.subject.kind.kind)));
        }
        if !configuration["metadata"]["managedFields"].is_null() {
            return Err(ApiError::bad_request("metadata.managedFields must be nil"));
        }
        self.report_fields(&body.duplicate_fields, &unknown)?;
        let applied = self.field_manager().apply(stored, &configuration, force)?;
        let (mut submission, _) = self.normalize_patched(&applied, stored)?;
        self.drop_repeated_owners(&mut submission)?;
        Ok(submission)
    }
}
