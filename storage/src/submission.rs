//! Brings what a client sent into the one form that is compared and stored: unknown fields and nulls
//! pruned, defaults filled in, and metadata as Kubernetes would print it.

use jiff::Timestamp;
use objectset_openapi::{RawJson, limits, schema::Schema, v1::KindInfo};

use crate::{
    Error, Result,
    field::{Fault, FieldError, Path},
    json::{Budget, Json, JsonError},
    rules,
};

/// An object in normal form that has not been through its kind's rules yet.
#[derive(Clone, Debug)]
pub struct Submission {
    pub(crate) kind: &'static KindInfo,
    pub(crate) json: Json,
}

impl Submission {
    /// Normalizes `json` as an object of `kind`. Also returns the paths of the unknown fields that it pruned.
    /// Whatever equals the same part of `stored` is known to be normal, and is not looked into.
    /// Fails as [`Error::Malformed`] or [`Error::Json`] on what cannot be read as an object of the kind.
    pub fn new(kind: &'static KindInfo, json: &Json, stored: &Json) -> Result<(Self, Vec<String>)> {
        if json.type_name() != "object" {
            return Err(wrong_type(&Path::top("body"), "object", json));
        }
        let mut normalizer = Normalizer::new(kind);
        let mut json = normalizer.value(json, kind.schema, stored, &Path::Root, 0)?;
        (rules::of(kind).fill_in)(&mut json, stored);
        Ok((Self { kind, json }, normalizer.unknown))
    }

    /// The object in normal form.
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// Sets or, with `Null`, removes a member of `metadata`. A wrong type is [`Error::Malformed`].
    pub fn set_metadata(&mut self, field: &'static str, value: impl Into<Json>) -> Result<()> {
        let change = Json::from_iter([(field, value.into())]);
        let normal = Normalizer::new(self.kind).metadata(&change, &Path::top("metadata"))?;
        self.json.set(&["metadata", field], normal[field].clone());
        Ok(())
    }
}

/// Normalizes a partial object, such as an applied configuration.
/// It is like [`Submission::new`], but nulls stay, and no default is filled in.
pub fn open_partial(kind: &'static KindInfo, json: &Json, stored: &Json) -> Result<(Json, Vec<String>)> {
    let mut normalizer = Normalizer { partial: true, ..Normalizer::new(kind) };
    let json = normalizer.value(json, kind.schema, stored, &Path::Root, 0)?;
    Ok((json, normalizer.unknown))
}

struct Normalizer {
    metadata_schema: &'static Schema,
    partial: bool,
    budget: Budget,
    unknown: Vec<String>,
}

impl Normalizer {
    fn new(kind: &'static KindInfo) -> Self {
        let metadata_schema = rules::metadata_schema(kind);
        Self { metadata_schema, partial: false, budget: Budget::default(), unknown: Vec::new() }
    }

    /// A value of the wrong type passes through, for validation to report.
    fn value(
        &mut self,
        value: &Json,
        schema: &'static Schema,
        stored: &Json,
        path: &Path,
        depth: usize,
    ) -> Result<Json> {
        if value == stored {
            return Ok(stored.clone());
        }
        if schema.embedded_resource {
            return self.manifest(value, path, depth);
        }
        if schema.preserve_unknown_fields {
            return Ok(value.clone());
        }
        match (value.open(Some(schema), &mut self.budget)?, &schema.items) {
            (Json::Array(items), Some(item_schema)) => {
                let normal = items.iter().enumerate().map(|(index, item)| {
                    let stored = stored.items().get(index).unwrap_or(&Json::Null);
                    self.value(item, item_schema, stored, &path.index(index), depth + 1)
                });
                Ok(normal.collect::<Result<Vec<_>>>()?.into())
            }
            (object @ Json::Object(_), None) => self.object(&object, schema, stored, path, depth),
            (other, _) => Ok(other),
        }
    }

    fn object(
        &mut self,
        object: &Json,
        schema: &'static Schema,
        stored: &Json,
        path: &Path,
        depth: usize,
    ) -> Result<Json> {
        let mut members = Vec::new();
        for (key, member) in object.members() {
            let path = path.field(key);
            let normal = match schema.member(key) {
                None => {
                    self.unknown.push(path.to_string());
                    continue;
                }
                Some(_) if member.is_null() && !self.partial => continue,
                Some(_) if depth == 0 && key == "metadata" && !self.partial => {
                    self.metadata(member, &path)?
                }
                Some(schema) => self.value(member, schema, &stored[key], &path, depth + 1)?,
            };
            members.push((key.clone(), normal));
        }
        let missing = schema.properties.iter().filter(|(key, _)| !self.partial && object[key].is_null());
        for (key, property) in missing {
            if let Some(default) = &property.default {
                let default = Json::encode(default)?.open(Some(property), &mut Budget::default())?;
                members.push((key.into(), default));
            }
        }
        Ok(members.into_iter().collect())
    }

    fn manifest(&mut self, manifest: &Json, path: &Path, depth: usize) -> Result<Json> {
        if manifest.type_name() != "object" {
            return Ok(manifest.clone());
        }
        for field in ["apiVersion", "kind"] {
            let value = manifest.peek(field)?;
            if !matches!(value, Json::Null | Json::String(_)) {
                return Err(wrong_type(&path.field(field), "string", &value));
            }
        }
        let given = manifest.peek("metadata")?;
        let normal =
            if given.is_null() { Json::Null } else { self.metadata(&given, &path.field("metadata"))? };
        if manifest.is_raw_within(limits::DEPTH.saturating_sub(depth)) && normal.to_vec() == given.to_vec() {
            return Ok(manifest.clone());
        }
        let mut manifest = manifest.open(None, &mut self.budget)?;
        manifest.set(&["metadata"], normal);
        let text = manifest.to_vec();
        let raw = serde_json::from_slice(&text).map_err(JsonError::from)?;
        Ok(Json::Raw(RawJson::from_raw(raw, depth).map_err(JsonError::from)?.0))
    }

    fn metadata(&mut self, metadata: &Json, path: &Path) -> Result<Json> {
        self.typed(metadata, self.metadata_schema, path)
    }

    /// Does what a trip through a Go struct does: a wrong type is an error, an empty optional field
    /// vanishes, a missing required one is empty, and times are in UTC to the second.
    fn typed(&mut self, value: &Json, schema: &'static Schema, path: &Path) -> Result<Json> {
        let expected = schema.type_.name();
        match value {
            Json::Null if expected == "object" => return self.typed(&Json::empty_object(), schema, path),
            Json::Null => return Ok("".into()),
            _ if value.type_name() != expected => return Err(wrong_type(path, expected, value)),
            Json::Raw(_) if schema.preserve_unknown_fields => return Ok(value.clone()),
            _ if schema.preserve_unknown_fields => return Ok(Json::parse(&value.to_string())?),
            _ => {}
        }
        match (value.open(Some(schema), &mut self.budget)?, &schema.items) {
            (Json::Array(items), Some(schema)) => {
                let items = items.iter().enumerate();
                let normal = items.map(|(index, item)| self.typed(item, schema, &path.index(index)));
                Ok(normal.collect::<Result<Vec<_>>>()?.into())
            }
            (object @ Json::Object(_), _) => self.typed_members(&object, schema, path),
            (Json::String(text), _) if schema.is_date_time() => match rules::parse_time(&text) {
                Some(time) => Ok(format_time(time).into()),
                None => Err(malformed(path, "must be a time such as 2026-01-02T15:04:05Z")),
            },
            (other, _) => Ok(other),
        }
    }

    fn typed_members(&mut self, object: &Json, schema: &'static Schema, path: &Path) -> Result<Json> {
        let is_struct = schema.additional_properties.is_none();
        let mut members = Vec::new();
        for (key, member) in object.members() {
            match schema.member(key) {
                None => self.unknown.push(path.field(key).to_string()),
                Some(_) if is_struct && member.is_null() => {}
                Some(schema) => members.push((key.clone(), self.typed(member, schema, &path.field(key))?)),
            }
        }
        members.retain(|(key, value)| !is_struct || !is_empty(value) || key == "deletionGracePeriodSeconds");
        members.extend(schema.required.iter().map(|key| (key.into(), "".into())));
        Ok(members.into_iter().collect())
    }
}

fn is_empty(value: &Json) -> bool {
    match value {
        Json::String(text) => text.is_empty(),
        Json::Integer(number) => *number == 0,
        Json::Array(_) | Json::Object(_) => value.items().is_empty() && value.members().is_empty(),
        _ => false,
    }
}

fn wrong_type(path: &Path, expected: &str, value: &Json) -> Error {
    malformed(path, &format!("must be of type {expected}, not {}", value.type_name()))
}

fn malformed(path: &Path, why: &str) -> Error {
    Error::Malformed(FieldError::new(path, Fault::Invalid, why))
}

/// Formats a time as Kubernetes does: RFC 3339, in UTC, to the second.
pub fn format_time(time: Timestamp) -> String {
    format!("{time:.0}")
}
