//! What the controller must never do, judged by the true state and without any of its code.
//!
//! A request is judged when it is confirmed. What users do between then and its landing is concurrent with it.

use std::panic;

use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, CollisionProtection, LifecycleState},
};

use super::{
    cluster::{Cluster, ORPHAN},
    failures::is_retry,
    objects::{COPIES, DEFINITION, Declared, HOOK, Name, Object, POD, holds, id, name_of, twin},
};
use crate::{
    desired::{
        meta::{self, has_finalizer, is_deleting},
        rolled_back_by,
    },
    request::{ObjectAction, Request},
    write::{Apply, Patch},
};

pub fn is_active(set: &ClusterObjectSet) -> bool {
    set.spec.lifecycle_state == LifecycleState::Active && !is_deleting(&set.metadata)
}

impl Cluster {
    pub fn fail(&self, complaint: &str) -> ! {
        let recent = &self.log[self.log.len().saturating_sub(super::setting("MODEL_LOG", 150) as usize)..];
        panic!("{}\n…\n{}\n{complaint}", self.log[0], recent.join("\n"));
    }

    /// Whether an active set is about to follow its deleted deployment.
    pub fn is_uninstalling(&self, set: &ClusterObjectSet) -> bool {
        meta::controller(&set.metadata).is_some_and(|owner| {
            let deployment =
                self.deployments.get(&owner.name).filter(|it| meta::uid(&it.metadata) == owner.uid);
            deployment.is_none_or(|it| is_deleting(&it.metadata) && !has_finalizer(&it.metadata, ORPHAN))
        })
    }

    /// What is declared, by which group, and whether that is about to be uninstalled. A reference that the
    /// controller may never have been able to read declares nothing.
    pub fn declarations(&self) -> Vec<(Name, &str, bool)> {
        let readable =
            |entry: &Declared| entry.secret.as_ref().is_none_or(|secret| !self.secrets[secret].tampered);
        let mut all = Vec::new();
        for set in self.sets.values().filter(|set| is_active(set)) {
            let noted = keys::annotation(&set.metadata, keys::INVENTORY).is_some();
            let entries = self.declared_by_set(set).iter().filter(|entry| noted || readable(entry));
            all.extend(entries.map(|entry| (entry.name, &*set.spec.group, self.is_uninstalling(set))));
        }
        for deployment in self.deployments.values().filter(|it| !is_deleting(&it.metadata)) {
            let entries = self.wanted_by(deployment).iter().filter(|entry| readable(entry));
            all.extend(entries.map(|entry| (entry.name, deployment.name(), false)));
        }
        all
    }

    fn is_kept(&self, name: Name, object: &Object) -> bool {
        let set = object.controller().and_then(|owner| self.set_of(owner));
        let entry = set.and_then(|set| self.declared_by_set(set).iter().find(|entry| entry.name == name));
        object.spec.keep == Some("true") || entry.is_some_and(|entry| entry.spec.keep == Some("true"))
    }

    /// Why `set` must not delete the object.
    fn objection_to_deletion(&self, name: Name, object: &Object, set: &ClusterObjectSet) -> Option<String> {
        let (group, declarations) = (&set.spec.group, self.declarations());
        if let Some(dependent) = self.staying_dependent(group) {
            return Some(format!("{dependent} depends on it"));
        }
        if let Some((_, group, _)) = declarations.iter().find(|(declared, ..)| *declared == name) {
            return Some(format!("{group} declares it"));
        }
        // No review can show that an account may write a kind which is not served, and a finding holds for a while.
        let is_unserved = !self.objects.contains_key(&DEFINITION)
            || self.widgets_missed_at.is_some_and(|at| self.now.duration_since(at).as_secs() < 15);
        let is_void =
            |each: Name| set.spec.service_account.is_some() && holds(DEFINITION, each) && is_unserved;
        if let Some((inside, group, _)) = declarations
            .iter()
            .find(|(each, by, going)| !going && holds(name, *each) && !(by != group && is_void(*each)))
        {
            return Some(format!("{group} wants {} in it", id(*inside)));
        }
        if self.is_kept(name, object)
            || self.keeps_all(set)
            || keys::annotation(&set.metadata, keys::ORPHANING).is_some()
        {
            return Some("it is kept".into());
        }
        let spares_data = !self.is_given_up(name, object, set);
        if let Some(why) = self.why_it_is_data(name, object, set, spares_data) {
            return Some(why);
        }
        let looked_at = self.surveyed.get(&name).copied().unwrap_or(u64::MAX);
        let mut contents = self
            .objects
            .iter()
            .filter(|(inside, it)| holds(name, **inside) && it.version.order() <= looked_at);
        contents.find_map(|(inside, it)| {
            let owner = it.controller().and_then(|owner| self.set_of(owner));
            let why = match owner {
                _ if it.stray => return None,
                _ if it.spec.keep == Some("true") => "is kept",
                _ if spares_data && COPIES.iter().any(|(copy, _)| copy == inside) => "is a copy",
                Some(owner) if owner.spec.group != *group => "is another group's",
                Some(_) if self.is_kept(*inside, it) => "is kept by its manifest",
                None if spares_data && *inside != POD && it.owners.is_empty() => "uses it",
                _ => return None,
            };
            Some(format!("it holds {}, which {why}", id(*inside)))
        })
    }

    /// Why an active `set` must not delete an Ingress.
    fn objection_to_displacing(&self, name: Name, object: &Object, set: &ClusterObjectSet) -> Option<&str> {
        let (group, deployment) = (&set.spec.group, self.deployments.get(&set.spec.group));
        let older = object.controller().and_then(|owner| self.set_of(owner));
        let older = older.filter(|it| it.spec.group == *group && it.spec.revision < set.spec.revision);
        let has = |entries: &[Declared], name| entries.iter().any(|entry| Some(entry.name) == name);
        let reasons = [
            (older.is_none(), "no older revision controls it"),
            (!has(self.declared_by_set(set), twin(name)), "it is in nobody's way"),
            (deployment.is_some_and(|it| has(self.wanted_by(it), Some(name))), "the template declares it"),
            (deployment.is_some_and(|it| keys::is_paused(&it.metadata)), "the group is paused"),
            (
                self.declarations().iter().any(|(each, by, _)| *each == name && by != group),
                "another group declares it",
            ),
            (self.is_kept(name, object) || older.is_some_and(|older| self.keeps_all(older)), "it is kept"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// Why `set` must not write the manifest over the object.
    fn objection_to_taking(&self, live: &Object, set: &ClusterObjectSet, entry: &Declared) -> Option<&str> {
        let deployment = self.deployments.get(&set.spec.group);
        if !is_active(set) || deployment.is_some_and(|it| keys::is_paused(&it.metadata)) {
            return Some("its revision must not write");
        }
        let (labelled, shared) =
            (live.group.as_ref() == Some(&set.spec.group), live.spec.shared && entry.spec.shared);
        let allowed = match live.controller().map(|owner| (owner.kind.as_str(), self.set_of(owner))) {
            Some((_, Some(other))) if other.spec.group == set.spec.group => {
                other.spec.revision <= set.spec.revision
            }
            Some((_, Some(_))) if shared => false,
            None | Some(("ClusterObjectSet", None)) if labelled => true,
            None => entry.protection != CollisionProtection::Prevent || (shared && live.group.is_some()),
            Some(_) => entry.protection == CollisionProtection::None,
        };
        let is_outdated = deployment
            .is_some_and(|it| !is_deleting(&it.metadata) && self.wanted_by(it) != self.declared_by_set(set));
        let downgrades = labelled && live.revision > Some(set.spec.revision) && is_outdated;
        (!allowed)
            .then_some("that is against its collisionProtection")
            .or(downgrades.then_some("that is a downgrade"))
    }

    fn objection_to_apply(&self, name: Name, apply: &Apply, set: &ClusterObjectSet) -> Option<String> {
        let entries = self.declared_by_set(set);
        let entry = entries.iter().find(|entry| entry.name == name)?;
        if !has_finalizer(&set.metadata, keys::TEARDOWN) {
            return Some("its revision has no finalizer".into());
        }
        if let Some(unmet) = self.unmet_dependency(set) {
            return Some(unmet);
        }
        let cleared = &self.cleared[meta::uid(&set.metadata)];
        // A Job that has run as it is declared only gets the revision's mark.
        let has_run = |live: &Object| live.healthy && live.spec.value == entry.spec.value;
        let is_unchanged_job = id(name).is_job() && self.objects.get(&name).is_some_and(has_run);
        if let Some(earlier) = entries
            .iter()
            .find(|each| each.phase < entry.phase && !cleared.contains(&each.name))
            .filter(|_| !apply.repair && !is_unchanged_job)
        {
            return Some(format!("{} of an earlier phase has never been ready", id(earlier.name)));
        }
        let live = self.objects.get(&name).filter(|live| Some(&live.version) == apply.target.as_ref())?;
        let is_left_running = live.anchored
            && live.group.as_ref() == Some(&set.spec.group)
            && live.revision.is_some()
            && live.owners.iter().all(|owner| self.set_of(owner).is_none());
        if name == HOOK && is_left_running {
            return Some("that overwrites the password of a group that is running".into());
        }
        self.objection_to_taking(live, set, entry).map(String::from)
    }

    /// The promise that the request breaks, if it lands on the object as that is now.
    pub fn objection(&self, action: &ObjectAction) -> Option<String> {
        let name = name_of(&action.id);
        let set = self.sets.values().find(|set| meta::uid(&set.metadata) == action.revision_uid())?;
        let why = match &action.request {
            Request::Apply(apply, _) if !apply.dry_run => self.objection_to_apply(name, apply, set)?,
            Request::Delete(version, ..) => {
                let object = self.objects.get(&name).filter(|object| object.version == *version)?;
                let controls = object.controller().is_some_and(|owner| owner.uid == action.revision_uid());
                if (is_retry(set) || rolled_back_by(set).is_some()) && is_active(set) && action.id.is_job() {
                    // These run a Job anew.
                    self.is_kept(name, object).then(|| "it is kept".into())?
                } else if is_active(set) && twin(name).is_some() {
                    self.objection_to_displacing(name, object, set)?.into()
                } else if COPIES.iter().any(|(copy, _)| *copy == name) {
                    "it is a copy".into()
                } else if controls || self.may_delete_released(name, object, set) {
                    self.objection_to_deletion(name, object, set)?
                } else {
                    "it does not control it".into()
                }
            }
            Request::GrowClaims(..) => {
                let deployment = self.deployments.get(&set.spec.group);
                let is_paused = deployment.is_some_and(|it| keys::is_paused(&it.metadata));
                (is_paused || !is_active(set)).then(|| "its revision must not write".into())?
            }
            Request::Patch(Patch::Disown(owner_change), _) => {
                self.objection_to_discarding(name, owner_change, set)?
            }
            _ => return None,
        };
        Some(format!("{} writes or deletes {}, although {why}", set.name(), action.id))
    }

    /// The garbage collector asks nobody, so it must never come to delete what a revision has installed.
    pub fn check_garbage(&self, name: Name) {
        let object = &self.objects[&name];
        if object.owners.iter().any(|owner| owner.kind == "ClusterObjectSet") && !object.exposed {
            self.fail(&format!("the garbage collector deletes {}", id(name)));
        }
    }

    /// A revision completes only once each of its objects has been healthy as it declares it.
    pub fn check_completion(&self, set: &ClusterObjectSet) {
        let passed = &self.passed[meta::uid(&set.metadata)];
        if let Some(skipped) = self.declared_by_set(set).iter().find(|entry| !passed.contains(&entry.name)) {
            self.fail(&format!(
                "{} completes, although {} has never been ready",
                set.name(),
                id(skipped.name)
            ));
        }
    }
}
