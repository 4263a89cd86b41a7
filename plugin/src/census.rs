//! Looks at a group's objects before a teardown and after it, to tell what was deleted and what stays.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use objectset_cluster::Selection;
use objectset_openapi::keys;
use objectset_rollout::{Identity, Live, ObjectId, Resource};

use crate::{cluster::Cluster, declared::Declared, disposal::Disposal, home, output};

const CONCURRENT_LISTS: usize = 8;

/// Objects as they were listed, each with how its kind is served.
pub(super) type Census = BTreeMap<ObjectId, (Live, Arc<Resource>)>;

/// Where to look for some objects of a group.
pub(super) struct Places<'a> {
    cluster: &'a Cluster,
    group: &'a str,
    declared: HashSet<ObjectId>,
    lists: Vec<List>,
}

/// The objects of one kind, in one namespace or in all.
struct List {
    resource: Arc<Resource>,
    namespace: String,
    labels: String,
    /// It has a declared object, so a user who may not see it is warned.
    is_declared: bool,
}

impl<'a> Places<'a> {
    /// The places of these objects, and of the claims that they may have.
    pub(super) async fn of(cluster: &'a Cluster, group: &'a str, objects: &Declared) -> Self {
        let requests = &cluster.requests;
        let discover = async |type_| (type_, requests.discover(type_).await.ok().flatten().map(Arc::new));
        let resources = stream::iter(BTreeSet::from_iter(objects.values())).map(discover);
        let resources: BTreeMap<_, _> = resources.buffer_unordered(CONCURRENT_LISTS).collect().await;
        let mut places = Self { cluster, group, declared: HashSet::new(), lists: Vec::new() };
        let claims = Arc::new(Resource::built_in("v1", "PersistentVolumeClaim", true));
        for (id, type_) in objects {
            let Some(resource) = &resources[type_] else { continue };
            let namespace = if resource.namespaced { &*id.namespace } else { "" };
            places.declared.insert(Identity::new(type_, namespace.into(), id.name.clone()));
            // One that is handed over has another group's label.
            places.add(resource, namespace, keys::OWNER_NAME, true);
            if resource.namespaced && (id.is_stateful_set() || id.is_custom()) {
                places.add(&claims, namespace, "", false);
            }
        }
        places
    }

    /// Adds the places of what earlier revisions are most likely to have released.
    pub(super) fn with_earlier_releases(mut self) -> Self {
        let labels = format!("{}={}", keys::OWNER_NAME, self.group);
        let namespaces = Vec::from_iter(home::namespaces(&self.declared).into_iter().map(String::from));
        for (api_version, kind, namespaced) in [
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", false),
            ("v1", "Namespace", false),
            ("v1", "PersistentVolume", false),
            ("v1", "PersistentVolumeClaim", true),
            ("v1", "Secret", true),
            ("v1", "ConfigMap", true),
        ] {
            let resource = Arc::new(Resource::built_in(api_version, kind, namespaced));
            if !namespaced || kind == "PersistentVolumeClaim" {
                self.add(&resource, "", &labels, false);
            }
            for namespace in namespaces.iter().filter(|_| namespaced) {
                self.add(&resource, namespace, &labels, false);
            }
        }
        self
    }

    /// Adds a list, unless one that is at least as wide is there.
    fn add(&mut self, resource: &Arc<Resource>, namespace: &str, labels: &str, is_declared: bool) {
        let covers = |list: &List| {
            list.resource.type_ == resource.type_
                && list.namespace == namespace
                && labels.starts_with(&list.labels)
        };
        if !self.lists.iter().any(covers) {
            let (resource, namespace, labels) = (resource.clone(), namespace.into(), labels.into());
            self.lists.push(List { resource, namespace, labels, is_declared });
        }
    }

    /// What is there now, as far as the user may list it.
    pub(super) async fn census(&self) -> Census {
        let requests = &self.cluster.requests;
        let list = async |List { resource, namespace, labels, is_declared }: &List| {
            // Only its spec names a StatefulSet's claims.
            let selection = Selection { namespace, labels, is_whole: resource.type_.kind == "StatefulSet" };
            let found = requests.list_all(resource, selection).await.unwrap_or_else(|failure| {
                if let Some(why) = failure.message().filter(|_| *is_declared) {
                    let kind = &resource.type_.kind;
                    output::warn_once(&format!("cannot tell what becomes of each {kind}: {why}"));
                }
                Vec::new()
            });
            Vec::from_iter(found.into_iter().map(|live| (live.id.clone(), (live, resource.clone()))))
        };
        let lists: Vec<_> =
            stream::iter(&self.lists).map(list).buffer_unordered(CONCURRENT_LISTS).collect().await;
        lists.into_iter().flatten().collect()
    }

    /// Whether it is one of the declared objects, and the group's.
    pub(super) fn is_installed(&self, live: &Live) -> bool {
        self.declared.contains(&live.id) && live.group.as_deref() == Some(self.group)
    }

    /// What has become of the objects between two censuses. `gave_data_up` says that any of them may have been data.
    pub(super) fn compare(&self, before: &Census, after: &Census, gave_data_up: bool) -> Disposal {
        let stays = |live: &Live| {
            let (now, _) = after.get(&live.id)?;
            Some(now).filter(|now| now.version.uid == live.version.uid && !now.is_terminating())
        };
        let is_ours = |live: &&Live| self.is_installed(live) || live.released_by() == Some(self.group);
        let ours = Vec::from_iter(before.values().map(|(live, _)| live).filter(is_ours));
        let mut disposal = Disposal::default();
        for (live, resource) in before.values().filter(|(live, _)| is_ours(&live)) {
            match stays(live).map(|now| now.group.as_deref()) {
                None => disposal.delete(live, resource, gave_data_up),
                Some(Some(other)) if other != self.group => disposal.hand_over(live, other),
                Some(_) => {}
            }
        }
        for (claim, resource) in before.values().filter(|(live, _)| live.id.is_claim() && !is_ours(&live)) {
            let is_owner =
                |owner: &&&Live| owner.has_claim(&claim.id) || claim.is_owned_by(&owner.version.uid);
            let Some(owner) = ours.iter().find(is_owner) else { continue };
            let reason = format!("it is a claim of {}", owner.id);
            match (stays(claim), stays(owner)) {
                (Some(_), Some(owner)) if owner.released_by().is_some() => disposal.keep(claim, &reason),
                (Some(_), Some(_)) => {}
                (Some(_), None) if owner.has_claim(&claim.id) => disposal.keep(claim, &reason),
                // The garbage collector may be a moment behind.
                _ => disposal.delete(claim, resource, true),
            }
        }
        let is_kept = |live: &Live| live.released_by() == Some(self.group) && !live.is_terminating();
        for (live, _) in after.values().filter(|(live, _)| is_kept(live)) {
            disposal.keep(live, live.release_reason().unwrap_or("it may hold data"));
        }
        disposal
    }
}
