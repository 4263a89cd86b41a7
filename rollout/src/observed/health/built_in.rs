//! The health of Kubernetes' own kinds. It agrees with `helm --wait`, but where `docs/readiness.md` says otherwise.

use super::subject::{Health, Subject, explained, text, unhealthy_by};

const NOT_TRUE: [&str; 2] = ["False", "Unknown"];

pub fn health(object: &Subject) -> Option<Health> {
    let by_kind = || match (&*object.id.group, &*object.id.kind) {
        ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            if object.count("observedGeneration") == 0 =>
        {
            unhealthy("its controller has not reported yet")
        }
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "Deployment") => deployment(object),
        ("apps", "ReplicaSet") => pods(object, object.replicas(), None, "availableReplicas", "replicas"),
        ("apps", "StatefulSet") => stateful_set(object),
        ("batch", "CronJob" | "Job") if object.spec.suspend == true => exempt("it is suspended"),
        ("batch", "Job") => job(object),
        ("", "PersistentVolumeClaim") => claim(object),
        ("", "Pod") => pod(object),
        ("", "Service") => service(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(object),
        _ => object.condition_if("Ready", &NOT_TRUE).map(unhealthy_by),
    };
    object.lag(&object.status["observedGeneration"]).or_else(by_kind)
}

impl Subject<'_> {
    /// Controllers leave out counts that are zero.
    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    fn replicas(&self) -> i64 {
        self.spec.replicas.as_i64().unwrap_or(1)
    }

    fn is_updated_on_delete(&self) -> bool {
        self.spec.update_strategy["type"] == "OnDelete"
    }
}

fn unhealthy(why: impl Into<String>) -> Option<Health> {
    Some(Health::Unhealthy(why.into()))
}

fn exempt(why: impl Into<String>) -> Option<Health> {
    Some(Health::Exempt(why.into()))
}

fn with_old_pods(why: &str, all: i64, updated: i64) -> Option<Health> {
    match all.saturating_sub(updated) {
        1 => exempt(format!("{why}, and 1 pod is still old")),
        old @ 2.. => exempt(format!("{why}, and {old} pods are still old")),
        _ => exempt(why),
    }
}

/// Holds the counts of a status against the pods that are `wanted`. `updated` is a count with its own target.
fn pods(
    object: &Subject,
    wanted: i64,
    updated: Option<(&str, i64)>,
    available: &str,
    all: &str,
) -> Option<Health> {
    let (available, all) = (object.count(available), object.count(all));
    match updated.map(|(field, target)| (object.count(field), target)) {
        Some((updated, target)) if updated < target => {
            unhealthy(format!("{updated} of {target} pods are up to date"))
        }
        _ if available < wanted => unhealthy(format!("{available} of {wanted} pods are available")),
        _ if all > wanted => unhealthy(format!("it still has {all} pods, and wants {wanted}")),
        _ => None,
    }
}

fn deployment(object: &Subject) -> Option<Health> {
    if object.spec.paused == true {
        return with_old_pods("it is paused", object.count("replicas"), object.count("updatedReplicas"));
    }
    let wanted = object.replicas();
    pods(object, wanted, Some(("updatedReplicas", wanted)), "availableReplicas", "replicas")
}

fn stateful_set(object: &Subject) -> Option<Health> {
    let (wanted, all, updated) =
        (object.replicas(), object.count("replicas"), object.count("updatedReplicas"));
    if object.is_updated_on_delete() && updated < all {
        return with_old_pods("it is updated only on delete", all, updated);
    }
    let partition = object.spec.update_strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let target = ("updatedReplicas", wanted.saturating_sub(partition));
    pods(object, wanted, Some(target), "readyReplicas", "replicas").or_else(|| {
        with_old_pods(&format!("it is updated only from pod {partition} on"), all, updated)
            .filter(|_| updated < all)
    })
}

fn daemon_set(object: &Subject) -> Option<Health> {
    let [wanted, all, updated] =
        ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"]
            .map(|field| object.count(field));
    if object.is_updated_on_delete() && updated < all {
        return with_old_pods("it is updated only on delete", all, updated);
    }
    pods(
        object,
        wanted,
        Some(("updatedNumberScheduled", wanted)),
        "numberAvailable",
        "currentNumberScheduled",
    )
}

fn job(object: &Subject) -> Option<Health> {
    let failure =
        ["Failed", "FailureTarget"].into_iter().find_map(|type_| object.condition_if(type_, &["True"]));
    let has_started =
        object.status["startTime"].is_string() || object.condition_if("Complete", &["True"]).is_some();
    failure.map(unhealthy_by).or_else(|| unhealthy("it has not started").filter(|_| !has_started))
}

fn claim(object: &Subject) -> Option<Health> {
    let resizing = object.status["allocatedResourceStatuses"]["storage"].as_str().unwrap_or_default();
    match (object.status["phase"].as_str(), object.spec.storage_class_name.as_str()) {
        (Some("Bound"), _) if resizing.ends_with("Infeasible") => {
            unhealthy(format!("it cannot grow ({resizing})"))
        }
        (Some("Bound"), _) => None,
        (Some("Lost"), _) => unhealthy("it has lost its volume"),
        (_, Some(class)) if !class.is_empty() && !object.has_consumer => {
            Some(Health::Unconsumed(class.into()))
        }
        _ => unhealthy("it is not bound"),
    }
}

fn pod(object: &Subject) -> Option<Health> {
    match &*text(&object.status["phase"]) {
        "Succeeded" => None,
        "Running" => unhealthy("it is running, but not ready")
            .filter(|_| object.condition_if("Ready", &["True"]).is_none()),
        phase => unhealthy(format!("its phase is {phase}")),
    }
}

fn service(object: &Subject) -> Option<Health> {
    let lacks_address =
        object.spec.type_ == "LoadBalancer" && object.status["loadBalancer"]["ingress"][0].is_null();
    exempt("its load balancer has no address yet").filter(|_| lacks_address)
}

fn definition(object: &Subject) -> Option<Health> {
    match object.condition_if("NamesAccepted", &["False"]) {
        Some(refusal) => unhealthy(explained("its names are not accepted".into(), refusal)),
        None => unhealthy("it is not established")
            .filter(|_| object.condition_if("Established", &["True"]).is_none()),
    }
}
