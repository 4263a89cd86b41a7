//! The fields that are meant to be overwritten. We write one at creation and when its manifest changes it.

use objectset_openapi::keys;
use serde_json::Value;

use crate::{
    base::{Identity, items},
    write::fields::{self, counterpart},
};

const ANY: &str = "*";

/// The steps from an object to a field.
type Pointer = Vec<String>;

/// The ignored fields of an object.
pub fn pointers(id: &Identity, object: &Value, autoscaled: bool) -> Vec<Pointer> {
    let mut pointers = lasting(id, object, autoscaled);
    find_ca_bundles(object, &mut Vec::new(), &mut pointers);
    pointers
}

/// Those that an adoption leaves as they are. A `caBundle` has to follow the certificate that comes with it.
pub fn lasting(id: &Identity, object: &Value, autoscaled: bool) -> Vec<Pointer> {
    let annotation = object["metadata"]["annotations"][keys::IGNORE].as_str();
    let mut pointers = annotation.and_then(|value| keys::ignored_fields(value).ok()).unwrap_or_default();
    if autoscaled {
        pointers.push(vec!["spec".into(), "replicas".into()]);
    }
    let data = object["data"].as_object().filter(|_| id.is_secret()).into_iter().flatten();
    let empty = data.filter(|(_, value)| value.is_null() || *value == "");
    pointers.extend(empty.map(|(key, _)| vec!["data".into(), key.clone()]));
    pointers
}

fn find_ca_bundles(value: &Value, path: &mut Pointer, found: &mut Vec<Pointer>) {
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.as_str(), member));
    let children = members.chain(items(value).iter().map(|item| (ANY, item)));
    // A definition's schema may describe such a field.
    for (step, child) in children.filter(|(step, _)| *step != "openAPIV3Schema") {
        path.push(step.into());
        if step == "caBundle" && !found.contains(path) {
            found.push(path.clone());
        }
        find_ca_bundles(child, path, found);
        path.pop();
    }
}

/// Changes `object` so that applying it leaves these fields as they are, unless they differ from `previous`.
pub fn spare(object: &mut Value, pointers: &[Pointer], previous: Option<&Value>, live: &Value) {
    for pointer in pointers {
        let place = Place { previous, live, others: fields::sets(live, false), is_within_others: false };
        place.spare(object, pointer);
    }
}

/// What is known of one place in an object.
struct Place<'a> {
    /// What the last manifest had there. `None` if that manifest is not known.
    previous: Option<&'a Value>,
    live: &'a Value,
    /// What other managers own there.
    others: Vec<&'a Value>,
    /// Another manager owns a value around it as a whole.
    is_within_others: bool,
}

impl<'a> Place<'a> {
    fn spare(&self, declared: &mut Value, pointer: &[String]) {
        let Some((step, rest)) = pointer.split_first() else {
            if self.stays(declared) && !self.live.is_null() {
                declared.clone_from(self.live);
            }
            return;
        };
        match declared {
            Value::Array(items) => {
                let chosen = |(position, _): &(usize, _)| step == ANY || step.parse() == Ok(*position);
                for (position, item) in items.iter_mut().enumerate().filter(chosen) {
                    self.item(item, position).into_iter().for_each(|place| place.spare(item, rest));
                }
            }
            Value::Object(members) => {
                let all =
                    members.keys().chain(self.live.as_object().into_iter().flat_map(|live| live.keys()));
                let mut chosen: Vec<_> = all.filter(|key| step == ANY || step == *key).cloned().collect();
                chosen.sort();
                chosen.dedup();
                for key in chosen {
                    let place = self.member(&key);
                    match members.get_mut(&key) {
                        Some(member) if !rest.is_empty() => place.spare(member, rest),
                        member
                            if rest.is_empty() && place.stays(member.as_deref().unwrap_or(&Value::Null)) =>
                        {
                            // Leaving out a field that nobody else owns would remove it.
                            match place.others.is_empty() && !place.live.is_null() {
                                true => members.insert(key, place.live.clone()),
                                false => members.remove(&key),
                            };
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether the live value stays, where the manifest has this one.
    fn stays(&self, declared: &Value) -> bool {
        match self.previous {
            _ if declared.is_null() => true,
            Some(previous) => previous == declared,
            None => self.is_within_others || !self.others.is_empty(),
        }
    }

    fn member(&self, key: &str) -> Self {
        let previous = self.previous.map(|previous| &previous[key]);
        self.child(previous, &self.live[key], fields::of_member(&self.others, key))
    }

    fn item(&self, item: &Value, position: usize) -> Option<Self> {
        let within = |list: &'a Value| counterpart(item, position, list).map(|at| &list[at]);
        let previous = self.previous.map(|list| within(list).unwrap_or(&Value::Null));
        within(self.live).map(|live| self.child(previous, live, fields::of_item(&self.others, live)))
    }

    fn child(&self, previous: Option<&'a Value>, live: &'a Value, others: Vec<&'a Value>) -> Self {
        let is_within_others = self.is_within_others || self.others.iter().copied().any(fields::is_leaf);
        Self { previous, live, others, is_within_others }
    }
}
