//! `rights`: the roles and bindings that an account needs for an input.

use anyhow::{Error, Result};
use objectset_openapi::v1::ServiceAccountReference;
use serde_json::{json, value::to_raw_value};

use crate::{
    args::{Consent, Format, Given, Source, Target},
    bundle::bound_role,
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
    let rules = forecast.least_rules().map_err(Error::msg)?;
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
