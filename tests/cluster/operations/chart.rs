//! The Helm chart, and the plain manifests that are made from it.

use std::{collections::BTreeMap, path::Path};

use objectset_openapi::yaml;
use objectset_sandbox::Program;

use super::*;
use crate::harness::{Command, project_path};

fn template(flags: &str) -> Command {
    let chart = project_path("deploy/chart");
    let args = ["template", "objectset", &chart].into_iter().chain(flags.split_whitespace());
    Command::new(Program::Helm.locate().unwrap(), &Vec::from_iter(args))
}

/// Objects by kind and name.
fn objects(text: &str) -> BTreeMap<String, Value> {
    let parse = |json: &String| {
        let object: Value = serde_json::from_str(json).unwrap();
        (format!("{} {}", object["kind"], object["metadata"]["name"]), object)
    };
    yaml::documents(text, usize::MAX).unwrap().iter().map(parse).collect()
}

#[tokio::test]
async fn the_plain_manifests_are_up_to_date_and_name_this_version() {
    let helm = Program::Helm.locate().unwrap();
    Command::new(project_path("deploy/render"), &["--check"]).env("HELM", helm).ok().await;
    let plain = Command::kubectl(Path::new("/dev/null"), &["kustomize", &project_path("deploy")]).ok().await;
    assert!(plain.contains(concat!("localhost/objectset-apiserver:", env!("CARGO_PKG_VERSION"))));
    assert_eq!(objects(&plain), objects(&template("").ok().await));
}

#[tokio::test]
async fn the_values_combine_and_the_schema_refuses_mistakes() {
    let flags = "-n other --set apiGroup=a.example.com,openshift=true,backups.enabled=true,backups.recipients={age1pq1a},requireServiceAccount=false,nodeSelector.pool=infra";
    for etcd in ["etcd.members=1", "etcd.external.servers={https://etcd.example.com}"] {
        let rendered = template(&format!("{flags},{etcd}")).ok().await;
        for absent in ["objectset-system", "kind: Namespace", "65532", "olm.operatorframework.io"] {
            assert!(!rendered.contains(absent), "{absent} in {rendered}");
        }
        assert!(
            rendered.contains("- --require-service-account=false")
                && rendered.contains("--recipient=age1pq1a")
        );
        let backup = &objects(&rendered)[r#""CronJob" "objectset-backup""#]["spec"]["jobTemplate"]["spec"];
        assert_eq!(backup["template"]["spec"]["containers"][0]["env"][0]["value"], "a.example.com");
    }
    for (mistake, field) in
        [("etcd.members=2", "members"), ("server.replica=3", "replica"), ("backups.keep=0", "keep")]
    {
        let error = template(&format!("--set {mistake}")).fails().await;
        assert!(error.contains("schema") && error.contains(field), "{error}");
    }
}
