//! What a group makes of its teardowns' searches of the cluster.

use std::collections::HashMap;

use jiff::Timestamp;
use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    base::{Failure, ObjectId, Outcome},
    desired::{inventory::Entry, is_active, is_torn_down},
    observed::{Contents, Found, Leaving, Live, Volumes},
    state::{Group, Revision, Scope},
};

/// Failed searches, about six seconds' worth, after which one that finds only some kinds will do.
const PRECAUTIONARY_SEARCHES: u32 = 6;

impl Group {
    /// Takes the objects that name the revision with this UID as an owner.
    pub fn dependents_found(&mut self, uid: &str, outcome: Outcome<Found>, now: Timestamp) {
        let Some(Revision { set, teardown, .. }) = self.revision_mut(uid) else { return };
        // A set that is torn down is searched only as a precaution, which a dead API must not prolong.
        let insists = !is_torn_down(set) || teardown.search.failures < PRECAUTIONARY_SEARCHES;
        match entries(outcome, insists, set) {
            Ok(entries) => teardown.dependents = Some(entries),
            Err(failure) => teardown.search.fail(failure, now),
        }
    }

    /// Takes the objects that the group has released, for the revision with this UID.
    pub fn released_found(&mut self, uid: &str, outcome: Outcome<Found>, now: Timestamp) {
        let Some(Revision { set, teardown, volumes, .. }) = self.revision_mut(uid) else { return };
        match entries(outcome, teardown.search_for_released.failures < PRECAUTIONARY_SEARCHES, set) {
            Ok(entries) => {
                teardown.add_data(entries.into_iter());
                teardown.has_found_released = true;
                volumes.invalidate();
            }
            Err(failure) => teardown.search_for_released.fail(failure, now),
        }
    }

    /// Takes the claims and volumes that the revision with this UID has asked for.
    pub fn volumes_found(&mut self, uid: &str, scope: Scope, outcome: Outcome<Box<Volumes>>, now: Timestamp) {
        let Some(Revision { volumes: search, .. }) = self.revision_mut(uid) else { return };
        let failure = match outcome {
            Ok(volumes) => match &volumes.failure {
                Some(why) if search.failures() < PRECAUTIONARY_SEARCHES => Failure::Transient(why.clone()),
                _ => return self.see_volumes(uid, scope, &volumes, now),
            },
            Err(failure) => failure,
        };
        search.finished(scope, Err(failure), now);
    }

    /// The same, whether or not all of their owners could be listed.
    pub fn see_volumes(&mut self, uid: &str, scope: Scope, volumes: &Volumes, now: Timestamp) {
        let objects = self.revisions.values().flat_map(|each| each.objects()).map(|entry| &entry.id);
        let survey = volumes.survey(&self.name, objects.chain(self.cache.objects.keys()).map(|id| &**id));
        let Some(revision) = self.revisions.values_mut().find(|revision| revision.uid() == uid) else {
            return;
        };
        let (mut claims, mut owned) = (Vec::new(), HashMap::new());
        for owner in revision.objects().filter(|_| !is_active(&revision.set)) {
            let entry = |live: &Live| Entry::new(live.id.clone(), live.type_.clone(), owner.phase);
            if scope.stateful_sets.contains_key(&owner.id) {
                let named_so =
                    volumes.all().iter().filter(|live| live.id.claim_template_in(&owner.id).is_some());
                claims.extend(named_so.map(entry));
            } else if let Some(live) =
                self.cache.live(&owner.id).filter(|_| scope.custom_resources.contains(&owner.id))
            {
                for claim in volumes.held_only_by(live) {
                    claims.push(entry(claim));
                    owned.insert(claim.id.clone(), owner.id.clone());
                }
            }
        }
        revision.teardown.add_data(claims.iter().cloned());
        revision.teardown.owned_claims = owned;
        revision.volumes.finished(scope, Ok(survey), now);
        // No watch tells of a claim that lacks our label.
        for Entry { id, .. } in claims {
            self.cache.objects.entry(id).and_modify(|cached| cached.stale = true);
        }
        self.needs_refresh = true;
    }

    /// Takes what a Namespace or a definition holds, for the revision with this UID.
    pub fn surveyed(
        &mut self,
        uid: &str,
        id: &ObjectId,
        contents: &Contents,
        spares_data: bool,
        now: Timestamp,
    ) {
        let records = self.records();
        let leaving = self.revisions.values().filter(|it| !is_active(&it.set) && records.is_leaving(&it.set));
        let usage = contents.usage(&Leaving {
            group: &self.name,
            spares_data,
            revisions: leaving.clone().map(|each| each.uid()).collect(),
            objects: leaving.flat_map(|each| each.objects()).map(|entry| &*entry.id).collect(),
        });
        if let Some(Revision { set, teardown, .. }) = self.revision_mut(uid) {
            let usage = if set.spec.service_account.is_some() { usage.without_names() } else { usage };
            teardown.surveyed(id, usage, now);
        }
    }
}

/// What a search has found. For as long as the teardown `insists`, one that may have missed something has failed.
fn entries(outcome: Outcome<Found>, insists: bool, set: &ClusterObjectSet) -> Result<Vec<Entry>, Failure> {
    let Found { objects, gap } = outcome?;
    let entry = |live: Live| Entry::undeclared(live.id, live.type_, set.phases().len());
    gap.filter(|_| insists).map_or_else(|| Ok(objects.into_iter().map(entry).collect()), Err)
}
