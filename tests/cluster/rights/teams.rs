//! What a team does with its own packages.

use super::*;
use crate::data::section;
use crate::{
    rollout::app::held,
    upgrades::{failing, hook, named, unending},
};

async fn lifecycle(name: &'static str) {
    let team = Team::new(name).await;
    Command::shell(&team.kubeconfig, &documented("A member of the team", name)).ok().await;

    let release = |text: &str| {
        let secret = team.secret("password", json!({"stringData": {"text": text}}));
        [team.config("settings", text), secret, team.workload(text), build::volume_claim(name, "data")]
    };
    let (first, second, check) = (release("a"), release("b"), hook(team.job(), "pre-upgrade,pre-delete"));
    let first = [&first[0], &first[1], &first[2], &first[3], &team.config("dropped", "a"), &check];
    let second = [&second[0], &second[1], &second[2], &second[3], &check];
    let installed = team.cod_with("apply", "", &first).run().await;
    let is_about_the_hook = |line: &str| line.contains("as a pre-delete hook");
    assert!(installed.code == Some(0) && installed.stderr.lines().all(is_about_the_hook), "{installed:?}");
    let plan = team.cod_with("plan", "", &second).run().await;
    assert_says(&plan.stdout, &["update   Deployment", "delete   ConfigMap"]);
    assert!(plan.code == Some(1) && !plan.stdout.contains("not checked"), "{plan:?}");
    team.cod_with("apply", "--min-ready=1s", &second).ok().await;
    team.until_gone(first[4]).await;

    let broken = failing(named(team.job(), "broken"));
    let error = team.cod_with("apply", "--on-failure=rollback", &[second[3], &broken]).fails().await;
    assert_says(&error, &["has been rolled back"]);
    team.cod("undo", "--to-revision=1").ok().await;
    assert_eq!(team.text(first[0]).await, "a");

    // Telling what stays, and deleting that, need no more than the team's namespace.
    let database = named(team.stateful_set("a"), "db");
    let told = team.cod_with("apply", "", &[first[0], first[1], first[2], &database]).ok().await;
    assert_eq!(section(&told, "Kept"), [format!("PersistentVolumeClaim {name}/data")]);
    let told = team.cod("delete", "").ok().await;
    let kept = ["PersistentVolumeClaim {}/data", "PersistentVolumeClaim {}/data-db-0", "Secret {}/password"];
    assert_eq!(section(&told, "Kept"), kept.map(|object| object.replace("{}", name)));
    for object in [first[0], first[2], first[4], &database] {
        assert!(!team.exists(object).await, "{object}");
    }

    let account = format!("system:serviceaccount:{name}:installer");
    let resources = ["configmaps", "deployments", "jobs", "persistentvolumeclaims", "statefulsets"];
    assert_eq!(Vec::from_iter(writers(team.cluster, name, &resources)), [account.as_str()]);
    // The plugin makes the packed Secrets.
    assert_eq!(
        Vec::from_iter(writers(team.cluster, name, &["secrets"])),
        [format!("member-of-{name}"), account]
    );

    team.cod("delete", "--delete-data").ok().await;
    let secrets = format!("/api/v1/namespaces/{name}/secrets");
    team.cluster.wait_for(&secrets, "no Secret", |list| items(&list["items"]).is_empty()).await;
    assert!(!team.exists(first[3]).await);
}

#[tokio::test]
async fn two_teams_install_upgrade_roll_back_and_remove_as_their_accounts() {
    tokio::join!(lifecycle("apples"), lifecycle("pears"));
}

#[tokio::test]
async fn revoked_rights_make_a_rollout_and_a_teardown_wait_until_they_are_back() {
    let team = Team::new("revoked").await;
    let (gate, late) = (team.gate("gate"), held(team.secret("late", json!({}))));
    team.try_apply(&team.own(team.deployment(&[&[&gate], &[&late]]))).ok().await;
    team.until_reason(1, "ObjectsNotReady", "gate").await;

    team.set_rights(false).await;
    team.open(&gate).await;
    let lacking = "create, delete, get, patch on secrets named late in the namespace revoked";
    team.until_progress("RevisionPreconditionsNotMet", lacking).await;
    assert!(!team.exists(&late).await);
    team.set_rights(true).await;
    team.until_ready().await;

    team.set_rights(false).await;
    team.cod("delete", "--delete-data --wait=false").ok().await;
    team.until_reason(1, "Archiving", "delete, get on configmaps named gate").await;
    // A search for kept objects may still end, and then it is worked out anew what will be deleted.
    let names_all = async || team.cod("status", "").ok().await.contains("delete, get on secrets named late");
    eventually("the missing rights in the plugin's status", names_all).await;
    assert!(team.get(&late).await["metadata"]["deletionTimestamp"].is_null());
    team.set_rights(true).await;
    team.until_reason(1, "Archiving", "example.com/hold").await;
    team.lift_finalizers(&late).await;
    team.until_gone(&team.itself()).await;
    assert!(!team.exists(&gate).await);
}

#[tokio::test]
async fn an_uninstall_deletes_nothing_while_a_secret_that_may_hold_a_hook_cannot_be_read() {
    let sandbox = Private(Box::leak(start_strict().await.into()));
    let team = Team::on(sandbox.0, "forgotten").await;
    let (config, farewell) = (team.config("a", "a"), hook(unending(team.job()), "pre-delete"));
    let farewell = with(farewell, annotated(keys::HOOK, "true"));
    let data = json!({"immutable": true, "stringData": {"key": farewell.to_string()}});
    team.apply(&team.secret("packed", data)).await;
    let reference = json!({"ref": {"namespace": team.name, "name": "packed", "key": "key"}});
    team.try_apply(&team.own(team.deployment(&[&[&config], &[&reference]]))).ok().await;
    team.until_ready().await;

    // The account could still delete the ConfigMap, and a new leader has never read the Secret.
    let rest = "kubectl create role rest -n forgotten --verb='*' --resource=configmaps
        kubectl create rolebinding rest -n forgotten --role=rest --serviceaccount=forgotten:installer";
    Command::shell(&team.cluster.kubeconfig, rest).ok().await;
    team.set_rights(false).await;
    team.cluster.restart_server(true).await;
    team.delete(&team.itself()).await;
    team.until_reason(1, "Archiving", "may hold a pre-delete hook").await;
    team.set_rights(true).await;
    team.until_reason(1, "Archiving", "The pre-delete hooks have not finished").await;
    assert!(team.exists(&config).await);
}

#[tokio::test]
async fn a_deployment_can_be_deleted_after_its_namespace_and_account() {
    let team = Team::new("evicted").await;
    team.cod_with("apply", "", &[&team.config("a", "a"), &team.secret("b", json!({}))]).ok().await;
    team.delete(&build::namespace(team.name)).await;
    team.until_gone(&build::namespace(team.name)).await;
    team.uninstall().await;
}

#[tokio::test]
async fn an_administrator_gives_a_deployment_an_account_and_cannot_drop_it_by_mistake() {
    let team = Team::new("handed").await;
    let config = team.config("a", "a");
    team.app.cod_apply("", &[&config]).ok().await;
    let before = team.get(&config).await;
    let (flags, broken) = ("--service-account=handed/installer --on-failure=rollback", failing(team.job()));
    assert_says(&team.app.cod_apply(flags, &[&config, &broken]).fails().await, &["has been rolled back"]);
    assert_eq!(team.get(&team.revision(3)).await["spec"]["serviceAccount"]["name"], "installer");
    team.app.cod_apply("--service-account=handed/installer --history-limit=0", &[&config]).ok().await;
    team.until_revisions(&[4]).await;
    team.cod_with("apply", "", &[&team.config("a", "b")]).ok().await;

    let error = team.app.cod_apply("--service-account=", &[&config]).fails().await;
    assert_says(&error, &["no longer as handed/installer", "--allow=service-account"]);
    assert_says(
        &team.cod("apply", "--reset-settings --force -f -").stdin(list(&[&config])).fails().await,
        &["cannot escalate"],
    );
    team.app.cod_apply("--service-account= --allow=service-account", &[&config]).ok().await;
    team.until_revisions(&[6]).await;
    team.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_check_that_needs_more_than_the_namespace_says_that_it_was_skipped() {
    let team = Team::new("skipping").await;
    let objects = [&team.definition(), &team.widget("a")];
    let roles = team.cod_with("rights", "", &objects).ok().await;
    team.cluster.kubectl(&["apply", "-f", "-"]).stdin(roles).ok().await;
    let installed = team.cod_with("apply", "", &objects).run().await;
    assert_eq!(installed.code, Some(0), "{installed:?}");
    assert_says(&installed.stderr, &["skipped the check of CustomResourceDefinition widgets.skipping.test"]);

    // The definition is in use by an object that the account may not see.
    let other = with(team.widget("confidential"), json!({"metadata": {"namespace": "default"}}));
    team.apply(&with(other.clone(), json!({"colour": "red"}))).await;
    let mut strict = team.definition();
    strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object"});
    team.cod_with("apply", "--wait=false", &[&strict, objects[1]]).ok().await;
    let waiting = team.until_reason(2, "PreconditionsNotMet", "stored objects would lose data").await;
    assert!(!waiting.to_string().contains("confidential"));
    let upgraded = team.cod_with("apply", "", &[&team.config("a", "a")]).run().await;
    assert_says(&upgraded.stderr, &["cannot tell what becomes of each CustomResourceDefinition"]);
    let archived = team.until_reason(1, "Archived", "it is in use by another object").await;
    assert!(!archived.to_string().contains("confidential") && team.exists(&other).await);
}
