//! When each sort of request is due.

use jiff::{SignedDuration, Timestamp};

use crate::{
    observed::{Attempt, BRIEF_FAILURES, CachedObject, doubled},
    rights::Review,
    state::{Inspection, Planning},
};

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const FIRST_RETRY_AFTER_CONFLICT: SignedDuration = SignedDuration::from_millis(5);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(10);
/// How often to read an object that we wait on, but that lacks the label that our watches select.
const OBJECT_POLL: SignedDuration = SignedDuration::from_secs(5);
/// The first and the longest wait until missing rights are asked for again.
const FIRST_RIGHTS_POLL: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_RIGHTS_POLL: SignedDuration = SignedDuration::from_secs(10);
/// Most workloads are ready before this has passed, and so are never inspected.
const FIRST_INSPECTION: SignedDuration = SignedDuration::from_secs(1);
/// For this long after a change, the inspections of a workload are not routine.
const FRESH: SignedDuration = SignedDuration::from_secs(10);
const SHORTEST_INSPECTION_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_INSPECTION_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// The least time between two plans, the wait after one that has met an obstacle, and the wait after any other.
const PLAN_REST: SignedDuration = SignedDuration::from_millis(250);
const OBSTACLE_POLL: SignedDuration = SignedDuration::from_secs(10);
const PLAN_POLL: SignedDuration = SignedDuration::from_mins(1);
/// The least time between two status writes that keep the reason.
pub const PROGRESS_INTERVAL: SignedDuration = SignedDuration::from_millis(500);
/// How long a verdict such as Ready stands while requests are in flight that will probably confirm it.
pub const VERDICT_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// The time from which a request may go.
#[derive(Clone, Copy)]
pub struct Due {
    pub at: Timestamp,
    /// It is a poll or a late retry, and so also needs a turn from the [budget](super::budget).
    pub is_routine: bool,
}

impl Due {
    pub const NOW: Self = Self { at: Timestamp::UNIX_EPOCH, is_routine: false };

    /// The same, once the work has backed off from its failures.
    pub fn after(self, attempt: &Attempt) -> Self {
        let Some(earlier_failures) = attempt.failures.checked_sub(1) else { return self };
        let first = if attempt.was_conflict { FIRST_RETRY_AFTER_CONFLICT } else { FIRST_RETRY };
        Self {
            at: self.at.max(attempt.failed_at + doubled(first, earlier_failures).min(LONGEST_RETRY)),
            is_routine: self.is_routine || attempt.failures >= BRIEF_FAILURES,
        }
    }

    /// The next read of an object that no watch reports.
    pub fn for_poll(cached: &CachedObject) -> Self {
        Self { at: cached.seen_at + OBJECT_POLL, is_routine: true }
    }

    /// The next review: when the answer has expired, or to see whether missing rights have been granted.
    pub fn for_review(review: &Review, now: Timestamp) -> Option<Self> {
        let poll = doubled(FIRST_RIGHTS_POLL, review.refusals).min(LONGEST_RIGHTS_POLL);
        let has_lasted = review.refusals >= BRIEF_FAILURES;
        match (review.answer(), review.current_answer(now)) {
            (Some(answer), _) if has_lasted && review.is_in_the_way && !answer.is_invalid => {
                Some(Self { at: answer.at + poll, is_routine: true })
            }
            (_, Some(answer)) => (!answer.missing.is_empty() && !has_lasted)
                .then(|| Self { at: answer.at + poll, is_routine: false }),
            (_, None) => Some(Self::NOW),
        }
    }

    /// The next plan: soon if it `is_needed`, and otherwise to notice the changes that no watch reports.
    pub fn for_plan(planning: &Planning, is_needed: bool) -> Self {
        match &planning.last {
            None => Self::NOW,
            Some(last) if is_needed => Self { at: last.at + PLAN_REST, is_routine: false },
            Some(last) => Self {
                at: last.at + if last.outline.is_ok() { PLAN_POLL } else { OBSTACLE_POLL },
                is_routine: true,
            },
        }
    }

    /// The next inspection of a workload's pods: `at` a given time, or else the more rarely the longer nothing changes.
    pub fn for_inspection(last: &Inspection, at: Option<Timestamp>) -> Self {
        let poll = last.taken_at.map_or(last.changed_at + FIRST_INSPECTION, |taken_at| {
            let interval = taken_at.duration_since(last.changed_at)
                / if last.findings.cause.is_some() { 20 } else { 200 };
            taken_at + interval.clamp(SHORTEST_INSPECTION_INTERVAL, LONGEST_INSPECTION_INTERVAL)
        });
        let is_routine = last.taken_at > Some(last.changed_at + FRESH) && last.taken_at >= last.failed_at;
        Self { at: at.unwrap_or(poll), is_routine }
    }
}
