//! The annotations by which users say what must outlive its revision.

use std::hash::Hash;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::keys;
use serde::{Deserialize, Serialize};

/// What an object's annotations ask of a teardown. Of two wishes, the greater spares more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Keep {
    #[default]
    Unset,
    /// The data in it is given up.
    #[serde(rename = "false")]
    Never,
    /// It stays for as long as it is data, even where the group gives its data up.
    #[serde(rename = "in-use")]
    InUse,
    #[serde(rename = "true")]
    Always,
}

impl Keep {
    /// Reads the annotations. Nobody checks those of a live object, so a value that we do not know keeps it.
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        // Helm ignores case and white space.
        let helm = annotation(keys::HELM_RESOURCE_POLICY)
            .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"));
        if helm { Self::Always } else { Self::parse(annotation(keys::KEEP)) }
    }

    /// What one annotation of a deployment or a set asks for.
    pub fn of_record(metadata: &ObjectMeta, key: &str) -> Self {
        Self::parse(keys::annotation(metadata, key))
    }

    fn parse(value: Option<&str>) -> Self {
        match value {
            None => Self::Unset,
            Some("false") => Self::Never,
            Some(keys::IN_USE) => Self::InUse,
            Some(_) => Self::Always,
        }
    }

    pub fn is_unset(&self) -> bool {
        *self == Self::Unset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_may_mean_keep_does() {
        for (ours, helms, expected) in [
            (None, None, Keep::Unset),
            (Some("false"), Some("delete"), Keep::Never),
            (Some("in-use"), None, Keep::InUse),
            (Some("True"), None, Keep::Always),
            (Some("false"), Some(" Keep"), Keep::Always),
        ] {
            assert_eq!(Keep::of(|key| if key == keys::KEEP { ours } else { helms }), expected);
        }
    }
}
