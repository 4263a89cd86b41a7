//! Turns the states of a revision's objects into its status.

use std::sync::Arc;

use jiff::Timestamp;
use objectset_openapi::{
    limits,
    progress::RELEASED,
    v1::{ClusterObjectSet, Diagnostic, ObjectDetail, PhaseState, PhaseStatus},
};

use crate::{
    Failure, ObjectId, Resource, bounded,
    observed::causes::RootCause,
    status::{conditions::stored_time, text::listed},
};

/// Objects that a message names. With [`ENTRY_CHARS`] and a remedy, it fits a phase's message.
const NAMED_OBJECTS: usize = 2;
const NAMED_RELEASES: usize = 5;
const ENTRY_CHARS: usize = 330;
const MESSAGES_PER_OBJECT: usize = 5;
/// For the `objectDetails` of all phases, so that a status always fits the store.
const DETAIL_BYTES: usize = 256 << 10;

/// The reason of a set's `Ready` condition. Of two problems, the later variant is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    AllObjectsReady,
    WaitingForDependencies,
    Soaking,
    ObjectsNotReady,
    RetryableError,
    PreconditionsNotMet,
    ObjectCollision,
    ProgressDeadlineExceeded,
    ObjectFailed,
    InvalidSpecification,
    Superseded,
    Archiving,
    Archived,
}

impl Reason {
    /// The reason as clients read it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllObjectsReady => "AllObjectsReady",
            Self::WaitingForDependencies => "WaitingForDependencies",
            Self::Soaking => "Soaking",
            Self::ObjectFailed => "ObjectFailed",
            Self::ObjectsNotReady => "ObjectsNotReady",
            Self::RetryableError => "RetryableError",
            Self::PreconditionsNotMet => "PreconditionsNotMet",
            Self::ObjectCollision => "ObjectCollision",
            Self::ProgressDeadlineExceeded => "ProgressDeadlineExceeded",
            Self::InvalidSpecification => "InvalidSpecification",
            Self::Superseded => "Superseded",
            Self::Archiving => "Archiving",
            Self::Archived => "Archived",
        }
    }

    /// Whether somebody should look.
    pub fn is_trouble(self) -> bool {
        (Self::RetryableError..=Self::InvalidSpecification).contains(&self)
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::ObjectCollision => {
                "To adopt the object(s), raise collisionProtection (IfNoController adopts an object that has no \
                 controller, None takes any): for a ClusterObjectDeployment in its template, for a directly \
                 managed ClusterObjectSet in a new revision."
            }
            Self::PreconditionsNotMet => {
                "Retrying. Remove the cause, or correct the manifest in a new revision."
            }
            Self::RetryableError => "Retrying.",
            Self::ObjectFailed => {
                "Correct them in a new revision, or remove the cause and run kubectl cod retry."
            }
            Self::InvalidSpecification => "Correct it in a new revision.",
            _ => {
                "The rollout goes on once they are ready: check them with kubectl describe, or correct them in a new revision."
            }
        }
    }
}

/// A status message without the advice at its end.
pub fn without_remedy(message: &str) -> &str {
    let advised = [
        Reason::ObjectsNotReady,
        Reason::RetryableError,
        Reason::PreconditionsNotMet,
        Reason::ObjectCollision,
        Reason::ObjectFailed,
    ];
    advised
        .iter()
        .find_map(|reason| message.split_once(reason.remedy()))
        .map_or(message, |(cause, _)| cause.trim_end())
}

/// A problem of a whole revision.
pub struct Fault {
    pub phase: usize,
    pub reason: Reason,
    pub message: String,
}

/// A problem of one object.
#[derive(Debug)]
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

struct Finding {
    id: ObjectId,
    resource: Option<Arc<Resource>>,
    problem: Problem,
}

/// Where the objects of one phase stand.
#[derive(Default)]
pub struct PhaseReport {
    /// The rollout, or the teardown, has come to this phase.
    pub reached: bool,
    pub present: i64,
    pub synced: i64,
    pub healthy: i64,
    /// The objects that the group owns, those of them that are synced, and those of these that are ready.
    pub owned: [i64; 3],
    pub working: bool,
    /// Objects that are neither done nor superseded.
    pub unfinished: usize,
    pub superseded: bool,
    findings: Vec<Finding>,
}

impl PhaseReport {
    /// Counts an object in.
    pub fn add(&mut self, id: &ObjectId, resource: Option<&Arc<Resource>>, state: State) {
        self.unfinished +=
            usize::from(!matches!(state, State::Done | State::Superseded | State::Released(_)));
        match state {
            State::Done | State::Waiting => {}
            State::Working => self.working = true,
            State::Superseded => self.superseded = true,
            State::Released(why) => {
                let problem = Problem::new(Reason::AllObjectsReady, RELEASED, why);
                self.findings.push(Finding { id: id.clone(), resource: resource.cloned(), problem })
            }
            State::Problem(problem) => {
                self.findings.push(Finding { id: id.clone(), resource: resource.cloned(), problem })
            }
        }
    }

    /// Whether the next phase may start.
    pub fn is_done(&self) -> bool {
        self.unfinished == 0 && !self.superseded
    }

    fn named(&self, wanted: impl Fn(&Problem) -> bool) -> (usize, String) {
        let mut findings: Vec<_> = self.findings.iter().filter(|each| wanted(&each.problem)).collect();
        findings.sort_by_key(|each| each.problem.root.is_none());
        let entries = findings.iter().copied().map(Finding::describe);
        (findings.len(), listed(entries, NAMED_OBJECTS, ENTRY_CHARS))
    }

    fn rollout_summary(&self, name: &str) -> Summary {
        let Some(reason) = self.findings.iter().map(|each| each.problem.reason).max() else {
            return match self {
                Self { superseded: true, .. } => Summary::new(PhaseState::Superseded, Reason::Superseded, ""),
                Self { reached: false, .. } => Summary::new(PhaseState::Pending, Reason::ObjectsNotReady, ""),
                Self { unfinished: 0, .. } => Summary::new(PhaseState::Ready, Reason::AllObjectsReady, ""),
                _ => Summary::new(
                    PhaseState::Stabilizing,
                    Reason::ObjectsNotReady,
                    format!("Phase {name:?} is not applied yet."),
                ),
            };
        };
        let (state, lead) = match reason {
            Reason::ObjectsNotReady => (PhaseState::Stabilizing, "Waiting for"),
            Reason::ObjectCollision => (PhaseState::Blocked, "Cannot take ownership of"),
            Reason::ObjectFailed => (PhaseState::Blocked, "Failure of"),
            _ => (PhaseState::Blocked, "Cannot apply"),
        };
        let (count, objects) = self.named(|problem| problem.reason == reason);
        Summary::new(
            state,
            reason,
            format!("{lead} {count} object(s) in phase {name:?}: {objects}. {}", reason.remedy()),
        )
    }

    fn teardown_summary(&self, name: &str) -> Summary {
        let message = match self.named(|problem| problem.code != RELEASED) {
            _ if self.unfinished == 0 => return Summary::new(PhaseState::Archived, Reason::Archived, ""),
            (0, _) if !self.reached => String::new(),
            (0, _) => format!("Removing the objects of phase {name:?}."),
            (count, objects) => format!("Waiting for {count} object(s) in phase {name:?} to go: {objects}."),
        };
        Summary::new(PhaseState::Archiving, Reason::Archiving, message)
    }

    /// The phase's `objectDetails`. Takes the bytes that they use from `budget`.
    fn details(&self, budget: &mut usize) -> Vec<ObjectDetail> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|each| (std::cmp::Reverse(each.problem.reason), each.problem.root.is_none()));
        let fits = |detail: &ObjectDetail| {
            *budget = budget.saturating_sub(serde_json::to_vec(detail).map_or(0, |json| json.len()));
            *budget > 0
        };
        findings.into_iter().take(limits::OBJECT_DETAILS).map(Finding::detail).take_while(fits).collect()
    }
}

impl Finding {
    fn describe(&self) -> String {
        let Problem { reason, messages, root, .. } = &self.problem;
        match (messages.join(", "), root) {
            (failure, Some(root)) if *reason == Reason::ObjectFailed => {
                format!("{}: {failure}; {}", self.id, root.message)
            }
            (probes, Some(root)) => format!("{}: {}; {probes}", self.id, root.message),
            (messages, None) => format!("{}: {messages}", self.id),
        }
    }

    /// The entry for `objectDetails`. A manifest may hold names that the schema of our status would refuse.
    fn detail(&self) -> ObjectDetail {
        let Self { id, resource, problem } = self;
        let guess = format!("{}s", id.kind.to_lowercase());
        let plural = resource.as_ref().map_or(&guess, |resource| &resource.plural);
        let shown = problem.messages.iter().take(MESSAGES_PER_OBJECT);
        let mut messages: Vec<_> = shown.map(|message| bounded(message, limits::MESSAGE_CHARS)).collect();
        if problem.messages.len() > MESSAGES_PER_OBJECT {
            messages.push(format!("and {} more", problem.messages.len() - MESSAGES_PER_OBJECT));
        }
        messages.retain(|message| !message.is_empty());
        let root = problem.root.iter().map(|root| Diagnostic {
            reason: root.code.into(),
            messages: vec![bounded(&root.message, limits::MESSAGE_CHARS)],
        });
        ObjectDetail {
            group: (!id.group.is_empty()).then(|| bounded(&id.group, 253)),
            resource: dns_label(plural).unwrap_or("unknown").into(),
            namespace: dns_label(&id.namespace).map(String::from),
            name: bounded(&id.name, 253),
            diagnostics: root.chain([Diagnostic { reason: problem.code.into(), messages }]).collect(),
        }
    }
}

fn dns_label(text: &str) -> Option<&str> {
    let allowed = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    (allowed && (1..=63).contains(&text.len()) && text.trim_matches('-') == text).then_some(text)
}

struct Summary {
    state: PhaseState,
    reason: Reason,
    message: String,
}

impl Summary {
    fn new(state: PhaseState, reason: Reason, message: impl Into<String>) -> Self {
        Self { state, reason, message: message.into() }
    }
}

/// Where a revision stands.
pub struct Report {
    pub reason: Reason,
    pub message: String,
    /// Requests are about to tell more, so this may be out of date in a moment.
    pub working: bool,
    phases: Vec<(PhaseReport, Summary)>,
    /// What `status.appliedDigest` should be, if that is known.
    pub applied_digest: Option<String>,
}

impl Report {
    /// Sums up an active revision.
    pub fn of_rollout(set: &ClusterObjectSet, phases: Vec<PhaseReport>) -> Self {
        let mut report = Self::summarize(set, phases, PhaseReport::rollout_summary);
        let summaries = report.phases.iter().map(|(_, summary)| summary);
        // The last of the greatest is the earliest phase that has something to say.
        let worst = summaries.rev().max_by_key(|summary| (summary.reason, !summary.message.is_empty()));
        (report.reason, report.message) = match worst {
            _ if report.phases.iter().any(|(phase, _)| phase.superseded) => {
                (Reason::Superseded, "A newer revision has taken objects over.".into())
            }
            Some(worst) if worst.reason != Reason::AllObjectsReady => (worst.reason, worst.message.clone()),
            _ => (Reason::AllObjectsReady, "Every object is applied and passes its probes.".into()),
        };
        report
    }

    /// Sums up a revision that is archived or being deleted.
    pub fn of_teardown(set: &ClusterObjectSet, phases: Vec<PhaseReport>) -> Self {
        let mut report = Self::summarize(set, phases, PhaseReport::teardown_summary);
        let unfinished = report.phases.iter().filter(|(phase, _)| phase.unfinished > 0);
        (report.reason, report.message) = match unfinished.max_by_key(|(phase, _)| {
            (phase.findings.iter().any(|each| each.problem.code != RELEASED), phase.reached)
        }) {
            Some((_, summary)) => (Reason::Archiving, summary.message.clone()),
            None => (Reason::Archived, "The revision controls no objects any more.".into()),
        };
        let findings = report.phases.iter().flat_map(|(phase, _)| &phase.findings);
        let released: Vec<_> = findings.filter(|each| each.problem.code == RELEASED).collect();
        if !released.is_empty() {
            let (count, objects) = (released.len(), released.into_iter().map(Finding::describe));
            let objects = listed(objects, NAMED_RELEASES, ENTRY_CHARS);
            report.add_note(&format!("It has released {count} object(s): {objects}."));
        }
        report
    }

    /// Sums up a revision that has not looked at its objects: it has a fault, or its references are being read.
    pub fn of_content(set: &ClusterObjectSet, fault: Option<&Fault>) -> Self {
        let phases = set.spec.phases.iter().map(|_| PhaseReport::default()).collect();
        let mut report = Self::summarize(set, phases, |_, _| {
            Summary::new(PhaseState::Unknown, Reason::ObjectsNotReady, "")
        });
        (report.message, report.working) = ("Reading the referenced Secrets.".into(), fault.is_none());
        if let Some(Fault { phase, reason, message }) = fault {
            let (name, cause) = (&set.spec.phases[*phase].name, bounded(message, 2 * ENTRY_CHARS));
            (report.reason, report.message) =
                (*reason, format!("Cannot apply phase {name:?}: {cause}. {}", reason.remedy()));
            report.phases[*phase].1 = Summary::new(PhaseState::Blocked, *reason, &report.message);
        }
        report
    }

    /// Sums up a revision that waits for something else before it looks at any object.
    pub fn of_wait(set: &ClusterObjectSet, reason: Reason, message: String) -> Self {
        let phases = set.spec.phases.iter().map(|_| PhaseReport::default()).collect();
        let report = Self::summarize(set, phases, |_, _| {
            Summary::new(PhaseState::Unknown, Reason::ObjectsNotReady, "")
        });
        Self { reason, message, ..report }
    }

    fn summarize(
        set: &ClusterObjectSet,
        phases: Vec<PhaseReport>,
        summary: fn(&PhaseReport, &str) -> Summary,
    ) -> Self {
        let working = phases.iter().any(|phase| phase.working);
        let phases = phases.into_iter().zip(&set.spec.phases).map(|(phase, declared)| {
            let summary = summary(&phase, &declared.name);
            (phase, summary)
        });
        Self {
            reason: Reason::ObjectsNotReady,
            message: String::new(),
            working,
            applied_digest: None,
            phases: phases.collect(),
        }
    }

    /// Adds a sentence to the message.
    pub fn add_note(&mut self, note: &str) {
        self.message = format!("{} {note}", self.message).trim_start().into();
    }

    /// Adds a figure up over the phases.
    pub fn count(&self, of: impl Fn(&PhaseReport) -> i64) -> Option<i64> {
        Some(self.phases.iter().map(|(phase, _)| of(phase)).sum())
    }

    /// The entries of `status.phases`.
    pub fn phase_statuses(&self, set: &ClusterObjectSet, now: Timestamp) -> Vec<PhaseStatus> {
        let mut budget = DETAIL_BYTES;
        let status = |(index, (phase, summary)): (usize, &(PhaseReport, Summary))| {
            let unchanged = set.status.phases.get(index).filter(|before| before.status == summary.state);
            let object_details = phase.details(&mut budget);
            let note = match phase.findings.len() - object_details.len() {
                0 => String::new(),
                left_out => format!(" objectDetails leaves out {left_out} object(s)."),
            };
            let message = bounded(&summary.message, limits::MESSAGE_CHARS - note.len()) + &note;
            PhaseStatus {
                name: set.spec.phases[index].name.clone(),
                status: summary.state,
                reason: summary.reason.name().into(),
                message: (!message.is_empty()).then_some(message),
                last_transition_time: unchanged
                    .map_or(stored_time(now), |before| before.last_transition_time.clone()),
                object_details,
            }
        };
        self.phases.iter().enumerate().map(status).collect()
    }
}
