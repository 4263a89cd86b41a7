//! `rights`: the roles and bindings that an account needs for an input.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use k8s_openapi::api::rbac::v1::PolicyRule;
use objectset_openapi::v1::ServiceAccountReference;
use serde_json::{json, value::to_raw_value};

use crate::{
    args::{Consent, Format, Given, Source, Target},
    bundle::{self, Manifest, bound_role},
    cluster::Cluster,
    connection,
    forecast::Forecaster,
    home, output,
    show::print_objects,
    source::Proposal,
};

/// Runs `kubectl cod rights`. The rules also cover the installed revisions, which an upgrade takes down.
pub(super) async fn rights(
    mut source: Source,
    target: &Target,
    consent: &Consent,
    format: Format,
) -> Result<()> {
    let account = match source.options.service_account.take().and_then(|given| given.0) {
        Some(account) => account,
        None => default_account(&source.name, target).await?,
    };
    source.options.service_account = Some(Given(Some(account.clone())));
    let proposal = Proposal::new(&source, target, consent).await?;
    let revisions = proposal.cluster.revisions(&source.name, false).await?;
    let forecast = Forecaster::new(&proposal, &proposal.rendered.deployment, revisions).prepared().await?;
    let mut rules = forecast.least_rules().map_err(Error::msg)?;
    let unforeseeable = unforeseeable_names(&proposal).await?;
    for PolicyRule { resources, resource_names, .. } in rules.values_mut().flatten() {
        if resource_names.take_if(|names| names.iter().any(|name| unforeseeable.contains(name))).is_some() {
            let resources = resources.as_deref().unwrap_or_default().join(", ");
            output::warn_once(&format!(
                "the chart differs at each rendering, so the rules cannot name its {resources}"
            ));
        }
    }
    // Its Role needs it before `apply --create-namespace` can make it.
    let new_namespace = proposal.new_namespace.iter().filter(|name| rules.contains_key(*name));
    let new_namespace = new_namespace
        .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let role = format!("objectset:{}", source.name);
    let roles = rules.iter().flat_map(|(namespace, rules)| {
        let namespace = (!namespace.is_empty()).then_some(namespace.as_str());
        bound_role(&role, namespace, json!(rules), &account)
    });
    let objects = new_namespace.chain(roles);
    print_objects(&objects.map(|object| to_raw_value(&object)).collect::<Result<Vec<_>, _>>()?, format)
}

/// The names of the objects and the packed Secrets that `apply` will not render again.
async fn unforeseeable_names(Proposal { chart, rendered, .. }: &Proposal) -> Result<BTreeSet<String>> {
    let Some(chart) = chart else { return Ok(BTreeSet::new()) };
    let (first, second) = (chart.render().await?, chart.render().await?);
    let [objects, again] = [&first, &second]
        .map(|input| bundle::manifests(&input.files, &mut bundle::Allowance::default(), &mut Vec::new()));
    let (objects, again) = (objects?, again?);
    let is_same = first.chart.map(|it| it.stored) == second.chart.map(|it| it.stored)
        && objects.iter().map(|it| &it.value).eq(again.iter().map(|it| &it.value));
    let lasting = BTreeSet::from_iter(again.iter().map(Manifest::name));
    let has_random_names = objects.iter().any(|object| !lasting.contains(object.name()));
    let names = rendered
        .objects
        .iter()
        .map(Manifest::name)
        .filter(|name| has_random_names && !lasting.contains(name));
    let packed =
        rendered.secrets.iter().filter(|_| !is_same).filter_map(|secret| secret.metadata.name.as_deref());
    Ok(names.chain(packed).map(String::from).collect())
}

/// The account that the deployment has, or else one named after it.
async fn default_account(name: &str, target: &Target) -> Result<ServiceAccountReference> {
    let current = Cluster::connect(target).await?.find_deployment(name).await?;
    let namespace = target.namespace.clone().or_else(|| home::recorded(current.as_ref()?));
    Ok(current.and_then(|current| current.spec.template.spec.service_account).unwrap_or_else(|| {
        let namespace = namespace.unwrap_or_else(|| connection::default_namespace(target));
        let account = ServiceAccountReference { namespace, name: format!("{name}-installer") };
        output::log(&format!("These rights are for --service-account {account}."));
        account
    }))
}
