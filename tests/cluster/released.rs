//! This build after the last release, whose two programs are in the folder `RELEASED_DIR`.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use objectset_sandbox::Options;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Command, Private, Scratch, build, eventually, options, released_program, setting},
    operations::keys::{KEYS, rotate_key, until_sealed},
    plugin::assert_says,
    rollout::app::{App, is_anchored, items, with},
};

#[derive(Clone, Copy, PartialEq)]
enum Build {
    Released,
    Current,
}

impl Build {
    fn program(self, name: &str) -> PathBuf {
        match self {
            Self::Released => released_program(name),
            Self::Current => options().binary.with_file_name(name),
        }
    }

    /// This build's plugin, with `objects` as its input if it takes any.
    fn plugin(self, cluster: &Cluster, args: &str, objects: &[&Value]) -> Command {
        let input = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        Command::new(self.program("kubectl-cod"), &Vec::from_iter(args.split(' ')))
            .kubeconfig(&cluster.kubeconfig)
            .stdin(input)
    }
}

/// A sandbox whose replica starts as the released server, through a link that can be turned to another.
struct Mixed {
    app: App,
    dir: Scratch,
    _sandbox: Private,
}

impl Mixed {
    async fn start(name: &'static str) -> Self {
        let dir = Scratch::default();
        symlink(Build::Released.program("objectset-apiserver"), dir.join("server")).unwrap();
        let sandbox = Private::start(Options::new(dir.join("server"))).await;
        Self { app: App::on(sandbox.0, name).await, dir, _sandbox: sandbox }
    }

    /// Stops the replica, and starts it again as this build.
    async fn upgrade(&self) {
        self.app.cluster.replicas[0].process.stop().await;
        self.replace_program();
        self.app.cluster.restart_server(true).await;
    }

    fn replace_program(&self) {
        fs::remove_file(self.dir.join("server")).unwrap();
        symlink(Build::Current.program("objectset-apiserver"), self.dir.join("server")).unwrap();
    }

    /// The name and UID of every pod and ReplicaSet.
    async fn pods(&self) -> Vec<Value> {
        let listed = self.app.cluster.kubectl(&["get", "pods,replicasets", "-A", "-o", "json"]).json().await;
        items(&listed["items"])
            .iter()
            .map(|each| json!([each["metadata"]["name"], each["metadata"]["uid"]]))
            .collect()
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn what_the_release_has_installed_is_protected_with_no_new_revision_and_no_restart() {
    let mixed = Mixed::start("earlier").await;
    let (app, paused) = (&mixed.app, mixed.app.neighbour("paused"));
    let run = |build: Build, args: &str, objects: &[&Value]| build.plugin(app.cluster, args, objects);
    let workload = |image| with(app.workload(image), json!({"spec": {"replicas": 1}}));
    let (secret, config, claim) =
        (app.secret("login", json!({})), app.config("config", ""), build::volume_claim(app.name, "data"));
    let flags = "-n earlier --pack=all --on-failure=rollback --ignore=Deployment/web:/spec/replicas -f -";
    run(Build::Released, &format!("apply earlier {flags}"), &[&workload("a"), &secret]).ok().await;
    run(Build::Released, "apply paused -f -", &[&config]).ok().await;
    run(Build::Released, "pause paused", &[]).ok().await;
    run(Build::Released, "apply removed -f -", &[&claim]).ok().await;
    run(Build::Released, "delete removed", &[]).ok().await;
    assert_says(&run(Build::Current, "delete earlier", &[]).fails().await, &["is too old for delete"]);
    app.set_text(&config, "emergency").await;
    let (before, pods) =
        ([app.get(&workload("")).await, app.get(&secret).await, app.get(&config).await], mixed.pods().await);
    assert!(!before.iter().any(is_anchored));

    mixed.upgrade().await;
    for object in &before {
        let anchored = app.until(object, "its anchor", is_anchored).await;
        let content =
            |live: &Value| json!([live["metadata"]["uid"], live["metadata"]["generation"], live["data"]]);
        assert_eq!(content(&anchored), content(object));
    }
    let told = run(Build::Current, "apply earlier -f -", &[&workload("a"), &secret]).ok().await;
    assert!(told.starts_with("earlier unchanged"), "{told}");
    assert_eq!(
        (app.revisions().await, paused.revisions().await, mixed.pods().await),
        (vec![1], vec![1], pods)
    );

    app.patch(&workload(""), json!({"spec": {"replicas": 5}})).await;
    run(Build::Current, "apply earlier -f -", &[&workload("b"), &secret]).ok().await;
    assert_eq!(app.get(&workload("")).await["spec"]["replicas"], 5);
    run(Build::Current, "delete removed --delete-data", &[]).ok().await;
    assert!(!app.exists(&claim).await);
    // A script that uses the released plugin keeps working.
    run(Build::Released, "delete earlier", &[]).ok().await;
    assert!(!app.exists(&secret).await);
}

#[tokio::test]
#[ignore = "slow tier"]
async fn kills_at_random_points_of_the_migration_and_of_a_rotation_lose_no_record() {
    const RECORDS: usize = 1_500;
    let mixed = Mixed::start("sealed").await;
    let (cluster, http) = (mixed.app.cluster, &mixed.app.http);
    cluster.restart_server(false).await;
    let (process, sets) = (&cluster.replicas[0].process, cluster.path("clusterobjectsets"));
    let mut random = StdRng::seed_from_u64(setting("KILL_SEED", 1));
    for number in 0..RECORDS {
        let length = if number % 500 == 0 { 3_000_000 } else { 100 };
        let noise = String::from_iter((0..length).map(|_| random.sample(rand::distr::Alphanumeric) as char));
        let phase = build::phase("all", [mixed.app.config("a", &noise)]);
        assert_eq!(http.post(&sets, &build::set(&format!("r{number}"), 1, [phase])).send().await.code, 201);
    }
    let before = http.get(&sets).ok().await["items"].take();

    let starts = || process.log().matches("sealing the records").count();
    let mut kill_meanwhile = async || {
        for _ in 0..6 {
            process.kill();
            let earlier = starts();
            process.start().unwrap();
            eventually("the rewriting to go on", async || starts() > earlier).await;
            tokio::time::sleep(Duration::from_millis(random.random_range(0..150))).await;
        }
        cluster.restart_server(false).await;
        until_sealed(cluster).await;
    };
    mixed.replace_program();
    kill_meanwhile().await;
    assert!(http.get(&sets).ok().await["items"] == before);

    let mut rotation = rotate_key(cluster).spawn();
    rotation.read_until("Added key-2").await;
    kill_meanwhile().await;
    rotation.read_until("Retired key-1").await;
    cluster.restart_server(false).await;
    assert!(http.get(&sets).ok().await["items"] == before);
    assert_eq!(cluster.get(KEYS).await.unwrap()["data"].as_object().unwrap().len(), 1);
}
