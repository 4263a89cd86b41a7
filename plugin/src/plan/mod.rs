//! `plan`: what `apply` would do to the cluster, or what the stored template would.

mod model;
mod text;

use model::Object;
pub(super) use model::Plan;
pub(super) use text::outline;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use objectset_openapi::v1::ClusterObjectDeployment;
use objectset_rollout::{Preview, Verb, rolled_back_by};

use crate::{
    args::{Consent, Output, Source, Target},
    bundle::Rendered,
    cluster::Cluster,
    follow::observed,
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
    plan.print(format)
}

/// Runs `kubectl cod plan` with no input: shows the plan that awaits approval, or else the drift.
pub(super) async fn of_stored(cluster: &Cluster, name: &str, format: Output) -> Result<ExitCode> {
    let snapshot = observed(cluster, name).await?;
    let rendered =
        Rendered { deployment: snapshot.deployment.clone(), secrets: Vec::new(), objects: Vec::new() };
    let proposal = Proposal::of(cluster, Some(snapshot.deployment.clone()), rendered);
    let revisions = cluster.revisions(name, false).await?;
    let preview = Forecaster::new(&proposal, &snapshot.deployment, revisions).preview().await?;
    let ours = preview.outline().ok().map(|outline| outline.anonymous());
    let mut plan = Plan { is_stored: true, ..Plan::of_preview(name, preview)? };
    if let Some(waiting) = snapshot.plan() {
        plan.id = Some(waiting.id.clone());
        let agrees = ours.is_some_and(|ours| {
            (ours.counts, ours.objects) == (waiting.counts.clone(), waiting.objects.clone())
        });
        plan.differing = (!agrees).then(|| waiting.clone());
    }
    plan.print(format)
}

impl Plan {
    fn print(&self, format: Output) -> Result<ExitCode> {
        match format.is_json {
            true => output::json(self)?,
            false => output::print_all(text::lines(self))?,
        }
        Ok(ExitCode::from(if self.hindrances().next().is_some() { 2 } else { self.has_changes().into() }))
    }

    fn of_preview(name: &str, Preview { revision, changes, obstacles, delay, .. }: Preview) -> Result<Self> {
        let objects = changes.into_iter().map(Object::of).collect::<Result<_>>()?;
        Ok(Self { name: name.into(), revision, objects, obstacles, waits_for: delay, ..Self::default() })
    }

    /// The plan for a proposal that would be `stored` like this, and the notice of a pause.
    async fn new(proposal: &Proposal, stored: &ClusterObjectDeployment) -> Result<(Self, Option<String>)> {
        let name = stored.name();
        let revisions = proposal.cluster.revisions(name, false).await?;
        let snapshot = Snapshot { deployment: stored.clone(), revisions };
        let (pause, failed) = (snapshot.pause_notice(), snapshot.revisions.last().and_then(rolled_back_by));
        let mut plan =
            Self::of_preview(name, Forecaster::new(proposal, stored, snapshot.revisions).preview().await?)?;
        if let Some(failed) = failed.filter(|_| plan.revision.is_none()) {
            plan.obstacles.push(format!(
                "this template has been rolled back, and stays so until `kubectl cod retry {name}`: {}",
                failed.message
            ));
        }
        let generation = proposal.current.as_ref().map(|current| current.metadata.generation);
        plan.changes_deployment =
            !proposal.changed_settings.is_empty() || generation != Some(stored.metadata.generation);
        plan.settings.clone_from(&proposal.changed_settings);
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
