//! The store's key: when it is missing, when it is rotated, and in backups.

use std::fs;

use super::{backups::backup, recovery::*, *};
use crate::{
    harness::{Command, Private, eventually, metric, options, tools},
    plugin::assert_says,
};

pub const KEYS: &str = "/api/v1/namespaces/kube-system/secrets/objectset-store.olm.operatorframework.io";

pub fn rotate_key(cluster: &Cluster) -> Command {
    Command::new(options().binary, &["rotate-key", &format!("--kubeconfig={}", cluster.kubeconfig.display())])
}

async fn key_names(cluster: &Cluster) -> Vec<String> {
    cluster.get(KEYS).await.unwrap()["data"].as_object().unwrap().keys().cloned().collect()
}

/// Waits until the server has noted that every record is sealed with the newest key.
pub async fn until_sealed(cluster: &Cluster) {
    let is_done = |secret: &Value| {
        let number = |name: &str| name.trim_start_matches("key-").parse::<u32>().ok();
        let noted = secret["metadata"]["annotations"]["olm.operatorframework.io/sealed-with"].as_str();
        noted.map(number) == secret["data"].as_object().unwrap().keys().map(|name| number(name)).max()
    };
    cluster.wait_for(KEYS, "the records to be sealed", is_done).await;
}

#[tokio::test]
async fn without_its_key_the_store_is_refused_until_that_is_back_or_a_backup_is_restored() {
    let sandbox = Private::start(options()).await;
    let (cluster, age) = (sandbox.0, tools("age").await.join("bin"));
    roll_out(cluster, &with_packed_object(cluster, application("app", &["a"], "1")).await).await;
    until_sealed(cluster).await;
    let keygen = async |name: &str, flags: &[&str]| {
        let path = cluster
            .dir
            .write(name, Command::new(age.join("age-keygen"), flags).ok().await.replace('\n', "\r\n"));
        let text = fs::read_to_string(&path).unwrap();
        let word = |start| text.split_whitespace().find(|word| word.starts_with(start)).unwrap().to_owned();
        (path, word("age1"), word("AGE-SECRET"))
    };
    let ((identity, recipient, _), (wrong, _, stranger)) =
        (keygen("mine", &[]).await, keygen("other", &["-pq"]).await);
    let file = cluster.dir.join("backup.age").display().to_string();
    backup(cluster, &["--file", &file, "--recipient", &recipient]).ok().await;
    let opened = format!("'{}/age' -d -i '{identity}' '{file}' | gunzip", age.display());
    assert_says(&Command::new("sh", &["-c", &opened]).ok().await, &[r#"{"backup":{"format":1"#, "app-1"]);

    let (before, mut saved) = (installed(cluster).await, cluster.get(KEYS).await.unwrap());
    saved["metadata"]["resourceVersion"].take();
    saved["metadata"]["uid"].take();
    let secrets = KEYS.rsplit_once('/').unwrap().0;
    let remedy =
        "is not in the Secret kube-system/objectset-store.olm.operatorframework.io; put that Secret back";
    cluster.http().delete(KEYS).ok().await;
    await_refusal(cluster, remedy).await;
    cluster.replicas[0].process.kill();
    cluster.replicas[0].process.start().unwrap();
    await_refusal(cluster, remedy).await;
    assert_collector_is_held_off(cluster, "bait").await;
    assert_says(&rotate_key(cluster).fails().await, &[remedy]);
    assert_says(&on_store(cluster, "recover", &[]).fails().await, &[remedy]);
    assert_eq!(metric(&cluster.metrics_of(0).await, "objectset_store_refused", ""), 1.0);
    assert_eq!(cluster.get(KEYS).await, None, "no key is made over sealed records");
    cluster.http().post(secrets, &saved).ok().await;
    await_store(cluster).await;

    cluster.http().merge_patch(KEYS, &json!({"stringData": {"key-1": stranger}})).ok().await;
    await_refusal(cluster, remedy).await;
    cluster.http().put(KEYS, &saved).ok().await;
    await_store(cluster).await;
    cluster.wait_until_ready("app").await;
    assert!(installed(cluster).await == before && cluster.get(PACKED).await.is_some());

    cluster.http().delete(KEYS).ok().await;
    replace_data(cluster, None).await;
    await_refusal(cluster, "etcd is empty").await;
    let restore = |identity: &str| on_store(cluster, "restore", &["--file", &file, "--identity", identity]);
    assert_says(&restore(&wrong).fails().await, &["no key at hand opens it"]);
    assert_says(&restore(&identity).ok().await, &["Restored 2 record(s)"]);
    await_store(cluster).await;
    cluster.wait_until_ready("app").await;
    assert!(installed(cluster).await == before && cluster.get(KEYS).await.unwrap()["data"] != saved["data"]);
}

#[tokio::test]
async fn a_rotation_keeps_a_key_for_as_long_as_a_regular_backup_needs_it() {
    let sandbox = Private::start(options()).await;
    let cluster = sandbox.0;
    roll_out(cluster, &application("app", &["a"], "1")).await;
    until_sealed(cluster).await;
    let notes = cluster.dir.write("backups/notes.txt", "");
    let folder = notes.trim_end_matches("/notes.txt");
    let backups = || {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
        Vec::from_iter(
            paths.filter(|path| path.contains(".jsonl")).collect::<std::collections::BTreeSet<_>>(),
        )
    };
    let regular = || backup(cluster, &["--file", folder, "--keep=2", "--seal"]);
    backup(cluster, &["--file", folder]).ok().await;
    regular().ok().await;
    let is_sealed = |path: &String| fs::read(path).unwrap().starts_with(b"age-encryption.org/");
    assert_eq!(Vec::from_iter(backups().iter().map(is_sealed)), [true, true]);

    let before = cluster.get(&cluster.path("clusterobjectdeployments/app")).await;
    assert_says(
        &rotate_key(cluster).ok().await,
        &["Added key-2", "Keeping key-1 while regular backups need it"],
    );
    assert_says(&rotate_key(cluster).ok().await, &["Added key-3", "Keeping key-1"]);
    assert_eq!(cluster.get(&cluster.path("clusterobjectdeployments/app")).await, before);
    regular().ok().await;
    assert_eq!(key_names(cluster).await, ["key-1", "key-2", "key-3"]);

    replace_data(cluster, None).await;
    await_refusal(cluster, "etcd is empty").await;
    assert_says(
        &on_store(cluster, "restore", &["--file", &backups()[0]]).ok().await,
        &["Restored 2 record(s)"],
    );
    await_store(cluster).await;
    regular().ok().await;
    assert_eq!(key_names(cluster).await, ["key-3"]);
    // age itself opens one, with the key from the Secret.
    let age = tools("age").await.join("bin/age");
    let script = format!(
        "kubectl -n kube-system get secret {} -o jsonpath={{.data.key-3}} | base64 -d | '{}' -d -i - '{}' | gunzip",
        KEYS.rsplit('/').next().unwrap(),
        age.display(),
        backups()[0]
    );
    assert_says(&Command::shell(&cluster.kubeconfig, &script).ok().await, &["app-1"]);
    cluster.restart_server(true).await;
    roll_out(cluster, &application("app", &["a"], "2")).await;
    let is_sealed = async || metric(&cluster.metrics_of(0).await, "objectset_store_sealed", "") == 1.0;
    eventually("the metric", is_sealed).await;
}
