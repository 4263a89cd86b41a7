//! Reads what Helm has rendered: one version of a release, from its record or a dry run, or the output of
//! `helm template`.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use flate2::read::GzDecoder;
use k8s_openapi::ByteString;
use objectset_openapi::limits;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{ChartSource, File, Input, StoredValues, Values, input::HELM_SOURCE};

/// The most that a record may unzip to.
const RECORD_BYTES: u64 = 64 << 20;
const NOTES: &str = "templates/NOTES.txt";

/// One version of a release.
#[derive(Deserialize)]
pub(crate) struct HelmRelease {
    name: String,
    /// Where its objects are. Its record may be elsewhere.
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    version: i64,
    info: Info,
    chart: Chart,
    config: Option<Map<String, Value>>,
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
struct Info {
    status: String,
    #[serde(default)]
    notes: String,
}

/// A chart without its subcharts, which no record has.
#[derive(Deserialize)]
struct Chart {
    metadata: Metadata,
    templates: Option<Vec<ChartFile>>,
    files: Option<Vec<ChartFile>>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    version: String,
}

#[derive(Deserialize)]
struct ChartFile {
    name: String,
    data: Option<ByteString>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    path: String,
    manifest: String,
}

impl HelmRelease {
    /// Decodes the key `release` of a record: JSON, gzipped and then in Base64.
    pub(crate) fn decode(stored: &[u8]) -> Result<Self> {
        let (zipped, mut json) = (BASE64.decode(stored).context("it is not Base64")?, Vec::new());
        GzDecoder::new(&*zipped).take(RECORD_BYTES + 1).read_to_end(&mut json).context("cannot unzip it")?;
        ensure!(json.len() as u64 <= RECORD_BYTES, "it is over {} MiB unzipped", RECORD_BYTES >> 20);
        Self::parse(&json)
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(json);
        limits::check_values("it", &text, limits::INPUT_VALUES).map_err(anyhow::Error::msg)?;
        // The parser's message could quote the release's values.
        let release: Self = serde_json::from_slice(json).ok().context("it holds no release")?;
        release.config.iter().try_for_each(super::values::check_size)?;
        Ok(release)
    }

    /// Helm's word for how this version has fared, such as `deployed`.
    pub(crate) fn status(&self) -> &str {
        &self.info.status
    }

    /// Its manifests and hooks, and the `crds/` of its chart. It counts as a first revision.
    pub(crate) fn into_input(self) -> Input {
        let Chart { metadata: Metadata { name, version }, templates, files } = self.chart;
        let bytes = |file: ChartFile| file.data.map(|data| data.0).unwrap_or_default();
        let notes = templates.into_iter().flatten().find(|file| file.name == NOTES).map(bytes);
        let stored = StoredValues {
            values: Values::of_release(self.config.unwrap_or_default(), &self.manifest),
            notes: self.info.notes,
            notes_digest: hex::encode(&digest(&SHA256, &notes.unwrap_or_default()).as_ref()[..8]),
            earlier_versions: self.version.saturating_sub(1),
        };
        let is_definition = |file: &ChartFile| {
            file.name.starts_with("crds/")
                && [".yaml", ".yml", ".json"].iter().any(|it| file.name.ends_with(it))
        };
        let definitions = files.into_iter().flatten().filter(is_definition);
        let definitions =
            definitions.map(|file| File { name: format!("{name}/{}", file.name), bytes: bytes(file) });
        let hooks =
            self.hooks.into_iter().flatten().map(|it| File { name: it.path, bytes: it.manifest.into() });
        Input {
            files: by_source(&self.manifest).chain(hooks).collect(),
            definitions: definitions.collect(),
            chart: Some(ChartSource { name, version, release_name: self.name, stored }),
            ..Input::default()
        }
    }
}

/// The manifests and the `crds/` in the output of `helm template --include-crds`.
pub(crate) fn template_output(text: &str) -> Input {
    let is_definition = |file: &File| file.name.contains("/crds/") && !file.name.contains("/templates/");
    let (definitions, files) = by_source(text).partition(is_definition);
    Input { definitions, files, ..Input::default() }
}

/// Rendered manifests, each under the name of its template.
fn by_source(text: &str) -> impl Iterator<Item = File> + use<> {
    let (text, separator) = (format!("\n{text}"), format!("\n---\n{HELM_SOURCE}"));
    let file = |(position, part): (usize, &str)| {
        let (name, text) =
            if position == 0 { ("the release", part) } else { part.split_once('\n').unwrap_or((part, "")) };
        File { name: name.into(), bytes: format!("{text}\n").into() }
    };
    Vec::from_iter(text.split(&separator).enumerate().map(file)).into_iter()
}
