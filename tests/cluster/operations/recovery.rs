use std::fs;

use objectset_openapi::keys;
use objectset_sandbox::Program;
use serde_json::{Value, json};

use super::*;
use crate::harness::{Command, eventually, options};

pub const RECORD: &str = "/api/v1/namespaces/kube-system/configmaps/objectset-store.olm.operatorframework.io";
pub const PACKED: &str = "/api/v1/namespaces/default/secrets/packed";

#[tokio::test]
async fn a_wiped_etcd_is_refused_until_it_is_recovered_and_deletes_nothing() {
    let cluster = Cluster::start(options()).await;
    let deployment = with_packed_object(&cluster, application("app", &["a"], "1")).await;
    roll_out(&cluster, &deployment).await;
    let (before, secret) = (installed(&cluster).await, cluster.get(PACKED).await.unwrap());
    assert!(secret["metadata"]["ownerReferences"].is_array());
    assert!(recover(&cluster, &[]).await.contains("nothing to recover"));

    replace_data(&cluster, None).await;
    await_refusal(&cluster, "etcd is empty").await;
    assert_collector_is_held_off(&cluster, "bait").await;

    let record = cluster.get(RECORD).await;
    let rehearsal = recover(&cluster, &["--dry-run"]).await;
    assert!(rehearsal.contains("Secret default/packed"), "{rehearsal}");
    assert_eq!((cluster.get(PACKED).await.as_ref(), cluster.get(RECORD).await), (Some(&secret), record));

    let dead = json!({"metadata": {"name": "v1.dead.test"}, "spec": {
        "group": "dead.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "missing"},
    }});
    cluster.http().post("/apis/apiregistration.k8s.io/v1/apiservices", &dead).ok().await;
    let refuses = async || recovery(&cluster, &["--dry-run"]).run().await.stderr.contains("dead.test");
    eventually("the dead API to stop a recovery", refuses).await;
    recover(&cluster, &["--ignore-unavailable"]).await;
    await_store(&cluster).await;
    assert_eq!(cluster.get(PACKED).await.unwrap()["metadata"]["ownerReferences"], Value::Null);
    roll_out(&cluster, &deployment).await;
    assert_eq!(installed(&cluster).await, before);
    let adopted =
        cluster.wait_for(PACKED, "new owners", |it| it["metadata"]["ownerReferences"].is_array()).await;
    assert_eq!(adopted["metadata"]["uid"], secret["metadata"]["uid"]);
}

#[tokio::test]
async fn a_snapshot_that_lacks_only_an_uninstall_is_older_and_with_no_record_only_an_empty_store_is_new() {
    let cluster = Cluster::start(options()).await;
    roll_out(&cluster, &application("removed", &["a"], "1")).await;
    roll_out(&cluster, &application("app", &["a"], "1")).await;
    let snapshot = cluster.dir.join("snapshot").display().to_string();
    etcdctl(&["--endpoints", &cluster.etcd.endpoints()[0], "snapshot", "save", &snapshot]).await;
    let restart_on = async |snapshot: Option<&str>| {
        cluster.replicas[0].process.kill();
        replace_data(&cluster, snapshot).await;
        cluster.replicas[0].process.start().unwrap();
    };
    cluster.kubectl(&["delete", "cod", "removed", "--cascade=foreground"]).ok().await;
    let before = installed(&cluster).await;
    restart_on(Some(&snapshot)).await;
    await_refusal(&cluster, "etcd is older than the cluster").await;

    // An object of a later revision, from before there were anchors.
    let later =
        json!({"apiVersion": build::API_VERSION, "kind": "ClusterObjectSet", "name": "app-2", "uid": "lost"});
    let object = format!("{CONFIG_MAPS}/app-a");
    cluster.http().merge_patch(&object, &json!({"metadata": {"ownerReferences": [later]}})).ok().await;
    cluster.http().delete(RECORD).ok().await;
    await_refusal(&cluster, "etcd lacks the owners of 1 object(s)").await;
    restart_on(None).await;
    await_store(&cluster).await;
    assert_eq!(cluster.get(&object).await.unwrap()["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(installed(&cluster).await, before);
}

#[tokio::test]
async fn an_old_snapshot_deletes_and_downgrades_nothing() {
    let cluster = Cluster::start(options()).await;
    let steady = application("steady", &["a"], "1");
    roll_out(&cluster, &steady).await;
    roll_out(&cluster, &application("app", &["dropped", "kept"], "old")).await;
    let direct = build::set("direct", 1, [build::phase("only", [build::namespace("direct")])]);
    cluster.http().post(&cluster.path("clusterobjectsets"), &direct).ok().await;
    let snapshot = cluster.dir.join("snapshot").display().to_string();
    etcdctl(&["--endpoints", &cluster.etcd.endpoints()[0], "snapshot", "save", &snapshot]).await;

    let (app, late) = (application("app", &["kept", "added"], "new"), application("late", &["a"], "1"));
    roll_out(&cluster, &app).await;
    roll_out(&cluster, &late).await;
    cluster.wait_until_gone(&format!("{CONFIG_MAPS}/app-dropped")).await;
    let before = installed(&cluster).await;
    let version = cluster.http().get(CONFIG_MAPS).ok().await["metadata"]["resourceVersion"].clone();

    // The replica is down too, so that only the cluster's record can tell.
    cluster.replicas[0].process.kill();
    replace_data(&cluster, Some(&snapshot)).await;
    cluster.replicas[0].process.start().unwrap();
    await_refusal(&cluster, "etcd is older than the cluster").await;
    assert_collector_is_held_off(&cluster, "bait").await;

    let report = recover(&cluster, &[]).await;
    assert!(report.contains("Paused ClusterObjectDeployment app"), "{report}");
    assert!(report.contains("Paused ClusterObjectSet direct-1"), "{report}");
    // As if it had stopped just before its last step.
    cluster.http().merge_patch(RECORD, &json!({"data": {"identity": "recovering"}})).ok().await;
    assert!(recover(&cluster, &[]).await.contains("The store is accepted"));
    await_store(&cluster).await;
    let restored = cluster.path("clusterobjectdeployments/app");
    cluster
        .wait_for(&restored, "the pause to be reported", |it| it["status"].to_string().contains("paused"))
        .await;
    assert_eq!(installed(&cluster).await, before);

    for deployment in [&app, &late, &steady] {
        let name = deployment["metadata"]["name"].as_str().unwrap();
        apply(&cluster, deployment).await;
        cluster
            .kubectl(&["annotate", "clusterobjectdeployment", name, &format!("{}-", keys::PAUSED)])
            .ok()
            .await;
        cluster.wait_until_ready(name).await;
    }
    assert_eq!(installed(&cluster).await, before);
    assert!(cluster.get(&cluster.path("clusterobjectsets/steady-2")).await.is_none());

    // Not even for a moment was anything deleted, or set back.
    let history =
        format!("{CONFIG_MAPS}?watch=true&timeoutSeconds=1&resourceVersion={}", version.as_str().unwrap());
    let history = cluster.http().get(&history).send().await.text();
    assert!(
        history.contains("MODIFIED") && !history.contains("DELETED") && !history.contains(r#""old""#),
        "{history}"
    );
}

pub async fn await_refusal(cluster: &Cluster, reason: &str) {
    eventually("the store to be refused", async || {
        let response = cluster.http().get(&cluster.path("clusterobjectsets")).send().await;
        let text = response.text();
        if response.code == 503 && text.contains(reason) && text.contains("recover") {
            Ok(())
        } else {
            Err(response)
        }
    })
    .await;
}

/// Gives the garbage collector an object whose owner the store lacks, and sees it ask in vain.
pub async fn assert_collector_is_held_off(cluster: &Cluster, name: &str) {
    let (uid, mut bait) = (uuid::Uuid::new_v4().to_string(), build::config_map("default", name, ""));
    bait["metadata"]["ownerReferences"] =
        json!([{"apiVersion": build::API_VERSION, "kind": "ClusterObjectSet", "name": "lost-1", "uid": uid}]);
    cluster.http().post(CONFIG_MAPS, &bait).ok().await;
    eventually("the garbage collector to ask for the owner", async || {
        let log = cluster.control_plane.controller_manager.log();
        log.lines().any(|line| line.contains("error syncing item") && line.contains(&uid))
    })
    .await;
    assert!(cluster.get(&format!("{CONFIG_MAPS}/{name}")).await.is_some());
}

pub async fn with_packed_object(cluster: &Cluster, mut deployment: Value) -> Value {
    let manifest = build::config_map("default", "from-secret", "1").to_string();
    let secret = json!({
        "metadata": {"name": "packed"},
        "type": keys::OBJECT_DATA,
        "immutable": true,
        "stringData": {"object": manifest},
    });
    cluster.http().post("/api/v1/namespaces/default/secrets", &secret).ok().await;
    let objects = deployment["spec"]["template"]["spec"]["phases"][0]["objects"].as_array_mut().unwrap();
    objects.push(json!({"ref": {"namespace": "default", "name": "packed", "key": "object"}}));
    deployment
}

/// Restarts etcd with nothing, or with a snapshot.
pub async fn replace_data(cluster: &Cluster, snapshot: Option<&str>) {
    let member = &cluster.etcd.members[0];
    member.process.kill();
    fs::remove_dir_all(&member.data_dir).unwrap();
    if let Some(snapshot) = snapshot {
        let (name, peer) = (&member.name, member.peer_port.url("http"));
        let data = format!("--data-dir={}", member.data_dir.display());
        let cluster = format!("--initial-cluster={name}={peer}");
        etcdctl(&[
            "snapshot",
            "restore",
            snapshot,
            &data,
            &cluster,
            "--name",
            name,
            "--initial-advertise-peer-urls",
            &peer,
        ])
        .await;
    }
    member.process.start().unwrap();
    member.wait_until_ready().await.unwrap();
}

async fn etcdctl(args: &[&str]) {
    Command::new(Program::Etcdctl.locate().unwrap(), args).ok().await;
}

async fn recover(cluster: &Cluster, flags: &[&str]) -> String {
    recovery(cluster, flags).ok().await
}

fn recovery(cluster: &Cluster, flags: &[&str]) -> Command {
    on_store(cluster, "recover", flags)
}

/// One of the server's commands that go to etcd.
pub fn on_store(cluster: &Cluster, command: &str, flags: &[&str]) -> Command {
    let etcd = format!("--etcd-servers={}", cluster.etcd.endpoints().join(","));
    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig.display());
    Command::new(options().binary, &[&[command, &etcd, &kubeconfig], flags].concat())
}
