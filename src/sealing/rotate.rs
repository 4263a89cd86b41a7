//! `objectset-apiserver rotate-key`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use objectset_openapi::{
    VERSION,
    v1::{ClusterObjectSet, Kind},
};
use tokio::time::{sleep, timeout};

use super::{KeySecret, StoreKeys, secret::key_name};
use crate::flags::{ClusterArgs, between};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The flags of `rotate-key`.
#[derive(clap::Args)]
pub struct Args {
    /// How long to wait for the server to rewrite the records.
    #[arg(long, default_value = "30m", value_parser = between("1s", "24h"))]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Fails unless the API serves, which shows that the store has its keys.
pub(crate) async fn require_service(client: &kube::Client, group: &str) -> Result<()> {
    let url = format!("/apis/{group}/{VERSION}/{}?limit=1", ClusterObjectSet::INFO.plural);
    let listed = client.request_text(http::Request::get(url).body(Vec::new())?).await;
    listed.map(drop).map_err(|error| anyhow!("the API does not serve, so nothing was changed: {error}"))
}

/// Adds a key, waits until the server has sealed every record with it, and retires the older ones. Run again, it takes
/// an unfinished rotation up.
pub async fn run(Args { timeout: patience, cluster }: Args) -> Result<()> {
    let client = cluster.client_without_retries().await?;
    require_service(&client, &cluster.api_group).await?;
    let secret = KeySecret::new(client, &cluster.api_group);
    let (number, is_new) = secret
        .edit(|keys| {
            let newest = keys.newest().with_context(|| {
                format!(
                    "the {secret} has no key: the server makes one once no replica of an older release runs"
                )
            })?;
            Ok(if keys.sealed_with() == Some(newest) { (keys.add(), true) } else { (newest, false) })
        })
        .await?;
    let name = key_name(number);
    println!(
        "{} {name}. The server is rewriting the records.",
        if is_new { "Added" } else { "Going on with" }
    );

    let rewritten = timeout(patience, async {
        while !secret.read().await.is_ok_and(|keys| keys.sealed_with() >= Some(number)) {
            sleep(POLL_INTERVAL).await;
        }
    });
    ensure!(
        rewritten.await.is_ok(),
        "the records are not all sealed with {name} yet. The server goes on, and its log tells what holds it up. The older \
         keys stay until this command has run to its end"
    );
    println!("Every record is sealed with {name}.");

    let retire = |keys: &mut StoreKeys| {
        let retired = keys.retire(0);
        let is_kept = |older: &u32| *older < number && keys.is_kept_for_backups(*older);
        Ok((retired, Vec::from_iter(keys.identities().into_keys().filter(is_kept))))
    };
    let (retired, kept) = secret.edit(retire).await?;
    retired.into_iter().for_each(|number| println!("Retired {}.", key_name(number)));
    kept.into_iter()
        .for_each(|number| println!("Keeping {} while regular backups need it.", key_name(number)));
    Ok(())
}
