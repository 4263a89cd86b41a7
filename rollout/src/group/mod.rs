//! A deployment, the revisions that share its name, and all that is known of their objects.

mod declarations;
pub mod forecast;
pub mod leftovers;
mod news;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, GROUP_MAX_LENGTH},
};
use serde_json::json;

use crate::{
    Action, DamagedRecord, GroupName, Live, ObjectId, ObjectType, Plan, ProbeJob, Purpose,
    decide::{
        assessment::Steps,
        deployment::{Deployment, Progress},
        phases::roll_out,
        record_writes::RecordWrites,
        revision::Revision,
        soak::soak,
        step::{Situation, TemplateState},
        teardown::{Farewell, Order, Teardown, keep_secrets_of_claims},
    },
    desired::{
        dependencies::has_started,
        hook::inheriting,
        index::Index,
        meta,
        records::{Records, is_active},
        rollback::is_rollback,
        secrets::Secrets,
    },
    observed::cache::Cache,
    rights::review::{Clearance, Review},
    status::{
        conditions::stored_time,
        report::{Reason, Report},
        text::listed,
    },
};

const NAMED_DEPENDENTS: usize = 10;
/// A revision with more objects gives way to the others.
const BULK_OBJECTS: usize = 2_000;

/// What all groups have in common.
pub struct Settings {
    /// The API group and version of our own kinds.
    pub api_version: String,
    /// Where a reference that names no namespace looks.
    pub secret_namespace: String,
    /// The UID of the Namespace [`ANCHOR`](crate::ANCHOR), which every installed object gets as a second owner.
    pub anchor: Arc<str>,
}

/// One group. Only the [`Index`] tells it of the others.
pub struct Group {
    name: GroupName,
    settings: Arc<Settings>,
    deployment: Option<Deployment>,
    /// Boxed, since a node of the map has room for eleven.
    revisions: BTreeMap<i64, Box<Revision>>,
    /// Its records that cannot be read. With any, the group stands still.
    damaged: Vec<DamagedRecord>,
    writes: RecordWrites,
    secrets: Secrets,
    cache: Cache,
    /// A job of probes is running. One at a time makes the groups take turns.
    probing: bool,
    /// The fingerprint of its records, and since when they have had it.
    last_change: (u64, Timestamp),
    /// Records, kinds or Secrets have changed since the manifests were last resolved.
    pub reshaped: bool,
}

impl Group {
    pub fn new(name: GroupName, settings: Arc<Settings>) -> Self {
        let (deployment, revisions, damaged, writes, secrets, cache) = Default::default();
        Self {
            name,
            settings,
            deployment,
            revisions,
            damaged,
            writes,
            secrets,
            cache,
            probing: false,
            last_change: Default::default(),
            reshaped: false,
        }
    }

    /// Whether it has no records any more.
    pub fn is_empty(&self) -> bool {
        self.deployment.is_none() && self.revisions.is_empty() && !self.is_damaged()
    }

    pub fn is_damaged(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub fn sets(&self) -> impl Iterator<Item = &ClusterObjectSet> {
        self.revisions.values().map(|revision| &*revision.set)
    }

    /// The kinds whose objects the group needs to hear of.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<ObjectType>> {
        self.cache.kinds.keys()
    }

    /// The records as they are known now.
    pub fn records(&self) -> Records {
        Records {
            group: self.name.clone(),
            api_version: self.settings.api_version.as_str().into(),
            anchor: self.settings.anchor.clone(),
            deployment: self.deployment.as_ref().map(|deployment| deployment.object.clone()),
            sets: self.revisions.values().map(|revision| revision.set.clone()).collect(),
        }
    }

    /// Each review of rights, with the UID of its deployment or revision.
    fn reviews(&mut self) -> impl Iterator<Item = (&str, &mut Review)> {
        let template = self
            .deployment
            .iter_mut()
            .filter_map(|each| Some((meta::uid(&each.object.metadata), each.rights.as_deref_mut()?)));
        template
            .chain(self.revisions.values_mut().map(|each| (meta::uid(&each.set.metadata), &mut each.rights)))
    }

    /// The reads that keep a replica ready to lead.
    pub fn plan_standing_by(&mut self, mut plan: Plan) -> Plan {
        self.secrets.plan_reads(&mut plan);
        self.cache.discover_new(&mut plan);
        plan
    }

    /// When its records last changed in a way that matters, given what their `fingerprint` is now.
    pub fn changed_at(&mut self, fingerprint: u64, now: Timestamp) -> Timestamp {
        if self.last_change.0 != fingerprint {
            self.last_change = (fingerprint, now);
        }
        self.last_change.1
    }

    /// The actions that are due. None is asked for again before it is [`finished`](Self::finished).
    pub fn plan(&mut self, index: &Index, changing_hands: &HashMap<ObjectId, usize>, mut plan: Plan) -> Plan {
        let (records, now) = (self.records(), plan.now);
        // Even a damaged group finds out what it declares, since other groups wait to hear that.
        self.secrets.plan_reads(&mut plan);
        self.cache.discover_new(&mut plan);
        self.reviews().for_each(|(uid, review)| review.renew(uid, &mut plan));
        if self.is_damaged() {
            return plan;
        }
        let progress = self
            .deployment
            .as_ref()
            .map(|each| each.plan(&records, &self.secrets, &mut self.writes, &mut plan));
        let template = match progress {
            None | Some(Progress::Revision(_)) => TemplateState::HasRevision,
            Some(Progress::Imminent) => TemplateState::Imminent,
            Some(Progress::Held(..)) => TemplateState::Held,
        };
        self.secrets.plan_owners(&mut plan, &self.name, records.live_deployment(), index);
        for revision in self.revisions.values_mut() {
            revision.recall(&mut self.cache, now);
            plan.is_bulk |= revision.content.inventory.len() > BULK_OBJECTS;
        }

        // Every step is decided on the same facts, before any is taken.
        let situation = Situation {
            records: &records,
            revisions: &self.revisions,
            cache: &self.cache,
            index,
            changing_hands,
            template,
            now,
        };
        let active = self.revisions.values().filter(|revision| is_active(&revision.set));
        let rollouts: Vec<_> = active.map(|revision| Steps::of(revision, &situation)).collect();
        let dependents = index.dependencies.holding_up(&self.name);
        let farewell = Farewell::of(&situation).filter(|_| dependents.is_empty());
        let tears_down = farewell.is_none() && dependents.is_empty();
        let teardowns = if tears_down { self.teardowns(&situation) } else { Vec::new() };

        for (set, steps) in records.active().rev().zip(rollouts.into_iter().rev()) {
            self.advance(set.spec.revision, steps, &records, index, &mut plan);
        }
        if !dependents.is_empty() {
            let names = listed(dependents.into_iter().map(String::from), NAMED_DEPENDENTS, GROUP_MAX_LENGTH);
            let message = format!("Nothing is removed while other groups depend on this one: {names}.");
            for revision in self.revisions.values_mut().filter(|revision| !is_active(&revision.set)) {
                let report = Report::of_wait(&revision.set, Reason::Archiving, message.clone());
                revision.record(report, &records, &mut self.writes, &mut plan);
            }
        }
        if let Some(farewell) = farewell {
            farewell.run(&mut self.revisions, &records, &mut self.cache, &mut self.writes, &mut plan);
        }
        for revision in self.revisions.values_mut().filter(|each| is_active(&each.set) || !tears_down) {
            revision.anchor_objects(&records, &self.cache, &mut plan);
        }
        self.pass_hooks_on(&teardowns, &records, &mut plan);
        let order = Order::of(&teardowns);
        let leaving = self.revisions.values_mut().filter(|revision| !is_active(&revision.set));
        for (revision, teardown) in leaving.zip(teardowns) {
            let report = match teardown.clearance(revision, now) {
                Clearance::Granted => teardown.run(revision, &order, &records, &self.cache, &mut plan),
                Clearance::Rechecking => continue,
                Clearance::Withheld(report) => report,
            };
            revision.record(report, &records, &mut self.writes, &mut plan);
        }
        plan
    }

    /// Has the newest revision note the hooks that older ones leave to it.
    fn pass_hooks_on(&mut self, teardowns: &[Teardown], records: &Records, plan: &mut Plan) {
        let mut hooks = teardowns.iter().flat_map(Teardown::bequests).peekable();
        if let (Some(_), Some(heir)) = (hooks.peek(), records.active().next_back()) {
            let noted = keys::annotation(&heir.metadata, keys::INHERITED_HOOKS).unwrap_or_default();
            let patch =
                json!({"metadata": {"annotations": {keys::INHERITED_HOOKS: inheriting(noted, hooks)}}});
            self.writes.patch(plan, heir, Purpose::RememberHooks, patch);
        }
    }

    /// Moves one active revision on, and reports on it.
    fn advance(
        &mut self,
        number: i64,
        steps: Option<Steps>,
        records: &Records,
        index: &Index,
        plan: &mut Plan,
    ) {
        let Some(revision) = self.revisions.get_mut(&number) else { return };
        let set = revision.set.clone();
        let is_in_charge = records.pause().is_none() && records.successor(&set).is_none();
        // A revision that has completed needs the rights to write only for a repair, which then says so.
        let has_completed = set.status.completed_at.is_some();
        match revision
            .rights
            .clearance(&set, plan.now, |need, right| !has_completed || need.is_for_reading(right))
        {
            _ if revision.content.invalid.is_some() => {}
            Clearance::Granted => {}
            Clearance::Rechecking => return,
            Clearance::Withheld(report) => return revision.record(report, records, &mut self.writes, plan),
        }
        if steps.is_some() && !has_started(&set) {
            let unmet = index.dependencies.unmet(&self.name, &set.spec.depends_on);
            if unmet.is_none() && is_in_charge {
                let note = json!({"metadata": {"annotations": {keys::STARTED: stored_time(plan.now)}}});
                self.writes.patch(plan, &set, Purpose::RememberStart, note);
            }
            let message = unmet.map_or("Its dependencies are Ready.".into(), |unmet| unmet.message);
            let report = Report::of_wait(&set, Reason::WaitingForDependencies, message);
            return revision.record(report, records, &mut self.writes, plan);
        }
        if steps.as_ref().is_some_and(|steps| steps.may_write)
            && let Some(report) = revision.settle_occasion(records, &self.cache, &mut self.writes, plan)
        {
            return revision.record(report, records, &mut self.writes, plan);
        }
        let (mut report, unprobed) = roll_out(revision, steps, records, &mut self.cache, plan);
        soak(revision, &mut report, unprobed.len(), &self.cache, plan);
        if is_rollback(&set) && is_in_charge && !has_completed {
            revision.inspections.delete_stuck_pods(&self.name, index, plan);
        }
        if !report.working {
            revision.inspections.sweep();
            report.applied_digest = revision.applied_digest(&self.cache);
        }
        if !unprobed.is_empty() && !std::mem::replace(&mut self.probing, true) {
            plan.actions.push(Action::Probe(ProbeJob::new(revision.probes.clone(), unprobed)));
        }
        revision.record(report, records, &mut self.writes, plan);
    }

    /// One for each revision that is not active, oldest first.
    fn teardowns(&self, situation: &Situation) -> Vec<Teardown> {
        let is_inactive = |uid: &str| situation.records.member(uid).is_some_and(|set| !is_active(set));
        let lives = self.cache.objects.values().filter_map(|cached| cached.live.as_ref());
        let mut leftovers: Vec<&Live> =
            lives.filter(|live| live.controller().is_some_and(|owner| is_inactive(&owner.uid))).collect();
        leftovers.sort_by_key(|live| &live.id);
        let leaving = self.revisions.iter().filter(|(_, revision)| !is_active(&revision.set));
        let teardowns = leaving.map(|(number, revision)| {
            let controlled: Vec<_> =
                leftovers.iter().copied().filter(|live| live.is_controlled_by(revision.uid())).collect();
            Teardown::of(
                revision,
                &controlled,
                self.revisions.range(number + 1..).map(|(_, newer)| &**newer),
                situation,
            )
        });
        let mut teardowns: Vec<_> = teardowns.collect();
        keep_secrets_of_claims(&mut teardowns, situation);
        teardowns
    }
}
