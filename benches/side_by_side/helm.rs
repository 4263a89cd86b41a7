//! Install, one-line upgrade and removal, beside `helm --wait` with its rate limit lifted. Our input is either
//! the manifests, or the chart.

use std::{fs, path::Path};

use objectset_sandbox::Program;

use crate::{
    cost::{self, Cost},
    floor,
    harness::{Cluster, Command, build, bundle_path, bundles, options, setting},
    measure::{compare, heading, send},
};

const STEPS: [&str; 3] = ["install", "one-line upgrade", "removal"];

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Manifests,
    /// A chart in which the line is a value.
    Chart,
}

pub async fn run(input: Input) {
    heading(&["Work", "Samples", "We: median (p99)", "Helm: median (p99)", "Ratio"]);
    let mut costs = Vec::new();
    if bundles().is_some() {
        let manifests = fs::read_to_string(bundle_path("upgrades/cert-manager/after.yaml")).unwrap();
        costs = package(input, "cert-manager", "cert-manager", &manifests, ["--v=2", "--v=3"]).await;
    }
    let config_map = |index| format!("---\n{}\n", build::config_map("many", &format!("c{index}"), "before"));
    costs.extend(
        package(
            input,
            "1,000 ConfigMaps",
            "many",
            &String::from_iter((0..1_000).map(config_map)),
            ["before", "after"],
        )
        .await,
    );
    cost::print(&costs);
}

/// Each sample has a cluster of its own. A step begins when all programs have come to rest after the last.
/// Prints the times, and returns the costs.
async fn package(
    input: Input,
    title: &str,
    namespace: &str,
    manifests: &str,
    [old, new]: [&str; 2],
) -> Vec<(String, Cost)> {
    let steps = if input == Input::Chart { &STEPS[..2] } else { &STEPS };
    let mut costs = Vec::from_iter(steps.iter().map(|_| <[Cost; 2]>::default()));
    let mut floors = <[Cost; 2]>::default();
    for round in 0..setting("BENCH_ROUNDS", 5) as usize {
        floor::measure(namespace, manifests, &mut floors).await;
        for side in [round % 2, 1 - round % 2] {
            let cluster = Cluster::start(options()).await;
            send(cluster.http().post("/api/v1/namespaces", &build::namespace(namespace))).await;
            let folder = cluster.dir.join("chart");
            for (step, costs) in costs.iter_mut().enumerate() {
                let (chart, line) = (folder.to_str().unwrap(), if step == 0 { old } else { new });
                let template = if input == Input::Chart { "{{ .Values.line }}" } else { line };
                write_chart(&folder, &manifests.replacen(old, template, 1));
                let arguments = match (side, input, STEPS[step]) {
                    (0, _, "removal") => "cod delete package".into(),
                    (0, Input::Manifests, _) => {
                        format!("cod apply package -n {namespace} -f {chart}/templates")
                    }
                    (0, Input::Chart, _) => {
                        format!("cod apply package -n {namespace} --chart {chart} --set line={line}")
                    }
                    (_, _, "removal") => "uninstall package".into(),
                    _ => format!("upgrade --install package {chart} --set line={line}"),
                };
                let command = match side {
                    0 => ours(&cluster, &arguments),
                    _ => helm(&cluster, &format!("{arguments} -n {namespace}")),
                };
                costs[side].of(&cluster, command.ok()).await;
            }
        }
    }
    let mut rows = Vec::new();
    for (step, [ours, helm]) in steps.iter().zip(costs) {
        let form = if input == Input::Chart { " as a chart" } else { "" };
        compare(&format!("Beside Helm, {title}{form}: {step}"), &[ours.time.clone(), helm.time.clone()]);
        rows.extend([(format!("{title}: {step}"), ours), (format!("{title}: {step}, Helm"), helm)]);
    }
    rows.extend(steps[1..].iter().map(|step| format!("{title}: {step}, floor")).zip(floors));
    rows
}

fn write_chart(folder: &Path, template: &str) {
    fs::create_dir_all(folder.join("templates")).unwrap();
    fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: package, version: 1.0.0}").unwrap();
    fs::write(folder.join("templates/all.yaml"), template).unwrap();
}

fn ours(cluster: &Cluster, arguments: &str) -> Command {
    let helm = Program::Helm.locate().unwrap();
    cluster.kubectl(&Vec::from_iter(arguments.split(' '))).with_folder(helm.parent().unwrap())
}

fn helm(cluster: &Cluster, arguments: &str) -> Command {
    let flags = ["--wait", "--qps=100000", "--burst-limit=100000"];
    cluster.helm(&Vec::from_iter(arguments.split(' ').chain(flags)))
}
