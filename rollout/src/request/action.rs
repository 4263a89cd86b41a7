//! What a group asks the controller to do.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    assess::Deletion,
    base::{Account, GroupName, ObjectType, Resource, Version},
    desired::{DeclaredBy, SecretId},
    observed::{Found, Hint, ProbeJob, SecretContent, Volumes},
    request::{Disposal, ObjectAction, PlanRequest, RecordAction, Reply, Request},
    rights::{MissingRights, Need},
    state::{Outline, Scope, WritePurpose},
    write::{ApplyReply, Patch},
};

/// One piece of work for the controller, with the place for its reply. Carry it out, set the reply, and pass it to
/// [`Groups::finished`](crate::Groups::finished), once.
#[derive(Debug)]
pub enum Action {
    /// Find out how the kind is served, and from then on report its labelled objects. `None` if it is not served.
    Discover(Arc<ObjectType>, Reply<Option<Arc<Resource>>>),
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
        /// The Secret, unless it does not exist.
        reply: Reply<Option<Box<SecretContent>>>,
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
        /// Its new state, unless it does not exist.
        reply: Reply<Option<Version>>,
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
        /// The objects.
        reply: Reply<Found>,
    },
    /// List the objects, of every kind, that a group has released.
    FindReleased {
        /// The UID of the revision that asks.
        revision: String,
        /// The group.
        group: GroupName,
        /// The objects.
        reply: Reply<Found>,
    },
    /// List claims and volumes, and what owns them.
    FindVolumes {
        /// The UID of the revision that asks.
        revision: String,
        /// Where to look.
        scope: Scope,
        /// The claims and volumes.
        reply: Reply<Box<Volumes>>,
    },
    /// Ask which of the rights that a revision or a template needs its account lacks.
    ReviewRights {
        /// The UID of the revision, or of the template's deployment.
        uid: String,
        /// Its account.
        account: Account,
        /// What it needs.
        needs: Arc<[Need]>,
        /// What it lacks.
        reply: Reply<MissingRights>,
    },
    /// Read the object that has the answer to a hint.
    Ask(Hint, Reply<bool>),
    /// Run probes, on a thread where they hold up nothing else.
    Probe(ProbeJob, Reply<Vec<Option<Vec<String>>>>),
    /// Work out what a template would do, with [`Forecast::for_approval`](crate::Forecast::for_approval). The error
    /// says why the template could not start.
    Plan(Box<PlanRequest>, Reply<Result<Outline, String>>),
    /// Send a request about one object of the cluster.
    Object(ObjectAction),
    /// Write to a deployment or a set.
    Record(RecordAction),
}

impl Action {
    /// What the action does, in one word for logs and metrics.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Discover(..) => "discover",
            Self::FetchSecret { .. } => "read_secret",
            Self::OwnSecret { .. } | Self::DeleteSecret { .. } => "own_secret",
            Self::FindDependents { .. } => "find_dependents",
            Self::FindReleased { .. } => "find_released",
            Self::FindVolumes { .. } => "find_volumes",
            Self::ReviewRights { .. } => "review_rights",
            Self::Ask(..) => "read",
            Self::Probe(..) => "probe",
            Self::Plan(..) => "plan",
            Self::Object(object) => match &object.request {
                Request::Read(_) => "read",
                Request::Survey { .. } => "survey",
                Request::Inspect(_) => "inspect",
                Request::Apply(apply, _) if apply.dry_run => "dry_run",
                Request::Apply(..) => "apply",
                Request::Patch(Patch::RetainClaims(_), _) => "retain_claims",
                Request::Patch(..) => "set_owners",
                Request::GrowClaims(..) => "grow_claims",
                Request::Delete(..) => "delete",
            },
            Self::Record(record) => match record.purpose {
                WritePurpose::Create => "create_revision",
                WritePurpose::Adopt => "adopt_revision",
                WritePurpose::Finalizer
                | WritePurpose::RememberJobs
                | WritePurpose::RememberInventory
                | WritePurpose::RememberReplacements
                | WritePurpose::RememberHooks
                | WritePurpose::RememberStart => "mark_revision",
                WritePurpose::Archive => "archive_revision",
                WritePurpose::Prune => "prune_revision",
                WritePurpose::Status => "write_status",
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
            Self::Discover(..)
            | Self::FindDependents { .. }
            | Self::FindReleased { .. }
            | Self::FindVolumes { .. }
            | Self::Ask(..)
            | Self::Probe(..)
            | Self::Plan(..)
            | Self::Record(_) => &Account::Server,
        }
    }

    /// What to tell once the action has succeeded, if it deletes or releases an object.
    pub fn disposal(&self) -> Option<Disposal> {
        match self {
            Self::Object(object) => object.disposal(),
            Self::DeleteSecret { id, deletion, .. } => {
                // Its name is a digest of its content, from which a short password can be worked out.
                let message = format!("Deleted a packed Secret in {}: {}.", id.namespace, deletion.reason());
                Some(Disposal { message, event: None })
            }
            _ => None,
        }
    }

    /// Whether the action could do harm if any deployment or set has changed unseen. The controller must
    /// then catch up with the store, and ask [`Groups::confirm`](crate::Groups::confirm).
    pub fn needs_confirmation(&self) -> bool {
        match self {
            Self::Discover(..)
            | Self::FetchSecret { .. }
            | Self::FindDependents { .. }
            | Self::FindReleased { .. }
            | Self::FindVolumes { .. }
            | Self::ReviewRights { .. }
            | Self::Ask(..)
            | Self::Plan(..)
            | Self::Probe(..) => false,
            Self::OwnSecret { .. } | Self::DeleteSecret { .. } => true,
            Self::Record(record) => record.purpose != WritePurpose::Status,
            Self::Object(ObjectAction { request: Request::Apply(apply, _), .. }) => {
                !apply.dry_run && (apply.repair || apply.target.is_some())
            }
            Self::Object(object) => object.writes(),
        }
    }

    /// What the index said when it allowed the action, if that had to be asked.
    pub(crate) fn declared_by(&self) -> Option<&DeclaredBy> {
        match self {
            Self::DeleteSecret { deletion, .. } => Some(deletion.declared_by()),
            Self::Object(ObjectAction { request: Request::Delete(_, deletion, _), .. }) => {
                Some(deletion.declared_by())
            }
            Self::Object(object) => object.request.owner_change()?.declared_by.as_ref(),
            _ => None,
        }
    }

    /// Whether its reply says that the object cannot be written as things stand.
    pub fn was_refused(&self) -> bool {
        matches!(self, Self::Object(ObjectAction { request: Request::Apply(_, reply), .. }) if matches!(reply.get(), Some(ApplyReply::Immutable(_) | ApplyReply::HeldUp(_))))
    }

    /// The length of the manifest that it sends, if it sends one.
    pub fn manifest_size(&self) -> usize {
        match self {
            Self::Object(ObjectAction { request: Request::Apply(apply, _), .. }) => apply.manifest.size(),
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
