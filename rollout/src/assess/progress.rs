//! Where the objects of a revision stand, phase by phase.

use std::sync::Arc;

use objectset_openapi::{progress::RELEASED, v1::FailedHook};

use crate::{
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
    /// The code of a hook that has run and failed.
    pub const HOOK_FAILED: &str = "HookFailed";

    pub fn new(reason: Reason, code: &'static str, message: String) -> Self {
        Self { reason, code, messages: vec![message], root: None }
    }

    /// A problem that may pass by itself.
    pub fn waiting(code: &'static str, message: String) -> Self {
        Self::new(Reason::ObjectsNotReady, code, message)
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
    pub present: i64,
    pub synced: i64,
    pub healthy: i64,
    /// The objects that the group owns.
    pub owned: Counts,
    pub working: bool,
    /// Objects that are neither done nor superseded.
    pub unfinished: usize,
    pub superseded: bool,
    pub findings: Vec<Finding>,
}

impl PhaseProgress {
    /// Counts an object in.
    pub fn add(&mut self, id: &ObjectId, resource: Option<&Arc<Resource>>, state: State) {
        self.unfinished +=
            usize::from(!matches!(state, State::Done | State::Superseded | State::Released(_)));
        let mut report =
            |problem| self.findings.push(Finding { id: id.clone(), resource: resource.cloned(), problem });
        match state {
            State::Done | State::Waiting => {}
            State::Working => self.working = true,
            State::Superseded => self.superseded = true,
            State::Released(why) => report(Problem::new(Reason::AllObjectsReady, RELEASED, why)),
            State::Problem(problem) => report(problem),
        }
    }

    /// Whether the next phase may start.
    pub fn is_done(&self) -> bool {
        self.unfinished == 0 && !self.superseded
    }
}
