//! One more server on a sandbox's cluster and etcd, for a test about flags or about one process.

use objectset_sandbox::{Access, Port, Process};

use crate::harness::{Cluster, Http, Request, Scratch, eventually, options};

/// It runs no controllers, and the APIService does not lead to it.
pub struct SpareReplica {
    pub process: Process,
    pub direct: Access,
    _port: Port,
    _dir: Scratch,
}

impl SpareReplica {
    /// Each of `flags` replaces the first replica's flag of that name.
    pub fn start(cluster: &Cluster, flags: &[&str]) -> Self {
        let (dir, port, first) = (Scratch::default(), Port::reserve().unwrap(), &cluster.replicas[0]);
        let mut args = Vec::new();
        first.process.edit_args(|first| args.clone_from(first));
        for flag in [&format!("--secure-port={port}"), "--no-controller"].iter().chain(flags) {
            args.retain(|arg| arg.split('=').next() != flag.split('=').next());
            args.push((*flag).into());
        }
        let process = Process::new(&dir, "spare", options().binary, args);
        process.start().unwrap();
        let direct = Access { url: port.url("https"), ..first.direct.clone() };
        Self { process, direct, _port: port, _dir: dir }
    }

    /// Starts it, and waits until it serves the store.
    pub async fn serving(cluster: &Cluster, flags: &[&str]) -> Self {
        let replica = Self::start(cluster, flags);
        replica.wait_for("/readyz", 200).await;
        replica.wait_for(&cluster.path("clusterobjectsets?limit=1"), 200).await;
        replica
    }

    /// A request from the administrator, as the front proxy would pass it on.
    pub fn request(&self, method: &str, path: &str) -> Request {
        Http::new(&self.direct).request(method, path).proxied_for_admin()
    }

    pub async fn wait_for(&self, path: &str, code: u16) -> String {
        eventually(&format!("{code} from {path}"), async || {
            let response = self.request("GET", path).try_send().await?;
            if response.code == code { Ok(response.text()) } else { Err(format!("{response:?}")) }
        })
        .await
    }
}

impl Request {
    /// For a request that goes straight to a replica, with the front proxy's certificate.
    pub fn proxied_for_admin(self) -> Self {
        self.header("X-Remote-User", "admin").header("X-Remote-Group", "system:masters")
    }
}
