//! Turns a revision's tasks into requests.

use std::sync::Arc;

use objectset_openapi::keys;
use serde_json::json;

use crate::{
    act::{Acting, Owner, discover},
    assess::{HOOKS_DONE, RevisionTask, Task, Work, note_key},
    base::{Account, Identity, ObjectId, ObjectType, Resource},
    desired::{RECOVERY, inheriting, is_active, meta},
    observed::{Cache, Live, Observation},
    request::{Action, ObjectAction, Reply, Request},
    schedule::Due,
    state::{Revision, WritePurpose},
    status::stored_time,
    write::{Apply, Patch},
};

/// Does the `work`. Returns the objects whose probes must run elsewhere.
pub fn carry_out(work: Work, revision: &mut Revision, acting: &mut Acting) -> Vec<Observation> {
    work.wake.map(|wake| acting.schedule.reached(wake));
    work.revision.into_iter().for_each(|task| for_revision(task, revision, acting));
    let (mut unprobed, mut wants_volumes) = (Vec::new(), false);
    for (id, type_, task) in work.objects {
        let Acting { cache, schedule, .. } = acting;
        match task {
            Task::Discover => discover(&type_, cache.kinds.entry(type_.clone()).or_default(), schedule),
            Task::FindVolumes => {
                // Only a teardown goes by a StatefulSet's policy for its claims.
                revision.volumes.cover(&id, cache.live(&id).filter(|_| !is_active(&revision.set)));
                wants_volumes = true;
            }
            Task::Probe => unprobed.extend(unprobed_object(&id, &type_, revision, cache)),
            Task::Ask(hint) => {
                schedule.send(cache.hints.attempt(&hint), Due::NOW, || Action::Ask(hint, Reply::pending()));
            }
            Task::Settle => revision.requests.settle(&id),
            Task::CountRun => cache.live(&id).into_iter().for_each(|live| revision.count_run(live)),
            Task::InheritRun => revision.inherit_run(&id),
            Task::NoteRoleGone => _ = schedule.reached(revision.teardown.see_role_gone(&id, schedule.now)),
            Task::Diagnose { .. } | Task::Inspect(_) | Task::DeleteStuckPod(_) => {
                _ = for_pods(task, &id, &type_, revision, acting)
            }
            task => _ = for_object(task, &id, &type_, revision, acting),
        }
    }
    if wants_volumes {
        let (uid, (scope, attempt)) = (revision.uid().into(), revision.volumes.next());
        let search = || Action::FindVolumes { revision: uid, scope: scope.clone(), reply: Reply::pending() };
        acting.schedule.send(attempt, Due::NOW, search);
    }
    unprobed
}

fn for_revision(task: RevisionTask, revision: &mut Revision, acting: &mut Acting) {
    let (set, now) = (&*revision.set, acting.schedule.now);
    match task {
        RevisionTask::NoteStart => {
            acting.annotate(set, WritePurpose::RememberStart, json!({keys::STARTED: stored_time(now)}))
        }
        RevisionTask::NoteRecovery => {
            acting.annotate(set, WritePurpose::RememberHooks, json!({keys::OCCASION: RECOVERY}))
        }
        RevisionTask::NoteHooksDone(occasion) => {
            acting.annotate(set, WritePurpose::RememberHooks, json!({note_key(occasion): HOOKS_DONE}))
        }
        RevisionTask::InheritHooks(hooks) => {
            let noted = keys::annotation(&set.metadata, keys::INHERITED_HOOKS).unwrap_or_default();
            let note = inheriting(noted, hooks.iter());
            acting.annotate(set, WritePurpose::RememberHooks, json!({keys::INHERITED_HOOKS: note}));
        }
        RevisionTask::Replacing(digests) => revision.replacing = digests,
        RevisionTask::Soak { ready_since, disturbed_at } => {
            (revision.ready_since, revision.deadline.disturbed_at) = (ready_since, disturbed_at)
        }
        RevisionTask::FindDependents => {
            let search = Action::FindDependents {
                owner: revision.uid().into(),
                kinds: revision.noted_kinds(),
                reply: Reply::pending(),
            };
            acting.schedule.send(&mut revision.teardown.search, Due::NOW, || search);
        }
        RevisionTask::FindReleased => {
            let search = Action::FindReleased {
                revision: revision.uid().into(),
                group: acting.records.group.clone(),
                reply: Reply::pending(),
            };
            acting.schedule.send(&mut revision.teardown.search_for_released, Due::NOW, || search);
        }
        RevisionTask::AwaitOtherGroups(reviews) => acting.schedule.await_other_groups(reviews),
    }
}

/// Sends the request for an object. `None` if something that it needs is not known after all.
fn for_object(
    task: Task,
    id: &ObjectId,
    type_: &ObjectType,
    revision: &mut Revision,
    acting: &mut Acting,
) -> Option<()> {
    let (Revision { set, subject, content, rights, requests, anchoring, .. }, records) =
        (revision, acting.records);
    let (resource, cached) = (acting.cache.resource(type_)?, acting.cache.objects.get(id));
    let live = cached.and_then(|cached| cached.live.as_ref());
    let is_observation = matches!(task, Task::Observe | Task::Survey { .. });
    let due = if matches!(task, Task::Poll) { Due::for_poll(cached?) } else { Due::NOW };
    let is_repair = matches!(&task, Task::Apply { options, .. } if options.on_drift.is_some());
    let log = match task {
        Task::Anchor if requests.is_running(id) => return None,
        Task::Anchor => anchoring,
        _ => requests,
    };
    let (objects, changes) = (content.inventory.len(), cached.map_or(0, |cached| cached.changes));
    // The request is built only if it goes now.
    acting.schedule.send_for_object(log, objects, id, due, || {
        let request = match (task, live.map(|live| Owner { set, records, live }), content.manifest(id)) {
            (Task::Survey { with_owners }, ..) => Request::survey(with_owners),
            (Task::Apply { options, dry_run, repair }, _, Some(manifest)) => {
                let apply = Apply::new(manifest, set, records, live, Arc::unwrap_or_clone(options));
                Request::Apply(Apply { dry_run, repair, ..apply }.into(), Reply::pending())
            }
            (Task::GrowClaims, _, Some(manifest)) => Request::grow_claims(manifest, false),
            (Task::Anchor, Some(owner), _) => Request::patch(owner.anchor()),
            (Task::TakeControl, Some(owner), _) => Request::patch(owner.take_control()),
            (Task::RetainClaims, Some(owner), _) => {
                Request::patch(Patch::RetainClaims(owner.live.version.clone()))
            }
            (Task::HandOver(terms), Some(owner), _) => Request::patch(owner.hand_over(*terms)),
            (Task::Release(release), Some(owner), _) => Request::patch(owner.release(release)),
            (Task::Delete(deletion), Some(owner), _) => Request::delete(owner.live, deletion),
            _ => Request::read(),
        };
        let account = if is_observation { Account::Server } else { rights.account().clone() };
        let action = ObjectAction::new(subject.clone(), id.clone(), resource.clone(), request, account);
        let deployment = records.deployment.as_deref().filter(|_| is_repair);
        let deployment = deployment.map(|each| meta::as_subject(each, &records.api_version).into());
        ObjectAction { changes, deployment, ..action }
    });
    Some(())
}

/// The same for the pods of a workload.
fn for_pods(
    task: Task,
    id: &ObjectId,
    type_: &ObjectType,
    revision: &mut Revision,
    acting: &mut Acting,
) -> Option<()> {
    let (Revision { subject, rights, inspections, .. }, now) = (revision, acting.schedule.now);
    let inspection = inspections.of(acting.cache.live(id)?, now);
    let action = |id: &ObjectId, resource, request| {
        ObjectAction::new(subject.clone(), id.clone(), resource, request, rights.account().clone())
    };
    let at = match task {
        Task::Diagnose { failed_at, is_urgent } => {
            inspection.failed_at = failed_at;
            is_urgent.then_some(now)
        }
        Task::Inspect(at) => Some(at?),
        Task::DeleteStuckPod(deletion) if !inspection.attempt.running => {
            let (pod, pods) =
                (inspection.findings.stuck_pod.take()?.live, Resource::built_in("v1", "Pod", true));
            let deletion = action(&pod.id, pods.into(), Request::delete(&pod, deletion));
            return acting.schedule.send_for_pods(inspections, id, Due::NOW, deletion).then_some(());
        }
        _ => return None,
    };
    let due = Due::for_inspection(inspection, at);
    let request = action(id, acting.cache.resource(type_)?.clone(), Request::Inspect(Reply::pending()));
    acting.schedule.send_for_pods(inspections, id, due, request).then_some(())
}

fn unprobed_object(
    id: &Identity,
    type_: &Arc<ObjectType>,
    revision: &Revision,
    cache: &Cache,
) -> Option<Observation> {
    let cached = cache.objects.get(id)?;
    let json = cached.verdict(revision.probes.key, type_)?.failures.as_ref().err()?.clone();
    Some(Observation { live: Live { type_: type_.clone(), ..cached.live.clone()? }, json })
}
