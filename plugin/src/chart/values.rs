//! The values that a command comes to, from its flags and the stored ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    args::Source,
    bundle::{Syntax, Values},
    files, output,
};

/// The dropped keys that a warning names.
const NAMED: usize = 100;

/// Whether the command starts from nothing, and not from the stored values.
pub(super) fn replaces_stored(source: &Source) -> bool {
    source.chart.reset_values || !source.paths.is_empty()
}

/// Reads the files, and carries out the flags in Helm's order. Warns of the `stored` values that are dropped.
pub(super) fn given(source: &Source, stored: &Values) -> Result<Values> {
    let (options, mut warnings) = (&source.chart, Vec::new());
    let mut values = if replaces_stored(source) { Values::default() } else { stored.clone() };
    for path in source.paths.iter().flat_map(|path| listed(path)) {
        values.add_file(&files::file(&path)?, &mut warnings)?;
    }
    let as_it_is: fn(&str) -> Result<String> = |text| Ok(text.into());
    for (flag, arguments, syntax, resolve) in [
        ("--set-json", &options.set_json, Syntax::Json, as_it_is),
        ("--set", &options.set, Syntax::Typed, as_it_is),
        ("--set-string", &options.set_string, Syntax::Text, as_it_is),
        ("--set-file", &options.set_file, Syntax::Text, text_of_file),
        ("--set-literal", &options.set_literal, Syntax::Literal, as_it_is),
    ] {
        arguments.iter().try_for_each(|argument| values.assign(argument, syntax, resolve)).context(flag)?;
    }
    values.keep_integers_of(stored);
    let mut dropped = stored.dropped_by(&values);
    if dropped.len() > NAMED {
        let more = dropped.split_off(NAMED).len();
        dropped.push(format!("and {more} more"));
    }
    warnings.extend(
        (!dropped.is_empty()).then(|| format!("these stored values are dropped: {}", dropped.join(", "))),
    );
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(values)
}

/// As in Helm, commas separate several files.
fn listed(path: &Path) -> Vec<PathBuf> {
    let list = path.to_str().filter(|_| !path.exists());
    list.map_or_else(|| vec![path.into()], |list| list.split(',').map(PathBuf::from).collect())
}

fn text_of_file(path: &str) -> Result<String> {
    let file = files::file(Path::new(path))?;
    String::from_utf8(file.bytes).with_context(|| format!("{} is not UTF-8 text", file.name))
}
