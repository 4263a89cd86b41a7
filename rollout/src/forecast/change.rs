//! What would become of one object.

use serde_json::Value;

use crate::{
    assess::{Displacement, ObjectStep, Obstacle, Release, Step, Unknown},
    base::{ObjectId, Reason},
    desired::{Manifest, is_rollback},
    forecast::{TrialResult, Trials},
    observed::Live,
    state::{Group, Revision},
    write::{ClaimChange, Impact, content},
};

/// What would be done with an object, or why nothing could.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// It does not exist yet.
    Create,
    /// It changes in place.
    Update,
    /// It is deleted and created anew.
    Replace,
    /// It exists, and becomes the group's.
    Adopt,
    /// It is deleted.
    Delete,
    /// It stays in the cluster, and is no longer the group's.
    Release,
    /// It is a claim that stays as it is, although its template says otherwise.
    Skip,
    /// It is somebody else's.
    Collide,
    /// The cluster would refuse the write, or it cannot be made.
    Rejected,
}

impl Verb {
    /// The verb as users read it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the rollout would stop here.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Collide | Self::Rejected)
    }
}

/// One object of a forecast.
pub struct Change {
    /// The object.
    pub id: ObjectId,
    /// What would be done with it.
    pub verb: Verb,
    /// Why, or what could not be checked.
    pub note: Option<String>,
    /// Its content before and after, where that is known. A Secret's has its values.
    pub contents: Option<[Value; 2]>,
    /// Its pods would be replaced.
    pub restarts: bool,
    /// It would be deleted, and may be data.
    pub loses_data: bool,
}

impl Change {
    fn new(id: ObjectId, verb: Verb, note: impl Into<Option<String>>) -> Self {
        Self { id, verb, note: note.into(), contents: None, restarts: false, loses_data: false }
    }

    /// The change of an object that `revision` declares, unless there is none.
    pub(crate) fn of_declared(
        manifest: &Manifest,
        ObjectStep { step, displacement, .. }: ObjectStep,
        revision: &Revision,
        group: &Group,
        judge: &Trials,
    ) -> Option<Self> {
        let (id, live) = (manifest.id.clone(), group.cache.live(&manifest.id));
        let refusal = live.and_then(|live| revision.requests.refusal(live));
        let last_applied =
            || group.revisions.get(&live?.revision?)?.content.manifest(&manifest.id)?.json.decode().ok();
        let manifests = || Some([last_applied()?, manifest.json.decode().ok()?].map(content));
        if let Some(Displacement { predecessor, step: its_step, .. }) =
            displacement.as_deref().filter(|_| step.cause().is_some())
        {
            let verb = if live.is_some() { Verb::Update } else { Verb::Create };
            return Some(match its_step {
                Step::Wait(obstacle) => {
                    Self::new(id, Verb::Rejected, obstacle.problem()?.messages.join(", "))
                }
                _ => Self {
                    contents: manifests(),
                    ..Self::new(id, verb, format!("once {} is gone", predecessor.id))
                },
            });
        }
        let verb = match step {
            Step::Observe(Unknown::Kind) if live.is_some() => Verb::Update,
            Step::Create(_) | Step::Observe(Unknown::Kind) => Verb::Create,
            Step::Update(_) => Verb::Update,
            Step::Adopt(_) => Verb::Adopt,
            Step::TakeControl => return Some(Self::new(id, Verb::Adopt, "it is a hook".to_owned())),
            Step::Replace(_) => {
                let (refusal, contents) = (refusal?, manifests());
                let keeps_pods =
                    refusal.impact == Impact::KeepsDependents && !contents.as_ref().is_some_and(rolls);
                let restarts = id.is_workload() && manifest.hook.is_none() && !keeps_pods;
                let change = Self::new(id, Verb::Replace, refusal.reason.clone());
                return Some(Self { contents, restarts, ..change });
            }
            Step::Wait(Obstacle::Probes(_) | Obstacle::Health(_)) => {
                let failure = live?.failure.as_ref()?;
                let note = format!("it has failed ({failure}); kubectl cod retry runs it anew");
                return Some(Self::new(id, Verb::Rejected, note));
            }
            Step::Wait(obstacle) => {
                let problem = obstacle.problem()?;
                let verb = match problem.reason {
                    Reason::ObjectCollision => Verb::Collide,
                    Reason::ObjectsNotReady if refusal.is_some() => Verb::Replace,
                    Reason::ObjectsNotReady if live?.terminating.is_some() => Verb::Create,
                    _ => Verb::Rejected,
                };
                return Some(Self::new(id, verb, problem.messages.join(", ")));
            }
            _ => return None,
        };
        let (contents, note) = match judge.judge(manifest) {
            TrialResult::Rejected(why) => return Some(Self::new(id, Verb::Rejected, why)),
            TrialResult::Accepted(objects) => (objects.map(|objects| objects.map(content)), None),
            TrialResult::Unchecked(why) => (None, Some(format!("not checked: {why}"))),
        };
        let contents = contents.or_else(manifests).filter(|_| verb != Verb::Create);
        let is_same = contents.as_ref().is_some_and(|[before, after]| before == after);
        let restarts = id.is_workload() && contents.as_ref().is_some_and(rolls);
        let note = note.or(manifest.hook.map(|_| "it is a hook".into()));
        let catches_up = live.is_some_and(|live| live.is_not_rolled_back) && !is_rollback(&revision.set);
        let note = note.or(catches_up.then(|| "it loses the newer form that a rollback has left".into()));
        let unsticks = restarts && id.is_stateful_set() && live.is_some_and(Live::is_unhealthy);
        let note =
            note.or(unsticks.then(|| "its pods that are not ready are deleted, so that it can go on".into()));
        let contents = contents.filter(|_| !is_same);
        let is_change = verb != Verb::Update || !is_same || catches_up;
        is_change.then(|| Self { contents, restarts, ..Self::new(id, verb, note) })
    }

    /// The deletion of an object that holds up the one with this ID.
    pub(crate) fn of_predecessor(
        displacement: &Displacement,
        successor: &ObjectId,
        live: &Live,
    ) -> Option<Self> {
        let Step::Delete(deletion) = &displacement.step else { return None };
        let note = format!("it goes first, since it is in the way of {successor}: {}", displacement.reason);
        Some(Self {
            loses_data: live.may_be_data(deletion.is_given_up),
            ..Self::new(live.id.clone(), Verb::Delete, note)
        })
    }

    /// The change of a StatefulSet's claim.
    pub(crate) fn of_claim(change: &ClaimChange) -> Self {
        let verb = if change.sizes.is_some() { Verb::Update } else { Verb::Skip };
        Self::new(change.id.clone(), verb, change.describe())
    }

    /// The change of an object that an older revision lets go of, unless there is none.
    pub(crate) fn of_dropped(live: &Live, step: Step) -> Option<Self> {
        let id = live.id.clone();
        let (verb, note) = match step {
            Step::Delete(deletion) => {
                let change = Self::new(id, Verb::Delete, deletion.reason().to_owned());
                return Some(Self { loses_data: live.may_be_data(deletion.is_given_up), ..change });
            }
            Step::Release(Release::Claim { reason, is_discarded: true, .. }) => {
                let note = format!("{reason}, and its data was given up");
                return Some(Self { loses_data: true, ..Self::new(id, Verb::Delete, note) });
            }
            Step::Release(Release::Spared { reason, .. } | Release::Claim { reason, .. }) => {
                (Verb::Release, reason)
            }
            Step::HandOver(hand_over) => (
                Verb::Release,
                format!("{} declares it{}", hand_over.next_owner.group, hand_over.declared_by.proviso),
            ),
            Step::Wait(obstacle @ (Obstacle::Fact(_) | Obstacle::Declarations(_))) => {
                (Verb::Release, format!("unless this passes: {}", obstacle.problem()?.messages.join(", ")))
            }
            _ => return None,
        };
        Some(Self::new(id, verb, note))
    }
}

/// Whether a workload's controller replaces its pods after this change.
fn rolls([before, after]: &[Value; 2]) -> bool {
    let (before, after, kind) = (&before["spec"], &after["spec"], &after["kind"]);
    before["template"] != after["template"]
        && after["updateStrategy"]["type"] != "OnDelete"
        && kind != "ReplicaSet"
}
