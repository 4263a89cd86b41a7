//! How often each feature has come into play, so that a run cannot pass by missing one.

use super::objects::{Name, OWNED_CLAIMS, Object, TEMPLATED_CLAIM};

#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub rollbacks: u64,
    pub completed_rollbacks: u64,
    pub retries: u64,
    pub soaks: u64,
    pub met_dependencies: u64,
    pub released_owners: u64,
    pub released_templated_claims: u64,
    pub released_filled: u64,
    pub released_copies: u64,
    pub grown_claims: u64,
    pub displacements: u64,
    pub lost_stores: u64,
    pub recovered_hooks: u64,
    pub uninstalls_with_data: u64,
    pub approvals: u64,
    pub lapses: u64,
    pub true_plans: u64,
    pub reported_drifts: u64,
}

impl Coverage {
    /// Counts a release.
    pub fn released(&mut self, name: Name, object: &Object) {
        self.released_owners += u64::from(OWNED_CLAIMS.iter().any(|(_, owner)| *owner == name));
        self.released_templated_claims += u64::from(name == TEMPLATED_CLAIM);
        self.released_filled += u64::from(object.filled);
    }

    pub fn is_complete(&self) -> bool {
        let failures = [self.completed_rollbacks, self.retries, self.soaks, self.met_dependencies];
        let data = [
            self.released_owners,
            self.released_templated_claims,
            self.released_filled,
            self.released_copies,
        ];
        let losses = [self.lost_stores, self.recovered_hooks, self.uninstalls_with_data];
        let stalls = [self.grown_claims, self.displacements];
        let gates = [self.approvals, self.lapses, self.true_plans, self.reported_drifts];
        !failures.iter().chain(&data).chain(&stalls).chain(&losses).chain(&gates).any(|count| *count == 0)
    }
}
