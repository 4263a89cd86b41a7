//! The plan of a template that awaits approval, and what that plan rests on.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use objectset_openapi::v1::{ObservedPhase, Plan, PlannedObject};
use ring::digest::{SHA256, digest};

use crate::{
    base::Outcome,
    desired::Records,
    observed::{Attempt, Cache},
    state::Deployment,
};

/// How a group's requests for a plan have gone.
#[derive(Default)]
pub struct Planning {
    pub attempt: Attempt,
    pub last: Option<Answer>,
}

/// What a request for a plan has found.
pub struct Answer {
    pub basis: Basis,
    pub at: Timestamp,
    /// The plan, or why the template could not start at all.
    pub outline: Result<Outline, String>,
}

/// A plan, without its ID.
#[derive(Debug)]
pub struct Outline {
    /// A digest of every action, and of the `content`.
    pub(crate) digest: Vec<u8>,
    /// The manifests that it was made for, including those in Secrets.
    pub(crate) content: Vec<ObservedPhase>,
    pub(crate) counts: BTreeMap<String, i64>,
    pub(crate) objects: Vec<PlannedObject>,
}

/// Hashes of what the group knew when it asked for a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Basis {
    /// Of the deployment's spec, and the number of its next revision.
    pub(crate) template: u64,
    /// Of the other records, the approval, the dependencies, the referenced manifests and the installed objects.
    circumstances: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Basis {
    pub(crate) fn of(deployment: &Deployment, records: &Records, cache: &Cache, has_to_wait: bool) -> Self {
        let (metadata, content) = (&deployment.object.metadata, &deployment.content.digests);
        let lives = cache.objects.values().filter_map(|cached| cached.live.as_ref());
        let objects = lives.map(|live| {
            hash((&live.version.uid, live.fields, live.keep as u8, live.is_filled, live.is_terminating()))
        });
        let digests = Vec::from_iter(content.iter().map(|phase| &phase.digest));
        Self {
            template: hash((&metadata.uid, metadata.generation, deployment.highest_number(records))),
            circumstances: hash((
                records.fingerprint(),
                has_to_wait,
                digests,
                objects.fold(0, u64::wrapping_add),
            )),
        }
    }
}

impl Planning {
    /// Takes the outcome of a request.
    pub fn finished(&mut self, basis: Basis, outcome: Outcome<Result<Outline, String>>, now: Timestamp) {
        match outcome {
            Ok(outline) => {
                *self = Self { attempt: Attempt::default(), last: Some(Answer { basis, at: now, outline }) }
            }
            Err(failure) => self.attempt.fail(failure, now),
        }
    }
}

impl Outline {
    /// The plan with its first objects and no ID, to hold against the one in a status.
    pub fn anonymous(&self) -> Plan {
        let mut plan = Plan::default();
        (plan.counts, plan.objects) = (self.counts.clone(), self.objects.clone());
        plan
    }

    /// The plan for the revision with this `number`.
    ///
    /// An approval that has lapsed must not revive when the cluster changes back. So a plan has two IDs, keeps the one
    /// that it is shown with, and is first shown with one that is not approved.
    pub(crate) fn plan(&self, deployment: &Deployment, number: i64) -> Plan {
        let (object, mut plan) = (&deployment.object, self.anonymous());
        let [first, second] = [1, 2].map(|variant| {
            let subject = format!("{variant} {:?} {} {number} ", object.metadata.uid, deployment.hash);
            hex::encode(&digest(&SHA256, &[subject.as_bytes(), &self.digest].concat()).as_ref()[..10])
        });
        let shown = object.status.plan.as_ref().map(|plan| &plan.id);
        let is_taken = deployment.approved() == Some(&*first) && shown != Some(&first);
        plan.id = if is_taken || shown == Some(&second) { second } else { first };
        plan
    }
}
