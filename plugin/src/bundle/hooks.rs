//! Marks Helm's hooks for the controller, and says where each belongs among the phases.

use objectset_openapi::keys;

use super::{CRD, Manifest, kinds::NAMESPACE};

const WEIGHT: &str = "helm.sh/hook-weight";
/// The longest name of a Job.
const NAME_CHARS: usize = 63;

/// When a hook runs, beside the other objects.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Before,
    After,
    Uninstall,
}

/// The stages in order, each with Helm's events and the suffix for a copy of a hook.
const STAGES: [(Stage, &[&str], &str); 3] = [
    (Stage::Before, &["pre-install", "pre-upgrade"], "pre"),
    (Stage::After, &["post-install", "post-upgrade"], "post"),
    (Stage::Uninstall, &["pre-delete"], "delete"),
];

/// Those of `wanted` that the object's annotation lists.
fn events<'a>(object: &Manifest, wanted: &[&'a str]) -> Vec<&'a str> {
    let listed = || object.annotation(keys::HELM_HOOK).unwrap_or_default().split(',');
    let is_listed = |event: &&str| listed().any(|each| each.trim().eq_ignore_ascii_case(event));
    wanted.iter().copied().filter(is_listed).collect()
}

/// Returns the objects without the hooks that never run, and with the others marked.
pub(super) fn mark(objects: Vec<Manifest>, warnings: &mut Vec<String>) -> Vec<Manifest> {
    let mut marked = Vec::new();
    for mut object in objects {
        let stages: Vec<_> =
            STAGES.iter().filter(|(_, wanted, _)| !events(&object, wanted).is_empty()).collect();
        let is_ordinary = object.annotation(keys::HOOK) == Some("false")
            || !events(&object, &["crd-install"]).is_empty()
            // These come before any hook as it is, and must be kept up to date.
            || (!stages.is_empty() && (object.is(CRD) || object.is(NAMESPACE)));
        match object.annotation(keys::HELM_HOOK).filter(|_| !is_ordinary) {
            None => marked.push(object),
            Some(hooks) if stages.is_empty() => {
                warnings.push(format!("skipped {}: it is a Helm {hooks} hook", object.id()));
            }
            Some(_) => {
                object.annotate(keys::HOOK, "true");
                if stages.len() == 1 || !object.identity().runs_once() {
                    marked.push(object);
                    continue;
                }
                // An object has one place among the phases, so each further run needs its own.
                for (position, (_, wanted, suffix)) in stages.into_iter().enumerate() {
                    let (mut copy, events) = (object.clone(), events(&object, wanted).join(","));
                    copy.annotate(keys::HELM_HOOK, &events);
                    if position > 0 {
                        let room = NAME_CHARS - 1 - suffix.len();
                        let name = format!("{:.room$}-{suffix}", object.name());
                        warnings.push(format!("{} is named {name} as a {events} hook", object.id()));
                        copy.value["metadata"]["name"] = name.into();
                    }
                    marked.push(copy);
                }
            }
        }
    }
    marked
}

/// The first stage of a marked hook.
pub(super) fn stage(object: &Manifest) -> Option<Stage> {
    let mut stages = STAGES.iter().filter(|_| object.annotation(keys::HOOK) == Some("true"));
    stages.find(|(_, wanted, _)| !events(object, wanted).is_empty()).map(|(stage, ..)| *stage)
}

/// What orders the hooks of a stage: their weight, and then that a Job may need any other object.
pub(super) fn rank(object: &Manifest) -> Option<(i64, bool)> {
    let weight = || object.annotation(WEIGHT).and_then(|weight| weight.parse().ok()).unwrap_or(0);
    stage(object).map(|_| (weight(), object.identity().runs_once()))
}

/// Leaves hooks nothing but the uninstall to run on, and drops those that do not run then.
pub(super) fn keep_only_pre_delete(objects: &mut Vec<Manifest>) {
    objects.retain(|object| stage(object).is_none() || !events(object, &["pre-delete"]).is_empty());
    for hook in objects.iter_mut().filter(|object| stage(object).is_some()) {
        hook.annotate(keys::HELM_HOOK, "pre-delete");
    }
}
