//! What makes an object, or a change to one, acceptable. Every fault is reported at once, so each
//! check tolerates the faults that another one reports.

mod content;
mod deployment;
mod metadata;
mod schema;
mod set;

pub(crate) use content::manifest_field;
use objectset_openapi::{schema::Schema, v1::KindInfo};
pub(crate) use schema::parse_time;

use crate::{
    Error, Result,
    field::{Errors, Fault, FieldError, Path},
    json::Json,
};

/// What is particular to one kind.
pub(crate) struct Rules {
    pub kind: &'static KindInfo,
    /// Where the phases are.
    pub phases: &'static [&'static str],
    /// The least `spec` that clients can decode, for an object of which only the name is known.
    pub blank_spec: fn(name: &str) -> serde_json::Value,
    /// Fills in the defaults that depend on other fields, or on the stored object.
    pub fill_in: fn(new: &mut Json, stored: &Json),
    /// Checks an object against the stored one, which is `Null` on creation.
    check: fn(new: &Json, old: &Json, &mut Findings),
}

pub(crate) static ALL: [&Rules; 2] = [&deployment::RULES, &set::RULES];

pub(crate) fn of(kind: &KindInfo) -> &'static Rules {
    ALL.iter().find(|rules| rules.kind == kind).expect("every kind has rules")
}

pub(crate) fn metadata_schema(kind: &'static KindInfo) -> &'static Schema {
    &kind.schema.properties["metadata"]
}

struct Findings {
    kind: &'static KindInfo,
    errors: Errors,
    warnings: Vec<String>,
}

/// Returns the warnings that an acceptable object earns.
pub(crate) fn check(kind: &'static KindInfo, new: &Json, old: &Json) -> Result<Vec<String>> {
    let mut findings = Findings { kind, errors: Errors::default(), warnings: Vec::new() };
    if new["kind"].text() != kind.kind {
        findings.errors.invalid(&Path::top("kind"), &new["kind"], format_args!("must be {}", kind.kind));
    }
    metadata::check(&new["metadata"], &old["metadata"], &mut findings);
    // Metadata has its own, more exact checks.
    let mut body = new.clone();
    body.set(&["metadata"], Json::Null);
    schema::check(&body, old, kind.schema, &Path::Root, &mut findings.errors);
    (of(kind).check)(new, old, &mut findings);
    if findings.errors.0.is_empty() { Ok(findings.warnings) } else { Err(Error::Invalid(findings.errors.0)) }
}

/// Checks an object from a backup as a new one. An earlier release may have taken an annotation with an unknown
/// value, or a manifest with too many values.
pub(crate) fn check_restored(kind: &'static KindInfo, new: &Json) -> Result<()> {
    let Err(Error::Invalid(mut errors)) = check(kind, new, &Json::Null) else { return Ok(()) };
    let is_setting =
        |error: &FieldError| error.fault == Fault::NotSupported && error.field.ends_with("annotations");
    let is_manifest = |error: &FieldError| {
        error.fault == Fault::TooLong
            && ["].object", "].inlineManifest"].iter().any(|it| error.field.ends_with(it))
    };
    errors.retain(|error| !is_setting(error) && !is_manifest(error));
    if errors.is_empty() { Ok(()) } else { Err(Error::Invalid(errors)) }
}
