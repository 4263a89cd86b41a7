//! An object's next step.

use jiff::Timestamp;

use crate::{
    assess::{Deletion, Problem},
    base::Reason,
    desired::{DeclaredBy, Keep, NextOwner, Undecided},
    observed::Hint,
    write::Sibling,
};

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
    /// Bring the claims of a StatefulSet that is as declared into line with its templates.
    GrowClaims,
    /// Give the object to whoever still declares it.
    HandOver(Box<HandOver>),
    /// Have the newest revision note the hook as one of its own, so that it can be handed over.
    PassOn,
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
#[derive(Clone, Debug)]
pub struct HandOver {
    pub next_owner: NextOwner,
    /// What the index must still say when the request is sent.
    pub declared_by: DeclaredBy,
    /// The request to keep it, which another group's manifest must not undo.
    pub mark_kept: Option<Keep>,
    /// The next owner, if it is a sibling that declares the object just as it is.
    pub unchanged_in: Option<Sibling>,
}

/// Why a revision leaves an object behind.
#[derive(Clone, Debug)]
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
    /// It is as declared, but not known to be healthy. That holds up no later phase.
    Health(Box<Unhealthy>),
    /// Something about the object itself.
    Object(Problem),
    /// A fact that the deletion gate lacks.
    Fact(Problem),
    /// What some group declares.
    Declarations(Undecided),
    /// An older revision, which must not let go of it without this one's request to keep it.
    OlderRevision,
    /// Kubernetes, which has yet to go by the StatefulSet's new policy for its claims.
    ClaimPolicy,
    /// Another object of the same teardown.
    Turn,
}

/// What keeps an object from counting as healthy.
#[derive(Debug, Default)]
pub struct Unhealthy {
    /// What is wrong. Nothing, while the hint has yet to tell.
    pub messages: Vec<String>,
    /// What to ask the cluster.
    pub hint: Option<Hint>,
    /// When it counts as healthy after all.
    pub until: Option<Timestamp>,
    /// It is no failure of this revision.
    pub predates_upgrade: bool,
}

impl Unhealthy {
    pub fn saying(messages: &[String]) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }
}

/// Why an object needs nothing.
#[derive(Debug)]
pub enum Settled {
    /// It is as declared, or another group shares it, and it is healthy.
    Ready,
    /// It is as declared, and is not waited for, for this reason.
    Exempt(String),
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
    /// Whether the object is as declared, whatever its health.
    pub fn is_synced(&self) -> bool {
        matches!(
            self,
            Self::Leave(Settled::Ready | Settled::Exempt(_) | Settled::Idle)
                | Self::Wait(Obstacle::Probes(_) | Obstacle::Health(_))
                | Self::Observe(Unknown::Probes)
                | Self::GrowClaims
        )
    }

    /// Why the manifest is applied, if it is.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Create(cause) | Self::Update(cause) | Self::Adopt(cause) => Some(*cause),
            _ => None,
        }
    }
}

impl Obstacle {
    /// What to tell of it. One that is only a matter of order has nothing.
    pub fn problem(&self) -> Option<Problem> {
        let not_ready = |code, messages: &[String]| Problem {
            reason: Reason::ObjectsNotReady,
            code,
            messages: messages.into(),
            root: None,
        };
        Some(match self {
            Self::Probes(messages) => not_ready(Problem::PROBE_FAILED, messages),
            Self::Health(unhealthy) if unhealthy.messages.is_empty() => return None,
            Self::Health(unhealthy) => not_ready(Problem::UNHEALTHY, &unhealthy.messages),
            Self::Object(problem) | Self::Fact(problem) => problem.clone(),
            Self::Declarations(undecided) => Problem::waiting("HeirUnknown", undecided.why.clone()),
            Self::ClaimPolicy => Problem::waiting(
                "RetainingClaims",
                "Kubernetes has yet to see that its claims are to be retained".into(),
            ),
            Self::OlderRevision | Self::Turn => return None,
        })
    }
}
