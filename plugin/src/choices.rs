//! The settings that a deployment remembers, and what a command's flags make of them.
//!
//! Most are in its spec. The rest only shape the manifests, so the annotation `flags` notes them.

use anyhow::{Context, Result};
use objectset_openapi::{
    keys,
    v1::{
        Approval, ClusterObjectDeployment, DEFAULT_REVISION_HISTORY_LIMIT, DriftPolicy, FailurePolicy,
        HealthChecks, ReplacePolicy, ServiceAccountReference,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    args::{Given, Source, Target, TemplateOptions},
    bundle::{self, Certificates, DeploymentConfig, IgnoreRule, Manifest, Pack, Placement, Selector},
};

/// A rollback needs a deadline, since most objects never say that they have failed.
const DEADLINE_FOR_ROLLBACK: i32 = 5;

/// Every setting that is remembered. One that is absent has its default.
#[derive(Clone, Default)]
pub(super) struct Choices {
    pub service_account: Option<ServiceAccountReference>,
    pub progress_deadline: Option<i32>,
    pub min_ready: Option<i32>,
    pub on_failure: Option<FailurePolicy>,
    pub approval: Option<Approval>,
    pub drift: Option<DriftPolicy>,
    pub depends_on: Vec<String>,
    pub history_limit: Option<i32>,
    pub replace: Option<ReplacePolicy>,
    pub ignore: Vec<IgnoreRule>,
    pub no_wait_for: Vec<Selector>,
    pub health_checks: Option<HealthChecks>,
    pub pack: Option<Pack>,
    pub secret_namespace: Option<String>,
    pub watch_namespace: Option<String>,
    pub certificates: Option<Certificates>,
    pub deployment_config: Option<DeploymentConfig>,
}

/// The annotation `flags`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Note {
    /// Only `Never`, which leaves no trace in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    replace: Option<ReplacePolicy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ignore: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    no_wait_for: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pack: Option<Pack>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watch_namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificates: Option<Certificates>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deployment_config: Option<DeploymentConfig>,
}

/// A setting that a command changes, in the shape of `plan -o json`.
#[derive(Clone, Serialize)]
pub(super) struct ChangedSetting {
    pub flag: &'static str,
    pub from: String,
    pub to: String,
}

impl std::fmt::Display for ChangedSetting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "--{} changes from {} to {}", self.flag, self.from, self.to)
    }
}

impl Choices {
    /// Whether the deployment has the note. Without it, its objects have to tell.
    pub(super) fn are_noted(deployment: &ClusterObjectDeployment) -> bool {
        keys::annotation(&deployment.metadata, keys::FLAGS).is_some()
    }

    /// The settings of a deployment. Its `objects` are needed only if they [are not noted](Self::are_noted).
    pub(super) fn of(deployment: &ClusterObjectDeployment, objects: &[Manifest]) -> Result<Self> {
        let (spec, template) = (&deployment.spec, &deployment.spec.template.spec);
        let shaping = match keys::annotation(&deployment.metadata, keys::FLAGS) {
            Some(note) => Self::from_note(note).with_context(|| {
                let name = deployment.name();
                format!("cannot read the annotation {} of {name}; add --reset-settings", keys::FLAGS)
            })?,
            None => Self::from_objects(deployment, objects),
        };
        Ok(Self {
            service_account: template.service_account.clone(),
            progress_deadline: template.progress_deadline_minutes,
            min_ready: template.min_ready_seconds,
            health_checks: template.health_checks,
            on_failure: spec.failure_policy,
            approval: spec.approval,
            drift: spec.drift_policy,
            depends_on: template.depends_on.clone(),
            history_limit: spec.revision_history_limit,
            replace: template.replace_policy.or(shaping.replace),
            ..shaping
        })
    }

    fn from_note(note: &str) -> Result<Self> {
        let Note {
            replace,
            ignore,
            no_wait_for,
            pack,
            secret_namespace,
            watch_namespace,
            certificates,
            deployment_config,
        } = serde_json::from_str(note)?;
        let rules = ignore.iter().map(|rule| rule.parse::<IgnoreRule>().map_err(anyhow::Error::msg));
        let ignore = rules.collect::<Result<_>>()?;
        let selectors = no_wait_for.iter().map(|text| text.parse::<Selector>().map_err(anyhow::Error::msg));
        let no_wait_for = selectors.collect::<Result<_>>()?;
        let mut namespaces = secret_namespace.iter().chain(&watch_namespace);
        anyhow::ensure!(namespaces.all(|name| bundle::is_dns_label(name)), "it names an invalid namespace");
        Ok(Self {
            replace,
            ignore,
            no_wait_for,
            pack,
            secret_namespace,
            watch_namespace,
            certificates,
            deployment_config,
            ..Self::default()
        })
    }

    fn from_objects(deployment: &ClusterObjectDeployment, objects: &[Manifest]) -> Self {
        let references = bundle::entries(deployment.phases()).flat_map(|it| &it.reference);
        let service_account = deployment.spec.template.spec.service_account.clone();
        let usual = Self { service_account, ..Self::default() };
        let packed_in = references.filter_map(|reference| reference.namespace.clone()).next();
        let operator = Placement::of(&deployment.spec.template).map(|_| objects);
        Self {
            ignore: objects.iter().flat_map(IgnoreRule::all_in).collect(),
            pack: Some(Pack::of(deployment.phases(), objects)),
            secret_namespace: packed_in.filter(|name| name != usual.packs_into()),
            watch_namespace: operator.and_then(bundle::watched_by).map(String::from),
            certificates: operator.map(Certificates::of),
            ..usual
        }
    }

    /// The value of the annotation `flags`.
    pub(super) fn note(&self) -> String {
        let note = Note {
            replace: self.replace.filter(|policy| *policy == ReplacePolicy::Never),
            ignore: self.ignore.iter().map(ToString::to_string).collect(),
            no_wait_for: self.no_wait_for.iter().map(ToString::to_string).collect(),
            pack: self.pack.filter(|pack| *pack != Pack::default()),
            secret_namespace: self.secret_namespace.clone(),
            watch_namespace: self.watch_namespace.clone(),
            certificates: self.certificates.filter(|provider| *provider != Certificates::default()),
            deployment_config: self.deployment_config.clone(),
        };
        json!(note).to_string()
    }

    /// These settings, with what the flags of any command change.
    pub(super) fn with_options(self, options: &TemplateOptions, target: &Target) -> Self {
        let kept = if options.reset_settings { Self::default() } else { self };
        Self {
            service_account: chosen(&options.service_account, kept.service_account),
            progress_deadline: chosen(&options.progress_deadline, kept.progress_deadline),
            min_ready: chosen(&options.min_ready, kept.min_ready),
            on_failure: chosen(&options.on_failure, kept.on_failure),
            approval: chosen(&options.approval, kept.approval),
            drift: chosen(&options.drift, kept.drift),
            depends_on: chosen_list(&options.depends_on, kept.depends_on),
            history_limit: chosen(&options.history_limit, kept.history_limit),
            replace: chosen(&options.replace, kept.replace),
            ignore: chosen_list(&options.ignore, kept.ignore),
            no_wait_for: chosen_list(&options.no_wait_for, kept.no_wait_for),
            health_checks: chosen(&options.health_checks, kept.health_checks),
            pack: chosen(&options.pack, kept.pack),
            secret_namespace: chosen(&target.secret_namespace, kept.secret_namespace),
            ..kept
        }
    }

    /// These settings, with what the flags of a command that reads files change.
    pub(super) fn with_source(self, source: &Source, target: &Target) -> Self {
        let kept = self.with_options(&source.options, target);
        Self {
            watch_namespace: chosen(&source.watch_namespace, kept.watch_namespace),
            certificates: chosen(&source.certificates, kept.certificates),
            deployment_config: chosen(&source.deployment_config, kept.deployment_config),
            ..kept
        }
    }

    /// The progress deadline that takes effect.
    pub(super) fn deadline_minutes(&self) -> Option<i32> {
        self.progress_deadline
            .or((self.on_failure == Some(FailurePolicy::Rollback)).then_some(DEADLINE_FOR_ROLLBACK))
    }

    /// The namespace of the packed Secrets.
    pub(super) fn packs_into(&self) -> &str {
        let of_account = self.service_account.as_ref().map(|account| &*account.namespace);
        self.secret_namespace.as_deref().or(of_account).unwrap_or(keys::DEFAULT_SECRET_NAMESPACE)
    }

    /// The settings that take another effect than the `earlier` ones.
    pub(super) fn changes_from(&self, earlier: &Self) -> Vec<ChangedSetting> {
        let pairs = earlier.in_words().into_iter().zip(self.in_words());
        let changed = pairs.filter(|(from, to)| from != to);
        changed.map(|((flag, from), (_, to))| ChangedSetting { flag, from, to }).collect()
    }

    fn in_words(&self) -> [(&'static str, String); 17] {
        let word = |value: serde_json::Value| value.as_str().map(str::to_lowercase);
        let list = |mut items: Vec<String>| {
            items.sort();
            (!items.is_empty()).then(|| items.join(","))
        };
        let settings = [
            ("service-account", self.service_account.as_ref().map(ToString::to_string)),
            ("progress-deadline", self.deadline_minutes().map(|minutes| format!("{minutes}m"))),
            ("min-ready", self.min_ready.filter(|seconds| *seconds > 0).map(|seconds| format!("{seconds}s"))),
            ("on-failure", word(json!(self.on_failure.unwrap_or(FailurePolicy::Wait)))),
            ("approval", word(json!(self.approval.unwrap_or_default()))),
            ("drift", word(json!(self.drift.unwrap_or_default()))),
            ("depends-on", list(self.depends_on.clone())),
            ("history-limit", Some(self.history_limit.unwrap_or(DEFAULT_REVISION_HISTORY_LIMIT).to_string())),
            ("replace", word(json!(self.replace.unwrap_or(ReplacePolicy::Safe)))),
            ("ignore", list(self.ignore.iter().map(ToString::to_string).collect())),
            ("no-wait-for", list(self.no_wait_for.iter().map(ToString::to_string).collect())),
            ("health-checks", word(json!(self.health_checks.unwrap_or_default()))),
            ("pack", word(json!(self.pack.unwrap_or_default()))),
            ("secret-namespace", Some(self.packs_into().into())),
            ("watch-namespace", self.watch_namespace.clone()),
            ("certificates", word(json!(self.certificates.unwrap_or_default()))),
            ("deployment-config", self.deployment_config.as_ref().map(ToString::to_string)),
        ];
        settings.map(|(flag, value)| (flag, value.unwrap_or_else(|| "none".into())))
    }
}

fn chosen<T: Clone>(flag: &Option<Given<T>>, remembered: Option<T>) -> Option<T> {
    flag.as_ref().map_or(remembered, |Given(value)| value.clone())
}

/// The flags replace the whole list.
fn chosen_list<T: Clone>(flags: &[Given<T>], remembered: Vec<T>) -> Vec<T> {
    if flags.is_empty() { remembered } else { flags.iter().filter_map(|Given(item)| item.clone()).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored deployments carry this form, so every later release must read it.
    #[test]
    fn the_stored_note_is_readable() {
        let stored = r#"{"certificates":"none","ignore":["Deployment/web:/spec/replicas"],"noWaitFor":["Pod"],"pack":"all","replace":"Never","secretNamespace":"vault","watchNamespace":"shop"}"#;
        let choices = Choices::from_note(stored).unwrap();
        assert_eq!(choices.note(), stored);
        assert_eq!((choices.changes_from(&Choices::default()).len(), &*Choices::default().note()), (7, "{}"));
        for garbled in
            ["", "[1]", r#"{"pack":"some"}"#, r#"{"ignore":["x"]}"#, r#"{"secretNamespace":"../a"}"#]
        {
            assert!(Choices::from_note(garbled).is_err(), "{garbled}");
        }
    }
}
