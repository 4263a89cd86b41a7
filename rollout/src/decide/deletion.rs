//! The one gate that every deletion passes. A deletion cannot be undone, so it needs proof: where a fact is
//! missing, the gate waits.

use crate::{
    desired::{
        index::{Claims, Heir},
        keep::Keep,
    },
    observed::contents::Usage,
};

/// All that the gate knows of one object that its controller no longer wants.
pub struct Facts<'a> {
    /// Who else declares it, or anything in it.
    pub claims: Claims,
    /// What its manifest and its live annotations ask for.
    pub keep: Keep,
    /// Why a revision that still declares it wants it gone, if one does.
    pub superfluous: Option<&'static str>,
    /// Its whole group is going. Otherwise an upgrade or a rollback has dropped it.
    pub uninstall: bool,
    /// It was there before the upgrade that a rollback undoes.
    pub predates_failure: bool,
    /// Its revision is annotated `keep: in-use`.
    pub revision_keeps_in_use: bool,
    /// What a Namespace or a definition holds, if the cluster has just been asked.
    pub usage: Option<&'a Usage>,
    /// The doubt in `usage` has lasted too long to wait for.
    pub doubt_has_lasted: bool,
}

impl Facts<'_> {
    /// The facts of an object that an upgrade has dropped, before any look into it.
    pub fn of_dropped(keep: Keep, claims: Claims) -> Self {
        Self {
            claims,
            keep,
            superfluous: None,
            uninstall: false,
            predates_failure: false,
            revision_keeps_in_use: false,
            usage: None,
            doubt_has_lasted: false,
        }
    }
}

/// The gate's permission to delete one object. Nothing else can make one.
#[derive(Debug)]
pub struct Deletion {
    reason: &'static str,
    claims: Claims,
    /// What it owns stays in the cluster.
    pub orphans_dependents: bool,
}

impl Deletion {
    /// Why the object goes.
    pub fn reason(&self) -> &'static str {
        self.reason
    }

    /// What the index must still say when the request is sent.
    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }
}

/// What the gate decides.
#[derive(Debug)]
pub enum Verdict {
    Delete(Box<Deletion>),
    /// Somebody else declares the object, and gets it.
    HandOver(Heir),
    /// It loses its owner and keeps its label, for this reason.
    Release(String),
    Wait(MissingFact),
}

/// What the gate waits for.
#[derive(Debug, PartialEq)]
pub enum MissingFact {
    /// What some group declares, for this reason.
    Declarations(String),
    /// What the Namespace or the definition holds. Who owns that matters only for whether it is in use.
    Contents { with_owners: bool },
    /// Whether this, which it holds, is about to go.
    Outcome(String),
}

/// Decides what becomes of an object.
pub fn gate(facts: &Facts) -> Verdict {
    let Facts { claims, keep, uninstall, .. } = facts;
    let delete = |reason| {
        Verdict::Delete(Box::new(Deletion { reason, claims: claims.clone(), orphans_dependents: false }))
    };
    if let Some(reason) = facts.superfluous {
        return spare_declared(facts).unwrap_or_else(|| delete(reason));
    }
    let is_own_revision = |heir: &Heir| &*heir.group == claims.group() && heir.revision.is_some();
    match (&claims.heir, &claims.unknown_within, &claims.unknown) {
        (Some(heir), ..) if is_own_revision(heir) => return Verdict::HandOver(heir.clone()),
        (Some(heir), None, _) => return Verdict::HandOver(heir.clone()),
        (_, Some(why), _) | (_, _, Some(why)) => {
            return Verdict::Wait(MissingFact::Declarations(why.clone()));
        }
        (None, None, None) => {}
    }
    if *keep == Keep::Always {
        return Verdict::Release("it is annotated to be kept".into());
    }
    if facts.predates_failure && !uninstall {
        return Verdict::Release("it was there before the upgrade that has been rolled back".into());
    }
    let id = claims.id();
    let spares_data =
        *keep != Keep::Never && (!uninstall || *keep == Keep::InUse || facts.revision_keeps_in_use);
    if id.is_volume() && spares_data {
        return Verdict::Release("it may hold data".into());
    }
    if let Some(verdict) =
        (id.is_namespace() || id.is_definition()).then(|| spare_container(facts, spares_data)).flatten()
    {
        return verdict;
    }
    let reason = match (uninstall, keep) {
        (true, _) => "its group is being uninstalled",
        (false, Keep::Never) => "nothing declares it any more, and its data was given up",
        (false, _) => "nothing declares it any more",
    };
    delete(reason)
}

/// What keeps a revision from deleting an object that it declares, if anything does.
fn spare_declared(Facts { claims, keep, .. }: &Facts) -> Option<Verdict> {
    Some(Verdict::Release(match &claims.rival {
        _ if claims.id().is_holder() => "it may hold data".into(),
        _ if *keep == Keep::Always => "it is annotated to be kept".into(),
        Some(group) => format!("{group} declares it too"),
        None => return claims.unknown.clone().map(|why| Verdict::Wait(MissingFact::Declarations(why))),
    }))
}

/// What keeps a Namespace or a definition from being deleted, if anything does.
fn spare_container(facts: &Facts, spares_data: bool) -> Option<Verdict> {
    if let Some(object) = &facts.claims.inside {
        return Some(Verdict::Release(format!("it holds {object}")));
    }
    let Some(usage) = facts.usage else {
        return Some(Verdict::Wait(MissingFact::Contents { with_owners: spares_data }));
    };
    match usage {
        Usage { kept: Some(object), .. } => {
            Some(Verdict::Release(format!("it holds {object}, which is kept")))
        }
        Usage { user: Some(user), .. } if spares_data => {
            Some(Verdict::Release(format!("it is in use by {user}")))
        }
        Usage { doubt: Some(what), .. } if facts.doubt_has_lasted => {
            Some(Verdict::Release(format!("it holds {what}")))
        }
        Usage { doubt: Some(what), .. } => Some(Verdict::Wait(MissingFact::Outcome(what.clone()))),
        Usage { kept: None, doubt: None, .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Identity, ObjectType, desired::index::Index};

    const CLAIM: &str = "PersistentVolumeClaim";

    /// The facts of an object that an upgrade has dropped, and that nobody wants.
    fn facts<'a>(kind: &str) -> Facts<'a> {
        let id = Identity::new(&ObjectType::new("v1", kind), String::new(), "a".into());
        Facts::of_dropped(Keep::Unset, Index::default().claims("ours", id, None))
    }

    fn verdict(facts: &Facts) -> &'static str {
        match gate(facts) {
            Verdict::Delete(_) => "delete",
            Verdict::HandOver(_) => "hand over",
            Verdict::Release(_) => "release",
            Verdict::Wait(_) => "wait",
        }
    }

    #[test]
    fn a_holder_in_use_goes_only_on_a_plain_uninstall_or_when_given_up() {
        let usage = Usage { user: Some("a user".into()), ..Default::default() };
        for (keep, uninstall, revision_keeps_in_use, expected) in [
            (Keep::Unset, false, false, "release"),
            (Keep::Unset, true, false, "delete"),
            (Keep::Unset, true, true, "release"),
            (Keep::InUse, true, false, "release"),
            (Keep::Never, false, true, "delete"),
            (Keep::Always, true, false, "release"),
        ] {
            for kind in [CLAIM, "PersistentVolume", "Namespace"] {
                let facts =
                    Facts { keep, uninstall, revision_keeps_in_use, usage: Some(&usage), ..facts(kind) };
                assert_eq!(verdict(&facts), expected, "{kind} {keep:?} {uninstall}");
            }
        }
        assert_eq!(verdict(&Facts { keep: Keep::InUse, ..facts("ConfigMap") }), "delete");
    }

    #[test]
    fn a_namespace_needs_a_look_inside_even_if_it_was_given_up() {
        let given_up = |usage| Facts { keep: Keep::Never, usage, ..facts("Namespace") };
        let kept = Usage { kept: Some("a claim".into()), ..Default::default() };
        let (empty, doubtful) =
            (Usage::default(), Usage { doubt: Some("another's".into()), ..Default::default() });
        assert_eq!(verdict(&given_up(None)), "wait");
        assert_eq!(verdict(&given_up(Some(&empty))), "delete");
        assert_eq!(verdict(&given_up(Some(&kept))), "release");
        assert_eq!(verdict(&given_up(Some(&doubtful))), "wait");
        assert_eq!(verdict(&Facts { doubt_has_lasted: true, ..given_up(Some(&doubtful)) }), "release");
    }

    #[test]
    fn an_unknown_declaration_holds_up_a_deletion_but_no_hand_over() {
        let mut facts = facts("ConfigMap");
        facts.claims.unknown = Some("a record is damaged".into());
        assert_eq!(verdict(&facts), "wait");
        facts.claims.heir = Some(Heir { group: "theirs".into(), revision: None });
        assert_eq!(verdict(&facts), "hand over");
        facts.claims.unknown_within = Some("a Secret is missing".into());
        assert_eq!(verdict(&facts), "wait");
    }
}
