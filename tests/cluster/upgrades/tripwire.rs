//! Kills the server before each of its writes.
//!
//! A webhook turns each write away the first time that it comes, and all others until the server is killed.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;

use super::*;
use crate::{
    admission::{configure, server::WebhookServer},
    harness::PATIENCE,
    rollout::app::condition,
};

struct Tripwire {
    seen: BTreeSet<String>,
    is_tripped: bool,
}

static TRIPWIRE: Mutex<Tripwire> = Mutex::new(Tripwire { seen: BTreeSet::new(), is_tripped: false });

fn decide(_: &str, request: &Value) -> Value {
    let (object, mut wire) = (&request["object"], TRIPWIRE.lock());
    // A write of status is a step only if it changes the verdict.
    let step = json!([
        [
            &request["operation"],
            &request["kind"],
            &request["name"],
            &request["subResource"],
            &request["dryRun"]
        ],
        [
            &object["metadata"]["annotations"],
            &object["metadata"]["finalizers"],
            &object["spec"]["lifecycleState"]
        ],
        [&request["oldObject"]["metadata"]["uid"], &condition(object, "Ready")["reason"]],
    ]);
    wire.is_tripped = wire.is_tripped || wire.seen.insert(step.to_string());
    json!({"allowed": !wire.is_tripped})
}

/// Restarts the server whenever it trips, until `is_done`.
pub async fn through_kills(app: &App, is_done: impl AsyncFn() -> bool) {
    let mut since = tokio::time::Instant::now();
    while !is_done().await {
        if TRIPWIRE.lock().is_tripped {
            app.cluster.replicas[0].process.kill();
            TRIPWIRE.lock().is_tripped = false;
            app.cluster.restart_server(true).await;
            since = tokio::time::Instant::now();
        }
        assert!(since.elapsed() < PATIENCE, "stuck: {}", app.cod("status", "").run().await.stdout);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The webhook, and the turn of its test. There is only one tripwire.
type Armed = (WebhookServer, tokio::sync::MutexGuard<'static, ()>);

/// Starts to trip at the writes for an app that is [alone](App::alone).
pub async fn arm(app: &App) -> Armed {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = ONE_AT_A_TIME.lock().await;
    *TRIPWIRE.lock() = Tripwire { seen: BTreeSet::new(), is_tripped: false };
    let server = WebhookServer::start(app.cluster, "tripwire", decide).await;
    let is_ours = "request.userInfo.username.contains('objectset') && request.resource.resource != 'events'";
    let is_the_apps = format!(
        "request.?namespace.orValue('') == '{0}' || request.?name.orValue('').startsWith('{0}')",
        app.name
    );
    let webhook = json!({
        "name": "tripwire.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": server.by_url("/"),
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}],
        "matchConditions": [{"name": "ours", "expression": is_ours}, {"name": "app", "expression": is_the_apps}],
    });
    configure(app.cluster, "validatingwebhookconfigurations", "tripwire", json!({"webhooks": [webhook]}))
        .await;
    (server, turn)
}

/// Removes the webhook, and returns the number of kills.
pub async fn disarm(app: &App, _armed: Armed) -> usize {
    app.delete(&named(app.webhooks(&[], json!({})), "tripwire")).await;
    let steps = TRIPWIRE.lock().seen.len();
    println!("killed before each of {steps} steps");
    steps
}
