//! Fetches what a forecast needs, with the rights of the user and of the template's account.

use anyhow::{Error, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use objectset_cluster::Cluster as Requests;
use objectset_openapi::{
    VERSION,
    v1::{ClusterObjectDeployment, ClusterObjectSet},
};
use objectset_rollout::{
    Account, Action, Failure, Forecast, Outcome, Preview, Question, SecretContent, Settings, Snapshot,
};

use crate::{
    cluster::{Cluster, has_code},
    connection,
    source::Proposal,
};

const CONCURRENT_REQUESTS: usize = 16;
/// Only dry runs name the anchor here, and not every user may read its UID.
const STAND_IN_ANCHOR: &str = "00000000-0000-0000-0000-000000000001";

/// A forecast, with the means to answer it.
pub(super) struct Forecaster<'a> {
    forecast: Forecast,
    proposal: &'a Proposal,
}

/// The clients that a forecast's requests go through.
struct Clients {
    user: Requests,
    account: Option<Requests>,
}

impl<'a> Forecaster<'a> {
    /// Starts from the proposal as it would be `stored`, beside these revisions.
    pub(super) fn new(
        proposal: &'a Proposal,
        stored: &ClusterObjectDeployment,
        revisions: Vec<ClusterObjectSet>,
    ) -> Self {
        let settings = settings(&proposal.cluster);
        let namespace = proposal.new_namespace.clone();
        let forecast = Forecast::new(settings, stored.clone(), revisions, namespace, Timestamp::now());
        Self { forecast, proposal }
    }

    /// What would happen.
    pub(super) async fn preview(mut self) -> Result<Preview> {
        let Proposal { cluster, rendered, .. } = self.proposal;
        let account = rendered.deployment.spec.template.spec.service_account.as_ref();
        let account = account.map(|account| connection::client_as(&cluster.target, account)).transpose()?;
        let clients = Clients { user: cluster.requests.clone(), account: account.map(Requests::new) };
        loop {
            match self.forecast.next_question() {
                Question::Nothing(preview) => return Ok(preview),
                Question::OtherGroups => {
                    let depends_on = &rendered.deployment.spec.template.spec.depends_on;
                    let hidden = hidden_groups(cluster, depends_on).await?;
                    self.forecast.see_other_groups(Snapshot { hidden, ..all_records(cluster).await? })
                }
                Question::Answers(actions) => self.answer(actions, &clients).await?,
            }
        }
    }

    /// The forecast once it knows every kind and manifest. The account need have no rights for that.
    pub(super) async fn prepared(mut self) -> Result<Forecast> {
        let clients = Clients { user: self.proposal.cluster.requests.clone(), account: None };
        loop {
            match self.forecast.preparations() {
                actions if actions.is_empty() => return Ok(self.forecast),
                actions => self.answer(actions, &clients).await?,
            }
        }
    }

    async fn answer(&mut self, actions: Vec<Action>, clients: &Clients) -> Result<()> {
        let proposal = self.proposal;
        let answer = async |mut action| (perform(&mut action, clients, proposal).await, action);
        let mut answers = stream::iter(actions).map(answer).buffer_unordered(CONCURRENT_REQUESTS);
        while let Some((outcome, action)) = answers.next().await {
            self.forecast.answer(action, outcome).map_err(Error::msg)?;
        }
        Ok(())
    }
}

/// What the controller's decisions need to know of the cluster.
pub(super) fn settings(cluster: &Cluster) -> Settings {
    Settings {
        api_version: format!("{}/{VERSION}", cluster.api_group),
        secret_namespace: cluster.secret_namespace().into(),
        anchor: STAND_IN_ANCHOR.into(),
    }
}

async fn perform(action: &mut Action, Clients { user, account }: &Clients, proposal: &Proposal) -> Outcome {
    let wanted = proposal.rendered.deployment.spec.template.spec.service_account.as_ref();
    let is_templates = matches!(action.account(), Account::Service(each) if Some(&**each) == wanted);
    let requests = account.as_ref().filter(|_| is_templates).unwrap_or(user);
    match action {
        Action::Discover(type_, reply) => reply.set(requests.discover(type_).await?.map(Into::into)),
        Action::FetchSecret { id, keys, budget, reply, .. } => {
            // The proposal's own Secrets are not in the cluster yet.
            let names = (Some(&*id.namespace), Some(&*id.name));
            let mut own = proposal.rendered.secrets.iter();
            let secret = match own
                .find(|each| (each.metadata.namespace.as_deref(), each.metadata.name.as_deref()) == names)
            {
                Some(secret) => Some(SecretContent::unpack(secret.clone(), keys, *budget)),
                None => requests.fetch_secret(id, keys, *budget).await?,
            };
            reply.set(secret.map(Box::new))
        }
        Action::FindVolumes { scope, reply, .. } => reply.set(user.find_volumes(scope).await?.into()),
        Action::ReviewRights { needs, reply, .. } => reply.set(requests.review_rights(needs, user).await?),
        Action::Object(action) if !action.writes() => requests.act(action).await?,
        action => return Err(Failure::Rejected(format!("a plan cannot {}", action.verb()))),
    }
    Ok(())
}

/// Those of these groups that exist, and that the user may not see.
async fn hidden_groups(cluster: &Cluster, groups: &[String]) -> Result<Vec<String>> {
    let mut hidden = Vec::new();
    for group in groups {
        match cluster.find_deployment(group).await {
            Err(error) if has_code(&error, 403) => hidden.push(group.clone()),
            found => drop(found?),
        }
    }
    Ok(hidden)
}

/// All that the user sees.
pub(super) async fn all_records(cluster: &Cluster) -> Result<Snapshot> {
    let mut all = Snapshot::default();
    cluster
        .for_each(&cluster.collection::<ClusterObjectDeployment>(), |each| all.deployments.push(each))
        .await?;
    cluster.for_each(&cluster.collection::<ClusterObjectSet>(), |each| all.sets.push(each)).await?;
    Ok(all)
}
