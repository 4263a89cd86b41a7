//! A real Kubernetes control plane on loopback ports, with this server behind an APIService.
//! `dev`, the tests and the benchmarks all run on it, and each part is usable alone.

mod access;
mod claims;
mod control_plane;
pub mod dev;
mod etcd;
mod pki;
mod pods;
mod port;
mod process;
mod programs;
mod registration;
mod replica;

use std::path::{Path, PathBuf};

pub use access::Access;
use anyhow::Result;
pub use control_plane::ControlPlane;
pub use etcd::{Etcd, Member};
use objectset_openapi::DEFAULT_GROUP;
pub use pki::{Authority, Identity};
pub use pods::READY_ANNOTATION;
pub use port::Port;
pub use process::Process;
pub use programs::Program;
pub use replica::Replica;

/// How a [`Sandbox`] runs the server.
#[derive(Clone, Debug)]
pub struct Options {
    /// The `objectset-apiserver` binary.
    pub binary: PathBuf,
    /// The API group to serve.
    pub api_group: String,
    /// Further flags for `serve`.
    pub flags: Vec<String>,
    /// How many replicas of the server to start. 0 counts as 1.
    pub replicas: usize,
    /// The size of the server's own etcd cluster.
    pub etcd_members: usize,
}

impl Options {
    /// Options for one replica of `binary` on one etcd member, serving the default API group.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            api_group: DEFAULT_GROUP.into(),
            flags: Vec::new(),
            replicas: 1,
            etcd_members: 1,
        }
    }

    /// Adds a flag for `serve`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }
}

/// A running control plane with the server behind an APIService. Dropping it kills every program.
pub struct Sandbox {
    /// The server's replicas. The APIService leads to the first, until [`Sandbox::route_to`] says otherwise.
    pub replicas: Vec<Replica>,
    /// The server's own etcd.
    pub etcd: Etcd,
    /// The Kubernetes that the server is registered with.
    pub control_plane: ControlPlane,
    /// The API group that the server serves.
    pub api_group: String,
}

impl Sandbox {
    /// Starts everything, on the state in `dir` if there is any, and returns once the API answers.
    pub async fn start(dir: &Path, options: &Options) -> Result<Self> {
        let control_plane = ControlPlane::start_api(dir).await?;
        let etcd = Etcd::cluster(&control_plane.dir, "etcd-objectset", options.etcd_members).await?;
        let client = control_plane.admin.client()?;
        registration::prepare(&client, &options.api_group).await?;
        let replicas =
            (0..options.replicas.max(1)).map(|index| Replica::spawn(index, &control_plane, &etcd, options));
        let replicas = replicas.collect::<Result<Vec<_>>>()?;
        let sandbox = Self { replicas, etcd, control_plane, api_group: options.api_group.clone() };
        for replica in &sandbox.replicas {
            replica.wait_until_ready().await?;
        }
        sandbox.route_to(0).await?;
        sandbox.wait_until_published().await?;
        // The garbage collector looks for new kinds only every 30 s, so it starts last.
        sandbox.control_plane.start_controllers().await?;
        Ok(sandbox)
    }

    /// Waits until kube-apiserver's discovery and OpenAPI offer our kinds.
    pub async fn wait_until_published(&self) -> Result<()> {
        let client = self.control_plane.admin.client()?;
        let published = || registration::check_published(&client, &self.api_group);
        self.replicas[0].process.wait_until("appear in discovery and OpenAPI", published).await
    }

    /// Points the APIService at a replica, and waits until that answers through kube-apiserver.
    /// Call it after restarting a replica too: kube-apiserver is slow to notice by itself.
    pub async fn route_to(&self, replica: usize) -> Result<()> {
        let (replica, client) = (&self.replicas[replica], self.control_plane.admin.client()?);
        replica.wait_until_ready().await?;
        let ca = self.control_plane.ca.pem();
        let serve = || registration::register(&client, &self.api_group, replica.port.number(), ca);
        replica.process.wait_until("answer through kube-apiserver", serve).await
    }

    /// Every program, each before those that it depends on.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let plane = &self.control_plane;
        let members = self.etcd.members.iter().chain(&plane.etcd.members);
        [&plane.controller_manager]
            .into_iter()
            .chain(self.replicas.iter().map(|replica| &replica.process))
            .chain([&plane.apiserver])
            .chain(members.map(|member| &member.process))
    }

    /// Stops every program gracefully.
    pub async fn stop(&self) {
        for process in self.processes() {
            process.stop().await;
        }
    }
}
