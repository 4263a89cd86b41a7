//! What a group believes about the cluster's kinds and objects. Events and replies arrive in any order.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{Failure, Identity, ObjectId, ObjectType, Outcome, Resource, Version},
    observed::{Attempt, BRIEF_FAILURES, Hints, Live, doubled},
};

/// The kinds and objects that one group has heard of.
#[derive(Default)]
pub struct Cache {
    pub kinds: BTreeMap<Arc<ObjectType>, KnownKind>,
    /// Nothing is known of an object that is not here.
    pub objects: HashMap<ObjectId, Box<CachedObject>>,
    pub hints: Hints,
}

/// What discovery has said of one kind.
#[derive(Default)]
pub struct KnownKind {
    pub resource: Option<Arc<Resource>>,
    /// Fails as `Rejected` while the version is not served.
    pub attempt: Attempt,
    /// When the last discovery began, of those that have ended and of all.
    pub looked_at: Timestamp,
    pub asked_at: Timestamp,
}

impl KnownKind {
    pub fn is_unserved(&self) -> bool {
        matches!(self.attempt.fault, Some(Failure::Rejected(_)))
    }
}

/// What is known of one object.
#[derive(Default)]
pub struct CachedObject {
    /// `None` if the object is missing.
    pub live: Option<Live>,
    /// `live` is known to be out of date.
    pub stale: bool,
    /// Another group wrote to it when `changes` stood here. Only a request from after that shows the result.
    pub read_after: Option<u64>,
    /// It is known only from a watch that began under another leader, and may lack that one's last writes. A
    /// teardown reads it first.
    pub is_inherited: bool,
    pub seen_at: Timestamp,
    /// The failing assertions of `live`, by the key of the probes and the API version that they saw.
    pub verdicts: Vec<ProbeVerdict>,
    pub applied: Option<Applied>,
    pub drift: Option<Box<KnownDrift>>,
    /// The uid of the revision whose update of the object was rejected, and which may yet create it.
    pub awaited_by: Option<String>,
    /// Counts the events of the object, so that a reply can tell whether it was overtaken.
    pub changes: u64,
    /// The order of the newest version seen.
    newest: u64,
}

/// What one revision's probes say of an object.
pub struct ProbeVerdict {
    /// The key of the probes.
    pub probes: u64,
    pub type_: Arc<ObjectType>,
    /// A probe of the user's own selects the object.
    pub replaces_health_check: bool,
    /// The assertions that fail or, while CEL has yet to run elsewhere, the object's JSON.
    pub failures: Result<Vec<String>, Arc<str>>,
}

/// Our last apply of an object.
pub struct Applied {
    /// The uid of the revision.
    pub by: String,
    pub fields: u64,
    pub at: Timestamp,
    /// The order of the version that it has left.
    pub order: u64,
    /// How the cluster has stored it otherwise than the manifest says, if it has.
    pub alteration: Option<Box<str>>,
    /// How many repairs came in quick succession.
    pub repairs: u32,
}

/// How an object differs from its manifest, where that is reported and not repaired.
pub struct KnownDrift {
    /// The uid of the revision.
    pub from: String,
    pub fields: Box<str>,
    pub at: Timestamp,
    /// The version of the object that was compared.
    pub version: Version,
}

/// The least time between two comparisons of an object that keeps changing.
const COMPARISON_INTERVAL: SignedDuration = SignedDuration::from_secs(2);

impl KnownDrift {
    /// When to compare the object again, if it has changed since.
    pub fn due(&self, live: &Live) -> Option<Timestamp> {
        (live.version != self.version).then(|| self.at + COMPARISON_INTERVAL)
    }
}

/// Repairs in quick succession that are made at once. After these, it is a fight.
const FREE_REPAIRS: u32 = 3;
const FIRST_REPAIR_DELAY: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_REPAIR_DELAY: SignedDuration = SignedDuration::from_mins(5);
/// An object that is left alone this long after a repair was due starts afresh.
const PEACE: SignedDuration = SignedDuration::from_secs(30);

impl Applied {
    /// When the next repair may be made, if somebody keeps undoing them.
    pub fn delayed_until(&self) -> Option<Timestamp> {
        let times = self.repairs.checked_sub(FREE_REPAIRS)?;
        Some(self.at + doubled(FIRST_REPAIR_DELAY, times).min(LONGEST_REPAIR_DELAY))
    }

    /// The count of repairs, if one more is made now.
    pub fn repairs_after(&self, now: Timestamp) -> u32 {
        if now > self.delayed_until().unwrap_or(self.at) + PEACE { 1 } else { self.repairs.saturating_add(1) }
    }
}

impl CachedObject {
    /// Takes a version of the object, unless a newer one is known. `current` says that nothing was seen
    /// since the object was asked for, so it cannot be older.
    pub fn see(&mut self, live: Live, verdicts: Vec<ProbeVerdict>, current: bool, now: Timestamp) {
        let order = live.version.order();
        let since_deleted = self.live.is_none() && !self.stale && order == self.newest;
        if !current && order != 0 && (order < self.newest || since_deleted) {
            return;
        }
        let unchanged = self.live.as_ref().is_some_and(|known| known.version == live.version);
        self.verdicts.retain(|verdict| unchanged && verdict.type_ != live.type_);
        self.verdicts.reserve_exact(verdicts.len());
        self.verdicts.extend(verdicts);
        (self.live, self.stale, self.seen_at, self.newest) = (Some(live), false, now, order);
        self.changes += 1;
    }

    /// Whether the object must be read before anything is decided about it.
    pub fn needs_reading(&self) -> bool {
        self.stale || self.read_after.is_some()
    }

    /// Our last apply of the object, if the revision with this UID made it.
    pub fn applied_by(&self, uid: &str) -> Option<&Applied> {
        self.applied.as_ref().filter(|applied| applied.by == uid)
    }

    /// How the object was found to differ from its manifest in the revision with this UID.
    pub fn drift_from(&self, uid: &str) -> Option<&KnownDrift> {
        self.drift.as_deref().filter(|drift| drift.from == uid)
    }

    /// What the probes with this key say of the object in this version.
    pub fn verdict(&self, probes: u64, type_: &Arc<ObjectType>) -> Option<&ProbeVerdict> {
        self.verdicts.iter().find(|each| each.probes == probes && each.type_ == *type_)
    }

    /// Whether the object is there, and neither a probe nor its status has anything against it.
    pub fn is_well(&self) -> bool {
        self.live.as_ref().is_some_and(|live| !live.is_unhealthy())
            && self.verdicts.iter().all(|each| each.failures.as_ref().is_ok_and(Vec::is_empty))
    }

    /// Takes what probes have said elsewhere, unless the object has changed since.
    pub fn see_verdict(&mut self, probes: u64, judged: &Live, failures: Vec<String>) {
        let unchanged = self.live.as_ref().is_some_and(|live| live.version == judged.version);
        let awaited =
            |each: &&mut ProbeVerdict| unchanged && each.probes == probes && each.type_ == judged.type_;
        self.verdicts.iter_mut().filter(awaited).for_each(|verdict| verdict.failures = Ok(failures.clone()));
    }

    /// Takes a 404 for the object.
    pub fn see_missing(&mut self, current: bool, now: Timestamp) {
        if current || self.stale {
            (self.live, self.stale, self.seen_at) = (None, false, now);
        }
    }

    /// The object left the watch at this order: it was deleted, or lost our label.
    pub fn lose(&mut self, order: u64) {
        if order >= self.newest {
            self.stale |= self.live.is_some();
            self.newest = order;
            self.changes += 1;
        }
    }
}

impl Cache {
    /// The object as it was last seen, unless it is missing or unknown.
    pub fn live(&self, id: &Identity) -> Option<&Live> {
        self.objects.get(id)?.live.as_ref()
    }

    /// How the kind is served, in whichever version.
    pub fn resource(&self, type_: &ObjectType) -> Option<&Arc<Resource>> {
        self.kinds.get(type_)?.resource.as_ref()
    }

    /// How the kind is served, if it is in this very version.
    pub fn exact_resource(&self, type_: &Arc<ObjectType>) -> Option<&Arc<Resource>> {
        self.resource(type_).filter(|resource| resource.type_ == *type_)
    }

    /// Whether the object is known, and no watch would report its changes.
    pub fn is_unwatched(&self, id: &Identity, resource: &Resource) -> bool {
        let lacks_label =
            |cached: &CachedObject| cached.live.as_ref().is_some_and(|live| live.group.is_none());
        self.objects.get(id).is_some_and(|cached| !resource.watched || lacks_label(cached))
    }

    /// Whether discovery has said that the kind is not served in this version.
    pub fn is_unserved(&self, type_: &ObjectType) -> bool {
        self.kinds.get(type_).is_some_and(KnownKind::is_unserved)
    }

    /// Whether discovery has yet to answer for the kind, and has not failed for long.
    pub fn is_discovering(&self, type_: &ObjectType) -> bool {
        self.kinds.get(type_).is_none_or(|kind| {
            kind.resource.is_none() && !kind.is_unserved() && kind.attempt.failures < BRIEF_FAILURES
        })
    }

    /// Has every kind that was not served looked for again.
    pub fn invalidate_unserved(&mut self) {
        for kind in self.kinds.values_mut().filter(|kind| kind.resource.is_none() && kind.is_unserved()) {
            kind.attempt.forget_failures();
        }
    }

    /// Whether the object's kind is namespaced, if that is known.
    pub fn is_namespaced(&self, id: &Identity) -> Option<bool> {
        let mut resources = self.kinds.values().filter_map(|kind| kind.resource.as_ref());
        resources.find(|each| id.is(&each.type_.group, &each.type_.kind)).map(|each| each.namespaced)
    }

    /// Keeps these kinds, and forgets all others.
    pub fn need_kinds(&mut self, types: BTreeSet<Arc<ObjectType>>) {
        self.kinds.retain(|type_, _| types.contains(type_));
        for type_ in types {
            self.kinds.entry(type_).or_default();
        }
    }

    /// Takes the outcome of a discovery.
    pub fn discovered(
        &mut self,
        type_: &ObjectType,
        outcome: Outcome<Option<Arc<Resource>>>,
        now: Timestamp,
    ) {
        let Some(kind) = self.kinds.get_mut(type_) else { return };
        let unknown =
            format!("the cluster does not serve the kind {} in {}", type_.kind, type_.api_version());
        (kind.resource, kind.looked_at) = (None, kind.asked_at);
        match outcome {
            Ok(Some(resource)) if *resource.type_ == *type_ => {
                (kind.resource, kind.attempt) = (Some(resource), Attempt::default());
            }
            Ok(Some(resource)) => {
                let message = format!("{unknown}, but in {}", resource.type_.api_version());
                kind.attempt.fail(Failure::Rejected(message), now);
                kind.resource = Some(resource);
            }
            Ok(None) => kind.attempt.fail(Failure::Rejected(unknown), now),
            // Only a plain miss may count as proof that the kind's objects are gone.
            Err(Failure::Rejected(message)) => kind.attempt.fail(Failure::Transient(message), now),
            Err(failure) => kind.attempt.fail(failure, now),
        }
    }

    /// The kind is no longer served in this version.
    pub fn lose_kind(&mut self, type_: &ObjectType) {
        for kind in self.kinds.values_mut() {
            kind.resource
                .take_if(|resource| *resource.type_ == *type_)
                .inspect(|_| kind.attempt.fault = None);
        }
        self.invalidate(type_, &HashSet::new());
    }

    /// The kind's watch had a gap, after which only these objects were there.
    pub fn invalidate(&mut self, type_: &ObjectType, listed: &HashSet<ObjectId>) {
        for (id, cached) in &mut self.objects {
            if id.is(&type_.group, &type_.kind) && !listed.contains(id) {
                cached.lose(cached.newest);
            }
        }
    }
}
