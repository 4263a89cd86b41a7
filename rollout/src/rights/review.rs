//! What is known of the rights of an account. No watch reports RBAC, so an answer soon expires.
//!
//! The account's own requests enforce its rights. The review lists all that are missing ahead of them, and keeps
//! what the server's watches see out of the status of an account that may not read it.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{Account, Identity, ObjectId, Outcome},
    desired::{Authority, is_torn_down},
    observed::{Attempt, Sources},
    rights::{Declarant, Need, Right, rules},
};

/// How long an answer is relied on.
const LIFETIME: SignedDuration = SignedDuration::from_secs(5);

/// The rights of one revision or template. With the server's own account there is nothing to it.
#[derive(Default)]
pub struct Review {
    account: Account,
    /// `None` while kinds or Secrets are first being read.
    needs: Option<Arc<[Need]>>,
    /// A hash of what the needs were made from.
    fingerprint: u64,
    answer: Option<Answer>,
    /// How many answers in a row have missed something.
    pub refusals: u32,
    /// What was missing has held the revision up, the last time that it was asked.
    pub is_in_the_way: bool,
    pub attempt: Attempt,
}

/// What one review has found.
pub struct Answer {
    needs: Arc<[Need]>,
    pub missing: MissingRights,
    writable: Arc<HashSet<ObjectId>>,
    pub at: Timestamp,
    /// A request has been refused since.
    pub is_invalid: bool,
}

/// The position of each need that is not met, with the rights that it misses.
pub type MissingRights = Vec<(usize, Vec<Right>)>;

/// Whether an account has the rights for a revision to go on.
#[derive(PartialEq)]
pub enum AccessCheck {
    Granted,
    /// There is no answer yet.
    Pending,
    /// An answer is being renewed, and status stays as it is meanwhile.
    Renewing,
    /// The review has failed, for this reason.
    Failed(String),
    /// These rules are missing.
    Denied(Vec<String>),
}

impl Review {
    pub fn new(account: Account) -> Self {
        Self { account, ..Self::default() }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn needs(&self) -> &[Need] {
        self.needs.as_deref().unwrap_or_default()
    }

    /// The subject's needs, and a hash of what they were made from, if they may have changed.
    pub fn reconsider(&self, subject: &Declarant, sources: &Sources) -> Option<(u64, Option<Arc<[Need]>>)> {
        let Declarant { set, content, objects, earlier_definitions } = subject;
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
        let fingerprint = hasher.finish();
        (fingerprint != self.fingerprint).then(|| (fingerprint, Some(subject.needs(sources).into())))
    }

    /// Takes what [`Self::reconsider`] has found.
    pub fn adopt(&mut self, (fingerprint, needs): (u64, Option<Arc<[Need]>>)) {
        self.fingerprint = fingerprint;
        // An answer tells by the pointer that it is for these needs.
        if needs != self.needs {
            self.needs = needs;
        }
    }

    /// The last answer, if it is for the present needs.
    pub fn answer(&self) -> Option<&Answer> {
        let needs = self.needs.as_ref()?;
        self.answer.as_ref().filter(|answer| Arc::ptr_eq(needs, &answer.needs))
    }

    /// The same, if it can still be relied on.
    pub fn current_answer(&self, now: Timestamp) -> Option<&Answer> {
        self.answer().filter(|answer| !answer.is_invalid && now < answer.at + LIFETIME)
    }

    /// The needs to ask about, if there are any.
    pub fn question(&self) -> Option<Arc<[Need]>> {
        self.needs.clone().filter(|needs| !needs.is_empty())
    }

    /// Takes the outcome of a review of these needs.
    pub fn answered(&mut self, needs: Arc<[Need]>, outcome: Outcome<MissingRights>, now: Timestamp) {
        let missing = match outcome {
            Ok(missing) => missing,
            Err(failure) => return self.attempt.fail(failure, now),
        };
        let unmet: HashSet<_> = missing.iter().map(|(position, _)| *position).collect();
        let met = needs.iter().enumerate().filter(|(at, need)| need.proves_writable() && !unmet.contains(at));
        let writable = Arc::new(met.map(|(_, need)| need.object.clone()).collect());
        self.refusals = if missing.is_empty() { 0 } else { self.refusals.saturating_add(1) };
        self.answer = Some(Answer { needs, missing, writable, at: now, is_invalid: false });
        self.attempt = Attempt::default();
    }

    /// Notes that a request was refused for a lack of rights, so that the whole list is made anew.
    pub fn invalidate(&mut self) {
        self.answer.iter_mut().for_each(|answer| answer.is_invalid = true);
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
    pub fn check(&self, now: Timestamp, matter: impl Fn(&Need, &Right) -> bool) -> AccessCheck {
        let Some(Answer { needs, missing, .. }) = self.current_answer(now) else {
            return match self.attempt.message() {
                _ if self.is_unlimited() => AccessCheck::Granted,
                Some(why) => AccessCheck::Failed(why.into()),
                None if self.answer.is_some() && self.needs.is_some() => AccessCheck::Renewing,
                None => AccessCheck::Pending,
            };
        };
        let missed = missing.iter().flat_map(|(at, rights)| rights.iter().map(|right| (&needs[*at], right)));
        let lacking = missed.filter(|(need, right)| matter(need, right)).map(|(_, right)| right);
        let rules = rules::describe(lacking);
        if rules.is_empty() { AccessCheck::Granted } else { AccessCheck::Denied(rules) }
    }
}
