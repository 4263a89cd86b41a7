//! Why a workload or a claim is not ready, as its pods and their Events tell.
//!
//! What a container has printed is never passed on, be it a termination message or a probe's output.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

use objectset_openapi::v1::CrashedContainer;
use serde_json::Value;

use crate::{
    base::{ObjectId, items},
    observed::{StuckPod, is_ready, true_condition},
};

/// The claims of one pod that are looked at.
const CLAIMS: usize = 4;
/// The reasons for which a container waits although nothing is wrong.
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];
const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

/// What lies behind a failing probe.
#[derive(Clone, Debug, PartialEq)]
pub struct RootCause {
    /// The cause in one CamelCase word.
    pub code: &'static str,
    pub message: String,
    pub crash: Option<Box<Crash>>,
}

/// How a container has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub container: CrashedContainer,
    /// What the runtime says of it, if that is more than the exit code.
    pub(crate) why: Option<String>,
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CrashedContainer { namespace, pod, name, exit_code, .. } = &self.container;
        write!(f, "container {name} of pod {namespace}/{pod} has exited with code {exit_code}")?;
        self.why.iter().try_for_each(|why| write!(f, " ({why})"))
    }
}

impl RootCause {
    /// The cause for a container that is restarted after it has ended like this.
    pub fn crash_loop(crash: Crash) -> Self {
        let code = "CrashLoopBackOff";
        Self { code, message: format!("{code}: {crash}"), crash: Some(crash.into()) }
    }
}

/// What one look at an object's pods has found.
#[derive(Debug, Default)]
pub struct Findings {
    pub(crate) cause: Option<RootCause>,
    /// How a container last ended, if one has been restarted.
    pub(crate) last_crash: Option<Crash>,
    /// A container has ended, and has not been started again yet.
    pub(crate) is_crashed: bool,
    /// How often the containers of each pod have restarted, by its UID, where any has.
    pub(crate) restarts: BTreeMap<String, i64>,
    pub(crate) stuck_pod: Option<StuckPod>,
}

/// An object and what surrounds it. The caller fetches what each method asks for, in their order.
pub struct Evidence {
    id: ObjectId,
    object: Value,
    /// Newest first.
    pods: Vec<Value>,
    /// The claims that [`Self::wanted_claims`] names.
    pub claims: Vec<Value>,
    /// The warnings about [`Self::wanted_events`].
    pub events: Vec<Value>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn cause(code: &'static str, message: String) -> Option<RootCause> {
    Some(RootCause { code, message, crash: None })
}

/// What to fetch.
impl Evidence {
    /// Starts from the whole object.
    pub fn new(id: ObjectId, object: Value) -> Self {
        let pods = Vec::from_iter(id.is("", "Pod").then(|| object.clone()));
        Self { id, object, pods, claims: Vec::new(), events: Vec::new() }
    }

    /// The label selector of its pods, if it has any.
    pub fn pod_selector(&self) -> Option<String> {
        let selector = Some(&self.object["spec"]["selector"]).filter(|_| !self.id.is_volume())?;
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        let expression = |each: &Value| {
            let (key, values) = (text(&each["key"]), Vec::from_iter(items(&each["values"]).iter().map(text)));
            match text(&each["operator"]) {
                "Exists" => key.into(),
                "DoesNotExist" => format!("!{key}"),
                operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
            }
        };
        let terms = labels.map(|(key, value)| format!("{key}={}", text(value)));
        let terms: Vec<_> =
            terms.chain(items(&selector["matchExpressions"]).iter().map(expression)).collect();
        (!terms.is_empty()).then(|| terms.join(","))
    }

    /// Takes the pods that the selector matches. Some may be another workload's.
    pub fn see_pods(&mut self, mut pods: Vec<Value>) {
        let has_ended = |pod: &Value| pod["status"]["phase"] == "Failed" && !self.id.is_job();
        pods.retain(|pod| {
            self.controls(pod) && pod["metadata"]["deletionTimestamp"].is_null() && !has_ended(pod)
        });
        pods.sort_by(|a, b| {
            text(&b["metadata"]["creationTimestamp"]).cmp(text(&a["metadata"]["creationTimestamp"]))
        });
        self.pods = pods;
    }

    fn controls(&self, pod: &Value) -> bool {
        let replica_set =
            format!("{}-{}", self.id.name, text(&pod["metadata"]["labels"][REVISION_LABELS[0]]));
        items(&pod["metadata"]["ownerReferences"]).iter().any(|owner| {
            owner["uid"] == self.object["metadata"]["uid"]
                || (self.id.kind == "Deployment" && owner["name"] == replica_set)
        })
    }

    /// The pod to blame: one of the latest template that is not ready, and best one that says why.
    fn suspect(&self) -> Option<&Value> {
        let template = |pod: &'_ Value| REVISION_LABELS.map(|key| pod["metadata"]["labels"][key].clone());
        let latest = template(self.pods.first()?);
        let mut unready = self.pods.iter().filter(|pod| !is_ready(pod) && template(pod) == latest);
        unready.clone().find(|pod| self.container_trouble(pod).is_some()).or_else(|| unready.next())
    }

    /// The names of the claims that may keep a pod from being scheduled.
    pub fn wanted_claims(&self) -> Vec<String> {
        let unscheduled = self.suspect().filter(|pod| pod["spec"]["nodeName"].is_null());
        let volumes = unscheduled.into_iter().flat_map(|pod| items(&pod["spec"]["volumes"]));
        let names = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        names.take(CLAIMS).map(String::from).collect()
    }

    /// The UIDs of the objects whose Events may tell more.
    pub fn wanted_events(&self) -> Vec<String> {
        let subject = match self.suspect() {
            Some(pod) => self.container_trouble(pod).is_none().then_some(pod),
            None => (self.id.is_volume() || self.lacks_pods()).then_some(&self.object),
        };
        let subjects = subject.into_iter().chain(self.claims.iter().filter(|claim| is_unbound(claim)));
        subjects.map(|each| text(&each["metadata"]["uid"]).into()).collect()
    }

    fn lacks_pods(&self) -> bool {
        let wanted = match self.id.kind.as_str() {
            "StatefulSet" => self.object["spec"]["replicas"].as_u64(),
            "DaemonSet" => self.object["status"]["desiredNumberScheduled"].as_u64(),
            "Job" => Some(1),
            _ => None,
        };
        wanted.is_some_and(|wanted| (self.pods.len() as u64) < wanted)
    }
}

fn is_unbound(claim: &Value) -> bool {
    claim["status"]["phase"] != "Bound"
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|key| items(&pod["status"][key]))
}

/// A container's entry in its pod's spec.
fn spec_of<'a>(container: &Value, pod: &'a Value) -> &'a Value {
    let mut all = ["initContainers", "containers"].into_iter().flat_map(|key| items(&pod["spec"][key]));
    all.find(|each| each["name"] == container["name"]).unwrap_or(&Value::Null)
}

/// What it all means.
impl Evidence {
    /// Sums the evidence up.
    pub fn findings(&self) -> Findings {
        let all = || self.pods.iter().flat_map(|pod| containers(pod).map(move |container| (pod, container)));
        let restarts = |pod: &Value| {
            let count: i64 = containers(pod).filter_map(|each| each["restartCount"].as_i64()).sum();
            (count > 0).then(|| (text(&pod["metadata"]["uid"]).into(), count))
        };
        let is_broken = |pod: &Value| {
            self.container_trouble(pod).is_some()
                && containers(pod).any(|each| each["ready"] != true && each["state"]["running"].is_null())
        };
        Findings {
            cause: self.root_cause(),
            last_crash: all()
                .find_map(|(pod, each)| self.exit(each, pod, each["lastState"].get("terminated")?)),
            is_crashed: all()
                .any(|(pod, each)| each["state"]["running"].is_null() && crash(each, pod).is_some()),
            restarts: self.pods.iter().filter_map(restarts).collect(),
            stuck_pod: StuckPod::among(&self.pods, &self.object, is_broken)
                .filter(|_| self.id.is_stateful_set()),
        }
    }

    fn root_cause(&self) -> Option<RootCause> {
        let status = &self.object["status"];
        let unmade = |why: &str| cause("FailedCreate", format!("a pod cannot be made: {why}"));
        if self.id.is_volume() {
            return self.unbound(&self.object, "");
        }
        if let Some(failure) = true_condition(status, "ReplicaFailure") {
            return unmade(text(&failure["message"]));
        }
        let of_pods = match self.suspect() {
            Some(pod) => self.container_trouble(pod).or_else(|| self.pod_trouble(pod)),
            None => self.warning(&self.object, |event| event["reason"] == "FailedCreate").and_then(unmade),
        };
        // A Job has this condition while its pods are still ending.
        let target =
            true_condition(status, "FailureTarget").filter(|_| true_condition(status, "Failed").is_none());
        of_pods.or_else(|| cause("JobFailed", format!("it is failing ({})", text(&target?["reason"]))))
    }

    fn place(&self, container: &Value, pod: &Value) -> String {
        format!("container {} of pod {}/{}", text(&container["name"]), self.id.namespace, name(pod))
    }

    fn exit(&self, container: &Value, pod: &Value, end: &Value) -> Option<Crash> {
        let why = match text(&end["reason"]) {
            "" | "Error" | "Completed" => None,
            // The runtime has written this message, since the container has never run.
            "StartError" | "ContainerCannotRun" => Some(text(&end["message"]).into()),
            reason => Some(reason.into()),
        };
        let container = CrashedContainer {
            namespace: self.id.namespace.clone(),
            pod: name(pod).into(),
            name: text(&container["name"]).into(),
            exit_code: end["exitCode"].as_i64()?,
        };
        Some(Crash { container, why })
    }

    fn container_trouble(&self, pod: &Value) -> Option<RootCause> {
        containers(pod).filter(|container| container["ready"] != true).find_map(|container| {
            let (waiting, place) = (&container["state"]["waiting"], self.place(container, pod));
            let (reason, message) = (text(&waiting["reason"]), text(&waiting["message"]));
            // The kubelet alternates between these two.
            if matches!(reason, "ErrImagePull" | "ImagePullBackOff") {
                let (image, why) = (text(&spec_of(container, pod)["image"]), message.rsplit(": ").next()?);
                let message = format!("ImagePullBackOff: {place} cannot pull the image {image} ({why})");
                return cause("ImagePullBackOff", message);
            }
            match crash(container, pod).and_then(|end| self.exit(container, pod, end)) {
                Some(exit) if pod["spec"]["restartPolicy"] == "Never" => Some(RootCause {
                    code: "ContainerFailed",
                    message: exit.to_string(),
                    crash: Some(exit.into()),
                }),
                Some(exit) => Some(RootCause::crash_loop(exit)),
                None if STARTING.contains(&reason) => None,
                None => cause("ContainerCannotStart", format!("{reason}: {place} cannot start: {message}")),
            }
        })
    }

    fn pod_trouble(&self, pod: &Value) -> Option<RootCause> {
        let conditions = items(&pod["status"]["conditions"]);
        let unscheduled =
            conditions.iter().find(|each| each["type"] == "PodScheduled" && each["status"] == "False");
        let scheduler = unscheduled.map(|condition| text(&condition["message"]));
        let claim = self.claims.iter().find_map(|claim| self.unbound(claim, scheduler.unwrap_or_default()));
        if let Some(claim) = claim {
            return Some(claim);
        }
        if let Some(words) = scheduler {
            let words = words.split(" preemption: ").next()?;
            return cause("Unschedulable", format!("pod {} cannot be scheduled: {words}", name(pod)));
        }
        // A sidecar's startup probe keeps its pod pending, and the Event may quote what the probe has printed.
        let is_about_start = |event: &Value| {
            !["FailedScheduling", "Unhealthy", "ProbeWarning"].contains(&text(&event["reason"]))
        };
        if let Some(why) = self.warning(pod, is_about_start).filter(|_| pod["status"]["phase"] == "Pending") {
            return cause("PodCannotStart", format!("pod {} cannot start: {why}", name(pod)));
        }
        containers(pod)
            .filter(|container| container["ready"] != true)
            .find_map(|each| self.failed_probe(each, pod))
    }

    fn failed_probe(&self, container: &Value, pod: &Value) -> Option<RootCause> {
        let (probe, lead) =
            if container["started"] == false { ("startup", "Startup") } else { ("readiness", "Readiness") };
        let field = format!("{{{}}}", text(&container["name"]));
        let message = self.warning(pod, |event| {
            text(&event["involvedObject"]["fieldPath"]).ends_with(&field)
                && text(&event["message"]).starts_with(lead)
        })?;
        let is_command = spec_of(container, pod)[format!("{probe}Probe")]["exec"].is_object();
        let why = if is_command { "its command fails" } else { message.split_once(": ")?.1 };
        cause("ContainerNotReady", format!("{} fails its {probe} probe: {why}", self.place(container, pod)))
    }

    /// A claim may well be unbound until its pod is scheduled, so it takes a complaint to blame it.
    fn unbound(&self, claim: &Value, scheduler: &str) -> Option<RootCause> {
        let complaint = scheduler.contains("unbound").then_some("no volume fits it");
        let why = self.warning(claim, |_| true).or(complaint).filter(|_| is_unbound(claim))?;
        cause("ClaimUnbound", format!("the claim {} is not bound: {why}", name(claim)))
    }

    /// The message of the latest such Event about an object.
    fn warning(&self, about: &Value, is_wanted: impl Fn(&Value) -> bool) -> Option<&str> {
        let events =
            self.events.iter().filter(|event| event["involvedObject"]["uid"] == about["metadata"]["uid"]);
        let latest =
            events.filter(|event| is_wanted(event)).max_by_key(|event| text(&event["lastTimestamp"]));
        latest?["message"].as_str()
    }
}

/// How a container has ended, if it should not have.
fn crash<'a>(container: &'a Value, pod: &Value) -> Option<&'a Value> {
    let is_main = items(&pod["spec"]["containers"]).iter().any(|each| each["name"] == container["name"]);
    let must_run = is_main && pod["spec"]["restartPolicy"] == "Always";
    let end = container["state"].get("terminated").or(container["lastState"].get("terminated"))?;
    (must_run || end["exitCode"] != 0).then_some(end)
}
