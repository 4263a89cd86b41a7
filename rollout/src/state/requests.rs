//! How a revision's requests for its objects have gone.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{Failure, Identity, ObjectId},
    observed::{Attempt, Live},
    write::{Predecessor, Refusal},
};

/// Conflicts are normal until there are this many in a row, which takes about a second.
const SILENT_FAILURES: u32 = 9;

/// How long webhooks and quotas get to notice that a predecessor has gone.
const NOTICE_PERIOD: SignedDuration = SignedDuration::from_secs(10);

/// The requests of one revision that are in flight or have failed, by object.
#[derive(Default)]
pub struct RequestLog {
    work: HashMap<ObjectId, Work>,
    pub running: usize,
}

/// What a request was, as far as that matters for the next one.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    Read,
    Apply { creates: bool, dry_run: bool },
    OtherWrite,
}

#[derive(Default)]
struct Work {
    attempt: Attempt,
    /// A dry run of the write has passed.
    checked: bool,
    /// The attempt's fault is that of a read.
    read_failed: bool,
    refusal: Option<Box<Refusal>>,
    /// What has stood in its way, and when that was last found.
    predecessor: Option<(Box<Predecessor>, Timestamp)>,
}

impl RequestLog {
    /// Lets every object start afresh.
    pub fn forget_failures(&mut self) {
        self.work.retain(|_, work| work.attempt.running);
        self.tidy();
    }

    /// Whether a request for the object is in flight.
    pub fn is_running(&self, id: &Identity) -> bool {
        self.work.get(id).is_some_and(|work| work.attempt.running)
    }

    /// Whether its write has passed a dry run.
    pub fn is_checked(&self, id: &Identity) -> bool {
        self.work.get(id).is_some_and(|work| work.checked)
    }

    /// The proof that the object, as it is now, can only be replaced.
    pub fn refusal(&self, live: &Live) -> Option<&Refusal> {
        let refusal = self.work.get(&live.id)?.refusal.as_deref();
        refusal.filter(|refusal| refusal.version.as_ref() == Some(&live.version))
    }

    /// The proof that a dropped object stands in its way.
    pub fn predecessor(&self, id: &Identity) -> Option<&Predecessor> {
        self.work.get(id)?.predecessor.as_ref().map(|(predecessor, _)| &**predecessor)
    }

    /// Forgets the failures of an object that needs nothing more.
    pub fn settle(&mut self, id: &Identity) {
        if !self.work.is_empty() && !self.is_running(id) {
            self.work.remove(id);
            self.tidy();
        }
    }

    /// Whether anything is remembered of the object.
    pub fn knows(&self, id: &Identity) -> bool {
        !self.work.is_empty() && self.work.contains_key(id)
    }

    /// The last failure for the object that is worth reporting.
    pub fn fault(&self, id: &Identity) -> Option<&Failure> {
        self.work.get(id)?.attempt.fault.as_ref()
    }

    pub fn attempt(&mut self, id: &ObjectId) -> &mut Attempt {
        &mut self.work.entry(id.clone()).or_default().attempt
    }

    /// Takes the end of an apply that has found the object immutable.
    pub fn refused(&mut self, id: &ObjectId, refusal: Box<Refusal>) {
        self.running = self.running.saturating_sub(1);
        self.work.insert(id.clone(), Work { refusal: Some(refusal), ..Work::default() });
    }

    /// Takes the end of an apply that a dropped object holds up.
    pub fn held_up(&mut self, id: &ObjectId, predecessor: Box<Predecessor>, now: Timestamp) {
        self.running = self.running.saturating_sub(1);
        let work = self.work.entry(id.clone()).or_default();
        work.checked = false;
        work.attempt.fail(Failure::Conflict, now);
        // A quota that has yet to count the first one out must not take a second.
        let is_early = |(earlier, at): &(Box<Predecessor>, Timestamp)| {
            predecessor.holds_quota && earlier.uid != predecessor.uid && now < *at + NOTICE_PERIOD
        };
        if !work.predecessor.as_ref().is_some_and(is_early) {
            work.predecessor = Some((predecessor, now));
        }
    }

    /// Takes the end of any other request.
    pub fn finished(&mut self, id: &ObjectId, kind: RequestKind, failure: Option<Failure>, now: Timestamp) {
        self.running = self.running.saturating_sub(1);
        let work = self.work.entry(id.clone()).or_default();
        work.predecessor.take_if(|(_, at)| {
            now >= *at + NOTICE_PERIOD || (failure.is_none() && kind != RequestKind::Read)
        });
        match (failure, kind) {
            (Some(Failure::Rejected(_)), RequestKind::Apply { .. }) if work.predecessor.is_some() => {
                work.attempt.fail(Failure::Conflict, now)
            }
            (Some(failure), _) => {
                work.read_failed = kind == RequestKind::Read;
                // After a create has met an object, the write will be quite another one.
                let creates = matches!(kind, RequestKind::Apply { creates: true, .. });
                work.checked &= !creates && !matches!(failure, Failure::Rejected(_));
                let unexplained = matches!(failure, Failure::Conflict | Failure::KindGone);
                work.attempt.fail(failure, now);
                if unexplained && work.attempt.failures >= SILENT_FAILURES {
                    work.attempt.fault =
                        Some(Failure::Transient("the server keeps answering 409 or 404".into()));
                }
            }
            (None, RequestKind::Read) if work.read_failed => *work = Work::default(),
            (None, RequestKind::Read) => work.attempt.running = false,
            // The failures still count: the real write may be the one that keeps failing.
            (None, RequestKind::Apply { dry_run: true, .. }) => {
                (work.checked, work.attempt.running) = (true, false)
            }
            (None, _) => drop(self.work.remove(id)),
        }
        self.tidy();
    }

    /// Gives memory back once no object needs anything.
    fn tidy(&mut self) {
        if self.work.is_empty() {
            self.work.shrink_to_fit();
        }
    }
}
