//! A revision as a tree of its phases.

use console::Style;
use objectset_openapi::{
    limits,
    progress::NOTES,
    v1::{ClusterObjectSet, ObjectDetail, Phase, PhaseState, PhaseStatus},
};

use crate::output::{counted, one_line};

/// The most lines about single objects under one phase.
pub(crate) const DETAILS: usize = 5;

/// One phase of a revision, or a run of them that are alike.
pub(crate) struct PhaseReport<'a> {
    pub name: String,
    pub state: PhaseState,
    objects: usize,
    status: Option<&'a PhaseStatus>,
}

impl PhaseReport<'_> {
    pub(crate) fn size(&self) -> String {
        counted(self.objects, "object")
    }

    /// Whether it is blocked, or the cause is known for which an object is not ready.
    pub(crate) fn is_in_trouble(&self) -> bool {
        let mut objects = self.status.iter().flat_map(|status| &status.object_details);
        self.state == PhaseState::Blocked || objects.any(|object| object.diagnostics.len() > 1)
    }

    /// Printable lines about its first `shown` troubled objects, and one for the rest.
    pub(crate) fn problems(&self, shown: usize) -> Vec<String> {
        let Some(PhaseStatus { object_details, message, .. }) = self.status else { return Vec::new() };
        let object_details = Vec::from_iter(object_details.iter().filter(|object| !is_note(object)));
        let mut lines: Vec<_> = object_details.iter().copied().take(shown).map(describe).collect();
        match object_details.len() {
            0 if self.state == PhaseState::Blocked => lines.extend(message.as_deref().map(one_line)),
            count if count <= shown || shown == 0 => {}
            count @ limits::OBJECT_DETAILS => lines.push(format!("and at least {} more", count - shown)),
            count => lines.push(format!("and {} more", count - shown)),
        }
        lines
    }
}

pub(crate) fn phases(set: &ClusterObjectSet) -> Vec<PhaseReport<'_>> {
    let report = |phase: &Phase| {
        let status = set.status.phases.iter().find(|status| status.name == phase.name);
        let state = status.map_or(PhaseState::Pending, |status| status.status);
        PhaseReport { name: one_line(&phase.name), state, objects: phase.objects.len(), status }
    };
    set.spec.phases.iter().map(report).collect()
}

/// The tree in at most `rows` lines. `busy` marks the phases under way. Where it must, it joins phases
/// that have nothing to tell, and names fewer objects.
pub(crate) fn lines(set: &ClusterObjectSet, busy: char, rows: usize) -> Vec<String> {
    let (all, mut details) = (phases(set), DETAILS);
    let mut lines = draw(set, &all, busy, details);
    let are_alike = |a: &PhaseReport, b: &PhaseReport| {
        a.state == b.state && a.problems(1).is_empty() && b.problems(1).is_empty()
    };
    let join = |run: &[PhaseReport<'_>]| match run {
        [only] => only.name.clone(),
        _ => counted(run.len(), "phase"),
    };
    let joined = all.chunk_by(are_alike).map(|run| PhaseReport {
        name: join(run),
        objects: run.iter().map(|phase| phase.objects).sum(),
        ..run[0]
    });
    let joined: Vec<_> = joined.collect();
    while lines.len() > rows {
        lines = draw(set, &joined, busy, details);
        match details.checked_sub(1) {
            Some(fewer) => details = fewer,
            None => lines.truncate(rows),
        }
    }
    lines
}

fn draw(set: &ClusterObjectSet, phases: &[PhaseReport], busy: char, details: usize) -> Vec<String> {
    let (healthy, total) = (set.status.healthy_objects, set.status.total_objects);
    let count = healthy.zip(total).map(|(healthy, total)| format!("  {healthy}/{total} healthy"));
    let mut lines =
        vec![format!("{}{}", Style::new().bold().apply_to(set.name()), count.unwrap_or_default())];
    let name_width = phases.iter().map(|phase| phase.name.len()).max().unwrap_or_default();
    let size_width = phases.iter().map(|phase| phase.size().len()).max().unwrap_or_default();
    for (index, phase @ PhaseReport { name, state, .. }) in phases.iter().enumerate() {
        let (branch, stem) = if index + 1 == phases.len() { ("└─", ' ') } else { ("├─", '│') };
        let (mark, colour) = match state {
            PhaseState::Ready => ('✔', Style::new().green()),
            PhaseState::Blocked => ('✘', Style::new().red()),
            PhaseState::Stabilizing | PhaseState::Archiving => (busy, Style::new().yellow()),
            _ => ('·', Style::new().dim()),
        };
        let (mark, state) = (colour.apply_to(mark), colour.apply_to(format!("{state:?}")));
        lines.push(format!("{branch} {mark} {name:name_width$}  {:size_width$}  {state}", phase.size()));
        lines.extend(phase.problems(details).iter().map(|problem| format!("{stem}      {problem}")));
    }
    lines
}

/// Whether the entry tells of something that keeps no revision from being Ready.
pub(crate) fn is_note(object: &ObjectDetail) -> bool {
    object.diagnostics.iter().all(|each| NOTES.contains(&&*each.reason))
}

/// An object and its diagnostics, on one line.
pub(crate) fn describe(object: &ObjectDetail) -> String {
    let namespace = object.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    let messages = object.diagnostics.iter().flat_map(|each| match &each.messages[..] {
        [] => std::slice::from_ref(&each.reason),
        messages => messages,
    });
    let messages = messages.cloned().collect::<Vec<_>>().join("; ");
    one_line(&format!("{}/{}{namespace}: {messages}", object.resource, object.name))
}
