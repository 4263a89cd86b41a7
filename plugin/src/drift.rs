//! Finds what a deployment would change in the objects that it takes over, for the checks `drift` and `source`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use objectset_rollout::{Change, Verb, differences};
use serde_json::Value;

use crate::{
    args::{Consent, Risk},
    bundle::{self, Manifest},
    forecast::Forecaster,
    output,
    source::Proposal,
};

/// The objects that are read to tell whether an earlier deployment has left its own running.
const SAMPLES: usize = 3;
/// How the labels and annotations start that only say whose an object is.
const OWNERSHIP: [&str; 3] = ["app.kubernetes.io/managed-by", "meta.helm.sh/", keys::FIELD_MANAGER];

/// What a rollout would do to objects that it finds in the cluster.
#[derive(Default)]
struct Differences {
    /// One for each object that would not stay as it is.
    changes: Vec<String>,
    /// The flags that would leave the changed fields alone.
    flags: Vec<String>,
    obstacles: Vec<String>,
}

impl Differences {
    async fn of(proposal: &Proposal, stored: &ClusterObjectDeployment) -> Result<Self> {
        let revisions = proposal.cluster.revisions(stored.name(), false).await?;
        let preview = Forecaster::new(proposal, stored, revisions).preview().await?;
        let hooks = proposal.rendered.objects.iter().filter(|object| object.is_hook());
        let (hooks, mut all) = (BTreeSet::from_iter(hooks.map(Manifest::identity)), Self::default());
        for Change { id, verb, note, contents, .. } in preview.changes {
            let note = note.unwrap_or_default();
            match (verb, contents.map(|both| both.map(without_ownership))) {
                _ if hooks.contains(&id) => {}
                _ if verb.is_stuck() => all.obstacles.push(format!("{id}: {note}")),
                (Verb::Create, _) => all.changes.push(format!("{id} is missing, and would be created")),
                (Verb::Update, None) if id.is_claim() => all.changes.push(format!("{id}: {note}")),
                (Verb::Replace, _) => all.changes.push(format!("{id} would be replaced: {note}")),
                (Verb::Adopt, Some([live, adopted])) if live != adopted => {
                    let diff = bundle::unified([Some(&live), Some(&adopted)], id.is_secret())?;
                    all.changes.push(format!("{id}:\n    {}", Vec::from_iter(diff.lines()).join("\n    ")));
                    let rule = |pointer| format!("{}/{}:{pointer}", id.kind, id.name).replace('\'', r"'\''");
                    let rules = differences(&live, &adopted).into_iter().map(|place| rule(place.pointer));
                    all.flags.extend(rules.map(|rule| format!("--ignore '{rule}'")));
                }
                (Verb::Adopt, _) if !note.is_empty() => output::warn(&format!("{id}: {note}")),
                _ => {}
            }
        }
        Ok(all)
    }
}

/// Fails if adopting would change an object, unless the user allows that, or if it would be stuck.
pub(super) async fn check(
    proposal: &Proposal,
    stored: &ClusterObjectDeployment,
    consent: &Consent,
) -> Result<()> {
    let Differences { changes, flags, obstacles } = match Differences::of(proposal, stored).await {
        Err(_) if consent.allows(Risk::Drift) => return Ok(()),
        found => found.context("cannot compare the cluster with the release; to go on, add --allow=drift")?,
    };
    ensure!(
        obstacles.is_empty(),
        "the adoption would be stuck:\n  {}\nNothing was written.",
        obstacles.join("\n  ")
    );
    let keep =
        if flags.is_empty() { String::new() } else { format!(" To keep them, add:\n  {}", flags.join(" ")) };
    ensure!(
        changes.is_empty() || consent.allows(Risk::Drift),
        "the cluster differs from the release, and adopting it would revert that:\n  {}\n\
         Nothing was written. To revert the differences, add --allow=drift.{keep}",
        changes.join("\n  ")
    );
    changes.iter().for_each(|change| output::warn(&format!("reverting {change}")));
    Ok(())
}

/// Whether a new deployment would change objects that have outlived an earlier one of its name, as they do a lost store.
pub(super) async fn changes_what_is_left_running(proposal: &Proposal) -> Result<bool> {
    let Proposal { cluster, rendered, .. } = proposal;
    let mut samples = Vec::from_iter(rendered.objects.iter().filter(|object| !object.is_hook()));
    samples.sort_by_cached_key(|object| !object.identity().is_workload());
    for object in samples.into_iter().take(SAMPLES) {
        let Ok(Some(resource)) = cluster.requests.discover(&object.object_type()).await else { continue };
        let live = cluster.requests.read_object(&resource, &object.identity()).await.ok().flatten();
        if live
            .is_some_and(|live| live.is_anchored && live.group.as_deref() == Some(rendered.deployment.name()))
        {
            return Ok(!Differences::of(proposal, &rendered.deployment).await?.changes.is_empty());
        }
    }
    Ok(false)
}

fn without_ownership(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, member| {
            let Value::Object(entries) = member else { return true };
            entries.retain(|key, _| !OWNERSHIP.iter().any(|start| key.starts_with(start)));
            !entries.is_empty()
        });
    }
    object
}
