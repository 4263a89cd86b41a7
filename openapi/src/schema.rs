//! The structural schema of a type: what is published, and what drives pruning, validation and
//! server-side apply.

use std::collections::BTreeMap;

use regex::Regex;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::v1::is_default;

/// The structural schema of one value.
/// It serializes to a form that is valid in both Swagger 2.0 and OpenAPI 3.0.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    /// The value's JSON type.
    #[serde(rename = "type")]
    pub type_: Type,
    /// What the value means, as `kubectl explain` shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// A refinement of the type, such as `date-time` or `int64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The value that a missing field gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    /// The only strings allowed, or empty for any.
    #[serde(rename = "enum", default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<String>,
    /// A regular expression that a string must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
    /// The fewest characters in a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_length: Option<usize>,
    /// The most characters in a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<usize>,
    /// The least value of an integer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum: Option<i64>,
    /// The greatest value of an integer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maximum: Option<i64>,
    /// The schema of each item of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Box<Schema>>,
    /// The fewest items in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_items: Option<usize>,
    /// The most items in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_items: Option<usize>,
    /// The schema of each declared field of an object.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, Schema>,
    /// The fields that an object must have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required: Vec<String>,
    /// The schema of each value of a map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub additional_properties: Option<Box<Schema>>,
    /// The most entries in a map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_properties: Option<usize>,
    /// How server-side apply merges a list.
    #[serde(rename = "x-kubernetes-list-type", skip_serializing_if = "Option::is_none")]
    pub list_type: Option<Merge>,
    /// The fields that identify an item in a list of type [`Merge::Map`].
    #[serde(rename = "x-kubernetes-list-map-keys", default, skip_serializing_if = "Vec::is_empty")]
    pub list_map_keys: Vec<String>,
    /// How server-side apply merges an object. Unless it is [`Merge::Atomic`], that is field by field.
    #[serde(rename = "x-kubernetes-map-type", skip_serializing_if = "Option::is_none")]
    pub map_type: Option<Merge>,
    /// Whether the value is a Kubernetes object, with its own `apiVersion`, `kind` and `metadata`.
    #[serde(rename = "x-kubernetes-embedded-resource", default, skip_serializing_if = "is_default")]
    pub embedded_resource: bool,
    /// Whether fields that the schema does not declare are kept, and not pruned.
    #[serde(rename = "x-kubernetes-preserve-unknown-fields", default, skip_serializing_if = "is_default")]
    pub preserve_unknown_fields: bool,
}

/// The JSON type that a schema asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Type {
    /// An object with declared fields, or a map.
    Object,
    /// A list.
    Array,
    /// Text.
    String,
    /// A whole number.
    Integer,
    /// `true` or `false`.
    Boolean,
}

impl Type {
    /// The type's name in OpenAPI, such as `object`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How server-side apply merges a list or a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Merge {
    /// As one value.
    Atomic,
    /// Item by item, each being its own key.
    Set,
    /// Item by item, by [`Schema::list_map_keys`].
    Map,
}

/// A compiled regular expression that serializes as its source text.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Regex::new(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

impl Schema {
    /// Generates the schema of a Rust type, with every nested type inlined.
    pub(crate) fn of<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let mut generated = settings.into_generator().into_root_schema_for::<T>().to_value();
        make_structural(&mut generated);
        serde_json::from_value(generated).expect("our own types have structural schemas")
    }

    /// Whether the value is an RFC 3339 time.
    pub fn is_date_time(&self) -> bool {
        self.format.as_deref() == Some("date-time")
    }

    /// The schema of a member of this object, whether it is a declared field or a map entry.
    pub fn member(&self, key: &str) -> Option<&Self> {
        self.properties.get(key).or(self.additional_properties.as_deref())
    }
}

/// Rewrites JSON Schema's ways of saying "optional" and "enum" into Kubernetes' subset.
fn make_structural(schema: &mut Value) {
    let Value::Object(node) = schema else { return };
    if let Some(Value::Array(mut options)) = node.remove("anyOf")
        && let Value::Object(present) = options.swap_remove(0)
    {
        for (key, value) in present {
            node.entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(variants)) = node.remove("oneOf") {
        node.insert("type".into(), "string".into());
        node.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
    }
    if let Some(Value::Array(types)) = node.get("type") {
        node.insert("type".into(), types[0].clone());
    }
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if node["type"] == "array" {
        let keyed = node.contains_key("x-kubernetes-list-map-keys");
        node.entry("x-kubernetes-list-type").or_insert(if keyed { "map" } else { "atomic" }.into());
    }
    for (key, child) in node {
        match (key.as_str(), child) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}
