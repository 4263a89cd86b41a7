//! Assesses a whole group. Every stage and step is decided on the same facts, before any is acted on.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    assess::{
        DeleteHooks, Order, RevisionTask, SecretTask, Situation, Stage, Step, Task, Teardown, TemplateStage,
        TemplateState, Wait, Work, hold_back_for_post_delete_hooks, is_noted, secret_tasks, teardowns,
        was_in_service,
    },
    base::ObjectId,
    desired::{Index, Occasion, Records, SecretId, is_active, is_torn_down},
    observed::Cache,
    state::{Group, Revision},
};

/// Where a group stands, and what is to be done now.
pub struct Assessment<'a> {
    pub template: Option<TemplateStage<'a>>,
    pub secrets: Vec<(SecretId, SecretTask)>,
    /// By revision number.
    pub revisions: BTreeMap<i64, Assessed>,
}

/// The same for one revision.
pub struct Assessed {
    pub stage: Stage,
    pub work: Work,
}

type Revisions = BTreeMap<i64, Assessed>;

/// Assesses a group whose records are these. `handing_over` are the objects that any group is handing over.
pub fn assess<'a>(
    group: &Group,
    records: &'a Records,
    index: &Index,
    handing_over: &HashMap<ObjectId, usize>,
    now: Timestamp,
) -> Assessment<'a> {
    let template = group.deployment.as_ref().map(|each| TemplateStage::of(each, group, records, index, now));
    let situation = &Situation {
        records,
        revisions: &group.revisions,
        cache: &group.cache,
        index,
        handing_over,
        template: template.as_ref().map_or(TemplateState::HasRevision, TemplateStage::state),
        now,
    };
    let assess_active = |revision: &Revision| {
        let mut work = Work::new(now);
        let stage = match is_active(&revision.set) {
            true => Stage::of_active(revision, situation, &mut work),
            false => Stage::Waiting(Wait::Briefly),
        };
        (revision.set.spec.revision, Assessed { stage, work })
    };
    let mut revisions = group.revisions.values().map(Box::as_ref).map(assess_active).collect();
    let tears_down =
        !await_dependents(&mut revisions, situation) && !await_pre_delete_hooks(&mut revisions, situation);
    if tears_down {
        tear_down(&mut revisions, situation);
    }
    for (revision, Assessed { work, .. }) in with_revisions(&mut revisions, situation) {
        if is_active(&revision.set) || !tears_down {
            anchor_objects(revision, situation.cache, work);
        }
    }
    Assessment { template, secrets: secret_tasks(&group.secrets, situation), revisions }
}

fn with_revisions<'a>(
    revisions: &'a mut Revisions,
    situation: &Situation<'a>,
) -> impl Iterator<Item = (&'a Revision, &'a mut Assessed)> + use<'a> {
    situation.revisions.values().map(Box::as_ref).zip(revisions.values_mut())
}

/// Has an uninstall wait while other groups depend on this one. Returns whether it does.
fn await_dependents(revisions: &mut Revisions, situation: &Situation) -> bool {
    let dependents = Vec::from_iter(
        situation.index.dependencies.holding_up(&situation.records.group).into_iter().map(String::from),
    );
    for (_, assessed) in with_revisions(revisions, situation)
        .filter(|(each, _)| !dependents.is_empty() && !is_active(&each.set))
    {
        assessed.stage = Stage::Waiting(Wait::Dependents(dependents.clone()));
    }
    !dependents.is_empty()
}

/// Has an uninstall wait for its `pre-delete` hooks. Returns whether it does.
fn await_pre_delete_hooks(revisions: &mut Revisions, situation: &Situation) -> bool {
    let hooks = DeleteHooks::of(Occasion::PreDelete, situation);
    hooks.map(|hooks| await_hooks(hooks, Occasion::PreDelete, revisions, situation)).is_some()
}

fn await_hooks(hooks: DeleteHooks, occasion: Occasion, revisions: &mut Revisions, situation: &Situation) {
    let running = match hooks {
        DeleteHooks::Wait => return,
        DeleteHooks::Note => None,
        DeleteHooks::Run(number, steps) => {
            revisions.get_mut(&number).and_then(|Assessed { work, .. }| {
                let revision = &situation.revisions[&number];
                match Stage::of_delete_hooks(steps, occasion, revision, situation, work) {
                    Stage::RollingOut(rollout) if rollout.is_ready() => None,
                    stage => Some((&revision.set, Rc::new(stage))),
                }
            })
        }
    };
    for (revision, Assessed { stage, work }) in
        with_revisions(revisions, situation).filter(|(each, _)| was_in_service(each))
    {
        match &running {
            Some((set, hooks)) => {
                *stage = Stage::Waiting(Wait::DeleteHooks(occasion, Arc::clone(set), hooks.clone()))
            }
            None if is_noted(revision, occasion) => {}
            None => work.revision.push(RevisionTask::NoteHooksDone(occasion)),
        }
    }
}

fn tear_down(revisions: &mut Revisions, situation: &Situation) {
    let mut teardowns = teardowns(situation);
    let post_delete = DeleteHooks::of(Occasion::PostDelete, situation);
    let must_not_end = post_delete.is_some();
    if let Some(hooks) = post_delete {
        hold_back_for_post_delete_hooks(&mut teardowns, situation);
        if matches!(hooks, DeleteHooks::Note) || teardowns.iter().all(Teardown::is_through) {
            return await_hooks(hooks, Occasion::PostDelete, revisions, situation);
        }
    }
    let targets = teardowns.iter().filter(|each| !each.paused).flat_map(|each| &each.targets);
    let hooks =
        Vec::from_iter(targets.filter(|it| matches!(it.step, Step::PassOn)).map(|it| it.entry.clone()));
    let newest = situation.records.active().next_back().filter(|_| !hooks.is_empty());
    if let Some(newest) = newest.and_then(|set| revisions.get_mut(&set.spec.revision)) {
        newest.work.revision.push(RevisionTask::InheritHooks(hooks));
    }
    let order = Order::of(&teardowns, situation.cache);
    let leaving = with_revisions(revisions, situation).filter(|(each, _)| !is_active(&each.set));
    for ((revision, Assessed { stage, work }), teardown) in leaving.zip(teardowns) {
        if !(must_not_end && teardown.is_through()) || is_torn_down(&revision.set) {
            *stage = Stage::of_teardown(teardown, &order, revision, situation, work);
        }
    }
}

/// Adds the [anchor](crate::desired::anchor) to each object that the revision controls and that lacks it. Every apply
/// includes it, so these need no other write. That changes nothing else, so it waits for no phase and no pause.
fn anchor_objects(revision: &Revision, cache: &Cache, work: &mut Work) {
    let current = cache.objects.values().filter(|cached| !cached.needs_reading());
    let known = current.filter_map(|cached| cached.live.as_ref());
    for live in known.filter(|live| live.needs_anchor() && live.is_controlled_by(revision.uid())) {
        work.add(&live.id, &live.type_, Task::Anchor);
    }
}
