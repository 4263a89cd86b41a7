use clap::Parser;
use objectset_apiserver::{sandbox, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// ClusterObjectSet and ClusterObjectDeployment as native Kubernetes APIs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the API server and the controllers.
    Serve(Box<serve::Args>),
    /// Accept an empty or restored etcd, without losing what is installed.
    Recover(Box<serve::RecoverArgs>),
    /// Run a local control plane with the server in it.
    Dev(sandbox::dev::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(args) => serve::run(*args).await,
        Command::Recover(args) => serve::recover(*args).await,
        Command::Dev(args) => sandbox::dev::run(args).await,
    }
}
