//! The verb watch: the store's changes as a client with a selector sees them.

use std::{collections::VecDeque, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use objectset_openapi::v1::KindInfo;
use objectset_storage::{Change, Detail, Freshness, Head, HeadRange, Object, Page, Watch, json::Json};
use parking_lot::Mutex;

use super::{ApiError, ListOptions, Registry, read::freshness, selector::Selector};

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
    watch: Watch,
    detail: Detail,
    /// The objects that were there at the start, until all are returned. The lock only keeps this `Sync`.
    initial: Option<Mutex<Objects>>,
    /// A bookmark is to follow them.
    marks_their_end: bool,
    ready: VecDeque<Seen>,
}

type Objects = BoxStream<'static, Result<Arc<Object>, ApiError>>;

/// A change as a selector shows it.
struct Seen {
    event: EventType,
    head: Arc<Head>,
    revision: i64,
}

impl Registry {
    /// Opens a watch. It starts with the current objects unless a `resourceVersion` other than `0` is given;
    /// `sendInitialEvents` overrides that. Each object comes in the given `detail`.
    pub(crate) async fn watch(
        &self,
        detail: Detail,
        kind: &'static KindInfo,
        options: &ListOptions,
    ) -> Result<Subscription, ApiError> {
        options.validate(true)?;
        let selector = options.selector(kind)?;
        let failed = |error| self.subject(kind, "").error(error);
        let freshness = freshness(&options.resource_version)?;
        let initial = options.send_initial_events.unwrap_or(!matches!(freshness, Freshness::AtLeast(_)));
        let page = match freshness {
            Freshness::AtLeast(revision) if !initial => Page { objects: Vec::new(), revision, remaining: 0 },
            _ => {
                let filter = &|each: &Head| selector.matches(each.summary());
                let range = HeadRange { after: "", limit: (!initial).then_some(0), filter };
                self.store.heads(kind, freshness, &range).await.map_err(failed)?
            }
        };
        Ok(Subscription {
            watch: self.store.watch(kind, page.revision).await.map_err(failed)?,
            initial: initial.then(|| self.objects(kind, page, detail).boxed().into()),
            marks_their_end: options.send_initial_events == Some(true),
            registry: self.clone(),
            ready: VecDeque::new(),
            kind,
            selector,
            detail,
        })
    }
}

impl Subscription {
    /// Waits for the next event. Cancel safe. An error ends the subscription.
    pub async fn next(&mut self) -> Result<(EventType, Json), ApiError> {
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
        let failed = |error| self.registry.subject(self.kind, "").error(error);
        while self.ready.is_empty() {
            let changes = self.watch.next_changes().await.map_err(failed)?;
            self.ready =
                changes.into_iter().filter_map(|change| as_seen_through(&self.selector, change)).collect();
        }
        let Seen { event, ref head, revision } = self.ready[0];
        let is_old = event == EventType::Deleted;
        let object = self.registry.store.object(head, revision - i64::from(is_old), self.detail).await;
        let mut json = object.map_err(failed)?.json().clone();
        if is_old {
            json.set(&["metadata", "resourceVersion"], revision.to_string());
        }
        self.ready.pop_front();
        Ok((event, json))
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

/// An object that enters the selection is added, and one that leaves it is deleted.
fn as_seen_through(selector: &Selector, Change { revision, old, new, .. }: Change) -> Option<Seen> {
    let (event, head) = match [old, new].map(|side| side.filter(|head| selector.matches(head.summary()))) {
        [None, None] => return None,
        [None, Some(new)] => (EventType::Added, new),
        [Some(_), Some(new)] => (EventType::Modified, new),
        [Some(old), None] => (EventType::Deleted, old),
    };
    Some(Seen { event, head, revision })
}
