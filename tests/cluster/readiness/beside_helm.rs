//! Our verdict on Kubernetes' own kinds, against that of `helm --wait`.

use futures::{StreamExt, stream};

use super::*;
use crate::upgrades::{chart, failing, unending};

/// Long enough for Helm to have seen the status that the test has waited for.
const HELM_TIMEOUT: &str = "--timeout=8s";

/// The differences that `docs/readiness.md` lists, each with our verdict.
const DIFFERENCES: [(&str, bool); 4] = [
    ("failed-pod", false),
    ("unready-on-delete", false),
    ("suspended-job", true),
    ("unconsumed-claim", true),
];

/// Each object, with a part of the status that it settles in.
fn cases(app: &App) -> Vec<(&'static str, Value, &'static str)> {
    let of_kind = |kind| with(app.workload("a"), json!({"kind": kind}));
    let on_delete = spec(json!({"updateStrategy": {"type": "OnDelete"}}));
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": app.name}});
    let backend = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
    let ingress =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"namespace": app.name}});
    vec![
        ("deployment", app.workload("a"), "availableReplicas"),
        ("unready-deployment", unready(app.workload("a")), "updatedReplicas"),
        ("paused", with(app.workload("a"), spec(json!({"paused": true}))), "DeploymentPaused"),
        ("replica-set", of_kind("ReplicaSet"), "availableReplicas"),
        ("unready-replica-set", unready(of_kind("ReplicaSet")), "fullyLabeledReplicas"),
        ("stateful-set", of_kind("StatefulSet"), "readyReplicas"),
        ("unready-stateful-set", unready(of_kind("StatefulSet")), "updatedReplicas"),
        ("unready-on-delete", with(unready(of_kind("StatefulSet")), on_delete), "updatedReplicas"),
        ("daemon-set", of_kind("DaemonSet"), "observedGeneration"),
        ("pod", app.pod("", true), "ContainersReady"),
        ("unready-pod", app.pod("", false), "ContainersReady"),
        ("failed-pod", app.pod("", false), "Failed"),
        ("running-job", unending(app.job()), "startTime"),
        ("failed-job", failing(app.job()), "\"Failed\""),
        ("suspended-job", with(app.job(), spec(json!({"suspend": true}))), "Suspended"),
        ("claim", build::volume_claim(app.name, ""), "Bound"),
        ("mistyped-claim", app.claim_of("", "mistyped"), "Pending"),
        ("unconsumed-claim", app.claim_of("", app.name), "Pending"),
        ("load-balancer", app.service("", json!({"type": "LoadBalancer"})), ""),
        ("ingress", with(ingress, spec(backend)), ""),
        ("budget", with(budget, spec(json!({"minAvailable": 1}))), "observedGeneration"),
    ]
}

#[tokio::test]
#[ignore = "slow tier"]
async fn each_difference_from_helms_verdict_is_listed() {
    let app = &app("verdicts").await;
    app.apply(&app.class(json!({"volumeBindingMode": "WaitForFirstConsumer"}))).await;
    let compare = async |(case, object, settled): (&'static str, Value, &str)| {
        let [ours, helms] = ["ours", "helms"].map(|side| {
            let name = format!("{side}-{case}");
            let mut object = named(object.clone(), &name);
            for labels in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
                object.pointer_mut(labels).into_iter().for_each(|labels| *labels = json!({"app": name}));
            }
            object
        });
        let (deployment, chart) = (app.neighbour(case), chart(app.cluster, case, &[&helms], &[]));
        app.apply(&build::deployment(case, [build::phase("all", [ours.clone()])])).await;
        let helm = |flags: &[&str]| {
            app.cluster.helm(&[&["upgrade", "--install", case, &chart, "-n", app.name], flags].concat())
        };
        helm(&[]).ok().await;
        for object in [&ours, &helms] {
            if case == "failed-pod" {
                app.report(object, json!({"status": {"phase": "Failed"}})).await;
            }
            app.until(object, settled, |live| live["status"].to_string().contains(settled)).await;
        }
        let by_helm = helm(&["--wait", HELM_TIMEOUT]).run().await.code == Some(0);
        let expected = DIFFERENCES.iter().find(|(each, _)| *each == case).map(|(_, ours)| *ours);
        assert_ne!(expected, Some(by_helm), "Helm agrees with us on {case}");
        let wanted = if expected.unwrap_or(by_helm) { "True" } else { "False" };
        let what = format!("Ready={wanted} for {case}");
        deployment
            .until(&deployment.revision(1), &what, |set| {
                condition(set, "Ready")["status"] == wanted && set["status"]["syncedObjects"] == 1
            })
            .await;
    };
    stream::iter(cases(app)).for_each_concurrent(4, compare).await;
}
