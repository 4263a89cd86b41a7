//! One random history: what users do, with the controller and Kubernetes in between.

use std::mem;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, LifecycleState},
};
use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};

use super::{
    cluster::{Cluster, FOREGROUND, ORPHAN},
    controller::{Controller, Fault, GROUPS},
    coverage::Coverage,
    objects::{BROKEN, COPIES, Name, OBJECTS, OWNED_CLAIMS, Object, POD, id},
    templates::KEEP_VALUES,
};

pub struct History {
    pub cluster: Cluster,
    /// Each act of a user, and each move of the controller or of Kubernetes.
    pub steps: u64,
    pub controller: Controller,
    pub random: StdRng,
    /// How much of the cluster a template declares. With less, groups meet less and get further.
    pub density: f64,
    /// Every template names one ServiceAccount, which has all rights.
    pub has_account: bool,
}

impl History {
    /// Runs the history of a seed, and adds to the `coverage` of earlier ones.
    pub fn run(seed: u64, fault: Option<Fault>, coverage: Coverage) -> Self {
        let mut cluster =
            Cluster { log: vec![format!("MODEL_SEED={seed}")], fault, coverage, ..Default::default() };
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
        if history.random.random() && history.roll_one_group_out() {
            if history.random.random() {
                history.drift_with_report();
            }
            if history.random.random() {
                history.upgrade_by_approval();
            }
            if history.roll_one_group_out() && history.random.random() {
                history.uninstall_with_data();
            }
        }
        history.uninstall_everything();
        history
    }

    /// Lets the controller or Kubernetes do one thing. Returns false if neither has anything left to do.
    pub fn make_move(&mut self) -> bool {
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

    pub fn restart(&mut self) {
        self.controller.restart(&mut self.cluster, || self.random.random());
    }

    fn act_as_user(&mut self) {
        self.steps += 1;
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        let group = *GROUPS[..random.random_range(1..=GROUPS.len())].choose(random).unwrap();
        let set = cluster.sets.keys().choose(random).cloned().unwrap_or_default();
        match random.random_range(0..39) {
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
            16..24 => self.edit_object(),
            24..26 => self.retry(group),
            26..30 => self.add_data(),
            30 => {
                let keep = *KEEP_VALUES.choose(random).unwrap();
                cluster.log.push(format!("user: annotate {group} keep={keep}"));
                self.annotate(group, keys::KEEP, keep.into());
            }
            31 if random.random() => self.lose_store(),
            31 => {
                cluster.log.push(format!("user: force the deletion of {set}"));
                cluster.delete_set(&set, false);
                cluster.edit_set(&set, |set| set.metadata.finalizers = None);
            }
            32..35 => GROUPS.iter().for_each(|group| self.approve(group)),
            _ => self.restart(),
        }
    }

    pub fn pause(&mut self, group: &str, paused: bool) {
        self.cluster.log.push(format!("user: pause {group} {paused}"));
        self.annotate(group, keys::PAUSED, paused.to_string());
    }

    pub fn retry(&mut self, group: &str) {
        if let Some(uid) = self.cluster.newest_active(group).and_then(|set| set.metadata.uid.clone()) {
            self.cluster.log.push(format!("user: retry {group}"));
            self.annotate(group, keys::RETRY, uid);
        }
    }

    pub fn annotate(&mut self, group: &str, key: &str, value: String) {
        self.cluster.edit_deployment(group, |it| {
            drop(it.metadata.annotations.get_or_insert_default().insert(key.into(), value))
        });
    }

    fn edit_object(&mut self) {
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        let name = random.random_range(0..OBJECTS.len());
        let edit = *["fail", "drift", "delete", "unlabel", "disown", "expose", "seize", "keep"]
            .choose(random)
            .unwrap();
        cluster.log.push(format!("user: create or {edit} {}", id(name)));
        let rival = OwnerReference {
            kind: "Rival".into(),
            uid: "rival".into(),
            controller: Some(true),
            ..Default::default()
        };
        match (edit, cluster.objects.contains_key(&name)) {
            (_, false) => self.create_as_user(name),
            ("fail", _) => cluster.edit(name, |it| {
                it.healthy = !["Thing", "Widget"].contains(&&*id(name).kind) && it.spec.value != BROKEN
            }),
            ("drift", _) => cluster.edit(name, |it| it.drifted = true),
            ("unlabel", _) => cluster.edit(name, |it| it.group = None),
            ("disown", _) => cluster.edit(name, |it| it.owners.clear()),
            ("expose", _) => cluster.edit(name, |it| (it.anchored, it.exposed) = (false, true)),
            ("seize", _) => cluster.edit(name, |it| it.set_owners(&[rival])),
            ("keep", _) => cluster.edit(name, |it| it.spec.keep = Some("true")),
            _ => drop(cluster.delete(name)),
        }
    }

    /// Does what operators and users do with a running package: makes claims, fills Secrets, and copies objects.
    fn add_data(&mut self) {
        self.cluster.log.push("user: add data".into());
        let others = OWNED_CLAIMS.iter().chain(&COPIES).map(|(name, _)| *name);
        for name in [POD].into_iter().chain(others) {
            if self.random.random() && !self.cluster.objects.contains_key(&name) {
                self.create_as_user(name);
            }
        }
        let hides_filling = self.cluster.fault == Some(Fault::UnseenFilling);
        let fillable =
            self.cluster.objects.keys().filter(|name| id(**name).is_secret() || id(**name).is_config_map());
        if let Some(name) = fillable.copied().choose(&mut self.random) {
            self.cluster.edit(name, |it| (it.filled, it.hides_filling) = (true, hides_filling));
        }
    }

    /// Every record is lost, and the controller starts on an empty store. Users apply most deployments again.
    fn lose_store(&mut self) {
        self.restart();
        let cluster = &mut self.cluster;
        cluster.log.push("the store is lost".into());
        cluster.coverage.lost_stores += 1;
        let (lost, _) = (mem::take(&mut cluster.deployments), mem::take(&mut cluster.sets));
        if cluster.fault == Some(Fault::RecoveryInstalls) {
            cluster.objects.values_mut().for_each(|object| object.written = false);
        }
        self.restart();
        for (group, deployment) in lost.into_iter().filter(|_| self.random.random_bool(0.7)) {
            self.cluster.log.push(format!("user: apply {group} again"));
            self.cluster
                .deployments
                .insert(group.clone(), ClusterObjectDeployment::new(&group, deployment.spec));
            self.cluster.edit_deployment(&group, |_| {});
        }
    }

    pub fn create_as_user(&mut self, name: Name) {
        let cluster = &mut self.cluster;
        let relative = |pairs: &[(Name, Name)]| {
            let (_, other) = pairs.iter().find(|(each, _)| *each == name)?;
            cluster.objects.get_key_value(other)
        };
        let neighbour = cluster.objects.iter().find(|(other, _)| {
            name == POD && id(**other).namespace == id(POD).namespace && !id(**other).is_volume()
        });
        let owners = relative(&OWNED_CLAIMS).or(neighbour).map(|(other, it)| it.as_owner(*other));
        let object = match relative(&COPIES) {
            Some((_, original)) => {
                Object { written: false, terminating: false, stray: false, ..original.clone() }
            }
            None => Object { owners: owners.into_iter().collect(), healthy: true, ..Default::default() },
        };
        if cluster.has_place_for(name) {
            cluster.put(name, Some(object));
        }
    }
}
