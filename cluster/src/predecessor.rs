//! The reads and dry runs that prove a dropped object to be what a write is refused for.

use kube::core::Status;
use objectset_rollout::{Failure, Holding, ObjectId, Predecessor, Shortage};
use serde_json::Value;

use super::{
    Address,
    apply::Writer,
    refusal::{self, Setback},
};

impl Writer<'_> {
    /// The object without which the write would not have met this refusal, if the upgrade drops one.
    pub(super) async fn find_predecessor(&self, status: &Status) -> Result<Option<Predecessor>, Failure> {
        let failure = refusal::failure(status, &self.address);
        // An invalid name, or an immutable field, would pass in a predecessor's place too.
        let is_update = self.apply.target.is_some() && !status.message.contains("already allocated");
        let is_own_fault =
            refusal::blamed(status).iter().any(|field| is_update || field.starts_with("metadata"));
        let is_possible = self.apply.may_have_predecessor() && !failure.is_lack_of_rights() && !is_own_fault;
        let (Failure::Rejected(reason), true) = (failure, is_possible) else { return Ok(None) };
        let shortage = self.apply.shortage(&status.message);
        let mut holders = Vec::<(&ObjectId, Holding, Value)>::new();
        for id in shortage.suspects() {
            let live = match self.cluster.read(&Address::of(self.resource, id)).await {
                Err(failure) if failure.is_lack_of_rights() => None,
                answer => answer?.decode()?,
            };
            holders.extend(live.and_then(|live| Some((id, shortage.holding(&live)?, live))));
        }
        let Some((id, holding, live)) = holders.first() else { return Ok(None) };
        let lives = Vec::from_iter(holders.iter().map(|(.., live)| live));
        let is_proved = match holding {
            // A quota is the last thing that the server checks, and counts an object under any name.
            Holding::Quota => true,
            Holding::Allocation | Holding::Named => self.fits_in_place_of(&lives, &shortage).await?,
            Holding::SharedHost => {
                self.refusal_of(shortage.with_other_hosts()).await?.is_none()
                    && self.fits_in_place_of(&lives, &shortage).await?
            }
        };
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default().into();
        Ok(is_proved.then(|| Predecessor {
            id: (*id).clone(),
            uid,
            reason,
            holds_quota: *holding == Holding::Quota,
        }))
    }

    /// Whether the manifest is accepted in place of the first of the `holders`, or is refused only for another of them.
    async fn fits_in_place_of(&self, holders: &[&Value], shortage: &Shortage<'_>) -> Result<bool, Failure> {
        let Some(message) = self.refusal_of(shortage.in_place_of(holders)).await? else { return Ok(true) };
        let next = self.apply.shortage(&message);
        Ok(holders.iter().skip(1).any(|other| next.holding(other) == Some(Holding::Named)))
    }

    /// Why the server would not create the object, unless that is only because its name is taken.
    async fn refusal_of(&self, object: Result<Value, String>) -> Result<Option<String>, Failure> {
        match self.create(&object.map_err(Failure::Rejected)?, true).await {
            Ok(_) => Ok(None),
            Err(Setback::Refused(status)) => Ok((status.reason != "AlreadyExists").then_some(status.message)),
            Err(Setback::Failed(failure)) => Err(failure),
        }
    }
}
