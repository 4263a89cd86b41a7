//! Kubernetes' own controllers: the garbage collector, the StatefulSets', and the emptying of Namespaces and
//! definitions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    cluster::{Cluster, FOREGROUND, ORPHAN},
    controller::Fault,
    objects::{Name, STATEFUL_SET, TEMPLATED_CLAIM, holds},
};
use crate::desired::meta::{self, has_finalizer, is_deleting};

/// One thing that Kubernetes is about to do.
#[derive(Debug)]
pub enum Reconcile {
    DeleteSet(String),
    OrphanSet(String),
    LiftFromDeployment(String),
    LiftFromSet(String),
    DropOwner(Name, String),
    CollectGarbage(Name),
    Remove(Name),
    OwnClaim,
}

impl Cluster {
    fn owner_exists(&self, owner: &OwnerReference) -> bool {
        match &*owner.kind {
            "ClusterObjectSet" => self.set_of(owner).is_some(),
            "Rival" => true,
            _ => self.objects.values().any(|object| object.version.uid == owner.uid),
        }
    }

    /// All that Kubernetes could do next.
    pub fn due_reconciles(&self) -> Vec<Reconcile> {
        let mut due = Vec::new();
        for (name, set) in &self.sets {
            let owner = meta::controller(&set.metadata);
            let deployment = owner.map(|owner| {
                self.deployments.get(&owner.name).filter(|it| meta::uid(&it.metadata) == owner.uid)
            });
            match deployment.map(|found| found.map(|it| &it.metadata)) {
                Some(Some(owner)) if has_finalizer(owner, ORPHAN) => {
                    due.push(Reconcile::OrphanSet(name.clone()))
                }
                Some(owner)
                    if owner.is_none_or(|owner| has_finalizer(owner, FOREGROUND))
                        && !is_deleting(&set.metadata) =>
                {
                    due.push(Reconcile::DeleteSet(name.clone()))
                }
                _ => {}
            }
            // The collector may not have heard of every dependent yet.
            due.extend(has_finalizer(&set.metadata, ORPHAN).then(|| Reconcile::LiftFromSet(name.clone())));
        }
        for (name, deployment) in self.deployments.iter().filter(|(_, it)| is_deleting(&it.metadata)) {
            let owns_sets = self
                .sets
                .values()
                .any(|set| meta::controller_uid(&set.metadata) == deployment.metadata.uid.as_deref());
            due.extend((!owns_sets).then(|| Reconcile::LiftFromDeployment(name.clone())));
        }
        for (name, object) in &self.objects {
            let is_anchored = object.anchored && self.fault != Some(Fault::NoAnchor);
            let is_garbage = !is_anchored
                && !object.owners.is_empty()
                && !object.owners.iter().any(|owner| self.owner_exists(owner));
            let orphans = |owner| self.set_of(owner).is_some_and(|set| has_finalizer(&set.metadata, ORPHAN));
            let lost = object
                .owners
                .iter()
                .filter(|owner| !is_garbage && (!self.owner_exists(owner) || orphans(owner)));
            due.extend(lost.map(|owner| Reconcile::DropOwner(*name, owner.uid.clone())));
            if object.terminating {
                let inside = self.objects.keys().find(|inside| holds(*name, **inside));
                due.push(Reconcile::Remove(*inside.unwrap_or(name)));
            } else if is_garbage {
                due.push(Reconcile::CollectGarbage(*name));
            }
        }
        if let [Some(owner), Some(claim)] =
            [STATEFUL_SET, TEMPLATED_CLAIM].map(|name| self.objects.get(&name))
        {
            due.extend((owner.deletes_claims() && claim.owners.is_empty()).then_some(Reconcile::OwnClaim));
        }
        due
    }

    pub fn reconcile(&mut self, reconcile: Reconcile) {
        self.log.push(format!("kubernetes: {reconcile:?}"));
        match reconcile {
            Reconcile::DeleteSet(name) => self.delete_set(&name, false),
            Reconcile::OrphanSet(name) => self.edit_set(&name, |set| set.metadata.owner_references = None),
            Reconcile::LiftFromDeployment(name) => {
                self.edit_deployment(&name, |it| it.metadata.finalizers = None)
            }
            Reconcile::LiftFromSet(name) => self.edit_set(&name, |set| {
                set.metadata.finalizers.iter_mut().for_each(|all| all.retain(|it| it != ORPHAN))
            }),
            Reconcile::DropOwner(name, uid) => {
                self.edit(name, |object| object.owners.retain(|owner| owner.uid != uid))
            }
            Reconcile::CollectGarbage(name) => {
                self.check_garbage(name);
                self.delete(name);
            }
            Reconcile::OwnClaim => {
                let owner = self.objects[&STATEFUL_SET].as_owner(STATEFUL_SET);
                self.edit(TEMPLATED_CLAIM, |claim| {
                    claim.owners.push(OwnerReference { controller: Some(true), ..owner })
                })
            }
            Reconcile::Remove(name) => drop(self.put(name, None)),
        }
    }
}
