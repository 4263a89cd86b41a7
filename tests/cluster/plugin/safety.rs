//! The checks that come before any write.

use super::*;
use crate::harness::{build, shared};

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
async fn a_crd_change_that_can_strand_objects_is_refused_with_every_finding() {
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

    apply("", wide).ok().await;
    let error = refused(cluster, "strand", apply("", narrow.clone())).await;
    assert_says(
        &error,
        &["stored Gadget objects", ".gone is removed", ".id changes type", ".size is newly required"],
    );
    assert_says(&error, &[".size narrows maximum from 10 to 5", ".colour narrows enum", "--force"]);
    let error = refused(cluster, "strand", apply("", moved)).await;
    assert_says(&error, &["the scope changes", "the stored version v1 is dropped"]);

    apply(" --force", narrow).ok().await;
    assert_says(&refused(cluster, "strand", plugin(cluster, "undo strand")).await, &[".id changes type"]);
}

#[tokio::test]
async fn dropping_what_holds_data_is_refused_unless_it_is_kept_or_forced() {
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

    for command in
        [with_objects(cluster, "apply dropping --pack=all", &config), plugin(cluster, "undo dropping")]
    {
        let error = refused(cluster, "dropping", command).await;
        assert_says(&error, &["Namespace plugin-dropped would be deleted, and with it everything in it"]);
        assert_says(
            &error,
            &["gadgets.drop.example.com would be deleted", "PersistentVolumeClaim default/plugin-dropped"],
        );
        assert!(!error.contains("plugin-kept"), "{error}");
    }
    plugin(cluster, "undo dropping --force").ok().await;
    let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
    cluster.wait_until_gone(&format!("{claims}/plugin-dropped")).await;
    assert!(
        cluster.get(&format!("{claims}/plugin-kept")).await.unwrap()["metadata"]["deletionTimestamp"]
            .is_null()
    );
}

#[tokio::test]
async fn an_upgrade_that_forgets_its_namespace_is_refused() {
    let cluster = shared().await;
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plugin-moving"}});
    let objects = [build::namespace("plugin-moving"), config];
    with_objects(cluster, "apply moving -n plugin-moving", &objects).ok().await;
    let error = refused(cluster, "moving", with_objects(cluster, "apply moving", &objects)).await;
    assert_says(&error, &["such as ConfigMap plugin-moving/plugin-moving in default; check -n"]);
}
