//! Moves the stored objects of a definition out of the versions that its manifest drops.
//!
//! The definition's own state says what comes next, so any leader can go on where another has stopped.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use objectset_openapi::keys;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{
    base::{Resource, items},
    observed::Bookmark,
    write::SchemaChange,
};

/// The migration that a definition needs before it can be as declared.
pub struct Migration<'a> {
    live: &'a Value,
    /// The declared version that the objects move to.
    target: &'a Value,
}

impl<'a> Migration<'a> {
    /// `None` if no stored version is dropped.
    pub fn of(live: &'a Value, declared: &'a Value) -> Option<Self> {
        let versions = items(&declared["spec"]["versions"]);
        let is_dropped = |stored: &Value| versions.iter().all(|version| version["name"] != *stored);
        // The conversion webhook that runs now may not know a version that is new.
        let exists = |version: &Value| Self::versions(live).any(|each| each["name"] == version["name"]);
        let target = versions.iter().max_by_key(|version| (exists(version), version["storage"] == true))?;
        items(&live["status"]["storedVersions"]).iter().any(is_dropped).then_some(Self { live, target })
    }

    fn versions(definition: &Value) -> impl Iterator<Item = &Value> {
        items(&definition["spec"]["versions"]).iter()
    }

    fn stored(&self) -> &'a Value {
        Self::versions(self.live).find(|version| version["storage"] == true).unwrap_or(&Value::Null)
    }

    /// The version that the objects move to.
    pub fn version(&self) -> &'a str {
        self.target["name"].as_str().unwrap_or_default()
    }

    /// How the objects are served in one version.
    pub fn resource(&self, version: &str) -> Resource {
        Resource::defined_by(self.live, version)
    }

    /// The version that objects are written in now.
    pub fn stored_version(&self) -> &'a str {
        self.stored()["name"].as_str().unwrap_or_default()
    }

    /// How far it has come. `None` until the definition is [prepared](Self::prepared).
    pub fn bookmark(&self) -> Option<Bookmark> {
        let bookmark = Bookmark::parse(self.live["metadata"]["annotations"][keys::MIGRATION].as_str()?);
        let is_prepared = self.stored()["name"] == self.target["name"] && self.stored()["served"] == true;
        (is_prepared && bookmark.version == self.version()).then_some(bookmark)
    }

    /// The changes of schema that the rewrite puts the objects through. A webhook's conversion is trusted.
    pub fn schema_changes(&self) -> Vec<SchemaChange<'a>> {
        let converts = self.live["spec"]["conversion"]["strategy"] == "Webhook";
        let is_stored =
            |version: &Value| items(&self.live["status"]["storedVersions"]).contains(&version["name"]);
        let sources = Self::versions(self.live).filter(|version| {
            version["served"] == true
                && (version["name"] == self.target["name"] || (!converts && is_stored(version)))
        });
        sources.filter_map(|version| SchemaChange::new(version, self.target)).collect()
    }

    /// The merge patch that has the definition store and serve the target, and keep all its other versions.
    pub fn prepared(&self) -> Value {
        let others = Self::versions(self.live).filter(|version| version["name"] != self.target["name"]);
        let mut versions: Vec<_> = others.cloned().collect();
        versions.iter_mut().for_each(|version| version["storage"] = false.into());
        let mut target = self.target.clone();
        (target["storage"], target["served"]) = (true.into(), true.into());
        versions.push(target);
        let bookmark = Bookmark { version: self.version().into(), ..Default::default() };
        let mut patch = self.noting(&bookmark);
        patch["spec"] = json!({"versions": versions});
        patch
    }

    /// The merge patch that stores a bookmark.
    pub fn noting(&self, bookmark: &Bookmark) -> Value {
        let annotations = json!({keys::MIGRATION: json!(bookmark).to_string()});
        json!({"metadata": {"resourceVersion": self.live["metadata"]["resourceVersion"], "annotations": annotations}})
    }

    /// The merge patch of the definition's status, for when every object is rewritten.
    pub fn finished(&self) -> Value {
        let metadata = json!({"resourceVersion": self.live["metadata"]["resourceVersion"]});
        json!({"metadata": metadata, "status": {"storedVersions": [self.version()]}})
    }

    /// What discovery gives as the kind's `storageVersionHash` once kube-apiserver stores the target.
    pub fn storage_version_hash(&self) -> String {
        let type_ = self.resource(self.version()).type_;
        let name = format!("{}/{}", type_.api_version(), type_.kind);
        BASE64.encode(&digest(&SHA256, name.as_bytes()).as_ref()[..8])
    }
}
