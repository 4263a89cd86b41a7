//! A revision's looks at the pods of its workloads: when one is due, and what the last has found.
//!
//! No watch reports pods, so these are polls. Only what is unhealthy or soaking gets any.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;

use crate::{
    Account, Action, Findings, Live, ObjectAction, ObjectId, Outcome, Reply, Request, Resource, Version,
    decide::{
        deletion::{self, Facts, NO_VOLUMES, Verdict},
        plan::Plan,
    },
    desired::index::Index,
    observed::causes::RootCause,
};

const CONCURRENT_LOOKS: usize = 8;
/// Most workloads are ready before this has passed, and so are never looked into.
const FIRST_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// For this long after a change, the looks at a workload need no turn from the budget for retries.
const FRESH: SignedDuration = SignedDuration::from_secs(10);
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

/// The looks of one revision, by workload.
pub struct Inspections {
    revision: Arc<ObjectReference>,
    account: Account,
    looks: HashMap<ObjectId, Look>,
    running: usize,
}

/// What is known of one workload's pods.
#[derive(Default)]
pub struct Look {
    pub findings: Findings,
    /// When the last look that has ended was asked for.
    pub taken_at: Option<Timestamp>,
    /// Why that one has failed, if it has.
    pub fault: Option<String>,
    /// Since when no container is known to have ended.
    pub calm_since: Option<Timestamp>,
    /// When a container was last seen to have ended since the look before.
    pub crashed_at: Option<Timestamp>,
    /// When the workload was first seen to have failed.
    pub failed_at: Option<Timestamp>,
    /// When the workload or its root cause last changed.
    news_at: Timestamp,
    version: Version,
    /// When the request that is in flight was asked for.
    asked_at: Option<Timestamp>,
    is_wanted: bool,
}

impl Look {
    /// The root cause. A container that has crashed during a soak stays the suspect, although it has run since.
    pub fn cause(&self) -> Option<RootCause> {
        let relapse = self.findings.last_crash.as_ref().filter(|_| self.crashed_at.is_some());
        self.findings.cause.clone().or(relapse.map(|exit| RootCause::crash_loop(exit)))
    }

    /// When to look again for a root cause. The longer nothing changes, the rarer the looks become, and
    /// sooner so once a cause is known.
    pub fn next_poll(&self) -> Timestamp {
        let Some(taken_at) = self.taken_at else { return self.news_at + FIRST_DELAY };
        let interval =
            taken_at.duration_since(self.news_at) / if self.findings.cause.is_some() { 20 } else { 200 };
        taken_at + interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    fn see(&mut self, findings: Findings, now: Timestamp) {
        let has_risen = |(pod, count): (&String, &i64)| self.findings.restarts.get(pod) < Some(count);
        if findings.is_crashed || findings.restarts.iter().any(has_risen) || self.calm_since.is_none() {
            self.crashed_at = self.calm_since.map(|_| now);
            self.calm_since = Some(now);
        }
        if findings.cause != self.findings.cause {
            self.news_at = now;
        }
        self.findings = findings;
    }
}

impl Inspections {
    pub fn new(revision: Arc<ObjectReference>, account: Account) -> Self {
        Self { revision, account, looks: HashMap::new(), running: 0 }
    }

    /// What is known of a workload's pods. It is forgotten unless each plan asks for it.
    pub fn of(&mut self, live: &Live, now: Timestamp) -> &mut Look {
        let look = self.looks.entry(live.id.clone()).or_default();
        if look.version != live.version {
            look.version = live.version.clone();
            // A workload that keeps changing must not put its first look off.
            if look.taken_at.is_some() || look.news_at == Timestamp::default() {
                look.news_at = now;
            }
        }
        look.is_wanted = true;
        look
    }

    /// Takes a look when it is `due`, and there is room.
    pub fn look(&mut self, id: &ObjectId, resource: &Arc<Resource>, due: Timestamp, plan: &mut Plan) {
        let is_routine =
            |look: &Look| look.taken_at > Some(look.news_at + FRESH) && look.taken_at >= look.failed_at;
        let is_routine = self.looks.get(id).is_some_and(is_routine);
        let has_room = self.running < CONCURRENT_LOOKS && self.is_idle(id);
        if has_room && plan.may_send(due, is_routine) {
            self.send(id, id.clone(), resource.clone(), Request::Inspect, plan);
        }
    }

    fn is_idle(&self, id: &ObjectId) -> bool {
        self.looks.get(id).is_some_and(|look| look.asked_at.is_none())
    }

    fn send(
        &mut self,
        workload: &ObjectId,
        id: ObjectId,
        resource: Arc<Resource>,
        request: Request,
        plan: &mut Plan,
    ) {
        self.looks.entry(workload.clone()).or_default().asked_at = Some(plan.now);
        self.running += 1;
        let action = ObjectAction::new(self.revision.clone(), id, resource, request, self.account.clone());
        plan.actions.push(Action::Object(ObjectAction { workload: Some(workload.clone()), ..action }));
    }

    /// Deletes the broken pods that keep StatefulSets from going back to their templates.
    pub fn delete_stuck_pods(&mut self, group: &str, index: &Index, plan: &mut Plan) {
        let idle = self.looks.iter_mut().filter(|(_, look)| look.is_wanted && look.asked_at.is_none());
        let stuck: Vec<_> =
            idle.filter_map(|(id, look)| Some((id.clone(), look.findings.stuck_pod.take()?))).collect();
        for (workload, pod) in stuck {
            let facts = Facts::of_dropped(pod.keep, index.claims(group, pod.id.clone(), None));
            let superfluous = Some("it is broken, and holds up the rollback of its StatefulSet");
            if let Verdict::Delete(deletion) =
                deletion::gate(&Facts { superfluous, volumes: NO_VOLUMES, ..facts })
            {
                let pods = Resource::built_in("v1", "Pod", true);
                self.send(&workload, pod.id, pods.into(), Request::Delete(pod.version, deletion), plan);
            }
        }
    }

    /// Forgets the workloads that nobody has asked about since the last call.
    pub fn sweep(&mut self) {
        self.looks.retain(|_, look| std::mem::take(&mut look.is_wanted) || look.asked_at.is_some());
    }

    /// Takes the end of a request about a workload's pods.
    pub fn finished(&mut self, workload: &ObjectId, request: &Request, outcome: Outcome, now: Timestamp) {
        self.running = self.running.saturating_sub(1);
        let Some(look) = self.looks.get_mut(workload) else { return };
        let asked_at = look.asked_at.take();
        if matches!(request, Request::Inspect) {
            (look.taken_at, look.fault) = (asked_at, None);
            match outcome {
                Ok(Reply::Findings(findings)) => look.see(*findings, now),
                Ok(_) => look.fault = Some("it is gone".into()),
                Err(failure) => look.fault = Some(failure.message().unwrap_or("no answer").into()),
            }
        }
    }
}
