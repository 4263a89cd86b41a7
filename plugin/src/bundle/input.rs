//! What a command is given, and the manifests in it.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Allowance, ChartSource, File, Manifest, crd, file::decode, hooks};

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

/// Parses files into the objects to install.
/// Lists are opened, old CRDs converted, and Helm's hooks marked or left out.
pub(crate) fn manifests(
    files: &[File],
    allowance: &mut Allowance,
    warnings: &mut Vec<String>,
) -> Result<Vec<Manifest>> {
    let mut texts = Vec::new();
    for file in files {
        let documents = file.raw_documents(allowance, warnings)?;
        for (origin, json) in &documents {
            allowance.take_manifests(json.as_str()).with_context(|| origin.clone())?;
        }
        texts.push((file, documents));
    }
    let mut objects = Vec::new();
    for (file, documents) in texts {
        let (first, documents) =
            (objects.len(), documents.into_iter().map(decode).collect::<Result<Vec<_>>>()?);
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
