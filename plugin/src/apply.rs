//! `apply`, and the steps that it shares with `undo` and `adopt`: check, write, follow.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use serde_json::json;

use crate::{
    args::{Rollout, Source, Target},
    bundle::Rendered,
    census::Places,
    chart,
    cluster::{Cluster, collection_of},
    declared::Declared,
    drift,
    follow::{End, Expected, follow},
    output::{self, counted, one_line},
    ownership::claim_template,
    plan::Plan,
    rehearsal::{Change, Rehearsal, prepare},
    released,
    report::Snapshot,
    source::Proposal,
};

/// Installs or upgrades from files or a chart.
pub(super) async fn apply(source: &Source, target: &Target, rollout: &Rollout) -> Result<()> {
    let proposal = Proposal::new(source, target, &rollout.consent).await?;
    proposal.check_bundle().await?;
    let notes = proposal.notes.clone();
    let end = roll_out(proposal, Change::Apply(&source.options), rollout).await?;
    if !rollout.dry_run && end != Some(End::AwaitsApproval) && !notes.trim().is_empty() {
        output::print("\nNotes:")?;
        chart::print_notes(&notes)?;
    }
    Ok(())
}

/// Checks, writes and follows a deployment. Returns where following it has led.
pub(super) async fn roll_out(
    mut proposal: Proposal,
    change: Change<'_>,
    rollout: &Rollout,
) -> Result<Option<End>> {
    let Rehearsal { mut stored, refusal, dropped } = prepare(&mut proposal, change, &rollout.consent).await?;
    if let Some(refusal) = refusal {
        bail!(refusal);
    }
    if let Change::Adopt(_) = change {
        drift::check(&proposal, &stored, &rollout.consent).await?;
    }
    let (cluster, name) = (&proposal.cluster, proposal.rendered.deployment.name());
    let follows = rollout.waiting.wait && !rollout.dry_run;
    let places = Places::of(cluster, name, &if follows { dropped } else { Declared::new() }).await;
    let before = places.census().await;
    match rollout.dry_run {
        true => Plan::check_dry_run(&proposal, &stored).await?,
        false => stored = write(&proposal).await?,
    }

    let (current, Rendered { deployment, objects, .. }) = (proposal.current.as_ref(), &proposal.rendered);
    output::print_all(proposal.changed_settings.iter().map(|change| one_line(&change.to_string())))?;
    let unchanged = current.is_some_and(|current| current.metadata.generation == stored.metadata.generation);
    let verb = if unchanged { "unchanged" } else { current.map_or("created", |_| "configured") };
    let size =
        format!("{} in {}", counted(objects.len(), "object"), counted(deployment.phases().len(), "phase"));
    output::print(&format!("{name} {verb}: {size}{}", if rollout.dry_run { " (dry run)" } else { "" }))?;
    if follows {
        let expected =
            Expected { generation: stored.metadata.generation, is_new: !unchanged, ..Expected::default() };
        let end = follow(cluster, name, rollout.waiting.timeout, expected).await?;
        let replaced = current.and_then(|current| current.status.revision);
        if let Some(replaced) = replaced.filter(|_| end == End::Ready && !before.is_empty()) {
            released::report(cluster, name, replaced, &places, &before).await?;
        }
        return Ok(Some(end));
    }
    let snapshot = Snapshot { revisions: cluster.revisions(name, true).await?, deployment: stored };
    snapshot.pause_notice().inspect(|notice| output::warn(notice));
    Ok(None)
}

/// Writes the deployment and what it needs, and returns it as it is stored.
async fn write(
    Proposal { cluster, current, rendered, new_namespace, .. }: &Proposal,
) -> Result<ClusterObjectDeployment> {
    if let Some(name) = new_namespace {
        create_namespace(cluster, name).await?;
    }
    store(cluster, &rendered.secrets).await?;
    if let Some(current) = current {
        claim_template(cluster, current.clone()).await?;
    }
    let stored = cluster.apply(&rendered.deployment, false).await?;
    // A Secret that an old revision shared may have been collected with it meanwhile.
    store(cluster, &rendered.secrets).await?;
    Ok(stored)
}

async fn create_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    let namespace = Namespace { metadata, ..Default::default() };
    let created = cluster.ensure_created(&collection_of::<Namespace>(None), &namespace).await;
    created.with_context(|| format!("cannot create the namespace {name}"))
}

/// Creates the packed Secrets that are missing, and their namespace.
async fn store(cluster: &Cluster, secrets: &[Secret]) -> Result<()> {
    let Some(namespace) = secrets.first().and_then(|secret| secret.metadata.namespace.as_deref()) else {
        return Ok(());
    };
    if !cluster.has_namespace(namespace).await? {
        create_namespace(cluster, namespace).await?;
    }
    let collection = collection_of::<Secret>(Some(namespace));
    for secret in secrets {
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        match cluster.get::<Secret>(&collection, name).await? {
            Some(stored) => {
                ensure!(
                    (&stored.data, stored.immutable) == (&secret.data, secret.immutable),
                    "the Secret {namespace}/{name} is not what its name promises; delete it and apply again"
                );
                if stored.labels().contains_key(keys::UNCLAIMED) && stored.owner_references().is_empty() {
                    // The server may be about to delete it, and does so only if it has not changed.
                    let touch = json!({"metadata": {"labels": unclaimed(secret).metadata.labels}});
                    cluster
                        .text(collection.patch(name, &PatchParams::default(), &Patch::Merge(touch)))
                        .await
                        .ok();
                }
            }
            None => cluster
                .ensure_created(&collection, &unclaimed(secret))
                .await
                .with_context(|| format!("cannot create the Secret {namespace}/{name}"))?,
        }
    }
    Ok(())
}

/// The Secret with the label that has the server delete it, should this command end before a record refers to it.
fn unclaimed(secret: &Secret) -> Secret {
    let mut secret = secret.clone();
    secret
        .metadata
        .labels
        .get_or_insert_default()
        .insert(keys::UNCLAIMED.into(), Timestamp::now().as_millisecond().to_string());
    secret
}
