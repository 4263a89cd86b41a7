//! Deleting data takes an explicit request, and that request deletes all of it.

use super::*;
use crate::deletion::keep;

/// A package with data of every sort, as it is in the cluster. An upgrade has already released some.
async fn install_with_data(app: &App, when_deleted: &str) -> Vec<Value> {
    let (home, owner, filled) =
        (build::namespace(&format!("{}-home", app.name)), app.widget("database"), app.config("filled", ""));
    let objects = [
        home,
        app.definition(),
        owner.clone(),
        app.login("a"),
        app.claim("declared"),
        app.database(when_deleted),
    ];
    let earlier = [filled.clone(), app.claim("earlier")];
    app.cod_apply("", &Vec::from_iter(objects.iter().chain(&earlier))).ok().await;
    app.patch(&filled, json!({"data": {"token": "a"}})).await;
    let claims = app.database_claims(usize::from(when_deleted == "Delete")).await;
    let users = [
        app.create_under(&owner, app.claim("owned")).await,
        app.apply(&build::config_map(&format!("{}-home", app.name), "users", "")).await,
    ];
    // The second claim now has no pod.
    let scaled_down = with(objects[5].clone(), json!({"spec": {"replicas": 1}}));
    app.upgrade(&Vec::from_iter(objects[..5].iter().chain([&scaled_down]))).await;
    [&objects[..], &earlier, &claims, &users].concat()
}

#[tokio::test]
async fn delete_data_leaves_nothing_and_names_the_data() {
    let check = async |name: &'static str, when_deleted| {
        let app = app(name).await;
        let all = install_with_data(&app, when_deleted).await;
        let told = app.cod("delete", "--delete-data").ok().await;
        app.assert_gone(&Vec::from_iter(&all)).await;
        let deleted = section(&told, "Deleted");
        for claim in ["declared", "earlier", "owned", "data-web-0", "data-web-1"] {
            assert!(deleted.contains(&&*format!("PersistentVolumeClaim {name}/{claim}")), "{told}");
        }
        assert!(!told.contains("Kept"), "{told}");
    };
    tokio::join!(check("given-up", "Retain"), check("given-up-too", "Delete"));
}

#[tokio::test]
async fn keep_false_on_a_deployment_does_the_same_for_kubectl() {
    let app = app("disposable").await;
    let all = install_with_data(&app, "Retain").await;
    app.kubectl(&format!("annotate cod disposable {}=false", keys::KEEP)).await;
    app.kubectl("delete cod disposable").await;
    for object in &all {
        app.until_gone(object).await;
    }
}

#[tokio::test]
async fn what_an_uninstall_has_kept_can_be_deleted_later_and_nothing_else_with_the_label() {
    let app = app("afterwards").await;
    let all = install_with_data(&app, "Delete").await;
    app.uninstall().await;
    let labelled = json!({"metadata": {"labels": {keys::OWNER_NAME: app.name}}});
    let olms = app.apply(&with(build::volume_claim("default", "afterwards"), labelled)).await;
    let mut copy = named(app.get(&app.config("filled", "")).await, "copy");
    copy["metadata"]["resourceVersion"].take();
    let copy = app.cluster.kubectl(&["create", "-o", "json", "-f", "-"]).stdin(copy.to_string()).json().await;

    let wrong =
        app.cluster.kubectl(&["cod", "delete", app.name, "--delete-data", "-n", "default"]).fails().await;
    assert_says(&wrong, &["belongs to the namespace afterwards"]);
    assert_says(&app.cod("delete", "").fails().await, &["there is no deployment"]);
    assert_says(
        &app.cod("delete", "--delete-data").ok().await,
        &["PersistentVolumeClaim afterwards/data-web-1"],
    );
    app.until_collected().await;
    app.assert_gone(&Vec::from_iter(&all)).await;
    app.assert_intact(&[&olms, &copy]).await;
    assert_says(&app.cod("delete", "--delete-data").fails().await, &["nothing that one has kept"]);
}

#[tokio::test]
async fn a_claim_that_is_annotated_to_be_kept_outlasts_delete_data_with_all_that_it_needs() {
    let app = app("insistent").await;
    let (definition, owner, login) = (app.definition(), app.widget("database"), app.login("a"));
    app.upgrade(&[&definition, &owner, &login, &app.database("Delete")]).await;
    let [kept, other] = app.database_claims(1).await;
    app.patch(&kept, annotated(keys::KEEP, "true")).await;
    let owned = app.create_under(&owner, keep(app.claim("owned"), "true")).await;
    let before = [app.get(&definition).await, app.get(&owner).await, app.get(&login).await, owned, kept];
    for _ in ["with the deployment", "without"] {
        let told = app.cod("delete", "--delete-data").ok().await;
        assert_says(
            &told,
            &["insistent/data-web-0: it is annotated to be kept", "insistent/owned would go with it"],
        );
        app.assert_kept(&before.each_ref()).await;
        app.assert_gone(&[&other]).await;
    }
}

#[tokio::test]
async fn a_kept_claim_that_another_deployment_has_come_to_use_is_not_deleted() {
    let app = app("reused").await;
    app.upgrade(&[&app.database("Retain")]).await;
    let claims = app.database_claims(0).await;
    app.uninstall().await;
    app.neighbour("reuser").cod_apply("", &[&app.database("Retain")]).ok().await;
    assert_says(&app.cod("delete", "--delete-data").ok().await, &["StatefulSet reused/web uses it"]);
    app.assert_kept(&claims.each_ref()).await;
}

#[tokio::test]
async fn a_deployment_that_never_made_its_stateful_set_leaves_the_claims_that_another_has_kept() {
    let app = app("forsaken").await;
    app.upgrade(&[&app.database("Retain")]).await;
    let claims = app.database_claims(0).await;
    app.uninstall().await;
    let latecomer = app.neighbour("latecomer");
    latecomer.cod_apply("--depends-on=absent --wait=false", &[&app.database("Retain")]).ok().await;
    latecomer.until_reason(1, "WaitingForDependencies", "absent").await;
    latecomer.cod("delete", "--delete-data").ok().await;
    app.assert_kept(&claims.each_ref()).await;
}

#[tokio::test]
async fn keep_false_on_an_object_gives_up_that_one_on_an_upgrade() {
    let app = app("one-by-one").await;
    let (definition, owner, declared) =
        (app.definition(), keep(app.widget("database"), "false"), app.claim("declared"));
    app.upgrade(&[&definition, &owner, &declared, &keep(app.database("Retain"), "false")]).await;
    let (claims, owned) = (app.database_claims(0).await, app.create_under(&owner, app.claim("owned")).await);
    let before = app.get(&declared).await;
    let plan = app.cod("plan", "-f -").stdin(list(&[&definition])).run().await.stdout;
    assert_says(&plan, &["delete   PersistentVolumeClaim one-by-one/data-web-0"]);
    app.upgrade(&[&definition]).await;
    app.until_gone(&owned).await;
    app.assert_gone(&claims.each_ref()).await;
    app.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_long_list_is_summed_up_but_names_the_data() {
    let app = app("summed-up").await;
    let objects = [app.configs(30, ""), vec![app.claim("data"), app.login("a")]].concat();
    app.upgrade(&Vec::from_iter(&objects)).await;
    let plan = app.cod("plan", "--allow=deletion -f -").stdin(list(&[&app.workload("a")])).run().await.stdout;
    assert_says(
        &plan,
        &["delete   30 objects of the kind ConfigMap", "delete   PersistentVolumeClaim summed-up/data"],
    );
    let told = app.cod("delete", "--delete-data").ok().await;
    let deleted = [
        "PersistentVolumeClaim summed-up/data",
        "Secret summed-up/login",
        "30 objects of the kind ConfigMap",
    ];
    assert_eq!(section(&told, "Deleted"), deleted);
}
