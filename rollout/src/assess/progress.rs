//! Where the objects of a revision stand, phase by phase.

use std::sync::Arc;

use objectset_openapi::{
    progress::{NOT_REPAIRED, RELEASED},
    v1::FailedHook,
};

use crate::{
    assess::Situation,
    base::{Failure, ObjectId, Reason, Resource},
    observed::RootCause,
};

/// A problem of one object.
#[derive(Clone, Debug)]
pub struct Problem {
    pub reason: Reason,
    /// The reason of its diagnostic.
    pub code: &'static str,
    pub messages: Vec<String>,
    pub root: Option<RootCause>,
}

impl Problem {
    /// The code of an object that fails its probes.
    pub const PROBE_FAILED: &str = "ProbeFailed";
    /// The code of an object that fails its health check, or that holds nothing up for another reason.
    pub const UNHEALTHY: &str = "Unhealthy";
    /// The code of a hook that has run and failed.
    pub const HOOK_FAILED: &str = "HookFailed";
    /// The code of an object that somebody has changed or deleted, and that is not ready for that.
    pub const DRIFTED: &str = "Drifted";
    /// The codes whose messages pass on nothing that the cluster has said, other than names.
    const IN_OUR_OWN_WORDS: [&str; 10] = [
        "Collision",
        "ContentsUnknown",
        Self::DRIFTED,
        "HeirUnknown",
        "Migrating",
        "RetainingClaims",
        "Terminating",
        "UnknownKind",
        NOT_REPAIRED,
        RELEASED,
    ];

    pub fn new(reason: Reason, code: &'static str, message: String) -> Self {
        Self { reason, code, messages: vec![message], root: None }
    }

    /// A problem that may pass by itself.
    pub fn waiting(code: &'static str, message: String) -> Self {
        Self::new(Reason::ObjectsNotReady, code, message)
    }

    /// Something to know about an object, which keeps no revision from being Ready.
    pub fn note(code: &'static str, messages: Vec<String>) -> Self {
        Self { reason: Reason::AllObjectsReady, code, messages, root: None }
    }

    /// The problem of a request that has failed.
    pub fn of(failure: &Failure) -> Self {
        let (reason, code) = match failure {
            Failure::Rejected(_) => (Reason::PreconditionsNotMet, "Rejected"),
            _ => (Reason::RetryableError, "RequestFailed"),
        };
        Self { reason, code, messages: failure.message().map(String::from).into_iter().collect(), root: None }
    }

    /// The problem of a hook that has failed, and is deleted for that.
    pub fn of_failed_hook(failed: &FailedHook) -> Self {
        Self::new(Reason::ObjectFailed, Self::HOOK_FAILED, failed.message.clone())
    }

    /// The problem of an object that is being deleted.
    pub fn terminating(finalizers: &[String]) -> Self {
        let message = match finalizers {
            [] => "it is being deleted".into(),
            _ => format!("its deletion is held by the finalizer(s) {}", finalizers.join(", ")),
        };
        Self::waiting("Terminating", message)
    }
}

/// Where one object stands.
pub enum State {
    /// Applied and ready or, in a teardown, let go of.
    Done,
    /// A request is about to tell more.
    Working,
    /// Its turn has not come.
    Waiting,
    Superseded,
    /// A teardown has left it in the cluster, for this reason.
    Released(String),
    Problem(Problem),
    /// Applied, but not healthy or, with no problem, not known to be. The next phase may start.
    Unhealthy(Option<Problem>),
}

impl State {
    /// The state of an object for which a request is due, given how the last one has failed.
    pub fn awaiting(fault: Option<&Failure>) -> Self {
        fault.map_or(Self::Working, |failure| Self::Problem(Problem::of(failure)))
    }
}

/// An object that status tells of.
pub struct Finding {
    pub id: ObjectId,
    pub resource: Option<Arc<Resource>>,
    pub problem: Problem,
}

/// Numbers of objects. Each is part of the one before.
#[derive(Default)]
pub struct Counts {
    pub present: i64,
    pub synced: i64,
    pub ready: i64,
}

/// Where the objects of one phase stand.
#[derive(Default)]
pub struct PhaseProgress {
    /// The rollout, or the teardown, has come to this phase.
    pub reached: bool,
    /// Its status has said so before.
    pub was_reached: bool,
    pub present: i64,
    pub synced: i64,
    pub healthy: i64,
    /// The objects that the group owns.
    pub owned: Counts,
    pub working: bool,
    /// Objects that hold the next phase up.
    pub unfinished: usize,
    /// Objects that only keep the revision from being ready.
    pub unhealthy: usize,
    pub superseded: bool,
    pub findings: Vec<Finding>,
}

impl PhaseProgress {
    /// Counts an object in.
    pub fn add(&mut self, id: &ObjectId, resource: Option<&Arc<Resource>>, state: State) {
        self.unfinished += usize::from(!matches!(
            state,
            State::Done | State::Superseded | State::Released(_) | State::Unhealthy(_)
        ));
        self.unhealthy += usize::from(matches!(state, State::Unhealthy(_)));
        match state {
            State::Done | State::Waiting => {}
            State::Working | State::Unhealthy(None) => self.working = true,
            State::Superseded => self.superseded = true,
            State::Released(why) => self.note(id, resource, Problem::note(RELEASED, vec![why])),
            State::Problem(problem) | State::Unhealthy(Some(problem)) => self.note(id, resource, problem),
        }
    }

    /// Tells of an object without counting it.
    pub fn note(&mut self, id: &ObjectId, resource: Option<&Arc<Resource>>, problem: Problem) {
        self.findings.push(Finding { id: id.clone(), resource: resource.cloned(), problem });
    }

    /// Takes the values of referenced manifests out of what is told of their objects.
    pub fn withhold_values(&mut self, situation: &Situation) {
        for Finding { id, problem, .. } in &mut self.findings {
            let is_quoting = !Problem::IN_OUR_OWN_WORDS.contains(&problem.code);
            for message in problem.messages.iter_mut().filter(|_| is_quoting) {
                situation.withhold_values(id, message);
                if id.is_custom() {
                    situation.withhold_secrets(message);
                }
            }
            if let Some(RootCause { message, crash, .. }) = &mut problem.root {
                situation.withhold_values(id, message);
                if crash.as_ref().is_some_and(|crash| crash.why.is_some()) {
                    situation.withhold_secrets(message);
                }
            }
        }
    }

    /// Whether the next phase may start.
    pub fn is_done(&self) -> bool {
        self.unfinished == 0 && !self.superseded
    }
}
