//! What a template would do to the cluster.

use std::collections::BTreeMap;

use objectset_openapi::{
    limits,
    v1::{ObservedPhase, PlannedObject},
};
use ring::digest::{Context, SHA256};

use crate::{
    base::bounded,
    forecast::{Change, Verb},
    state::Outline,
};

/// The order of an outline's objects: first what cannot be taken back.
const ORDER: [Verb; 6] =
    [Verb::Delete, Verb::Replace, Verb::Collide, Verb::Rejected, Verb::Release, Verb::Adopt];
/// The most characters in a part of an object's identity.
const NAME_CHARS: usize = 253;

/// What would happen.
#[derive(Default)]
pub struct Preview {
    /// The number of the revision that would be made, if one would.
    pub revision: Option<i64>,
    /// The objects that would be touched or that stand in the way, in the order of the rollout.
    pub changes: Vec<Change>,
    /// What would keep the whole revision from rolling out.
    pub obstacles: Vec<String>,
    /// What it would wait for first.
    pub delay: Option<String>,
    /// The digests of the template's phases, once its manifests are known.
    pub(crate) content: Vec<ObservedPhase>,
}

impl Preview {
    /// What an approver is shown and approves, or why the actions are not known.
    pub fn outline(&self) -> Result<Outline, String> {
        if !self.obstacles.is_empty() || self.content.is_empty() {
            return Err(self.obstacles.first().map_or("its manifests are not known", String::as_str).into());
        }
        let mut changes = Vec::from_iter(&self.changes);
        changes.sort_by_key(|Change { verb, id, .. }| {
            (ORDER.iter().position(|each| each == verb).unwrap_or(ORDER.len()), *verb, id)
        });
        let (mut digest, mut counts) = (Context::new(&SHA256), BTreeMap::new());
        self.content.iter().for_each(|phase| digest.update(phase.digest.as_bytes()));
        for Change { verb, id, loses_data, .. } in &changes {
            let action =
                serde_json::json!([verb.name(), *id.group, id.kind, id.namespace, id.name, loses_data]);
            digest.update(action.to_string().as_bytes());
            *counts.entry(verb.name().into()).or_default() += 1;
        }
        let object = |Change { verb, id, .. }: &Change| {
            let [group, kind, namespace, name] =
                [&*id.group, &id.kind, &id.namespace, &id.name].map(|text| bounded(text, NAME_CHARS));
            PlannedObject { action: verb.name().into(), group, kind, namespace, name }
        };
        Ok(Outline {
            digest: digest.finish().as_ref().into(),
            content: self.content.clone(),
            counts,
            objects: changes.into_iter().take(limits::PLANNED_OBJECTS).map(object).collect(),
        })
    }
}
