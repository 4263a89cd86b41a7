//! Helm's hooks: objects that are applied on some occasions only, one after the other.

use std::sync::Arc;

use objectset_openapi::{keys, v1::ClusterObjectSet};

use crate::{
    Identity, ObjectType,
    desired::{
        inventory::Entry, keep::Keep, manifest::check_address, records::Records, rollback::is_rollback,
    },
};

const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// The note of an install that has found its group's objects running.
pub const RECOVERY: &str = "upgrade";
/// A set whose note of inherited hooks is this long takes no more.
pub const INHERITED_BYTES: usize = 8 << 10;

/// What a revision's hooks run for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Install,
    Upgrade,
    /// No hook runs.
    Rollback,
    Uninstall,
}

impl Occasion {
    /// The occasion of a set's rollout. Without a note, only revision 1 is an install.
    pub fn of(set: &ClusterObjectSet) -> Self {
        match keys::annotation(&set.metadata, keys::OCCASION) {
            _ if is_rollback(set) => Self::Rollback,
            Some("install") => Self::Install,
            None if set.spec.revision == 1 => Self::Install,
            _ => Self::Upgrade,
        }
    }

    /// The note that the group's next revision needs. It is still an install if none has ever completed.
    pub fn note_for_next(records: &Records) -> Option<&'static str> {
        let is_unfinished =
            |set: &ClusterObjectSet| set.status.completed_at.is_none() && Self::of(set) == Self::Install;
        (!records.sets.is_empty() && records.sets.iter().all(|set| is_unfinished(set))).then_some("install")
    }
}

/// What a manifest's annotations say about it as a hook.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    on_install: bool,
    on_upgrade: bool,
    on_uninstall: bool,
    /// It is deleted once its revision has completed.
    pub goes_on_success: bool,
    /// A Job with `ttlSecondsAfterFinished`.
    pub expires: bool,
}

impl Hook {
    /// `None` unless the manifest is marked: revisions from before hooks had a meaning must go on as they were.
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>, expires: bool) -> Option<Self> {
        let lists = |key, values: &[&str]| {
            let mut listed = annotation(key).unwrap_or_default().split(',');
            listed.any(|each| values.iter().any(|value| each.trim().eq_ignore_ascii_case(value)))
        };
        (annotation(keys::HOOK) == Some("true")).then(|| Self {
            on_install: lists(keys::HELM_HOOK, &["pre-install", "post-install"]),
            on_upgrade: lists(keys::HELM_HOOK, &["pre-upgrade", "post-upgrade"]),
            on_uninstall: lists(keys::HELM_HOOK, &["pre-delete"]),
            goes_on_success: lists(DELETE_POLICY, &["hook-succeeded"]),
            expires,
        })
    }

    pub fn runs_on(self, occasion: Occasion) -> bool {
        match occasion {
            Occasion::Install => self.on_install,
            Occasion::Upgrade => self.on_upgrade,
            Occasion::Rollback => false,
            Occasion::Uninstall => self.on_uninstall,
        }
    }
}

/// Whether the set would have been an install, had its group's objects not been running.
pub fn is_recovery(set: &ClusterObjectSet) -> bool {
    keys::annotation(&set.metadata, keys::OCCASION) == Some(RECOVERY)
}

/// The annotation `inherited-hooks`: the `apiVersion`, kind, namespace and name of each.
type Inherited = Vec<[String; 4]>;

/// The hooks in an annotation `inherited-hooks`. They came first, so they count as part of the first phase.
pub fn inherited(note: &str) -> Vec<Entry> {
    let entry = |[api_version, kind, namespace, name]: [String; 4]| {
        let type_ = Arc::new(ObjectType::new(&api_version, &kind));
        Entry {
            id: Identity::new(&type_, namespace, name),
            type_,
            phase: 0,
            keep: Keep::Unset,
            aggregated: false,
        }
    };
    let hooks: Inherited = serde_json::from_str(note).unwrap_or_default();
    hooks.into_iter().map(entry).filter(|entry| check_address(&entry.id, &entry.type_).is_ok()).collect()
}

/// The annotation with as many of `more` hooks as it has room for.
pub fn inheriting<'a>(note: &str, more: impl Iterator<Item = &'a Entry>) -> String {
    let mut hooks: Inherited = serde_json::from_str(note).unwrap_or_default();
    let encode = |hooks: &Inherited| serde_json::json!(hooks).to_string();
    for Entry { id, type_, .. } in more {
        let hook = [type_.api_version(), id.kind.clone(), id.namespace.clone(), id.name.clone()];
        if !hooks.contains(&hook) && encode(&hooks).len() < INHERITED_BYTES {
            hooks.push(hook);
        }
    }
    encode(&hooks)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored sets carry this form, so every later release must read it.
    #[test]
    fn the_note_of_inherited_hooks_is_readable_and_bounded() {
        let stored = r#"[["v1","Secret","shop","password"]]"#;
        let hooks = inherited(stored);
        assert_eq!(hooks[0].id.to_string(), "Secret shop/password");
        assert_eq!(inheriting(stored, hooks.iter()), stored);
        assert!(inherited(&stored.replace("password", "..")).is_empty() && inherited("{").is_empty());

        let many = (0..1_000).flat_map(|number| inherited(&stored.replace("word", &number.to_string())));
        let note = inheriting("", Vec::from_iter(many).iter());
        assert!((INHERITED_BYTES..INHERITED_BYTES + stored.len()).contains(&note.len()));
    }
}
