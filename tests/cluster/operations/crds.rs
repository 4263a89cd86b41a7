use objectset_openapi::{DEFAULT_GROUP, keys};
use serde_json::{Value, json};

use super::{installation::Installation, *};
use crate::{
    docs::blocks,
    harness::{Command, eventually, project_path, shared},
    spare::SpareReplica,
};

pub fn crd(group: &str, plural: &str, kind: &str, version: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[tokio::test]
async fn a_crd_in_our_group_and_version_holds_back_readiness_only_at_the_start() {
    let (cluster, group) = (shared().await, "shadowed.example.com");
    let widgets = crd(group, "widgets", "Widget", "v1");
    cluster.apply(&widgets).await;
    cluster.apply(&crd(group, "gadgets", "Gadget", "v2")).await;
    let replica = SpareReplica::start(cluster, &[&format!("--api-group={group}")]);
    let named = format!("CRD widgets.{group}");
    eventually("the log to name the CRD", async || replica.process.log().contains(&named)).await;
    let log = replica.process.log();
    assert!(
        log.contains("install-beside-olm.yaml") && log.contains("delete it") && !log.contains("gadgets"),
        "{log}"
    );
    eventually("/readyz to say why", async || {
        let response = replica.request("GET", "/readyz").try_send().await;
        response.is_ok_and(|response| response.code >= 500 && response.text().contains(&named))
    })
    .await;

    cluster.kubectl(&["delete", "crd", &format!("widgets.{group}")]).ok().await;
    replica.wait_for("/readyz", 200).await;
    cluster.apply(&widgets).await;
    eventually("the gauge to rise", async || {
        replica.wait_for("/metrics", 200).await.contains("objectset_shadowed_crds 1")
    })
    .await;
    assert_eq!(replica.request("GET", "/readyz").send().await.code, 200);
}

/// The shell blocks of the guide.
fn moving_steps() -> Vec<String> {
    let page = std::fs::read_to_string(project_path("docs/moving.md")).unwrap();
    blocks(&page, "sh").into_iter().map(String::from).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn moving_from_the_crds_works_as_it_is_written_and_makes_no_object_anew() {
    let cluster = Cluster::bare().await;
    for kind in ["ClusterObjectSet", "ClusterObjectDeployment"] {
        let plural = kind.to_lowercase() + "s";
        let mut definition = crd(DEFAULT_GROUP, &plural, kind, "v1");
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] =
            true.into();
        cluster.apply(&definition).await;
        cluster.wait_until_established(&format!("{plural}.{DEFAULT_GROUP}")).await;
    }
    cluster.control_plane.start_controllers().await.unwrap();
    install_through_the_crds(&cluster).await;
    let before = installed(&cluster).await;
    let run = async |script: &str| {
        let script = format!("set -e; cd \"$FOLDER\"\n{script}");
        Command::shell(&cluster.kubeconfig, &script).env("FOLDER", &*cluster.dir).ok().await
    };
    let is_adopted = async |group: &str| {
        let by_hand = ["by-hand", "tenant-1", "tenant-2"].map(|name| (name, name));
        for (object, set) in [("direct", "direct-7"), ("deployed", "deployed-1")].into_iter().chain(by_hand) {
            let path = format!("/apis/{group}/v1/clusterobjectsets/{set}");
            let set =
                cluster.wait_for(&path, "completion", |set| set["status"]["completedAt"].is_string()).await;
            let object = cluster.get(&format!("{CONFIG_MAPS}/{object}-a")).await.unwrap();
            assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], set["metadata"]["uid"]);
        }
        let path = format!("/apis/{group}/v1/clusterobjectsets/direct-6");
        cluster
            .wait_for(&path, "its teardown", |set| set["status"]["conditions"][0]["reason"] == "Archived")
            .await;
        assert_eq!(installed(&cluster).await, before);
    };
    let [install, label, save, rehearse, release, create, swap, create_again] = &moving_steps()[..] else {
        panic!("the guide has other steps");
    };

    // The installations here stand in for the steps that apply and delete a release's files.
    assert!(install.starts_with("kubectl apply -f install-beside-olm.yaml"));
    let other = "objectset.operatorframework.io";
    let beside = Installation::start(&cluster, "deploy/overlays/beside-olm", other, &[]).await;
    cluster.wait_for(&format!("/apis/{other}/v1/clusterobjectsets"), "the store", |_| true).await;
    for step in [label, save, rehearse] {
        run(step).await;
    }
    assert!(cluster.get(&cluster.path("clusterobjectsets/direct-7")).await.is_some());
    for step in [release, create] {
        run(step).await;
    }
    is_adopted(other).await;

    let (leave, _) = swap.split_once("kubectl apply -f install.yaml").unwrap();
    let overlay = project_path("deploy/overlays/beside-olm");
    run(&leave.replace("-f install-beside-olm.yaml", &format!("-k {overlay}"))).await;
    drop(beside);
    let _installation = Installation::start(&cluster, "deploy", DEFAULT_GROUP, &[]).await;
    await_store(&cluster).await;
    run(create_again).await;
    is_adopted(DEFAULT_GROUP).await;
}

/// What OLM leaves behind: an extension's sets, some that a user wrote, and a deployment with its revision.
async fn install_through_the_crds(cluster: &Cluster) {
    let http = cluster.http();
    let controlled_by = |owner: &Value| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
    };
    let deployment = application("deployed", &["a"], "kept");
    let deployment = http.post(&cluster.path("clusterobjectdeployments"), &deployment).ok().await;
    let extension = http.post("/api/v1/namespaces", &build::namespace("extension")).ok().await;
    for (name, revision, group, owners) in [
        ("direct-6", 6, "direct", controlled_by(&extension)),
        ("direct-7", 7, "direct", controlled_by(&extension)),
        ("by-hand", 1, "", Value::Null),
        ("tenant-1", 1, "", Value::Null),
        ("tenant-2", 2, "", Value::Null),
        ("deployed-7", 7, "deployed", controlled_by(&deployment)),
    ] {
        let stem = if group.is_empty() { name } else { group };
        let mut object = build::config_map("default", &format!("{stem}-a"), "kept");
        let mut set = build::set(stem, revision, [build::phase("a", [object.clone()])]);
        set["spec"].as_object_mut().unwrap().remove("group");
        set["spec"]["phases"][0]["collisionProtection"] = "Prevent".into();
        set["status"] = json!({"conditions": [{"type": "Succeeded", "status": "True"}]});
        set["metadata"] = json!({"name": name, "finalizers": [keys::TEARDOWN], "ownerReferences": owners});
        if !group.is_empty() {
            set["metadata"]["labels"] = json!({keys::OWNER_NAME: group});
        }
        if group == "deployed" {
            set["metadata"]["labels"][keys::TEMPLATE_HASH] = "0".into();
        }
        if revision == 6 {
            set["spec"]["lifecycleState"] = "Archived".into();
        }
        let set = http.post(&cluster.path("clusterobjectsets"), &set).ok().await;
        object["metadata"]["labels"] = json!({keys::OWNER_NAME: group});
        object["metadata"]["ownerReferences"] = controlled_by(&set);
        if revision != 6 {
            http.post(CONFIG_MAPS, &object).ok().await;
        }
    }
}
