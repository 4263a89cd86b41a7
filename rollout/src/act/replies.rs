//! Passes the reply to each request on to the part of the group that has asked.

use jiff::Timestamp;

use crate::{
    base::{Failure, Outcome},
    desired::is_active,
    observed::{Applied, KnownDrift, Observation, ProbeJob},
    request::{Action, Deleted, ObjectAction, Request},
    state::{Group, RequestKind, Revision},
    write::{ApplyReply, Patch, Written},
};

/// Takes the end of an action.
pub fn finished(group: &mut Group, action: Action, outcome: Outcome, now: Timestamp) {
    group.needs_refresh |= !matches!(
        action,
        Action::Object(_) | Action::Record(_) | Action::Probe(..) | Action::Ask(..) | Action::Plan(..)
    );
    match action {
        Action::Discover(type_, reply) => group.cache.discovered(&type_, reply.resolve(outcome), now),
        Action::FetchSecret { id, reply, .. } => group.secrets.fetched(&id, reply.resolve(outcome), now),
        Action::OwnSecret { id, owners, reply, .. } => {
            group.secrets.owned(&id, owners, reply.resolve(outcome), now)
        }
        Action::DeleteSecret { id, .. } => group.secrets.owned(&id, Vec::new(), outcome.map(|()| None), now),
        Action::FindDependents { owner, reply, .. } => {
            group.dependents_found(&owner, reply.resolve(outcome), now)
        }
        Action::FindReleased { revision, reply, .. } => {
            group.released_found(&revision, reply.resolve(outcome), now)
        }
        Action::FindVolumes { revision, scope, reply } => {
            group.volumes_found(&revision, scope, reply.resolve(outcome), now)
        }
        Action::ReviewRights { uid, needs, reply, .. } => {
            if let Some((_, review)) = group.reviews().find(|(each, _)| *each == uid) {
                review.answered(needs, reply.resolve(outcome), now);
            }
        }
        Action::Ask(hint, reply) => group.cache.hints.finished(hint, reply.resolve(outcome), now),
        Action::Probe(job, reply) => probed(group, &job, reply.resolve(outcome).unwrap_or_default()),
        Action::Plan(request, reply) => {
            group.planning.get_or_insert_default().finished(request.basis, reply.resolve(outcome), now)
        }
        Action::Record(write) => group.writes.finished(&write.name, write.purpose, outcome, now),
        Action::Object(ObjectAction { workload: Some(workload), revision, request, .. }) => {
            let findings = if let Request::Inspect(reply) = request {
                Some(reply.resolve(outcome.clone()))
            } else {
                None
            };
            if let Some(revision) = revision.uid.as_deref().and_then(|uid| group.revision_mut(uid)) {
                revision.inspections.finished(&workload, findings, outcome.as_ref().err(), now);
            }
        }
        Action::Object(action) => {
            tell_revision(group, &action, &outcome, now);
            match outcome {
                Ok(()) => tell_cache(group, action, now),
                Err(failure) => tell_cache_of_failure(group, &action, &failure),
            }
        }
    }
}

fn probed(group: &mut Group, job: &ProbeJob, verdicts: Vec<Option<Vec<String>>>) {
    group.probing.running = false;
    for (Observation { live, .. }, failures) in job.objects.iter().zip(verdicts) {
        if let Some((cached, failures)) = group.cache.objects.get_mut(&live.id).zip(failures) {
            cached.see_verdict(job.probes.key, live, failures);
        }
    }
}

fn tell_revision(group: &mut Group, action: &ObjectAction, outcome: &Outcome, now: Timestamp) {
    let ObjectAction { id, request, .. } = action;
    if let Request::Survey { with_owners, reply } = request
        && let Some(Some(contents)) = reply.get()
    {
        group.surveyed(action.revision_uid(), id, contents, *with_owners, now);
    }
    if request.owner_change().is_some() {
        group.revisions.values_mut().for_each(|revision| revision.teardown.invalidate_surveys());
    }
    let order = group.cache.live(id).map_or(0, |live| live.version.order());
    let is_current = group.cache.objects.get(id).is_some_and(|cached| cached.changes == action.changes);
    let Some(revision) = group.revision_mut(action.revision_uid()) else { return };
    if let (Request::GrowClaims(_, reply), Ok(())) = (request, outcome) {
        reply
            .get()
            .into_iter()
            .for_each(|changes| revision.see_claims(id, changes, is_current.then_some(order)));
    }
    if matches!(request, Request::Delete(..))
        && id.is_workload()
        && revision.content.manifest(id).is_none()
        && outcome.is_ok()
    {
        revision.displaced_at = Some(now);
    }
    let Revision { rights, requests, anchoring, teardown, .. } = revision;
    let log = if matches!(request, Request::Patch(Patch::Anchor(..), _)) { anchoring } else { requests };
    let kind = match request {
        Request::Read(_) | Request::Survey { .. } | Request::Inspect(_) => RequestKind::Read,
        Request::Apply(apply, reply) => match reply.get() {
            Some(ApplyReply::Immutable(refusal)) => return log.refused(id, refusal.clone()),
            Some(ApplyReply::HeldUp(predecessor)) => return log.held_up(id, predecessor.clone(), now),
            _ => RequestKind::Apply { creates: apply.target.is_none(), dry_run: apply.dry_run },
        },
        Request::GrowClaims(..) | Request::Patch(..) | Request::Delete(..) => RequestKind::OtherWrite,
    };
    log.finished(id, kind, outcome.clone().err(), now);
    if outcome.as_ref().is_err_and(Failure::is_lack_of_rights) {
        rights.invalidate();
    }
    if matches!(request, Request::Delete(..)) {
        teardown.tried_to_delete(id);
    }
    if let Some(reason) = request.owner_change().and_then(|it| it.reason.as_ref()).filter(|_| outcome.is_ok())
    {
        teardown.released(id, reason);
    }
}

/// What a reply has shown of an object.
enum Seen {
    Missing,
    Object(Box<Observation>),
    /// It is as the revision with this UID declares it.
    Applied {
        written: Box<Written>,
        by: String,
    },
}

fn tell_cache(group: &mut Group, action: ObjectAction, now: Timestamp) {
    match &action.request {
        Request::Apply(apply, reply) => match reply.get() {
            Some(ApplyReply::Immutable(_)) => return tell_cache_of_rejection(group, &action),
            Some(ApplyReply::HeldUp(_)) => return,
            Some(ApplyReply::Drifted(fields)) => {
                let (from, fields) = (action.revision_uid().into(), fields.clone());
                let drift = apply.target.clone().map(|version| KnownDrift { from, fields, at: now, version });
                return group.cache.objects.entry(action.id.clone()).or_default().drift = drift.map(Box::new);
            }
            _ => {}
        },
        Request::GrowClaims(..) => return,
        _ => {}
    }
    let (writes, uid) = (action.writes(), action.revision_uid().to_owned());
    let ObjectAction { id, request, changes, .. } = action;
    let alteration = || group.cache.objects.get(&id)?.applied.as_ref()?.alteration.clone();
    let seen = seen(request, uid, alteration);
    if seen.is_none() && !writes {
        return;
    }
    let cached = group.cache.objects.entry(id.clone()).or_default();
    let Some(seen) = seen else {
        cached.stale = true;
        return;
    };
    cached.is_inherited = false;
    cached.read_after.take_if(|after| changes >= *after);
    let is_current = cached.changes == changes;
    match seen {
        Seen::Object(object) => group.track(*object, is_current, now),
        Seen::Applied { written, by } => {
            let Written { object, was_unchanged, alteration, .. } = *written;
            cached.drift = None;
            let earlier = cached.applied_by(&by).filter(|_| !was_unchanged);
            let repairs = earlier.map_or(0, |applied| applied.repairs_after(now));
            cached.awaited_by.take_if(|uid| *uid == by);
            let (fields, order) = (object.live.fields, object.live.version.order());
            cached.applied = Some(Applied { by, fields, at: now, order, alteration, repairs });
            group.track(object, is_current, now);
        }
        Seen::Missing => {
            let awaited_by = cached.awaited_by.as_deref().filter(|_| cached.live.is_some());
            // The cause of the rejection has gone with the object.
            for revision in group.revisions.values_mut().filter(|each| Some(each.uid()) == awaited_by) {
                revision.requests.settle(&id);
            }
            cached.see_missing(is_current, now);
        }
    }
}

/// `None` if the reply to the revision with this UID does not show the object. A hand-over keeps its `alteration`.
fn seen(request: Request, revision: String, alteration: impl Fn() -> Option<Box<str>>) -> Option<Seen> {
    Some(match request {
        Request::Read(reply) => reply.resolve(Ok(())).ok()?.map_or(Seen::Missing, Seen::Object),
        Request::Survey { reply, .. } => reply.get()?.is_none().then_some(Seen::Missing)?,
        Request::Inspect(_) | Request::GrowClaims(..) => return None,
        Request::Apply(_, reply) => match reply.resolve(Ok(())).ok()? {
            ApplyReply::Applied(written) => Seen::Applied { written, by: revision },
            ApplyReply::Migrating(object) => Seen::Object(object),
            ApplyReply::Accepted
            | ApplyReply::Previewed(_)
            | ApplyReply::Drifted(_)
            | ApplyReply::Immutable(_)
            | ApplyReply::HeldUp(_) => return None,
        },
        Request::Patch(patch, reply) => {
            match (reply.resolve(Ok(())).ok()?, patch.owner_change().and_then(|it| it.unchanged_in.as_ref()))
            {
                (None, _) => Seen::Missing,
                (Some(object), Some(sibling)) => {
                    let written = Written {
                        object: *object,
                        was_unchanged: false,
                        alteration: alteration(),
                        repaired: None,
                    };
                    Seen::Applied { written: written.into(), by: sibling.uid.clone() }
                }
                (Some(object), None) => Seen::Object(object),
            }
        }
        Request::Delete(.., reply) => (*reply.get()? == Deleted::Gone).then_some(Seen::Missing)?,
    })
}

fn tell_cache_of_failure(group: &mut Group, action: &ObjectAction, failure: &Failure) {
    match failure {
        Failure::KindGone => group.cache.lose_kind(&action.resource.type_),
        Failure::Rejected(_) => tell_cache_of_rejection(group, action),
        Failure::Outdated => {}
        Failure::Transient(_) if !action.writes() => {}
        Failure::Conflict | Failure::Transient(_) => {
            group.cache.objects.entry(action.id.clone()).or_default().stale = true
        }
    }
}

fn tell_cache_of_rejection(group: &mut Group, action: &ObjectAction) {
    let Some(cached) = group.cache.objects.get_mut(&action.id) else { return };
    // No watch would tell us that the cause has gone with a change of an unlabelled object.
    cached.stale |= cached.live.as_ref().is_some_and(|live| live.group.is_none());
    let newest = group.revisions.values().rfind(|revision| is_active(&revision.set));
    if let Request::Apply(apply, _) = &action.request
        && newest.is_some_and(|each| each.uid() == action.revision_uid())
    {
        cached.awaited_by = apply.target.is_some().then(|| action.revision_uid().into());
    }
}
