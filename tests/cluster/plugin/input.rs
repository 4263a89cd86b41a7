//! What the plugin reads.

use objectset_openapi::yaml;

use super::*;
use crate::harness::{Scratch, build, options, project_path, shared};

const AWKWARD: &str = "\u{feff}# A comment
---
---
apiVersion: example.com/v1
kind: Sample
metadata: {name: a, namespace: b}
spec:
  base: &base {mode: 0644, kept: 1}
  merged: {<<: *base, mode: 0o755}
  overridden: {kept: 2, <<: *base}
  operators: [=, '!=', =~]
  booleans: [y, No, on, 'yes', tRUE]
  numbers: [1e3, 1_000, 0x1F, 08, -0b11, +1, .5, 1.0, 9007199254740993, 1:30, 2001-01-01, 1.2.3, 0e]
  texts: ['0644', '1e3', 'y', '~', '', ' a', 'a: b', \"\\u0085\\e\", !!str 1, !!binary aGk=]
  1: number key
  folded: >
    one
    two
  flow: [
  1, 2
  ]
  literal: |
    one

      two
---
# Nothing
";

#[tokio::test]
async fn files_read_as_kubectl_reads_them() {
    let dir = Scratch::default();
    let through_kubectl = async |path: &str| {
        let args = ["patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename", path];
        Command::kubectl(&dir.join("none"), &args).json().await
    };
    let path = dir.write("awkward.yaml", AWKWARD.replace('\n', "\r\n"));
    let expected = through_kubectl(&path).await;
    assert_eq!(expected["spec"]["base"]["mode"], 420);
    let rendered = offline(&["render", "app", "-o", "json", "-f", &path]).json().await;
    assert_eq!(inline_objects(&rendered), [expected]);

    let printed = offline(&["render", "app", "-f", &path]).ok().await;
    assert_eq!(through_kubectl(&dir.write("printed.yaml", &printed)).await, rendered["items"][0]);
    assert_eq!(offline(&["render", "app", "-f", &path]).ok().await, printed);
}

#[tokio::test]
async fn a_file_that_is_not_a_manifest_is_named() {
    let dir = Scratch::default();
    dir.write("a.json", build::namespace("a").to_string());
    dir.write("README.md", "Not read at all");
    dir.write("nested/values.yaml", "replicas: 3\n");
    let error = offline(&["render", "app", "-f", dir.to_str().unwrap()]).fails().await;
    assert_says(&error, &["nested/values.yaml, document 1 (line 1): not a Kubernetes manifest"]);
    let beside = dir.join("a.json").display().to_string();
    assert_says(&offline(&["render", "app", "-f", &beside, "-"]).fails().await, &["standard input is empty"]);
    let missing = offline(&["diff", "app", "-f", "missing\x1b.yaml"]).run().await;
    assert_eq!(missing.code, Some(2));
    assert_says(&missing.stderr, &["cannot read missing\\u{1b}.yaml"]);
}

#[tokio::test]
async fn the_output_of_helm_template_rolls_out_and_runs_no_test_hook() {
    let (cluster, dir) = (shared().await, Scratch::default());
    let chart = dir.join("chart").display().to_string();
    cluster.helm(&["create", &chart]).ok().await;
    assert_says(&offline(&["render", "app", "-f", &chart]).fails().await, &["use --chart"]);
    let manifests = cluster.helm(&["template", "piped", &chart, "--namespace=plugin-helm"]).ok().await;
    cluster.apply(&build::namespace("plugin-helm")).await;

    let output = plugin(cluster, "apply plugin-helm -n plugin-helm -f -").stdin(manifests).run().await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert!(cluster.get("/api/v1/namespaces/plugin-helm/pods/piped-chart-test-connection").await.is_none());
    assert_says(&plugin(cluster, "test plugin-helm").ok().await, &["has passed 1 test"]);
    let workload = cluster.get("/apis/apps/v1/namespaces/plugin-helm/deployments/piped-chart").await.unwrap();
    assert_eq!(workload["status"]["availableReplicas"], 1);
}

#[tokio::test]
async fn a_v1beta1_crd_is_accepted_and_validates_as_before() {
    let cluster = shared().await;
    let path = project_path("plugin/src/bundle/tests/crd-v1beta1.yaml");
    cluster.kubectl(&["cod", "apply", "plugin-legacy", "-f", &path]).ok().await;
    let crd =
        cluster.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queues.legacy.example.com");
    let versions = crd.await.unwrap()["spec"]["versions"].take();
    for version in [&versions[0], &versions[1]] {
        let fields = &version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        assert_eq!(fields["depth"]["maximum"].to_string(), "1000000");
        assert_eq!(fields["offset"]["maximum"].to_string(), "9007199254740992");
        assert_eq!(version["subresources"], json!({"status": {}}));
    }

    // The kind is not in this input, so its scope comes from discovery.
    let spec = json!({"depth": 1_000_000, "memory": null, "port": "http", "tags": [{"a": 1}], "retry": {"unknown": 1}});
    let mut queue = json!({"apiVersion": "legacy.example.com/v1", "kind": "Queue", "metadata": {"name": "a"}, "spec": spec});
    let queues = "/apis/legacy.example.com/v1/namespaces/default/queues";
    assert_eq!(cluster.http().post(queues, &queue).ok().await["spec"], spec);
    let rendered = with_objects(cluster, "render app -o json -n there", &[queue.clone()]).json().await;
    assert_eq!(inline_objects(&rendered)[0]["metadata"]["namespace"], "there");
    let table = cluster.kubectl(&["get", "queues.v1alpha1.legacy.example.com"]).ok().await;
    assert_says(&table, &["DEPTH", "1000000"]);
    for invalid in
        [json!({"depth": 1_000_001, "memory": 1}), json!({"depth": 1}), json!({"depth": 1, "disk": "a"})]
    {
        queue["spec"] = invalid;
        assert_eq!(cluster.http().post(queues, &queue).send().await.code, 422);
    }
}

#[tokio::test]
async fn another_api_group_is_found_through_discovery() {
    let mut options = options();
    options.api_group = "objectsets.example.com".into();
    let cluster = Cluster::start(options).await;
    let objects = [build::config_map("default", "a", "b")];
    with_objects(&cluster, "apply app", &objects).ok().await;
    assert_eq!(deployment(&cluster, "app").await.unwrap()["apiVersion"], "objectsets.example.com/v1");
    let rendered =
        with_objects(&cluster, "render app --api-group=objectsets.example.com", &objects).ok().await;
    assert_says(&yaml::documents(&rendered, 1 << 20).unwrap()[0], &["objectsets.example.com/v1"]);
}

#[tokio::test]
async fn an_empty_file_beside_others_is_refused_by_name() {
    let dir = Scratch::default();
    std::fs::write(dir.join("good.json"), build::config_map("default", "a", "").to_string()).unwrap();
    std::fs::write(dir.join("failed.yaml"), "\n").unwrap();
    let error = offline(&["render", "app", "-f", dir.to_str().unwrap()]).fails().await;
    assert_says(&error, &["failed.yaml is empty"]);
}

#[tokio::test]
async fn rendering_prints_no_control_character() {
    let text = "\u{1b}[2J\u{9b}2J\u{7f}";
    let render = async |format| {
        let manifest = build::config_map("default", "a", text).to_string();
        offline(&["render", "app", "-f", "-", "-o", format]).stdin(manifest).ok().await
    };
    let (json, yaml) = (render("json").await, render("yaml").await);
    assert!(!(yaml + &json).contains(|each: char| each.is_control() && each != '\n'));
    assert_eq!(inline_objects(&serde_json::from_str(&json).unwrap())[0]["data"]["text"], text);
}
