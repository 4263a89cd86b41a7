//! Adds the kinds of a chart's `crds/` to the cluster's discovery, as if they were installed already.

use objectset_rollout::Resource;
use serde_json::{Value, json};

use crate::bundle::{CRD, Manifest};

const VERBS: [&str; 8] = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

/// Each kind that the objects define, in each version that is served.
pub(super) fn defined_by(objects: &[Manifest]) -> Vec<Resource> {
    let served = |crd: &Manifest| {
        let versions = crd.value["spec"]["versions"].as_array().into_iter().flatten();
        let names = versions.filter(|each| each["served"] == true).filter_map(|each| each["name"].as_str());
        Vec::from_iter(names.map(|version| Resource::defined_by(&crd.value, version)))
    };
    objects.iter().filter(|object| object.is(CRD)).flat_map(served).collect()
}

/// The answer to a request for this path, if the `resources` add to what the cluster has `answered`.
pub(super) fn extend(path: &str, answered: Option<&[u8]>, resources: &[Resource]) -> Option<Value> {
    let parse = |body| serde_json::from_slice(body).ok().filter(Value::is_object);
    if path == "/apis" && !resources.is_empty() {
        let mut groups = parse(answered?)?;
        resources.iter().for_each(|resource| _ = add_to_groups(&mut groups, resource));
        return Some(groups);
    }
    let version = path.strip_prefix("/apis/")?;
    let mut its_own = resources.iter().filter(|each| each.type_.api_version() == version).peekable();
    its_own.peek()?;
    let empty = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version});
    let mut list = answered.map_or(Some(empty), parse)?;
    for Resource { type_, plural, namespaced, .. } in its_own {
        let new = json!({"name": plural, "kind": type_.kind, "namespaced": namespaced, "verbs": VERBS});
        entry(&mut list, "resources", "/name", new);
    }
    Some(list)
}

fn add_to_groups(groups: &mut Value, Resource { type_, plural, namespaced, .. }: &Resource) -> Option<()> {
    let group = entry(groups, "items", "/metadata/name", json!({"metadata": {"name": type_.group}}))?;
    let version =
        entry(group, "versions", "/version", json!({"version": type_.version, "freshness": "Current"}))?;
    let kind = json!({"group": type_.group, "version": type_.version, "kind": type_.kind});
    let scope = if *namespaced { "Namespaced" } else { "Cluster" };
    let new = json!({"resource": plural, "responseKind": kind, "scope": scope, "verbs": VERBS});
    entry(version, "resources", "/resource", new).map(drop)
}

/// The item of a list that has the same key as the `new` one, which is added if there is none.
fn entry<'a>(parent: &'a mut Value, list: &str, key: &str, new: Value) -> Option<&'a mut Value> {
    let items = parent.as_object_mut()?.entry(list).or_insert(json!([])).as_array_mut()?;
    let position = items.iter().position(|item| item.pointer(key) == new.pointer(key)).unwrap_or(items.len());
    if position == items.len() {
        items.push(new);
    }
    items.get_mut(position)
}
