//! JSON patch (RFC 6902) and merge patch (RFC 7386). They open only the raw values that they reach
//! into, which a library over `serde_json::Value` could not do.

use std::sync::Arc;

use objectset_openapi::{RawJsonError, limits};
use serde::de::Error;

use super::{Budget, Json, JsonError};

impl Json {
    /// Returns the value with a JSON merge patch (RFC 7386) applied.
    pub fn merge_patch(&self, patch: &Self, budget: &mut Budget) -> Result<Self, JsonError> {
        if patch.type_name() != "object" {
            return Ok(patch.clone());
        }
        let (target, patch) = (self.open(None, budget)?, patch.open(None, budget)?);
        let mut members: Vec<_> =
            target.members().iter().filter(|(key, _)| patch.get(key).is_none()).cloned().collect();
        for (key, change) in patch.members().iter().filter(|(_, change)| !change.is_null()) {
            members.push((key.clone(), target[key].merge_patch(change, budget)?));
        }
        Ok(members.into_iter().collect())
    }
}

/// A parsed JSON patch (RFC 6902).
pub struct JsonPatch {
    operations: Vec<Json>,
    /// The paths of the keys that appear twice in the patch itself.
    pub duplicate_fields: Vec<String>,
    /// The paths of the operations' members that RFC 6902 does not define, such as `[0].extra`.
    pub unknown_fields: Vec<String>,
}

/// Why one operation failed.
enum Failure {
    Limit(JsonError),
    Problem(String),
    Test(String),
}

impl From<JsonError> for Failure {
    fn from(error: JsonError) -> Self {
        Self::Limit(error)
    }
}

impl JsonPatch {
    /// Reads an array of operations. What each one says is checked only when it is applied.
    pub fn parse(bytes: &[u8]) -> Result<Self, JsonError> {
        let budget = &mut Budget::default();
        let (list, duplicate_fields) = Json::parse_strictly(bytes)?;
        let list = list.open(None, budget)?;
        if list.items().len() > limits::PATCH_OPERATIONS {
            return Err(JsonError::TooManyOperations);
        }
        if list.type_name() != "array" || list.items().iter().any(|each| each.type_name() != "object") {
            return Err(serde_json::Error::custom("expected an array of operations").into());
        }
        let operations =
            list.items().iter().map(|each| each.open(None, budget)).collect::<Result<Vec<_>, _>>()?;
        let mut unknown_fields = Vec::new();
        for (index, operation) in operations.iter().enumerate() {
            let keys = operation.members().iter().map(|(key, _)| &**key);
            let unknown = keys.filter(|key| !["op", "path", "from", "value"].contains(key));
            unknown_fields.extend(unknown.map(|key| format!("[{index}].{key}")));
        }
        Ok(Self { operations, duplicate_fields, unknown_fields })
    }

    /// Applies the operations in order. If one fails, the whole patch does.
    pub fn apply(&self, document: Json) -> Result<Json, JsonError> {
        let mut patcher = Patcher { document, budget: Budget::default(), copied_bytes: 0 };
        for (index, operation) in self.operations.iter().enumerate() {
            patcher.apply(operation).map_err(|failure| match failure {
                Failure::Limit(error) => error,
                Failure::Problem(problem) => JsonError::Operation { index, problem },
                Failure::Test(path) => JsonError::TestFailed { index, path },
            })?;
        }
        Ok(patcher.document)
    }
}

struct Patcher {
    document: Json,
    budget: Budget,
    copied_bytes: usize,
}

impl Patcher {
    fn apply(&mut self, operation: &Json) -> Result<(), Failure> {
        let path = pointer(operation, "path")?;
        let value = operation["value"].clone();
        match operation["op"].text() {
            "add" => self.add(&path, value),
            "remove" => self.remove(&path).map(drop),
            "replace" => self.find(&path).map(|target| *target = value),
            "move" => {
                let moved = self.remove(&pointer(operation, "from")?)?;
                self.add(&path, moved)
            }
            "copy" => {
                let copied = self.find(&pointer(operation, "from")?)?.clone();
                self.copied_bytes += copied.size();
                if self.copied_bytes > limits::REQUEST_BYTES {
                    return Err(JsonError::TooLarge.into());
                }
                self.add(&path, copied)
            }
            "test" => self.test(&path, &value),
            _ => Err(Failure::Problem("op must be add, remove, replace, move, copy or test".into())),
        }
    }

    fn test(&mut self, path: &[String], expected: &Json) -> Result<(), Failure> {
        // As in Kubernetes, testing for null passes on a missing member.
        let found = match path.split_last() {
            Some((last, parent)) => {
                child(self.container(parent)?, last).map_or(Json::Null, |found| found.clone())
            }
            None => self.document.clone(),
        };
        self.measure(&found, 0)?;
        if found.to_vec() == expected.to_vec() {
            return Ok(());
        }
        Err(Failure::Test(quoted(path)))
    }

    fn find(&mut self, path: &[String]) -> Result<&mut Json, Failure> {
        descend(&mut self.document, path, &mut self.budget)
    }

    fn container(&mut self, path: &[String]) -> Result<&mut Json, Failure> {
        let found = descend(&mut self.document, path, &mut self.budget)?;
        *found = found.open(None, &mut self.budget)?;
        Ok(found)
    }

    fn add(&mut self, path: &[String], value: Json) -> Result<(), Failure> {
        self.measure(&value, path.len())?;
        let Some((last, parent)) = path.split_last() else {
            self.document = value;
            return Ok(());
        };
        match self.container(parent)? {
            Json::Object(map) => map.insert(last.clone().into(), value),
            Json::Array(items) => {
                let at = if last == "-" { Some(items.len()) } else { index(last, items.len() + 1) };
                Arc::make_mut(items).insert(at.ok_or_else(|| missing(path))?, value);
            }
            _ => return Err(missing(path)),
        }
        Ok(())
    }

    fn remove(&mut self, path: &[String]) -> Result<Json, Failure> {
        let (last, parent) = path.split_last().ok_or_else(|| missing(path))?;
        let removed = match self.container(parent)? {
            Json::Object(map) => map.remove(last),
            Json::Array(items) => index(last, items.len()).map(|at| Arc::make_mut(items).remove(at)),
            _ => None,
        };
        removed.ok_or_else(|| missing(path))
    }

    /// Charges for the nodes of a value, and keeps repeated moves from nesting without end.
    fn measure(&mut self, value: &Json, depth: usize) -> Result<(), JsonError> {
        if depth > limits::DEPTH {
            return Err(RawJsonError::TooDeep.into());
        }
        self.budget.spend()?;
        let mut children = value.items().iter().chain(value.members().iter().map(|(_, child)| child));
        children.try_for_each(|child| self.measure(child, depth + 1))
    }
}

fn descend<'a>(
    mut value: &'a mut Json,
    path: &[String],
    budget: &mut Budget,
) -> Result<&'a mut Json, Failure> {
    for step in path {
        *value = value.open(None, budget)?;
        value = child(value, step).ok_or_else(|| missing(path))?;
    }
    Ok(value)
}

fn child<'a>(container: &'a mut Json, step: &str) -> Option<&'a mut Json> {
    match container {
        Json::Object(map) => map.get_mut(step),
        Json::Array(items) => index(step, items.len()).map(|at| &mut Arc::make_mut(items)[at]),
        _ => None,
    }
}

/// As in Kubernetes, a negative index counts from the end.
fn index(step: &str, length: usize) -> Option<usize> {
    let given: isize = step.parse().ok()?;
    if given < 0 {
        length.checked_add_signed(given)
    } else {
        Some(given.unsigned_abs()).filter(|at| *at < length)
    }
}

fn pointer(operation: &Json, field: &str) -> Result<Vec<String>, Failure> {
    let text = operation[field].as_str().filter(|text| text.is_empty() || text.starts_with('/'));
    let text =
        text.ok_or_else(|| Failure::Problem(format!("{field} must be a JSON pointer, such as /spec")))?;
    let steps = text.split('/').skip(1).take(limits::DEPTH + 1);
    Ok(steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
}

fn quoted(path: &[String]) -> String {
    crate::field::quote(&path.iter().flat_map(|step| ["/", step]).collect::<String>())
}

fn missing(path: &[String]) -> Failure {
    Failure::Problem(format!("the path {} does not exist", quoted(path)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn patched(document: &str, patch: Value) -> Result<String, JsonError> {
        Ok(JsonPatch::parse(patch.to_string().as_bytes())?.apply(Json::parse(document)?)?.to_string())
    }

    #[test]
    fn every_operation_works_and_untouched_numbers_keep_their_digits() {
        let patch = json!([
            {"op": "test", "path": "/a~1b", "value": [1, 2]},
            {"op": "test", "path": "/absent", "value": null},
            {"op": "add", "path": "/a~1b/-", "value": {"x": 3}},
            {"op": "remove", "path": "/a~1b/0"},
            {"op": "replace", "path": "/a~1b/-1/x", "value": 4},
            {"op": "copy", "from": "/big", "path": "/a~1b/0"},
            {"op": "move", "from": "/a~1b", "path": "/c"},
        ]);
        let result = patched(r#"{"a/b":[1,2],"big":1234567890123456789012}"#, patch).unwrap();
        assert_eq!(result, r#"{"big":1234567890123456789012,"c":[1234567890123456789012,2,{"x":4}]}"#);
    }

    #[test]
    fn a_failure_names_the_operation_and_the_path() {
        let patch = json!([{"op": "add", "path": "/a", "value": 1}, {"op": "remove", "path": "/b/c"}]);
        let message = patched(r#"{"b":{}}"#, patch).unwrap_err().to_string();
        assert_eq!(message, r#"operation 1 of the JSON patch: the path "/b/c" does not exist"#);
    }

    #[test]
    fn copies_cannot_multiply_a_document() {
        let doubling = json!({"op": "copy", "from": "/a", "path": "/a/-"});
        let document = json!({"a": ["x".repeat(1000)]}).to_string();
        assert!(matches!(patched(&document, json!(vec![doubling; 60])), Err(JsonError::TooLarge)));
    }

    #[test]
    fn moves_cannot_nest_a_document_without_end() {
        let wrap = [
            json!({"op": "add", "path": "/b", "value": {}}),
            json!({"op": "move", "from": "/a", "path": "/b/a"}),
            json!({"op": "move", "from": "/b", "path": "/a"}),
        ];
        let result = patched(r#"{"a":1}"#, wrap.iter().cycle().take(900).cloned().collect());
        assert!(matches!(result, Err(JsonError::Text(RawJsonError::TooDeep))));
    }

    #[test]
    fn a_merge_patch_merges_objects_and_replaces_the_rest() {
        let target = Json::parse(r#"{"a":{"b":1,"c":2},"d":[1],"e":1}"#).unwrap();
        let patch = Json::parse(r#"{"a":{"b":null,"n":{"x":null}},"d":[2],"e":{"f":1}}"#).unwrap();
        let merged = target.merge_patch(&patch, &mut Budget::default()).unwrap();
        assert_eq!(merged.to_string(), r#"{"a":{"c":2,"n":{}},"d":[2],"e":{"f":1}}"#);
    }
}
