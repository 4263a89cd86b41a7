use objectset_openapi::{DEFAULT_GROUP, keys};
use serde_json::{Value, json};

use super::{installation::Installation, *};
use crate::{
    harness::{REFERENCE_GROUP, eventually, shared},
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
    assert!(log.contains("--api-group") && log.contains("delete it") && !log.contains("gadgets"), "{log}");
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

/// Follows docs/install.md: first beside the CRDs, and then in their place.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_server_runs_beside_the_crds_and_takes_over_from_them_with_the_same_objects() {
    let cluster = Cluster::bare().await;
    let crds = include_str!("../../reference-crds.yaml").replace(REFERENCE_GROUP, DEFAULT_GROUP);
    let crds = cluster.dir.write("crds.yaml", crds);
    cluster.kubectl(&["apply", "--server-side", "-f", &crds]).ok().await;
    for plural in ["clusterobjectsets", "clusterobjectdeployments"] {
        cluster.wait_until_established(&format!("{plural}.{DEFAULT_GROUP}")).await;
    }
    cluster.control_plane.start_controllers().await.unwrap();
    install_through_the_crds(&cluster).await;
    let before = installed(&cluster).await;

    let other = "objectset.operatorframework.io";
    let beside = Installation::start(&cluster, "deploy/overlays/beside-olm", other, &[]).await;
    let path = format!("/apis/{other}/v1/clusterobjectsets");
    cluster.wait_for(&path, "an empty list", |list| list["items"] == json!([])).await;
    assert!(cluster.get(&cluster.path("clusterobjectsets/direct-7")).await.is_some());
    cluster.http().delete(&beside.api_service).ok().await;
    cluster.kubectl(&["delete", "-n", "objectset-system", "service", "objectset-apiserver"]).ok().await;
    drop(beside);

    let kubectl = async |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).ok().await;
    let saved = kubectl("get clusterobjectdeployments,clusterobjectsets -o json").await;
    let sets = kubectl("get clusterobjectsets -o name").await.trim().replace('\n', " ");
    kubectl(&format!(r#"patch --type=merge -p {{"metadata":{{"finalizers":null}}}} {sets}"#)).await;
    kubectl("delete clusterobjectdeployments --all --cascade=orphan").await;
    kubectl("delete clusterobjectsets --all --cascade=orphan").await;
    cluster.kubectl(&["delete", "-f", &crds]).ok().await;
    cluster.wait_until_gone(&format!("/apis/apiregistration.k8s.io/v1/apiservices/v1.{DEFAULT_GROUP}")).await;
    let _installation = Installation::start(&cluster, "deploy", DEFAULT_GROUP, &[]).await;
    await_store(&cluster).await;

    let saved: Value = serde_json::from_str(&saved).unwrap();
    for mut object in saved["items"].as_array().unwrap().clone() {
        if object["metadata"]["ownerReferences"].is_null() {
            object["metadata"] = json!({"name": object["metadata"]["name"]});
            let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
            cluster.http().post(&cluster.path(&plural), &object).ok().await;
        }
    }
    for (name, set) in [("direct", "direct-7"), ("deployed", "deployed-1")] {
        let path = cluster.path(&format!("clusterobjectsets/{set}"));
        let set = cluster.wait_for(&path, "completion", |set| set["status"]["completedAt"].is_string()).await;
        let object = cluster.get(&format!("{CONFIG_MAPS}/{name}-a")).await.unwrap();
        assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], set["metadata"]["uid"]);
    }
    assert_eq!(installed(&cluster).await, before);
}

/// What a controller of the CRDs leaves behind: a directly managed set, and a deployment with its revision.
async fn install_through_the_crds(cluster: &Cluster) {
    let http = cluster.http();
    let controlled_by = |owner: &Value| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
    };
    let deployment = application("deployed", &["a"], "kept");
    let deployment = http.post(&cluster.path("clusterobjectdeployments"), &deployment).ok().await;
    for (group, owners) in [("direct", Value::Null), ("deployed", controlled_by(&deployment))] {
        let mut object = build::config_map("default", &format!("{group}-a"), "kept");
        let mut set = build::set(group, 7, [build::phase("a", [object.clone()])]);
        set["metadata"]["finalizers"] = json!([keys::TEARDOWN]);
        set["metadata"]["ownerReferences"] = owners;
        let set = http.post(&cluster.path("clusterobjectsets"), &set).ok().await;
        object["metadata"]["labels"] = json!({keys::OWNER_NAME: group});
        object["metadata"]["ownerReferences"] = controlled_by(&set);
        http.post(CONFIG_MAPS, &object).ok().await;
    }
}
