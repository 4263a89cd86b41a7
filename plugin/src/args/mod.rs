//! The command line.

mod chart;
mod target;
mod values;

use std::{path::PathBuf, time::Duration};

pub(super) use chart::ChartOptions;
use clap::{
    ArgAction, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use objectset_openapi::v1::{
    Approval, CollisionProtection, DriftPolicy, FailurePolicy, HealthChecks, ReplacePolicy,
    ServiceAccountReference,
};
pub(super) use target::Target;
pub(super) use values::Given;
use values::{
    approval, change_cause, collision_protection, deadline_minutes, deployment_config, deployment_name,
    drift_policy, duration, failure_policy, health_checks, history_limit, kind_name, namespace_name,
    or_empty, ready_seconds, release_name, replace_policy, service_account, word_or_empty,
};

use crate::bundle::{Certificates, DeploymentConfig, IgnoreRule, KindName, Pack, Selector};

/// Roll out manifests, a Helm chart or an OLM bundle as a ClusterObjectDeployment
#[derive(Parser)]
#[command(name = "kubectl-cod", bin_name = "kubectl cod")]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Cluster options")]
    pub target: Target,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Install or upgrade, and follow the rollout
    Apply {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        rollout: Rollout,
    },
    /// Show what apply would do to the cluster. With no input, show the plan that awaits approval, or else the drift.
    /// Exits 0 for nothing, 1 for changes, 2 if it would be stuck
    #[command(mut_arg("paths", |paths| paths.required_unless_present("name")))]
    Plan {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        output: Output,
    },
    /// Let the plan that awaits approval go ahead, and follow the rollout
    Approve {
        #[command(flatten)]
        named: Named,
        /// The plan that you have read. It is refused if another is waiting by now [default: the one that is waiting]
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Take a Helm release over, with no change to what runs, and then remove Helm's records of it
    Adopt {
        /// The deployment to make
        #[arg(value_parser = deployment_name)]
        name: String,
        /// The release, in the namespace that -n names
        #[arg(long, value_name = "RELEASE", value_parser = release_name)]
        helm_release: String,
        #[command(flatten)]
        options: TemplateOptions,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        rollout: Rollout,
    },
    /// Print the deployment and its Secrets, ready to commit
    Render {
        #[command(flatten)]
        source: Source,
        /// The output format
        #[arg(short, long, default_value = "yaml")]
        output: Format,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print the least roles and bindings that let a ServiceAccount install, upgrade and remove the input
    Rights {
        #[command(flatten)]
        source: Source,
        /// The output format
        #[arg(short, long, default_value = "yaml")]
        output: Format,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show the objects that apply would change, or that differ between two revisions. Exits 0 for nothing, 1 for
    /// changes, 2 for an error
    #[command(mut_arg("paths", |paths| paths.required_unless_present("from_revision")))]
    Diff {
        #[command(flatten)]
        source: Source,
        /// Compare this revision with another, and read no input
        #[arg(long, value_name = "N", conflicts_with_all = ["paths", "kustomize", "chart"])]
        from_revision: Option<i64>,
        /// The other revision [default: the latest]
        #[arg(long, value_name = "N", requires = "from_revision", conflicts_with_all = ["paths", "kustomize", "chart"])]
        to_revision: Option<i64>,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the deployments
    #[command(visible_alias = "ls")]
    List(Output),
    /// Show the installed revision, the one rolling out, and what blocks it
    Status {
        #[command(flatten)]
        named: Named,
        /// Follow the rollout to its end
        #[arg(short, long, conflicts_with = "is_json")]
        watch: bool,
        /// How long to watch; 0 is for ever
        #[arg(long, default_value = "0", value_parser = duration)]
        timeout: Duration,
        /// Exit 0 if it is Ready, 1 if it is on its way, 2 if it needs attention
        #[arg(long, conflicts_with = "watch")]
        exit_code: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Print the objects of a revision, Secrets included
    Manifests {
        #[command(flatten)]
        named: Named,
        /// The revision [default: the latest]
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
    },
    /// Print the values that a chart was given
    Values {
        #[command(flatten)]
        named: Named,
        /// The revision [default: the latest]
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
        /// The output format
        #[arg(short, long, default_value = "yaml")]
        output: Format,
    },
    /// Print a chart's notes
    Notes {
        #[command(flatten)]
        named: Named,
        /// The revision [default: the latest]
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
    },
    /// Run the test hooks. Exits 1 if one fails
    Test {
        #[command(flatten)]
        named: Named,
        /// How long each may take; 0 is for ever
        #[arg(long, default_value = "5m", value_parser = duration)]
        timeout: Duration,
    },
    /// List the revisions
    History {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        output: Output,
    },
    /// Roll out an earlier revision again
    Undo {
        #[command(flatten)]
        named: Named,
        /// The revision to return to [default: the previous completed one]
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        rollout: Rollout,
    },
    /// Try a template that has failed once more, and run its failed Jobs anew
    Retry {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Uninstall, but keep the data
    Delete {
        #[command(flatten)]
        named: Named,
        /// Also delete the data, for good, and whatever an earlier upgrade or uninstall of this name has kept
        #[arg(long)]
        delete_data: bool,
        /// Leave every object running, for Helm to take over
        #[arg(long, conflicts_with = "delete_data")]
        orphan: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Stop every write to the deployment's objects
    Pause(Named),
    /// End a pause
    Resume(Named),
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Named {
    /// The deployment
    #[arg(value_parser = deployment_name)]
    pub name: String,
}

#[derive(Args)]
pub(super) struct Source {
    /// The deployment
    #[arg(value_parser = deployment_name)]
    pub name: String,
    /// Files, folders, an OLM bundle's folder, oci://IMAGE, or - for standard input. With --chart, values files
    #[arg(short = 'f', long = "filename", visible_alias = "values", value_name = "PATH", num_args = 1..)]
    #[arg(required_unless_present_any = ["kustomize", "chart"])]
    pub paths: Vec<PathBuf>,
    /// Pull from oci:// over HTTP, from a local registry that has no TLS
    #[arg(long)]
    pub plain_http: bool,
    /// A folder with a kustomization, which kubectl builds
    #[arg(short, long, value_name = "DIR", conflicts_with = "paths")]
    pub kustomize: Option<PathBuf>,
    /// Create the namespace that -n names, if it is missing; render prints it. An uninstall leaves it
    #[arg(long)]
    pub create_namespace: bool,
    /// Kinds whose objects have no namespace, for when no cluster or CRD tells. May be repeated
    #[arg(long, value_name = "KIND.GROUP", value_delimiter = ',', value_parser = kind_name)]
    pub cluster_scoped: Vec<KindName>,
    /// Kinds whose objects have one. May be repeated
    #[arg(long, value_name = "KIND.GROUP", value_delimiter = ',', value_parser = kind_name)]
    pub namespaced: Vec<KindName>,
    #[command(flatten)]
    pub why: Why,
    #[command(flatten)]
    pub options: TemplateOptions,
    /// What to do about objects that exist already: Prevent, IfNoController (adopt them) or None (take them)
    #[arg(long, default_value = "Prevent", value_name = "LEVEL", value_parser = collision_protection)]
    pub collision_protection: CollisionProtection,
    /// The one namespace that a bundle's operator watches
    #[arg(long, value_name = "NAMESPACE", value_parser = or_empty(namespace_name), help_heading = SETTINGS)]
    pub watch_namespace: Option<Given<String>>,
    /// Where a bundle's webhooks get their certificates [default: cert-manager]
    #[arg(long, value_name = "PROVIDER", value_parser = word_or_empty::<Certificates>(), help_heading = SETTINGS)]
    pub certificates: Option<Given<Certificates>>,
    /// A file with OLM's deploymentConfig for a bundle's operator: env, resources, tolerations and so on
    #[arg(long, value_name = "FILE", value_parser = or_empty(deployment_config), help_heading = SETTINGS)]
    pub deployment_config: Option<Given<DeploymentConfig>>,
    #[command(flatten)]
    pub chart: ChartOptions,
}

impl Source {
    /// Whether it names any input.
    pub(super) fn has_input(&self) -> bool {
        !self.paths.is_empty() || self.kustomize.is_some() || self.chart.reference.is_some()
    }
}

#[derive(Args)]
pub(super) struct Why {
    /// Why you make this change, for the history
    #[arg(long, value_name = "TEXT", value_parser = change_cause)]
    pub cause: Option<String>,
}

const SETTINGS: &str = "Settings (a deployment keeps each until you change it, and an empty value clears it)";

#[derive(Args)]
pub(super) struct TemplateOptions {
    /// Start from the defaults, and not from the settings that the deployment has
    #[arg(long, help_heading = SETTINGS)]
    pub reset_settings: bool,
    /// The ServiceAccount whose rights the rollout uses [default: the server's own rights]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = or_empty(service_account), help_heading = SETTINGS)]
    pub service_account: Option<Given<ServiceAccountReference>>,
    /// What to move out of the deployment into Secrets [default: secrets]
    #[arg(long, value_parser = word_or_empty::<Pack>(), help_heading = SETTINGS)]
    pub pack: Option<Given<Pack>>,
    /// When an unfinished rollout counts as failed, in minutes or as a duration such as 1h [default: never, or 5 with
    /// --on-failure=rollback]
    #[arg(long, value_name = "MINUTES", value_parser = or_empty(deadline_minutes), help_heading = SETTINGS)]
    pub progress_deadline: Option<Given<i32>>,
    /// How long every object must stay ready, with no container restarting, until the rollout is complete
    #[arg(long, value_name = "DURATION", value_parser = or_empty(ready_seconds), help_heading = SETTINGS)]
    pub min_ready: Option<Given<i32>>,
    /// What to do when an upgrade fails: wait or rollback [default: wait]
    #[arg(long, value_name = "POLICY", value_parser = or_empty(failure_policy), help_heading = SETTINGS)]
    pub on_failure: Option<Given<FailurePolicy>>,
    /// Whether a change rolls out by itself: automatic, or manual to wait for kubectl cod approve [default: automatic]
    #[arg(long, value_name = "MODE", value_parser = or_empty(approval), help_heading = SETTINGS)]
    pub approval: Option<Given<Approval>>,
    /// What to do when somebody changes an installed object: repair or report [default: repair]
    #[arg(long, value_name = "POLICY", value_parser = or_empty(drift_policy), help_heading = SETTINGS)]
    pub drift: Option<Given<DriftPolicy>>,
    /// Deployments that must be Ready first, and that an uninstall removes later. May be repeated
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = or_empty(deployment_name), help_heading = SETTINGS)]
    pub depends_on: Vec<Given<String>>,
    /// How many archived revisions to keep [default: 5]
    #[arg(long, value_name = "N", value_parser = or_empty(history_limit), help_heading = SETTINGS)]
    pub history_limit: Option<Given<i32>>,
    /// What to do about an object that cannot be updated in place: never, safe (replace it if that interrupts
    /// nothing) or always [default: safe]
    #[arg(long, value_name = "POLICY", value_parser = or_empty(replace_policy), help_heading = SETTINGS)]
    pub replace: Option<Given<ReplacePolicy>>,
    /// A field that others may overwrite, such as Deployment/web:/spec/replicas. May be repeated
    #[arg(long, value_name = "KIND[/NAME]:POINTER", value_parser = or_empty(str::parse::<IgnoreRule>), help_heading = SETTINGS)]
    pub ignore: Vec<Given<IgnoreRule>>,
    /// Objects that count as healthy once they are applied, such as StatefulSet/vault. May be repeated
    #[arg(long, value_name = "KIND[/NAME]", value_delimiter = ',', value_parser = or_empty(str::parse::<Selector>), help_heading = SETTINGS)]
    pub no_wait_for: Vec<Given<Selector>>,
    /// How objects that no probe selects are judged: standard (by their status) or none [default: standard]
    #[arg(long, value_name = "CHECKS", value_parser = or_empty(health_checks), help_heading = SETTINGS)]
    pub health_checks: Option<Given<HealthChecks>>,
}

#[derive(Args)]
pub(super) struct Waiting {
    /// Follow it to its end
    #[arg(long, default_value = "true", default_missing_value = "true", value_name = "BOOL")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    pub wait: bool,
    /// How long to follow it; 0 is for ever [default: 5m, and the time that a soak and a rollback may take]
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub(super) struct Rollout {
    #[command(flatten)]
    pub waiting: Waiting,
    /// Write nothing, and fail if the rollout would be stuck
    #[arg(long, default_value = "none", default_missing_value = "server", value_name = "MODE")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(value_parser = PossibleValuesParser::new(["none", "server"]).map(|mode| mode == "server"))]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub(super) struct Consent {
    /// Go on although these safety checks fail
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    allow: Vec<Risk>,
    /// Go on although any safety check fails. It deletes no data
    #[arg(long)]
    force: bool,
}

impl Consent {
    /// Whether the user accepts this sort of risk.
    pub(super) fn allows(&self, risk: Risk) -> bool {
        self.allow.contains(&risk) || (self.force && risk != Risk::Deletion)
    }
}

/// A sort of change that is not safe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Risk {
    /// A CRD changes so that a stored object loses a field or becomes invalid
    CrdChange,
    /// A CRD, Namespace, volume or claim that the input drops is deleted with what it holds, and not kept
    Deletion,
    /// The deployment, or some of its objects, move to another namespace
    Move,
    /// The deployment loses its ServiceAccount, and so gains the server's rights
    ServiceAccount,
    /// A Secret gets another value, which a chart may have made up
    SecretChange,
    /// A chart's stored values are lost, as when its deployment gets other input
    Source,
    /// An adoption reverts what differs from the release
    Drift,
}

/// The output format of `render`, `rights` and `values`.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Yaml,
    Json,
}

/// The output format of the commands that people and scripts both read.
#[derive(Args, Clone, Copy)]
pub(super) struct Output {
    /// The output format, for scripts
    #[arg(short = 'o', long = "output", value_name = "FORMAT", action = ArgAction::Set)]
    #[arg(default_value = "text", value_parser = PossibleValuesParser::new(["text", "json"]).map(|format| format == "json"))]
    pub is_json: bool,
}
