//! The commands and flags of everyday use.

use std::os::unix::fs::symlink;

use super::*;
use crate::{
    harness::{build, eventually},
    rollout::app::{App, items, with},
    upgrades::{app, hook, list, named},
};

#[tokio::test]
async fn delete_keeps_what_is_in_use_unless_told_otherwise() {
    let app = app("removed-daily").await;
    let (claim, config) = (build::volume_claim(app.name, "data"), app.config("config", ""));
    let objects = [&claim, &config, &app.definition(), &build::namespace("removed-empty")];
    app.upgrade(&objects).await;
    let stored = [app.get(&claim).await, app.apply(&app.widget("mine")).await];

    let told = app.cod("delete", "").ok().await;
    assert_says(
        &told,
        &["removed-daily deleted", "PersistentVolumeClaim removed-daily/data", "widgets.removed-daily.test"],
    );
    app.assert_intact(&stored.each_ref()).await;
    assert!(!app.exists(&config).await && !app.exists(objects[3]).await && app.revisions().await.is_empty());

    app.upgrade(&objects[..3]).await;
    assert!(!app.cod("delete", "--delete-data").ok().await.contains("Kept"));
    assert!(!app.exists(&claim).await && !app.exists(&app.definition()).await);
    assert_says(&app.cod("delete", "").fails().await, &["there is no deployment"]);
}

#[tokio::test]
async fn manifests_prints_what_apply_takes_and_list_names_the_version() {
    let app = app("printed").await;
    let labelled = |version| {
        with(
            app.config("config", version),
            json!({"metadata": {"labels": {"app.kubernetes.io/version": version}}}),
        )
    };
    let hooks = [
        hook(named(app.job(), "around"), "pre-upgrade,post-upgrade"),
        hook(named(app.job(), "last"), "pre-delete"),
    ];
    for version in ["1.0", "2.0"] {
        app.upgrade(&[&labelled(version), &secret(app.name, version), &hooks[0], &hooks[1]]).await;
    }
    assert_says(&app.cod("manifests", "--revision=1").ok().await, &[r#"password: "1.0""#]);
    assert_says(&app.cod("manifests", "--revision=7").fails().await, &["has no revision 7"]);
    let printed = plugin(app.cluster, "manifests cod/printed").ok().await;
    assert_says(&app.cod("apply", "-f -").stdin(printed).ok().await, &["printed unchanged"]);

    let all = plugin(app.cluster, "list -o json").json().await;
    let expected = json!({"name": "printed", "namespace": "printed", "revision": 2, "version": "2.0", "state": "Ready", "paused": false, "drifted": false, "reason": null, "cause": null});
    assert!(items(&all).contains(&expected), "{all}");
    let status = plugin(
        app.cluster,
        "status clusterobjectdeployment.olm.operatorframework.io/printed --exit-code -o json",
    )
    .json()
    .await;
    assert_eq!((&status["installedRevision"], &status["phases"][0]["status"]), (&json!(2), &json!("Ready")));
    assert_eq!(plugin(app.cluster, "status absent --exit-code").run().await.code, Some(2));
}

#[tokio::test]
async fn a_kustomization_goes_into_a_namespace_that_is_created_and_stays() {
    let app = app("kustomized").await;
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}});
    app.cluster.dir.write("overlay/config.json", list(&[&config]));
    let folder =
        app.cluster.dir.write("overlay/kustomization.yaml", "{resources: [config.json], namePrefix: my-}");
    let flags = format!(
        "kustomized -n brand-new --create-namespace -k {}",
        folder.trim_end_matches("kustomization.yaml")
    );
    let kubectl = objectset_sandbox::Program::Kubectl.locate().unwrap();
    let path = std::env::join_paths([kubectl.parent().unwrap()]).unwrap();
    let run = |command: &str| {
        offline(&Vec::from_iter(format!("{command} {flags}").split(' ')))
            .kubeconfig(&app.cluster.kubeconfig)
            .env("PATH", &path)
    };
    run("apply --dry-run").ok().await;
    assert!(!app.exists(&build::namespace("brand-new")).await);
    run("apply").ok().await;
    assert!(app.exists(&build::config_map("brand-new", "my-config", "")).await);
    plugin(app.cluster, "delete kustomized --delete-data").ok().await;
    assert_eq!(app.get(&build::namespace("brand-new")).await["status"]["phase"], "Active");

    app.cluster.dir.write("overlay/kustomization.yaml", "{resources: [absent.json]}");
    assert_says(&run("apply").fails().await, &["cannot build the kustomization", "absent.json"]);
}

#[tokio::test]
async fn kubectl_completes_commands_flags_and_names() {
    let app: App = app("completed").await;
    app.upgrade(&[&app.config("config", "")]).await;
    let folder = app.cluster.dir.join("completion");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["kubectl-cod", "kubectl_complete-cod"] {
        symlink(env!("CARGO_BIN_EXE_kubectl-cod"), folder.join(name)).unwrap();
    }
    for (words, expected) in [
        ("sta", "status\t"),
        ("status compl", "completed\n"),
        ("apply web --on-f", "--on-failure\t"),
        ("status completed -o j", "json\n"),
    ] {
        let args = Vec::from_iter(["__complete", "cod"].into_iter().chain(words.split(' ')));
        let complete = async || {
            Some(app.cluster.kubectl(&args).env("PATH", &folder).ok().await)
                .filter(|it| it.lines().count() > 1)
        };
        let offered = eventually(words, complete).await;
        assert!(offered.starts_with(expected) && offered.ends_with("\n:4\n"), "{offered}");
    }
}
