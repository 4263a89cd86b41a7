//! Finds the pod for which a StatefulSet would wait for ever.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    base::{ObjectType, items},
    observed::{Live, Observation, true_condition},
};

const REVISION_LABEL: &str = "controller-revision-hash";

/// A pod that its StatefulSet is going to replace, and never gets to.
#[derive(Debug)]
pub struct StuckPod {
    pub live: Live,
    /// It may only be slow to start.
    pub may_recover: bool,
}

pub fn is_ready(pod: &Value) -> bool {
    true_condition(&pod["status"], "Ready").is_some() || pod["status"]["phase"] == "Succeeded"
}

fn ordinal(pod: &Value) -> Option<u64> {
    pod["metadata"]["name"].as_str()?.rsplit('-').next()?.parse().ok()
}

impl StuckPod {
    /// Looks among the pods of a StatefulSet that are not being deleted. `is_broken` says that a container cannot run.
    pub fn among(pods: &[Value], stateful_set: &Value, is_broken: impl Fn(&Value) -> bool) -> Option<Self> {
        let (spec, status) = (&stateful_set["spec"], &stateful_set["status"]);
        let rolls = spec["updateStrategy"]["type"] == "RollingUpdate"
            && status["observedGeneration"] == stateful_set["metadata"]["generation"];
        let rolling_update = &spec["updateStrategy"]["rollingUpdate"];
        let partition = rolling_update["partition"].as_u64().unwrap_or(0);
        let is_of =
            |pod: &Value, revision: &str| pod["metadata"]["labels"][REVISION_LABEL] == status[revision];
        let candidates = || pods.iter().filter(|pod| rolls && ordinal(pod) >= Some(partition));
        // With no `rollingUpdate`, Kubernetes makes all but the last of the old pods again from the old template.
        let would_return = |pod: &Value| {
            rolling_update.is_null()
                && is_of(pod, "currentRevision")
                && ordinal(pod).map(|it| it + 1) < status["currentReplicas"].as_u64()
        };
        let is_rolling = pods.iter().any(|pod| is_of(pod, "updateRevision") && !is_ready(pod))
            || status["replicas"].as_u64() > Some(pods.len() as u64);
        let unready =
            candidates().filter(|pod| !is_ready(pod) && !is_of(pod, "updateRevision") && !would_return(pod));
        let unready = unready.map(|pod| (pod, !is_broken(pod)));
        let unready = unready.filter(|(_, may_recover)| !(*may_recover && is_rolling));
        // Kubernetes goes through the pods in order, and stops at the first that it cannot add a new claim to.
        let is_whole = pods.iter().all(is_ready) && Some(pods.len() as u64) >= spec["replicas"].as_u64();
        let lacking =
            candidates().filter(|pod| is_whole && lacks_claim(pod, spec)).min_by_key(|pod| ordinal(pod));
        let (pod, may_recover) =
            unready.min_by_key(|(_, may_recover)| *may_recover).or(lacking.map(|pod| (pod, false)))?;
        let pod = Observation::parse(&Arc::new(ObjectType::new("v1", "Pod")), pod.to_string().into()).ok()?;
        Some(Self { live: pod.live, may_recover })
    }
}

fn lacks_claim(pod: &Value, spec: &Value) -> bool {
    let has_claim = |template: &Value| {
        let [name, pod_name] =
            [template, pod].map(|each| each["metadata"]["name"].as_str().unwrap_or_default());
        let mut volumes = items(&pod["spec"]["volumes"]).iter();
        volumes.any(|volume| {
            volume["name"] == name
                && volume["persistentVolumeClaim"]["claimName"] == format!("{name}-{pod_name}")
        })
    };
    !items(&spec["volumeClaimTemplates"]).iter().all(has_claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each pod is the letter of its template: `c` for the current, `u` for the update, and any other for one between.
    /// It is followed by `?` if it is not ready, and by `!` if it is broken too.
    fn stuck(strategy: Value, templates: Value, pods: &str) -> Option<String> {
        let pod = |(ordinal, state): (usize, &str)| {
            let ready = json!({"type": "Ready", "status": if state.len() == 1 { "True" } else { "False" }});
            let metadata = json!({"name": format!("db-{ordinal}"), "labels": {REVISION_LABEL: state[..1]}});
            json!({"metadata": metadata, "status": {"conditions": [ready]}, "broken": state.ends_with('!')})
        };
        let (current, pods) =
            (pods.matches('c').count(), Vec::from_iter(pods.split(' ').enumerate().map(pod)));
        let status = json!({"currentRevision": "c", "updateRevision": "u", "currentReplicas": current, "replicas": pods.len()});
        let set = json!({"spec": {"updateStrategy": strategy, "volumeClaimTemplates": templates}, "status": status});
        let stuck = StuckPod::among(&pods, &set, |pod| pod["broken"] == true)?;
        Some(format!("{}{}", stuck.live.id.name, if stuck.may_recover { " later" } else { "" }))
    }

    #[test]
    fn only_a_pod_that_holds_the_update_up_is_stuck() {
        let rolling = |partition| json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
        for (strategy, pods, expected) in [
            (rolling(0), "c b!", Some("db-1")),
            (rolling(0), "c b?", Some("db-1 later")),
            (rolling(0), "c! u?", Some("db-0")),
            (rolling(0), "c? c", Some("db-0 later")),
            (rolling(0), "c? u?", None),
            (rolling(0), "c u!", None),
            (rolling(0), "c b", None),
            (rolling(1), "b! u", None),
            (json!({"type": "RollingUpdate"}), "c! c", None),
            (json!({"type": "RollingUpdate"}), "c c!", Some("db-1")),
            (json!({"type": "OnDelete"}), "b!", None),
        ] {
            assert_eq!(stuck(strategy, json!([]), pods).as_deref(), expected, "{pods}");
        }
        let added = || json!([{"metadata": {"name": "logs"}}]);
        assert_eq!(stuck(rolling(0), added(), "c c").as_deref(), Some("db-0"));
        assert_eq!(stuck(rolling(0), added(), "u? c"), None);
    }
}
