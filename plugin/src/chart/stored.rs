//! The values and notes that revisions store, and the commands `values` and `notes`.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;
use objectset_openapi::{
    keys,
    v1::{Chart, ClusterObjectDeployment},
    yaml,
};
use serde_json::json;

use crate::{
    args::Format,
    bundle::StoredValues,
    cluster::{Cluster, collection_of},
    output::{self, printable},
};

/// What a deployment brings to the next rendering of a chart.
#[derive(Default)]
pub(crate) struct Installed {
    pub(super) release_name: Option<String>,
    /// `None` if it has no chart.
    pub(super) stored: Option<Result<StoredValues>>,
    /// The number of its latest revision, once one has completed.
    pub(super) revision: Option<i64>,
}

impl Installed {
    pub(crate) async fn of(cluster: &Cluster, deployment: Option<&ClusterObjectDeployment>) -> Result<Self> {
        let Some(deployment) = deployment else { return Ok(Self::default()) };
        let template = &deployment.spec.template;
        let adopted = template.metadata.annotations.get(keys::HELM_RELEASE).and_then(|it| it.split_once('/'));
        let (chart, mut stored) = (chart_in_force(cluster, deployment).await?, None);
        if let Some(chart) = &chart {
            stored = Some(read(cluster, chart).await);
        }
        let is_installed = cluster.has_completed(deployment).await?;
        Ok(Self {
            release_name: chart.map(|it| it.release_name).or(adopted.map(|(_, name)| name.into())),
            stored,
            revision: deployment.status.revision.filter(|_| is_installed),
        })
    }

    /// The version of the Helm release that it has adopted, if that is known.
    pub(crate) fn adopted_version(&self) -> Option<i64> {
        Some(self.stored.as_ref()?.as_ref().ok()?.earlier_versions.saturating_add(1))
    }
}

/// The chart of the template or, if that has been rolled back, of the rollback. Values that have failed are not built on.
async fn chart_in_force(cluster: &Cluster, deployment: &ClusterObjectDeployment) -> Result<Option<Chart>> {
    Ok(match deployment.status.failed_template {
        Some(_) => cluster.revision_or_latest(deployment.name(), None).await?.spec.chart,
        None => deployment.spec.template.spec.chart.clone(),
    })
}

async fn read(cluster: &Cluster, Chart { values_ref: reference, .. }: &Chart) -> Result<StoredValues> {
    let namespace = reference.namespace.as_deref().unwrap_or(cluster.secret_namespace());
    let read = async {
        let secret = cluster.get(&collection_of::<Secret>(Some(namespace)), &reference.name).await?;
        StoredValues::unpack(&secret.context("it is missing")?, &reference.key)
    };
    read.await.with_context(|| format!("cannot read the values in the Secret {namespace}/{}", reference.name))
}

/// What one revision has stored. With no `number`, it is the latest.
async fn of_revision(cluster: &Cluster, name: &str, number: Option<i64>) -> Result<StoredValues> {
    let set = cluster.revision_or_latest(name, number).await?;
    let chart = set.spec.chart.as_ref();
    read(cluster, chart.with_context(|| format!("{} was not made from a chart", set.name()))?).await
}

/// Runs `kubectl cod values`.
pub(crate) async fn show_values(
    cluster: &Cluster,
    name: &str,
    revision: Option<i64>,
    format: Format,
) -> Result<()> {
    let stored = match of_revision(cluster, name, revision).await {
        Err(error) if revision.is_none() && cluster.find_deployment(name).await?.is_none() => {
            of_orphans(cluster, name).await.ok_or(error)?
        }
        stored => stored?,
    };
    match format {
        Format::Json => output::json(&stored.values.tree)?,
        Format::Yaml => {
            output::print(yaml::from_json(&json!(stored.values.tree).to_string())?.trim_end_matches('\n'))?
        }
    }
    Ok(())
}

/// Runs `kubectl cod notes`.
pub(crate) async fn show_notes(cluster: &Cluster, name: &str, revision: Option<i64>) -> Result<()> {
    print_notes(&of_revision(cluster, name, revision).await?.notes)
}

pub(crate) fn print_notes(notes: &str) -> Result<()> {
    Ok(output::print_all(notes.trim_end().lines().map(|line| printable(&line.replace('\t', "    "))))?)
}

fn secret_of_orphans(name: &str) -> String {
    format!("{name}-orphaned-values")
}

/// Copies a deployment's values, if it has any, into a Secret that outlasts it. Returns that as `namespace/name`.
pub(crate) async fn keep_values(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
) -> Result<Option<String>> {
    let Some(chart) = &chart_in_force(cluster, deployment).await? else { return Ok(None) };
    let stored = match read(cluster, chart).await {
        Ok(stored) if stored.values.tree.is_empty() => return Ok(None),
        Ok(stored) => stored,
        Err(error) => bail!("{error:#}. They would be lost, so apply them again first"),
    };
    let namespace = chart.values_ref.namespace.as_deref().unwrap_or(cluster.secret_namespace());
    let name = secret_of_orphans(deployment.name());
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "stringData": {"values": json!(StoredValues { notes: String::new(), ..stored }).to_string()},
    });
    let kept = cluster.force_apply(&collection_of::<Secret>(Some(namespace)), &name, &secret).await;
    kept.with_context(|| format!("cannot keep the values in the Secret {namespace}/{name}"))?;
    Ok(Some(format!("{namespace}/{name}")))
}

/// The values that [`keep_values`] has left in the namespace of `-n`, or in that of packed Secrets.
async fn of_orphans(cluster: &Cluster, name: &str) -> Option<StoredValues> {
    for namespace in cluster.target.namespace.as_deref().into_iter().chain([cluster.secret_namespace()]) {
        let secrets = collection_of::<Secret>(Some(namespace));
        if let Ok(Some(secret)) = cluster.get(&secrets, &secret_of_orphans(name)).await {
            return StoredValues::unpack(&secret, "values").ok();
        }
    }
    None
}
