//! The rules of a `ClusterObjectDeployment`: it must be able to become revisions.

use objectset_openapi::v1::{ClusterObjectDeployment, DeploymentSpec, GROUP_MAX_LENGTH, Kind};
use serde_json::json;

use super::{Findings, Rules, content, metadata};
use crate::{field::Path, json::Json, names};

pub(super) static RULES: Rules = Rules {
    kind: ClusterObjectDeployment::INFO,
    phases: &["spec", "template", "spec", "phases"],
    blank_spec: |_| json!(DeploymentSpec::default()),
    fill_in: |_, _| {},
    check,
};

fn check(new: &Json, old: &Json, findings: &mut Findings) {
    let (template, path) = (&new["spec"]["template"], Path::top("spec.template"));
    content::check(&template["spec"], &old["spec"]["template"]["spec"], &path.field("spec"), findings);

    let (errors, path) = (&mut findings.errors, path.field("metadata"));
    metadata::check_labels(&template["metadata"]["labels"], &path.field("labels"), errors);
    let [annotations, stored] =
        [new, old].map(|object| &object["spec"]["template"]["metadata"]["annotations"]);
    metadata::check_annotations(annotations, &path.field("annotations"), errors);
    metadata::check_settings(annotations, stored, &path.field("annotations"), errors);

    if let Some(name) = new["metadata"]["name"].as_str() {
        errors.check(&Path::top("metadata.name"), name, group_name);
    }
}

/// The deployment's name becomes the `group` of its revisions.
fn group_name(name: &str) -> Result<(), &'static str> {
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_lowercase());
    if starts_with_letter && name.len() <= GROUP_MAX_LENGTH && names::dns_label(name).is_ok() {
        return Ok(());
    }
    Err("name must be a DNS label of at most 52 characters that starts with a letter")
}
