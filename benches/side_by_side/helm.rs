//! Install, one-line upgrade and removal, beside `helm --wait` with its rate limit lifted. Our input is either
//! the manifests, or the chart.

use std::{fs, path::Path};

use objectset_sandbox::Program;

use crate::{
    fleet::writes,
    harness::{Cluster, Command, build, bundle_path, bundles, options, setting},
    measure::{Samples, compare, cpu_seconds, heading, send, until_quiet},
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
    heading(&[
        "Until all is at rest",
        "Writes",
        "CPU, s",
        "Of that: kube-apiserver",
        "This server",
        "Helm: writes",
        "CPU, s",
        "Ratio",
    ]);
    costs.iter().for_each(|row| println!("{row}"));
}

/// What a step costs the cluster until all is at rest. The command's own processor time is not part of it.
#[derive(Default)]
struct Cost {
    writes: Samples,
    /// The processor seconds of all programs, of kube-apiserver, and of this server.
    seconds: [Samples; 3],
}

impl Cost {
    async fn of(&mut self, cluster: &Cluster, step: impl Future) {
        // Leases are renewed all the time.
        let writes = async || writes(cluster, |resource| resource != "leases").await;
        let (apiserver, server) = (&cluster.control_plane.apiserver, &cluster.replicas[0].process);
        let seconds =
            || [cluster.processes().map(cpu_seconds).sum(), cpu_seconds(apiserver), cpu_seconds(server)];
        until_quiet(cluster.processes()).await;
        let (earlier_writes, earlier_seconds) = (writes().await, seconds());
        step.await;
        until_quiet(cluster.processes()).await;
        for ((samples, now), before) in self.seconds.iter_mut().zip(seconds()).zip(earlier_seconds) {
            samples.add(now - before);
        }
        self.writes.add(writes().await - earlier_writes);
    }

    fn row(work: &str, [ours, helm]: &[Self; 2]) -> String {
        let ([all, apiserver, server], theirs) =
            (ours.seconds.each_ref().map(Samples::median), helm.seconds[0].median());
        let [our_writes, their_writes] = [ours, helm].map(|cost| cost.writes.median());
        format!(
            "| {work} | {our_writes} | {all:.2} | {apiserver:.2} | {server:.2} | {their_writes} | {theirs:.2} | {:.2} |",
            all / theirs
        )
    }
}

/// Each sample has a cluster of its own. A step begins when all programs have come to rest after the last.
/// Prints the times, and returns the rows of the costs.
async fn package(
    input: Input,
    title: &str,
    namespace: &str,
    manifests: &str,
    [old, new]: [&str; 2],
) -> Vec<String> {
    let steps = if input == Input::Chart { &STEPS[..2] } else { &STEPS };
    let mut samples = Vec::from_iter(steps.iter().map(|_| <[Samples; 2]>::default()));
    let mut costs = Vec::from_iter(steps.iter().map(|_| <[Cost; 2]>::default()));
    for round in 0..setting("BENCH_ROUNDS", 5) as usize {
        for side in [round % 2, 1 - round % 2] {
            let cluster = Cluster::start(options()).await;
            send(cluster.http().post("/api/v1/namespaces", &build::namespace(namespace))).await;
            let folder = cluster.dir.join("chart");
            for (step, samples) in samples.iter_mut().enumerate() {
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
                costs[step][side].of(&cluster, samples[side].time(command.ok())).await;
            }
        }
    }
    for (step, samples) in steps.iter().zip(&samples) {
        let form = if input == Input::Chart { " as a chart" } else { "" };
        compare(&format!("Beside Helm, {title}{form}: {step}"), samples);
    }
    steps.iter().zip(&costs).map(|(step, costs)| Cost::row(&format!("{title}: {step}"), costs)).collect()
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
