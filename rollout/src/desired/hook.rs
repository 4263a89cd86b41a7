//! Helm's hooks: objects that are applied on some occasions only, one after the other.

use objectset_openapi::{keys, v1::ClusterObjectSet};

use crate::desired::{Records, is_rollback};

const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// The note of an install that has found its group's objects running.
pub const RECOVERY: &str = "upgrade";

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
