//! Parses files into manifests, as kubectl reads them.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use objectset_openapi::{RawJson, limits, yaml};
use serde_json::{Value, value::RawValue};

use super::{ChartSource, Manifest, crd, hooks};

/// What Helm prints ahead of each manifest, before the path of its template.
pub(super) const HELM_SOURCE: &str = "# Source: ";

/// All that `-f` named: files of plain manifests, and at most one OLM bundle. Or what a chart has rendered.
#[derive(Default)]
pub(crate) struct Input {
    pub files: Vec<File>,
    pub bundle: Option<BundleFiles>,
    /// The images that were pulled for it, each with its digest.
    pub images: Vec<String>,
    pub chart: Option<ChartSource>,
    /// The files of a chart's `crds/`.
    pub definitions: Vec<File>,
    /// It is for a deployment that has been installed.
    pub is_upgrade: bool,
}

impl From<Vec<File>> for Input {
    fn from(files: Vec<File>) -> Self {
        Self { files, ..Self::default() }
    }
}

/// The files of an OLM registry+v1 bundle.
pub(crate) struct BundleFiles {
    pub folder: String,
    pub manifests: Vec<File>,
    pub annotations: File,
    pub properties: Option<File>,
    pub dependencies: Option<File>,
}

/// A file's bytes, with the name that messages call it by.
#[derive(Clone)]
pub(crate) struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    /// Its text, whichever byte-order mark it has.
    pub(crate) fn text(&self) -> Result<Cow<'_, str>> {
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        ensure!(!malformed, "{}: the text is not valid {}", self.name, encoding.name());
        Ok(text)
    }

    /// Parses the file as YAML or JSON. Returns each document that is not empty, with its place in the file.
    pub(super) fn documents(&self, warnings: &mut Vec<String>) -> Result<Vec<(String, Value)>> {
        let documents =
            split(&self.text()?, self.name.ends_with(".json")).with_context(|| self.name.clone())?;
        let parse = |(index, (line, json)): (usize, (usize, String))| {
            let origin = format!("{}, document {} (line {line})", self.name, index + 1);
            let read = || {
                let (json, duplicates) = RawJson::from_raw(serde_json::from_str(&json)?, 0)?;
                anyhow::Ok((json.decode()?, duplicates))
            };
            let (value, duplicates) = read().with_context(|| origin.clone())?;
            warnings.extend(
                duplicates.iter().map(|path| format!("{origin}: {path} is set twice; the last counts")),
            );
            Ok((origin, value))
        };
        documents.into_iter().enumerate().map(parse).collect()
    }
}

/// JSON values may follow each other with no separator. Everything else is YAML.
fn split(text: &str, named_json: bool) -> Result<Vec<(usize, String)>> {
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
        documents.push((line, json.to_owned()));
    }
    Ok(documents)
}

fn split_yaml(text: &str) -> Result<Vec<(usize, String)>> {
    // Files that were joined with `---` keep their byte-order marks.
    let text = match text.contains('\u{feff}') {
        true => Cow::from(text.replace("---\n\u{feff}", "---\n").replace("---\r\n\u{feff}", "---\r\n")),
        false => Cow::from(text),
    };
    yaml::numbered_documents(&text, 8 * limits::REQUEST_BYTES).map_err(|error| {
        let pasted = (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}'));
        let hint =
            pasted.map(|(line, _)| format!(" (line {line} has a no-break space, which YAML reads as text)"));
        anyhow!("{error}{}", hint.unwrap_or_default())
    })
}

/// Parses files into the objects to install.
/// Lists are opened, old CRDs converted, and Helm's hooks marked or left out.
pub(crate) fn manifests(files: &[File], warnings: &mut Vec<String>) -> Result<Vec<Manifest>> {
    let mut objects = Vec::new();
    for file in files {
        let (first, documents) = (objects.len(), file.documents(warnings)?);
        for (origin, value) in documents.into_iter().filter(|(_, value)| !is_pull_report(value)) {
            flatten(value, origin, &mut objects)?;
        }
        let is_from_helm = file.text()?.lines().any(|line| line.starts_with(HELM_SOURCE));
        objects[first..].iter_mut().for_each(|object| object.is_from_helm = is_from_helm);
    }
    let mut objects = hooks::mark(objects, warnings);
    for object in &mut objects {
        crd::convert(object, warnings).with_context(|| object.origin.clone())?;
    }
    Ok(objects)
}

/// Whether it is what some versions of Helm print ahead of the manifests of a chart from a registry.
fn is_pull_report(document: &Value) -> bool {
    document["Pulled"].is_string() && document["Digest"].is_string() && document["kind"].is_null()
}

fn flatten(mut value: Value, origin: String, objects: &mut Vec<Manifest>) -> Result<()> {
    let item_kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let Some((item_kind, items)) = item_kind.and_then(|kind| Some((kind, value.get_mut("items")?.take())))
    else {
        hooks::name_unnamed(&mut value);
        objects.push(Manifest::new(value, origin)?);
        return Ok(());
    };
    let items: Option<Vec<Value>> =
        serde_json::from_value(items).ok().with_context(|| format!("{origin}: items is not a list"))?;
    for (index, mut item) in items.into_iter().flatten().enumerate() {
        // The items of a typed list may leave their type to it.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            item["kind"] = item_kind.as_str().into();
            item["apiVersion"] = value["apiVersion"].clone();
        }
        flatten(item, format!("{origin}, item {}", index + 1), objects)?;
    }
    Ok(())
}
