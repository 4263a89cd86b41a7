//! The one write path: the author's rights to the group, normalize, record field managers, mutating admission, the kind's
//! rules, validating admission, the rights to what is new, the quota, commit. All of it is done again if another write comes first.

mod admit;
mod approval;
mod delete;
mod keep;
mod owners;
mod patch;
mod revision;
mod rights;

use std::{sync::Arc, time::Duration};

use delete::DeleteOptions;
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use objectset_openapi::v1::KindInfo;
use objectset_storage::{
    Effect, Error, Freshness, Object, Part, Preconditions, Submission, Write, blocking,
    field::quote,
    json::{Budget, Json},
};
pub use patch::Patch;
use rand::seq::IndexedRandom;
pub use rights::AccessReview;
use tokio::time::Instant;

use super::{ApiError, Registry, error::Subject, fields::FieldManager};
use crate::admission::Operation;

/// How long a write goes on trying while others keep coming first.
const CONTENTION_TIMEOUT: Duration = Duration::from_secs(30);
const GENERATED_NAME_ATTEMPTS: usize = 8;

/// What to do about unknown and duplicate fields: the `fieldValidation` parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldValidation {
    /// Refuse the request.
    Strict,
    /// Go on, with a warning for each.
    Warn,
    /// Go on silently.
    Ignore,
}

/// Who writes, and how. The verbs leave their warnings in it, also when they fail.
pub struct WriteRequest<'a> {
    /// The kind of the object.
    pub kind: &'static KindInfo,
    /// Whether the write goes to the object itself or to its `status` subresource.
    pub part: Part,
    /// Who sent the request, for admission.
    pub user: &'a UserInfo,
    /// The field manager to record in `managedFields`.
    pub manager: &'a str,
    /// What to do about unknown and duplicate fields.
    pub validation: FieldValidation,
    /// Whether to run every check, but store nothing.
    pub dry_run: bool,
    /// The warnings for the client, which the verb adds to.
    pub warnings: Vec<String>,
}

/// The body of a write: JSON whose syntax is checked, but which is still text.
pub struct Body {
    json: Json,
    duplicate_fields: Vec<String>,
}

impl Body {
    /// Checks that `bytes` are JSON, and notes any duplicate fields.
    pub fn parse(bytes: &[u8]) -> Result<Self, ApiError> {
        let (json, duplicate_fields) = blocking(bytes.len(), || Json::parse_strictly(bytes))?;
        Ok(Self { json, duplicate_fields })
    }

    /// Overwrites the body's `apiVersion`.
    pub(super) fn set_api_version(&mut self, api_version: &str) -> Result<(), ApiError> {
        self.json = self.json.open(None, &mut Budget::default())?;
        self.json.set(&["apiVersion"], api_version);
        Ok(())
    }
}

/// What a verb wants done, whichever version of the object it meets.
enum Intent<'a, 'p> {
    /// The object after mutating admission, and as it was given.
    Create(&'a Submission, &'a Json),
    Replace(&'a Body),
    Patch(&'a Patch<'p>),
    Delete(&'a DeleteOptions),
}

/// The outcome of a write that succeeded.
pub struct Written {
    /// The object after the write or, in a dry run, as it would be.
    pub object: Json,
    /// Whether the object did not exist before.
    pub created: bool,
    /// Whether the object is gone. Finalizers may hold one that is deleted.
    pub removed: bool,
}

/// One request's work on one object.
struct Writer<'a, 'r> {
    registry: &'a Registry,
    request: &'a mut WriteRequest<'r>,
    subject: Subject<'a>,
}

impl Registry {
    fn writer<'a, 'r>(&'a self, request: &'a mut WriteRequest<'r>, name: &'a str) -> Writer<'a, 'r> {
        Writer { registry: self, subject: self.subject(request.kind, name), request }
    }

    /// Creates an object. If it has only a `generateName`, a few random names are tried.
    pub async fn create(&self, request: &mut WriteRequest<'_>, body: &Body) -> Result<Written, ApiError> {
        let mut writer = self.writer(request, "");
        let mut submission = writer.decode(body, &Json::Null)?;
        let metadata = submission.json()["metadata"].clone();
        if !metadata["resourceVersion"].is_null() {
            let why = "metadata.resourceVersion should not be set on objects to be created";
            return Err(ApiError::bad_request(why));
        }
        for field in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
            writer.checked(submission.set_metadata(field, Json::Null))?;
        }
        writer.record_update(&mut submission, &Json::Null)?;
        let given = submission.json().clone();
        let submission =
            self.writer(request, metadata["name"].text()).mutate(Operation::Create, submission, None).await?;

        let metadata = submission.json()["metadata"].clone();
        let (None, Some(prefix)) = (metadata["name"].as_str(), metadata["generateName"].as_str()) else {
            return self
                .writer(request, metadata["name"].text())
                .run(Intent::Create(&submission, &given))
                .await;
        };
        let mut attempts = 0;
        loop {
            let (name, mut named) = (generate_name(prefix), submission.clone());
            let mut writer = self.writer(request, &name);
            writer.checked(named.set_metadata("name", Json::from(name.as_str())))?;
            attempts += 1;
            match writer.run(Intent::Create(&named, &given)).await {
                Err(error) if error.reason() == "AlreadyExists" && attempts < GENERATED_NAME_ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    /// Replaces an existing object, or its status, with `body`: the verb update.
    pub async fn replace(
        &self,
        request: &mut WriteRequest<'_>,
        name: &str,
        body: &Body,
    ) -> Result<Written, ApiError> {
        self.writer(request, name).run(Intent::Replace(body)).await
    }

    /// Patches an object or its status. A server-side apply to the object creates it if it is missing.
    pub async fn patch(
        &self,
        request: &mut WriteRequest<'_>,
        name: &str,
        patch: &Patch<'_>,
    ) -> Result<Written, ApiError> {
        self.writer(request, name).run(Intent::Patch(patch)).await
    }
}

impl Writer<'_, '_> {
    /// Starts from the cache, so that a write costs one trip to etcd: the commit itself shows whether
    /// the cache was current. An outcome with no commit is confirmed by a read instead.
    async fn run(&mut self, intent: Intent<'_, '_>) -> Result<Written, ApiError> {
        let deadline = Instant::now() + CONTENTION_TIMEOUT;
        let earlier_warnings = self.request.warnings.len();
        let mut current = self.read(Freshness::Any).await?;
        let mut confirmed = false;
        while Instant::now() < deadline {
            self.request.warnings.truncate(earlier_warnings);
            let plan = match self.authorized_plan(&intent, current.as_ref()).await {
                Ok(creation) if current.is_none() => self.require_free_revision(creation).await,
                plan => plan,
            };
            let plan = plan.and_then(|write| self.within_quota(write));
            let commits =
                !self.request.dry_run && plan.as_ref().is_ok_and(|write| write.effect() != Effect::Nothing);
            if !commits && !confirmed {
                let latest = self.read(Freshness::Latest).await?;
                confirmed = true;
                if latest.as_deref().map(Object::revision) != current.as_deref().map(Object::revision) {
                    current = latest;
                    continue;
                }
            }
            let mut write = plan?;
            if self.registry.is_controllers {
                let stored = current.as_deref().map_or(&Json::Null, Object::json);
                write = self.require_live_owner(write, stored).await?;
            }
            // A further deletion with another policy is the user's change of mind.
            if !matches!(intent, Intent::Delete(_)) {
                self.require_orphaned_sets(&write).await?;
            }
            if commits && (write.effect() == Effect::Remove || matches!(intent, Intent::Delete(_))) {
                self.pass_keep_on(&write).await?;
            }
            let stored =
                if commits { self.registry.store.commit(&write).await } else { Ok(write.object().clone()) };
            if let Err(Error::Overtaken) = stored {
                (current, confirmed) = (self.read(Freshness::Latest).await?, true);
                continue;
            }
            let (created, removed) = (current.is_none(), write.effect() == Effect::Remove);
            return Ok(Written { object: self.checked(stored)?, created, removed });
        }
        Err(self.subject.conflict("other writes kept coming first; please try again"))
    }

    fn within_quota(&self, write: Write) -> Result<Write, ApiError> {
        let checked = self.registry.store.check_quota(&write, self.request.part);
        checked.map(|()| write).map_err(|refusal| self.subject.forbidden(refusal))
    }

    async fn read(&self, freshness: Freshness) -> Result<Option<Arc<Object>>, ApiError> {
        self.checked(self.registry.store.get(self.subject.kind, self.subject.name, freshness).await)
    }

    fn checked<T>(&self, outcome: Result<T, Error>) -> Result<T, ApiError> {
        outcome.map_err(|error| self.subject.error(error))
    }

    async fn plan(
        &mut self,
        intent: &Intent<'_, '_>,
        current: Option<&Arc<Object>>,
    ) -> Result<Write, ApiError> {
        match (intent, current) {
            (Intent::Create(submission, given), _) => {
                let write = self.plan_creation((*submission).clone(), given).await?;
                let deleting =
                    |object: &Arc<Object>| !object.json()["metadata"]["deletionTimestamp"].is_null();
                current.map_or(Ok(write), |object| Err(self.subject.already_exists(deleting(object))))
            }
            (Intent::Replace(body), _) => {
                let mut submission =
                    self.decode(body, current.map_or(&Json::Null, |object| object.json()))?;
                self.check_name(&submission)?;
                let current = current.ok_or_else(|| self.subject.not_found())?;
                let uid = submission.json()["metadata"]["uid"].as_str().map(Into::into);
                self.checked(Preconditions { uid, resource_version: None }.check(current))?;
                self.record_update(&mut submission, current.json())?;
                self.plan_update(current, submission).await
            }
            (Intent::Patch(patch), _) => self.plan_patch(patch, current).await,
            (Intent::Delete(options), Some(current)) => self.plan_deletion(current, options).await,
            (Intent::Delete(_), None) => Err(self.subject.not_found()),
        }
    }

    /// Takes a submission that has been through mutating admission, and what was `given` before that.
    async fn plan_creation(&mut self, submission: Submission, given: &Json) -> Result<Write, ApiError> {
        let write = blocking(submission.json().size(), || Write::create(submission, Timestamp::now()));
        let write = match self.registry.is_controllers {
            true => self.checked(write)?.vouched_for(given),
            false => self.checked(write)?.signed_by(self.user_name()),
        };
        self.validate(Operation::Create, write, None).await
    }

    async fn plan_update(
        &mut self,
        current: &Arc<Object>,
        submission: Submission,
    ) -> Result<Write, ApiError> {
        let submission = self.mutate(Operation::Update, submission, Some(current)).await?;
        let write = self.checked(Write::update(current, submission, self.request.part))?;
        self.validate(Operation::Update, write.signed_by(self.user_name()), Some(current)).await
    }

    fn user_name(&self) -> &str {
        self.request.user.username.as_deref().unwrap_or_default()
    }

    fn decode(&mut self, body: &Body, stored: &Json) -> Result<Submission, ApiError> {
        let decoded = blocking(body.json.size(), || Submission::new(self.subject.kind, &body.json, stored));
        let (submission, unknown) = self.checked(decoded)?;
        self.check_type(submission.json())?;
        self.report_fields(&body.duplicate_fields, &unknown)?;
        Ok(submission)
    }

    /// A wrong `kind` is left to the rules, which report it with every other fault.
    fn check_type(&self, object: &Json) -> Result<(), ApiError> {
        let (given, expected) = (object["apiVersion"].text(), self.registry.api_version());
        if object["kind"].text().is_empty() {
            let kind = self.subject.kind.kind;
            return Err(ApiError::bad_request(format_args!("kind is missing: it must be {kind}")));
        }
        if given != expected {
            let given = quote(given);
            return Err(ApiError::bad_request(format_args!("apiVersion is {given}, and must be {expected}")));
        }
        Ok(())
    }

    fn check_name(&self, submission: &Submission) -> Result<(), ApiError> {
        let given = submission.json()["metadata"]["name"].text();
        if given == self.subject.name {
            return Ok(());
        }
        let (given, expected) = (quote(given), quote(self.subject.name));
        Err(ApiError::bad_request(format_args!(
            "metadata.name is {given}, but the name in the URL is {expected}"
        )))
    }

    fn report_fields(&mut self, duplicate: &[String], unknown: &[String]) -> Result<(), ApiError> {
        const MAX_REPORTED: usize = 100;
        let duplicate = duplicate.iter().map(|path| format!("duplicate field {}", quote(path)));
        let unknown = unknown.iter().map(|path| format!("unknown field {}", quote(path)));
        let findings: Vec<_> = duplicate.chain(unknown).take(MAX_REPORTED).collect();
        match self.request.validation {
            FieldValidation::Strict if !findings.is_empty() => {
                let findings = findings.join(", ");
                return Err(ApiError::bad_request(format_args!("strict decoding error: {findings}")));
            }
            FieldValidation::Warn => self.request.warnings.extend(findings),
            FieldValidation::Strict | FieldValidation::Ignore => {}
        }
        Ok(())
    }

    fn field_manager(&self) -> FieldManager<'_> {
        let WriteRequest { kind, part, manager, .. } = *self.request;
        FieldManager { kind, api_version: self.registry.api_version(), part, manager, now: Timestamp::now() }
    }

    /// Makes the request's manager the owner of the fields that differ from `stored`.
    fn record_update(&mut self, submission: &mut Submission, stored: &Json) -> Result<(), ApiError> {
        self.drop_repeated_owners(submission)?;
        let entries = self.field_manager().update(stored, submission.json());
        self.checked(submission.set_metadata("managedFields", entries))
    }

    fn drop_repeated_owners(&mut self, submission: &mut Submission) -> Result<(), ApiError> {
        let owners = submission.json()["metadata"]["ownerReferences"].items();
        let mut seen = std::collections::HashSet::new();
        let (unique, repeated): (Vec<_>, Vec<_>) =
            owners.iter().cloned().partition(|owner| seen.insert(owner.to_vec()));
        if repeated.is_empty() {
            return Ok(());
        }
        let uids: Vec<_> = repeated.iter().map(|owner| owner["uid"].text()).collect();
        // Clients get this warning, word for word, from every other API.
        self.request.warnings.push(format!(
            ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, \
             and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: {}",
            uids.join(", ")
        ));
        self.checked(submission.set_metadata("ownerReferences", Json::from(unique)))
    }
}

/// The check of whether the caller may create the object, which resolves to an error if not.
/// Only an apply that would create it awaits this.
pub type MayCreate<'a> = futures::future::Shared<BoxFuture<'a, Result<(), ApiError>>>;

fn generate_name(prefix: &str) -> String {
    // No vowels, so that no word turns up.
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..5).filter_map(|_| LETTERS.choose(&mut rand::rng())).map(|letter| char::from(*letter));
    prefix.chars().take(58).chain(suffix).collect()
}
