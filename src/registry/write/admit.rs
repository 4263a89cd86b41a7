//! Where admission joins the write path. With no matching rule, nothing is even encoded.

use std::sync::Arc;

use objectset_storage::{Object, Part, Submission, Write, json::Json};
use serde_json::{Value, json};

use super::{ApiError, Writer};
use crate::admission::{Operation, Request};

impl Writer<'_, '_> {
    fn options(&self, operation: Operation) -> Value {
        let mut options = json!({"apiVersion": "meta.k8s.io/v1", "kind": format!("{operation:?}Options")});
        if self.request.dry_run {
            options["dryRun"] = json!(["All"]);
        }
        if operation != Operation::Delete {
            options["fieldManager"] = json!(self.request.manager);
        }
        options
    }

    fn admission_request<'a>(&'a self, operation: Operation, options: &'a Value) -> Request<'a> {
        Request {
            operation,
            group: self.subject.group,
            kind: self.subject.kind,
            subresource: (self.request.part == Part::Status).then_some("status"),
            name: self.subject.name,
            user: self.request.user,
            dry_run: self.request.dry_run,
            options,
        }
    }

    /// Runs the mutating policies and webhooks, and normalizes the object again if they changed it.
    pub(super) async fn mutate(
        &mut self,
        operation: Operation,
        submission: Submission,
        old: Option<&Arc<Object>>,
    ) -> Result<Submission, ApiError> {
        let mutated =
            self.call_mutating(operation, &self.options(operation), Some(submission.json()), old).await?;
        let Some(mutated) = mutated else { return Ok(submission) };
        let normal = Json::parse(&mutated)
            .map_err(Into::into)
            .and_then(|json| Submission::new(self.subject.kind, &json, submission.json()));
        let (mutated, _) = normal.map_err(|error| {
            ApiError::internal(format_args!("a mutating policy or webhook broke the object: {error}"))
        })?;
        self.check_type(mutated.json())?;
        // The key that is read and written was chosen by this name.
        if !self.subject.name.is_empty() {
            self.check_name(&mutated)?;
        }
        Ok(mutated)
    }

    /// Runs the policies and validating webhooks, and adds their warnings and the write's own to the request.
    pub(super) async fn validate(
        &mut self,
        operation: Operation,
        write: Write,
        old: Option<&Arc<Object>>,
    ) -> Result<Write, ApiError> {
        self.request.warnings.extend_from_slice(write.warnings());
        self.call_validating(operation, &self.options(operation), Some(write.object()), old).await?;
        Ok(write)
    }

    /// Runs mutating and validating admission for a deletion. `given` is the client's `DeleteOptions`.
    pub(super) async fn admit_deletion(&mut self, old: &Arc<Object>, given: &Value) -> Result<(), ApiError> {
        let mut options = self.options(Operation::Delete);
        for (key, value) in given.as_object().into_iter().flatten() {
            options[key] = value.clone();
        }
        self.call_mutating(Operation::Delete, &options, None, Some(old)).await?;
        self.call_validating(Operation::Delete, &options, None, Some(old)).await
    }

    async fn call_mutating(
        &mut self,
        operation: Operation,
        options: &Value,
        new: Option<&Json>,
        old: Option<&Arc<Object>>,
    ) -> Result<Option<String>, ApiError> {
        let (admission, request) = (&self.registry.admission, self.admission_request(operation, options));
        let (old, mut warnings) = (old.map(|old| old.json()), Vec::new());
        let outcome = admission.mutate(&request, new, old, &mut warnings).await;
        self.request.warnings.extend(warnings);
        Ok(outcome?)
    }

    async fn call_validating(
        &mut self,
        operation: Operation,
        options: &Value,
        new: Option<&Json>,
        old: Option<&Arc<Object>>,
    ) -> Result<(), ApiError> {
        let (admission, request) = (&self.registry.admission, self.admission_request(operation, options));
        let (old, mut warnings) = (old.map(|old| old.json()), Vec::new());
        let outcome = admission.validate(&request, new, old, &mut warnings).await;
        self.request.warnings.extend(warnings);
        Ok(outcome?)
    }
}
