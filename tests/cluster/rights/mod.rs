//! Teams that share a cluster, each with one namespace and its ServiceAccount.

mod approvers;
mod authors;
mod charts;
mod neighbours;
mod packages;
mod printed;
mod secrecy;
mod teams;
mod visibility;

use std::path::PathBuf;

use objectset_openapi::keys;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    harness::{Cluster, Command, Http, Private, build, eventually, options},
    plugin::assert_says,
    rollout::app::{App, annotated, condition, items, path, with, with_template},
    upgrades::list,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, verbs: [create, update, patch, delete, deletecollection]}]";

/// A sandbox that is as strict as OpenShift about owners, keeps an audit log, and whose controller manager and garbage
/// collector have only their usual roles.
async fn start_strict() -> Cluster {
    let cluster = Cluster::start(options()).await;
    let (plane, policy) = (&cluster.control_plane, cluster.dir.write("audit.yaml", AUDIT_POLICY));
    plane.controller_manager.kill();
    plane.controller_manager.edit_args(|args| args.push("--use-service-account-credentials".into()));
    let usual = plane.write_kubeconfig("system:kube-controller-manager", None).unwrap();
    plane.controller_manager.edit_args(|args| args.push(format!("--kubeconfig={}", usual.display())));
    plane.apiserver.edit_args(|args| {
        args.push("--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into());
        args.push(format!("--audit-policy-file={policy}"));
        args.push(format!("--audit-log-path={}", cluster.dir.join("audit.log").display()));
    });
    plane.restart_apiserver().await.unwrap();
    cluster.route_to(0).await.unwrap();
    let plural = "clusterobjectdeployments";
    eventually("discovery", async || cluster.kubectl(&["api-resources"]).run().await.stdout.contains(plural))
        .await;
    plane.controller_manager.start().unwrap();
    install_roles(&cluster).await;
    cluster
}

async fn install_roles(cluster: &Cluster) {
    let installation = include_str!("../../../deploy/rendered.yaml").split("---");
    let roles = Vec::from_iter(installation.filter(|object| object.contains("\nkind: ClusterRole\n")));
    cluster.kubectl(&["apply", "-f", "-"]).stdin(roles.join("---")).ok().await;
}

async fn strict() -> &'static Cluster {
    static SANDBOX: OnceCell<Cluster> = OnceCell::const_new();
    SANDBOX.get_or_init(start_strict).await
}

/// The commands under a heading of docs/security.md, for a team of another name.
fn documented(heading: &str, team: &str) -> String {
    let section = include_str!("../../../docs/security.md").split_once(heading).unwrap().1;
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.replace("shop", team)
}

/// A team, whose namespace, group and deployment have one name. As an [`App`], it has an administrator's rights.
struct Team {
    app: App,
    /// A member's client and kubeconfig.
    member: Http,
    kubeconfig: PathBuf,
}

impl std::ops::Deref for Team {
    type Target = App;
    fn deref(&self) -> &App {
        &self.app
    }
}

impl Team {
    /// Sets the team up as the docs say.
    async fn new(name: &'static str) -> Self {
        Self::on(strict().await, name).await
    }

    async fn on(cluster: &'static Cluster, name: &'static str) -> Self {
        Command::shell(&cluster.kubeconfig, &documented("## Setting a team up", name)).ok().await;
        let kubeconfig =
            cluster.control_plane.write_kubeconfig(&format!("member-of-{name}"), Some(name)).unwrap();
        let member = Http::from_kubeconfig(&kubeconfig).await;
        let paths = [format!("/api/v1/namespaces/{name}/secrets"), cluster.path("clusterobjectsets?limit=1")];
        for path in paths {
            eventually("the team's rights", async || member.get(&path).send().await.code == 200).await;
        }
        Self { app: App { cluster, http: cluster.http(), name }, member, kubeconfig }
    }

    /// A member's `kubectl cod COMMAND`, with flags that hold no spaces.
    fn cod(&self, command: &str, flags: &str) -> Command {
        let args = ["cod", command, self.name, "-n", self.name].into_iter().chain(flags.split_whitespace());
        Command::kubectl(&self.kubeconfig, &Vec::from_iter(args))
    }

    /// The same with these objects as the input, and the team's account.
    fn cod_with(&self, command: &str, flags: &str, objects: &[&Value]) -> Command {
        self.cod(command, &format!("{flags} --service-account {}/installer -f -", self.name))
            .stdin(list(objects))
    }

    /// The record with the team's account.
    fn own(&self, record: Value) -> Value {
        let account = json!({"serviceAccount": {"namespace": self.name, "name": "installer"}});
        match record["kind"] == "ClusterObjectSet" {
            true => with(record, json!({"spec": account})),
            false => with_template(record, account),
        }
    }

    /// A member's server-side apply.
    fn try_apply(&self, object: &Value) -> crate::harness::Request {
        let request =
            self.member.request("PATCH", &format!("{}?fieldManager=member&force=true", path(object)));
        request.json("application/apply-patch+yaml", object)
    }

    /// Takes away all that the account may do, or gives it back.
    async fn set_rights(&self, are_granted: bool) {
        let name = if are_granted { "installer" } else { "nobody" };
        let subjects =
            json!({"subjects": [{"kind": "ServiceAccount", "namespace": self.name, "name": name}]});
        let binding = format!("/apis/{RBAC}/v1/namespaces/{}/rolebindings/installer", self.name);
        self.http.merge_patch(&binding, &subjects).ok().await;
        let account = format!("--as=system:serviceaccount:{}:installer", self.name);
        let may = async || {
            self.cluster.kubectl(&["auth", "can-i", "get", "pods", "-n", self.name, &account]).run().await
        };
        eventually("the change of rights", async || (may().await.code == Some(0)) == are_granted).await;
    }
}

/// Who has written to the objects of these resources in a namespace, apart from Kubernetes itself.
fn writers(cluster: &Cluster, namespace: &str, resources: &[&str]) -> std::collections::BTreeSet<String> {
    let log = std::fs::read_to_string(cluster.dir.join("audit.log")).unwrap();
    let events = log.lines().filter(|line| line.contains(namespace)).flat_map(serde_json::from_str::<Value>);
    let writes = events.filter(|event| {
        let object = &event["objectRef"];
        object["namespace"] == namespace && resources.iter().any(|resource| object["resource"] == *resource)
    });
    let user = |event: Value| {
        let [actual, acting] = ["user", "impersonatedUser"].map(|who| event[who]["username"].as_str());
        acting.or(actual).unwrap().to_owned()
    };
    writes.map(user).filter(|user| !user.starts_with("system:serviceaccount:kube-system:")).collect()
}
