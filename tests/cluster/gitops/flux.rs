//! Replays what Flux's kustomize-controller sends for an object, after the package `ssa` of fluxcd/pkg.

use super::*;

const MANAGER: &str = "kustomize-controller";

/// Whether Flux takes an entry of `managedFields` over.
fn is_taken_over(entry: &Value) -> bool {
    let starts_with = |prefix| entry["manager"].as_str().unwrap().starts_with(prefix);
    let is_update = entry["operation"] == "Update";
    entry["subresource"].is_null()
        && (starts_with("kubectl")
            || (is_update && (starts_with("before-first-apply") || starts_with(MANAGER))))
}

/// A dry run, the takeover of other managers' fields, and the apply.
async fn reconcile(app: &App, object: &Value) {
    let send = |query: &str, content_type, body: &Value| {
        let path = format!("{}?fieldManager={MANAGER}{query}", path(object));
        app.http.request("PATCH", &path).json(content_type, body).ok()
    };
    let live = app.http.find(&path(object)).await.unwrap_or_default();
    send("&force=true&dryRun=All", "application/apply-patch+yaml", object).await;
    let entries = items(&live["metadata"]["managedFields"]);
    if entries.iter().any(is_taken_over) {
        let is_merged =
            |it: &Value| is_taken_over(it) || (it["manager"] == MANAGER && it["operation"] == "Apply");
        let (merged, mut entries): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(is_merged);
        entries.push(with(
            merged.into_iter().reduce(with).unwrap(),
            json!({"manager": MANAGER, "operation": "Apply"}),
        ));
        let patch = json!([{"op": "replace", "path": "/metadata/managedFields", "value": entries}]);
        send("", "application/json-patch+json", &patch).await;
    }
    send("&force=true", "application/apply-patch+yaml", object).await;
}

#[tokio::test]
async fn a_pause_a_retry_and_an_approval_outlast_a_reconcile() {
    let app = app("fluxed").await;
    let render = async |flags: &str, objects: &[&Value]| {
        let flags = format!("-o json --on-failure=rollback {flags} -f -");
        app.cod("render", &flags).stdin(list(objects)).json().await["items"][0].take()
    };
    let annotate = async |pair: &str| app.cluster.kubectl(&["annotate", "cod", app.name, pair]).ok().await;
    let outlasts = async |committed: &Value, key: &str| {
        let before = app.get(committed).await["metadata"]["annotations"][key].take();
        annotate("by-hand=goes").await;
        reconcile(&app, committed).await;
        let after = app.get(committed).await["metadata"]["annotations"].take();
        assert!(before.is_string() && after[key] == before && after["by-hand"].is_null(), "{key}: {after}");
    };
    let config = app.config("settings", "ours");
    let committed = render("", &[&config]).await;
    reconcile(&app, &committed).await;
    app.until_ready().await;

    app.cod("pause", "").ok().await;
    app.edit("settings", "emergency").await;
    outlasts(&committed, keys::PAUSED).await;
    app.until_reason(1, "ObjectsNotReady", "it was changed").await;
    assert_eq!(app.text(&config).await, "emergency");
    app.cod("resume", "").ok().await;
    for key in [keys::PAUSED, keys::KEEP] {
        annotate(&format!("{key}=true")).await;
        outlasts(&committed, key).await;
        annotate(&format!("{key}-")).await;
    }

    let committed = render("--approval=manual", &[&config, &overdue(app.workload("bad"))]).await;
    reconcile(&app, &committed).await;
    app.cod("pause", "").ok().await;
    app.cod("approve", "").ok().await;
    outlasts(&committed, keys::APPROVED).await;
    app.cod("resume", "").ok().await;
    app.until_progress("RolledBack", "").await;
    app.cod("retry", "").ok().await;
    outlasts(&committed, keys::RETRY).await;
    app.until_progress("AwaitingApproval", "revision fluxed-4").await;
    assert_eq!(app.get(&app.revision(2)).await["status"]["approver"], "admin");
}
