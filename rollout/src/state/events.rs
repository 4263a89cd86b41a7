//! What a group is told of changes to its records and objects.

use std::collections::HashSet;

use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};
use serde_json::Value;

use crate::{
    base::ObjectId,
    desired::{DamagedRecord, has_started, is_active, meta},
    observed::{Effort, Observation, ProbeVerdict},
    state::{DeadlineClock, Deployment, Group, Revision},
};

/// Events of records.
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
        self.cache.invalidate_unserved();
        self.cache.objects.values_mut().for_each(|cached| cached.is_inherited = true);
        self.revisions.values_mut().for_each(|revision| revision.deadline = DeadlineClock::new(now));
    }

    pub fn see_deployment(&mut self, object: Option<ClusterObjectDeployment>) {
        self.needs_refresh = true;
        match (object, &mut self.deployment) {
            (Some(object), Some(known)) => known.update(object),
            (object, _) => self.deployment = object.map(Deployment::new),
        }
    }

    pub fn see_set(&mut self, set: ClusterObjectSet, now: Timestamp) {
        self.needs_refresh = true;
        let known = self.revisions.get_mut(&set.spec.revision);
        let Some(known) = known.filter(|known| known.uid() == meta::uid(&set.metadata)) else {
            self.cache.hints.forget();
            let revision = Revision::new(set, &self.settings.api_version, now);
            return drop(self.revisions.insert(revision.set.spec.revision, revision.into()));
        };
        // A teardown takes a kind that is not served as proof that its objects are gone, and a start needs the
        // rights for the kinds that its dependencies have added.
        if (is_active(&known.set) && !is_active(&set)) || (!has_started(&known.set) && has_started(&set)) {
            self.cache.invalidate_unserved();
        }
        known.update(set);
    }

    /// Forgets the sets that no longer exist.
    pub fn retain_sets(&mut self, exists: impl Fn(&ClusterObjectSet) -> bool) {
        self.needs_refresh = true;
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
        self.needs_refresh = true;
        self.damaged.push(record);
    }
}

/// Events of the cluster.
impl Group {
    /// The object was deleted at this order, or is no longer labelled for the group.
    pub fn lose_object(&mut self, id: &ObjectId, order: u64) {
        self.cache.objects.get_mut(id).into_iter().for_each(|cached| cached.lose(order));
    }

    /// Another group has written to the object, and the watch may not have told of it yet.
    pub fn invalidate_object(&mut self, id: &ObjectId) {
        let cached = self.cache.objects.entry(id.clone()).or_default();
        cached.changes += 1;
        cached.read_after = Some(cached.changes);
    }

    /// A hand-over changes an annotation, which raises a Deployment's generation. If that is all by which its status
    /// lags, gives the Deployment as it will be once Kubernetes has noticed. It is no less ready meanwhile.
    fn without_lag_of_hand_over(&self, Observation { live, json }: &Observation) -> Option<Observation> {
        let may_lag = live.id.is("apps", "Deployment") && live.is_unhealthy();
        let earlier = self.cache.objects.get(&live.id).filter(|it| may_lag && it.is_well())?.live.as_ref()?;
        let [from, to] = [earlier, live].map(|each| self.revisions.get(&each.revision?));
        let is_handed_over = from.zip(to).is_some_and(|(from, to)| {
            !is_active(&from.set) && is_active(&to.set) && to.declares_same(from, &live.id)
        });
        if !is_handed_over && earlier.version != live.version {
            return None;
        }
        let mut object: Value = serde_json::from_str(json).ok()?;
        let generation = object["metadata"]["generation"].as_i64()?;
        *object.pointer_mut("/status/observedGeneration").filter(|seen| **seen == generation - 1)? =
            generation.into();
        Observation::parse(&live.type_, object.to_string().into()).ok()
    }

    /// Remembers a version of an object, with what the probes say of it. `current` says that nothing was
    /// seen since it was asked for.
    pub fn track(&mut self, observation: Observation, current: bool, now: Timestamp) {
        let observation = self.without_lag_of_hand_over(&observation).unwrap_or(observation);
        let live = &observation.live;
        let mut verdicts: Vec<ProbeVerdict> = Vec::new();
        let is_groups = self.revisions.values().any(|revision| live.is_controlled_by(revision.uid()));
        for revision in self.revisions.values_mut() {
            let controls = live.is_controlled_by(revision.uid());
            // A late arrival may be of a kind that the group has stopped watching.
            self.needs_refresh |= controls && !self.cache.kinds.contains_key(&live.type_);
            revision.see(live);
            let relies_on_it =
                controls || live.shared || (is_groups && revision.content.manifest(&live.id).is_some());
            let probes = &revision.probes;
            let is_judged = verdicts.iter().any(|verdict| verdict.probes == probes.key);
            if relies_on_it && !is_judged && is_active(&revision.set) && probes.may_select(&live.id) {
                let failures =
                    probes.judge(&observation, Effort::Inline).ok_or_else(|| observation.json.clone());
                let (type_, replaces_health_check) =
                    (live.type_.clone(), probes.replace_health_check(&observation));
                verdicts.push(ProbeVerdict { probes: probes.key, type_, replaces_health_check, failures });
            }
        }
        let was_well = self.cache.objects.get(&live.id).is_some_and(|cached| cached.is_well());
        for revision in self.revisions.values_mut() {
            let verdict = verdicts.iter().find(|each| each.probes == revision.probes.key);
            revision.see_health(live, verdict, was_well);
        }
        self.cache.objects.entry(live.id.clone()).or_default().see(observation.live, verdicts, current, now);
    }
}
