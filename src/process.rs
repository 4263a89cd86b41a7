//! What each long-running command needs: a log, signals and a socket.

use std::{
    io::IsTerminal,
    net::{Ipv6Addr, SocketAddr},
};

use anyhow::{Context, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

/// The form of the log.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// SIGTERM and SIGINT.
pub(crate) struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Listens on an address. As in kube-apiserver, 0.0.0.0 takes in IPv6 where there is any.
pub(crate) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let both = address.ip().is_unspecified().then_some((Ipv6Addr::UNSPECIFIED, address.port()).into());
    let choices: Vec<_> = both.into_iter().chain([address]).collect();
    TcpListener::bind(&*choices).await.with_context(|| format!("cannot listen on {address}"))
}

/// The name of this host, which in a pod is the pod's. If the system does not tell, a name that no other has.
pub(crate) fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    name.map_or_else(|_| uuid::Uuid::new_v4().to_string(), |name| name.trim().into())
}
