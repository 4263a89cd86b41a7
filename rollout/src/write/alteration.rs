//! Where the cluster has accepted a write, and stores something other than the manifest says.

use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    base::{bounded, items, listed, quantity},
    write::Apply,
};

const NAMED_FIELDS: usize = 3;
const FIELD_CHARS: usize = 120;
/// The most items with one name, or with none, that are compared. That takes quadratic time.
const SEARCHED_ITEMS: usize = 64;
/// Leaves room for what the server adds to a generated name.
const NAME_PREFIX_CHARS: usize = 40;

/// The declared fields that an object lacks, or has with another value. It holds no value, which could be secret.
#[derive(Debug, Default, PartialEq)]
pub struct Alterations {
    paths: Vec<String>,
    /// Among them is an empty map, which a server-side apply cannot always write.
    pub lacks_empty_map: bool,
}

impl Alterations {
    /// Whether the object is as declared.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Leaves out those that `other` has too.
    fn without(&self, other: &Self) -> Self {
        let others: HashSet<_> = other.paths.iter().collect();
        Self {
            paths: self.paths.iter().filter(|path| !others.contains(path)).cloned().collect(),
            ..Self::default()
        }
    }

    /// Why the object must be replaced, if it would lack any of these once it is created anew, and so is `fresh`.
    pub fn cured_in(&self, fresh: &Self) -> Option<String> {
        let cured = self.without(fresh).paths;
        (!cured.is_empty()).then(|| format!("{}: the cluster keeps the old value", Self::named(cured)))
    }

    /// What to tell the user, if there are any.
    pub fn into_note(self) -> Option<Box<str>> {
        let describe =
            |fields| format!("the cluster has changed or dropped what the manifest says in {fields}");
        (!self.is_empty()).then(|| describe(Self::named(self.paths)).into())
    }

    fn named(paths: Vec<String>) -> String {
        listed(paths.into_iter(), NAMED_FIELDS, FIELD_CHARS)
    }

    fn compare(&mut self, path: &mut Vec<String>, declared: &Value, stored: &Value, is_typed: bool) {
        let is_altered = match declared {
            Value::Object(members) if members.is_empty() => {
                self.lacks_empty_map |= !is_typed && stored.is_null();
                !is_typed && stored.is_null()
            }
            Value::Object(members) => {
                for (key, member) in members {
                    path.push(key.clone());
                    self.compare(path, member, &stored[key], is_typed);
                    path.pop();
                }
                false
            }
            Value::Array(declared) => {
                self.compare_lists(path, declared, items(stored), is_typed);
                false
            }
            _ => !is_same_scalar(declared, stored),
        };
        self.paths.extend(is_altered.then(|| path.join(".")));
    }

    /// Others may add items or sort them, so each is held against the closest of those that could be it.
    fn compare_lists(
        &mut self,
        path: &mut Vec<String>,
        declared: &[Value],
        stored: &[Value],
        is_typed: bool,
    ) {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        stored.iter().for_each(|item| by_name.entry(item["name"].as_str()).or_default().push(item));
        for (position, item) in declared.iter().enumerate() {
            let namesakes = by_name.get(&item["name"].as_str()).map_or(&[&Value::Null][..], Vec::as_slice);
            if namesakes.len() > SEARCHED_ITEMS || stored.get(position) == Some(item) {
                continue;
            }
            path.push(position.to_string());
            let against = |other: &&Value| {
                let mut within = Self::default();
                within.compare(path, item, other, is_typed);
                within
            };
            let closest =
                namesakes.iter().map(against).min_by_key(|within| within.paths.len()).unwrap_or_default();
            path.pop();
            self.lacks_empty_map |= closest.lacks_empty_map;
            self.paths.extend(closest.paths);
        }
    }
}

/// The server leaves zero values out or fills them in, and has its own spelling of amounts, durations and base64.
fn is_same_scalar(declared: &Value, stored: &Value) -> bool {
    let duration = |value: &Value| value.as_str()?.parse::<SignedDuration>().ok();
    let unbroken = |value: &Value| Some(value.as_str()?.replace(['\n', '\r'], ""));
    declared == stored
        || declared.is_null()
        || *declared == ""
        || *declared == 0
        || (*declared == false && stored.is_null())
        || quantity(declared).is_some_and(|amount| quantity(stored) == Some(amount))
        || duration(declared).is_some_and(|time| duration(stored) == Some(time))
        || unbroken(declared).is_some_and(|text| *stored == text)
}

impl Apply {
    /// Whether its result is held against the manifest. That of a definition may be megabytes of schema.
    pub fn checks_result(&self) -> bool {
        !self.id().is_definition() && (!self.dry_run || self.options.previews)
    }

    /// How a `stored` object differs from the one that was `sent`, apart from its metadata.
    pub fn alterations(&self, sent: &Value, stored: &Value) -> Alterations {
        let mut all = Alterations::default();
        let members = sent.as_object().into_iter().flatten();
        for (key, member) in
            members.filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str()))
        {
            all.compare(&mut vec![key.clone()], member, &stored[key], self.id().is_built_in());
        }
        all
    }

    /// Those of the `alterations` in which the `stored` object is still as the installed revision declares it.
    pub fn old_values(&self, alterations: &Alterations, stored: &Value) -> Alterations {
        let installed =
            self.options.installed.as_ref().filter(|_| !alterations.is_empty() && self.target.is_some());
        let installed = installed
            .and_then(|manifest| Self { manifest: manifest.clone(), ..self.clone() }.object(None).ok());
        installed
            .map(|installed| alterations.without(&self.alterations(&installed, stored)))
            .unwrap_or_default()
    }

    /// The [successor](Self::successor) under a name that the server makes up, so that a dry run shows all of it.
    pub fn nameless_successor(&self, live: &Value) -> Result<Value, String> {
        let mut object = self.successor(live)?;
        let prefix = bounded(&self.id().name, NAME_PREFIX_CHARS).replace('…', "");
        object["metadata"]["generateName"] = format!("{}-", prefix.trim_end_matches(['.', '-'])).into();
        object["metadata"]["name"] = Value::Null;
        Ok(object)
    }

    /// Why no write makes `live` what the manifest says, where that is known beforehand. The server leaves a Service
    /// without an address if the manifest merely stops saying so.
    pub fn why_it_would_not_take(&self, live: &Value) -> Option<String> {
        let spec = self.object(Some(live)).ok().filter(|_| self.options.is_headless)?["spec"].take();
        let names_address = [&spec["clusterIP"], &spec["clusterIPs"][0]]
            .iter()
            .any(|it| it.as_str().is_some_and(|it| !it.is_empty()));
        (!names_address && spec["type"] != "ExternalName")
            .then(|| "spec.clusterIP: a headless Service cannot get an address".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::write::tests::apply_of;

    #[test]
    fn only_a_declared_value_that_is_not_there_counts() {
        let write = apply_of(r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}"#);
        let many = |first: &[usize]| {
            json!(Vec::from_iter(
                first.iter().copied().chain(0..70).map(|it| json!({"name": it.to_string()}))
            ))
        };
        let mounts = json!([{"name": "a", "path": "/a"}, {"name": "a", "path": "/b"}]);
        for (declared, stored, expected) in [
            (
                json!({"cpu": 0.5, "every": "1h", "port": 0, "on": false, "map": {}}),
                json!({"cpu": "500m", "every": "1h0m0s", "port": 80}),
                "",
            ),
            (many(&[]), many(&[99]), ""),
            (mounts.clone(), json!([mounts[1], mounts[0]]), ""),
            (mounts.clone(), json!([mounts[0]]), "spec.1.path"),
            (json!({"on": false, "gated": true}), json!({"on": true}), "spec.gated spec.on"),
        ] {
            let mut paths = write.alterations(&json!({"spec": declared}), &json!({"spec": stored})).paths;
            paths.sort();
            assert_eq!(paths.join(" "), expected);
        }
    }
}
