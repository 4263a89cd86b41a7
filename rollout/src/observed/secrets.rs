//! The Secrets that a group refers to: their manifests, and their owners.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use objectset_openapi::{
    keys, limits,
    v1::{Chart, Phase},
};

use crate::{
    base::{Account, Failure, Outcome, Reason, Version},
    desired::{Keep, Lookup, Manifest, ReadTrouble, SecretId, packed},
    observed::{Attempt, BRIEF_FAILURES},
};

/// For all the referenced manifests of a group, unzipped.
const GROUP_BYTES: usize = 128 << 20;

/// A Secret as it was read, with the manifests of the keys that were asked for.
#[derive(Debug)]
pub struct SecretContent {
    pub(crate) version: Version,
    immutable: bool,
    packed: bool,
    pub(crate) keep: Keep,
    owners: Vec<OwnerReference>,
    /// For each key that was asked for; `None` if the Secret lacks it.
    manifests: BTreeMap<String, Option<Result<Manifest, String>>>,
}

impl SecretContent {
    /// Unpacks `keys`, to at most `budget` bytes in all. That can take a while.
    pub fn unpack(secret: Secret, keys: &[String], mut budget: usize) -> Self {
        let (metadata, data) = (secret.metadata, secret.data.unwrap_or_default());
        let manifest = |key: &String| (key.clone(), data.get(key).map(|bytes| decode(&bytes.0, &mut budget)));
        Self {
            keep: Keep::of(|key| keys::annotation(&metadata, key)),
            manifests: keys.iter().map(manifest).collect(),
            version: Version {
                uid: metadata.uid.unwrap_or_default(),
                resource_version: metadata.resource_version.unwrap_or_default(),
            },
            immutable: secret.immutable == Some(true),
            packed: secret.type_.as_deref() == Some(keys::OBJECT_DATA),
            owners: metadata.owner_references.unwrap_or_default(),
        }
    }

    fn size(&self) -> usize {
        self.manifests.values().flatten().flatten().map(Manifest::size).sum()
    }

    fn is_over_budget(&self) -> bool {
        let mut manifests = self.manifests.values().flatten();
        manifests.any(|found| found.as_ref().is_err_and(|fault| *fault == over_budget()))
    }
}

fn over_budget() -> String {
    format!("the group refers to over {} MiB", GROUP_BYTES >> 20)
}

fn decode(bytes: &[u8], budget: &mut usize) -> Result<Manifest, String> {
    let limit = limits::PACKED_BYTES.min(*budget);
    let plain = packed::unzip(bytes, limit)?;
    *budget = budget.saturating_sub(plain.len());
    if plain.len() > limit && limit < limits::PACKED_BYTES {
        return Err(over_budget());
    }
    Manifest::parse(packed::parse(&plain)?).map(Manifest::referenced)
}

/// Who needs which keys of a Secret.
#[derive(Default)]
pub struct Demand {
    /// Those that hold manifests.
    pub keys: BTreeSet<String>,
    /// Some record refers to it now.
    is_current: bool,
    owners: Vec<OwnerReference>,
    /// The accounts of those who refer to it, or who last did, newest first.
    accounts: Vec<Account>,
}

impl Demand {
    /// The account for the next try. They take turns, so that one that lacks the right holds up no other.
    pub fn account(&self, attempt: &Attempt) -> Account {
        let turn = (attempt.failures as usize).checked_rem(self.accounts.len());
        turn.map(|turn| self.accounts[turn].clone()).unwrap_or_default()
    }
}

/// What a group needs of each Secret.
#[derive(Default)]
pub struct Demands(BTreeMap<SecretId, Demand>);

impl Demands {
    /// Adds the references of a record, which is newer than any before. `owner` is to own their Secrets.
    pub fn add(
        &mut self,
        phases: &[Phase],
        chart: Option<&Chart>,
        default_namespace: &str,
        owner: Option<&OwnerReference>,
        account: &Account,
    ) {
        let entries = phases.iter().flat_map(|phase| &phase.objects);
        let manifests = entries.filter_map(|each| Some((each.reference.as_ref()?, true)));
        for (reference, is_manifest) in manifests.chain(chart.map(|chart| (&chart.values_ref, false))) {
            let id = SecretId::of(reference, default_namespace);
            if !id.has_valid_namespace() {
                continue;
            }
            let demand = self.0.entry(id).or_default();
            demand.is_current = true;
            demand.keys.extend(is_manifest.then(|| reference.key.clone()));
            if !demand.accounts.contains(account) {
                demand.accounts.insert(0, account.clone());
            }
            if owner.is_some() && demand.owners.last() != owner {
                demand.owners.extend(owner.cloned());
            }
        }
    }
}

/// What is known of one Secret.
#[derive(Default)]
pub struct KnownSecret {
    pub demand: Demand,
    /// `Some(None)` if the Secret is missing.
    content: Option<Option<SecretContent>>,
    /// The newest change that the watch has told of, and the newest that `content` includes.
    noticed: u64,
    fetched: u64,
    /// What `noticed` was when the running fetch began.
    fetching: u64,
    /// The content may be out of date, whatever the watch said.
    is_stale: bool,
    pub fetch: Attempt,
    pub own: Attempt,
}

impl KnownSecret {
    /// Notes that a read has been sent.
    pub fn begin_fetch(&mut self) {
        (self.fetching, self.is_stale) = (self.noticed, false);
    }

    fn secret(&self) -> Option<&SecretContent> {
        self.content.as_ref()?.as_ref()
    }

    /// Whether only ServiceAccounts refer to it, and reading it is refused.
    fn is_forbidden(&self) -> bool {
        matches!(self.fetch.fault, Some(Failure::Rejected(_)))
            && !self.demand.accounts.contains(&Account::Server)
    }

    fn needs_fetch(&self) -> bool {
        let lacks_key =
            |secret: &SecretContent| self.demand.keys.iter().any(|key| !secret.manifests.contains_key(key));
        self.content.is_none()
            || self.is_stale
            || self.noticed > self.fetched
            || self.secret().is_some_and(lacks_key)
    }

    /// The owners that the Secret should have, if it has others. A revision stays one until it is deleted.
    fn owners_due(&self, deployment: Option<&str>) -> Option<Vec<OwnerReference>> {
        let secret = self.secret().filter(|secret| secret.packed)?;
        let among =
            |owners: &[OwnerReference], one: &OwnerReference| owners.iter().any(|each| each.uid == one.uid);
        let stays = |owner: &&OwnerReference| {
            Some(owner.uid.as_str()) != deployment || among(&self.demand.owners, owner)
        };
        let new = self.demand.owners.iter().filter(|owner| !among(&secret.owners, owner));
        let owners: Vec<_> = secret.owners.iter().filter(stays).chain(new).cloned().collect();
        (owners != secret.owners).then_some(owners)
    }
}

/// What a group knows of the Secrets that it refers to.
#[derive(Default)]
pub struct Secrets(BTreeMap<SecretId, KnownSecret>);

impl Secrets {
    /// The Secrets that are needed.
    pub fn ids(&self) -> impl Iterator<Item = &SecretId> {
        self.0.keys()
    }

    /// Replaces what is needed. `deployment` is the uid of the live deployment, which must let go of
    /// Secrets that it no longer needs.
    pub fn demand(&mut self, demands: Demands, deployment: Option<&str>) {
        for KnownSecret { demand, .. } in self.0.values_mut() {
            (demand.keys, demand.is_current, demand.owners) = Default::default();
        }
        for (id, demand) in demands.0 {
            self.0.entry(id).or_default().demand = demand;
        }
        let before = self.0.len();
        self.0.retain(|_, entry| entry.demand.is_current || entry.owners_due(deployment).is_some());
        if self.0.len() < before {
            self.0.values_mut().for_each(|entry| {
                entry.is_stale |= entry.secret().is_some_and(SecretContent::is_over_budget)
            });
        }
    }

    /// Whether every packed Secret is known to have the owners that it should.
    pub fn are_owned(&self, deployment: Option<&str>) -> bool {
        self.0.values().all(|entry| !entry.needs_fetch() && entry.owners_due(deployment).is_none())
    }

    /// How reading the Secret has gone.
    pub fn read_trouble(&self, id: &SecretId) -> ReadTrouble {
        self.0.get(id).map_or_else(ReadTrouble::default, |entry| ReadTrouble {
            is_brief: (1..BRIEF_FAILURES).contains(&entry.fetch.failures) && !entry.is_forbidden(),
            is_unreadable: entry.content.is_none() && entry.fetch.failures > 0,
        })
    }

    /// The Secrets to read, each with the bytes that it may unpack to. Those that have failed least come first.
    /// There are none while a read is running, which keeps the budget exact.
    pub fn unread(&self) -> Vec<(SecretId, usize)> {
        if self.0.values().any(|entry| entry.fetch.running) || !self.0.values().any(KnownSecret::needs_fetch)
        {
            return Vec::new();
        }
        let size = |entry: &KnownSecret| entry.secret().map_or(0, SecretContent::size);
        let held: usize = self.0.values().map(size).sum();
        let mut due =
            Vec::from_iter(self.0.iter().filter(|(_, entry)| entry.needs_fetch() && !entry.own.running));
        due.sort_by_key(|(_, entry)| entry.fetch.failures);
        due.into_iter()
            .map(|(id, entry)| (id.clone(), GROUP_BYTES.saturating_sub(held - size(entry))))
            .collect()
    }

    /// The packed Secrets whose owners must change, each with all that it should have.
    pub fn misowned(
        &self,
        deployment: Option<&str>,
    ) -> impl Iterator<Item = (&SecretId, &SecretContent, Vec<OwnerReference>)> {
        let known = self.0.iter().filter(|(_, entry)| !entry.fetch.running && !entry.needs_fetch());
        known.filter_map(move |(id, entry)| Some((id, entry.secret()?, entry.owners_due(deployment)?)))
    }

    pub fn get_mut(&mut self, id: &SecretId) -> Option<&mut KnownSecret> {
        self.0.get_mut(id)
    }

    /// The Secrets that the group's accounts may not read, and so have no claim on.
    pub fn forbidden(&self) -> impl Iterator<Item = &SecretId> {
        self.0.iter().filter(|(_, entry)| entry.is_forbidden()).map(|(id, _)| id)
    }

    /// Whether the Secret is known to be a packed one.
    pub fn is_packed(&self, id: &SecretId) -> bool {
        self.0.get(id).and_then(KnownSecret::secret).is_some_and(|secret| secret.packed)
    }

    /// The manifest in a key of a Secret.
    pub fn lookup(&self, id: &SecretId, key: &str) -> Lookup<'_> {
        if !id.has_valid_namespace() {
            let fault = format!("{:?} is not a valid name for a namespace", id.namespace);
            return Lookup::Fault(Reason::InvalidSpecification, fault);
        }
        let Some(entry) = self.0.get(id) else { return Lookup::Loading };
        let unmet = |what: &str| Lookup::Fault(Reason::PreconditionsNotMet, format!("{id} {what}"));
        let found = entry.secret().and_then(|secret| Some((secret.immutable, secret.manifests.get(key)?)));
        match (found, &entry.content, entry.fetch.message()) {
            (Some((false, _)), ..) => unmet("is mutable: set immutable: true on it"),
            (Some((_, None)), ..) => unmet(&format!("has no key {key:?}")),
            (Some((_, Some(Ok(manifest)))), ..) => Lookup::Found(manifest),
            (Some((_, Some(Err(fault)))), ..) => Lookup::Fault(
                Reason::InvalidSpecification,
                format!("key {key:?} of {id} holds no manifest: {fault}"),
            ),
            (None, _, Some(failure)) if entry.is_forbidden() => unmet(&format!("cannot be read: {failure}")),
            (None, Some(None), _) => unmet("does not exist: create it"),
            (None, _, Some(failure)) => {
                Lookup::Fault(Reason::RetryableError, format!("cannot read {id}: {failure}"))
            }
            (None, _, None) => Lookup::Loading,
        }
    }

    /// Notes that a Secret has changed. `order` is `None` after a gap in the watch.
    pub fn notice(&mut self, id: &SecretId, order: Option<u64>) {
        if let Some(entry) = self.0.get_mut(id) {
            entry.noticed = entry.noticed.max(order.unwrap_or(0));
            entry.is_stale |= order.is_none();
        }
    }

    /// Takes the outcome of a read.
    pub fn fetched(&mut self, id: &SecretId, outcome: Outcome<Option<Box<SecretContent>>>, now: Timestamp) {
        let Some(entry) = self.0.get_mut(id) else { return };
        let secret = match outcome {
            Ok(secret) => secret.map(|secret| *secret),
            Err(failure) => {
                entry.is_stale = true;
                return entry.fetch.fail(failure, now);
            }
        };
        entry.fetched = entry.fetching.max(secret.as_ref().map_or(0, |secret| secret.version.order()));
        (entry.content, entry.fetch) = (Some(secret), Attempt::default());
    }

    /// Takes the outcome of a change of owners.
    pub fn owned(
        &mut self,
        id: &SecretId,
        owners: Vec<OwnerReference>,
        outcome: Outcome<Option<Version>>,
        now: Timestamp,
    ) {
        let Some(entry) = self.0.get_mut(id) else { return };
        match (outcome, &mut entry.content) {
            (Ok(Some(version)), Some(Some(secret))) => {
                (entry.fetched, entry.own) = (version.order(), Attempt::default());
                (secret.version, secret.owners) = (version, owners);
            }
            (Ok(_), _) => (entry.is_stale, entry.own) = (true, Attempt::default()),
            (Err(failure), _) => {
                entry.is_stale |= failure == Failure::Conflict;
                entry.own.fail(failure, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use k8s_openapi::ByteString;

    use super::*;

    const MANIFEST: &str = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}"#;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn zipping_and_spelling_do_not_change_the_digest() {
        let digest = |bytes: &[u8]| decode(bytes, &mut { GROUP_BYTES }).unwrap().digest.as_ref().to_vec();
        assert_eq!(digest(&gzip(MANIFEST.as_bytes())), digest(MANIFEST.as_bytes()));
        assert_eq!(digest(format!("\u{feff} {MANIFEST}\r\n").as_bytes()), digest(MANIFEST.as_bytes()));
    }

    #[test]
    fn a_secret_that_was_over_the_budget_is_read_again_when_another_is_let_go() {
        let id = |name: &str| SecretId { namespace: "n".into(), name: name.into() };
        let demands = |names: &[&str]| {
            let demand = || Demand { keys: ["key".into()].into(), is_current: true, ..Default::default() };
            Demands(names.iter().map(|name| (id(name), demand())).collect())
        };
        let mut secrets = Secrets::default();
        secrets.demand(demands(&["old", "new"]), None);
        for (name, budget) in [("old", GROUP_BYTES), ("new", 0)] {
            let secret = Secret {
                data: Some([("key".into(), ByteString(MANIFEST.into()))].into()),
                ..Default::default()
            };
            let content = SecretContent::unpack(secret, &["key".into()], budget);
            secrets.fetched(&id(name), Ok(Some(content.into())), Timestamp::UNIX_EPOCH);
        }
        assert!(!secrets.0[&id("new")].needs_fetch());
        secrets.demand(demands(&["new"]), None);
        assert!(secrets.0[&id("new")].needs_fetch());
    }

    #[test]
    fn bombs_and_garbage_are_refused() {
        let fault = |bytes: &[u8], mut budget| decode(bytes, &mut budget).unwrap_err();
        assert_eq!(
            fault(&gzip(&vec![b' '; limits::PACKED_BYTES + 1]), GROUP_BYTES),
            "it is over 10 MiB unzipped"
        );
        let padded =
            |field: &str, values| MANIFEST.replace(field, &format!(r#""x":{:?},{field}"#, vec![0; values]));
        assert_eq!(
            fault(padded(r#""kind""#, 500_000).as_bytes(), GROUP_BYTES),
            "it has more than 500000 values"
        );
        assert_eq!(
            fault(padded(r#""name""#, 60_000).as_bytes(), GROUP_BYTES),
            "metadata has more than 50000 values"
        );
        assert_eq!(fault(MANIFEST.as_bytes(), 10), "the group refers to over 128 MiB");
        assert_eq!(fault(&gzip(MANIFEST.as_bytes())[..20], GROUP_BYTES), "the gzip data is damaged");
        assert_eq!(fault(b"kind: marker", GROUP_BYTES), "it is not JSON: expected value at line 1 column 1");
    }
}
