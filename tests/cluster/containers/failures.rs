//! Root causes and rollbacks, with a real kubelet and scheduler.

use futures::future::join_all;
use tokio::time::Instant;

use super::{node::BUSYBOX, *};
use crate::{
    rollout::app::with,
    upgrades::{hook, list, pod_template},
};

const CRASH: &str = "echo the database is away; exit 3";

fn shell(script: &str) -> Value {
    json!({"args": ["sh", "-c", script]})
}

/// A workload with one sleeping container, and changes to that and to its pod.
fn workload(kind: &str, container: Value, pod: Value) -> Value {
    let container = with(json!({"name": "main", "image": BUSYBOX, "args": ["sleep", "infinity"]}), container);
    let pod = with(json!({"containers": [container], "terminationGracePeriodSeconds": 1}), pod);
    let mut workload = with(build::workload("", "main", "", true), pod_template(json!({"spec": pod})));
    (workload["kind"], workload["metadata"]) = (json!(kind), json!({"name": "main"}));
    if kind == "Job" {
        let template = with(workload["spec"]["template"].take(), json!({"spec": {"restartPolicy": "Never"}}));
        (workload["apiVersion"], workload["spec"]) =
            (json!("batch/v1"), json!({"template": template, "backoffLimit": 0}));
    }
    workload
}

/// Installs the objects, and prints how long after the cluster's `sign` the status says all that is `expected`.
async fn assert_named(node: &Node, name: &str, objects: Vec<Value>, sign: &str, expected: &[&str]) {
    let apply = format!("cod apply {name} -n {name} --create-namespace --wait=false -f -");
    node.kubectl(&apply).stdin(list(&Vec::from_iter(&objects))).ok().await;
    let until = async |path: String, texts: &[&str]| {
        let has_all = async || {
            let found = node.http.get(&path).send().await.text().replace('\\', "");
            if texts.iter().all(|text| found.contains(text)) { Ok(Instant::now()) } else { Err(found) }
        };
        eventually(name, has_all).await
    };
    let sign = [sign];
    let (known, named) = tokio::join!(
        until(format!("/api/v1/namespaces/{name}/events"), &sign),
        until(format!("{DEPLOYMENTS}/{name}"), expected)
    );
    println!("{name}: named {:.1?} after the cluster's Event", named.saturating_duration_since(known));
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn each_cause_is_named() {
    let node = Node::get().await;
    node.install().await;
    let [container, pod] =
        [|it| workload("Deployment", it, json!({})), |it| workload("Deployment", json!({}), it)];
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
    let restricted = with(
        build::namespace("security"),
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let claim = with(build::volume_claim("claim", "data"), json!({"spec": {"storageClassName": "absent"}}));
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let probe = json!({"readinessProbe": {"tcpSocket": {"port": 81}, "periodSeconds": 1}});
    let cases: [(_, _, _, &[&str]); 10] = [
        (
            "image",
            vec![container(json!({"image": "localhost/absent:1"}))],
            "Failed to pull",
            &["ImagePullBackOff: container main of pod", "localhost/absent:1"],
        ),
        (
            "crash",
            vec![container(shell(CRASH))],
            "Started",
            &["CrashLoopBackOff: container main of pod", "code 3"],
        ),
        (
            "scheduler",
            vec![pod(json!({"nodeSelector": {"disk": "gold"}}))],
            "FailedScheduling",
            &["didn't match Pod's node affinity/selector"],
        ),
        (
            "probe",
            vec![container(probe)],
            "Readiness probe failed",
            &["fails its readiness probe", "connection refused"],
        ),
        ("quota", vec![quota, pod(json!({}))], "exceeded quota", &["exceeded quota: none"]),
        ("security", vec![restricted, pod(json!({}))], "FailedCreate", &["violates PodSecurity"]),
        (
            "class",
            vec![pod(json!({"priorityClassName": "absent"}))],
            "FailedCreate",
            &["no PriorityClass with name absent"],
        ),
        (
            "account",
            vec![pod(json!({"serviceAccountName": "absent"}))],
            "FailedCreate",
            &[r#"serviceaccount "absent" not found"#],
        ),
        ("claim", vec![claim, pod(volumes)], "FailedScheduling", &["the claim data is not bound"]),
        (
            "job",
            vec![workload("Job", shell(CRASH), json!({}))],
            "BackoffLimitExceeded",
            &["ObjectFailed", "BackoffLimitExceeded", "code 3"],
        ),
    ];
    join_all(cases.map(|(name, objects, sign, expected)| assert_named(&node, name, objects, sign, expected)))
        .await;
    for name in ["crash", "job"] {
        let status = node.kubectl(&format!("cod status {name}")).ok().await;
        assert_says(&status, &["| the database is away"]);
        println!("{status}");
    }
    let told = node.kubectl("get cod,cos,events -A -o jsonpath={.items[*]['status','message']}").ok().await;
    assert!(told.contains("code 3") && !told.contains("database is away"));
    node.kubectl("delete cod --all --wait=false").ok().await;
}

/// Upgrades from `good` to `bad`, and expects to end on the old content with the `cause` in the history.
async fn assert_rolls_back(node: &Node, name: &str, flags: &str, [good, bad]: [Value; 2], cause: &str) {
    let apply = |objects: &Value| {
        let line = format!(
            "cod apply {name} -n {name} --create-namespace --on-failure=rollback --progress-deadline=1 {flags} -f -"
        );
        node.kubectl(&line).stdin(objects.to_string())
    };
    apply(&good).ok().await;
    let installed = node.kubectl(&format!("cod manifests {name}")).ok().await;
    let upgrade = async {
        let failed = apply(&bad).run().await;
        println!("{}{}", failed.stdout, failed.stderr);
        assert_eq!(failed.code, Some(1));
        assert_says(&failed.stderr, &["has been rolled back", cause]);
        assert_eq!(failed.stdout.contains("| the database is away"), cause == "code 3");
    };
    match name.starts_with("web") {
        true => assert_eq!(web::answers_during(&node.web_address(name).await, "old", upgrade).await, ["old"]),
        false => upgrade.await,
    }
    let history = node.kubectl(&format!("cod history {name}")).ok().await;
    println!("{history}");
    assert_says(&history, &[cause, "Rollback to revision 1"]);
    assert_eq!(node.kubectl(&format!("cod manifests {name}")).ok().await, installed);
    eventually("the old pods alone", async || {
        let is_good = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && !pod["spec"].to_string().contains("exit 3")
        };
        node.pods(name).await.iter().all(|pod| is_good(pod) || pod["spec"]["restartPolicy"] == "Never")
    })
    .await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn each_failed_upgrade_is_rolled_back() {
    let node = Node::get().await;
    node.install().await;
    let web = |name, change| [web::objects(name, "old", json!({})), web::objects(name, "new", change)];
    let pair = |kind, change| [workload(kind, json!({}), json!({})), workload(kind, change, json!({}))];
    let [old, new] = pair("Deployment", json!({"args": ["sleep", "1d"]}));
    let migration = hook(workload("Job", shell(CRASH), json!({})), "pre-upgrade");
    let hooked = json!({"apiVersion": "v1", "kind": "List", "items": [new, migration]});
    let ready = json!({"readinessProbe": {"exec": {"command": ["true"]}, "initialDelaySeconds": 1}});
    let cases = [
        ("web-image", "", web("web-image", json!({"image": "localhost/absent:1"})), "ImagePullBackOff"),
        ("web-crash", "", web("web-crash", shell(CRASH)), "code 3"),
        ("late", "--min-ready=10s", pair("Deployment", shell(&format!("sleep 4; {CRASH}"))), "code 3"),
        ("hook", "", [old, hooked], "code 3"),
        ("database", "", pair("StatefulSet", with(shell(CRASH), ready)), "code 3"),
    ];
    join_all(
        cases.map(|(name, flags, objects, cause)| assert_rolls_back(&node, name, flags, objects, cause)),
    )
    .await;
    node.kubectl("delete cod --all --wait=false").ok().await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn a_test_hook_that_fails_shows_its_log() {
    let node = Node::get().await;
    node.install().await;
    let job = hook(workload("Job", shell(CRASH), json!({})), "test");
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], "spec": job["spec"]["template"]["spec"]});
    for test in [&job, &pod] {
        node.kubectl("cod apply tested -n tested --create-namespace -f -").stdin(list(&[test])).ok().await;
        let failed = node.kubectl("cod test tested").run().await;
        assert!(failed.code == Some(1) && failed.stdout.contains("| the database is away"), "{failed:?}");
    }
    node.kubectl("cod delete tested").ok().await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn a_stateful_set_with_a_bad_image_is_corrected_and_keeps_its_data() {
    let node = Node::get().await;
    node.install().await;
    let folder = format!("{}/volume", std::env::var("NODE").unwrap());
    let size = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "local"});
    let disk =
        json!({"capacity": {"storage": "1Gi"}, "hostPath": {"path": folder, "type": "DirectoryOrCreate"}});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "mended"}, "spec": with(size.clone(), disk)});
    let claim = json!({"metadata": {"name": "data"}, "spec": with(size, json!({"resources": {"requests": {"storage": "1Gi"}}}))});
    let apply = |image: &str, version: &str, flags: &str| {
        let script = shell(&format!("echo {version} >>/data/starts; cat /data/starts; exec sleep infinity"));
        let container =
            with(script, json!({"image": image, "volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
        let database = with(
            workload("StatefulSet", container, json!({})),
            json!({"spec": {"volumeClaimTemplates": [claim]}}),
        );
        node.kubectl(&format!("cod apply mended -n mended --create-namespace {flags} -f -"))
            .stdin(list(&[&volume, &database]))
    };
    let break_it = async || {
        apply("localhost/absent:1", "bad", "--wait=false").ok().await;
        let status = async || node.kubectl("cod status mended").ok().await.contains("ImagePullBackOff");
        eventually("the broken pod", status).await;
    };
    apply(BUSYBOX, "1", "").ok().await;
    break_it().await;
    apply(BUSYBOX, "2", "").ok().await;
    break_it().await;
    node.kubectl("cod undo mended").ok().await;
    eventually("the data", async || node.kubectl("logs main-0 -n mended").ok().await == "1\n2\n2\n").await;
    node.kubectl("delete cod --all --wait=false").ok().await;
}
