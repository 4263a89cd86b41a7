//! `apply`, and the steps that it shares with `plan`, `undo` and `adopt`: check, write, follow.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use objectset_openapi::{
    keys, progress,
    v1::{ClusterObjectDeployment, Condition},
};

use crate::{
    args::{Consent, Rollout, Source, Target, TemplateOptions},
    bundle::Rendered,
    census::Places,
    checks::{self, Checks, Verdict},
    cluster::{Cluster, NAMESPACES, has_code, secrets_path},
    declared::{self, Declared},
    follow::{Expected, follow},
    output::{self, counted, one_line},
    ownership::{claim_template, rehearse},
    plan::Plan,
    releases,
    report::Snapshot,
    source::Proposal,
};

/// Where a new template comes from.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    /// From manifests, with these options.
    Apply(&'a TemplateOptions),
    /// From an earlier revision.
    Undo,
}

/// A proposal that has been checked, and shown to the server.
pub(super) struct Rehearsal {
    /// The deployment as the server would store it.
    pub stored: ClusterObjectDeployment,
    /// Why the safety checks refuse it, if they do.
    pub refusal: Option<String>,
    /// The objects that only the template which it replaces has.
    dropped: Declared,
}

/// Installs or upgrades from files.
pub(super) async fn apply(source: &Source, target: &Target, rollout: &Rollout) -> Result<()> {
    let proposal = Proposal::new(source, target, &rollout.consent).await?;
    proposal.check_bundle().await?;
    roll_out(proposal, Change::Apply(&source.options), rollout).await
}

/// Checks a proposal, and tries it on the server. It writes nothing.
pub(super) async fn prepare(
    proposal: &mut Proposal,
    change: Change<'_>,
    consent: &Consent,
) -> Result<Rehearsal> {
    let Proposal { cluster, current, rendered: Rendered { deployment, objects, .. }, .. } = proposal;
    let (cluster, current, name) = (&*cluster, current.as_ref(), deployment.name());
    let is_leaving = current.is_some_and(|current| current.metadata.deletion_timestamp.is_some());
    ensure!(!is_leaving, "{name} is being deleted; wait until it is gone");
    let replaced = match current {
        Some(current) => declared::by_deployment(cluster, current).await,
        None => Ok(Declared::new()),
    };
    let accounts = [current, Some(deployment)].map(|each| each?.spec.template.spec.service_account.as_ref());
    let checks = Checks { cluster, name, current: replaced.as_ref(), next: objects, accounts, consent };
    let verdict = checks.run().await?;
    if matches!(change, Change::Apply(options) if options.replace.as_ref().is_none_or(|given| given.0.is_none()))
    {
        omit_policy_if_unchanged(deployment, current);
    }
    // Secrets that no deployment came to own would stay for ever, so the server gets to refuse first.
    let mut stored = rehearse(cluster, current, deployment).await?;
    let refusal = match verdict {
        Verdict::Refused(refusal) => Some(refusal),
        Verdict::Allowed(given_up) => {
            let generation = stored.metadata.generation;
            [deployment, &mut stored].into_iter().for_each(|each| discard(each, generation, &given_up));
            None
        }
    };
    let (mut dropped, next) = (replaced.unwrap_or_default(), checks::identities(objects));
    dropped.retain(|id, _| !next.contains(id));
    Ok(Rehearsal { stored, refusal, dropped })
}

/// Unchanged input makes no revision. So a template that has no `replacePolicy` does not get the plugin's default,
/// unless it may be stuck for want of one.
fn omit_policy_if_unchanged(
    deployment: &mut ClusterObjectDeployment,
    current: Option<&ClusterObjectDeployment>,
) {
    let Some(current) = current else { return };
    let is_stuck =
        Condition::find(&current.status.conditions, Condition::PROGRESSING).is_some_and(|condition| {
            [progress::PRECONDITIONS_NOT_MET, progress::DEADLINE_EXCEEDED].contains(&&*condition.reason)
        });
    let policy = deployment.spec.template.spec.replace_policy.take();
    if is_stuck || current.spec.template != deployment.spec.template {
        deployment.spec.template.spec.replace_policy = policy;
    }
}

/// Checks, writes and follows a deployment.
pub(super) async fn roll_out(mut proposal: Proposal, change: Change<'_>, rollout: &Rollout) -> Result<()> {
    let Rehearsal { mut stored, refusal, dropped } = prepare(&mut proposal, change, &rollout.consent).await?;
    if let Some(refusal) = refusal {
        bail!(refusal);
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
    proposal.changed_settings.iter().try_for_each(|change| output::print(&one_line(&change.to_string())))?;
    let unchanged = current.is_some_and(|current| current.metadata.generation == stored.metadata.generation);
    let verb = if unchanged { "unchanged" } else { current.map_or("created", |_| "configured") };
    let size =
        format!("{} in {}", counted(objects.len(), "object"), counted(deployment.phases().len(), "phase"));
    output::print(&format!("{name} {verb}: {size}{}", if rollout.dry_run { " (dry run)" } else { "" }))?;
    if follows {
        let expected =
            Expected { generation: stored.metadata.generation, is_new: !unchanged, after_revision: None };
        follow(cluster, name, rollout.waiting.timeout, expected).await?;
        return match current.and_then(|current| current.status.revision).filter(|_| !before.is_empty()) {
            Some(replaced) => releases::report(cluster, name, replaced, &places, &before).await,
            None => Ok(()),
        };
    }
    let snapshot = Snapshot { revisions: cluster.revisions(name, true).await?, deployment: stored };
    snapshot.pause_notice().inspect(|notice| output::warn(notice));
    Ok(())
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

/// Adds the annotation that gives up the data in these holders to the controller. It holds for one generation,
/// so that it can do no harm once that is undone.
fn discard(deployment: &mut ClusterObjectDeployment, generation: Option<i64>, uids: &[String]) {
    if let Some(generation) = generation.filter(|_| !uids.is_empty()) {
        let annotations = deployment.metadata.annotations.get_or_insert_default();
        annotations.insert(keys::DISCARD.into(), format!("{generation}:{}", uids.join(",")));
    }
}

async fn create_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
    let created = cluster.create(NAMESPACES, &Namespace { metadata, ..Default::default() }).await;
    unless_raced(created).with_context(|| format!("cannot create the namespace {name}"))
}

/// Creates the packed Secrets that are missing, and their namespace.
async fn store(cluster: &Cluster, secrets: &[Secret]) -> Result<()> {
    let Some(namespace) = secrets.first().and_then(|secret| secret.metadata.namespace.as_deref()) else {
        return Ok(());
    };
    if !cluster.has_namespace(namespace).await? {
        create_namespace(cluster, namespace).await?;
    }
    let collection = secrets_path(namespace);
    for secret in secrets {
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        match cluster.get::<Secret>(&format!("{collection}/{name}")).await? {
            Some(stored) => ensure!(
                (&stored.data, stored.immutable) == (&secret.data, secret.immutable),
                "the Secret {namespace}/{name} is not what its name promises; delete it and apply again"
            ),
            None => unless_raced(cluster.create(&collection, secret).await)
                .with_context(|| format!("cannot create the Secret {namespace}/{name}"))?,
        }
    }
    Ok(())
}

fn unless_raced<T>(created: Result<T>) -> Result<()> {
    created.map(drop).or_else(|error| if has_code(&error, 409) { Ok(()) } else { Err(error) })
}
