//! The lists that a teardown needs: what a container holds, what a revision owns, and what a group has released.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{Method, header::ACCEPT};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, OwnerReference};
use objectset_openapi::keys;
use objectset_rollout::{Contents, Failure, Found, Identity, Live, ObjectType, Observation, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Address, Cluster, JSON, METADATA_ONLY, escape, unreadable};
use crate::kinds::DeletableKinds;

pub const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: usize = 500;
/// A page that takes longer fails its list, so that a hung API does not fail the whole survey.
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for all the lists, and then for the owners. Together they stay within that of one action.
const LISTS_TIMEOUT: Duration = Duration::from_secs(40);
const OWNERS_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_LISTS: usize = 8;
/// Owners that one survey looks for. The dependents of further ones count as a use.
const OWNER_LOOKUPS: usize = 1_000;

/// Which objects of a kind to list, and how much of each.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    /// Empty for all namespaces.
    pub namespace: &'a str,
    /// A label selector. Empty for all objects.
    pub labels: &'a str,
    /// Not only the metadata.
    pub is_whole: bool,
}

impl<'a> Selection<'a> {
    /// The metadata of all objects in a namespace.
    pub fn within(namespace: &'a str) -> Self {
        Self { namespace, ..Self::default() }
    }
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

/// What a definition says about where its objects are.
#[derive(Deserialize)]
struct Definition {
    spec: DefinitionSpec,
    #[serde(default)]
    status: serde_json::Value,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    names: Names,
    scope: String,
    versions: Vec<DefinedVersion>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Deserialize)]
struct DefinedVersion {
    name: String,
    served: bool,
    storage: bool,
}

impl Cluster {
    /// Lists what the Namespace or the definition `id` holds.
    pub(super) async fn survey(
        &self,
        resource: &Resource,
        id: &Identity,
        with_owners: bool,
    ) -> Result<Option<Contents>, Failure> {
        let mut contents = Contents::default();
        let (resources, namespace) = if id.is_namespace() {
            let DeletableKinds { mut resources, unavailable } = self.deletable_kinds().await?;
            resources.retain(|each| each.namespaced && !is_event(&each.type_));
            contents.dead_api = unavailable.into_iter().next();
            (resources, id.name.as_str())
        } else {
            let Some(definition) = self.read(&Address::of(resource, id)).await?.decode()? else {
                return Ok(None);
            };
            (defined_resource(definition, &mut contents).into_iter().collect(), "")
        };
        let contents = Mutex::new(contents);
        let visit = |live| contents.lock().add(live);
        let failure = self.list_each(&resources, Selection::within(namespace), &visit).await.err();
        let mut contents = contents.into_inner();
        contents.failure = contents.failure.or(failure);
        if with_owners {
            timeout(OWNERS_TIMEOUT, self.find_owners(&mut contents)).await.ok();
        }
        Ok(Some(contents))
    }

    /// Lists the objects of these kinds, or else of all, that name `owner` among their owners.
    pub async fn find_dependents(&self, owner: &str, kinds: &[Arc<ObjectType>]) -> Result<Found, Failure> {
        let mut resources =
            if kinds.is_empty() { self.deletable_kinds().await?.resources } else { Vec::new() };
        let mut undiscovered = None;
        for type_ in kinds {
            match self.discover(type_).await {
                Ok(resource) => resources.extend(resource),
                Err(failure) => undiscovered = Some(failure),
            }
        }
        let found = Mutex::new(Vec::new());
        let visit = |live: Live| {
            found.lock().extend(Some(live).filter(|live| live.is_owned_by(owner)));
            true
        };
        let unlisted =
            self.list_each(&resources, Selection::default(), &visit).await.err().map(Failure::Transient);
        Ok(Found { objects: found.into_inner(), gap: undiscovered.or(unlisted) })
    }

    /// Lists the whole objects that a group has released, in one namespace or else in all.
    pub async fn find_released(&self, group: &str, namespace: &str) -> Result<Found, Failure> {
        let mut resources = self.deletable_kinds().await?.resources;
        resources.retain(|each| !is_event(&each.type_) && (each.namespaced || namespace.is_empty()));
        let (labels, found) = (format!("{}={group}", keys::OWNER_NAME), Mutex::new(Vec::new()));
        let visit = |live: Live| {
            found.lock().extend(Some(live).filter(|live| live.released_by() == Some(group)));
            true
        };
        let selection = Selection { namespace, labels: &labels, is_whole: true };
        let unlisted = self.list_each(&resources, selection, &visit).await.err().map(Failure::Transient);
        Ok(Found { objects: found.into_inner(), gap: unlisted })
    }

    /// The selected objects of one kind.
    pub async fn list_all(
        &self,
        resource: &Resource,
        selection: Selection<'_>,
    ) -> Result<Vec<Live>, Failure> {
        let found = Mutex::new(Vec::new());
        let visit = |live| {
            found.lock().push(live);
            true
        };
        self.list(resource, selection, &visit).await.map(|()| found.into_inner())
    }

    async fn deletable_kinds(&self) -> Result<DeletableKinds, Failure> {
        let kinds = DeletableKinds::discover(&self.client).await;
        kinds.map_err(|error| {
            Failure::Transient(format!("cannot discover the cluster's kinds: {}", error.root_cause()))
        })
    }

    /// Lists every one of the kinds, even if some fail. The error names the first that did.
    async fn list_each(
        &self,
        resources: &[Resource],
        selection: Selection<'_>,
        visit: &(dyn Fn(Live) -> bool + Sync),
    ) -> Result<(), String> {
        let lists: Vec<_> = resources.iter().map(|resource| self.list(resource, selection, visit)).collect();
        let outcomes = timeout(LISTS_TIMEOUT, stream::iter(lists).buffered(CONCURRENT_LISTS).collect());
        let outcomes: Vec<_> = outcomes.await.map_err(|_| "the lists take too long")?;
        outcomes.into_iter().zip(resources).try_for_each(|(outcome, resource)| {
            outcome.map_err(|failure| {
                format!("{}: {}", resource.plural, failure.message().unwrap_or("it is not served"))
            })
        })
    }

    /// Passes each object to `visit`, until that returns false.
    pub(super) async fn list(
        &self,
        resource: &Resource,
        selection: Selection<'_>,
        visit: &(dyn Fn(Live) -> bool + Sync),
    ) -> Result<(), Failure> {
        let (address, mut token) = (Address::of_all(resource, selection.namespace), String::new());
        let accept = if selection.is_whole { JSON } else { METADATA_LIST };
        loop {
            let query = format!(
                "?limit={PAGE_SIZE}&labelSelector={}&continue={}",
                escape(selection.labels),
                escape(&token)
            );
            let request = address.request(Method::GET, &query).header(ACCEPT, accept);
            let answer = timeout(PAGE_TIMEOUT, self.send(&address, request, String::new())).await;
            let answer = answer.map_err(|_| Failure::Transient("no answer".into()))??;
            let page: Page = answer.decode()?.ok_or(Failure::KindGone)?;
            for item in page.items.into_iter().flatten() {
                if !visit(Observation::parse(&resource.type_, item.get().into()).map_err(unreadable)?.live) {
                    return Ok(());
                }
            }
            let Some(next) = page.metadata.continue_.filter(|next| !next.is_empty()) else { return Ok(()) };
            token = next;
        }
    }

    /// Follows the owners of the contents. One that cannot be read counts as staying.
    async fn find_owners(&self, contents: &mut Contents) {
        let mut resources = HashMap::new();
        for _ in 0..OWNER_LOOKUPS {
            let Some((owner, namespace)) = contents.next_owner() else { return };
            let type_ = Arc::new(ObjectType::new(&owner.api_version, &owner.kind));
            if !resources.contains_key(&type_) {
                resources.insert(type_.clone(), self.discover(&type_).await.ok().flatten());
            }
            if let Some(resource) = &resources[&type_]
                && let Ok(found) = self.read_owner(resource, &owner, namespace).await
            {
                contents.add_owner(&owner, found);
            }
        }
    }

    async fn read_owner(
        &self,
        resource: &Resource,
        owner: &OwnerReference,
        namespace: String,
    ) -> Result<Option<Live>, Failure> {
        if resource.namespaced && namespace.is_empty() {
            return Err(Failure::Rejected("a cluster-scoped object cannot have a namespaced owner".into()));
        }
        let address = Address::of(resource, &Identity::new(&resource.type_, namespace, owner.name.clone()));
        let request = address.request(Method::GET, "").header(ACCEPT, METADATA_ONLY);
        let answer = self.send(&address, request, String::new()).await?;
        Ok(answer.into_observation(resource)?.map(|observation| observation.live))
    }
}

/// Whether the kind is one of the two of Events. They are many, and nobody keeps one.
fn is_event(type_: &ObjectType) -> bool {
    type_.kind == "Event" && ["", "events.k8s.io"].contains(&&*type_.group)
}

/// Where to list a definition's objects. The storage version is best, since it needs no conversion webhook.
fn defined_resource(Definition { spec, status }: Definition, contents: &mut Contents) -> Option<Resource> {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    if !conditions.any(|each| each["type"] == "Established" && each["status"] == "True") {
        return None;
    }
    let Some(version) = spec.versions.iter().filter(|each| each.served).max_by_key(|each| each.storage)
    else {
        contents.failure = Some("no version is served".into());
        return None;
    };
    let type_ = Arc::new(ObjectType::new(&format!("{}/{}", spec.group, version.name), &spec.names.kind));
    Some(Resource { type_, plural: spec.names.plural, namespaced: spec.scope == "Namespaced", watched: true })
}
