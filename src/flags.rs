//! The flags that several commands share, and the clients that they lead to.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use objectset_openapi::DEFAULT_GROUP;
use objectset_storage::names;

use crate::{certificates, client};

/// The flags that lead to the cluster.
#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// The kubeconfig of the cluster. Without it, the pod's service account is used.
    #[arg(long)]
    kubeconfig: Option<PathBuf>,
    /// The API group to serve the kinds under.
    #[arg(long, env = "OBJECTSET_API_GROUP", default_value = DEFAULT_GROUP, value_parser = checked(names::dns_subdomain))]
    pub api_group: String,
}

/// The flags that lead to the cluster and the store.
#[derive(clap::Args)]
pub struct StoreArgs {
    #[command(flatten)]
    pub(crate) cluster: ClusterArgs,
    /// The URLs of etcd's members.
    #[arg(long, env = "OBJECTSET_ETCD_SERVERS", required = true, value_delimiter = ',')]
    etcd_servers: Vec<String>,
    /// The prefix of all keys in etcd.
    #[arg(long, env = "OBJECTSET_ETCD_PREFIX", default_value = objectset_storage::Config::DEFAULT_PREFIX)]
    etcd_prefix: String,
    /// The CA that signed etcd's certificates.
    #[arg(long, env = "OBJECTSET_ETCD_CAFILE")]
    etcd_cafile: Option<PathBuf>,
    /// The client certificate for etcd.
    #[arg(long, env = "OBJECTSET_ETCD_CERTFILE", requires_all = ["etcd_cafile", "etcd_keyfile"])]
    etcd_certfile: Option<PathBuf>,
    /// The key of the client certificate for etcd.
    #[arg(long, env = "OBJECTSET_ETCD_KEYFILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,
    /// Issue the certificates of etcd and of its client. etcd's go into the Secret objectset-etcd-tls.
    #[arg(long, env = "OBJECTSET_ISSUE_ETCD_CERTIFICATES", conflicts_with = "etcd_cafile")]
    issue_etcd_certificates: bool,
    /// How long self-issued certificates last. They are renewed after two thirds of it.
    #[arg(long, default_value = "8760h", value_parser = between("10s", "876000h"))]
    pub(crate) certificate_lifetime: Duration,
}

impl ClusterArgs {
    pub async fn client(&self) -> Result<kube::Client> {
        Ok(client::new(self.config().await?)?)
    }

    /// For callers that report what fails, and try again from a fresh look or not at all.
    pub async fn client_without_retries(&self) -> Result<kube::Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        Ok(client::new(config)?)
    }

    /// Like [`Self::client_without_retries`], but without any user or group that the kubeconfig impersonates.
    pub async fn client_for_impersonation(&self) -> Result<kube::Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        let user = &mut config.auth_info;
        (user.impersonate, user.impersonate_groups) = (None, None);
        Ok(client::new(config)?)
    }

    async fn config(&self) -> Result<kube::Config> {
        let Some(path) = &self.kubeconfig else {
            return kube::Config::incluster().context("not in a pod, and no --kubeconfig was given");
        };
        let options = KubeConfigOptions::default();
        let load =
            async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
        load.await.with_context(|| format!("cannot use {}", path.display()))
    }
}

impl StoreArgs {
    pub(crate) async fn config(&self, client: &kube::Client) -> Result<objectset_storage::Config> {
        let mut config = objectset_storage::Config::new(self.etcd_servers.clone());
        (config.prefix, config.group) = (self.etcd_prefix.clone(), self.cluster.api_group.clone());
        if let Some(ca) = self.etcd_cafile.clone() {
            let identity = self.etcd_certfile.clone().zip(self.etcd_keyfile.clone());
            config.tls = certificates::etcd_from_files(ca, identity).await?;
        } else if self.issue_etcd_certificates {
            config.tls =
                certificates::issue_for_etcd(client, &self.etcd_servers, self.certificate_lifetime).await?;
        }
        Ok(config)
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

/// A parser of durations that, in whole seconds, lie within these bounds.
pub(crate) fn between(least: &'static str, most: &'static str) -> impl Fn(&str) -> Result<Duration> + Clone {
    move |text| {
        let given = duration(text)?;
        let seconds = duration(least)?.as_secs()..=duration(most)?.as_secs();
        ensure!(seconds.contains(&given.as_secs()), "it must lie between {least} and {most}");
        Ok(given)
    }
}

/// A parser of flags from one of the checks in [`names`].
pub(crate) fn checked(
    check: fn(&str) -> Result<(), &'static str>,
) -> impl Fn(&str) -> Result<String, &'static str> + Clone {
    move |text| check(text).map(|()| text.into())
}
