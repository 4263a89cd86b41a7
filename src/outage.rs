//! Keeps an outage of our store from stopping the programs that list every kind, as Argo CD and the garbage collector do.
//!
//! Those skip a resource whose discovery entry lacks `list` and `watch`. So a replica leaves the two out while its store
//! is unavailable and the APIService has a note that says so. Writing the note makes kube-apiserver read our discovery
//! again. Any replica with a store takes it back, even if the one that wrote it is gone.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher,
};
use objectset_openapi::{VERSION, keys};
use objectset_storage::Store;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::mirror::mirror_selected;

/// The annotation of the APIService: [`UNAVAILABLE`] or [`AVAILABLE`], and a time.
const NOTE: &str = "olm.operatorframework.io/store";
const UNAVAILABLE: &str = "unavailable";
const AVAILABLE: &str = "available";
const TICK: Duration = Duration::from_millis(250);
/// An election in etcd takes less, and is no outage.
const PATIENCE: Duration = Duration::from_secs(5);
/// The least time between two notes of one outage. A replica that has its store takes each back.
const REMINDER: Duration = Duration::from_secs(120);
/// How long kube-apiserver gets to show what a note has announced, and how often that is tried.
const PUBLICATION: Duration = Duration::from_secs(2);
const ANNOUNCEMENTS: usize = 5;

/// Whether discovery is to leave out `list` and `watch`. A clone shares it.
#[derive(Clone, Default)]
pub struct Outage(Arc<AtomicBool>);

impl Outage {
    /// Starts to follow the store.
    pub(crate) fn start(client: Client, group: &str, store: Store) -> Self {
        let outage = Self::default();
        tokio::spawn(Herald { client, group: group.into(), store, outage: outage.clone() }.run());
        outage
    }

    pub(crate) fn is_announced(&self) -> bool {
        self.0.load(Relaxed)
    }
}

struct Herald {
    client: Client,
    group: String,
    store: Store,
    outage: Outage,
}

impl Herald {
    fn api_service(&self) -> String {
        format!("{VERSION}.{}", self.group)
    }

    async fn run(self) {
        let selection = watcher::Config::default().fields(&format!("metadata.name={}", self.api_service()));
        let notes = mirror_selected(Api::all(self.client.clone()), selection, |service: APIService| {
            // One with no Service is Kubernetes' own, for CRDs of our group.
            service.spec.as_ref()?.service.as_ref()?;
            Some(service.annotations().get(NOTE).is_some_and(|note| note.starts_with(UNAVAILABLE)))
        });
        let mut announce_at = Instant::now() + PATIENCE;
        let mut owes_signal = false;
        loop {
            let is_noted = notes.borrow().iter().flatten().next().map(|(_, is_noted)| **is_noted);
            let is_available = self.store.problem().is_none();
            self.outage.0.store(!is_available && is_noted == Some(true), Relaxed);
            let told = match is_noted {
                Some(true) if is_available => {
                    owes_signal = true;
                    self.announce(AVAILABLE).await
                }
                _ if is_available && owes_signal => self.signal().await.inspect(|()| owes_signal = false),
                Some(false) if !is_available && Instant::now() >= announce_at => {
                    self.outage.0.store(true, Relaxed);
                    self.announce(UNAVAILABLE).await.inspect(|()| announce_at = Instant::now() + REMINDER)
                }
                _ => Ok(()),
            };
            if let Err(error) = told {
                tracing::warn!(error = format!("{error:#}"), "cannot tell the cluster of the store's state");
                sleep(PATIENCE).await;
            }
            if is_available {
                announce_at = Instant::now() + PATIENCE;
            }
            sleep(TICK).await;
        }
    }

    /// Writes the note, and again if kube-apiserver has asked a replica that had yet to hear of it.
    async fn announce(&self, state: &str) -> Result<()> {
        let api = Api::<APIService>::all(self.client.clone());
        let params = PatchParams { field_manager: Some(keys::FIELD_MANAGER.into()), ..Default::default() };
        for _ in 0..ANNOUNCEMENTS {
            let note =
                json!({"metadata": {"annotations": {NOTE: format!("{state} at {}", Timestamp::now())}}});
            api.patch_metadata(&self.api_service(), &params, &Patch::Merge(note)).await?;
            sleep(PUBLICATION).await;
            let has_changed = self.store.problem().is_none() != (state == AVAILABLE);
            if has_changed || self.is_published_as_listable().await? == (state == AVAILABLE) {
                break;
            }
        }
        Ok(())
    }

    async fn is_published_as_listable(&self) -> Result<bool> {
        let groups = self.client.list_api_groups_aggregated().await?.items.into_iter();
        let ours =
            groups.filter(|it| it.metadata.as_ref().is_some_and(|it| it.name.as_ref() == Some(&self.group)));
        let mut resources = ours.flat_map(|group| group.versions).flat_map(|version| version.resources);
        Ok(resources.any(|resource| resource.verbs.iter().any(|verb| verb == "list")))
    }

    /// Before version 3.5, Argo CD looks for new kinds only when a CRD changes. So one that serves nothing comes and goes.
    async fn signal(&self) -> Result<()> {
        let (api, group) =
            (Api::<CustomResourceDefinition>::all(self.client.clone()), format!("signal.{}", self.group));
        let name = format!("discoverychanges.{group}");
        let version = json!({"name": "v1", "served": false, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {
                "group": group, "scope": "Cluster", "versions": [version],
                "names": {"kind": "DiscoveryChange", "plural": "discoverychanges"},
            },
        });
        api.patch(&name, &PatchParams::apply(keys::FIELD_MANAGER).force(), &Patch::Apply(definition)).await?;
        match api.delete(&name, &DeleteParams::default()).await {
            // Another replica has done the same.
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => bail!("cannot delete the CRD {name}: {error}"),
            Ok(_) => Ok(()),
        }
    }
}
