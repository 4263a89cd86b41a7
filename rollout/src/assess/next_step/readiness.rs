//! The step for an object that needs no write. Probes order the phases, and health completes the revision.

use jiff::{SignedDuration, Timestamp};

use crate::{
    assess::{Obstacle, Problem, Settled, Situation, Step, Unhealthy, Unknown},
    desired::Manifest,
    observed::{CachedObject, Health, Hint, Live},
    state::Revision,
};

/// How long an operator gets for its first report on an object that we have written.
pub const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn step(
    manifest: &Manifest,
    cached: &CachedObject,
    revision: &Revision,
    situation: &Situation,
) -> Step {
    let Some(live) = cached.live.as_ref().filter(|_| manifest.is_awaited) else {
        return Step::Leave(Settled::Ready);
    };
    let verdict = match cached.verdict(revision.probes.key, &manifest.type_) {
        _ if !revision.probes.may_select(&manifest.id) => None,
        None => return Step::Observe(Unknown::Object),
        verdict => verdict,
    };
    let predates_upgrade = || predates_upgrade(live, revision, situation);
    let unhealthy = |messages: &[String]| Unhealthy {
        predates_upgrade: predates_upgrade(),
        ..Unhealthy::saying(messages)
    };
    let unhealthy = match (verdict.map(|verdict| &verdict.failures), revision.health_of(live, verdict)) {
        (_, Some(Health::Exempt(why))) => return Step::Leave(Settled::Exempt(why.clone())),
        (Some(Err(_)), _) => return Step::Observe(Unknown::Probes),
        (Some(Ok(failures)), _) if !failures.is_empty() => match predates_upgrade() {
            true => Some(unhealthy(failures)),
            false => return Step::Wait(Obstacle::Probes(failures.clone())),
        },
        (_, Some(Health::Unhealthy(why) | Health::Stalled(why))) => {
            Some(unhealthy(std::slice::from_ref(why)))
        }
        (_, Some(Health::Unreported)) => first_report(manifest, cached, revision, situation),
        (_, Some(Health::Unconsumed(class))) => first_consumer(live, class, revision, situation),
        (_, None) => None,
    };
    unhealthy.map_or(Step::Leave(Settled::Ready), |unhealthy| Step::Wait(Obstacle::Health(unhealthy.into())))
}

/// Whether the object is as a completed revision has left it, and has not been well since this one began. The fix
/// may then be in a later phase.
fn predates_upgrade(live: &Live, revision: &Revision, situation: &Situation) -> bool {
    let mut older = situation.revisions.range(..revision.set.spec.revision).map(|(_, older)| older);
    older.any(|older| older.has_marked(live) && older.set.status.completed_at.is_some())
        && !live.id.is_job()
        && !revision.were_well.contains(&live.id)
        && revision.diagnostic(&live.id, Problem::PROBE_FAILED).is_none()
}

fn first_report(
    manifest: &Manifest,
    cached: &CachedObject,
    revision: &Revision,
    situation: &Situation,
) -> Option<Unhealthy> {
    let until: Timestamp = cached.applied.as_ref()?.at + FIRST_REPORT;
    let hint = Hint::shows_readiness(situation.cache.resource(&manifest.type_)?);
    let waiting = match situation.cache.hints.get(&hint) {
        _ if situation.now >= until || revision.set.status.completed_at.is_some() => return None,
        Some(Ok(false)) => return None,
        Some(Ok(true)) => Unhealthy::saying(&["its operator has not reported yet".into()]),
        None | Some(Err(_)) => Unhealthy { hint: Some(hint), ..Unhealthy::default() },
    };
    Some(Unhealthy { until: Some(until), ..waiting })
}

fn first_consumer(
    claim: &Live,
    class: &str,
    revision: &Revision,
    situation: &Situation,
) -> Option<Unhealthy> {
    let hint = Hint::BindsLate { class: class.into() };
    Some(match situation.cache.hints.get(&hint) {
        None => Unhealthy { hint: Some(hint), ..Unhealthy::default() },
        Some(Err(why)) => {
            Unhealthy { hint: Some(hint), ..Unhealthy::saying(&[format!("it is not bound: {why}")]) }
        }
        Some(Ok(true)) if !revision.content.mounted.contains(&claim.id) => return None,
        Some(Ok(_)) => Unhealthy::saying(&["it is not bound".into()]),
    })
}
