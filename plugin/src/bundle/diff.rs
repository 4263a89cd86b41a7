//! What changes between two sets of objects.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use objectset_openapi::yaml;
use serde_json::Value;
use similar::TextDiff;

use super::{Manifest, kinds::SECRET};

/// Returns a unified diff for each object that is added, removed or changed. Secret values are masked.
pub(crate) fn diff(current: &[Manifest], next: &[Manifest]) -> Result<Vec<String>> {
    let [current, next] = [current, next]
        .map(|objects| objects.iter().map(|object| (object.id(), object)).collect::<BTreeMap<_, _>>());
    let mut diffs = Vec::new();
    for id in current.keys().chain(next.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (current.get(id).copied(), next.get(id).copied());
        let verb = match (before, after) {
            (Some(before), Some(after)) if before.value == after.value => continue,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let is_secret = before.or(after).is_some_and(|object| object.is(SECRET));
        let values = [before, after].map(|object| object.map(|object| &object.value));
        diffs.push(format!("{verb} {id}\n{}", unified(values, is_secret)?));
    }
    Ok(diffs)
}

/// The unified diff of one object's YAML. Secret values are masked.
pub(crate) fn unified([before, after]: [Option<&Value>; 2], is_secret: bool) -> Result<String> {
    let masked = if is_secret { &["data", "stringData"][..] } else { &[] };
    let (before, after) = (text(before, after, "before", masked)?, text(after, before, "after", masked)?);
    Ok(TextDiff::from_lines(&before, &after).unified_diff().to_string())
}

fn text(object: Option<&Value>, other: Option<&Value>, side: &str, masked: &[&str]) -> Result<String> {
    let Some(mut value) = object.map(Cow::Borrowed) else { return Ok(String::new()) };
    for field in masked {
        let mask = |secret: &mut Value, other: Option<&Value>| {
            let changed = other.is_some_and(|other| other != secret);
            *secret = if changed { format!("*** ({side})") } else { "***".into() }.into();
        };
        let others = other.and_then(|other| other.get(field));
        match value.to_mut().get_mut(field) {
            Some(Value::Object(entries)) => {
                for (key, secret) in entries {
                    mask(secret, others.and_then(|others| others.get(key)));
                }
            }
            Some(malformed) => mask(malformed, others),
            None => {}
        }
    }
    Ok(yaml::from_json(&value.to_string())?)
}
