//! The commands that only show manifests: `render`, `diff` and `manifests`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use objectset_openapi::{DEFAULT_GROUP, keys, v1::ClusterObjectDeployment, yaml};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};

use crate::{
    args::{Consent, Format, Risk, Source, Target},
    bundle::{self, Content, Manifest, Settings},
    chart::{Installed, Renderer},
    choices::Choices,
    cluster::{self, Cluster},
    connection, files, home, output, secret_change,
    source::{Proposal, settings_of, settle},
};

/// Runs `kubectl cod render`: prints what `apply` would send, with the annotations that make it safe to commit.
pub(super) async fn render(
    source: &Source,
    target: &Target,
    consent: &Consent,
    format: Format,
) -> Result<()> {
    let choices = Choices::default().with_source(source, target);
    let mut settings =
        settings_of(source, &choices, target, target.api_group.as_deref().unwrap_or(DEFAULT_GROUP));
    let mut chart = None;
    let input = match &source.chart.reference {
        Some(reference) => {
            chart.insert(renderer(reference, source, target, &mut settings).await?).render().await?
        }
        None => files::read(source).await?,
    };
    let mut content = Content::read(&input, &settings, None)?;
    settings.namespace.iter().for_each(|name| content.annotate_deployment(keys::NAMESPACE, name.clone()));
    content.annotate_deployment(keys::FLAGS, choices.note());
    // With no cluster to ask, the error names the kind whose scope is unknown.
    let discovery = async { cluster::discover(&connection::client(target)?).await };
    settle(&mut content, async { Ok(discovery.await.unwrap_or_default()) }).await?;
    let namespace = content.namespace.clone();
    let mut rendered = content.render(&settings)?;
    if let Some(chart) = &chart {
        refuse_generated_values(&rendered.objects, chart, consent).await?;
    }
    // Older revisions and the hooks of an uninstall need their Secrets, and a Namespace may hold data.
    let kept = BTreeMap::from(keys::NEVER_PRUNED.map(|(key, value)| (key.to_owned(), value.to_owned())));
    rendered.secrets.iter_mut().for_each(|secret| secret.metadata.annotations = Some(kept.clone()));
    // After a rename, the old deployment must stay until the new one has its objects.
    let annotations = rendered.deployment.metadata.annotations.get_or_insert_default();
    annotations.insert(keys::ARGO_SYNC_OPTIONS.into(), "PruneLast=true".into());
    let namespace = (source.create_namespace && !rendered.brings_namespace(&namespace))
        .then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "annotations": kept}}));
    let items = namespace.iter().map(to_raw_value).chain(rendered.secrets.iter().map(to_raw_value));
    let items = items.chain([to_raw_value(&rendered.deployment)]).collect::<Result<Vec<_>, _>>()?;
    print_objects(&items, format)
}

/// The chart, for the cluster and the deployment if there are any.
async fn renderer(
    reference: &str,
    source: &Source,
    target: &Target,
    settings: &mut Settings,
) -> Result<Renderer> {
    let client = connection::names_cluster(target).then(|| connection::client(target)).transpose()?;
    let mut installed = Installed::default();
    // Rendering needs no server of ours.
    if let Ok(cluster) = Cluster::connect(target).await {
        let current = cluster.find_deployment(&source.name).await?;
        settings.namespace = settings.namespace.take().or(current.as_ref().and_then(home::recorded));
        installed = Installed::of(&cluster, current.as_ref()).await?;
    }
    let namespace = settings.namespace.as_ref().unwrap_or(&settings.default_namespace);
    Renderer::new(reference, source, namespace, client, installed).await
}

async fn refuse_generated_values(objects: &[Manifest], chart: &Renderer, consent: &Consent) -> Result<()> {
    let generated = secret_change::generated(secret_change::keys_of(objects), chart).await?;
    let (allowed, refused): (Vec<_>, Vec<_>) =
        generated.iter().partition(|key| key.may_change() || consent.allows(Risk::SecretChange));
    let list = String::from_iter(refused.iter().map(|key| format!("\n  - {}", key.describe())));
    ensure!(
        refused.is_empty(),
        "the chart makes these values up anew each time, so each commit of the output would replace them:{list}\n\
         Pin them in the chart's values. To go on regardless, add --allow=secret-change."
    );
    allowed.iter().for_each(|key| output::warn(&format!("{} differs at each rendering", key.describe())));
    Ok(())
}

/// Prints objects as a YAML stream, or as a JSON list.
pub(super) fn print_objects(items: &[Box<RawValue>], format: Format) -> Result<()> {
    match format {
        Format::Yaml => print_documents(items.iter().map(|item| item.get())),
        Format::Json => Ok(output::json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?),
    }
}

/// Prints JSON objects as a YAML stream.
fn print_documents(objects: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
    let documents = objects.map(|object| yaml::from_json(object.as_ref())).collect::<Result<Vec<_>, _>>()?;
    Ok(output::print(documents.join("---\n").trim_end_matches('\n'))?)
}

/// Runs `kubectl cod manifests`: prints the objects of a revision.
pub(super) async fn manifests(cluster: &Cluster, name: &str, revision: Option<i64>) -> Result<()> {
    let set = cluster.revision_or_latest(name, revision).await?;
    print_documents(cluster.objects(&set.spec.phases).await?.iter().map(|object| object.value.to_string()))
}

/// Runs `kubectl cod diff`: prints the objects that `apply` would change, and exits 1 if there are any.
pub(super) async fn diff(source: &Source, target: &Target, consent: &Consent) -> Result<ExitCode> {
    let Proposal { cluster, current, rendered, .. } = Proposal::new(source, target, consent).await?;
    let current = cluster.objects(current.as_ref().map_or(&[], ClusterObjectDeployment::phases)).await?;
    print_diff(&current, &rendered.objects)
}

/// Runs `kubectl cod diff --from-revision`: prints the objects that differ, and exits 1 if there are any.
pub(super) async fn diff_revisions(
    cluster: &Cluster,
    name: &str,
    from: i64,
    to: Option<i64>,
) -> Result<ExitCode> {
    let (from, to) = (cluster.revision(name, from).await?, cluster.revision_or_latest(name, to).await?);
    print_diff(&cluster.objects(from.phases()).await?, &cluster.objects(to.phases()).await?)
}

fn print_diff(before: &[Manifest], after: &[Manifest]) -> Result<ExitCode> {
    let diffs = bundle::diff(before, after)?;
    output::print_all(diffs.iter().flat_map(|diff| diff.lines()).map(output::diff_line))?;
    Ok(ExitCode::from(u8::from(!diffs.is_empty())))
}
