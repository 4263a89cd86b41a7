//! Stands in for the engine and the executor. Each action is confirmed, lands and is answered at another time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use objectset_openapi::{keys, v1::ClusterObjectSet};

use super::{
    cluster::{API_VERSION, Cluster, ObjectEvent, RecordEvent},
    objects::{DEFINITION, OBJECTS, name_of},
};
use crate::{
    assess::{Facts, NO_VOLUMES, Verdict, gate::gate},
    base::{Failure, GroupName, Outcome},
    desired::{ANCHOR, Index, Keep, SecretId},
    groups::{Groups, Precondition},
    observed::Found,
    request::{Action, ObjectAction, Reply, Request},
    state::Settings,
    write::Trace,
};

pub const GROUPS: [&str; 3] = ["a", "b", "c"];
const SECRET_NAMESPACE: &str = "data";

/// A flaw of an earlier release, put back around the code under test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A Namespace or a definition is deleted with no look inside: faults 1, 2 and 6.
    UnseenContents,
    /// After a restart, a revision knows only the objects that its Secrets name now: fault 3.
    ForgottenInventory,
    /// Each group knows only itself: faults 4 and 5.
    SeparateGroups,
    /// Installed objects have no owner but their revision.
    NoAnchor,
    /// An object is deleted with no look at the claims that it owns.
    UnseenClaims,
    /// A Secret or a ConfigMap is deleted with no look at who has filled it.
    UnseenFilling,
    /// Whatever names a revision as its controller counts as that revision's.
    DeletedCopies,
    /// After the loss of the store, an apply is a fresh install.
    RecoveryInstalls,
}

struct Sent {
    action: Action,
    precondition: Precondition,
    /// Once it is confirmed: the promise that it breaks if it takes effect.
    objection: Option<Option<String>>,
}

/// One term of a leader.
pub struct Controller {
    /// One in all, or one for each group under [`Fault::SeparateGroups`].
    states: Vec<Groups>,
    fault: Option<Fault>,
    sent: Vec<Sent>,
    replies: Vec<(GroupName, Action, Outcome)>,
    /// Creates of earlier leaders, which no precondition stops.
    late_creates: Vec<Action>,
    due: BTreeMap<GroupName, Timestamp>,
}

impl Controller {
    pub fn start(cluster: &mut Cluster, fault: Option<Fault>) -> Self {
        let state = |_| {
            Groups::new(Settings {
                api_version: API_VERSION.into(),
                secret_namespace: SECRET_NAMESPACE.into(),
                anchor: ANCHOR.into(),
            })
        };
        let states =
            (0..if fault == Some(Fault::SeparateGroups) { GROUPS.len() } else { 1 }).map(state).collect();
        let (sent, replies, late_creates, due) = Default::default();
        let mut controller = Self { states, fault, sent, replies, late_creates, due };
        (cluster.record_events, cluster.secret_events, cluster.object_events) = Default::default();
        controller.states.iter_mut().for_each(|state| state.take_lead(cluster.now));
        for deployment in cluster.deployments.values() {
            controller.state(deployment.name()).see_deployment(deployment.clone());
        }
        for set in cluster.sets.values_mut() {
            if fault == Some(Fault::ForgottenInventory) {
                set.metadata.annotations.iter_mut().for_each(|all| drop(all.remove(keys::INVENTORY)));
            }
            controller.see_set(set.clone(), cluster.now);
        }
        controller
    }

    /// Loses all memory. A confirmed request lands before the next leader acts, or never; a create may land
    /// at any time.
    pub fn restart(&mut self, cluster: &mut Cluster, mut lands: impl FnMut() -> bool) {
        cluster.log.push("restart".into());
        let mut late_creates = std::mem::take(&mut self.late_creates);
        for mut sent in std::mem::take(&mut self.sent).into_iter().filter(|sent| sent.objection.is_some()) {
            match &sent.action {
                Action::Object(ObjectAction { request: Request::Apply(apply, _), .. })
                    if apply.target.is_none() =>
                {
                    late_creates.push(sent.action)
                }
                _ if lands() => drop(self.land(&mut sent, cluster)),
                _ => {}
            }
        }
        *self = Self { late_creates, ..Self::start(cluster, self.fault) };
    }

    fn position(&self, group: &str) -> usize {
        GROUPS.iter().position(|each| *each == group).unwrap() % self.states.len()
    }

    fn state(&mut self, group: &str) -> &mut Groups {
        let position = self.position(group);
        &mut self.states[position]
    }

    /// The time of the next plan.
    pub fn next_due(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.due
            .extend(self.states.iter_mut().flat_map(|state| state.take_woken(now)).map(|name| (name, now)));
        self.due.values().copied().chain(self.states.iter().filter_map(Groups::next_turn)).min()
    }

    /// Everything that the controller could do now.
    pub fn moves(&mut self, cluster: &Cluster) -> Vec<Move> {
        self.next_due(cluster.now);
        let plans = self
            .due
            .iter()
            .filter(|(_, due)| **due <= cluster.now)
            .map(|(name, _)| Move::Schedule(name.clone()));
        let watches = cluster.object_events.iter().filter(|(_, events)| !events.is_empty());
        plans
            .chain((0..self.sent.len()).map(Move::Advance))
            .chain((0..self.replies.len()).map(Move::Reply))
            .chain(watches.map(|(kind, _)| Move::HearOfObject(kind.clone())))
            .chain((!cluster.record_events.is_empty()).then_some(Move::HearOfRecord))
            .chain((!cluster.secret_events.is_empty()).then_some(Move::HearOfSecret))
            .collect()
    }

    /// `lose_reply` turns an answer into a timeout.
    pub fn make_move(&mut self, next: Move, lose_reply: bool, cluster: &mut Cluster) {
        match next {
            Move::Schedule(name) => {
                self.due.remove(&name);
                let Some((schedule, precondition)) = self.state(&name).reconcile(&name, cluster.now) else {
                    return;
                };
                if cluster.record_events.is_empty() {
                    schedule.actions.iter().for_each(|action| cluster.check_no_repair(action));
                }
                self.due.extend(schedule.wake.map(|wake| (name, wake)));
                self.sent.extend(
                    schedule.actions.into_iter().map(|action| with_fault(action, cluster.fault)).map(
                        |action| Sent { precondition: precondition.of(&action), action, objection: None },
                    ),
                );
            }
            Move::Advance(index) => self.advance(index, lose_reply, cluster),
            Move::Reply(index) => {
                let (name, action, outcome) = self.replies.remove(index);
                self.state(&name).finished(&name, action, outcome, cluster.now);
            }
            Move::HearOfObject(kind) => self.hear_of_object(&kind, cluster),
            Move::HearOfRecord => self.hear_of_record(cluster),
            Move::HearOfSecret => {
                let (name, order) = cluster.secret_events.pop_front().unwrap();
                let id = SecretId { namespace: SECRET_NAMESPACE.into(), name };
                self.states.iter_mut().for_each(|state| state.see_secret_change(&id, Some(order)));
            }
        }
    }

    /// Confirms an action or, if that was done before, lets it land.
    fn advance(&mut self, index: usize, lose_reply: bool, cluster: &mut Cluster) {
        let mut sent = self.sent.remove(index);
        let outcome = if sent.objection.is_some() {
            let outcome = self.land(&mut sent, cluster);
            if lose_reply { Err(Failure::Transient("timed out".into())) } else { outcome }
        } else if self.confirm(&sent, cluster) {
            sent.objection = Some(if let Action::Object(action) = &sent.action {
                cluster.objection(action)
            } else {
                None
            });
            return self.sent.push(sent);
        } else {
            Err(Failure::Outdated)
        };
        self.replies.push((sent.precondition.group, sent.action, outcome));
    }

    fn confirm(&mut self, sent: &Sent, cluster: &mut Cluster) -> bool {
        if !sent.action.needs_confirmation() {
            return true;
        }
        self.catch_up(cluster);
        self.state(&sent.precondition.group).confirm(&sent.precondition)
    }

    pub fn catch_up(&mut self, cluster: &mut Cluster) {
        while !cluster.record_events.is_empty() {
            self.hear_of_record(cluster);
        }
    }

    fn land(&self, Sent { action, precondition, objection }: &mut Sent, cluster: &mut Cluster) -> Outcome {
        let outcome = cluster.answer(action);
        match (&mut *action, self.fault) {
            (
                Action::Object(ObjectAction { request: Request::Survey { reply, .. }, .. }),
                Some(Fault::UnseenContents),
            ) => reply.set(Some(Box::default())),
            (Action::FindDependents { reply, .. }, Some(Fault::ForgottenInventory)) => {
                reply.set(Found::default())
            }
            (Action::FindVolumes { reply, .. }, Some(Fault::UnseenClaims)) => reply.set(Box::default()),
            _ => {}
        }
        let subject = match &*action {
            Action::Object(each) => format!("{} {}", each.revision.name.as_deref().unwrap(), each.id),
            Action::Record(each) => each.name.clone(),
            _ => precondition.group.to_string(),
        };
        let why = action.disposal().map(|disposal| disposal.message).unwrap_or_default();
        cluster.log.push(format!("  {} {subject} {:?} {why}", action.verb(), outcome.as_ref().err()));
        if let (Ok(()), false, Some(Some(objection))) = (&outcome, action.was_refused(), objection) {
            cluster.fail(objection);
        }
        outcome
    }

    /// Lets a create of a deposed leader land, if there is one.
    pub fn land_late_create(&mut self, cluster: &mut Cluster) -> bool {
        let Some(mut action) = self.late_creates.pop() else { return false };
        if cluster.answer(&mut action).is_ok()
            && let Action::Object(action) = &action
            && action.writes()
        {
            cluster.log.push(format!("  a deposed leader creates {}", action.id));
            cluster.objects.get_mut(&name_of(&action.id)).unwrap().stray = true;
        }
        true
    }

    fn hear_of_record(&mut self, cluster: &mut Cluster) {
        match cluster.record_events.pop_front().unwrap() {
            RecordEvent::Deployment(mut it, true) => {
                let state = self.state(it.name());
                if !state.needs_template(&it) {
                    it.spec.template.spec.phases.clear();
                }
                state.see_deployment(*it)
            }
            RecordEvent::Deployment(it, false) => self.state(it.name()).lose_deployment(it.name()),
            RecordEvent::Set(set, true) => self.see_set(*set, cluster.now),
            RecordEvent::Set(set, false) => self.state(&set.spec.group).lose_set(&set.spec.group, set.name()),
        }
    }

    fn see_set(&mut self, mut set: ClusterObjectSet, now: Timestamp) {
        let state = self.state(&set.spec.group);
        if !state.needs_phases(&set) {
            set.spec.phases.clear();
        }
        state.see_set(set, now);
    }

    fn hear_of_object(&mut self, kind: &str, cluster: &mut Cluster) {
        let event = cluster.object_events.get_mut(kind).unwrap().pop_front().unwrap();
        for state in &mut self.states {
            match &event {
                ObjectEvent::Changed { name, object, previous } => {
                    state.see_object(&object.observation(*name), previous.as_deref(), cluster.now)
                }
                ObjectEvent::Lost { name, object, previous } => {
                    state.lose_object(&object.observation(*name).live, previous.as_deref())
                }
                ObjectEvent::KindLost => state.lose_kind(&OBJECTS[DEFINITION + 1].1),
            }
        }
    }
}

/// Turns the release of a copy into its deletion, under that fault.
fn with_fault(mut action: Action, fault: Option<Fault>) -> Action {
    if let (Action::Object(ObjectAction { id, request, .. }), Some(Fault::DeletedCopies)) =
        (&mut action, fault)
        && let Some(owner_change) = request.owner_change()
        && owner_change.trace == Trace::Erased
    {
        let facts = Facts::of_dropped(Keep::Never, Index::default().declared_by("", id.clone(), None));
        let Verdict::Delete(deletion) = gate(&Facts { volumes: NO_VOLUMES, ..facts }) else { unreachable!() };
        *request = Request::Delete(owner_change.version.clone(), deletion, Reply::pending());
    }
    action
}

/// One thing that the controller can do.
pub enum Move {
    Schedule(GroupName),
    Advance(usize),
    Reply(usize),
    HearOfObject(String),
    HearOfRecord,
    HearOfSecret,
}
