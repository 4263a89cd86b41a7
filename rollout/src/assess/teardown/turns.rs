//! Says which steps of a teardown are taken now.

use crate::{
    assess::{
        Order, PhaseProgress, RevisionTask, Settled, Situation, State, Step, Target, Task, Teardown, Unknown,
        Work, must_look_for_released,
    },
    desired::inventory::Entry,
    observed::Live,
    state::Revision,
};

/// Adds the steps whose turn has come to `work`, and returns where the phases stand.
pub fn take_turns(
    teardown: &Teardown,
    order: &Order,
    revision: &Revision,
    situation: &Situation,
    work: &mut Work,
) -> Vec<PhaseProgress> {
    let cache = situation.cache;
    if revision.must_look_for_dependents() && !revision.content.loading {
        work.revision.push(RevisionTask::FindDependents);
    }
    work.revision
        .extend(must_look_for_released(revision, situation.records).then_some(RevisionTask::FindReleased));
    let turn = order.turn(teardown);
    let mut phases: Vec<_> = revision.set.phases().iter().map(|_| PhaseProgress::default()).collect();
    for (target @ Target { entry, step, .. }, hold) in teardown.targets.iter().zip(order.holds(teardown)) {
        // A search may have been answered after the set had turned dormant, with one phase.
        let position = entry.phase.min(phases.len() - 1);
        let phase = &mut phases[position];
        phase.reached |= turn == Some(target.rank());
        let controls = |live: &Live| live.is_controlled_by(revision.uid()) && !matches!(step, Step::Leave(_));
        phase.present += i64::from(cache.live(&entry.id).is_some_and(controls));
        phase.owned.present = phase.present;
        let state = hold.unwrap_or_else(|| take_turn(target, revision, situation, work));
        phase.add(&entry.id, cache.resource(&entry.type_), state);
    }
    phases.iter_mut().for_each(|phase| phase.withhold_values(situation));
    phases
}

fn take_turn(target: &Target, revision: &Revision, situation: &Situation, work: &mut Work) -> State {
    let Target { entry, step, .. } = target;
    let Situation { cache, now, .. } = situation;
    let Entry { id, type_, .. } = entry;
    if cache.resource(type_).is_none() {
        let fault = cache.kinds.get(type_).and_then(|kind| kind.attempt.fault.as_ref());
        return if matches!(step, Step::Leave(_)) { State::Done } else { State::awaiting(fault) };
    }
    let task = match step {
        // Kubernetes fills an aggregated ClusterRole's rules in by an apply, and one that was under way creates the
        // role again. So it is read once more, a little after all else is gone.
        Step::Leave(Settled::Gone) if entry.aggregated => match revision.teardown.second_look(id) {
            None => Task::NoteRoleGone,
            Some(due) if cache.objects.get(id).is_some_and(|cached| cached.seen_at >= due) => {
                return State::Done;
            }
            Some(due) if !work.has_come(due) => return State::Working,
            Some(_) => Task::Observe,
        },
        Step::Leave(Settled::Released(reason)) => return State::Released(reason.clone()),
        Step::Leave(_) => return State::Done,
        Step::Wait(obstacle) => {
            if !work.await_other_groups(obstacle) {
                work.poll(id, type_, cache);
            }
            return obstacle.problem().map_or(State::Waiting, State::Problem);
        }
        Step::Observe(Unknown::Reply) => {
            work.revision.push(RevisionTask::AwaitOtherGroups(None));
            return State::Working;
        }
        Step::PassOn => return State::Working,
        Step::Observe(Unknown::Volumes) => Task::FindVolumes,
        Step::Delete(_) if revision.volumes.recent_survey(id, *now).is_none() => Task::FindVolumes,
        &Step::Observe(Unknown::Contents { with_owners }) => Task::Survey { with_owners },
        _ if cache.live(id).is_none() => Task::Observe,
        Step::RetainClaims => Task::RetainClaims,
        Step::Delete(deletion) => Task::Delete(deletion.clone()),
        Step::Release(release) => Task::Release(release.clone()),
        Step::HandOver(hand_over) => Task::HandOver(hand_over.clone()),
        _ => Task::Observe,
    };
    let fault = match task {
        Task::FindVolumes => revision.volumes.fault(),
        _ => revision.requests.fault(id),
    };
    work.add(id, type_, task);
    State::awaiting(fault)
}
