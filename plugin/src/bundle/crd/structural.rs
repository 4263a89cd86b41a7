//! Makes a `v1beta1` schema structural, as `v1` demands, and keeps the same objects valid where it can.

use serde_json::{Map, Value, json};

use crate::bundle::{kinds::lists, manifest::items};

/// The schema keyword that keeps unknown fields from being pruned.
pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

type Schema = Map<String, Value>;

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const JUNCTORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];
const TYPES: &str = "array boolean integer number object string";
/// Keywords that only test values. Inside a junctor no others may stand.
const TESTS: &str = "allOf anyOf enum exclusiveMaximum exclusiveMinimum format items maxItems maxLength \
    maxProperties maximum minItems minLength minProperties minimum multipleOf not oneOf pattern properties required";
const STRUCTURE: &str = "additionalProperties default nullable type x-kubernetes-embedded-resource \
    x-kubernetes-int-or-string x-kubernetes-list-map-keys x-kubernetes-list-type x-kubernetes-map-type \
    x-kubernetes-preserve-unknown-fields x-kubernetes-validations";
const NOTES: &str = "description example externalDocs title";
/// JSON Schema's tests that Kubernetes lacks.
const UNSUPPORTED: &str = "$ref additionalItems dependencies patternProperties uniqueItems";

/// Makes a schema structural in place, and returns a note wherever that changes which objects are valid.
/// `preserve` is the CRD's `preserveUnknownFields`.
pub(super) fn repair(root: &mut Schema, preserve: bool) -> Vec<String> {
    let mut repair = Repair { preserve, changes: Vec::new() };
    root.insert("type".into(), "object".into());
    root.remove("nullable");
    if root.remove("additionalProperties").is_some_and(|allowed| allowed != true) {
        repair.dropped("", "additionalProperties");
    }
    let metadata = root.get_mut("properties").and_then(|fields| fields.as_object_mut()?.remove("metadata"));
    for field in ["apiVersion", "kind"] {
        if let Some(Value::Object(field)) =
            root.get_mut("properties").and_then(|fields| fields.get_mut(field))
        {
            field.insert("type".into(), "string".into());
        }
    }
    repair.node(root, "");
    if let (Some(metadata), Some(fields)) = (metadata, root.get_mut("properties")) {
        fields["metadata"] = repair.metadata(&metadata);
    }
    repair.changes
}

struct Repair {
    /// Whether v1beta1 kept unknown fields. In v1 each object has to ask for that.
    preserve: bool,
    changes: Vec<String>,
}

impl Repair {
    fn dropped(&mut self, path: &str, keyword: &str) {
        let place = if path.is_empty() { "the root" } else { path };
        self.changes.push(format!("v1 cannot express {keyword} at {place}, so more objects are now valid"));
    }

    /// v1 lets a schema restrict nothing in metadata but the name.
    fn metadata(&mut self, old: &Value) -> Value {
        let mut new = json!({"type": "object"});
        for (name, field) in old["properties"].as_object().into_iter().flatten() {
            match field.as_object().filter(|_| lists("name generateName", name)).cloned() {
                Some(mut field) => {
                    field.insert("type".into(), "string".into());
                    self.node(&mut field, &format!(".metadata.{name}"));
                    new["properties"][name] = field.into();
                }
                None => self.dropped(&format!(".metadata.{name}"), "a schema"),
            }
        }
        let keywords = old.as_object().into_iter().flat_map(Map::keys);
        for keyword in keywords.filter(|keyword| *keyword != "properties" && lists(TESTS, keyword)) {
            self.dropped(".metadata", keyword);
        }
        new
    }

    fn node(&mut self, schema: &mut Schema, path: &str) {
        self.drop_unsupported(schema, path);
        mark_int_or_string(schema);
        if !schema.contains_key(INT_OR_STRING) {
            self.settle_junctors(schema, path);
            self.settle_type(schema);
        }
        let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
        for (name, field) in fields.into_iter().flatten() {
            self.child(field, &format!("{path}.{name}"));
        }
        for (keyword, step) in [("items", "[*]"), ("additionalProperties", ".*")] {
            if let Some(member) = schema.get_mut(keyword).filter(|member| !member.is_boolean()) {
                self.child(member, &format!("{path}{step}"));
            }
        }
    }

    fn child(&mut self, child: &mut Value, path: &str) {
        let mut schema = child.as_object_mut().map(std::mem::take).unwrap_or_default();
        self.node(&mut schema, path);
        *child = schema.into();
    }

    fn drop_unsupported(&mut self, schema: &mut Schema, path: &str) {
        let has_fields = schema.contains_key("properties");
        schema.retain(|keyword, value| {
            let (keep, tested) = match (keyword.as_str(), &*value) {
                (_, Value::Null) | ("uniqueItems" | INT_OR_STRING | PRESERVE, Value::Bool(false)) => {
                    (false, false)
                }
                ("additionalProperties", Value::Bool(true)) if self.preserve => (false, false),
                ("additionalProperties", allowed) => (!has_fields || allowed == true, true),
                ("type", name) => (name.as_str().is_some_and(|name| lists(TYPES, name)), true),
                ("items" | "properties", nested) => (nested.is_object(), true),
                _ => (
                    [TESTS, STRUCTURE, NOTES].iter().any(|known| lists(known, keyword)),
                    lists(UNSUPPORTED, keyword),
                ),
            };
            if tested && !keep {
                self.dropped(path, keyword);
            }
            keep
        });
    }

    fn settle_junctors(&mut self, schema: &mut Schema, path: &str) {
        for keyword in JUNCTORS {
            let Some(mut junctor) = schema.remove(keyword) else { continue };
            let mut outer = schema.clone();
            let names_metadata =
                |branch: &Value| path.is_empty() && !branch["properties"]["metadata"].is_null();
            let fits = |branch: &mut Value| !names_metadata(branch) && fit(branch, &mut outer);
            if branches(&mut junctor).iter_mut().all(fits) {
                outer.insert(keyword.into(), junctor);
                *schema = outer;
            } else {
                self.dropped(path, keyword);
            }
        }
    }

    /// A field with no type took any value, and goes on doing so.
    fn settle_type(&self, schema: &mut Schema) {
        match schema.get("type").and_then(Value::as_str) {
            None => schema.extend([(PRESERVE.into(), true.into()), ("nullable".into(), true.into())]),
            Some("object") if self.preserve && !schema.contains_key("additionalProperties") => {
                schema.insert(PRESERVE.into(), true.into());
            }
            Some("array") => drop(schema.entry("items").or_insert(json!({}))),
            Some(_) => {}
        }
    }
}

fn branches(junctor: &mut Value) -> &mut [Value] {
    match junctor {
        Value::Array(branches) => branches,
        single => std::slice::from_mut(single),
    }
}

fn mark_int_or_string(schema: &mut Schema) {
    let pair = [json!({"type": "integer"}), json!({"type": "string"})];
    for keyword in ["anyOf", "oneOf"] {
        let choices = schema.get(keyword).map(items).unwrap_or_default();
        let is_pair = choices.len() == 2 && pair.iter().all(|each| choices.contains(each));
        if is_pair && !schema.contains_key("type") {
            schema.remove(keyword);
            schema.extend([(INT_OR_STRING.into(), true.into()), ("anyOf".into(), json!(pair))]);
        }
    }
}

/// Reduces a junctor's branch to tests, and declares in `outer` the fields that it names. Fails if the
/// branch says something about structure that `outer` does not.
fn fit(branch: &mut Value, outer: &mut Schema) -> bool {
    let Some(branch) = branch.as_object_mut() else { return false };
    branch.retain(|keyword, value| {
        let repeats_outer = lists(STRUCTURE, keyword) && outer.get(keyword) == Some(value);
        !lists(NOTES, keyword) && !repeats_outer
    });
    let fit_under = |outer: &mut Schema, key: &str, nested: &mut Value| {
        outer.entry(key).or_insert(json!({})).as_object_mut().is_some_and(|outer| fit(nested, outer))
    };
    branch.iter_mut().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("items", nested) => fit_under(outer, "items", nested),
        ("properties", Value::Object(fields)) if !outer.contains_key("additionalProperties") => {
            let declared = outer.entry("properties").or_insert(json!({})).as_object_mut();
            declared.is_some_and(|declared| {
                fields.iter_mut().all(|(name, field)| fit_under(declared, name, field))
            })
        }
        ("properties", _) => false,
        (keyword, junctor) if JUNCTORS.contains(&keyword) => {
            branches(junctor).iter_mut().all(|each| fit(each, outer))
        }
        (keyword, _) => lists(TESTS, keyword),
    })
}
