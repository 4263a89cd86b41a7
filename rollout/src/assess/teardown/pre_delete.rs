//! The `pre-delete` hooks, which run before an uninstall lets go of anything.

use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, LifecycleState},
};

use crate::{
    assess::{Situation, Steps},
    desired::{Manifest, Occasion, has_started, is_active, is_torn_down},
    state::Revision,
};

/// What an uninstall does about its hooks next.
pub enum PreDeleteHooks {
    /// Nothing, until every revision is being deleted and has read its references.
    Wait,
    /// Run those of the revision with this number.
    Run(i64, Steps),
    /// Note their end on every revision, since each may be the last one left.
    Note,
}

/// Whether the revision was in service when the uninstall began.
pub fn was_in_service(revision: &Revision) -> bool {
    let set = &revision.set;
    set.spec.lifecycle_state == LifecycleState::Active
        && !set.status.observed_phases.is_empty()
        && !is_torn_down(set)
        && has_started(set)
}

/// Whether the set says that the hooks have finished, or are skipped.
pub fn is_noted(revision: &Revision) -> bool {
    keys::annotation(&revision.set.metadata, keys::PRE_DELETE).is_some()
}

pub fn is_pre_delete_hook(manifest: &Manifest) -> bool {
    manifest.hook.is_some_and(|hook| hook.runs_on(Occasion::Uninstall))
}

/// The command that has an uninstall go on without them.
pub fn skip_command(set: &ClusterObjectSet) -> String {
    format!("kubectl annotate cos {} {}=skip", set.name(), keys::PRE_DELETE)
}

/// Why an uninstall cannot tell what its hooks are. With no object left to remove, only a known hook counts.
pub fn why_hooks_are_unknown(situation: &Situation, has_work: bool) -> Option<String> {
    let mut revisions = situation.revisions.values().filter(|revision| was_in_service(revision));
    if !situation.records.is_uninstall() || revisions.clone().any(|each| is_noted(each)) {
        return None;
    }
    revisions.find_map(|revision| {
        let secret = revision.content.unreadable.as_ref()?;
        (has_work || revision.content.manifests().any(is_pre_delete_hook)).then(|| {
            let skip = skip_command(&revision.set);
            format!("{secret} cannot be read, and may hold a pre-delete hook. To skip the hooks: {skip}")
        })
    })
}

impl PreDeleteHooks {
    /// `None` if the teardowns need not wait.
    pub fn of(situation: &Situation) -> Option<Self> {
        let revisions = situation.revisions.values().filter(|revision| was_in_service(revision));
        if !situation.records.is_uninstall() || revisions.clone().all(|each| is_noted(each)) {
            return None;
        }
        if revisions.clone().any(|revision| revision.content.loading) {
            return Some(Self::Wait);
        }
        revisions.clone().find(|revision| revision.content.manifests().any(is_pre_delete_hook))?;
        if revisions.clone().any(|each| is_noted(each)) {
            return Some(Self::Note);
        }
        if revisions.clone().any(|revision| is_active(&revision.set)) {
            return Some(Self::Wait);
        }
        let installed = revisions.max_by_key(|revision| revision.set.status.completed_at.is_some())?;
        match Steps::on(Occasion::Uninstall, installed, situation) {
            Some(steps) => Some(Self::Run(installed.set.spec.revision, steps)),
            // The teardowns wait for a Secret that cannot be read, but not for one that is lost.
            None => installed.content.unreadable.is_none().then_some(Self::Note),
        }
    }
}
