//! Pulls `oci://` references: OLM bundle images, and artifacts of plain manifests.

mod credentials;
mod layers;
mod manifest;
mod registry;

use anyhow::{Context, Result, ensure};
use layers::Layers;
use manifest::{Descriptor, MEDIA_TYPES, Manifest, check_digest, digest_of};
use oci_spec::distribution::Reference;
use registry::Repository;

use crate::folder::Folder;

pub(super) const SCHEME: &str = "oci://";
/// The most that one layer may hold as it is sent.
const LAYER_BYTES: usize = 64 << 20;
const MANIFEST_BYTES: usize = 4 << 20;
const LAYERS: usize = 1_000;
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
        let mut repository = Repository::new(&reference, plain_http)?;
        let version = reference.digest().or(reference.tag()).unwrap_or("latest");
        let (mut manifest, digest) = read_manifest(&mut repository, version).await?;
        if let Some(image) = manifest.image_of_index() {
            (manifest, _) = read_manifest(&mut repository, image.digest()?).await?;
        }
        ensure!(
            manifest.config.is_none_or(|it| it.media_type != HELM_CHART),
            "this is a Helm chart; use --chart"
        );
        ensure!(!manifest.layers.is_empty(), "it has no layers");
        ensure!(manifest.layers.len() <= LAYERS, "it has more than {LAYERS} layers");
        let mut layers = Layers::default();
        for layer in &manifest.layers {
            let digest = layer.digest()?;
            let add = async { layers.add(layer, &download(&mut repository, layer).await?) };
            add.await.with_context(|| format!("the layer {digest}"))?;
        }
        let pinned = match reference.digest() {
            Some(_) => reference.whole(),
            None => format!("{reference}@{digest}"),
        };
        anyhow::Ok(Image { folder: layers.into_folder(name.clone()), pinned })
    };
    pull.await.with_context(|| format!("cannot read {name}"))
}

/// The manifest of a tag or a digest, with its digest.
async fn read_manifest(repository: &mut Repository<'_>, version: &str) -> Result<(Manifest, String)> {
    let (bytes, claimed) =
        repository.get(&format!("manifests/{version}"), &MEDIA_TYPES.join(", "), MANIFEST_BYTES).await?;
    if let Some(expected) = Some(version).filter(|version| version.contains(':')).or(claimed.as_deref()) {
        check_digest(&bytes, expected)?;
    }
    Ok((serde_json::from_slice(&bytes).context("its manifest is not that of an image")?, digest_of(&bytes)))
}

async fn download(repository: &mut Repository<'_>, layer: &Descriptor) -> Result<Vec<u8>> {
    ensure!(layer.size <= LAYER_BYTES as u64, "it is larger than {} MiB", LAYER_BYTES >> 20);
    // By digest alone: a descriptor's `urls` could lead to any host.
    let (bytes, _) = repository.get(&format!("blobs/{}", layer.digest()?), "*/*", LAYER_BYTES).await?;
    check_digest(&bytes, layer.digest()?).map(|()| bytes)
}
