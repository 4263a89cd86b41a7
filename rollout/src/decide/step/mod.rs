//! An object's next step: one enum, from one function.
//!
//! [`next_step`] looks at one object alone. When its turn comes is for the phases and the teardown to say.

mod absent;
mod hook;
mod present;
mod replace;

use std::collections::{BTreeMap, HashMap};

pub use absent::{step_for_released, step_through_gate};
use jiff::Timestamp;
use objectset_openapi::v1::CollisionProtection;

use crate::{
    Deletion, ObjectId, Sibling,
    decide::revision::Revision,
    desired::{
        hook::Occasion,
        index::{Claims, Heir, Index},
        inventory::Entry,
        keep::Keep,
        manifest::Manifest,
        records::Records,
    },
    observed::cache::Cache,
    status::report::{Problem, Reason, State},
};

/// What a revision wants of an object.
pub enum Wanted<'a> {
    /// An active revision wants it to be as declared.
    Present(Declared<'a>),
    /// A revision that is archived or being deleted wants to be rid of it. `keep` is what its own manifest
    /// and those of newer revisions ask for. An object that is not `declared` only names it as its owner.
    Absent { entry: &'a Entry, keep: Keep, is_declared: bool },
}

/// A manifest, and the terms on which its revision applies it.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub manifest: &'a Manifest,
    pub protection: CollisionProtection,
    pub may_write: bool,
    pub occasion: Occasion,
}

/// All that a step may depend on, besides the revision.
pub struct Situation<'a> {
    pub records: &'a Records,
    /// The group's revisions, by number.
    pub revisions: &'a BTreeMap<i64, Box<Revision>>,
    pub cache: &'a Cache,
    pub index: &'a Index,
    /// The objects that some group is handing over right now.
    pub changing_hands: &'a HashMap<ObjectId, usize>,
    pub template: TemplateState,
    pub now: Timestamp,
}

/// Whether the deployment's template has its revision.
#[derive(Clone, Copy, PartialEq)]
pub enum TemplateState {
    /// It has, or there is no deployment.
    HasRevision,
    /// Its revision is about to be created or adopted.
    Imminent,
    /// It gets none for now.
    Held,
}

/// What to do next about one object.
#[derive(Debug)]
pub enum Step {
    /// Find out more first.
    Observe(Unknown),
    /// Apply the manifest where there is no object.
    Create(Cause),
    /// Apply the manifest to an object of the group's.
    Update(Cause),
    /// Apply the manifest to an object that is nobody's, or is taken from another controller.
    Adopt(Cause),
    /// Become the controller of a hook that is not to run, and leave its content alone.
    TakeControl,
    /// Delete the object, so that the manifest can be applied where there is none.
    Replace(Box<Deletion>),
    /// Give the object to whoever still declares it.
    HandOver(Box<HandOver>),
    /// Have the newest revision note the hook as one of its own, so that it can be handed over.
    Bequeath,
    /// Have the StatefulSet's claims outlast it, before it is deleted.
    RetainClaims,
    /// Drop the revision from its owners, and leave it in the cluster.
    Release(Release),
    Delete(Box<Deletion>),
    /// Nothing can be done until something else happens.
    Wait(Obstacle),
    /// Nothing needs to be done.
    Leave(Settled),
}

/// What is not known of an object.
#[derive(Debug, PartialEq)]
pub enum Unknown {
    /// How its kind is served.
    Kind,
    /// Its present state.
    Object,
    /// The outcome of a request that is in flight.
    Reply,
    /// What the probes say of it.
    Probes,
    /// The claims and volumes that it owns.
    Volumes,
    /// What it holds and, if asked for, who owns that.
    Contents { with_owners: bool },
}

/// Why a manifest is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The revision has not applied it yet, so it must wait for its phase and pass a dry run.
    NewRevision,
    /// It was applied before a restart, and may have drifted since.
    Restart,
    Drift,
    /// It is a hook that has run for another revision, or a Job that has failed for one. It must be proved
    /// fit to replace that.
    Rerun,
}

/// Who gets an object, and on what terms.
#[derive(Debug)]
pub struct HandOver {
    pub heir: Heir,
    /// What the index must still say when the request is sent.
    pub claims: Claims,
    /// The wish to keep it, which another group's manifest must not undo.
    pub mark_kept: Option<Keep>,
    /// The heir, if it is a sibling that declares the object just as it is.
    pub unchanged_in: Option<Sibling>,
}

/// Why a revision leaves an object behind.
#[derive(Debug)]
pub enum Release {
    /// The revision is only a former controller of it.
    NotInControl,
    /// The gate or the user says so, in these words. `mark_kept` asks for the annotation that so far only a
    /// manifest has, for the sake of whoever looks into its Namespace later.
    Spared { reason: String, mark_kept: Option<Keep> },
    /// No revision has declared it: somebody has copied an installed object, with its owners.
    Copy,
    /// It is a StatefulSet's claim. If that goes, it must first lose it as an owner.
    Claim { reason: String, outlives_owner: bool, is_discarded: bool },
}

/// What an object waits for.
#[derive(Debug)]
pub enum Obstacle {
    /// It is as declared, but fails these assertions.
    Probes(Vec<String>),
    /// Something about the object itself.
    Object(Problem),
    /// A fact that the deletion gate lacks.
    Fact(Problem),
    /// An older revision, which must not let go of it without this one's wish to keep it.
    OlderRevision,
    /// Kubernetes, which has yet to go by the StatefulSet's new policy for its claims.
    ClaimPolicy,
    /// Another object of the same teardown.
    Turn,
}

/// Why an object needs nothing.
#[derive(Debug)]
pub enum Settled {
    /// It is as declared, or another group shares it, and it passes its probes.
    Ready,
    /// It is a hook, and this is not its time.
    Idle,
    /// A newer revision answers for it.
    Superseded,
    /// It does not exist.
    Gone,
    /// The revision is not among its owners.
    NotOwned,
    /// The revision has released it, for this reason.
    Released(String),
}

impl Step {
    /// Why the manifest is applied, if it is.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Create(cause) | Self::Update(cause) | Self::Adopt(cause) => Some(*cause),
            _ => None,
        }
    }
}

impl From<Obstacle> for State {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Probes(messages) => Self::Problem(Problem {
                reason: Reason::ObjectsNotReady,
                code: Problem::PROBE_FAILED,
                messages,
                root: None,
            }),
            Obstacle::Object(problem) | Obstacle::Fact(problem) => Self::Problem(problem),
            Obstacle::ClaimPolicy => {
                let message = "Kubernetes has yet to see that its claims are to be retained";
                Self::Problem(Problem::waiting("RetainingClaims", message.into()))
            }
            Obstacle::OlderRevision | Obstacle::Turn => Self::Waiting,
        }
    }
}

/// Decides what `revision` does next about one object.
pub fn next_step(wanted: &Wanted, revision: &Revision, situation: &Situation) -> Step {
    match *wanted {
        Wanted::Present(declared) => present::step(declared, revision, situation),
        Wanted::Absent { entry, keep, is_declared } => {
            absent::step(entry, keep, is_declared, revision, situation)
        }
    }
}
