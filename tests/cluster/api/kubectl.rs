//! Plain kubectl, through the APIService, with no CRD of either kind in the cluster.

use serde_json::{Value, json};

use super::{greeting, text_of};
use crate::harness::{Cluster, build, shared};

async fn get(cluster: &Cluster, name: &str) -> Value {
    cluster.kubectl(&["get", "cod", name, "-o", "json", "--show-managed-fields"]).json().await
}

fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"].as_array().unwrap().iter();
    let owns_spec = entries.filter(|entry| entry["fieldsV1"]["f:spec"]["f:template"].is_object());
    owns_spec.map(|entry| entry["manager"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_kinds_are_discovered_and_explained() {
    let cluster = shared().await;
    let service =
        cluster.kubectl(&["get", "apiservice", "v1.olm.operatorframework.io", "-o", "json"]).json().await;
    assert!(service["spec"]["caBundle"].is_string() && service["spec"]["insecureSkipTLSVerify"].is_null());
    assert!(!cluster.kubectl(&["get", "crd", "-o", "name"]).ok().await.contains("clusterobject"));

    let listed =
        cluster.kubectl(&["api-resources", "--api-group", &cluster.api_group, "--no-headers"]).ok().await;
    let rows: Vec<_> =
        listed.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        [
            "clusterobjectdeployments cod olm.operatorframework.io/v1 false ClusterObjectDeployment",
            "clusterobjectsets cos olm.operatorframework.io/v1 false ClusterObjectSet",
        ]
    );
    for output in ["plaintext", "plaintext-openapiv2"] {
        let explained = cluster.kubectl(&["explain", "cos.spec.phases", "--output", output]).ok().await;
        assert!(explained.contains("-required-") && !explained.contains("<no description>"), "{explained}");
    }
}

#[tokio::test]
async fn a_deployment_is_applied_watched_shown_patched_and_deleted() {
    let cluster = shared().await;
    let mut deployment = greeting("verbs", "one");
    deployment["metadata"]["labels"] = json!({"story": "verbs"});
    let apply = || cluster.kubectl(&["apply", "-f", "-"]).stdin(deployment.to_string()).ok();
    assert!(apply().await.ends_with("/verbs created\n"));
    assert!(apply().await.ends_with("/verbs unchanged\n"));
    cluster.kubectl(&["wait", "cod/verbs", "--for=condition=Ready", "--timeout=90s"]).ok().await;

    let table = async |args: &[&str]| {
        let table = cluster.kubectl(args).ok().await;
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let rows = table(&["get", "cod", "-l", "story=verbs"]).await;
    assert_eq!((&*rows[0], rows.len()), ("NAME READY AVAILABLE PROGRESSING REASON REVISION AGE", 2));
    assert!(rows[1].starts_with("verbs True True False NewClusterObjectSetProgressed 1 "), "{rows:?}");
    let rows = table(&["get", "cos", "--field-selector=spec.group=verbs"]).await;
    assert_eq!(rows[0], "NAME GROUP REVISION STATE READY REASON HEALTHY AGE");
    assert!(rows[1].starts_with("verbs-1 verbs 1 Active True AllObjectsReady 1/1 "), "{rows:?}");
    assert!(cluster.kubectl(&["get", "cod/verbs", "-o", "yaml"]).ok().await.contains("  text: one\n"));
    assert!(cluster.kubectl(&["describe", "cod/verbs"]).ok().await.contains("RevisionReady"));

    let mut watch =
        cluster.kubectl(&["get", "cod/verbs", "-w", "--output-watch-events", "--show-labels"]).spawn();
    watch.read_until("ADDED").await;
    let label = r#"[{"op": "add", "path": "/metadata/labels/patched", "value": "yes"}]"#;
    cluster.kubectl(&["patch", "cod/verbs", "--type=json", "-p", label]).ok().await;
    watch.read_until("patched=yes").await;
    let limit = r#"{"spec": {"revisionHistoryLimit": 2}}"#;
    cluster.kubectl(&["patch", "cod/verbs", "--type=merge", "-p", limit]).ok().await;
    assert_eq!(get(cluster, "verbs").await["spec"]["revisionHistoryLimit"], 2);

    cluster.kubectl(&["delete", "cod/verbs"]).ok().await;
    watch.read_until("DELETED").await;
    assert!(cluster.kubectl(&["get", "cod/verbs"]).fails().await.contains("NotFound"));
}

#[tokio::test]
async fn the_server_refuses_a_misspelt_field_with_its_path() {
    let cluster = shared().await;
    let mut deployment = greeting("misspelt", "one");
    deployment["spec"]["template"]["spec"]["phases"][0]["colisionProtection"] = "None".into();
    for side in ["--server-side=false", "--server-side=true"] {
        let error = cluster.kubectl(&["apply", side, "-f", "-"]).stdin(deployment.to_string()).fails().await;
        assert!(error.contains("Error from server"), "{error}");
        assert!(
            error.contains(r#"unknown field "spec.template.spec.phases[0].colisionProtection""#),
            "{error}"
        );
    }
    assert_eq!(cluster.get(&cluster.path("clusterobjectdeployments/misspelt")).await, None);
}

#[tokio::test]
async fn server_side_apply_inherits_from_client_side_and_reports_conflicts() {
    let cluster = shared().await;
    let apply = |text: &str, flags: &[&str]| {
        let args = [&["apply", "--server-side", "-f", "-"], flags].concat();
        cluster.kubectl(&args).stdin(greeting("managed", text).to_string())
    };
    cluster.apply(&greeting("managed", "client")).await;
    assert_eq!(managers(&get(cluster, "managed").await), ["kubectl-client-side-apply"]);
    apply("server", &[]).ok().await;
    assert_eq!(managers(&get(cluster, "managed").await), ["kubectl"]);

    let conflict = apply("rival", &["--field-manager=rival"]).fails().await;
    assert!(
        conflict.contains(r#"conflict with "kubectl": .spec.template.spec.phases[name="only"].objects"#),
        "{conflict}"
    );
    assert_eq!(text_of(&get(cluster, "managed").await), "server");
    apply("rival", &["--field-manager=rival", "--force-conflicts"]).ok().await;
    assert_eq!(text_of(&get(cluster, "managed").await), "rival");
}

#[tokio::test]
async fn diff_dry_run_replace_and_edit() {
    let cluster = shared().await;
    let with = |args: &[&str], text| {
        cluster.kubectl(&[args, &["-f", "-"]].concat()).stdin(greeting("edited", text).to_string())
    };
    with(&["create", "--dry-run=server"], "one").ok().await;
    with(&["create", "--save-config"], "one").ok().await;
    cluster.wait_until_ready("edited").await;
    assert_eq!(with(&["diff"], "one").ok().await, "");
    for side in ["--server-side=false", "--server-side=true"] {
        let diff = with(&["diff", side], "two").run().await;
        assert!(diff.code == Some(1) && diff.stdout.contains("+              text: two"), "{diff:?}");
    }
    with(&["apply", "--dry-run=server"], "two").ok().await;
    assert_eq!(text_of(&get(cluster, "edited").await), "one");

    with(&["replace"], "two").ok().await;
    cluster.wait_until_ready("edited").await;
    cluster.kubectl(&["edit", "cod/edited"]).env("KUBE_EDITOR", "sed -i.bak s/two/three/").ok().await;
    assert_eq!(text_of(&get(cluster, "edited").await), "three");
}

#[tokio::test]
async fn status_is_a_subresource_and_completion_cannot_be_undone() {
    let cluster = shared().await;
    let phases = ["a", "b"].map(|name| build::phase(name, []));
    cluster.apply(&build::set("subresource", 1, phases)).await;
    cluster.kubectl(&["wait", "cos/subresource-1", "--for=condition=Ready", "--timeout=90s"]).ok().await;
    let completed =
        ["get", "cos/subresource-1", "--subresource=status", "-o", "jsonpath={.status.completedAt}"];
    assert!(cluster.kubectl(&completed).ok().await.ends_with('Z'));

    let patch =
        |flag, patch| cluster.kubectl(&["patch", "cos/subresource-1", "--type=json", flag, "-p", patch]);
    let count = r#"[{"op": "add", "path": "/status/totalObjects", "value": 7}]"#;
    assert!(patch("--subresource=status", count).ok().await.ends_with("patched\n"));
    let clear = r#"[{"op": "remove", "path": "/status/completedAt"}]"#;
    assert!(patch("--subresource=status", clear).fails().await.contains("is invalid: status.completedAt"));
    let reorder = r#"[{"op": "move", "from": "/spec/phases/1", "path": "/spec/phases/0"}]"#;
    assert!(patch("--subresource=", reorder).fails().await.contains("is invalid: spec.phases"));
}

#[tokio::test]
async fn a_generated_name_is_a_deployments_own() {
    let cluster = shared().await;
    let mut deployment = build::deployment("", [build::phase("empty", [])]);
    deployment["metadata"] = json!({"generateName": "generated-"});
    let create = || cluster.kubectl(&["create", "-f", "-", "-o", "name"]).stdin(deployment.to_string()).ok();
    let (first, second) = (create().await, create().await);
    assert!(first.contains("/generated-") && first != second, "{first} {second}");
}
