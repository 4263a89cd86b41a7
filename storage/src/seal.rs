//! The envelope of a value in etcd: clear in format 1, and sealed in format 2.
//!
//! The scheme is that of Kubernetes' KMS v2: AES-256-GCM, under a key that HKDF derives for each value from a random
//! salt. So no number of writes wears a key out. `docs/contributing/storage.md` has the layout.

use std::{borrow::Cow, collections::HashMap, fmt};

use etcd_client::KeyValue;
use parking_lot::RwLock;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Prk, Salt},
    hmac,
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

const CLEAR: u8 = 1;
const SEALED: u8 = 2;
const SALT_BYTES: usize = 32;

/// A key that seals records.
#[derive(Clone)]
pub struct Key {
    id: KeyId,
    seed: Prk,
}

/// The fingerprint of a [`Key`]. It tells nothing of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyId(#[serde(with = "hex")] [u8; 8]);

impl fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl Key {
    /// Derives the key from a secret, which must have 256 random bits.
    pub fn derive(secret: &[u8]) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"objectset key id"), secret);
        let id = KeyId(*tag.as_ref().first_chunk().expect("SHA-256 has 32 bytes"));
        Self { id, seed: Salt::new(HKDF_SHA256, b"objectset store").extract(secret) }
    }

    /// What sealed records call it.
    pub fn id(&self) -> KeyId {
        self.id
    }

    fn cipher(&self, salt: &[u8]) -> LessSafeKey {
        let info = [salt];
        LessSafeKey::new(self.seed.expand(&info, &AES_256_GCM).expect("HKDF can give 32 bytes").into())
    }
}

/// What a value holds.
#[derive(Debug, PartialEq)]
pub(crate) struct Opened<'a> {
    pub payload: Cow<'a, [u8]>,
    /// `None` if it was clear.
    pub key: Option<KeyId>,
    /// The revision that wrote the payload, if the value was sealed anew since.
    pub first_written: Option<i64>,
}

impl Opened<'_> {
    /// The `resourceVersion` of what was opened from `stored`.
    pub fn revision(&self, stored: &KeyValue) -> i64 {
        // A store that was copied into a new etcd has lower revisions.
        self.first_written.unwrap_or(i64::MAX).min(stored.mod_revision())
    }
}

/// The value to store at the etcd key `place`. With no `key` it is of format 1, which has no `first_written`.
pub(crate) fn seal(key: Option<&Key>, place: &[u8], payload: &[u8], first_written: Option<i64>) -> Vec<u8> {
    let Some(key) = key else { return [&[CLEAR], payload].concat() };
    let random = generate(&SystemRandom::new()).expect("the system has randomness");
    let random: [u8; SALT_BYTES + NONCE_LEN] = random.expose();
    let (salt, nonce) = random.split_last_chunk().expect("it ends in the nonce");
    let header = [&[SEALED][..], &key.id.0, &first_written.unwrap_or(0).to_be_bytes(), &random].concat();
    let mut value = Vec::with_capacity(header.len() + payload.len() + AES_256_GCM.tag_len());
    value.extend_from_slice(&header);
    value.extend_from_slice(payload);
    let (nonce, bound) = (Nonce::assume_unique_for_key(*nonce), Aad::from([&header, place].concat()));
    let tag = key.cipher(salt).seal_in_place_separate_tag(nonce, bound, &mut value[header.len()..]);
    value.extend_from_slice(tag.expect("a record is far below the cipher's limit").as_ref());
    value
}

/// Every key that this process has been given. None is forgotten, since etcd's history may still need it.
#[derive(Default)]
pub(crate) struct Keyring(RwLock<HashMap<KeyId, Key>>);

impl Keyring {
    pub fn add(&self, keys: &[Key]) {
        self.0.write().extend(keys.iter().map(|key| (key.id, key.clone())));
    }

    pub fn get(&self, id: KeyId) -> Option<Key> {
        self.0.read().get(&id).cloned()
    }

    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Opens the value at the etcd key `place`. The error says what is wrong with it.
    pub fn open<'a>(&self, place: &[u8], value: &'a [u8]) -> Result<Opened<'a>, String> {
        match value.split_first() {
            Some((&CLEAR, payload)) => Ok(Opened { payload: payload.into(), key: None, first_written: None }),
            Some((&SEALED, _)) => self.unseal(place, value),
            Some((version, _)) => {
                Err(format!("its format version is {version}, which this release cannot read"))
            }
            None => Err("it is empty".into()),
        }
    }

    fn unseal(&self, place: &[u8], value: &[u8]) -> Result<Opened<'static>, String> {
        let mut rest = &value[1..];
        let id = KeyId(take(&mut rest)?);
        let first_written = Some(i64::from_be_bytes(take(&mut rest)?)).filter(|revision| *revision > 0);
        let (salt, nonce) = (take::<SALT_BYTES>(&mut rest)?, Nonce::assume_unique_for_key(take(&mut rest)?));
        let key = self.get(id).ok_or_else(|| format!("it is sealed with the unknown key {id}"))?;
        let (bound, mut payload) = ([&value[..value.len() - rest.len()], place].concat(), rest.to_vec());
        let opened = key.cipher(&salt).open_in_place(nonce, Aad::from(bound), &mut payload);
        let length = opened.map_err(|_| "its seal is broken, or was made for another etcd key")?.len();
        payload.truncate(length);
        Ok(Opened { payload: payload.into(), key: Some(id), first_written })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], &'static str> {
    let (first, rest) = bytes.split_first_chunk().ok_or("it is cut short")?;
    *bytes = rest;
    Ok(*first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyring_with(key: &Key) -> Keyring {
        let keyring = Keyring::default();
        keyring.add(std::slice::from_ref(key));
        keyring
    }

    #[test]
    fn a_value_opens_only_with_its_key_and_at_its_place() {
        let key = Key::derive(b"ours");
        let value = seal(Some(&key), b"here", b"payload", Some(7));
        let whole = Opened { payload: b"payload".into(), key: Some(key.id), first_written: Some(7) };
        assert_eq!(keyring_with(&key).open(b"here", &value), Ok(whole));
        assert!(keyring_with(&key).open(b"there", &value).unwrap_err().contains("another etcd key"));
        let other = keyring_with(&Key::derive(b"theirs"));
        assert!(other.open(b"here", &value).unwrap_err().contains("unknown key"));
        assert!(!value.windows(7).any(|window| window == b"payload"));
        assert_ne!(value, seal(Some(&key), b"here", b"payload", Some(7)));
    }

    #[test]
    fn no_changed_bit_and_no_cut_goes_unnoticed() {
        let key = Key::derive(b"ours");
        let (keyring, value) = (keyring_with(&key), seal(Some(&key), b"here", b"payload", None));
        for at in 0..value.len() {
            assert!(keyring.open(b"here", &value[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut damaged = value.clone();
                damaged[at] ^= 1 << bit;
                assert!(keyring.open(b"here", &damaged).is_err(), "bit {bit} of byte {at}");
            }
        }
    }
}
