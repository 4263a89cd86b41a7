//! Keeps the plugin working with the first release, in a cluster's server and in its deployments.

use anyhow::{Error, Result, anyhow};
use objectset_openapi::{
    keys, progress,
    v1::{ClusterObjectDeployment, Condition, ReplacePolicy},
};

use serde_json::json;

use crate::{
    bundle::Manifest,
    cluster::{Cluster, has_code, is_unknown_field},
};

/// Every release obeys the first of these, and the others ask for what happens anyway.
const NEEDING_NOTHING: [(&str, &str); 5] = [
    (keys::KEEP, "true"),
    (keys::KEEP, "false"),
    (keys::SHARED, "false"),
    (keys::HOOK, "false"),
    (keys::REPLACE, "Never"),
];

/// The fields that the first release lacks and that only a flag sets, with that flag.
const FLAGS: [(&str, &str); 4] = [
    ("minReadySeconds", "--min-ready"),
    ("failurePolicy", "--on-failure"),
    ("dependsOn", "--depends-on"),
    ("serviceAccount", "--service-account"),
];

fn too_old(need: &str) -> Error {
    anyhow!(
        "the cluster's objectset-apiserver is too old for {need}. Nothing was written. Upgrade the server first."
    )
}

/// Refuses to go on with a server that deletes data by default, or ignores what the plugin writes for a `need`. Any
/// other knows the annotation `allow`, and so refuses it with no value.
pub(super) async fn require_current(cluster: &Cluster, name: &str, need: &str) -> Result<()> {
    let probe = json!({"metadata": {"annotations": {keys::ALLOW: ""}}});
    match cluster.patch::<ClusterObjectDeployment>(name, &probe, true).await {
        Ok(_) => Err(too_old(need)),
        Err(error) if has_code(&error, 422) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Leaves the default `replacePolicy` out where it would do harm, and refuses settings that the server would
/// ignore. Returns what the server makes of the deployment in a `rehearsal`.
pub(super) async fn fit(
    deployment: &mut ClusterObjectDeployment,
    current: Option<&ClusterObjectDeployment>,
    objects: &[Manifest],
    chosen_policy: Option<ReplacePolicy>,
    rehearsal: impl AsyncFn(&ClusterObjectDeployment) -> Result<ClusterObjectDeployment>,
) -> Result<ClusterObjectDeployment> {
    let rehearsal = async |deployment: &_| {
        rehearsal(deployment).await.map_err(|error| {
            let unknown = FLAGS.iter().find(|(field, _)| is_unknown_field(&error, field));
            unknown.map_or(error, |(_, flag)| too_old(flag))
        })
    };
    let policy = deployment.spec.template.spec.replace_policy.take();
    // Unchanged input makes no revision, unless it may be stuck for want of the policy.
    let is_installed = current.is_some_and(|current| {
        let progressing = Condition::find(&current.status.conditions, Condition::PROGRESSING);
        let is_stuck = |condition: &Condition| {
            [progress::PRECONDITIONS_NOT_MET, progress::DEADLINE_EXCEEDED].contains(&&*condition.reason)
        };
        current.spec.template == deployment.spec.template && !progressing.is_some_and(is_stuck)
    });
    let policy = policy.filter(|_| chosen_policy.is_some() || !is_installed);
    let need = setting(objects).or_else(|| chosen_policy.and(policy).map(|_| "--replace".into()));
    if policy.is_some() || need.is_some() {
        // A server that knows this field obeys all the settings.
        deployment.spec.template.spec.replace_policy = policy.or(Some(ReplacePolicy::Never));
        match (rehearsal(deployment).await, need) {
            (Err(error), Some(need)) if is_unknown_field(&error, "replacePolicy") => {
                return Err(too_old(&need));
            }
            (Err(error), None) if is_unknown_field(&error, "replacePolicy") => {}
            (Ok(_), _) if policy.is_none() => {}
            (outcome, _) => return outcome,
        }
        deployment.spec.template.spec.replace_policy = None;
    }
    rehearsal(deployment).await
}

/// Names a setting of these objects that the first release would ignore.
fn setting(objects: &[Manifest]) -> Option<String> {
    objects.iter().find_map(|object| {
        let mut settings = keys::SETTINGS.iter().filter_map(|(key, _)| Some((*key, object.annotation(key)?)));
        let (key, value) = settings.find(|setting| !NEEDING_NOTHING.contains(setting))?;
        Some(format!("the annotation {key}: {value:?} in {}", object.origin))
    })
}
