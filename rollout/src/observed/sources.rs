//! Resolves manifests by what a group has observed.

use objectset_openapi::v1::SecretReference;

use crate::{
    base::Identity,
    desired::{Lookup, ReadTrouble, Resolver, SecretId},
    observed::{Cache, Secrets},
};

/// The Secrets and the kinds that a group knows.
pub struct Sources<'a> {
    pub secrets: &'a Secrets,
    pub secret_namespace: &'a str,
    pub cache: &'a Cache,
}

impl Resolver for Sources<'_> {
    fn secret_of(&self, reference: &SecretReference) -> SecretId {
        SecretId::of(reference, self.secret_namespace)
    }

    fn lookup(&self, id: &SecretId, key: &str) -> Lookup<'_> {
        self.secrets.lookup(id, key)
    }

    fn read_trouble(&self, id: &SecretId) -> ReadTrouble {
        self.secrets.read_trouble(id)
    }

    fn is_namespaced(&self, id: &Identity) -> Option<bool> {
        self.cache.is_namespaced(id)
    }
}
