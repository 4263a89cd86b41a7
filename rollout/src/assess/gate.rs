//! The one gate that every deletion passes. A deletion cannot be undone, so it needs proof: where a fact is
//! missing, the gate waits.

use crate::{
    desired::{DeclaredBy, Keep, NextOwner, Undecided},
    observed::{OwnedVolumes, Usage},
};

/// All that the gate knows of one object that its controller no longer wants.
pub struct Facts<'a> {
    /// Who else declares it, or anything in it.
    pub declared_by: DeclaredBy,
    /// What its annotations, and those of its records, ask for.
    pub keep: Keep,
    /// Why a revision that still declares it wants it gone, if one does.
    pub superfluous: Option<&'static str>,
    /// Its whole group is going. Otherwise an upgrade or a rollback has dropped it.
    pub uninstall: bool,
    /// It was there before the upgrade that a rollback or an undo takes back.
    pub predates_upgrade: bool,
    /// It is a Secret or a ConfigMap that somebody else has put data into.
    pub is_filled: bool,
    /// It is a hook, and no Job or Pod.
    pub is_lasting_hook: bool,
    /// The claims and volumes that it owns, if the cluster has been asked.
    pub volumes: Option<&'a OwnedVolumes>,
    /// What a Namespace or a definition holds, if the cluster has just been asked.
    pub usage: Option<&'a Usage>,
    /// The doubt in `usage` has lasted too long to wait for.
    pub doubt_has_lasted: bool,
}

/// The volumes of an object that can own none that is data.
pub const NO_VOLUMES: Option<&OwnedVolumes> = Some(&OwnedVolumes { all: None, kept: None, doubt: None });

impl Facts<'_> {
    /// The facts of an object that an upgrade has dropped, before any look into it.
    pub fn of_dropped(keep: Keep, declared_by: DeclaredBy) -> Self {
        Self {
            declared_by,
            keep,
            superfluous: None,
            uninstall: false,
            predates_upgrade: false,
            is_filled: false,
            is_lasting_hook: false,
            volumes: None,
            usage: None,
            doubt_has_lasted: false,
        }
    }
}

/// The gate's permission to delete one object. Nothing else can make one.
#[derive(Clone, Debug)]
pub struct Deletion {
    reason: &'static str,
    declared_by: DeclaredBy,
    /// What it owns stays in the cluster.
    pub orphans_dependents: bool,
    /// Somebody has asked for it to go even if it is data.
    pub(crate) is_given_up: bool,
}

impl Deletion {
    /// Why the object goes.
    pub fn reason(&self) -> &'static str {
        self.reason
    }

    /// What the index must still say when the request is sent.
    pub(crate) fn declared_by(&self) -> &DeclaredBy {
        &self.declared_by
    }
}

/// What the gate decides.
#[derive(Debug)]
pub enum Verdict {
    Delete(Box<Deletion>),
    /// Somebody else declares the object, and gets it.
    HandOver(NextOwner),
    /// It loses its owner and keeps its label, for this reason.
    Release(String),
    /// It is a hook, which stays in the group until the uninstall.
    PassOn,
    Wait(MissingFact),
}

/// What the gate waits for.
#[derive(Debug, PartialEq)]
pub enum MissingFact {
    /// What some group declares.
    Declarations(Undecided),
    /// Which claims and volumes it owns.
    Volumes,
    /// What the Namespace or the definition holds. Who owns that matters only for whether it is in use.
    Contents { with_owners: bool },
    /// Whether this, which it holds, is about to go.
    Outcome(String),
}

/// Decides what becomes of an object.
pub fn gate(facts: &Facts) -> Verdict {
    let Facts { declared_by, keep, uninstall, .. } = facts;
    let is_given_up = *keep == Keep::Never;
    let delete = |reason| {
        let deletion =
            Deletion { reason, declared_by: declared_by.clone(), orphans_dependents: false, is_given_up };
        Verdict::Delete(deletion.into())
    };
    if let Some(reason) = facts.superfluous {
        return spare_declared(facts).unwrap_or_else(|| delete(reason));
    }
    let is_own_revision =
        |next_owner: &NextOwner| &*next_owner.group == declared_by.group() && next_owner.revision.is_some();
    match (&declared_by.next_owner, &declared_by.unknown_within, &declared_by.unknown) {
        (Some(next_owner), ..) if is_own_revision(next_owner) => {
            return Verdict::HandOver(next_owner.clone());
        }
        (Some(next_owner), None, _) => return Verdict::HandOver(next_owner.clone()),
        (_, Some(why), _) => return Verdict::Wait(MissingFact::Declarations(why.clone().into())),
        (_, _, Some(why)) => return Verdict::Wait(MissingFact::Declarations(why.clone())),
        (None, None, None) => {}
    }
    if *keep == Keep::Always {
        return Verdict::Release("it is annotated to be kept".into());
    }
    if facts.predates_upgrade && !uninstall && !is_given_up {
        return Verdict::Release("it was there before the upgrade that has been rolled back".into());
    }
    if facts.is_lasting_hook && !uninstall && !is_given_up {
        return Verdict::PassOn;
    }
    let reason = match (uninstall, is_given_up) {
        (true, true) => "its group is being uninstalled, and its data was given up",
        (true, false) => "its group is being uninstalled",
        (false, true) => "nothing declares it any more, and its data was given up",
        (false, false) => "nothing declares it any more",
    };
    spare_data(facts).or_else(|| spare_container(facts)).unwrap_or_else(|| delete(reason))
}

/// What keeps a revision from deleting an object that it declares, if anything does.
fn spare_declared(facts: &Facts) -> Option<Verdict> {
    let Facts { declared_by, keep, .. } = facts;
    Some(match (&declared_by.rival, &declared_by.unknown) {
        _ if declared_by.id().is_holder() => Verdict::Release("it may hold data".into()),
        _ if *keep == Keep::Always => Verdict::Release("it is annotated to be kept".into()),
        (Some(group), _) => Verdict::Release(format!("{group} declares it too")),
        (None, Some(why)) => Verdict::Wait(MissingFact::Declarations(why.clone())),
        (None, None) => return spare_data(facts),
    })
}

/// What makes the object data, by itself or by what it owns, if anything does.
fn spare_data(facts: &Facts) -> Option<Verdict> {
    let spares_data = facts.keep != Keep::Never;
    Some(Verdict::Release(match facts.volumes {
        _ if spares_data && facts.declared_by.id().is_volume() => "it may hold data".into(),
        _ if spares_data && facts.is_filled => "someone else has put data into it".into(),
        None => return Some(Verdict::Wait(MissingFact::Volumes)),
        Some(OwnedVolumes { all: Some(volumes), .. }) if spares_data => format!("it owns {volumes}"),
        Some(OwnedVolumes { kept: Some(volume), .. }) => format!("{volume} would go with it, and is kept"),
        Some(OwnedVolumes { doubt: Some(why), .. }) if spares_data => format!("it may own a claim: {why}"),
        Some(_) => return None,
    }))
}

/// What keeps a Namespace or a definition from being deleted, if anything does.
fn spare_container(facts: &Facts) -> Option<Verdict> {
    let (id, spares_data) = (facts.declared_by.id(), facts.keep != Keep::Never);
    if !id.is_namespace() && !id.is_definition() {
        return None;
    }
    if let Some(object) = &facts.declared_by.inside {
        return Some(Verdict::Release(format!("it holds {object}")));
    }
    let Some(usage) = facts.usage else {
        return Some(Verdict::Wait(MissingFact::Contents { with_owners: spares_data }));
    };
    match usage {
        Usage { kept: Some(object), .. } => {
            Some(Verdict::Release(format!("it holds {object}, which is kept")))
        }
        // Groups that are uninstalled together must not keep each other's containers.
        Usage { doubt: Some(what), .. } if facts.uninstall && !facts.doubt_has_lasted => {
            Some(Verdict::Wait(MissingFact::Outcome(what.clone())))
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
    use crate::{
        base::{Identity, ObjectType},
        desired::Index,
    };

    const CLAIM: &str = "PersistentVolumeClaim";

    /// The facts of an object that an upgrade has dropped, and that nobody wants.
    fn facts<'a>(kind: &str) -> Facts<'a> {
        let id = Identity::new(&ObjectType::new("v1", kind), String::new(), "a".into());
        Facts {
            volumes: NO_VOLUMES,
            ..Facts::of_dropped(Keep::Unset, Index::default().declared_by("ours", id, None))
        }
    }

    fn verdict(facts: &Facts) -> &'static str {
        match gate(facts) {
            Verdict::Delete(_) => "delete",
            Verdict::HandOver(_) => "hand over",
            Verdict::Release(_) => "release",
            Verdict::PassOn => "pass on",
            Verdict::Wait(_) => "wait",
        }
    }

    #[test]
    fn data_goes_on_no_path_unless_it_is_given_up() {
        let usage = Usage { user: Some("a user".into()), ..Default::default() };
        let owned = OwnedVolumes { all: Some("a claim".into()), ..Default::default() };
        let all_data = || {
            [
                facts(CLAIM),
                facts("PersistentVolume"),
                Facts { usage: Some(&usage), ..facts("Namespace") },
                Facts { is_filled: true, ..facts("Secret") },
                Facts { volumes: Some(&owned), ..facts("Database") },
            ]
        };
        for (keep, expected) in [
            (Keep::Unset, "release"),
            (Keep::InUse, "release"),
            (Keep::Always, "release"),
            (Keep::Never, "delete"),
        ] {
            for (uninstall, data) in
                [false, true].into_iter().flat_map(|each| all_data().map(|it| (each, it)))
            {
                let facts = Facts { keep, uninstall, ..data };
                assert_eq!(verdict(&facts), expected, "{} {keep:?} {uninstall}", facts.declared_by.id());
            }
        }
        for data in all_data() {
            assert_eq!(verdict(&Facts { superfluous: Some("it is replaced"), ..data }), "release");
        }
        assert_eq!(verdict(&Facts { keep: Keep::InUse, ..facts("ConfigMap") }), "delete");
    }

    #[test]
    fn nothing_goes_before_a_look_for_claims_and_no_owner_of_a_kept_one() {
        let kept = OwnedVolumes { kept: Some("a claim".into()), ..Default::default() };
        for (volumes, expected) in [(None, "wait"), (Some(&kept), "release")] {
            assert_eq!(verdict(&Facts { keep: Keep::Never, volumes, ..facts("Database") }), expected);
        }
    }

    #[test]
    fn a_lasting_hook_stays_until_the_uninstall() {
        let hook = |uninstall| Facts { is_lasting_hook: true, uninstall, ..facts("Secret") };
        assert_eq!([false, true].map(|uninstall| verdict(&hook(uninstall))), ["pass on", "delete"]);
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
        facts.declared_by.unknown = Some("a record is damaged".to_owned().into());
        assert_eq!(verdict(&facts), "wait");
        facts.declared_by.next_owner = Some(NextOwner { group: "theirs".into(), revision: None });
        assert_eq!(verdict(&facts), "hand over");
        facts.declared_by.unknown_within = Some("a Secret is missing".into());
        assert_eq!(verdict(&facts), "wait");
    }
}
