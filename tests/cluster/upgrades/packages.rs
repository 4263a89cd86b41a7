//! Two releases each of real packages, from `BUNDLES_DIR`. The test stands in for their operators.

use std::collections::{BTreeMap, BTreeSet};

use objectset_openapi::yaml;

use super::{
    truth::{Objects, assert_came_true, is_hook, without_assigned},
    *,
};
use crate::{
    data::section,
    harness::{Pool, bundle_path, options, setting},
};

/// The first place where two values differ.
fn difference(path: &str, ours: &Value, fresh: &Value) -> Option<String> {
    match (ours, fresh) {
        _ if ours == fresh => None,
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find_map(|key| difference(&format!("{path}.{key}"), &ours[key], &fresh[key])),
        _ => Some(format!(
            "{path} is {:.600}, and {:.600} in a fresh install",
            ours.to_string(),
            fresh.to_string()
        )),
    }
}

fn is_definition(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

fn is_kept(object: &Value) -> bool {
    object["metadata"]["annotations"][keys::HELM_RESOURCE_POLICY] == "keep"
}

pub struct Package<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    before: Vec<Value>,
    /// The objects of both releases.
    pub all: Vec<Value>,
}

impl<'a> Package<'a> {
    pub async fn on(cluster: &'a Cluster, name: &'static str) -> Self {
        let [before, after] = ["before", "after"].map(|release| {
            let text =
                std::fs::read_to_string(bundle_path(&format!("upgrades/{name}/{release}.yaml"))).unwrap();
            let objects = yaml::documents(&text, usize::MAX)
                .unwrap()
                .into_iter()
                .map(|json| serde_json::from_str(&json).unwrap());
            let is_test =
                |object: &Value| object["metadata"]["annotations"][keys::HELM_HOOK] == "test-success";
            objects.filter(|object| !is_test(object)).collect::<Vec<Value>>()
        });
        cluster.apply(&build::namespace(name)).await;
        Self { cluster, name, all: [&before[..], &after].concat(), before }
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.cluster.kubectl(&[args, &["-n", self.name]].concat())
    }

    pub async fn apply(&self, release: &str, flags: &[&str]) {
        let file = bundle_path(&format!("upgrades/{}/{release}.yaml", self.name));
        self.kubectl(&[&["cod", "apply", self.name, "-f", &file], flags].concat()).ok().await;
    }

    /// Applies a release, and checks that the plan has foreseen what happens.
    async fn apply_as_planned(&self, release: &str, flags: &[&str]) {
        let file = bundle_path(&format!("upgrades/{}/{release}.yaml", self.name));
        let plan = self
            .kubectl(&[&["cod", "plan", self.name, "-o", "json", "-f", &file], flags].concat())
            .run()
            .await;
        let before = self.live().await;
        self.apply(release, flags).await;
        self.until_torn_down().await;
        assert_came_true(&plan, &before, &self.live().await, &self.all);
    }

    /// Where an object is, if the cluster serves its kind.
    fn path(&self, object: &Value) -> String {
        let is_namespaced =
            ["ConfigMap", "Deployment", "Job", "Role", "RoleBinding", "Secret", "Service", "ServiceAccount"]
                .contains(&object["kind"].as_str().unwrap());
        let metadata =
            json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
        let mut object =
            json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
        if is_namespaced && object["metadata"]["namespace"].is_null() {
            object["metadata"]["namespace"] = self.name.into();
        }
        path(&object)
    }

    /// Those objects of either release that exist.
    async fn live(&self) -> Objects {
        let (mut objects, http) = (Objects::new(), self.cluster.http());
        for path in BTreeSet::from_iter(self.all.iter().map(|object| self.path(object))) {
            objects.extend(http.find(&path).await.map(|live| (path, live)));
        }
        objects
    }

    /// Does what the operator would: it makes its certificate, injects its authority, and answers its webhooks.
    /// No pod runs here, so a condition that never holds stands for an answer that always allows.
    async fn operate(&self) {
        let answers = json!([{"name": "answered", "expression": "false"}]);
        let live = self.live().await;
        for (path, _) in live.iter().filter(|(_, live)| live["kind"] == "Secret" && live["data"].is_null()) {
            let certificate = json!({"data": {"tls.key": "a2V5"}});
            self.cluster
                .http()
                .merge_patch(&format!("{path}?fieldManager=operator"), &certificate)
                .ok()
                .await;
        }
        for (path, live) in live.iter().filter(|(_, live)| live["webhooks"].is_array()) {
            let injected = |each: &Value| json!({"name": each["name"], "matchConditions": answers, "clientConfig": {"caBundle": "Y2E="}});
            let patch = json!({"webhooks": Value::from_iter(items(&live["webhooks"]).iter().map(injected))});
            let request = self.cluster.http().request("PATCH", &format!("{path}?fieldManager=operator"));
            request.json("application/strategic-merge-patch+json", &patch).ok().await;
        }
    }

    async fn until_torn_down(&self) {
        eventually("the teardowns", async || {
            let sets = self.kubectl(&["get", "cos", "--no-headers"]).ok().await;
            if sets.lines().filter(|line| line.contains("Archiving") || line.contains("Superseded")).count()
                == 0
            {
                Ok(())
            } else {
                Err(sets)
            }
        })
        .await;
    }

    /// The objects, once the operator has acted, the hooks have gone and the teardowns have ended.
    pub async fn settled(&self) -> Objects {
        self.operate().await;
        self.until_torn_down().await;
        eventually("the hooks to go", async || {
            Some(self.live().await).filter(|live| !live.values().any(is_hook))
        })
        .await
    }

    async fn assert_equals(&self, fresh: &Objects) {
        eventually("the objects of a fresh install", async || {
            let mut live = self.settled().await;
            live.retain(|path, object| fresh.contains_key(path) || !is_kept(object));
            difference("", &without_assigned(json!(live)), &without_assigned(json!(fresh)))
                .map_or(Ok(()), Err)
        })
        .await;
    }

    /// Uninstalls, checks that just the data stays and is listed, and removes that too.
    pub async fn uninstall(&self) {
        let told = self.kubectl(&["cod", "delete", self.name]).ok().await;
        let (left, mut listed) = (self.live().await, section(&told, "Kept"));
        let title = |live: &Value| {
            let [kind, name] = [&live["kind"], &live["metadata"]["name"]].map(|text| text.as_str().unwrap());
            let namespace = live["metadata"]["namespace"].as_str().map(|name| format!("{name}/"));
            format!("{kind} {}{name}", namespace.unwrap_or_default())
        };
        listed.sort();
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(left.values().map(title))), listed, "{told}");
        println!("{} keeps {listed:?}", self.name);
        let is_data = |live: &Value| live["kind"] == "Namespace" || live["data"]["tls.key"].is_string();
        assert!(left.values().all(|live| is_kept(live) || is_data(live)), "{told}");
        if !left.is_empty() {
            self.cluster.kubectl(&["cod", "delete", self.name, "--delete-data"]).ok().await;
        }
        for (path, live) in self.live().await {
            assert!(is_kept(&live), "{path} stays");
            self.cluster.http().delete(&path).ok().await;
            self.cluster.wait_until_gone(&path).await;
        }
    }

    /// The UIDs of the objects, and of all ReplicaSets and ControllerRevisions, once each workload has one.
    async fn identities(&self) -> (BTreeMap<String, Value>, String) {
        let is_reported = |live: &Value| {
            live["spec"]["template"].is_null()
                || live["status"]["observedGeneration"] == live["metadata"]["generation"]
        };
        let live = eventually("the workloads", async || {
            Some(self.live().await)
                .filter(|live| live.values().all(|object| is_hook(object) || is_reported(object)))
        });
        let uids = live
            .await
            .into_iter()
            .filter(|(_, live)| !is_hook(live))
            .map(|(path, live)| (path, live["metadata"]["uid"].clone()));
        let sets = [
            "get",
            "replicasets,controllerrevisions",
            "--all-namespaces",
            "--output=jsonpath={.items[*].metadata.uid}",
        ];
        (uids.collect(), self.cluster.kubectl(&sets).ok().await)
    }

    async fn install_with_helm(&self) {
        // A chart whose objects need its definitions must have those in `crds/`.
        let defines =
            |crd: &&Value| self.before.iter().any(|object| object["kind"] == crd["spec"]["names"]["kind"]);
        let apart = self.before.iter().filter(|object| is_definition(object)).any(|crd| defines(&crd));
        let (crds, templates): (Vec<_>, Vec<_>) =
            self.before.iter().partition(|object| apart && is_definition(object));
        let chart = chart(self.cluster, self.name, &templates, &crds);
        self.cluster.helm(&["install", self.name, &chart, "-n", self.name]).ok().await;
    }

    async fn install_with_kubectl(&self, mode: &str) {
        let (crds, others): (Vec<_>, Vec<_>) = self.before.iter().partition(|object| is_definition(object));
        for crd in crds {
            // A client-side apply cannot note a copy of a very large one.
            let args = if crd.to_string().len() > 250_000 && mode.ends_with("false") {
                &["create"][..]
            } else {
                &["apply", mode]
            };
            self.cluster.kubectl(&[args, &["-f", "-"]].concat()).stdin(crd.to_string()).ok().await;
            self.cluster.wait_until_established(crd["metadata"]["name"].as_str().unwrap()).await;
        }
        let (own, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|object| {
            object["metadata"]["namespace"].is_null()
                && self.path(object).contains(&format!("/namespaces/{}/", self.name))
        });
        let in_namespace: Vec<_> = own
            .into_iter()
            .map(|object| with(object.clone(), json!({"metadata": {"namespace": self.name}})))
            .collect();
        let mut objects: Vec<_> = others.into_iter().chain(&in_namespace).collect();
        objects.sort_by_key(|object| object["kind"] != "Namespace");
        self.cluster.kubectl(&["apply", mode, "-f", "-"]).stdin(list(&objects)).ok().await;
    }
}

/// Each package is adopted from one of the three installers, or with `PACKAGE_INSTALLERS=3` from all.
async fn upgrades_from_any_installer(name: &'static str) {
    static POOL: Pool = Pool::new(2, options);
    let cluster = POOL.lease().await;
    let package = Package::on(&cluster, name).await;
    package.apply("after", &[]).await;
    let fresh = package.settled().await;
    package.uninstall().await;

    package.apply_as_planned("before", &[]).await;
    let first = package.settled().await;
    let lasting = package.all.iter().filter(|object| !is_hook(object)).map(|object| package.path(object));
    assert!(lasting.into_iter().all(|path| first.contains_key(&path) || fresh.contains_key(&path)));
    package.apply_as_planned("after", &[]).await;
    package.assert_equals(&fresh).await;
    package.kubectl(&["cod", "undo", name]).ok().await;
    package.assert_equals(&first).await;
    package.uninstall().await;

    let installers = ["helm", "--server-side=false", "--server-side=true"].into_iter();
    for installer in installers.cycle().skip(name.len()).take(setting("PACKAGE_INSTALLERS", 1) as usize) {
        println!("installing with {installer}");
        match installer {
            "helm" => package.install_with_helm().await,
            mode => package.install_with_kubectl(mode).await,
        }
        package.operate().await;
        let before = package.identities().await;
        match installer {
            "helm" => drop(package.kubectl(&["cod", "adopt", name, "--helm-release", name]).ok().await),
            _ => package.apply("before", &["--collision-protection=IfNoController"]).await,
        }
        assert_eq!(package.identities().await, before);
        // An adopted release remembers its chart.
        package.apply("after", if installer == "helm" { &["--allow=source"] } else { &[] }).await;
        package.assert_equals(&fresh).await;
        package.uninstall().await;
    }
}

macro_rules! packages {
    ($($test:ident: $name:literal),*) => {$(
        #[tokio::test]
        #[ignore = "slow tier"]
        async fn $test() {
            upgrades_from_any_installer($name).await;
        }
    )*};
}

packages!(
    cert_manager: "cert-manager",
    gatekeeper: "gatekeeper",
    ingress_nginx: "ingress-nginx",
    istio: "istio",
    keda: "keda",
    metallb: "metallb",
    podinfo: "podinfo"
);
