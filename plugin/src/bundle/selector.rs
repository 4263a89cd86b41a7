//! How a flag names objects of the input.

use std::{fmt, str::FromStr};

use super::Manifest;

/// One `KIND[/NAME]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selector(String);

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.split('/').count() <= 2 && !text.split('/').any(str::is_empty);
        is_valid.then(|| Self(text.into())).ok_or_else(|| "use KIND[/NAME], such as StatefulSet/vault".into())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Selector {
    pub(super) fn selects(&self, object: &Manifest) -> bool {
        let (kind, name) = self.0.split_once('/').unwrap_or((&self.0, object.name()));
        kind.eq_ignore_ascii_case(&object.kind_name().kind) && name == object.name()
    }
}
