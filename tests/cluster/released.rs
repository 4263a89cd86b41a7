//! This build after the last release, whose two programs are in the folder `RELEASED_DIR`.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use objectset_sandbox::Options;
use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Command, Private, Scratch, build, options, released_program},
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
        fs::remove_file(self.dir.join("server")).unwrap();
        symlink(Build::Current.program("objectset-apiserver"), self.dir.join("server")).unwrap();
        self.app.cluster.restart_server(true).await;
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
