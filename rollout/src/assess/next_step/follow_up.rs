//! The writes that follow once an object is as declared: a Job's time to live, and a StatefulSet's claims.

use objectset_openapi::progress::CLAIMS_DIFFER;

use crate::{
    assess::{Cause, Declared, Situation, Step, Unknown},
    desired::{Manifest, TTL},
    observed::{CachedObject, Live},
    state::Revision,
};

/// `None` if there is no such write.
pub(super) fn step(
    declared: Declared,
    cached: &CachedObject,
    revision: &Revision,
    situation: &Situation,
) -> Option<Step> {
    let live = cached.live.as_ref().filter(|_| !declared.occasion.is_uninstall())?;
    let alteration = cached.applied.as_ref().and_then(|applied| applied.alteration.as_deref());
    let owes_ttl = declared.manifest.expires && live.complete && !live.expires && revision.has_marked(live);
    if owes_ttl && declared.may_write && !alteration.is_some_and(|fields| fields.contains(TTL)) {
        let is_noted = revision.has_noted_run(&live.id);
        return Some(if is_noted { Step::Update(Cause::Restart) } else { Step::Observe(Unknown::Reply) });
    }
    must_grow_claims(declared, live, revision, situation).then_some(Step::GrowClaims)
}

/// Each rollout sees to the claims once. Those that could not follow are tried again when the StatefulSet changes.
fn must_grow_claims(declared: Declared, live: &Live, revision: &Revision, situation: &Situation) -> bool {
    let has_completed = revision.set.status.completed_at.is_some();
    let is_due = || match revision.claims.get(&live.id) {
        Some(grown) => !grown.remarks.is_empty() && grown.order != Some(live.version.order()),
        None => !has_completed || revision.diagnostic(&live.id, CLAIMS_DIFFER).is_some(),
    };
    declared.manifest.has_claim_templates
        && (declared.may_write || !has_completed)
        && situation.records.successor(&revision.set).is_none()
        && is_due()
}

/// Whether the object is a Job with a time to live that has completed, just as it is declared, for the last revision
/// that has run it.
pub fn has_run_before(manifest: &Manifest, revision: &Revision, situation: &Situation) -> bool {
    let mut older = situation.revisions.range(..revision.set.spec.revision).map(|(_, older)| older);
    let is_same = |older: &Revision| revision.content.declares_same(&older.content, &manifest.id);
    manifest.expires && older.rfind(|older| older.has_run(&manifest.id)).is_some_and(|older| is_same(older))
}
