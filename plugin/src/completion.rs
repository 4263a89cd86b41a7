//! Shell completion, for which kubectl runs the program [`PROGRAM`] with the words typed so far.

use std::{env, ffi::OsString, time::Duration};

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches};
use clap_complete::engine::{self, ArgValueCandidates, CompletionCandidate};
use objectset_cluster::Selection;
use objectset_openapi::v1::{ClusterObjectDeployment, Kind};
use objectset_rollout::{ObjectType, Resource};

use crate::{
    args::{Cli, Target},
    cluster::Cluster,
    connection::block_on,
    output::{self, one_line},
};

/// The name under which the plugin completes.
pub(super) const PROGRAM: &str = "kubectl_complete-cod";
const PATIENCE: Duration = Duration::from_secs(3);
/// kubectl's directives to the shell: add no space after the word, and offer no files.
const NO_SPACE: u8 = 2;
const NO_FILES: u8 = 4;

/// Prints the candidates for the last of this process's arguments, and then a directive.
pub(super) fn complete() -> Result<()> {
    let words: Vec<_> = env::args_os().collect();
    let earlier = words[..words.len().saturating_sub(1)].to_vec();
    let names = ArgValueCandidates::new(move || deployments(&earlier).unwrap_or_default());
    let offer_names = |arg: Arg| match arg.get_id().as_str() {
        "name" | "depends_on" => arg.add(names.clone()),
        _ => arg,
    };
    let mut command = Cli::command().mut_subcommands(|command| command.mut_args(offer_names));
    let wants_flag = words.last().is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"));
    let last = words.len().saturating_sub(1);
    let mut directive = NO_FILES;
    for candidate in
        engine::complete(&mut command, words, last, env::current_dir().ok().as_deref()).unwrap_or_default()
    {
        let value = one_line(&candidate.get_value().to_string_lossy());
        if value.starts_with('-') == wants_flag && !candidate.is_hide_set() {
            directive |= if value.ends_with('/') { NO_SPACE } else { 0 };
            let help = candidate.get_help().map(|help| format!("\t{}", one_line(&help.to_string())));
            output::print(&format!("{value}{}", help.unwrap_or_default()))?;
        }
    }
    Ok(output::print(&format!(":{directive}"))?)
}

/// The deployments of the cluster that these words choose.
fn deployments(words: &[OsString]) -> Result<Vec<CompletionCandidate>> {
    let mut target =
        Target::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(words)?)?;
    target.request_timeout = PATIENCE;
    block_on(async {
        let cluster = Cluster::connect(&target).await?;
        let type_ = ObjectType::new(&format!("{}/v1", cluster.api_group), ClusterObjectDeployment::INFO.kind);
        let plural = ClusterObjectDeployment::INFO.plural.into();
        let resource = Resource { type_: type_.into(), plural, namespaced: false, watched: false };
        let all = cluster.requests.list_all(&resource, Selection::default()).await?;
        Ok(all.iter().map(|live| CompletionCandidate::new(&live.id.name)).collect())
    })
}
