//! Turns manifests, a rendered chart or an OLM bundle into a ClusterObjectDeployment and its Secrets. Nothing here does I/O.

mod allowance;
mod assignments;
mod chart;
mod content;
mod crd;
mod diff;
mod file;
mod helm;
mod hooks;
mod ignore;
mod input;
mod kinds;
mod manifest;
mod olm;
mod pack;
mod packing;
mod phases;
mod selector;
mod settings;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use allowance::{Allowance, INPUT_BYTES, check_input_size};
pub(crate) use assignments::Syntax;
pub(crate) use chart::{ChartSource, StoredValues};
pub(crate) use content::{Content, Rendered, deployment};
pub(crate) use diff::{diff, unified};
pub(crate) use file::File;
pub(crate) use helm::{HelmRelease, template_output};
pub(crate) use ignore::IgnoreRule;
pub(crate) use input::{BundleFiles, Input, manifests};
pub(crate) use kinds::{CRD, KindName, SECRET, Scope, Scopes};
pub(crate) use manifest::{Manifest, is_dns_label};
pub(crate) use olm::{DeploymentConfig, Placement, bound_role, watched_by};
pub(crate) use pack::{entries, unpack};
pub(crate) use packing::Pack;
pub(crate) use selector::Selector;
pub(crate) use settings::{Certificates, Settings};
pub(crate) use values::Values;
