//! Asks for the plan of a template that awaits approval.

use crate::{
    assess::Approval,
    desired::{Index, Records, is_dormant},
    request::{Action, Origin, PlanRequest, Reply},
    schedule::{Due, Schedule},
    state::Group,
};

/// Asks for a plan if one is due, and forgets the last once no template awaits `approval`.
pub fn keep_plan_current(
    approval: Option<&Approval>,
    Group { planning, cache, settings, .. }: &mut Group,
    records: &Records,
    index: &Index,
    schedule: &mut Schedule,
) {
    let Some((approval, deployment)) = approval.zip(records.deployment.as_deref()) else {
        return drop(planning.take_if(|planning| !planning.attempt.running));
    };
    approval.wake.map(|wake| schedule.reached(wake));
    let planning = planning.get_or_insert_default();
    let due = Due::for_plan(planning, approval.needs_plan);
    schedule.send(&mut planning.attempt, due, || {
        let (history, sets): (Vec<_>, Vec<_>) = records.sets.iter().cloned().partition(|set| is_dormant(set));
        let lives = cache.objects.values().filter_map(|cached| cached.live.as_ref());
        let request = PlanRequest {
            template: Origin::of_template(deployment, records),
            sets: sets.iter().map(|set| set.name().into()).collect(),
            history,
            neighbours: index.excerpt(&records.group, lives.map(|live| (&live.id, live.defines.as_deref()))),
            settings: settings.clone(),
            basis: approval.basis,
        };
        Action::Plan(request.into(), Reply::pending())
    });
}
