//! Reads the values of arguments.

use std::{fs, io::Read, time::Duration};

use clap::{
    ValueEnum,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use jiff::SignedDuration;
use objectset_openapi::{
    limits,
    v1::{
        Approval, ClusterObjectDeployment, CollisionProtection, DriftPolicy, FailurePolicy, GROUP_MAX_LENGTH,
        HealthChecks, Kind, ReplacePolicy, ServiceAccountReference,
    },
};

use crate::{
    bundle::{DeploymentConfig, File, KindName, is_dns_label},
    output,
};

/// What a flag says of a setting that is remembered: a value or, if it is empty, that the setting is cleared.
#[derive(Clone)]
pub(crate) struct Given<T>(pub Option<T>);

/// Reads a setting with `parse`, unless it is empty.
pub(super) fn or_empty<T, E>(
    parse: fn(&str) -> Result<T, E>,
) -> impl Fn(&str) -> Result<Given<T>, E> + Clone {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose().map(Given)
}

/// Reads a setting that is one of a few words, unless it is empty.
pub(super) fn word_or_empty<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = Given<T>>
{
    let words = T::value_variants().iter().filter_map(T::to_possible_value);
    PossibleValuesParser::new(words.chain([PossibleValue::new("").hide(true)]))
        .map(|word| Given(T::from_str(&word, false).ok()))
}

pub(super) fn deployment_config(path: &str) -> Result<DeploymentConfig, String> {
    let (mut bytes, mut warnings, limit) = (Vec::new(), Vec::new(), DeploymentConfig::BYTES as u64 + 1);
    let read = fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.map_err(|error| error.to_string())?;
    let config = DeploymentConfig::read(&File { name: path.into(), bytes }, &mut warnings);
    warnings.iter().for_each(|warning| output::warn(warning));
    config.map_err(|error| output::printable(&format!("{error:#}")))
}

pub(super) fn history_limit(text: &str) -> Result<i32, &'static str> {
    text.parse().ok().filter(|limit| (0..=50).contains(limit)).ok_or("use a number from 0 to 50")
}

/// A name by itself, or after its kind as kubectl prints and takes it: `cod/web`.
pub(super) fn deployment_name(text: &str) -> Result<String, String> {
    let info = ClusterObjectDeployment::INFO;
    let is_ours = |resource: &str| {
        let resource = resource.split('.').next().unwrap_or_default();
        ["cod", info.kind, info.plural].iter().any(|name| name.eq_ignore_ascii_case(resource))
    };
    let name = text.split_once('/').filter(|(resource, _)| is_ours(resource)).map_or(text, |(_, name)| name);
    if is_dns_label(name) && name.len() <= GROUP_MAX_LENGTH && name.starts_with(char::is_alphabetic) {
        return Ok(name.into());
    }
    Err(format!(
        "use up to {GROUP_MAX_LENGTH} lower-case letters, digits and inner dashes, starting with a letter"
    ))
}

pub(super) fn namespace_name(name: &str) -> Result<String, &'static str> {
    is_dns_label(name).then(|| name.into()).ok_or("use up to 63 lower-case letters, digits and inner dashes")
}

pub(super) fn release_name(name: &str) -> Result<String, &'static str> {
    let is_valid = name.split('.').all(is_dns_label);
    is_valid.then(|| name.into()).ok_or("use lower-case letters, digits, and inner dashes and dots")
}

pub(super) fn service_account(text: &str) -> Result<ServiceAccountReference, &'static str> {
    let is_valid =
        |(namespace, name): &(&str, &str)| is_dns_label(namespace) && name.split('.').all(is_dns_label);
    let (namespace, name) =
        text.split_once('/').filter(is_valid).ok_or("use NAMESPACE/NAME, such as shop/installer")?;
    Ok(ServiceAccountReference { namespace: namespace.into(), name: name.into() })
}

pub(super) fn replace_policy(policy: &str) -> Result<ReplacePolicy, &'static str> {
    match &*policy.to_ascii_lowercase() {
        "never" => Ok(ReplacePolicy::Never),
        "safe" => Ok(ReplacePolicy::Safe),
        "always" => Ok(ReplacePolicy::Always),
        _ => Err("use never, safe or always"),
    }
}

pub(super) fn health_checks(checks: &str) -> Result<HealthChecks, &'static str> {
    match &*checks.to_ascii_lowercase() {
        "standard" => Ok(HealthChecks::Standard),
        "none" => Ok(HealthChecks::None),
        _ => Err("use standard or none"),
    }
}

pub(super) fn collision_protection(level: &str) -> Result<CollisionProtection, &'static str> {
    serde_json::from_value(level.into()).map_err(|_| "use Prevent, IfNoController or None")
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    signed.and_then(|signed| signed.try_into().ok()).ok_or("use a duration such as 90s, 5m or 1h30m")
}

pub(super) fn deadline_minutes(text: &str) -> Result<i32, &'static str> {
    let whole_minutes = || duration(text).ok().map(|time| time.as_secs()).filter(|seconds| seconds % 60 == 0);
    let minutes = text.parse().ok().or_else(|| (whole_minutes()? / 60).try_into().ok());
    minutes
        .filter(|minutes| (1..=limits::DEADLINE_MINUTES).contains(minutes))
        .ok_or("use whole minutes, from 1 to 720")
}

pub(super) fn failure_policy(policy: &str) -> Result<FailurePolicy, &'static str> {
    match &*policy.to_ascii_lowercase() {
        "wait" => Ok(FailurePolicy::Wait),
        "rollback" => Ok(FailurePolicy::Rollback),
        _ => Err("use wait or rollback"),
    }
}

pub(super) fn approval(mode: &str) -> Result<Approval, &'static str> {
    match &*mode.to_ascii_lowercase() {
        "automatic" => Ok(Approval::Automatic),
        "manual" => Ok(Approval::Manual),
        _ => Err("use automatic or manual"),
    }
}

pub(super) fn drift_policy(policy: &str) -> Result<DriftPolicy, &'static str> {
    match &*policy.to_ascii_lowercase() {
        "repair" => Ok(DriftPolicy::Repair),
        "report" => Ok(DriftPolicy::Report),
        _ => Err("use repair or report"),
    }
}

pub(super) fn change_cause(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= limits::MESSAGE_CHARS;
    fits.then(|| text.into()).ok_or(format!("use at most {} characters", limits::MESSAGE_CHARS))
}

pub(super) fn kind_name(text: &str) -> Result<KindName, &'static str> {
    let is_valid = |(kind, group): &(&str, &str)| {
        is_dns_label(&kind.to_ascii_lowercase()) && group.split('.').all(is_dns_label)
    };
    let (kind, group) =
        text.split_once('.').filter(is_valid).ok_or("use KIND.GROUP, such as Widget.example.com")?;
    Ok(KindName::new(group, kind))
}

/// A number of seconds, or a duration.
pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}

pub(super) fn ready_seconds(text: &str) -> Result<i32, &'static str> {
    let whole = seconds(text).ok().filter(|time| time.subsec_nanos() == 0);
    let seconds = whole.and_then(|time| time.as_secs().try_into().ok());
    seconds.filter(|seconds| *seconds <= limits::MIN_READY_SECONDS).ok_or("use whole seconds, up to 1h")
}
