//! `backup` and `restore`.

use std::fs;

use objectset_openapi::keys;

use super::{recovery::*, *};
use crate::{
    harness::{Command, options},
    plugin::assert_says,
};

pub fn backup(cluster: &Cluster, flags: &[&str]) -> Command {
    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig.display());
    Command::new(options().binary, &[&["backup", &kubeconfig], flags].concat())
}

/// A group's records, without what a restore may change.
async fn records(cluster: &Cluster, group: &str) -> Vec<Value> {
    let mut records = Vec::new();
    for path in [format!("clusterobjectdeployments/{group}"), format!("clusterobjectsets/{group}-1")] {
        let mut record = cluster.get(&cluster.path(&path)).await.unwrap();
        record["metadata"]["resourceVersion"].take();
        records.push(record);
    }
    records
}

#[tokio::test]
async fn a_restore_resumes_what_is_current_and_pauses_what_has_changed_since() {
    let cluster = Cluster::start(options()).await;
    roll_out(&cluster, &with_packed_object(&cluster, application("steady", &["a"], "1")).await).await;
    roll_out(&cluster, &application("upgraded", &["kept"], "old")).await;
    roll_out(&cluster, &application("removed", &["a"], "1")).await;
    for number in 0..25 {
        apply(&cluster, &application(&format!("paged-{number}"), &["a"], "1")).await;
    }
    cluster.kubectl(&["wait", "--for=condition=Ready", "clusterobjectdeployments", "--all"]).ok().await;
    let notes = cluster.dir.write("backups/notes.txt", "");
    let folder = notes.trim_end_matches("/notes.txt");
    for _ in 0..3 {
        backup(&cluster, &["--file", folder, "--keep=2"]).ok().await;
    }
    let files = || fs::read_dir(folder).unwrap().count();
    assert_eq!(files(), 3);
    let (steady, secret) = (records(&cluster, "steady").await, cluster.get(PACKED).await.unwrap());
    let restore = |flags: &[&str]| on_store(&cluster, "restore", &[&["--file", folder], flags].concat());
    assert_says(&restore(&[]).fails().await, &["etcd holds 56 record(s)", "nothing was changed"]);

    let (upgraded, late) = (application("upgraded", &["kept"], "new"), application("late", &["a"], "1"));
    roll_out(&cluster, &upgraded).await;
    roll_out(&cluster, &late).await;
    cluster.kubectl(&["delete", "clusterobjectdeployment", "removed", "--cascade=foreground"]).ok().await;
    let before = installed(&cluster).await;
    replace_data(&cluster, None).await;
    await_refusal(&cluster, "etcd is empty").await;
    cluster.http().delete(PACKED).ok().await;
    assert_says(&backup(&cluster, &["--file", folder, "--keep=1"]).fails().await, &["etcd is empty"]);
    assert_eq!(files(), 3);

    let changed = "since the backup: late, removed, upgraded.";
    assert_says(&restore(&["--dry-run"]).ok().await, &["Would restore 56 record(s)", changed]);
    await_refusal(&cluster, "etcd is empty").await;
    let report = restore(&[]).ok().await;
    assert_says(&report, &["Created Secret default/packed", changed]);
    assert_eq!(report.matches("Paused").count(), 2, "{report}");
    // As if it had stopped just before its last step.
    cluster.http().merge_patch(RECORD, &json!({"data": {"identity": "recovering"}})).ok().await;
    assert_says(&restore(&[]).ok().await, &["The store is accepted"]);
    await_store(&cluster).await;

    // Its repair shows that the controller has the group in hand, with no step by the user.
    cluster
        .http()
        .merge_patch(&format!("{CONFIG_MAPS}/from-secret"), &json!({"data": {"text": "?"}}))
        .ok()
        .await;
    cluster.wait_for(&format!("{CONFIG_MAPS}/from-secret"), "a repair", |it| it["data"]["text"] == "1").await;
    for (restored, saved) in records(&cluster, "steady").await.iter().zip(&steady) {
        let lasting = |it: &Value| {
            let metadata =
                ["uid", "creationTimestamp", "generation", "annotations"].map(|key| &it["metadata"][key]);
            json!([metadata, it["spec"], it["status"]["completedAt"]])
        };
        assert_eq!(lasting(restored), lasting(saved));
    }
    let restored = cluster.get(PACKED).await.unwrap();
    assert_eq!(restored["metadata"]["ownerReferences"], secret["metadata"]["ownerReferences"]);
    assert_eq!(installed(&cluster).await, before);

    apply(&cluster, &upgraded).await;
    cluster
        .kubectl(&["annotate", "clusterobjectdeployment", "upgraded", &format!("{}-", keys::PAUSED)])
        .ok()
        .await;
    cluster.wait_until_ready("upgraded").await;
    roll_out(&cluster, &late).await;
    assert_eq!(installed(&cluster).await, before);

    let elsewhere = Cluster::start(options()).await;
    on_store(&elsewhere, "restore", &["--file", folder]).ok().await;
    for name in ["from-secret", "removed-a"] {
        elsewhere.wait_for(&format!("{CONFIG_MAPS}/{name}"), "the object", |_| true).await;
    }
}
