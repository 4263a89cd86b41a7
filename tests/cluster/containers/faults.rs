//! Restarts, and volumes that are lost.

use super::*;

const SERVER: &str = "exec -i deploy/objectset-apiserver -- objectset-apiserver";

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn a_rolling_restart_of_the_server_or_of_etcd_fails_no_request() {
    let node = Node::get().await;
    node.install().await;
    for workload in ["deployment/objectset-apiserver", "statefulset/objectset-etcd"] {
        let restart = async {
            node.system(&format!("rollout restart {workload}")).await;
            node.until_rolled_out().await;
        };
        assert_eq!(under_load(&node, workload, restart).await, [""; 0]);
    }
    node.assert_no_restart().await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn each_member_rejoins_when_its_volume_is_lost() {
    let node = Node::get().await;
    node.install().await;
    let lose_each = async {
        for member in 0..3 {
            node.lose_volumes(&[member]).await;
            node.until_rolled_out().await;
            node.assert_members(3).await;
        }
    };
    assert_eq!(under_load(&node, "lost volumes", lose_each).await, [""; 0]);
    node.assert_no_restart().await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn two_empty_members_found_nothing_and_after_the_third_one_restore_brings_all_back() {
    let node = Node::get().await;
    node.install().await;
    node.roll_out_web("one").await;
    let (before, deployments) = (node.web_identities().await, node.kubectl("get cod -o name").ok().await);
    let shell = async |line: &str| {
        let script = format!("kubectl -n {SYSTEM} {SERVER} {line} {}/backup", node.dir.display());
        Command::new("sh", &["-c", &script]).kubeconfig(&node.dir.join("admin.conf")).ok().await
    };
    shell("backup >").await;

    // Otherwise the first may be back, and join, before the second has stopped.
    node.kubectl("cordon node").ok().await;
    node.lose_volumes(&[0, 1]).await;
    node.kubectl("uncordon node").ok().await;
    for (member, reason) in [(1, "only the first may found"), (0, "another one may have data")] {
        let log = || node.kubectl(&format!("-n {SYSTEM} logs objectset-etcd-{member}"));
        eventually(reason, async || log().run().await.stdout.contains(reason)).await;
    }
    eventually("the API to give up", async || node.http.get(DEPLOYMENTS).send().await.code == 503).await;
    assert!(!node.system("logs objectset-etcd-0").await.contains("founding"));

    node.lose_volumes(&[2]).await;
    node.until_rolled_out().await;
    eventually("the refusal", async || {
        node.http.get(DEPLOYMENTS).send().await.text().contains("etcd is empty")
    })
    .await;
    let report = shell("restore <").await;
    assert!(report.contains("The store is accepted") && !report.contains("Paused"), "{report}");
    node.until_settled().await;
    assert_eq!(
        (node.web_identities().await, node.kubectl("get cod -o name").ok().await),
        (before, deployments)
    );
    node.roll_out_web("two").await;
}
