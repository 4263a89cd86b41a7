//! The layers under the client: proxy, TLS, credentials, the timeout, warnings and the request log.
//!
//! kube's own stack refuses the X.509 v1 client certificates that `openssl x509 -req` makes.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use http::{Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connect, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Intercept,
    },
    rt::TokioExecutor,
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::AuthInfo,
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tokio::time::timeout;
use tower::{BoxError, ServiceBuilder, service_fn};

use crate::{args::Target, output};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The level of `-v` at which kubectl lists its requests.
const REQUEST_VERBOSITY: u8 = 6;

/// Marks a request whose warnings are for the user.
#[derive(Clone)]
pub(crate) struct PrintWarnings;

/// Builds a client for the cluster of `config`.
pub(super) fn client(mut config: Config, proxy: Option<Intercept>, target: &Target) -> Result<Client> {
    let tls = tls(&mut config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = proxy else { return over(tcp, &config, tls, target) };
    let address = proxy.uri().clone();
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return over(socks, &config, tls, target);
    }
    let mut tunnel = Tunnel::new(address, HttpsConnector::from((tcp, tls.clone())));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    over(tunnel, &config, tls, target)
}

fn tls(config: &mut Config) -> Result<ClientConfig> {
    let identity = take_identity(&mut config.auth_info)?;
    let mut tls = config.rustls_client_config().map_err(|error| anyhow!("{error}"))?;
    if let Some((chain, key)) = identity {
        let key = tls.crypto_provider().key_provider.load_private_key(key).context("client-key")?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    }
    Ok(tls)
}

/// Takes the client certificate and its key out of a user's entry.
fn take_identity(
    user: &mut AuthInfo,
) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
    let load = |data: Option<String>, file: Option<String>| match (data, file) {
        (Some(data), _) => Ok(Some(BASE64.decode(data.split_whitespace().collect::<String>())?)),
        (None, file) => file.map(|file| fs::read(&file).context(file)).transpose(),
    };
    let key_data = user.client_key_data.take().map(|data| data.expose_secret().into());
    let key = load(key_data, user.client_key.take()).context("client-key")?;
    let chain = load(user.client_certificate_data.take(), user.client_certificate.take())
        .context("client-certificate")?;
    let Some(chain) = chain else { return Ok(None) };
    let chain =
        CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().context("client-certificate")?;
    let key =
        PrivateKeyDer::from_pem_slice(&key.context("the user has a client-certificate, but no client-key")?);
    Ok(Some((chain, key.context("client-key")?)))
}

/// The client whose connections `connector` makes.
fn over<C>(connector: C, config: &Config, tls: ClientConfig, target: &Target) -> Result<Client>
where
    HttpsConnector<C>: Connect + Clone + Send + Sync + 'static,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("tls-server-name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connections =
        legacy::Client::builder(TokioExecutor::new()).build(https.enable_http1().wrap_connector(connector));
    let patience = if target.request_timeout.is_zero() { Duration::MAX } else { target.request_timeout };
    let is_verbose = target.verbosity >= REQUEST_VERBOSITY;
    let send = service_fn(move |request: Request<Body>| {
        let (method, uri, started): (_, Uri, _) =
            (request.method().clone(), request.uri().clone(), Instant::now());
        let prints_warnings = request.extensions().get::<PrintWarnings>().is_some();
        let answer = connections.request(request);
        async move {
            let answer = match timeout(patience, answer).await {
                Ok(answer) => answer.map_err(BoxError::from),
                Err(_) => Err("the request has timed out".into()),
            };
            answer.iter().filter(|_| prints_warnings).for_each(|answer| print_warnings(answer.headers()));
            if is_verbose {
                let outcome =
                    answer.as_ref().map_or_else(ToString::to_string, |answer| answer.status().to_string());
                output::log(&format!("{method} {uri} {outcome} in {} ms", started.elapsed().as_millis()));
            }
            answer
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(|error| anyhow!("the user's credentials: {error}"))?)
        .layer(config.extra_headers_layer().map_err(|error| anyhow!("the user to impersonate: {error}"))?)
        .service(send);
    Ok(Client::new(service, &config.default_namespace))
}

fn print_warnings(headers: &http::HeaderMap) {
    for warning in headers.get_all(http::header::WARNING) {
        let warning = String::from_utf8_lossy(warning.as_bytes());
        let quoted = warning.trim_start_matches("299 - ");
        output::warn_once(&serde_json::from_str::<String>(quoted).unwrap_or_else(|_| quoted.into()));
    }
}
