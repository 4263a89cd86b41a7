//! Parses one file as kubectl reads it.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use objectset_openapi::{RawJson, limits, yaml};
use serde_json::{Value, value::RawValue};

use super::{Allowance, INPUT_BYTES};

/// Past this many warnings, keys that are set twice go unmentioned.
const WARNINGS: usize = 1_000;

/// A file's bytes, with the name that messages call it by.
#[derive(Clone)]
pub(crate) struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    /// Its text, whichever byte-order mark it has.
    pub(super) fn text(&self) -> Result<Cow<'_, str>> {
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        ensure!(!malformed, "{}: the text is not valid {}", self.name, encoding.name());
        Ok(text)
    }

    /// Parses the file as YAML or JSON. Returns each document that is not empty, with its place in the file.
    pub(super) fn documents(&self, warnings: &mut Vec<String>) -> Result<Vec<(String, Value)>> {
        self.raw_documents(&mut Allowance::default(), warnings)?.into_iter().map(decode).collect()
    }

    /// Like [`Self::documents`], but each stays text.
    pub(super) fn raw_documents(
        &self,
        allowance: &mut Allowance,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(String, RawJson)>> {
        allowance.take_file(&self.name, self.bytes.len())?;
        let text = self.text()?;
        let documents = split(&text, self.name.ends_with(".json")).with_context(|| self.name.clone())?;
        let parse = |(index, (line, json)): (usize, (usize, Cow<str>))| {
            let origin = format!("{}, document {} (line {line})", self.name, index + 1);
            let mut read = || {
                allowance.take_values(&json)?;
                anyhow::Ok(RawJson::from_raw(serde_json::from_str(&json)?, 0)?)
            };
            let (json, duplicates) = read().with_context(|| origin.clone())?;
            let reported = duplicates.iter().take(WARNINGS.saturating_sub(warnings.len()));
            warnings
                .extend(reported.map(|path| format!("{origin}: {path:.200} is set twice; the last counts")));
            Ok((origin, json))
        };
        documents.into_iter().enumerate().map(parse).collect()
    }
}

pub(super) fn decode((origin, json): (String, RawJson)) -> Result<(String, Value)> {
    let value = json.decode().with_context(|| origin.clone())?;
    Ok((origin, value))
}

/// JSON values may follow each other with no separator. Everything else is YAML.
fn split(text: &str, named_json: bool) -> Result<Vec<(usize, Cow<'_, str>)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    while let Some(value) = stream.next() {
        let json = match value.map(RawValue::get) {
            Ok(json) if json.starts_with('{') => json,
            Err(error) if named_json => return split_yaml(text).or(Err(error)).context("invalid JSON"),
            _ => return split_yaml(text),
        };
        let start = stream.byte_offset() - json.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        documents.push((line, json.into()));
        ensure!(documents.len() <= limits::INPUT_VALUES, "it has more than {} values", limits::INPUT_VALUES);
    }
    Ok(documents)
}

fn split_yaml(text: &str) -> Result<Vec<(usize, Cow<'_, str>)>> {
    // Files that were joined with `---` keep their byte-order marks.
    let text = match text.contains('\u{feff}') {
        true => Cow::from(text.replace("---\n\u{feff}", "---\n").replace("---\r\n\u{feff}", "---\r\n")),
        false => Cow::from(text),
    };
    let documents = yaml::numbered_documents(&text, INPUT_BYTES).map_err(|error| {
        let pasted = (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}'));
        let hint =
            pasted.map(|(line, _)| format!(" (line {line} has a no-break space, which YAML reads as text)"));
        anyhow!("{error}{}", hint.unwrap_or_default())
    });
    Ok(documents?.into_iter().map(|(line, json)| (line, json.into())).collect())
}
