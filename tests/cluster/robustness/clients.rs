//! Clients that work on a few objects through all replicas, and write down what they see.

use std::{
    collections::BTreeMap,
    ops::ControlFlow,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rand::{Rng, RngCore, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::history::*;
use crate::harness::{Cluster, Http, Request, Response, build, eventually};

const KEYS: Key = 6;
/// After this long a client gives up on a request, and turns to another replica.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(25);
/// Too much for one etcd request, even when compressed.
const CHUNKED_BYTES: usize = 1_600_000;

pub struct Clients {
    replicas: Vec<Http>,
    collection: String,
    epoch: Instant,
    tokens: AtomicU64,
    pub history: Mutex<History>,
    pub stop: CancellationToken,
}

impl Clients {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            replicas: cluster.replicas.iter().map(|replica| Http::new(&replica.direct)).collect(),
            collection: cluster.path("clusterobjectdeployments"),
            epoch: Instant::now(),
            tokens: AtomicU64::new(1),
            history: Mutex::default(),
            stop: CancellationToken::new(),
        }
    }

    /// Reads and writes. Each write is conditional on what this client last saw.
    pub async fn write_and_read(&self, seed: u64) {
        let (mut rng, mut seen) = (StdRng::seed_from_u64(seed), BTreeMap::new());
        while !self.stop.is_cancelled() {
            let (key, http) = (rng.random_range(0..KEYS), self.replicas.choose(&mut rng).unwrap());
            if rng.random_bool(0.8)
                && let Some(found) = self.read(http, key).await
            {
                seen.insert(key, found);
            }
            let http = self.replicas.choose(&mut rng).unwrap();
            self.write(http, key, seen.get(&key).copied().flatten(), &mut rng).await;
            sleep(PAUSE).await;
        }
    }

    async fn read(&self, http: &Http, key: Key) -> Option<Option<Version>> {
        let start = self.now();
        let response = answer(http.get(&self.path(key))).await?;
        let found = (response.code != 404).then(|| parse(&response.ok()).1);
        self.history.lock().calls.push(Call { key, action: Action::Read(found), start, end: self.now() });
        Some(found)
    }

    async fn write(&self, http: &Http, key: Key, expected: Option<Version>, rng: &mut StdRng) {
        let (token, path) = (self.tokens.fetch_add(1, Ordering::Relaxed), self.path(key));
        let condition = expected.map(|version| version.resource_version.to_string());
        let (request, token) = match (condition, rng.random_range(0..10)) {
            (None, _) => (http.post(&self.collection, &object(key, token, None, rng)), Some(token)),
            (Some(condition), 0) => {
                let options = json!({"preconditions": {"resourceVersion": condition}});
                (http.delete(&path).json("application/json", &options), None)
            }
            (Some(condition), 1..5) => {
                let metadata =
                    json!({"resourceVersion": condition, "annotations": {"token": token.to_string()}});
                (http.merge_patch(&path, &json!({"metadata": metadata})), Some(token))
            }
            (condition, _) => (http.put(&path, &object(key, token, condition, rng)), Some(token)),
        };
        let start = self.now();
        let outcome = match answer(request).await {
            None => Outcome::Unknown,
            Some(response) if matches!(response.code, 404 | 409) => Outcome::Refused,
            Some(response) => {
                let stored = response.ok();
                Outcome::Done(token.map(|_| parse(&stored).1))
            }
        };
        let action = Action::Write { expected, token, outcome };
        self.history.lock().calls.push(Call { key, action, start, end: self.now() });
    }

    pub async fn keep_listing(&self) {
        for http in self.replicas.iter().cycle().take_while(|_| !self.stop.is_cancelled()) {
            self.list(http).await;
            sleep(PAUSE * 8).await;
        }
    }

    async fn list(&self, http: &Http) -> Option<List> {
        let start = self.now();
        let body = answer(http.get(&self.collection)).await?.ok();
        let objects: BTreeMap<_, _> = body["items"].as_array().unwrap().iter().map(parse).collect();
        let (mut history, end) = (self.history.lock(), self.now());
        // A list is also a read of every key.
        let read = |key| Call { key, action: Action::Read(objects.get(&key).copied()), start, end };
        history.calls.extend((0..KEYS).map(read));
        let list = List { start, resource_version: number(&body["metadata"]["resourceVersion"]), objects };
        history.lists.push(list.clone());
        Some(list)
    }

    pub async fn list_on_every_replica(&self) {
        for http in &self.replicas {
            eventually("a last list", async || self.list(http).await).await;
        }
    }

    /// Lists, and then watches. Whenever a watch ends, it resumes on the next replica.
    pub async fn watch(&self, first_replica: usize) {
        let mut replicas = self.replicas.iter().cycle().skip(first_replica);
        while !self.stop.is_cancelled() {
            sleep(PAUSE).await;
            let Some(from) = self.list(replicas.next().unwrap()).await else { continue };
            let mut watch = Watch { reached: from.resource_version, from, events: Vec::new() };
            let resume = async {
                while self.follow(replicas.next().unwrap(), &mut watch).await.is_continue() {
                    sleep(PAUSE).await;
                }
            };
            self.stop.run_until_cancelled(resume).await;
            self.history.lock().watches.push(watch);
        }
    }

    /// Breaks on a 410.
    async fn follow(&self, http: &Http, watch: &mut Watch) -> ControlFlow<()> {
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds=3&resourceVersion={}", watch.reached);
        let request = http.get(&format!("{}?{query}", self.collection)).proxied_for_admin();
        let Ok(Ok(mut lines)) = timeout(CLIENT_TIMEOUT, request.try_lines()).await else {
            return ControlFlow::Continue(());
        };
        while let Ok(Some(line)) = timeout(CLIENT_TIMEOUT * 3, lines.next_line()).await {
            let event: Value = serde_json::from_str(&line).unwrap();
            let change = match event["type"].as_str() {
                Some("ADDED") => Some(Change::Added),
                Some("MODIFIED") => Some(Change::Modified),
                Some("DELETED") => Some(Change::Deleted),
                Some("BOOKMARK") => None,
                _ if event["object"]["code"] == 410 || lines.code == 410 => return ControlFlow::Break(()),
                _ => break,
            };
            watch.reached = number(&event["object"]["metadata"]["resourceVersion"]);
            if let Some(change) = change {
                let (key, version) = parse(&event["object"]);
                watch.events.push(Event { change, key, version });
            }
        }
        ControlFlow::Continue(())
    }

    fn path(&self, key: Key) -> String {
        format!("{}/key-{key}", self.collection)
    }

    fn now(&self) -> i64 {
        self.epoch.elapsed().as_nanos().try_into().unwrap()
    }
}

/// `None` if the outcome is unknown. A 500, as for damaged content, is not excused.
async fn answer(request: Request) -> Option<Response> {
    let response = timeout(CLIENT_TIMEOUT, request.proxied_for_admin().try_send()).await.ok()?.ok()?;
    (!matches!(response.code, 429 | 503 | 504)).then_some(response)
}

/// The metadata names the content that belongs to it.
fn object(key: Key, token: u64, resource_version: Option<String>, rng: &mut StdRng) -> Value {
    let mut padding = vec![0; if rng.random_ratio(1, 60) { CHUNKED_BYTES } else { 100 }];
    rng.fill_bytes(&mut padding);
    let padding = BASE64_STANDARD.encode(padding);
    let content = build::config_map("default", &format!("content-{token}"), &padding);
    let mut object = build::deployment(&format!("key-{key}"), [build::phase("only", [content])]);
    object["metadata"]["resourceVersion"] = json!(resource_version);
    object["metadata"]["annotations"] = json!({"token": token.to_string(), "content": format!("content-{token}"), "bytes": padding.len().to_string()});
    object
}

fn parse(object: &Value) -> (Key, Version) {
    let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
    let content = &object["spec"]["template"]["spec"]["phases"][0]["objects"][0]["object"];
    let bytes = content["data"]["text"].as_str().map(|text| text.len() as u64);
    let version = Version {
        resource_version: number(&metadata["resourceVersion"]),
        token: number(&annotations["token"]),
        whole: content["metadata"]["name"] == annotations["content"]
            && bytes == Some(number(&annotations["bytes"])),
    };
    (metadata["name"].as_str().unwrap().trim_start_matches("key-").parse().unwrap(), version)
}

fn number(text: &Value) -> u64 {
    text.as_str().unwrap().parse().unwrap()
}
