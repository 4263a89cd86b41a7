//! The one-node cluster, and what the tests do with it.

use std::{env, path::PathBuf, time::Duration};

use objectset_sandbox::Program;

use super::*;
use crate::harness::{Http, project_path, within};

pub const BUSYBOX: &str = "localhost/busybox:1";

pub struct Node {
    pub dir: PathBuf,
    pub http: Http,
}

impl Node {
    /// The cluster, with the release's image and plugin.
    pub async fn get() -> Self {
        let dir = PathBuf::from(env::var("NODE").expect("run these tests with tests/containers/run"));
        let node = Self { http: Http::from_kubeconfig(&dir.join("admin.conf")).await, dir };
        if !node.dir.join("kubectl-cod").exists() {
            node.script(&["import", &node.release(&format!("objectset-apiserver-{VERSION}.oci.tar"))]).await;
            node.stand_in_for_etcd(&std::fs::read_to_string(node.release("install.yaml")).unwrap(), &[])
                .await;
            node.script(&["image", BUSYBOX, &on_path("busybox")]).await;
            let unpack = format!(
                "sha256sum --check --quiet SHA256SUMS && tar -xzf kubectl-cod-{VERSION}-linux-*.tar.gz -C .."
            );
            Command::new("env", &["-C", &node.release(""), "sh", "-c", &unpack]).ok().await;
        }
        node
    }

    pub fn release(&self, file: &str) -> String {
        format!("{}/release/{file}", self.dir.display())
    }

    pub async fn script(&self, args: &[&str]) {
        Command::new(project_path("tests/containers/node"), args).ok().await;
    }

    /// Gives the etcd of the other tests the name that these manifests ask for, since nothing can be pulled.
    /// The image also gets the libraries of these `guests`.
    pub async fn stand_in_for_etcd(&self, manifests: &str, guests: &[&str]) {
        let name = manifests.split_whitespace().find(|word| word.contains("/etcd:")).unwrap();
        let [etcd, etcdctl] =
            [Program::Etcd, Program::Etcdctl].map(|it| it.locate().unwrap().display().to_string());
        self.script(&[&["image", name, &etcd, &etcdctl], guests].concat()).await;
    }

    pub fn command(&self, program: Program, line: &str) -> Command {
        let path = format!("{}:{}", self.dir.display(), env::var("PATH").unwrap());
        let command = Command::new(program.locate().unwrap(), &Vec::from_iter(line.split_whitespace()));
        command.kubeconfig(&self.dir.join("admin.conf")).env("PATH", path)
    }

    /// kubectl, with arguments that hold no spaces.
    pub fn kubectl(&self, line: &str) -> Command {
        self.command(Program::Kubectl, line)
    }

    pub async fn system(&self, line: &str) -> String {
        self.kubectl(&format!("-n {SYSTEM} {line}")).ok().await
    }

    pub async fn helm(&self, line: &str) -> String {
        self.command(Program::Helm, line).env("HELM_CACHE_HOME", self.dir.join("helm")).ok().await
    }

    pub async fn pods(&self, namespace: &str) -> Vec<Value> {
        items(&self.http.get(&format!("/api/v1/namespaces/{namespace}/pods")).ok().await["items"]).to_vec()
    }

    pub async fn install(&self) {
        self.kubectl(&format!("apply -f {}", self.release("install.yaml"))).ok().await;
        self.until_settled().await;
    }

    /// Waits until all pods of the server and of etcd are current and ready.
    pub async fn until_rolled_out(&self) {
        within(Duration::from_secs(300), "the pods", async || {
            let workloads =
                self.kubectl(&format!("-n {SYSTEM} get deployments,statefulsets -o json")).json().await;
            let is_done = |it: &Value| {
                let counts = ["replicas", "readyReplicas", "updatedReplicas"].map(|key| &it["status"][key]);
                it["status"]["observedGeneration"] == it["metadata"]["generation"]
                    && counts == [&it["spec"]["replicas"]; 3]
            };
            let is_ready = |pod: &Value| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["containerStatuses"][0]["ready"] == true
            };
            let pods = self.pods(SYSTEM).await;
            let mut running = pods.iter().filter(|pod| pod["spec"]["restartPolicy"] == "Always");
            match items(&workloads["items"]).iter().all(is_done) && running.all(is_ready) {
                true => Ok(()),
                false => Err(self.system("get pods").await),
            }
        })
        .await;
    }

    /// Waits until they serve too.
    pub async fn until_settled(&self) {
        self.until_rolled_out().await;
        eventually("the API", async || self.kubectl("get cod").run().await.code == Some(0)).await;
    }

    /// Follows the docs for uninstalling, if there is anything to uninstall.
    pub async fn clear(&self) {
        if self.http.get(&format!("/api/v1/namespaces/{SYSTEM}")).send().await.code == 404 {
            return;
        }
        for what in ["cod --all", "cos --all", "namespace objectset-data --ignore-not-found"] {
            self.kubectl(&format!("delete {what}")).ok().await;
        }
        self.kubectl(&format!("delete --ignore-not-found -f {}", self.release("install.yaml"))).ok().await;
        self.kubectl("-n kube-system delete configmap objectset-store.olm.operatorframework.io").ok().await;
    }

    /// Installs or upgrades two web servers behind a Service, which answer with `text`, and returns its address.
    pub async fn roll_out_web(&self, text: &str) -> String {
        let objects = web::objects("web", text, json!({}));
        self.kubectl("cod apply web -n web -f -").stdin(objects.to_string()).ok().await;
        self.web_address("web").await
    }

    pub async fn web_address(&self, namespace: &str) -> String {
        self.kubectl(&format!("-n {namespace} get service web -o jsonpath={{.spec.clusterIP}}")).ok().await
            + ":80"
    }

    /// The UIDs of the web servers' objects, pods and containers, and of their records.
    pub async fn web_identities(&self) -> String {
        eventually("two pods", async || self.pods("web").await.len() == 2).await;
        let columns =
            "-o custom-columns=:.metadata.name,:.metadata.uid,:.status.containerStatuses[*].containerID";
        let objects = self.kubectl(&format!("-n web get all,secrets {columns}")).ok().await;
        let revisions =
            self.kubectl(&format!("get cos --field-selector=spec.group=web {columns}")).ok().await;
        objects + &revisions + &self.kubectl(&format!("get cod web {columns}")).ok().await
    }

    /// Fails if a container of ours has restarted.
    pub async fn assert_no_restart(&self) {
        for pod in self.pods(SYSTEM).await {
            let statuses =
                ["containerStatuses", "initContainerStatuses"].map(|key| items(&pod["status"][key])).concat();
            assert!(statuses.iter().all(|status| status["restartCount"] == 0), "{}", json!(statuses));
        }
    }

    /// Fails if a container of ours has restarted, or logged an error.
    pub async fn assert_clean(&self) {
        self.assert_no_restart().await;
        for pod in self.pods(SYSTEM).await {
            let log = self.system(&format!("logs {}", pod["metadata"]["name"].as_str().unwrap())).await;
            let is_error = |line: &&str| {
                let line = line.to_lowercase();
                ["error", "fatal", "panic"]
                    .iter()
                    .any(|level| line.contains(&format!(r#""level":"{level}""#)))
            };
            assert_eq!(
                Vec::from_iter(log.lines().filter(is_error)),
                [""; 0],
                "in {}",
                pod["metadata"]["name"]
            );
        }
    }

    /// Deletes the volumes of these members of etcd, and their pods.
    pub async fn lose_volumes(&self, members: &[usize]) {
        let names = |prefix: &str| {
            Vec::from_iter(members.iter().map(|it| format!("{prefix}objectset-etcd-{it}"))).join(" ")
        };
        self.system(&format!("delete --wait=false {}", names("pvc/data-"))).await;
        self.system(&format!("delete {}", names("pod/"))).await;
    }

    /// Fails unless etcd has this many members, which all vote and answer.
    pub async fn assert_members(&self, count: usize) {
        let list = self.system("exec objectset-etcd-0 -- etcdctl member list").await;
        let is_voter = |line: &str| line.contains(", started, ") && line.ends_with("false");
        assert!(list.lines().count() == count && list.lines().all(is_voter), "{list}");
        // After an election, a member of etcd 3.4.16 can leave its reads unanswered for several seconds.
        let health = format!("-n {SYSTEM} exec objectset-etcd-0 -- etcdctl endpoint health --cluster");
        eventually("every member to answer", async || {
            let run = self.kubectl(&health).run().await;
            if run.code == Some(0) { Ok(()) } else { Err(run.stderr) }
        })
        .await;
    }
}

fn on_path(program: &str) -> String {
    let found =
        env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join(program)).find(|it| it.exists());
    found.unwrap().display().to_string()
}
