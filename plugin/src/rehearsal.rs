//! Checks a proposal and shows it to the server, before anything is written.

use anyhow::{Result, ensure};
use objectset_openapi::{
    keys, progress,
    v1::{ClusterObjectDeployment, Condition},
};

use crate::{
    args::{Consent, TemplateOptions},
    bundle::Rendered,
    checks::{self, Checks, Verdict},
    declared::{self, Declared},
    ownership::rehearse,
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
    pub dropped: Declared,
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

/// Adds the annotation that gives up the data in these holders to the controller. It holds for one generation,
/// so that it can do no harm once that is undone.
fn discard(deployment: &mut ClusterObjectDeployment, generation: Option<i64>, uids: &[String]) {
    if let Some(generation) = generation.filter(|_| !uids.is_empty()) {
        let annotations = deployment.metadata.annotations.get_or_insert_default();
        annotations.insert(keys::DISCARD.into(), format!("{generation}:{}", uids.join(",")));
    }
}
