//! How far the migration of a definition's stored objects has come.

use serde::{Deserialize, Serialize};

/// How far a migration has come. It is the definition's annotation `migration`.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The version that objects are rewritten in.
    pub version: String,
    /// How many are.
    pub rewritten: usize,
    /// Where their list goes on. Empty at the start.
    pub next: String,
}

impl Bookmark {
    /// A note that makes no sense starts the migration afresh.
    pub(crate) fn parse(note: &str) -> Self {
        serde_json::from_str(note).unwrap_or_default()
    }
}
