//! The reads that tell why a workload is not ready.

use objectset_rollout::{Evidence, Failure, Findings, ObjectId, Resource};
use serde_json::Value;

use super::{Address, Cluster, escape, into_items};

/// The pods of one workload, and the Events of one object, that are read.
const MOST_ITEMS: usize = 500;

impl Cluster {
    /// Looks at an object's pods, and at the claims and Events of the one that is to blame.
    pub(super) async fn inspect(
        &self,
        resource: &Resource,
        id: &ObjectId,
    ) -> Result<Option<Findings>, Failure> {
        let Some(object) = self.read(&Address::of(resource, id)).await?.decode()? else {
            return Ok(None);
        };
        let (mut evidence, root) =
            (Evidence::new(id.clone(), object), format!("/api/v1/namespaces/{}", escape(&id.namespace)));
        if let Some(selector) = evidence.pod_selector() {
            let pods = self.first_items(format!("{root}/pods?labelSelector={}", escape(&selector))).await?;
            evidence.see_pods(pods);
        }
        for name in evidence.wanted_claims() {
            let claim = self.get(format!("{root}/persistentvolumeclaims/{}", escape(&name))).await;
            evidence.claims.extend(unless_forbidden(claim)?);
        }
        for uid in evidence.wanted_events() {
            let selector = format!("type=Warning,involvedObject.uid={uid}");
            let events = self.first_items(format!("{root}/events?fieldSelector={}", escape(&selector))).await;
            evidence.events.extend(unless_forbidden(events)?);
        }
        Ok(Some(evidence.findings()))
    }

    async fn first_items(&self, list: String) -> Result<Vec<Value>, Failure> {
        let list: Option<Value> = self.get(format!("{list}&limit={MOST_ITEMS}")).await?;
        Ok(list.map(into_items).unwrap_or_default())
    }
}

/// Nothing, for what an account may not read. The pods alone tell most causes.
fn unless_forbidden<T: Default>(outcome: Result<T, Failure>) -> Result<T, Failure> {
    outcome.or_else(|failure| if failure.is_lack_of_rights() { Ok(T::default()) } else { Err(failure) })
}
