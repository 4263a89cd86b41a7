//! Converts `v1beta1` CustomResourceDefinitions, which no current cluster serves, to `v1`.

mod structural;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{
    CRD, KindName, Manifest, Scope,
    manifest::{list_in, mapping_at},
};

const APPROVAL: &str = "api-approved.kubernetes.io";

/// The kind that a CRD defines, with its scope. `None` for any other object.
pub(super) fn defined_kind(object: &Manifest) -> Option<(KindName, Scope)> {
    let scope = match object.text("/spec/scope").filter(|_| object.is(CRD))? {
        "Cluster" => Scope::Cluster,
        _ => Scope::Namespaced,
    };
    Some((KindName::new(object.text("/spec/group")?, object.text("/spec/names/kind")?), scope))
}

/// Converts a `v1beta1` CRD to `v1` in place, with warnings on what changed.
/// Leaves any other object as it is.
pub(super) fn convert(object: &mut Manifest, warnings: &mut Vec<String>) -> Result<()> {
    if !object.is(CRD) || !object.api_version().ends_with("/v1beta1") {
        return Ok(());
    }
    let group = format!(".{}", object.text("/spec/group").unwrap_or_default());
    if (group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io"))
        && object.annotation(APPROVAL).is_none()
    {
        object.annotate(APPROVAL, "unapproved, converted from v1beta1");
    }
    object.value["apiVersion"] = "apiextensions.k8s.io/v1".into();
    mapping_at(&mut object.value, &[])?.remove("status");

    let spec = mapping_at(&mut object.value, &["spec"])?;
    spec.retain(|_, value| !value.is_null());
    spec.entry("scope").or_insert("Namespaced".into());
    reshape_conversion(spec);
    let changes = move_into_versions(spec)?;
    warnings.push(format!("converted {} from v1beta1 to v1", object.id()));
    warnings.extend(changes.iter().map(|change| format!("{}: {change}", object.id())));
    Ok(())
}

fn reshape_conversion(spec: &mut Map<String, Value>) {
    let Some(Value::Object(conversion)) = spec.get_mut("conversion") else { return };
    let versions = conversion.remove("conversionReviewVersions").unwrap_or(json!(["v1beta1"]));
    if let Some(client) = conversion.remove("webhookClientConfig") {
        conversion
            .insert("webhook".into(), json!({"clientConfig": client, "conversionReviewVersions": versions}));
    }
}

/// Returns where the conversion changes which objects are valid.
fn move_into_versions(spec: &mut Map<String, Value>) -> Result<Vec<String>> {
    let preserve = spec.remove("preserveUnknownFields") != Some(false.into());
    let only_version = spec.remove("version");
    let shared = [
        ("schema", spec.remove("validation")),
        ("subresources", spec.remove("subresources")),
        ("additionalPrinterColumns", spec.remove("additionalPrinterColumns")),
    ];
    let versions = list_in(spec, "versions")?;
    if versions.is_empty() {
        let name = only_version.context("the CRD has neither spec.version nor spec.versions")?;
        versions.push(json!({"name": name, "served": true, "storage": true}));
    }
    let mut changes = Vec::new();
    for version in versions {
        let name = version["name"].as_str().context("a version of the CRD has no name")?.to_owned();
        let fields = mapping_at(version, &[])?;
        fields.retain(|_, value| !value.is_null());
        for (field, value) in &shared {
            if let Some(value) = value {
                fields.entry(*field).or_insert_with(|| value.clone());
            }
        }
        for flag in ["served", "storage"] {
            fields.entry(flag).or_insert(false.into());
        }
        let columns = fields.get_mut("additionalPrinterColumns").and_then(Value::as_array_mut);
        for column in columns.into_iter().flatten().filter_map(Value::as_object_mut) {
            if let Some(path) = column.remove("JSONPath") {
                column.insert("jsonPath".into(), path);
            }
        }
        let schema = mapping_at(version, &["schema", "openAPIV3Schema"])?;
        changes.extend(structural::repair(schema, preserve).iter().map(|change| format!("{name}: {change}")));
    }
    Ok(changes)
}
