//! `plan`: what `apply` would do to the cluster.

mod text;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use objectset_openapi::v1::ClusterObjectDeployment;
use objectset_rollout::{
    ObjectId,
    forecast::{Change, Outlook, Verb},
    rolled_back_by,
};
use serde::{Serialize, Serializer};

use crate::{
    apply::{self, prepare},
    args::{Consent, Output, Source, Target},
    bundle,
    choices::ChangedSetting,
    forecast::Forecaster,
    output,
    report::Snapshot,
    source::Proposal,
};

/// The objects that the error of a dry run names.
const NAMED: usize = 20;

/// What would happen, in the shape of `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Plan {
    name: String,
    /// The revision that would be made.
    revision: Option<i64>,
    /// Whether the deployment itself would be written.
    changes_deployment: bool,
    settings: Vec<ChangedSetting>,
    objects: Vec<Object>,
    /// What would hold up all of it.
    obstacles: Vec<String>,
    /// What it would wait for first.
    waits_for: Option<String>,
}

/// What would be done with one object.
#[derive(Serialize)]
struct Object {
    #[serde(serialize_with = "verb_name")]
    action: Verb,
    group: String,
    kind: String,
    namespace: String,
    name: String,
    note: Option<String>,
    /// Its pods would be replaced.
    restarts: bool,
    diff: Option<String>,
    #[serde(skip)]
    id: ObjectId,
    #[serde(skip)]
    loses_data: bool,
}

fn verb_name<S: Serializer>(verb: &Verb, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(verb.name())
}

impl Object {
    fn of(Change { id, verb, note, contents, restarts, loses_data }: Change) -> Result<Self> {
        let diff = contents
            .map(|contents| bundle::unified(contents.each_ref().map(Some), id.is_secret()))
            .transpose()?;
        let [group, kind, namespace, name] =
            [&*id.group, &*id.kind, &*id.namespace, &*id.name].map(String::from);
        Ok(Self { action: verb, group, kind, namespace, name, note, restarts, diff, id, loses_data })
    }
}

/// Runs `kubectl cod plan`. Exits 0 for nothing, 1 for changes, and 2 if the rollout would be stuck.
pub(super) async fn plan(
    source: &Source,
    target: &Target,
    consent: &Consent,
    format: Output,
) -> Result<ExitCode> {
    let mut proposal = Proposal::new(source, target, consent).await?;
    proposal.check_bundle().await?;
    let rehearsal = prepare(&mut proposal, apply::Change::Apply(&source.options), consent).await?;
    let (mut plan, pause) = Plan::new(&proposal, &rehearsal.stored).await?;
    plan.obstacles.extend(pause.filter(|_| plan.has_changes()).into_iter().chain(rehearsal.refusal));
    match format.is_json {
        true => output::json(&plan)?,
        false => text::lines(&plan).iter().try_for_each(|line| output::print(line))?,
    }
    Ok(ExitCode::from(if plan.hindrances().next().is_some() { 2 } else { plan.has_changes().into() }))
}

impl Plan {
    /// The plan for a proposal that would be `stored` like this, and the notice of a pause.
    async fn new(proposal: &Proposal, stored: &ClusterObjectDeployment) -> Result<(Self, Option<String>)> {
        let name = stored.name();
        let snapshot = Snapshot {
            deployment: stored.clone(),
            revisions: proposal.cluster.revisions(name, false).await?,
        };
        let (pause, failed) = (snapshot.pause_notice(), snapshot.revisions.last().and_then(rolled_back_by));
        let Outlook { revision, changes, mut obstacles, delay } =
            Forecaster::new(proposal, stored, snapshot.revisions).outlook().await?;
        if let Some(failed) = failed.filter(|_| revision.is_none()) {
            obstacles.push(format!(
                "this template has been rolled back, and stays so until `kubectl cod retry {name}`: {}",
                failed.message
            ));
        }
        let plan = Self {
            name: name.into(),
            revision,
            changes_deployment: !proposal.changed_settings.is_empty()
                || proposal
                    .current
                    .as_ref()
                    .is_none_or(|current| current.metadata.generation != stored.metadata.generation),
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
        let plan = Self::new(proposal, stored).await;
        let Ok((plan, _)) =
            plan.inspect_err(|error| output::warn(&format!("the objects are not checked: {error:#}")))
        else {
            return Ok(());
        };
        let mut lines: Vec<_> = plan.hindrances().collect();
        if lines.len() > NAMED {
            let more = lines.split_off(NAMED).len();
            lines.push(format!("and {more} more, which `kubectl cod plan` lists"));
        }
        ensure!(lines.is_empty(), "{} would be stuck:\n  {}", plan.name, lines.join("\n  "));
        let dropped =
            plan.objects.iter().filter(|object| [Verb::Delete, Verb::Release].contains(&object.action));
        Ok(text::objects(&Vec::from_iter(dropped)).iter().try_for_each(|line| output::print(line))?)
    }

    fn has_changes(&self) -> bool {
        self.changes_deployment || self.revision.is_some() || !self.objects.is_empty()
    }

    /// All that would keep the rollout from its end.
    fn hindrances(&self) -> impl Iterator<Item = String> {
        let stuck = self.objects.iter().filter(|object| object.action.is_stuck());
        let stuck =
            stuck.map(|object| format!("{}: {}", object.id, object.note.as_deref().unwrap_or_default()));
        self.obstacles.iter().cloned().chain(stuck)
    }
}
