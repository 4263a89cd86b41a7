//! Upgrades that need more than an apply, through `kubectl cod`.

mod definitions;
mod fields;
mod helm;
mod hooks;
mod kills;
mod order;
pub mod packages;
mod replacement;
pub mod tripwire;
pub mod truth;

use objectset_openapi::keys;
use objectset_sandbox::READY_ANNOTATION;
use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Command, Lines, Shared, build, eventually},
    plugin::assert_says,
    rollout::app::{App, annotated, items, path, with},
};

pub async fn app(name: &'static str) -> App {
    static SANDBOX: Shared = Shared::unstarted();
    App::on(SANDBOX.cluster().await, name).await
}

pub fn list(objects: &[&Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

pub fn pod_template(template: Value) -> Value {
    json!({"spec": {"template": template}})
}

/// The fields that give a workload's one container this image, and more.
pub fn container(image: &str, more: Value) -> Value {
    pod_template(json!({"spec": {"containers": [with(json!({"name": "main", "image": image}), more)]}}))
}

/// A Job whose pod runs until it is [let go](App::finish_pods).
pub fn unending(job: Value) -> Value {
    with(job, pod_template(annotated(READY_ANNOTATION, "false")))
}

pub fn failing(job: Value) -> Value {
    with(unending(job), json!({"spec": {"activeDeadlineSeconds": 1}}))
}

pub fn named(object: Value, name: &str) -> Value {
    with(object, json!({"metadata": {"name": name}}))
}

pub fn hook(object: Value, events: &str) -> Value {
    with(object, annotated(keys::HELM_HOOK, events))
}

impl App {
    /// `kubectl cod COMMAND` for this app, with flags that hold no spaces.
    pub fn cod(&self, command: &str, flags: &str) -> Command {
        let args = ["cod", command, self.name, "-n", self.name].into_iter().chain(flags.split_whitespace());
        self.cluster.kubectl(&Vec::from_iter(args))
    }

    pub fn cod_apply(&self, flags: &str, objects: &[&Value]) -> Command {
        self.cod("apply", &format!("{flags} -f -")).stdin(list(objects))
    }

    /// Applies the objects, and waits until the deployment says why it cannot roll them out.
    pub async fn assert_refused(&self, flags: &str, objects: &[&Value], why: &str) {
        let plan = self.cod("plan", &format!("{flags} -f -")).stdin(list(objects)).run().await;
        assert!(
            plan.code == Some(2) && plan.stdout.contains(why),
            "the plan does not foresee {why:?}: {plan:?}"
        );
        self.cod_apply(&format!("--wait=false {flags}"), objects).ok().await;
        self.until_progress("RevisionPreconditionsNotMet", why).await;
    }

    pub fn binding(&self, role: &str) -> Value {
        let group = "rbac.authorization.k8s.io";
        json!({
            "apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": self.name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        })
    }

    pub fn stateful_set(&self, chart: &str) -> Value {
        let metadata = json!({"name": "data", "labels": {"chart": chart}});
        let claim = json!({"metadata": metadata, "spec": build::volume_claim("", "")["spec"]});
        with(
            self.workload("a"),
            json!({"kind": "StatefulSet", "spec": {"serviceName": "web", "volumeClaimTemplates": [claim]}}),
        )
    }

    /// A configuration with webhooks of these names, which match no request.
    pub fn webhooks(&self, names: &[&str], client: Value) -> Value {
        let client = with(json!({"service": {"name": "web", "namespace": self.name}}), client);
        let webhook = |name: &&str| {
            json!({
                "name": format!("{name}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "failurePolicy": "Ignore", "clientConfig": client,
            })
        };
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": self.name}, "webhooks": Value::from_iter(names.iter().map(webhook)),
        })
    }

    /// The names and UIDs of the namespace's objects of some kinds.
    pub async fn uids(&self, kinds: &str) -> String {
        let columns = "--output=custom-columns=NAME:.metadata.name,UID:.metadata.uid";
        self.cluster.kubectl(&["get", kinds, "-n", self.name, columns]).ok().await
    }

    /// Lets the pods that are held back turn ready or finish, once there are any.
    pub async fn finish_pods(&self) {
        let pods = format!("/api/v1/namespaces/{}/pods", self.name);
        let is_held = |pod: &&Value| pod["metadata"]["annotations"][READY_ANNOTATION] == "false";
        let found = self
            .cluster
            .wait_for(&pods, "a pod", |list| items(&list["items"]).iter().any(|pod| is_held(&pod)))
            .await;
        for pod in items(&found["items"]).iter().filter(is_held) {
            let path = format!("{pods}/{}", pod["metadata"]["name"].as_str().unwrap());
            self.http.merge_patch(&path, &annotated(READY_ANNOTATION, "true")).ok().await;
        }
    }

    pub async fn watch_jobs(&self) -> Runs {
        Runs(
            self.http
                .get(&format!("/apis/batch/v1/namespaces/{}/jobs?watch=1&resourceVersion=0", self.name))
                .lines()
                .await,
        )
    }
}

/// A watch that tells which Jobs were created.
pub struct Runs(Lines);

impl Runs {
    /// The Jobs since the last call, in order. A suspended one marks the end.
    pub async fn take(&mut self, app: &App) -> Vec<String> {
        let (marker, mut names) =
            (with(named(app.job(), "marker"), json!({"spec": {"suspend": true}})), Vec::new());
        app.apply(&marker).await;
        app.delete_with(&marker, "Background").await;
        loop {
            let event = self.0.next_json().await.unwrap();
            match (event["type"].as_str().unwrap(), event["object"]["metadata"]["name"].as_str().unwrap()) {
                ("ADDED", "marker") => return names,
                ("ADDED", name) => names.push(name.to_owned()),
                _ => {}
            }
        }
    }
}

/// Writes a chart that holds these objects as they are, and returns its folder.
pub fn chart(cluster: &Cluster, name: &str, templates: &[&Value], crds: &[&Value]) -> String {
    let documents = |objects: &[&Value]| -> String {
        let yaml = |object: &&Value| objectset_openapi::yaml::from_json(&object.to_string()).unwrap();
        objects.iter().map(|object| format!("---\n{}", yaml(object))).collect()
    };
    let write = |file: &str, text: &str| cluster.dir.write(&format!("charts/{name}/{file}"), text);
    write("objects.yaml", &documents(templates));
    write("templates/all.yaml", r#"{{ .Files.Get "objects.yaml" }}"#);
    if !crds.is_empty() {
        write("crds/all.yaml", &documents(crds));
    }
    write("Chart.yaml", &format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"))
        .replace("/Chart.yaml", "")
}
