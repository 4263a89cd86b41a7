//! Where one revision stands.

use std::{rc::Rc, sync::Arc};

use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    assess::{
        Order, RevisionTask, Rollout, Situation, Soak, Step, Steps, Task, Teardown, Unknown,
        UnsettledOccasion, Work, check_access, delete_stuck_pods, take_turns,
    },
    desired::{Occasion, Unmet, has_started, is_torn_down},
    rights::{AccessCheck, Need},
    state::Revision,
};

/// A revision's stage. An active one passes through the first five, in this order.
pub enum Stage {
    /// Its manifests cannot be applied, or are still being read.
    Invalid,
    /// Its account is not known to have the rights that it needs.
    LacksRights(AccessCheck),
    Waiting(Wait),
    RollingOut(Rollout),
    Soaking(Rollout, Soak),
    TearingDown(Teardown),
    /// It is torn down, and owns nothing.
    Done,
}

/// What a revision waits for before it looks at its objects.
pub enum Wait {
    /// The groups that it depends on. If all are Ready, that has yet to be noted.
    Dependencies(Option<Unmet>),
    /// To know whether it is an install.
    Occasion(UnsettledOccasion),
    /// The uninstall of these groups, which depend on its own.
    Dependents(Vec<String>),
    /// The uninstall's hooks of this occasion and this set, which are at this stage.
    DeleteHooks(Occasion, Arc<ClusterObjectSet>, Rc<Stage>),
    /// Something brief, for which its status stays as it is.
    Briefly,
}

impl Stage {
    /// The stage of an active revision. Adds what is to be done now to `work`.
    pub fn of_active(revision: &Revision, situation: &Situation, work: &mut Work) -> Self {
        let (Revision { set, content, rights, .. }, records) = (revision, situation.records);
        let has_completed = set.status.completed_at.is_some();
        // A revision that has completed needs the rights to write only for a repair, which then says so.
        let access = rights.check(situation.now, |need, right| !has_completed || need.is_for_reading(right));
        if access != AccessCheck::Granted && content.invalid.is_none() {
            return Self::LacksRights(access);
        }
        let Some(steps) = Steps::of(revision, situation) else { return Self::Invalid };
        let is_in_charge = records.pause().is_none() && records.successor(set).is_none();
        if !has_started(set) {
            let unmet = situation.index.dependencies.unmet(&records.group, &set.spec.depends_on);
            work.revision.extend((unmet.is_none() && is_in_charge).then_some(RevisionTask::NoteStart));
            return Self::Waiting(Wait::Dependencies(unmet));
        }
        if let Some(unsettled) = UnsettledOccasion::of(revision, steps.may_write, situation, work) {
            return Self::Waiting(Wait::Occasion(unsettled));
        }
        let rollout = Rollout::of(steps, revision, situation, work);
        let soak = Soak::of(&rollout, revision, situation, work);
        if is_in_charge && !has_completed {
            delete_stuck_pods(revision, situation, work);
        }
        match soak {
            Some(soak) => Self::Soaking(rollout, soak),
            None => Self::RollingOut(rollout),
        }
    }

    /// The stage of the `pre-delete` or `post-delete` hooks of a revision that is leaving.
    pub fn of_delete_hooks(
        steps: Steps,
        occasion: Occasion,
        revision: &Revision,
        situation: &Situation,
        work: &mut Work,
    ) -> Self {
        let is_for_hook = |need: &Need, _: &_| {
            revision.content.manifest(&need.object).is_some_and(|it| it.runs_on(occasion))
        };
        match revision.rights.check(situation.now, is_for_hook) {
            AccessCheck::Granted => Self::RollingOut(Rollout::of(steps, revision, situation, work)),
            access => Self::LacksRights(access),
        }
    }

    /// The stage of a revision that is letting go of its objects.
    pub fn of_teardown(
        mut teardown: Teardown,
        order: &Order,
        revision: &Revision,
        situation: &Situation,
        work: &mut Work,
    ) -> Self {
        let owns_nothing = teardown.targets.is_empty() && teardown.missing_fact.is_none();
        match check_access(&teardown, revision, situation.now) {
            _ if is_torn_down(&revision.set) && owns_nothing => Self::Done,
            AccessCheck::Granted => {
                teardown.phases = take_turns(&teardown, order, revision, situation, work);
                Self::TearingDown(teardown)
            }
            access => {
                // The search takes none of the account's rights, and tells which it will need.
                let unsurveyed =
                    teardown.targets.iter().filter(|it| matches!(it.step, Step::Observe(Unknown::Volumes)));
                unsurveyed.for_each(|it| work.add(&it.entry.id, &it.entry.type_, Task::FindVolumes));
                Self::LacksRights(access)
            }
        }
    }

    /// Whether it is held up by rights that its account lacks.
    pub fn is_denied(&self) -> bool {
        match self {
            Self::LacksRights(access) => matches!(access, AccessCheck::Denied(_)),
            Self::Waiting(Wait::DeleteHooks(.., hooks)) => hooks.is_denied(),
            _ => false,
        }
    }
}
