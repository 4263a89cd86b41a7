//! What a revision keeps of its chart.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use objectset_rollout::unpack_manifest;
use serde::{Deserialize, Serialize};

use super::Values;

/// The chart that an input was rendered from.
#[derive(Clone)]
pub(crate) struct ChartSource {
    pub name: String,
    pub version: String,
    pub release_name: String,
    pub stored: StoredValues,
}

/// The JSON that a chart's `valuesRef` refers to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredValues {
    #[serde(flatten)]
    pub values: Values,
    pub notes: String,
    /// A digest of the template of the notes. It tells a change of theirs from one that is due to chance or time.
    pub notes_digest: String,
    /// How many more versions than revisions there are, since Helm has made some before the adoption.
    pub earlier_versions: i64,
}

impl StoredValues {
    pub(crate) fn unpack(secret: &Secret, key: &str) -> Result<Self> {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        let json = unpack_manifest(&bytes.context("the key is missing")?.0).map_err(anyhow::Error::msg)?;
        // The parser's message could quote a value.
        json.decode().ok().context("it holds no values")
    }

    /// Whether it differs from `other` in nothing that the user has given.
    pub(crate) fn has_same_input(&self, other: &Self) -> bool {
        (&self.values, &self.notes_digest) == (&other.values, &other.notes_digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored revisions refer to this form, so every later release must read it.
    #[test]
    fn the_stored_form_is_readable() {
        let stored = r#"{"values":{"a":{"b":1000000}},"integers":["a.b"],"notes":"Hi","notesDigest":"00ff","earlierVersions":2}"#;
        let read: StoredValues = serde_json::from_str(stored).unwrap();
        assert_eq!(read.values.integer_assignments(false), ["a.b=1000000"]);
        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
    }
}
