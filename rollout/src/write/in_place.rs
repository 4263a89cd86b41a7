//! Plain updates, for valid manifests that a server-side apply cannot write.

use serde_json::Value;

use crate::{
    base::items,
    write::{
        Apply,
        fields::{self, counterpart, merge},
    },
};

impl Apply {
    /// `live` without what stands in the manifest's way at the `blamed` fields, such as the default of an
    /// alternative that is no longer chosen. `None` unless that is the case at each of them.
    pub fn without_leftovers(&self, live: &Value, blamed: &[&str]) -> Option<Value> {
        let (declared, mut object) = (self.object(Some(live)).ok()?, live.clone());
        let clears = |field: &&str| {
            let path: Vec<_> = field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
            let is_in_spec = path.len() > 1 && path[0] != "metadata" && path[0] != "status";
            is_in_spec && clear(&mut object, &declared, &path, path.len() > 2) == Some(true)
        };
        let is_cleared = !self.manifest.id.is_holder() && !blamed.is_empty() && blamed.iter().all(clears);
        is_cleared.then_some(object)
    }

    /// `live` without the items of lists that were ours and are no longer declared. An apply leaves a remnant
    /// of one in which another manager has a field. `None` if there is no such item.
    pub fn without_dropped_items(&self, live: &Value) -> Option<Value> {
        let mut object = live.clone();
        remove_dropped_items(&mut object, &self.object(Some(live)).ok()?, &fields::sets(live, true));
        (object != *live && !self.manifest.id.is_holder()).then_some(object)
    }

    /// The whole object as a client-side apply would leave it. It is for what a server-side apply refuses: a list
    /// with a repeated key, and a null or an emptied map in a custom resource.
    pub fn rewritten(&self, live: Option<&Value>) -> Result<Value, String> {
        let declared = self.object(live)?;
        let Some(live) = live else { return Ok(without_version(declared)) };
        let mut object = live.clone();
        remove_undeclared(&mut object, &declared, &fields::sets(live, true));
        merge(&mut object, &declared);
        if let Some(finalizers) = live["metadata"].get("finalizers") {
            object["metadata"]["finalizers"] = finalizers.clone();
        }
        Ok(object)
    }

    /// The object as it would be created in place of `live`, for a dry run while that is still there.
    pub fn successor(&self, live: &Value) -> Result<Value, String> {
        let object = self.creation()?;
        Ok(if self.manifest.id.is_service() { without_allocations(object, live) } else { object })
    }

    /// The object as it would be created.
    pub(super) fn creation(&self) -> Result<Value, String> {
        self.object(None).map(without_version)
    }
}

/// A Service without the addresses and node ports that `holder` has. They count as taken until that is gone.
pub(super) fn without_allocations(mut service: Value, holder: &Value) -> Value {
    let held = &holder["spec"];
    let Some(Value::Object(spec)) = service.get_mut("spec") else { return service };
    let allocations = ["clusterIP", "clusterIPs", "healthCheckNodePort"];
    spec.retain(|key, value| !allocations.contains(&&**key) || held[key] != *value || *value == "None");
    let is_held = |port: &Value| items(&held["ports"]).iter().any(|each| each["nodePort"] == *port);
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
    for port in ports.filter_map(Value::as_object_mut) {
        port.retain(|key, value| key != "nodePort" || !is_held(value));
    }
    service
}

fn without_version(mut object: Value) -> Value {
    if let Value::Object(metadata) = &mut object["metadata"] {
        metadata.retain(|key, _| key != "uid" && key != "resourceVersion");
    }
    object
}

/// Removes the blamed field if it is not declared. If it is, and it is `nested` in a choice, its undeclared
/// alternatives go. What is declared beside it takes effect in the same write, or the default would return.
fn clear(live: &mut Value, declared: &Value, path: &[&str], nested: bool) -> Option<bool> {
    let (step, rest) = path.split_first()?;
    if let (Value::Array(items), Ok(position)) = (declared, step.parse::<usize>()) {
        let item = items.get(position)?;
        let at = counterpart(item, position, live)?;
        return clear(&mut live[at], item, rest, nested);
    }
    if !rest.is_empty() {
        return clear(live.get_mut(step)?, declared.get(step)?, rest, nested);
    }
    let members = live.as_object_mut()?;
    let count = members.len();
    match declared[step].is_null() {
        true => drop(members.remove(*step)),
        false => members.retain(|key, value| !(nested && value.is_object() && declared[key].is_null())),
    }
    let has_cleared = members.len() < count;
    merge(live, declared);
    Some(has_cleared)
}

fn remove_dropped_items(live: &mut Value, declared: &Value, sets: &[&Value]) {
    match live {
        Value::Object(members) => {
            for (key, member) in members.iter_mut().filter(|(key, _)| *key != "metadata") {
                remove_dropped_items(member, &declared[key], &fields::of_member(sets, key));
            }
        }
        Value::Array(items) => items.retain_mut(|item| {
            let ours = fields::of_item(sets, item);
            if ours.is_empty() || item.get("name").is_none() {
                return true;
            }
            counterpart(item, 0, declared)
                .inspect(|at| remove_dropped_items(item, &declared[at], &ours))
                .is_some()
        }),
        _ => {}
    }
}

/// Removes the members that are in our `sets` and are no longer declared.
fn remove_undeclared(live: &mut Value, declared: &Value, sets: &[&Value]) {
    let Value::Object(members) = live else { return };
    members.retain(|key, member| {
        let ours = fields::of_member(sets, key);
        if member.is_object() && ours.iter().any(|set| !fields::is_leaf(set)) {
            remove_undeclared(member, &declared[key], &ours);
            return !fields::is_leaf(member) || !declared[key].is_null();
        }
        // One that is still declared is written again.
        ours.is_empty()
    });
}
