//! A revision's search for the claims that its objects own: one for all that it is about to delete.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{Failure, Identity, ObjectId, Outcome},
    observed::{Attempt, Live, VolumeSurvey},
};

/// How long a survey counts as having been taken at that moment.
const LIFETIME: SignedDuration = SignedDuration::from_secs(5);
/// The same for a Namespace or a definition, which needs a look inside as well.
const LIFETIME_FOR_CONTAINERS: SignedDuration = SignedDuration::from_secs(60);
/// With more namespaces, one list of the whole cluster is cheaper.
const MOST_NAMESPACES: usize = 10;

/// What one search covers.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The empty name stands for all, and for the volumes.
    namespaces: BTreeSet<String>,
    /// The StatefulSets whose claims are wanted, each with its generation if it had done with changing their owners.
    pub(crate) stateful_sets: HashMap<ObjectId, Option<i64>>,
    /// The custom resources whose claims are wanted.
    pub(crate) custom_resources: HashSet<ObjectId>,
}

impl Scope {
    /// The scope that covers these objects.
    pub fn of<'a>(objects: impl Iterator<Item = &'a Live>) -> Self {
        let mut scope = Self::default();
        objects.for_each(|live| scope.add(&live.id, Some(live)));
        scope
    }

    /// The namespaces to look in. The empty name stands for the whole cluster, and comes alone.
    pub fn namespaces(&self) -> Vec<&str> {
        let is_everywhere = self.namespaces.contains("") || self.namespaces.len() > MOST_NAMESPACES;
        if is_everywhere { vec![""] } else { self.namespaces.iter().map(String::as_str).collect() }
    }

    pub(crate) fn add(&mut self, id: &ObjectId, live: Option<&Live>) {
        if !self.namespaces.contains(&id.namespace) {
            self.namespaces.insert(id.namespace.clone());
        }
        self.custom_resources.extend(id.is_custom().then(|| id.clone()));
        if id.is_stateful_set() {
            let policy = live.and_then(|live| live.claim_policy.as_ref());
            let settled = policy.filter(|policy| !policy.deletes && !policy.is_changing);
            self.stateful_sets.insert(id.clone(), settled.map(|policy| policy.generation));
        }
    }

    fn covers(&self, id: &Identity) -> bool {
        self.namespaces.contains("") || self.namespaces.contains(&id.namespace)
    }
}

/// One revision's searches.
#[derive(Default)]
pub struct VolumeSearch(Option<Box<Search>>);

#[derive(Default)]
struct Search {
    /// It only grows, so that objects never take turns in being covered.
    scope: Scope,

    attempt: Attempt,
    last: Option<(Scope, VolumeSurvey, Timestamp)>,
}

impl VolumeSearch {
    fn last(&self, id: &Identity) -> Option<&(Scope, VolumeSurvey, Timestamp)> {
        self.0.as_ref()?.last.as_ref().filter(|(scope, ..)| scope.covers(id))
    }

    /// The last survey, if it covers the object. However old, it is enough to spare one.
    pub fn survey(&self, id: &Identity) -> Option<&VolumeSurvey> {
        self.last(id).map(|(_, survey, _)| survey)
    }

    /// The last survey, if it is recent enough to delete the object by.
    pub fn recent_survey(&self, id: &Identity, now: Timestamp) -> Option<&VolumeSurvey> {
        let lifetime =
            if id.is_namespace() || id.is_definition() { LIFETIME_FOR_CONTAINERS } else { LIFETIME };
        self.last(id).filter(|(.., at)| now < *at + lifetime).map(|(_, survey, _)| survey)
    }

    /// Whether the claims of a StatefulSet have been listed, at this generation if one is given.
    pub fn has_claims_of(&self, id: &Identity, generation: Option<i64>) -> bool {
        let listed_at = self.last(id).and_then(|(scope, ..)| scope.stateful_sets.get(id));
        listed_at.is_some_and(|listed_at| generation.is_none() || *listed_at == generation)
    }

    /// Has the next search cover an object.
    pub fn cover(&mut self, id: &ObjectId, live: Option<&Live>) {
        self.0.get_or_insert_default().scope.add(id, live);
    }

    /// The scope of the next search, and how the last ones have gone.
    pub fn next(&mut self) -> (&Scope, &mut Attempt) {
        let Search { scope, attempt, .. } = &mut **self.0.get_or_insert_default();
        (scope, attempt)
    }

    /// The last failure worth reporting.
    pub fn fault(&self) -> Option<&Failure> {
        self.0.as_ref()?.attempt.fault.as_ref()
    }

    /// How many searches in a row have failed.
    pub fn failures(&self) -> u32 {
        self.0.as_ref().map_or(0, |search| search.attempt.failures)
    }

    /// Takes the outcome of a search.
    pub fn finished(&mut self, scope: Scope, outcome: Outcome<VolumeSurvey>, now: Timestamp) {
        let search = self.0.get_or_insert_default();
        match outcome {
            Ok(survey) => (search.last, search.attempt) = (Some((scope, survey, now)), Attempt::default()),
            Err(failure) => search.attempt.fail(failure, now),
        }
    }

    /// Forgets the last survey.
    pub fn invalidate(&mut self) {
        self.0.iter_mut().for_each(|search| search.last = None);
    }
}
