//! The shipped alert rules, in a real Prometheus that scrapes a real server. Only their waiting times are cut.

use std::collections::BTreeSet;

use objectset_openapi::keys as annotations;
use objectset_sandbox::{Port, Process, Program};
use regex::Regex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    crds::crd,
    keys::{KEYS, rotate_key},
    *,
};
use crate::{
    failures::{overdue, unready},
    harness::{Command, Private, eventually, options, tools},
    rollout::app::{App, annotated, items, with},
    upgrades::named,
};

const RULES: &str = include_str!("../../../deploy/monitoring/alerts.yaml");

struct Prometheus {
    process: Process,
    port: Port,
    fired: BTreeSet<String>,
}

impl Prometheus {
    async fn start(cluster: &Cluster) -> Self {
        let (port, server) = (Port::reserve().unwrap(), cluster.admin_at(&cluster.replicas[0].direct));
        let rules =
            cluster.dir.write("rules.yaml", &*Regex::new(r"for: \w+").unwrap().replace_all(RULES, "for: 1s"));
        let identity = server.identity.unwrap();
        let job = json!({
            "job_name": "objectset", "scheme": "https",
            "tls_config": {"ca_file": server.ca, "cert_file": identity.certificate, "key_file": identity.key},
            "static_configs": [{"targets": [server.url.trim_start_matches("https://")]}],
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [rules], "scrape_configs": [job],
        });
        let flags = vec![
            format!("--config.file={}", cluster.dir.write("prometheus.yaml", config.to_string())),
            format!("--storage.tsdb.path={}", cluster.dir.join("tsdb").display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let process =
            Process::new(&cluster.dir, "prometheus", tools("prometheus").await.join("bin/prometheus"), flags);
        process.start().unwrap();
        Self { process, port, fired: BTreeSet::new() }
    }

    /// The series that a query gives.
    async fn query(&self, query: &str) -> Option<Vec<Value>> {
        self.process.check_alive().unwrap();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port.number())).await.ok()?;
        stream
            .write_all(format!("GET /api/v1/query?query={query} HTTP/1.0\r\n\r\n").as_bytes())
            .await
            .ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.ok()?;
        let answer: Value = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
        Some(items(&answer["data"]["result"]).iter().map(|series| series["metric"].clone()).collect())
    }

    /// Each alert that is pending or firing, as its name with no prefix, its state, and its deployment.
    async fn alerts(&self) -> BTreeSet<String> {
        let describe = |labels: Value| {
            let [name, state, deployment] =
                ["alertname", "alertstate", "deployment"].map(|key| labels[key].as_str().unwrap_or_default());
            format!("{} {state} {deployment}", name.trim_start_matches("ObjectSet")).trim_end().to_owned()
        };
        self.query("ALERTS").await.into_iter().flatten().map(describe).collect()
    }

    async fn until_firing(&mut self, alert: &str, deployment: &str) {
        let wanted = format!("{alert} firing {deployment}");
        eventually(&wanted, async || {
            Some(self.alerts().await).filter(|all| !all.contains(wanted.trim_end())).map_or(Ok(()), Err)
        })
        .await;
        self.fired.insert(alert.into());
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn each_alert_fires_on_a_real_failure() {
    let sandbox = Private::start(options()).await;
    let (cluster, sound) = (sandbox.0, App::on(sandbox.0, "sound").await);
    sound.roll_out(&[&[&sound.config("a", "")]]).await;
    let mut prometheus = Prometheus::start(cluster).await;
    eventually("a sound cluster to raise no alert", async || {
        let completed = prometheus.query("objectset_deployment_completed_timestamp_seconds").await;
        completed.is_some_and(|all| all.len() == 1) && prometheus.alerts().await.is_empty()
    })
    .await;

    break_deployments(&sound, &mut prometheus).await;
    assert!(prometheus.alerts().await.iter().all(|alert| !alert.ends_with(" sound")));
    break_the_server(cluster, &mut prometheus).await;
    let names = Regex::new(r"alert: ObjectSet(\w+)").unwrap();
    assert_eq!(prometheus.fired, names.captures_iter(RULES).map(|found| found[1].to_owned()).collect());
}

async fn break_deployments(sound: &App, prometheus: &mut Prometheus) {
    let config = |name| sound.config(name, "ours");
    let workload = |name| named(sound.workload("a"), name);
    let deploy = async |name, settings: Value, object: &Value| {
        let app = sound.neighbour(name);
        app.apply(&with(app.deployment(&[&[object]]), json!({"spec": settings}))).await;
        app
    };
    deploy("failed", json!({}), &overdue(workload("failed"))).await;
    deploy("stuck", json!({}), &unready(workload("stuck"))).await;
    deploy("collides", json!({}), &sound.config("a", "")).await;
    let rollback = json!({"failurePolicy": "Rollback"});
    deploy("back", rollback.clone(), &config("back")).await.until_ready().await;
    deploy("back", rollback, &overdue(named(sound.workload("bad"), "back"))).await;
    for name in ["drifted", "lost"] {
        deploy(name, json!({"driftPolicy": "Report"}), &config(name)).await.until_ready().await;
    }
    sound.set_text(&config("drifted"), "theirs").await;
    sound.delete(&config("lost")).await;
    let paused = deploy("paused", json!({}), &config("paused")).await;
    paused.patch(&paused.itself(), annotated(annotations::PAUSED, "true")).await;
    deploy("fought", json!({}), &config("fought")).await.until_ready().await;
    // Prometheus sees an increase only from one scrape to another.
    for round in 0..2 {
        sound.set_text(&config("fought"), "theirs").await;
        sound.until_text(&config("fought"), "ours").await;
        let is_scraped = async || {
            prometheus.query("objectset_deployment_repairs_total").await.is_some_and(|it| !it.is_empty())
        };
        eventually(&format!("repair {round} to be counted"), is_scraped).await;
    }
    for (alert, deployment) in [
        ("DeploymentFailed", "failed"),
        ("DeploymentRolledBack", "back"),
        ("DeploymentStuck", "stuck"),
        ("DeploymentStuck", "collides"),
        ("RolloutStuck", ""),
        ("DeploymentDrifted", "drifted"),
        ("DeploymentUnavailable", "lost"),
        ("DeploymentKeepsDrifting", "fought"),
        ("DeploymentPaused", "paused"),
    ] {
        prometheus.until_firing(alert, deployment).await;
    }
}

async fn break_the_server(cluster: &Cluster, prometheus: &mut Prometheus) {
    let (http, member, server) = (cluster.http(), &cluster.etcd.members[0], &cluster.replicas[0].process);
    cluster.apply(&crd(&cluster.api_group, "hiddens", "Hidden", "v1")).await;
    prometheus.until_firing("CRDsHidden", "").await;
    cluster.kubectl(&["delete", "crd", &format!("hiddens.{}", cluster.api_group), "--wait=false"]).ok().await;

    let leases = format!(
        "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name=objectset-apiserver.{}",
        cluster.api_group
    );
    let lease = with(
        http.get(&leases).ok().await["items"][0].take(),
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}),
    );
    let lease = crate::rollout::app::path(&lease);
    http.merge_patch(&lease, &json!({"spec": {"holderIdentity": "gone", "leaseDurationSeconds": 3_600}}))
        .ok()
        .await;
    prometheus.until_firing("NoLeader", "").await;
    // Only a leader seals the records with a new key.
    let rotation = rotate_key(cluster).spawn();
    prometheus.until_firing("StoreNotSealed", "").await;
    drop(rotation);

    let etcdctl = |args: &[&str]| {
        Command::new(Program::Etcdctl.locate().unwrap(), args).env("ETCDCTL_ENDPOINTS", member.url())
    };
    etcdctl(&["put", "/objectset/olm.operatorframework.io/index/clusterobjectdeployments/paused", "rubbish"])
        .ok()
        .await;
    prometheus.until_firing("RecordDamaged", "").await;

    member.process.kill();
    prometheus.until_firing("StoreUnavailable", "").await;
    let requests = async {
        loop {
            http.get(&cluster.path("clusterobjectsets")).send().await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = prometheus.until_firing("RequestsFailing", "") => {}
        () = requests => {}
    }
    server.kill();
    prometheus.until_firing("ServerAbsent", "").await;

    member.process.edit_args(|args| args.push("--quota-backend-bytes=2000000".into()));
    member.process.start().unwrap();
    server.edit_args(|args| args.push("--store-quota=0".into()));
    server.start().unwrap();
    prometheus.until_firing("QuotaFillingUp", "").await;
    let ballast = async {
        for number in 0.. {
            etcdctl(&["put", &format!("ballast/{number}"), &"x".repeat(50_000)]).run().await;
        }
    };
    tokio::select! {
        () = prometheus.until_firing("EtcdFillingUp", "") => {}
        () = ballast => {}
    }
    http.delete(KEYS).ok().await;
    prometheus.until_firing("StoreRefused", "").await;

    let script = "kubectl create clusterrole blind --verb='*' --resource=configmaps,secrets,crds,apiservices
                  kubectl create clusterrolebinding blind --clusterrole=blind --user=blind";
    Command::shell(&cluster.kubeconfig, script).ok().await;
    let blind = cluster.control_plane.write_kubeconfig("blind", None).unwrap();
    server.kill();
    server.edit_args(|args| {
        args.retain(|arg| !arg.starts_with("--kubeconfig="));
        args.push(format!("--kubeconfig={}", blind.display()));
    });
    server.start().unwrap();
    prometheus.until_firing("AdmissionUnread", "").await;
}
