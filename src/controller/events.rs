//! Publishes transitions as Events. They are a courtesy: none holds up a rollout, and none is retried.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Client, api::PostParams};
use objectset_rollout::{Transition, bounded};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

const QUEUE: usize = 4096;
const CONCURRENT_REQUESTS: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MESSAGE_CHARS: usize = 2048;
const COMPONENT: &str = "objectset-apiserver";
/// Where Kubernetes keeps the Events of cluster-scoped objects.
const NAMESPACE: &str = "default";

/// A queue of Events, and the task that sends them.
pub struct Events {
    queue: mpsc::Sender<Transition>,
    is_dropping: AtomicBool,
    _sender: AbortOnDropHandle<()>,
}

impl Events {
    pub fn start(client: Client) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        let api = Api::namespaced(client, NAMESPACE);
        let transitions = stream::poll_fn(move |context| queued.poll_recv(context));
        let sender =
            transitions.for_each_concurrent(CONCURRENT_REQUESTS, move |each| send(api.clone(), each));
        Self { queue, is_dropping: false.into(), _sender: AbortOnDropHandle::new(tokio::spawn(sender)) }
    }

    /// Logs the transition, and queues its Event.
    pub fn publish(&self, transition: Transition) {
        let Transition { subject, reason, message, .. } = &transition;
        let message = bounded(message, MESSAGE_CHARS);
        tracing::info!(kind = subject.kind, name = subject.name, reason, "{}", message);
        if self.queue.capacity() > QUEUE / 2 {
            self.is_dropping.store(false, Relaxed);
        }
        if self.queue.try_send(transition).is_err() && !self.is_dropping.swap(true, Relaxed) {
            tracing::warn!("dropping Events, since too many are waiting");
        }
    }
}

async fn send(api: Api<Event>, Transition { subject, reason, message, warning, .. }: Transition) {
    let now = Timestamp::now();
    let name = format!("{}.{:x}", subject.name.as_deref().unwrap_or_default(), now.as_nanosecond());
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        involved_object: subject,
        reason: Some(reason),
        message: Some(bounded(&message, MESSAGE_CHARS)),
        type_: Some(if warning { "Warning" } else { "Normal" }.into()),
        source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        count: Some(1),
        ..Default::default()
    };
    if let Ok(Err(error)) = timeout(REQUEST_TIMEOUT, api.create(&PostParams::default(), &event)).await {
        tracing::warn!(%error, "cannot publish an Event");
    }
}
