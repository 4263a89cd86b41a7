//! The rules of a `ClusterObjectSet`: its name, and what never changes.

use objectset_openapi::v1::{ClusterObjectSet, Kind, SetSpec, TemplateSpec};
use serde_json::{Value, json};

use super::{Findings, Rules, content};
use crate::{field::Path, json::Json};

pub(super) static RULES: Rules =
    Rules { kind: ClusterObjectSet::INFO, phases: &["spec", "phases"], blank_spec, check };

const SPEC: Path = Path::top("spec");
const STATUS: Path = Path::top("status");

fn blank_spec(name: &str) -> Value {
    let (group, revision) = name.rsplit_once('-').unwrap_or((name, ""));
    json!(SetSpec::new(group, revision.parse().unwrap_or(0), TemplateSpec::default()))
}

fn check(new: &Json, old: &Json, findings: &mut Findings) {
    content::check(&new["spec"], &old["spec"], &SPEC, findings);
    let errors = &mut findings.errors;

    // Names are unique, so this makes revision numbers unique within a group.
    let name = &new["metadata"]["name"];
    if let (Some(group), Some(revision)) = (new["spec"]["group"].as_str(), new["spec"]["revision"].as_i64())
        && name.text() != format!("{group}-{revision}")
    {
        let why = "metadata.name must be <spec.group>-<spec.revision>";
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
