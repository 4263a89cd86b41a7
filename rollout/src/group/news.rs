//! What a group is told: changes of its records and objects, and the outcomes of its actions.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};

use super::Group;
use crate::{
    Action, DamagedRecord, Effort, Failure, Live, ObjectAction, ObjectId, ObjectType, Observation, Outcome,
    ProbeJob, Reply, Request, Scope, SecretId, Volumes,
    decide::{deadline::Deadline, deployment::Deployment, revision::Revision},
    desired::{
        dependencies::has_started,
        inventory::Entry,
        meta,
        records::{is_active, is_torn_down},
    },
    observed::{
        cache::{Applied, Verdict},
        contents::Leaving,
    },
};

/// Failed searches, about six seconds' worth, after which one that finds only some kinds will do.
const PRECAUTIONARY_SEARCHES: u32 = 6;

/// News of records.
impl Group {
    /// Whether it holds the phases of this version of its deployment.
    pub fn has_template_of(&self, deployment: &ClusterObjectDeployment) -> bool {
        self.deployment.as_ref().is_some_and(|known| known.has_template_of(deployment))
    }

    /// Whether it holds the phases of this set.
    pub fn has_phases_of(&self, set: &ClusterObjectSet) -> bool {
        let known = self.revisions.get(&set.spec.revision);
        known.is_some_and(|known| known.uid() == meta::uid(&set.metadata) && known.has_phases())
    }

    /// This replica has become the leader.
    pub fn take_lead(&mut self, now: Timestamp) {
        self.cache.doubt_unserved();
        self.cache.objects.values_mut().for_each(|cached| cached.is_inherited = true);
        self.revisions.values_mut().for_each(|revision| revision.deadline = Deadline::new(now));
    }

    pub fn see_deployment(&mut self, object: Option<ClusterObjectDeployment>) {
        self.reshaped = true;
        match (object, &mut self.deployment) {
            (Some(object), Some(known)) => known.update(object),
            (object, _) => self.deployment = object.map(Deployment::new),
        }
    }

    pub fn see_set(&mut self, set: ClusterObjectSet, now: Timestamp) {
        self.reshaped = true;
        let known = self
            .revisions
            .get_mut(&set.spec.revision)
            .filter(|known| known.uid() == meta::uid(&set.metadata));
        let Some(known) = known else {
            let revision = Revision::new(set, &self.settings.api_version, now);
            return drop(self.revisions.insert(revision.set.spec.revision, revision.into()));
        };
        // A teardown takes a kind that is not served as proof that its objects are gone, and a start needs the
        // rights for the kinds that its dependencies have added.
        if (is_active(&known.set) && !is_active(&set)) || (!has_started(&known.set) && has_started(&set)) {
            self.cache.doubt_unserved();
        }
        known.update(set);
    }

    /// Forgets the sets that no longer exist.
    pub fn retain_sets(&mut self, exists: impl Fn(&ClusterObjectSet) -> bool) {
        self.reshaped = true;
        for (_, gone) in self.revisions.extract_if(.., |_, revision| !exists(&revision.set)) {
            self.writes.forget(gone.set.name());
        }
    }

    /// Ends a snapshot of the store, which held the records with these UIDs.
    pub fn see_gap_in_records(&mut self, uids: &HashSet<&str>) {
        self.writes.stop_waiting();
        self.damaged.clear();
        self.deployment.take_if(|deployment| !uids.contains(meta::uid(&deployment.object.metadata)));
        self.retain_sets(|set| uids.contains(meta::uid(&set.metadata)));
    }

    pub fn see_damage(&mut self, record: DamagedRecord) {
        self.reshaped = true;
        self.damaged.push(record);
    }
}

/// News of the cluster.
impl Group {
    pub fn see_object(&mut self, observation: Observation, now: Timestamp) {
        self.track(observation, false, now);
    }

    /// The object was deleted at this order, or is no longer labelled for the group.
    pub fn lose_object(&mut self, id: &ObjectId, order: u64) {
        self.cache.objects.get_mut(id).into_iter().for_each(|cached| cached.lose(order));
    }

    /// Another group asks about an object of a kind that this one did not find.
    pub fn doubt_unserved_kinds(&mut self) {
        self.cache.doubt_unserved();
    }

    /// Another group has written to the object, and the watch may not have told of it yet.
    pub fn doubt_object(&mut self, id: &ObjectId) {
        let cached = self.cache.objects.entry(id.clone()).or_default();
        cached.changes += 1;
        cached.read_after = Some(cached.changes);
    }

    /// The watch of a kind had a gap, after which only these objects were there.
    pub fn see_gap(&mut self, type_: &ObjectType, listed: &HashSet<ObjectId>) {
        self.cache.doubt(type_, listed);
    }

    pub fn lose_kind(&mut self, type_: &ObjectType) {
        self.cache.lose_kind(type_);
    }

    /// `order` is `None` after a gap in the watch.
    pub fn see_secret_change(&mut self, id: &SecretId, order: Option<u64>) {
        self.secrets.notice(id, order);
    }

    /// Remembers a version of an object, with what the probes say of it. `current` says that nothing was
    /// seen since it was asked for.
    fn track(&mut self, observation: Observation, current: bool, now: Timestamp) {
        let live = &observation.live;
        let mut verdicts: Vec<Verdict> = Vec::new();
        let is_groups = self.revisions.values().any(|revision| live.is_controlled_by(revision.uid()));
        for revision in self.revisions.values_mut() {
            let controls = live.is_controlled_by(revision.uid());
            // A late arrival may be of a kind that the group has stopped watching.
            self.reshaped |= controls && !self.cache.kinds.contains_key(&live.type_);
            revision.see(live);
            let relies_on_it =
                controls || live.shared || (is_groups && revision.content.manifest(&live.id).is_some());
            let is_judged = verdicts.iter().any(|verdict| verdict.probes == revision.probes.key);
            if relies_on_it && !is_judged && is_active(&revision.set) && revision.probes.may_select(&live.id)
            {
                let failures = revision
                    .probes
                    .judge(&observation, Effort::Inline)
                    .ok_or_else(|| observation.json.clone());
                verdicts.push(Verdict { probes: revision.probes.key, type_: live.type_.clone(), failures });
            }
        }
        // No plan may ever see a version that fails its probes, if the next one follows closely.
        for revision in self.revisions.values_mut().filter(|each| each.content.manifest(&live.id).is_some()) {
            let fails = |each: &Verdict| {
                each.probes == revision.probes.key && each.failures.as_ref().is_ok_and(|all| !all.is_empty())
            };
            revision.ready_since.take_if(|_| verdicts.iter().any(fails));
        }
        self.cache.objects.entry(live.id.clone()).or_default().see(observation.live, verdicts, current, now);
    }
}

/// Outcomes.
impl Group {
    pub fn finished(&mut self, action: Action, outcome: Outcome, now: Timestamp) {
        self.reshaped |= !matches!(action, Action::Object(_) | Action::Record(_) | Action::Probe(_));
        match action {
            Action::Discover(type_) => self.cache.discovered(&type_, outcome, now),
            Action::FetchSecret { id, .. } => self.secrets.fetched(&id, outcome, now),
            Action::OwnSecret { id, owners, .. } => self.secrets.owned(&id, owners, outcome, now),
            Action::DeleteSecret { id, .. } => self.secrets.owned(&id, Vec::new(), outcome, now),
            Action::FindDependents { owner, .. } => self.dependents_found(&owner, outcome, now),
            Action::FindReleased { revision, .. } => self.released_found(&revision, outcome, now),
            Action::FindVolumes { revision, scope } => self.volumes_found(&revision, scope, outcome, now),
            Action::ReviewRights { uid, needs, .. } => {
                if let Some((_, review)) = self.reviews().find(|(each, _)| *each == uid) {
                    review.answered(needs, outcome, now);
                }
            }
            Action::Probe(job) => self.probed(&job, outcome),
            Action::Record(action) => self.writes.finished(&action, outcome, now),
            Action::Object(ref action @ ObjectAction { workload: Some(ref workload), .. }) => {
                if let Some(revision) = self.revision_mut(action.revision_uid()) {
                    revision.inspections.finished(workload, &action.request, outcome, now);
                }
            }
            Action::Object(action) => {
                self.request_ended(&action, &outcome, now);
                self.object_answered(&action, outcome, now);
            }
        }
    }

    fn revision_mut(&mut self, uid: &str) -> Option<&mut Revision> {
        self.revisions.values_mut().map(Box::as_mut).find(|revision| revision.uid() == uid)
    }

    fn dependents_found(&mut self, owner: &str, outcome: Outcome, now: Timestamp) {
        let Some(Revision { set, teardown, .. }) = self.revision_mut(owner) else { return };
        // A set that is torn down is searched only as a precaution, which a dead API must not prolong.
        let insists = !is_torn_down(set) || teardown.search.failures < PRECAUTIONARY_SEARCHES;
        match outcome {
            Ok(Reply::Dependents(_, Some(failure))) if insists => teardown.search.fail(failure, now),
            Ok(Reply::Dependents(found, _)) => {
                let entries =
                    found.into_iter().map(|live| Entry::undeclared(live.id, live.type_, set.phases().len()));
                teardown.dependents = Some(entries.collect());
            }
            other => teardown.search.fail(other.err().unwrap_or(Failure::Outdated), now),
        }
    }

    fn released_found(&mut self, uid: &str, outcome: Outcome, now: Timestamp) {
        let Some(Revision { set, teardown, volumes, .. }) = self.revision_mut(uid) else { return };
        let insists = teardown.search_for_released.failures < PRECAUTIONARY_SEARCHES;
        match outcome {
            Ok(Reply::Dependents(_, Some(failure))) if insists => {
                teardown.search_for_released.fail(failure, now)
            }
            Ok(Reply::Dependents(found, _)) => {
                let entry = |live: Live| Entry::undeclared(live.id, live.type_, set.phases().len());
                teardown.add_data(found.into_iter().map(entry));
                teardown.has_found_released = true;
                volumes.invalidate();
            }
            other => teardown.search_for_released.fail(other.err().unwrap_or(Failure::Outdated), now),
        }
    }

    fn volumes_found(&mut self, uid: &str, scope: Scope, outcome: Outcome, now: Timestamp) {
        let Some(Revision { volumes: search, .. }) = self.revision_mut(uid) else { return };
        let failure = match outcome {
            Ok(Reply::Volumes(volumes)) => match &volumes.failure {
                Some(why) if search.failures() < PRECAUTIONARY_SEARCHES => Failure::Transient(why.clone()),
                _ => return self.see_volumes(uid, scope, &volumes, now),
            },
            other => other.err().unwrap_or(Failure::Outdated),
        };
        search.finished(scope, Err(failure), now);
    }

    /// Takes the claims and volumes that the revision with this UID has asked for.
    pub(super) fn see_volumes(&mut self, uid: &str, scope: Scope, volumes: &Volumes, now: Timestamp) {
        let objects = self.revisions.values().flat_map(|each| each.objects()).map(|entry| &entry.id);
        let survey = volumes.survey(&self.name, objects.chain(self.cache.objects.keys()).map(|id| &**id));
        let Some(revision) = self.revisions.values_mut().find(|revision| revision.uid() == uid) else {
            return;
        };
        let (mut claims, mut owned) = (Vec::new(), HashMap::new());
        for owner in revision.objects().filter(|_| !is_active(&revision.set)) {
            let entry = |live: &Live| Entry {
                phase: owner.phase,
                ..Entry::undeclared(live.id.clone(), live.type_.clone(), 0)
            };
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
        self.reshaped = true;
    }

    fn probed(&mut self, job: &ProbeJob, outcome: Outcome) {
        self.probing = false;
        let Ok(Reply::Probed(verdicts)) = outcome else { return };
        for (Observation { live, .. }, failures) in job.objects.iter().zip(verdicts) {
            if let Some((cached, failures)) = self.cache.objects.get_mut(&live.id).zip(failures) {
                cached.see_verdict(job.probes.key, live, failures);
            }
        }
    }

    /// Tells the revision that asked.
    fn request_ended(&mut self, action: &ObjectAction, outcome: &Outcome, now: Timestamp) {
        let usage = match outcome {
            Ok(Reply::Contents(contents)) => {
                let records = self.records();
                let leaving =
                    self.revisions.values().filter(|it| !is_active(&it.set) && records.is_leaving(&it.set));
                Some(contents.usage(&Leaving {
                    group: &self.name,
                    spares_data: matches!(action.request, Request::Survey { with_owners: true }),
                    revisions: leaving.clone().map(|each| each.uid()).collect(),
                    objects: leaving.flat_map(|each| each.objects()).map(|entry| &*entry.id).collect(),
                }))
            }
            _ => None,
        };
        if matches!(action.request, Request::Disown(_)) {
            self.revisions.values_mut().for_each(|revision| revision.teardown.invalidate_surveys());
        }
        let Some(Revision { set, rights, requests, anchoring, teardown, .. }) =
            self.revision_mut(action.revision_uid())
        else {
            return;
        };
        let requests = if matches!(action.request, Request::Anchor(..)) { anchoring } else { requests };
        requests.finished(action, outcome.as_ref().err().cloned(), now);
        if outcome.as_ref().is_err_and(Failure::is_lack_of_rights) {
            rights.doubt();
        }
        if let Some(usage) = usage {
            let usage = if set.spec.service_account.is_some() { usage.without_names() } else { usage };
            teardown.surveyed(&action.id, usage, now);
        }
        match (&action.request, outcome) {
            (Request::Delete(..), _) => teardown.tried_to_delete(&action.id),
            (Request::Disown(disowning), Ok(_)) => {
                disowning.reason.iter().for_each(|why| teardown.released(&action.id, why))
            }
            _ => {}
        }
    }

    /// Tells the cache.
    fn object_answered(&mut self, action: &ObjectAction, outcome: Outcome, now: Timestamp) {
        let (apply, revision) = (
            if let Request::Apply(apply) = &action.request { Some(apply) } else { None },
            action.revision_uid(),
        );
        if let (
            Ok(Reply::Object(_) | Reply::Unchanged(_) | Reply::Migrating(_) | Reply::Missing),
            Some(cached),
        ) = (&outcome, self.cache.objects.get_mut(&action.id))
        {
            cached.is_inherited = false;
            cached.read_after.take_if(|changes| action.changes >= *changes);
        }
        let (found_no_drift, migrates) =
            (matches!(outcome, Ok(Reply::Unchanged(_))), matches!(outcome, Ok(Reply::Migrating(_))));
        match outcome {
            Ok(
                Reply::Object(observation) | Reply::Unchanged(observation) | Reply::Migrating(observation),
            ) => {
                let cached = self.cache.objects.entry(action.id.clone()).or_default();
                let applier = match &action.request {
                    Request::Apply(_) if !migrates => Some(revision),
                    Request::Disown(disowning) => {
                        disowning.unchanged_in.as_ref().map(|heir| heir.uid.as_str())
                    }
                    _ => None,
                };
                if let Some(by) = applier {
                    let earlier = cached.applied_by(by).filter(|_| !found_no_drift);
                    let repairs = earlier.map_or(0, |applied| applied.repairs_after(now));
                    cached.applied =
                        Some(Applied { by: by.into(), fields: observation.live.fields, at: now, repairs });
                    cached.awaited_by.take_if(|uid| uid == by);
                }
                let current = cached.changes == action.changes;
                self.track(*observation, current, now);
            }
            Ok(Reply::Missing) => {
                let cached = self.cache.objects.entry(action.id.clone()).or_default();
                let awaited_by = cached.awaited_by.as_deref().filter(|_| cached.live.is_some());
                // The cause of the rejection has gone with the object.
                for revision in self.revisions.values_mut().filter(|each| Some(each.uid()) == awaited_by) {
                    revision.requests.settle(&action.id);
                }
                cached.see_missing(cached.changes == action.changes, now);
            }
            Err(Failure::KindGone) => self.cache.lose_kind(&action.resource.type_),
            Err(Failure::Outdated) => {}
            Err(Failure::Rejected(_) | Failure::Immutable(_)) => {
                let Some(cached) = self.cache.objects.get_mut(&action.id) else { return };
                // No watch would tell us that the cause has gone with a change of an unlabelled object.
                cached.stale |= cached.live.as_ref().is_some_and(|live| live.group.is_none());
                let newest = self.revisions.values().rfind(|revision| is_active(&revision.set));
                if let Some(apply) = apply.filter(|_| newest.map(|each| each.uid()) == Some(revision)) {
                    cached.awaited_by = apply.target.is_some().then(|| revision.into());
                }
            }
            Ok(_) | Err(Failure::Transient(_)) if !action.writes() => {}
            Ok(_) | Err(Failure::Conflict | Failure::Transient(_)) => {
                self.cache.objects.entry(action.id.clone()).or_default().stale = true;
            }
        }
    }
}
