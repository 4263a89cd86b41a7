//! References to manifests in Secrets, and what it takes to resolve them.

use std::{fmt, hash::Hash};

use objectset_openapi::v1::SecretReference;

use crate::{
    base::{Identity, Reason},
    desired::Manifest,
};

/// A Secret that a reference names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SecretId {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl SecretId {
    pub(crate) fn of(reference: &SecretReference, default_namespace: &str) -> Self {
        let namespace = reference.namespace.as_deref().filter(|given| !given.is_empty());
        Self { namespace: namespace.unwrap_or(default_namespace).into(), name: reference.name.clone() }
    }

    /// Whether a namespace can have its name. Anything else could lead a request to another path.
    pub(crate) fn has_valid_namespace(&self) -> bool {
        self.namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    }
}

impl fmt::Display for SecretId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret {}/{}", self.namespace, self.name)
    }
}

/// What a reference stands for.
pub enum Lookup<'a> {
    Loading,
    Found(&'a Manifest),
    Fault(Reason, String),
}

/// What is known of the Secrets and the kinds that manifests depend on.
pub trait Resolver {
    /// The Secret that a reference names.
    fn secret_of(&self, reference: &SecretReference) -> SecretId;
    /// The manifest in a key of a Secret.
    fn lookup(&self, id: &SecretId, key: &str) -> Lookup<'_>;
    /// How reading the Secret has gone.
    fn read_trouble(&self, id: &SecretId) -> ReadTrouble;
    /// Whether the object's kind is namespaced, if that is known.
    fn is_namespaced(&self, id: &Identity) -> Option<bool>;
}

/// What the failed reads of a Secret mean.
#[derive(Default)]
pub struct ReadTrouble {
    /// Reading has failed, but not yet so often that it looks like lasting.
    pub is_brief: bool,
    /// Every read has failed, so the Secret may well exist.
    pub is_unreadable: bool,
}
