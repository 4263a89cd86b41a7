//! The rules of a `ClusterObjectSet`: its name, and what never changes.

use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, Kind, SetSpec, TemplateSpec, split_set_name},
};
use serde_json::{Value, json};

use super::{Findings, Rules, content};
use crate::{
    field::{Fault, Path, quote},
    json::Json,
};

pub(super) static RULES: Rules =
    Rules { kind: ClusterObjectSet::INFO, phases: &["spec", "phases"], blank_spec, fill_in, check };

const SPEC: Path = Path::top("spec");
const STATUS: Path = Path::top("status");

fn blank_spec(name: &str) -> Value {
    let (group, revision) = split_set_name(name).unwrap_or((name, 0));
    json!(SetSpec::new(group, revision, TemplateSpec::default()))
}

/// OLM's releases write sets with no group.
fn fill_in(set: &mut Json, stored: &Json) {
    let (metadata, spec) = (&set["metadata"], &set["spec"]);
    if spec.type_name() != "object" || !spec["group"].is_null() {
        return;
    }
    let labelled = metadata["labels"][keys::OWNER_NAME].as_str().filter(|group| !group.is_empty());
    let named = metadata["name"].as_str().map(|name| match split_set_name(name) {
        Some((group, revision)) if spec["revision"].as_i64() == Some(revision) => group,
        _ => name,
    });
    let group = Json::from(stored["spec"]["group"].as_str().or(labelled).or(named));
    set.set(&["spec", "group"], group);
}

fn check(new: &Json, old: &Json, findings: &mut Findings) {
    content::check(&new["spec"], &old["spec"], &SPEC, findings);
    let errors = &mut findings.errors;

    if new["spec"].type_name() == "object" && new["spec"]["group"].is_null() {
        errors.add(&SPEC.field("group"), Fault::Required, "");
    }
    // A group's sets are found by their names.
    let name = &new["metadata"]["name"];
    if let (Some(group), Some(revision)) = (new["spec"]["group"].as_str(), new["spec"]["revision"].as_i64())
        && ![group, &format!("{group}-{revision}")].contains(&name.text())
    {
        let group = quote(group);
        let why = format_args!(
            "metadata.name must be <spec.group>-<spec.revision> or <spec.group>, which is {group}"
        );
        errors.invalid(&Path::top("metadata.name"), name, why);
    }
    if old.is_null() {
        return;
    }
    for field in ["group", "revision", "phases", "collisionProtection", "serviceAccount", "chart"] {
        if new["spec"][field] != old["spec"][field] {
            errors.invalid(&SPEC.field(field), &new["spec"][field], format_args!("{field} is immutable"));
        }
    }
    let state = &new["spec"]["lifecycleState"];
    if old["spec"]["lifecycleState"].text() == "Archived" && state.text() != "Archived" {
        errors.invalid(&SPEC.field("lifecycleState"), state, "cannot un-archive");
    }
    for field in ["completedAt", "observedPhases"] {
        let (new, old) = (&new["status"][field], &old["status"][field]);
        if !old.is_null() && new != old {
            errors.invalid(&STATUS.field(field), new, format_args!("{field} is immutable once set"));
        }
    }
}
