use std::sync::Arc;

use serde_json::{Value, json};

use super::{subject::text, *};
use crate::{base::ObjectType, observed::Observation};

/// The verdict on an object at generation 2, as one word and its message.
fn verdict(api_version: &str, kind: &str, spec: Value, status: Value) -> String {
    let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
    match health_of(api_version, kind, &object) {
        None => "healthy".into(),
        Some(Health::Unreported) => "unreported".into(),
        Some(Health::Unconsumed(class)) => format!("unconsumed: {class}"),
        Some(Health::Unhealthy(why)) => format!("unhealthy: {why}"),
        Some(Health::Stalled(why)) => format!("stalled: {why}"),
        Some(Health::Exempt(why)) => format!("exempt: {why}"),
    }
}

fn health_of(api_version: &str, kind: &str, object: &Value) -> Option<Health> {
    let type_ = Arc::new(ObjectType::new(api_version, kind));
    Observation::parse(&type_, object.to_string().into()).unwrap().live.health.map(|health| *health)
}

/// A status with conditions that are written `Type=Status`.
fn conditions(all: &str) -> Value {
    let pairs = all.split(' ').filter_map(|each| each.split_once('='));
    json!({"conditions": Value::from_iter(pairs.map(|(type_, status)| json!({"type": type_, "status": status})))})
}

#[test]
fn a_custom_resource_goes_by_the_conventions() {
    let lagging = "unhealthy: its status describes generation 1, and the object is at 2";
    let with = |mut status: Value, field: &str, value: Value| {
        status[field] = value;
        status
    };
    let ready = || conditions("Ready=True");
    let stall = json!({"type": "Stalled", "status": "True", "reason": "NoQuota", "message": "ask\nagain"});
    for (status, expected) in [
        (json!(null), "unreported"),
        (json!({}), "unreported"),
        (json!("odd"), "unreported"),
        (json!({"conditions": "odd", "phase": 3, "observedGeneration": [1]}), "healthy"),
        (json!({"observedGeneration": 1}), lagging),
        (json!({"observedGeneration": "1"}), lagging),
        (json!({"observedGeneration": "6f5d8c"}), "healthy"),
        (with(ready(), "observedGeneration", json!(0)), "healthy"),
        (json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), lagging),
        (json!({"conditions": [stall]}), "stalled: Stalled is True (NoQuota): ask\\nagain"),
        (json!({"conditions": [stall], "observedGeneration": 1}), lagging),
        (json!({"conditions": [{"type": "Ready", "status": false}]}), "unhealthy: Ready is false"),
        (conditions("Ready=Unknown"), "unhealthy: Ready is Unknown"),
        (conditions("Ready=False Ready=true"), "healthy"),
        (conditions("Degraded=True Degraded=False"), "healthy"),
        (conditions("Available=False"), "unhealthy: Available is False"),
        (conditions("Available=True Degraded=True"), "unhealthy: Degraded is True"),
        (conditions("Ready=True Synced=False"), "unhealthy: Synced is False"),
        (conditions("DatabaseReady=False"), "unhealthy: DatabaseReady is False"),
        (conditions("Ready=True OptionalPartReady=False"), "healthy"),
        (conditions("NoError=True CacheNotReady=False NotReady=False Progressing=True"), "healthy"),
        (conditions("Ready=False Paused=True"), "exempt: it is paused"),
        (json!({"phase": "Paused", "observedGeneration": 1}), lagging),
        (json!({"phase": "Failed", "message": "no disk"}), "unhealthy: status.phase is Failed: no disk"),
        (json!({"state": "CREATE_IN_PROGRESS"}), "unhealthy: status.state is CREATE_IN_PROGRESS"),
        (json!({"state": "NoError", "phase": "Configured"}), "healthy"),
        (with(ready(), "phase", json!("ScalingUp")), "healthy"),
        (with(ready(), "health", json!("red")), "unhealthy: status.health is red"),
        (json!({"ready": false}), "unhealthy: status.ready is false"),
    ] {
        assert_eq!(
            verdict("gateway.networking.k8s.io/v1", "Thing", json!([]), status.clone()),
            expected,
            "{status}"
        );
    }
    let suspended = verdict("example.com/v1", "Thing", json!({"suspend": true}), conditions("Ready=False"));
    assert_eq!(suspended, "exempt: it is suspended");
}

#[test]
fn a_workload_that_nothing_updates_says_how_many_pods_are_old() {
    let status = |updated, ready| json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": updated, "readyReplicas": ready});
    let on_delete = || json!({"replicas": 3, "updateStrategy": {"type": "OnDelete"}});
    let partitioned = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    for (kind, spec, status, expected) in [
        (
            "Deployment",
            json!({"paused": true}),
            status(0, 3),
            "exempt: it is paused, and 3 pods are still old",
        ),
        (
            "StatefulSet",
            on_delete(),
            status(2, 0),
            "exempt: it is updated only on delete, and 1 pod is still old",
        ),
        ("StatefulSet", on_delete(), status(3, 2), "unhealthy: 2 of 3 pods are available"),
        ("StatefulSet", on_delete(), status(3, 3), "healthy"),
        (
            "StatefulSet",
            partitioned,
            status(2, 3),
            "exempt: it is updated only from pod 1 on, and 1 pod is still old",
        ),
        ("StatefulSet", json!({"replicas": 2}), status(3, 3), "unhealthy: it still has 3 pods, and wants 2"),
        ("DaemonSet", json!({}), json!({}), "unhealthy: its controller has not reported yet"),
    ] {
        assert_eq!(verdict("apps/v1", kind, spec, status), expected);
    }
}

/// Statuses of real custom resources, from the file that `STATUSES_FILE` names.
mod corpus {
    use super::*;

    #[test]
    #[ignore = "slow tier"]
    fn conventions_catch_half_of_the_unhealthy_and_hold_few_healthy_ones_up() {
        let lines = std::fs::read_to_string(std::env::var("STATUSES_FILE").unwrap()).unwrap();
        let (mut caught, mut unhealthy, mut held_up, mut healthy) = (0, 0, 0, 0);
        for sample in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let object = json!({"metadata": {"generation": sample["generation"].as_i64().unwrap_or(0)}, "status": sample["status"]});
            let health =
                health_of(&format!("{}/v1", text(&sample["group"])), &text(&sample["kind"]), &object);
            let is_held = matches!(health, Some(Health::Unhealthy(_) | Health::Stalled(_)));
            let (held, all) = if sample["verdict"] == "Healthy" {
                (&mut held_up, &mut healthy)
            } else {
                (&mut caught, &mut unhealthy)
            };
            (*held, *all) = (*held + i32::from(is_held), *all + 1);
            if is_held && sample["verdict"] == "Healthy" {
                println!("{}: {health:?}", sample["kind"]);
            }
        }
        println!("caught {caught} of {unhealthy}, and held up {held_up} of {healthy}");
        assert!(unhealthy > 0 && 2 * caught >= unhealthy && 100 * held_up <= 3 * healthy);
    }
}
