//! Shows a rollout's progress: live on a terminal, as a log in a pipe.

use std::time::Duration;

use anyhow::Result;
use console::{Term, style};

use super::log::{self, Log};
use crate::{
    output::{self, clipped},
    report::{Snapshot, tree},
};

/// How often the display is drawn.
pub(super) const TICK: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub(super) enum Display {
    Terminal { terminal: Term, drawn: usize },
    Pipe(Log),
}

impl Display {
    pub(super) fn new() -> Self {
        let terminal = Term::buffered_stdout();
        if terminal.is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb") {
            Self::Terminal { terminal, drawn: 0 }
        } else {
            Self::Pipe(Log::default())
        }
    }

    /// Prints lines that stay, above what changes.
    pub(super) fn keep(&mut self, lines: &[String]) -> Result<()> {
        if let (Self::Terminal { terminal, drawn }, [_, ..]) = (self, lines) {
            terminal.clear_last_lines(std::mem::take(drawn))?;
            terminal.flush()?;
        }
        Ok(output::print_all(lines)?)
    }

    /// `running_for` is `None` for the last frame.
    pub(super) fn show(
        &mut self,
        snapshot: &Snapshot,
        trouble: Option<&anyhow::Error>,
        running_for: Option<Duration>,
    ) -> Result<()> {
        let set = snapshot.rolling();
        let trouble = trouble.map(|error| output::one_line(&format!("retrying: {error:#}")));
        let notes = snapshot.activity().into_iter().chain(trouble);
        match self {
            Self::Pipe(log) => {
                let entries = set.into_iter().flat_map(log::entries);
                log.print(entries.chain(notes.map(|note| (note, Duration::ZERO))).collect())?
            }
            Self::Terminal { terminal, drawn } => {
                let frame =
                    running_for.map(|time| (time.as_millis() / TICK.as_millis()) as usize % SPINNER.len());
                let elapsed =
                    running_for.map(|time| style(format!("{}s elapsed", time.as_secs())).dim().to_string());
                let notes: Vec<_> = notes.chain(elapsed).collect();
                // A line that wraps or scrolls away could not be drawn over.
                let rows = usize::from(terminal.size().0).saturating_sub(1);
                let busy = frame.map_or('…', |frame| SPINNER[frame]);
                let room = rows.saturating_sub(notes.len());
                let mut lines = set.map(|set| tree::lines(set, busy, room)).unwrap_or_default();
                lines.extend(notes);
                lines.truncate(rows);
                terminal.clear_last_lines(*drawn)?;
                lines.iter().try_for_each(|line| terminal.write_line(&clipped(line)))?;
                *drawn = lines.len();
                terminal.flush()?;
            }
        }
        Ok(())
    }
}
