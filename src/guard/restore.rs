//! `objectset-apiserver restore`: fills an empty store from a backup, and makes the cluster safe for it.

use std::{
    collections::{BTreeSet, HashSet},
    io::Write as Output,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, api::ObjectMeta};
use objectset_storage::{Config, Error, Write, json::Json};

use super::{
    Recovery,
    dependents::Census,
    record::RECOVERING,
    repair::{Repair, highest_revisions},
};
use crate::backup::{Backup, cluster_identity};

impl Recovery {
    /// Stores the backup's records with their UIDs, so that they own their objects again. It pauses only the
    /// groups that the cluster shows to have changed since.
    pub(crate) async fn restore(
        self,
        client: &Client,
        config: Config,
        backup: &Backup,
        out: &mut impl Output,
    ) -> Result<()> {
        let group = &backup.header.group;
        ensure!(*group == config.group, "the backup is of the API group {group:?}, not of {}", config.group);
        let repair = Repair::begin(client, config).await?;
        let saved: HashSet<_> = backup.records.iter().map(|record| uid(record).to_owned()).collect();
        let stored = repair.etcd.uids().await?;
        let is_interrupted =
            repair.record.read().await?.mark().is_some_and(|mark| mark.identity == RECOVERING);
        ensure!(
            stored.is_empty() || (is_interrupted && stored.is_subset(&saved)),
            "etcd holds {} record(s), and a restore only fills an empty store; nothing was changed",
            stored.len()
        );
        let mut census = self.census(client, group).await?;
        let is_same_cluster = cluster_identity(client).await? == backup.header.cluster;
        let uninstalled = if is_same_cluster { uninstalled_groups(backup, &census) } else { HashSet::new() };
        census.retain_dangling(&saved);
        let sets =
            backup.records.iter().map(Write::object).filter(|record| !record["spec"]["group"].is_null());
        let highest = highest_revisions(sets.cloned());
        let changed = &census.groups_ahead_of(|group| highest.get(group).copied()) | &uninstalled;
        let changed = Vec::from_iter(BTreeSet::from_iter(changed)).join(", ");
        let summary = format!("{} record(s) of {}", saved.len(), backup.header.time.escape_debug());

        if self.dry_run {
            writeln!(out, "Would restore {summary}.")?;
        } else {
            repair.open_store().await?;
            for record in backup.records.iter().filter(|record| !stored.contains(uid(record))) {
                let name = record.object()["metadata"]["name"].text();
                match repair.store.commit(record).await {
                    Err(Error::Overtaken) => {
                        anyhow::bail!("{name} was not restored, since something else wrote; try again")
                    }
                    outcome => outcome.with_context(|| format!("cannot restore {name}"))?,
                };
            }
            for secret in &backup.secrets {
                restore_secret(client, secret.clone(), out).await?;
            }
            repair.hold_groups(&census, |group| uninstalled.contains(group), out).await?;
            repair.finish(&census, out).await?;
            writeln!(out, "Restored {summary}. The store is accepted.")?;
        }
        if !changed.is_empty() {
            writeln!(
                out,
                "Installed, upgraded or removed since the backup: {}. Apply or delete each of these, and then \
                 resume those that are paused.",
                changed.escape_debug()
            )?;
        }
        Ok(())
    }
}

fn uid(record: &Write) -> &str {
    record.object()["metadata"]["uid"].text()
}

/// The groups that had objects when the backup was made, and own none now.
fn uninstalled_groups<'a>(backup: &'a Backup, census: &Census) -> HashSet<&'a str> {
    let has_objects = |set: &&Json| {
        set["spec"]["lifecycleState"].text() == "Active"
            && set["metadata"]["deletionTimestamp"].is_null()
            && !set["status"]["completedAt"].is_null()
            && set["spec"]["phases"].items().iter().any(|phase| !phase["objects"].items().is_empty())
    };
    let (sets, owning) = (backup.records.iter().map(Write::object), census.groups_ahead_of(|_| None));
    let groups = sets.filter(has_objects).map(|set| set["spec"]["group"].text());
    groups.filter(|it| !owning.contains(it)).collect()
}

/// Creates a Secret, and its namespace, unless it exists.
async fn restore_secret(client: &Client, mut secret: Secret, out: &mut impl Output) -> Result<()> {
    let ObjectMeta { namespace, name, labels, annotations, owner_references, .. } = secret.metadata;
    let (home, title) = (namespace.clone().unwrap_or_default(), name.clone().unwrap_or_default());
    secret.metadata =
        ObjectMeta { namespace, name, labels, annotations, owner_references, ..Default::default() };
    let create = async {
        let (namespaces, secrets) =
            (Api::<Namespace>::all(client.clone()), Api::namespaced(client.clone(), &home));
        if namespaces.get_opt(&home).await?.is_none() {
            let metadata = ObjectMeta { name: Some(home.clone()), ..Default::default() };
            namespaces.create(&Default::default(), &Namespace { metadata, ..Default::default() }).await?;
        }
        secrets.create(&Default::default(), &secret).await
    };
    let title = format!("Secret {home}/{title}").escape_debug().to_string();
    match create.await {
        Ok(_) => Ok(writeln!(out, "Created {title}")?),
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot create {title}")),
    }
}
