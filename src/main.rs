use std::process::ExitCode;

use clap::Parser;
use objectset_apiserver::{plugin, sandbox, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// ClusterObjectSet and ClusterObjectDeployment as native Kubernetes APIs.
#[derive(Parser)]
#[command(version, args_override_self = true)]
enum Command {
    /// Run the API server and the controllers.
    Serve(Box<serve::Args>),
    /// Accept an empty or restored etcd, without losing what is installed.
    Recover(Box<serve::RecoverArgs>),
    /// Run a local control plane with the server in it.
    Dev(sandbox::dev::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    if plugin::is_invoked() { Ok(plugin::main()) } else { run().map(|()| ExitCode::SUCCESS) }
}

#[tokio::main]
async fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(args) => serve::run(*args).await,
        Command::Recover(args) => serve::recover(*args).await,
        Command::Dev(args) => sandbox::dev::run(args).await,
    }
}
