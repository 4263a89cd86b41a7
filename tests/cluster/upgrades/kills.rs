//! Kills the server before each of its writes, through an adoption, replacements, a growth, the removal of a
//! predecessor, hooks and an uninstall.

use super::{
    tripwire::{arm, disarm, through_kills},
    *,
};
use crate::rollout::app::condition;

#[tokio::test]
#[ignore = "slow tier"]
async fn a_kill_between_any_two_steps_loses_no_object_and_runs_no_hook_twice() {
    let (app, _lease) = App::alone("tripped").await;
    let ttl = json!({"spec": {"ttlSecondsAfterFinished": 0}});
    let hooks = [
        with(hook(named(app.job(), "before"), "pre-install,pre-upgrade"), ttl),
        hook(named(app.job(), "after"), "post-install,post-upgrade"),
        with(
            hook(named(app.job(), "spent"), "post-upgrade"),
            annotated("helm.sh/hook-delete-policy", "hook-succeeded"),
        ),
        hook(named(app.job(), "farewell"), "pre-delete"),
    ];
    let objects = |version: &str, role| {
        [
            app.templated(json!({"spec": {"resources": {"requests": {"storage": format!("{version}Gi")}}}})),
            app.binding(role),
            with(app.job(), container(version, json!({}))),
            app.config("config", version),
            app.service(
                &format!("v{version}"),
                json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30_007}]}),
            ),
        ]
    };
    let [database, _, _, config, _] = objects("1", "view");
    app.cluster.apply(&database).await;
    app.cluster.apply(&with(config.clone(), json!({"data": {"legacy": "yes"}}))).await;
    app.until(&database, "its pod", |live| live["status"]["readyReplicas"] == 1).await;
    app.until_bound("data-web-0").await;
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web-0", "namespace": app.name}});
    let before = [
        app.get(&pod).await,
        app.get(&build::volume_claim(app.name, "data-web-0")).await,
        app.get(&config).await,
    ];

    let tripwire = arm(&app).await;
    let mut runs = app.watch_jobs().await;
    let reason = async |revision| {
        app.cluster
            .get(&path(&app.revision(revision)))
            .await
            .map(|set| condition(&set, "Ready")["reason"].clone())
    };
    for (revision, role, expected) in
        [(1, "view", &["before", "once", "after"][..]), (2, "edit", &["before", "once", "after", "spent"])]
    {
        let objects = objects(&revision.to_string(), role);
        app.cod_apply(
            "--wait=false --collision-protection=IfNoController",
            &Vec::from_iter(objects.iter().chain(&hooks)),
        )
        .ok()
        .await;
        through_kills(&app, async || {
            reason(revision).await == Some(json!("AllObjectsReady"))
                && reason(revision - 1).await.is_none_or(|reason| reason == "Archived")
                && !app.exists(&hooks[0]).await
                && !app.exists(&hooks[2]).await
        })
        .await;
        assert_eq!(runs.take(&app).await, expected);
        assert_eq!(app.get(&objects[1]).await["roleRef"]["name"], role);
        assert_eq!(app.get(&config).await["data"], json!({"text": revision.to_string()}));
        assert_eq!(app.size_of("data-web-0").await, format!("{revision}Gi"));
        assert!(app.exists(&objects[4]).await);
        app.assert_intact(&before.each_ref()).await;
    }
    app.delete(&app.itself()).await;
    through_kills(&app, async || app.revisions().await.is_empty()).await;
    assert_eq!(runs.take(&app).await, ["farewell"]);
    let steps = disarm(&app, tripwire).await;
    assert!(steps > 40, "the webhook has seen only {steps} steps");
}
