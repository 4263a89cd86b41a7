//! Requests, taking turns with the same requests to the CRDs.

use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Http, Lines, REFERENCE_GROUP, Request},
    inputs::{self, SetText},
    measure::{CLIENTS, Samples, bytes_put, compare, cpu_seconds, heading, send, send_all},
};

/// The sets of one server, all with the same content.
pub struct Sets {
    http: Http,
    collection: String,
    text: SetText,
}

impl Sets {
    pub fn new(http: Http, api_group: &str, objects: Vec<Value>) -> Self {
        let collection = format!("/apis/{api_group}/v1/clusterobjectsets");
        Self { http, collection, text: SetText::new(api_group, objects) }
    }

    pub fn create(&self, group: &str) -> Request {
        self.http.request("POST", &self.collection).body("application/json", self.text.named(group))
    }

    pub fn get(&self, group: &str) -> Request {
        self.http.get(&format!("{}/{group}-1", self.collection))
    }

    pub fn list(&self, query: &str) -> Request {
        self.http.get(&format!("{}?{query}", self.collection))
    }

    pub fn patch_status(&self, group: &str, count: usize) -> Request {
        let patch = json!({"status": {"healthyObjects": count}});
        self.http.merge_patch(&format!("{}/{group}-1/status", self.collection), &patch)
    }

    fn apply(&self, group: &str) -> Request {
        let path = format!("{}/{group}-1?fieldManager=bench", self.collection);
        self.http.request("PATCH", &path).body("application/apply-patch+yaml", self.text.named(group))
    }

    pub fn clear(&self) -> Request {
        self.http.delete(&self.collection)
    }
}

/// Ours and the peer's.
pub type Both = [Sets; 2];

pub async fn take_turns(work: &str, both: &Both, rounds: usize, request: impl Fn(&Sets, usize) -> Request) {
    const WARM_UP: usize = 3;
    let mut samples = <[Samples; 2]>::default();
    for round in 0..WARM_UP + rounds {
        if round == WARM_UP {
            samples = Default::default();
        }
        // Whoever goes second meets what the other's request left to do, so they swap.
        for side in [round % 2, 1 - round % 2] {
            samples[side].time(send(request(&both[side], round))).await;
        }
    }
    compare(work, &samples);
}

pub async fn on_both(both: &Both, request: impl Fn(&Sets) -> Request) {
    for sets in both {
        send(request(sets)).await;
    }
}

pub async fn run() {
    let cluster = Cluster::with_reference().await;
    let both = |objects: fn() -> Vec<Value>| {
        [&*cluster.api_group, REFERENCE_GROUP].map(|group| Sets::new(cluster.http(), group, objects()))
    };
    let (small, large) = (both(inputs::small), both(inputs::large));

    heading(&["Work", "Samples", "We: median (p99)", "CRD: median (p99)", "Ratio"]);
    for (size, both, rounds) in [("Large", &large, 50), ("Small", &small, 300)] {
        let work = |verb| format!("{size}: {verb}");
        take_turns(&work("create"), both, rounds, |sets, round| sets.create(&format!("a{round}"))).await;
        on_both(both, |sets| sets.apply("applied")).await;
        take_turns(&work("status patch"), both, rounds, |sets, round| sets.patch_status("applied", round))
            .await;
        take_turns(&work("unchanged apply"), both, rounds, |sets, _| sets.apply("applied")).await;
        take_turns(&work("get"), both, rounds, |sets, _| sets.get("applied")).await;
        on_both(both, Sets::clear).await;
    }
    for index in 0..115 {
        on_both(if index < 100 { &small } else { &large }, |sets| sets.create(&format!("a{index}"))).await;
    }
    take_turns("List of 100 small and 15 large", &small, 20, |sets, _| sets.list("")).await;
    take_turns("The same at `resourceVersion=0`", &small, 20, |sets, _| sets.list("resourceVersion=0")).await;
    let fan_out_cost = fan_out(&cluster, &small).await;
    let (mut floor, http) = (Samples::default(), cluster.http());
    for _ in 0..300 {
        floor.time(send(http.get(&format!("/apis/{}/v1", cluster.api_group)))).await;
    }
    println!("| Floor: a static document through the aggregator | 300 | {floor} | | |");
    println!("\n{fan_out_cost}");

    heading(&["Work", "We", "CRD", "Ratio"]);
    let etcds = [&cluster.etcd, &cluster.control_plane.etcd];
    let bytes = async |work: &str, request: fn(&Sets, usize) -> Request| {
        const ROUNDS: usize = 10;
        let mut put = [0.0; 2];
        for side in 0..2 {
            let before = bytes_put(etcds[side]).await;
            for round in 0..ROUNDS {
                send(request(&large[side], round)).await;
            }
            put[side] = (bytes_put(etcds[side]).await - before) / ROUNDS as f64;
        }
        println!("| Bytes put to etcd: {work} | {:.0} | {:.0} | {:.0}x |", put[0], put[1], put[1] / put[0]);
    };
    bytes("large create", |sets, round| sets.create(&format!("b{round}"))).await;
    bytes("large status write", |sets, round| sets.patch_status("b0", round)).await;

    let rate = async |work: &str, request: fn(&Sets, usize) -> Request| {
        const COUNT: usize = 2_000;
        let mut rates = [0.0; 2];
        for side in 0..2 {
            rates[side] = COUNT as f64 * 1e3 / send_all(COUNT, |index| request(&small[side], index)).await;
        }
        let ratio = rates[0] / rates[1];
        println!("| {CLIENTS} clients: {work} a second | {:.0} | {:.0} | {ratio:.1}x |", rates[0], rates[1]);
    };
    rate("small status patches", |sets, index| sets.patch_status(&format!("a{}", index % 100), index)).await;
    rate("small gets", |sets, index| sets.get(&format!("a{}", index % 100))).await;
}

/// From sending a patch until the last watcher has read its event. Returns who has spent how much CPU on it.
async fn fan_out(cluster: &Cluster, both: &Both) -> String {
    const ROUNDS: usize = 50;
    let mut watches = Vec::new();
    for sets in both {
        let version = sets.get("a0").ok().await["metadata"]["resourceVersion"].take();
        let query = format!(
            "watch=true&fieldSelector=metadata.name%3Da0-1&resourceVersion={}",
            version.as_str().unwrap()
        );
        let opening = stream::iter(0..1_000).map(|_| sets.list(&query).lines());
        watches.push(opening.buffer_unordered(CLIENTS).collect::<Vec<_>>().await);
    }
    let mut samples = <[Samples; 2]>::default();
    let processes = [&cluster.control_plane.apiserver, &cluster.replicas[0].process];
    let mut milliseconds = [[0.0; 2]; 2];
    for round in 0..ROUNDS {
        for side in 0..2 {
            let before = processes.map(cpu_seconds);
            let reading = join_all(watches[side].iter_mut().map(Lines::next_line));
            let writing = send(both[side].patch_status("a0", 1_000_000 + round));
            let (events, _) = samples[side].time(async { tokio::join!(reading, writing) }).await;
            assert!(events.iter().all(|event| event.as_ref().unwrap().contains("MODIFIED")));
            for (at, process) in processes.into_iter().enumerate() {
                milliseconds[side][at] += (cpu_seconds(process) - before[at]) * 1e3 / ROUNDS as f64;
            }
        }
    }
    compare("One small event to 1,000 watchers", &samples);
    let [[proxy, ours], [peer, _]] = milliseconds;
    format!(
        "Such an event takes {ours:.0} ms of our CPU and {proxy:.0} ms of kube-apiserver's; the CRD's takes {peer:.0} ms."
    )
}
