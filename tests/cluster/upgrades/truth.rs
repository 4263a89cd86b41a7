//! Holds `kubectl cod plan` against what then happens. Every [upgrade](App::upgrade) of the tests does.

use std::collections::{BTreeMap, BTreeSet};

use objectset_openapi::yaml;

use super::*;
use crate::{harness::Output, rollout::app::is_terminating};

/// Objects by their URL paths.
pub type Objects = BTreeMap<String, Value>;

/// The members, at any depth, that the cluster or we assign.
const ASSIGNED: [&str; 16] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "ownerReferences",
    "status",
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "healthCheckNodePort",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    // A default of Gatekeeper's definition, which depends on the version that an object was created in.
    "legacySchema",
    keys::REVISION,
    keys::ADOPTED,
];

pub fn without_assigned(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let members = members.into_iter().filter(|(key, _)| !ASSIGNED.contains(&key.as_str()));
            members.map(|(key, member)| (key, without_assigned(member))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_assigned).collect(),
        scalar => scalar,
    }
}

pub fn is_hook(object: &Value) -> bool {
    [keys::HELM_HOOK, keys::HOOK].iter().any(|key| object["metadata"]["annotations"][key].is_string())
}

fn is_templated(live: &Value) -> bool {
    live["kind"] == "PersistentVolumeClaim" && live["metadata"]["labels"]["chart"].is_string()
}

/// Whether the plan foresees the claim's end along with that of the custom resource that owns it.
fn is_of_widget(claim: &Value) -> bool {
    items(&claim["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == "Widget")
}

fn title(kind: &Value, metadata: &Value) -> String {
    [kind, &metadata["namespace"], &metadata["name"]].map(|text| text.as_str().unwrap_or_default()).join("/")
}

/// What a user would call the content of an object.
fn content(live: &Value) -> Value {
    let mut content = without_assigned(live.clone());
    content["metadata"]["annotations"][keys::LAST_APPLIED] = Value::Null;
    content["rules"] = if live["aggregationRule"].is_null() { live["rules"].clone() } else { Value::Null };
    content
}

/// What has happened to an object, in the words of a plan.
fn action(group: &str, before: Option<&Value>, after: Option<&Value>) -> Option<String> {
    let is_ours = |live: &Value| {
        let is_of_group = |owner: &Value| {
            owner["name"].as_str().unwrap().rsplit_once('-').is_some_and(|(name, _)| name == group)
        };
        items(&live["metadata"]["ownerReferences"])
            .iter()
            .any(|owner| owner["controller"] == true && is_of_group(owner))
    };
    let revision = |live: &Value| live["metadata"]["annotations"][keys::REVISION].clone();
    let verb = match (before, after.filter(|live| !is_terminating(live))) {
        (None, None) => return None,
        (None, Some(_)) => "create",
        (Some(_), None) => "delete",
        (Some(before), Some(after)) => {
            let verb = match (is_ours(before), is_ours(after)) {
                _ if before["metadata"]["uid"] != after["metadata"]["uid"] => "replace",
                (false, true) => "adopt",
                (true, false) => "release",
                (false, false) if revision(before) != revision(after) => "release",
                _ if content(before) != content(after) => "update",
                _ => return None,
            };
            let is_workload =
                ["Deployment", "StatefulSet", "DaemonSet"].iter().any(|kind| after["kind"] == *kind);
            let restarts =
                is_workload && verb != "replace" && before["spec"]["template"] != after["spec"]["template"];
            return Some(format!("{verb}{}", if restarts { " and restart" } else { "" }));
        }
    };
    Some(verb.into())
}

/// Fails unless the `plan` names just what has happened. Hooks and Jobs that expire come and go, and are left out.
pub fn assert_came_true(plan: &Output, before: &Objects, after: &Objects, manifests: &[Value]) {
    let shown: Value = serde_json::from_str(&plan.stdout).unwrap_or_else(|_| panic!("{plan:?}"));
    let hooks = Vec::from_iter(
        manifests
            .iter()
            .filter(|it| is_hook(it) || it["spec"]["ttlSecondsAfterFinished"].is_number())
            .map(|it| it["metadata"]["name"].as_str().unwrap()),
    );
    let is_lasting = |(title, _): &(String, String)| {
        !hooks.iter().any(|name| title.trim_end_matches("-post").ends_with(&format!("/{name}")))
    };
    let foreseen = |object: &Value| {
        let restarts =
            if object["restarts"] == true && object["action"] != "replace" { " and restart" } else { "" };
        (title(&object["kind"], object), format!("{}{restarts}", object["action"].as_str().unwrap()))
    };
    let foreseen: BTreeMap<_, _> = items(&shown["objects"]).iter().map(foreseen).filter(is_lasting).collect();
    let happened = before.iter().chain(after).filter_map(|(path, live)| {
        let action = action(shown["name"].as_str().unwrap(), before.get(path), after.get(path))?;
        Some((title(&live["kind"], &live["metadata"]), action))
    });
    let happened: BTreeMap<_, _> = happened.filter(is_lasting).collect();
    let untrue =
        foreseen.keys().chain(happened.keys()).filter(|title| foreseen.get(*title) != happened.get(*title));
    let untrue = BTreeMap::from_iter(untrue.map(|title| (title, (foreseen.get(title), happened.get(title)))));
    assert!(untrue.is_empty(), "foreseen and happened: {untrue:?}\n{:.3000}", plan.stdout);
    let changes = !foreseen.is_empty() || shown["revision"].is_number() || shown["changesDeployment"] == true;
    assert_eq!(plan.code, Some(changes.into()), "{plan:?}");
}

impl App {
    pub async fn upgrade(&self, objects: &[&Value]) {
        self.upgrade_with("", objects).await;
    }

    /// Applies the objects, and checks that the plan has foreseen what happens. One that awaits approval must be the same.
    pub async fn upgrade_with(&self, flags: &str, objects: &[&Value]) {
        let installed = self.cod("manifests", "").run().await.stdout;
        let installed = yaml::documents(&installed, usize::MAX).unwrap().into_iter();
        let installed = installed.map(|json| serde_json::from_str(&json).unwrap());
        // A revision that is stuck leaves the objects of the one before it in place.
        let sets = self.cluster.path(&format!(
            "clusterobjectsets?fieldSelector=spec.group={},spec.lifecycleState=Active",
            self.name
        ));
        let sets = self.http.get(&sets).ok().await;
        let entries = items(&sets["items"])
            .iter()
            .flat_map(|set| items(&set["spec"]["phases"]))
            .flat_map(|it| items(&it["objects"]));
        let earlier = entries.filter_map(|entry| entry.get("object"));
        let manifests: Vec<Value> =
            installed.chain(earlier.chain(objects.iter().copied()).cloned()).collect();
        let live = async || {
            let mut all = Objects::new();
            for path in BTreeSet::from_iter(manifests.iter().map(path)) {
                all.extend(self.http.find(&path).await.map(|live| (path, live)));
            }
            all.extend(self.undeclared_claims().await.into_iter().map(|claim| (path(&claim), claim)));
            all
        };
        let plan = self.cod("plan", &format!("{flags} -o json -f -")).stdin(list(objects)).run().await;
        let before = live().await;
        if self.cod_apply(flags, objects).ok().await.contains("awaits approval") {
            let action = |it: &Value| format!("{} {}", it["action"], title(&it["kind"], it));
            let actions = |plan: &Value| BTreeSet::from_iter(items(&plan["objects"]).iter().map(action));
            let waiting = self.get(&self.itself()).await["status"]["plan"].take();
            assert_eq!(actions(&waiting), actions(&serde_json::from_str(&plan.stdout).unwrap()));
            self.cod("approve", &format!("--id={}", waiting["id"].as_str().unwrap())).ok().await;
        }
        self.until_teardowns_end().await;
        let mut after = live().await;
        // What Kubernetes does with the claims of a StatefulSet that stays is no part of a plan. Their size is.
        if objects.iter().any(|object| object["kind"] == "StatefulSet") {
            after.retain(|path, live| !is_templated(live) || before.contains_key(path));
            for (path, mut claim) in before.clone().into_iter().filter(|(_, live)| is_templated(live)) {
                after.get(&path).inspect(|now| claim["spec"]["resources"] = now["spec"]["resources"].clone());
                after.insert(path, claim);
            }
        }
        assert_came_true(&plan, &before, &after, &manifests);
    }

    /// The claims that others have made for the app's StatefulSets and custom resources.
    async fn undeclared_claims(&self) -> Vec<Value> {
        let claims =
            self.http.get(&format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.name)).ok().await;
        let typed =
            |claim: &Value| with(claim.clone(), json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"}));
        items(&claims["items"]).iter().map(typed).filter(|it| is_templated(it) || is_of_widget(it)).collect()
    }

    pub async fn until_teardowns_end(&self) {
        let path = self.cluster.path(&format!("clusterobjectsets?fieldSelector=spec.group={}", self.name));
        let is_archived = |set: &&Value| crate::rollout::app::condition(set, "Ready")["reason"] == "Archived";
        let is_settled =
            |sets: &Value| items(&sets["items"]).iter().filter(|set| !is_archived(set)).count() == 1;
        self.cluster.wait_for(&path, "the teardowns", is_settled).await;
    }
}
