//! Plain manifests: packing, probes, diffs and pauses.

use super::*;
use crate::{
    admission::configure,
    harness::{build, eventually, shared},
};

#[tokio::test]
async fn packed_secrets_go_with_their_last_revision_and_not_before() {
    let cluster = shared().await;
    let apply = async |password, text| {
        let objects = [
            build::namespace("plugin-packed"),
            secret("plugin-packed", password),
            build::config_map("plugin-packed", "a", text),
        ];
        with_objects(cluster, "apply packed --history-limit=1", &objects).ok().await
    };
    apply("marker-one", "1").await;
    let first = packed_secrets(cluster, "packed").await;
    assert_eq!(first.len(), 1);
    assert!(!deployment(cluster, "packed").await.unwrap().to_string().contains("marker"));

    // Revisions 1 and 2 share the Secret, and revision 2 is still in the history.
    apply("marker-one", "2").await;
    apply("marker-two", "3").await;
    cluster.wait_until_gone(&cluster.path("clusterobjectsets/packed-1")).await;
    let path = format!("/api/v1/namespaces/objectset-data/{}", first[0].replace("secret/", "secrets/"));
    cluster
        .wait_for(&path, "revision 2 as the last owner", |secret| {
            let owners = secret["metadata"]["ownerReferences"].as_array();
            owners.is_some_and(|owners| owners.len() == 1 && owners[0]["name"] == "packed-2")
        })
        .await;

    apply("marker-two", "4").await;
    cluster.wait_until_gone(&path).await;
    assert_eq!(packed_secrets(cluster, "packed").await.len(), 1);
    cluster.kubectl(&["delete", "cod", "packed"]).ok().await;
    eventually("the last Secret to go", async || packed_secrets(cluster, "packed").await.is_empty()).await;
}

#[tokio::test]
async fn diff_and_dry_run_show_changes_and_write_nothing() {
    let cluster = shared().await;
    let objects = |password| [build::namespace("plugin-diff"), secret("plugin-diff", password)];
    let dry_run = with_objects(cluster, "apply compared --dry-run", &objects("marker-one")).ok().await;
    assert_says(&dry_run, &["compared created", "(dry run)"]);
    assert_eq!(
        (deployment(cluster, "compared").await, packed_secrets(cluster, "compared").await),
        (None, vec![])
    );

    with_objects(cluster, "apply compared", &objects("marker-one")).ok().await;
    assert_eq!(with_objects(cluster, "diff compared", &objects("marker-one")).ok().await, "");
    let changed = with_objects(cluster, "diff compared", &objects("marker-two")).run().await;
    assert_eq!(changed.code, Some(1));
    assert_says(&changed.stdout, &["changed Secret plugin-diff/login", "*** (after)"]);
    assert!(!changed.stdout.contains("marker"));
}

#[tokio::test]
async fn default_probes_wait_for_every_workload_and_for_no_volume_claim() {
    let cluster = shared().await;
    let objects = |job_finishes| {
        let of_kind = |kind: &str, ready| {
            let mut workload = build::workload("plugin-probes", &kind.to_lowercase(), "a", ready);
            workload["kind"] = kind.into();
            workload
        };
        let (mut idle, mut job) = (of_kind("Deployment", false), of_kind("Job", job_finishes));
        idle["spec"]["replicas"] = 0.into();
        job["apiVersion"] = "batch/v1".into();
        job["metadata"]["name"] = format!("job-{job_finishes}").into();
        job["spec"] = json!({"template": job["spec"]["template"]});
        job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
        let claim = build::volume_claim("plugin-probes", "unbound");
        [
            build::namespace("plugin-probes"),
            claim,
            idle,
            job,
            of_kind("StatefulSet", true),
            of_kind("DaemonSet", true),
        ]
    };
    let mut held = with_objects(cluster, "apply probed", &objects(false)).spawn();
    held.read_until("probed-1 deploy: jobs/job-false").await;
    drop(held);
    with_objects(cluster, "apply probed", &objects(true)).ok().await;
    let job = cluster.get("/apis/batch/v1/namespaces/plugin-probes/jobs/job-true").await.unwrap();
    let stateful =
        cluster.get("/apis/apps/v1/namespaces/plugin-probes/statefulsets/statefulset").await.unwrap();
    assert_eq!([&job["status"]["succeeded"], &stateful["status"]["availableReplicas"]], [1, 1]);
    // The controller's note of the finished Job is no part of the revision's content.
    assert_says(&plugin(cluster, "undo probed --to-revision 2").ok().await, &["probed unchanged"]);
}

#[tokio::test]
async fn a_paused_deployment_says_so_at_once_and_rolls_out_on_resume() {
    let cluster = shared().await;
    let apply =
        |text| with_objects(cluster, "apply held", &[build::config_map("default", "plugin-held", text)]);
    let text = async || {
        cluster.get("/api/v1/namespaces/default/configmaps/plugin-held").await.unwrap()["data"]["text"].take()
    };
    apply("1").ok().await;
    plugin(cluster, "pause held").ok().await;
    assert_says(&apply("2").fails().await, &["held is paused", "kubectl cod resume held"]);
    assert_says(&plugin(cluster, "status held").ok().await, &["paused"]);
    assert_says(&plugin(cluster, "undo held --dry-run").run().await.stderr, &["held is paused"]);
    assert_eq!(text().await, "1");

    cluster.kubectl(&["annotate", "cos", "held-1", "olm.operatorframework.io/paused=true"]).ok().await;
    plugin(cluster, "resume held").ok().await;
    plugin(cluster, "status held --watch").ok().await;
    assert_eq!(text().await, "2");
}

#[tokio::test]
async fn apply_replaces_a_template_that_kubectl_wrote() {
    let cluster = shared().await;
    let config = build::config_map("default", "plugin-inherited", "1");
    cluster.apply(&build::deployment("inherited", [build::phase("by-hand", [config.clone()])])).await;
    cluster.wait_until_ready("inherited").await;
    for command in ["apply inherited --dry-run=server", "apply inherited"] {
        assert_says(
            &with_objects(cluster, command, std::slice::from_ref(&config)).ok().await,
            &["inherited configured"],
        );
    }
    let phases = deployment(cluster, "inherited").await.unwrap()["spec"]["template"]["spec"]["phases"].take();
    assert_eq!((&phases[0]["name"], &phases[1]), (&json!("configuration"), &Value::Null));
}

#[tokio::test]
async fn undo_returns_to_the_installed_revision_when_the_next_one_cannot_be_made() {
    let cluster = shared().await;
    let config = |text| build::config_map("default", "plugin-unmade", text);
    with_objects(cluster, "apply unmade", &[config("1")]).ok().await;
    with_objects(cluster, "apply unmade", &[config("2")]).ok().await;
    let rules = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["clusterobjectsets"]}]);
    let policy = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "object.spec.group != 'unmade'"}]});
    let binding = json!({"policyName": "unmade", "validationActions": ["Deny"]});
    configure(cluster, "validatingadmissionpolicies", "unmade", json!({"spec": policy})).await;
    configure(cluster, "validatingadmissionpolicybindings", "unmade", json!({"spec": binding})).await;
    let (sets, set) = (
        cluster.path("clusterobjectsets?dryRun=All"),
        build::set("unmade", 9, [build::phase("a", [config("9")])]),
    );
    eventually("the policy", async || cluster.http().post(&sets, &set).send().await.code == 422).await;

    with_objects(cluster, "apply unmade --wait=false", &[config("3")]).ok().await;
    let path = cluster.path("clusterobjectdeployments/unmade");
    cluster.wait_for(&path, "the refusal", |it| it["status"].to_string().contains("Cannot create")).await;
    assert_says(&plugin(cluster, "undo unmade").ok().await, &["the content of revision 2"]);
}
