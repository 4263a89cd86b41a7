//! What a pull reads of an image's manifest or of an index, in OCI's form and in Docker's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ring::digest::{SHA256, SHA512, digest};
use serde::Deserialize;
use serde_json::Value;

pub(super) const MEDIA_TYPES: [&str; 4] = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    /// The images of an index.
    manifests: Vec<Descriptor>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub media_type: String,
    pub size: u64,
    digest: String,
    annotations: Option<BTreeMap<String, String>>,
    platform: Value,
}

impl Manifest {
    /// The image to pull, if this is an index. Manifests are the same for every platform, so all users take the same.
    pub(super) fn image_of_index(&self) -> Option<&Descriptor> {
        let is_usual =
            |it: &&Descriptor| it.platform["os"] == "linux" && it.platform["architecture"] == "amd64";
        self.manifests.iter().find(is_usual).or(self.manifests.first())
    }
}

impl Descriptor {
    /// Its digest, if that is fit for a URL.
    pub(super) fn digest(&self) -> Result<&str> {
        let hash = self.digest.strip_prefix("sha256:").or(self.digest.strip_prefix("sha512:"));
        ensure!(hash.is_some_and(|hash| hex::decode(hash).is_ok()), "{:.200?} is no digest", self.digest);
        Ok(&self.digest)
    }

    /// The name of the file that a layer holds, as `oras push` notes it.
    pub(super) fn title(&self) -> Option<&String> {
        self.annotations.as_ref()?.get("org.opencontainers.image.title")
    }
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

pub(super) fn check_digest(bytes: &[u8], expected: &str) -> Result<()> {
    let found = match expected.starts_with("sha512:") {
        true => format!("sha512:{}", hex::encode(digest(&SHA512, bytes))),
        false => digest_of(bytes),
    };
    ensure!(found == expected, "its content has the digest {found}, and not {expected}");
    Ok(())
}
