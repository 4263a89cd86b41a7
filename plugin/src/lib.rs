//! The commands of `kubectl cod`.

mod adopt;
mod apply;
mod approve;
mod args;
mod bundle;
mod census;
mod chart;
mod checks;
mod choices;
mod cluster;
mod completion;
mod connection;
mod declared;
mod delete;
mod disposal;
mod drift;
mod files;
mod folder;
mod follow;
mod forecast;
mod history;
mod home;
mod leftovers;
mod logs;
mod oci;
mod orphan;
mod output;
mod ownership;
mod plan;
mod rehearsal;
mod released;
mod report;
mod rights;
mod secret_change;
mod show;
mod source;
mod status;
mod steer;
mod test_hooks;
mod unknown_fields;

use std::{path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use args::{Cli, Command, Named, Source};
use clap::{CommandFactory, FromArgMatches};
use cluster::Cluster;

/// Whether this process was started under one of the plugin's names, as the sandbox's links do it.
pub fn is_invoked() -> bool {
    is_named("kubectl-cod") || is_named(completion::PROGRAM)
}

fn is_named(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(name))
}

/// Runs the plugin on this process's arguments, prints any error, and returns the exit code. `--version` prints
/// `version`.
pub fn main(version: &'static str) -> ExitCode {
    if is_named(completion::PROGRAM) {
        return ExitCode::from(u8::from(completion::complete().is_err()));
    }
    let cli = Cli::from_arg_matches(&Cli::command().version(version).get_matches());
    let cli = cli.unwrap_or_else(|error| error.exit());
    // For these, 1 is an answer.
    let answers = matches!(
        cli.command,
        Command::Diff { .. } | Command::Plan { .. } | Command::Status { exit_code: true, .. }
    );
    connection::block_on(run(cli)).unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        ExitCode::from(if answers { 2 } else { 1 })
    })
}

async fn run(Cli { command, target }: Cli) -> Result<ExitCode> {
    let connect = || Cluster::connect(&target);
    let connect_for = async |name: &str| {
        let cluster = connect().await?;
        home::check(&cluster, name).await.map(|()| cluster)
    };
    match command {
        Command::Diff { source: Source { name, .. }, from_revision: Some(from), to_revision, .. } => {
            return show::diff_revisions(&connect_for(&name).await?, &name, from, to_revision).await;
        }
        Command::Diff { source, consent, .. } => return show::diff(&source, &target, &consent).await,
        Command::Render { source, output, consent } => show::render(&source, &target, &consent, output).await,
        Command::Rights { source, output, consent } => {
            rights::rights(source, &target, &consent, output).await
        }
        Command::Apply { source, rollout } => apply::apply(&source, &target, &rollout).await,
        Command::Adopt { name, helm_release, options, why, rollout } => {
            adopt::adopt(&name, &helm_release, &options, why.cause, &target, &rollout).await
        }
        Command::Approve { named: Named { name }, id, waiting } => {
            approve::approve(&connect_for(&name).await?, &name, id.as_deref(), &waiting).await
        }
        Command::Plan { source, output, .. } if !source.has_input() => {
            return plan::of_stored(&connect_for(&source.name).await?, &source.name, output).await;
        }
        Command::Plan { source, consent, output } => {
            return plan::plan(&source, &target, &consent, output).await;
        }
        Command::List(output) => status::list(&connect().await?, output).await,
        Command::Status { named: Named { name }, watch: true, timeout, .. } => {
            status::watch(&connect_for(&name).await?, &name, timeout).await
        }
        Command::Status { named: Named { name }, exit_code, output, .. } => {
            let code = status::status(&connect_for(&name).await?, &name, output).await?;
            return Ok(if exit_code { code } else { ExitCode::SUCCESS });
        }
        Command::Manifests { named: Named { name }, revision } => {
            show::manifests(&connect_for(&name).await?, &name, revision).await
        }
        Command::Values { named: Named { name }, revision, output } => {
            chart::show_values(&connect_for(&name).await?, &name, revision, output).await
        }
        Command::Notes { named: Named { name }, revision } => {
            chart::show_notes(&connect_for(&name).await?, &name, revision).await
        }
        Command::Test { named: Named { name }, timeout } => {
            test_hooks::test(&connect_for(&name).await?, &name, timeout).await
        }
        Command::History { named: Named { name }, output } => {
            history::history(&connect_for(&name).await?, &name, output).await
        }
        Command::Retry { named: Named { name }, waiting } => {
            steer::retry(&connect_for(&name).await?, &name, &waiting).await
        }
        Command::Delete { named: Named { name }, orphan: true, waiting, .. } => {
            ensure!(waiting.wait, "--orphan cannot do without waiting");
            orphan::orphan(&connect().await?, &name, delete::deadline(waiting.timeout)).await
        }
        Command::Delete { named: Named { name }, delete_data, waiting, .. } => {
            delete::delete(&connect().await?, &name, delete_data, &waiting).await
        }
        Command::Undo { named: Named { name }, to_revision, why, rollout } => {
            steer::undo(&connect_for(&name).await?, &name, to_revision, why.cause, &rollout).await
        }
        Command::Pause(Named { name }) => steer::pause(&connect_for(&name).await?, &name).await,
        Command::Resume(Named { name }) => steer::resume(&connect_for(&name).await?, &name).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
