//! What is known of the rights of an account. No watch reports RBAC, so an answer soon expires.
//!
//! The account's own requests enforce its rights. The review lists all that are missing ahead of them, and keeps
//! what the server's watches see out of the status of an account that may not read it.

use std::{
    cell::Cell,
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::v1::ClusterObjectSet;

use super::{Account, Need, Right, Subject, rules};
use crate::{
    Action, Failure, Identity, ObjectId, Outcome, Reply, bounded,
    decide::plan::{Attempt, BRIEF_FAILURES, Plan, doubled},
    desired::{
        content::Sources,
        records::{is_active, is_torn_down},
    },
    status::{
        report::{Reason, Report},
        text::listed,
    },
};

/// How long an answer is relied on.
const LIFETIME: SignedDuration = SignedDuration::from_secs(5);
/// The first and the longest wait until missing rights are asked for again.
const FIRST_POLL: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_POLL: SignedDuration = SignedDuration::from_secs(10);
const NAMED_RULES: usize = 200;
const RULE_CHARS: usize = 1_000;
/// Leaves the rest of a condition's message to what is put around the list.
const LIST_CHARS: usize = 30_000;

/// The rights of one revision or template. With the server's own account there is nothing to it.
pub struct Review {
    account: Account,
    /// `None` while kinds or Secrets are first being read.
    needs: Option<Arc<[Need]>>,
    /// A hash of what the needs were made from.
    basis: u64,
    answer: Option<Answer>,
    /// How many answers in a row have missed something.
    refusals: u32,
    /// What was missing has held the revision up, the last time that it was asked.
    is_in_the_way: Cell<bool>,
    attempt: Attempt,
}

struct Answer {
    needs: Arc<[Need]>,
    /// The position of each need that is not met, with the rights that it misses.
    missing: Vec<(usize, Vec<Right>)>,
    writable: Arc<HashSet<ObjectId>>,
    at: Timestamp,
    /// A request has been refused since.
    is_doubted: bool,
}

/// Whether a revision may go on.
pub enum Clearance {
    Granted,
    /// An answer is being renewed, and status stays as it is meanwhile.
    Rechecking,
    /// It waits, and reports this.
    Withheld(Report),
}

/// How far other groups honour what a revision or a template declares.
#[derive(Clone)]
pub enum Authority {
    Full,
    /// Taken as full by a forecast, which cannot review another group's account.
    Presumed,
    /// Only for the objects that its account may write, as that was known `until` then.
    Limited {
        writable: Arc<HashSet<ObjectId>>,
        until: Timestamp,
    },
}

impl Authority {
    /// Whether it reaches the object. `None` if that must be reviewed first.
    pub fn reaches(&self, id: &Identity, now: Timestamp) -> Option<bool> {
        match self {
            Self::Full | Self::Presumed => Some(true),
            Self::Limited { writable, until } => (now < *until).then(|| writable.contains(id)),
        }
    }

    /// What to add to a sentence that rests on it.
    pub fn proviso(&self) -> &'static str {
        if matches!(self, Self::Presumed) { ", if its account may write that" } else { "" }
    }
}

impl Review {
    pub fn new(account: Account) -> Self {
        Self {
            account,
            needs: None,
            basis: 0,
            answer: None,
            refusals: 0,
            is_in_the_way: Cell::new(false),
            attempt: Attempt::default(),
        }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn needs(&self) -> &[Need] {
        self.needs.as_deref().unwrap_or_default()
    }

    /// The subject's needs, and a hash of their basis, if they may have changed.
    pub fn reconsider(&self, subject: &Subject, sources: &Sources) -> Option<(u64, Option<Arc<[Need]>>)> {
        let Subject { set, content, objects, earlier_definitions } = subject;
        let is_reading = content.loading && content.unresolved.is_none();
        if is_reading || objects.iter().any(|entry| sources.cache.is_discovering(&entry.type_)) {
            return Some((0, None));
        }
        let mut hasher = DefaultHasher::new();
        let kinds = sources.cache.kinds.values().filter_map(|kind| kind.resource.as_ref());
        kinds.for_each(|kind| (&kind.type_, &kind.plural, kind.namespaced).hash(&mut hasher));
        objects.iter().for_each(|entry| entry.id.hash(&mut hasher));
        content.manifests().for_each(|manifest| manifest.digest.as_ref().hash(&mut hasher));
        (earlier_definitions.len(), set.is_some_and(is_torn_down)).hash(&mut hasher);
        let basis = hasher.finish();
        (basis != self.basis).then(|| (basis, Some(subject.needs(sources).into())))
    }

    /// Takes what [`Self::reconsider`] has found.
    pub fn adopt(&mut self, (basis, needs): (u64, Option<Arc<[Need]>>)) {
        self.basis = basis;
        // An answer tells by the pointer that it is for these needs.
        if needs != self.needs {
            self.needs = needs;
        }
    }

    /// The last answer, if it is for the present needs.
    fn answer(&self) -> Option<&Answer> {
        self.answer
            .as_ref()
            .filter(|it| self.needs.as_ref().is_some_and(|needs| Arc::ptr_eq(needs, &it.needs)))
    }

    fn current_answer(&self, now: Timestamp) -> Option<&Answer> {
        self.answer().filter(|answer| !answer.is_doubted && now < answer.at + LIFETIME)
    }

    /// The question for the revision or the deployment with this UID.
    pub fn action(&self, uid: &str) -> Option<Action> {
        let needs = self.needs.clone().filter(|needs| !needs.is_empty())?;
        Some(Action::ReviewRights { uid: uid.into(), account: self.account.clone(), needs })
    }

    /// Asks again if the answer has expired, or if it is time to see whether missing rights have been granted.
    pub fn renew(&mut self, uid: &str, plan: &mut Plan) {
        let poll = doubled(FIRST_POLL, self.refusals).min(LONGEST_POLL);
        let has_lasted = self.refusals >= BRIEF_FAILURES;
        let is_due = match (self.answer(), self.current_answer(plan.now)) {
            (Some(answer), _) if has_lasted && self.is_in_the_way.get() && !answer.is_doubted => {
                !self.attempt.running && plan.may_send(answer.at + poll, true)
            }
            (_, Some(answer)) => !answer.missing.is_empty() && !has_lasted && plan.reached(answer.at + poll),
            (_, None) => true,
        };
        if is_due && let Some(action) = self.action(uid) {
            plan.start(&mut self.attempt, || action);
        }
    }

    /// Takes the outcome of a review of these needs.
    pub fn answered(&mut self, needs: Arc<[Need]>, outcome: Outcome, now: Timestamp) {
        let Ok(Reply::MissingRights(missing)) = outcome else {
            return self.attempt.fail(outcome.err().unwrap_or(Failure::Outdated), now);
        };
        let unmet: HashSet<_> = missing.iter().map(|(position, _)| *position).collect();
        let met = needs.iter().enumerate().filter(|(at, need)| need.proves_writable() && !unmet.contains(at));
        let writable = Arc::new(met.map(|(_, need)| need.object.clone()).collect());
        self.refusals = if missing.is_empty() { 0 } else { self.refusals.saturating_add(1) };
        self.answer = Some(Answer { needs, missing, writable, at: now, is_doubted: false });
        self.attempt = Attempt::default();
    }

    /// Notes that a request was refused for a lack of rights, so that the whole list is made anew.
    pub fn doubt(&mut self) {
        self.answer.iter_mut().for_each(|answer| answer.is_doubted = true);
    }

    /// Whether the present needs have had an answer.
    pub fn is_answered(&self) -> bool {
        self.answer().is_some()
    }

    /// Whether no right was missing at the last look.
    pub fn has_passed(&self) -> bool {
        self.is_unlimited() || self.answer().is_some_and(|answer| answer.missing.is_empty())
    }

    /// Whether the account may not write the object, by the last answer.
    pub fn forbids(&self, id: &Identity) -> bool {
        let has_none = self.needs.as_ref().is_some_and(|needs| needs.is_empty());
        has_none || self.answer().is_some_and(|answer| !answer.writable.contains(id))
    }

    /// Whether the account may not do this to the object, by the last answer.
    pub fn lacks(&self, id: &Identity, verb: &str) -> bool {
        self.answer().is_some_and(|Answer { needs, missing, .. }| {
            let is_for_it = |at: usize| needs[at].is_management() && *needs[at].object == *id;
            missing.iter().any(|(at, rights)| is_for_it(*at) && rights.iter().any(|right| right.verb == verb))
        })
    }

    fn is_unlimited(&self) -> bool {
        self.account == Account::Server || self.needs.as_ref().is_some_and(|needs| needs.is_empty())
    }

    pub fn authority(&self) -> Authority {
        match self.answer() {
            Some(Answer { writable, at, .. }) => {
                Authority::Limited { writable: writable.clone(), until: *at + LIFETIME }
            }
            None if self.account == Account::Server => Authority::Full,
            // It declares nothing that the cluster serves.
            None if self.is_unlimited() => {
                Authority::Limited { writable: Arc::default(), until: Timestamp::MAX }
            }
            None => Authority::Limited { writable: Arc::default(), until: Timestamp::MIN },
        }
    }

    /// Whether the account has those of its needed rights that `matter` now.
    pub fn clearance(
        &self,
        set: &ClusterObjectSet,
        now: Timestamp,
        matter: impl Fn(&Need, &Right) -> bool,
    ) -> Clearance {
        let (Account::Service(account), false) = (&self.account, self.is_unlimited()) else {
            return Clearance::Granted;
        };
        let wait = |reason, message| {
            Report::of_wait(set, if is_active(set) { reason } else { Reason::Archiving }, message)
        };
        let Some(Answer { needs, missing, .. }) = self.current_answer(now) else {
            let mut report = match self.attempt.message() {
                Some(why) => wait(
                    Reason::RetryableError,
                    format!(
                        "Cannot review the rights of the ServiceAccount {account}: {}.",
                        bounded(why, RULE_CHARS)
                    ),
                ),
                None if self.answer.is_some() && self.needs.is_some() => return Clearance::Rechecking,
                None => wait(
                    Reason::ObjectsNotReady,
                    format!("Reviewing the rights of the ServiceAccount {account}."),
                ),
            };
            report.working = true;
            return Clearance::Withheld(report);
        };
        let matter = &matter;
        let lacking = missing
            .iter()
            .flat_map(|(at, rights)| rights.iter().filter(move |right| matter(&needs[*at], right)));
        let rules = rules::describe(lacking);
        self.is_in_the_way.set(!rules.is_empty());
        if rules.is_empty() {
            return Clearance::Granted;
        }
        let list = bounded(&listed(rules.into_iter(), NAMED_RULES, RULE_CHARS), LIST_CHARS);
        let message = format!(
            "The ServiceAccount {account} lacks these rights: {list}. Grant them, and it goes on; kubectl cod \
             rights prints the roles."
        );
        Clearance::Withheld(wait(Reason::PreconditionsNotMet, message))
    }
}
