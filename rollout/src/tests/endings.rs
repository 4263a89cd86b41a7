//! How a history ends: a deployment becomes ready once nothing is in its way, and an uninstall leaves only data.

use objectset_openapi::{keys, v1::Condition};
use rand::Rng;

use super::{
    cluster::FOREGROUND,
    controller::GROUPS,
    history::History,
    objects::{
        BROKEN, COPIES, Declared, HOOK, Name, Object, POD, STATEFUL_SET, TEMPLATED_CLAIM, containers, holds,
        id,
    },
};
use crate::desired::{is_active, meta::is_deleting};

impl History {
    /// Deletes the records of every group but the `spared` one.
    fn uninstall(&mut self, spared: &str) {
        let cluster = &mut self.cluster;
        cluster.log.push(format!("user: uninstall all but {spared:?}"));
        GROUPS
            .iter()
            .filter(|group| **group != spared)
            .for_each(|group| cluster.delete_deployment(group, None));
        let orphans = cluster
            .sets
            .values()
            .filter(|set| set.spec.group != spared && set.metadata.owner_references.is_none());
        Vec::from_iter(orphans.map(|set| set.name().to_owned()))
            .iter()
            .for_each(|name| cluster.delete_set(name, false));
    }

    /// Makes moves until nobody has any left. `meanwhile` is what users do every so often.
    fn settle(&mut self, goal: &str, meanwhile: impl Fn(&mut Self) -> bool) {
        for _ in 0..100 {
            let is_busy = (0..200).all(|_| self.make_move());
            if !meanwhile(self) && !is_busy {
                return;
            }
        }
        let conditions: Vec<_> =
            self.cluster.sets.values().map(|set| (set.name(), &set.status.conditions)).collect();
        self.cluster.fail(&format!("{goal} does not end: {conditions:?}"));
    }

    /// With the other groups gone and its obstacles removed, a deployment becomes ready. Returns whether there is one.
    pub fn roll_one_group_out(&mut self) -> bool {
        let group = GROUPS[0];
        if self.cluster.deployments.get(group).is_none_or(|it| is_deleting(&it.metadata)) {
            return false;
        }
        self.uninstall(group);
        self.pause(group, false);
        let deployment = &self.cluster.deployments[group];
        let is_broken =
            self.cluster.declared_by_template(deployment).iter().any(|it| it.spec.value == BROKEN);
        if is_broken || !deployment.spec.template.spec.depends_on.is_empty() {
            self.set_template(group, true);
        }
        self.cluster
            .edit_deployment(group, |it| (it.spec.failure_policy, it.spec.drift_policy) = (None, None));
        for (name, original) in
            Vec::from_iter(self.cluster.secrets.iter().map(|(name, it)| (name.clone(), it.original.clone())))
        {
            self.cluster.set_secret(&name, Some(original));
        }
        self.settle("the rollout", |history| history.remove_obstacles(group));

        let (cluster, deployment) = (&self.cluster, &self.cluster.deployments[group]);
        let ready = Condition::find(&deployment.status.conditions, Condition::READY).unwrap();
        let active: Vec<_> = cluster.sets.values().filter(|set| is_active(set)).collect();
        let is_as_declared = |entry: &Declared| match cluster.objects.get(&entry.name) {
            _ if entry.name == HOOK => true,
            Some(live) => {
                live.spec.value == entry.spec.value
                    && live.anchored
                    && live.controller().is_some_and(|owner| owner.name == active[0].name())
            }
            None => id(entry.name).is_job(),
        };
        let is_current = ready.is_true() && ready.observed_generation == deployment.metadata.generation;
        if !is_current
            || active.len() != 1
            || cluster.sets.len() > 2
            || !cluster.declared_by_template(deployment).iter().all(is_as_declared)
        {
            cluster.fail(&format!(
                "it is not rolled out: {ready:?}, with {:?} and {:#?}",
                cluster.sets.keys(),
                cluster.objects
            ));
        }
        true
    }

    /// Provides what the template needs, and deletes what it cannot take. Returns whether there was anything.
    fn remove_obstacles(&mut self, group: &str) -> bool {
        let before = self.cluster.version;
        if self.cluster.rollback_of(&self.cluster.deployments[group]).is_some() {
            self.retry(group);
        }
        self.approve(group);
        let status = &self.cluster.deployments[group].status;
        self.cluster.allows_twins |=
            status.conditions.iter().any(|it| it.message.contains("is in its way, and stays"));
        let entries = self.cluster.declared_by_template(&self.cluster.deployments[group]).to_vec();
        for Declared { name, spec, .. } in &entries {
            for container in
                containers(*name).filter(|container| entries.iter().all(|each| each.name != *container))
            {
                if !self.cluster.objects.contains_key(&container) {
                    self.create_as_user(container);
                }
            }
            let in_the_way = self.cluster.objects.get(name).is_some_and(|live| match live.controller() {
                _ if live.terminating => false,
                _ if id(*name).is_job() && live.spec.value != spec.value => true,
                // The uninstall of a dependency waits for our older revision.
                Some(owner) => {
                    owner.kind == "Rival"
                        || self
                            .cluster
                            .set_of(owner)
                            .is_some_and(|set| self.cluster.is_needed(&set.spec.group))
                }
                None => live.group.as_deref() != Some(group),
            });
            if in_the_way {
                self.cluster.log.push(format!("user: remove the obstacle {}", id(*name)));
                self.cluster.delete(*name);
            }
        }
        self.cluster.version != before
    }

    /// Lets a teardown run to its end, with restarts on the way.
    fn finish_uninstall(&mut self) {
        for _ in 0..self.random.random_range(0..3) {
            (0..self.random.random_range(0..100)).all(|_| self.make_move());
            self.restart();
        }
        self.settle("the uninstall", |_| false);
    }

    /// Fails if a record or any of the `doomed` objects is left, unless that `may_stay`.
    fn check_nothing_left(&self, doomed: &[(Name, String)], may_stay: impl Fn(Name, &Object) -> bool) {
        let cluster = &self.cluster;
        let is_left = |(name, uid): &&(Name, String)| {
            cluster.objects.get(name).is_some_and(|it| it.version.uid == *uid && !may_stay(*name, it))
        };
        let left = doomed.iter().filter(is_left).map(|(name, _)| id(*name).to_string());
        let left: Vec<_> = left.chain(cluster.sets.keys().cloned()).collect();
        if !left.is_empty() {
            cluster.fail(&format!("the uninstall leaves {left:?}"));
        }
    }

    /// With its data given up, the one group leaves nothing: neither its objects, nor what it has released before,
    /// nor the claims of either.
    pub fn uninstall_with_data(&mut self) {
        let group = GROUPS[0];
        self.cluster.log.push("user: uninstall, and delete the data".into());
        self.annotate(group, keys::KEEP, "false".into());
        let cluster = &self.cluster;
        if cluster.sets.values().any(|set| cluster.keeps_all(set)) {
            return;
        }
        let is_the_groups = |name: Name, it: &Object| {
            let is_released = it.released_by.is_some() && !it.anchored && it.owners.is_empty();
            let is_installed = it.controller().is_some_and(|owner| cluster.set_of(owner).is_some());
            let is_copy = COPIES.iter().any(|(copy, _)| *copy == name);
            it.group.as_deref() == Some(group) && (is_installed || is_released) && !is_copy
        };
        let mut doomed = Vec::from_iter(
            cluster.objects.iter().filter(|(name, it)| is_the_groups(**name, it)).map(|it| *it.0),
        );
        let is_unclaimed = |claim: &Object| claim.owners.iter().all(|owner| owner.kind == "StatefulSet");
        if doomed.contains(&STATEFUL_SET) && cluster.objects.get(&TEMPLATED_CLAIM).is_some_and(is_unclaimed) {
            doomed.push(TEMPLATED_CLAIM);
        }
        let doomed =
            Vec::from_iter(doomed.into_iter().map(|name| (name, cluster.objects[&name].version.uid.clone())));
        self.cluster.coverage.uninstalls_with_data += 1;
        self.cluster.delete_deployment(group, self.random.random::<bool>().then_some(FOREGROUND));
        let before = self.cluster.objects.clone();
        self.finish_uninstall();

        let cluster = &self.cluster;
        let is_kept = |it: &Object| it.spec.keep.is_some_and(|keep| keep != "false");
        let keeps_claim = |claim: &Name| id(*claim).is_claim() && cluster.objects.contains_key(claim);
        self.check_nothing_left(&doomed, |name, object| {
            let mut inside = before.iter().filter(|(each, _)| holds(name, **each));
            let is_anothers = |it: &Object| it.group.as_deref().is_some_and(|other| other != group);
            let owns_kept =
                |it: &Object| cluster.claims_under(it).iter().any(|claim| is_kept(&cluster.objects[claim]));
            is_kept(object)
                || owns_kept(object)
                || inside.any(|(each, it)| {
                    is_kept(it)
                        || is_anothers(it)
                        || cluster.objects.get(each).is_some_and(is_kept)
                        || owns_kept(it)
                })
                || (name == TEMPLATED_CLAIM && cluster.objects.contains_key(&STATEFUL_SET))
                || (id(name).is_secret()
                    && before.keys().any(|it| keeps_claim(it) && id(*it).namespace == id(name).namespace))
        });
    }

    /// An uninstall leaves no record, and none of its objects but data and what somebody has asked to keep.
    pub fn uninstall_everything(&mut self) {
        self.restart();
        self.uninstall("");
        self.controller.catch_up(&mut self.cluster);
        let cluster = &self.cluster;
        let keeps_all = cluster
            .sets
            .values()
            .any(|set| cluster.keeps_all(set) || keys::annotation(&set.metadata, keys::ORPHANING).is_some());
        // A dependency goes last, so its objects can keep a dependent's Namespace or definition in use.
        let is_a_dependencys = |it: &Object| {
            it.owners
                .iter()
                .filter_map(|owner| cluster.set_of(owner))
                .any(|set| cluster.is_needed(&set.spec.group))
        };
        let is_installed = |it: &Object| it.controller().is_some_and(|owner| cluster.set_of(owner).is_some());
        // The garbage collector may take these with their owners, but only after the look inside.
        let is_in_use = |container: Name| {
            let mut inside = cluster.objects.iter().filter(|(each, _)| holds(container, **each));
            let is_seized = |it: &Object| it.controller().is_some_and(|owner| owner.kind == "Rival");
            inside.any(|(each, it)| {
                is_a_dependencys(it) || is_seized(it) || (*each >= POD && !is_installed(it))
            })
        };
        let is_doomed = |(name, it): &(&Name, &Object)| {
            let is_copy = COPIES.iter().any(|(copy, _)| copy == *name);
            let is_beside_claim =
                |claim: &Name| id(*claim).is_claim() && id(*claim).namespace == id(**name).namespace;
            let is_data = id(**name).is_volume()
                || it.filled
                || (**name != STATEFUL_SET && !cluster.claims_under(it).is_empty())
                || (id(**name).is_secret() && cluster.objects.keys().any(is_beside_claim));
            is_installed(it) && !keeps_all && !is_copy && !is_data && !is_in_use(**name)
        };
        let doomed =
            cluster.objects.iter().filter(is_doomed).map(|(name, it)| (*name, it.version.uid.clone()));
        let doomed: Vec<_> = doomed.collect();
        self.finish_uninstall();
        self.check_nothing_left(&doomed, |name, object| {
            object.spec.keep == Some("true") || self.cluster.objects.keys().any(|each| holds(name, *each))
        });
    }
}
