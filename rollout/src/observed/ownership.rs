//! Whose a live object is, and what a revision may therefore do with it.

use k8s_openapi::{Resource as _, apimachinery::pkg::apis::meta::v1::OwnerReference};
use objectset_openapi::v1::{ClusterObjectSet, CollisionProtection};

use crate::{desired::Records, observed::Live};

/// Whose an object is, as one revision sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    Ours,
    OlderSibling,
    NewerSibling,
    /// Labelled for the group, with no live controller: orphaned, or restored from a backup.
    Abandoned,
    /// Another group controls it, and both manifests say that it is shared.
    Shared,
    Uncontrolled,
    Foreign,
}

/// What a revision may do about an object that it declares.
#[derive(Debug, PartialEq)]
pub enum Entitlement {
    Keep,
    /// Take it from an older sibling.
    TakeOver,
    Adopt,
    /// Count on it, and leave it to the group that controls it.
    Share,
    Leave,
    Collide,
}

impl Ownership {
    /// Classifies `live` for the revision of this number. `shared` is what the revision's manifest says.
    pub fn of(live: &Live, revision: i64, shared: bool, records: &Records) -> Self {
        let (labelled, shared) = (live.group.as_deref() == Some(&*records.group), shared && live.shared);
        let Some(controller) = live.controller() else {
            let abandoned = labelled || live.recreated || (shared && live.group.is_some());
            return if abandoned { Self::Abandoned } else { Self::Uncontrolled };
        };
        match records.member(&controller.uid).map(|sibling| sibling.spec.revision) {
            Some(number) if number == revision => Self::Ours,
            Some(number) if number < revision => Self::OlderSibling,
            Some(_) => Self::NewerSibling,
            None if labelled && records.would_include(controller) => Self::Abandoned,
            None if shared && controller.kind == ClusterObjectSet::KIND => Self::Shared,
            None => Self::Foreign,
        }
    }

    /// Whether the group owns the object, alone or with others.
    pub fn is_the_groups(self) -> bool {
        matches!(self, Self::Ours | Self::OlderSibling | Self::NewerSibling | Self::Shared)
    }

    /// Applies the revision's `collisionProtection`.
    pub fn entitlement(self, protection: CollisionProtection) -> Entitlement {
        use CollisionProtection::{IfNoController, None, Prevent};
        match (self, protection) {
            (Self::Ours, _) => Entitlement::Keep,
            (Self::NewerSibling, _) => Entitlement::Leave,
            (Self::OlderSibling, _) => Entitlement::TakeOver,
            (Self::Shared, _) => Entitlement::Share,
            (Self::Abandoned, _) | (Self::Uncontrolled, IfNoController | None) | (Self::Foreign, None) => {
                Entitlement::Adopt
            }
            (Self::Uncontrolled, Prevent) | (Self::Foreign, Prevent | IfNoController) => Entitlement::Collide,
        }
    }
}

/// The owners once `controller` has taken control. Whoever had it stays as a plain owner.
pub fn under_control_of(owners: &[OwnerReference], controller: OwnerReference) -> Vec<OwnerReference> {
    let demote = |owner: &OwnerReference| OwnerReference {
        controller: owner.controller.and(Some(false)),
        ..owner.clone()
    };
    let mut others: Vec<_> = owners.iter().filter(|owner| owner.uid != controller.uid).map(demote).collect();
    // An unchanged order makes a repeated apply change nothing.
    let position = owners.iter().position(|owner| owner.uid == controller.uid);
    others.insert(position.unwrap_or(others.len()), controller);
    others
}
