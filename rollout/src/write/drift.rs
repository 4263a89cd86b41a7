//! What somebody has changed in an object, found by holding it against the result of our apply.

use std::collections::BTreeSet;

use objectset_openapi::keys;
use serde_json::Value;

use crate::{
    base::{bounded, items, listed},
    desired::TTL,
    write::{Apply, OnDrift, fields},
};

const NAMED_FIELDS: usize = 5;
const POINTER_CHARS: usize = 120;
const MANAGER_CHARS: usize = 60;
/// The annotations that say nothing of an object's content. kubectl's copy would quote a Secret too.
const BOOKKEEPING: [&str; 7] = [
    keys::REVISION,
    keys::ADOPTED,
    keys::RELEASED,
    keys::DISCARDED_BY,
    keys::LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];
pub const WAS_DELETED: &str = "it was deleted";

/// A place in which an object differs from what it should be.
pub struct Difference {
    /// The place, as a JSON pointer.
    pub pointer: String,
    /// The field managers that have set it. None has, if it was removed.
    managers: BTreeSet<String>,
    is_missing: bool,
}

/// A field manager, and the part of its set that speaks of the place at hand.
type Owner<'a> = (&'a str, &'a Value);

/// The places in which the `live` object differs from the `wanted` one.
pub fn differences(live: &Value, wanted: &Value) -> Vec<Difference> {
    compare(live, wanted, &[], "")
}

fn compare(live: &Value, wanted: &Value, owners: &[Owner], at: &str) -> Vec<Difference> {
    match (live, wanted) {
        _ if live == wanted => Vec::new(),
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let keys =
                [live, wanted].into_iter().flat_map(Value::as_object).flat_map(|members| members.keys());
            let within = |key: &String| {
                let owners = narrowed(owners, |set| fields::of_member(&[set], key));
                let pointer = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
                compare(&live[key], &wanted[key], &owners, &pointer)
            };
            BTreeSet::from_iter(keys).into_iter().flat_map(within).collect()
        }
        (Value::Array(live), Value::Array(wanted)) if live.len() == wanted.len() => {
            let within = |(index, (live, wanted))| {
                let owners = narrowed(owners, |set| fields::of_item(&[set], live));
                compare(live, wanted, &owners, &format!("{at}/{index}"))
            };
            live.iter().zip(wanted).enumerate().flat_map(within).collect()
        }
        _ => {
            let managers = owners.iter().map(|(manager, _)| (*manager).into()).collect();
            vec![Difference { pointer: at.into(), managers, is_missing: live.is_null() }]
        }
    }
}

/// The owners of a part. Whoever owns a value as a whole owns all of its parts.
fn narrowed<'a>(owners: &[Owner<'a>], parts: impl Fn(&'a Value) -> Vec<&'a Value>) -> Vec<Owner<'a>> {
    let narrow = |&(manager, set): &Owner<'a>| {
        let parts = if fields::is_leaf(set) { vec![set] } else { parts(set) };
        parts.into_iter().map(move |part| (manager, part))
    };
    owners.iter().flat_map(narrow).collect()
}

impl Difference {
    fn describe(&self) -> String {
        let managers = self.managers.iter().map(|name| format!("\"{}\"", bounded(name, MANAGER_CHARS)));
        let change = match Vec::from_iter(managers).join(" and ") {
            _ if self.is_missing => "removed".into(),
            managers if managers.is_empty() => "changed".into(),
            managers => format!("changed by {managers}"),
        };
        format!("{} was {change}", bounded(&self.pointer, POINTER_CHARS))
    }
}

impl Apply {
    /// The drift that turning the object `before` into the one `after` undoes, in words that quote no value.
    /// What makes the object ours is left out, since that is put back under either policy.
    pub fn drift(&self, before: &Value, after: &Value) -> Option<Box<str>> {
        self.undone(before, after, false)
    }

    fn undone(&self, before: &Value, after: &Value, with_ownership: bool) -> Option<Box<str>> {
        let is_others = |(name, _): &Owner| !name.starts_with(keys::FIELD_MANAGER);
        let entries = items(&before["metadata"]["managedFields"]).iter();
        let owners = entries.filter_map(|entry| Some((entry["manager"].as_str()?, entry.get("fieldsV1")?)));
        let owners = Vec::from_iter(owners.filter(is_others));
        let compared = |object: &Value| {
            let mut compared = content(object.clone());
            // A Job gets that only once it has completed.
            if let Some(Value::Object(spec)) = compared.get_mut("spec").filter(|_| self.id().is_job()) {
                spec.remove(TTL);
            }
            if with_ownership {
                let (metadata, is_controller) = (&object["metadata"], |it: &&Value| it["controller"] == true);
                let controller = items(&metadata["ownerReferences"]).iter().find(is_controller);
                compared["metadata"]["ownerReferences"] = controller.map(|it| it["uid"].clone()).into();
                compared["metadata"]["labels"][keys::OWNER_NAME] =
                    metadata["labels"][keys::OWNER_NAME].clone();
            }
            compared
        };
        let found = compare(&compared(before), &compared(after), &owners, "");
        let fields = listed(found.iter().map(Difference::describe), NAMED_FIELDS, 2 * POINTER_CHARS);
        (!found.is_empty()).then(|| fields.into())
    }

    /// The drift that the write has undone, if it is a repair. It has made `after` of what was there `before`.
    pub fn repaired(&self, before: Option<&Value>, after: &[u8]) -> Option<Box<str>> {
        self.options.on_drift?;
        match before {
            Some(before) => self.undone(before, &serde_json::from_slice(after).ok()?, true),
            None => Some(WAS_DELETED.into()),
        }
    }

    /// The dry run that shows what this write would undo, if it must undo nothing.
    pub fn comparison(&self) -> Option<Self> {
        let mut comparison =
            self.options.on_drift.filter(|it| *it == OnDrift::Report).map(|_| self.clone())?;
        (comparison.dry_run, comparison.options.previews) = (true, true);
        Some(comparison)
    }
}

/// An object without its status, and without what the cluster and the controller note on it.
pub fn content(mut object: Value) -> Value {
    object.as_object_mut().map(|members| members.remove("status"));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        for (field, keys) in [("labels", &[keys::OWNER_NAME][..]), ("annotations", &BOOKKEEPING)] {
            if let Some(Value::Object(entries)) = metadata.get_mut(field) {
                entries.retain(|key, _| !keys.contains(&&**key));
            }
        }
        metadata.retain(|key, value| {
            let is_empty = value.as_object().is_some_and(serde_json::Map::is_empty);
            !keys::SERVER_SET_METADATA.contains(&&**key) && key != "ownerReferences" && !is_empty
        });
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::write::tests::apply_of;

    #[test]
    fn drift_names_each_field_with_its_manager_and_no_value() {
        let write = apply_of(r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}"#);
        let image = json!({"f:spec": {"f:containers": {r#"k:{"name":"b"}"#: {"f:image": {}}}}});
        let managers = json!([
            {"manager": "kubectl-set", "fieldsV1": image},
            {"manager": "evil\n", "fieldsV1": {"f:spec": {"f:selector": {}}}},
        ]);
        let pod = |image, selector, labels| {
            let containers = json!([{"name": "a", "image": "same"}, {"name": "b", "image": image}]);
            json!({
                "metadata": {"managedFields": managers, "resourceVersion": image, "labels": labels},
                "spec": {"containers": containers, "selector": {"app": selector}},
                "status": {"phase": image},
            })
        };
        let (before, after) = (pod("marker", "marker", json!(null)), pod("x", "y", json!({"a/b": "z"})));
        assert_eq!(
            &*write.drift(&before, &after).unwrap(),
            "/metadata/labels/a~1b was removed; /spec/containers/1/image was changed by \"kubectl-set\"; \
             /spec/selector/app was changed by \"evil\\n\""
        );
        assert_eq!(write.drift(&before, &before), None);
    }
}
