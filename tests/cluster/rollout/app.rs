//! One test's group of revisions, with a namespace of the same name. A manifest stands for its object.

use objectset_openapi::keys;
use serde_json::{Value, json};

use crate::harness::{Cluster, Http, Lease, Shared, build, eventually, lease};

pub struct App {
    pub cluster: &'static Cluster,
    pub http: Http,
    pub name: &'static str,
}

/// Manifests.
impl App {
    pub async fn new(name: &'static str) -> Self {
        // Apps take so many plain names that they would meet those of other modules.
        static APPS: Shared = Shared::unstarted();
        Self::on(APPS.cluster().await, name).await
    }

    /// An app on a sandbox that is the test's own while it holds the lease.
    pub async fn alone(name: &'static str) -> (Self, Lease) {
        let lease = lease().await;
        (Self::on(lease.cluster, name).await, lease)
    }

    pub async fn on(cluster: &'static Cluster, name: &'static str) -> Self {
        let app = Self { cluster, http: cluster.http(), name };
        app.apply(&build::namespace(name)).await;
        app
    }

    /// Another group on the same cluster, with no namespace of its own.
    pub fn neighbour(&self, name: &'static str) -> Self {
        Self { cluster: self.cluster, http: self.http.clone(), name }
    }

    pub fn config(&self, name: &str, text: &str) -> Value {
        build::config_map(self.name, name, text)
    }

    pub fn configs(&self, count: usize, text: &str) -> Vec<Value> {
        (0..count).map(|index| self.config(&format!("c{index}"), text)).collect()
    }

    /// A ConfigMap that fails its probe until it is [opened](Self::open).
    pub fn gate(&self, name: &str) -> Value {
        with(self.config(name, ""), json!({"metadata": {"labels": {"gate": "true"}}}))
    }

    pub fn workload(&self, image: &str) -> Value {
        build::workload(self.name, "web", image, true)
    }

    pub fn job(&self) -> Value {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
        let metadata = json!({"name": "once", "namespace": self.name});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}})
    }

    pub fn secret(&self, name: &str, fields: Value) -> Value {
        with(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": self.name}}),
            fields,
        )
    }

    /// The definition of this app's own kind, `Widget`.
    pub fn definition(&self) -> Value {
        let size = json!({"type": "integer", "maximum": 1_000_000});
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"size": size}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("widgets.{}.test", self.name)},
            "spec": {
                "group": format!("{}.test", self.name),
                "scope": "Namespaced",
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        })
    }

    pub fn widget(&self, name: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.name});
        json!({"apiVersion": format!("{}.test/v1", self.name), "kind": "Widget", "metadata": metadata})
    }

    /// Its phases are named `p1`, `p2` and so on.
    pub fn deployment(&self, phases: &[&[&Value]]) -> Value {
        let deployment = build::deployment(self.name, numbered(phases));
        with_template(deployment, json!({"progressionProbes": probes()}))
    }

    pub fn set(&self, revision: i64, phases: &[&[&Value]]) -> Value {
        with(
            build::set(self.name, revision, numbered(phases)),
            json!({"spec": {"progressionProbes": probes()}}),
        )
    }

    /// Stands for the deployment.
    pub fn itself(&self) -> Value {
        self.deployment(&[])
    }

    /// Stands for a revision.
    pub fn revision(&self, number: i64) -> Value {
        self.set(number, &[])
    }
}

/// Requests.
impl App {
    pub async fn apply(&self, object: &Value) -> Value {
        let request = self.http.request("PATCH", &format!("{}?fieldManager=test&force=true", path(object)));
        request.json("application/apply-patch+yaml", object).ok().await
    }

    /// Applies a deployment, and waits until it is ready.
    pub async fn install(&self, deployment: &Value) -> Value {
        self.apply(deployment).await;
        self.until_ready().await
    }

    pub async fn roll_out(&self, phases: &[&[&Value]]) -> Value {
        self.install(&self.deployment(phases)).await
    }

    /// A merge patch, as the field manager `rival`.
    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.http.merge_patch(&format!("{}?fieldManager=rival", path(object)), &patch).ok().await
    }

    pub async fn set_text(&self, config: &Value, text: &str) {
        self.patch(config, json!({"data": {"text": text}})).await;
    }

    pub async fn set_paused(&self, record: &Value, paused: bool) {
        self.patch(record, annotated(keys::PAUSED, &paused.to_string())).await;
    }

    pub async fn lift_finalizers(&self, object: &Value) {
        self.patch(object, json!({"metadata": {"finalizers": null}})).await;
    }

    pub async fn open(&self, gate: &Value) {
        self.until(gate, "the gate", |_| true).await;
        self.patch(gate, json!({"data": {"open": "true"}})).await;
    }

    pub async fn delete(&self, object: &Value) {
        self.http.delete(&path(object)).ok().await;
    }

    /// Deletes the deployment, and waits until its revisions are gone.
    pub async fn uninstall(&self) {
        self.delete(&self.itself()).await;
        self.until_revisions(&[]).await;
    }

    /// Has an upgrade or an uninstall delete the data too.
    pub async fn give_data_up(&self) {
        self.patch(&self.itself(), annotated(keys::KEEP, "false")).await;
    }

    /// Checks that each of these objects, as it once was read, is still there and is not being deleted.
    pub async fn assert_intact(&self, objects: &[&Value]) {
        for before in objects {
            let live = self.http.find(&path(before)).await.unwrap_or_default();
            let is_intact = live["metadata"]["uid"] == before["metadata"]["uid"] && !is_terminating(&live);
            assert!(is_intact, "{} is now {live}", path(before));
        }
    }

    pub async fn delete_with(&self, object: &Value, propagation: &str) {
        self.http.delete(&format!("{}?propagationPolicy={propagation}", path(object))).ok().await;
    }

    pub async fn get(&self, object: &Value) -> Value {
        self.http.get(&path(object)).ok().await
    }

    pub async fn exists(&self, object: &Value) -> bool {
        self.http.find(&path(object)).await.is_some()
    }

    pub async fn uid(&self, object: &Value) -> Value {
        self.get(object).await["metadata"]["uid"].take()
    }

    pub async fn text(&self, config: &Value) -> Value {
        self.get(config).await["data"]["text"].take()
    }

    /// The numbers of the group's revisions.
    pub async fn revisions(&self) -> Vec<i64> {
        let path = self.cluster.path(&format!("clusterobjectsets?fieldSelector=spec.group={}", self.name));
        let sets = self.http.get(&path).ok().await;
        items(&sets["items"]).iter().map(|set| set["spec"]["revision"].as_i64().unwrap()).collect()
    }

    pub async fn events(&self, record: &Value) -> Vec<Value> {
        let name = record["metadata"]["name"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}");
        items(&self.http.get(&path).ok().await["items"]).to_vec()
    }
}

/// Waiting.
impl App {
    pub async fn until(&self, object: &Value, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.cluster.wait_for(&path(object), what, check).await
    }

    pub async fn until_gone(&self, object: &Value) {
        self.cluster.wait_until_gone(&path(object)).await;
    }

    pub async fn until_ready(&self) -> Value {
        self.cluster.wait_until_ready(self.name).await
    }

    pub async fn until_text(&self, config: &Value, text: &str) -> Value {
        self.until(config, text, |live| live["data"]["text"] == text).await
    }

    /// Waits until revision 1 has noted that [`Self::job`] completed.
    pub async fn until_job_is_noted(&self) {
        let noted = |set: &Value| {
            set["metadata"]["annotations"][keys::COMPLETED_JOBS] == format!("{}/once", self.name)
        };
        self.until(&self.revision(1), "the note", noted).await;
    }

    /// Waits until a revision's `Ready` has the reason, and its message contains the text.
    pub async fn until_reason(&self, revision: i64, reason: &str, text: &str) -> Value {
        self.until_condition(&self.revision(revision), "Ready", reason, text).await
    }

    pub async fn until_progress(&self, reason: &str, text: &str) -> Value {
        self.until_condition(&self.itself(), "Progressing", reason, text).await
    }

    pub async fn until_condition(&self, record: &Value, type_: &str, reason: &str, text: &str) -> Value {
        self.until(record, &format!("{reason} with {text:?}"), |live| {
            let found = condition(live, type_);
            found["reason"] == reason
                && found["message"].as_str().is_some_and(|message| message.contains(text))
                && found["observedGeneration"] == live["metadata"]["generation"]
        })
        .await
    }

    pub async fn until_revisions(&self, numbers: &[i64]) {
        let matches =
            async || Some(self.revisions().await).filter(|found| found != numbers).map_or(Ok(()), Err);
        eventually(&format!("the revisions {numbers:?}"), matches).await;
    }

    pub async fn until_event(&self, record: &Value, reason: &str) -> Value {
        let find = async || self.events(record).await.into_iter().find(|event| event["reason"] == reason);
        eventually(&format!("the Event {reason}"), find).await
    }
}

/// An entry that is no manifest, such as a `ref`, goes into its phase as it is.
fn numbered(phases: &[&[&Value]]) -> Vec<Value> {
    let entry =
        |each: &&Value| if each["kind"].is_null() { (*each).clone() } else { json!({"object": each}) };
    let phase = |(objects, number): (&&[&Value], usize)| json!({"name": format!("p{number}"), "objects": Value::from_iter(objects.iter().map(entry))});
    phases.iter().zip(1..).map(phase).collect()
}

fn probes() -> Value {
    let gate = json!({
        "selector": {"type": "Label", "label": {"matchLabels": {"gate": "true"}}},
        "assertions": [{"type": "FieldValue", "fieldValue": {"fieldPath": "data.open", "value": "true"}}],
    });
    let established =
        build::condition_probe("apiextensions.k8s.io", "CustomResourceDefinition", "Established");
    json!([gate, established, build::condition_probe("apps", "Deployment", "Available")])
}

pub fn path(object: &Value) -> String {
    let (version, metadata) = (object["apiVersion"].as_str().unwrap(), &object["metadata"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace =
        metadata["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let plural = match kind.strip_suffix("policy") {
        Some(prefix) => format!("{prefix}policies"),
        None if kind.ends_with("ss") => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("/{root}/{version}{namespace}/{plural}/{}", metadata["name"].as_str().unwrap())
}

/// `base` with the fields of `more` merged in.
pub fn with(mut base: Value, more: Value) -> Value {
    match more {
        Value::Object(members) if base.is_object() => {
            members.into_iter().for_each(|(key, value)| base[&key] = with(base[&key].take(), value));
            base
        }
        other => other,
    }
}

pub fn with_template(deployment: Value, spec: Value) -> Value {
    with(deployment, json!({"spec": {"template": {"spec": spec}}}))
}

pub fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// The manifest with a finalizer that nothing lifts.
pub fn held(manifest: Value) -> Value {
    with(manifest, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

/// The fields that put an object under the control of a live one.
pub fn controlled_by(owner: &Value) -> Value {
    let Value::Object(metadata) = &owner["metadata"] else { panic!("{owner} is no object") };
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"],
        "name": metadata["name"], "uid": metadata["uid"], "controller": true,
    });
    json!({"metadata": {"ownerReferences": [reference]}})
}

pub fn is_terminating(live: &Value) -> bool {
    live["metadata"]["deletionTimestamp"].is_string()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(record: &'a Value, type_: &str) -> &'a Value {
    items(&record["status"]["conditions"]).iter().find(|each| each["type"] == type_).unwrap_or(&Value::Null)
}

/// A condition as `status reason`.
pub fn verdict(record: &Value, type_: &str) -> String {
    ["status", "reason"].map(|field| condition(record, type_)[field].as_str().unwrap_or("none")).join(" ")
}

/// Whether the object has the owner that keeps the garbage collector away.
pub fn is_anchored(object: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(is_anchor)
}

fn is_anchor(owner: &Value) -> bool {
    owner["kind"] == "Namespace" && owner["name"] == "kube-system"
}

/// The names of the owners other than the anchor, with a `*` before the controller's.
pub fn owners(object: &Value) -> Vec<String> {
    let name = |owner: &Value| {
        format!("{}{}", if owner["controller"] == true { "*" } else { "" }, owner["name"].as_str().unwrap())
    };
    items(&object["metadata"]["ownerReferences"]).iter().filter(|owner| !is_anchor(owner)).map(name).collect()
}
