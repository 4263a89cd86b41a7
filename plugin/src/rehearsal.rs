//! Checks a proposal and shows it to the server, before anything is written.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use objectset_openapi::{
    keys, progress,
    v1::{ClusterObjectDeployment, Condition},
};
use objectset_rollout::ObjectId;

use crate::{
    args::{Consent, Risk, TemplateOptions},
    bundle::{CRD, Manifest, Rendered, SECRET},
    checks::{self, Checks, Finding, Verdict},
    declared::{self, Declared},
    drift,
    ownership::rehearse,
    secret_change,
    source::Proposal,
};

/// Where a new template comes from.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    /// From manifests, with these options.
    Apply(&'a TemplateOptions),
    /// From a Helm release.
    Adopt(&'a TemplateOptions),
    /// From the earlier revision with this number.
    Undo(i64),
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
    let findings =
        if let Change::Apply(_) = change { findings_of_input(proposal).await? } else { Vec::new() };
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
    let verdict = checks.run(findings).await?;
    if matches!(change, Change::Apply(options) | Change::Adopt(options) if options.replace.as_ref().is_none_or(|given| given.0.is_none()))
    {
        omit_policy_if_unchanged(deployment, current);
    }
    // Secrets that no deployment came to own would stay for ever, so the server gets to refuse first.
    let mut stored = rehearse(cluster, current, deployment).await?;
    let refusal = match verdict {
        Verdict::Refused(refusal) => Some(refusal),
        Verdict::Allowed(given_up) => {
            let generation = stored.metadata.generation;
            // A package that is no chart and has no rollback hooks goes back as it goes forward.
            let has_rollback_hooks = deployment.spec.template.spec.chart.is_some()
                || objects.iter().any(|it| it.runs_on("rollback"));
            let is_undo = matches!(change, Change::Undo(_)) && has_rollback_hooks;
            let undo_to = if let Change::Undo(number) = change { Some(number) } else { None };
            for each in [deployment, &mut stored] {
                note(each, generation, &given_up, is_undo, undo_to);
            }
            None
        }
    };
    let (mut dropped, next) = (replaced.unwrap_or_default(), checks::identities(objects));
    dropped.retain(|id, _| !next.contains(id));
    Ok(Rehearsal { stored, refusal, dropped })
}

/// What is not safe about where the new manifests come from.
async fn findings_of_input(proposal: &Proposal) -> Result<Vec<Finding>> {
    let Proposal { cluster, current, rendered, chart, .. } = proposal;
    let (name, current) = (rendered.deployment.name(), current.as_ref());
    let loss = match (chart, current.map(|current| &current.spec.template.spec.chart)) {
        (None, Some(Some(stored))) => Some(format!(
            "{name} comes from the chart {}, and would lose its stored values; use --chart",
            stored.name
        )),
        (Some(chart), None)
            if chart.builds_on_stored && drift::changes_what_is_left_running(proposal).await? =>
        {
            Some(format!(
                "the objects of {name} are running, but its stored values are gone, and without them the objects would \
                 change; give the values with -f, or restore a backup"
            ))
        }
        (Some(chart), Some(None)) if chart.builds_on_stored => {
            let lost = lost_without_values(proposal, chart.has_values).await;
            lost.map(|id| {
                format!(
                    "{name} was not made with --chart, so no values are stored, and without them {id} would be dropped \
                     or changed; give the values with -f, or add --reset-values"
                )
            })
        }
        _ => None,
    };
    let changes = secret_change::findings(cluster, current, rendered, chart.as_ref()).await?;
    let changes = changes.into_iter().map(|message| Finding { risk: Risk::SecretChange, message });
    Ok(changes.chain(loss.map(|message| Finding { risk: Risk::Source, message })).collect())
}

/// An installed object that the chart would drop. If it gets no values at all, also one that it would change.
async fn lost_without_values(proposal: &Proposal, has_values: bool) -> Option<ObjectId> {
    let next = BTreeMap::from_iter(proposal.rendered.objects.iter().map(|it| (it.identity(), &it.value)));
    let is_lost = |object: &Manifest| match next.get(&object.identity()) {
        Some(value) => !has_values && !object.is(SECRET) && !object.is(CRD) && **value != object.value,
        None => true,
    };
    let installed = proposal.cluster.readable_objects(proposal.current.as_ref()?.phases()).await;
    installed.iter().find(|object| !object.is_hook() && is_lost(object)).map(Manifest::identity)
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

/// Tells the controller of the holders whose data is `given_up`, and of an undo. The annotations hold for one
/// generation, so that they can do no harm once that is past.
fn note(
    deployment: &mut ClusterObjectDeployment,
    generation: Option<i64>,
    given_up: &[String],
    runs_rollback_hooks: bool,
    undo_to: Option<i64>,
) {
    let Some(generation) = generation else { return };
    let discard =
        (!given_up.is_empty()).then(|| (keys::DISCARD, format!("{generation}:{}", given_up.join(","))));
    let hooks = runs_rollback_hooks.then(|| (keys::UNDO, generation.to_string()));
    let undo = undo_to.map(|number| (keys::UNDO_TO, format!("{generation}:{number}")));
    for (key, value) in discard.into_iter().chain(hooks).chain(undo) {
        deployment.metadata.annotations.get_or_insert_default().insert(key.into(), value);
    }
}
