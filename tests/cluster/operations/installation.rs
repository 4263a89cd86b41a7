//! `deploy/` on the real control plane. For tests that need no container, this plays the kubelet: it reads the
//! pod templates back from the cluster and starts their programs, with addresses and paths swapped.

use std::{fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Container, PodSpec, Secret},
};
use kube::Api;
use objectset_sandbox::{Access, Port, Process, Program};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::balancer::Balancer;
use crate::harness::{Cluster, Scratch, eventually, options, project_path};

pub const NAMESPACE: &str = "objectset-system";
const SERVER: &str = "objectset-apiserver";
const ETCD: &str = "objectset-etcd";
const ETCD_PORTS: [u16; 4] = [2379, 2380, 2381, 2382];

pub struct Pod {
    pub process: Process,
    pub port: Port,
}

/// Dropping it ends the programs and deletes etcd's volumes.
pub struct Installation<'a> {
    cluster: &'a Cluster,
    pub api_service: String,
    pub replicas: Vec<Pod>,
    pub members: Vec<Process>,
    pub service: Balancer,
    /// For each member, the ports that stand in for `ETCD_PORTS`.
    etcd_ports: Vec<[Port; 4]>,
    mounts: Vec<AbortOnDropHandle<()>>,
    dir: Scratch,
}

impl<'a> Installation<'a> {
    /// Applies a kustomization and starts its pods. `flags` are added to the server's own.
    pub async fn start(cluster: &'a Cluster, kustomization: &str, group: &str, flags: &[&str]) -> Self {
        let applied = cluster.kubectl(&["apply", "-k", &project_path(kustomization)]).run().await;
        assert_eq!(
            (applied.code, applied.stderr.as_str()),
            (Some(0), ""),
            "no error, and no Pod Security warning"
        );
        let server = Api::<Deployment>::namespaced(cluster.client(), NAMESPACE)
            .get(SERVER)
            .await
            .unwrap()
            .spec
            .unwrap();
        let etcd = Api::<StatefulSet>::namespaced(cluster.client(), NAMESPACE)
            .get(ETCD)
            .await
            .unwrap()
            .spec
            .unwrap();
        let mut this = Self {
            cluster,
            api_service: format!("/apis/apiregistration.k8s.io/v1/apiservices/v1.{group}"),
            replicas: Vec::new(),
            members: Vec::new(),
            service: Balancer::start().await,
            etcd_ports: (0..etcd.replicas.unwrap())
                .map(|_| ETCD_PORTS.map(|_| Port::reserve().unwrap()))
                .collect(),
            mounts: Vec::new(),
            dir: Scratch::default(),
        };
        this.swap_service().await;
        for index in 0..server.replicas.unwrap() {
            let replica = this.start_replica(index, server.template.spec.as_ref().unwrap(), flags).await;
            this.replicas.push(replica);
        }
        cluster.wait_for(&this.api_service, "the registration", |_| true).await;
        let port = json!({"spec": {"service": {"port": this.service.port}}});
        cluster.http().merge_patch(&this.api_service, &port).ok().await;
        this.start_etcd(&etcd.template.spec.unwrap()).await;
        for replica in &this.replicas {
            this.await_readiness(replica).await;
        }
        this.await_availability().await;
        this
    }

    async fn swap_service(&self) {
        let (http, services) = (self.cluster.http(), format!("/api/v1/namespaces/{NAMESPACE}/services"));
        http.delete(&format!("{services}/{SERVER}")).ok().await;
        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        http.post(&services, &json!({"metadata": {"name": SERVER}, "spec": spec})).ok().await;
    }

    async fn start_replica(&self, index: i32, pod: &PodSpec, flags: &[&str]) -> Pod {
        assert_eq!(pod.volumes, None, "a cold start must wait for no Secret");
        let (container, port) = (&pod.containers[0], Port::reserve().unwrap());
        let kubeconfig = self.kubeconfig(pod.service_account_name.as_ref().unwrap()).await;
        let mut command =
            self.command(container, options().binary, |text| text.replace("10250", &port.to_string()));
        command.push(format!("--kubeconfig={kubeconfig}"));
        command.extend(flags.iter().map(|&flag| flag.into()));
        let process = Process::new(&self.dir, &format!("{SERVER}-{index}"), "env", command);
        process.start().unwrap();
        Pod { process, port }
    }

    /// What a pod finds under /var/run/secrets.
    async fn kubeconfig(&self, account: &str) -> String {
        let token = self.cluster.kubectl(&["create", "token", account, "-n", NAMESPACE]).ok().await;
        let Access { url, ca, .. } = self.cluster.admin();
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": ca}}],
            "users": [{"name": "it", "user": {"token": token.trim()}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": NAMESPACE}}],
            "current-context": "it",
        });
        self.dir.write(&uuid::Uuid::new_v4().to_string(), kubeconfig.to_string())
    }

    async fn start_etcd(&mut self, pod: &PodSpec) {
        let container = &pod.containers[0];
        let mut secrets = Vec::new();
        for volume in pod.volumes.iter().flatten().filter(|volume| volume.secret.is_some()) {
            self.mount(volume.secret.as_ref().unwrap().secret_name.as_ref().unwrap(), &volume.name).await;
            secrets.push(&volume.name);
        }
        for (index, ports) in self.etcd_ports.iter().enumerate() {
            let name = format!("{ETCD}-{index}");
            let swap = |text: &str| {
                let mut text = text.replace("$(POD_NAME)", &name);
                for (port, swapped) in ETCD_PORTS.iter().zip(ports) {
                    text = text.replace(&format!("0.0.0.0:{port}"), &format!("127.0.0.1:{swapped}"));
                }
                for mount in container.volume_mounts.iter().flatten() {
                    let path =
                        self.dir.join(if secrets.contains(&&mount.name) { &mount.name } else { &name });
                    text = text.replace(&mount.mount_path, path.to_str().unwrap());
                }
                text
            };
            let mut command = self.command(container, options().binary, swap);
            let etcd = command.iter().position(|word| word == "etcd").unwrap();
            command[etcd] = Program::Etcd.locate().unwrap().display().to_string();
            if cfg!(target_os = "linux") {
                // In a container, too, etcd dies with its supervisor.
                command.splice(etcd..etcd, ["setpriv".into(), "--pdeathsig=KILL".into()]);
            }
            self.members.push(Process::new(&self.dir, &name, "env", command));
            self.members[index].start().unwrap();
        }
    }

    /// The arguments for `env` that run `program` as the container would.
    fn command(&self, container: &Container, program: PathBuf, swap: impl Fn(&str) -> String) -> Vec<String> {
        let variables = container
            .env
            .iter()
            .flatten()
            .filter_map(|it| Some(format!("{}={}", it.name, it.value.as_ref()?)));
        let on_loopback = |word: String| {
            let mut word = swap(&word).replace("0.0.0.0", "127.0.0.1");
            for (index, ports) in self.etcd_ports.iter().enumerate() {
                for (port, swapped) in ETCD_PORTS.iter().zip(ports) {
                    let address = format!("{ETCD}-{index}.{ETCD}.{NAMESPACE}.svc:{port}");
                    word = word.replace(&address, &format!("127.0.0.1:{swapped}"));
                }
            }
            assert!(!word.contains(".svc"), "{word} names an address that is not a member's");
            word
        };
        let args = container.command.iter().flatten().skip(1).chain(container.args.iter().flatten()).cloned();
        let (variables, args) = (variables.map(on_loopback), args.map(on_loopback));
        variables.chain([program.display().to_string()]).chain(args).collect()
    }

    /// Waits for a Secret, and then keeps its files current behind a symbolic link, as the kubelet does.
    async fn mount(&mut self, secret: &str, volume: &str) {
        let (api, secret, link) = (
            Api::<Secret>::namespaced(self.cluster.client(), NAMESPACE),
            secret.to_owned(),
            self.dir.join(volume),
        );
        let mounted = link.clone();
        self.mounts.push(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                if let Ok(secret) = api.get(&secret).await
                    && let version = link.with_added_extension(secret.metadata.resource_version.unwrap())
                    && fs::create_dir(&version).is_ok()
                {
                    for (key, content) in secret.data.unwrap() {
                        fs::write(version.join(key), content.0).unwrap();
                    }
                    symlink(&version, link.with_added_extension("next")).unwrap();
                    fs::rename(link.with_added_extension("next"), &link).unwrap();
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        })));
        eventually("etcd's certificates", async || mounted.exists()).await;
    }

    /// Waits for the readiness probe, and then adds the replica to the Service.
    pub async fn await_readiness(&self, replica: &Pod) {
        let ready = || async {
            let client = self.direct(replica.port.number(), &self.ca_bundle().await, None)?;
            Ok(client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?)
        };
        replica.process.wait_until("become ready", ready).await.unwrap();
        self.service.set_ready(replica.port.number(), true);
    }

    async fn await_availability(&self) {
        let (http, group) = (self.cluster.http(), self.api_service.split_once("/v1.").unwrap().1);
        eventually("the APIService to become available", async || {
            // Any change makes kube-apiserver check again, without its backoff.
            let annotations = json!({"checked": jiff::Timestamp::now().as_second().to_string()});
            http.merge_patch(&self.api_service, &json!({"metadata": {"annotations": annotations}}))
                .ok()
                .await;
            let response = http.get(&format!("/apis/{group}/v1")).send().await;
            if response.code == 200 { Ok(()) } else { Err(response) }
        })
        .await;
    }

    pub async fn ca_bundle(&self) -> Vec<Vec<u8>> {
        let registration: Value = self.cluster.get(&self.api_service).await.unwrap();
        let bundle: Option<k8s_openapi::ByteString> =
            serde_json::from_value(registration["spec"]["caBundle"].clone()).unwrap();
        let bundle = bundle.unwrap_or_default().0;
        let certificates = x509_parser::pem::Pem::iter_from_buffer(&bundle);
        certificates.map(|pem| pem.unwrap().contents).collect()
    }

    /// A client that checks the server's certificate as kube-apiserver would.
    pub fn direct(
        &self,
        port: u16,
        roots: &[Vec<u8>],
        identity: Option<objectset_sandbox::Identity>,
    ) -> anyhow::Result<kube::Client> {
        let access = Access {
            url: format!("https://127.0.0.1:{port}"),
            ..self.cluster.admin().with_identity(identity)
        };
        let mut config = access.config()?;
        (config.root_cert, config.tls_server_name) =
            (Some(roots.into()), Some(format!("{SERVER}.{NAMESPACE}.svc")));
        Ok(config.try_into()?)
    }
}
