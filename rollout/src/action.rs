//! What a group asks the controller to do, and what it hears back.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet},
};
use serde_json::{Value, json};

use crate::{
    Account, Apply, Contents, Deletion, Findings, GroupName, Live, ObjectId, ObjectType, Observation,
    ProbeJob, Refusal, Resource, Scope, SecretContent, SecretId, Version, Volumes, bounded,
    desired::{index::Claims, keep::Keep},
    rights::{Need, Right},
};

/// The most characters in the annotation that says why an object was released.
const REASON_CHARS: usize = 512;

/// One piece of work for the controller.
#[derive(Debug)]
pub enum Action {
    /// Find out how the kind is served, and from then on report its labelled objects.
    Discover(Arc<ObjectType>),
    /// Read a Secret, and from then on report its changes.
    FetchSecret {
        /// The Secret.
        id: SecretId,
        /// The keys to unpack.
        keys: Vec<String>,
        /// The most bytes that they may unpack to.
        budget: usize,
        /// Whose rights to use.
        account: Account,
    },
    /// Replace the owners of a packed Secret.
    OwnSecret {
        /// The Secret.
        id: SecretId,
        /// The state that it must be in.
        version: Version,
        /// All of its owners.
        owners: Vec<OwnerReference>,
        /// Whose rights to use.
        account: Account,
    },
    /// Delete a packed Secret.
    DeleteSecret {
        /// The Secret.
        id: SecretId,
        /// The state that it must be in.
        version: Version,
        /// The gate's permission.
        deletion: Box<Deletion>,
        /// Whose rights to use.
        account: Account,
    },
    /// List the objects that name a revision as an owner, labelled or not.
    FindDependents {
        /// The revision's UID.
        owner: String,
        /// The kinds to look in. With none, every kind.
        kinds: Vec<Arc<ObjectType>>,
    },
    /// List the objects, of every kind, that a group has released.
    FindReleased {
        /// The UID of the revision that asks.
        revision: String,
        /// The group.
        group: GroupName,
    },
    /// List claims and volumes, and what owns them.
    FindVolumes {
        /// The UID of the revision that asks.
        revision: String,
        /// Where to look.
        scope: Scope,
    },
    /// Ask which of the rights that a revision or a template needs its account lacks.
    ReviewRights {
        /// The UID of the revision, or of the template's deployment.
        uid: String,
        /// Its account.
        account: Account,
        /// What it needs.
        needs: Arc<[Need]>,
    },
    /// Run probes, on a thread where they hold up nothing else.
    Probe(ProbeJob),
    /// Send a request about one object of the cluster.
    Object(ObjectAction),
    /// Write to a deployment or a set.
    Record(RecordAction),
}

/// A revision's request about one object.
#[derive(Debug)]
pub struct ObjectAction {
    /// The object.
    pub id: ObjectId,
    /// How its kind is served.
    pub resource: Arc<Resource>,
    /// What to do with it.
    pub request: Request,
    pub(crate) account: Account,
    /// The revision that asks.
    pub(crate) revision: Arc<ObjectReference>,
    /// How many changes of the object had been seen.
    pub(crate) changes: u64,
    /// The workload, if the request is about its pods.
    pub(crate) workload: Option<ObjectId>,
}

/// What to do with an object.
#[derive(Debug)]
pub enum Request {
    /// Get it.
    Read,
    /// List what the Namespace or the definition holds.
    Survey {
        /// Also look for the owners of that.
        with_owners: bool,
    },
    /// Look at its pods, and at their Events.
    Inspect,
    /// Apply its manifest.
    Apply(Box<Apply>),
    /// Replace its owners, to add the anchor, if it is still in this state.
    Anchor(Version, Vec<OwnerReference>),
    /// Replace its owners, to take control of it as it is, if it is still in this state.
    TakeControl(Version, Vec<OwnerReference>),
    /// Have a StatefulSet's claims outlast it, if it is still in this state.
    RetainClaims(Version),
    /// Hand it over or release it.
    Disown(Box<Disowning>),
    /// Delete it, if it is still in this state.
    Delete(Version, Box<Deletion>),
}

/// The change by which a revision lets go of an object that stays.
#[derive(Debug, Default)]
pub struct Disowning {
    pub(crate) version: Version,
    pub(crate) owners: Vec<OwnerReference>,
    /// The other group that gets the object.
    pub(crate) new_group: Option<GroupName>,
    /// The value of the annotation `keep` to set.
    pub(crate) mark_kept: Option<Keep>,
    /// The sibling that gets the object and declares it just as it is, so that it need not apply it.
    pub(crate) unchanged_in: Option<Sibling>,
    /// Why the object leaves the group's revisions. `None` if it only passes among them.
    pub(crate) reason: Option<String>,
    /// For a hand-over, what the index must still say when the request is sent.
    pub(crate) claims: Option<Claims>,
    pub(crate) trace: Trace,
}

/// What a revision leaves on an object that it lets go of.
#[derive(Debug, Default, PartialEq)]
pub(crate) enum Trace {
    /// What is there already.
    #[default]
    Unchanged,
    /// The reason for its release.
    Released,
    /// That, and what shows whose a StatefulSet's claim was.
    ReleasedClaim { group: GroupName, revision: i64, discarded_by: Option<String> },
    /// Nothing of ours, since it is only a copy of an installed object.
    Erased,
}

/// Another revision of the same group.
#[derive(Debug)]
pub(crate) struct Sibling {
    pub uid: String,
    pub number: i64,
}

impl Disowning {
    /// The version of the object that the change is for.
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// The annotations that must outlast the next group's applies, which come under the same field manager.
    pub fn lasting_annotations(&self) -> Option<Value> {
        self.mark_kept.filter(|_| self.new_group.is_some()).map(|keep| json!({keys::KEEP: keep}))
    }

    /// The field manager of the patch. What the in-place manager writes goes with the next apply.
    pub fn manager(&self) -> &'static str {
        match self.trace {
            Trace::Released | Trace::ReleasedClaim { .. } => keys::IN_PLACE_MANAGER,
            Trace::Unchanged | Trace::Erased => keys::FIELD_MANAGER,
        }
    }

    /// The JSON merge patch. An apply of the owners alone would drop all our other fields.
    pub fn patch(&self) -> Value {
        let Version { uid, resource_version } = &self.version;
        let mut metadata =
            json!({"uid": uid, "resourceVersion": resource_version, "ownerReferences": self.owners});
        if let Some(group) = &self.new_group {
            metadata["labels"][keys::OWNER_NAME] = json!(group);
        }
        // The numbers would be taken for those of another group's revisions.
        if self.new_group.is_some() || self.trace == Trace::Erased {
            metadata["annotations"] = json!({keys::REVISION: null, keys::ADOPTED: null});
        }
        if let (Trace::Released | Trace::ReleasedClaim { .. }, Some(reason)) = (&self.trace, &self.reason) {
            metadata["annotations"][keys::RELEASED] = json!(bounded(reason, REASON_CHARS));
        }
        match &self.trace {
            Trace::ReleasedClaim { group, revision, discarded_by } => {
                metadata["labels"][keys::OWNER_NAME] = json!(group);
                metadata["annotations"][keys::REVISION] = json!(revision.to_string());
                metadata["annotations"][keys::DISCARDED_BY] = json!(discarded_by);
            }
            Trace::Erased => metadata["labels"][keys::OWNER_NAME] = Value::Null,
            Trace::Unchanged | Trace::Released => {}
        }
        if let Some(sibling) = &self.unchanged_in {
            metadata["annotations"][keys::REVISION] = json!(sibling.number.to_string());
        }
        if let Some(keep) = self.mark_kept {
            metadata["annotations"][keys::KEEP] = json!(keep);
        }
        json!({"metadata": metadata})
    }
}

/// A write to one of our own kinds, conditional on the version that the group has seen.
#[derive(Debug)]
pub struct RecordAction {
    /// The record's name.
    pub name: String,
    /// The `resourceVersion` that the write replaces.
    pub version: Option<String>,
    pub(crate) purpose: Purpose,
    /// The write itself.
    pub write: RecordWrite,
}

/// What a [`RecordAction`] is for. Each purpose backs off alone, so that a failure blocks no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Create,
    Adopt,
    Finalizer,
    RememberJobs,
    RememberInventory,
    RememberReplacements,
    RememberHooks,
    RememberStart,
    Archive,
    Prune,
    Status,
}

/// A write to a deployment or a set.
#[derive(Debug)]
pub enum RecordWrite {
    /// Creates the set, with the phases of its origin.
    CreateSet(Box<ClusterObjectSet>, Box<Origin>),
    /// Send a JSON merge patch to a set.
    PatchSet(Value),
    /// Delete a set that is torn down.
    DeleteSet(Arc<ClusterObjectSet>),
    /// Replace a set's status, and then publish the Event.
    SetStatus(Box<ClusterObjectSet>, Option<Box<Transition>>),
    /// Replace a deployment's status, and then publish the Event.
    DeploymentStatus(Box<ClusterObjectDeployment>, Option<Box<Transition>>),
}

/// The stored record whose phases a new revision gets. The groups keep no copy of them.
#[derive(Debug)]
pub enum Origin {
    /// A deployment, at this generation.
    Template(OwnerReference, Option<i64>),
    /// An earlier revision.
    Revision(OwnerReference),
}

impl Origin {
    /// Whether the record that is stored under its name now is still the one that is meant.
    pub fn is(&self, stored: &ObjectMeta) -> bool {
        let (Self::Template(record, _) | Self::Revision(record)) = self;
        stored.uid.as_ref() == Some(&record.uid)
            && !matches!(self, Self::Template(_, generation) if *generation != stored.generation)
    }
}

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

/// The deletion or release that an action stands for, to be told once it has succeeded.
pub struct Disposal {
    /// What became of which object, and why.
    pub message: String,
    /// The Event to publish as well, if the object is a holder.
    pub event: Option<Transition>,
}

impl ObjectAction {
    pub(crate) fn new(
        revision: Arc<ObjectReference>,
        id: ObjectId,
        resource: Arc<Resource>,
        request: Request,
        account: Account,
    ) -> Self {
        Self { id, resource, request, account, revision, changes: 0, workload: None }
    }

    /// The UID of the revision that asks.
    pub(crate) fn revision_uid(&self) -> &str {
        self.revision.uid.as_deref().unwrap_or_default()
    }

    /// Whether the request changes the object.
    pub fn writes(&self) -> bool {
        match &self.request {
            Request::Read | Request::Survey { .. } | Request::Inspect => false,
            Request::Apply(apply) => !apply.dry_run,
            Request::Anchor(..)
            | Request::TakeControl(..)
            | Request::RetainClaims(_)
            | Request::Disown(_)
            | Request::Delete(..) => true,
        }
    }

    fn disposal(&self) -> Option<Disposal> {
        let (verb, reason) = match &self.request {
            Request::Delete(_, deletion) => ("Deleted", deletion.reason()),
            Request::Disown(disowning) => match &disowning.trace {
                Trace::ReleasedClaim { discarded_by: Some(_), .. } => return None,
                _ => ("Released", disowning.reason.as_deref()?),
            },
            _ => return None,
        };
        let message = format!("{verb} {}: {reason}.", self.id);
        let event = self.id.is_holder().then(|| Transition {
            subject: (*self.revision).clone(),
            reason: verb.into(),
            message: message.clone(),
            warning: false,
            completed_after: None,
        });
        Some(Disposal { message, event })
    }
}

impl Action {
    /// What the action does, in one word for logs and metrics.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Discover(_) => "discover",
            Self::FetchSecret { .. } => "read_secret",
            Self::OwnSecret { .. } | Self::DeleteSecret { .. } => "own_secret",
            Self::FindDependents { .. } => "find_dependents",
            Self::FindReleased { .. } => "find_released",
            Self::FindVolumes { .. } => "find_volumes",
            Self::ReviewRights { .. } => "review_rights",
            Self::Probe(_) => "probe",
            Self::Object(object) => match &object.request {
                Request::Read => "read",
                Request::Survey { .. } => "survey",
                Request::Inspect => "inspect",
                Request::Apply(apply) if apply.dry_run => "dry_run",
                Request::Apply(_) => "apply",
                Request::Anchor(..) | Request::TakeControl(..) | Request::Disown(_) => "set_owners",
                Request::RetainClaims(_) => "retain_claims",
                Request::Delete(..) => "delete",
            },
            Self::Record(record) => match record.purpose {
                Purpose::Create => "create_revision",
                Purpose::Adopt => "adopt_revision",
                Purpose::Finalizer
                | Purpose::RememberJobs
                | Purpose::RememberInventory
                | Purpose::RememberReplacements
                | Purpose::RememberHooks
                | Purpose::RememberStart => "mark_revision",
                Purpose::Archive => "archive_revision",
                Purpose::Prune => "prune_revision",
                Purpose::Status => "write_status",
            },
        }
    }

    /// The account that performs the action.
    pub fn account(&self) -> &Account {
        match self {
            Self::Object(ObjectAction { account, .. })
            | Self::FetchSecret { account, .. }
            | Self::OwnSecret { account, .. }
            | Self::DeleteSecret { account, .. }
            | Self::ReviewRights { account, .. } => account,
            Self::Discover(_)
            | Self::FindDependents { .. }
            | Self::FindReleased { .. }
            | Self::FindVolumes { .. }
            | Self::Probe(_)
            | Self::Record(_) => &Account::Server,
        }
    }

    /// What to tell once the action has succeeded, if it deletes or releases an object.
    pub fn disposal(&self) -> Option<Disposal> {
        match self {
            Self::Object(object) => object.disposal(),
            Self::DeleteSecret { id, deletion, .. } => {
                Some(Disposal { message: format!("Deleted {id}: {}.", deletion.reason()), event: None })
            }
            _ => None,
        }
    }

    /// Whether the action could do harm if any deployment or set has changed unseen. The controller must
    /// then catch up with the store, and ask [`Groups::confirm`](crate::Groups::confirm).
    pub fn needs_confirmation(&self) -> bool {
        match self {
            Self::Discover(_)
            | Self::FetchSecret { .. }
            | Self::FindDependents { .. }
            | Self::FindReleased { .. }
            | Self::FindVolumes { .. }
            | Self::ReviewRights { .. }
            | Self::Probe(_) => false,
            Self::OwnSecret { .. } | Self::DeleteSecret { .. } => true,
            Self::Record(record) => record.purpose != Purpose::Status,
            Self::Object(ObjectAction { request: Request::Apply(apply), .. }) => {
                !apply.dry_run && (apply.repair || apply.target.is_some())
            }
            Self::Object(object) => object.writes(),
        }
    }

    /// What the index said when it allowed the action, if that had to be asked.
    pub(crate) fn claims(&self) -> Option<&Claims> {
        match self {
            Self::DeleteSecret { deletion, .. } => Some(deletion.claims()),
            Self::Object(ObjectAction { request: Request::Delete(_, deletion), .. }) => {
                Some(deletion.claims())
            }
            Self::Object(ObjectAction { request: Request::Disown(disowning), .. }) => {
                disowning.claims.as_ref()
            }
            _ => None,
        }
    }

    /// The length of the manifest that it sends, if it sends one.
    pub fn manifest_size(&self) -> usize {
        match self {
            Self::Object(ObjectAction { request: Request::Apply(apply), .. }) => apply.manifest.size(),
            _ => 0,
        }
    }

    /// Whether the action changes an object of the cluster.
    pub fn changes_cluster(&self) -> bool {
        match self {
            Self::OwnSecret { .. } | Self::DeleteSecret { .. } => true,
            Self::Object(object) => object.writes(),
            _ => false,
        }
    }
}

/// How an action has ended.
pub type Outcome = Result<Reply, Failure>;

/// The answer to an action that has succeeded.
#[derive(Debug)]
pub enum Reply {
    /// It is done, and there is nothing to tell.
    Done,
    /// The kind, Secret or object does not exist.
    Missing,
    /// How the kind is served.
    Resource(Arc<Resource>),
    /// The Secret that was read.
    Secret(SecretContent),
    /// The state of the Secret that was written.
    SecretVersion(Version),
    /// The object as it is now.
    Object(Box<Observation>),
    /// The object after an apply that has found nothing to change.
    Unchanged(Box<Observation>),
    /// The definition after one more step of its migration. Its manifest is not applied yet.
    Migrating(Box<Observation>),
    /// The object as it is and as it would be, after a dry run that asks for them.
    Previewed(Box<[Value; 2]>),
    /// What the pods of a workload show.
    Findings(Box<Findings>),
    /// What the Namespace or the definition holds.
    Contents(Box<Contents>),
    /// The claims and volumes, and what owns them.
    Volumes(Box<Volumes>),
    /// The objects that the revision owns or that the group has released, and why there may be more.
    Dependents(Vec<Live>, Option<Failure>),
    /// The position of each need that is not met, with the rights that it misses.
    MissingRights(Vec<(usize, Vec<Right>)>),
    /// For each object of the job, the assertions that it fails, unless that takes more effort.
    Probed(Vec<Option<Vec<String>>>),
}

/// Why an action has failed. No message quotes a value of a Secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// What the plan rested on no longer holds, and nothing was sent.
    Outdated,
    /// The object is not in the state that the write was conditional on.
    Conflict,
    /// The kind is no longer served.
    KindGone,
    /// The server refuses this request as things stand.
    Rejected(String),
    /// The object cannot be updated, but could be replaced.
    Immutable(Box<Refusal>),
    /// The request may succeed later, and may even have taken effect.
    Transient(String),
}

impl Failure {
    /// Whether the refusal is about the rights of whoever has asked.
    pub fn is_lack_of_rights(&self) -> bool {
        const WORDINGS: [&str; 3] =
            [" is forbidden: User ", "attempting to grant RBAC", "cannot set an ownerRef"];
        matches!(self, Self::Rejected(why) if WORDINGS.iter().any(|each| why.contains(each)))
    }

    /// What to report, if anything. The failures with no message just call for a fresh look.
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Rejected(message) | Self::Transient(message) => Some(message),
            Self::Immutable(refusal) => Some(&refusal.reason),
            Self::Outdated | Self::Conflict | Self::KindGone => None,
        }
    }
}
