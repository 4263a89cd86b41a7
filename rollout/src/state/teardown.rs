//! What one revision's teardown remembers between reconciliations. A restart may lose all of it.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::{progress::RELEASED, v1::ClusterObjectSet};

use crate::{
    base::{Identity, ObjectId},
    desired::inventory::Entry,
    observed::{Attempt, Live, Usage},
};

/// How long a look into a container counts as having been taken at that moment.
const SURVEY_LIFETIME: SignedDuration = SignedDuration::from_secs(5);
/// How soon a look that left a doubt is taken again.
const SURVEY_RETRY: SignedDuration = SignedDuration::from_secs(1);
/// How long a doubt may hold up a teardown. Then the container is released.
const DOUBT_PATIENCE: SignedDuration = SignedDuration::from_secs(15);
/// How long Kubernetes gets to create an aggregated ClusterRole again.
const AGGREGATION_DELAY: SignedDuration = SignedDuration::from_secs(2);

/// What a teardown has asked the cluster, and what it has released.
#[derive(Default)]
pub struct TeardownMemory {
    /// The search for the revision's dependents, which stands in for a missing inventory.
    pub search: Attempt,
    /// What that has found.
    pub dependents: Option<Vec<Entry>>,
    /// The search for what the group has released, if that is to go too.
    pub search_for_released: Attempt,
    pub has_found_released: bool,
    /// What it answers for and does not own: released objects, and the claims of its objects.
    pub data: Vec<Entry>,
    /// Those claims that only a custom resource holds, each with that.
    pub owned_claims: HashMap<ObjectId, ObjectId>,
    surveys: HashMap<ObjectId, Survey>,
    /// When to read each aggregated ClusterRole again.
    second_looks: HashMap<ObjectId, Timestamp>,
    released: HashMap<ObjectId, String>,
}

/// A look into a Namespace or a definition.
pub struct Survey {
    pub usage: Usage,
    at: Timestamp,
    /// When the looks began to leave a doubt.
    doubt_since: Option<Timestamp>,
}

impl Survey {
    pub fn doubt_has_lasted(&self) -> bool {
        self.doubt_since.is_some_and(|since| self.at >= since + DOUBT_PATIENCE)
    }
}

impl TeardownMemory {
    /// The last look into a container, if it is recent enough to go by.
    pub fn survey(&self, id: &Identity, now: Timestamp) -> Option<&Survey> {
        self.surveys.get(id).filter(|survey| {
            let waits = survey.doubt_since.is_some() && !survey.doubt_has_lasted();
            now < survey.at + if waits { SURVEY_RETRY } else { SURVEY_LIFETIME }
        })
    }

    pub fn surveyed(&mut self, id: &ObjectId, usage: Usage, now: Timestamp) {
        let earlier = self.surveys.get(id).and_then(|survey| survey.doubt_since);
        let doubt_since = usage.doubt.as_ref().map(|_| earlier.unwrap_or(now));
        self.surveys.insert(id.clone(), Survey { usage, at: now, doubt_since });
    }

    /// Notes an attempt to delete the object. Another one needs another look.
    pub fn tried_to_delete(&mut self, id: &Identity) {
        self.surveys.remove(id);
        self.second_looks.remove(id);
    }

    /// When to read an aggregated ClusterRole again, once it has been seen to be gone.
    pub fn second_look(&self, id: &Identity) -> Option<Timestamp> {
        self.second_looks.get(id).copied()
    }

    /// Notes that an aggregated ClusterRole is gone, and returns when to read it again.
    pub fn see_role_gone(&mut self, id: &ObjectId, now: Timestamp) -> Timestamp {
        *self.second_looks.entry(id.clone()).or_insert(now + AGGREGATION_DELAY)
    }

    pub fn released(&mut self, id: &ObjectId, reason: &str) {
        self.released.insert(id.clone(), reason.into());
    }

    /// Forgets what the containers hold, since something in them may no longer be about to go.
    pub fn invalidate_surveys(&mut self) {
        self.surveys.retain(|_, survey| survey.doubt_since.is_some());
    }

    /// Adds to what it answers for.
    pub fn add_data(&mut self, entries: impl Iterator<Item = Entry>) {
        let known: HashSet<_> = self.data.iter().map(|entry| entry.id.clone()).collect();
        self.data.extend(entries.filter(|entry| !known.contains(&entry.id)));
    }

    /// Why the revision has released the object, if it has. After a restart its status and the object tell.
    pub fn why_released(&self, live: &Live, set: &ClusterObjectSet) -> Option<String> {
        let reported = || {
            let details = set
                .status
                .phases
                .iter()
                .flat_map(|phase| &phase.object_details)
                .filter(|detail| live.id.is_described_by(detail));
            details
                .flat_map(|detail| &detail.diagnostics)
                .find(|each| each.reason == RELEASED)?
                .messages
                .first()
                .cloned()
        };
        let is_left_by_us = live.controller().is_none()
            && (live.revision == Some(set.spec.revision) || live.release.is_some())
            && live.group.as_ref() == Some(&set.spec.group);
        let noted = || live.release_reason().map(String::from).or_else(reported);
        let after_restart = || is_left_by_us.then(|| noted().unwrap_or_else(|| "the log says why".into()));
        self.released.get(&live.id).cloned().or_else(after_restart)
    }

    pub fn why_dependents_are_unknown(&self) -> String {
        match self.search.message() {
            Some(failure) => format!("its Secrets are lost, and its objects cannot be listed: {failure}"),
            None => "its objects are being looked for".into(),
        }
    }
}
