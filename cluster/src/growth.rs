//! Grows the claims of a StatefulSet.

use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use objectset_openapi::keys::FIELD_MANAGER;
use objectset_rollout::{ClaimChange, Failure, Growth, Identity, Resource};
use serde_json::Value;

use super::{Address, Cluster, MERGE_PATCH, METADATA_ONLY};

impl Cluster {
    /// Patches each claim that is smaller than its template. Returns all that differed, with what has become of them.
    pub(super) async fn grow_claims(
        &self,
        stateful_set: &Identity,
        growth: &Growth,
    ) -> Result<Vec<ClaimChange>, Failure> {
        let (claims, mut changes) = (Resource::built_in("v1", "PersistentVolumeClaim", true), Vec::new());
        let collect = |id, claim: &Value| {
            changes.extend(growth.change(&id, claim).map(|change| (change.patch(claim), change)));
            None::<()>
        };
        // The server observes with its own rights.
        Self::new(self.client()).find_within(&claims, &stateful_set.namespace, collect).await?;
        for (patch, change) in &mut changes {
            let (Some(patch), address) = (patch, Address::of(&claims, &change.id)) else { continue };
            let query =
                format!("?fieldManager={FIELD_MANAGER}{}", if growth.dry_run { "&dryRun=All" } else { "" });
            let request = address.request(Method::PATCH, &query).header(ACCEPT, METADATA_ONLY);
            match self.send(&address, request.header(CONTENT_TYPE, MERGE_PATCH), patch.to_string()).await {
                Err(Failure::Rejected(why)) => {
                    change.refuse(why.split_once(" is forbidden: ").map_or(&why, |(_, why)| why))
                }
                answer => drop(answer?),
            }
        }
        Ok(changes.into_iter().map(|(_, change)| change).collect())
    }
}
