//! Objects as trees of JSON, and the sets in `managedFields` that say who owns which part.

use objectset_openapi::keys;
use serde_json::Value;

use crate::base::items;

/// Where another version of a list has the item that is at `position` in this one. Names count first.
pub fn counterpart(item: &Value, position: usize, other: &Value) -> Option<usize> {
    match item.get("name") {
        Some(name) => items(other).iter().position(|each| each["name"] == *name),
        None => other.get(position).map(|_| position),
    }
}

/// Merges `patch` into `base`, as a JSON merge patch does.
pub fn merge(base: &mut Value, patch: &Value) {
    let (Value::Object(members), Value::Object(changes)) = (&mut *base, patch) else {
        return base.clone_from(patch);
    };
    for (key, change) in changes {
        match change {
            Value::Null => drop(members.remove(key)),
            _ => merge(members.entry(key).or_insert(Value::Null), change),
        }
    }
}

/// The sets of fields that are ours, or else those of all other managers.
pub fn sets(live: &Value, ours: bool) -> Vec<&Value> {
    let is_ours = |entry: &Value| {
        [keys::FIELD_MANAGER, keys::IN_PLACE_MANAGER].iter().any(|manager| entry["manager"] == *manager)
    };
    let entries = items(&live["metadata"]["managedFields"]).iter();
    entries.filter(|entry| is_ours(entry) == ours).map(|entry| &entry["fieldsV1"]).collect()
}

/// The parts of some sets that speak of one member of an object.
pub fn of_member<'a>(sets: &[&'a Value], key: &str) -> Vec<&'a Value> {
    let key = format!("f:{key}");
    sets.iter().filter_map(|set| set.get(&key)).collect()
}

/// The parts of some sets that speak of one item of a list.
pub fn of_item<'a>(sets: &[&'a Value], item: &Value) -> Vec<&'a Value> {
    let names_it = |key: &str| {
        let fields = key.strip_prefix("k:").and_then(|fields| serde_json::from_str(fields).ok());
        matches!(fields, Some(Value::Object(fields)) if fields.iter().all(|(key, value)| item[key] == *value))
    };
    let parts = sets.iter().filter_map(|set| set.as_object()).flatten();
    parts.filter(|(key, _)| names_it(key)).map(|(_, part)| part).collect()
}

/// Whether a set has no parts, and so stands for a whole value.
pub fn is_leaf(set: &Value) -> bool {
    set.as_object().is_none_or(serde_json::Map::is_empty)
}
