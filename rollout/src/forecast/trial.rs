//! What a dry run proves, given that the rollout's earlier phases have not happened yet.

use std::collections::{HashMap, HashSet};

use objectset_openapi::RawJson;
use serde_json::Value;

use crate::{
    base::{Failure, ObjectId, Outcome, items},
    desired::{Content, Manifest},
    observed::Cache,
    write::{ApplyReply, faults},
};

/// Where an object is tried whose own Namespace is yet to be made.
const STAND_IN_NAMESPACE: &str = "default";
/// How a refusal reads that is the decision of a namespace's quota or policies.
const LOCAL_POLICY: [&str; 2] = [" is forbidden: ", " denied "];

/// The dry run of one object.
pub struct Trial {
    pub outcome: Outcome<ApplyReply>,
    /// It was made in another namespace.
    pub is_stand_in: bool,
}

/// What can be said of a write.
pub enum TrialResult {
    /// It would succeed, and where that is known, turn the one object into the other.
    Accepted(Option<Box<[Value; 2]>>),
    Rejected(String),
    /// It could not be tried, for this reason.
    Unchecked(String),
}

/// What a rollout is going to provide.
pub struct Trials<'a> {
    content: &'a Content,
    cache: &'a Cache,
    trials: &'a HashMap<ObjectId, Trial>,
    namespaces: HashSet<&'a str>,
}

impl<'a> Trials<'a> {
    pub fn of(
        content: &'a Content,
        cache: &'a Cache,
        trials: &'a HashMap<ObjectId, Trial>,
        coming_namespace: Option<&'a str>,
    ) -> Self {
        let new = content.manifests().filter(|each| each.id.is_namespace() && cache.live(&each.id).is_none());
        let namespaces = new.map(|each| &*each.id.name).chain(coming_namespace).collect();
        Self { content, cache, trials, namespaces }
    }

    /// The manifest in a namespace that exists, if its own is yet to be made.
    pub fn stand_in(&self, manifest: &Manifest) -> Option<Manifest> {
        let mut object: Value =
            self.namespaces.get(&*manifest.id.namespace).and_then(|_| manifest.json.decode().ok())?;
        object["metadata"]["namespace"] = STAND_IN_NAMESPACE.into();
        Manifest::parse(RawJson::encode(&object).ok()?).ok()
    }

    /// Judges a write by its dry run. There is none if its kind is not served.
    pub fn judge(&self, manifest: &Manifest) -> TrialResult {
        let says = |message: &str, wordings: &[&str]| wordings.iter().any(|each| message.contains(each));
        let Some(Trial { outcome, is_stand_in }) = self.trials.get(&manifest.id) else {
            let unserved = self.cache.kinds.get(&manifest.type_).and_then(|kind| kind.attempt.message());
            let is_aggregated =
                |each: &Manifest| each.id.kind == "APIService" && each.id.name.ends_with(&*manifest.id.group);
            return self.by_definition(manifest).unwrap_or_else(|| {
                match self.content.manifests().any(is_aggregated) {
                    true => TrialResult::Unchecked("its API is not served yet".into()),
                    false => TrialResult::Rejected(unserved.unwrap_or_default().into()),
                }
            });
        };
        match outcome {
            Ok(ApplyReply::Previewed(objects)) => TrialResult::Accepted(Some(objects.clone())),
            Ok(_) => TrialResult::Accepted(None),
            Err(Failure::Conflict) if *is_stand_in => TrialResult::Accepted(None),
            // The controller has rights of its own, and those of an account are reviewed beforehand.
            Err(failure @ Failure::Rejected(why)) if failure.is_lack_of_rights() => {
                TrialResult::Unchecked(why.clone())
            }
            Err(Failure::Rejected(why)) if *is_stand_in && says(why, &LOCAL_POLICY) => {
                TrialResult::Unchecked("its namespace does not exist yet".into())
            }
            Err(Failure::Rejected(why)) if self.provides_what_is_missed(manifest, why) => {
                TrialResult::Unchecked(why.clone())
            }
            Err(Failure::Rejected(why)) => match self.by_definition(manifest) {
                // The definition may be about to gain what the server misses now.
                Some(TrialResult::Accepted(_)) if self.has_new_schema(manifest) => {
                    TrialResult::Accepted(None)
                }
                _ => TrialResult::Rejected(why.clone()),
            },
            Err(failure) => TrialResult::Unchecked(failure.message().unwrap_or("it keeps changing").into()),
        }
    }

    /// Whether a refusal misses an object that the rollout creates.
    fn provides_what_is_missed(&self, manifest: &Manifest, why: &str) -> bool {
        let is_named = |name: &str| {
            why.contains(&format!("\"{name}\" not found")) || why.contains(&format!(" {name} was found"))
        };
        let mut new = self.content.manifests().filter(|each| self.cache.live(&each.id).is_none());
        new.any(|each| each.id != manifest.id && is_named(&each.id.name))
    }

    fn definition(&self, manifest: &Manifest) -> Option<&'a Manifest> {
        let [_, container] = manifest.id.containers();
        self.content.manifests().find(|each| each.as_container() == Some(container))
    }

    fn has_new_schema(&self, manifest: &Manifest) -> bool {
        self.definition(manifest).is_some_and(|definition| self.trials.contains_key(&definition.id))
    }

    /// Judges an object by the schema of its definition, if the rollout has that.
    fn by_definition(&self, manifest: &Manifest) -> Option<TrialResult> {
        let [definition, object]: [Value; 2] =
            [self.definition(manifest)?.json.decode().ok()?, manifest.json.decode().ok()?];
        let is_it =
            |version: &&Value| version["name"] == *manifest.type_.version && version["served"] == true;
        let faults = match items(&definition["spec"]["versions"]).iter().find(is_it) {
            Some(version) => faults(object, &version["schema"]["openAPIV3Schema"]),
            None => vec![format!("its definition does not serve {}", manifest.type_.api_version())],
        };
        Some(match faults.is_empty() {
            true => TrialResult::Accepted(None),
            false => TrialResult::Rejected(faults.join(", ")),
        })
    }
}
