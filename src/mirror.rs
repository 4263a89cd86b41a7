//! Keeps a local, ready-to-use copy of a small collection of Kubernetes objects.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::DynamicObject,
    discovery,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How often discovery is asked for a kind that the cluster does not serve.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);

/// A watched collection: what each object was turned into, by name. `None` until it has been listed.
pub(crate) type Mirror<T> = watch::Receiver<Option<BTreeMap<String, Arc<T>>>>;
type Sender<T> = watch::Sender<Option<BTreeMap<String, Arc<T>>>>;

/// Watches `api` for as long as the result is held. Objects for which `prepare` gives `None` are
/// left out. While kube-apiserver is away, the last known state stays.
pub(crate) fn mirror<K, T>(api: Api<K>, prepare: impl Fn(K) -> Option<T> + Send + Sync + 'static) -> Mirror<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + Sync + 'static,
{
    mirror_selected(api, watcher::Config::default(), prepare)
}

/// Follows the one object called `name`, only to learn when it changes.
pub(crate) fn mirror_one<K>(api: Api<K>, name: &str) -> Mirror<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    mirror_selected(api, watcher::Config::default().fields(&format!("metadata.name={name}")), |_| Some(()))
}

/// Watches the objects that `config` selects, and is otherwise like [`mirror`].
pub(crate) fn mirror_selected<K, T>(
    api: Api<K>,
    config: watcher::Config,
    prepare: impl Fn(K) -> Option<T> + Send + Sync + 'static,
) -> Mirror<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + Sync + 'static,
{
    while_held(|sender| async move {
        loop {
            follow(api.clone(), config.clone(), &prepare, &sender).await;
        }
    })
}

/// Like [`mirror`], for a kind that a cluster may lack, or serve in another version after an upgrade.
/// The collection is empty while it is not served.
pub(crate) fn mirror_if_served<T: Send + Sync + 'static>(
    client: Client,
    group: &'static str,
    kind: &'static str,
    prepare: fn(DynamicObject) -> Option<T>,
) -> Mirror<T> {
    while_held(|sender| async move {
        loop {
            let served = discovery::group(&client, group).await.map(|group| group.resources_by_stability());
            match served.map(|all| all.into_iter().find(|(resource, _)| resource.kind == kind)) {
                Ok(Some((resource, _))) => {
                    follow(Api::all_with(client.clone(), &resource), Default::default(), prepare, &sender)
                        .await;
                }
                Ok(None) => {
                    sender.send_replace(Some(BTreeMap::new()));
                    tokio::time::sleep(DISCOVERY_INTERVAL).await;
                }
                Err(error) => {
                    tracing::warn!(kind, %error, "cannot discover; retrying");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    })
}

/// Runs `keep_current` until its mirror is dropped.
fn while_held<T, F>(keep_current: impl FnOnce(Sender<T>) -> F) -> Mirror<T>
where
    T: Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, receiver) = watch::channel(None);
    let task = keep_current(sender.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = task => {}
            () = sender.closed() => {}
        }
    });
    receiver
}

/// Returns only if the collection is not served.
async fn follow<K, T>(
    api: Api<K>,
    config: watcher::Config,
    prepare: impl Fn(K) -> Option<T>,
    sender: &Sender<T>,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let mut events = watcher::watcher(api, config).boxed();
    let mut listed = BTreeMap::new();
    let set = |name: String, value: Option<T>| {
        sender.send_if_modified(|known| match (known, value) {
            (Some(known), Some(value)) => {
                known.insert(name, Arc::new(value));
                true
            }
            (Some(known), None) => known.remove(&name).is_some(),
            (None, _) => false,
        });
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                let name = object.name_any();
                listed.extend(prepare(object).map(|value| (name, Arc::new(value))));
            }
            Ok(Event::InitDone) => drop(sender.send_replace(Some(std::mem::take(&mut listed)))),
            Ok(Event::Apply(object)) => set(object.name_any(), prepare(object)),
            Ok(Event::Delete(object)) => set(object.name_any(), None),
            Err(error) => {
                tracing::warn!(url, %error, "cannot watch; retrying");
                tokio::time::sleep(RETRY_DELAY).await;
                if is_not_found(&error) {
                    return;
                }
            }
        }
    }
}

fn is_not_found(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 404,
        _ => false,
    }
}
