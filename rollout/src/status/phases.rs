//! Puts the phases of a revision into words, and lists their troubled objects.

use jiff::Timestamp;
use objectset_openapi::{
    limits,
    progress::RELEASED,
    v1::{ClusterObjectSet, Diagnostic, ObjectDetail, PhaseState, PhaseStatus},
};

use crate::{
    assess::{Finding, PhaseProgress, Problem},
    base::{Reason, bounded, listed},
    status::{remedy::remedy, stored_time},
};

/// Objects that a message names. With [`ENTRY_CHARS`] and a remedy, it fits a phase's message.
const NAMED_OBJECTS: usize = 2;

pub const ENTRY_CHARS: usize = 330;

const MESSAGES_PER_OBJECT: usize = 5;

/// For the `objectDetails` of all phases, so that a status always fits the store.
const DETAIL_BYTES: usize = 256 << 10;

/// What status says of one phase.
#[derive(Clone)]
pub struct Summary {
    pub state: PhaseState,
    pub reason: Reason,
    pub cause: String,
    pub remedy: &'static str,
}

impl Summary {
    pub fn new(state: PhaseState, reason: Reason, cause: impl Into<String>) -> Self {
        Self { state, reason, cause: cause.into(), remedy: "" }
    }

    /// The same, with advice.
    pub fn advised(self) -> Self {
        Self { remedy: remedy(self.reason), ..self }
    }
}

/// Joins the sentences that are not empty.
pub fn sentences<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
}

impl PhaseProgress {
    fn named(&self, wanted: impl Fn(&Problem) -> bool) -> (usize, String) {
        let mut findings: Vec<_> = self.findings.iter().filter(|each| wanted(&each.problem)).collect();
        findings.sort_by_key(|each| each.problem.root.is_none());
        let entries = findings.iter().copied().map(Finding::describe);
        (findings.len(), listed(entries, NAMED_OBJECTS, ENTRY_CHARS))
    }

    pub fn rollout_summary(&self, name: &str) -> Summary {
        let reasons = self.findings.iter().map(|each| each.problem.reason);
        let Some(reason) = reasons.max().filter(|reason| *reason != Reason::AllObjectsReady) else {
            return match self {
                Self { superseded: true, .. } => Summary::new(PhaseState::Superseded, Reason::Superseded, ""),
                Self { reached: false, was_reached: false, .. } => {
                    Summary::new(PhaseState::Pending, Reason::ObjectsNotReady, "")
                }
                Self { unfinished: 0, unhealthy: 0, .. } => {
                    Summary::new(PhaseState::Ready, Reason::AllObjectsReady, "")
                }
                Self { reached: false, .. } | Self { unfinished: 0, .. } => {
                    Summary::new(PhaseState::Stabilizing, Reason::ObjectsNotReady, "")
                }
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
        Summary::new(state, reason, format!("{lead} {count} object(s) in phase {name:?}: {objects}."))
            .advised()
    }

    pub fn teardown_summary(&self, name: &str) -> Summary {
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
    pub fn describe(&self) -> String {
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

/// The entries of `status.phases`.
pub fn phase_statuses(
    phases: &[(&PhaseProgress, Summary)],
    set: &ClusterObjectSet,
    now: Timestamp,
) -> Vec<PhaseStatus> {
    let mut budget = DETAIL_BYTES;
    let status = |(index, (phase, summary)): (usize, &(&PhaseProgress, Summary))| {
        let unchanged = set.status.phases.get(index).filter(|before| before.status == summary.state);
        let object_details = phase.details(&mut budget);
        let note = match phase.findings.len() - object_details.len() {
            0 => String::new(),
            left_out => format!(" objectDetails leaves out {left_out} object(s)."),
        };
        let message =
            bounded(&sentences([&summary.cause, summary.remedy]), limits::MESSAGE_CHARS - note.len()) + &note;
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
    phases.iter().enumerate().map(status).collect()
}
