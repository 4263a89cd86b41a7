//! What every object that is generated for an operator depends on.

use serde_json::{Value, json};

use super::{config::DeploymentConfig, csv::Csv};
use crate::bundle::Certificates;

/// One operator, and where it goes.
pub(super) struct Install<'a> {
    pub csv: &'a Csv,
    pub namespace: &'a str,
    /// `None` for all namespaces.
    pub watched: Option<&'a str>,
    pub certificates: Certificates,
    pub config: Option<&'a DeploymentConfig>,
}

impl Install<'_> {
    pub(super) fn object(&self, api_version: &str, kind: &str, name: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace}})
    }
}

/// `base` with `suffix`, cut so that the whole is no longer than a DNS label.
pub(super) fn suffixed(base: &str, suffix: &str) -> String {
    format!("{base:.room$}-{suffix}", room = 62_usize.saturating_sub(suffix.len()))
}
