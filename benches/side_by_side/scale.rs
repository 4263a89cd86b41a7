//! Ten thousand deployments: a restart, a failover, and the memory that they take.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use objectset_sandbox::{Options, Process};
use serde_json::Value;

use crate::{
    fleet::{self, apply_all, small, until_sets},
    harness::{Cluster, Scratch, build, metric, options, peak_memory, within},
    inputs,
    measure::{Samples, cpu_seconds, duration, heading, resident_mib, send, until_quiet},
};

const READY: &[&str] = &["AllObjectsReady"];
const SMALL: usize = 10_000;
const LARGE: usize = 1_000;
const REVISIONS: usize = 5;
const SCRAPES: usize = 20;

pub async fn run() {
    heading(&["Restart", "CPU", "Until settled", "Writes", "Resident MiB before", "Peak MiB"]);
    let cluster = Cluster::start(Options { replicas: 2, ..options() }).await;
    let [first, second] = [0, 1].map(|replica| &cluster.replicas[replica].process);
    second.stop().await;
    for count in [SMALL / 10, SMALL] {
        apply_all(&cluster, count, |index| small(&format!("small{index}"), "1")).await;
        until_sets(&cluster, READY, count).await;
        restart(&cluster, &format!("{count} small deployments"), count).await;
    }
    let mut scrapes = Samples::default();
    let mut bytes = 0;
    for _ in 0..SCRAPES {
        scrapes.time(async { bytes = cluster.metrics_of(0).await.len() }).await;
    }
    let after_scrapes = peak_mib(first);
    let failover = fail_over(&cluster, first, second).await;

    let manifests = inputs::large();
    for revision in 1..=REVISIONS {
        let text = revision.to_string();
        apply_all(&cluster, SMALL, |index| small(&format!("small{index}"), &text)).await;
        apply_all(&cluster, LARGE, |index| large(&format!("large{index}"), &manifests, &text)).await;
        until_sets(&cluster, &["Archived"], (SMALL + LARGE) * (revision - 1)).await;
        until_sets(&cluster, READY, SMALL + LARGE).await;
    }
    let peak = peak_mib(first);
    restart(&cluster, "10,000 small and 1,000 of 541 KB, with five revisions each", SMALL + LARGE).await;
    let weight = metric(&cluster.metrics_of(0).await, "objectset_store_weight_bytes", "");
    drop(cluster);
    println!(
        "\nWhile those were rolled out, the peak was {peak:.0} MiB. They weigh {:.0} MiB.",
        weight / 1_048_576.0
    );
    println!(
        "With 10,000 deployments, a new one was ready {} after the Lease had passed on.",
        duration(failover)
    );
    println!(
        "A scrape of their metrics, {} KB, took {}. The peak after {SCRAPES} was {after_scrapes:.0} MiB.",
        bytes / 1_000,
        duration(scrapes.median())
    );
}

/// Thirty-six sets of 30 MB, which the last release has stored if `RELEASED_DIR` has it.
pub async fn huge_sets() {
    const SETS: usize = 36;
    let (dir, current) = (Scratch::default(), options().binary);
    let released =
        std::env::var_os("RELEASED_DIR").map(|folder| Path::new(&folder).join("objectset-apiserver"));
    let (link, writer) =
        (dir.join("server"), if released.is_some() { "the last release" } else { "this build" });
    symlink(released.as_ref().unwrap_or(&current), &link).unwrap();
    let cluster = Cluster::start(Options::new(&link).flag("--no-controller")).await;
    for index in 0..SETS {
        let object = |part| {
            let name = format!("huge{index}-{part}");
            build::config_map("default", &name, &format!("{name:20}").repeat(50_000))
        };
        let set = build::set(&format!("huge{index}"), 1, [build::phase("all", (0..30).map(object))]);
        send(cluster.http().post(&cluster.path("clusterobjectsets"), &set)).await;
    }
    fs::remove_file(&link).and_then(|()| symlink(current, &link)).unwrap();
    cluster.restart_server(true).await;
    until_sets(&cluster, READY, SETS).await;
    let listed = send(cluster.http().get(&cluster.path("clusterobjectsets"))).await.body.len();
    println!(
        "\nOpening 36 sets that {writer} has stored, rolling them out and listing their {} MB took at most {:.0} MiB.",
        listed / 1_000_000,
        peak_mib(&cluster.replicas[0].process)
    );
}

/// An operator's manifests as the text of ConfigMaps that no other deployment has. A revision changes one line.
fn large(name: &str, manifests: &[Value], text: &str) -> Value {
    const BYTES: usize = 541_000;
    let copies = manifests.iter().enumerate().map(|(index, manifest)| {
        build::config_map("default", &format!("{name}-{index}"), &manifest.to_string().replace('"', "'"))
    });
    let copies = Vec::from_iter(copies);
    let missing = BYTES.saturating_sub(copies.iter().map(|copy| copy.to_string().len()).sum());
    let settings = build::config_map("default", name, &format!("{text}{}", " ".repeat(missing.min(60_000))));
    build::deployment(name, [build::phase("all", copies.into_iter().chain([settings]))])
}

fn peak_mib(process: &Process) -> f64 {
    peak_memory(process.pid().unwrap()).unwrap() as f64 / 1_048_576.0
}

/// Kills the server, and lets it start and come to rest.
async fn restart(cluster: &Cluster, title: &str, sets: usize) {
    let process = &cluster.replicas[0].process;
    until_quiet(cluster.processes()).await;
    let (writes, resident, mut took) = (
        fleet::writes(cluster, |it| matches!(it, "configmaps" | "events")).await,
        resident_mib(process),
        Samples::default(),
    );
    process.kill();
    process.start().unwrap();
    let settle = async {
        until_sets(cluster, READY, sets).await;
        until_quiet([process].into_iter()).await;
    };
    took.time(settle).await;
    let (cpu, writes) = (
        cpu_seconds(process),
        fleet::writes(cluster, |it| matches!(it, "configmaps" | "events")).await - writes,
    );
    println!(
        "| {title} | {cpu:.2} s | {} | {writes} | {resident:.0} | {:.0} |",
        duration(took.median()),
        peak_mib(process)
    );
}

/// The milliseconds from the second replica's taking the Lease until a new deployment is ready.
async fn fail_over(cluster: &Cluster, first: &Process, second: &Process) -> f64 {
    second.start().unwrap();
    cluster.route_to(1).await.unwrap();
    until_quiet(cluster.processes()).await;
    first.kill();
    let leads = async || cluster.metrics_of(1).await.contains("objectset_controller_leader 1");
    let lease = format!(
        "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name=objectset-apiserver.{}",
        cluster.api_group
    );
    within(Duration::from_secs(60), "the Lease", leads).await;
    let lease = cluster.http().get(&lease).ok().await;
    let acquired: jiff::Timestamp =
        lease["items"][0]["spec"]["acquireTime"].as_str().unwrap().parse().unwrap();
    fleet::roll_out(cluster, &small("after-failover", "")).await;
    let took = jiff::Timestamp::now().duration_since(acquired).as_secs_f64() * 1e3;
    send(cluster.http().delete(&cluster.path("clusterobjectdeployments/after-failover"))).await;
    first.start().unwrap();
    cluster.route_to(0).await.unwrap();
    second.stop().await;
    took
}
