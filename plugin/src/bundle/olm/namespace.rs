//! Which namespace an operator goes into, and whether the revision owns it.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, bail, ensure};
use objectset_openapi::v1::Template;
use serde::Deserialize;
use serde_json::json;

use super::csv::Csv;
use crate::bundle::{Manifest, is_dns_label};

const SUGGESTED: &str = "operatorframework.io/suggested-namespace";
const SUGGESTED_TEMPLATE: &str = "operatorframework.io/suggested-namespace-template";
/// Annotations of the template, by which later applies know what the first one chose.
const MANAGED: &str = "olm.operatorframework.io/managed-namespace";
const GIVEN: &str = "olm.operatorframework.io/given-namespace";

/// The namespace that an operator is installed into, and whether the revision owns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The Namespace is part of the revision.
    Managed(String),
    /// The user named a Namespace that exists.
    Given(String),
}

impl Placement {
    /// Reads the placement that an earlier `apply` recorded in the template's annotations.
    pub(crate) fn of(template: &Template) -> Option<Self> {
        let recorded = |key| template.metadata.annotations.get(key).cloned();
        recorded(MANAGED).map(Self::Managed).or_else(|| recorded(GIVEN).map(Self::Given))
    }

    /// The key and value of the annotation that records this placement.
    pub(in crate::bundle) fn annotation(&self) -> (String, String) {
        (if self.managed().is_some() { MANAGED } else { GIVEN }.into(), self.name().into())
    }

    /// The namespace's name, if the revision owns it.
    pub(in crate::bundle) fn managed(&self) -> Option<&str> {
        matches!(self, Self::Managed(_)).then(|| self.name())
    }

    /// The namespace's name.
    pub(crate) fn name(&self) -> &str {
        let (Self::Managed(name) | Self::Given(name)) = self;
        name
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Managed(name) => write!(formatter, "the managed namespace {name}; apply it without -n"),
            Self::Given(name) => write!(formatter, "the given namespace {name}; apply it with -n {name}"),
        }
    }
}

#[derive(Default, Deserialize)]
struct Suggestion {
    #[serde(default)]
    metadata: SuggestedMetadata,
}

#[derive(Default, Deserialize)]
struct SuggestedMetadata {
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

/// Chooses the operator's namespace: the `given` one, or else the `earlier` one, or else the one that the
/// bundle suggests. Fails if `given` contradicts `earlier`. Also returns the Namespace object, if the
/// revision is to own it.
pub(super) fn place(
    csv: &Csv,
    package: &str,
    given: Option<&str>,
    earlier: Option<&Placement>,
    warnings: &mut Vec<String>,
) -> Result<(Placement, Option<Manifest>)> {
    let placement = given.map(|name| Placement::Given(name.into()));
    if let Some(earlier) = earlier
        && placement.as_ref().map_or(earlier.managed().is_none(), |placement| placement != earlier)
    {
        bail!("the namespace cannot change: the operator was installed into {earlier}");
    }
    if let Some(placement) = placement {
        return Ok((placement, None));
    }

    let annotation = |key| csv.annotations.get(key).filter(|value| !value.is_empty());
    let template =
        annotation(SUGGESTED_TEMPLATE).map(|json| serde_json::from_str::<Suggestion>(json)).transpose();
    let template = template.with_context(|| format!("the annotation {SUGGESTED_TEMPLATE} is malformed"))?;
    let SuggestedMetadata { name, labels, annotations } = template.unwrap_or_default().metadata;
    let suggested = name.filter(|name| !name.is_empty()).or_else(|| annotation(SUGGESTED).cloned());
    let suggested = suggested.unwrap_or_else(|| format!("{package}-system"));
    let name = earlier.map_or(suggested.as_str(), Placement::name);
    ensure!(
        is_dns_label(name),
        "{name:?} is not a valid namespace name; choose an existing namespace with -n"
    );
    if name != suggested {
        warnings
            .push(format!("the bundle now suggests the namespace {suggested}; the operator stays in {name}"));
    }
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    Ok((Placement::Managed(name.into()), Some(Manifest::new(namespace, csv.origin.clone())?)))
}
