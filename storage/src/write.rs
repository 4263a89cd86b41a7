//! A change that has passed its kind's rules. Nothing else can be committed.

use std::sync::Arc;

use jiff::Timestamp;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, Kind, KindInfo},
};
use uuid::Uuid;

use crate::{
    Error, GroupRecords, Object, Result, Submission,
    field::{Fault, FieldError, quote},
    json::Json,
    record, rules,
    submission::format_time,
};

/// The finalizers through which the garbage collector learns what to do with dependents.
pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

/// The fields of `status` that say who has done what. No write takes them from a client.
const AUTHOR: &str = "author";
const APPROVER: &str = "approver";

/// A creation, update or deletion that is ready to be committed.
#[derive(Debug)]
pub struct Write {
    pub(crate) kind: &'static KindInfo,
    /// The version that the rules were checked against, and that the transaction must replace.
    pub(crate) old: Option<Arc<Object>>,
    pub(crate) new: Json,
    /// Another object that must still be at this version.
    pub(crate) provided: Option<Arc<Object>>,
    /// A group, and the revision since which it must have gained no record.
    pub(crate) known_groups: Vec<(String, i64)>,
    effect: Effect,
    warnings: Vec<String>,
}

/// What a write does to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The object is as wanted already.
    Nothing,
    /// A new version is stored.
    Put,
    /// The object goes.
    Remove,
}

/// Which part of an object an update may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// All but the status.
    Main,
    /// The status alone.
    Status,
}

/// What a client requires of the object that it deletes or replaces.
#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    /// Its `metadata.uid`.
    pub uid: Option<String>,
    /// Its `metadata.resourceVersion`.
    pub resource_version: Option<String>,
}

/// What a deletion does to the objects that the deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    /// They are deleted afterwards.
    Background,
    /// They are deleted first.
    Foreground,
    /// They stay, and lose their owner.
    Orphan,
}

impl Preconditions {
    /// Fails with a conflict unless the object meets them.
    pub fn check(&self, object: &Object) -> Result<()> {
        for (field, wanted) in [("uid", &self.uid), ("resourceVersion", &self.resource_version)] {
            let found = object.json()["metadata"][field].text();
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != found) {
                let message = format!("Precondition failed: {field} is {found:?}, not {}", quote(wanted));
                return Err(Error::Conflict(message));
            }
        }
        Ok(())
    }
}

impl Write {
    /// Creates an object, and sets the metadata that is the server's to set. Fails as [`Error::Invalid`] or
    /// [`Error::TooLarge`]. A name that is taken shows only in the commit, as [`Error::Overtaken`].
    pub fn create(submission: Submission, now: Timestamp) -> Result<Self> {
        let Submission { kind, json: mut new } = submission;
        for field in
            ["namespace", "selfLink", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"]
        {
            new.set(&["metadata", field], Json::Null);
        }
        new.set(&["metadata", "uid"], Uuid::new_v4().to_string());
        new.set(&["metadata", "creationTimestamp"], format_time(now));
        new.set(&["metadata", "generation"], 1);
        let blank = Submission::new(kind, &Json::empty_object(), &Json::Null)?.0;
        new.set(&["status"], blank.json["status"].clone());
        Self::checked(kind, None, new)
    }

    /// Creates an object from a backup. It keeps its UID, its status and the rest that the server had set.
    pub fn restore(submission: Submission) -> Result<Self> {
        let Submission { kind, json: mut new } = submission;
        new.set(&["metadata", "resourceVersion"], Json::Null);
        if new["metadata"]["uid"].text().is_empty() {
            let missing = FieldError::new("metadata.uid", Fault::Required, "a backup has it");
            return Err(Error::Invalid(vec![missing]));
        }
        rules::check_restored(kind, &new)?;
        record::check_size(kind, &new)?;
        Ok(Self::new(kind, None, new, Effect::Put))
    }

    /// Replaces a part of `old`. Fails as [`Error::Conflict`] if the submission carries another
    /// `resourceVersion`, as [`Error::Invalid`] if it carries none or breaks a rule, or as [`Error::TooLarge`].
    pub fn update(old: &Arc<Object>, submission: Submission, part: Part) -> Result<Self> {
        let (stored, given) = (old.json(), submission.json);
        check_version(&given["metadata"]["resourceVersion"], old)?;
        let mut new = match part {
            Part::Main => with_protected_fields(given, stored),
            Part::Status => {
                let mut new = stored.clone();
                new.set(&["status"], given["status"].clone());
                // A status of another type is left for the schema to refuse.
                let has_fields = matches!(given["status"], Json::Object(_) | Json::Null);
                for field in [AUTHOR, APPROVER].into_iter().filter(|_| has_fields) {
                    new.set(&["status", field], stored["status"][field].clone());
                }
                new.set(&["metadata", "managedFields"], given["metadata"]["managedFields"].clone());
                new
            }
        };
        new.set(&["metadata", "resourceVersion"], stored["metadata"]["resourceVersion"].clone());
        if without_manager_times(&new) == without_manager_times(stored) {
            return Ok(Self::unchecked(old, stored.clone(), Effect::Nothing));
        }
        let mut write = Self::checked(old.kind(), Some(old), new)?;
        if is_deleting(stored) && write.new["metadata"]["finalizers"].items().is_empty() {
            write.effect = Effect::Remove;
        }
        Ok(write)
    }

    /// Removes the object, or marks it as being deleted if finalizers hold it. With no `propagation`,
    /// the finalizers that the object has decide. Only the `preconditions` can fail it.
    pub fn delete(
        old: &Arc<Object>,
        preconditions: &Preconditions,
        propagation: Option<Propagation>,
        now: Timestamp,
    ) -> Result<Self> {
        preconditions.check(old)?;
        let mut new = old.json().clone();
        let mut finalizers = finalizers_for(new["metadata"]["finalizers"].items(), propagation);
        if finalizers.contains(&keys::TEARDOWN.into()) {
            // The teardown holds the set until its objects are gone, which is all that Foreground promises.
            // The garbage collector would delete them in no order, and the kept ones too.
            finalizers.retain(|name| name.text() != FOREGROUND);
            // The collector may lift its finalizer before the teardown has seen it.
            if finalizers.contains(&ORPHAN.into()) {
                new.set(&["metadata", "annotations", keys::ORPHANING], "true");
            }
        }
        if finalizers.is_empty() {
            return Ok(Self::unchecked(old, new, Effect::Remove));
        }
        new.set(&["metadata", "finalizers"], finalizers);
        if !is_deleting(&new) {
            new.set(&["metadata", "deletionTimestamp"], format_time(now));
            new.set(&["metadata", "deletionGracePeriodSeconds"], 0);
            bump_generation(&mut new);
        }
        let effect = if new == *old.json() { Effect::Nothing } else { Effect::Put };
        Ok(Self::unchecked(old, new, effect))
    }

    fn checked(kind: &'static KindInfo, old: Option<&Arc<Object>>, new: Json) -> Result<Self> {
        let warnings = rules::check(kind, &new, old.map_or(&Json::Null, |old| old.json()))?;
        record::check_size(kind, &new)?;
        Ok(Self { warnings, ..Self::new(kind, old, new, Effect::Put) })
    }

    fn unchecked(old: &Arc<Object>, new: Json, effect: Effect) -> Self {
        Self::new(old.kind(), Some(old), new, effect)
    }

    fn new(kind: &'static KindInfo, old: Option<&Arc<Object>>, new: Json, effect: Effect) -> Self {
        Self {
            kind,
            old: old.cloned(),
            new,
            provided: None,
            known_groups: Vec::new(),
            effect,
            warnings: Vec::new(),
        }
    }

    /// Names `user` as the author if this creates a record or changes a template, and as the approver if it approves a plan.
    pub fn signed_by(mut self, user: &str) -> Self {
        let old = self.old.as_ref().map_or(&Json::Null, |old| old.json());
        if old.is_null() || self.new["spec"]["template"] != old["spec"]["template"] {
            self.new.set(&["status", AUTHOR], user);
        }
        let [before, after] =
            [old, &self.new].map(|object| &object["metadata"]["annotations"][keys::APPROVED]);
        if self.kind == ClusterObjectDeployment::INFO && before != after {
            let approver = after.as_str().map(|_| user);
            self.new.set(&["status", APPROVER], approver);
        }
        self
    }

    /// Gives a new set the author, the approver and the approved content that the controller has put into `given`.
    /// Content that a webhook has changed since cannot be held to those digests.
    pub fn vouched_for(mut self, given: &Json) -> Self {
        let is_as_given = self.new["spec"]["phases"] == given["spec"]["phases"];
        for field in [AUTHOR, APPROVER].into_iter().chain(is_as_given.then_some("observedPhases")) {
            self.new.set(&["status", field], given["status"][field].clone());
        }
        self
    }

    /// Makes the commit fail as [`Error::Overtaken`] if the group has gained a record since these were read.
    pub fn provided_no_more_than(mut self, records: &GroupRecords) -> Self {
        self.known_groups.push((records.group.clone(), records.revision));
        self
    }

    /// Makes the commit fail as [`Error::Overtaken`] if `other` has changed. It replaces an earlier `other`.
    pub fn provided(self, other: Arc<Object>) -> Self {
        Self { provided: Some(other), ..self }
    }

    /// Whether this ends an orphaning deletion, by lifting the garbage collector's finalizer.
    pub fn ends_orphaning(&self) -> bool {
        let orphans = |object: &Json| object["metadata"]["finalizers"].items().contains(&ORPHAN.into());
        self.old.as_ref().is_some_and(|old| is_deleting(old.json()) && orphans(old.json()))
            && !orphans(&self.new)
    }

    /// The object as it will be, apart from its new `resourceVersion`.
    pub fn object(&self) -> &Json {
        &self.new
    }

    /// What a commit will do.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// What the client should be told, although the write is valid.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn check_version(given: &Json, old: &Object) -> Result<()> {
    let invalid =
        |why| Err(Error::Invalid(vec![FieldError::new("metadata.resourceVersion", Fault::Invalid, why)]));
    match given.as_str().map_or(Ok(0), str::parse::<u64>) {
        Err(_) => invalid("must be a version that the server gave out"),
        Ok(0) => invalid("must be specified for an update"),
        Ok(version) if version.try_into() == Ok(old.revision()) => Ok(()),
        Ok(_) => Err(Error::Conflict(
            "the object has been modified; please apply your changes to the latest version and try again"
                .into(),
        )),
    }
}

/// Takes from `stored` what a write to the main resource cannot change.
fn with_protected_fields(mut new: Json, stored: &Json) -> Json {
    new.set(&["status"], stored["status"].clone());
    let mut keep = |field: &'static str, when: fn(&Json, &Json) -> bool| {
        if when(&new["metadata"][field], &stored["metadata"][field]) {
            new.set(&["metadata", field], stored["metadata"][field].clone());
        }
    };
    for field in ["generation", "creationTimestamp", "namespace", "selfLink"] {
        keep(field, |_, _| true);
    }
    // Other changes of these are mistakes that the rules report.
    keep("uid", |given, _| given.is_null());
    keep("deletionGracePeriodSeconds", |given, _| given.is_null());
    keep("deletionTimestamp", |_, stored| !stored.is_null());
    if new["spec"] != stored["spec"] {
        bump_generation(&mut new);
    }
    new
}

fn bump_generation(object: &mut Json) {
    let next = object["metadata"]["generation"].as_i64().unwrap_or(0) + 1;
    object.set(&["metadata", "generation"], next);
}

fn is_deleting(object: &Json) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A write that would only refresh a field manager's time changes nothing.
fn without_manager_times(object: &Json) -> Json {
    let mut entries = object["metadata"]["managedFields"].items().to_vec();
    entries.iter_mut().for_each(|entry| entry.set(&["time"], Json::Null));
    entries.sort_by_cached_key(|entry| {
        ["manager", "operation", "subresource"].map(|key| entry[key].text().to_owned())
    });
    let mut object = object.clone();
    object.set(&["metadata", "managedFields"], entries);
    object
}

fn finalizers_for(current: &[Json], propagation: Option<Propagation>) -> Vec<Json> {
    let wanted = match propagation {
        None => return current.to_vec(),
        Some(Propagation::Background) => None,
        Some(Propagation::Foreground) => Some(Json::from(FOREGROUND)),
        Some(Propagation::Orphan) => Some(Json::from(ORPHAN)),
    };
    if wanted.as_ref().is_some_and(|wanted| current.contains(wanted)) {
        return current.to_vec();
    }
    let others = current.iter().filter(|name| ![ORPHAN, FOREGROUND].contains(&name.text()));
    others.cloned().chain(wanted).collect()
}
