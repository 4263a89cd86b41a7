//! Time and memory at the usual size and at ten times that.

use std::collections::HashSet;

use crate::{
    api::Sets,
    harness::{Cluster, Http, build, eventually, options},
    inputs,
    measure::{CLIENTS, Samples, duration, heading, resident_mib, send, send_all},
};

/// Pairs of what was measured and its value, which is milliseconds unless the name says MiB.
type Figures = Vec<(&'static str, f64)>;

fn print(sizes: &str, usual: Figures, tenfold: Figures) {
    for ((work, usual), (_, tenfold)) in usual.into_iter().zip(tenfold) {
        let show = |value: f64| if work.contains("MiB") { format!("{value:.0}") } else { duration(value) };
        println!("| {sizes}: {work} | {} | {} | {:.1}x |", show(usual), show(tenfold), tenfold / usual);
    }
}

async fn without_controller() -> Cluster {
    let cluster = Cluster::start(options().flag("--no-controller")).await;
    cluster.control_plane.controller_manager.kill();
    cluster
}

fn memory(cluster: &Cluster) -> f64 {
    resident_mib(&cluster.replicas[0].process)
}

pub async fn run() {
    heading(&["Work", "Usual", "Tenfold", "Growth"]);
    print("1,000 and 10,000 small sets", many_sets(1_000).await, many_sets(10_000).await);
    let cluster = without_controller().await;
    let (large, huge) =
        (one_set(&cluster, "a", inputs::large()).await, one_set(&cluster, "b", inputs::huge()).await);
    print("a 0.5 MB and a 5 MB set", large, huge);
    drop(cluster);
    print("100 and 1,000 deployments of four objects", deployments(100).await, deployments(1_000).await);

    heading(&["Resident memory", "MiB"]);
    println!("| Idle, with the controllers | {:.0} |", memory(&Cluster::start(options()).await));
    holding_and_writing().await;
}

async fn median_of(rounds: usize, request: impl Fn(usize) -> crate::harness::Request) -> f64 {
    let mut samples = Samples::default();
    for round in 0..rounds {
        samples.time(send(request(round))).await;
    }
    samples.median()
}

async fn many_sets(count: usize) -> Figures {
    let cluster = without_controller().await;
    let sets = Sets::new(cluster.http(), &cluster.api_group, inputs::small());
    let mut figures = vec![
        ("create all", send_all(count, |index| sets.create(&format!("a{index}"))).await),
        ("list all", median_of(5, |_| sets.list("")).await),
        ("one status patch", median_of(100, |round| sets.patch_status("a0", round)).await),
        ("resident MiB", memory(&cluster)),
    ];
    let (replica, mut restart) = (&cluster.replicas[0], Samples::default());
    let direct = Http::new(&cluster.admin_at(&replica.direct));
    replica.process.kill();
    replica.process.start().unwrap();
    let serves = async || {
        let response = direct.get(&cluster.path("clusterobjectsets/a0-1")).try_send().await;
        response.is_ok_and(|response| response.code == 200)
    };
    restart.time(eventually("service", serves)).await;
    figures.push(("restart until served", restart.median()));
    figures
}

async fn one_set(cluster: &Cluster, prefix: &str, objects: Vec<serde_json::Value>) -> Figures {
    const ROUNDS: usize = 20;
    let (sets, first) = (Sets::new(cluster.http(), &cluster.api_group, objects), format!("{prefix}0"));
    let before = memory(cluster);
    vec![
        ("create", median_of(ROUNDS, |round| sets.create(&format!("{prefix}{round}"))).await),
        ("get", median_of(ROUNDS, |_| sets.get(&first)).await),
        ("status patch", median_of(ROUNDS, |round| sets.patch_status(&first, round)).await),
        ("resident MiB more for 20", memory(cluster) - before),
    ]
}

async fn deployments(count: usize) -> Figures {
    let cluster = Cluster::start(options()).await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let mut watch = http.get(&format!("{collection}?watch=true")).lines().await;
    let create = |index| {
        let object = |part| build::config_map("default", &format!("d{index}-{part}"), "text");
        let phases =
            [build::phase("first", [object(0), object(1)]), build::phase("second", [object(2), object(3)])];
        http.post(&collection, &build::deployment(&format!("d{index}"), phases))
    };
    let all_ready = async {
        let mut ready = HashSet::new();
        while ready.len() < count {
            let deployment = watch.next_json().await.unwrap()["object"].take();
            let mut conditions = deployment["status"]["conditions"].as_array().into_iter().flatten();
            if conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
                ready.insert(deployment["metadata"]["name"].to_string());
            }
        }
    };
    let mut samples = Samples::default();
    samples.time(async { tokio::join!(send_all(count, create), all_ready) }).await;
    vec![("creation to Ready", samples.median()), ("resident MiB", memory(&cluster))]
}

async fn holding_and_writing() {
    const STEP: usize = 25_000;
    let cluster = without_controller().await;
    let small = Sets::new(cluster.http(), &cluster.api_group, inputs::small());
    let large = Sets::new(cluster.http(), &cluster.api_group, inputs::large());
    send_all(1_050, |index| if index < 1_000 { &small } else { &large }.create(&format!("a{index}"))).await;
    println!("| Holding 1,000 small and 50 large sets | {:.0} |", memory(&cluster));

    // Past kube-apiserver, which would only make this slower.
    let direct = Http::new(&cluster.admin_at(&cluster.replicas[0].direct));
    let small = Sets::new(direct, &cluster.api_group, Vec::new());
    for step in 0..4 {
        let patch = |index| small.patch_status(&format!("a{}", index % 1_000), step * STEP + index);
        let rate = STEP as f64 * 1e3 / send_all(STEP, patch).await;
        let (done, resident) = ((step + 1) * STEP / 1_000, memory(&cluster));
        println!(
            "| After {done},000 status writes ({rate:.0} a second from {CLIENTS} direct clients) | {resident:.0} |"
        );
    }
}
