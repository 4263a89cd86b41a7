//! Progress as a log. While all goes well, it has one line for each phase.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use objectset_openapi::v1::{ClusterObjectSet, PhaseState};
use tokio::time::Instant;

use crate::{output, report::tree};

/// How long something must have been wrong to be worth a line. A webhook that is starting refuses writes, too.
pub(crate) const TROUBLE_PATIENCE: Duration = Duration::from_secs(10);
/// The same for a phase that is only slow.
const WAITING_PATIENCE: Duration = Duration::from_secs(60);

/// A line, and for how long it must hold before it is printed.
pub(crate) type Entry = (String, Duration);

#[derive(Default)]
pub(crate) struct Log {
    printed: HashSet<String>,
    /// Since when each of the last entries has held.
    since: HashMap<String, Instant>,
}

impl Log {
    /// Prints those of the current entries that are due, each once.
    pub(crate) fn print(&mut self, entries: Vec<Entry>) -> std::io::Result<()> {
        let earlier = std::mem::take(&mut self.since);
        for (line, patience) in entries {
            let since = earlier.get(&line).copied().unwrap_or_else(Instant::now);
            if since.elapsed() >= patience && self.printed.insert(line.clone()) {
                output::print(&line)?;
            }
            self.since.insert(line, since);
        }
        Ok(())
    }
}

/// The line that says of a phase that it has reached a state.
pub(crate) fn phase_line(set: &ClusterObjectSet, phase: &tree::PhaseReport, state: PhaseState) -> String {
    format!("{} {}: {state:?} ({})", set.name(), phase.name, phase.size())
}

/// What there is to say of a revision that is rolling out.
pub(super) fn entries(set: &ClusterObjectSet) -> Vec<Entry> {
    let mut entries = Vec::new();
    for phase in tree::phases(set) {
        let patience = match phase.state {
            PhaseState::Pending | PhaseState::Unknown => continue,
            PhaseState::Ready => Duration::ZERO,
            _ if phase.is_in_trouble() => TROUBLE_PATIENCE,
            _ => WAITING_PATIENCE,
        };
        entries.push((phase_line(set, &phase, phase.state), patience));
        let problems = phase.problems(tree::DETAILS).into_iter();
        entries
            .extend(problems.map(|problem| (format!("{} {}: {problem}", set.name(), phase.name), patience)));
    }
    entries
}
