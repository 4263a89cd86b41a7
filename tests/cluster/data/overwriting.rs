//! Nothing is overwritten in silence.

use super::*;

/// The app's definition, with these fields and no others.
fn definition_with(app: &App, fields: &[&str]) -> Value {
    let mut definition = app.definition();
    let properties = Value::from_iter(fields.iter().map(|field| (*field, json!({"type": "string"}))));
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": properties});
    definition
}

#[tokio::test]
async fn a_definition_that_would_drop_a_stored_field_waits_for_consent() {
    let app = app("pruning").await;
    let own = with(app.widget("own"), json!({"size": "s"}));
    app.roll_out(&[&[&definition_with(&app, &["colour", "size", "unused"])], &[&own]]).await;
    let users = app.apply(&with(app.widget("users"), json!({"colour": "red"}))).await;
    app.roll_out(&[&[&definition_with(&app, &["colour"])], &[&app.widget("own")]]).await;

    let harmful = definition_with(&app, &["other"]);
    app.apply(&app.deployment(&[&[&harmful], &[&app.widget("own")]])).await;
    app.until_reason(3, "PreconditionsNotMet", "in Widget pruning/users, .colour is removed").await;
    assert_eq!(app.get(&users).await["colour"], "red");
    let allowed = with(harmful, annotated(keys::ALLOW, "crd-change"));
    app.upgrade(&[&allowed, &app.widget("own")]).await;
}

#[tokio::test]
async fn keys_that_users_added_stay_when_an_object_passes_to_another_deployment() {
    let app = app("passed-on").await;
    let (config, heir) = (app.config("config", "a"), app.neighbour("passed-on-heir"));
    app.roll_out(&[&[&config]]).await;
    let added = with(app.config("config", "a"), json!({"data": {"added": "by hand"}}));
    app.cluster.kubectl(&["apply", "-f", "-"]).stdin(added.to_string()).ok().await;
    heir.apply(&heir.deployment(&[&[&config]])).await;
    heir.until_reason(1, "ObjectCollision", "").await;
    app.uninstall().await;
    heir.until_ready().await;
    assert_eq!(app.get(&config).await["data"], added["data"]);
}

#[tokio::test]
async fn a_safety_check_goes_by_the_inventory_of_lost_secrets_or_else_stops() {
    let (app, _lease) = App::alone("blind").await;
    let elsewhere = build::config_map("default", "config", "");
    app.cod_apply("--pack=all", &[&app.config("config", "")]).ok().await;
    app.cluster.restart_server(false).await;
    app.kubectl(&format!("delete secrets -n objectset-data -l {}=blind", keys::OWNER_NAME)).await;
    let apply = async || app.cod_apply("--wait=false", &[&elsewhere]).fails().await;
    assert_says(&apply().await, &["such as ConfigMap blind/config in default"]);
    app.patch(&app.revision(1), json!({"metadata": {"annotations": {keys::INVENTORY: null}}})).await;
    assert_says(&apply().await, &["cannot tell whether objects would move", "is missing", "--allow=move"]);
}
