//! Clocks, counters and the rows that show them.

use std::{fmt, fs, time::Instant};

use futures::{StreamExt, stream};
use objectset_apiserver::sandbox::{Etcd, Process};

use crate::harness::{Request, Response};

pub const CLIENTS: usize = 16;

/// Durations in milliseconds.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let outcome = work.await;
        self.0.push(started.elapsed().as_secs_f64() * 1e3);
        outcome
    }

    /// By nearest rank, so the p99 of fewer than 100 samples is the slowest.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99] = [self.median(), self.percentile(99)].map(duration);
        write!(f, "{median} ({p99})")
    }
}

pub fn duration(milliseconds: f64) -> String {
    match milliseconds {
        ..100.0 => format!("{milliseconds:.1} ms"),
        ..1_000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.2} s", milliseconds / 1e3),
    }
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

/// Prints our samples beside the peer's.
pub fn compare(work: &str, [ours, peer]: &[Samples; 2]) {
    println!("| {work} | {} | {ours} | {peer} | {:.1}x |", ours.0.len(), peer.median() / ours.median());
}

/// Sends a request and reads the answer, which must be a success, without parsing it.
pub async fn send(request: Request) -> Response {
    let response = request.send().await;
    assert!(response.code < 300, "{response:?}");
    response
}

/// Sends `count` requests from [`CLIENTS`] clients, and returns the milliseconds that they took.
pub async fn send_all(count: usize, request: impl Fn(usize) -> Request) -> f64 {
    let mut samples = Samples::default();
    let sends = stream::iter(0..count).map(|index| send(request(index))).buffer_unordered(CLIENTS);
    samples.time(sends.count()).await;
    samples.median()
}

pub fn resident_mib(process: &Process) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid().unwrap())).unwrap();
    number_after(&status, "VmRSS:") / 1024.0
}

/// The bytes of all keys and values that have been put to an etcd, by its own count.
pub async fn bytes_put(etcd: &Etcd) -> f64 {
    let client = kube::Client::try_from(kube::Config::new(etcd.members[0].url().parse().unwrap())).unwrap();
    let metrics = client.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await;
    number_after(&metrics.unwrap(), "etcd_debugging_mvcc_total_put_size_in_bytes")
}

fn number_after(text: &str, label: &str) -> f64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
