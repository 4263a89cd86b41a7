//! The version of a package.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::{keys, v1::Phase};
use serde::Deserialize;

use crate::bundle::entries;

const VERSION_LABEL: &str = "app.kubernetes.io/version";

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// The version of an OLM bundle, or else the one that most of the inline objects are labelled with.
pub(crate) fn version(metadata: &ObjectMeta, phases: &[Phase]) -> Option<String> {
    keys::annotation(metadata, keys::BUNDLE_VERSION).map(String::from).or_else(|| {
        let objects = entries(phases).filter_map(|entry| entry.object.as_ref());
        let labels = objects
            .filter_map(|object| object.decode::<Object>().ok()?.metadata.labels?.remove(VERSION_LABEL));
        let mut counts = BTreeMap::<String, usize>::new();
        labels.for_each(|version| *counts.entry(version).or_default() += 1);
        counts.into_iter().max_by_key(|(_, count)| *count).map(|(version, _)| version)
    })
}
