//! What the health check reads of an object, and the words in which it answers.

use serde::Deserialize;
use serde_json::Value;

use crate::base::{Identity, bounded, items};

/// The room for what a status says in its own words.
const QUOTE_CHARS: usize = 600;

/// What there is to say of an object's health. One that simply works has none.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// It is a custom resource with no status yet.
    Unreported,
    /// It is a claim of this StorageClass, which has no volume and no consumer yet.
    Unconsumed(String),
    Unhealthy(String),
    /// Its controller has given up.
    Stalled(String),
    /// It is paused or the like, so that waiting for it would be in vain.
    Exempt(String),
}

/// The fields of any kind's spec that bear on its health. A custom resource may give each any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthSpec {
    pub(super) replicas: Value,
    pub(super) paused: Value,
    pub(super) suspend: Value,
    pub(super) suspended: Value,
    pub(super) update_strategy: Value,
    pub(super) storage_class_name: Value,
    #[serde(rename = "type")]
    pub(super) type_: Value,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Value,
}

/// An object, as far as the check reads it.
pub struct Subject<'a> {
    pub id: &'a Identity,
    pub generation: i64,
    pub spec: &'a HealthSpec,
    pub status: &'a Value,
    /// It is a claim for which the scheduler has chosen a node.
    pub has_consumer: bool,
}

impl Subject<'_> {
    /// The condition of this type. Some operators keep a history, in which the last one counts.
    pub(super) fn condition(&self, type_: &str) -> Option<&Value> {
        items(&self.status["conditions"]).iter().rfind(|each| each["type"] == type_)
    }

    /// The condition of this type, if it has one of these statuses.
    pub(super) fn condition_if(&self, type_: &str, statuses: &[&str]) -> Option<&Value> {
        self.condition(type_).filter(|each| statuses.iter().any(|status| has_status(each, status)))
    }

    /// The problem of a status that describes an earlier generation. A hash in its place says nothing.
    pub(super) fn lag(&self, observed: &Value) -> Option<Health> {
        let seen = observed.as_i64().or_else(|| observed.as_str()?.parse().ok())?;
        let latest = self.generation;
        (seen < latest).then(|| {
            Health::Unhealthy(format!(
                "its status describes generation {seen}, and the object is at {latest}"
            ))
        })
    }

    pub(super) fn stall(&self) -> Option<Health> {
        let stalled = self.condition_if("Stalled", &["True"])?;
        self.lag(&stalled["observedGeneration"]).or(Some(Health::Stalled(quote(stalled))))
    }
}

/// Whether a condition has this status, in whatever case, or as a boolean.
pub(super) fn has_status(condition: &Value, wanted: &str) -> bool {
    match &condition["status"] {
        Value::Bool(holds) => wanted == if *holds { "True" } else { "False" },
        status => status.as_str().is_some_and(|status| status.eq_ignore_ascii_case(wanted)),
    }
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A sentence, followed by the `reason` and the `message` of a condition or a status.
pub(super) fn explained(sentence: String, part: &Value) -> String {
    let [reason, message] = ["reason", "message"].map(|key| part[key].as_str().filter(|it| !it.is_empty()));
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let message = message.map(|message| format!(": {message}")).unwrap_or_default();
    bounded(&format!("{sentence}{reason}{message}"), QUOTE_CHARS)
}

fn quote(condition: &Value) -> String {
    explained(format!("{} is {}", text(&condition["type"]), text(&condition["status"])), condition)
}

pub(super) fn unhealthy_by(condition: &Value) -> Health {
    Health::Unhealthy(quote(condition))
}
