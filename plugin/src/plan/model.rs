//! A plan, in the shape of `-o json`.

use anyhow::Result;
use objectset_openapi::v1;
use objectset_rollout::{Change, ObjectId, Verb};
use serde::{Serialize, Serializer};

use crate::{bundle, choices::ChangedSetting};

/// What would happen.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub(super) name: String,
    /// The revision that would be made.
    pub(super) revision: Option<i64>,
    /// Whether the deployment itself would be written.
    pub(super) changes_deployment: bool,
    pub(super) settings: Vec<ChangedSetting>,
    pub(super) objects: Vec<Object>,
    /// What would hold up all of it.
    pub(super) obstacles: Vec<String>,
    /// What it would wait for first.
    pub(super) waits_for: Option<String>,
    /// Its ID, if it awaits approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
    /// The controller's plan with that ID, if it has other actions.
    #[serde(rename = "controllerPlan", skip_serializing_if = "Option::is_none")]
    pub(super) differing: Option<v1::Plan>,
    /// It is of the stored template, and not of some input.
    #[serde(skip)]
    pub(super) is_stored: bool,
}

/// What would be done with one object.
#[derive(Serialize)]
pub(super) struct Object {
    #[serde(serialize_with = "verb_name")]
    pub(super) action: Verb,
    pub(super) group: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) note: Option<String>,
    /// Its pods would be replaced.
    pub(super) restarts: bool,
    pub(super) diff: Option<String>,
    #[serde(skip)]
    pub(super) id: ObjectId,
    #[serde(skip)]
    pub(super) loses_data: bool,
}

fn verb_name<S: Serializer>(verb: &Verb, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(verb.name())
}

impl Object {
    pub(super) fn of(Change { id, verb, note, contents, restarts, loses_data }: Change) -> Result<Self> {
        let diff = contents
            .map(|contents| bundle::unified(contents.each_ref().map(Some), id.is_secret()))
            .transpose()?;
        let [group, kind, namespace, name] =
            [&*id.group, &*id.kind, &*id.namespace, &*id.name].map(String::from);
        Ok(Self { action: verb, group, kind, namespace, name, note, restarts, diff, id, loses_data })
    }
}

impl Plan {
    pub(super) fn has_changes(&self) -> bool {
        self.changes_deployment || self.revision.is_some() || !self.objects.is_empty()
    }

    /// All that would keep the rollout from its end.
    pub(super) fn hindrances(&self) -> impl Iterator<Item = String> {
        let stuck = self.objects.iter().filter(|object| object.action.is_stuck());
        let stuck =
            stuck.map(|object| format!("{}: {}", object.id, object.note.as_deref().unwrap_or_default()));
        self.obstacles.iter().cloned().chain(stuck)
    }
}
