//! Helm charts as input. Each test runs with Helm 4, and in the slow tier with Helm 3.

/// Makes the two tests of each of these functions.
macro_rules! with_each_helm {
    ($($test:ident),+ $(,)?) => {
        mod helm_4 {
            $(#[tokio::test]
            async fn $test() {
                super::$test(objectset_sandbox::Program::Helm).await
            })+
        }

        mod helm_3 {
            $(#[tokio::test]
            #[ignore = "slow tier"]
            async fn $test() {
                super::$test(objectset_sandbox::Program::Helm3).await
            })+
        }
    };
}
pub(crate) use with_each_helm;

mod adoption;
mod hooks;
mod rendering;
mod secrets;
mod sources;
mod values;

use std::{fs, ops::Deref, path::PathBuf};

use objectset_openapi::{keys, yaml};
use objectset_sandbox::Program;
use serde_json::{Value, json};

use crate::{
    harness::{Command, Scratch, project_path},
    plugin::assert_says,
    rollout::app::{App, annotated, items, with},
    upgrades::{app, failing, hook, named},
};

/// A chart's folder, and a Helm with a home of its own.
pub struct Workshop {
    helm: PathBuf,
    pub dir: Scratch,
}

impl Workshop {
    pub fn new(helm: Program) -> Self {
        let workshop = Self { helm: helm.locate().unwrap(), dir: Scratch::default() };
        workshop.set_version("1.0.0");
        workshop
    }

    pub fn chart(&self) -> String {
        self.dir.join("demo").display().to_string()
    }

    /// Writes a file of the chart.
    pub fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        self.dir.write(&format!("demo/{file}"), text);
    }

    fn set_version(&self, version: &str) {
        self.write("Chart.yaml", format!("{{apiVersion: v2, name: demo, version: {version}}}"));
    }

    /// Writes a template of an object with no namespace. `body` is the rest of its YAML.
    pub fn template(&self, kind: &str, name: &str, body: &str) {
        let text = format!("apiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n{body}\n");
        self.write(&format!("templates/{name}.yaml"), text);
    }

    /// Writes a file of the chart that holds these objects.
    pub fn objects(&self, file: &str, objects: &[&Value]) {
        let document = |object: &&Value| format!("---\n{}", yaml::from_json(&object.to_string()).unwrap());
        self.write(file, String::from_iter(objects.iter().map(document)));
    }

    /// Has a command find this Helm.
    pub fn equip(&self, command: Command) -> Command {
        let command = command.with_folder(project_path("tests/tools/logging"));
        let command = command.env("REAL_HELM", &self.helm).env("HELM_CALLS", self.dir.join("calls"));
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
        homes.iter().fold(command, |command, home| command.env(home, self.dir.join("helm")))
    }

    /// Helm's command lines since the last look.
    pub fn take_calls(&self) -> String {
        let calls = fs::read_to_string(self.dir.join("calls")).unwrap_or_default();
        self.dir.write("calls", "");
        calls
    }
}

/// An app that comes from a chart.
struct Charted {
    app: App,
    workshop: Workshop,
}

impl Deref for Charted {
    type Target = App;
    fn deref(&self) -> &App {
        &self.app
    }
}

impl Charted {
    async fn new(name: &str, helm: Program) -> Self {
        let name = format!("{name}-{}", if matches!(helm, Program::Helm3) { 3 } else { 4 });
        Self { app: app(name.leak()).await, workshop: Workshop::new(helm) }
    }

    /// `kubectl cod COMMAND` with the chart, and with flags that hold no spaces.
    fn with_chart(&self, command: &str, flags: &str) -> Command {
        self.workshop.equip(self.cod(command, &format!("--chart {} {flags}", self.workshop.chart())))
    }

    /// A script that has `$NAME` for the app and its namespace, `$CHART`, and `$DIR` for files.
    fn shell(&self, script: &str) -> Command {
        let shell = self.workshop.equip(Command::shell(&self.cluster.kubeconfig, script));
        shell
            .env("NAME", self.name)
            .env("CHART", self.workshop.chart())
            .env("DIR", self.workshop.dir.as_os_str())
    }

    /// The data of a ConfigMap.
    async fn data(&self, name: &str) -> Value {
        self.get(&self.config(name, "")).await["data"].take()
    }

    async fn values(&self, flags: &str) -> Value {
        self.cod("values", &format!("-o json {flags}")).json().await
    }

    /// The deployment's packed Secrets.
    async fn packed(&self) -> Vec<Value> {
        let path = format!("/api/v1/secrets?labelSelector={}={}", keys::OWNER_NAME, self.name);
        let secrets = self.http.get(&path).ok().await;
        items(&secrets["items"]).iter().filter(|it| it["type"] == keys::OBJECT_DATA).cloned().collect()
    }

    async fn assert_nothing_is_written(&self) {
        assert!(!self.exists(&self.itself()).await && self.packed().await.is_empty());
    }
}
