//! Runs kubectl, Helm and our own binaries.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
};

use objectset_sandbox::Program;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
    time::timeout,
};

use super::{PATIENCE, options};

#[must_use]
pub struct Command {
    command: tokio::process::Command,
    stdin: Vec<u8>,
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        let mut command = tokio::process::Command::new(program);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        // No test may find the user's own cluster.
        command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST");
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command.envs(cfg!(debug_assertions).then_some(("GOGC", "400")));
        Self { command, stdin: Vec::new() }
    }

    pub fn kubectl(kubeconfig: &Path, args: &[&str]) -> Self {
        Self::new(Program::Kubectl.locate().unwrap(), args).with_tools(kubeconfig)
    }

    /// A script that stops at its first failure, with kubectl and the plugin at hand.
    pub fn shell(kubeconfig: &Path, script: &str) -> Self {
        Self::new("bash", &["-e", "-o", "pipefail", "-c", script]).with_tools(kubeconfig)
    }

    fn with_tools(self, kubeconfig: &Path) -> Self {
        let programs = [options().binary, Program::Kubectl.locate().unwrap()];
        let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
        let inherited = env::var_os("PATH").unwrap_or_default();
        self.kubeconfig(kubeconfig)
            .env("PATH", env::join_paths(folders.chain(env::split_paths(&inherited))).unwrap())
    }

    /// Puts a folder first in the PATH that it has been given.
    pub fn with_folder(self, folder: impl Into<PathBuf>) -> Self {
        let path =
            self.command.as_std().get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path =
            env::join_paths([folder.into()].into_iter().chain(env::split_paths(path.unwrap()))).unwrap();
        self.env("PATH", path)
    }

    pub fn kubeconfig(self, path: &Path) -> Self {
        self.env("KUBECONFIG", path).env("KUBECACHEDIR", path.with_file_name("kubectl-cache"))
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    fn start(&mut self) -> Child {
        let mut child = self.command.spawn().unwrap();
        let (mut pipe, input) = (child.stdin.take().unwrap(), std::mem::take(&mut self.stdin));
        tokio::spawn(async move { pipe.write_all(&input).await });
        child
    }

    pub async fn run(mut self) -> Output {
        self.command.stderr(Stdio::piped());
        let output = timeout(PATIENCE * 2, self.start().wait_with_output()).await;
        let output = output.unwrap_or_else(|_| panic!("{} timed out", self.describe())).unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Expects success, and returns stdout.
    pub async fn ok(self) -> String {
        let (command, output) = (self.describe(), self.run().await);
        assert_eq!(output.code, Some(0), "{command} failed:\n{}{}", output.stdout, output.stderr);
        output.stdout
    }

    /// Expects failure, and returns stderr.
    pub async fn fails(self) -> String {
        let (command, output) = (self.describe(), self.run().await);
        assert_ne!(output.code, Some(0), "{command} succeeded:\n{}{}", output.stdout, output.stderr);
        output.stderr
    }

    /// Expects success, and parses stdout.
    pub async fn json(self) -> Value {
        serde_json::from_str(&self.ok().await).unwrap()
    }

    /// Leaves the program running, until the result is dropped.
    pub fn spawn(mut self) -> Running {
        let mut child = self.start();
        Running { stdout: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn describe(&self) -> String {
        let command = self.command.as_std();
        format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>())
    }
}

pub struct Running {
    pub child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl Running {
    /// Reads stdout up to a line that contains `text`, and returns all that it read.
    pub async fn read_until(&mut self, text: &str) -> String {
        let mut read = String::new();
        while let Ok(Ok(Some(line))) = timeout(PATIENCE, self.stdout.next_line()).await {
            read.extend([&line, "\n"]);
            if line.contains(text) {
                return read;
            }
        }
        panic!("no line with {text:?} in:\n{read}");
    }
}
