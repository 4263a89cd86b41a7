//! One entry of a phase, in the two forms that OLM has had for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Assertion, CollisionProtection};
use crate::{RawJson, meta::EmbeddedResource};

/// One object, given either inline or by reference.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Entry", into = "Entry")]
#[non_exhaustive]
pub struct PhaseObject {
    /// Overrides the phase's and the revision's `collisionProtection` for this object.
    pub collision_protection: Option<CollisionProtection>,
    /// The manifest in `object` or `inlineManifest`.
    pub object: Option<RawJson>,
    /// The key of a Secret in `ref` or `secretRef`.
    pub reference: Option<SecretReference>,
    /// What must hold for this object, besides the probes that select it.
    pub progression_probes: Vec<Assertion>,
    /// Whether it is written with `type`, and so with `inlineManifest` or `secretRef`. Equality ignores this.
    pub has_type: bool,
}

impl PhaseObject {
    /// The fields of an entry with no `type`, each with the name that it has in an entry with one.
    pub const SYNONYMS: [(&str, &str); 2] = [("object", "inlineManifest"), ("ref", "secretRef")];

    /// An entry that holds its manifest.
    pub fn inline(manifest: RawJson) -> Self {
        Self { object: Some(manifest), ..Self::default() }
    }

    /// An entry whose manifest is in a Secret.
    pub fn referring_to(reference: SecretReference) -> Self {
        Self { reference: Some(reference), ..Self::default() }
    }
}

impl PartialEq for PhaseObject {
    fn eq(&self, other: &Self) -> bool {
        let Self { collision_protection, object, reference, progression_probes, has_type: _ } = self;
        (collision_protection, object, reference, progression_probes)
            == (&other.collision_protection, &other.object, &other.reference, &other.progression_probes)
    }
}

/// One object, given either inline or by reference.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// Overrides the phase's and the revision's collisionProtection for this object.
    #[serde(skip_serializing_if = "Option::is_none")]
    collision_protection: Option<CollisionProtection>,
    /// A complete manifest, with apiVersion, kind and metadata.name. Set this, ref or type.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<EmbeddedResource>")]
    object: Option<RawJson>,
    /// A key of an immutable Secret that holds the manifest as JSON, plain or gzipped. Set this, object or type.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<SecretReference>,
    /// InlineManifest calls for inlineManifest, and SecretReference for secretRef. Set this, object or ref.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_: Option<EntryType>,
    /// The same as object, for the type InlineManifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<EmbeddedResource>")]
    inline_manifest: Option<RawJson>,
    /// The same as ref, for the type SecretReference.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_ref: Option<SecretReference>,
    /// Checks that this object must pass before the next phase starts, besides the revision's probes that select it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 20))]
    progression_probes: Vec<Assertion>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum EntryType {
    /// The manifest is in inlineManifest.
    InlineManifest,
    /// The manifest is in the Secret that secretRef names.
    SecretReference,
}

impl From<Entry> for PhaseObject {
    fn from(entry: Entry) -> Self {
        Self {
            collision_protection: entry.collision_protection,
            object: entry.object.or(entry.inline_manifest),
            reference: entry.reference.or(entry.secret_ref),
            progression_probes: entry.progression_probes,
            has_type: entry.type_.is_some(),
        }
    }
}

impl From<PhaseObject> for Entry {
    fn from(
        PhaseObject { collision_protection, object, reference, progression_probes, has_type }: PhaseObject,
    ) -> Self {
        let entry = Self { collision_protection, progression_probes, ..Self::default() };
        if !has_type {
            return Self { object, reference, ..entry };
        }
        let type_ = if object.is_some() { EntryType::InlineManifest } else { EntryType::SecretReference };
        Self { type_: Some(type_), inline_manifest: object, secret_ref: reference, ..entry }
    }
}

/// A key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretReference {
    /// The name of the Secret.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The namespace of the Secret. Defaults to the server's --secret-namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
    /// The key in the Secret's data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}
