//! Life under Argo CD and Flux: what one commits, approval, drift, and who did what.

mod approval;
mod argo;
mod authors;
mod drift;
mod flux;
mod outage;
mod render;
mod under_argo;

use objectset_openapi::keys;
use serde_json::{Value, json};

use crate::{
    failures::overdue,
    harness::{build, eventually},
    plugin::assert_says,
    rollout::app::{App, annotated, condition, items, path, verdict, with},
    upgrades::{app, list},
};

impl App {
    /// Waits until the present template awaits approval, and returns its plan.
    pub async fn until_plan(&self) -> Value {
        self.until_progress("AwaitingApproval", "").await["status"]["plan"].take()
    }

    async fn approve(&self, plan: &Value) {
        self.patch(&self.itself(), annotated(keys::APPROVED, plan["id"].as_str().unwrap())).await;
    }

    /// Edits the text of a ConfigMap as a user of kubectl does.
    async fn edit(&self, config: &str, text: &str) {
        let patch = json!({"data": {"text": text}}).to_string();
        self.cluster.kubectl(&["patch", "configmap", config, "-n", self.name, "-p", &patch]).ok().await;
    }
}

/// A plan's objects, each as its action and its name.
fn actions(plan: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    items(&plan["objects"])
        .iter()
        .map(|it| format!("{} {}", text(&it["action"]), text(&it["name"])))
        .collect()
}
