//! The verbs get and list, with their options and paging.

use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::{Stream, TryStreamExt};
use k8s_openapi::api::authentication::v1::UserInfo;
use objectset_openapi::v1::KindInfo;
use objectset_storage::{
    Account, Detail, Error, Freshness, Head, HeadRange, Object, Page, account_of,
    field::{Fault, FieldError, quote},
    group_of,
    json::Json,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    ApiError, Registry,
    error::Subject,
    selector::Selector,
    visibility::{Continuity, Viewer, view_has_changed},
};

/// The query parameters of a list or a watch. An empty string is an absent parameter.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    /// `labelSelector`: restricts the objects by their labels.
    pub label_selector: String,
    /// `fieldSelector`: restricts the objects by their fields.
    pub field_selector: String,
    /// `resourceVersion`: the version to list at or to watch from. `0` means any.
    pub resource_version: String,
    /// `resourceVersionMatch`: `Exact` or `NotOlderThan`.
    pub resource_version_match: String,
    /// `limit`: the most objects in one page.
    pub limit: Option<usize>,
    /// `continue`: the token from the previous page.
    pub continue_token: String,
    /// `sendInitialEvents`: whether a watch starts with the current objects and a bookmark.
    pub send_initial_events: Option<bool>,
}

/// One page of a list, with no content read yet.
pub struct Listing {
    pub page: Page,
    pub metadata: Json,
}

/// Where the next page starts.
#[derive(Serialize, Deserialize)]
struct Continuation {
    /// Absent once the snapshot has been compacted and the client goes on regardless.
    revision: Option<i64>,
    after: String,
}

impl Continuation {
    fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string())
    }

    fn decode(token: &str) -> Result<Self, ApiError> {
        let decoded =
            URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        let decoded = decoded.filter(|decoded| decoded.revision.is_none_or(|revision| revision > 0));
        decoded.ok_or_else(|| {
            ApiError::bad_request("invalid continue token: it is not one that this server gave out")
        })
    }
}

/// Reads a `resourceVersion` parameter: empty is the latest, `0` is any, and a number is at least that.
pub(super) fn freshness(resource_version: &str) -> Result<Freshness, ApiError> {
    match resource_version.parse() {
        _ if resource_version.is_empty() => Ok(Freshness::Latest),
        Ok(0) => Ok(Freshness::Any),
        Ok(revision @ 1..) => Ok(Freshness::AtLeast(revision)),
        _ => {
            Err(ApiError::bad_request(format_args!("invalid resource version: {}", quote(resource_version))))
        }
    }
}

impl ListOptions {
    /// Parses the label and field selectors.
    pub(super) fn selector(&self, kind: &KindInfo) -> Result<Selector, ApiError> {
        Selector::parse(kind, &self.label_selector, &self.field_selector)
    }

    /// The name that the field selector asks for. RBAC rules with `resourceNames` apply to it.
    pub fn selected_name(&self, kind: &KindInfo) -> Option<String> {
        self.selector(kind).ok()?.name().map(Into::into)
    }

    /// Fails with 422 on options that Kubernetes does not allow together in a list or, with `watch`, a watch.
    pub(super) fn validate(&self, watch: bool) -> Result<(), ApiError> {
        const MATCH: &str = "resourceVersionMatch";
        let matching = &*self.resource_version_match;
        let (matches, initial) = (!matching.is_empty(), self.send_initial_events.is_some());
        let (is_exact, is_not_older) = (matching == "Exact", matching == "NotOlderThan");
        let is_any_version = self.resource_version == "0";
        let supported: &[_] = if watch { &["NotOlderThan"] } else { &["Exact", "NotOlderThan"] };
        let forbidden = [
            (matches && !self.continue_token.is_empty(), MATCH, "cannot go with continue"),
            (matches && !watch && self.resource_version.is_empty(), MATCH, "needs a resourceVersion"),
            (is_exact && !watch && is_any_version, MATCH, "Exact cannot go with resourceVersion 0"),
            (matches && watch && !initial, MATCH, "needs sendInitialEvents in a watch"),
            (initial && watch && !is_not_older, MATCH, "must be NotOlderThan for sendInitialEvents"),
            (initial && !watch, "sendInitialEvents", "applies only to a watch"),
        ];
        let broken = forbidden.into_iter().filter(|(broken, ..)| *broken);
        let mut errors: Vec<_> =
            broken.map(|(_, field, why)| FieldError::new(field, Fault::Forbidden, why)).collect();
        if matches && !supported.contains(&matching) {
            let detail = format_args!("{}: supported values: {}", quote(matching), supported.join(", "));
            errors.push(FieldError::new(MATCH, Fault::NotSupported, detail));
        }
        if errors.is_empty() { Ok(()) } else { Err(ApiError::invalid_options("ListOptions", &errors)) }
    }

    /// The snapshot to list, the name to start after, and the size of a page.
    fn position(&self) -> Result<(Freshness, String, Option<usize>), ApiError> {
        let asked = freshness(&self.resource_version)?;
        if !self.continue_token.is_empty() {
            if let Freshness::AtLeast(_) = asked {
                let why = "specifying resource version is not allowed when using continue";
                return Err(ApiError::bad_request(why));
            }
            let Continuation { revision, after } = Continuation::decode(&self.continue_token)?;
            return Ok((revision.map_or(Freshness::Latest, Freshness::Exact), after, self.limit));
        }
        // Kubernetes' legacy rules: a limit makes a version exact, and version 0 ignores the limit.
        let exact = self.resource_version_match == "Exact"
            || self.resource_version_match.is_empty() && self.limit.is_some();
        Ok(match asked {
            Freshness::AtLeast(revision) if exact => (Freshness::Exact(revision), String::new(), self.limit),
            Freshness::Any => (asked, String::new(), None),
            _ => (asked, String::new(), self.limit),
        })
    }
}

impl Registry {
    /// Names an object of our group, for building errors about it.
    pub(super) fn subject<'a>(&'a self, kind: &'static KindInfo, name: &'a str) -> Subject<'a> {
        Subject { group: &self.group, kind, name }
    }

    /// Returns one object, no older than `resource_version`. A 404 always rests on the latest state.
    pub async fn get(
        &self,
        user: &UserInfo,
        kind: &'static KindInfo,
        name: &str,
        resource_version: &str,
    ) -> Result<Arc<Object>, ApiError> {
        let subject = self.subject(kind, name);
        let get = async |freshness| {
            self.store.get(kind, name, freshness).await.map_err(|error| subject.error(error))
        };
        let freshness = freshness(resource_version)?;
        let mut viewer = self.viewer(user, kind, "get", Some(name)).await?;
        let found = match get(freshness).await {
            // "Not found" can make the garbage collector delete things, so it is never a stale answer.
            Ok(None) if freshness != Freshness::Latest => get(Freshness::Latest).await,
            found => found,
        };
        if !viewer.sees_everything() {
            let stored = found.iter().flatten().find_map(|object| object.json()["spec"]["group"].as_str());
            let group = self
                .store
                .group(stored.unwrap_or(group_of(kind.kind, name)))
                .await
                .map_err(|error| subject.error(error))?;
            // Its group may have changed since it was read.
            let own = Vec::from_iter(found.iter().flatten().map(|object| account_of(kind, object.json())));
            if !viewer.sees(&group.accounts).await? || !viewer.sees(&own).await? {
                return Err(self.hidden(&viewer, name));
            }
        }
        found?.ok_or_else(|| subject.not_found())
    }

    /// The heads that match the selector and that the viewer sees. The outer error is a review's.
    pub(super) async fn visible_heads(
        &self,
        viewer: &mut Viewer,
        (kind, selector): (&'static KindInfo, &Selector),
        (freshness, after, limit): (Freshness, &str, Option<usize>),
    ) -> Result<Result<Page, Error>, ApiError> {
        // The cache tells at no cost which accounts will be met.
        let mut is_survey = !viewer.sees_everything();
        loop {
            let unreviewed = Mutex::new(BTreeSet::new());
            let filter = &|head: &Head, accounts: &[Account]| {
                selector.matches(head.summary())
                    && viewer.judge([head.account()].into_iter().chain(accounts)).unwrap_or_else(|account| {
                        let mut unreviewed = unreviewed.lock();
                        if !unreviewed.contains(account) {
                            unreviewed.insert(account.clone());
                        }
                        false
                    })
            };
            let (freshness, limit) = if is_survey { (Freshness::Any, None) } else { (freshness, limit) };
            let page = self.store.heads(kind, freshness, &HeadRange { after, limit, filter }).await;
            let unreviewed = unreviewed.into_inner();
            if page.is_err() || (unreviewed.is_empty() && !std::mem::take(&mut is_survey)) {
                return Ok(page);
            }
            is_survey = false;
            viewer.review(unreviewed).await?;
        }
    }

    /// Reads the objects of a page, one after the other.
    pub fn objects(
        &self,
        kind: &'static KindInfo,
        page: Page,
        detail: Detail,
    ) -> impl Stream<Item = Result<Arc<Object>, ApiError>> + use<> {
        let registry = self.clone();
        self.store
            .objects(page.objects, page.revision, detail)
            .map_err(move |error| registry.subject(kind, "").error(error))
    }

    /// Returns one page of the heads that match the selectors and that `user` sees, with a continue token if more remain.
    pub async fn list(
        &self,
        user: &UserInfo,
        kind: &'static KindInfo,
        options: &ListOptions,
    ) -> Result<Listing, ApiError> {
        options.validate(false)?;
        let selector = options.selector(kind)?;
        let (freshness, after, limit) = options.position()?;
        let mut viewer = self.viewer(user, kind, "list", selector.name()).await?;
        // The store's count of what follows includes hidden records. One more of their own shows whether any does.
        let is_limited = !viewer.sees_everything();
        let wanted = limit.map(|limit| limit.saturating_add(is_limited.into()));
        let page = self.visible_heads(&mut viewer, (kind, &selector), (freshness, &after, wanted)).await?;
        let mut page = page.map_err(|error| {
            let offers_token = matches!(error, Error::Expired(_)) && !options.continue_token.is_empty();
            let error = self.subject(kind, "").error(error);
            if offers_token {
                error.with_continue(Continuation { revision: None, after: after.clone() }.encode())
            } else {
                error
            }
        })?;
        if self.shown.note(&viewer) == Continuity::Changed && !options.continue_token.is_empty() {
            return Err(view_has_changed());
        }
        if is_limited {
            page.remaining = page.objects.drain(page.objects.len().min(limit.unwrap_or(usize::MAX))..).len();
        }
        let mut metadata = Json::from_iter([("resourceVersion", page.revision.to_string().into())]);
        if let Some(last) = page.objects.last().filter(|_| page.remaining > 0) {
            let next = Continuation { revision: Some(page.revision), after: last.name().into() };
            metadata.set(&["continue"], next.encode());
            let is_counted = selector.is_empty() && !is_limited;
            metadata.set(&["remainingItemCount"], is_counted.then_some(page.remaining as i64));
        }
        Ok(Listing { page, metadata })
    }
}
