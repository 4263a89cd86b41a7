//! Kills the server at random points while overlapping groups are installed, upgraded and uninstalled.
//! `KILL_OPERATIONS` and `KILL_SEED` make a longer or another run. The seed fixes the choices, not their timing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use objectset_openapi::keys;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{keep, shared};
use crate::{
    harness::{Cluster, Private, build, eventually, options, setting},
    rollout::app::{App, condition, is_terminating, items, owners, path},
};

const GROUPS: [&str; 3] = ["first", "second", "third"];
const HOME: &str = "home";
const NAMESPACE: usize = 0;
const DEFINITION: usize = 1;
/// These two share a namespace.
const CLAIM: usize = 6;
const SECRET: usize = 7;
/// Groups declare the objects before this one. The rest are their users'.
const FIRST_UNDECLARED: usize = 10;

/// A set of objects, by their positions.
type Objects = BTreeSet<usize>;

struct World {
    app: App,
    manifests: Vec<Value>,
    declared: BTreeMap<&'static str, Objects>,
    random: StdRng,
    kills: usize,
}

impl World {
    async fn new(cluster: &'static Cluster, seed: u64) -> Self {
        let app = App::on(cluster, "kills").await;
        let manifests = [
            build::namespace(HOME),
            app.definition(),
            app.widget("declared"),
            build::config_map(HOME, "plain", ""),
            keep(build::config_map(HOME, "kept", ""), "true"),
            build::volume_claim(HOME, "data"),
            build::volume_claim(app.name, "data"),
            app.secret("secret", json!({})),
            app.config("a", ""),
            app.config("b", ""),
            build::config_map(HOME, "users", ""),
            app.widget("users"),
        ];
        let manifests = manifests.into_iter().map(shared).collect();
        Self { app, manifests, declared: BTreeMap::new(), random: StdRng::seed_from_u64(seed), kills: 0 }
    }

    fn container(&self, object: usize) -> Option<usize> {
        let manifest = &self.manifests[object];
        let in_home = (manifest["metadata"]["namespace"] == HOME).then_some(NAMESPACE);
        in_home.or((manifest["kind"] == "Widget").then_some(DEFINITION))
    }

    async fn live(&self) -> BTreeMap<usize, Value> {
        let mut live = BTreeMap::new();
        for (object, manifest) in self.manifests.iter().enumerate() {
            live.extend(self.app.cluster.get(&path(manifest)).await.map(|found| (object, found)));
        }
        live
    }

    /// Users add their own objects, and clear away what was left behind.
    async fn act_as_users(&mut self) {
        let live = self.live().await;
        for object in DEFINITION + 1..self.manifests.len() {
            let has_place = self.container(object).is_none_or(|container| live.contains_key(&container));
            match live.get(&object) {
                Some(found) if owners(found).is_empty() && self.random.random_bool(0.4) => {
                    self.app.delete(found).await;
                    self.app.until_gone(found).await;
                }
                None if object >= FIRST_UNDECLARED && has_place && self.random.random_bool(0.4) => {
                    self.app.apply(&self.manifests[object]).await;
                }
                _ => {}
            }
        }
    }

    /// What the rules delete of the objects that `group` controls, now that the declarations have changed.
    fn doomed(&self, group: &str, uninstall: bool, before: &BTreeMap<usize, Value>) -> Objects {
        let declared = Objects::from_iter(self.declared.values().flatten().copied());
        let is_kept =
            |object: &usize| self.manifests[*object]["metadata"]["annotations"][keys::KEEP] == "true";
        let is_dropped = |(object, live): &(&usize, &Value)| {
            owners(live).iter().any(|owner| owner.starts_with(&format!("*{group}-")))
                && !declared.contains(object)
                && !is_kept(object)
        };
        let mut doomed: Objects = before.iter().filter(is_dropped).map(|(object, _)| *object).collect();
        let is_released =
            |live: &Value| owners(live).is_empty() && live["metadata"]["labels"][keys::OWNER_NAME] == group;
        if doomed.contains(&CLAIM) || (uninstall && before.get(&CLAIM).is_some_and(is_released)) {
            doomed.remove(&SECRET);
        }
        doomed.retain(|object| before[object]["kind"] != "PersistentVolumeClaim");
        for container in [NAMESPACE, DEFINITION] {
            let inside: Objects =
                (0..self.manifests.len()).filter(|each| self.container(*each) == Some(container)).collect();
            let stays = |each: &usize| before.contains_key(each) && !doomed.contains(each);
            if inside.iter().any(|each| declared.contains(each) || stays(each)) {
                doomed.remove(&container);
            } else if doomed.contains(&container) {
                doomed.extend(inside);
            }
        }
        doomed
    }

    /// Applies a random template, by the plugin's `render` so that some of it is packed into Secrets.
    async fn apply(&mut self, app: &App, before: &BTreeMap<usize, Value>) {
        let mut objects: Objects = (0..FIRST_UNDECLARED).filter(|_| self.random.random_bool(0.3)).collect();
        objects.insert(self.random.random_range(7..FIRST_UNDECLARED));
        let containers: Objects = objects.iter().filter_map(|object| self.container(*object)).collect();
        objects
            .extend(containers.into_iter().filter(|each| !before.contains_key(each) || self.random.random()));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects.iter().map(|it| self.manifests[*it].clone()))});
        let pack = if self.random.random() { "--pack=all" } else { "--pack=secrets" };
        let render = app.cluster.kubectl(&[
            "cod",
            "render",
            app.name,
            pack,
            "--history-limit=1",
            "-o",
            "json",
            "-f",
            "-",
        ]);
        for item in items(&render.stdin(list.to_string()).json().await["items"]) {
            app.apply(item).await;
        }
        self.declared.insert(app.name, objects);
    }

    async fn kill_now_and_then(&mut self) {
        for _ in 0..self.random.random_range(1..3) {
            let longest = if self.random.random() { 60 } else { 400 };
            tokio::time::sleep(Duration::from_millis(self.random.random_range(0..longest))).await;
            self.app.cluster.restart_server(true).await;
            self.kills += 1;
        }
    }

    /// Waits until every group is ready, and has no teardown running.
    async fn settle(&self) {
        for group in self.declared.keys() {
            self.app.cluster.wait_until_ready(group).await;
        }
        eventually("the teardowns", async || {
            let sets = self.app.http.get(&self.app.cluster.path("clusterobjectsets")).ok().await;
            let reasons: Vec<_> = items(&sets["items"])
                .iter()
                .map(|set| (is_terminating(set), condition(set, "Ready").clone()))
                .collect();
            let count = |reason: &str| {
                reasons.iter().filter(|(going, ready)| !going && ready["reason"] == reason).count()
            };
            let is_settled = count("AllObjectsReady") == self.declared.len()
                && count("Archived") == reasons.len() - self.declared.len();
            let is_uninstalled = items(&sets["items"])
                .iter()
                .all(|set| self.declared.contains_key(set["spec"]["group"].as_str().unwrap()));
            if is_settled && is_uninstalled { Ok(()) } else { Err(reasons) }
        })
        .await;
    }

    async fn operate(&mut self, group: &'static str, uninstall: bool) {
        let (app, before) = (self.app.neighbour(group), self.live().await);
        if uninstall {
            app.delete_with(&app.itself(), if self.random.random() { "Background" } else { "Foreground" })
                .await;
            self.declared.remove(group);
        } else {
            self.apply(&app, &before).await;
        }
        println!("{group} now declares {:?}, where {:?} exist", self.declared.get(group), before.keys());
        self.kill_now_and_then().await;
        self.settle().await;
        if uninstall {
            app.until_gone(&app.itself()).await;
        }

        let (doomed, after) = (self.doomed(group, uninstall, &before), self.live().await);
        app.assert_intact(&Vec::from_iter(
            before.iter().filter(|(it, _)| !doomed.contains(it)).map(|(_, live)| live),
        ))
        .await;
        assert!(after.keys().all(|object| !doomed.contains(object)), "{doomed:?} should be gone: {after:#?}");
        assert!(self.declared.values().flatten().all(|object| after.contains_key(object)));
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn exactly_what_the_rules_say_is_deleted_although_the_server_keeps_dying() {
    let sandbox = Private::start(options()).await;
    let operations = setting("KILL_OPERATIONS", 10);
    let mut world = World::new(sandbox.0, setting("KILL_SEED", 1)).await;
    world.app.apply(&build::namespace(keys::DEFAULT_SECRET_NAMESPACE)).await;
    for _ in 0..operations {
        world.act_as_users().await;
        let group = GROUPS[world.random.random_range(0..GROUPS.len())];
        let uninstall = world.declared.contains_key(group) && world.random.random_bool(0.45);
        world.operate(group, uninstall).await;
    }
    for group in Vec::from_iter(world.declared.keys().copied()) {
        world.operate(group, true).await;
    }
    assert!(world.live().await.values().all(|live| owners(live).is_empty()));
    println!("{operations} operations and a last uninstall of each group, with {} kills", world.kills);
}
