//! Makes a deployment's template the plugin's, whoever has written it so far.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use serde_json::{Value, json};

use crate::cluster::{Cluster, FIELD_MANAGER, has_code};

const CONFLICT_RETRIES: usize = 5;
/// The fields that a cleared setting leaves out, each after its parent.
const OPTIONAL_SETTINGS: [(&str, &str); 11] = [
    ("/spec", "approval"),
    ("/spec", "driftPolicy"),
    ("/spec", "failurePolicy"),
    ("/spec", "revisionHistoryLimit"),
    ("/spec/template/spec", "chart"),
    ("/spec/template/spec", "dependsOn"),
    ("/spec/template/spec", "healthChecks"),
    ("/spec/template/spec", "minReadySeconds"),
    ("/spec/template/spec", "progressDeadlineMinutes"),
    ("/spec/template/spec", "replacePolicy"),
    ("/spec/template/spec", "serviceAccount"),
];

/// What the server would make of the deployment.
pub(super) async fn rehearse(
    cluster: &Cluster,
    current: Option<&ClusterObjectDeployment>,
    deployment: &ClusterObjectDeployment,
) -> Result<ClusterObjectDeployment> {
    if current.and_then(claimed_entries).is_none() {
        return cluster.apply(deployment, true).await;
    }
    // Until the template is claimed, an apply would add our phases to those of others.
    let mut patch = json!(deployment);
    // A merge patch removes only what it names.
    for (parent, key) in OPTIONAL_SETTINGS {
        if let Some(Value::Object(fields)) = patch.pointer_mut(parent) {
            fields.entry(key).or_insert(Value::Null);
        }
    }
    cluster.patch(deployment.name(), &patch, true).await
}

/// An apply removes only what its own manager set. So that no phase from `kubectl apply` or `kubectl edit`
/// lingers, the template, the settings and the annotations that revisions inherit become ours first.
pub(super) async fn claim_template(cluster: &Cluster, mut current: ClusterObjectDeployment) -> Result<()> {
    let mut retries = 0..CONFLICT_RETRIES;
    while let Some(entries) = claimed_entries(&current) {
        let version = &current.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "managedFields": entries}});
        match cluster.patch::<ClusterObjectDeployment>(current.name(), &patch, false).await {
            Err(error) if has_code(&error, 409) && retries.next().is_some() => {
                current = cluster.deployment(current.name()).await?;
            }
            patched => return patched.map(drop),
        }
    }
    Ok(())
}

/// `None` if there is nothing to claim.
fn claimed_entries(deployment: &ClusterObjectDeployment) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = deployment.metadata.managed_fields.clone()?;
    let is_ours = |entry: &mut ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
    };
    let ours = entries.extract_if(.., is_ours).next().and_then(|entry| entry.fields_v1);
    let (mut fields, mut claimed) = (ours.map_or(json!({}), |fields| fields.0), false);
    let annotations = keys::BUNDLE_ANNOTATIONS.iter().chain(&[keys::CHANGE_CAUSE]);
    let annotations =
        Vec::from_iter(annotations.map(|key| ("/f:metadata/f:annotations", format!("f:{key}"))));
    let spec = ["template", "approval", "driftPolicy", "failurePolicy", "revisionHistoryLimit"]
        .map(|key| ("/f:spec", format!("f:{key}")));
    for FieldsV1(theirs) in entries.iter_mut().filter_map(|entry| entry.fields_v1.as_mut()) {
        for (parent, key) in annotations.iter().chain(&spec) {
            if let Some(taken) = theirs.pointer_mut(parent).and_then(|set| set.as_object_mut()?.remove(key)) {
                let steps = parent.split('/').skip(1).chain([key.as_str()]);
                unite(steps.fold(&mut fields, |set, step| &mut set[step]), taken);
                claimed = true;
            }
        }
    }
    entries.push(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: Some(deployment.api_version.clone()),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(fields)),
        ..Default::default()
    });
    claimed.then_some(entries)
}

fn unite(ours: &mut Value, theirs: Value) {
    match theirs {
        Value::Object(children) if ours.is_object() => {
            children.into_iter().for_each(|(key, child)| unite(&mut ours[key], child));
        }
        theirs => *ours = theirs,
    }
}
