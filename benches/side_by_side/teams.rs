//! A team's list beside an administrator's, among the records of many teams.

use serde_json::json;

use crate::{
    fleet::{apply_all, small},
    harness::{Cluster, Http, eventually, options},
    measure::{Samples, compare, heading, send},
};

const RECORDS: usize = 10_000;
const ACCOUNTS: usize = 100;
const ROUNDS: usize = 50;

pub async fn run() {
    let cluster = Cluster::start(options().flag("--no-controller")).await;
    apply_all(&cluster, RECORDS, |index| {
        let mut deployment = small(&format!("small{index}"), "1");
        let account = json!({"namespace": format!("team{}", index % ACCOUNTS), "name": "installer"});
        deployment["spec"]["template"]["spec"]["serviceAccount"] = account;
        deployment
    })
    .await;
    for line in [
        "create namespace team0",
        "create rolebinding member -n team0 --clusterrole=edit --user=member",
        "create clusterrole lister --verb=list --resource=clusterobjectdeployments",
        "create clusterrolebinding member --clusterrole=lister --user=member",
    ] {
        cluster.kubectl(&Vec::from_iter(line.split(' '))).ok().await;
    }
    let member =
        Http::from_kubeconfig(&cluster.control_plane.write_kubeconfig("member", None).unwrap()).await;
    let (clients, collection) = ([member, cluster.http()], cluster.path("clusterobjectdeployments"));
    let sees_its_own = async || {
        let answer = clients[0].get(&collection).send().await;
        answer.code == 200 && answer.json()["items"].as_array().unwrap().len() == RECORDS / ACCOUNTS
    };
    eventually("the team's rights", sees_its_own).await;

    heading(&["Work", "Samples", "A team: median (p99)", "An administrator: median (p99)", "Ratio"]);
    for (work, query) in
        [("List among 10,000 records of 100 accounts", ""), ("Its first page of 500", "limit=500")]
    {
        let mut samples = <[Samples; 2]>::default();
        for side in (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2]) {
            samples[side].time(send(clients[side].get(&format!("{collection}?{query}")))).await;
        }
        compare(work, &samples);
    }
}
