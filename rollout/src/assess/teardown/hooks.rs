//! The hooks of an uninstall. The `pre-delete` ones run before it lets go of anything, and the `post-delete` ones once
//! it has let go of all that they do not need.

use std::collections::HashSet;

use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, LifecycleState},
};

use crate::{
    assess::{Situation, Step, Steps, Target, Teardown, Unknown},
    desired::{Manifest, Occasion, has_started, is_active, is_torn_down},
    state::Revision,
};

/// The note of hooks that have finished.
pub const HOOKS_DONE: &str = "done";

/// What an uninstall does next about the hooks of one occasion.
pub enum DeleteHooks {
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

fn in_service<'a>(situation: &Situation<'a>) -> impl Iterator<Item = &'a Revision> + Clone + use<'a> {
    situation.revisions.values().map(Box::as_ref).filter(|revision| was_in_service(revision))
}

/// The annotation by which a set says that the hooks have finished, or are skipped.
pub fn note_key(occasion: Occasion) -> &'static str {
    if occasion == Occasion::PostDelete { keys::POST_DELETE } else { keys::PRE_DELETE }
}

pub fn is_noted(revision: &Revision, occasion: Occasion) -> bool {
    keys::annotation(&revision.set.metadata, note_key(occasion)).is_some()
}

/// The command that has an uninstall go on without them.
pub fn skip_command(set: &ClusterObjectSet, occasion: Occasion) -> String {
    format!("kubectl annotate cos {} {}=skip", set.name(), note_key(occasion))
}

/// Why an uninstall cannot tell what its hooks are. With no object left to remove, only a known hook counts.
pub fn why_hooks_are_unknown(situation: &Situation, has_work: bool) -> Option<String> {
    let mut revisions = in_service(situation);
    let notes = |key| revisions.clone().filter_map(move |each| keys::annotation(&each.set.metadata, key));
    let occasion = match notes(keys::PRE_DELETE).max_by_key(|note| *note != HOOKS_DONE) {
        _ if !situation.records.is_uninstall() => return None,
        None => Occasion::PreDelete,
        Some(HOOKS_DONE) if notes(keys::POST_DELETE).next().is_none() => Occasion::PostDelete,
        Some(_) => return None,
    };
    let is_hook = |each: &Manifest| each.runs_on(occasion) || each.runs_on(Occasion::PostDelete);
    revisions.find_map(|revision| {
        let secret = revision.content.unreadable.as_ref()?;
        (has_work || revision.content.manifests().any(is_hook)).then(|| {
            let (event, skip) = (occasion.events()[0], skip_command(&revision.set, occasion));
            format!("{secret} cannot be read, and may hold a {event} hook. To skip the hooks: {skip}")
        })
    })
}

impl DeleteHooks {
    /// `None` if the teardowns need not wait.
    pub fn of(occasion: Occasion, situation: &Situation) -> Option<Self> {
        let revisions = in_service(situation);
        if !situation.records.is_uninstall() || revisions.clone().all(|each| is_noted(each, occasion)) {
            return None;
        }
        if revisions.clone().any(|revision| revision.content.loading) {
            return Some(Self::Wait);
        }
        revisions.clone().find(|revision| revision.content.manifests().any(|each| each.runs_on(occasion)))?;
        if revisions.clone().any(|each| is_noted(each, occasion)) {
            return Some(Self::Note);
        }
        if revisions.clone().any(|revision| is_active(&revision.set)) {
            return Some(Self::Wait);
        }
        let installed = revisions.max_by_key(|revision| revision.set.status.completed_at.is_some())?;
        match Steps::on(occasion, installed, situation) {
            Some(steps) => Some(Self::Run(installed.set.spec.revision, steps)),
            // The teardowns wait for a Secret that cannot be read, but not for one that is lost.
            None => installed.content.unreadable.is_none().then_some(Self::Note),
        }
    }
}

/// Takes out of the teardowns the `post-delete` hooks, and the deletions of what those may need: other hooks, the
/// objects that say so, Namespaces and definitions. What is to stay is still let go of at once.
pub fn hold_back_for_post_delete_hooks(teardowns: &mut [Teardown], situation: &Situation) {
    let ids = |wanted: fn(&&Manifest) -> bool| -> HashSet<_> {
        let manifests = in_service(situation).flat_map(|revision| revision.content.manifests());
        manifests.filter(wanted).map(|manifest| &manifest.id).collect()
    };
    let runs = ids(|manifest| manifest.runs_on(Occasion::PostDelete) && manifest.id.runs_once());
    let declared_for_hooks = ids(|manifest| manifest.is_for_hooks);
    // Custom resources that are given up go with their definition, and need their operator for that.
    let deletes_data = in_service(situation).any(|revision| situation.records.deletes_data(&revision.set));
    let is_held = |Target { entry, step, .. }: &Target| {
        let is_needed = entry.id.is_namespace()
            || (entry.id.is_definition() && !deletes_data)
            || declared_for_hooks.contains(&entry.id)
            || situation.cache.live(&entry.id).is_some_and(|live| live.is_lasting_hook);
        let may_go = matches!(step, Step::Delete(_) | Step::Observe(Unknown::Contents { .. }));
        runs.contains(&entry.id) || (is_needed && may_go)
    };
    teardowns.iter_mut().for_each(|teardown| teardown.targets.retain(|target| !is_held(target)));
}
