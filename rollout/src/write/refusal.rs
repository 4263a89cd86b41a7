//! The proof that an object can be created anew although it cannot be updated, and what that would cost.

use serde_json::Value;

use crate::{
    base::{Version, bounded},
    write::{Apply, fields},
};

/// The room for the fields at fault, which leaves a message room for the remedy.
const REASON_CHARS: usize = 130;

/// One of the causes of a 422, as `field: reason`. The value that it quotes is left out, since that can be a
/// whole pod template.
pub fn complaint(field: &str, message: &str) -> String {
    let reason = match message.starts_with("Invalid value: ") {
        true => message.rsplit(": ").next(),
        false => message.trim_start_matches("Forbidden: ").lines().next(),
    };
    format!("{field}: {}", reason.unwrap_or_default())
}

/// The server refuses to update an object to a manifest that it would accept for a new one.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The state of the object that the proof holds for.
    pub(crate) version: Option<Version>,
    /// The fields, and why they cannot change.
    pub(crate) reason: String,
    pub(crate) impact: Impact,
}

/// What replacing an object would do.
#[derive(Clone, Debug, PartialEq)]
pub enum Impact {
    /// It interrupts nothing, once the object has finished running.
    None,
    /// It interrupts nothing if its dependents stay for the new object to adopt.
    KeepsDependents,
    Interrupts,
    /// It would lose this.
    Loses(&'static str),
}

impl Apply {
    /// The refusal, once a dry run has shown that the [successor](Self::successor) of `live` is valid.
    pub fn refusal(&self, reason: String, live: &Value) -> Result<Refusal, String> {
        let reason = bounded(&reason, REASON_CHARS);
        Ok(Refusal { version: self.target.clone(), reason, impact: self.impact(live, &self.object(None)?) })
    }

    /// The same, for a target that has been written since.
    pub fn refusal_at(&self, version: Version, reason: String, live: &Value) -> Result<Refusal, String> {
        Ok(Refusal { version: Some(version), ..self.refusal(reason, live)? })
    }

    fn impact(&self, live: &Value, declared: &Value) -> Impact {
        let id = &self.manifest.id;
        match (&*id.group, id.kind.as_str()) {
            ("", "ConfigMap" | "Secret") if self.has_others_data(live, declared) => {
                Impact::Loses("the data that others have put into it")
            }
            ("", "ConfigMap" | "Secret") | ("batch", "Job") => Impact::None,
            ("", "Pod") if self.manifest.hook.is_some() => Impact::None,
            ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => Impact::None,
            (group, kind) if group.ends_with(".k8s.io") && kind.ends_with("Class") => Impact::None,
            ("apps", "StatefulSet") => self.impact_on_stateful_set(&live["spec"], &declared["spec"]),
            _ => Impact::Interrupts,
        }
    }

    fn impact_on_stateful_set(&self, live: &Value, declared: &Value) -> Impact {
        let replicas = |spec: &Value| spec["replicas"].as_i64().unwrap_or(1);
        let scaled_by_others = declared["replicas"].is_null() || self.options.autoscaled;
        if scaled_by_others && replicas(live) > replicas(declared) {
            Impact::Loses("replicas, unless the manifest asks for as many as it has")
        } else if live["selector"] == declared["selector"] {
            Impact::KeepsDependents
        } else if live["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
            Impact::Loses("its claims, by its retention policy")
        } else {
            Impact::Interrupts
        }
    }

    /// Whether a value that the new object would lack is owned by another manager.
    fn has_others_data(&self, live: &Value, declared: &Value) -> bool {
        let others = fields::sets(live, false);
        ["data", "binaryData"].into_iter().any(|field| {
            let (sets, mut values) =
                (fields::of_member(&others, field), live[field].as_object().into_iter().flatten());
            values.any(|(key, value)| {
                let is_declared = declared[field][key].as_str().is_some_and(|text| !text.is_empty());
                let is_overridden = is_declared && !self.manifest.may_ignore;
                declared[field][key] != *value && !is_overridden && !fields::of_member(&sets, key).is_empty()
            })
        })
    }
}
