//! One revision: what it remembers between plans, and the writes to its own record.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::{
    keys, limits,
    v1::{ClusterObjectSet, Condition, LifecycleState, Phase, SetStatus},
};
use serde_json::json;

use crate::{
    Account, Failure, Identity, Live, ObjectType, Purpose, RecordWrite, Transition,
    decide::{
        deadline::Deadline, inspections::Inspections, plan::Plan, recall::Recall,
        record_writes::RecordWrites, requests::Requests, teardown::TeardownMemory,
        volume_search::VolumeSearch,
    },
    desired::{
        content::{Content, Sources, Stored},
        inventory::{self, Entry},
        meta::{self, has_finalizer, is_deleting},
        records::{
            Records, has_references, is_active, is_dormant, is_orphaning, is_torn_down, ready, reports,
        },
    },
    observed::{cache::Cache, probe::Probes, volumes::OwnedVolumes},
    rights::review::Review,
    status::{
        conditions::{Conditions, stored_time},
        report::{Reason, Report},
    },
};

/// Bytes of a set's annotations that its inventory leaves to the kinds and the completed Jobs.
const SPARE_ANNOTATION_BYTES: usize = 16 << 10;
/// The least time between two status writes that keep the reason.
const PROGRESS_INTERVAL: SignedDuration = SignedDuration::from_millis(500);
/// How long a verdict such as Ready stands while requests are in flight that will probably confirm it.
const VERDICT_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

static NO_PROBES: LazyLock<Arc<Probes>> = LazyLock::new(|| Probes::new(&[]).into());

/// A set, and what the controller has learnt about it.
pub struct Revision {
    /// With digests for its inline manifests or, while it is dormant, with one empty phase.
    pub set: Arc<ClusterObjectSet>,
    pub content: Content,
    pub probes: Arc<Probes>,
    pub rights: Review,
    pub requests: Requests,
    /// The patches that add an anchor. They back off alone, so that a failure delays no repair.
    pub anchoring: Requests,
    pub volumes: VolumeSearch,
    pub inspections: Inspections,
    /// Since when all its objects have been ready, while it soaks.
    pub ready_since: Option<Timestamp>,
    pub deadline: Deadline,
    pub teardown: TeardownMemory,
    /// It is being deleted with the policy Orphan. Once seen, that is never forgotten.
    pub orphaning: bool,
    pub recall: Recall,
    /// The Jobs that it saw complete, as `namespace/name`, and the Pods among its hooks, with `pod:` ahead.
    completed_jobs: BTreeSet<String>,
    /// The objects that it is replacing or is about to, by their digests.
    pub replacing: BTreeSet<String>,
    /// What its annotation `inventory` should be, once its references are resolved and pinned.
    inventory_note: Option<String>,
    reported_at: Timestamp,
    working_since: Option<Timestamp>,
}

/// What a revision knows.
impl Revision {
    pub fn new(mut set: ClusterObjectSet, api_version: &str, now: Timestamp) -> Self {
        let phases = std::mem::take(&mut set.spec.phases);
        let (account, subject) = (Account::of_set(&set), Arc::new(meta::as_subject(&set, api_version)));
        let mut revision = Self {
            content: Content::default(),
            probes: Arc::new(Probes::new(&set.spec.progression_probes)),
            requests: Requests::new(subject.clone(), account.clone()),
            anchoring: Requests::new(subject.clone(), account.clone()),
            volumes: VolumeSearch::default(),
            inspections: Inspections::new(subject, account.clone()),
            rights: Review::new(account),
            ready_since: None,
            deadline: Deadline::new(now),
            teardown: TeardownMemory::default(),
            orphaning: false,
            completed_jobs: BTreeSet::new(),
            replacing: BTreeSet::new(),
            inventory_note: None,
            reported_at: now,
            working_since: None,
            recall: Recall::default(),
            set: set.clone().into(),
        };
        set.spec.phases = phases;
        revision.update(set);
        revision
    }

    /// Takes a newer version of the same set. It may lack its phases if they are known, or if it is dormant.
    pub fn update(&mut self, mut set: ClusterObjectSet) {
        if is_dormant(&set) {
            self.probes = NO_PROBES.clone();
        } else if is_dormant(&self.set) || set.spec.progression_probes != self.set.spec.progression_probes {
            self.probes = Arc::new(Probes::new(&set.spec.progression_probes));
        }
        if (is_active(&self.set) && !is_active(&set)) || (is_dormant(&set) && !is_dormant(&self.set)) {
            self.requests.forget_failures();
        }
        self.orphaning |= is_orphaning(&set);
        self.completed_jobs.extend(recorded(&set, keys::COMPLETED_JOBS).map(String::from));
        let has_phases = self.has_phases();
        let mut phases = std::mem::take(&mut Arc::make_mut(&mut self.set).spec.phases);
        let mut given = std::mem::take(&mut set.spec.phases);
        if is_dormant(&set) {
            // The phase is for a stray object, which it may yet come to own.
            (phases, self.content) = (vec![Phase::new("", Vec::new())], Content::default());
            set.status.phases.clear();
            (self.teardown.dependents, self.teardown.data, self.volumes) = Default::default();
        } else if !has_phases {
            self.content = Content::take_from(&mut given);
            self.requests.widen_for(given.iter().map(|phase| phase.objects.len()).sum());
            phases = given.clone();
        }
        // A clone has none of the spare capacity that decoding leaves, which would be much of its size.
        let mut set = set.clone();
        set.spec.phases = phases;
        self.set = set.into();
    }

    /// Whether it knows the set's phases.
    pub fn has_phases(&self) -> bool {
        !self.set.phases().is_empty() && !is_dormant(&self.set)
    }

    /// Resolves its manifests or, once it is torn down, forgets them.
    pub fn resolve(&mut self, sources: &Sources) {
        let (set, pinned) = (&self.set, &self.set.status.observed_phases);
        if is_torn_down(set) {
            self.inventory_note = None;
            return self.content.rest(set.phases());
        }
        let [inventory, inherited_hooks] =
            [keys::INVENTORY, keys::INHERITED_HOOKS].map(|key| keys::annotation(&set.metadata, key));
        let stored = Stored { pinned, inventory, inherited_hooks };
        self.content.resolve(set.phases(), &stored, sources);
        if self.inventory_note.is_none() && !pinned.is_empty() && !self.content.referenced.is_empty() {
            self.inventory_note = Some(inventory::encode(&self.content.referenced, pinned));
        }
    }

    pub fn uid(&self) -> &str {
        meta::uid(&self.set.metadata)
    }

    /// The objects that it is known to declare, to own, or to answer for in its teardown.
    pub fn objects(&self) -> impl Iterator<Item = &Entry> {
        let TeardownMemory { dependents, data, .. } = &self.teardown;
        self.content.inventory.iter().chain(dependents.iter().flatten()).chain(data)
    }

    /// As much of what the server has found as the revision's status may tell.
    pub fn visible(&self, volumes: OwnedVolumes) -> OwnedVolumes {
        if self.set.spec.service_account.is_some() { volumes.without_names() } else { volumes }
    }

    /// Whether it controls the object, and the object has its content. One that was handed to it has not.
    pub fn has_marked(&self, live: &Live) -> bool {
        live.revision == Some(self.set.spec.revision) && live.is_controlled_by(self.uid())
    }

    /// Whether applying the object's manifest would do just what `other` has done, and as the same account.
    pub fn declares_same(&self, other: &Self, id: &Identity) -> bool {
        self.content.declares_same(&other.content, id) && self.rights.account() == other.rights.account()
    }

    /// Whether the object is a Job that has completed for this revision.
    pub fn has_run(&self, id: &Identity) -> bool {
        id.runs_once() && self.completed_jobs.contains(&run_key(id))
    }

    /// Whether a later leader will know that too.
    pub fn has_noted_run(&self, id: &Identity) -> bool {
        let key = run_key(id);
        recorded(&self.set, keys::COMPLETED_JOBS).any(|each| each == key)
    }

    /// Whether its annotation says that it is replacing the object.
    pub fn is_replacing(&self, id: &Identity) -> bool {
        keys::annotation(&self.set.metadata, keys::REPLACING).is_some_and(|note| note.contains(&id.digest()))
    }

    /// Whether it has written the object, now or before a restart.
    pub fn has_applied(&self, id: &Identity, cache: &Cache) -> bool {
        let cached = cache.objects.get(id);
        cached.is_some_and(|cached| cached.applied_by(self.uid()).is_some())
            || cache.live(id).is_some_and(|live| self.has_marked(live))
            || self.has_run(id)
            || self.is_replacing(id)
    }

    /// Notes a Job that has completed with this revision's content.
    pub fn see(&mut self, live: &Live) {
        if self.has_marked(live) {
            self.count_run(live);
        }
    }

    /// Notes a Job that has completed, and whose content is known to be this revision's.
    pub fn count_run(&mut self, live: &Live) {
        let is_hook = || self.content.manifest(&live.id).is_some_and(|manifest| manifest.hook.is_some());
        if live.complete && (live.id.is_job() || is_hook()) {
            self.completed_jobs.insert(run_key(&live.id));
        }
    }

    /// Whether a teardown is sure to find an object that it is given now: its finalizer and its inventory
    /// are stored.
    pub fn can_own_objects(&self) -> bool {
        let is_noted = match self.inventory_note {
            Some(_) => self.due_inventory_note().is_none(),
            None => {
                !has_references(&self.set)
                    || (self.content.inventory_is_complete && self.content.referenced.is_empty())
            }
        };
        is_noted && has_finalizer(&self.set.metadata, keys::TEARDOWN)
    }

    /// The annotation `inventory`, if it is not stored yet. One that has no room never is, and a teardown
    /// then looks for the revision's dependents in the cluster.
    fn due_inventory_note(&self) -> Option<&str> {
        let note = self.inventory_note.as_deref()?;
        let others = self.set.metadata.annotations.iter().flatten();
        let others = others.filter(|(key, _)| ![keys::INVENTORY, keys::LAST_APPLIED].contains(&key.as_str()));
        let taken: usize = others.map(|(key, value)| key.len() + value.len()).sum();
        let fits = taken + note.len() + SPARE_ANNOTATION_BYTES <= limits::ANNOTATION_BYTES;
        (fits && keys::annotation(&self.set.metadata, keys::INVENTORY) != Some(note)).then_some(note)
    }

    /// Whether its teardown must search the cluster, since it may own objects that no inventory names. The
    /// first release stored none, and could end a teardown too early.
    pub fn must_look_for_dependents(&self) -> bool {
        let set = &*self.set;
        let lacks_inventory = match is_torn_down(set) {
            true => is_deleting(&set.metadata) && keys::annotation(&set.metadata, keys::INVENTORY).is_none(),
            false => !self.content.inventory_is_complete,
        };
        lacks_inventory
            && self.teardown.dependents.is_none()
            && !set.status.observed_phases.is_empty()
            && has_references(set)
    }

    /// The kinds of its referenced manifests, by its annotation.
    pub fn noted_kinds(&self) -> Vec<Arc<ObjectType>> {
        let names = recorded(&self.set, keys::KINDS).filter_map(|name| name.rsplit_once('/'));
        names.map(|(api_version, kind)| Arc::new(ObjectType::new(api_version, kind))).collect()
    }
}

/// What a revision writes to its own record.
impl Revision {
    /// Writes whatever is due to the set itself.
    pub fn record(
        &mut self,
        mut report: Report,
        records: &Records,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) {
        let set = self.set.clone();
        let (deleting, held) = (is_deleting(&set.metadata), has_finalizer(&set.metadata, keys::TEARDOWN));
        let done = report.reason == Reason::Archived;
        if (deleting && held && done) || (!deleting && !held && !done) {
            let others = set
                .metadata
                .finalizers
                .iter()
                .flatten()
                .map(String::as_str)
                .filter(|each| *each != keys::TEARDOWN);
            let finalizers: Vec<_> = others.chain((!held).then_some(keys::TEARDOWN)).collect();
            writes.patch(plan, &set, Purpose::Finalizer, json!({"metadata": {"finalizers": finalizers}}));
        }
        if is_torn_down(&set)
            && ready(&set).is_some_and(|ready| ready.observed_generation == set.metadata.generation)
        {
            return;
        }
        if is_active(&set) {
            self.remember(writes, plan);
        }
        let pause = records.pause().filter(|_| !deleting && !done);
        if is_active(&set) && records.is_replaced(&set) && pause.is_none() {
            writes.patch(
                plan,
                &set,
                Purpose::Archive,
                json!({"spec": {"lifecycleState": LifecycleState::Archived}}),
            );
        }
        if let Some(message) = writes.fault(set.name(), Purpose::Finalizer).and_then(Failure::message) {
            report.add_note(&format!("Cannot change the finalizer {}: {message}.", keys::TEARDOWN));
        }
        if let Some(message) = writes.fault(set.name(), Purpose::RememberInventory).and_then(Failure::message)
        {
            report.add_note(&format!("Cannot set the annotation {}: {message}.", keys::INVENTORY));
        }
        pause.inspect(|note| report.add_note(note));
        self.deadline.update(&set, records, writes, plan);
        self.deadline.apply(&set, &mut report, plan);
        if !(deleting && done) {
            self.write_status(&report, records, writes, plan);
        }
    }

    /// Notes on the set what a later leader could not find out again.
    fn remember(&self, writes: &mut RecordWrites, plan: &mut Plan) {
        let set = &*self.set;
        let list = |entries: &BTreeSet<String>| Vec::from_iter(entries.iter().map(String::as_str)).join(",");
        if recorded(set, keys::COMPLETED_JOBS).count() < self.completed_jobs.len() {
            let annotations = json!({keys::COMPLETED_JOBS: list(&self.completed_jobs)});
            writes.patch(plan, set, Purpose::RememberJobs, json!({"metadata": {"annotations": annotations}}));
        }
        let noted: BTreeSet<_> = recorded(set, keys::REPLACING).collect();
        if self.replacing.iter().any(|digest| !noted.contains(&**digest)) {
            let patch = json!({"metadata": {"annotations": {keys::REPLACING: list(&self.replacing)}}});
            writes.patch(plan, set, Purpose::RememberReplacements, patch);
        }
        let (referenced, note) = (&self.content.referenced, self.due_inventory_note());
        let lacks_kinds = self.inventory_note.is_some() && recorded(set, keys::KINDS).next().is_none();
        if !referenced.is_empty() && (note.is_some() || lacks_kinds) {
            let kind = |Entry { type_, .. }: &Entry| format!("{}/{}", type_.api_version(), type_.kind);
            let mut annotations = json!({keys::KINDS: list(&referenced.iter().map(kind).collect())});
            note.into_iter().for_each(|note| annotations[keys::INVENTORY] = note.into());
            writes.patch(
                plan,
                set,
                Purpose::RememberInventory,
                json!({"metadata": {"annotations": annotations}}),
            );
        }
    }

    fn write_status(
        &mut self,
        report: &Report,
        records: &Records,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) {
        if !self.status_is_due(report, plan) {
            return;
        }
        let (set, status) = (&self.set, self.status(report, plan.now));
        if status == set.status {
            return;
        }
        let waits =
            reports(set, report.reason) && status.observed_generation == set.status.observed_generation;
        if waits
            && status.observed_phases == set.status.observed_phases
            && !plan.reached(self.reported_at + PROGRESS_INTERVAL)
        {
            return;
        }
        let transition = transition(set, report, records, plan.now).map(Box::new);
        let write = || {
            let mut set = Box::new((**set).clone());
            set.status = status;
            RecordWrite::SetStatus(set, transition)
        };
        if writes.write(plan, &set.metadata, Purpose::Status, write) {
            self.reported_at = plan.now;
        }
    }

    /// Holds status back while requests are in flight, so that a restart or a repair makes nothing flap.
    fn status_is_due(&mut self, report: &Report, plan: &mut Plan) -> bool {
        self.working_since = report.working.then(|| self.working_since.unwrap_or(plan.now));
        let set = &self.set;
        let pins = self.is_due_for_pinning() && self.content.is_resolved();
        let overdue = report.reason == Reason::ProgressDeadlineExceeded && !reports(set, report.reason);
        let is_under_way =
            [Reason::WaitingForDependencies, Reason::ObjectsNotReady].iter().any(|each| reports(set, *each));
        let no_verdict = ready(set).is_none() || is_under_way || !is_active(set);
        let patience = if no_verdict { PROGRESS_INTERVAL } else { VERDICT_PATIENCE };
        pins || overdue || self.working_since.is_none_or(|since| plan.reached(since + patience))
    }

    /// Whether its content is to be pinned. That starts the revision, so its account must have its rights.
    fn is_due_for_pinning(&self) -> bool {
        is_active(&self.set) && self.set.status.observed_phases.is_empty() && self.rights.has_passed()
    }

    fn status(&self, report: &Report, now: Timestamp) -> SetStatus {
        let (set, is_ready) = (&self.set, report.reason == Reason::AllObjectsReady);
        let conditions =
            Conditions { previous: &set.status.conditions, generation: set.metadata.generation, now };
        let mut status = set.status.clone();
        if self.is_due_for_pinning() {
            status.observed_phases = self.content.digests.clone();
        }
        status.observed_generation = set.metadata.generation;
        status.completed_at = status.completed_at.or(is_ready.then(|| stored_time(now)));
        status.conditions =
            vec![conditions.make(Condition::READY, is_ready, report.reason.name(), &report.message)];
        status.total_objects = Some(set.spec.phases.iter().map(|phase| phase.objects.len() as i64).sum());
        status.present_objects = report.count(|phase| phase.present);
        status.synced_objects = report.count(|phase| phase.synced);
        status.healthy_objects = report.count(|phase| phase.healthy);
        let counts = status.object_counts.get_or_insert_default();
        counts.total = status.total_objects;
        [counts.present, counts.synced, counts.ready] =
            [0, 1, 2].map(|at| report.count(|phase| phase.owned[at]));
        status.applied_digest =
            report.applied_digest.clone().or(status.applied_digest).filter(|_| is_active(set));
        status.phases = report.phase_statuses(set, now);
        status
    }
}

fn run_key(id: &Identity) -> String {
    if id.is_job() { id.path() } else { format!("pod:{}", id.path()) }
}

/// The items of an annotation that is a comma-separated list.
fn recorded<'a>(set: &'a ClusterObjectSet, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    keys::annotation(&set.metadata, key).into_iter().flat_map(|list| list.split(','))
}

/// A change of reason, other than the start of the rollout.
fn transition(
    set: &ClusterObjectSet,
    report: &Report,
    records: &Records,
    now: Timestamp,
) -> Option<Transition> {
    if reports(set, report.reason) || (ready(set).is_none() && report.reason == Reason::ObjectsNotReady) {
        return None;
    }
    let completes = report.reason == Reason::AllObjectsReady && set.status.completed_at.is_none();
    let created = set.metadata.creation_timestamp.as_ref().filter(|_| completes);
    Some(Transition {
        subject: meta::as_subject(set, &records.api_version),
        reason: report.reason.name().into(),
        message: report.message.clone(),
        warning: report.reason.is_trouble(),
        completed_after: created.map(|created| now.duration_since(created.0).as_secs_f64()),
    })
}
