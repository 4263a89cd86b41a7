//! Marks Helm's hooks for the controller, and says where each belongs among the phases.

use objectset_openapi::keys;

use crate::bundle::{CRD, Manifest, kinds::NAMESPACE};

const WEIGHT: &str = "helm.sh/hook-weight";
/// The longest name of a Job.
pub(super) const NAME_CHARS: usize = 63;

/// When a hook runs, beside the other objects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Before,
    After,
    PreDelete,
    PostDelete,
    Test,
}

impl Stage {
    const ALL: [Self; 5] = [Self::Before, Self::After, Self::PreDelete, Self::PostDelete, Self::Test];

    fn events(self) -> &'static [&'static str] {
        match self {
            Self::Before => &["pre-install", "pre-upgrade", "pre-rollback"],
            Self::After => &["post-install", "post-upgrade", "post-rollback"],
            Self::PreDelete => &["pre-delete"],
            Self::PostDelete => &["post-delete"],
            Self::Test => &["test", "test-success"],
        }
    }

    /// What is added to the name of a hook that cannot keep its own.
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Before => "pre",
            Self::After => "post",
            Self::PreDelete => "delete",
            Self::PostDelete => "deleted",
            Self::Test => "test",
        }
    }

    /// Those of its events that the object's annotation lists.
    pub(super) fn events_of(self, object: &Manifest) -> Vec<&'static str> {
        self.events().iter().copied().filter(|event| object.lists(keys::HELM_HOOK, event)).collect()
    }
}

impl Manifest {
    /// Whether it is a hook that runs on an event with this ending, such as `install`.
    pub(crate) fn runs_on(&self, occasion: &str) -> bool {
        stage(self).is_some() && events(self).iter().any(|event| event.ends_with(occasion))
    }

    /// Whether it is one of Helm's hooks.
    pub(crate) fn is_hook(&self) -> bool {
        stage(self).is_some()
    }

    /// Whether it is a hook that `kubectl cod test` runs.
    pub(crate) fn is_test(&self) -> bool {
        self.is_hook() && !Stage::Test.events_of(self).is_empty()
    }
}

/// The known events that the object's annotation lists, in their order.
pub(super) fn events(object: &Manifest) -> Vec<&'static str> {
    Stage::ALL.into_iter().flat_map(|stage| stage.events_of(object)).collect()
}

/// A name with a suffix, short enough for a Job.
pub(super) fn suffixed(name: &str, suffix: &str) -> String {
    let room = NAME_CHARS - 1 - suffix.len();
    format!("{name:.room$}-{suffix}")
}

/// Returns the objects without the hooks that never run, and with the others marked.
pub(crate) fn mark(objects: Vec<Manifest>, warnings: &mut Vec<String>) -> Vec<Manifest> {
    let mut marked = Vec::new();
    for mut object in objects {
        let stages = Vec::from_iter(Stage::ALL.into_iter().filter(|it| !it.events_of(&object).is_empty()));
        let is_container = object.is(CRD) || object.is(NAMESPACE);
        let is_ordinary = object.annotation(keys::HOOK) == Some("false")
            || object.lists(keys::HELM_HOOK, "crd-install")
            // These come before any hook as it is, and must be kept up to date.
            || (is_container && stages.first().is_some_and(|first| *first <= Stage::PreDelete));
        match object.annotation(keys::HELM_HOOK).filter(|_| !is_ordinary) {
            None => marked.push(object),
            Some(hooks) if stages.is_empty() => {
                warnings.push(format!("skipped {}: Helm has no {hooks} hooks", object.id()));
            }
            Some(_) => {
                object.annotate(keys::HOOK, "true");
                if stages.len() == 1 || !object.identity().runs_once() {
                    marked.push(object);
                    continue;
                }
                // An object has one place among the phases, so each further run needs its own.
                for (position, stage) in stages.into_iter().enumerate() {
                    let (mut copy, events) = (object.clone(), stage.events_of(&object).join(","));
                    copy.annotate(keys::HELM_HOOK, &events);
                    if position > 0 {
                        let name = suffixed(object.name(), stage.suffix());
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
pub(crate) fn stage(object: &Manifest) -> Option<Stage> {
    let mut stages = Stage::ALL.into_iter().filter(|_| object.annotation(keys::HOOK) == Some("true"));
    stages.find(|stage| !stage.events_of(object).is_empty())
}

/// What orders the hooks of a stage: their weight, and then that a Job may need any other object.
pub(crate) fn rank(object: &Manifest) -> Option<(i64, bool)> {
    let weight = || object.annotation(WEIGHT).and_then(|weight| weight.parse().ok()).unwrap_or(0);
    stage(object).map(|_| (weight(), object.identity().runs_once()))
}

/// Leaves hooks no install and no upgrade to run on, and drops those that then never run.
pub(crate) fn drop_install_and_upgrade(objects: &mut Vec<Manifest>) {
    objects.retain_mut(|object| {
        let mut left = events(object);
        left.retain(|event| !event.ends_with("install") && !event.ends_with("upgrade"));
        let is_hook = object.is_hook();
        if is_hook {
            object.annotate(keys::HELM_HOOK, &left.join(","));
        }
        !is_hook || !left.is_empty()
    });
}
