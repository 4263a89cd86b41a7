//! OLM bundles of our own, and the story of an operator's life.

use super::*;
use crate::harness::{Scratch, build, shared};

const SUGGESTED: &str = "operatorframework.io/suggested-namespace";
const TEMPLATE: &str = "operatorframework.io/suggested-namespace-template";

pub(super) struct Operator {
    package: &'static str,
    annotations: Value,
    pub dir: Scratch,
}

impl Operator {
    pub fn new(package: &'static str, annotations: Value) -> Self {
        Self { package, annotations, dir: Scratch::default() }
    }

    /// `kubectl cod apply` of a version whose pod turns ready only if `ready`.
    fn apply(&self, cluster: &Cluster, version: &str, ready: bool, flags: &[&str]) -> Command {
        self.write(version, ready);
        cluster.kubectl(&[&["cod", "apply", self.package, "-f", self.dir.to_str().unwrap()], flags].concat())
    }

    /// Puts that version's bundle into `dir`.
    pub fn write(&self, version: &str, ready: bool) {
        let package = self.package;
        let workload = build::workload("", package, &format!("operator:{version}"), ready);
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1",
            "kind": "ClusterServiceVersion",
            "metadata": {"name": format!("{package}.v{version}"), "annotations": self.annotations},
            "spec": {
                "version": version,
                "install": {"strategy": "deployment", "spec": {"deployments": [{"name": package, "spec": workload["spec"]}]}},
            },
        });
        self.dir.write("manifests/csv.json", csv.to_string());
        let annotations =
            format!("annotations:\n  operators.operatorframework.io.bundle.package.v1: {package}\n");
        self.dir.write("metadata/annotations.yaml", annotations);
    }

    pub async fn image_in(&self, cluster: &Cluster, namespace: &str) -> Value {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{}", self.package);
        cluster.get(&path).await.unwrap()["spec"]["template"]["spec"]["containers"][0]["image"].take()
    }
}

#[tokio::test]
async fn install_upgrade_history_undo_and_status_are_one_story() {
    let (cluster, operator) = (shared().await, Operator::new("story", json!({})));
    let installed = operator.apply(cluster, "1.0.0", true, &[]).ok().await;
    assert_says(
        &installed,
        &["story created: 2 objects in 2 phases", "story-1 deploy: Ready", "Ready at revision 1"],
    );
    assert_says(&plugin(cluster, "undo story").fails().await, &["no earlier completed revision"]);
    assert_says(
        &operator.apply(cluster, "2.0.0", true, &[]).ok().await,
        &["story configured", "at revision 2"],
    );

    operator.apply(cluster, "3.0.0", false, &["--wait=false"]).ok().await;
    plugin(cluster, "status story --watch").spawn().read_until("story-3 deploy: deployments/story").await;
    let stuck = operator.apply(cluster, "3.0.0", false, &["--timeout=3s"]).fails().await;
    assert_says(
        &stuck,
        &["timed out waiting for story", "deployments/story in story-system", "kubectl cod undo story"],
    );
    let status = plugin(cluster, "status story").ok().await;
    assert_says(
        &status,
        &["Installed:   revision 2, version 2.0.0", "Rolling out: revision 3, version 3.0.0"],
    );
    assert_says(&status, &["├─ ✔ namespaces", "└─ … deploy", "deployments/story in story-system"]);

    assert_says(&plugin(cluster, "undo story").ok().await, &["content of revision 2", "Ready at revision 4"]);
    assert_eq!(operator.image_in(cluster, "story-system").await, "operator:2.0.0");
    assert_says(&operator.apply(cluster, "2.0.0", true, &[]).ok().await, &["story unchanged"]);
    plugin(cluster, "undo story --to-revision 1").ok().await;
    assert_eq!(operator.image_in(cluster, "story-system").await, "operator:1.0.0");
    assert_says(&plugin(cluster, "undo story --to-revision 9").fails().await, &["has no revision 9"]);
    assert_says(
        &plugin(cluster, "status story").ok().await,
        &["revision 5, version 1.0.0", "Rolling out: none"],
    );

    let archived = |set: &Value| set["spec"]["lifecycleState"] == "Archived";
    cluster.wait_for(&cluster.path("clusterobjectsets/story-4"), "archiving", archived).await;
    let history = plugin(cluster, "history story").ok().await;
    let rows = history.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let rows: Vec<_> = rows.map(|row| (row[0], row[1], row[3], row[4] != "-", row[5])).collect();
    let expected = [
        ("1", "Archived", "1.0.0", true, "2"),
        ("2", "Archived", "2.0.0", true, "2"),
        ("3", "Archived", "3.0.0", false, "2"),
        ("4", "Archived", "2.0.0", true, "2"),
        ("5", "Active", "1.0.0", true, "2"),
    ];
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn the_managed_namespace_has_the_templates_labels_and_stays_put() {
    let cluster = shared().await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    let template =
        json!({"metadata": {"name": "plugin-secured", "labels": labels, "annotations": {"a": "b"}}});
    let mut operator = Operator::new("secured", json!({TEMPLATE: template.to_string(), SUGGESTED: "unused"}));
    operator.apply(cluster, "1.0.0", true, &[]).ok().await;
    let namespace = cluster.get("/api/v1/namespaces/plugin-secured").await.unwrap()["metadata"].take();
    assert_eq!(namespace["labels"]["pod-security.kubernetes.io/enforce"], "baseline");
    assert_eq!(namespace["annotations"]["a"], "b");

    let switched = operator.apply(cluster, "2.0.0", true, &["-n", "plugin-secured"]).fails().await;
    assert_says(&switched, &["installed into the managed namespace plugin-secured"]);
    operator.annotations = json!({SUGGESTED: "plugin-moved"});
    assert_says(
        &operator.apply(cluster, "2.0.0", true, &[]).run().await.stderr,
        &["stays in plugin-secured"],
    );
    assert_eq!(operator.image_in(cluster, "plugin-secured").await, "operator:2.0.0");
}

#[tokio::test]
async fn a_given_namespace_must_exist_and_is_left_alone() {
    let (cluster, operator) = (shared().await, Operator::new("guest", json!({})));
    let apply = || operator.apply(cluster, "1.0.0", true, &["-n", "plugin-given"]);
    assert_says(&apply().fails().await, &["the namespace plugin-given does not exist"]);
    assert_eq!(deployment(cluster, "guest").await, None);
    cluster.apply(&build::namespace("plugin-given")).await;
    apply().ok().await;
    assert_eq!(operator.image_in(cluster, "plugin-given").await, "operator:1.0.0");
    assert!(
        cluster.get("/api/v1/namespaces/plugin-given").await.unwrap()["metadata"]["ownerReferences"]
            .is_null()
    );
}

#[tokio::test]
async fn every_file_of_a_bundles_manifests_counts_unless_it_is_hidden() {
    let operator = Operator::new("bare", json!({}));
    operator.write("1.0.0", true);
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "no-extension"}});
    operator.dir.write("manifests/settings", config.to_string());
    operator.dir.write("manifests/.DS_Store", "\0\0\0\x01Bud1");
    let render = || offline(&["render", "bare", "-f", operator.dir.to_str().unwrap()]);
    assert_says(&render().ok().await, &["name: no-extension"]);
    operator.dir.write("manifests/README", "Read me.");
    assert_says(&render().fails().await, &["manifests/README"]);
}

#[tokio::test]
async fn of_two_bundles_that_want_one_namespace_the_second_is_blocked() {
    let cluster = shared().await;
    let [first, second] =
        ["early", "late"].map(|package| Operator::new(package, json!({SUGGESTED: "plugin-wanted"})));
    first.apply(cluster, "1.0.0", true, &[]).ok().await;
    let blocked = second.apply(cluster, "1.0.0", true, &["--collision-protection=None"]).fails().await;
    assert_says(
        &blocked,
        &["cannot roll out late", "namespaces/plugin-wanted", "early-1", "install into it with -n"],
    );
    assert_eq!(cluster.get("/apis/apps/v1/namespaces/plugin-wanted/deployments/late").await, None);
}

#[tokio::test]
async fn a_version_that_goes_down_earns_a_warning() {
    let (cluster, operator) = (shared().await, Operator::new("descending", json!({})));
    for (version, warns) in [("1.9.0", false), ("1.10.0", false), ("1.10.0-rc.1", true)] {
        let output = operator.apply(cluster, version, true, &["--wait=false"]).run().await;
        assert_eq!(
            (output.code, output.stderr.contains("goes down, from 1.10.0 to")),
            (Some(0), warns),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn a_deployment_config_lasts_through_upgrades_until_it_is_cleared() {
    let (cluster, operator, dir) = (shared().await, Operator::new("tuned", json!({})), Scratch::default());
    let pod = async || {
        let deployment =
            cluster.get("/apis/apps/v1/namespaces/tuned-system/deployments/tuned").await.unwrap();
        deployment["spec"]["template"]["spec"].clone()
    };
    let config =
        dir.write("config.yaml", "env: [{name: LEVEL, value: debug}]\nnodeSelector: {pool: infra}\n");
    operator.apply(cluster, "1.0.0", true, &["--deployment-config", &config]).ok().await;
    operator.apply(cluster, "2.0.0", true, &[]).ok().await;
    let tuned = pod().await;
    assert_eq!(
        [&tuned["containers"][0]["env"][0]["value"], &tuned["nodeSelector"]["pool"]],
        ["debug", "infra"]
    );

    let cleared = operator.apply(cluster, "2.0.0", true, &["--deployment-config="]).run().await;
    assert_says(
        &(cleared.stdout + &cleared.stderr),
        &["--deployment-config changes from env,nodeSelector", "revision 3"],
    );
    assert!(pod().await["nodeSelector"].is_null());
}
