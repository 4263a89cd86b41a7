//! A wrong `-n`, and a flag that was forgotten.

use super::*;
use crate::harness::Command;

impl App {
    /// `kubectl cod COMMAND` for this app, with no `-n` but for one in the `flags`.
    fn cod_anywhere(&self, command: &str, flags: &str) -> Command {
        let args = ["cod", command, self.name].into_iter().chain(flags.split_whitespace());
        self.cluster.kubectl(&Vec::from_iter(args))
    }

    async fn spec(&self) -> Value {
        self.get(&self.itself()).await["spec"].take()
    }
}

fn without_namespace(mut object: Value) -> Value {
    object["metadata"].as_object_mut().unwrap().remove("namespace");
    object
}

#[tokio::test]
async fn every_command_refuses_a_namespace_that_is_not_the_deployments() {
    let app = app("production").await;
    app.apply(&build::namespace("staging")).await;
    let config = |text| without_namespace(app.config("config", text));
    let input = |text| list(&[&config(text), &build::config_map("default", "production", "")]);
    app.cod("apply", "-f -").stdin(input("1")).ok().await;
    let before = app.get(&app.itself()).await;
    assert_eq!(before["metadata"]["annotations"][keys::NAMESPACE], "production");
    let with_input = ["apply", "plan", "diff", "rights"].map(|command| (command, "-n staging -f -"));
    let by_name = ["delete", "undo", "retry", "pause", "resume", "status", "history", "manifests"];
    for (command, flags) in by_name.map(|command| (command, "-n staging")).into_iter().chain(with_input) {
        let error = app.cod_anywhere(command, flags).stdin(input("2")).fails().await;
        assert_says(&error, &["production belongs to the namespace production, and has nothing in staging"]);
    }
    assert_eq!(app.get(&app.itself()).await, before);
    app.cod_anywhere("status", "-n default").ok().await;

    app.cod_anywhere("apply", "-f -").stdin(input("2")).ok().await;
    assert_eq!(app.text(&app.config("config", "")).await, "2");
    app.cod_anywhere("undo", "").ok().await;
    let listed = async |flags| app.kubectl(&format!("cod list {flags}")).await;
    let row = listed("-n production").await;
    assert_eq!(
        Vec::from_iter(row.split_whitespace().skip(5)),
        ["production", "3", "-", "Ready", "production"]
    );
    assert_eq!(listed("-n staging").await, "");

    app.cod_anywhere("apply", "-n staging --allow=move -f -").stdin(input("2")).ok().await;
    assert!(app.exists(&build::config_map("staging", "config", "")).await);
    assert_says(&app.cod("delete", "").fails().await, &["belongs to the namespace staging"]);
}

#[tokio::test]
async fn a_deployment_that_records_no_namespace_is_known_by_its_objects() {
    let app = app("unrecorded").await;
    app.roll_out(&[&[&app.config("config", "1")]]).await;
    assert_says(
        &app.cod_anywhere("delete", "-n default").fails().await,
        &["belongs to the namespace unrecorded"],
    );
    app.cod_anywhere("apply", "-f -")
        .stdin(list(&[&without_namespace(app.config("config", "2"))]))
        .ok()
        .await;
    assert_eq!(app.text(&app.config("config", "")).await, "2");
}

#[tokio::test]
async fn apply_keeps_every_setting_that_it_is_not_told_to_change() {
    let app = app("remembering").await;
    app.neighbour("remembered").roll_out(&[&[&app.config("other", "")]]).await;
    let workload = |image| with(app.workload(image), json!({"spec": {"replicas": 1}}));
    let flags = "--on-failure=rollback --progress-deadline=7 --min-ready=1s --depends-on=remembered --history-limit=3 \
                 --replace=never --pack=all --secret-namespace=remembering --ignore=Deployment/web:/spec/replicas \
                 --collision-protection=IfNoController";
    app.cod_apply(flags, &[&workload("1")]).ok().await;
    let chosen = app.spec().await;
    app.patch(&workload(""), json!({"spec": {"replicas": 5}})).await;

    let told = app.cod_apply("", &[&workload("2")]).ok().await;
    let mut spec = app.spec().await;
    assert!(!told.contains("changes from"), "{told}");
    assert_eq!(app.get(&workload("")).await["spec"]["replicas"], 5);
    let template = &mut spec["template"]["spec"];
    assert_eq!(template["phases"][0]["objects"][0]["ref"]["namespace"], "remembering");
    assert_eq!(template["collisionProtection"], "Prevent");
    for field in ["phases", "collisionProtection"] {
        template[field] = chosen["template"]["spec"][field].clone();
    }
    assert_eq!(spec, chosen);
    assert_says(&app.cod_apply("", &[&workload("2")]).ok().await, &["remembering unchanged"]);
    assert!(!app.cod("render", "-f -").stdin(list(&[&workload("2")])).ok().await.contains("Rollback"));

    let plan = app.cod("plan", "--on-failure= --depends-on= -f -").stdin(list(&[&workload("2")])).run().await;
    assert_says(
        &plan.stdout,
        &["--on-failure changes from rollback to wait", "--depends-on changes from remembered to none"],
    );
    // A remembered rule may have lost its object.
    app.cod_apply("--on-failure= --min-ready=", &[&app.config("config", "")]).ok().await;
    let spec = app.spec().await;
    assert_eq!([&spec["failurePolicy"], &spec["template"]["spec"]["minReadySeconds"]], [&Value::Null; 2]);

    // What another client has set is remembered, and reset, like the rest.
    app.patch(&app.itself(), json!({"spec": {"failurePolicy": "Rollback"}})).await;
    app.cod_apply("", &[&app.config("config", "")]).ok().await;
    assert_eq!(app.spec().await["failurePolicy"], "Rollback");
    app.cod_apply("--reset-settings", &[&workload("2")]).ok().await;
    let fresh =
        app.cod("render", "-o json -f -").stdin(list(&[&workload("2")])).json().await["items"][0]["spec"]
            .take();
    let spec = app.spec().await;
    assert_eq!((&spec["template"], &spec["failurePolicy"]), (&fresh["template"], &Value::Null));
}
