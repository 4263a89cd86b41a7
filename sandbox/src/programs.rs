//! Finds the programs of the control plane, and installs missing ones from conda-forge.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// A third-party program that the sandbox or the tests run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `etcd`, the database.
    Etcd,
    /// `etcdctl`, etcd's command-line client.
    Etcdctl,
    /// `kube-apiserver`, Kubernetes' API server.
    KubeApiserver,
    /// `kube-controller-manager`, which runs the workload controllers and the garbage collector.
    KubeControllerManager,
    /// `kubectl`, Kubernetes' command-line client.
    Kubectl,
    /// `helm`, the package manager.
    Helm,
    /// Helm 3, whatever version is in `PATH`.
    Helm3,
}

/// Packages that are installed together, into a folder of this name.
struct Environment {
    name: &'static str,
    packages: &'static [&'static str],
}

const ETCD: Environment = Environment { name: "etcd", packages: &["etcd"] };
const HELM: Environment = Environment { name: "helm-4", packages: &["kubernetes-helm=4"] };
const HELM_3: Environment = Environment { name: "helm-3", packages: &["kubernetes-helm=3"] };
const KUBERNETES: Environment = Environment {
    name: "kubernetes-1.34.3",
    packages: &["kubernetes-server=1.34.3", "kubernetes-client=1.34.3"],
};

impl Program {
    /// Returns the program's path. Looks in `KUBEBUILDER_ASSETS`, then in `PATH`, then in the user's cache
    /// folder, where it installs the program if need be. That blocks, and is safe when several processes do
    /// it at once.
    pub fn locate(self) -> Result<PathBuf> {
        let (name, environment) = match self {
            Self::Etcd => ("etcd", ETCD),
            Self::Etcdctl => ("etcdctl", ETCD),
            Self::KubeApiserver => ("kube-apiserver", KUBERNETES),
            Self::KubeControllerManager => ("kube-controller-manager", KUBERNETES),
            Self::Kubectl => ("kubectl", KUBERNETES),
            Self::Helm => ("helm", HELM),
            Self::Helm3 => return Ok(HELM_3.install("helm")?.join("bin/helm")),
        };
        match find("KUBEBUILDER_ASSETS", name).or_else(|| find("PATH", name)) {
            Some(path) => Ok(std::path::absolute(path)?),
            None => Ok(environment.install(name)?.join("bin").join(name)),
        }
    }
}

fn find(variable: &str, name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// This project's folder in the user's cache: under `XDG_CACHE_HOME`, or else `~/.cache`.
pub(super) fn cache_dir() -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let cache = configured.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("neither XDG_CACHE_HOME nor HOME is set")?.join("objectset-apiserver"))
}

impl Environment {
    fn install(&self, wanted: &str) -> Result<PathBuf> {
        let cache = cache_dir()?;
        let prefix = cache.join(self.name);
        let complete = prefix.join(".complete");
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = File::open(&cache)?;
        lock.lock()?;
        if !complete.exists() {
            self.create(wanted, &prefix)?;
            File::create(complete)?;
        }
        Ok(prefix)
    }

    fn create(&self, wanted: &str, prefix: &Path) -> Result<()> {
        let packages = self.packages.join(" ");
        let installer = ["micromamba", "mamba", "conda"].iter().find_map(|name| find("PATH", name));
        let installer = installer.with_context(|| {
            format!(
                "{wanted} is not in KUBEBUILDER_ASSETS or PATH. Put it there, or install micromamba, mamba or \
                 conda, and it will be fetched from conda-forge ({packages})"
            )
        })?;
        eprintln!("Installing {packages} from conda-forge into {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(prefix).context("cannot remove an unfinished installation")?;
        }
        let status = Command::new(&installer)
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .args(self.packages)
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .status()
            .with_context(|| format!("cannot run {}", installer.display()))?;
        ensure!(status.success(), "{} could not install {packages} ({status})", installer.display());
        Ok(())
    }
}
