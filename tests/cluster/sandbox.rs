//! The sandbox itself, and `dev`.

use objectset_sandbox::{ControlPlane, Etcd};

use crate::harness::{Command, Http, Scratch, build, eventually};

#[tokio::test]
async fn an_etcd_member_comes_back_after_a_kill() {
    let dir = Scratch::default();
    let etcd = Etcd::cluster(&dir, "etcd", 3).await.unwrap();
    let member = &etcd.members[1].process;
    member.kill();
    assert!(member.check_alive().unwrap_err().to_string().contains("etcd-1 ended"));
    member.start().unwrap();
    etcd.wait_until_ready().await.unwrap();
    member.pause();
    assert!(member.stop().await.is_some());
}

#[tokio::test]
async fn the_control_plane_runs_workloads_and_enforces_rbac() {
    let dir = Scratch::default();
    let plane = ControlPlane::start(&dir).await.unwrap();
    let second = ControlPlane::start(&dir).await.err().unwrap();
    assert!(second.to_string().contains("another sandbox is running"));

    let (http, workloads) = (Http::new(&plane.admin), "/apis/apps/v1/namespaces/default/deployments");
    http.post(workloads, &build::workload("default", "held", "a", false)).ok().await;
    http.post(workloads, &build::workload("default", "free", "a", true)).ok().await;
    let status = async |name| http.get(&format!("{workloads}/{name}")).ok().await["status"].take();
    eventually("a ready pod", async || status("free").await["availableReplicas"] == 1).await;
    let kubeconfig = plane.write_kubeconfig("tester", Some("system:masters")).unwrap();
    let wait = ["wait", "pod", "--selector=app=held", "--for=jsonpath={.status.phase}=Running"];
    Command::kubectl(&kubeconfig, &wait).ok().await;
    assert!(status("held").await["availableReplicas"].is_null());

    let stranger = Http::new(&plane.admin.as_user("stranger", &["a", "b"]));
    assert_eq!(stranger.get(workloads).send().await.code, 403);
}
