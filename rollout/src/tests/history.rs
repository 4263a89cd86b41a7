//! One random history: what users do, with the controller and Kubernetes in between, and its two endings.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::{
    keys,
    v1::{Condition, LifecycleState},
};
use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};

use super::{
    cluster::{Cluster, FOREGROUND, ORPHAN},
    controller::{Controller, Fault, GROUPS},
    objects::{BROKEN, Declared, Name, OBJECTS, Object, POD, containers, holds, id},
};
use crate::desired::{meta::is_deleting, records::is_active};

pub struct History {
    pub cluster: Cluster,
    /// Each act of a user, and each move of the controller or of Kubernetes.
    pub steps: u64,
    controller: Controller,
    pub random: StdRng,
    /// How much of the cluster a template declares. With less, groups meet less and get further.
    pub density: f64,
    /// Every template names one ServiceAccount, which has all rights.
    pub has_account: bool,
}

impl History {
    pub fn run(seed: u64, fault: Option<Fault>) -> Self {
        let mut cluster = Cluster { log: vec![format!("MODEL_SEED={seed}")], ..Default::default() };
        let (controller, mut random) = (Controller::start(&mut cluster, fault), StdRng::seed_from_u64(seed));
        let mut history = Self {
            cluster,
            steps: 0,
            controller,
            density: random.random_range(0.2..0.7),
            random,
            has_account: seed % 4 == 3,
        };
        for _ in 0..history.random.random_range(5..40) {
            history.act_as_user();
            let moves = *[0, 10, 60, 300].choose(&mut history.random).unwrap();
            (0..moves).all(|_| history.make_move());
        }
        if history.random.random() {
            history.roll_one_group_out();
        }
        history.uninstall_everything();
        history
    }

    /// Lets the controller or Kubernetes do one thing. Returns false if neither has anything left to do.
    fn make_move(&mut self) -> bool {
        let Self { cluster, controller, random, .. } = self;
        self.steps += 1;
        cluster.now += SignedDuration::from_millis(random.random_range(0..10));
        let (mut moves, mut reconciles) = (controller.moves(cluster), cluster.due_reconciles());
        let unhealthy = cluster
            .objects
            .iter()
            .filter(|(_, it)| !it.healthy && it.spec.value != BROKEN)
            .map(|(name, _)| *name)
            .choose(random);
        let is_idle = moves.is_empty();
        if !reconciles.is_empty() && (is_idle || random.random_bool(0.15)) {
            cluster.reconcile(reconciles.swap_remove(random.random_range(0..reconciles.len())));
        } else if let Some(name) = unhealthy.filter(|_| is_idle || random.random_bool(0.03)) {
            cluster.edit(name, |object| object.healthy = true);
        } else if (is_idle || random.random_bool(0.02)) && controller.land_late_create(cluster) {
        } else if !is_idle {
            let next = moves.swap_remove(random.random_range(0..moves.len()));
            controller.make_move(next, random.random_bool(0.02), cluster);
        } else {
            let Some(due) = controller.next_due(cluster.now) else { return false };
            cluster.now = due;
        }
        true
    }

    fn restart(&mut self) {
        self.controller.restart(&mut self.cluster, || self.random.random());
    }

    fn act_as_user(&mut self) {
        self.steps += 1;
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        let group = *GROUPS[..random.random_range(1..=GROUPS.len())].choose(random).unwrap();
        let set = cluster.sets.keys().choose(random).cloned().unwrap_or_default();
        match random.random_range(0..28) {
            0..8 => self.set_template(group, false),
            8..11 => {
                let policy = *[None, None, Some(FOREGROUND), Some(ORPHAN)].choose(random).unwrap();
                cluster.log.push(format!("user: delete {group} {policy:?}"));
                cluster.delete_deployment(group, policy);
            }
            11 => {
                let orphan = random.random_bool(0.3);
                cluster.log.push(format!("user: delete {set}, orphan {orphan}"));
                cluster.delete_set(&set, orphan);
            }
            12 => {
                cluster.log.push(format!("user: archive {set}"));
                cluster.edit_set(&set, |set| set.spec.lifecycle_state = LifecycleState::Archived);
            }
            13 => {
                let paused = random.random_bool(0.4);
                self.pause(group, paused);
            }
            14..16 => {
                let Some((name, secret)) = cluster.secrets.iter().rev().take(12).choose(random) else {
                    return;
                };
                let (name, original) = (name.clone(), secret.original.clone());
                let content = random.random_bool(0.3).then_some(original);
                cluster.log.push(format!("user: Secret {name} is there: {}", content.is_some()));
                cluster.set_secret(&name, content);
            }
            16..22 => self.edit_object(),
            22..24 => self.retry(group),
            _ => self.restart(),
        }
    }

    fn pause(&mut self, group: &str, paused: bool) {
        self.cluster.log.push(format!("user: pause {group} {paused}"));
        self.annotate(group, keys::PAUSED, paused.to_string());
    }

    fn retry(&mut self, group: &str) {
        if let Some(uid) = self.cluster.newest_active(group).and_then(|set| set.metadata.uid.clone()) {
            self.cluster.log.push(format!("user: retry {group}"));
            self.annotate(group, keys::RETRY, uid);
        }
    }

    fn annotate(&mut self, group: &str, key: &str, value: String) {
        self.cluster.edit_deployment(group, |it| {
            drop(it.metadata.annotations.get_or_insert_default().insert(key.into(), value))
        });
    }

    fn edit_object(&mut self) {
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        let name = random.random_range(0..OBJECTS.len());
        let edit = *["fail", "drift", "delete", "unlabel", "disown", "seize", "keep"].choose(random).unwrap();
        cluster.log.push(format!("user: create or {edit} {}", id(name)));
        let rival = OwnerReference {
            kind: "Rival".into(),
            uid: "rival".into(),
            controller: Some(true),
            ..Default::default()
        };
        match (edit, cluster.objects.contains_key(&name)) {
            (_, false) => self.create_as_user(name),
            ("fail", _) => {
                cluster.edit(name, |it| it.healthy = id(name).kind != "Thing" && it.spec.value != BROKEN)
            }
            ("drift", _) => cluster.edit(name, |it| it.drifted = true),
            ("unlabel", _) => cluster.edit(name, |it| it.group = None),
            ("disown", _) => cluster.edit(name, |it| it.owners.clear()),
            ("seize", _) => cluster.edit(name, |it| it.owners = vec![rival]),
            ("keep", _) => cluster.edit(name, |it| it.spec.keep = Some("true")),
            _ => drop(cluster.delete(name)),
        }
    }

    fn create_as_user(&mut self, name: Name) {
        let cluster = &mut self.cluster;
        let parent = cluster
            .objects
            .iter()
            .find(|(other, _)| name == POD && id(**other).namespace == id(POD).namespace);
        let owner = |(other, it): (&Name, &Object)| OwnerReference {
            kind: id(*other).kind.clone(),
            uid: it.version.uid.clone(),
            ..Default::default()
        };
        let owners = parent.map(owner).into_iter().collect();
        if cluster.has_place_for(name) {
            cluster.put(name, Some(Object { owners, healthy: true, ..Default::default() }));
        }
    }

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
        self.cluster.fail(&format!("{goal} does not end: {conditions:#?}"));
    }

    /// With the other groups gone and its obstacles removed, a deployment becomes ready.
    fn roll_one_group_out(&mut self) {
        let group = GROUPS[0];
        if self.cluster.deployments.get(group).is_none_or(|it| is_deleting(&it.metadata)) {
            return;
        }
        self.uninstall(group);
        self.pause(group, false);
        let deployment = &self.cluster.deployments[group];
        let is_broken =
            self.cluster.declared_by_template(deployment).iter().any(|it| it.spec.value == BROKEN);
        if is_broken || !deployment.spec.template.spec.depends_on.is_empty() {
            self.set_template(group, true);
        }
        self.cluster.edit_deployment(group, |it| it.spec.failure_policy = None);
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
            Some(live) => {
                live.spec.value == entry.spec.value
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
    }

    /// Provides what the template needs, and deletes what it cannot take. Returns whether there was anything.
    fn remove_obstacles(&mut self, group: &str) -> bool {
        let before = self.cluster.version;
        if self.cluster.rollback_of(&self.cluster.deployments[group]).is_some() {
            self.retry(group);
        }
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

    /// An uninstall leaves no record, and none of its objects unless somebody asked for that.
    fn uninstall_everything(&mut self) {
        self.restart();
        self.uninstall("");
        self.controller.catch_up(&mut self.cluster);
        let cluster = &self.cluster;
        let asks_to_keep =
            |key| cluster.sets.values().any(|set| keys::annotation(&set.metadata, key).is_some());
        let (orphans, keeps_in_use) = (asks_to_keep(keys::ORPHANING), asks_to_keep(keys::KEEP));
        // A dependency goes last, so its objects can keep a dependent's Namespace or definition in use.
        let holds_a_dependencys = |container: Name| {
            let mut inside = cluster.objects.iter().filter(|(each, _)| holds(container, **each));
            inside.any(|(_, it)| {
                it.owners
                    .iter()
                    .filter_map(|owner| cluster.set_of(owner))
                    .any(|set| cluster.is_needed(&set.spec.group))
            })
        };
        // A kept Pod spares its Namespace, even if the garbage collector takes the Pod with its owner later.
        let holds_a_kept_pod = |container: Name| {
            holds(container, POD) && cluster.objects.get(&POD).is_some_and(|it| it.spec.keep == Some("true"))
        };
        let is_doomed = |(name, it): &(&Name, &Object)| {
            let is_spared = orphans
                || holds_a_dependencys(**name)
                || holds_a_kept_pod(**name)
                || (keeps_in_use && id(**name).is_holder());
            it.controller().is_some_and(|owner| cluster.set_of(owner).is_some()) && !is_spared
        };
        let doomed: Vec<_> = cluster
            .objects
            .iter()
            .filter(is_doomed)
            .map(|(name, it)| (*name, it.version.uid.clone()))
            .collect();

        for _ in 0..self.random.random_range(0..3) {
            (0..self.random.random_range(0..100)).all(|_| self.make_move());
            self.restart();
        }
        self.settle("the uninstall", |_| false);

        let cluster = &self.cluster;
        let is_kept = |name: Name| {
            let mut inside = cluster.objects.iter().filter(|(each, _)| **each == name || holds(name, **each));
            inside.any(|(each, it)| {
                it.spec.keep == Some("true") || (it.spec.keep == Some("in-use") && id(*each).is_holder())
            })
        };
        let is_left = |(name, uid): &&(Name, String)| {
            cluster.objects.get(name).is_some_and(|it| it.version.uid == *uid) && !is_kept(*name)
        };
        let left: Vec<_> = doomed
            .iter()
            .filter(is_left)
            .map(|(name, _)| id(*name).to_string())
            .chain(cluster.sets.keys().cloned())
            .collect();
        if !left.is_empty() {
            cluster.fail(&format!("the uninstall leaves {left:?}"));
        }
    }
}
