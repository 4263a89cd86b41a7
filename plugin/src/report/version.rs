//! The version of a package.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::{
    keys,
    v1::{Chart, ClusterObjectDeployment, ClusterObjectSet, Phase},
};
use serde::{Deserialize, Serialize};

use crate::bundle::entries;

const VERSION_LABEL: &str = "app.kubernetes.io/version";

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// What is installed, in the shape of `-o json`.
#[derive(Serialize)]
pub(crate) struct Package {
    /// The name of the chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    chart: Option<String>,
    version: Option<String>,
}

impl Package {
    pub(crate) fn of_revision(set: &ClusterObjectSet) -> Self {
        Self::of(set.spec.chart.as_ref(), &set.metadata, set.phases())
    }

    pub(crate) fn of_template(deployment: &ClusterObjectDeployment) -> Self {
        Self::of(deployment.spec.template.spec.chart.as_ref(), &deployment.metadata, deployment.phases())
    }

    fn of(chart: Option<&Chart>, metadata: &ObjectMeta, phases: &[Phase]) -> Self {
        let version = chart.map(|chart| chart.version.clone()).or_else(|| version(metadata, phases));
        Self { chart: chart.map(|chart| chart.name.clone()), version }
    }

    /// The version for people, after the chart's name as Helm writes it.
    pub(crate) fn label(self) -> Option<String> {
        [self.chart, self.version].into_iter().flatten().reduce(|chart, version| format!("{chart}-{version}"))
    }
}

/// The version of an OLM bundle, or else the one that most of the inline objects are labelled with.
fn version(metadata: &ObjectMeta, phases: &[Phase]) -> Option<String> {
    keys::annotation(metadata, keys::BUNDLE_VERSION).map(String::from).or_else(|| {
        let objects = entries(phases).filter_map(|entry| entry.object.as_ref());
        let labels = objects
            .filter_map(|object| object.decode::<Object>().ok()?.metadata.labels?.remove(VERSION_LABEL));
        let mut counts = BTreeMap::<String, usize>::new();
        labels.for_each(|version| *counts.entry(version).or_default() += 1);
        counts.into_iter().max_by_key(|(_, count)| *count).map(|(version, _)| version)
    })
}
