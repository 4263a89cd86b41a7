use serde_json::{Value, json};

use crate::{
    base::{Identity, ObjectType},
    observed::Evidence,
};

fn evidence(kind: &str, mut workload: Value, pods: &[Value]) -> Evidence {
    workload["metadata"]["uid"] = "workload".into();
    let mut evidence =
        Evidence::new(Identity::new(&ObjectType::new("apps/v1", kind), "n".into(), "web".into()), workload);
    evidence.see_pods(pods.to_vec());
    evidence
}

/// A pod that is not ready, whose one container has this status.
fn pod(mut status: Value) -> Value {
    status["name"] = "main".into();
    let container = json!({"name": "main", "image": "app:2", "readinessProbe": {"exec": {}}});
    json!({
        "metadata": {"name": "web-0", "uid": "pod", "ownerReferences": [{"uid": "workload"}], "labels": {"controller-revision-hash": "new"}},
        "spec": {"restartPolicy": "Always", "containers": [container]},
        "status": {"phase": "Running", "containerStatuses": [status]},
    })
}

fn message(evidence: &Evidence) -> Option<String> {
    evidence.findings().cause.map(|cause| cause.message)
}

#[test]
fn a_crash_reads_the_same_in_each_of_its_states_and_quotes_no_output() {
    let end = json!({"terminated": {"exitCode": 3, "reason": "Error", "message": "marker"}});
    for status in [
        json!({"state": end}),
        json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": end}),
        json!({"state": {"running": {}}, "lastState": end}),
    ] {
        let cause = evidence("Deployment", json!({}), &[pod(status)]).findings().cause.unwrap();
        let (message, crash) = (cause.message, cause.crash.unwrap());
        assert_eq!(message, "CrashLoopBackOff: container main of pod n/web-0 has exited with code 3");
        assert_eq!(
            json!(crash.container),
            json!({"namespace": "n", "pod": "web-0", "name": "main", "exitCode": 3})
        );
    }
}

#[test]
fn a_probe_is_blamed_once_it_has_failed_and_its_output_is_left_out() {
    let mut evidence = evidence("Deployment", json!({}), &[pod(json!({"state": {"running": {}}}))]);
    assert_eq!((message(&evidence), evidence.wanted_events()), (None, vec!["pod".into()]));
    let subject = json!({"uid": "pod", "fieldPath": "spec.containers{main}"});
    evidence.events.push(json!({"involvedObject": subject, "message": "Readiness probe failed: marker"}));
    assert_eq!(
        message(&evidence).unwrap(),
        "container main of pod n/web-0 fails its readiness probe: its command fails"
    );
}

#[test]
fn a_sidecars_probe_is_not_quoted_either() {
    let mut pending = pod(json!({"state": {"running": {}}}));
    pending["status"]["phase"] = "Pending".into();
    let mut evidence = evidence("Deployment", json!({}), &[pending]);
    evidence
        .events
        .push(json!({"involvedObject": {"uid": "pod"}, "reason": "Unhealthy", "message": "marker"}));
    assert_eq!(message(&evidence), None);
}

#[test]
fn another_workloads_pod_is_not_blamed() {
    let mut foreign = pod(json!({"state": {"waiting": {"reason": "ErrImagePull"}}}));
    assert!(message(&evidence("Deployment", json!({}), &[foreign.clone()])).unwrap().contains("app:2"));
    foreign["metadata"]["ownerReferences"] = json!([{"uid": "other", "name": "web-admin-new"}]);
    assert_eq!(message(&evidence("Deployment", json!({}), &[foreign])), None);
}

#[test]
fn a_selector_is_written_as_kubectl_takes_it() {
    let expressions = json!([{"key": "b", "operator": "NotIn", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]);
    let workload =
        json!({"spec": {"selector": {"matchLabels": {"a": "1"}, "matchExpressions": expressions}}});
    assert_eq!(evidence("Deployment", workload, &[]).pod_selector().unwrap(), "a=1,b notin (1,2),!c");
}
