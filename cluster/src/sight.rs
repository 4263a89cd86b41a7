//! The rights with which a user sees every record, and not only those of their own accounts.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client};
use objectset_openapi::{
    VERSION,
    v1::{KINDS, KindInfo},
};

/// The subresource that stands for every record. Nothing is served under it.
const ALL: &str = "all";

/// The rights of which any one shows every record of a kind, or the one of this `name`, to a request with this verb.
///
/// kube-controller-manager's informers may list and watch everything but get nothing, so the verb itself counts too.
pub fn rights_to_see_all(
    group: &str,
    kind: &KindInfo,
    verb: &str,
    name: Option<&str>,
) -> Vec<ResourceAttributes> {
    let mut rights = vec![(verb, Some(ALL)), ("get", Some(ALL)), ("escalate", None)];
    rights.dedup();
    let attributes = |(verb, subresource): (&str, Option<&str>)| ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        version: Some(VERSION.into()),
        resource: Some(kind.plural.into()),
        subresource: subresource.map(Into::into),
        name: name.map(Into::into),
        ..Default::default()
    };
    rights.into_iter().map(attributes).collect()
}

/// Whether the client's lists have every record of both kinds.
pub async fn lists_all_records(client: &Client, group: &str) -> kube::Result<bool> {
    'kinds: for kind in KINDS {
        for right in rights_to_see_all(group, kind, "list", None) {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = Some(right);
            let answer = Api::all(client.clone()).create(&Default::default(), &review).await?;
            if answer.status.is_some_and(|status| status.allowed) {
                continue 'kinds;
            }
        }
        return Ok(false);
    }
    Ok(true)
}
