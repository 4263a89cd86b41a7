//! Lists claims and volumes, and follows their owners a kind at a time.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use objectset_rollout::{Failure, Live, ObjectType, Resource, Scope, Volumes};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Cluster, Selection};

/// The time for all the owners. It stays within that of one action.
const OWNERS_TIMEOUT: Duration = Duration::from_secs(30);

impl Cluster {
    /// Finds the claims in the scope, the volumes if that is the whole cluster, and all that owns either.
    pub async fn find_volumes(&self, scope: &Scope) -> Result<Volumes, Failure> {
        let claims = Resource::built_in("v1", "PersistentVolumeClaim", true);
        let volumes = Resource::built_in("v1", "PersistentVolume", false);
        let namespaces = scope.namespaces();
        let mut lists =
            Vec::from_iter(namespaces.iter().map(|namespace| (&claims, Selection::within(namespace))));
        lists.extend(namespaces.contains(&"").then_some((&volumes, Selection::default())));
        let found =
            try_join_all(lists.into_iter().map(|(resource, selection)| self.list_all(resource, selection)));
        let mut volumes = Volumes::new(found.await?.into_iter().flatten().collect());

        if volumes.needs_stateful_sets() {
            let stateful_sets = Resource::built_in("apps/v1", "StatefulSet", true);
            for namespace in &namespaces {
                let selection = Selection { is_whole: true, ..Selection::within(namespace) };
                let found = self.list_all(&stateful_sets, selection).await?;
                found.into_iter().for_each(|live| volumes.add_stateful_set(live));
            }
        }
        if timeout(OWNERS_TIMEOUT, self.follow_owners(&mut volumes, &namespaces)).await.is_err() {
            volumes.failure = Some("listing the owners of claims takes too long".into());
        }
        Ok(volumes)
    }

    async fn follow_owners(&self, volumes: &mut Volumes, namespaces: &[&str]) {
        while let Some(type_) = volumes.next_owner_kind() {
            if let Err(failure) = self.list_owners(&type_, volumes, namespaces).await {
                let why = failure.message().unwrap_or("it is not served");
                volumes.failure = Some(format!("cannot list each {}: {why}", type_.kind));
            }
        }
    }

    async fn list_owners(
        &self,
        type_: &Arc<ObjectType>,
        volumes: &mut Volumes,
        namespaces: &[&str],
    ) -> Result<(), Failure> {
        let Some(resource) = self.discover(type_).await? else { return Ok(()) };
        let volumes = Mutex::new(volumes);
        let visit = |live: Live| {
            volumes.lock().add_owner(live);
            true
        };
        for namespace in if resource.namespaced { namespaces } else { &[""] } {
            self.list(&resource, Selection::within(namespace), &visit).await?;
        }
        Ok(())
    }
}
