//! What every kind has in common.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};

use super::{ClusterObjectDeployment, ClusterObjectSet};
use crate::{RawJson, schema::Schema};

/// Every kind of the API, in the order of discovery.
pub static KINDS: [&KindInfo; 2] = [ClusterObjectDeployment::INFO, ClusterObjectSet::INFO];

/// The Rust type of a kind.
pub trait Kind:
    k8s_openapi::Metadata<Ty = ObjectMeta> + Serialize + DeserializeOwned + Clone + Send + Sync + 'static
{
    /// The kind's names, schema and columns.
    const INFO: &'static KindInfo;

    /// The object's status, which serializes as the value of its `status` field.
    fn status(&self) -> &impl Serialize;
    /// The inline manifest of each entry, in the order of the phases. A reference yields `None`.
    fn manifests_mut(&mut self) -> impl Iterator<Item = &mut Option<RawJson>>;
}

/// A kind's names, schema and presentation, for code that handles all kinds alike.
#[derive(Debug)]
pub struct KindInfo {
    /// The kind's name, such as `ClusterObjectSet`.
    pub kind: &'static str,
    /// The resource's name in URLs and RBAC rules, such as `clusterobjectsets`.
    pub plural: &'static str,
    /// The abbreviation that kubectl accepts, such as `cos`.
    pub short_name: &'static str,
    /// Fields that a field selector may name, beside `metadata.name`.
    pub selectable_fields: &'static [&'static str],
    /// What `kubectl get` shows between the name and the age.
    pub columns: &'static [Column],
    /// The kind's structural schema, generated on first use.
    pub schema: &'static LazyLock<Schema>,
}

impl PartialEq for KindInfo {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

/// One column of the table that `kubectl get` shows.
#[derive(Debug)]
pub struct Column {
    /// The heading, which kubectl prints in upper case.
    pub name: &'static str,
    /// What the column means, for people.
    pub description: &'static str,
    /// Where its value comes from.
    pub cell: Cell,
}

/// Where a column's value comes from. Paths are dotted.
#[derive(Debug)]
pub enum Cell {
    /// The string at this path.
    Text(&'static str),
    /// The integer at this path.
    Integer(&'static str),
    /// Two counts, shown as `12/14`.
    Fraction(&'static str, &'static str),
    /// The status of the condition of this type.
    ConditionStatus(&'static str),
    /// The reason of the condition of this type, unless `status.cause` says more.
    ConditionReason(&'static str),
}

/// Gives a kind its constructor, [`Kind`], and the traits through which Kubernetes clients know it. The last
/// argument is the path of the spec that holds its phases.
macro_rules! resource {
    ($kind:ident, $spec:ty, $info:ident, $($content:ident).+) => {
        impl $kind {
            /// An object of the default API group, with no status yet.
            pub fn new(name: impl Into<String>, spec: $spec) -> Self {
                Self {
                    api_version: <Self as k8s_openapi::Resource>::API_VERSION.into(),
                    kind: stringify!($kind).into(),
                    metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
                    spec,
                    status: Default::default(),
                }
            }

            /// The object's `metadata.name`, or `""` if it has none.
            pub fn name(&self) -> &str {
                self.metadata.name.as_deref().unwrap_or_default()
            }

            /// The declared objects, in the order of their rollout.
            pub fn phases(&self) -> &[Phase] {
                &self.$($content).+.phases
            }

            /// The keys of Secrets that it refers to: its packed manifests, and the values of its chart.
            pub fn secret_references(&self) -> impl Iterator<Item = &crate::v1::SecretReference> {
                let entries = self.phases().iter().flat_map(|phase| &phase.objects);
                let values = self.$($content).+.chart.iter().map(|chart| &chart.values_ref);
                entries.filter_map(|entry| entry.reference.as_ref()).chain(values)
            }
        }

        impl crate::v1::Kind for $kind {
            const INFO: &'static KindInfo = &$info;

            fn status(&self) -> &impl Serialize {
                &self.status
            }

            fn manifests_mut(&mut self) -> impl Iterator<Item = &mut Option<crate::RawJson>> {
                let entries = self.$($content).+.phases.iter_mut().flat_map(|phase| &mut phase.objects);
                entries.map(|entry| &mut entry.object)
            }
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = "olm.operatorframework.io/v1";
            const GROUP: &'static str = crate::DEFAULT_GROUP;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = crate::VERSION;
            const URL_PATH_SEGMENT: &'static str = <Self as crate::v1::Kind>::INFO.plural;
            type Scope = k8s_openapi::ClusterResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use resource;

/// Whether a value equals its type's default, for serde's `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
