//! What a deployment does to its revisions, and its status.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, DEFAULT_REVISION_HISTORY_LIMIT},
};
use serde_json::json;

use crate::{
    act::{Acting, revision_of_template, rollback_revision},
    assess::{NextRevision, TemplateStage},
    desired::{
        has_pinned, is_active, is_rollback, is_torn_down,
        meta::{self, controller_uid, is_deleting},
    },
    request::{Origin, RecordWrite},
    state::{Deployment, WritePurpose, has_content, hash_label},
    status::{deployment_status, deployment_transition},
};

/// Adopts the sets that have no controller.
pub fn adopt_sets(deployment: &Deployment, template: &TemplateStage, acting: &mut Acting) {
    for set in &template.orphans {
        let controller = meta::as_controller(&*deployment.object, &acting.records.api_version);
        let others =
            set.metadata.owner_references.iter().flatten().filter(|owner| owner.uid != controller.uid);
        let owners: Vec<_> = others.chain([&controller]).collect();
        // From now on the label stands for the content, so it must be true.
        let hash = match has_content(set, &deployment.object.spec.template.spec) {
            true => Some(&deployment.hash),
            false if is_rollback(set) || is_torn_down(set) => hash_label(set),
            false => hash_label(set).filter(|label| **label != deployment.hash),
        };
        let metadata = json!({"ownerReferences": owners, "labels": {keys::TEMPLATE_HASH: hash}});
        acting.patch(set, WritePurpose::Adopt, json!({"metadata": metadata}));
    }
}

/// Creates the next revision. A rollback waits for the cause, which `failures` has by revision number.
pub fn create_set(
    deployment: &Deployment,
    next: &NextRevision,
    failures: &BTreeMap<i64, String>,
    acting: &mut Acting,
) {
    let (records, object) = (acting.records, &*deployment.object);
    let (set, origin) = match next.rollback {
        None => {
            let mut set = revision_of_template(deployment, next.number, records);
            if let Some(content) = &next.approved {
                // Pinned from the start, so that no Secret can be exchanged after the approval.
                set.status.observed_phases.clone_from(content);
                set.status.approver.clone_from(&object.status.approver);
            }
            (set, Origin::of_template(object, records))
        }
        Some((failed, good)) => {
            let Some(cause) = failures.get(&failed.spec.revision) else { return };
            let set = rollback_revision(deployment, next.number, failed, cause, good, records);
            (set, Origin::Revision(meta::as_owner(good, &records.api_version)))
        }
    };
    let address = ObjectMeta { name: set.metadata.name.clone(), ..Default::default() };
    acting.write(&address, WritePurpose::Create, || RecordWrite::CreateSet(set.into(), origin.into()));
}

/// Deletes the archived sets beyond the history limit.
pub fn prune_sets(deployment: &Deployment, acting: &mut Acting) {
    let records = acting.records;
    let limit = deployment.object.spec.revision_history_limit.unwrap_or(DEFAULT_REVISION_HISTORY_LIMIT);
    let fallback = deployment.fallback(records).map(|set| set.spec.revision);
    let archived = records.sets.iter().filter(|set| {
        !is_active(set)
            && Some(set.spec.revision) != fallback
            && !is_deleting(&set.metadata)
            && controller_uid(&set.metadata) == records.live_deployment()
    });
    // A teardown tells an undo by the revision that has had the same content.
    let is_tearing_down = records.sets.iter().any(|set| !is_active(set) && !is_torn_down(set));
    let content =
        records.active().next_back().filter(|_| is_tearing_down).map(|set| &set.status.observed_phases);
    let is_needed =
        |set: &ClusterObjectSet| !is_torn_down(set) || content.is_some_and(|it| has_pinned(set, it));
    for set in archived.rev().skip(limit.try_into().unwrap_or(0)).filter(|set| !is_needed(set)) {
        acting.write(&set.metadata, WritePurpose::Prune, || RecordWrite::DeleteSet(set.clone()));
    }
}

pub fn update_deployment_status(deployment: &Deployment, template: &TemplateStage, acting: &mut Acting) {
    let (object, records) = (&*deployment.object, acting.records);
    let active = Vec::from_iter(deployment.revisions(records).filter(|set| is_active(set)));
    let Some(mut status) = deployment_status(object, template, &active, records, acting.schedule.now) else {
        return;
    };
    status.revision = deployment.highest_number(records);
    if status != object.status {
        acting.write(&object.metadata, WritePurpose::Status, || {
            let (transition, mut updated) =
                (deployment_transition(object, &status, records), Box::new(object.clone()));
            updated.status = status;
            RecordWrite::DeploymentStatus(updated, transition.map(Box::new))
        });
    }
}
