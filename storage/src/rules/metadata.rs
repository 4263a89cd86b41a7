//! The rules of `metadata`, which are the same for every kind.

use objectset_openapi::{keys, limits::ANNOTATION_BYTES};

use super::Findings;
use crate::{
    field::{Errors, Fault, Path, quote},
    json::Json,
    names,
    write::{FOREGROUND, ORPHAN},
};

const METADATA: Path = Path::top("metadata");

pub(super) fn check(new: &Json, old: &Json, findings: &mut Findings) {
    let errors = &mut findings.errors;
    if old.is_null() {
        check_name(new, errors);
    } else {
        check_change(new, old, errors);
    }
    check_common(new, &METADATA, errors);
    check_settings(&new["annotations"], &old["annotations"], &METADATA.field("annotations"), errors);
    check_owners(&new["ownerReferences"], errors);
    for finalizer in added_finalizers(new, old).filter(|name| !name.contains('/')) {
        if !["kubernetes", ORPHAN, FOREGROUND].contains(&finalizer) {
            findings.warnings.push(format!(
                "metadata.finalizers: {}: prefer a domain-qualified finalizer name to avoid accidental \
                 conflicts with other finalizer writers",
                quote(finalizer)
            ));
        }
    }
}

fn check_name(metadata: &Json, errors: &mut Errors) {
    match metadata["name"].as_str() {
        Some(name) => errors.check(&METADATA.field("name"), name, names::dns_subdomain),
        None => errors.add(&METADATA.field("name"), Fault::Required, "name or generateName is required"),
    }
    if let Some(prefix) = metadata["generateName"].as_str() {
        let completed = |prefix: &str| names::dns_subdomain(prefix.strip_suffix('-').unwrap_or(prefix));
        errors.check(&METADATA.field("generateName"), prefix, completed);
    }
}

fn check_change(new: &Json, old: &Json, errors: &mut Errors) {
    for field in ["name", "uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if new[field] != old[field] {
            errors.invalid(&METADATA.field(field), &new[field], "field is immutable");
        }
    }
    let added: Vec<_> = added_finalizers(new, old).map(quote).collect();
    if !old["deletionTimestamp"].is_null() && !added.is_empty() {
        let detail = format_args!(
            "no new finalizers can be added if the object is being deleted, found {}",
            added.join(", ")
        );
        errors.add(&METADATA.field("finalizers"), Fault::Forbidden, detail);
    }
}

fn added_finalizers<'a>(new: &'a Json, old: &'a Json) -> impl Iterator<Item = &'a str> {
    let names = |metadata: &'a Json| metadata["finalizers"].items().iter().map(Json::text);
    let known: std::collections::HashSet<_> = names(old).collect();
    names(new).filter(move |name| !known.contains(name))
}

/// What holds for the metadata of our objects and of embedded ones alike.
pub(super) fn check_common(metadata: &Json, path: &Path, errors: &mut Errors) {
    check_labels(&metadata["labels"], &path.field("labels"), errors);
    check_annotations(&metadata["annotations"], &path.field("annotations"), errors);
    let (finalizers, path) = (metadata["finalizers"].items(), path.field("finalizers"));
    for finalizer in finalizers {
        errors.check(&path, finalizer.text(), names::qualified_name);
    }
    if finalizers.contains(&ORPHAN.into()) && finalizers.contains(&FOREGROUND.into()) {
        let detail = format_args!("finalizer {ORPHAN} and {FOREGROUND} cannot be both set");
        errors.add(&path, Fault::Invalid, detail);
    }
}

pub(super) fn check_labels(labels: &Json, path: &Path, errors: &mut Errors) {
    for (key, value) in labels.members() {
        errors.check(path, key, names::qualified_name);
        errors.check(path, value.text(), names::label_value);
    }
}

pub(super) fn check_annotations(annotations: &Json, path: &Path, errors: &mut Errors) {
    let mut bytes = 0;
    for (key, value) in annotations.members() {
        errors.check(path, key, |key| names::qualified_name(&key.to_ascii_lowercase()));
        // kubectl's copy of the object is stored with the content, so that large objects can be applied.
        if key != keys::LAST_APPLIED {
            bytes += key.len() + value.text().len();
        }
    }
    if bytes > ANNOTATION_BYTES {
        errors.add(path, Fault::TooLong, format_args!("may not be more than {ANNOTATION_BYTES} bytes"));
    }
}

/// Checks the values of our own annotations. One that is stored already may stay.
pub(super) fn check_settings(annotations: &Json, stored: &Json, path: &Path, errors: &mut Errors) {
    for (key, value) in annotations.members().iter().filter(|(key, value)| stored[key] != *value) {
        if let Err(supported) = keys::check_setting(key, value.text()) {
            let detail = format_args!("{} for {key}: {supported}", quote(value.text()));
            errors.add(path, Fault::NotSupported, detail);
        }
    }
}

fn check_owners(owners: &Json, errors: &mut Errors) {
    let path = METADATA.field("ownerReferences");
    for owner in owners.items() {
        let api_version = owner["apiVersion"].text();
        errors.check(&path.field("apiVersion"), api_version, names::api_version);
        for field in ["kind", "name", "uid"].into_iter().filter(|field| owner[field].text().is_empty()) {
            errors.invalid(&path.field(field), &owner[field], "must not be empty");
        }
        if api_version == "v1" && owner["kind"].text() == "Event" {
            errors.add(&path, Fault::Invalid, "an Event cannot be an owner");
        }
    }
    if owners.items().iter().filter(|owner| owner["controller"] == Json::Bool(true)).count() > 1 {
        errors.add(&path, Fault::Invalid, "only one reference can have controller set to true");
    }
}
