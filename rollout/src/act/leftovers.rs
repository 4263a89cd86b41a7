//! Takes what a group has released through the gate, for a client, once the group has no records to do that.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use crate::{
    assess::{BESIDE_KEPT_CLAIM, Facts, MissingFact, Verdict, gate::gate},
    base::{Account, Resource},
    desired::{Index, Keep, Undecided},
    observed::{Contents, Leaving, Live, VolumeSurvey, Volumes},
    request::{ObjectAction, Request},
    state::{Settings, Snapshot, index_other_groups},
};

/// The released objects of one group, whose data the user gives up.
pub struct Leftovers<'a> {
    group: &'a str,
    objects: &'a [Live],
    index: Index,
    listed: &'a Volumes,
    volumes: VolumeSurvey,
}

/// What to do about one of them.
pub enum Fate {
    /// Delete it with this request.
    Delete(Box<ObjectAction>),
    /// Send this request, and ask again with the contents that it brings.
    Survey(Box<ObjectAction>),
    /// It stays, for this reason.
    Stays(String),
}

impl<'a> Leftovers<'a> {
    /// Takes the whole `objects`, the volumes that were `listed` in their [scope](crate::Scope::of), and the records of all groups.
    pub fn new(
        settings: Settings,
        group: &'a str,
        objects: &'a [Live],
        listed: &'a Volumes,
        records: Snapshot,
        now: Timestamp,
    ) -> Self {
        let mut index = Index::default();
        index_other_groups(&mut index, records, group, &settings.into(), now);
        let volumes = listed.survey(group, objects.iter().map(|live| &*live.id));
        Self { group, objects, index, listed, volumes }
    }

    /// The claims to delete along with an object, since the garbage collector may not know its kind.
    pub fn claims_of<'b>(&'b self, owner: &'b Live) -> impl Iterator<Item = &'b Live> {
        self.listed.held_only_by(owner).filter(|volume| owner.id.is_custom() && volume.id.is_claim())
    }

    /// Decides about one object. `contents` are what it holds, once that has been asked for. For as long as the
    /// caller `is_patient`, a look inside that leaves a doubt is taken again.
    pub fn fate(
        &self,
        live: &Live,
        resource: &Arc<Resource>,
        contents: Option<&Contents>,
        is_patient: bool,
    ) -> Fate {
        let request = |request| {
            let (id, resource) = (live.id.clone(), resource.clone());
            Box::new(ObjectAction::new(Arc::default(), id, resource, request, Account::Server))
        };
        let survey = |with_owners| Fate::Survey(request(Request::survey(with_owners)));
        let is_beside_kept_claim = || {
            let staying = self.objects.iter().filter(|each| !each.id.is_secret() && self.stays(each));
            let mut claims = staying.flat_map(|each| self.volumes.claims_staying_with(each));
            claims.any(|claim| claim.namespace == live.id.namespace)
        };
        let is_spared_secret = || live.id.is_secret() && live.keep != Keep::Never && is_beside_kept_claim();
        match self.verdict(live, contents) {
            Verdict::Delete(_) if is_spared_secret() => Fate::Stays(BESIDE_KEPT_CLAIM.into()),
            Verdict::Delete(deletion) => Fate::Delete(request(Request::delete(live, deletion))),
            Verdict::Wait(MissingFact::Contents { with_owners }) => survey(with_owners),
            Verdict::Wait(MissingFact::Outcome(_)) if is_patient => survey(false),
            Verdict::Wait(MissingFact::Outcome(what)) => Fate::Stays(format!("it holds {what}")),
            Verdict::HandOver(next_owner) => Fate::Stays(format!("{} declares it", next_owner.group)),
            Verdict::Release(why) | Verdict::Wait(MissingFact::Declarations(Undecided { why, .. })) => {
                Fate::Stays(why)
            }
            Verdict::PassOn | Verdict::Wait(MissingFact::Volumes) => Fate::Stays("it may be data".into()),
        }
    }

    fn stays(&self, live: &Live) -> bool {
        matches!(self.verdict(live, None), Verdict::Release(_) | Verdict::HandOver(_))
    }

    fn verdict(&self, live: &Live, contents: Option<&Contents>) -> Verdict {
        let goes = |id: &&_| self.objects.iter().any(|each| each.id == **id && !self.stays(each));
        if let Some(user) = self.volumes.users_of(&live.id).iter().find(|user| !goes(user)) {
            return Verdict::Release(format!("{user} uses it"));
        }
        let is_held_by = |owner| self.listed.held_only_by(owner).any(|it| it.id == live.id);
        if live.is_taken() && !self.objects.iter().any(is_held_by) {
            return Verdict::Release("something else has taken it over".into());
        }
        let keep = match live.keep {
            Keep::Always => Keep::Always,
            Keep::InUse if live.is_keep_declared => Keep::InUse,
            _ => Keep::Never,
        };
        let leaving = Leaving {
            group: self.group,
            revisions: HashSet::new(),
            objects: HashSet::new(),
            spares_data: false,
        };
        let (usage, volumes) =
            (contents.map(|it| it.usage(&leaving)), self.volumes.owned_by(live, |_| false));
        let declared_by = self.index.declared_by(self.group, live.id.clone(), live.defines.clone());
        gate(&Facts {
            uninstall: true,
            is_filled: live.is_filled,
            volumes: Some(&volumes),
            usage: usage.as_ref(),
            ..Facts::of_dropped(keep, declared_by)
        })
    }
}
