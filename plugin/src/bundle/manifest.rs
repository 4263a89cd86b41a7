//! One Kubernetes object as JSON, and where it came from.

use std::{fmt, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use objectset_openapi::keys;
use objectset_rollout::{Identity, ObjectType};
use serde_json::{Map, Value, json};

use super::{KindName, Scope, Scopes};

/// One Kubernetes object to install, and where it was read from.
#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    /// Has a string `apiVersion`, `kind` and `metadata.name`.
    pub value: Value,
    /// The file and document, for messages.
    pub origin: String,
    /// Its file is the output of `helm template`.
    pub is_from_helm: bool,
}

/// What tells one object from another: its group, kind, namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    pub kind: KindName,
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{} {namespace}/{}", self.kind.kind, self.name),
            None => write!(formatter, "{} {}", self.kind.kind, self.name),
        }
    }
}

impl Manifest {
    /// Checks that `value` has an `apiVersion`, a kind and a name, and drops the metadata that servers set.
    pub(crate) fn new(mut value: Value, origin: String) -> Result<Self> {
        check_identity(&value).with_context(|| format!("{origin}: not a Kubernetes manifest"))?;
        tidy_metadata(mapping_at(&mut value, &["metadata"])?).with_context(|| origin.clone())?;
        Ok(Self { value, origin, is_from_helm: false })
    }

    /// The string at a JSON pointer, unless it is missing or empty.
    pub(super) fn text(&self, pointer: &str) -> Option<&str> {
        self.value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    /// The object's `apiVersion`.
    pub(crate) fn api_version(&self) -> &str {
        self.text("/apiVersion").unwrap_or_default()
    }

    /// The object's `metadata.name`.
    pub(crate) fn name(&self) -> &str {
        self.text("/metadata/name").unwrap_or_default()
    }

    /// The object's `metadata.namespace`, unless it is missing or empty.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.text("/metadata/namespace")
    }

    /// The value of one of the object's annotations.
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    /// Whether an annotation that is a comma-separated list has this item, as Helm reads it.
    pub(crate) fn lists(&self, key: &str, item: &str) -> bool {
        self.annotation(key).unwrap_or_default().split(',').any(|each| each.trim().eq_ignore_ascii_case(item))
    }

    /// The object's API group and kind.
    pub(super) fn kind_name(&self) -> KindName {
        let group = self.api_version().split_once('/').map_or("", |(group, _)| group);
        KindName::new(group, self.text("/kind").unwrap_or_default())
    }

    /// The scope of its kind, if that is among the `defined` ones or is well known.
    pub(super) fn known_scope(&self, defined: &Scopes) -> Option<Scope> {
        let kind = self.kind_name();
        defined.get(&kind).copied().or_else(|| kind.well_known_scope())
    }

    /// Whether the object has this API group and kind, in any version.
    pub(crate) fn is(&self, (group, kind): (&str, &str)) -> bool {
        self.kind_name() == KindName::new(group, kind)
    }

    /// The object's identity. A namespace on a kind that is known to be cluster-scoped is left out.
    pub(super) fn id(&self) -> ObjectId {
        let kind = self.kind_name();
        let namespace = self.namespace().filter(|_| kind.well_known_scope() != Some(Scope::Cluster));
        ObjectId { namespace: namespace.map(str::to_owned), name: self.name().to_owned(), kind }
    }

    /// The object as the controller's rules know it.
    pub(crate) fn identity(&self) -> Arc<Identity> {
        let ObjectId { namespace, name, .. } = self.id();
        Identity::new(&self.object_type(), namespace.unwrap_or_default(), name)
    }

    /// Its kind, in its version.
    pub(crate) fn object_type(&self) -> Arc<ObjectType> {
        ObjectType::new(self.api_version(), self.text("/kind").unwrap_or_default()).into()
    }

    /// Sets `metadata.namespace`.
    pub(super) fn set_namespace(&mut self, namespace: &str) {
        self.value["metadata"]["namespace"] = namespace.into();
    }

    /// Adds an annotation, or replaces its value.
    pub(super) fn annotate(&mut self, key: &str, value: &str) {
        self.value["metadata"]["annotations"][key] = value.into();
    }
}

fn check_identity(value: &Value) -> Result<()> {
    ensure!(value.is_object(), "it is not a mapping");
    for field in ["apiVersion", "kind", "metadata.name"] {
        match field.split('.').fold(value, |value, key| &value[key]) {
            Value::String(text) if !text.is_empty() => {}
            Value::String(_) | Value::Null => match value["kind"].as_str() {
                Some(kind) if !kind.is_empty() => bail!("this {kind:?} has no {field}"),
                _ => bail!("it has no {field}"),
            },
            _ => bail!("{field} is not a string; quote it"),
        }
    }
    Ok(())
}

/// Gives metadata the form in which the server stores it, so that a stored manifest equals its source.
fn tidy_metadata(metadata: &mut Map<String, Value>) -> Result<()> {
    for field in ["labels", "annotations"] {
        let Some(entries) = metadata.get_mut(field).filter(|entries| !entries.is_null()) else { continue };
        let entries =
            entries.as_object_mut().with_context(|| format!("metadata.{field} is not a mapping"))?;
        entries.remove(keys::LAST_APPLIED);
        for (key, value) in entries {
            if value.is_null() {
                *value = "".into();
            }
            ensure!(value.is_string(), "metadata.{field}.{key} is not a string; quote it");
        }
    }
    metadata.retain(|field, value| !keys::SERVER_SET_METADATA.contains(&field.as_str()) && !is_blank(value));
    metadata.remove("generateName");
    ensure!(
        metadata.get("namespace").is_none_or(Value::is_string),
        "metadata.namespace is not a string; quote it"
    );
    ensure!(
        !metadata.contains_key("ownerReferences"),
        "remove metadata.ownerReferences: the revision is the owner"
    );
    Ok(())
}

fn is_blank(value: &Value) -> bool {
    [Value::Null, json!(""), json!({}), json!([])].contains(value)
}

/// The mapping at `path`, created if it is missing.
pub(super) fn mapping_at<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Map<String, Value>> {
    let mapping = path.iter().try_fold(value, |value, &key| {
        let child = value.as_object_mut()?.entry(key).or_insert(Value::Null);
        if child.is_null() {
            *child = json!({});
        }
        Some(child)
    });
    mapping.and_then(Value::as_object_mut).with_context(|| format!("{} is not a mapping", path.join(".")))
}

/// The list under `key`, created if it is missing.
pub(super) fn list_in<'a>(mapping: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Vec<Value>> {
    let list = mapping.entry(key).or_insert(Value::Null);
    if list.is_null() {
        *list = json!([]);
    }
    list.as_array_mut().with_context(|| format!("{key} is not a list"))
}

/// The items of a list, and none for anything else.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `name` is a DNS label (RFC 1123), as the name of a namespace must be.
pub(crate) fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}
