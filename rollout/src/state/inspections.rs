//! What a revision's last inspection of each workload's pods has found.
//!
//! No watch reports pods, so these are polls. Only what is unhealthy or soaking gets any.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{Failure, Identity, ObjectId, Outcome, Version},
    observed::{Attempt, Findings, Live, RootCause},
};

/// How long a pod that may recover holds its StatefulSet up before it is replaced.
const RECOVERY_PERIOD: SignedDuration = SignedDuration::from_secs(10);

/// The inspections of one revision, by workload.
#[derive(Default)]
pub struct Inspections {
    by_workload: HashMap<ObjectId, Inspection>,
    pub running: usize,
}

/// What is known of one workload's pods.
#[derive(Default)]
pub struct Inspection {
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
    pub changed_at: Timestamp,
    /// The UID of the pod that was last seen to be stuck, and since when it has been.
    stuck: Option<(String, Timestamp)>,
    /// Why that could not be deleted.
    refusal: Option<String>,
    version: Version,
    pub attempt: Attempt,
    /// When the last request was sent.
    pub asked_at: Timestamp,
    is_wanted: bool,
}

impl Inspection {
    /// The root cause. A container that has crashed during a soak stays the suspect, although it has run since.
    pub fn cause(&self) -> Option<RootCause> {
        let relapse = self.findings.last_crash.clone().filter(|_| self.crashed_at.is_some());
        let refusal = self.refusal.as_ref().map(|why| RootCause {
            code: "PodNotReplaced",
            message: format!("a pod holds its update up, and cannot be deleted: {why}"),
            crash: None,
        });
        refusal.or(self.findings.cause.clone()).or(relapse.map(RootCause::crash_loop))
    }

    /// The pod that must be deleted for the StatefulSet to go on.
    pub fn stuck_pod(&self) -> Option<&Live> {
        let (pod, (_, since)) = self.findings.stuck_pod.as_ref().zip(self.stuck.as_ref())?;
        (!pod.may_recover || self.taken_at >= Some(*since + RECOVERY_PERIOD)).then_some(&pod.live)
    }

    fn see(&mut self, findings: Findings, now: Timestamp) {
        let has_risen = |(pod, count): (&String, &i64)| self.findings.restarts.get(pod) < Some(count);
        if findings.is_crashed || findings.restarts.iter().any(has_risen) || self.calm_since.is_none() {
            self.crashed_at = self.calm_since.map(|_| now);
            self.calm_since = Some(now);
        }
        if findings.cause != self.findings.cause {
            self.changed_at = now;
        }
        let stuck = findings.stuck_pod.as_ref().map(|pod| &pod.live.version.uid);
        if self.stuck.as_ref().map(|(uid, _)| uid) != stuck {
            (self.stuck, self.refusal) = (stuck.map(|uid| (uid.clone(), now)), None);
        }
        self.findings = findings;
    }
}

impl Inspections {
    /// What is known of a workload's pods. It is forgotten unless each reconciliation asks for it.
    pub fn of(&mut self, live: &Live, now: Timestamp) -> &mut Inspection {
        let inspection = self.by_workload.entry(live.id.clone()).or_default();
        if inspection.version != live.version {
            inspection.version = live.version.clone();
            // A workload that keeps changing must not put its first look off.
            if inspection.taken_at.is_some() || inspection.changed_at == Timestamp::default() {
                inspection.changed_at = now;
            }
        }
        inspection.is_wanted = true;
        inspection
    }

    /// Forgets the workloads that nobody has asked about since the last call.
    pub fn sweep(&mut self) {
        self.by_workload
            .retain(|_, inspection| std::mem::take(&mut inspection.is_wanted) || inspection.attempt.running);
    }

    pub fn get(&self, workload: &Identity) -> Option<&Inspection> {
        self.by_workload.get(workload)
    }

    pub fn get_mut(&mut self, workload: &Identity) -> Option<&mut Inspection> {
        self.by_workload.get_mut(workload)
    }

    /// Takes the end of a request about a workload's pods. Only an inspection has `findings`.
    pub fn finished(
        &mut self,
        workload: &Identity,
        findings: Option<Outcome<Option<Box<Findings>>>>,
        failure: Option<&Failure>,
        now: Timestamp,
    ) {
        self.running = self.running.saturating_sub(1);
        let Some(inspection) = self.by_workload.get_mut(workload) else { return };
        inspection.attempt.running = false;
        let Some(findings) = findings else {
            inspection.refusal = failure.and_then(Failure::message).map(String::from);
            return;
        };
        (inspection.taken_at, inspection.fault) = (Some(inspection.asked_at), None);
        match findings {
            Ok(Some(findings)) => inspection.see(*findings, now),
            Ok(None) => inspection.fault = Some("it is gone".into()),
            Err(failure) => inspection.fault = Some(failure.message().unwrap_or("no answer").into()),
        }
    }
}
