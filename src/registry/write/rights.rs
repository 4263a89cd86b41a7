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
use objectset_openapi::{VERSION, v1::KINDS};
use objectset_storage::{Account, Object, Write, account_of, field::quote, group_of, json::Json};

use super::{ApiError, Intent, Writer, owners::owners};
use crate::registry::visibility::impersonation;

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

pub(super) fn attributes(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    let [verb, group, resource] = [verb, group, resource].map(|text| Some(text.into()));
    ResourceAttributes { verb, group, resource, ..Default::default() }
}

/// Whether a write is of the garbage collector's sort: it deletes, or lets go of owners and finalizers.
pub(super) fn is_housekeeping(new: &Json, old: &Json) -> bool {
    let is_known = |owner: &Json| owners(old).iter().any(|each| each["uid"] == owner["uid"]);
    let is_deleted = !new["metadata"]["deletionTimestamp"].is_null();
    new["spec"] == old["spec"]
        && new["status"] == old["status"]
        && new["metadata"]["labels"] == old["metadata"]["labels"]
        && (is_deleted || new["metadata"]["annotations"] == old["metadata"]["annotations"])
        && owners(new).iter().all(is_known)
}

impl<'a> Writer<'a, '_> {
    /// The reviews to consult. `None` for the controllers and for superusers.
    fn reviews(&self) -> Option<&'a dyn AccessReview> {
        self.registry.reviews.as_deref().filter(|reviews| !reviews.is_superuser(self.request.user))
    }

    /// Plans a write, if its author has the rights for it. For one who lacks those to the group nothing is planned, since any
    /// fault, warning or delay could tell of a record that they may not see.
    pub(super) async fn authorized_plan(
        &mut self,
        intent: &Intent<'_, '_>,
        current: Option<&Arc<Object>>,
    ) -> Result<Write, ApiError> {
        let Some(reviews) = self.reviews() else { return self.plan(intent, current).await };
        let (kind, stored) = (self.subject.kind, current.map_or(&Json::Null, |object| object.json()));
        let group = self.group_of(stored).to_owned();
        let records = self.checked(self.registry.store.group(&group).await)?;
        // The group may have changed since the record was read.
        let accounts = records.accounts.iter().cloned().chain(current.map(|_| account_of(kind, stored)));
        let to_group = self.require_accounts(reviews, &group, &Vec::from_iter(accounts)).await;
        if let Err(refusal) = &to_group
            && !self.is_collector(reviews).await?
        {
            return Err(refusal.clone());
        }
        let mut write = self.plan(intent, current).await?;
        // The name of a new set may have pointed to another group than its own.
        if self.group_of(write.object()) != group {
            let own = self.group_of(write.object());
            let records = self.checked(self.registry.store.group(own).await)?;
            self.require_accounts(reviews, own, &records.accounts).await?;
            write = write.provided_no_more_than(&records);
        }
        let checks = async {
            to_group?;
            self.require_account(reviews, &account_of(kind, write.object()), "it").await?;
            for group in self.groups_of_new_owners(write.object(), stored).await? {
                let records = self.checked(self.registry.store.group(&group).await)?;
                self.require_accounts(reviews, &group, &records.accounts).await?;
            }
            Ok(())
        };
        if let Err(refusal) = checks.await
            && !(is_housekeeping(write.object(), stored) && self.is_collector(reviews).await?)
        {
            return Err(refusal);
        }
        self.require_approver(reviews, write.object(), stored, matches!(intent, Intent::Delete(_))).await?;
        // Two teams that find a group empty must not both get into it.
        Ok(if current.is_none() { write.provided_no_more_than(&records) } else { write })
    }

    /// Fails unless the author may delete the record, which is `stored`.
    pub(super) async fn authorize_deletion(&self, stored: &Json) -> Result<(), ApiError> {
        let Some(reviews) = self.reviews() else { return Ok(()) };
        let records = self.checked(self.registry.store.group(self.group_of(stored)).await)?;
        match self.require_accounts(reviews, self.group_of(stored), &records.accounts).await {
            Err(_) if self.is_collector(reviews).await? => {}
            outcome => outcome?,
        }
        self.require_approver(reviews, stored, stored, true).await
    }

    /// The group of this version of the record. If that is `Null`, the one that the name points to.
    pub(super) fn group_of<'r>(&'r self, record: &'r Json) -> &'r str {
        record["spec"]["group"].as_str().unwrap_or(group_of(self.subject.kind.kind, self.subject.name))
    }

    /// Whether the author may change everything in the cluster, as the garbage collector does. Its name
    /// differs from one cluster to the next.
    pub(super) async fn is_collector(&self, reviews: &dyn AccessReview) -> Result<bool, ApiError> {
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
        let named = by_name.filter(|(kind, _)| KINDS.iter().any(|each| each.kind == *kind));
        let named = named.flat_map(|(kind, name)| [group_of(kind, name), name]);
        Ok(named.chain(by_uid.iter().map(|record| record.group())).map(String::from).collect())
    }

    async fn require_accounts(
        &self,
        reviews: &dyn AccessReview,
        group: &str,
        accounts: &[Account],
    ) -> Result<(), ApiError> {
        for account in BTreeSet::from_iter(accounts).into_iter().rev() {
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
                let remedy = "Name one (kubectl cod apply --service-account), or have an administrator grant you that verb";
                let lack =
                    format!("escalate {plural}: {holder} {why}. {remedy} on {plural}.{}", self.subject.group);
                (ResourceAttributes { name, version: Some(VERSION.into()), ..escalate }, lack)
            }
            Some(account) => {
                let lack = format!("impersonate the ServiceAccount {account}, which {holder} acts as");
                (impersonation(account), lack)
            }
        };
        if reviews.allows(self.request.user, attributes).await? {
            return Ok(());
        }
        let user = quote(self.user_name());
        Err(self.subject.forbidden(format_args!("User {user} cannot {lack}")))
    }
}
