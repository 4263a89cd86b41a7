//! All groups, and the index that is all that they know of each other.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};

use crate::{
    act::{finished, look_up, reconcile::reconcile},
    base::{GroupName, ObjectId, ObjectType, Outcome},
    desired::{DamagedRecord, DeclaredBy, Index, PendingReviews, SecretId, is_dormant},
    observed::{Live, Observation},
    request::{Action, ObjectAction},
    schedule::{RetryBudget, Schedule},
    state::{Group, Settings},
};

/// The records that a reconciliation rests on.
#[derive(Clone, Debug)]
pub struct Precondition {
    /// The group that was reconciled.
    pub group: GroupName,
    fingerprint: u64,
    declared_by: Option<DeclaredBy>,
    is_hand_over: bool,
}

impl Precondition {
    /// What one action of the schedule rests on: those records, and what other groups declare of its object.
    pub fn of(&self, action: &Action) -> Self {
        let is_hand_over = hand_over(action).is_some();
        Self { declared_by: action.declared_by().cloned(), is_hand_over, ..self.clone() }
    }
}

/// The state of the controller. It must hear of deployments and sets in the order in which they changed.
pub struct Groups {
    settings: Arc<Settings>,
    groups: HashMap<GroupName, Box<Group>>,
    index: Index,
    /// The groups that the index may be out of date about.
    needs_refresh: BTreeSet<GroupName>,
    /// The groups that have heard events since [`Self::take_woken`].
    woken: BTreeSet<GroupName>,
    /// How many hand-overs of each object are in flight. No teardown ends while one may yet reach it.
    handing_over: HashMap<ObjectId, usize>,
    retries: RetryBudget,
    leads: bool,
}

/// What the groups are told.
impl Groups {
    /// No groups yet, on a replica that stands by.
    pub fn new(settings: Settings) -> Self {
        let (groups, index, needs_refresh, woken, handing_over, retries) = Default::default();
        Self {
            settings: Arc::new(settings),
            groups,
            index,
            needs_refresh,
            woken,
            handing_over,
            retries,
            leads: false,
        }
    }

    fn tell(&mut self, name: &str, event: impl FnOnce(&mut Group)) {
        let Some(name) = self.groups.get_key_value(name).map(|(name, _)| name.clone()) else { return };
        if let Some(group) = self.groups.get_mut(&name) {
            event(group);
            self.needs_refresh.extend(group.needs_refresh.then(|| name.clone()));
            self.woken.insert(name);
        }
    }

    fn tell_new(&mut self, name: GroupName, event: impl FnOnce(&mut Group)) {
        self.groups
            .entry(name.clone())
            .or_insert_with(|| Group::new(name.clone(), self.settings.clone()).into());
        self.tell(&name, event);
    }

    fn tell_all(&mut self, event: impl Fn(&mut Group)) {
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            self.tell(&name, &event);
        }
    }

    /// Ends a snapshot, at the start or after a gap. Its records have been passed on, and had these UIDs.
    pub fn end_snapshot(&mut self, uids: &HashSet<&str>, damaged: Vec<DamagedRecord>) {
        self.tell_all(|group| group.see_gap_in_records(uids));
        for record in damaged {
            self.tell_new(record.group().into(), |group| group.see_damage(record));
        }
    }

    /// From now on reconciliations act, and no longer only read.
    pub fn take_lead(&mut self, now: Timestamp) {
        self.leads = true;
        self.tell_all(|group| group.take_lead(now));
    }

    /// A deployment was created or changed. Its phases may be empty unless they are [needed](Self::needs_template).
    pub fn see_deployment(&mut self, deployment: ClusterObjectDeployment) {
        self.tell_new(deployment.name().into(), |group| group.see_deployment(Some(deployment)));
    }

    /// A deployment is gone.
    pub fn lose_deployment(&mut self, name: &str) {
        self.tell(name, |group| group.see_deployment(None));
    }

    /// A set was created or changed. Its phases may be empty unless they are [needed](Self::needs_phases).
    pub fn see_set(&mut self, set: ClusterObjectSet, now: Timestamp) {
        self.tell_new(set.spec.group.as_str().into(), |group| group.see_set(set, now));
    }

    /// A set is gone.
    pub fn lose_set(&mut self, group: &str, name: &str) {
        self.tell(group, |group| group.retain_sets(|set| set.name() != name));
    }

    /// The group that an object is labelled for, and those that declare it.
    fn concerned(&self, live: &Live) -> BTreeSet<GroupName> {
        self.index.groups_declaring(&live.id).cloned().chain(live.group.as_deref().map(Into::into)).collect()
    }

    /// A labelled object was listed, created or changed. It was last labelled for `previous`.
    pub fn see_object(&mut self, observation: &Observation, previous: Option<&str>, now: Timestamp) {
        let (live, concerned) = (&observation.live, self.concerned(&observation.live));
        if let Some(previous) = previous.filter(|previous| !concerned.contains(*previous)) {
            self.tell(previous, |group| group.lose_object(&live.id, live.version.order()));
        }
        for name in concerned {
            self.tell(&name, |group| group.track(observation.clone(), false, now));
        }
    }

    /// An object was deleted or lost its label, in this last state. It was labelled for `previous`.
    pub fn lose_object(&mut self, live: &Live, previous: Option<&str>) {
        for name in self.concerned(live).iter().map(|name| &**name).chain(previous) {
            self.tell(name, |group| group.lose_object(&live.id, live.version.order()));
        }
    }

    /// The watch of a kind had a gap, after which only these objects were there.
    pub fn see_gap(&mut self, type_: &ObjectType, listed: &HashSet<ObjectId>) {
        self.tell_all(|group| group.cache.invalidate(type_, listed));
    }

    /// A kind is no longer served.
    pub fn lose_kind(&mut self, type_: &ObjectType) {
        self.tell_all(|group| group.cache.lose_kind(type_));
    }

    /// A Secret has changed, at this order or else during a gap in its watch.
    pub fn see_secret_change(&mut self, id: &SecretId, order: Option<u64>) {
        for name in self.index.secrets().get(id).cloned().unwrap_or_default() {
            self.tell(&name, |group| group.secrets.notice(id, order));
        }
    }

    /// Takes the outcome of an action that was reconciled for the group `name`.
    pub fn finished(&mut self, name: &str, action: Action, outcome: Outcome, now: Timestamp) {
        if let Some((id, other_group)) = hand_over(&action) {
            let count = self.handing_over.remove(id).unwrap_or(1) - 1;
            self.handing_over.extend((count > 0).then(|| (id.clone(), count)));
            other_group
                .into_iter()
                .for_each(|next_owner| self.tell(next_owner, |group| group.invalidate_object(id)));
        }
        self.retries.finished(name, &action, &outcome);
        self.tell(name, |group| finished(group, action, outcome, now));
    }
}

/// What the groups answer.
impl Groups {
    /// The groups that need a reconciliation: those that have heard events since the last call, and one whose turn to retry
    /// has come.
    pub fn take_woken(&mut self, now: Timestamp) -> BTreeSet<GroupName> {
        self.woken.extend(self.retries.give_turn(now));
        std::mem::take(&mut self.woken)
    }

    /// When [`Self::take_woken`] will have a group although no events come.
    pub fn next_turn(&self) -> Option<Timestamp> {
        self.retries.next_turn()
    }

    /// Whether this version of a deployment must be passed on with its phases.
    pub fn needs_template(&self, deployment: &ClusterObjectDeployment) -> bool {
        !self.groups.get(deployment.name()).is_some_and(|group| group.has_template_of(deployment))
    }

    /// Whether this version of a set must be passed on with its phases.
    pub fn needs_phases(&self, set: &ClusterObjectSet) -> bool {
        !is_dormant(set) && !self.groups.get(&*set.spec.group).is_some_and(|group| group.has_phases_of(set))
    }

    /// Returns the requests that a group is to send now, or `None` if it no longer exists. Report each to
    /// [`finished`](Self::finished), once. One that [needs confirmation](Action::needs_confirmation) may be sent only
    /// if its [`Precondition`] is [confirmed](Self::confirm) first.
    pub fn reconcile(&mut self, name: &GroupName, now: Timestamp) -> Option<(Schedule, Precondition)> {
        self.update_index();
        let mut schedule = self.retries.begin(name, now);
        let group = self.groups.get_mut(name)?;
        self.index.advance_to(now);
        match self.leads {
            true => reconcile(group, &self.index, &self.handing_over, &mut schedule),
            // These reads keep a replica ready to lead.
            false => look_up(group, &mut schedule),
        }
        let fingerprint = group.records().fingerprint();
        self.retries.settle(name, &schedule, group.changed_at(fingerprint, now));
        std::mem::take(&mut schedule.reviews).iter().for_each(|reviews| self.hasten(reviews));
        for (id, _) in schedule.actions.iter().filter_map(hand_over) {
            *self.handing_over.entry(id.clone()).or_default() += 1;
        }
        let group = name.clone();
        Some((schedule, Precondition { group, fingerprint, declared_by: None, is_hand_over: false }))
    }

    /// Has groups review their rights ahead of their turn, since another group waits for that.
    fn hasten(&mut self, reviews: &PendingReviews) {
        self.index.await_reviews(reviews);
        for name in &reviews.groups {
            self.retries.let_pass(name.clone());
            self.woken.insert(name.clone());
        }
        for name in &reviews.lacking_kind {
            self.tell(name, |group| group.cache.invalidate_unserved());
        }
    }

    /// Whether what an action rests on still holds, given every record that has been seen by now.
    pub fn confirm(&mut self, precondition: &Precondition) -> bool {
        self.update_index();
        let unchanged =
            |group: &Group| !group.is_damaged() && group.records().fingerprint() == precondition.fingerprint;
        self.groups.get(&precondition.group).is_some_and(|group| unchanged(group))
            && precondition.declared_by.as_ref().is_none_or(|declared_by| {
                self.index.confirms(declared_by, precondition.is_hand_over)
                    && self.index.dependencies.holding_up(&precondition.group).is_empty()
            })
    }

    fn update_index(&mut self) {
        while let Some(name) = self.needs_refresh.pop_first() {
            let Some(group) = self.groups.get_mut(&name) else { continue };
            self.index.update(&name, group.refresh());
            self.woken.extend(self.index.dependencies.update(&name, group.dependency_status()));
            if group.is_empty() {
                self.groups.remove(&name);
            }
        }
    }

    /// Whether it has [taken the lead](Self::take_lead).
    pub fn leads(&self) -> bool {
        self.leads
    }

    /// Whether a record of the group is damaged.
    pub fn is_damaged(&self, name: &str) -> bool {
        self.groups.get(name).is_some_and(|group| group.is_damaged())
    }

    /// Every set that is known.
    pub fn sets(&self) -> impl Iterator<Item = &ClusterObjectSet> {
        self.groups.values().flat_map(|group| group.sets())
    }

    /// Every deployment that is known, each with the sets of its group.
    pub fn deployments(
        &self,
    ) -> impl Iterator<Item = (&ClusterObjectDeployment, impl Iterator<Item = &ClusterObjectSet>)> {
        self.groups.values().filter_map(|group| Some((&*group.deployment.as_ref()?.object, group.sets())))
    }

    /// Whether any record of this group is known.
    pub fn contains(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    /// The kinds whose labelled objects some group needs to hear of. One may come more than once.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<ObjectType>> {
        self.groups.values().flat_map(|group| group.kinds())
    }

    /// The Secrets that some group needs to hear of.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretId> {
        self.index.secrets().keys()
    }
}

/// The object that an action hands over, and the other group that gets it, if it leaves its own.
fn hand_over(action: &Action) -> Option<(&ObjectId, Option<&GroupName>)> {
    let Action::Object(ObjectAction { id, request, .. }) = action else { return None };
    let owner_change = request.owner_change()?;
    owner_change.declared_by.as_ref().map(|_| (id, owner_change.new_group.as_ref()))
}
