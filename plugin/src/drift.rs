//! The check `drift`: finds what an adoption would change, since the cluster differs from the release.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use objectset_rollout::{Change, Verb};
use serde_json::Value;

use crate::{
    args::{Consent, Risk},
    bundle,
    forecast::Forecaster,
    output,
    source::Proposal,
};

/// How the labels and annotations start that only say whose an object is.
const OWNERSHIP: [&str; 3] = ["app.kubernetes.io/managed-by", "meta.helm.sh/", keys::FIELD_MANAGER];

/// Fails if adopting would change an object, unless the user allows that, or if it would be stuck.
pub(super) async fn check(
    proposal: &Proposal,
    stored: &ClusterObjectDeployment,
    consent: &Consent,
) -> Result<()> {
    let revisions = proposal.cluster.revisions(stored.name(), false).await?;
    let preview = match Forecaster::new(proposal, stored, revisions).preview().await {
        Err(_) if consent.allows(Risk::Drift) => return Ok(()),
        preview => {
            preview.context("cannot compare the cluster with the release; to go on, add --allow=drift")?
        }
    };
    let (mut differences, mut flags, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    for Change { id, verb, note, contents, .. } in preview.changes {
        let note = note.unwrap_or_default();
        match (verb, contents.map(|both| both.map(without_ownership))) {
            _ if verb.is_stuck() => obstacles.push(format!("{id}: {note}")),
            (Verb::Create, _) => differences.push(format!("{id} is missing, and would be created")),
            (Verb::Replace, _) => differences.push(format!("{id} would be replaced: {note}")),
            (Verb::Adopt, Some([live, adopted])) if live != adopted => {
                let diff = bundle::unified([Some(&live), Some(&adopted)], id.is_secret())?;
                differences.push(format!("{id}:\n    {}", Vec::from_iter(diff.lines()).join("\n    ")));
                let flag = |pointer| format!("{}/{}:{pointer}", id.kind, id.name).replace('\'', r"'\''");
                flags.extend(
                    pointers(&live, &adopted, "").into_iter().map(|it| format!("--ignore '{}'", flag(it))),
                );
            }
            (Verb::Adopt, _) if !note.is_empty() => output::warn(&format!("{id}: {note}")),
            _ => {}
        }
    }
    ensure!(
        obstacles.is_empty(),
        "the adoption would be stuck:\n  {}\nNothing was written.",
        obstacles.join("\n  ")
    );
    let keep =
        if flags.is_empty() { String::new() } else { format!(" To keep them, add:\n  {}", flags.join(" ")) };
    ensure!(
        differences.is_empty() || consent.allows(Risk::Drift),
        "the cluster differs from the release, and adopting it would revert that:\n  {}\n\
         Nothing was written. To revert the differences, add --allow=drift.{keep}",
        differences.join("\n  ")
    );
    differences.iter().for_each(|difference| output::warn(&format!("reverting {difference}")));
    Ok(())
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

/// The JSON pointers of the places in which two values differ.
fn pointers(live: &Value, adopted: &Value, at: &str) -> Vec<String> {
    match (live, adopted) {
        _ if live == adopted => Vec::new(),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys =
                [live, adopted].into_iter().flat_map(Value::as_object).flat_map(|members| members.keys());
            let within = |key: &String| {
                pointers(
                    &live[key],
                    &adopted[key],
                    &format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")),
                )
            };
            BTreeSet::from_iter(keys).into_iter().flat_map(within).collect()
        }
        (Value::Array(live), Value::Array(adopted)) if live.len() == adopted.len() => {
            let pairs = live.iter().zip(adopted).enumerate();
            pairs
                .flat_map(|(index, (live, adopted))| pointers(live, adopted, &format!("{at}/{index}")))
                .collect()
        }
        _ => vec![at.into()],
    }
}
