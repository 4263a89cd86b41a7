//! Clocks, counters and the rows that show them.

use std::{
    fmt, fs,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use objectset_sandbox::{Etcd, Process};
use parking_lot::Mutex;

use crate::harness::{Request, Response};

pub const CLIENTS: usize = 16;

/// What has been compared so far, for the chart.
pub static RATIOS: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());

/// Measurements, which are shown as durations in milliseconds.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let outcome = work.await;
        self.add(started.elapsed().as_secs_f64() * 1e3);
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
    let ratio = peer.median() / ours.median();
    println!("| {work} | {} | {ours} | {peer} | {ratio:.1}x |", ours.0.len());
    RATIOS.lock().push((work.into(), ratio));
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

/// The processor time that a process has used, or none if it is not running.
pub fn cpu_seconds(process: &Process) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = process
        .pid()
        .and_then(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok())
        .unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// Waits for a half second in which the processes together use less than a tenth of a core.
pub async fn until_quiet(processes: impl Iterator<Item = &Process>) {
    let processes = Vec::from_iter(processes);
    let used = || processes.iter().copied().map(cpu_seconds).sum::<f64>();
    loop {
        let before = used();
        tokio::time::sleep(Duration::from_millis(500)).await;
        if used() - before < 0.05 {
            return;
        }
    }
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
