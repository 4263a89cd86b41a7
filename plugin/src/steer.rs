//! `undo`, `retry`, `pause` and `resume`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use objectset_openapi::{
    keys::{self, is_paused},
    progress,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, Template, TemplateMetadata},
};

use crate::{
    apply::roll_out,
    args::{Rollout, Waiting},
    bundle::{self, Rendered},
    cluster::Cluster,
    follow::{Expected, follow},
    output,
    rehearsal::Change,
    report::Snapshot,
    source::Proposal,
};

pub(super) async fn undo(
    cluster: &Cluster,
    name: &str,
    to_revision: Option<i64>,
    cause: Option<String>,
    rollout: &Rollout,
) -> Result<()> {
    let current = cluster.deployment(name).await?;
    let target = &match to_revision {
        Some(number) => cluster.revision(name, number).await?,
        None => {
            let revisions = cluster.revisions(name, false).await?;
            let previous = previous(&current, &revisions).cloned();
            previous.with_context(|| format!("{name} has no earlier completed revision"))?
        }
    };
    let (template, mut annotations) = template_of(target);
    let remembered = |key: &str| Some((key.into(), keys::annotation(&current.metadata, key)?.into()));
    annotations.extend([keys::NAMESPACE, keys::FLAGS].into_iter().filter_map(remembered));
    annotations.extend(cause.map(|cause| (keys::CHANGE_CAUSE.into(), cause)));
    let mut spec = current.spec.clone();
    spec.template = template;
    // What had to be replaced on the way here must be replaced on the way back.
    let policy = &mut spec.template.spec.replace_policy;
    *policy = current.spec.template.spec.replace_policy.or(*policy);
    let rendered = Rendered {
        deployment: bundle::deployment(&cluster.api_group, name, annotations, spec),
        secrets: Vec::new(),
        objects: cluster.objects(&target.spec.phases).await?,
    };
    output::print(&format!("Returning {name} to the content of revision {}", target.spec.revision))?;
    roll_out(Proposal::of(cluster, Some(current), rendered), Change::Undo(target.spec.revision), rollout)
        .await
        .map(drop)
}

/// Asks for a new revision of a template that has failed.
pub(super) async fn retry(cluster: &Cluster, name: &str, waiting: &Waiting) -> Result<()> {
    let snapshot = Snapshot::read(cluster, name, true).await?;
    if let Some(notice) = snapshot.pause_notice() {
        bail!(notice);
    }
    let failed = snapshot.latest().filter(|_| snapshot.has_failed());
    let failed = failed.with_context(|| {
        format!("{name} has not failed, so there is nothing to retry; its state is {}", snapshot.state())
    })?;
    cluster.annotate::<ClusterObjectDeployment>(name, keys::RETRY, failed.metadata.uid.as_deref()).await?;
    output::print(&format!("Trying the template of {name} again"))?;
    let (generation, after_revision) = (snapshot.deployment.metadata.generation, Some(failed.spec.revision));
    if waiting.wait {
        follow(
            cluster,
            name,
            waiting.timeout,
            Expected { generation, is_new: true, after_revision, ..Expected::default() },
        )
        .await?;
    }
    Ok(())
}

/// The newest completed revision that differs from the template.
fn previous<'a>(
    current: &ClusterObjectDeployment,
    revisions: &'a [ClusterObjectSet],
) -> Option<&'a ClusterObjectSet> {
    // A webhook may have changed the latest revision, so it is known by its number too.
    let progressing = Condition::find(&current.status.conditions, Condition::PROGRESSING);
    let is_settled = current.status.observed_generation == current.metadata.generation
        && progressing.is_some_and(|condition| condition.reason == progress::PROGRESSED);
    let latest = current.status.revision.filter(|_| is_settled);
    let mut completed = revisions.iter().filter(|set| set.status.completed_at.is_some());
    completed.rfind(|set| Some(set.spec.revision) != latest && template_of(set).0 != current.spec.template)
}

/// The template that made a revision, and the bundle annotations that its deployment had.
fn template_of(set: &ClusterObjectSet) -> (Template, BTreeMap<String, String>) {
    let mut labels = set.metadata.labels.clone().unwrap_or_default();
    labels.remove(keys::TEMPLATE_HASH);
    let all = set.metadata.annotations.clone().unwrap_or_default().into_iter();
    let (of_bundle, annotations) = all
        .filter(|(key, _)| !keys::is_revision_state(key) && key != keys::CHANGE_CAUSE)
        .partition(|(key, _)| keys::BUNDLE_ANNOTATIONS.contains(&key.as_str()));
    let mut template = Template::default();
    (template.metadata, template.spec) = (TemplateMetadata { labels, annotations }, set.spec.template());
    (template, of_bundle)
}

pub(super) async fn pause(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.annotate::<ClusterObjectDeployment>(name, keys::PAUSED, Some("true")).await?;
    Ok(output::print(&format!("{name} paused"))?)
}

/// The annotation pauses the whole group from any of its revisions too.
pub(super) async fn resume(cluster: &Cluster, name: &str) -> Result<()> {
    for set in cluster.revisions(name, false).await?.iter().filter(|set| is_paused(&set.metadata)) {
        cluster.annotate::<ClusterObjectSet>(set.name(), keys::PAUSED, None).await?;
    }
    cluster.annotate::<ClusterObjectDeployment>(name, keys::PAUSED, None).await?;
    Ok(output::print(&format!("{name} resumed"))?)
}
