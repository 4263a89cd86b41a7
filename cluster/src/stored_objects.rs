//! Holds the stored objects of a definition against its new schema, before that is written.

use std::collections::{BTreeMap, HashSet};

use objectset_openapi::keys;
use objectset_rollout::{Failure, ObjectId, Resource, SchemaChange, bounded};
use serde_json::Value;

use super::Cluster;

/// The objects that a refusal names, and the room for each.
const NAMED: usize = 5;
const LOSS_CHARS: usize = 120;

impl Cluster {
    /// Fails if an object that is stored under the `live` definition would lose a field under the `declared` one.
    /// The objects that `have_manifests` are rewritten by the rollout.
    pub(super) async fn refuse_lost_fields(
        &self,
        live: &Value,
        declared: &Value,
        have_manifests: &HashSet<ObjectId>,
    ) -> Result<(), Failure> {
        let (sum, details) = match self.lost_fields(live, declared, have_manifests).await {
            Ok(losses) if losses.is_empty() => return Ok(()),
            Ok(losses) => {
                let describe = |(id, loss)| bounded(&format!("in {id}, {loss}"), LOSS_CHARS);
                let named: Vec<_> = losses.iter().take(NAMED).map(describe).collect();
                (format!("{} stored object(s) would lose data", losses.len()), named.join("; "))
            }
            // The server observes with its own rights, and tells the account only of the outcome.
            Err(failure) if failure.is_lack_of_rights() && self.impersonated.is_some() => {
                if Self::new(self.client()).lost_fields(live, declared, have_manifests).await?.is_empty() {
                    return Ok(());
                }
                ("stored objects would lose data".into(), "the account may not list them".into())
            }
            Err(Failure::Rejected(why) | Failure::Transient(why)) => {
                ("its stored objects cannot be checked".into(), why)
            }
            Err(failure) => return Err(failure),
        };
        Err(Failure::Rejected(format!(
            "{sum} ({details}); to accept that, annotate the manifest {0}: {1}, or apply with --allow={1}",
            keys::ALLOW,
            keys::CRD_CHANGE
        )))
    }

    /// One lost field of each object that would lose any.
    async fn lost_fields(
        &self,
        live: &Value,
        declared: &Value,
        have_manifests: &HashSet<ObjectId>,
    ) -> Result<BTreeMap<ObjectId, String>, Failure> {
        let mut losses = BTreeMap::new();
        let mut conditions = live["status"]["conditions"].as_array().into_iter().flatten();
        let is_established = conditions.any(|each| each["type"] == "Established" && each["status"] == "True");
        for change in SchemaChange::all(live, declared).into_iter().filter(|_| is_established) {
            let judge = |id: ObjectId, object: &Value| {
                let loss = change.losses(object).pop().filter(|_| !have_manifests.contains(&id));
                losses.extend(loss.map(|loss| (id, loss)));
                None::<()>
            };
            self.find(&Resource::defined_by(live, change.version), judge).await?;
        }
        Ok(losses)
    }
}
