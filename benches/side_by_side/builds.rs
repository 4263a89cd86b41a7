//! This build beside another, which `BASELINE_SERVER` names. Each has a cluster of its own, and they take turns.

use objectset_sandbox::Options;

use crate::{
    api::{Both, Sets, on_both, take_turns},
    fleet::{apply_all, small, until_sets},
    harness::{Cluster, options},
    inputs,
    measure::{Samples, compare, heading, until_quiet},
};

const READY: &[&str] = &["AllObjectsReady"];
const DEPLOYMENTS: usize = 10_000;
const RESTARTS: usize = 5;

pub async fn run() {
    let Some(baseline) = std::env::var_os("BASELINE_SERVER") else { return };
    let start = |options: Options| Cluster::start(options.flag("--no-controller"));
    let clusters = [start(options()).await, start(Options::new(baseline)).await];
    let large: Both = clusters.each_ref().map(|it| Sets::new(it.http(), &it.api_group, inputs::large()));

    heading(&["Work", "Samples", "This build: median (p99)", "The other: median (p99)", "Ratio"]);
    take_turns("Large: create", &large, 200, |sets, round| sets.create(&format!("a{round}"))).await;
    take_turns("Large: get", &large, 200, |sets, _| sets.get("a200")).await;
    take_turns("List of 203 large, some read from etcd", &large, 20, |sets, _| sets.list("")).await;
    on_both(&large, Sets::clear).await;

    for cluster in &clusters {
        cluster.restart_server(true).await;
        apply_all(cluster, DEPLOYMENTS, |index| small(&format!("small{index}"), "1")).await;
        until_sets(cluster, READY, DEPLOYMENTS).await;
    }
    let mut samples = <[Samples; 2]>::default();
    for side in (0..RESTARTS).flat_map(|round| [round % 2, 1 - round % 2]) {
        until_quiet(clusters.iter().flat_map(|cluster| cluster.processes())).await;
        let process = &clusters[side].replicas[0].process;
        process.kill();
        process.start().unwrap();
        samples[side].time(until_sets(&clusters[side], READY, DEPLOYMENTS)).await;
    }
    compare("Restart with 10,000 deployments, until all count as Ready", &samples);
}
