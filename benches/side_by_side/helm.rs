//! Install, one-line upgrade and removal, beside `helm --wait` with its rate limit lifted.

use std::{fs, path::Path};

use crate::{
    harness::{Cluster, Command, build, bundle_path, bundles, options},
    measure::{Samples, compare, heading, send, until_quiet},
};

const ROUNDS: usize = 5;
const STEPS: [&str; 3] = ["install", "one-line upgrade", "removal"];

pub async fn run() {
    heading(&["Work", "Samples", "We: median (p99)", "Helm: median (p99)", "Ratio"]);
    if bundles().is_some() {
        let manifests = fs::read_to_string(bundle_path("upgrades/cert-manager/after.yaml")).unwrap();
        package("cert-manager", "cert-manager", &manifests, ["--v=2", "--v=3"]).await;
    }
    let config_map = |index| format!("---\n{}\n", build::config_map("many", &format!("c{index}"), "before"));
    package("1,000 ConfigMaps", "many", &String::from_iter((0..1_000).map(config_map)), ["before", "after"])
        .await;
}

/// Each sample has a cluster of its own. A step begins when all programs have come to rest after the last.
async fn package(title: &str, namespace: &str, manifests: &str, [old, new]: [&str; 2]) {
    let mut samples = <[[Samples; 2]; 3]>::default();
    for round in 0..ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            let cluster = Cluster::start(options()).await;
            send(cluster.http().post("/api/v1/namespaces", &build::namespace(namespace))).await;
            let chart = cluster.dir.join("chart");
            for (step, samples) in samples.iter_mut().enumerate() {
                write_chart(&chart, &manifests.replacen(old, new, step.min(1)));
                let command = [ours, helm][side](&cluster, step, chart.to_str().unwrap(), namespace);
                until_quiet(cluster.processes()).await;
                samples[side].time(command.ok()).await;
            }
        }
    }
    for (step, samples) in STEPS.iter().zip(&samples) {
        compare(&format!("Beside Helm, {title}: {step}"), samples);
    }
}

/// A chart with nothing to render.
fn write_chart(folder: &Path, manifests: &str) {
    fs::create_dir_all(folder.join("templates")).unwrap();
    fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: package, version: 1.0.0}").unwrap();
    fs::write(folder.join("templates/all.yaml"), manifests).unwrap();
}

fn ours(cluster: &Cluster, step: usize, chart: &str, namespace: &str) -> Command {
    match STEPS[step] {
        "removal" => cluster.kubectl(&["cod", "delete", "package"]),
        _ => cluster.kubectl(&[
            "cod",
            "apply",
            "package",
            "-n",
            namespace,
            "-f",
            &format!("{chart}/templates"),
        ]),
    }
}

fn helm(cluster: &Cluster, step: usize, chart: &str, namespace: &str) -> Command {
    let mut args = vec![["install", "upgrade", "uninstall"][step], "package"];
    args.extend((STEPS[step] != "removal").then_some(chart));
    args.extend(["-n", namespace, "--wait", "--qps=100000", "--burst-limit=100000"]);
    cluster.helm(&args)
}
