//! Where the cluster has accepted a write, and stores something other than the manifest says.

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    base::{bounded, items, listed, quantity},
    write::Apply,
};

const NAMED_FIELDS: usize = 3;
const FIELD_CHARS: usize = 120;
/// The longest list in which an item is looked for anywhere. That takes quadratic time.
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

    /// Those that the object would not have if it were created anew, and so came out as `fresh`.
    pub fn cured_in(&self, fresh: &Self) -> Option<String> {
        let cured = Vec::from_iter(self.paths.iter().filter(|path| !fresh.paths.contains(path)).cloned());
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
            // Others may add items, or sort them.
            Value::Array(declared) => {
                let others =
                    Some(items(stored)).filter(|all| all.len() <= SEARCHED_ITEMS).unwrap_or_default();
                for (position, item) in declared.iter().enumerate() {
                    let namesake =
                        others.iter().find(|other| item["name"].is_string() && other["name"] == item["name"]);
                    let (counterpart, mut within) = (namesake.unwrap_or(&stored[position]), Self::default());
                    path.push(position.to_string());
                    within.compare(path, item, counterpart, is_typed);
                    path.pop();
                    let is_elsewhere =
                        || namesake.is_none() && others.iter().any(|other| covers(other, item));
                    if !within.is_empty() && !is_elsewhere() {
                        self.lacks_empty_map |= within.lacks_empty_map;
                        self.paths.extend(within.paths);
                    }
                }
                false
            }
            _ => !is_same_scalar(declared, stored),
        };
        self.paths.extend(is_altered.then(|| path.join(".")));
    }
}

/// Whether `stored` has all that is `declared`, in the same order.
fn covers(stored: &Value, declared: &Value) -> bool {
    match declared {
        Value::Object(members) => members.iter().all(|(key, member)| covers(&stored[key], member)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(position, item)| covers(&stored[position], item))
        }
        _ => is_same_scalar(declared, stored),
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
