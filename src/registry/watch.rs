//! The verb watch: the store's changes as a client with its selector and its rights sees them.

use std::{collections::VecDeque, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::authentication::v1::UserInfo;
use objectset_openapi::v1::KindInfo;
use objectset_storage::{Change, Detail, Freshness, Head, Object, Watch, json::Json};
use parking_lot::Mutex;

use super::{
    ApiError, ListOptions, Registry,
    read::freshness,
    selector::Selector,
    visibility::{Continuity, Viewer, view_has_changed},
};

const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// The type of a watch event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum EventType {
    /// The object was created, has come to match the selectors, or was there when the watch began.
    Added,
    /// The object changed, and still matches the selectors.
    Modified,
    /// The object was deleted, or no longer matches the selectors.
    Deleted,
    /// Nothing changed. The event carries a `resourceVersion` to resume from.
    Bookmark,
}

/// An open watch on the objects of one kind that match a request's selectors.
pub struct Subscription {
    registry: Registry,
    kind: &'static KindInfo,
    selector: Selector,
    viewer: Viewer,
    /// Whether the client had the same rights when it got the version that it has resumed from.
    continuity: Continuity,
    watch: Watch,
    detail: Detail,
    /// The objects that were there at the start, until all are returned. The lock only keeps this `Sync`.
    initial: Option<Mutex<Objects>>,
    /// A bookmark is to follow them.
    marks_their_end: bool,
    /// The changes whose turn has come, before the selectors and the rights are applied.
    ready: VecDeque<Change>,
}

type Objects = BoxStream<'static, Result<Arc<Object>, ApiError>>;

impl Registry {
    /// Opens a watch. It starts with the current objects unless a `resourceVersion` other than `0` is given;
    /// `sendInitialEvents` overrides that. Each object comes in the given `detail`.
    pub(crate) async fn watch(
        &self,
        user: &UserInfo,
        detail: Detail,
        kind: &'static KindInfo,
        options: &ListOptions,
    ) -> Result<Subscription, ApiError> {
        options.validate(true)?;
        let selector = options.selector(kind)?;
        let failed = |error| self.subject(kind, "").error(error);
        let freshness = freshness(&options.resource_version)?;
        let initial = options.send_initial_events.unwrap_or(!matches!(freshness, Freshness::AtLeast(_)));
        let mut viewer = self.viewer(user, kind, "watch", selector.name()).await?;
        let resumed =
            if let Freshness::AtLeast(revision) = freshness { (!initial).then_some(revision) } else { None };
        let position = (resumed.map_or(freshness, |_| Freshness::Any), "", (!initial).then_some(0));
        let mut page = self.visible_heads(&mut viewer, (kind, &selector), position).await?.map_err(failed)?;
        page.revision = resumed.unwrap_or(page.revision);
        let continuity =
            Some(self.shown.note(&viewer)).filter(|_| resumed.is_some()).unwrap_or(Continuity::Same);
        Ok(Subscription {
            watch: self.store.watch(kind, page.revision).await.map_err(failed)?,
            initial: initial.then(|| self.objects(kind, page, detail).boxed().into()),
            marks_their_end: options.send_initial_events == Some(true),
            registry: self.clone(),
            ready: VecDeque::new(),
            kind,
            selector,
            viewer,
            continuity,
            detail,
        })
    }
}

impl Subscription {
    /// Waits for the next event. Cancel safe. An error ends the subscription.
    pub async fn next(&mut self) -> Result<(EventType, Json), ApiError> {
        if self.continuity == Continuity::Changed {
            return Err(view_has_changed());
        }
        if let Some(initial) = &mut self.initial {
            if let Some(object) = initial.get_mut().next().await {
                return Ok((EventType::Added, object?.json().clone()));
            }
            self.initial = None;
            if self.marks_their_end {
                let mut end = self.bookmark_object();
                end.set(&["metadata", "annotations", INITIAL_EVENTS_END], "true");
                return Ok((EventType::Bookmark, end));
            }
        }
        let (registry, kind) = (self.registry.clone(), self.kind);
        let failed = |error| registry.subject(kind, "").error(error);
        let (event, head, revision) = loop {
            match self.ready.front().cloned() {
                None => self.ready = self.watch.next_changes().await.map_err(failed)?.into(),
                Some(change) => match self.as_seen(&change).await? {
                    Some((event, head)) => break (event, head, change.revision),
                    None => drop(self.ready.pop_front()),
                },
            }
        };
        let is_old = event == EventType::Deleted;
        let object = registry.store.object(&head, revision - i64::from(is_old), self.detail).await;
        let mut json = object.map_err(failed)?.json().clone();
        if is_old {
            json.set(&["metadata", "resourceVersion"], revision.to_string());
        }
        self.ready.pop_front();
        Ok((event, json))
    }

    /// An object that enters the selection is added, and one that leaves it is deleted.
    async fn as_seen(&mut self, change: &Change) -> Result<Option<(EventType, Arc<Head>)>, ApiError> {
        let [before, after] = &change.accounts;
        // A whole group comes into view or goes out of it, and no version of its other records says so.
        if change.changes_accounts() && self.viewer.sees(before).await? != self.viewer.sees(after).await? {
            return Err(view_has_changed());
        }
        let is_selected =
            |head: &Arc<Head>| head.kind() == self.kind && self.selector.matches(head.summary());
        let seen = match [&change.old, &change.new].map(|side| side.clone().filter(is_selected)) {
            [None, None] => return Ok(None),
            [None, Some(new)] => (EventType::Added, new),
            [Some(_), Some(new)] => (EventType::Modified, new),
            [Some(old), None] => (EventType::Deleted, old),
        };
        Ok(self.viewer.sees(if after.is_empty() { before } else { after }).await?.then_some(seen))
    }

    /// Reviews the caller's rights again. If they have changed, the next event ends the subscription.
    pub async fn review(&mut self) -> Result<(), ApiError> {
        let (registry, kind) = (&self.registry, self.kind);
        let mut viewer = registry.viewer(self.viewer.user(), kind, "watch", self.viewer.name()).await?;
        let surveyed = registry
            .visible_heads(&mut viewer, (kind, &self.selector), (Freshness::Any, "", Some(0)))
            .await?;
        surveyed.map_err(|error| registry.subject(kind, "").error(error))?;
        registry.shown.note(&viewer);
        if viewer.contradicts(&self.viewer) {
            self.continuity = Continuity::Changed;
        }
        self.viewer = viewer;
        Ok(())
    }

    /// Fails if the client must list again before its next watch, since it may have missed a change of its rights.
    pub fn check_resumable(&self) -> Result<(), ApiError> {
        if self.continuity == Continuity::Same { Ok(()) } else { Err(view_has_changed()) }
    }

    /// Returns a bookmark that says how far the subscription has come, unless events are still waiting.
    pub fn bookmark(&self) -> Option<Json> {
        (self.initial.is_none() && self.ready.is_empty()).then(|| self.bookmark_object())
    }

    fn bookmark_object(&self) -> Json {
        let mut object = Json::from_iter([
            ("apiVersion", self.registry.api_version().into()),
            ("kind", self.kind.kind.into()),
        ]);
        object.set(&["metadata", "resourceVersion"], self.watch.revision().to_string());
        object
    }
}
