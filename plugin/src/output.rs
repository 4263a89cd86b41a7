//! Writing to the terminal, where text from files and clusters must stay text.

use std::io::{self, Write};
use std::{cell::RefCell, collections::HashSet};

use console::{Alignment, Style, Term, measure_text_width, pad_str, style, truncate_str};
use objectset_openapi::{escape_rare, is_layout_mark};
use serde::Serialize;

/// Escapes the characters that control a terminal or turn text around, apart from line breaks.
pub(super) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if (character.is_control() && character != '\n') || is_layout_mark(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Makes text printable on one line.
pub(super) fn one_line(text: &str) -> String {
    printable(&text.replace(['\n', '\t'], " "))
}

/// The rows and columns of the terminal, if that is where the output goes.
pub(super) fn screen() -> Option<(usize, usize)> {
    let size = Term::stdout().size_checked().filter(|_| Term::stdout().is_term());
    size.map(|(rows, columns)| (rows.into(), columns.into()))
}

/// Cuts a line that would wrap on the terminal.
pub(super) fn clipped(line: &str) -> String {
    screen().map_or(line.into(), |(_, columns)| truncate_str(line, columns.saturating_sub(1), "…").into())
}

/// Prints a value for scripts.
pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
    print(&escape_rare(serde_json::to_string_pretty(value)?))
}

/// Prints rows in columns, with `-` for an empty cell. A last column that is empty throughout is left out.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [Option<String>; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    let columns = N - usize::from(rows.iter().all(|row| row[N - 1].is_none()));
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.map_or("-".into(), |cell| one_line(&cell))));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or_default();
    let widths: Vec<_> = (0..columns).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, width + 3, Alignment::Left, None));
        print(cells.collect::<String>().trim_end())
    })
}

/// A line of a unified diff, printable and in its colour.
pub(super) fn diff_line(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        Some('@') => Style::new().cyan(),
        Some(' ') => Style::new(),
        _ => Style::new().bold(),
    };
    style.apply_to(printable(line)).to_string()
}

/// Prints a line that is printable already. A reader that has gone, as `head` does, is no failure.
pub(super) fn print(line: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Prints lines that are printable already.
pub(super) fn print_all(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    lines.into_iter().try_for_each(|line| print(line.as_ref()))
}

/// Prints a line to standard error, with control characters escaped.
pub(super) fn log(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

/// Prints a warning to standard error, with control characters escaped.
pub(super) fn warn(message: &str) {
    let _ =
        writeln!(io::stderr(), "{} {}", style("warning:").for_stderr().yellow().bold(), printable(message));
}

/// Prints a warning, unless this command has done so before. A dry run and the write after it earn the same ones.
pub(super) fn warn_once(message: &str) {
    thread_local!(static WARNED: RefCell<HashSet<String>> = RefCell::default());
    if WARNED.with_borrow_mut(|warned| warned.insert(message.into())) {
        warn(message);
    }
}

/// Prints an error to standard error, with control characters escaped.
pub(super) fn error(message: &str) {
    let _ = writeln!(io::stderr(), "{} {}", style("error:").for_stderr().red().bold(), printable(message));
}

/// Formats a count with its noun, as in `1 object` or `2 objects`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
