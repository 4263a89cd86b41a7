//! Whether a template that needs approval has it.
//!
//! An approval counts only if a plan that was asked for after it, and has only just come, still has its ID.

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::{
    progress::{AWAITING_APPROVAL, PRECONDITIONS_NOT_MET, PROGRESSING},
    v1::{ClusterObjectDeployment, ObservedPhase, Plan},
};

use crate::{
    desired::{Index, Records},
    state::{Basis, Deployment, Group},
};

/// For this long after it has come, a plan may start a revision.
const FRESH: SignedDuration = SignedDuration::from_secs(10);
/// No event tells that a dependency of a mere template has become Ready.
const DEPENDENCY_POLL: SignedDuration = SignedDuration::from_secs(2);

/// Where the approval of a template stands.
pub struct Approval {
    /// What the status is to show.
    pub plan: Option<Plan>,
    /// What a plan would rest on now.
    pub basis: Basis,
    /// The last plan will not do. Otherwise it is only checked from time to time.
    pub needs_plan: bool,
    /// When to look again, although nothing happens.
    pub wake: Option<Timestamp>,
}

/// What follows from an [`Approval`].
pub enum Decision {
    /// The revision may be made, with this content and no other.
    Approved(Vec<ObservedPhase>),
    /// Its plan is about to be known.
    Planning,
    /// No revision is made for now, with this reason and message.
    Held(&'static str, String),
}

impl Approval {
    /// For the revision with this `number`.
    pub fn of(
        deployment: &Deployment,
        number: i64,
        group: &Group,
        records: &Records,
        index: &Index,
        now: Timestamp,
    ) -> (Self, Decision) {
        let unmet =
            index.dependencies.unmet(&records.group, &deployment.object.spec.template.spec.depends_on);
        let basis = Basis::of(deployment, records, &group.cache, unmet.is_some());
        let planning = group.planning.as_deref();
        let last =
            planning.and_then(|it| it.last.as_ref()).filter(|last| last.basis.template == basis.template);
        let fault = planning.and_then(|planning| planning.attempt.message());
        let mut approval =
            Self { plan: None, basis, needs_plan: last.is_none_or(|last| last.basis != basis), wake: None };
        let unplanned = |why: &str| {
            Decision::Held(
                PRECONDITIONS_NOT_MET,
                format!("The template has no plan: {}.", why.trim_end_matches('.')),
            )
        };
        let (outline, at) = match last.map(|last| (&last.outline, last.at)) {
            Some((Ok(outline), at)) => (outline, at),
            Some((Err(obstacle), _)) => return (approval, unplanned(obstacle)),
            None => {
                // A new leader's first try must not cost an approval, as showing no plan would.
                let ClusterObjectDeployment { metadata, status, .. } = &*deployment.object;
                approval.plan =
                    status.plan.clone().filter(|_| status.observed_generation == metadata.generation);
                return (approval, fault.map_or(Decision::Planning, unplanned));
            }
        };
        let plan = approval.plan.insert(outline.plan(deployment, number));
        if deployment.approved() != Some(&*plan.id) {
            let (name, sums) = (&records.group, plan.summary());
            let advice =
                format!("kubectl cod plan {name} shows it, and kubectl cod approve {name} approves it.");
            let message = format!("The plan for revision {name}-{number} awaits approval: {sums}. {advice}");
            return (approval, Decision::Held(AWAITING_APPROVAL, message));
        }
        // The cluster may change for as long as the revision could not start, so the plan is checked only then.
        let decision = match (unmet, fault) {
            _ if records.pause().is_some() => Decision::Held(PROGRESSING, "The plan is approved.".into()),
            (Some(unmet), _) => {
                approval.wake = Some(now + DEPENDENCY_POLL);
                Decision::Held(PROGRESSING, format!("The plan is approved. {}", unmet.message))
            }
            _ if !approval.needs_plan && now < at + FRESH => Decision::Approved(outline.content.clone()),
            (None, fault) => {
                approval.needs_plan = true;
                let unchecked = |why| {
                    Decision::Held(PRECONDITIONS_NOT_MET, format!("Cannot check the approved plan: {why}."))
                };
                fault.map_or(Decision::Planning, unchecked)
            }
        };
        (approval, decision)
    }
}
