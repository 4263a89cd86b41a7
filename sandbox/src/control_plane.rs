//! Kubernetes without nodes: etcd, kube-apiserver and kube-controller-manager.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result};
use tokio_util::task::AbortOnDropHandle;

use super::{Access, Authority, Etcd, Identity, Port, Process, Program, access::get, claims, pods};

const MASTERS: Option<&str> = Some("system:masters");
const FRONT_PROXY_USER: &str = "front-proxy-client";

/// A running etcd, kube-apiserver and kube-controller-manager. Dropping it kills them.
pub struct ControlPlane {
    /// The kube-controller-manager process.
    pub controller_manager: Process,
    /// The kube-apiserver process.
    pub apiserver: Process,
    /// Kubernetes' own etcd.
    pub etcd: Etcd,
    /// The absolute path of the folder that holds data, logs and certificates.
    pub dir: PathBuf,
    /// Access to kube-apiserver as a member of `system:masters`.
    pub admin: Access,
    /// The authority that signs serving certificates and those of ordinary clients.
    pub ca: Authority,
    /// The authority that signs the front proxy's client certificate.
    pub front_proxy_ca: Authority,
    /// The client certificate that kube-apiserver presents to aggregated servers.
    pub front_proxy: Identity,
    stand_ins: OnceLock<[AbortOnDropHandle<()>; 2]>,
    port: Port,
    _lock: File,
}

impl ControlPlane {
    /// Starts all three programs, on the state in `dir` if there is any, and waits until they work.
    pub async fn start(dir: &Path) -> Result<Self> {
        let plane = Self::start_api(dir).await?;
        plane.start_controllers().await?;
        Ok(plane)
    }

    /// Starts etcd and kube-apiserver, and leaves the rest to [`ControlPlane::start_controllers`].
    pub async fn start_api(dir: &Path) -> Result<Self> {
        let (dir, lock) = claim(dir)?;
        let (apiserver, manager) =
            (Program::KubeApiserver.locate()?, Program::KubeControllerManager.locate()?);
        let (ca, front_proxy_ca) = (Authority::open(&dir, "ca")?, Authority::open(&dir, "front-proxy-ca")?);
        let port = Port::reserve()?;
        let plane = Self {
            controller_manager: Process::new(&dir, "kube-controller-manager", manager, Vec::new()),
            apiserver: Process::new(&dir, "kube-apiserver", apiserver, Vec::new()),
            etcd: Etcd::cluster(&dir, "etcd-kubernetes", 1).await?,
            admin: Access {
                url: port.url("https"),
                ca: ca.files.certificate.clone(),
                identity: Some(ca.issue_client("admin", MASTERS)?),
                acting_as: None,
            },
            front_proxy: front_proxy_ca.issue_client(FRONT_PROXY_USER, None)?,
            ca,
            front_proxy_ca,
            dir,
            stand_ins: OnceLock::new(),
            port,
            _lock: lock,
        };
        let tokens = Authority::open(&plane.dir, "service-accounts")?.files;
        let (api_flags, manager_flags) = (plane.apiserver_flags(&tokens)?, plane.manager_flags(&tokens)?);
        plane.apiserver.edit_args(|args| *args = api_flags);
        plane.controller_manager.edit_args(|args| *args = manager_flags);
        plane.apiserver.start()?;
        plane.wait_until_ready().await?;
        Ok(plane)
    }

    /// Starts kube-controller-manager, and stands in for nodes and storage from tasks on the current runtime.
    pub async fn start_controllers(&self) -> Result<()> {
        let client = self.admin.client()?;
        self.controller_manager.start()?;
        if self.stand_ins.get().is_none() {
            claims::create_class(&client).await?;
            let tasks = [
                tokio::spawn(pods::mark_ready(client.clone())),
                tokio::spawn(claims::provision(client.clone())),
            ];
            self.stand_ins.set(tasks.map(AbortOnDropHandle::new)).ok();
        }
        let working = || get(&client, "/api/v1/namespaces/default/serviceaccounts/default");
        self.controller_manager.wait_until("start its controllers", working).await.map(drop)
    }

    /// Kills kube-apiserver and starts it again, on the same port and data.
    pub async fn restart_apiserver(&self) -> Result<()> {
        self.apiserver.kill();
        self.apiserver.start()?;
        self.wait_until_ready().await
    }

    /// Writes a kubeconfig for a user with a certificate of its own.
    pub fn write_kubeconfig(&self, user: &str, group: Option<&str>) -> Result<PathBuf> {
        let identity = self.ca.issue_client(user, group)?;
        let path = identity.key.with_extension("kubeconfig");
        self.admin.with_identity(Some(identity)).write_kubeconfig(&path)?;
        Ok(path)
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let client = self.admin.client()?;
        let ready = || async {
            get(&client, "/readyz").await?;
            get(&client, "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").await
        };
        self.apiserver.wait_until("become ready", ready).await.map(drop)
    }

    fn apiserver_flags(&self, tokens: &Identity) -> Result<Vec<String>> {
        let serving = self.ca.issue_server("kubernetes.default.svc")?;
        let files = [
            ("tls-cert-file", &serving.certificate),
            ("tls-private-key-file", &serving.key),
            ("client-ca-file", &self.ca.files.certificate),
            ("requestheader-client-ca-file", &self.front_proxy_ca.files.certificate),
            ("proxy-client-cert-file", &self.front_proxy.certificate),
            ("proxy-client-key-file", &self.front_proxy.key),
            ("service-account-key-file", &tokens.certificate),
            ("service-account-signing-key-file", &tokens.key),
        ];
        let fixed = [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--service-cluster-ip-range=127.0.100.0/24",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            // Without it, open watches hold up a shutdown for a minute.
            "--shutdown-watch-termination-grace-period=1s",
        ];
        let mut flags = flags(&fixed, &files);
        flags.extend(passes_uids()?.then(|| "--requestheader-uid-headers=X-Remote-Uid".into()));
        flags.extend([
            format!("--secure-port={}", self.port),
            format!("--etcd-servers={}", self.etcd.endpoints().join(",")),
            format!("--requestheader-allowed-names={FRONT_PROXY_USER}"),
        ]);
        Ok(flags)
    }

    fn manager_flags(&self, tokens: &Identity) -> Result<Vec<String>> {
        let files = [
            ("kubeconfig", &self.write_kubeconfig("system:kube-controller-manager", MASTERS)?),
            ("root-ca-file", &self.ca.files.certificate),
            ("service-account-private-key-file", &tokens.key),
            ("flex-volume-plugin-dir", &self.dir.join("data/volume-plugins")),
        ];
        let fixed =
            ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000"];
        Ok(flags(&fixed, &files))
    }
}

/// Whether kube-apiserver takes the flag for a header with the user's UID. Before 1.33 it lacks it, or needs a feature gate.
fn passes_uids() -> Result<bool> {
    static HELP: OnceLock<String> = OnceLock::new();
    let help = match HELP.get() {
        Some(help) => help,
        None => {
            let output = Command::new(Program::KubeApiserver.locate()?).arg("--help").output();
            let output = output.context("cannot run kube-apiserver")?;
            HELP.get_or_init(|| String::from_utf8_lossy(&output.stdout).into())
        }
    };
    Ok(help.contains("--requestheader-uid-headers")
        && !help.contains("RemoteRequestHeaderUID=true|false (ALPHA"))
}

/// Builds a command line: `fixed` as it is, then `--<flag>=<path>` for each of `files`.
pub(super) fn flags(fixed: &[&str], files: &[(&str, &PathBuf)]) -> Vec<String> {
    let files = files.iter().map(|(flag, path)| format!("--{flag}={}", path.display()));
    fixed.iter().map(|&flag| flag.to_owned()).chain(files).collect()
}

/// Creates the folder, and locks it against a second sandbox.
fn claim(dir: &Path) -> Result<(PathBuf, File)> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let lock = File::open(dir)?;
    lock.try_lock().ok().with_context(|| format!("another sandbox is running in {}", dir.display()))?;
    // A kubeconfig is the sign that the API answers, and a killed sandbox leaves its own behind.
    let _ = fs::remove_file(dir.join("kubeconfig"));
    Ok((dir.canonicalize()?, lock))
}
