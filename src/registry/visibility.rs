//! Which records a caller sees: those of the groups whose every account they may impersonate, or else all.
//!
//! RBAC cannot filter a list of a cluster-scoped kind, so this does, with one review for each distinct account.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use lru::LruCache;
use objectset_cluster::rights_to_see_all;
use objectset_openapi::v1::{KindInfo, ServiceAccountReference};
use objectset_storage::{Account, field::quote};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

use super::{AccessReview, ApiError, Registry};

const CONCURRENT_REVIEWS: usize = 16;
/// The bounds of what is remembered between a caller's list and their watches.
const REMEMBERED_CALLERS: NonZeroUsize = NonZeroUsize::new(512).expect("not zero");
const REMEMBERED_ACCOUNTS: usize = 1_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

/// The right to use an account.
pub(super) fn impersonation(account: &ServiceAccountReference) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some("impersonate".into()),
        group: Some(String::new()),
        resource: Some("serviceaccounts".into()),
        namespace: Some(account.namespace.clone()),
        name: Some(account.name.clone()),
        ..Default::default()
    }
}

/// The 410 that makes a client list again.
pub(super) fn view_has_changed() -> ApiError {
    ApiError::new(StatusCode::GONE, "Expired", "which records you may see may have changed; list them again")
}

/// What one request's caller may see.
pub(super) struct Viewer {
    user: UserInfo,
    kind: &'static KindInfo,
    name: Option<String>,
    /// `None` if nothing could ever be hidden from them.
    reviews: Option<Arc<dyn AccessReview>>,
    sight: Sight,
}

#[derive(Clone)]
enum Sight {
    Everything,
    /// Whether they may use each account that has been reviewed.
    Accounts(BTreeMap<ServiceAccountReference, bool>),
}

impl Sight {
    /// Whether the two disagree on something that both know of.
    fn contradicts(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Everything, Self::Everything) => false,
            (Self::Accounts(ours), Self::Accounts(theirs)) => {
                ours.iter().any(|(account, verdict)| theirs.get(account).is_some_and(|it| it != verdict))
            }
            _ => true,
        }
    }
}

impl Registry {
    /// Finds out whether `user` sees all that a request with this verb can be about.
    pub(super) async fn viewer(
        &self,
        user: &UserInfo,
        kind: &'static KindInfo,
        verb: &str,
        name: Option<&str>,
    ) -> Result<Viewer, ApiError> {
        let reviews =
            self.reviews.clone().filter(|it| self.requires_service_account && !it.is_superuser(user));
        let mut sight = Sight::Everything;
        if let Some(reviews) = &reviews {
            sight = Sight::Accounts(BTreeMap::new());
            // The answers for no name serve every request, so they come first.
            let names = std::iter::once(None).chain(name.map(Some));
            for right in
                Vec::from_iter(names.flat_map(|name| rights_to_see_all(&self.group, kind, verb, name)))
            {
                if reviews.allows(user, right).await? {
                    sight = Sight::Everything;
                    break;
                }
            }
        }
        Ok(Viewer { user: user.clone(), kind, name: name.map(Into::into), reviews, sight })
    }

    /// The 403 for a record that is hidden. It tells nothing of the record.
    pub(super) fn hidden(&self, Viewer { user, kind, .. }: &Viewer, name: &str) -> ApiError {
        let user = quote(user.username.as_deref().unwrap_or_default());
        self.subject(kind, name).forbidden(format_args!(
            "User {user} cannot see it: that takes impersonate on every ServiceAccount of its group, or get on \
             {}/all, which the role objectset-viewer has",
            kind.plural
        ))
    }
}

impl Viewer {
    pub fn user(&self) -> &UserInfo {
        &self.user
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn sees_everything(&self) -> bool {
        matches!(self.sight, Sight::Everything)
    }

    /// Whether they see what has these accounts. The error is an account that must be [reviewed](Self::review) first.
    pub fn judge<'a>(
        &self,
        accounts: impl IntoIterator<Item = &'a Account>,
    ) -> Result<bool, &'a ServiceAccountReference> {
        let Sight::Accounts(verdicts) = &self.sight else { return Ok(true) };
        for account in accounts {
            let Some(account) = account else { return Ok(false) };
            if !*verdicts.get(account).ok_or(account)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn review(&mut self, accounts: BTreeSet<ServiceAccountReference>) -> Result<(), ApiError> {
        let (Sight::Accounts(verdicts), Some(reviews), user) = (&mut self.sight, &self.reviews, &self.user)
        else {
            return Ok(());
        };
        let review = |account| async move {
            Ok::<_, ApiError>((reviews.allows(user, impersonation(&account)).await?, account))
        };
        let answers: Vec<_> =
            stream::iter(accounts).map(review).buffer_unordered(CONCURRENT_REVIEWS).try_collect().await?;
        verdicts.extend(answers.into_iter().map(|(verdict, account)| (account, verdict)));
        Ok(())
    }

    /// Like [`Self::judge`], with the reviews that it takes. Cancel safe.
    pub async fn sees(&mut self, accounts: &[Account]) -> Result<bool, ApiError> {
        loop {
            match self.judge(accounts) {
                Ok(verdict) => return Ok(verdict),
                Err(account) => self.review([account.clone()].into()).await?,
            }
        }
    }

    /// Whether the caller's rights were different in an `earlier` look.
    pub fn contradicts(&self, earlier: &Self) -> bool {
        self.sight.contradicts(&earlier.sight)
    }
}

/// What each caller was last shown. A watch that resumes a list or another watch must see the same, or its client would
/// miss records, or keep those that are hidden now.
pub(super) struct Shown(Mutex<LruCache<Vec<u8>, Showing>>);

struct Showing {
    sight: Sight,
    at: Instant,
    /// Another client of the same caller may not have heard of that change yet.
    changed_at: Option<Instant>,
}

/// How a caller's rights compare with those of their last list or watch.
#[derive(PartialEq)]
pub(super) enum Continuity {
    Same,
    Changed,
    /// Another replica has served that, or it was long ago, or it may have been before a recent change.
    Unknown,
}

impl Default for Shown {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED_CALLERS)))
    }
}

impl Shown {
    /// Notes what a viewer is shown now.
    pub fn note(&self, Viewer { user, kind, name, reviews, sight }: &Viewer) -> Continuity {
        if reviews.is_none() {
            return Continuity::Same;
        }
        let caller = serde_json::json!([user.username, user.groups, kind.plural, name]).to_string();
        let (caller, mut shown) = (digest(&SHA256, caller.as_bytes()).as_ref().to_vec(), self.0.lock());
        let is_recent = |time: &Instant| time.elapsed() < REMEMBERED_FOR;
        let earlier = shown.pop(&caller).filter(|earlier| is_recent(&earlier.at));
        let mut changed_at = earlier.as_ref().and_then(|earlier| earlier.changed_at).filter(is_recent);
        let earlier = earlier.map(|earlier| earlier.sight);
        let continuity = match &earlier {
            Some(earlier) if earlier.contradicts(sight) => {
                changed_at = Some(Instant::now());
                Continuity::Changed
            }
            _ if changed_at.is_some() => Continuity::Unknown,
            None if matches!(sight, Sight::Accounts(_)) => Continuity::Unknown,
            _ => Continuity::Same,
        };
        let merged = match (earlier, sight.clone()) {
            (Some(Sight::Accounts(mut all)), Sight::Accounts(mut latest)) => {
                all.append(&mut latest);
                Sight::Accounts(all)
            }
            (_, latest) => latest,
        };
        if !matches!(&merged, Sight::Accounts(all) if all.len() > REMEMBERED_ACCOUNTS) {
            shown.put(caller, Showing { sight: merged, at: Instant::now(), changed_at });
        }
        continuity
    }
}
