//! Bounds the input while it is still text. Once parsed, a value can take a hundred times its bytes.

use anyhow::{Result, anyhow, ensure};
use objectset_openapi::limits::{self, check_manifest, count_values};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Pack;

/// The most bytes in all files of a command.
pub(crate) const INPUT_BYTES: usize = 64 << 20;
const OBJECTS: usize = limits::PHASES * limits::OBJECTS_PER_PHASE;

/// What one command's input has taken of its limits so far.
#[derive(Default)]
pub(crate) struct Allowance {
    /// Unset for input that is only looked at, and not sent as it is.
    pack: Option<Pack>,
    bytes: usize,
    /// As JSON, with aliases expanded.
    expanded_bytes: usize,
    inline_bytes: usize,
    values: usize,
    objects: usize,
}

/// Fails if files of this size together are too many bytes. `last` is the one that was read last.
pub(crate) fn check_input_size(bytes: usize, last: &str) -> Result<()> {
    ensure!(bytes <= INPUT_BYTES, "with {last}, the input is larger than {} MiB", INPUT_BYTES >> 20);
    Ok(())
}

impl Allowance {
    pub(crate) fn new(pack: Pack) -> Self {
        Self { pack: Some(pack), ..Self::default() }
    }

    pub(super) fn take_file(&mut self, name: &str, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        check_input_size(self.bytes, name)
    }

    /// Counts a document of any sort.
    pub(super) fn take_values(&mut self, json: &str) -> Result<()> {
        self.expanded_bytes += json.len();
        ensure!(
            self.expanded_bytes <= INPUT_BYTES,
            "the input expands to more than {} MiB",
            INPUT_BYTES >> 20
        );
        self.values += count_values(json);
        let limit = limits::INPUT_VALUES;
        ensure!(
            self.values <= limit,
            "the input has more than {limit} values; split it into several deployments"
        );
        Ok(())
    }

    /// Counts a manifest, or those of a list.
    pub(super) fn take_manifests(&mut self, json: &str) -> Result<()> {
        #[derive(Default, Deserialize)]
        struct Outline<'a> {
            kind: String,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let Outline { kind, items } = serde_json::from_str(json).unwrap_or_default();
        if let Some(items) = items.filter(|_| kind.ends_with("List")) {
            return items.iter().try_for_each(|item| self.take_manifests(item.get()));
        }
        check_manifest(json).map_err(|error| anyhow!(error))?;
        self.objects += 1;
        ensure!(self.objects <= OBJECTS, "the input has more than {OBJECTS} objects");
        match self.pack.map(|pack| pack.takes(kind == "Secret")) {
            Some(true) => ensure!(
                json.len() <= limits::PACKED_BYTES,
                "this {kind:.100} cannot be packed: it is larger than {} MiB",
                limits::PACKED_BYTES >> 20
            ),
            Some(false) => {
                self.inline_bytes += json.len();
                ensure!(
                    self.inline_bytes <= limits::REQUEST_BYTES,
                    "a deployment holds {} MiB at most; add --pack=all",
                    limits::REQUEST_BYTES >> 20
                );
            }
            None => {}
        }
        Ok(())
    }
}
