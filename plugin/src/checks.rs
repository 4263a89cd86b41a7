//! The checks that come before any write. What is safe is for the rollout crate to say.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::ValueEnum;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ServiceAccountReference},
};
use objectset_rollout::{
    Identity, Live, ObjectId, ObjectType,
    preview::{self, SchemaChange},
};
use serde_json::Value;

use crate::{
    args::{Consent, Risk},
    bundle::{CRD, Manifest},
    cluster::{Cluster, has_code, segment},
    holders::{Holder, holders},
    output,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// Stored objects that a finding names, and the harms that it tells of each.
const NAMED: usize = 5;

/// The identities of some objects.
pub(super) fn identities(objects: &[Manifest]) -> BTreeSet<ObjectId> {
    objects.iter().map(Manifest::identity).collect()
}

/// The warning for a bundle that is older than the installed one.
pub(super) fn downgrade(current: &ClusterObjectDeployment, next: &ClusterObjectDeployment) -> Option<String> {
    let [from, to] = [current, next]
        .map(|each| semver::Version::parse(keys::annotation(&each.metadata, keys::BUNDLE_VERSION)?).ok());
    let (from, to) = from.zip(to).filter(|(from, to)| to.cmp_precedence(from).is_lt())?;
    Some(format!("the bundle's version goes down, from {from} to {to}"))
}

/// One way in which a change is not safe.
struct Finding {
    risk: Risk,
    message: String,
    /// The UID of the holder whose data the user gives up by going on.
    holder: Option<String>,
}

/// What the checks say of a change.
pub(super) enum Verdict {
    /// The user gives up the data in the holders with these UIDs.
    Allowed(Vec<String>),
    /// It needs a consent that the user has not given, as this message explains.
    Refused(String),
}

/// The checks of one deployment's change from `current` to `next`.
pub(super) struct Checks<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
    pub current: &'a [Manifest],
    pub next: &'a [Manifest],
    /// The ServiceAccount before the change, and after it.
    pub accounts: [Option<&'a ServiceAccountReference>; 2],
    pub consent: &'a Consent,
    pub is_undo: bool,
}

impl Checks<'_> {
    /// Finds the ways in which the change is not safe, and warns of those that the user allows.
    pub(super) async fn run(&self) -> Result<Verdict> {
        let (current, next) = (identities(self.current), identities(self.next));
        let moved = preview::moved_objects(&current, &next);
        let mut findings =
            Vec::from_iter(moved.map(|message| Finding { risk: Risk::Move, message, holder: None }));
        // The rollout itself rewrites or deletes these.
        let declared = &current | &next;
        for crd in self.next.iter().filter(|object| object.is(CRD)) {
            match self.definition_change(crd, &declared).await {
                Err(error) if self.may_skip(&error) => {
                    output::warn(&format!("skipped the check of {}: {error}", crd.identity()))
                }
                found => findings.extend(found?),
            }
        }
        findings.extend(self.deletions(&next, &declared).await?);
        if let [Some(account), None] = self.accounts {
            let message = format!(
                "{} would act with the server's rights, and no longer as {account}; add --service-account {account} \
                 to keep that",
                self.name
            );
            findings.push(Finding { risk: Risk::ServiceAccount, message, holder: None });
        }

        let risks = BTreeSet::from_iter(findings.iter().map(|finding| finding.risk));
        let names: Vec<_> =
            risks.iter().filter_map(|risk| Some(risk.to_possible_value()?.get_name().to_owned())).collect();
        let refused: Vec<_> = findings.iter().filter(|finding| !self.consent.allows(finding.risk)).collect();
        if !refused.is_empty() {
            let list: String = refused.iter().map(|finding| format!("\n  - {}", finding.message)).collect();
            let loses_data = refused.iter().any(|finding| finding.risk != Risk::ServiceAccount);
            let danger = if loses_data { "can lose data" } else { "is not safe" };
            return Ok(Verdict::Refused(format!(
                "this change {danger}:{list}\nNothing was written. To go on regardless, add --allow={}, or --force to \
                 allow everything.",
                names.join(",")
            )));
        }
        findings.iter().for_each(|finding| output::warn(&finding.message));
        Ok(Verdict::Allowed(findings.into_iter().filter_map(|finding| finding.holder).collect()))
    }

    /// Whether a check has failed only for rights that a team is not expected to have.
    fn may_skip(&self, error: &anyhow::Error) -> bool {
        self.accounts[1].is_some() && has_code(error, 403)
    }

    /// What a definition's new manifest would do to the objects that are stored under it.
    async fn definition_change(&self, crd: &Manifest, declared: &BTreeSet<ObjectId>) -> Result<Vec<Finding>> {
        let Some(live) = self.definition(crd.name()).await? else { return Ok(Vec::new()) };
        let (mut messages, mut harmed) = (Vec::new(), BTreeSet::new());
        if live["spec"]["scope"] != crd.value["spec"]["scope"] {
            messages.push(
                "the scope changes, which Kubernetes allows only by deleting it with its objects".into(),
            );
        }
        for change in SchemaChange::all(&live, &crd.value) {
            let judge = |id: ObjectId, object: Value| {
                let mut harms = change.harm(&object);
                if !harms.is_empty() && harmed.insert(id.clone()) && harmed.len() <= NAMED {
                    harms.truncate(NAMED);
                    messages.push(format!("in the stored {id}, {}", harms.join(", ")));
                }
            };
            match self.stored_objects(&live, change.version, declared, judge).await {
                Err(error) if self.may_skip(&error) => return Err(error),
                Err(error) => {
                    messages.push(format!("cannot check its objects in {}: {error:#}", change.version))
                }
                Ok(()) => {}
            }
        }
        messages.extend((harmed.len() > NAMED).then(|| format!("so too in {} more", harmed.len() - NAMED)));
        let mut holder = live["metadata"]["uid"].as_str().map(String::from);
        let finding = |message| Finding {
            risk: Risk::CrdChange,
            message: format!("{}: {message}", crd.identity()),
            holder: holder.take(),
        };
        Ok(messages.into_iter().map(finding).collect())
    }

    /// The installed holders that `next` no longer has.
    async fn deletions(
        &self,
        next: &BTreeSet<ObjectId>,
        declared: &BTreeSet<ObjectId>,
    ) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for Holder { kind, live } in holders(self.cluster, self.name, self.current).await? {
            if let Some(message) = kind.loss(&live, next)
                && (declared.contains(&live.id) || self.may_be_of_a_revision(&live.id).await?)
                && !self.needs_no_consent(&live, declared).await?
            {
                findings.push(Finding { risk: Risk::Deletion, message, holder: Some(live.version.uid) });
            }
        }
        Ok(findings)
    }

    /// Whether a revision declares the object, or cannot be read. Anybody can give an object of their own the
    /// group's label and owner.
    async fn may_be_of_a_revision(&self, id: &ObjectId) -> Result<bool> {
        for set in self.cluster.revisions(self.name, false).await? {
            let objects = self.cluster.objects(set.phases()).await.ok();
            if objects.is_none_or(|objects| identities(&objects).contains(id)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether it is a definition that can be left to the controller, which deletes it only if it is not in
    /// use. An undo must not be held up, so it leaves them all.
    async fn needs_no_consent(&self, holder: &Live, declared: &BTreeSet<ObjectId>) -> Result<bool> {
        if !holder.id.is_definition() || (self.is_undo && !self.consent.allows(Risk::Deletion)) {
            return Ok(holder.id.is_definition());
        }
        let Some(live) = self.definition(&holder.id.name).await? else { return Ok(true) };
        let served =
            live["spec"]["versions"].as_array().into_iter().flatten().filter(|each| each["served"] == true);
        let version =
            served.max_by_key(|each| each["storage"] == true).and_then(|each| each["name"].as_str());
        let mut is_empty = true;
        let listed =
            self.stored_objects(&live, version.unwrap_or_default(), declared, |_, _| is_empty = false).await;
        Ok(listed.is_ok() && is_empty)
    }

    async fn definition(&self, name: &str) -> Result<Option<Value>> {
        self.cluster.get(&format!("{CRDS}/{}", segment(name))).await
    }

    /// Visits a definition's objects in one version, apart from those that are `declared`.
    async fn stored_objects(
        &self,
        definition: &Value,
        version: &str,
        declared: &BTreeSet<ObjectId>,
        mut visit: impl FnMut(ObjectId, Value),
    ) -> Result<()> {
        let text = |value: &Value, pointer| {
            value.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
        };
        let [group, kind, plural] =
            ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(|at| text(definition, at));
        let type_ = ObjectType::new(&format!("{group}/{version}"), &kind);
        let path = format!("/apis/{}/{}/{}", segment(&group), segment(version), segment(&plural));
        let visit_undeclared = |object: Value| {
            let id =
                Identity::new(&type_, text(&object, "/metadata/namespace"), text(&object, "/metadata/name"));
            if !declared.contains(&id) {
                visit(id, object);
            }
        };
        self.cluster.for_each(&path, visit_undeclared).await
    }
}
