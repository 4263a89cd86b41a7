//! The checks that keep an author from acting with rights that they lack.
//!
//! A record acts as its ServiceAccount, and the records of a group act on each other. So a write takes the
//! right to use every account of the record, of its group, and of the groups of its new owners.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use objectset_openapi::{
    VERSION,
    v1::{ClusterObjectDeployment, KINDS, Kind, KindInfo, ServiceAccountReference},
};
use objectset_storage::{Head, Object, Write, field::quote, group_of, json::Json};

use super::{ApiError, Writer, owners::owners};

/// Tells whether a user may do something in the cluster.
pub trait AccessReview: Send + Sync {
    /// Whether the user needs no review at all.
    fn is_superuser(&self, user: &UserInfo) -> bool;

    /// Whether the user may do this.
    fn allows<'a>(
        &'a self,
        user: &'a UserInfo,
        attributes: ResourceAttributes,
    ) -> BoxFuture<'a, Result<bool, ApiError>>;
}

/// Whose rights a record uses. `None` stands for the server's.
type Account = Option<ServiceAccountReference>;

fn account_of(kind: &KindInfo, record: &Json) -> Account {
    let spec = &record["spec"];
    let spec = if kind == ClusterObjectDeployment::INFO { &spec["template"]["spec"] } else { spec };
    let [namespace, name] = ["namespace", "name"].map(|field| spec["serviceAccount"][field].as_str());
    Some(ServiceAccountReference { namespace: namespace?.into(), name: name?.into() })
}

fn attributes(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    let [verb, group, resource] = [verb, group, resource].map(|text| Some(text.into()));
    ResourceAttributes { verb, group, resource, ..Default::default() }
}

/// Whether a write is of the garbage collector's sort: it deletes, or lets go of owners and finalizers.
fn is_housekeeping(write: &Write, stored: &Json) -> bool {
    let (new, old) = (write.object(), stored);
    let is_known = |owner: &Json| owners(old).iter().any(|each| each["uid"] == owner["uid"]);
    let is_deleted = !new["metadata"]["deletionTimestamp"].is_null();
    new["spec"] == old["spec"]
        && new["status"] == old["status"]
        && new["metadata"]["labels"] == old["metadata"]["labels"]
        && (is_deleted || new["metadata"]["annotations"] == old["metadata"]["annotations"])
        && owners(new).iter().all(is_known)
}

impl Writer<'_, '_> {
    /// The reviews to consult. `None` for the controllers and for superusers.
    fn reviews(&self) -> Option<&dyn AccessReview> {
        self.registry.reviews.as_deref().filter(|reviews| !reviews.is_superuser(self.request.user))
    }

    /// Passes a planned write on if its author has the rights for it. A lack of them outranks any other fault.
    pub(super) async fn authorize(
        &self,
        plan: Result<Write, ApiError>,
        current: Option<&Object>,
    ) -> Result<Write, ApiError> {
        let Some(reviews) = self.reviews() else { return plan };
        let stored = current.map_or(&Json::Null, Object::json);
        let records = self.checked(self.registry.store.group(self.own_group()).await)?;
        let new = plan.as_ref().ok().map(Write::object);
        let checks = async {
            self.require_accounts(reviews, self.own_group(), &records.objects).await?;
            let Some(new) = new else { return Ok(()) };
            self.require_account(reviews, &account_of(self.subject.kind, new), "it").await?;
            for group in self.groups_of_new_owners(new, stored).await? {
                let records = self.checked(self.registry.store.group(&group).await)?;
                self.require_accounts(reviews, &group, &records.objects).await?;
            }
            Ok(())
        };
        if let Err(refusal) = checks.await {
            let may_pass = plan.as_ref().ok().is_none_or(|write| is_housekeeping(write, stored));
            if !may_pass || !self.is_collector(reviews).await? {
                return Err(refusal);
            }
        }
        // Two teams that find a group empty must not both get into it.
        plan.map(|write| if current.is_none() { write.provided_no_more_than(&records) } else { write })
    }

    /// Fails unless the author may delete the record.
    pub(super) async fn authorize_deletion(&self) -> Result<(), ApiError> {
        let Some(reviews) = self.reviews() else { return Ok(()) };
        let records = self.checked(self.registry.store.group(self.own_group()).await)?;
        match self.require_accounts(reviews, self.own_group(), &records.objects).await {
            Err(_) if self.is_collector(reviews).await? => Ok(()),
            outcome => outcome,
        }
    }

    fn own_group(&self) -> &str {
        group_of(self.subject.kind.kind, self.subject.name)
    }

    /// Whether the author may change everything in the cluster, as the garbage collector does. Its name
    /// differs from one cluster to the next.
    async fn is_collector(&self, reviews: &dyn AccessReview) -> Result<bool, ApiError> {
        reviews.allows(self.request.user, attributes("patch", "*", "*")).await
    }

    /// The groups that new owner references lead to. The garbage collector goes by both name and UID.
    async fn groups_of_new_owners(&self, new: &Json, stored: &Json) -> Result<BTreeSet<String>, ApiError> {
        let known: HashSet<_> = owners(stored).iter().map(Json::to_vec).collect();
        let added: Vec<_> = owners(new).iter().filter(|owner| !known.contains(&owner.to_vec())).collect();
        if added.is_empty() {
            return Ok(BTreeSet::new());
        }
        let uids: HashSet<_> = added.iter().map(|owner| owner["uid"].text()).collect();
        let by_uid = self.checked(self.registry.store.with_uids(|uid| uids.contains(uid)).await)?;
        let by_name = added.iter().map(|owner| (owner["kind"].text(), owner["name"].text()));
        let named = by_name
            .filter(|(kind, _)| KINDS.iter().any(|each| each.kind == *kind))
            .chain(by_uid.iter().map(|record| (record.kind().kind, record.name())));
        Ok(named.map(|(kind, name)| group_of(kind, name).into()).collect())
    }

    async fn require_accounts(
        &self,
        reviews: &dyn AccessReview,
        group: &str,
        records: &[Arc<Head>],
    ) -> Result<(), ApiError> {
        let accounts: BTreeSet<_> =
            records.iter().map(|record| account_of(record.kind(), record.summary())).collect();
        for account in accounts.iter().rev() {
            self.require_account(reviews, account, &format!("the group {}", quote(group))).await?;
        }
        Ok(())
    }

    /// `holder` is what has the account, for the message.
    async fn require_account(
        &self,
        reviews: &dyn AccessReview,
        account: &Account,
        holder: &str,
    ) -> Result<(), ApiError> {
        let (plural, name) = (self.subject.kind.plural, Some(self.subject.name.into()));
        let (attributes, lack) = match account {
            None if !self.registry.requires_service_account => return Ok(()),
            None => {
                let escalate = attributes("escalate", self.subject.group, plural);
                let why = "acts with the server's rights, for want of a serviceAccount";
                let lack = format!("escalate {plural}: {holder} {why}");
                (ResourceAttributes { name, version: Some(VERSION.into()), ..escalate }, lack)
            }
            Some(account) => {
                let (namespace, name) = (Some(account.namespace.clone()), Some(account.name.clone()));
                let impersonate = attributes("impersonate", "", "serviceaccounts");
                let lack = format!("impersonate the ServiceAccount {account}, which {holder} acts as");
                (ResourceAttributes { namespace, name, ..impersonate }, lack)
            }
        };
        if reviews.allows(self.request.user, attributes).await? {
            return Ok(());
        }
        let user = quote(self.request.user.username.as_deref().unwrap_or_default());
        Err(self.subject.forbidden(format_args!("User {user} cannot {lack}")))
    }
}
