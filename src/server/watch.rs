//! Streams the events of a watch to a client.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http::StatusCode;
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use objectset_storage::json::{Json, Part, Pieces};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::{self, error::SendTimeoutError},
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};

use super::{
    Query, Server, Verb, authorization, listener,
    load::Place,
    presentation::Presenter,
    response::{self, Response},
    route::Target,
    websocket::Handshake,
};
use crate::registry::{AccessReview, ApiError, EventType, Subscription};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// With the time for which an answer is cached, a change of rights shows within a minute.
const REVIEW_INTERVAL: Duration = Duration::from_secs(20);
/// A watch with no timeout of its own ends after between one and two of these, as in kube-apiserver.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// A client that takes nothing for this long, while events wait, is cut off.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Large events go out in pieces of this size, so that a slow client can be told from a stalled one.
const PIECE_BYTES: usize = 256 << 10;
const QUEUED_PIECES: usize = 1;

impl Server {
    /// Starts a watch, and answers with its stream of events. `place` is held until the watch ends.
    pub(super) async fn watch(
        self: &Arc<Self>,
        user: &UserInfo,
        target: &Target,
        query: &Query,
        presenter: Presenter,
        handshake: Option<Handshake>,
        place: Place,
    ) -> Result<Response, ApiError> {
        let mut options = query.list_options()?;
        if let Some(name) = &target.name {
            options.field_selector = format!("metadata.name={name}");
        }
        let timeout = match query.integer("timeoutSeconds")? {
            Some(seconds @ 1..) => Duration::from_secs(seconds.unsigned_abs()).min(MAX_TIMEOUT),
            _ => DEFAULT_TIMEOUT.mul_f64(rand::random_range(1.0..2.0)),
        };
        let (sender, mut receiver) = mpsc::channel(QUEUED_PIECES);
        let mut pump = Pump {
            subscription: self.registry.watch(user, presenter.detail(), target.kind, &options).await?,
            user: user.clone(),
            attributes: authorization::attributes(target, Verb::Watch, query),
            presenter,
            last_event: self.last_event.clone(),
            sender,
            bookmarks: query.flag("allowWatchBookmarks") == Some(true),
            sent_columns: false,
        };
        let (server, cut_off) = (self.clone(), listener::cut_off());
        tokio::spawn(async move {
            server.metrics.watches.inc();
            if let Err(SendTimeoutError::Timeout(_)) = pump.run(&server, timeout).await {
                server.metrics.stalled_watches.inc();
                cut_off.cancel();
            }
            server.metrics.watches.dec();
            drop(place);
        });
        if let Some(handshake) = handshake {
            return Ok(handshake.accept(receiver));
        }
        Ok(response::streaming(StatusCode::OK, stream::poll_fn(move |context| receiver.poll_recv(context))))
    }
}

struct Pump {
    subscription: Subscription,
    user: UserInfo,
    /// What the watch was authorized for.
    attributes: ResourceAttributes,
    presenter: Presenter,
    last_event: LastEvent,
    sender: mpsc::Sender<Bytes>,
    bookmarks: bool,
    sent_columns: bool,
}

type Sent = Result<(), SendTimeoutError<Bytes>>;

impl Pump {
    async fn run(&mut self, server: &Server, timeout: Duration) -> Sent {
        let mut bookmarks = interval_at(Instant::now() + BOOKMARK_INTERVAL, BOOKMARK_INTERVAL);
        let mut reviews = interval_at(Instant::now() + REVIEW_INTERVAL, REVIEW_INTERVAL);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut timeout = std::pin::pin!(sleep(timeout));
        let mut closing = std::pin::pin!(server.closing.cancelled());
        loop {
            tokio::select! {
                event = self.subscription.next() => match event {
                    Ok((event, object)) => self.send_event(event, &object).await?,
                    Err(error) => return self.send_error(&error).await,
                },
                _ = bookmarks.tick() => self.send_bookmark().await?,
                // The client's next watch is told why.
                _ = reviews.tick() => if !self.is_still_allowed(server).await {
                    return self.send_end().await;
                },
                () = &mut timeout => return self.send_end().await,
                () = &mut closing => return self.send_end().await,
                () = self.sender.closed() => return Ok(()),
            }
            // A long run of ready events must not keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn is_still_allowed(&mut self, Server { authorizer, .. }: &Server) -> bool {
        authorizer.is_superuser(&self.user)
            || (matches!(authorizer.allows(&self.user, self.attributes.clone()).await, Ok(true))
                && self.subscription.review().await.is_ok())
    }

    async fn send_end(&mut self) -> Sent {
        match self.subscription.check_resumable() {
            Ok(()) => self.send_bookmark().await,
            Err(error) => self.send_error(&error).await,
        }
    }

    async fn send_error(&self, error: &ApiError) -> Sent {
        self.send("ERROR", &Json::encode(error.status()).unwrap_or_default()).await
    }

    async fn send_bookmark(&mut self) -> Sent {
        match self.subscription.bookmark().filter(|_| self.bookmarks) {
            Some(bookmark) => self.send_event(EventType::Bookmark, &bookmark).await,
            None => Ok(()),
        }
    }

    async fn send_event(&mut self, event: EventType, object: &Json) -> Sent {
        if event == EventType::Bookmark {
            return self.send(event.into(), &self.presenter.bookmark(object)).await;
        }
        let with_columns = !std::mem::replace(&mut self.sent_columns, true);
        self.send(event.into(), &self.presenter.object(object, with_columns)).await
    }

    async fn send(&self, type_: &'static str, object: &Json) -> Sent {
        if let Some(line) = self.last_event.encode(type_, object) {
            return self.sender.send_timeout(line, STALL_TIMEOUT).await;
        }
        for mut piece in line(type_, object) {
            while !piece.is_empty() {
                self.sender.send_timeout(piece.split_to(piece.len().min(PIECE_BYTES)), STALL_TIMEOUT).await?;
            }
        }
        Ok(())
    }
}

fn line(type_: &str, object: &Json) -> Pieces {
    let opening = Part::Text(format!(r#"{{"type":"{type_}","object":"#).into());
    Pieces::from_iter([opening, Part::Value(object.clone()), "}\n".into()])
}

/// The small event that was encoded last. Many watchers get the same one at the same time.
#[derive(Clone, Default)]
pub(super) struct LastEvent(Arc<Mutex<(&'static str, Json, Bytes)>>);

impl LastEvent {
    /// The event's line, unless it is a large one.
    fn encode(&self, type_: &'static str, object: &Json) -> Option<Bytes> {
        let (last_type, last_object, last_line) = self.0.lock().clone();
        if last_type == type_ && last_object == *object {
            return Some(last_line);
        }
        let line = (object.size() <= PIECE_BYTES)
            .then(|| Bytes::from(Vec::from_iter(line(type_, object)).concat()))?;
        *self.0.lock() = (type_, object.clone(), line.clone());
        Some(line)
    }
}
