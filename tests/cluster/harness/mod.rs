//! What every cluster test needs. Anything that goes wrong here panics, and so fails the test.

pub mod build;
mod cluster;
mod command;
mod http;
mod pool;
mod reference;
mod scratch;

use std::{fmt::Debug, path::PathBuf, time::Duration};

pub use cluster::{Cluster, Private, Shared, lease, options, shared};
pub use command::{Command, Output, Running};
pub use http::{Http, Lines, Request, Response};
pub use pool::{Lease, Pool};
pub use reference::REFERENCE_GROUP;
pub use scratch::Scratch;
use tokio::time::{Instant, sleep, timeout_at};

/// How long anything may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// What one look at the cluster found: an `Option`, a `bool`, or a `Result` whose error says what it saw.
pub trait Attempt {
    type Value;
    fn outcome(self) -> Result<Self::Value, String>;
}

impl Attempt for bool {
    type Value = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).outcome()
    }
}

impl<T> Attempt for Option<T> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Attempt for Result<T, E> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last saw {seen:?}"))
    }
}

/// Repeats `attempt` until it succeeds: `eventually("the set to go", async || ...).await`.
pub async fn eventually<A: Attempt>(what: &str, attempt: impl AsyncFnMut() -> A) -> A::Value {
    within(PATIENCE, what, attempt).await
}

/// Like [`eventually`], for what may take longer.
pub async fn within<A: Attempt>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> A,
) -> A::Value {
    let deadline = Instant::now() + limit;
    let (mut pause, mut seen) = (Duration::from_millis(20), String::new());
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await.map(A::outcome) {
            Ok(Ok(value)) => return value,
            Ok(Err(latest)) => seen = latest,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
    panic!("timed out waiting for {what}{seen}");
}

/// A path in the checkout.
pub fn project_path(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The folder of a set of programs that `tests/tools/install` knows, and installs on first use.
pub async fn tools(name: &str) -> PathBuf {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let mut install = tokio::process::Command::new(project_path("tests/tools/install"));
    let output = install.arg(name).output().await.unwrap();
    assert!(output.status.success(), "cannot install {name}:\n{}", String::from_utf8_lossy(&output.stderr));
    str::from_utf8(&output.stdout).unwrap().trim().into()
}

/// The folder of real packages, if `BUNDLES_DIR` names one.
pub fn bundles() -> Option<PathBuf> {
    std::env::var_os("BUNDLES_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// A path under [`bundles`].
pub fn bundle_path(path: &str) -> String {
    bundles().expect("BUNDLES_DIR is not set").join(path).display().to_string()
}

/// A program of the last release, which `.ci/build-released` builds.
pub fn released_program(name: &str) -> PathBuf {
    let dir = std::env::var_os("RELEASED_DIR").filter(|dir| !dir.is_empty());
    PathBuf::from(dir.expect("RELEASED_DIR is not set")).join(name)
}

/// The sum of the samples of a metric whose line contains `label`.
pub fn metric(exposition: &str, name: &str, label: &str) -> f64 {
    let samples = exposition.lines().filter(|line| line.starts_with(name) && line.contains(label));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Raises the limit on open files as far as it goes: each watch is a connection.
pub fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

/// A number from the environment, for a longer or another run of a seeded test.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// The most bytes that a running process has had resident. Only Linux tells.
pub fn peak_memory(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
