//! Holds one stored object against the old and the new schema of its definition.
//!
//! Only what the change brings about counts. `format` is not checked, and neither is a rule that reads `oldSelf`.

use objectset_cel::{Program, Variables};
use serde_json::Value;

use crate::base::items;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const RULES: &str = "x-kubernetes-validations";
/// The keywords that test a value by itself.
#[rustfmt::skip]
const TESTS: [&str; 16] = [
    "enum", "pattern", "maximum", "minimum", "maxLength", "minLength", "maxItems", "minItems",
    "maxProperties", "minProperties", "multipleOf", "allOf", "anyOf", "oneOf", "not", "x-kubernetes-list-type",
];

/// What a change of schema does to an object.
#[derive(Default)]
pub struct Differences {
    /// The paths of the fields that would be pruned.
    pub lost: Vec<String>,
    /// What would be invalid, in words that quote none of the object's values.
    pub invalid: Vec<String>,
}

pub fn compare(object: &Value, old: &Value, new: &Value) -> Differences {
    let mut findings = Differences::default();
    findings.visit(object, old, new, "");
    findings
}

impl Differences {
    fn visit(&mut self, value: &Value, old: &Value, new: &Value, path: &str) {
        if value.is_null() || old == new {
            return;
        }
        let subject = if path.is_empty() { "the object" } else { path };
        if !has_type(value, new) && has_type(value, old) {
            let type_ = new["type"].as_str().unwrap_or("int-or-string");
            return self.invalid.push(format!("{subject} is not of the new type {type_}"));
        }
        let broken = TESTS.iter().filter(|test| !passes(value, new, test) && passes(value, old, test));
        self.invalid.extend(broken.map(|test| format!("{subject} fails the new {test}")));
        let is_old = |rule: &Value| items(&old[RULES]).iter().any(|each| each["rule"] == *rule);
        let rules = items(&new[RULES]).iter().map(|each| &each["rule"]).filter(|rule| !is_old(rule));
        let broken = rules
            .filter_map(Value::as_str)
            .filter(|rule| denies(rule, Variables::default().with("self", value)));
        self.invalid.extend(broken.map(|rule| format!("{subject} fails the new rule {rule:?}")));

        let required =
            items(&new["required"]).iter().filter(|field| !items(&old["required"]).contains(field));
        let is_missing = |field: &&str| {
            value.is_object() && value.get(field).is_none() && new["properties"][field]["default"].is_null()
        };
        let missing = required.filter_map(Value::as_str).filter(is_missing);
        self.invalid.extend(missing.map(|field| format!("{path}.{field} is newly required")));

        for (position, item) in items(value).iter().enumerate().filter(|_| new["items"].is_object()) {
            self.visit(item, &old["items"], &new["items"], &format!("{path}[{position}]"));
        }
        let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
        let is_standard = |key: &str| is_resource && ["apiVersion", "kind", "metadata"].contains(&key);
        for (key, member) in value.as_object().into_iter().flatten().filter(|(key, _)| !is_standard(key)) {
            let (path, old) = (format!("{path}.{key}"), of_member(old, key));
            match of_member(new, key) {
                new @ Value::Object(_) => self.visit(member, old, new, &path),
                // Nobody has chosen a value that is only the old default.
                Value::Null if new[PRESERVE] != true && old["default"] != *member => self.lost.push(path),
                _ => {}
            }
        }
    }
}

fn of_member<'a>(schema: &'a Value, key: &str) -> &'a Value {
    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])
}

fn has_type(value: &Value, schema: &Value) -> bool {
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    match schema["type"].as_str() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        Some("number") => value.is_number(),
        Some("integer") => is_integer,
        _ => schema["x-kubernetes-int-or-string"] != true || is_integer || value.is_string(),
    }
}

/// Whether the value passes the test of one keyword. It does if the schema has none.
fn passes(value: &Value, schema: &Value, keyword: &str) -> bool {
    let Some(argument) = schema.get(keyword) else { return true };
    let measure = match keyword.get(3..) {
        Some("Length") => value.as_str().map(|text| text.chars().count() as f64),
        Some("Items") => value.as_array().map(|items| items.len() as f64),
        Some("Properties") => value.as_object().map(|members| members.len() as f64),
        _ => value.as_f64(),
    };
    let matching = || items(argument).iter().filter(|branch| fits(value, branch)).count();
    match (keyword, measure.zip(argument.as_f64())) {
        ("enum", _) => items(argument).contains(value),
        ("pattern", _) => !denies(
            "self.matches(pattern)",
            Variables::default().with("self", value).with("pattern", argument),
        ),
        ("allOf", _) => matching() == items(argument).len(),
        ("anyOf", _) => matching() > 0,
        ("oneOf", _) => matching() == 1,
        ("not", _) => !fits(value, argument),
        ("x-kubernetes-list-type", _) => argument == "atomic" || has_unique_items(value, schema),
        (_, None) => true,
        ("multipleOf", Some((number, factor))) => (number / factor).fract() == 0.0,
        ("maximum", Some((number, most))) if schema["exclusiveMaximum"] == true => number < most,
        ("minimum", Some((number, least))) if schema["exclusiveMinimum"] == true => number > least,
        (_, Some((number, most))) if keyword.starts_with("max") => number <= most,
        (_, Some((number, least))) => number >= least,
    }
}

/// Whether the value is valid for a branch of `anyOf` or its like.
fn fits(value: &Value, branch: &Value) -> bool {
    compare(value, &Value::Null, branch).invalid.is_empty()
}

fn has_unique_items(list: &Value, schema: &Value) -> bool {
    let keys: Vec<_> =
        items(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str).collect();
    let identity = |item: &Value| match keys.is_empty() {
        true => item.to_string(),
        false => Value::from_iter(keys.iter().map(|key| item[key].clone())).to_string(),
    };
    items(list).iter().map(identity).collect::<std::collections::HashSet<_>>().len() == items(list).len()
}

/// Whether a rule says false. One that cannot be evaluated here proves nothing.
fn denies(rule: &str, variables: Variables) -> bool {
    !rule.contains("oldSelf")
        && Program::compile(rule)
            .and_then(|program| program.evaluate(&variables))
            .is_ok_and(|result| result == false)
}
