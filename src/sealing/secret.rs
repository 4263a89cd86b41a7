//! The Secret that holds the keys, and the notes on which of them are needed.

use std::{collections::BTreeMap, fmt};

use age::{pq::Identity, secrecy::ExposeSecret};
use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};
use objectset_storage::{Inspector, Key, KeyId};

use crate::mirror::{Mirror, mirror_one};

/// Not our own namespace, so that the keys outlive an uninstall.
const NAMESPACE: &str = "kube-system";
/// With a number, the name of a key.
const KEY: &str = "key-";
/// The annotation that names the key which every record is sealed with. It is absent while they are being rewritten.
const SEALED_WITH: &str = "olm.operatorframework.io/sealed-with";
/// With a folder's identity, the annotation that names the oldest key which its backups need. All newer ones stay too,
/// so that a Secret which is put back from a copy errs on the safe side.
const NEEDED_BY_BACKUPS: &str = "backups.olm.operatorframework.io/";

/// The Secret `objectset-store.<group>` in `kube-system`.
#[derive(Clone)]
pub(crate) struct KeySecret {
    api: Api<Secret>,
    name: String,
}

/// The Secret as it was read. If it does not exist, there are no keys.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct StoreKeys(Secret);

impl KeySecret {
    pub fn new(client: Client, group: &str) -> Self {
        Self { api: Api::namespaced(client, NAMESPACE), name: format!("objectset-store.{group}") }
    }

    pub async fn read(&self) -> Result<StoreKeys> {
        let found = self.api.get_opt(&self.name).await.with_context(|| format!("cannot read {self}"))?;
        Ok(StoreKeys(found.unwrap_or_default()))
    }

    /// Tells of each change.
    pub fn watch(&self) -> Mirror<()> {
        mirror_one(self.api.clone(), &self.name)
    }

    /// Makes a change, and starts over whenever somebody else has written first. One that changes nothing is not written.
    pub async fn edit<T>(&self, change: impl Fn(&mut StoreKeys) -> Result<T>) -> Result<T> {
        loop {
            let before = self.read().await?;
            let mut keys = before.clone();
            let outcome = change(&mut keys)?;
            if keys == before {
                return Ok(outcome);
            }
            keys.0.metadata.name = Some(self.name.clone());
            let written = match before.0.metadata.resource_version {
                Some(_) => self.api.replace(&self.name, &Default::default(), &keys.0).await,
                None => self.api.create(&Default::default(), &keys.0).await,
            };
            match written {
                Ok(_) => return Ok(outcome),
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                // An admission webhook may quote what it refuses.
                Err(kube::Error::Api(status)) => {
                    anyhow::bail!(
                        "cannot write {self}: the server answered {} {}",
                        status.code,
                        status.reason
                    )
                }
                Err(error) => return Err(error).with_context(|| format!("cannot write {self}")),
            }
        }
    }

    /// The key for a store that has no sealed record: the newest, or else a new one.
    pub async fn first_key(&self) -> Result<Key> {
        self.edit(|keys| {
            let number = keys.newest().unwrap_or_else(|| keys.add());
            keys.key(number).context("the new key is unreadable")
        })
        .await
    }

    /// Gives the store its keys. Returns the reason for refusing it, if it needs one that is not there. A store
    /// with no records needs none, and starts over with a key that is.
    pub async fn unlock(&self, etcd: &Inspector) -> Result<Option<String>> {
        loop {
            let (sealing, keys) = (etcd.sealing().await?, self.read().await?.all());
            etcd.add_keys(&keys);
            match sealing.missing_from(&keys) {
                // A rotation has ended meanwhile.
                Some(_) if etcd.sealing().await? != sealing => {}
                Some(key) => match etcd.stamp_if_empty().await? {
                    Some(empty) => etcd.replace_key(&empty, &self.first_key().await?).await?,
                    None => return Ok(Some(self.refusal(key))),
                },
                None => return Ok(None),
            }
        }
    }

    fn refusal(&self, key: KeyId) -> String {
        format!(
            "the key that etcd's records are sealed with (fingerprint {key}) is not in the {self}; put that Secret \
             back as it was. If it is lost, empty etcd and `objectset-apiserver restore` a backup that was made by \
             hand, or `recover`"
        )
    }
}

impl fmt::Display for KeySecret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Secret {NAMESPACE}/{}", self.name)
    }
}

fn number(name: &str) -> Option<u32> {
    name.strip_prefix(KEY)?.parse().ok().filter(|number| name == key_name(*number))
}

/// What the Secret calls a key.
pub(super) fn key_name(number: u32) -> String {
    format!("{KEY}{number}")
}

fn store_key(identity: &Identity) -> Key {
    Key::derive(identity.to_string().expose_secret().as_bytes())
}

impl StoreKeys {
    /// The keys by their numbers. Each is an identity of age, so that its tools can open a backup too.
    pub fn identities(&self) -> BTreeMap<u32, Identity> {
        let read = |(name, ByteString(bytes)): (&String, &ByteString)| {
            Some((number(name)?, str::from_utf8(bytes).ok()?.trim().parse().ok()?))
        };
        self.0.data.iter().flatten().filter_map(read).collect()
    }

    pub fn all(&self) -> Vec<Key> {
        self.identities().values().map(store_key).collect()
    }

    pub fn key(&self, number: u32) -> Option<Key> {
        self.identities().get(&number).map(store_key)
    }

    pub fn newest(&self) -> Option<u32> {
        self.identities().into_keys().next_back()
    }

    /// Adds a key that is newer than all others, and returns its number.
    pub fn add(&mut self) -> u32 {
        let data = self.0.data.get_or_insert_default();
        let next = data.keys().filter_map(|name| number(name)).max().unwrap_or(0).wrapping_add(1);
        let text = format!("{}\n", Identity::generate().to_string().expose_secret());
        data.entry(key_name(next)).or_insert(ByteString(text.into()));
        next
    }

    /// The key that every record is sealed with.
    pub fn sealed_with(&self) -> Option<u32> {
        number(self.0.annotations().get(SEALED_WITH)?)
    }

    pub fn note_sealed_with(&mut self, number: Option<u32>) {
        self.annotate(SEALED_WITH.into(), number);
    }

    /// The oldest key that the backups in a folder need.
    pub fn needed_by(&self, folder: &str) -> Option<u32> {
        number(self.0.annotations().get(&format!("{NEEDED_BY_BACKUPS}{folder}"))?)
    }

    pub fn note_needed_by(&mut self, folder: &str, oldest: Option<u32>) {
        self.annotate(format!("{NEEDED_BY_BACKUPS}{folder}"), oldest);
    }

    fn annotate(&mut self, key: String, number: Option<u32>) {
        match number {
            Some(number) => self.0.annotations_mut().insert(key, key_name(number)),
            None => self.0.metadata.annotations.as_mut().and_then(|annotations| annotations.remove(&key)),
        };
    }

    /// Whether the backups in any folder may need a key.
    pub fn is_kept_for_backups(&self, number: u32) -> bool {
        let folders = self.0.annotations().keys().filter_map(|key| key.strip_prefix(NEEDED_BY_BACKUPS));
        folders.filter_map(|folder| self.needed_by(folder)).any(|oldest| oldest <= number)
    }

    /// Deletes the keys from this number on that neither the store nor any backup needs, and returns them.
    pub fn retire(&mut self, from: u32) -> Vec<u32> {
        let is_spare = |number: &u32| {
            *number >= from && Some(*number) < self.sealed_with() && !self.is_kept_for_backups(*number)
        };
        let spare = Vec::from_iter(self.identities().into_keys().filter(is_spare));
        for number in &spare {
            self.0.data.as_mut().map(|data| data.remove(&key_name(*number)));
        }
        spare
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_while_the_store_or_any_folder_of_backups_may_need_it() {
        let mut keys = StoreKeys::default();
        assert_eq!([keys.add(), keys.add(), keys.add(), keys.add()], [1, 2, 3, 4]);
        assert!(keys.retire(0).is_empty(), "no rotation has ended");
        keys.note_sealed_with(Some(3));
        keys.note_needed_by("here", Some(1));
        keys.note_needed_by("there", Some(2));
        assert!(keys.retire(0).is_empty());
        keys.note_needed_by("here", Some(3));
        assert_eq!(keys.retire(0), [1]);
        assert_eq!(Vec::from_iter(keys.identities().into_keys()), [2, 3, 4]);
    }

    #[test]
    fn a_key_is_the_same_however_an_editor_has_saved_it_and_garbage_is_never_overwritten() {
        let mut keys = StoreKeys::default();
        let number = keys.add();
        let id = keys.key(number).unwrap().id();
        let data = keys.0.data.as_mut().unwrap();
        let text = String::from_utf8(data["key-1"].0.clone()).unwrap();
        data.insert("key-1".into(), ByteString(text.replace('\n', "\r\n").into()));
        data.insert("key-7".into(), ByteString("garbage".into()));
        assert_eq!((keys.newest(), keys.key(1).unwrap().id()), (Some(1), id));
        assert_eq!(keys.add(), 8);
    }
}
