//! The checks that come before any write.

use super::*;
use crate::{
    harness::{build, eventually, shared},
    rollout::app::with,
};

fn crd(group: &str, fields: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("gadgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Gadget", "plural": "gadgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn store_gadget(cluster: &Cluster, group: &str, fields: Value) {
    let gadget = json!({"apiVersion": format!("{group}/v1"), "kind": "Gadget", "metadata": {"name": "mine"}});
    let (path, gadget) =
        (format!("/apis/{group}/v1/namespaces/default/gadgets?fieldValidation=Strict"), with(gadget, fields));
    eventually("the schema to take effect", async || {
        cluster.http().post(&path, &gadget).send().await.code == 201
    })
    .await;
}

/// Runs a command that must fail, and shows that it wrote neither the deployment nor a Secret.
async fn refused(cluster: &Cluster, name: &str, command: Command) -> String {
    let state = async || {
        (deployment(cluster, name).await.unwrap()["spec"].take(), packed_secrets(cluster, name).await)
    };
    let before = state().await;
    let error = command.fails().await;
    assert_eq!(state().await, before);
    error
}

#[tokio::test]
async fn a_crd_change_is_refused_only_for_what_it_does_to_a_stored_object() {
    let (cluster, group) = (shared().await, "strand.example.com");
    let (text, number) = (json!({"type": "string"}), |most| json!({"type": "integer", "maximum": most}));
    let colours = |colours| json!({"type": "string", "enum": colours});
    let wide = crd(
        group,
        json!({"gone": text, "id": text, "size": number(10), "colour": colours(["red", "blue"].as_slice())}),
    );
    let mut narrow = crd(group, json!({"id": number(9), "size": number(5), "colour": colours(&["red"])}));
    narrow["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["size"]);
    let mut moved = wide.clone();
    moved["spec"]["scope"] = "Cluster".into();
    moved["spec"]["versions"][0]["name"] = "v2".into();
    let apply = |flags, crd| with_objects(cluster, &format!("apply strand --pack=all{flags}"), &[crd]);

    for harmless in [&wide, &narrow, &wide] {
        apply("", harmless.clone()).ok().await;
    }
    store_gadget(cluster, group, json!({"gone": "a", "id": "b", "size": 7, "colour": "blue"})).await;
    let error = refused(cluster, "strand", apply(" --allow=move", narrow.clone())).await;
    assert_says(
        &error,
        &["in the stored Gadget default/mine", ".gone is removed", ".id is not of the new type"],
    );
    assert_says(&error, &[".size fails the new maximum", ".colour fails the new enum", "--allow=crd-change"]);
    assert_says(&refused(cluster, "strand", plugin(cluster, "undo strand")).await, &[".gone is removed"]);
    assert_says(&refused(cluster, "strand", apply("", moved)).await, &["the scope changes"]);
    apply(" --allow=crd-change", narrow).ok().await;
}

#[tokio::test]
async fn dropping_what_holds_data_deletes_it_only_with_that_very_consent() {
    let cluster = shared().await;
    let config = [build::config_map("default", "plugin-dropping", "1")];
    let mut kept = build::volume_claim("default", "plugin-kept");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let holders = [
        build::namespace("plugin-dropped"),
        crd("drop.example.com", json!({})),
        build::volume_claim("default", "plugin-dropped"),
        kept,
    ];
    with_objects(cluster, "apply dropping", &config).ok().await;
    with_objects(cluster, "apply dropping", &[&config[..], &holders].concat()).ok().await;

    store_gadget(cluster, "drop.example.com", json!({})).await;
    let told = with_objects(cluster, "apply dropping --force", &config).ok().await;
    assert_says(
        &told,
        &[
            "PersistentVolumeClaim default/plugin-dropped: it may hold data",
            "gadgets.drop.example.com: it is in use",
        ],
    );

    let recreated = [&config[..], &holders].concat();
    with_objects(cluster, "apply dropping", &recreated).ok().await;
    let dropped = with_objects(
        cluster,
        "apply dropping --allow=deletion",
        &[build::config_map("default", "plugin-dropping", "2")],
    )
    .run()
    .await;
    assert_says(&dropped.stderr, &["Namespace plugin-dropped is given up, and with it everything in it"]);
    assert!(dropped.code == Some(0) && !dropped.stderr.contains("plugin-kept"), "{dropped:?}");
    cluster
        .wait_until_gone("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.drop.example.com")
        .await;
    let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
    cluster.wait_until_gone(&format!("{claims}/plugin-dropped")).await;
    assert!(
        cluster.get(&format!("{claims}/plugin-kept")).await.unwrap()["metadata"]["deletionTimestamp"]
            .is_null()
    );
}

#[tokio::test]
async fn an_upgrade_that_moves_objects_to_another_namespace_is_refused() {
    let cluster = shared().await;
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plugin-moving"}});
    let objects =
        [build::namespace("plugin-moving"), config, build::config_map("default", "plugin-staying", "")];
    with_objects(cluster, "apply moving -n plugin-moving", &objects).ok().await;
    let error = refused(cluster, "moving", with_objects(cluster, "apply moving -n default", &objects)).await;
    assert_says(&error, &["such as ConfigMap plugin-moving/plugin-moving in default; check -n"]);
}
