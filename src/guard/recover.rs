//! `objectset-apiserver recover`: makes the cluster safe for the store that etcd holds now.

use std::io::Write as Output;

use anyhow::{Result, bail};
use kube::Client;
use objectset_storage::Config;

use super::{compare, dependents::Census, repair::Repair};

const HEALTHY: &str = "The cluster accepts this store, so there is nothing to recover.";

/// The flags of `recover` and `restore`, besides those that lead to the store.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Recovery {
    /// Only print what would change.
    #[arg(long)]
    pub dry_run: bool,
    /// Go on even if some kinds cannot be listed. Their objects then tell nothing of lost revisions.
    #[arg(long)]
    pub ignore_unavailable: bool,
}

impl Recovery {
    /// Makes the cluster accept the store in etcd: pauses its rollouts, protects what only its lost records
    /// owned, and records it. Reports to `out`, and leaves an accepted store alone.
    pub async fn run(self, client: &Client, config: Config, out: &mut impl Output) -> Result<()> {
        let (group, repair) = (config.group.clone(), Repair::begin(client, config).await?);
        let (mark, stamp) = (repair.record.read().await?.mark(), repair.etcd.stamp().await?);
        if mark.as_ref().is_some_and(|mark| compare(stamp, mark).is_ok()) {
            return Ok(writeln!(out, "{HEALTHY}")?);
        }
        // While the store is refused, nothing gets a new owner, so this stays true.
        let mut census = self.census(client, &group).await?;
        census.retain_dangling(&repair.etcd.uids().await?);
        if mark.is_none() && census.dependents.is_empty() {
            return Ok(writeln!(out, "{HEALTHY}")?);
        }
        if self.dry_run {
            for dependent in census.unanchored() {
                writeln!(out, "Would release {dependent}")?;
            }
            return Ok(writeln!(out, "Would pause every group in the store, and then accept it.")?);
        }

        repair.open_store().await?;
        repair.hold_groups(&census, |_| true, out).await?;
        repair.finish(&census, out).await?;
        let advice = "Apply your current deployments, and then resume each paused one.";
        Ok(writeln!(out, "The store is accepted. {advice}")?)
    }

    /// Finds the objects that name an owner of our kinds, in all kinds unless told otherwise.
    pub(super) async fn census(self, client: &Client, group: &str) -> Result<Census> {
        let census = Census::take(client, group).await?;
        let gaps = &census.gaps;
        if !gaps.is_empty() && !self.ignore_unavailable {
            bail!("{}; nothing was changed. Repair that, or pass --ignore-unavailable", gaps.join("; "));
        }
        Ok(census)
    }
}
