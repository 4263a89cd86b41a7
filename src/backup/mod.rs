//! `objectset-apiserver backup`: reads every record through the API, and the Secrets that those refer to.

mod encryption;
mod file;
mod folder;
mod sealed;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{Api, Client};
use objectset_cluster::lists_all_records;
use objectset_openapi::{
    VERSION,
    keys::DEFAULT_SECRET_NAMESPACE,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, Kind, SecretReference},
};
use objectset_storage::{Damage, names};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) use self::{
    encryption::{Identity, read_identities},
    file::Backup,
};
use self::{
    encryption::{Output, Recipient, parse_recipient},
    file::{Header, Writer},
    sealed::SealedFolder,
};
use crate::{
    flags::{ClusterArgs, checked},
    sealing::{KeySecret, require_service},
};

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
    /// Encrypt the backup for this public key of age. It can be given several times.
    #[arg(short, long, value_name = "KEY", value_parser = parse_recipient)]
    recipient: Vec<Recipient>,
    /// Encrypt the folder's backups with the store's own key, which is then kept while they need it.
    #[arg(long)]
    seal: bool,
    /// The server's --secret-namespace.
    #[arg(long, default_value = DEFAULT_SECRET_NAMESPACE, value_parser = checked(names::dns_label))]
    secret_namespace: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Writes one backup. A file appears only once it is whole.
pub async fn run(args: Args) -> Result<()> {
    let (client, is_folder) = (args.cluster.client_without_retries().await?, args.file.is_dir());
    for (flag, is_given) in [("--keep", args.keep.is_some()), ("--seal", args.seal)] {
        ensure!(is_folder || !is_given, "{flag} needs a folder, and {} is none", args.file.display());
    }
    // A part would pass for a whole backup.
    ensure!(
        lists_all_records(&client, &args.cluster.api_group).await.context("cannot review your rights")?,
        "a backup takes the right to get clusterobjectdeployments/all and clusterobjectsets/all, which objectset-viewer has"
    );
    let mut recipients = args.recipient.clone();
    if args.file.as_os_str() == "-" {
        ensure!(!io::stdout().is_terminal(), "a backup is not text: redirect it, or name a --file");
        return save_for(&recipients, &client, &args, io::stdout()).await;
    }
    let keys = KeySecret::new(client.clone(), &args.cluster.api_group);
    let sealed = args.seal.then(|| SealedFolder::open(&args.file, keys)).transpose()?;
    if let Some(sealed) = &sealed {
        require_service(&client, &args.cluster.api_group).await?;
        recipients.push(sealed.reserve_key().await?);
    }
    let path = match (is_folder, recipients.is_empty()) {
        (false, _) => args.file.clone(),
        (true, true) => folder::next(&args.file),
        (true, false) => folder::encrypted(&folder::next(&args.file)),
    };
    let write = async {
        let partial = folder::partial_file(&path)?;
        save_for(&recipients, &client, &args, partial.as_file()).await?;
        folder::persist(partial, &path)
    };
    write.await.with_context(|| format!("cannot write {}", path.display()))?;
    args.keep.map_or(Ok(()), |keep| folder::prune(&args.file, keep))?;
    let Some(sealed) = sealed else { return Ok(()) };
    sealed.seal_clear_backups(&recipients)?;
    sealed.release_keys().await
}

async fn save_for(recipients: &[Recipient], client: &Client, args: &Args, out: impl io::Write) -> Result<()> {
    let mut out = Output::new(out, recipients)?;
    let summary = save(client, args, out.writer()).await?;
    out.finish()?;
    eprintln!("{summary}");
    Ok(())
}

/// The UID of `kube-system`, by which one cluster is told from another.
pub(crate) async fn cluster_identity(client: &Client) -> Result<String> {
    crate::guard::namespace_uid(client, "kube-system").await
}

/// Returns what it has saved, in words.
async fn save(client: &Client, args: &Args, out: impl io::Write) -> Result<String> {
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
    Ok(format!("Saved {deployments} deployment(s), {sets} revision(s) and {secrets} Secret(s)."))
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
