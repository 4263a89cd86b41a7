//! `objectset-apiserver serve`, `recover` and `restore`: the flags, and the one place where the parts are wired
//! together.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::OptionFuture;
use objectset_openapi::keys::DEFAULT_SECRET_NAMESPACE;
use objectset_storage::{Limits, Store, names};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    admission::{self, Admission},
    backup::{Backup, Identity, read_identities},
    certificates,
    controller::{
        self, Election,
        liveness::{self, Watchdog},
    },
    flags::{StoreArgs, between, checked, duration},
    guard::{Mark, Recovery, StoreGuard},
    outage::Outage,
    process::{LogFormat, Signals, listen, start_logging},
    registration::Registration,
    registry::{Local, Registry},
    sealing::{Keeper, KeySecret},
    server::{Readiness, Server},
    shadowed,
};

/// The flags of `serve`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// How often etcd's history is compacted. 0s leaves that, defragmenting and etcd's alarm to someone else.
    #[arg(long, default_value = "5m", value_parser = duration)]
    etcd_compaction_interval: Duration,
    /// The address to listen on.
    #[arg(long, default_value = "0.0.0.0")]
    bind_address: IpAddr,
    /// The port to serve HTTPS on.
    #[arg(long, default_value_t = 8443)]
    secure_port: u16,
    /// The serving certificate, followed by any intermediates. Without it the server issues its own,
    /// and keeps the APIService's caBundle current.
    #[arg(long, requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The key of the serving certificate.
    #[arg(long, requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The Service, in the server's own namespace, that a self-issued certificate is for.
    #[arg(long, default_value = "objectset-apiserver", value_parser = checked(names::dns_label))]
    service_name: String,
    /// Create the APIService for that Service while no CRD serves the group. Its owner is this ClusterRoleBinding,
    /// so deleting that deletes it.
    #[arg(long, value_name = "NAME", value_parser = checked(names::path_segment))]
    api_service_owner: Option<String>,
    /// Where a reference to a Secret looks when it names no namespace.
    #[arg(long, default_value = DEFAULT_SECRET_NAMESPACE, value_parser = checked(names::dns_label))]
    secret_namespace: String,
    /// Let only users with the verb escalate write what acts with the server's rights, for want of a
    /// serviceAccount, and show others only the records of their own accounts.
    #[arg(long, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(value_name = "BOOL", default_value_t = true, default_missing_value = "true")]
    require_service_account: bool,
    /// The most that all records may weigh together, in MiB. A write past it is refused. The default goes with
    /// 1 GiB of memory.
    #[arg(long, value_name = "MIB", default_value_t = (Limits::default().quota >> 20) as u32)]
    store_quota: u32,
    /// The share of that which the records of one namespace's ServiceAccounts may weigh.
    #[arg(long, value_name = "PERCENT", default_value_t = Limits::default().team_percent)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=100))]
    team_quota: u8,
    /// The memory for whole objects, in MiB. All others are read from etcd on demand.
    #[arg(long, value_name = "MIB", default_value_t = (Limits::default().content_cache >> 20) as u32)]
    content_cache: u32,
    /// How long a packed Secret stays that an interrupted `kubectl cod apply` has left behind.
    #[arg(long, default_value = "1h", value_parser = between("1s", "8760h"))]
    unclaimed_secret_ttl: Duration,
    /// Serve the API, and roll nothing out.
    #[arg(long)]
    no_controller: bool,
    /// How long the other replicas wait for a silent leader before one of them takes over.
    #[arg(long, default_value = "15s", value_parser = between("1s", "1h"))]
    leader_elect_lease_duration: Duration,
    /// The namespace of the leader's Lease [default: the server's own]
    #[arg(long, value_parser = checked(names::dns_label))]
    leader_elect_resource_namespace: Option<String>,
    /// How long the controllers or the watch of etcd may make no progress. Then /livez fails, and a leader
    /// gives up its Lease.
    #[arg(long, default_value = "1m", value_parser = between("5s", "1h"))]
    stall_timeout: Duration,
    /// Admission stages to leave out.
    #[arg(long, value_delimiter = ',')]
    disable_admission_plugins: Vec<admission::Plugin>,
    /// How long to go on serving after SIGTERM, while traffic moves to other replicas.
    #[arg(long, default_value = "0s", value_parser = duration)]
    shutdown_delay_duration: Duration,
    /// The form of the log. RUST_LOG sets its level.
    #[arg(long, default_value = "text")]
    logging_format: LogFormat,
}

/// The flags of `recover`.
#[derive(clap::Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    recovery: Recovery,
}

/// The flags of `restore`.
#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup, a folder of which the newest backup is meant, or - for standard input.
    #[arg(short = 'f', long, value_name = "PATH", default_value = "-")]
    file: PathBuf,
    /// A file with the age key of an encrypted backup. The store's own keys are tried too.
    #[arg(short, long, value_name = "PATH")]
    identity: Vec<PathBuf>,
    #[command(flatten)]
    recover: RecoverArgs,
}

/// Serves the API, and runs the controllers while this replica leads, until a signal comes.
pub async fn run(args: Args) -> Result<()> {
    start_logging(args.logging_format);
    let address = SocketAddr::new(args.bind_address, args.secure_port);
    let listener = listen(address).await?;
    let client = args.store.cluster.client().await?;
    let certificate = args.serving_certificate(&client).await?;

    let mut metrics = prometheus_client::registry::Registry::with_prefix("objectset");
    let mut config = args.store.config(&client).await?;
    config.compaction_interval = Some(args.etcd_compaction_interval).filter(|interval| !interval.is_zero());
    let readiness = Readiness::default();
    let shadowed =
        shadowed::check(client.clone(), &args.store.cluster.api_group, &mut metrics, readiness.clone());
    let guard =
        StoreGuard::new(client.clone(), &args.store.cluster.api_group, shadowed.clone(), &mut metrics);
    let bytes = |mib| (mib as usize) << 20;
    config.limits = Limits {
        quota: bytes(args.store_quota),
        team_percent: args.team_quota,
        content_cache: bytes(args.content_cache),
    };
    let store = Store::open(config, guard, &mut metrics).await.context("cannot use --etcd-servers")?;
    let mark = Mark::start(client.clone(), &args.store.cluster.api_group, store.clone());
    let keeper = Keeper::new(
        client.clone(),
        &args.store.cluster.api_group,
        &args.service_name,
        store.clone(),
        &mut metrics,
    );
    let admission = Admission::start(client.clone(), &args.disable_admission_plugins);
    admission.report_to(&mut metrics);
    let registry = Registry::new(store.clone(), admission, &args.store.cluster.api_group)
        .requiring_service_account(args.require_service_account);

    let outage = Outage::start(client.clone(), &args.store.cluster.api_group, store.clone());
    let (watchdog, limit) = (Watchdog::default(), args.stall_timeout);
    let engine = watchdog.clone();
    readiness.add_liveness("feed", move || liveness::check(store.feed_silence(), limit));
    readiness.add_liveness("controllers", move || liveness::check(engine.silence(), limit));

    let resigning = CancellationToken::new();
    let controllers = match args.no_controller {
        true => None,
        false => Some(controller::Config {
            store: Local::new(registry.clone()),
            cluster: args.store.cluster.client_without_retries().await?,
            impersonator: args.store.cluster.client_for_impersonation().await?,
            secret_namespace: args.secret_namespace.clone(),
            election: args.election(&client, address),
            mark,
            metrics: controller::Metrics::new(&mut metrics),
            watchdog,
            stall_timeout: limit,
            unclaimed_secret_ttl: args.unclaimed_secret_ttl,
        }),
    };
    let leadership = controllers.as_ref().map(|config| config.metrics.clone());
    tokio::spawn(keeper.run(move || leadership.as_ref().is_none_or(controller::Metrics::is_leading)));
    let controlling = controllers.map(|config| tokio::spawn(controller::run(config, resigning.clone())));

    let closing = CancellationToken::new();
    if let Some(owner) = args.api_service_owner.clone() {
        let (group, service) = (args.store.cluster.api_group.clone(), args.service_name.clone());
        tokio::spawn(Registration { client: client.clone(), group, service, owner }.keep(shadowed));
    }
    let server = Server::new(registry, client, readiness.clone(), outage, metrics, closing.clone());
    let mut signals = Signals::new()?;
    tracing::info!(%address, group = args.store.cluster.api_group, "serving");
    let serving = tokio::spawn(server.run(listener, certificate));

    signals.next().await;
    tracing::info!("shutting down; a second signal aborts");
    readiness.set("shutdown", Err("the server is shutting down".into()));
    let drain = async {
        tokio::time::sleep(args.shutdown_delay_duration).await;
        resigning.cancel();
        OptionFuture::from(controlling).await.transpose()?;
        closing.cancel();
        serving.await
    };
    tokio::select! {
        drained = drain => Ok(drained?),
        () = signals.next() => bail!("aborted by a second signal"),
    }
}

/// Makes the cluster accept the etcd that it is given.
pub async fn recover(args: RecoverArgs) -> Result<()> {
    let client = args.store.cluster.client().await?;
    args.recovery.run(&client, args.store.config(&client).await?, &mut std::io::stdout()).await
}

/// Fills an empty etcd from a backup, and makes the cluster accept it.
pub async fn restore(
    RestoreArgs { file, identity, recover: RecoverArgs { store, recovery } }: RestoreArgs,
) -> Result<()> {
    let client = store.cluster.client().await?;
    let own = KeySecret::new(client.clone(), &store.cluster.api_group).read().await?.identities();
    let mut keys = Vec::from_iter(own.into_values().map(|key| Box::new(key) as Identity));
    for path in &identity {
        keys.extend(read_identities(path)?);
    }
    let backup = tokio::task::spawn_blocking(move || Backup::open(&file, &keys)).await??;
    recovery.restore(&client, store.config(&client).await?, &backup, &mut std::io::stdout()).await
}

impl Args {
    fn election(&self, client: &kube::Client, address: SocketAddr) -> Election {
        let namespace = self.leader_elect_resource_namespace.as_deref().unwrap_or(client.default_namespace());
        Election::new(namespace, &self.store.cluster.api_group, address, self.leader_elect_lease_duration)
    }

    async fn serving_certificate(&self, client: &kube::Client) -> Result<watch::Receiver<Arc<CertifiedKey>>> {
        if let Some((certificate, key)) = self.tls_cert_file.clone().zip(self.tls_private_key_file.clone()) {
            return certificates::serving_from_files(certificate, key).await;
        }
        let (group, lifetime) = (&self.store.cluster.api_group, self.store.certificate_lifetime);
        certificates::issue_for_serving(client, group, &self.service_name, lifetime).await
    }
}
