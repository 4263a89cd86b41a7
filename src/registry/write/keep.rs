//! A deployment's `keep` counts for its revisions, whose teardowns may begin only after it is gone. So it is noted on
//! them before the deployment goes, whether or not a controller is running.

use std::sync::Arc;

use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Kind},
};
use objectset_storage::{Error, Freshness, Object, Part, Submission, Write};

use super::{ApiError, Writer};

/// The controller may be writing a set's status meanwhile.
const ATTEMPTS: usize = 20;

impl Writer<'_, '_> {
    /// Notes on its sets what a deployment that is being deleted asks of their teardowns.
    pub(super) async fn pass_keep_on(&self, deletion: &Write) -> Result<(), ApiError> {
        if self.subject.kind != ClusterObjectDeployment::INFO {
            return Ok(());
        }
        let metadata = &deletion.object()["metadata"];
        // Sets that are left running must not lose their data to some later deletion.
        let orphans = deletion.ends_orphaning()
            || metadata["finalizers"].items().iter().any(|it| it.text() == "orphan");
        let keep = metadata["annotations"][keys::KEEP].as_str().filter(|keep| !orphans || *keep != "false");
        self.checked(self.registry.store.catch_up().await)?;
        let records = self.checked(self.registry.store.group(self.subject.name).await)?.objects;
        for set in records.iter().filter(|head| head.is_owned_by(metadata["uid"].text())) {
            if set.json()["metadata"]["annotations"][keys::DEPLOYMENT_KEEP].as_str() != keep {
                self.note_keep(set.name(), keep).await?;
            }
        }
        Ok(())
    }

    /// Passes the storage rules, but not admission: it is part of the deletion, which has passed that.
    async fn note_keep(&self, name: &str, keep: Option<&str>) -> Result<(), ApiError> {
        let store = &self.registry.store;
        let note = async |set: Arc<Object>| {
            let mut json = set.json().clone();
            json.set(&["metadata", "annotations", keys::DEPLOYMENT_KEEP], keep);
            let (submission, _) = Submission::new(set.kind(), &json, set.json())?;
            store.commit(&Write::update(&set, submission, Part::Main)?).await
        };
        for _ in 0..ATTEMPTS {
            let found = self.checked(store.get(ClusterObjectSet::INFO, name, Freshness::Latest).await)?;
            let Some(set) = found else { return Ok(()) };
            match note(set).await {
                Err(Error::Overtaken) => {}
                outcome => return self.checked(outcome).map(drop),
            }
        }
        Err(self.subject.conflict(format!("its revision {name} keeps changing; please try again")))
    }
}
