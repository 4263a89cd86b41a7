//! The probes that the plugin gives a deployment. Volume claims get none: one may wait for its first consumer, in a
//! later phase.
//!
//! They only order the phases, and the standard health check has the last word on their objects. Stored templates
//! carry them, so a change would make a new revision of every deployment.

use objectset_openapi::v1::{
    Assertion, AssertionType, CelRule, ConditionEqual, ConditionStatus, FieldValue, GroupKind, Probe,
    ProbeSelector, SelectorType,
};

enum Check {
    Condition(&'static str),
    Field(&'static str, &'static str),
    /// A CEL rule and its message. Controllers leave out counts that are zero, hence `orValue(0)`.
    Rule(&'static str, &'static str),
}

const REPORTED: Check = Check::Rule(
    "self.?status.?observedGeneration.orValue(0) >= self.metadata.generation",
    "its controller has not reported yet",
);

const fn rolled_out(rule: &'static str) -> Check {
    Check::Rule(rule, "not every pod is up to date and available")
}

const DEPLOYMENT: Check = rolled_out(
    "self.?status.?updatedReplicas.orValue(0) == self.spec.replicas && \
     self.?status.?replicas.orValue(0) == self.spec.replicas && \
     self.?status.?availableReplicas.orValue(0) >= self.spec.replicas",
);

const STATEFUL_SET: Check = rolled_out(
    "(self.spec.updateStrategy.type == 'OnDelete' || self.?status.?updatedReplicas.orValue(0) >= \
     self.spec.replicas - self.spec.updateStrategy.?rollingUpdate.?partition.orValue(0)) && \
     self.?status.?availableReplicas.orValue(0) >= self.spec.replicas",
);

const DAEMON_SET: Check = rolled_out(
    "(self.spec.updateStrategy.type == 'OnDelete' || self.?status.?updatedNumberScheduled.orValue(0) >= \
     self.?status.?desiredNumberScheduled.orValue(0)) && \
     self.?status.?numberAvailable.orValue(0) >= self.?status.?desiredNumberScheduled.orValue(0)",
);

const PROBES: &[(&str, &str, &[Check])] = &[
    ("", "Namespace", &[Check::Field("status.phase", "Active")]),
    ("apiextensions.k8s.io", "CustomResourceDefinition", &[Check::Condition("Established")]),
    ("apps", "DaemonSet", &[REPORTED, DAEMON_SET]),
    ("apps", "Deployment", &[REPORTED, DEPLOYMENT]),
    ("apps", "StatefulSet", &[REPORTED, STATEFUL_SET]),
    ("batch", "Job", &[Check::Condition("Complete")]),
    ("cert-manager.io", "Certificate", &[Check::Condition("Ready")]),
    ("cert-manager.io", "Issuer", &[Check::Condition("Ready")]),
];

/// The default probe of each kind that has one and `is_wanted`, by its group and its name.
pub fn default_probes(is_wanted: impl Fn(&str, &str) -> bool) -> Vec<Probe> {
    let needed = PROBES.iter().filter(|(group, kind, _)| is_wanted(group, kind));
    let probe = |&(group, kind, checks): &(&str, &str, &[Check])| Probe {
        selector: ProbeSelector {
            type_: SelectorType::GroupKind,
            group_kind: Some(GroupKind { group: group.into(), kind: kind.into() }),
            label: None,
        },
        assertions: checks.iter().map(assertion).collect(),
    };
    needed.map(probe).collect()
}

fn assertion(check: &Check) -> Assertion {
    let of_type =
        |type_| Assertion { type_, condition_equal: None, fields_equal: None, field_value: None, cel: None };
    match *check {
        Check::Condition(name) => Assertion {
            condition_equal: Some(ConditionEqual { type_: name.into(), status: ConditionStatus::True }),
            ..of_type(AssertionType::ConditionEqual)
        },
        Check::Field(path, value) => Assertion {
            field_value: Some(FieldValue { field_path: path.into(), value: value.into() }),
            ..of_type(AssertionType::FieldValue)
        },
        Check::Rule(rule, message) => Assertion {
            cel: Some(CelRule { rule: rule.into(), message: message.into() }),
            ..of_type(AssertionType::Cel)
        },
    }
}
