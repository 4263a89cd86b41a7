//! The rules of phases and probes, which a set and a deployment's template share.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use objectset_cel::{CelError, Program};
use objectset_openapi::limits;

use super::{Findings, metadata, metadata_schema};
use crate::{
    blocking,
    field::{Errors, Fault, Path, quote},
    json::{Budget, Json},
    names,
};

/// `new` and `old` are the objects that hold `phases` and `progressionProbes`.
pub(super) fn check(new: &Json, old: &Json, path: &Path, findings: &mut Findings) {
    if new["phases"] != old["phases"] {
        check_phases(&new["phases"], &path.field("phases"), findings);
        check_entry_probes(&new["phases"], &path.field("phases"), &mut findings.errors);
    }
    if new["progressionProbes"] != old["progressionProbes"] {
        let path = path.field("progressionProbes");
        for (index, probe) in new["progressionProbes"].items().iter().enumerate() {
            check_probe(probe, &path.index(index), &mut findings.errors);
        }
    }
}

/// Group, kind, namespace and name.
type Identity = [String; 4];

fn check_phases(phases: &Json, path: &Path, findings: &mut Findings) {
    let mut seen = HashMap::<Identity, (usize, usize, &str)>::new();
    for (phase_index, phase) in phases.items().iter().enumerate() {
        let phase_path = path.index(phase_index);
        let objects_path = phase_path.field("objects");
        for (index, entry) in phase["objects"].items().iter().enumerate() {
            let entry_path = objects_path.index(index);
            check_form(entry, &entry_path, &mut findings.errors);
            let field = manifest_field(entry);
            let object_path = entry_path.field(field);
            let Some(identity) = check_manifest(&entry[field], &object_path, findings) else { continue };
            let label = format!("{} {}", identity[1], quote(&identity[3]));
            if identity[..2] == ["", "Secret"] {
                findings.warnings.push(format!(
                    "{object_path}: {label} is inline, so whoever can read this object can read it; \
                     refer to it with {} instead",
                    if field == "object" { "ref" } else { "secretRef" }
                ));
            }
            match seen.entry(identity) {
                Entry::Vacant(entry) => drop(entry.insert((phase_index, index, field))),
                Entry::Occupied(entry) => {
                    let (phase, object, field) = entry.get();
                    let detail = format_args!("{label} is also at {path}[{phase}].objects[{object}].{field}");
                    findings.errors.add(&object_path, Fault::Duplicate, detail);
                }
            }
        }
    }
}

/// The field that holds an entry's manifest, if that is inline.
pub(crate) fn manifest_field(entry: &Json) -> &'static str {
    if entry["inlineManifest"].is_null() { "object" } else { "inlineManifest" }
}

/// An entry has `object`, or `ref`, or a `type` with the field that this calls for.
fn check_form(entry: &Json, path: &Path, errors: &mut Errors) {
    let count = |fields: [&str; 2]| fields.iter().filter(|field| !entry[field].is_null()).count();
    if entry["type"].is_null() && count(["inlineManifest", "secretRef"]) > 0 {
        errors.add(path, Fault::Invalid, "inlineManifest and secretRef need a type");
    } else if entry["type"].is_null() {
        check_one_of(entry, ["object", "ref"], path, errors);
    } else if count(["object", "ref"]) > 0 {
        errors.add(path, Fault::Invalid, "object and ref are forbidden beside type");
    }
    let variants = [("InlineManifest", "inlineManifest"), ("SecretReference", "secretRef")];
    check_union(entry, &variants, path, errors);
}

/// Returns the identity of a manifest that has one.
fn check_manifest(manifest: &Json, path: &Path, findings: &mut Findings) -> Option<Identity> {
    if manifest.type_name() != "object" {
        return None;
    }
    let errors = &mut findings.errors;
    if manifest.size() > limits::METADATA_VALUES
        && let Err(why) = limits::check_manifest(&manifest.to_string())
    {
        errors.add(path, Fault::TooLong, why);
        return None;
    }
    // A submission has been read this far before, so these cannot fail.
    let [api_version, kind, metadata] =
        ["apiVersion", "kind", "metadata"].map(|field| manifest.peek(field).unwrap_or_default());
    let metadata =
        metadata.open(Some(metadata_schema(findings.kind)), &mut Budget::default()).unwrap_or_default();
    let metadata_path = path.field("metadata");
    let mut require =
        |value: &Json, path: Path, check: fn(&str) -> Result<(), &'static str>| match value.as_str() {
            Some(text) => errors.check(&path, text, check),
            None => errors.add(&path, Fault::Required, ""),
        };
    require(&api_version, path.field("apiVersion"), names::api_version);
    require(&kind, path.field("kind"), names::kind);
    require(&metadata["name"], metadata_path.field("name"), names::path_segment);
    if let Some(namespace) = metadata["namespace"].as_str() {
        errors.check(&metadata_path.field("namespace"), namespace, names::dns_label);
    }
    for field in ["uid", "resourceVersion", "generateName", "ownerReferences"] {
        if metadata.get(field).is_some() {
            errors.add(&metadata_path.field(field), Fault::Forbidden, "must not be set in a manifest");
        }
    }
    metadata::check_common(&metadata, &metadata_path, errors);
    let annotations_path = metadata_path.field("annotations");
    metadata::check_settings(&metadata["annotations"], &Json::Null, &annotations_path, errors);
    let group = api_version.text().rsplit_once('/').map_or("", |(group, _)| group);
    Some([group, kind.as_str()?, metadata["namespace"].text(), metadata["name"].as_str()?].map(String::from))
}

fn check_probe(probe: &Json, path: &Path, errors: &mut Errors) {
    let (selector, selector_path) = (&probe["selector"], path.field("selector"));
    check_union(selector, &[("GroupKind", "groupKind"), ("Label", "label")], &selector_path, errors);
    check_label_selector(&selector["label"], &selector_path.field("label"), errors);
    let assertions_path = path.field("assertions");
    for (index, assertion) in probe["assertions"].items().iter().enumerate() {
        check_assertion(assertion, true, &assertions_path.index(index), errors);
    }
}

fn check_entry_probes(phases: &Json, path: &Path, errors: &mut Errors) {
    let entries = phases.items().iter().flat_map(|phase| phase["objects"].items());
    let assertions = entries.flat_map(|entry| entry["progressionProbes"].items());
    let mut rules: HashSet<_> = assertions.filter_map(|each| each["cel"]["rule"].as_str()).collect();
    if rules.len() > limits::ENTRY_RULES {
        let why = format_args!("the entries may have {} different CEL rules in all", limits::ENTRY_RULES);
        return errors.add(path, Fault::Invalid, why);
    }
    for (index, phase) in phases.items().iter().enumerate() {
        let path = path.index(index);
        let path = path.field("objects");
        for (index, entry) in phase["objects"].items().iter().enumerate() {
            let path = path.index(index);
            let path = path.field("progressionProbes");
            for (index, assertion) in entry["progressionProbes"].items().iter().enumerate() {
                let is_new = rules.remove(assertion["cel"]["rule"].text());
                check_assertion(assertion, is_new, &path.index(index), errors);
            }
        }
    }
}

fn check_assertion(assertion: &Json, compiles_rule: bool, path: &Path, errors: &mut Errors) {
    const VARIANTS: &[(&str, &str)] = &[
        ("ConditionEqual", "conditionEqual"),
        ("FieldsEqual", "fieldsEqual"),
        ("FieldValue", "fieldValue"),
        ("CEL", "cel"),
    ];
    check_union(assertion, VARIANTS, path, errors);
    // A rule over the schema's limit has been reported, and is not worth a parse.
    if let Some(rule) =
        assertion["cel"]["rule"].as_str().filter(|rule| (1..=1024).contains(&rule.chars().count()))
        && compiles_rule
        && Program::remembered(rule).is_none()
        && let Err(CelError::Compile(problem)) = blocking(usize::MAX, || Program::compile(rule))
    {
        let why = format_args!("does not compile: {problem}");
        errors.invalid(&path.field("cel").field("rule"), &rule.into(), why);
    }
}

fn check_label_selector(selector: &Json, path: &Path, errors: &mut Errors) {
    check_one_of(selector, ["matchLabels", "matchExpressions"], path, errors);
    metadata::check_labels(&selector["matchLabels"], &path.field("matchLabels"), errors);
    let list_path = path.field("matchExpressions");
    for (index, requirement) in selector["matchExpressions"].items().iter().enumerate() {
        let path = list_path.index(index);
        if let Some(key) = requirement["key"].as_str() {
            errors.check(&path.field("key"), key, names::qualified_name);
        }
        let (values, values_path) = (requirement["values"].items(), path.field("values"));
        match requirement["operator"].text() {
            "In" | "NotIn" if values.is_empty() => {
                errors.add(&values_path, Fault::Required, "In and NotIn need values")
            }
            "Exists" | "DoesNotExist" if !values.is_empty() => {
                errors.add(&values_path, Fault::Forbidden, "Exists and DoesNotExist take no values");
            }
            _ => {}
        }
        for (index, value) in values.iter().enumerate() {
            errors.check(&values_path.index(index), value.text(), names::label_value);
        }
    }
}

fn check_one_of(object: &Json, [a, b]: [&str; 2], path: &Path, errors: &mut Errors) {
    if object.type_name() == "object" && object[a].is_null() == object[b].is_null() {
        errors.add(path, Fault::Invalid, format_args!("exactly one of {a} or {b} must be set"));
    }
}

/// `variants` pairs each value of `type` with the field that it calls for.
fn check_union(object: &Json, variants: &[(&str, &str)], path: &Path, errors: &mut Errors) {
    let Some(chosen) = object["type"].as_str() else { return };
    for (variant, field) in variants {
        if (chosen == *variant) == object[field].is_null() {
            let detail = format_args!("{field} is required when type is {variant}, and forbidden otherwise");
            errors.add(path, Fault::Invalid, detail);
        }
    }
}
