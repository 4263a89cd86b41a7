//! `minReadySeconds`: holds a revision's completion back until it has stayed ready.

use jiff::{SignedDuration, Timestamp};

use crate::{
    assess::{RevisionTask, Rollout, Situation, Task, Work},
    base::ObjectId,
    desired::Manifest,
    observed::Crash,
    state::{Inspection, Revision},
};

/// The least time between two looks at a workload's pods, apart from the last one.
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(2);

/// About how many looks a long soak takes.
const LOOKS: i32 = 20;

/// A soak that is not over. A new leader starts it afresh.
pub struct Soak {
    pub seconds: i32,
    /// The first workload that prolongs it.
    pub setback: Option<(ObjectId, Setback)>,
}

/// What is wrong with a workload that is ready.
pub enum Setback {
    /// Its pods cannot be read, for this reason.
    Unreadable(String),
    Crashed(Crash),
}

impl Soak {
    /// `None` unless the revision is ready, and has not been so for long enough.
    pub fn of(
        rollout: &Rollout,
        revision: &Revision,
        situation @ Situation { cache, now, .. }: &Situation,
        work: &mut Work,
    ) -> Option<Self> {
        let Revision { set, content, inspections, .. } = revision;
        let seconds =
            set.spec.min_ready_seconds.filter(|seconds| *seconds > 0 && set.status.completed_at.is_none())?;
        let mut disturbed_at = revision.deadline.disturbed_at;
        if !rollout.is_ready() {
            // An object that only waits for what its probes say does not end the soak.
            let unjudged = work.objects.iter().filter(|(.., task)| matches!(task, Task::Probe)).count();
            let unfinished: usize =
                rollout.phases.iter().map(|phase| phase.unfinished + phase.unhealthy).sum();
            let ready_since = revision.ready_since.filter(|_| unfinished == unjudged);
            work.revision.push(RevisionTask::Soak { ready_since, disturbed_at });
            return None;
        }
        let (period, since) =
            (SignedDuration::from_secs(seconds.into()), revision.ready_since.unwrap_or(*now));
        let (mut is_over, mut setback, unseen) = (work.has_come(since + period), None, Inspection::default());
        let workloads = content
            .manifests()
            .filter(|each| each.id.is_workload() && each.hook.is_none() && each.is_awaited);
        for Manifest { id, type_, .. } in
            workloads.filter(|each| cache.live(&each.id).and(cache.resource(&each.type_)).is_some())
        {
            let Inspection { findings, taken_at, fault, calm_since, crashed_at, .. } =
                inspections.get(id).unwrap_or(&unseen);
            disturbed_at = disturbed_at.max(*crashed_at).max(taken_at.filter(|_| fault.is_some()));
            // A restart can pass with no trace on the workload, so only a look at the very end will do.
            let end = calm_since.map(|calm| calm.max(since) + period).filter(|_| fault.is_none());
            let is_calm = end.is_some() && *taken_at >= end;
            let poll = taken_at.map_or(*now, |taken_at| taken_at + SHORTEST_INTERVAL.max(period / LOOKS));
            work.add(id, type_, Task::Inspect((!is_calm).then(|| poll.min(end.unwrap_or(Timestamp::MAX)))));
            let mut crash = findings.last_crash.clone();
            for why in crash.iter_mut().flat_map(|crash| &mut crash.why) {
                situation.withhold_values(id, why);
                situation.withhold_secrets(why);
            }
            let trouble = fault.clone().map(Setback::Unreadable).or(crash.map(Setback::Crashed));
            setback = setback.or(trouble.filter(|_| !is_calm).map(|trouble| (id.clone(), trouble)));
            is_over &= is_calm;
        }
        work.revision.push(RevisionTask::Soak { ready_since: Some(since), disturbed_at });
        (!is_over).then_some(Self { seconds, setback })
    }
}
