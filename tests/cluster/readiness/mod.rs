//! `Ready` means that every object works, and an upgrade gets there by itself or says what stops it.

mod beside_helm;
mod claims;
mod health;
mod predecessors;
mod stalls;

use objectset_openapi::keys;
use objectset_sandbox::READY_ANNOTATION;
use serde_json::{Value, json};

use crate::{
    harness::build,
    plugin::assert_says,
    rollout::app::{App, annotated, condition, items, verdict, with},
    upgrades::{app, container, hook, list, named, pod_template},
};

/// A workload whose pods never turn ready.
fn unready(workload: Value) -> Value {
    with(workload, pod_template(annotated(READY_ANNOTATION, "false")))
}

fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

/// The fields of a custom resource that reports one condition.
fn reporting(type_: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": type_, "status": status, "reason": "Backend", "message": "see the log"}]}})
}

impl App {
    pub fn pod(&self, name: &str, is_ready: bool) -> Value {
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": self.name}});
        let pod = with(pod, spec(json!({"containers": [{"name": "main", "image": "a"}]})));
        with(pod, annotated(READY_ANNOTATION, &is_ready.to_string()))
    }

    fn claim_of(&self, name: &str, class: &str) -> Value {
        with(build::volume_claim(self.name, name), spec(json!({"storageClassName": class})))
    }

    /// A StorageClass of the app's name, for which nothing makes volumes.
    fn class(&self, fields: Value) -> Value {
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "example.com/disk"});
        with(named(class, self.name), fields)
    }

    pub fn service(&self, name: &str, fields: Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.name});
        with(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
            spec(fields),
        )
    }

    /// The plan for these objects, as text.
    async fn plan_for(&self, flags: &str, objects: &[&Value]) -> String {
        self.cod("plan", &format!("{flags} -f -")).stdin(list(objects)).run().await.stdout
    }

    /// Installs the definition of `Widget`, with a status subresource and these fields in its version.
    async fn define_widgets(&self, fields: Value) {
        let mut definition = self.definition();
        let version = &mut definition["spec"]["versions"][0];
        *version = with(with(version.take(), json!({"subresources": {"status": {}}})), fields);
        self.apply(&definition).await;
        self.cluster.wait_until_established(definition["metadata"]["name"].as_str().unwrap()).await;
    }

    /// Does as the operator of an object would, once that exists.
    async fn report(&self, object: &Value, status: Value) {
        self.until(object, "the object", |_| true).await;
        self.http.merge_patch(&format!("{}/status", crate::rollout::app::path(object)), &status).ok().await;
    }
}
