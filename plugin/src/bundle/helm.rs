//! Reads the record that Helm keeps of one version of a release.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use flate2::read::GzDecoder;
use serde::Deserialize;

use super::{File, Input};

/// The most that a record may unzip to.
const RECORD_BYTES: u64 = 64 << 20;

/// What a release has installed.
#[derive(Deserialize)]
pub(crate) struct HelmRelease {
    info: Info,
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
struct Info {
    status: String,
}

#[derive(Deserialize)]
struct Hook {
    manifest: String,
    events: Option<Vec<String>>,
}

impl HelmRelease {
    /// Decodes the key `release` of a record: JSON, gzipped and then in Base64.
    pub(crate) fn decode(stored: &[u8]) -> Result<Self> {
        let (zipped, mut json) = (BASE64.decode(stored).context("it is not Base64")?, Vec::new());
        GzDecoder::new(&*zipped).take(RECORD_BYTES + 1).read_to_end(&mut json).context("cannot unzip it")?;
        ensure!(json.len() as u64 <= RECORD_BYTES, "it is over {} MiB unzipped", RECORD_BYTES >> 20);
        // The parser's message could quote the release's values.
        serde_json::from_slice(&json).ok().context("it holds no release")
    }

    /// Helm's word for how this version has fared, such as `deployed`.
    pub(crate) fn status(&self) -> &str {
        &self.info.status
    }

    /// Its manifests, and the hooks that are yet to run. Messages call them by the `record`.
    pub(crate) fn into_input(self, record: &str) -> Input {
        let runs_later = |hook: &Hook| hook.events.iter().flatten().any(|event| event == "pre-delete");
        let hooks = self.hooks.into_iter().flatten().filter(runs_later).map(|hook| hook.manifest);
        let file = |text: String| File { name: record.into(), bytes: text.into() };
        Vec::from_iter([self.manifest].into_iter().chain(hooks).map(file)).into()
    }
}
