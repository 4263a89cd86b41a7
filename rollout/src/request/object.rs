//! A revision's requests about one object of the cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;

use crate::{
    assess::Deletion,
    base::{Account, ObjectId, Resource, Version},
    desired::Manifest,
    observed::{Contents, Findings, Live, Observation},
    request::Reply,
    status::Transition,
    write::{Apply, ApplyReply, ClaimChange, Growth, OwnerChange, Patch, Trace},
};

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
    /// The deployment, if the request is a repair. Its Event then outlasts the revision.
    pub(crate) deployment: Option<Box<ObjectReference>>,
    /// How many changes of the object had been seen.
    pub(crate) changes: u64,
    /// The workload, if the request is about its pods.
    pub(crate) workload: Option<ObjectId>,
}

/// What to do with an object. A reply of `None` says that it does not exist.
#[derive(Debug)]
pub enum Request {
    /// Get it.
    Read(Reply<Option<Box<Observation>>>),
    /// List what the Namespace or the definition holds.
    Survey {
        /// Also look for the owners of that.
        with_owners: bool,
        /// What it holds.
        reply: Reply<Option<Box<Contents>>>,
    },
    /// Look at its pods, and at their Events.
    Inspect(Reply<Option<Box<Findings>>>),
    /// Apply its manifest.
    Apply(Box<Apply>, Reply<ApplyReply>),
    /// Bring its claims into line with its templates.
    GrowClaims(Box<Growth>, Reply<Vec<ClaimChange>>),
    /// Patch it.
    Patch(Patch, Reply<Option<Box<Observation>>>),
    /// Delete it, if it is still in this state.
    Delete(Version, Box<Deletion>, Reply<Deleted>),
}

/// What a deletion has come to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deleted {
    /// The object no longer exists.
    Gone,
    /// Finalizers or a grace period may still hold it.
    Terminating,
}

impl Request {
    pub(crate) fn read() -> Self {
        Self::Read(Reply::pending())
    }

    pub(crate) fn survey(with_owners: bool) -> Self {
        Self::Survey { with_owners, reply: Reply::pending() }
    }

    pub(crate) fn patch(patch: Patch) -> Self {
        Self::Patch(patch, Reply::pending())
    }

    pub(crate) fn grow_claims(stateful_set: &Manifest, dry_run: bool) -> Self {
        Self::GrowClaims(Growth::new(stateful_set, dry_run).into(), Reply::pending())
    }

    pub(crate) fn delete(live: &Live, deletion: Box<Deletion>) -> Self {
        Self::Delete(live.version.clone(), deletion, Reply::pending())
    }

    /// The change of owners, if it is one by which a revision lets go.
    pub(crate) fn owner_change(&self) -> Option<&OwnerChange> {
        if let Self::Patch(patch, _) = self { patch.owner_change() } else { None }
    }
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
        Self { id, resource, request, account, revision, deployment: None, changes: 0, workload: None }
    }

    /// The UID of the revision that asks.
    pub(crate) fn revision_uid(&self) -> &str {
        self.revision.uid.as_deref().unwrap_or_default()
    }

    /// What the Namespace or the definition holds, if this is a survey that has found it.
    pub fn contents(&self) -> Option<&Contents> {
        let Request::Survey { reply, .. } = &self.request else { return None };
        reply.get()?.as_deref()
    }

    /// Whether the request changes the object.
    pub fn writes(&self) -> bool {
        match &self.request {
            Request::Read(_) | Request::Survey { .. } | Request::Inspect(_) => false,
            Request::Apply(apply, _) => !apply.dry_run,
            Request::GrowClaims(growth, _) => !growth.dry_run,
            Request::Patch(..) | Request::Delete(..) => true,
        }
    }

    /// The Event of a repair, if the reply says that this was one.
    pub fn repair(&self) -> Option<Transition> {
        let Request::Apply(_, reply) = &self.request else { return None };
        let ApplyReply::Applied(written) = reply.get()? else { return None };
        Some(Transition {
            message: format!("Repaired {}: {}.", self.id, written.repaired.as_ref()?),
            subject: self.deployment.as_deref().unwrap_or(&self.revision).clone(),
            reason: "Repaired".into(),
            warning: true,
            completed_after: None,
        })
    }

    pub(crate) fn disposal(&self) -> Option<Disposal> {
        let (verb, reason) = match &self.request {
            Request::Delete(_, deletion, _) => ("Deleted", deletion.reason()),
            Request::Patch(Patch::Disown(owner_change), _) => match &owner_change.trace {
                Trace::ReleasedClaim { discarded_by: Some(_), .. } => return None,
                _ => ("Released", owner_change.reason.as_deref()?),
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
