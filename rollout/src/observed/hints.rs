//! Facts about the cluster that some health checks need. A group asks for each when it first matters.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    base::{Failure, Outcome, Resource},
    observed::Attempt,
};

/// How the printer columns start that show whether an object is ready.
const READINESS_COLUMNS: [&str; 9] =
    ["available", "health", "phase", "programmed", "ready", "reconciled", "state", "status", "synced"];

/// A question with the answer yes or no.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// Does the CustomResourceDefinition show the readiness of its objects in a printer column?
    ShowsReadiness {
        /// Its name.
        definition: String,
    },
    /// Do the claims of the StorageClass wait for their first consumer?
    BindsLate {
        /// Its name.
        class: String,
    },
}

/// What the hints read of a definition or a class.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HintSource {
    volume_binding_mode: String,
    spec: DefinitionSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DefinitionSpec {
    versions: Vec<DefinedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DefinedVersion {
    additional_printer_columns: Vec<Column>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Column {
    name: String,
    json_path: String,
}

impl Hint {
    pub(crate) fn shows_readiness(resource: &Arc<Resource>) -> Self {
        Self::ShowsReadiness { definition: format!("{}.{}", resource.plural, resource.type_.group) }
    }

    /// The kind and the name of the object that has the answer.
    pub fn source(&self) -> (Resource, &str) {
        match self {
            Self::ShowsReadiness { definition } => {
                (Resource::built_in("apiextensions.k8s.io/v1", "CustomResourceDefinition", false), definition)
            }
            Self::BindsLate { class } => {
                let resource = Resource::built_in("storage.k8s.io/v1", "StorageClass", false);
                (Resource { plural: "storageclasses".into(), ..resource }, class)
            }
        }
    }

    /// The answer, given that object if it exists. A class that is missing may yet come, so that is a failure.
    pub fn answer(&self, source: Option<HintSource>) -> Outcome<bool> {
        let shows_readiness = |Column { name, json_path }: &Column| {
            let is_named_so = READINESS_COLUMNS.iter().any(|start| name.to_lowercase().starts_with(start));
            json_path.starts_with(".status") && (is_named_so || json_path.contains("Ready"))
        };
        match (self, source) {
            (Self::ShowsReadiness { .. }, source) => {
                let versions = source.unwrap_or_default().spec.versions;
                Ok(versions.iter().flat_map(|each| &each.additional_printer_columns).any(shows_readiness))
            }
            (Self::BindsLate { .. }, Some(class)) => Ok(class.volume_binding_mode == "WaitForFirstConsumer"),
            (Self::BindsLate { class }, None) => {
                Err(Failure::Rejected(format!("there is no StorageClass {class}")))
            }
        }
    }
}

/// The hints that one group has asked for.
#[derive(Default)]
pub struct Hints(HashMap<Hint, (Option<bool>, Attempt)>);

impl Hints {
    /// The answer, or why there is none. `None` until the first request has ended.
    pub fn get(&self, hint: &Hint) -> Option<Result<bool, &str>> {
        let (answer, attempt) = self.0.get(hint)?;
        answer.map(Ok).or_else(|| attempt.message().map(Err))
    }

    pub fn attempt(&mut self, hint: &Hint) -> &mut Attempt {
        &mut self.0.entry(hint.clone()).or_default().1
    }

    pub fn finished(&mut self, hint: Hint, outcome: Outcome<bool>, now: Timestamp) {
        let known = self.0.entry(hint).or_default();
        match outcome {
            Ok(answer) => *known = (Some(answer), Attempt::default()),
            Err(failure) => known.1.fail(failure, now),
        }
    }

    /// Has each asked for again. A new revision may bring new definitions and classes.
    pub fn forget(&mut self) {
        self.0.retain(|_, (_, attempt)| attempt.running);
    }
}
