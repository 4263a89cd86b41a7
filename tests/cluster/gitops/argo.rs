//! A real Argo CD on a sandbox, with one Git repository.

use std::{env, path::PathBuf};

use objectset_openapi::yaml;
use objectset_sandbox::{Port, Process, Program};

use super::*;
use crate::{
    docs::blocks,
    harness::{Cluster, Command, Http, Private, options, tools},
};

const NAMESPACE: &str = "argocd";
const APPLICATIONS: &str = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications";
/// Set for a test that has been started anew in a network of its own.
const ISOLATED: &str = "OBJECTSET_TEST_ISOLATED";

pub struct Argo {
    pub controller: Process,
    _helpers: [Process; 2],
    _ports: [Port; 4],
    http: Http,
    repository: PathBuf,
    sandbox: Private,
}

/// The settings in the guide's code block with this number.
fn documented(number: usize) -> Value {
    let block = blocks(include_str!("../../../docs/gitops.md"), "yaml")[number];
    serde_json::from_str(&yaml::documents(block, usize::MAX).unwrap()[0]).unwrap()
}

/// Argo CD's own CRDs only add schemas, and its package lacks them.
fn definition(kind: &str) -> Value {
    let (plural, schema) = (
        format!("{}s", kind.to_lowercase()),
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    );
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {
            "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let metadata =
        json!({"name": name, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), fields)
}

impl Argo {
    /// Its controller listens on every address. So this first runs the calling test again, with only loopback, and
    /// returns `None` once that has passed.
    pub async fn start() -> Option<Self> {
        let programs = tools("argo").await.join("bin");
        if env::var_os(ISOLATED).is_some() {
            return Some(Self::start_here(&programs).await);
        }
        for program in
            [Program::Etcd, Program::KubeApiserver, Program::KubeControllerManager, Program::Kubectl]
        {
            program.locate().unwrap();
        }
        let mut again = tokio::process::Command::new(programs.join("bwrap"));
        again
            .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
            .arg(env::current_exe().unwrap());
        again.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
        let output = again.env(ISOLATED, "true").output().await.unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        println!("{stdout}{stderr}");
        assert!(output.status.success() && stdout.contains(" 1 passed"));
        None
    }

    async fn start_here(programs: &std::path::Path) -> Self {
        let sandbox = Private::start(options()).await;
        let (cluster, dir) = (sandbox.0, &sandbox.0.dir);
        for kind in ["Application", "AppProject"] {
            cluster.apply(&definition(kind)).await;
            cluster.wait_until_established(definition(kind)["metadata"]["name"].as_str().unwrap()).await;
        }
        let everything = json!({
            "sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        for each in [
            build::namespace(NAMESPACE),
            object("v1", "ConfigMap", "argocd-cm", documented(0)),
            object("v1", "Secret", "argocd-secret", json!({"stringData": {"server.secretkey": "test"}})),
            object("argoproj.io/v1alpha1", "AppProject", "default", json!({"spec": everything})),
        ] {
            cluster.apply(&each).await;
        }
        let ports = [(); 4].map(|()| Port::reserve().unwrap());
        let [redis, repo, repo_metrics, metrics] = &ports;
        let (home, programs) = (dir.display(), programs.display());
        let argo = |name: &str, flags: String| {
            let line = format!(
                "ARGOCD_BINARY_NAME={name} ARGOCD_FAKE_IN_CLUSTER=true ARGOCD_GPG_ENABLED=false HOME={home} TMPDIR={home} \
                 ARGOCD_ASK_PASS_SOCK=@{name} ARGOCD_PLUGINSOCKFILEPATH={home} KUBECONFIG={} {programs}/argocd \
                 --redis=127.0.0.1:{redis} --logformat=text {flags}",
                cluster.kubeconfig.display()
            );
            Process::new(dir, name, "env", line.split(' ').map(String::from).collect())
        };
        let redis_flags = ["--port", &redis.to_string(), "--save", ""].map(String::from).into();
        let helpers = [
            Process::new(dir, "redis", format!("{programs}/redis-server"), redis_flags),
            argo("argocd-repo-server", format!("--disable-tls --port={repo} --metrics-port={repo_metrics}")),
        ];
        let flags = format!(
            "--namespace={NAMESPACE} --repo-server=127.0.0.1:{repo} --repo-server-plaintext --metrics-port={metrics}"
        );
        let controller = argo("argocd-application-controller", flags);
        for (helper, port) in helpers.iter().zip(&ports) {
            helper.start().unwrap();
            let connect = async || Ok(tokio::net::TcpStream::connect(("127.0.0.1", port.number())).await?);
            helper.wait_until("listen", connect).await.unwrap();
        }
        controller.start().unwrap();
        let (http, repository) = (cluster.http(), dir.join("repository"));
        let argo = Self { controller, _helpers: helpers, _ports: ports, http, repository, sandbox };
        std::fs::create_dir(&argo.repository).unwrap();
        argo.git("init --initial-branch=main").await;
        argo
    }

    pub fn cluster(&self) -> &'static Cluster {
        self.sandbox.0
    }

    async fn git(&self, args: &str) -> String {
        let fixed = [
            "-C",
            self.repository.to_str().unwrap(),
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
        ];
        Command::new("git", &Vec::from_iter(fixed.into_iter().chain(args.split(' ')))).ok().await
    }

    /// Commits the one file of an application, and tells Argo CD as a webhook would.
    pub async fn commit(&self, name: &str, text: &str) {
        self.cluster().dir.write(&format!("repository/{name}/all.yaml"), text);
        self.git("add --all").await;
        self.git("commit --message=change").await;
        let source = json!({"repoURL": format!("file://{}", self.repository.display()), "path": name, "targetRevision": "main"});
        let spec = json!({"project": "default", "source": source, "destination": {"server": "https://kubernetes.default.svc"}});
        let metadata = json!({"finalizers": ["resources-finalizer.argocd.argoproj.io"]});
        let fields = with(documented(1), json!({"metadata": metadata, "spec": spec}));
        self.cluster().apply(&object("argoproj.io/v1alpha1", "Application", name, fields)).await;
        self.refresh(name).await;
    }

    /// Has an application compared with Git anew, and returns it.
    pub async fn refresh(&self, name: &str) -> Value {
        const REFRESH: &str = "argocd.argoproj.io/refresh";
        let path = format!("{APPLICATIONS}/{name}");
        self.http.merge_patch(&path, &annotated(REFRESH, "normal")).ok().await;
        self.cluster()
            .wait_for(&path, "the refresh", |it| it["metadata"]["annotations"][REFRESH].is_null())
            .await
    }

    /// Waits, with no refresh, until an application is in this state and no sync is running.
    pub async fn until(&self, name: &str, sync: &str, health: &str) -> Value {
        let is_there = |it: &Value| {
            let status = &it["status"];
            (status["sync"]["status"] == sync && status["health"]["status"] == health)
                && it["operation"].is_null()
        };
        self.cluster()
            .wait_for(&format!("{APPLICATIONS}/{name}"), &format!("{sync} and {health}"), is_there)
            .await
    }

    /// Waits until an application is synced and has this health, and checks that a fresh comparison finds no difference.
    pub async fn settles(&self, name: &str, health: &str) {
        let before = self.until(name, "Synced", health).await["status"].take();
        let after = self.refresh(name).await["status"].take();
        let state = |status: &Value| json!([status["sync"]["status"], status["operationState"]["startedAt"]]);
        assert!(state(&before) == state(&after) && after["conditions"].is_null(), "{after}");
    }

    pub async fn delete(&self, name: &str) {
        self.http.delete(&format!("{APPLICATIONS}/{name}")).ok().await;
        self.cluster().wait_until_gone(&format!("{APPLICATIONS}/{name}")).await;
    }
}
