//! The Helm chart and `deploy/` say the same.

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

/// Objects by kind and name, with their variables in one order.
fn objects(text: &str) -> BTreeMap<String, Value> {
    let parse = |json: &String| {
        let mut object: Value = serde_json::from_str(json).unwrap();
        if let Some(Value::Array(variables)) = object.pointer_mut("/spec/template/spec/containers/0/env") {
            variables.sort_by_key(|variable| variable["name"].to_string());
        }
        (format!("{} {}", object["kind"], object["metadata"]["name"]), object)
    };
    yaml::documents(text, usize::MAX).unwrap().iter().map(parse).collect()
}

#[tokio::test]
async fn the_defaults_render_deploy_and_each_overlay_has_its_values() {
    for (folder, flags) in [
        (".", ""),
        ("overlays/beside-olm", "--set apiGroup=objectset.operatorframework.io"),
        ("overlays/openshift", "--set apiGroup=objectset.operatorframework.io,openshift=true"),
        ("overlays/single-member", "--set etcd.members=1"),
        ("overlays/teams", "--set requireServiceAccount=true"),
        ("overlays/with-backups", "--set backups.enabled=true"),
        ("overlays/external-etcd", "--set etcd.external.servers={https://etcd.example.com:2379}"),
    ] {
        let kustomize = ["kustomize", &project_path(&format!("deploy/{folder}"))];
        let expected = Command::kubectl(Path::new("/dev/null"), &kustomize).ok().await;
        assert!(expected.contains(concat!("localhost/objectset-apiserver:", env!("CARGO_PKG_VERSION"))));
        let (rendered, expected) = (objects(&template(flags).ok().await), objects(&expected));
        assert!(rendered.keys().eq(expected.keys()), "{folder}: {:?}", rendered.keys());
        for (name, object) in rendered {
            assert_eq!(object, expected[&name], "{folder}: {name}");
        }
    }
}

#[tokio::test]
async fn the_values_combine_and_the_schema_refuses_mistakes() {
    let flags = "-n other --set apiGroup=a.example.com,openshift=true,backups.enabled=true,requireServiceAccount=true,nodeSelector.pool=infra";
    for etcd in ["etcd.members=1", "etcd.external.servers={https://etcd.example.com}"] {
        let rendered = template(&format!("{flags},{etcd}")).ok().await;
        for absent in ["objectset-system", "kind: Namespace", "65532", "olm.operatorframework.io"] {
            assert!(!rendered.contains(absent), "{absent} in {rendered}");
        }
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
