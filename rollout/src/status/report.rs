//! Puts a revision's stage into words.

use std::{iter, sync::LazyLock};

use objectset_openapi::{
    progress::RELEASED,
    v1::{ClusterObjectSet, GROUP_MAX_LENGTH, PhaseState},
};

use crate::{
    assess::{
        Finding, PhaseProgress, Rollout, Setback, Soak, Stage, Teardown, UnsettledOccasion, Wait,
        skip_command,
    },
    base::{Reason, bounded, listed},
    desired::{Fault, is_active},
    observed::Crash,
    rights::AccessCheck,
    state::Revision,
    status::{ENTRY_CHARS, SEE_STATUS, Summary, remedy::remedy, sentences},
};

const NAMED_RELEASES: usize = 5;
const NAMED_NOTES: usize = 5;
const NAMED_DEPENDENTS: usize = 10;
const NAMED_RULES: usize = 200;
const RULE_CHARS: usize = 1_000;
/// Leaves the rest of a condition's message to what is put around the list of rules.
const RULES_CHARS: usize = 30_000;

/// A phase whose objects have not been looked at.
static UNSEEN: LazyLock<PhaseProgress> = LazyLock::new(PhaseProgress::default);

/// What a revision's status is to say.
pub struct Report<'a> {
    /// The reason, unless it is overdue.
    underlying: Reason,
    cause: String,
    remedy: &'static str,
    /// Further sentences.
    pub notes: Vec<String>,
    /// The deadline that has passed, in minutes.
    pub overdue_after: Option<i32>,
    /// Requests are about to tell more, so this may be out of date in a moment.
    pub working: bool,
    pub phases: Vec<(&'a PhaseProgress, Summary)>,
    /// The container that prolongs a soak.
    pub crash: Option<&'a Crash>,
}

impl<'a> Report<'a> {
    /// `None` if the status is to stay as it is.
    pub fn of(stage: &'a Stage, revision: &Revision) -> Option<Self> {
        let set = &*revision.set;
        Some(match stage {
            Stage::Invalid => Self::of_content(set, revision.content.fault()),
            Stage::LacksRights(access) => Self::of_access(set, access)?,
            Stage::Waiting(wait) => Self::of_wait(set, wait)?,
            Stage::RollingOut(rollout) => Self::of_rollout(set, rollout),
            Stage::Soaking(rollout, soak) => Self::of_soak(set, rollout, soak),
            Stage::TearingDown(Teardown { missing_fact: Some(fact), phases, .. }) => {
                let report = Self::summarize(set, phases.iter(), PhaseProgress::teardown_summary);
                let working = report.working || revision.teardown.search.fault.is_none();
                let cause = format!("Cannot tell yet what to remove: {fact}.");
                Self { working, ..report.saying(Reason::Archiving, cause) }
            }
            Stage::TearingDown(teardown) => Self::of_teardown(set, teardown.phases.iter()),
            Stage::Done => Self::of_teardown(set, iter::repeat(&*UNSEEN)),
        })
    }

    /// The reason of the `Ready` condition.
    pub fn reason(&self) -> Reason {
        self.overdue_after.map_or(self.underlying, |_| Reason::ProgressDeadlineExceeded)
    }

    /// The message of the `Ready` condition.
    pub fn message(&self) -> String {
        let overdue = self.overdue_after.map(|minutes| {
            format!("Not ready within {minutes} minute(s), and still trying. {}:", self.underlying.name())
        });
        let parts = overdue.as_deref().into_iter().chain([&self.cause, self.remedy]);
        sentences(parts.chain(self.notes.iter().map(String::as_str)))
    }

    /// The message of an Event. Whoever may read those need not be allowed to see the revision, so it has only names and reasons.
    pub fn outline(&self) -> String {
        let findings = self.phases.iter().flat_map(|(phase, _)| &phase.findings);
        let objects = findings.filter(|each| each.problem.reason == self.underlying).map(|each| {
            format!("{}: {}", each.id, each.problem.root.as_ref().map_or(each.problem.code, |root| root.code))
        });
        let objects = listed(Vec::from_iter(objects).into_iter(), NAMED_NOTES, ENTRY_CHARS);
        match self.reason() {
            Reason::Archived | Reason::Superseded | Reason::WaitingForDependencies => self.message(),
            Reason::AllObjectsReady => self.cause.clone(),
            _ if objects.is_empty() => SEE_STATUS.into(),
            _ => format!("{objects}. {SEE_STATUS}"),
        }
    }

    /// What has gone wrong, for a rollback to keep. `None` unless the revision has failed.
    pub fn failure(&self) -> Option<String> {
        let Self { underlying, cause, .. } = self;
        match self.overdue_after {
            Some(minutes) => {
                Some(format!("Not ready within {minutes} minute(s). {}: {cause}", underlying.name()))
            }
            None => (*underlying == Reason::ObjectFailed).then(|| cause.clone()),
        }
    }

    fn of_rollout(set: &ClusterObjectSet, rollout: &'a Rollout) -> Self {
        let mut report = Self::summarize(set, rollout.phases.iter(), PhaseProgress::rollout_summary);
        let summaries = report.phases.iter().map(|(_, summary)| summary);
        // The last of the greatest is the earliest phase that has something to say.
        match summaries.rev().max_by_key(|summary| (summary.reason, !summary.cause.is_empty())).cloned() {
            _ if rollout.phases.iter().any(|phase| phase.superseded) => {
                report.saying(Reason::Superseded, "A newer revision has taken objects over.")
            }
            Some(Summary { reason, cause, remedy, .. }) if reason != Reason::AllObjectsReady => {
                let newer = rollout.overtaken_by.iter().filter(|_| reason == Reason::ObjectsNotReady);
                let note = newer.map(|newer| format!("No further phase starts, since {newer} is newer."));
                report.notes.extend(note);
                let cause = if cause.is_empty() {
                    "The health of its objects is being checked.".into()
                } else {
                    cause
                };
                Self { remedy, ..report.saying(reason, cause) }
            }
            _ if !rollout.is_ready() => report.saying(Reason::ObjectsNotReady, "No further phase starts."),
            _ => {
                let notes = Vec::from_iter(rollout.phases.iter().flat_map(|phase| &phase.findings));
                let objects = listed(notes.into_iter().map(Finding::describe), NAMED_NOTES, ENTRY_CHARS);
                report.notes.extend((!objects.is_empty()).then(|| format!("Note: {objects}.")));
                report.saying(Reason::AllObjectsReady, "Every object is applied and healthy.")
            }
        }
    }

    fn of_soak(set: &ClusterObjectSet, rollout: &'a Rollout, Soak { seconds, setback }: &'a Soak) -> Self {
        let (setback, crash) = match setback {
            None => (String::new(), None),
            Some((id, Setback::Unreadable(why))) => (format!(" {id}: its pods cannot be read: {why}."), None),
            Some((id, Setback::Crashed(crash))) => (format!(" {id}: {crash}."), Some(crash)),
        };
        let cause =
            format!("Every object is ready, and must stay so for {seconds} s with no restart.{setback}");
        Self { crash, ..Self::of_rollout(set, rollout).saying(Reason::Soaking, cause) }
    }

    fn of_teardown(set: &ClusterObjectSet, phases: impl Iterator<Item = &'a PhaseProgress>) -> Self {
        let mut report = Self::summarize(set, phases, PhaseProgress::teardown_summary);
        let findings = report.phases.iter().flat_map(|(phase, _)| &phase.findings);
        let released: Vec<_> = findings.filter(|each| each.problem.code == RELEASED).collect();
        if !released.is_empty() {
            let count = released.len();
            let objects = listed(released.into_iter().map(Finding::describe), NAMED_RELEASES, ENTRY_CHARS);
            report.notes.push(format!("It has released {count} object(s): {objects}."));
        }
        let unfinished = report.phases.iter().filter(|(phase, _)| phase.unfinished > 0);
        let is_held_up =
            |phase: &PhaseProgress| phase.findings.iter().any(|each| each.problem.code != RELEASED);
        let foremost = unfinished.max_by_key(|(phase, _)| (is_held_up(phase), phase.reached));
        match foremost.map(|(_, summary)| summary.cause.clone()) {
            Some(cause) => report.saying(Reason::Archiving, cause),
            None => report.saying(Reason::Archived, "The revision controls no objects any more."),
        }
    }

    /// For a revision whose manifests have a `fault`, or else are still being read.
    fn of_content(set: &ClusterObjectSet, fault: Option<&Fault>) -> Self {
        let Some(Fault { phase, reason, message }) = fault else {
            let report = Self::unseen(set, Reason::ObjectsNotReady, "Reading the referenced Secrets.");
            return Self { working: true, ..report };
        };
        let message = bounded(message, 2 * ENTRY_CHARS);
        let cause = format!("Cannot apply phase {:?}: {message}.", set.spec.phases[*phase].name);
        let mut report = Self { remedy: remedy(*reason), ..Self::unseen(set, *reason, &cause) };
        report.phases[*phase].1 = Summary::new(PhaseState::Blocked, *reason, cause).advised();
        report
    }

    fn of_access(set: &ClusterObjectSet, access: &AccessCheck) -> Option<Self> {
        let account = set.spec.service_account.as_ref()?;
        let (reason, cause) = match access {
            AccessCheck::Granted | AccessCheck::Renewing => return None,
            AccessCheck::Pending => {
                (Reason::ObjectsNotReady, format!("Reviewing the rights of the ServiceAccount {account}."))
            }
            AccessCheck::Failed(why) => {
                let why = bounded(why, RULE_CHARS);
                let cause = format!("Cannot review the rights of the ServiceAccount {account}: {why}.");
                (Reason::RetryableError, cause)
            }
            AccessCheck::Denied(rules) => {
                let list = bounded(&listed(rules.iter().cloned(), NAMED_RULES, RULE_CHARS), RULES_CHARS);
                let advice = "Grant them, and it goes on; kubectl cod rights prints the roles.";
                let cause = format!("The ServiceAccount {account} lacks these rights: {list}. {advice}");
                (Reason::PreconditionsNotMet, cause)
            }
        };
        let report = Self::unseen(set, if is_active(set) { reason } else { Reason::Archiving }, cause);
        Some(Self { working: !matches!(access, AccessCheck::Denied(_)), ..report })
    }

    fn of_wait(set: &ClusterObjectSet, wait: &Wait) -> Option<Self> {
        let looking =
            || Self::unseen(set, Reason::ObjectsNotReady, "Looking for objects of an earlier installation.");
        Some(match wait {
            Wait::Briefly => return None,
            Wait::Dependencies(unmet) => {
                let cause = unmet.as_ref().map_or("Its dependencies are Ready.", |unmet| &unmet.message);
                Self::unseen(set, Reason::WaitingForDependencies, cause)
            }
            Wait::Occasion(UnsettledOccasion::Reading(Some(problem))) => {
                Self { notes: vec![problem.messages.join(", ")], ..looking() }
            }
            Wait::Occasion(_) => Self { working: true, ..looking() },
            Wait::Dependents(names) => {
                let names = listed(names.iter().cloned(), NAMED_DEPENDENTS, GROUP_MAX_LENGTH);
                let cause = format!("Nothing is removed while other groups depend on this one: {names}.");
                Self::unseen(set, Reason::Archiving, cause)
            }
            Wait::DeleteHooks(occasion, installed, stage) => {
                let hooks = match &**stage {
                    Stage::LacksRights(access) => Report::of_access(installed, access)?,
                    Stage::RollingOut(rollout) => Report::of_rollout(installed, rollout),
                    _ => return None,
                };
                let advice = format!("To skip them: {}.", skip_command(installed, *occasion));
                let event = occasion.events()[0];
                let cause = format!("The {event} hooks have not finished. {advice} {}", hooks.message());
                Self::unseen(set, Reason::Archiving, cause)
            }
        })
    }

    /// For a revision that has not looked at its objects.
    fn unseen(set: &ClusterObjectSet, reason: Reason, cause: impl Into<String>) -> Self {
        let unknown = |_: &_, _: &_| Summary::new(PhaseState::Unknown, Reason::ObjectsNotReady, "");
        Self::summarize(set, iter::repeat(&*UNSEEN), unknown).saying(reason, cause)
    }

    fn summarize(
        set: &ClusterObjectSet,
        phases: impl Iterator<Item = &'a PhaseProgress>,
        summary: fn(&PhaseProgress, &str) -> Summary,
    ) -> Self {
        let phases = Vec::from_iter(
            phases.zip(set.phases()).map(|(phase, declared)| (phase, summary(phase, &declared.name))),
        );
        Self {
            underlying: Reason::ObjectsNotReady,
            cause: String::new(),
            remedy: "",
            notes: Vec::new(),
            overdue_after: None,
            working: phases.iter().any(|(phase, _)| phase.working),
            phases,
            crash: None,
        }
    }

    fn saying(self, underlying: Reason, cause: impl Into<String>) -> Self {
        Self { underlying, cause: cause.into(), ..self }
    }
}
