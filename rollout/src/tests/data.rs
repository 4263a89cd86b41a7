//! What is data, and who has given it up, judged by the true state and without any of the controller's code.

use objectset_openapi::{keys, v1::ClusterObjectSet};

use super::{
    cluster::Cluster,
    objects::{HOOK, Name, OWNED_CLAIMS, Object, STATEFUL_SET, TEMPLATED_CLAIM, id},
    promises::is_active,
};
use crate::{
    desired::meta::{self, is_deleting},
    write::{OwnerChange, Trace},
};

impl Cluster {
    /// What the set's deployment asks for, or asked for when it was deleted.
    fn deployments_wish<'a>(&'a self, set: &'a ClusterObjectSet) -> Option<&'a str> {
        let deployment = self.deployments.get(&set.spec.group).map(|it| &it.metadata);
        match deployment.filter(|it| it.uid.as_deref() == meta::controller_uid(&set.metadata)) {
            Some(own) => keys::annotation(own, keys::KEEP),
            None => keys::annotation(&set.metadata, keys::DEPLOYMENT_KEEP),
        }
    }

    pub fn keeps_all(&self, set: &ClusterObjectSet) -> bool {
        [self.deployments_wish(set), keys::annotation(&set.metadata, keys::KEEP)].contains(&Some("true"))
    }

    fn this_and_later<'a>(&'a self, set: &'a ClusterObjectSet) -> impl Iterator<Item = &'a ClusterObjectSet> {
        self.sets
            .values()
            .filter(|it| it.spec.group == set.spec.group && it.spec.revision >= set.spec.revision)
    }

    fn gives_all_up(&self, set: &ClusterObjectSet) -> bool {
        let says_so = |it: &ClusterObjectSet| keys::annotation(&it.metadata, keys::KEEP) == Some("false");
        self.deployments_wish(set).map_or_else(
            || self.this_and_later(set).any(says_so),
            |keep_annotation| keep_annotation == "false",
        )
    }

    /// Whether the object's own annotation, or its manifest's in this or a newer revision, says `false`.
    fn gives_itself_up(&self, name: Name, object: &Object, set: &ClusterObjectSet) -> bool {
        let mut manifests = self.this_and_later(set).flat_map(|it| self.declared_by_set(it));
        object.spec.keep == Some("false")
            || manifests.any(|it| it.name == name && it.spec.keep == Some("false"))
    }

    /// Whether somebody has asked for exactly this data to go.
    pub fn is_given_up(&self, name: Name, object: &Object, set: &ClusterObjectSet) -> bool {
        let insists =
            self.declared_by_set(set).iter().any(|it| it.name == name && it.spec.keep == Some("in-use"));
        object.discarded_by == set.metadata.uid
            || self.goes_with_owner(name, set)
            || (!insists && (self.gives_all_up(set) || self.gives_itself_up(name, object, set)))
    }

    /// Whether it is an operator's claim, and the owner's data is given up.
    fn goes_with_owner(&self, name: Name, set: &ClusterObjectSet) -> bool {
        let owner = OWNED_CLAIMS.iter().find(|(claim, _)| *claim == name).map(|(_, owner)| *owner);
        owner.is_some_and(|owner| self.objects.get(&owner).is_none_or(|it| self.is_given_up(owner, it, set)))
    }

    fn is_uninstall(&self, group: &str) -> bool {
        let stays =
            |it: &ClusterObjectSet| it.spec.group == group && is_active(it) && !self.is_uninstalling(it);
        self.deployments.get(group).is_none_or(|it| is_deleting(&it.metadata))
            && !self.sets.values().any(stays)
    }

    /// The claims that the garbage collector would delete along with an object.
    pub fn claims_under(&self, object: &Object) -> Vec<Name> {
        let dependents = self
            .objects
            .iter()
            .filter(|(_, it)| it.owners.iter().any(|owner| owner.uid == object.version.uid));
        dependents
            .flat_map(|(name, it)| if id(*name).is_volume() { vec![*name] } else { self.claims_under(it) })
            .collect()
    }

    /// Why deleting the object would lose data, apart from what it holds as a container.
    pub fn why_it_is_data(
        &self,
        name: Name,
        object: &Object,
        set: &ClusterObjectSet,
        spares_data: bool,
    ) -> Option<String> {
        // What has changed since the controller's look is concurrent with the deletion.
        let looked_at = self.volumes_surveyed.get(meta::uid(&set.metadata)).copied().unwrap_or(u64::MAX);
        let is_at_stake = |claim: &Name| {
            let live = &self.objects[claim];
            (live.version.order() <= looked_at || name == STATEFUL_SET)
                && (spares_data || live.spec.keep == Some("true"))
        };
        let is_kept_nearby = |(claim, it): (&Name, &Object)| {
            let is_released =
                it.released_by == set.metadata.uid && it.group.as_ref() == Some(&set.spec.group);
            id(*claim).is_claim()
                && id(*claim).namespace == id(name).namespace
                && is_released
                && it.discarded_by.is_none()
                && it.owners.is_empty()
                && self.declared_by_set(set).iter().any(|entry| entry.name == *claim)
        };
        match self.claims_under(object).into_iter().find(is_at_stake) {
            Some(claim) => Some(format!("it owns {}", id(claim))),
            None if !spares_data => None,
            None if id(name).is_volume() => Some("it is in use".into()),
            None if object.filled => Some("a user has put data into it".into()),
            None if name == HOOK && !self.is_uninstall(&set.spec.group) => Some("it is a hook".into()),
            None if id(name).is_secret() && self.objects.iter().any(is_kept_nearby) => {
                Some("a claim is kept in its namespace".into())
            }
            None => None,
        }
    }

    /// Whether the set may delete an object that it does not control.
    pub fn may_delete_released(&self, name: Name, object: &Object, set: &ClusterObjectSet) -> bool {
        let is_released = object.written
            && (object.released_by.is_some() || id(name).is_holder())
            && object.group.as_ref() == Some(&set.spec.group)
            && object.controller().is_none();
        let is_wanted_gone = self.gives_all_up(set) && self.is_uninstall(&set.spec.group);
        (is_released && (object.discarded_by == set.metadata.uid || is_wanted_gone))
            || self.goes_with_owner(name, set)
    }

    /// Why the set must not mark a StatefulSet's claim for deletion.
    pub fn objection_to_discarding(
        &self,
        name: Name,
        owner_change: &OwnerChange,
        set: &ClusterObjectSet,
    ) -> Option<String> {
        let Trace::ReleasedClaim { discarded_by: Some(_), .. } = owner_change.trace else { return None };
        let claim = self.objects.get(&name).filter(|claim| claim.version == owner_change.version)?;
        // The StatefulSet's own wish may have gone with it, or have changed since the controller saw it.
        let could_be =
            |it: &Object| it.spec.keep.is_some() || it.drifted || self.is_given_up(STATEFUL_SET, it, set);
        let is_asked = self.is_given_up(TEMPLATED_CLAIM, claim, set)
            || self.objects.get(&STATEFUL_SET).is_none_or(could_be);
        (!is_asked).then(|| "nobody has given it up".into())
    }
}
