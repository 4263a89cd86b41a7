//! The checks between a deployment and the sets that it owns.
//!
//! The garbage collector orphans only the dependents that it has heard of. A set that it missed would be
//! left with an owner that is gone, and be deleted. So no set gains an owner that is being deleted, and an
//! orphaning deletion ends only once no set names the deployment.

use std::sync::Arc;

use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, Kind};
use objectset_storage::{Account, Detail, Freshness, Head, HeadRange, Object, Write, json::Json};

use super::{ApiError, Writer};

/// The garbage collector's name with and without `--use-service-account-credentials`.
const COLLECTORS: [&str; 2] =
    ["system:serviceaccount:kube-system:generic-garbage-collector", "system:kube-controller-manager"];

pub(super) fn owners(object: &Json) -> &[Json] {
    object["metadata"]["ownerReferences"].items()
}

fn is_owned_by(object: &Json, uid: &Json) -> bool {
    owners(object).iter().any(|owner| owner["uid"] == *uid)
}

impl Writer<'_, '_> {
    /// Ties a write that gives a set a deployment as its owner to the version of that deployment.
    pub(super) async fn require_live_owner(&self, write: Write, stored: &Json) -> Result<Write, ApiError> {
        let kind = ClusterObjectDeployment::INFO;
        let is_new = |owner: &&Json| owner["kind"].text() == kind.kind && !is_owned_by(stored, &owner["uid"]);
        let Some(owner) = owners(write.object()).iter().find(is_new) else { return Ok(write) };
        let live = self.live_deployment(owner).await?;
        Ok(write.provided(live.ok_or_else(|| self.subject.conflict("its owner is being deleted"))?))
    }

    /// The deployment that an owner reference names, unless it is gone or being deleted.
    async fn live_deployment(&self, owner: &Json) -> Result<Option<Arc<Object>>, ApiError> {
        let (store, kind) = (&self.registry.store, ClusterObjectDeployment::INFO);
        let found =
            store.get_with(Detail::WithoutPhases, kind, owner["name"].text(), Freshness::Latest).await;
        Ok(self.checked(found)?.filter(|deployment| {
            let metadata = &deployment.json()["metadata"];
            metadata["uid"] == owner["uid"] && metadata["deletionTimestamp"].is_null()
        }))
    }

    /// Refuses to let the garbage collector delete a set whose deployment is there. A collector that has asked for that
    /// while our APIService was missing takes it for gone until it restarts, and would delete each new revision too.
    pub(super) async fn refuse_mistaken_collection(&self, set: &Object) -> Result<(), ApiError> {
        let is_deployment = |owner: &&Json| owner["kind"].text() == ClusterObjectDeployment::INFO.kind;
        let is_collector = COLLECTORS.contains(&self.user_name());
        match owners(set.json()).iter().find(is_deployment).filter(|_| is_collector) {
            Some(owner) if self.live_deployment(owner).await?.is_some() => {
                let why = "its deployment exists, although the garbage collector takes it for gone; restart kube-controller-manager";
                tracing::warn!(set = set.name(), "refusing a deletion: {why}");
                Err(self.subject.conflict(why))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to end the orphaning of a deployment that still owns a set. The collector tries again.
    pub(super) async fn require_orphaned_sets(&self, write: &Write) -> Result<(), ApiError> {
        if self.subject.kind != ClusterObjectDeployment::INFO || !write.ends_orphaning() {
            return Ok(());
        }
        let may_be_owned = |set: &Head, _: &[Account]| {
            let unreadable =
                set.placeholder().is_some() && set.summary()["spec"]["group"].text() == self.subject.name;
            unreadable || set.is_owned_by(write.object()["metadata"]["uid"].text())
        };
        let first = HeadRange { after: "", limit: Some(1), filter: &may_be_owned };
        let sets = self.registry.store.heads(ClusterObjectSet::INFO, Freshness::Latest, &first).await;
        match self.checked(sets)?.objects.first() {
            Some(set) => Err(self.subject.conflict(format!(
                "it still owns the ClusterObjectSet {}, which must be orphaned first",
                set.name()
            ))),
            None => Ok(()),
        }
    }
}
