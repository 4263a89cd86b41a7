//! Finds the next step of each object of an active revision, before any is taken.

use std::{cell::LazyCell, collections::HashSet, sync::Arc};

use crate::{
    assess::{
        Cause, Declared, Displacement, Situation, Step,
        next_step::{drift, predecessor, present},
    },
    base::ObjectId,
    desired::{Keep, Manifest, Occasion, is_active, is_rollback},
    state::Revision,
    write::{ApplyOptions, OnDrift},
};

/// The next step of each object of an active revision, in the shape of its phases.
pub struct Steps {
    pub phases: Vec<Vec<ObjectStep>>,
    pub may_write: bool,
    /// The revision has been ready, so its writes are repairs.
    pub completed: bool,
}

/// One object's next step, and how far the revision has come with it.
pub struct ObjectStep {
    pub step: Step,
    /// The revision has applied the object.
    pub started: bool,
    /// Its annotation says that it is replacing the object, and the new one is not there yet.
    pub replacing: bool,
    /// For a write, what it depends on.
    pub options: Option<Arc<ApplyOptions>>,
    /// The dropped object that must go first.
    pub displacement: Option<Box<Displacement>>,
}

impl ObjectStep {
    /// Whether the object waits for no first write by this revision.
    pub fn is_in_hand(&self) -> bool {
        self.started || self.step.is_synced() || matches!(self.step, Step::Leave(_))
    }
}

impl Steps {
    /// `None` if the revision's manifests cannot be applied.
    pub fn of(revision: &Revision, situation: &Situation) -> Option<Self> {
        Self::on(Occasion::of(&revision.set), revision, situation)
    }

    /// The steps on one occasion. On an uninstall, only its hooks have any.
    pub fn on(occasion: Occasion, revision: &Revision, situation: &Situation) -> Option<Self> {
        let (Revision { set, content, .. }, records) = (revision, situation.records);
        if !content.is_resolved() || content.invalid.is_some() {
            return None;
        }
        let uninstalls = occasion.is_uninstall();
        let is_in_charge = !set.status.observed_phases.is_empty()
            && revision.can_own_objects()
            && records.pause().is_none()
            && !records.is_replaced(set)
            && !records.has_lost_deployment(set);
        let may_write = uninstalls || is_in_charge;
        let dropped = LazyCell::new(|| predecessor::dropped(revision, situation));
        let phases = set.phases().iter().zip(&content.phases).map(|(phase, manifests)| {
            let objects = phase.objects.iter().zip(manifests.iter().flatten()).enumerate();
            let objects = objects.map(|(position, (object, manifest))| {
                let protection = object.collision_protection.or(phase.collision_protection);
                let protection = protection.unwrap_or(set.spec.collision_protection);
                let declared = Declared { manifest, protection, may_write, occasion };
                let step = present::step(declared, revision, situation);
                let live = situation.cache.live(&manifest.id);
                let migrates = live.is_some_and(|live| live.migrated.is_some()) && step.cause().is_some();
                let options_for = |cause| {
                    let options = options(manifest, &step, cause, revision, situation);
                    // A predecessor may also have come while an object that the revision had made was away.
                    let is_new = cause == Cause::NewRevision || matches!(step, Step::Create(_));
                    let dropped = if is_new { Arc::clone(&dropped) } else { Arc::default() };
                    Arc::new(ApplyOptions { dropped, position, ..options })
                };
                ObjectStep {
                    started: revision.has_applied(&manifest.id, situation.cache) || migrates,
                    // A write that has not taken leaves its mark on the old object.
                    replacing: revision.is_replacing(&manifest.id)
                        && (matches!(step, Step::Replace(_))
                            || !live.is_some_and(|live| revision.has_marked(live))),
                    options: step.cause().map(options_for),
                    displacement: predecessor::displacement(
                        manifest,
                        &step,
                        || Arc::clone(&dropped),
                        revision,
                        situation,
                    ),
                    step,
                }
            });
            objects.collect()
        });
        let completed = set.status.completed_at.is_some() && !uninstalls;
        Some(Self { phases: phases.collect(), may_write, completed })
    }
}

fn options(
    manifest: &Manifest,
    step: &Step,
    cause: Cause,
    revision: &Revision,
    situation: &Situation,
) -> ApplyOptions {
    let (id, live) = (&manifest.id, situation.cache.live(&manifest.id));
    let last_applier = match cause {
        Cause::Drift | Cause::Restart => Some(revision),
        _ => live
            .filter(|live| live.group.as_deref() == Some(&*situation.records.group))
            .and_then(|live| situation.revisions.get(&live.revision?).map(Box::as_ref)),
    };
    let number = revision.set.spec.revision;
    let adopted_by = live.and_then(|live| match step {
        // No revision comes before the first, so no undo could lack what that adopts.
        Step::Adopt(Cause::NewRevision) if !live.is_anchored => (number > 1).then_some(number),
        _ => live.adopted_by.filter(|_| live.group.as_deref() == Some(&*situation.records.group)),
    });
    let accepts_loss =
        manifest.allows_loss || live.is_some_and(|live| situation.records.discards(&live.version.uid));
    let checks_stored_objects =
        id.is_definition() && live.is_some() && !accepts_loss && !is_rollback(&revision.set);
    let mut older = situation.revisions.range(..number).map(|(_, older)| older);
    let installed = older.rfind(|older| is_active(&older.set) && older.set.status.completed_at.is_some());
    let on_drift =
        if situation.records.reports_drift(&revision.set) { OnDrift::Report } else { OnDrift::Repair };
    ApplyOptions {
        on_drift: drift::is_repair(step, live, revision, situation).then_some(on_drift),
        installed: installed.and_then(|older| older.content.manifest(id)).cloned(),
        adopted_by,
        checks_stored_objects: checks_stored_objects.then(|| declared_in(manifest, situation)),
        reruns: cause == Cause::Rerun,
        spares_stored_objects: id.is_definition() && is_rollback(&revision.set),
        lasting_keep: live
            .map(|live| live.keep)
            .filter(|keep| is_rollback(&revision.set) && *keep >= Keep::InUse && *keep > manifest.keep),
        accepts_loss,
        previous: last_applier.and_then(|each| each.content.manifest(id)).cloned(),
        adopts: cause == Cause::NewRevision
            && live.is_some_and(|live| live.revision.is_none() && !live.is_written_by_us),
        written_in_place: live.is_some_and(|live| live.written_in_place),
        autoscaled: revision.content.autoscaled.contains(id),
        withholds_ttl: manifest.expires && !revision.has_noted_run(id),
        is_headless: live.is_some_and(|live| live.is_headless),
        ..ApplyOptions::default()
    }
}

/// The objects of a definition's kind that the group's revisions declare.
fn declared_in(definition: &Manifest, situation: &Situation) -> HashSet<ObjectId> {
    let entries = situation.revisions.values().flat_map(|each| each.content.inventory.iter());
    let is_inside =
        |id: &&ObjectId| definition.as_container().is_some_and(|it| id.containers().contains(&it));
    entries.map(|entry| &entry.id).filter(is_inside).cloned().collect()
}
