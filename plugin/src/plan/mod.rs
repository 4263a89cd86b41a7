//! `plan`: what `apply` would do to the cluster.

mod model;
mod text;

use model::Object;
pub(super) use model::Plan;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use objectset_openapi::v1::ClusterObjectDeployment;
use objectset_rollout::{Preview, Verb, rolled_back_by};

use crate::{
    args::{Consent, Output, Source, Target},
    forecast::Forecaster,
    output,
    rehearsal::{self, prepare},
    report::Snapshot,
    source::Proposal,
};

/// The objects that the error of a dry run names.
const NAMED: usize = 20;

/// Runs `kubectl cod plan`. Exits 0 for nothing, 1 for changes, and 2 if the rollout would be stuck.
pub(super) async fn plan(
    source: &Source,
    target: &Target,
    consent: &Consent,
    format: Output,
) -> Result<ExitCode> {
    let mut proposal = Proposal::new(source, target, consent).await?;
    proposal.check_bundle().await?;
    let rehearsal = prepare(&mut proposal, rehearsal::Change::Apply(&source.options), consent).await?;
    let (mut plan, pause) = Plan::new(&proposal, &rehearsal.stored).await?;
    plan.obstacles.extend(pause.filter(|_| plan.has_changes()).into_iter().chain(rehearsal.refusal));
    match format.is_json {
        true => output::json(&plan)?,
        false => output::print_all(text::lines(&plan))?,
    }
    Ok(ExitCode::from(if plan.hindrances().next().is_some() { 2 } else { plan.has_changes().into() }))
}

impl Plan {
    /// The plan for a proposal that would be `stored` like this, and the notice of a pause.
    async fn new(proposal: &Proposal, stored: &ClusterObjectDeployment) -> Result<(Self, Option<String>)> {
        let name = stored.name();
        let revisions = proposal.cluster.revisions(name, false).await?;
        let snapshot = Snapshot { deployment: stored.clone(), revisions };
        let (pause, failed) = (snapshot.pause_notice(), snapshot.revisions.last().and_then(rolled_back_by));
        let Preview { revision, changes, mut obstacles, delay } =
            Forecaster::new(proposal, stored, snapshot.revisions).preview().await?;
        if let Some(failed) = failed.filter(|_| revision.is_none()) {
            obstacles.push(format!(
                "this template has been rolled back, and stays so until `kubectl cod retry {name}`: {}",
                failed.message
            ));
        }
        let generation = proposal.current.as_ref().map(|current| current.metadata.generation);
        let plan = Self {
            name: name.into(),
            revision,
            changes_deployment: !proposal.changed_settings.is_empty()
                || generation != Some(stored.metadata.generation),
            settings: proposal.changed_settings.clone(),
            objects: changes.into_iter().map(Object::of).collect::<Result<_>>()?,
            obstacles,
            waits_for: delay,
        };
        Ok((plan, pause))
    }

    /// Fails if the rollout would be stuck, and tells what it would delete and release. It only warns if the user
    /// may not read what a plan needs.
    pub(super) async fn check_dry_run(proposal: &Proposal, stored: &ClusterObjectDeployment) -> Result<()> {
        let warn = |error: &anyhow::Error| output::warn(&format!("the objects are not checked: {error:#}"));
        let Ok((plan, _)) = Self::new(proposal, stored).await.inspect_err(warn) else { return Ok(()) };
        let mut lines: Vec<_> = plan.hindrances().collect();
        if lines.len() > NAMED {
            let more = lines.split_off(NAMED).len();
            lines.push(format!("and {more} more, which `kubectl cod plan` lists"));
        }
        ensure!(lines.is_empty(), "{} would be stuck:\n  {}", plan.name, lines.join("\n  "));
        let dropped =
            plan.objects.iter().filter(|object| [Verb::Delete, Verb::Release].contains(&object.action));
        Ok(output::print_all(text::objects(&Vec::from_iter(dropped)))?)
    }
}
