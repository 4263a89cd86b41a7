//! What becomes of the packed Secrets whose owners have changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    assess::{Deletion, Facts, MissingFact, NO_VOLUMES, Situation, Verdict, gate::gate},
    base::{Identity, ObjectType, Version},
    desired::{PendingReviews, SecretId},
    observed::{SecretContent, Secrets},
};

/// What to do about a packed Secret in this state.
pub enum SecretTask {
    /// Give it just these owners.
    Own(Version, Vec<OwnerReference>),
    /// Delete it, since it is left with none.
    Delete(Version, Box<Deletion>),
    /// Look again soon, since it is not known whether another group needs it.
    Await(Option<Box<PendingReviews>>),
}

/// The task of each packed Secret that has other owners than it should.
pub fn secret_tasks(secrets: &Secrets, situation: &Situation) -> Vec<(SecretId, SecretTask)> {
    let Situation { records, index, .. } = situation;
    let task = |(id, secret, owners): (&SecretId, &SecretContent, Vec<_>)| {
        let version = secret.version.clone();
        let object = Identity::new(&ObjectType::new("v1", "Secret"), id.namespace.clone(), id.name.clone());
        let facts = || Facts::of_dropped(secret.keep, index.packed_declared_by(&records.group, id, object));
        let task = match owners.is_empty().then(|| gate(&Facts { volumes: NO_VOLUMES, ..facts() })) {
            Some(Verdict::Delete(deletion)) => SecretTask::Delete(version, deletion),
            Some(Verdict::Wait(MissingFact::Declarations(undecided))) => SecretTask::Await(undecided.reviews),
            _ => SecretTask::Own(version, owners),
        };
        (id.clone(), task)
    };
    secrets.misowned(records.live_deployment()).map(task).collect()
}
