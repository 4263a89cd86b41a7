//! `objectset-apiserver backup`: reads every record through the API, and the Secrets that those refer to.

mod file;
mod folder;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{Api, Client};
use objectset_openapi::{
    VERSION,
    keys::DEFAULT_SECRET_NAMESPACE,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, Kind, SecretReference},
};
use objectset_storage::{Damage, names};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) use self::file::Backup;
use self::file::{Header, Writer};
use crate::flags::{ClusterArgs, checked};

/// Few, since one record can have 32 MiB.
const PAGE_SIZE: &str = "20";

/// The flags of `backup`.
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output. A folder gets a new file, named after the time.
    #[arg(short = 'f', long, value_name = "PATH", default_value = "-")]
    file: PathBuf,
    /// How many backups the folder keeps, this one included [default: all]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// The server's --secret-namespace.
    #[arg(long, default_value = DEFAULT_SECRET_NAMESPACE, value_parser = checked(names::dns_label))]
    secret_namespace: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Writes one backup. A file appears only once it is whole.
pub async fn run(args: Args) -> Result<()> {
    let (client, is_folder) = (args.cluster.client_without_retries().await?, args.file.is_dir());
    ensure!(is_folder || args.keep.is_none(), "--keep needs a folder, and {} is none", args.file.display());
    if args.file.as_os_str() == "-" {
        ensure!(!io::stdout().is_terminal(), "a backup is not text: redirect it, or name a --file");
        return save(&client, &args, io::stdout()).await;
    }
    let path = if is_folder { folder::next(&args.file) } else { args.file.clone() };
    let write = async {
        let partial = folder::partial_file(&path)?;
        save(&client, &args, partial.as_file()).await?;
        partial.as_file().sync_all()?;
        anyhow::Ok(partial.persist(&path)?)
    };
    write.await.with_context(|| format!("cannot write {}", path.display()))?;
    args.keep.map_or(Ok(()), |keep| folder::prune(&args.file, keep))
}

/// The UID of `kube-system`, by which one cluster is told from another.
pub(crate) async fn cluster_identity(client: &Client) -> Result<String> {
    crate::guard::namespace_uid(client, "kube-system").await
}

async fn save(client: &Client, args: &Args, out: impl io::Write) -> Result<()> {
    let header = Header::new(&args.cluster.api_group, cluster_identity(client).await?);
    let mut snapshot =
        Snapshot { client, args, file: Writer::new(out, header)?, version: None, secrets: BTreeSet::new() };
    let deployments = snapshot
        .save_all(|it: &ClusterObjectDeployment| (it.secret_references().collect(), &it.status.conditions))
        .await?;
    let sets = snapshot
        .save_all(|it: &ClusterObjectSet| (it.secret_references().collect(), &it.status.conditions))
        .await?;
    let mut secrets = 0;
    for (namespace, name) in &snapshot.secrets {
        let found = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await;
        match found.with_context(|| format!("cannot read the Secret {namespace}/{name}"))? {
            Some(secret) => snapshot.file.secret(secret).map(|()| secrets += 1)?,
            None => eprintln!("Warning: the Secret {namespace}/{name} is referred to, and does not exist"),
        }
    }
    snapshot.file.finish()?;
    eprintln!("Saved {deployments} deployment(s), {sets} revision(s) and {secrets} Secret(s).");
    Ok(())
}

/// The records of both kinds at one resource version, on their way into a file.
struct Snapshot<'a, W: io::Write> {
    client: &'a Client,
    args: &'a Args,
    file: Writer<W>,
    version: Option<String>,
    /// The namespaces and names of the Secrets that the records so far refer to.
    secrets: BTreeSet<(String, String)>,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

impl<W: io::Write> Snapshot<'_, W> {
    /// Saves the records of one kind, and returns their number.
    async fn save_all<K: Kind>(
        &mut self,
        parts: fn(&K) -> (Vec<&SecretReference>, &[Condition]),
    ) -> Result<usize> {
        let (mut token, mut count) = (None, 0);
        loop {
            let text =
                self.page::<K>(token).await.with_context(|| format!("cannot list {}", K::INFO.plural))?;
            let Page { metadata, items } = serde_json::from_str(&text)?;
            for item in items {
                let record: K = serde_json::from_str(item.get())?;
                let (references, conditions) = parts(&record);
                ensure!(
                    conditions.iter().all(|condition| condition.reason != Damage::REASON),
                    "{} {:?} is damaged, and only earlier backups have it whole; repair or remove it first",
                    K::INFO.kind,
                    record.metadata().name.as_deref().unwrap_or_default()
                );
                for reference in references {
                    let namespace = reference.namespace.as_ref().filter(|namespace| !namespace.is_empty());
                    let namespace = namespace.unwrap_or(&self.args.secret_namespace);
                    self.secrets.insert((namespace.clone(), reference.name.clone()));
                }
                self.file.record(item)?;
                count += 1;
            }
            (self.version, token) =
                (metadata.resource_version, metadata.continue_.filter(|it| !it.is_empty()));
            if token.is_none() {
                return Ok(count);
            }
        }
    }

    async fn page<K: Kind>(&self, token: Option<String>) -> Result<String> {
        let mut query = vec![("limit", PAGE_SIZE)];
        match (&token, &self.version) {
            (Some(token), _) => query.push(("continue", token)),
            (None, Some(version)) => {
                query.extend([("resourceVersion", &**version), ("resourceVersionMatch", "Exact")])
            }
            (None, None) => {}
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let url = format!("/apis/{}/{VERSION}/{}?{query}", self.args.cluster.api_group, K::INFO.plural);
        Ok(self.client.request_text(http::Request::get(url).body(Vec::new())?).await?)
    }
}
