//! A revision's requests for its objects: how many run at once, and when they are retried.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;

use crate::{
    Account, Action, Failure, Identity, Live, ObjectAction, ObjectId, Refusal, Request, Resource,
    decide::{
        plan::{Attempt, BRIEF_FAILURES, Plan},
        step::Unknown,
    },
    observed::cache::Cache,
    status::report::{Problem, State},
};

/// Requests that one revision has in flight or queued. A plan looks at every object, so a large revision asks
/// for a fixed share of them, and needs no more plans than a small one.
const WINDOW: usize = 32;
const OBJECTS_PER_PLACE: usize = 8;
/// How often to read an object that we wait on, but that lacks the label that our watches select.
const POLL: SignedDuration = SignedDuration::from_secs(5);
/// Conflicts are normal until there are this many in a row, which takes about a second.
const SILENT_FAILURES: u32 = 9;

/// The requests of one revision, by object.
pub struct Requests {
    /// The revision that sends them.
    revision: Arc<ObjectReference>,
    account: Account,
    work: HashMap<ObjectId, Work>,
    running: usize,
    window: usize,
}

#[derive(Default)]
struct Work {
    attempt: Attempt,
    /// A dry run of the write has passed.
    checked: bool,
    /// The attempt's fault is that of a read.
    read_failed: bool,
    refusal: Option<Box<Refusal>>,
}

impl Requests {
    pub fn new(revision: Arc<ObjectReference>, account: Account) -> Self {
        Self { revision, account, work: HashMap::new(), running: 0, window: WINDOW }
    }

    /// Takes the number of the revision's objects.
    pub fn widen_for(&mut self, objects: usize) {
        self.window = WINDOW.max(objects / OBJECTS_PER_PLACE);
    }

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

    /// Forgets the failures of an object that needs nothing more.
    pub fn settle(&mut self, id: &Identity) {
        if !self.work.is_empty() && !self.is_running(id) {
            self.work.remove(id);
            self.tidy();
        }
    }

    /// Whether the last request for the object was refused for a lack of the account's rights.
    pub fn is_forbidden(&self, id: &Identity) -> bool {
        let fault = self.work.get(id).and_then(|work| work.attempt.fault.as_ref());
        self.account != Account::Server && fault.is_some_and(Failure::is_lack_of_rights)
    }

    /// Sends the request as the revision's account, when there is room and it is due.
    pub fn send(
        &mut self,
        id: &ObjectId,
        resource: &Arc<Resource>,
        cache: &Cache,
        plan: &mut Plan,
        request: impl FnOnce() -> Request,
    ) -> State {
        let account = self.account.clone();
        self.send_as(id, resource, cache, plan, || (request(), account))
    }

    /// Sends a read or a survey with the server's rights, as the watches have them. A teardown must be able to
    /// find that nothing is left, although the account has gone with its namespace.
    pub fn observe(
        &mut self,
        id: &ObjectId,
        resource: &Arc<Resource>,
        cache: &Cache,
        plan: &mut Plan,
        unknown: &Unknown,
    ) -> State {
        let request = match *unknown {
            Unknown::Contents { with_owners } => Request::Survey { with_owners },
            _ => Request::Read,
        };
        self.send_as(id, resource, cache, plan, || (request, Account::Server))
    }

    fn send_as(
        &mut self,
        id: &ObjectId,
        resource: &Arc<Resource>,
        cache: &Cache,
        plan: &mut Plan,
        request: impl FnOnce() -> (Request, Account),
    ) -> State {
        if self.running < self.window {
            let action = || {
                let changes = cache.objects.get(id).map_or(0, |cached| cached.changes);
                let (id, resource, revision) = (id.clone(), resource.clone(), self.revision.clone());
                let (request, account) = request();
                let action = ObjectAction::new(revision, id, resource, request, account);
                Action::Object(ObjectAction { changes, ..action })
            };
            self.running +=
                usize::from(plan.start(&mut self.work.entry(id.clone()).or_default().attempt, action));
        }
        let fault = self.work.get(id).and_then(|work| work.attempt.fault.as_ref());
        fault.map_or(State::Working, |failure| State::Problem(Problem::of(failure)))
    }

    /// Keeps an eye on an object that no watch reports.
    pub fn poll(&mut self, id: &ObjectId, resource: &Arc<Resource>, cache: &Cache, plan: &mut Plan) {
        let Some(cached) = cache.objects.get(id) else { return };
        let unwatched = !resource.watched || cached.live.as_ref().is_some_and(|live| live.group.is_none());
        let due = cached.seen_at + POLL;
        // After many failures, the attempt asks for the turn.
        let has_failed = self.work.get(id).is_some_and(|work| work.attempt.failures >= BRIEF_FAILURES);
        let can_send = unwatched && self.running < self.window && !self.is_running(id);
        if can_send && plan.may_send(due, !has_failed) {
            self.send(id, resource, cache, plan, || Request::Read);
        }
    }

    /// Takes the end of a request.
    pub fn finished(&mut self, action: &ObjectAction, failure: Option<Failure>, now: Timestamp) {
        self.running = self.running.saturating_sub(1);
        let work = self.work.entry(action.id.clone()).or_default();
        match (failure, &action.request) {
            (Some(Failure::Immutable(refusal)), _) => {
                *work = Work { refusal: Some(refusal), ..Work::default() }
            }
            (Some(failure), request) => {
                work.read_failed = matches!(request, Request::Read | Request::Survey { .. });
                // After a create has met an object, the write will be quite another one.
                let creates = matches!(request, Request::Apply(apply) if apply.target.is_none());
                work.checked &= !creates && !matches!(failure, Failure::Rejected(_));
                let unexplained = matches!(failure, Failure::Conflict | Failure::KindGone);
                work.attempt.fail(failure, now);
                if unexplained && work.attempt.failures >= SILENT_FAILURES {
                    work.attempt.fault =
                        Some(Failure::Transient("the server keeps answering 409 or 404".into()));
                }
            }
            (None, Request::Read | Request::Survey { .. }) if work.read_failed => *work = Work::default(),
            (None, Request::Read | Request::Survey { .. }) => work.attempt.running = false,
            (None, Request::Apply(apply)) if apply.dry_run => {
                // The failures still count: the real write may be the one that keeps failing.
                (work.checked, work.attempt.running) = (true, false);
            }
            (None, _) => drop(self.work.remove(&action.id)),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ObjectType, observed::cache::CachedObject};

    #[test]
    fn a_poll_waits_for_a_turn_whether_or_not_a_request_has_failed_before() {
        let type_ = Arc::new(ObjectType::new("v1", "Unwatched"));
        let (id, now) = (Identity::new(&type_, String::new(), "a".into()), Timestamp::UNIX_EPOCH + POLL * 9);
        let resource = Arc::new(Resource { type_, plural: "as".into(), namespaced: false, watched: false });
        let mut cache = Cache::default();
        cache.objects.insert(id.clone(), CachedObject::default().into());
        for failures in [0, 1, BRIEF_FAILURES] {
            let mut requests = Requests::new(Arc::default(), Account::Server);
            requests.work.entry(id.clone()).or_default().attempt.failures = failures;
            for (turn, actions) in [(None, 0), (Some(now), 1)] {
                let mut plan = Plan::with_turn(now, turn);
                requests.poll(&id, &resource, &cache, &mut plan);
                assert_eq!(
                    (plan.actions.len(), plan.retries().count()),
                    (actions, actions),
                    "{failures} failures"
                );
            }
        }
    }
}
