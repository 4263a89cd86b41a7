//! The checks that come before any write. What is safe is for the rollout crate to say.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::ValueEnum;
use kube::core::Request;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ServiceAccountReference},
};
use objectset_rollout::{Identity, ObjectId, Resource, SchemaChange, checks};
use serde_json::Value;

use crate::{
    args::{Consent, Risk},
    bundle::{CRD, Manifest},
    census::Places,
    cluster::{Cluster, has_code, segment},
    declared::Declared,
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
pub(super) struct Finding {
    pub risk: Risk,
    pub message: String,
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
    /// The objects before the change, or why they are not known.
    pub current: Result<&'a Declared, &'a anyhow::Error>,
    pub next: &'a [Manifest],
    /// The ServiceAccount before the change, and after it.
    pub accounts: [Option<&'a ServiceAccountReference>; 2],
    pub consent: &'a Consent,
}

impl Checks<'_> {
    /// Finds the ways in which the change is not safe, and warns of those that the user allows. `findings` are those
    /// of other checks.
    pub(super) async fn run(&self, mut findings: Vec<Finding>) -> Result<Verdict> {
        let current =
            BTreeSet::from_iter(self.current.into_iter().flat_map(|objects| objects.keys().cloned()));
        let next = identities(self.next);
        let moved = match self.current {
            Ok(_) => checks::moved_objects(&current, &next),
            Err(error) => {
                Some(format!("cannot tell whether objects would move to another namespace: {error:#}"))
            }
        };
        findings.extend(moved.map(|message| Finding { risk: Risk::Move, message }));
        let mut given_up = self.deletions(&next).await;
        // The rollout itself rewrites or deletes these.
        let declared = &current | &next;
        let is_checked =
            |object: &&Manifest| object.is(CRD) && object.annotation(keys::ALLOW) != Some(keys::CRD_CHANGE);
        for crd in self.next.iter().filter(is_checked) {
            let check = async {
                let live: Option<Value> = self.cluster.get(&Request::new(CRDS), crd.name()).await?;
                let Some(live) = live else { return Ok(Vec::new()) };
                // The controller makes a check of its own, and may find more.
                let is_allowed =
                    self.consent.allows(Risk::CrdChange) && !SchemaChange::all(&live, &crd.value).is_empty();
                given_up.extend(live["metadata"]["uid"].as_str().filter(|_| is_allowed).map(String::from));
                self.definition_change(&live, crd, &declared).await
            };
            match check.await {
                Err(error) if self.may_skip(&error) => {
                    output::warn(&format!("skipped the check of {}: {error}", crd.identity()))
                }
                found => findings.extend(found?),
            }
        }
        if let [Some(account), None] = self.accounts {
            let message = format!(
                "{} would act with the server's rights, and no longer as {account}; add --service-account {account} \
                 to keep that",
                self.name
            );
            findings.push(Finding { risk: Risk::ServiceAccount, message });
        }

        let risks = BTreeSet::from_iter(findings.iter().map(|finding| finding.risk));
        let names: Vec<_> =
            risks.iter().filter_map(|risk| Some(risk.to_possible_value()?.get_name().to_owned())).collect();
        let refused: Vec<_> = findings.iter().filter(|finding| !self.consent.allows(finding.risk)).collect();
        if !refused.is_empty() {
            let list: String = refused.iter().map(|finding| format!("\n  - {}", finding.message)).collect();
            let loses_data =
                refused.iter().any(|finding| ![Risk::ServiceAccount, Risk::Source].contains(&finding.risk));
            let danger = if loses_data { "can lose data" } else { "is not safe" };
            return Ok(Verdict::Refused(format!(
                "this change {danger}:{list}\nNothing was written. To go on regardless, add --allow={}.",
                names.join(",")
            )));
        }
        findings.iter().for_each(|finding| output::warn(&finding.message));
        Ok(Verdict::Allowed(given_up))
    }

    /// Whether a check has failed only for rights that a team is not expected to have.
    fn may_skip(&self, error: &anyhow::Error) -> bool {
        self.accounts[1].is_some() && has_code(error, 403)
    }

    /// What a definition's new manifest would do to the objects that are stored under it.
    async fn definition_change(
        &self,
        live: &Value,
        crd: &Manifest,
        declared: &BTreeSet<ObjectId>,
    ) -> Result<Vec<Finding>> {
        let (mut messages, mut harmed) = (Vec::new(), BTreeSet::new());
        if live["spec"]["scope"] != crd.value["spec"]["scope"] {
            messages.push("the scope changes, which Kubernetes does not allow".into());
        }
        for change in SchemaChange::all(live, &crd.value) {
            let judge = |id: ObjectId, object: Value| {
                let mut harms = change.harm(&object);
                if !harms.is_empty() && harmed.insert(id.clone()) && harmed.len() <= NAMED {
                    harms.truncate(NAMED);
                    messages.push(format!("in the stored {id}, {}", harms.join(", ")));
                }
            };
            match self.stored_objects(live, change.version, declared, judge).await {
                Err(error) if self.may_skip(&error) => return Err(error),
                Err(error) => {
                    messages.push(format!("cannot check its objects in {}: {error:#}", change.version))
                }
                Ok(()) => {}
            }
        }
        messages.extend((harmed.len() > NAMED).then(|| format!("so too in {} more", harmed.len() - NAMED)));
        let finding =
            |message| Finding { risk: Risk::CrdChange, message: format!("{}: {message}", crd.identity()) };
        Ok(messages.into_iter().map(finding).collect())
    }

    /// Warns of the holders that `next` drops, if the user gives them up, and returns their UIDs.
    async fn deletions(&self, next: &BTreeSet<ObjectId>) -> Vec<String> {
        let Some(current) = self.current.ok().filter(|_| self.consent.allows(Risk::Deletion)) else {
            return Vec::new();
        };
        let mut dropped = current.clone();
        dropped.retain(|id, _| id.is_holder() && !next.contains(id));
        let places = Places::of(self.cluster, self.name, &dropped).await;
        let mut given_up = Vec::new();
        for (live, _) in places.census().await.into_values().filter(|(live, _)| places.is_installed(live)) {
            if let Some(loss) = checks::loss(&live) {
                output::warn(&loss);
                given_up.push(live.version.uid);
            }
        }
        given_up
    }

    /// Visits a definition's objects in one version, apart from those that are `declared`.
    async fn stored_objects(
        &self,
        definition: &Value,
        version: &str,
        declared: &BTreeSet<ObjectId>,
        mut visit: impl FnMut(ObjectId, Value),
    ) -> Result<()> {
        let Resource { type_, plural, .. } = Resource::defined_by(definition, version);
        let group = definition["spec"]["group"].as_str().unwrap_or_default();
        let path = format!("/apis/{}/{}/{}", segment(group), segment(version), segment(&plural));
        let visit_undeclared = |object: Value| {
            let text = |key| object["metadata"][key].as_str().unwrap_or_default().to_owned();
            let id = Identity::new(&type_, text("namespace"), text("name"));
            if !declared.contains(&id) {
                visit(id, object);
            }
        };
        self.cluster.for_each(&Request::new(path), visit_undeclared).await
    }
}
