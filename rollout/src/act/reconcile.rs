//! One pass over a group: look up, assess, and then act.

use std::collections::{BTreeMap, HashMap};

use crate::{
    act::{
        Acting, adopt_sets, carry_out, create_set, keep_plan_current, look_up, prune_sets, review_rights,
        update_deployment_status, update_set,
    },
    assess::{Assessed, Assessment, SecretTask, assess},
    base::ObjectId,
    desired::{Index, Records, SecretId},
    observed::{ProbeJob, Secrets},
    request::{Action, Reply},
    schedule::{Due, Schedule, limits::BULK_OBJECTS},
    state::Group,
};

/// Adds the requests that are due to the `schedule`. None is asked for again before it has finished.
pub fn reconcile(
    group: &mut Group,
    index: &Index,
    handing_over: &HashMap<ObjectId, usize>,
    schedule: &mut Schedule,
) {
    // Even a damaged group finds out what it declares, since other groups wait to hear that.
    look_up(group, schedule);
    group.reviews().for_each(|(uid, review)| review_rights(uid, review, schedule));
    if group.is_damaged() {
        return;
    }
    let records = group.records();
    group.catch_up(&records, schedule.now);
    let assessment = assess(group, &records, index, handing_over, schedule.now);
    let approval = assessment.template.as_ref().and_then(|template| template.approval.as_ref());
    keep_plan_current(approval, group, &records, index, schedule);
    act(assessment, group, &records, schedule);
}

fn act(assessment: Assessment, group: &mut Group, records: &Records, schedule: &mut Schedule) {
    let Group { deployment, revisions, secrets, cache, writes, probing, .. } = group;
    let (template, acting) =
        (deployment.as_ref().zip(assessment.template), &mut Acting { records, cache, writes, schedule });
    if let Some((deployment, template)) = &template {
        adopt_sets(deployment, template, acting);
    }
    assessment.secrets.into_iter().for_each(|(id, task)| update_secret(id, task, secrets, acting.schedule));
    let mut failures = BTreeMap::new();
    // The newest goes first.
    for (revision, Assessed { stage, work }) in
        revisions.values_mut().zip(assessment.revisions.into_values()).rev()
    {
        acting.schedule.is_bulk |= revision.content.inventory.len() > BULK_OBJECTS;
        revision.rights.is_in_the_way = stage.is_denied();
        let unprobed = carry_out(work, revision, acting);
        if !unprobed.is_empty() {
            let job = || Action::Probe(ProbeJob::new(revision.probes.clone(), unprobed), Reply::pending());
            acting.schedule.send(probing, Due::NOW, job);
        }
        failures
            .extend(update_set(revision, &stage, acting).map(|cause| (revision.set.spec.revision, cause)));
    }
    let Some((deployment, template)) = template else { return };
    if let Some(next) = &template.next {
        create_set(deployment, next, &failures, acting);
    }
    // An old revision may be the only owner yet of Secrets that the template has returned to.
    let uid = records.live_deployment();
    if uid.is_some() && records.pause().is_none() && secrets.are_owned(uid) {
        prune_sets(deployment, acting);
    }
    if !template.is_adopting {
        update_deployment_status(deployment, &template, acting);
    }
}

fn update_secret(id: SecretId, task: SecretTask, secrets: &mut Secrets, schedule: &mut Schedule) {
    let Some(secret) = secrets.get_mut(&id) else { return };
    let account = secret.demand.account(&secret.own);
    let action = match task {
        SecretTask::Own(version, owners) => {
            Action::OwnSecret { id, version, owners, account, reply: Reply::pending() }
        }
        SecretTask::Delete(version, deletion) => Action::DeleteSecret { id, version, deletion, account },
        SecretTask::Await(reviews) => return schedule.await_other_groups(reviews),
    };
    schedule.send(&mut secret.own, Due::NOW, || action);
}
