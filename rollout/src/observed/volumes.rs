//! The claims and volumes of some namespaces, and all that owns them. Deleting an owner would delete them too.

use std::{
    collections::{HashMap, HashSet},
    iter,
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    base::{Identity, ObjectId, ObjectType},
    desired::{Keep, is_revision},
    observed::Live,
};

/// The volumes that a sentence names.
const NAMED: usize = 3;
/// Owners may own each other.
const LONGEST_CHAIN: usize = 16;

/// What the cluster has listed. Whoever sends the requests fills it in.
#[derive(Debug, Default)]
pub struct Volumes {
    volumes: Vec<Live>,
    /// By UID, the owners of each object that may stand between a volume and one of ours.
    owners: HashMap<String, Vec<OwnerReference>>,
    listed: HashSet<ObjectType>,
    stateful_sets: Vec<Live>,
    /// Why a kind of owners could not be listed, so that a chain of them may go on unseen.
    pub failure: Option<String>,
}

/// What [`Volumes`] say of the objects of one group.
#[derive(Debug, Default)]
pub struct VolumeSurvey {
    /// By the UID of an owner.
    owned: HashMap<String, Vec<Volume>>,
    /// By the group and kind of its owners, a volume that is annotated to be kept.
    kept_by_kind: HashMap<(Arc<str>, String), ObjectId>,
    /// The claims that the group has released, each with the StatefulSets that mount it.
    released: HashMap<ObjectId, Vec<ObjectId>>,
    failure: Option<String>,
}

#[derive(Clone, Debug)]
struct Volume {
    id: ObjectId,
    is_kept: bool,
}

/// What the garbage collector would delete along with one object, in words.
#[derive(Debug, Default)]
pub struct OwnedVolumes {
    pub all: Option<String>,
    /// One that is annotated to be kept.
    pub kept: Option<String>,
    /// Why there may be more.
    pub doubt: Option<String>,
}

impl OwnedVolumes {
    /// The same findings for an account, which may have no right to list what the server has listed.
    pub fn without_names(self) -> Self {
        let hide = |finding: Option<String>| finding.map(|_| "a claim or a volume".into());
        let doubt = self.doubt.map(|_| "some owners of claims cannot be listed".into());
        Self { all: hide(self.all), kept: hide(self.kept), doubt }
    }
}

impl Volumes {
    /// Starts from the claims and the volumes.
    pub fn new(mut volumes: Vec<Live>) -> Self {
        volumes.retain(|volume| !volume.is_terminating());
        Self { volumes, ..Self::default() }
    }

    /// A kind that some owners have, and that is yet to be listed.
    pub fn next_owner_kind(&mut self) -> Option<Arc<ObjectType>> {
        let owners = self.volumes.iter().flat_map(|volume| self.ancestors(volume));
        let type_ = owners.map(type_of).find(|type_| !self.listed.contains(type_))?;
        self.listed.insert(type_.clone());
        Some(type_.into())
    }

    /// Adds an object of such a kind.
    pub fn add_owner(&mut self, live: Live) {
        self.owners.extend((!live.owners.is_empty()).then_some((live.version.uid, live.owners)));
    }

    /// Whether it matters which StatefulSets there are: one may have come to use a released claim.
    pub fn needs_stateful_sets(&self) -> bool {
        self.volumes.iter().any(|volume| volume.released_by().is_some())
    }

    /// Adds a whole StatefulSet.
    pub fn add_stateful_set(&mut self, live: Live) {
        self.stateful_sets.push(live);
    }

    /// The claims and volumes.
    pub(crate) fn all(&self) -> &[Live] {
        &self.volumes
    }

    /// The owners of a volume, their owners and so on. A pod's ephemeral claim is no data, and has none.
    fn ancestors<'a>(&'a self, volume: &'a Live) -> Vec<&'a OwnerReference> {
        let is_ephemeral = volume.controller().is_some_and(|owner| {
            let suffix = volume.id.name.strip_prefix(&owner.name);
            owner.kind == "Pod" && owner.api_version == "v1" && suffix.is_some_and(|it| it.starts_with('-'))
        });
        let mut pending = Vec::from_iter(volume.owners.iter().filter(|_| !is_ephemeral));
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        while let Some(owner) = pending.pop() {
            if !is_revision(owner) && seen.insert(&owner.uid) {
                found.push(owner);
                pending.extend(self.owners.get(&owner.uid).into_iter().flatten());
            }
        }
        found
    }

    /// The volumes that have nothing to hold them but this object, through a chain of single owners.
    pub(crate) fn held_only_by<'a>(&'a self, owner: &'a Live) -> impl Iterator<Item = &'a Live> {
        self.volumes.iter().filter(move |volume| {
            let only = |owners: &'a [OwnerReference]| owners.first().filter(|_| owners.len() == 1);
            let chain = iter::successors(only(&volume.owners), |link| only(self.owners.get(&link.uid)?));
            !volume.is_anchored && chain.take(LONGEST_CHAIN).any(|link| link.uid == owner.version.uid)
        })
    }

    /// Keeps what matters for a group that has these objects.
    pub(crate) fn survey<'a>(
        &self,
        group: &str,
        objects: impl Iterator<Item = &'a Identity>,
    ) -> VolumeSurvey {
        let names: HashSet<_> = objects.map(|id| (&id.kind, &id.name)).collect();
        let mut survey = VolumeSurvey { failure: self.failure.clone(), ..Default::default() };
        for live in &self.volumes {
            let volume = Volume { id: live.id.clone(), is_kept: live.keep == Keep::Always };
            for owner in self.ancestors(live) {
                if names.contains(&(&owner.kind, &owner.name)) {
                    survey.owned.entry(owner.uid.clone()).or_default().push(volume.clone());
                }
                if volume.is_kept {
                    survey.kept_by_kind.insert((type_of(owner).group, owner.kind.clone()), live.id.clone());
                }
            }
            if live.id.is_claim() && live.released_by() == Some(group) {
                let users = self.stateful_sets.iter().filter(|each| each.has_claim(&live.id));
                survey.released.insert(live.id.clone(), users.map(|each| each.id.clone()).collect());
            }
        }
        survey
    }
}

fn type_of(owner: &OwnerReference) -> ObjectType {
    ObjectType::new(&owner.api_version, &owner.kind)
}

impl VolumeSurvey {
    /// What an object owns, directly or not, apart from the volumes that are `seen_to` in another way.
    pub fn owned_by(&self, live: &Live, seen_to: impl Fn(&Identity) -> bool) -> OwnedVolumes {
        let owned = Vec::from_iter(self.volumes_of(live).filter(|volume| !seen_to(&volume.id)));
        let names = Vec::from_iter(owned.iter().take(NAMED).map(|volume| volume.id.to_string())).join(", ");
        let more = owned.len().checked_sub(NAMED).filter(|more| *more > 0);
        // A definition takes its objects along, and they what they own.
        let defined = live.defines.as_ref().map(|kind| (kind.group.as_str().into(), kind.kind.clone()));
        let of_its_objects = defined.and_then(|kind| self.kept_by_kind.get(&kind));
        let kept = owned.iter().find(|volume| volume.is_kept).map(|volume| &volume.id).or(of_its_objects);
        OwnedVolumes {
            all: (!owned.is_empty())
                .then(|| more.map_or(names.clone(), |more| format!("{names} and {more} more"))),
            kept: kept.map(ToString::to_string),
            // Or one broken API, of anybody's, would have every uninstall leave everything.
            doubt: self.failure.clone().filter(|_| live.id.is_custom()),
        }
    }

    fn volumes_of(&self, live: &Live) -> impl Iterator<Item = &Volume> {
        self.owned.get(&live.version.uid).into_iter().flatten()
    }

    /// The claims that stay if the object does: itself, or those that it owns.
    pub fn claims_staying_with<'a>(&'a self, live: &'a Live) -> impl Iterator<Item = &'a ObjectId> {
        self.volumes_of(live).map(|volume| &volume.id).chain([&live.id]).filter(|id| id.is_claim())
    }

    /// The claims that the group has released.
    pub fn released_claims(&self) -> impl Iterator<Item = &ObjectId> {
        self.released.keys()
    }

    /// The StatefulSets that mount a released claim.
    pub fn users_of(&self, claim: &Identity) -> &[ObjectId] {
        self.released.get(claim).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::observed::Observation;

    /// An object is `Kind name`, and its name is its UID.
    fn live(object: &str, owner: &str) -> Live {
        let owner = owner.split_once(' ').map(|(kind, name)| {
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true})
        });
        let (kind, name) = object.split_once(' ').unwrap();
        let metadata = json!({"name": name, "uid": name, "ownerReferences": Vec::from_iter(owner)});
        let json = json!({"metadata": metadata}).to_string();
        Observation::parse(&Arc::new(ObjectType::new("v1", kind)), json.into()).unwrap().live
    }

    /// What `Database db` owns of these claims, in a cluster that has the `others` as well.
    fn owned(claims: &[(&str, &str)], others: &[(&str, &str)]) -> Option<String> {
        let claim = |(name, owner): &(&str, &str)| live(&format!("PersistentVolumeClaim {name}"), owner);
        let mut volumes = Volumes::new(claims.iter().map(claim).collect());
        while let Some(type_) = volumes.next_owner_kind() {
            let listed = others.iter().map(|(object, owner)| live(object, owner));
            listed.filter(|each| each.type_ == type_).for_each(|each| volumes.add_owner(each));
        }
        let database = live("Database db", "");
        volumes.survey("ours", [&*database.id].into_iter()).owned_by(&database, |_| false).all
    }

    #[test]
    fn a_claim_counts_for_every_owner_above_it() {
        let chain = [("Pod p", "Cluster c"), ("Cluster c", "Database db")];
        assert_eq!(owned(&[("data", "Pod p")], &chain).unwrap(), "PersistentVolumeClaim data");
        assert_eq!(owned(&[("data", "Database other"), ("loose", "")], &chain), None);
    }

    #[test]
    fn an_ephemeral_claim_does_not_count() {
        assert_eq!(owned(&[("p-scratch", "Pod p")], &[("Pod p", "Database db")]), None);
    }

    #[test]
    fn owners_that_own_each_other_end_the_search() {
        assert_eq!(owned(&[("data", "Pod a")], &[("Pod a", "Pod b"), ("Pod b", "Pod a")]), None);
    }

    #[test]
    fn many_claims_are_summed_up() {
        let claims = ["a", "b", "c", "d", "e"].map(|name| (name, "Database db"));
        assert!(owned(&claims, &[]).unwrap().ends_with("PersistentVolumeClaim c and 2 more"));
    }
}
