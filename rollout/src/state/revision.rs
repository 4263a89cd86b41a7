//! One revision: its set, and what the controller has learnt about it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use objectset_openapi::{
    keys, limits,
    v1::{ClusterObjectSet, Diagnostic, FailedHook, HealthChecks, Phase},
};

use crate::{
    base::{Account, Failure, Identity, ObjectId, ObjectType},
    desired::{
        Content, Stored, has_references,
        inventory::{self, Entry},
        is_active, is_dormant, is_orphaning, is_torn_down,
        meta::{self, has_finalizer, is_deleting},
    },
    observed::{Cache, EntryProbes, Health, Live, OwnedVolumes, ProbeVerdict, Probes, Sources},
    rights::Review,
    state::{Inspections, RequestLog, TeardownMemory, VolumeSearch},
    write::ClaimChange,
};

/// Bytes of a set's annotations that its inventory leaves to the kinds and the completed Jobs.
const SPARE_ANNOTATION_BYTES: usize = 16 << 10;

static NO_PROBES: LazyLock<Arc<Probes>> = LazyLock::new(|| Probes::new(&[], EntryProbes::new()).into());

/// A set, and what the controller has learnt about it.
pub struct Revision {
    /// With digests for its inline manifests or, while it is dormant, with one empty phase.
    pub set: Arc<ClusterObjectSet>,
    pub content: Content,
    pub probes: Arc<Probes>,
    pub rights: Review,
    /// The set, as its requests and Events name it.
    pub subject: Arc<ObjectReference>,
    pub requests: RequestLog,
    /// The patches that add an anchor. They back off alone, so that a failure delays no repair.
    pub anchoring: RequestLog,
    pub volumes: VolumeSearch,
    pub inspections: Inspections,
    /// When it last deleted a workload to make room.
    pub displaced_at: Option<Timestamp>,
    /// By StatefulSet, what has become of its claims.
    pub claims: HashMap<ObjectId, GrownClaims>,
    /// Since when all its objects have been ready, while it soaks.
    pub ready_since: Option<Timestamp>,
    /// The objects of older revisions that have changed during its rollout, and were well until then.
    pub were_well: HashSet<ObjectId>,
    pub deadline: DeadlineClock,
    pub teardown: TeardownMemory,
    /// It is being deleted with the policy Orphan. Once seen, that is never forgotten.
    pub orphaning: bool,
    pub digest_check: DigestCheck,
    /// The Jobs that it saw complete, as `namespace/name`, and the Pods among its hooks, with `pod:` ahead.
    pub completed_jobs: BTreeSet<String>,
    /// The objects that it is replacing or is about to, by their digests.
    pub replacing: BTreeSet<String>,
    /// What its annotation `inventory` should be, once its references are resolved and pinned.
    pub inventory_note: Option<String>,
    /// When its status was last written.
    pub reported_at: Timestamp,
    /// Since when requests have been about to change its status.
    pub working_since: Option<Timestamp>,
}

impl Revision {
    pub fn new(mut set: ClusterObjectSet, api_version: &str, now: Timestamp) -> Self {
        let phases = std::mem::take(&mut set.spec.phases);
        let (account, subject) = (Account::of_set(&set), Arc::new(meta::as_subject(&set, api_version)));
        let mut revision = Self {
            content: Content::default(),
            probes: Arc::new(Probes::new(&set.spec.progression_probes, EntryProbes::new())),
            requests: RequestLog::default(),
            anchoring: RequestLog::default(),
            volumes: VolumeSearch::default(),
            inspections: Inspections::default(),
            displaced_at: None,
            claims: HashMap::new(),
            subject,
            rights: Review::new(account),
            ready_since: None,
            were_well: HashSet::new(),
            deadline: DeadlineClock::new(now),
            teardown: TeardownMemory::default(),
            orphaning: false,
            completed_jobs: BTreeSet::new(),
            replacing: BTreeSet::new(),
            inventory_note: None,
            reported_at: now,
            working_since: None,
            digest_check: DigestCheck::NotBegun,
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
            self.probes = Arc::new(Probes::new(&set.spec.progression_probes, self.probes.of_entries.clone()));
        }
        if (is_active(&self.set) && !is_active(&set)) || (is_dormant(&set) && !is_dormant(&self.set)) {
            self.requests.forget_failures();
        }
        if set.status.completed_at.is_some() || !is_active(&set) {
            self.were_well = HashSet::new();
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
        let entries = set.phases().iter().flat_map(|phase| &phase.objects);
        let probed = entries
            .zip(self.content.phases.iter().flatten())
            .filter(|(it, _)| !it.progression_probes.is_empty());
        let of_entries = probed
            .filter_map(|(entry, slot)| Some((slot.as_ref()?.id.clone(), entry.progression_probes.clone())));
        let of_entries = EntryProbes::from_iter(of_entries);
        if of_entries != self.probes.of_entries {
            self.probes = Arc::new(Probes::new(&set.spec.progression_probes, of_entries));
        }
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

    /// What its status says of the object, if that is a hook which has failed and is deleted for it.
    pub fn failed_hook(&self, id: &Identity) -> Option<&FailedHook> {
        let is_it =
            |it: &&FailedHook| (&it.kind, &it.namespace, &it.name) == (&id.kind, &id.namespace, &id.name);
        self.set.status.failed_hook.as_ref().filter(is_it)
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

    /// What the health check says of an object, unless its probes' `verdict` is all that counts.
    pub fn health_of<'a>(&self, live: &'a Live, verdict: Option<&ProbeVerdict>) -> Option<&'a Health> {
        let is_checked = self.set.spec.health_checks != Some(HealthChecks::None)
            && !verdict.is_some_and(|verdict| verdict.replaces_health_check);
        live.health.as_deref().filter(|_| is_checked)
    }

    /// Takes a new version of an object. No reconciliation may ever see it, if the next one follows closely.
    pub fn see_health(&mut self, live: &Live, verdict: Option<&ProbeVerdict>, was_well: bool) {
        let is_awaited = self.content.manifest(&live.id).is_some_and(|manifest| manifest.is_awaited);
        if !is_awaited || self.set.status.completed_at.is_some() {
            return;
        }
        let fails_probes = verdict.is_some_and(|it| it.failures.as_ref().is_ok_and(|all| !all.is_empty()));
        let fails = match self.health_of(live, verdict) {
            Some(Health::Exempt(_)) => false,
            health => fails_probes || (health.is_some() && live.is_unhealthy()),
        };
        self.ready_since.take_if(|_| fails);
        self.were_well.extend((was_well && !self.has_marked(live)).then(|| live.id.clone()));
    }

    /// Takes what has become of a StatefulSet's claims, while that was at this order.
    pub fn see_claims(&mut self, stateful_set: &ObjectId, changes: &[ClaimChange], order: Option<u64>) {
        let differing = changes.iter().filter(|change| !change.remarks.is_empty());
        let remarks =
            differing.map(|change| format!("{}: {}", change.id, change.remarks.join(", "))).collect();
        self.claims.insert(stateful_set.clone(), GrownClaims { remarks, order });
    }

    /// What its stored status says of an object, under this reason.
    pub fn diagnostic(&self, id: &Identity, reason: &str) -> Option<&Diagnostic> {
        let details = self.set.status.phases.iter().flat_map(|phase| &phase.object_details);
        let about_it = details.filter(|detail| id.is_described_by(detail));
        about_it.flat_map(|detail| &detail.diagnostics).find(|each| each.reason == reason)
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

    /// Notes a Job that has completed for an older revision, and has expired.
    pub fn inherit_run(&mut self, id: &Identity) {
        self.completed_jobs.insert(run_key(id));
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
    pub fn due_inventory_note(&self) -> Option<&str> {
        let note = self.inventory_note.as_deref()?;
        let others = self.set.metadata.annotations.iter().flatten();
        let others = others.filter(|(key, _)| ![keys::INVENTORY, keys::LAST_APPLIED].contains(&key.as_str()));
        let taken: usize = others.map(|(key, value)| key.len() + value.len()).sum();
        let fits = taken + note.len() + SPARE_ANNOTATION_BYTES <= limits::ANNOTATION_BYTES;
        (fits && keys::annotation(&self.set.metadata, keys::INVENTORY) != Some(note)).then_some(note)
    }

    /// Whether its teardown must search the cluster, since it may own objects that no inventory names. A stored set
    /// that is torn down and has no inventory may have been ended too early.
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

    /// Whether its content is to be pinned. That starts the revision, so its account must have its rights.
    pub fn is_due_for_pinning(&self) -> bool {
        is_active(&self.set) && self.set.status.observed_phases.is_empty() && self.rights.has_passed()
    }

    /// Whether its last request for the object was refused for a lack of its account's rights.
    pub fn is_forbidden(&self, id: &Identity) -> bool {
        self.set.spec.service_account.is_some()
            && self.requests.fault(id).is_some_and(Failure::is_lack_of_rights)
    }

    /// The kinds of its referenced manifests, by its annotation.
    pub fn noted_kinds(&self) -> Vec<Arc<ObjectType>> {
        let names = recorded(&self.set, keys::KINDS).filter_map(|name| name.rsplit_once('/'));
        names.map(|(api_version, kind)| Arc::new(ObjectType::new(api_version, kind))).collect()
    }
}

fn run_key(id: &Identity) -> String {
    if id.is_job() { id.path() } else { format!("pod:{}", id.path()) }
}

/// The items of an annotation that is a comma-separated list.
pub fn recorded<'a>(set: &'a ClusterObjectSet, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    keys::annotation(&set.metadata, key).into_iter().flat_map(|list| list.split(','))
}

/// The outcome of bringing a StatefulSet's claims into line with its templates.
pub struct GrownClaims {
    /// One for each claim that still differs.
    pub remarks: Vec<String>,
    /// The order of the StatefulSet's version, unless that changed meanwhile.
    pub order: Option<u64>,
}

/// How far a revision has come in comparing `status.appliedDigest` with the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum DigestCheck {
    NotBegun,
    /// Some of its kinds are still being listed.
    Waiting,
    Done,
}

/// What moves a revision's progress deadline.
pub struct DeadlineClock {
    /// When this leader first saw the revision.
    pub first_seen_at: Timestamp,
    pub is_paused: bool,
    pub resumed_at: Option<Timestamp>,
    /// When its soak was last disturbed.
    pub disturbed_at: Option<Timestamp>,
}

impl DeadlineClock {
    pub fn new(now: Timestamp) -> Self {
        Self { first_seen_at: now, is_paused: false, resumed_at: None, disturbed_at: None }
    }

    /// Starts afresh at the end of a pause.
    pub fn see_pause(&mut self, is_paused: bool, now: Timestamp) {
        if std::mem::replace(&mut self.is_paused, is_paused) && !is_paused {
            self.resumed_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::state::RequestKind;

    fn set(state: &str, reason: &str) -> ClusterObjectSet {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let phase = json!({"name": "a", "objects": [{"object": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}}]});
        let spec = json!({"group": "a", "revision": 1, "lifecycleState": state, "collisionProtection": "Prevent", "phases": [phase]});
        let set = json!({"apiVersion": "a/v1", "kind": "ClusterObjectSet", "metadata": {"name": "a-1"}, "spec": spec, "status": {"conditions": [ready]}});
        serde_json::from_str(&set.to_string()).unwrap()
    }

    #[test]
    fn a_revision_that_is_torn_down_holds_neither_manifests_nor_failures() {
        let id = Identity::new(&ObjectType::new("v1", "Namespace"), String::new(), "a".into());
        let mut revision = Revision::new(set("Archived", "Archiving"), "a/v1", Timestamp::UNIX_EPOCH);
        revision.requests.finished(&id, RequestKind::Read, Some(Failure::Conflict), Timestamp::UNIX_EPOCH);
        assert!(revision.has_phases() && revision.requests.knows(&id));
        revision.update(set("Archived", "Archived"));
        assert!(!revision.has_phases() && !revision.requests.knows(&id));
        assert!(revision.set.phases().iter().all(|phase| phase.objects.is_empty()));
    }
}
