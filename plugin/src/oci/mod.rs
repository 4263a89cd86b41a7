//! Pulls `oci://` references: OLM bundle images, and artifacts of plain manifests.

mod credentials;
mod layers;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;
use layers::Layers;
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol, linux_amd64_resolver},
    errors::OciDistributionError,
    manifest::{ImageIndexEntry, OciDescriptor},
};

use crate::folder::Folder;

pub(super) const SCHEME: &str = "oci://";
/// The most that one layer may hold as it is sent.
const LAYER_BYTES: usize = 64 << 20;
const LAYERS: usize = 1_000;
/// How long a registry may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);
const HELM_CHART: &str = "application/vnd.cncf.helm.config.v1+json";

/// The files of an image, and the reference with the digest that they were checked against.
pub(super) struct Image {
    pub folder: Folder,
    pub pinned: String,
}

/// Pulls and unpacks an image in memory. `reference` comes without its scheme.
pub(super) async fn pull(reference: &str, plain_http: bool) -> Result<Image> {
    let name = format!("{SCHEME}{reference}");
    let pull = async {
        let reference: Reference =
            reference.parse().context("this is not of the form REGISTRY/REPOSITORY[:TAG][@DIGEST]")?;
        let client = client(&reference, plain_http)?;
        let credentials = credentials::find(&reference);
        let (manifest, digest, index_digest) = client
            .pull_image_manifest_and_list_digest(&reference, &credentials)
            .await
            .map_err(|error| explain(error, &reference, plain_http))?;
        ensure!(manifest.config.media_type != HELM_CHART, "this is a Helm chart; use --chart");
        ensure!(manifest.layers.len() <= LAYERS, "it has more than {LAYERS} layers");
        let mut layers = Layers::default();
        for layer in &manifest.layers {
            let add = async { layers.add(layer, &download(&client, &reference, layer).await?) };
            add.await.with_context(|| format!("the layer {}", layer.digest))?;
        }
        let pinned = match reference.digest() {
            Some(_) => reference.whole(),
            None => format!("{reference}@{}", index_digest.unwrap_or(digest)),
        };
        anyhow::Ok(Image { folder: layers.into_folder(name.clone()), pinned })
    };
    pull.await.with_context(|| format!("cannot read {name}"))
}

fn client(reference: &Reference, plain_http: bool) -> Result<Client> {
    // An error says that there is one already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let plain = Vec::from_iter(plain_http.then(|| reference.resolve_registry().to_owned()));
    // Manifests are the same for every platform, and the digest should be too, whoever applies them.
    let any_platform = |entries: &[ImageIndexEntry]| {
        linux_amd64_resolver(entries).or_else(|| Some(entries.first()?.digest.clone()))
    };
    Ok(Client::try_from(ClientConfig {
        protocol: ClientProtocol::HttpsExcept(plain),
        platform_resolver: Some(Box::new(any_platform)),
        connect_timeout: Some(PATIENCE),
        read_timeout: Some(PATIENCE),
        user_agent: concat!("kubectl-cod/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    })?)
}

/// A layer's bytes. The stream ends in an error if they do not match the digest.
async fn download(client: &Client, reference: &Reference, layer: &OciDescriptor) -> Result<Vec<u8>> {
    let check_size = |size: usize| {
        ensure!(size <= LAYER_BYTES, "it is larger than {} MiB", LAYER_BYTES >> 20);
        Ok(())
    };
    check_size(usize::try_from(layer.size).unwrap_or(usize::MAX))?;
    // By digest alone: a descriptor's `urls` could lead to any host.
    let mut chunks = client.pull_blob_stream(reference, layer.digest.as_str()).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        check_size(bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Adds what to do about the failures that users meet most.
fn explain(error: OciDistributionError, reference: &Reference, plain_http: bool) -> anyhow::Error {
    let registry = reference.registry();
    match error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => {
            anyhow!("{registry} refuses access; check the name, or log in with `docker login {registry}`")
        }
        OciDistributionError::RequestError(error) if error.is_connect() && !plain_http => {
            anyhow::Error::from(error)
                .context("no HTTPS connection (a registry without TLS needs --plain-http)")
        }
        other => other.into(),
    }
}
