//! A sandbox with the clients that tests use on it.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use objectset_sandbox::{Access, ControlPlane, Etcd, Options, Program, Sandbox};
use serde::Serialize;
use serde_json::Value;
use tokio::{runtime::Runtime, sync::OnceCell};

use super::{Command, Http, Lease, Pool, Scratch, eventually};

/// Each test has a runtime that ends with it, so sandboxes live on this one.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// A sandbox for tests that break nothing, started on first use. Each uses names of its own in it.
pub struct Shared(OnceCell<Result<Cluster, String>>);

impl Shared {
    pub const fn unstarted() -> Self {
        Self(OnceCell::const_new())
    }

    pub async fn cluster(&self) -> &Cluster {
        let started = self.0.get_or_init(|| Cluster::try_start(options())).await;
        started.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }
}

/// A new sandbox for one test, which an `App` can borrow. Its programs end when this is dropped.
pub struct Private(pub &'static Cluster);

impl Private {
    pub async fn start(options: Options) -> Self {
        Self(Box::leak(Box::new(Cluster::start(options).await)))
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        self.0.processes().for_each(|process| process.kill());
    }
}

pub async fn shared() -> &'static Cluster {
    static SHARED: Shared = Shared::unstarted();
    SHARED.cluster().await
}

/// A sandbox for a test that stops or restarts programs, and needs no empty store.
pub async fn lease() -> Lease {
    static POOL: Pool = Pool::new(2, options);
    POOL.lease().await
}

/// The options of the shared sandbox, to adjust for a private one. `SERVER_UNDER_TEST` names the server of another
/// build, with its plugin beside it, to see that a test fails there.
pub fn options() -> Options {
    Options::new(
        std::env::var("SERVER_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_objectset-apiserver").into()),
    )
}

pub struct Cluster {
    sandbox: Sandbox,
    /// The administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    pub dir: Scratch,
}

impl Deref for Cluster {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// A private sandbox, for a test that stops or breaks something.
    pub async fn start(options: Options) -> Self {
        Self::try_start(options).await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// etcd and kube-apiserver alone, for a test that installs the server itself.
    pub async fn bare() -> Self {
        let start = |dir: PathBuf| async move {
            let (control_plane, etcd) = (ControlPlane::start_api(&dir).await?, Etcd { members: Vec::new() });
            Ok(Sandbox { replicas: Vec::new(), etcd, control_plane, api_group: options().api_group })
        };
        Self::around(start).await.unwrap_or_else(|error| panic!("{error}"))
    }

    async fn try_start(options: Options) -> Result<Self, String> {
        Self::around(|dir| async move { Sandbox::start(&dir, &options).await }).await
    }

    async fn around<F>(start: impl FnOnce(PathBuf) -> F) -> Result<Self, String>
    where
        F: Future<Output = anyhow::Result<Sandbox>> + Send + 'static,
    {
        let dir = Scratch::default();
        let sandbox = RUNTIME.spawn(start(dir.to_path_buf())).await.unwrap();
        let sandbox = sandbox.map_err(|error| format!("the sandbox did not start: {error:#}"))?;
        let kubeconfig = dir.join("kubeconfig");
        sandbox.control_plane.admin.write_kubeconfig(&kubeconfig).unwrap();
        Ok(Self { sandbox, kubeconfig, dir })
    }

    /// Kills the first replica and starts it again, with or without its controllers.
    pub async fn restart_server(&self, with_controllers: bool) {
        let process = &self.replicas[0].process;
        process.kill();
        process.edit_args(|args| {
            args.retain(|arg| arg != "--no-controller");
            args.extend((!with_controllers).then(|| "--no-controller".into()));
        });
        process.start().unwrap();
        self.route_to(0).await.unwrap();
        self.wait_for(&self.path("clusterobjectsets?limit=1"), "the store", |_| true).await;
    }

    /// Resumes or starts every program but the controller manager, and waits until the API answers.
    pub async fn revive(&self) {
        for process in self.processes().skip(1) {
            process.resume();
            if !process.is_running() {
                process.start().unwrap();
            }
        }
        for replica in &self.replicas {
            replica.wait_until_ready().await.unwrap();
        }
        self.route_to(0).await.unwrap();
        self.wait_until_published().await.unwrap();
    }

    pub fn admin(&self) -> &Access {
        &self.control_plane.admin
    }

    /// The administrator's credentials for a replica, past kube-apiserver.
    pub fn admin_at(&self, direct: &Access) -> Access {
        direct.with_identity(self.admin().identity.clone())
    }

    /// The administrator's client, which never retries.
    pub fn client(&self) -> kube::Client {
        self.admin().client().unwrap()
    }

    /// Raw requests through kube-apiserver, as the administrator.
    pub fn http(&self) -> Http {
        Http::new(self.admin())
    }

    /// One replica's metrics, or none while it is down.
    pub async fn metrics_of(&self, replica: usize) -> String {
        let answer =
            Http::new(&self.admin_at(&self.replicas[replica].direct)).get("/metrics").try_send().await;
        answer.map(|response| response.text()).unwrap_or_default()
    }

    /// The URL path of something in our API: `path("clusterobjectsets/a-1/status")`.
    pub fn path(&self, rest: &str) -> String {
        format!("/apis/{}/v1/{rest}", self.api_group)
    }

    /// kubectl as the administrator, with the plugin in its PATH. `--as` makes it anybody else.
    pub fn kubectl(&self, args: &[&str]) -> Command {
        Command::kubectl(&self.kubeconfig, args)
    }

    pub fn helm(&self, args: &[&str]) -> Command {
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
        let helm = Command::new(Program::Helm.locate().unwrap(), args).kubeconfig(&self.kubeconfig);
        homes.iter().fold(helm, |helm, home| helm.env(home, self.dir.join("helm")))
    }

    pub fn kubeconfig_for(&self, user: &str, groups: &[&str]) -> PathBuf {
        let path = self.dir.join(Path::new("users").join(uuid::Uuid::new_v4().to_string()));
        self.admin().as_user(user, groups).write_kubeconfig(&path).unwrap();
        path
    }

    /// `kubectl apply` of one object.
    pub async fn apply(&self, object: &impl Serialize) {
        self.kubectl(&["apply", "-f", "-"]).stdin(serde_json::to_vec(object).unwrap()).ok().await;
    }

    /// The object at a URL path, or `None` on a 404.
    pub async fn get(&self, path: &str) -> Option<Value> {
        self.http().find(path).await
    }

    /// Waits until the object at a URL path exists and passes `check`, and returns it.
    pub async fn wait_for(&self, path: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        let http = self.http();
        eventually(&format!("{what} at {path}"), async || {
            let response = http.get(path).send().await;
            match (response.code == 200).then(|| response.json()) {
                Some(object) if check(&object) => Ok(object),
                Some(object) if !object["status"].is_null() => Err(object["status"].to_string()),
                _ => Err(response.text()),
            }
        })
        .await
    }

    pub async fn wait_until_gone(&self, path: &str) {
        let http = self.http();
        eventually(&format!("{path} to go"), async || http.get(path).send().await.code == 404).await;
    }

    /// Waits until a CRD is served. `kubectl wait` fails on one that has no conditions yet.
    pub async fn wait_until_established(&self, crd: &str) {
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
        self.wait_for(&path, "Established", |object| is_true(object, "Established")).await;
    }

    /// Waits until the deployment's current template is rolled out, and returns the deployment.
    pub async fn wait_until_ready(&self, deployment: &str) -> Value {
        let path = self.path(&format!("clusterobjectdeployments/{deployment}"));
        self.wait_for(&path, "Ready", |object| {
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
                && is_true(object, "Ready")
        })
        .await
    }
}

fn is_true(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|each| each["type"] == condition && each["status"] == "True")
}
