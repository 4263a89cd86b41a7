//! The reads that come before any assessment: of Secrets, of kinds and of rights.

use std::sync::Arc;

use crate::{
    base::ObjectType,
    observed::KnownKind,
    request::{Action, Reply},
    rights::Review,
    schedule::{Due, Schedule},
    state::Group,
};

/// Reads the next Secret that is new or has changed, and looks for the kinds that are new.
pub fn look_up(Group { secrets, cache, .. }: &mut Group, schedule: &mut Schedule) {
    for (id, budget) in secrets.unread() {
        let Some(secret) = secrets.get_mut(&id) else { continue };
        let (keys, account) =
            (secret.demand.keys.iter().cloned().collect(), secret.demand.account(&secret.fetch));
        let fetch = || Action::FetchSecret { id, keys, budget, account, reply: Reply::pending() };
        if schedule.send(&mut secret.fetch, Due::NOW, fetch) {
            secret.begin_fetch();
            break;
        }
    }
    // One that is not served is tried again only when an object of it has its turn.
    for (type_, kind) in
        cache.kinds.iter_mut().filter(|(_, kind)| kind.resource.is_none() && !kind.is_unserved())
    {
        discover(type_, kind, schedule);
    }
}

pub fn discover(type_: &Arc<ObjectType>, kind: &mut KnownKind, schedule: &mut Schedule) {
    if schedule.send(&mut kind.attempt, Due::NOW, || Action::Discover(type_.clone(), Reply::pending())) {
        kind.asked_at = schedule.now;
    }
}

/// Asks for the rights of the revision or the deployment with this UID, if that is due.
pub fn review_rights(uid: &str, review: &mut Review, schedule: &mut Schedule) {
    if let Some((needs, due)) = review.question().zip(Due::for_review(review, schedule.now)) {
        let (uid, account) = (uid.into(), review.account().clone());
        let action = || Action::ReviewRights { uid, account, needs, reply: Reply::pending() };
        schedule.send(&mut review.attempt, due, action);
    }
}
