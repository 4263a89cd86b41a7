//! `plan`, and `apply --dry-run`. The upgrades of the other tests are held against their plans too.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;
use crate::rollout::app::{controlled_by, path};
use crate::{deletion::keep, harness::setting};

fn with_size(mut stateful_set: Value, gibibytes: u64) -> Value {
    stateful_set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        format!("{gibibytes}Gi").into();
    stateful_set
}

#[tokio::test]
async fn random_changes_happen_as_planned() {
    let (app, mut random) = (app("foreseen").await, StdRng::seed_from_u64(setting("PLAN_SEED", 1)));
    for round in 0..setting("PLAN_ROUNDS", 8) {
        let stranger = app.config(&format!("stranger-{round}"), "theirs");
        app.apply(&stranger).await;
        let mut version = || ["view", "edit"][random.random_range(0..2)];
        let choices = [
            app.config("plain", version()),
            with(app.config("fixed", version()), json!({"immutable": true})),
            keep(app.config("kept", version()), "true"),
            app.secret("login", json!({"stringData": {"password": version()}})),
            app.workload(version()),
            named(with_size(app.stateful_set(version()), 1 + round / 2), "database"),
            app.service(version(), json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30_008}]})),
            app.binding(version()),
            with(app.job(), container(version(), json!({}))),
            build::volume_claim(app.name, &format!("claim-{}", round / 3)),
            stranger,
        ];
        let anchor = app.config("anchor", "");
        let chosen = Vec::from_iter(choices.iter().filter(|_| random.random_bool(0.7)).chain([&anchor]));
        let consent = if random.random() { "--allow=deletion" } else { "" };
        let approval = if round % 3 == 2 { "automatic" } else { "manual" };
        app.upgrade_with(
            &format!("--collision-protection=IfNoController --approval={approval} {consent}"),
            &chosen,
        )
        .await;
        // Users and operators add data to what is installed.
        if let Some(owner) = app.http.find(&path(&choices[0])).await.filter(|_| random.random_bool(0.3)) {
            app.apply(&with(build::volume_claim(app.name, "owned"), controlled_by(&owner))).await;
        }
        if app.exists(&choices[3]).await && random.random_bool(0.3) {
            app.patch(&choices[3], json!({"stringData": {"token": "a"}})).await;
        }
    }
}

#[tokio::test]
async fn a_plan_shows_fields_and_restarts_but_no_secret_and_writes_nothing() {
    let app = app("shown").await;
    let secret = |password| app.secret("login", json!({"stringData": {"password": password}}));
    let old = [&app.workload("old"), &secret("hunter-one"), &app.config("dropped", "")];
    app.cluster.apply(old[1]).await;
    app.upgrade_with("--collision-protection=IfNoController", &old).await;
    let plan = async |objects: &[&Value], flags| {
        app.cod("plan", &format!("--collision-protection=IfNoController {flags} -f -"))
            .stdin(list(objects))
            .run()
            .await
    };
    app.until(&app.revision(1), "its digest", |set| set["status"]["appliedDigest"].is_string()).await;
    let unchanged = plan(&old, "-v6").await;
    assert_eq!((unchanged.code, &*unchanged.stdout), (Some(0), "shown: nothing would change\n"));
    let is_tried = |line: &str| !line.starts_with("GET ") && line.contains("/namespaces/shown/");
    assert!(!unchanged.stderr.lines().any(is_tried), "{}", unchanged.stderr);

    let new = [
        &app.workload("new"),
        &secret("hunter-two"),
        &build::namespace("shown-too"),
        &build::config_map("shown-too", "far", ""),
    ];
    let (text, json) = (plan(&new, "-v6").await, plan(&new, "-o json").await);
    assert_eq!((text.code, json.code), (Some(1), Some(1)));
    assert_says(
        &text.stdout,
        &[
            "update   Deployment shown/web (its pods restart)",
            "+      - image: new",
            r#"+  password: "*** (after)""#,
            "create   ConfigMap shown-too/far\n",
            "delete   ConfigMap shown/dropped",
            "shown would get revision 2: 2 create, 2 update, 1 delete, 1 workload to restart",
        ],
    );
    for shown in [&text.stdout, &text.stderr, &json.stdout] {
        assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
    }
    let writes = Vec::from_iter(text.stderr.lines().filter(|line| !line.starts_with("GET ")));
    assert!(!writes.is_empty() && writes.iter().all(|line| line.contains("dryRun=All")), "{writes:#?}");
}

#[tokio::test]
async fn a_plan_and_a_dry_run_fail_where_the_rollout_would_be_stuck() {
    let app = app("stuck").await;
    app.apply(&app.config("theirs", "")).await;
    let typo = |workload| with(workload, json!({"spec": {"replica": 2}}));
    let elsewhere = typo(build::workload("stuck-new", "web", "a", true));
    let cases: [(&[&Value], &str, &str); 7] = [
        (&[&app.config("theirs", "")], "", "ConfigMap stuck/theirs"),
        (&[&typo(app.workload("a"))], "", "replica"),
        (&[&build::namespace("stuck-new"), &elsewhere], "", "replica"),
        (&[&build::config_map("stuck-nowhere", "lost", "")], "", "does not exist"),
        (&[&app.widget("undefined")], "", "Widget"),
        (&[&app.definition(), &with(app.widget("huge"), json!({"size": 2_000_000}))], "", "size"),
        (&[&app.config("mine", "")], "--depends-on=absent", "absent, which does not exist"),
    ];
    for (objects, flags, why) in cases {
        let plan = app.cod("plan", &format!("{flags} -f -")).stdin(list(objects)).run().await;
        assert!(
            plan.code == Some(2) && plan.stdout.contains(why) && plan.stdout.contains("It would be stuck"),
            "{plan:?}"
        );
        assert_says(
            &app.cod_apply(&format!("{flags} --dry-run"), objects).fails().await,
            &["stuck would be stuck", why],
        );
    }
    app.cod_apply("--dry-run", &[&app.definition(), &app.widget("small")]).ok().await;
    assert!(!app.exists(&app.itself()).await);
}
