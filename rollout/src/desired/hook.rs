//! Helm's hooks: objects that are applied on some occasions only, one after the other.

use objectset_openapi::{keys, v1::ClusterObjectSet};

use crate::desired::{Records, is_rollback};

/// The note of an install that has found its group's objects running.
pub const RECOVERY: &str = "upgrade";
/// The note of a revision by which a user returns to earlier content.
pub const UNDO: &str = "rollback";

/// What a revision's hooks run for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Install,
    Upgrade,
    /// The controller's, or a user's undo.
    Rollback,
    /// An uninstall, before it removes anything.
    PreDelete,
    /// An uninstall, once it has removed all that these hooks do not need.
    PostDelete,
}

impl Occasion {
    /// The occasion of a set's rollout. Without a note, only revision 1 is an install.
    pub fn of(set: &ClusterObjectSet) -> Self {
        match keys::annotation(&set.metadata, keys::OCCASION) {
            _ if is_rollback(set) => Self::Rollback,
            Some(UNDO) => Self::Rollback,
            Some("install") => Self::Install,
            None if set.spec.revision == 1 => Self::Install,
            _ => Self::Upgrade,
        }
    }

    pub fn is_uninstall(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }

    /// The events in `helm.sh/hook` that run on it.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::Install => &["pre-install", "post-install"],
            Self::Upgrade => &["pre-upgrade", "post-upgrade"],
            Self::Rollback => &["pre-rollback", "post-rollback"],
            Self::PreDelete => &["pre-delete"],
            Self::PostDelete => &["post-delete"],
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
    /// Whether it runs on each [`Occasion`], in their order.
    occasions: [bool; 5],
    /// It is deleted once its revision has completed.
    pub goes_on_success: bool,
    /// It is deleted once it has failed.
    pub goes_on_failure: bool,
}

impl Hook {
    /// `None` unless the manifest is marked: revisions from before hooks had a meaning must go on as they were.
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let lists = |key, values: &[&str]| {
            let mut listed = annotation(key).unwrap_or_default().split(',');
            listed.any(|each| values.iter().any(|value| each.trim().eq_ignore_ascii_case(value)))
        };
        use Occasion::{Install, PostDelete, PreDelete, Rollback, Upgrade};
        (annotation(keys::HOOK) == Some("true")).then(|| Self {
            occasions: [Install, Upgrade, Rollback, PreDelete, PostDelete]
                .map(|occasion| lists(keys::HELM_HOOK, occasion.events())),
            goes_on_success: lists(keys::HELM_HOOK_DELETE_POLICY, &["hook-succeeded"]),
            goes_on_failure: lists(keys::HELM_HOOK_DELETE_POLICY, &["hook-failed"]),
        })
    }

    pub fn runs_on(self, occasion: Occasion) -> bool {
        self.occasions[occasion as usize]
    }
}

/// Whether the set would have been an install, had its group's objects not been running.
pub fn is_recovery(set: &ClusterObjectSet) -> bool {
    keys::annotation(&set.metadata, keys::OCCASION) == Some(RECOVERY)
}
