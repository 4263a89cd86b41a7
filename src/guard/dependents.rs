//! Finds the objects, of every kind in the cluster, that a revision has installed or that name an owner
//! of our kinds.

use std::{collections::HashSet, fmt, io::Write as Output};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, Patch},
};
use objectset_cluster::DeletableKinds;
use objectset_openapi::{
    VERSION, keys,
    v1::{ClusterObjectSet, KINDS, Kind},
};
use objectset_rollout::{Resource, is_anchor};
use objectset_storage::group_of;
use serde_json::json;

const CONCURRENT_LISTS: usize = 8;
const CONCURRENT_RELEASES: usize = 16;
const PAGE_SIZE: u32 = 500;

/// An object in the cluster that has, or has had, an owner of our kinds.
pub(super) struct Dependent {
    resource: ApiResource,
    namespace: Option<String>,
    name: String,
    /// Its owners of our kinds.
    pub owners: Vec<OwnerReference>,
    /// The group and the number of the revision that has applied it, if it has the anchor. That outlasts the
    /// owners, which the garbage collector removes once they are not found.
    installed_by: Option<(String, i64)>,
}

/// The result of searching the cluster for dependents: those found, and what could not be searched.
#[derive(Default)]
pub(super) struct Census {
    pub dependents: Vec<Dependent>,
    /// The revisions that have applied the anchored objects.
    revisions: HashSet<(String, i64)>,
    /// What could not be searched: aggregated APIs that are down, and known kinds that could not be listed.
    pub gaps: Vec<String>,
}

impl Census {
    /// Lists every kind that the garbage collector could delete, and collects the objects with an owner of
    /// our kinds in `group`.
    pub async fn take(client: &Client, group: &str) -> Result<Self> {
        let mut census = Self::default();
        let resources =
            census.discover(client, group).await.context("cannot discover the cluster's kinds")?;
        let lists: Vec<_> = resources.iter().map(|resource| list(client, resource, group)).collect();
        let mut lists = stream::iter(lists).buffered(CONCURRENT_LISTS);
        while let Some(found) = lists.next().await {
            match found {
                Ok(dependents) => census.dependents.extend(dependents),
                Err(error) => census.gaps.push(format!("{error:#}")),
            }
        }
        census.revisions = census.dependents.iter().filter_map(|each| each.installed_by.clone()).collect();
        Ok(census)
    }

    /// Keeps only the owners that are not among `uids`, and the objects that have such an owner.
    pub fn retain_dangling(&mut self, uids: &HashSet<String>) {
        self.dependents.retain_mut(|dependent| {
            dependent.owners.retain(|owner| !uids.contains(&owner.uid));
            !dependent.owners.is_empty()
        });
    }

    /// The groups of the sets that are named as owners, and those whose objects are newer than the `highest`
    /// revision that is known of them.
    pub fn groups_ahead_of(&self, highest: impl Fn(&str) -> Option<i64>) -> HashSet<&str> {
        let named = self.dependents.iter().flat_map(Dependent::groups_of_sets);
        let newer = self.revisions.iter().filter(|(group, number)| Some(*number) > highest(group));
        named.chain(newer.map(|(group, _)| &**group)).collect()
    }

    /// Removes the remaining owners from the objects that have no anchor: packed Secrets, other clients' objects, and
    /// those that no leader has seen since anchors exist. The garbage collector would delete them.
    pub async fn release_unanchored(&self, client: &Client, out: &mut impl Output) -> Result<()> {
        let releases: Vec<_> = self.unanchored().map(|each| each.release(client)).collect();
        stream::iter(releases).buffered(CONCURRENT_RELEASES).try_collect::<()>().await?;
        Ok(self.unanchored().try_for_each(|dependent| writeln!(out, "Released {dependent}"))?)
    }

    /// The objects that the garbage collector would delete if they lost their owners.
    pub fn unanchored(&self) -> impl Iterator<Item = &Dependent> {
        self.dependents.iter().filter(|dependent| dependent.installed_by.is_none())
    }

    /// One version of each resource that the garbage collector could delete, apart from our own.
    async fn discover(&mut self, client: &Client, ours: &str) -> Result<Vec<ApiResource>> {
        let DeletableKinds { resources, mut unavailable } = DeletableKinds::discover(client).await?;
        let ours = format!("{ours}/{VERSION}");
        unavailable.retain(|api_version| *api_version != ours);
        self.gaps.extend(unavailable.iter().map(|api| format!("{api} is unavailable")));
        let resources = resources.into_iter().map(|Resource { type_, plural, .. }| ApiResource {
            group: type_.group.to_string(),
            version: type_.version.clone(),
            api_version: type_.api_version(),
            kind: type_.kind.clone(),
            plural,
        });
        Ok(resources.filter(|resource| resource.api_version != ours).collect())
    }
}

async fn list(client: &Client, resource: &ApiResource, group: &str) -> Result<Vec<Dependent>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let is_ours = |owner: &OwnerReference| {
        owner.api_version.split_once('/').is_some_and(|(it, _)| it == group)
            && KINDS.iter().any(|kind| kind.kind == owner.kind)
    };
    let (mut dependents, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = match api.list_metadata(&params).await {
            // Its CRD went after discovery.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(dependents),
            page => {
                page.with_context(|| format!("cannot list {} in {}", resource.plural, resource.api_version))?
            }
        };
        for metadata in page.items.into_iter().map(|object| object.metadata) {
            let installed_by = || {
                metadata.owner_references.iter().flatten().find(|owner| is_anchor(owner))?;
                let number = keys::annotation(&metadata, keys::REVISION).and_then(|text| text.parse().ok());
                Some((metadata.labels.as_ref()?.get(keys::OWNER_NAME)?.clone(), number.unwrap_or(0)))
            };
            let installed_by = installed_by();
            let owners: Vec<_> = metadata.owner_references.into_iter().flatten().filter(is_ours).collect();
            if !owners.is_empty() || installed_by.is_some() {
                let (namespace, name) = (metadata.namespace, metadata.name.unwrap_or_default());
                let resource = resource.clone();
                dependents.push(Dependent { resource, namespace, name, owners, installed_by });
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(dependents);
        }
    }
}

impl Dependent {
    /// The groups of the sets among its owners. One that is named as its group may look like a revision of another.
    fn groups_of_sets(&self) -> impl Iterator<Item = &str> {
        let sets = self.owners.iter().filter(|owner| owner.kind == ClusterObjectSet::INFO.kind);
        sets.map(|set| match &self.installed_by {
            Some((group, _)) if *group == set.name => group,
            _ => group_of(&set.kind, &set.name),
        })
    }

    /// Removes the references to `self.owners`, and leaves all others.
    async fn release(&self, client: &Client) -> Result<()> {
        let api: Api<DynamicObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        };
        while let Some(live) =
            api.get_metadata_opt(&self.name).await.with_context(|| format!("cannot read {self}"))?
        {
            let mut owners = live.metadata.owner_references.unwrap_or_default();
            owners.retain(|owner| self.owners.iter().all(|lost| lost.uid != owner.uid));
            let metadata = json!({"resourceVersion": live.metadata.resource_version, "ownerReferences": owners,
                "labels": {keys::UNCLAIMED: null}});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            match api.patch_metadata(&self.name, &Default::default(), &patch).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                patched => return patched.map(drop).with_context(|| format!("cannot release {self}")),
            }
        }
        Ok(())
    }
}

impl fmt::Display for Dependent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(formatter, "{} {namespace}{}", self.resource.kind, self.name.escape_debug())
    }
}
