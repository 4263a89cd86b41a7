//! Writes to deployments and sets, which show in the group only once the watch reports them.

use std::{collections::HashMap, hash::Hash};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    base::{Failure, Outcome},
    observed::Attempt,
};

/// The writes that are in flight or backing off, by the name of their record.
#[derive(Default)]
pub struct RecordWrites(HashMap<String, Record>);

#[derive(Default)]
struct Record {
    /// The version that a write has replaced, or is replacing. Another write to it could only conflict.
    spent: Option<String>,
    attempts: HashMap<WritePurpose, Attempt>,
}

impl RecordWrites {
    /// Has `send` start a write, unless another has spent the record's version. Returns whether it did.
    pub fn start(
        &mut self,
        to: &ObjectMeta,
        purpose: WritePurpose,
        send: impl FnOnce(&mut Attempt) -> bool,
    ) -> bool {
        let version = Some(to.resource_version.clone().unwrap_or_default());
        let record = self.0.entry(to.name.clone().unwrap_or_default()).or_default();
        let started = record.spent != version && send(record.attempts.entry(purpose).or_default());
        if started {
            record.spent = version;
        }
        started
    }

    /// Why the last write for this purpose failed.
    pub fn fault(&self, name: &str, purpose: WritePurpose) -> Option<&Failure> {
        self.0.get(name)?.attempts.get(&purpose)?.fault.as_ref()
    }

    /// Takes the outcome of a write.
    pub fn finished(&mut self, name: &str, purpose: WritePurpose, outcome: Outcome, now: Timestamp) {
        let Some(record) = self.0.get_mut(name) else { return };
        match outcome {
            Ok(()) => {
                record.attempts.remove(&purpose);
                record.attempts.shrink_to_fit();
            }
            Err(failure) => {
                record.spent = None;
                record.attempts.entry(purpose).or_default().fail(failure, now);
            }
        }
    }

    /// Forgets a record that is gone.
    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Allows new writes at once. After a gap in the watch, one that we wait for may never be reported.
    pub fn stop_waiting(&mut self) {
        self.0.values_mut().for_each(|record| record.spent = None);
    }
}

/// What a write to a record is for. Each purpose backs off alone, so that a failure blocks no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WritePurpose {
    Create,
    Adopt,
    Finalizer,
    RememberJobs,
    RememberInventory,
    RememberReplacements,
    RememberHooks,
    RememberStart,
    Archive,
    Prune,
    Status,
}
