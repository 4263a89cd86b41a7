//! What one commits.

use super::*;
use crate::plugin::offline;

fn is_never_pruned(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
        && annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
}

#[tokio::test]
async fn the_output_of_render_is_all_that_a_cluster_needs() {
    let app = app("committed").await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}});
    let args = ["render", app.name, "-n", "committed-new", "--create-namespace", "-o", "json", "-f", "-"];
    let rendered = offline(&args).stdin(list(&[&secret])).json().await;
    let [namespace, packed, deployment] = items(&rendered["items"]) else { panic!("{rendered}") };
    assert_eq!(
        [&namespace["metadata"]["name"], &packed["metadata"]["namespace"]],
        ["committed-new", "objectset-data"]
    );
    assert!(is_never_pruned(namespace) && is_never_pruned(packed) && !is_never_pruned(deployment));
    app.until(&build::namespace("objectset-data"), "its annotations", is_never_pruned).await;
    app.cluster.apply(&rendered).await;
    app.until_ready().await;

    let declared = offline(&args).stdin(list(&[&build::namespace("committed-new")])).json().await;
    assert_eq!(items(&declared["items"]).len(), 1);
}

#[tokio::test]
async fn offline_a_flag_tells_the_scope_of_an_unknown_kind() {
    let object = |kind| json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "a"}});
    let render = |flags: &str| {
        let args = Vec::from_iter("render shop -n shop -o json -f -".split(' ').chain(flags.split(' ')));
        offline(&args).stdin(list(&[&object("Tenant"), &object("Widget"), &build::namespace("a")]))
    };
    let rendered = render("--cluster-scoped=Tenant.example.com --namespaced=widget.example.com").json().await;
    let phases = items(&rendered["items"][0]["spec"]["template"]["spec"]["phases"]);
    let objects = phases.iter().flat_map(|phase| items(&phase["objects"])).map(|entry| &entry["object"]);
    let homes = Value::from_iter(
        objects.map(|it| (it["kind"].as_str().unwrap(), it["metadata"]["namespace"].clone())),
    );
    assert_eq!(homes, json!({"Namespace": null, "Tenant": null, "Widget": "shop"}));
    for (flags, complaint) in [
        (
            "--namespaced=Widget.example.com",
            "add --cluster-scoped Tenant.example.com or --namespaced Tenant.example.com",
        ),
        ("--namespaced=Widget", "use KIND.GROUP"),
        ("--cluster-scoped=Widget.example.com --namespaced=Widget.example.com", "is not namespaced"),
    ] {
        assert_says(&render(flags).fails().await, &[complaint]);
    }
}
