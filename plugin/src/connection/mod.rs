//! From a kubeconfig and kubectl's flags to a client.

mod transport;

pub(super) use transport::PrintWarnings;

use std::{env, net::IpAddr};

use anyhow::{Context as _, Result, anyhow};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::{
    Client, Config,
    config::{AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig},
};
use objectset_openapi::v1::ServiceAccountReference;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::args::Target;

/// Runs work that uses a client.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Builds a client that never retries, from the kubeconfig or, failing that, the pod's service account.
pub(super) fn client(target: &Target) -> Result<Client> {
    client_with(target, |user| {
        user.impersonate = target.impersonate.clone().or(user.impersonate.take());
        if !target.impersonate_groups.is_empty() {
            user.impersonate_groups = Some(target.impersonate_groups.clone());
        }
    })
}

/// Like [`client`], but as a ServiceAccount in place of whoever the flags or the kubeconfig impersonate.
pub(super) fn client_as(target: &Target, account: &ServiceAccountReference) -> Result<Client> {
    client_with(target, |user| {
        (user.impersonate, user.impersonate_groups) = (Some(account.user_name()), None)
    })
}

fn client_with(target: &Target, impersonate: impl FnOnce(&mut AuthInfo)) -> Result<Client> {
    let connect = || {
        let (mut config, proxy_url) = config(target)?;
        let user = &mut config.auth_info;
        user.token = target.token.clone().map(Into::into).or(user.token.take());
        impersonate(user);
        let proxy = proxy(proxy_url, &config.cluster_url)?;
        transport::client(config, proxy, target)
    };
    connect().context("cannot use the kubeconfig")
}

/// Whether the flags, a kubeconfig or a pod name a cluster, even one that cannot be used.
pub(super) fn names_cluster(target: &Target) -> bool {
    let is_named = target.server.is_some() || target.context.is_some() || target.cluster.is_some();
    match kubeconfig(target) {
        Ok(Some(config)) => is_named || config.current_context.is_some_and(|name| !name.is_empty()),
        Ok(None) => is_named || Config::incluster().is_ok(),
        Err(_) => true,
    }
}

/// The namespace of the kubeconfig's context, or else `default`. Finding it takes no cluster.
pub(super) fn default_namespace(target: &Target) -> String {
    let configured =
        kubeconfig(target).ok().flatten().and_then(|config| context(&config, target).ok()?.namespace);
    configured.filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into())
}

/// The kubeconfig, if there is one. As in kubectl, a file in `KUBECONFIG` may be missing.
fn kubeconfig(target: &Target) -> Result<Option<Kubeconfig>> {
    let files = match (&target.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(file), _) => vec![file.clone()],
        (None, Some(list)) => env::split_paths(&list).filter(|file| file.exists()).collect(),
        (None, None) => {
            Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists()))
        }
    };
    files.iter().try_fold(None, |merged: Option<Kubeconfig>, file| {
        let next = Kubeconfig::read_from(file).and_then(|next| merged.unwrap_or_default().merge(next));
        next.map(Some).map_err(|error| anyhow!("{}: {error}", file.display()))
    })
}

/// The chosen context. With none, flags must tell the rest.
fn context(config: &Kubeconfig, target: &Target) -> Result<Context> {
    let name = target.context.as_ref().or(config.current_context.as_ref()).filter(|name| !name.is_empty());
    let Some(name) = name else { return Ok(Context::default()) };
    let found = config.contexts.iter().find(|each| each.name == *name).and_then(|each| each.context.clone());
    found.with_context(|| format!("it has no context {name}"))
}

/// The cluster and the user that the context and the flags choose.
fn entries(config: Kubeconfig, target: &Target) -> Result<(Cluster, AuthInfo)> {
    let context = context(&config, target)?;
    let name = target.cluster.as_ref().unwrap_or(&context.cluster);
    let cluster = config.clusters.into_iter().find(|each| each.name == *name).and_then(|each| each.cluster);
    let cluster = cluster.or(name.is_empty().then(Cluster::default));
    let mut cluster = cluster.with_context(|| format!("it has no cluster {name}"))?;
    cluster.server = target.server.clone().or(cluster.server);
    if let Some(file) = &target.certificate_authority {
        (cluster.certificate_authority, cluster.certificate_authority_data) = (Some(file.clone()), None);
    }
    let name = target.user.as_ref().or(context.user.as_ref());
    let user = config.auth_infos.into_iter().find(|each| Some(&each.name) == name);
    match (user, &target.user) {
        (None, Some(name)) => Err(anyhow!("it has no user {name}")),
        (user, _) => Ok((cluster, user.and_then(|each| each.auth_info).unwrap_or_default())),
    }
}

/// How to reach the cluster, and the `proxy-url` of its entry. kube's own loader refuses some `NO_PROXY` that Go takes.
fn config(target: &Target) -> Result<(Config, Option<String>)> {
    let file = kubeconfig(target)?;
    let names_nothing =
        file.is_none() && target.server.is_none() && target.context.is_none() && target.cluster.is_none();
    if names_nothing {
        return Ok((Config::incluster().ok().context("there is none, and this is no pod")?, None));
    }
    let (cluster, user) = entries(file.unwrap_or_default(), target)?;
    let server = cluster.server.as_ref().context("it has no current context that names a server")?;
    let url = if server.contains("://") { server.clone() } else { format!("https://{server}") };
    let mut config = Config::new(url.parse().with_context(|| format!("the server {server}"))?);
    let loaded =
        ExecAuthCluster::try_from(&cluster).map_err(|error| anyhow!("certificate-authority: {error}"))?;
    if let Some(pem) = &loaded.certificate_authority_data {
        let roots = CertificateDer::pem_slice_iter(pem).map(|root| root.map(|root| root.to_vec()));
        config.root_cert = Some(roots.collect::<Result<_, _>>().context("certificate-authority")?);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    (config.tls_server_name, config.auth_info) = (cluster.tls_server_name, user);
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok((config, cluster.proxy_url.filter(|url| !url.is_empty())))
}

/// The proxy to go through: the cluster entry's, or else the environment's.
fn proxy(configured: Option<String>, server: &Uri) -> Result<Option<Intercept>> {
    if let Some(url) = configured {
        let proxy = Matcher::builder().all(url).build().intercept(server);
        return proxy.map(Some).context("proxy-url must start with http://, https:// or socks5://");
    }
    let variable = |name: &str| {
        let mut values =
            [name.to_uppercase(), name.into()].into_iter().filter_map(|name| env::var(name).ok());
        values.find(|value| !value.is_empty()).unwrap_or_default()
    };
    Ok(ambient_proxy(server, variable))
}

/// As in kubectl, the environment's proxy is not for clusters on this machine.
fn ambient_proxy(server: &Uri, variable: impl Fn(&str) -> String) -> Option<Intercept> {
    let ambient = Matcher::builder()
        .https(variable("https_proxy"))
        .http(variable("http_proxy"))
        .no(variable("no_proxy"));
    ambient.build().intercept(server).filter(|_| !is_loopback(server))
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_people_write_it() {
        let is_proxied = |server: &str, exempt: &str| {
            let variable = |name: &str| if name == "no_proxy" { exempt } else { "proxy.test:3128" }.into();
            ambient_proxy(&server.parse().unwrap(), variable).is_some()
        };
        for exempt in ["api.test,", ", api.test , ,other.test", ".test", "*"] {
            assert!(!is_proxied("https://api.test:6443", exempt), "{exempt}");
        }
        assert!(!is_proxied("https://10.1.2.3", "10.0.0.0/8,") && !is_proxied("https://[::1]:6443", ""));
        assert!(is_proxied("https://api.test", "other.test,") && is_proxied("https://api.test", ","));
    }
}
