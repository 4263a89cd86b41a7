//! Runs the Helm in `PATH`. Values go through a pipe, and Helm gets no credentials for the cluster.

use std::{ffi::OsStr, io::ErrorKind, path::Path, process::Stdio};

use anyhow::{Context, Result, bail};
use objectset_openapi::escape_rare;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::{
    bundle::{INPUT_BYTES, Values, check_input_size},
    output,
};

/// A path below which no file can be made.
const NOWHERE: &str = "/dev/null";

/// One run of Helm.
pub(super) struct Helm {
    command: Command,
    input: String,
    is_quiet: bool,
}

impl Helm {
    /// It can reach no cluster.
    pub(super) fn new(arguments: &[&str]) -> Self {
        let mut command = Command::new("helm");
        command.args(arguments).kill_on_drop(true);
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"HELM_KUBE")) {
            command.env_remove(name);
        }
        command.env_remove("KUBERNETES_SERVICE_HOST").env("KUBECACHEDIR", NOWHERE);
        command.env_remove("HELM_DRIVER").env("HELM_QPS", "100000").env("HELM_BURST_LIMIT", "100000");
        Self { command, input: String::new(), is_quiet: false }
    }

    pub(super) fn argument(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds a flag, if it has a value.
    pub(super) fn option(self, flag: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        value.into_iter().fold(self, |helm, value| helm.argument(flag).argument(value))
    }

    pub(super) fn switch(self, flag: &str, is_on: bool) -> Self {
        if is_on { self.argument(flag) } else { self }
    }

    /// What it says of a success is not passed on.
    pub(super) fn quietly(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Has it read the cluster at `url`, and the release's history from a file. With its records in memory, Helm leaves
    /// the objects that it has rendered alone: it neither looks their kinds up nor asks who owns them.
    pub(super) fn against(mut self, url: &str, history: &Path) -> Self {
        self.command.env("HELM_KUBEAPISERVER", url);
        self.command.env("HELM_DRIVER", "memory").env("HELM_MEMORY_DRIVER_DATA", history);
        self
    }

    pub(super) fn values(mut self, values: &Values, all_integers: bool) -> Result<Self> {
        // Helm reads it as YAML.
        self.input = escape_rare(serde_json::to_string(&values.tree)?);
        let integers = values
            .integer_assignments(all_integers)
            .into_iter()
            .map(|assignment| format!("--set={assignment}"));
        self.command.arg("--values=-").args(integers);
        Ok(self)
    }

    /// Returns what it has printed. Its warnings are passed on, and its complaint is the error.
    pub(super) async fn run(mut self) -> Result<String> {
        let empty = NamedTempFile::new().context("cannot make a temporary file")?;
        self.command.env("KUBECONFIG", empty.path());
        let spawned =
            self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = match spawned {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("--chart needs Helm, and there is no helm in PATH; install version 3.13 or later")
            }
            spawned => spawned.context("cannot run helm")?,
        };
        let mut pipe = child.stdin.take().context("cannot write to helm")?;
        // If it ends without reading, its own message says why.
        let write = async move { _ = pipe.write_all(self.input.as_bytes()).await };
        let (pipe, mut printed) = (child.stdout.take().context("cannot read from helm")?, Vec::new());
        let read = async { pipe.take(INPUT_BYTES as u64 + 1).read_to_end(&mut printed).await };
        let ((), size, outcome) = tokio::join!(write, read, child.wait_with_output());
        check_input_size(size.context("cannot read from helm")?, "the output of helm")?;
        let outcome = outcome.context("cannot run helm")?;
        let complaint = String::from_utf8_lossy(&outcome.stderr).replace('\t', "    ");
        match complaint.trim() {
            _ if outcome.status.success() && self.is_quiet => {}
            _ if outcome.status.success() => complaint.lines().for_each(output::warn_once),
            "" => bail!("helm has failed ({})", outcome.status),
            old if old.contains(r#""server" for "--dry-run""#) => {
                bail!("the helm in PATH is too old; --chart needs version 3.13 or later")
            }
            complaint => bail!("helm: {}", complaint.trim_start_matches("Error: ")),
        }
        String::from_utf8(printed).context("the output of helm is not UTF-8")
    }
}
