//! `approval: Manual`. Who may approve is tested in `rights`.

use super::*;

#[tokio::test]
async fn a_change_waits_with_its_plan_while_the_running_revision_is_repaired() {
    let app = app("gated").await;
    let login = |password| app.secret("login", json!({"stringData": {"password": password}}));
    let (stays, dropped) = (app.config("stays", "same"), app.config("dropped", ""));
    let first = app.cod_apply("--approval=manual", &[&stays, &dropped, &login("hunter-one")]).ok().await;
    assert_says(&first, &["gated awaits approval: 3 create", "kubectl cod approve gated --id "]);
    assert!(app.revisions().await.is_empty() && !app.exists(&stays).await);
    assert_says(
        &app.cod("approve", "").ok().await,
        &["create   ConfigMap gated/stays", "is Ready at revision 1"],
    );

    let (many, changed) = (app.configs(60, ""), login("hunter-two"));
    app.cod_apply("", &Vec::from_iter([&stays, &changed].into_iter().chain(&many))).ok().await;
    let waiting = app.get(&app.itself()).await;
    let plan = &waiting["status"]["plan"];
    assert_eq!(plan["counts"], json!({"create": 60, "delete": 1, "update": 1}));
    assert_eq!((actions(plan).len(), &*actions(plan)[0]), (50, "delete dropped"));
    assert_eq!(
        ["Ready", "Available"].map(|type_| verdict(&waiting, type_)),
        ["False AwaitingApproval", "True Available"]
    );
    app.set_text(&stays, "drifted").await;
    app.until_text(&stays, "same").await;
    assert_eq!(app.revisions().await, [1]);

    let (id, shown) = (plan["id"].as_str().unwrap(), app.cod("plan", "").run().await);
    assert_eq!(shown.code, Some(1), "{shown:?}");
    assert_says(
        &shown.stdout,
        &["create   ConfigMap gated/c59", "*** (after)", &format!("approve gated --id {id}")],
    );
    for text in [&shown.stdout, &waiting["status"].to_string()] {
        assert!(
            !text.contains("hunter") && !text.contains("aHVudGVy") && !text.contains("differs"),
            "{text}"
        );
    }
    let status = app.cod("status", "--exit-code").run().await;
    assert!(status.code == Some(2) && status.stdout.contains("Awaiting approval"), "{status:?}");
    assert_says(&app.cod("approve", "--id=other").fails().await, &["Nothing was approved"]);
    app.cod("approve", &format!("--id={id}")).ok().await;
    app.until_gone(&dropped).await;
    assert_eq!(app.get(&app.itself()).await["status"]["plan"], Value::Null);
    assert_says(&app.cod("approve", "").fails().await, &["no plan that awaits approval"]);
}

#[tokio::test]
async fn a_change_of_the_template_or_the_cluster_ends_an_approval_for_good() {
    let app = app("lapsing").await;
    let (config, stranger) = (|text| app.config("settings", text), app.config("stranger", ""));
    app.cod_apply("--collision-protection=IfNoController", &[&config("1")]).ok().await;
    let propose = async |text| {
        let flags = "--approval=manual --collision-protection=IfNoController";
        app.cod_apply(flags, &[&config(text), &stranger]).ok().await;
        app.until_plan().await
    };
    let first = propose("2").await;
    let second = propose("3").await;
    assert!(actions(&first) == actions(&second) && first["id"] != second["id"]);
    app.approve(&first).await;

    // No watch reports this object, so only the check that follows the approval can find it.
    app.apply(&stranger).await;
    let id = second["id"].as_str().unwrap();
    let refusal = app.cod("approve", &format!("--id={id}")).fails().await;
    assert!(
        refusal.contains("the approval has lapsed") || refusal.contains("Nothing was approved"),
        "{refusal}"
    );
    app.approve(&second).await;
    assert_eq!(actions(&app.until_plan().await), ["adopt stranger", "update settings"]);

    // A repair has the plan made again, and it is as it was when it was approved.
    app.delete(&stranger).await;
    app.delete(&config("1")).await;
    let again = app
        .until(&app.itself(), "the old actions", |it| actions(&it["status"]["plan"]) == actions(&second))
        .await;
    assert_ne!(again["status"]["plan"]["id"], second["id"]);
    assert_eq!(app.revisions().await, [1]);
    app.cod("approve", "").ok().await;
    assert_eq!(app.text(&config("")).await, "3");
}

#[tokio::test]
async fn an_approval_is_checked_when_a_pause_ends_and_a_dependency_is_ready() {
    let app = app("deferred").await;
    let (base, config) = (app.neighbour("deferred-base"), app.config("settings", ""));
    app.cod_apply("--approval=manual --depends-on=deferred-base", &[&config]).ok().await;
    app.cod("pause", "").ok().await;
    app.cod("approve", "").ok().await;
    app.cod("resume", "").ok().await;
    app.until_progress("NewClusterObjectSetProgressing", "approved. It depends on deferred-base").await;
    app.apply(&config).await;
    base.roll_out(&[&[&app.config("base", "")]]).await;
    assert_eq!(actions(&app.until_plan().await), ["collide settings"]);
    app.until_event(&app.itself(), "ApprovalLapsed").await;
    assert!(app.revisions().await.is_empty());
}

#[tokio::test]
async fn the_id_covers_what_a_referenced_secret_holds() {
    let app = app("swapped").await;
    let holder = |text| {
        let manifest = app.config("inside", text).to_string();
        app.secret("manifests", json!({"immutable": true, "stringData": {"a": manifest}}))
    };
    let reference = json!({"ref": {"name": "manifests", "namespace": app.name, "key": "a"}});
    app.apply(&with(app.deployment(&[&[&reference]]), json!({"spec": {"approval": "Manual"}}))).await;
    let unplanned = app.until_progress("RevisionPreconditionsNotMet", "has no plan").await;
    assert_eq!(unplanned["status"]["plan"], Value::Null);
    app.apply(&holder("harmless")).await;
    let harmless = app.until_plan().await;
    app.delete(&holder("")).await;
    app.apply(&holder("harmful")).await;
    app.approve(&harmless).await;
    let is_another = |it: &Value| it["status"]["plan"]["id"].as_str().is_some_and(|id| id != harmless["id"]);
    let other = app.until(&app.itself(), "another plan", is_another).await;
    assert!(app.revisions().await.is_empty());

    let revisions = app.cluster.path("clusterobjectsets?watch=1&fieldSelector=spec.group=swapped");
    let mut revisions = app.http.get(&revisions).lines().await;
    app.approve(&other["status"]["plan"]).await;
    let created = revisions.next_json().await.unwrap();
    assert!(created["object"]["status"]["observedPhases"][0]["digest"].is_string(), "{created}");
    app.until_ready().await;
}

#[tokio::test]
async fn a_rollback_needs_no_approval_even_past_a_waiting_plan_but_a_retry_does() {
    let app = app("gated-back").await;
    let (broken, gate) = (overdue(app.workload("bad")), app.gate("gate"));
    let gated = |phases: &[&[&Value]]| {
        let mut deployment = app.deployment(phases);
        // The workload's probe would pass, as its old pod stays available.
        let probes = deployment["spec"]["template"]["spec"]["progressionProbes"].as_array_mut().unwrap();
        probes.retain(|probe| probe["selector"]["groupKind"]["kind"] != "Deployment");
        with(deployment, json!({"spec": {"approval": "Manual", "failurePolicy": "Rollback"}}))
    };
    app.roll_out(&[&[&app.workload("good")]]).await;
    app.apply(&gated(&[&[&gate], &[&broken]])).await;
    app.approve(&app.until_plan().await).await;
    app.until_revisions(&[1, 2]).await;
    app.apply(&gated(&[&[&app.workload("later")]])).await;
    app.until_plan().await;
    app.open(&gate).await;
    app.until_reason(3, "AllObjectsReady", "").await;
    let waiting = app.until_progress("AwaitingApproval", "gated-back-3 has restored").await;
    assert_eq!(waiting["status"]["cause"], "RolledBack");
    let state =
        r#"objectset_deployment_state{deployment="gated-back",state="RolledBack",cause="RolledBack"}"#;
    eventually("the rollback to be in the metrics", async || app.cluster.metrics_of(0).await.contains(state))
        .await;

    app.apply(&gated(&[&[&gate], &[&broken]])).await;
    app.until_progress("RolledBack", "").await;
    assert_says(&app.cod("retry", "").ok().await, &["gated-back awaits approval"]);
    assert_eq!(app.revisions().await, [1, 2, 3]);
}
