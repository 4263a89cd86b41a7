//! What a change of a CustomResourceDefinition does to the objects that are stored under it.

#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::{base::items, write::schema};

/// A schema that stored objects meet now, and the one that they are to meet.
pub struct SchemaChange<'a> {
    /// The version to read the objects in.
    pub version: &'a str,
    old: &'a Value,
    new: &'a Value,
}

impl<'a> SchemaChange<'a> {
    /// The change between two entries of `spec.versions`, if their schemas differ.
    pub(crate) fn new(from: &'a Value, to: &'a Value) -> Option<Self> {
        let [old, new] = [from, to].map(|version| &version["schema"]["openAPIV3Schema"]);
        (old != new).then_some(Self { version: from["name"].as_str()?, old, new })
    }

    /// The changes from the `live` definition to the `next`: of each version that stays and, unless a webhook
    /// converts between them, from the versions that objects leave to the one that they will be stored in.
    pub fn all(live: &'a Value, next: &'a Value) -> Vec<Self> {
        let (old, new) = (items(&live["spec"]["versions"]), items(&next["spec"]["versions"]));
        let converts = next["spec"]["conversion"]["strategy"] == "Webhook";
        let pairs = old.iter().filter(|from| from["served"] == true).flat_map(|from| {
            let is_dropped = new.iter().all(|to| to["name"] != from["name"]);
            let is_left = from["storage"] == true
                || (is_dropped && items(&live["status"]["storedVersions"]).contains(&from["name"]));
            let succeeds = move |to: &&Value| {
                to["name"] == from["name"] || (!converts && is_left && to["storage"] == true)
            };
            new.iter().filter(succeeds).map(move |to| (from, to))
        });
        pairs.filter_map(|(from, to)| Self::new(from, to)).collect()
    }

    /// The fields that the object would lose, in words.
    pub fn losses(&self, object: &Value) -> Vec<String> {
        let lost = schema::compare(object, self.old, self.new).lost;
        lost.iter().map(|path| format!("{path} is removed")).collect()
    }

    /// What the object would lose, and what would make it invalid, in words.
    pub fn harm(&self, object: &Value) -> Vec<String> {
        let schema::Differences { lost, invalid } = schema::compare(object, self.old, self.new);
        lost.iter().map(|path| format!("{path} is removed")).chain(invalid).collect()
    }
}

/// What a schema has against a manifest, in words. Its CEL rules are left out, since they may count on defaults.
pub(crate) fn faults(mut manifest: Value, schema: &Value) -> Vec<String> {
    manifest.as_object_mut().map(|members| members.remove("status"));
    let schema::Differences { lost, invalid } = schema::compare(&manifest, &Value::Null, schema);
    let invalid = invalid.into_iter().filter(|fault| !fault.contains(" rule "));
    lost.iter().map(|path| format!("{path} is not in its definition")).chain(invalid).collect()
}
