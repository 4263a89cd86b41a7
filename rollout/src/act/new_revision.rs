//! The sets that a deployment creates.

use objectset_openapi::{
    CONTROLLER_USER, keys,
    v1::{
        ClusterObjectDeployment, ClusterObjectSet, ReplacePolicy, SetSpec, Template, TemplateMetadata,
        TemplateSpec,
    },
};
use serde_json::json;

use crate::{
    desired::{Occasion, Records, UNDO, meta},
    state::{Deployment, hash_label},
    status::failed_template,
};

/// With no deadline, a rollback that is stuck could never say so.
const ROLLBACK_DEADLINE_MINUTES: i32 = 10;

/// A new revision of the template, with no phases yet.
pub fn revision_of_template(deployment: &Deployment, number: i64, records: &Records) -> ClusterObjectSet {
    let Template { mut metadata, spec, .. } = deployment.object.spec.template.clone();
    let inherited =
        |key: &str| Some((key.into(), keys::annotation(&deployment.object.metadata, key)?.into()));
    metadata
        .annotations
        .extend(keys::BUNDLE_ANNOTATIONS.into_iter().chain([keys::CHANGE_CAUSE]).filter_map(inherited));
    let undone = keys::annotation(&deployment.object.metadata, keys::UNDO).and_then(|text| text.parse().ok());
    let is_undo = undone.is_some() && undone == deployment.object.metadata.generation;
    let occasion = Occasion::note_for_next(records).or(is_undo.then_some(UNDO));
    let occasion = occasion.map(|note| (keys::OCCASION, note.into()));
    let retry = deployment.retried(records).map(|set| (keys::RETRY_OF, set.spec.revision.to_string()));
    let undo = undone_to(&deployment.object).filter(|_| retry.is_none()).map(|to| (keys::UNDO_TO, to.into()));
    let state = occasion.into_iter().chain(retry).chain(undo);
    let mut set = new_set(deployment, (number, &deployment.hash), metadata, spec, state, records);
    set.status.author.clone_from(&deployment.object.status.author);
    set
}

/// The number of the revision that the present template is taken from, if an undo has written it.
fn undone_to(deployment: &ClusterObjectDeployment) -> Option<&str> {
    let (generation, number) = keys::annotation(&deployment.metadata, keys::UNDO_TO)?.split_once(':')?;
    (generation.parse().ok() == deployment.metadata.generation).then_some(number)
}

/// A new revision with the content of the `good` one, in place of the one that has `failed`.
pub fn rollback_revision(
    deployment: &Deployment,
    number: i64,
    failed: &ClusterObjectSet,
    cause: &str,
    good: &ClusterObjectSet,
    records: &Records,
) -> ClusterObjectSet {
    let mut spec = good.spec.template();
    // What had to be replaced on the way here must be replaced on the way back.
    if spec.replace_policy != Some(ReplacePolicy::Always) {
        spec.replace_policy =
            failed.spec.replace_policy.filter(|it| *it != ReplacePolicy::Never).or(spec.replace_policy);
    }
    // A rollback must not gain the server's rights.
    spec.service_account = spec.service_account.or(failed.spec.service_account.clone());
    let deadline = spec.progress_deadline_minutes.or(failed.spec.progress_deadline_minutes);
    spec.progress_deadline_minutes = deadline.or(Some(ROLLBACK_DEADLINE_MINUTES));
    let [labels, mut annotations] =
        [&good.metadata.labels, &good.metadata.annotations].map(|each| each.clone().unwrap_or_default());
    let keep = keys::annotation(&failed.metadata, keys::KEEP).filter(|keep| *keep != "false");
    annotations.extend(keep.map(|keep| (keys::KEEP.into(), keep.into())));
    annotations.remove(keys::CHANGE_CAUSE);
    // A template that awaits approval is not the one that has failed.
    let hash = hash_label(failed).unwrap_or(&deployment.hash);
    let note = json!(failed_template(hash, failed, cause, good)).to_string();
    let metadata = TemplateMetadata { labels, annotations };
    let mut set = new_set(deployment, (number, hash), metadata, spec, [(keys::ROLLBACK, note)], records);
    set.status.author = Some(CONTROLLER_USER.into());
    set
}

/// `state` are the annotations that speak of this one revision.
fn new_set(
    deployment: &Deployment,
    (number, hash): (i64, &str),
    mut metadata: TemplateMetadata,
    mut spec: TemplateSpec,
    state: impl IntoIterator<Item = (&'static str, String)>,
    records: &Records,
) -> ClusterObjectSet {
    metadata.labels.insert(keys::TEMPLATE_HASH.into(), hash.into());
    metadata.annotations.retain(|key, _| !keys::is_revision_state(key));
    metadata.annotations.extend(state.into_iter().map(|(key, value)| (key.into(), value)));
    spec.phases.clear();
    let name = format!("{}-{number}", records.group);
    let mut set = ClusterObjectSet::new(name, SetSpec::new(&*records.group, number, spec));
    set.metadata.labels = Some(metadata.labels);
    set.metadata.annotations = Some(metadata.annotations).filter(|annotations| !annotations.is_empty());
    set.metadata.owner_references =
        Some(vec![meta::as_controller(&*deployment.object, &records.api_version)]);
    set.metadata.finalizers = Some(vec![keys::TEARDOWN.into()]);
    set
}
