//! Third parties' manifests and bundles, from `BUNDLES_DIR`.

use std::fs;

use objectset_openapi::yaml;

use super::*;
use crate::harness::{bundle_path, eventually, options, shared};
use crate::rollout::app::App;

fn without_empty_fields(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, field)| (key, without_empty_fields(field)));
            fields.filter(|(_, field)| !field.is_null() && *field != json!({})).collect()
        }
        Value::Array(items) => items.into_iter().map(without_empty_fields).collect(),
        scalar => scalar,
    }
}

/// Generated roles, whose names start with the bundle's and end in a hash, are known by their rules instead.
fn comparable(objects: impl IntoIterator<Item = Value>, operator: &str) -> Vec<Value> {
    let mut objects: Vec<_> = objects.into_iter().map(without_empty_fields).collect();
    for role in objects.clone().iter().filter(|object| object["kind"] == "ClusterRole") {
        let name = &role["metadata"]["name"];
        if name.as_str().unwrap().starts_with(&format!("{operator}.v")) {
            let renamed = json!(objects).to_string().replace(&name.to_string(), &role["rules"].to_string());
            objects = serde_json::from_str(&renamed).unwrap();
        }
    }
    objects.sort_by_cached_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
    objects
}

#[tokio::test]
#[ignore = "slow tier"]
async fn bundles_render_as_olm_renders_them() {
    for (operator, namespace, count) in
        [("argocd-operator", "argocd-system", 14), ("webhook-operator", "webhook-system", 10)]
    {
        let [bundle, rendered] =
            ["bundle", "rendered"].map(|folder| bundle_path(&format!("{operator}/{folder}")));
        let render = ["render", "app", "-o", "json", "--certificates=none", "-n", namespace, "-f", &bundle];
        let ours = comparable(inline_objects(&offline(&render).json().await), operator);
        let read =
            ["patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename", &rendered];
        let olms = Command::kubectl("/dev/null".as_ref(), &read).ok().await;
        let olms =
            comparable(serde_json::Deserializer::from_str(&olms).into_iter().map(Result::unwrap), operator);
        assert_eq!((ours.len(), olms.len()), (count, count));
        ours.iter().zip(&olms).for_each(|(ours, olms)| assert_eq!(ours, olms));
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn operators_install_into_their_own_namespaces() {
    let cluster = shared().await;
    let apply = |name: &str, flag| {
        let path = bundle_path(&format!("{name}-operator/bundle"));
        cluster.kubectl(&["cod", "apply", name, flag, "-f", &path])
    };
    apply("node-maintenance", "--wait=false").ok().await;
    let status = async || plugin(cluster, "status node-maintenance").ok().await;
    eventually("advice on certificates", async || status().await.contains("Install cert-manager")).await;
    apply("node-maintenance", "--certificates=none").ok().await;
    let namespace = cluster.get("/api/v1/namespaces/openshift-workload-availability").await.unwrap();
    assert_eq!(namespace["metadata"]["annotations"]["openshift.io/node-selector"], "");
    let workloads =
        cluster.kubectl(&["get", "deployments", "-n", "openshift-workload-availability"]).ok().await;
    assert_says(&workloads, &["node-maintenance-operator-controller-manager"]);

    let output = apply("etcd", "--wait").run().await;
    assert_eq!(
        (output.code, output.stderr.matches("from v1beta1 to v1").count()),
        (Some(0), 3),
        "{output:?}"
    );
    assert!(cluster.get("/apis/apps/v1/namespaces/etcd-system/deployments/etcd-operator").await.is_some());
    let api_version = "etcd.database.coreos.com/v1beta2";
    let etcd = json!({"apiVersion": api_version, "kind": "EtcdCluster", "metadata": {"name": "a"}, "spec": {"size": 3}});
    let stored =
        cluster.http().post(&format!("/apis/{api_version}/namespaces/etcd-system/etcdclusters"), &etcd);
    assert_eq!(stored.ok().await["spec"], etcd["spec"]);
}

/// Its metrics APIService never answers, which would stall other tests' namespaces in a shared sandbox.
#[tokio::test]
#[ignore = "slow tier"]
async fn kube_prometheus_rolls_out_packed_or_inline_and_only_once() {
    let (cluster, path) = (Cluster::start(options()).await, bundle_path("kube-prometheus"));
    for (revision, pack, sizes) in
        [(1, "--pack=all", 0..100_000), (2, "--pack=secrets", 3_000_000..usize::MAX)]
    {
        let run = |command| cluster.kubectl(&["cod", command, "monitoring", pack, "-f", &path]);
        let ready = format!("Ready at revision {revision}");
        assert_says(&run("apply").ok().await, &["131 objects", &ready]);
        assert_says(&run("apply").ok().await, &["monitoring unchanged", &ready]);
        assert_eq!(run("diff").ok().await, "");
        assert_eq!(cluster.kubectl(&["get", "cos", "--output=name"]).ok().await.lines().count(), revision);
        assert!(sizes.contains(&deployment(&cluster, "monitoring").await.unwrap().to_string().len()));
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn the_argocd_operator_rolls_out_in_phases() {
    let (app, _lease) = App::alone("argocd-system").await;
    let files = fs::read_dir(bundle_path("argocd-operator/rendered")).unwrap();
    let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let objects: Vec<Value> = texts
        .flat_map(|text| yaml::documents(&text, usize::MAX).unwrap())
        .map(|json| serde_json::from_str(&json).unwrap())
        .collect();
    let phase_of = |object: &Value| match object["kind"].as_str().unwrap() {
        "CustomResourceDefinition" => 0,
        "Deployment" => 2,
        _ => 1,
    };
    let phases =
        [0, 1, 2].map(|phase| Vec::from_iter(objects.iter().filter(|object| phase_of(object) == phase)));
    app.cluster.apply(&app.deployment(&phases.each_ref().map(Vec::as_slice))).await;
    assert_eq!(app.until_reason(1, "AllObjectsReady", "").await["status"]["healthyObjects"], 14);
    app.until_ready().await;
    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
}
