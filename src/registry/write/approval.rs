//! The writes that take the verb `approve`: each that would get a change past a deployment's manual approval.

use k8s_openapi::api::authorization::v1::ResourceAttributes;
use objectset_openapi::{
    VERSION, keys,
    v1::{ClusterObjectDeployment, Kind, KindInfo},
};
use objectset_storage::{Detail, Error, Freshness, Part, field::quote, json::Json};

use super::{
    AccessReview, ApiError, Writer,
    owners::owners,
    rights::{attributes, is_housekeeping},
};

const DEPLOYMENT: &KindInfo = ClusterObjectDeployment::INFO;

fn is_gated(deployment: &Json) -> bool {
    deployment["spec"]["approval"].text() == "Manual"
}

fn annotation<'a>(record: &'a Json, key: &str) -> Option<&'a str> {
    record["metadata"]["annotations"][key].as_str()
}

/// How far the annotation `keep` protects data.
fn protection(deployment: &Json) -> u8 {
    match annotation(deployment, keys::KEEP) {
        Some("false") => 0,
        None => 1,
        Some("true") => 3,
        Some(_) => 2,
    }
}

/// What about a write to a deployment takes the verb, as the start of a sentence.
fn privilege(new: &Json, old: &Json, deletes: bool) -> Option<&'static str> {
    let sets = |key| annotation(new, key).is_some() && annotation(new, key) != annotation(old, key);
    let is_same =
        |a: &Json, b: &Json| ["apiVersion", "kind", "name", "uid"].iter().all(|&key| a[key] == b[key]);
    let is_new_owner = |owner: &Json| !owners(old).iter().any(|known| is_same(known, owner));
    Some(match () {
        () if sets(keys::APPROVED) => "Approving a plan",
        () if !is_gated(old) => return None,
        // A deployment that is made anew has no gate.
        () if deletes => "Its approval is Manual, so deleting it",
        () if !is_gated(new) => "Its approval is Manual, and turning that off",
        () if owners(new).iter().any(is_new_owner) => "Its approval is Manual, so giving it an owner",
        // The teardown of an approved upgrade goes by these too.
        () if sets(keys::DISCARD) || protection(new) < protection(old) => {
            "Its approval is Manual, so giving its data up"
        }
        () => return None,
    })
}

/// Whether a write to a set does no more than pause or resume it.
fn only_pauses(new: &Json, old: &Json) -> bool {
    let rest = |set: &Json| {
        let mut set = set.clone();
        set.set(&["metadata", "managedFields"], Json::Null);
        set.set(&["metadata", "annotations", keys::PAUSED], "");
        set
    };
    rest(new) == rest(old)
}

/// Whether a write to a set only follows up on a deletion, of the set or of one of its owners. That has had the verb.
fn only_collects(new: &Json, old: &Json, deletes: bool, deployment: &Json) -> bool {
    let is_leaving = |record: &Json| !record["metadata"]["deletionTimestamp"].is_null();
    let is_its = |set: &Json| owners(set).iter().any(|owner| owner["uid"] == deployment["metadata"]["uid"]);
    let is_of_an_earlier_one = !owners(old).is_empty() && !is_its(old);
    is_housekeeping(new, old)
        && (is_leaving(deployment) || is_leaving(old) || is_of_an_earlier_one || (!deletes && is_its(new)))
}

impl Writer<'_, '_> {
    /// Fails if turning the record `old` into `new` takes the verb `approve`, and the author lacks it.
    pub(super) async fn require_approver(
        &self,
        reviews: &dyn AccessReview,
        new: &Json,
        old: &Json,
        deletes: bool,
    ) -> Result<(), ApiError> {
        let privilege = match self.subject.kind == DEPLOYMENT {
            true if deletes && !owners(old).is_empty() && self.is_collector(reviews).await? => None,
            true if self.request.part == Part::Status => {
                is_gated(old).then_some("Its approval is Manual, so writing its status")
            }
            true => privilege(new, old, deletes),
            false if !deletes && only_pauses(new, old) => None,
            false => self.privilege_for_set(reviews, new, old, deletes).await?,
        };
        let Some(privilege) = privilege else { return Ok(()) };
        let (group, name) = (self.subject.group, self.group_of(new));
        let approve = attributes("approve", group, DEPLOYMENT.plural);
        let approve =
            ResourceAttributes { name: Some(name.into()), version: Some(VERSION.into()), ..approve };
        if reviews.allows(self.request.user, approve).await? {
            return Ok(());
        }
        Err(self.subject.forbidden(format_args!(
            "User {} cannot approve {}.{group} {}. {privilege} takes that verb",
            quote(self.user_name()),
            DEPLOYMENT.plural,
            quote(name)
        )))
    }

    async fn privilege_for_set(
        &self,
        reviews: &dyn AccessReview,
        new: &Json,
        old: &Json,
        deletes: bool,
    ) -> Result<Option<&'static str>, ApiError> {
        let store = &self.registry.store;
        let found =
            store.get_with(Detail::WithoutPhases, DEPLOYMENT, self.group_of(new), Freshness::Latest).await;
        if let Err(Error::Damaged { .. }) = found {
            return Ok(Some("Its deployment is damaged and may need approval, so writing a revision"));
        }
        let Some(deployment) = self.checked(found)?.filter(|it| is_gated(it.json())) else { return Ok(None) };
        let is_collected =
            only_collects(new, old, deletes, deployment.json()) && self.is_collector(reviews).await?;
        Ok((!is_collected).then_some("The approval of its deployment is Manual, so writing a revision"))
    }
}
