//! The health of any other kind, by the conventions that operators share. Nothing here knows of a kind.

use serde_json::Value;

use super::subject::{Health, Subject, explained, has_status, text, unhealthy_by};
use crate::base::items;

/// The conditions that sum an object up. The first one that it has must be true.
const SUMMARIES: [&str; 4] = ["Ready", "Healthy", "Available", "Succeeded"];
/// The conditions that must not be false.
const REQUIREMENTS: [&str; 11] = [
    "Accepted",
    "Admitted",
    "Established",
    "Healthy",
    "Installed",
    "Programmed",
    "ReconcileSuccess",
    "Reconciled",
    "Released",
    "Synced",
    "Valid",
];
/// The conditions that must not be true.
const TROUBLES: [&str; 8] =
    ["Degraded", "Error", "Failed", "Failure", "HasErrors", "Invalid", "NotReady", "Reconciling"];
/// How the conditions of an object's parts end. They count if nothing says that the whole is well.
const PART_REQUIREMENTS: [&str; 2] = ["Ready", "Healthy"];
const PART_TROUBLES: [&str; 3] = ["Degraded", "Error", "Failed"];

/// The fields of a status that hold a phase.
const PHASE_FIELDS: [&str; 7] =
    ["phase", "state", "status", "health", "currentPhase", "currentState", "overallStatus"];
/// The words of a phase that is bad, or that the object has yet to get through.
const BAD_WORDS: [&str; 10] = [
    "degraded",
    "error",
    "errored",
    "failed",
    "failing",
    "failure",
    "invalid",
    "red",
    "unavailable",
    "unhealthy",
];
const PASSING_WORDS: [&str; 16] = [
    "applying",
    "creating",
    "deploying",
    "initializing",
    "installing",
    "migrating",
    "pending",
    "progressing",
    "provisioning",
    "reconciling",
    "restarting",
    "scaling",
    "starting",
    "updating",
    "upgrading",
    "waiting",
];
const PAUSES: [&str; 2] = ["Paused", "Suspended"];

pub fn health(object: &Subject) -> Option<Health> {
    if let Some(pause) = pause(object) {
        return Some(Health::Exempt(format!("it is {}", pause.to_lowercase())));
    }
    if object.status.as_object().is_none_or(serde_json::Map::is_empty) {
        return Some(Health::Unreported);
    }
    let summary = SUMMARIES.into_iter().find_map(|type_| object.condition(type_));
    let is_well = summary.is_some_and(|condition| has_status(condition, "True"));
    // Some operators have the field, and never fill it in.
    let lag = |part: &Value| {
        object.lag(&part["observedGeneration"]).filter(|_| part["observedGeneration"] != 0 || !is_well)
    };
    lag(object.status)
        .or_else(|| object.stall())
        .or_else(|| summary.filter(|_| !is_well).map(unhealthy_by))
        .or_else(|| lag(summary?))
        .or_else(|| bad_condition(object, is_well).map(unhealthy_by))
        .or_else(|| bad_field(object.status, is_well).map(Health::Unhealthy))
}

fn pause(object: &Subject) -> Option<&'static str> {
    let spec = object.spec;
    let is_asked = [spec.paused == true, spec.suspend == true || spec.suspended == true];
    let is_current = |part: &Value| object.lag(&part["observedGeneration"]).is_none();
    let is_reported = |pause: &str| {
        is_current(object.status)
            && (object.condition_if(pause, &["True"]).is_some_and(is_current)
                || object.status["phase"] == pause)
    };
    PAUSES
        .into_iter()
        .zip(is_asked)
        .find_map(|(pause, is_asked)| (is_asked || is_reported(pause)).then_some(pause))
}

fn bad_condition<'a>(object: &'a Subject, is_well: bool) -> Option<&'a Value> {
    let is_bad = |condition: &Value| {
        let type_ = condition["type"].as_str().unwrap_or_default();
        let is_of_part = |endings: &[&str]| !is_well && endings.iter().any(|ending| type_.ends_with(ending));
        let is_trouble = TROUBLES.contains(&type_) || is_of_part(&PART_TROUBLES);
        let is_requirement = REQUIREMENTS.contains(&type_) || is_of_part(&PART_REQUIREMENTS);
        let is_negated = type_ != "NotReady"
            && (type_.starts_with("No") && !type_.starts_with("Node") || type_.contains("Not"));
        !is_negated
            && if is_trouble {
                has_status(condition, "True")
            } else {
                is_requirement && has_status(condition, "False")
            }
    };
    let mut seen = std::collections::HashSet::new();
    let latest =
        items(&object.status["conditions"]).iter().rev().filter(|each| seen.insert(each["type"].as_str()));
    latest.filter(|each| is_bad(each)).last()
}

fn bad_field(status: &Value, is_well: bool) -> Option<String> {
    let is_bad = |phase: &str| {
        let words = words(phase);
        let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&&**word));
        let has_pair = |pair: [&str; 2]| words.windows(2).any(|each| each == pair);
        (has(&BAD_WORDS) && !has(&["no", "without"]))
            || (!is_well
                && (has(&PASSING_WORDS) || has_pair(["in", "progress"]) || has_pair(["not", "ready"])))
    };
    let phase = PHASE_FIELDS.into_iter().find(|field| status[field].as_str().is_some_and(is_bad));
    let flag = || ["ready", "healthy"].into_iter().find(|field| status[field] == false && !is_well);
    phase.or_else(flag).map(|field| explained(format!("status.{field} is {}", text(&status[field])), status))
}

/// The words of a phase in lower case, be it `ConfigError`, `CREATE_FAILED` or `Failing over`.
fn words(phase: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for character in phase.chars().take(256) {
        spaced.extend((follows_lower_case && character.is_uppercase()).then_some(' '));
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        follows_lower_case = character.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}
