//! Which manifests go into Secrets.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pack {
    /// Secret objects, so that their values stay out of the deployment
    #[default]
    Secrets,
    /// Every object
    All,
    /// Nothing
    None,
}

impl Pack {
    /// Whether it takes a manifest out of the deployment.
    pub(super) fn takes(self, is_secret: bool) -> bool {
        self == Self::All || (self == Self::Secrets && is_secret)
    }
}
