//! YAML as Kubernetes understands it: another spelling of JSON, with YAML 1.1's booleans and octals.

mod anchors;
mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

pub use read::{documents, numbered_documents};
pub use write::from_json;

use crate::limits;

/// Why a text cannot be converted.
#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    /// It is not YAML, or holds what JSON cannot.
    #[error("line {line}: {message}")]
    Invalid {
        /// Counted from 1.
        line: usize,
        /// What is wrong there.
        message: String,
    },
    /// Its JSON would take more than this many bytes, or its aliases stand for too many values.
    #[error("the YAML expands to more than {0} bytes, or its aliases to more than {values} values", values = limits::VALUES)]
    TooLarge(usize),
    /// It has more than [`limits::INPUT_VALUES`].
    #[error("the YAML has more than {} values", limits::INPUT_VALUES)]
    TooManyValues,
    /// It is nested past [`limits::DEPTH`].
    #[error("nesting is deeper than {} levels", limits::DEPTH)]
    TooDeep,
    /// The JSON that was to become YAML is malformed.
    #[error("invalid JSON: {0}")]
    Json(#[from] serde_json::Error),
}
