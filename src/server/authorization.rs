//! Asking kube-apiserver whether a caller may do something.

use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{
        FieldSelectorAttributes, LabelSelectorAttributes, NonResourceAttributes, ResourceAttributes,
        SubjectAccessReview, SubjectAccessReviewSpec,
    },
};
use kube::{Api, Client, api::PostParams};
use objectset_openapi::VERSION;
use objectset_storage::{Part, field::quote};

use super::{Query, Route, Verb, review_cache::ReviewCache, route::Target};
use crate::registry::{AccessReview, ApiError};

const SUPERUSERS: &str = "system:masters";

/// Authorizes requests through SubjectAccessReviews, and remembers the answers briefly.
pub(super) struct Authorizer {
    reviews: Api<SubjectAccessReview>,
    /// Holds the reason of a denial.
    verdicts: ReviewCache<Result<(), String>>,
}

impl Authorizer {
    /// Creates an authorizer that sends its reviews through `client`.
    pub fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), verdicts: ReviewCache::new() }
    }

    /// Fails with 403 unless `user` may do `verb` on the route. `system:masters` needs no review.
    pub async fn authorize(
        &self,
        user: &UserInfo,
        route: &Route,
        verb: Verb,
        query: &Query,
    ) -> Result<(), ApiError> {
        if self.is_superuser(user) {
            return Ok(());
        }
        let mut spec = SubjectAccessReviewSpec::default();
        match &route.target {
            Some(target) => spec.resource_attributes = Some(attributes(target, verb, query)),
            None => {
                let path = Some(if route.path.is_empty() { "/" } else { &route.path }.into());
                let verb = Some(verb.name().into());
                spec.non_resource_attributes = Some(NonResourceAttributes { path, verb });
            }
        }
        self.review(user, spec).await?.map_err(|reason| forbidden(user, route, verb, &reason))
    }

    /// Asks about what `spec` describes. The inner error is the reason of a denial.
    async fn review(
        &self,
        user: &UserInfo,
        spec: SubjectAccessReviewSpec,
    ) -> Result<Result<(), String>, ApiError> {
        let UserInfo { username, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec { user: username, uid, groups, extra, ..spec };
        let question = serde_json::to_vec(&spec).map_err(ApiError::internal)?;
        let review = async {
            let review = SubjectAccessReview { spec, ..Default::default() };
            let status =
                self.reviews.create(&PostParams::default(), &review).await?.status.unwrap_or_default();
            Ok(if status.allowed { Ok(()) } else { Err(status.reason.unwrap_or_default()) })
        };
        self.verdicts.answer(&question, review).await
    }
}

impl AccessReview for Authorizer {
    fn is_superuser(&self, user: &UserInfo) -> bool {
        user.groups.iter().flatten().any(|group| group == SUPERUSERS)
    }

    fn allows<'a>(
        &'a self,
        user: &'a UserInfo,
        attributes: ResourceAttributes,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        let spec = SubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        Box::pin(async move { Ok(self.review(user, spec).await?.is_ok()) })
    }
}

/// What a request for one of our resources asks for.
pub(super) fn attributes(target: &Target, verb: Verb, query: &Query) -> ResourceAttributes {
    let selects = matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection) && target.name.is_none();
    let selector =
        |name| Some(query.text(name).to_owned()).filter(|selector| selects && !selector.is_empty());
    let selected_name = || {
        let options = query.list_options().ok().filter(|_| selects && verb != Verb::DeleteCollection)?;
        options.selected_name(target.kind)
    };
    ResourceAttributes {
        verb: Some(verb.name().into()),
        group: Some(target.group.clone()),
        version: Some(VERSION.into()),
        resource: Some(target.kind.plural.into()),
        subresource: (target.part == Part::Status).then(|| "status".into()),
        name: target.name.clone().or_else(selected_name),
        namespace: None,
        label_selector: selector("labelSelector")
            .map(|raw| LabelSelectorAttributes { raw_selector: Some(raw), requirements: None }),
        field_selector: selector("fieldSelector")
            .map(|raw| FieldSelectorAttributes { raw_selector: Some(raw), requirements: None }),
    }
}

fn forbidden(user: &UserInfo, route: &Route, verb: Verb, reason: &str) -> ApiError {
    let user = quote(user.username.as_deref().unwrap_or_default());
    let who = format!("forbidden: User {user} cannot {}", verb.name());
    let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    let Some(Target { group, kind, .. }) = &route.target else {
        let message = format!("{who} path {}{reason}", quote(&route.path));
        return ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message);
    };
    let (plural, resource) = (kind.plural, route.resource_name());
    let message = format!(
        "{plural}.{group} is {who} resource {resource:?} in API group {group:?} at the cluster scope{reason}"
    );
    ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message).about(group, plural, route.name())
}
