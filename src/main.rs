//! `objectset-apiserver`: the server, the commands that look after its store, and the sandbox.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use objectset_apiserver::{VERSION, backup, etcd_member, sealing, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// ClusterObjectSet and ClusterObjectDeployment as native Kubernetes APIs.
#[derive(Parser)]
#[command(version = VERSION, args_override_self = true)]
enum Command {
    /// Run the API server and the controllers.
    Serve(Box<serve::Args>),
    /// Accept an empty or restored etcd, without losing what is installed.
    Recover(Box<serve::RecoverArgs>),
    /// Save all deployments and revisions, and the Secrets that they refer to, in one file.
    Backup(backup::Args),
    /// Fill an empty etcd from a backup, without disturbing what is installed.
    Restore(Box<serve::RestoreArgs>),
    /// Seal the store with a new key, and retire the old one.
    RotateKey(sealing::RotateArgs),
    /// Run one member of etcd, and have it join the others if it has no data.
    EtcdMember(etcd_member::Args),
    /// Copy this program to a path, for a container whose image lacks it.
    #[command(hide = true)]
    CopyTo { path: PathBuf },
    /// Run a local control plane with the server in it.
    #[cfg(feature = "sandbox")]
    Dev(objectset_sandbox::dev::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    #[cfg(feature = "plugin")]
    if objectset_plugin::is_invoked() {
        return Ok(objectset_plugin::main(VERSION));
    }
    run().map(|()| ExitCode::SUCCESS)
}

#[tokio::main]
async fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(args) => serve::run(*args).await,
        Command::Recover(args) => serve::recover(*args).await,
        Command::Backup(args) => backup::run(args).await,
        Command::Restore(args) => serve::restore(*args).await,
        Command::RotateKey(args) => sealing::rotate(args).await,
        Command::EtcdMember(args) => etcd_member::run(args).await,
        Command::CopyTo { path } => etcd_member::copy_program(&path),
        #[cfg(feature = "sandbox")]
        Command::Dev(args) => objectset_sandbox::dev::run(args).await,
    }
}
