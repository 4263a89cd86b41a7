use objectset_sandbox::Program;

use super::*;
use crate::harness::{Command, options};

#[tokio::test]
async fn a_full_etcd_and_a_damaged_record_are_explained_and_can_be_repaired() {
    let cluster = Cluster::start(options().flag("--no-controller")).await;
    let (member, replica) = (&cluster.etcd.members[0], &cluster.replicas[0].process);
    let etcdctl = async |args: &[&str]| {
        let command = Command::new(Program::Etcdctl.locate().unwrap(), args);
        command.env("ETCDCTL_ENDPOINTS", member.url()).ok().await
    };
    let restart_etcd_with_quota = async |bytes: u64| {
        member.process.stop().await;
        member.process.edit_args(|args| args.push(format!("--quota-backend-bytes={bytes}")));
        member.process.start().unwrap();
        member.wait_until_ready().await.unwrap();
        await_store(&cluster).await;
    };
    let [first, second] = ["first", "second"].map(|name| application(name, &["a"], "1"));
    cluster.apply(&first).await;
    let chunk = etcdctl(&["get", "--prefix", "--keys-only", "/objectset/"]).await;
    let chunk = chunk.lines().find(|key| key.contains("/content/")).unwrap();

    restart_etcd_with_quota(1).await;
    let refusal = cluster.kubectl(&["apply", "-f", "-"]).stdin(second.to_string()).fails().await;
    assert!(refusal.contains("etcd is full") && refusal.contains("etcdctl alarm disarm"), "{refusal}");
    let deployments = cluster.path("clusterobjectdeployments");
    assert_eq!(cluster.http().post(&deployments, &second).send().await.code, 507);
    assert_eq!(cluster.http().get(&deployments).ok().await["items"].as_array().unwrap().len(), 1);
    etcdctl(&["alarm", "disarm"]).await;
    restart_etcd_with_quota(1 << 30).await;
    cluster.apply(&second).await;

    etcdctl(&["put", chunk, "rubbish"]).await;
    // Until then the replica would go on serving the good content, from memory or from etcd's history.
    let status: Value = serde_json::from_str(&etcdctl(&["get", "none", "-w", "json"]).await).unwrap();
    etcdctl(&["compact", &status["header"]["revision"].to_string()]).await;
    replica.stop().await;
    replica.start().unwrap();
    cluster.route_to(0).await.unwrap();
    let head = "/objectset/olm.operatorframework.io/index/clusterobjectdeployments/first";
    let names_the_keys = |text: &str| {
        text.contains("damaged") && text.contains(head) && text.contains(chunk.trim_end_matches("0000"))
    };
    let error = cluster.kubectl(&["get", "cod", "first"]).fails().await;
    assert!(error.contains("InternalError") && names_the_keys(&error), "{error}");
    let listed = cluster.kubectl(&["get", "cod"]).run().await;
    assert!(
        listed.stdout.contains("first") && listed.stdout.contains("second") && names_the_keys(&listed.stderr),
        "{listed:?}"
    );
    cluster.kubectl(&["get", "cod", "second"]).ok().await;

    etcdctl(&["del", head]).await;
    cluster.wait_until_gone(&format!("{deployments}/first")).await;
    cluster.apply(&first).await;
}
