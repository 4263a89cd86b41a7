//! Gives each hook a name of its own. Helm lets hooks go without one, or share it with each other and with an
//! ordinary object, but a revision declares each object once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use objectset_openapi::keys;
use serde_json::Value;

use super::stages::{NAME_CHARS, Stage, events, rank, stage, suffixed};
use crate::bundle::{CRD, Manifest, kinds::NAMESPACE};

/// The kinds that others refer to by name, each with the fields that hold such a reference.
const REFERENCES: [(&str, &[&str]); 4] = [
    ("ConfigMap", &["configMap", "configMapKeyRef", "configMapRef"]),
    ("Secret", &["imagePullSecrets", "secret", "secretKeyRef", "secretRef"]),
    ("ClusterRole", &["roleRef"]),
    ("Role", &["roleRef"]),
];

/// Gives a name to a hook that has only a `generateName`.
pub(crate) fn name_unnamed(object: &mut Value) {
    const ENDING: &str = "hook";
    let metadata = &object["metadata"];
    let is_unnamed = metadata["name"].as_str().is_none_or(str::is_empty);
    if let Some(prefix) = metadata["generateName"].as_str()
        && is_unnamed
        && metadata["annotations"][keys::HELM_HOOK].is_string()
    {
        let room = NAME_CHARS - ENDING.len();
        object["metadata"]["name"] = format!("{prefix:.room$}{ENDING}").into();
    }
}

/// Returns the objects with no hook that has the name of another object. It is merged into that if one object can
/// stand for both, and else renamed. Of two hooks that workloads may use, the one keeps the name that runs on
/// this `occasion`.
pub(crate) fn separate(objects: Vec<Manifest>, occasion: &str, warnings: &mut Vec<String>) -> Vec<Manifest> {
    let is_container = |object: &Manifest| object.is(CRD) || object.is(NAMESPACE);
    let came_as_hook =
        |object: &Manifest| object.is_hook() || (is_container(object) && !events(object).is_empty());
    let (mut hooks, mut kept): (Vec<_>, Vec<_>) = objects.into_iter().partition(came_as_hook);
    // What is referred to comes first, since a new name changes those that refer to it.
    hooks.sort_by_cached_key(|hook| (reference_fields(hook).is_empty(), stage(hook), rank(hook)));
    let mut taken = BTreeSet::from_iter(hooks.iter().chain(&kept).map(Manifest::id));
    let mut positions = BTreeMap::from_iter(kept.iter().map(Manifest::id).zip(0..));
    let mut pending = VecDeque::from(hooks);
    while let Some(mut hook) = pending.pop_front() {
        match positions.get(&hook.id()).map(|position| &mut kept[*position]) {
            None => {}
            Some(first) if first.value == hook.value || is_container(first) => continue,
            Some(first) if can_stand_for(first, &hook) => {
                merge(first, &hook);
                continue;
            }
            Some(first) => {
                let is_idle = first.is_hook() && !first.runs_on(occasion);
                if is_idle && hook.runs_on(occasion) && !hook.identity().runs_once() {
                    std::mem::swap(first, &mut hook);
                }
                let (old, suffix) = (hook.clone(), stage(&hook).map_or("hook", Stage::suffix));
                let mut number = 1;
                while !taken.insert(hook.id()) {
                    let suffix = if number == 1 { suffix.into() } else { format!("{suffix}{number}") };
                    hook.value["metadata"]["name"] = suffixed(old.name(), &suffix).into();
                    number += 1;
                }
                let events = events(&hook).join(",");
                warnings.push(format!("{} is named {} as a {events} hook", old.id(), hook.name()));
                redirect(&mut pending, &old, hook.name());
            }
        }
        positions.insert(hook.id(), kept.len());
        kept.push(hook);
    }
    kept
}

/// Whether the two differ in nothing that matters to those who use them.
fn can_stand_for(first: &Manifest, hook: &Manifest) -> bool {
    let id = hook.identity();
    let body = |object: &'_ Manifest| {
        let mut body = object.value.clone();
        body["metadata"].take();
        body
    };
    let is_its_name = id.is("", "ServiceAccount") || id.is_volume();
    !id.is_workload() && !id.is_job() && (is_its_name || body(first) == body(hook))
}

fn merge(first: &mut Manifest, hook: &Manifest) {
    let (earlier, later) = (events(first), events(hook));
    if !first.is_hook() {
        if [Stage::Before, Stage::PostDelete].iter().any(|stage| !stage.events_of(hook).is_empty()) {
            first.annotate(keys::FOR_HOOKS, "true");
        }
        return;
    }
    // It goes after a rollout only if Helm would leave none of the two.
    let goes = |object: &Manifest| object.lists(keys::HELM_HOOK_DELETE_POLICY, "hook-succeeded");
    if stage(hook) <= Some(Stage::After) && goes(first) != goes(hook) {
        let is_last = |occasion: &&str| !first.runs_on(occasion) || hook.runs_on(occasion);
        let goes = goes(hook) && ["install", "upgrade", "rollback"].iter().all(is_last);
        let policy = if goes { "hook-succeeded" } else { "before-hook-creation" };
        first.annotate(keys::HELM_HOOK_DELETE_POLICY, policy);
    }
    let added = later.iter().filter(|event| !earlier.contains(event));
    first.annotate(keys::HELM_HOOK, &Vec::from_iter(earlier.iter().chain(added).copied()).join(","));
}

fn reference_fields(object: &Manifest) -> &'static [&'static str] {
    let kind = object.kind_name().kind;
    REFERENCES.iter().find(|(each, _)| *each == kind).map_or(&[], |(_, fields)| fields)
}

/// Has the hooks that run together with `old` refer to it by its new `name`. One that also runs without it is split.
fn redirect(hooks: &mut VecDeque<Manifest>, old: &Manifest, name: &str) {
    if reference_fields(old).is_empty() {
        return;
    }
    let (mut split, its_events, namespace) = (Vec::new(), events(old), old.id().namespace);
    for hook in hooks.iter_mut().filter(|hook| namespace.is_none() || hook.id().namespace == namespace) {
        let (together, apart): (Vec<_>, Vec<_>) =
            events(hook).into_iter().partition(|event| its_events.contains(event));
        let mut changed = hook.clone();
        rename_references(&mut changed.value, old, name);
        if together.is_empty() || changed.value == hook.value {
            continue;
        }
        if apart.is_empty() {
            *hook = changed;
        } else {
            hook.annotate(keys::HELM_HOOK, &apart.join(","));
            changed.annotate(keys::HELM_HOOK, &together.join(","));
            split.push(changed);
        }
    }
    hooks.extend(split);
}

fn rename_references(value: &mut Value, old: &Manifest, name: &str) {
    let rename = |reference: &mut Value| {
        let is_of_kind = reference.get("kind").is_none_or(|kind| *kind == old.value["kind"]);
        for field in ["name", "secretName"] {
            if is_of_kind && reference[field] == old.name() {
                reference[field] = name.into();
            }
        }
    };
    match value {
        Value::Object(members) => {
            for (field, member) in members {
                match member {
                    _ if !reference_fields(old).contains(&&**field) => rename_references(member, old, name),
                    Value::Array(references) => references.iter_mut().for_each(rename),
                    reference => rename(reference),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename_references(item, old, name)),
        _ => {}
    }
}
