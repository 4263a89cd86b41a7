//! The store's note of which keys its records are sealed with.
//!
//! Every write holds only while the note is as its sender saw it. So from the moment that the note names a new key,
//! nothing more is written under an old one.

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue};
use serde::{Deserialize, Serialize};

use crate::{Error, Key, KeyId, Result, etcd::Etcd, keys::Keys, seal::Keyring};

/// Which keys a store uses. The default is a store of format 1, which has no note.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sealing {
    /// What is written now is sealed with this.
    pub key: Option<KeyId>,
    /// The keys that records, or their history, may still be sealed with. `None` stands for clear ones.
    pub(crate) earlier: Vec<Option<KeyId>>,
    /// The etcd revision that wrote the note.
    #[serde(skip)]
    pub(crate) revision: i64,
}

impl Sealing {
    /// The note of a store that has only records under `key`.
    pub(crate) fn only(key: &Key) -> Self {
        Self { key: Some(key.id()), ..Self::default() }
    }

    pub(crate) fn decode(stored: &KeyValue) -> Result<Self> {
        let note: Self = serde_json::from_slice(stored.value()).map_err(|error| {
            let key = String::from_utf8_lossy(stored.key());
            Error::Unavailable(format!("the etcd key {key:?} is damaged: {error}"))
        })?;
        Ok(Self { revision: stored.mod_revision(), ..note })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no map")
    }

    /// A key that the store needs, and that is not among these.
    pub fn missing_from(&self, keys: &[Key]) -> Option<KeyId> {
        self.needed().find(|id| keys.iter().all(|key| key.id() != *id))
    }

    pub(crate) fn is_opened_by(&self, keyring: &Keyring) -> bool {
        self.needed().all(|id| keyring.get(id).is_some())
    }

    fn needed(&self) -> impl Iterator<Item = KeyId> {
        self.key.iter().chain(self.earlier.iter().flatten()).copied()
    }

    /// The condition that holds while the note is this one.
    pub(crate) fn still_holds(&self, keys: &Keys) -> Compare {
        Compare::mod_revision(keys.sealing(), CompareOp::Equal, self.revision)
    }
}

impl Etcd {
    /// Reads the note at `revision` or, with 0, now.
    pub(crate) async fn sealing(&self, revision: i64) -> Result<Sealing> {
        let found = self.get(&self.keys.sealing(), GetOptions::new(), revision).await?;
        found.kvs().first().map_or(Ok(Sealing::default()), Sealing::decode)
    }
}
