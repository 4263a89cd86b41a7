//! One pass over a group: look up, assess, and then act.

use std::collections::{BTreeMap, HashMap};

use crate::act::deployment::prune_sets;
use crate::{
    act::{
        context::Acting,
        deployment::{adopt_sets, create_set, update_deployment_status},
        lookups::{look_up, review_rights},
        set::update_set,
        tasks::carry_out,
    },
    assess::{
        assessment::{Assessed, Assessment, assess},
        packed_secrets::SecretTask,
    },
    base::identity::ObjectId,
    desired::{index::Index, records::Records, references::SecretId},
    observed::{probe::ProbeJob, secrets::Secrets},
    request::{action::Action, reply::Reply},
    schedule::{limits::BULK_OBJECTS, scheduler::Schedule, timing::Due},
    state::group::Group,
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
        update_deployment_status(deployment, &template.progress, acting);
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
