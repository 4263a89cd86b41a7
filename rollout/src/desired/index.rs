//! Who declares an object, over all groups.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::v1::GroupKind;

use crate::{
    base::{Container, GroupName, Identity, ObjectId, ObjectType},
    desired::{Dependencies, Keep, SecretId, inventory::Entry},
};

/// How long the reviews for a question count from its first asking. Each round of them is over well before.
const PATIENCE: SignedDuration = SignedDuration::from_secs(15);

/// How many of the groups that use a Namespace or a definition go into an excerpt. One is enough to keep it.
const WITNESSES: usize = 20;

/// What one group wants to exist.
#[derive(Default)]
pub struct Declarations {
    /// The template, if it has no revision, and then the active revisions, oldest first.
    pub declarers: Vec<Declarer>,
    /// The Secrets that the group refers to.
    pub secrets: Vec<SecretId>,
    /// Those of them that its accounts may not read.
    pub forbidden_secrets: BTreeSet<SecretId>,
    /// The objects that its leaving revisions ask to keep. Another group may control a shared one.
    pub keeps: HashMap<ObjectId, Keep>,
    /// The kinds for which its accounts' rights could not be reviewed, since it did not find them when it last
    /// looked, at these times.
    pub unserved: Vec<(Arc<ObjectType>, Timestamp)>,
    /// Why the group itself must not let go of anything yet.
    pub unknown_within: Option<String>,
    /// Why no group may: this one may declare anything.
    pub unknown_to_all: Option<String>,
}

/// An active revision, or a template.
pub struct Declarer {
    pub next_owner: NextOwner,
    pub inventory: Arc<[Entry]>,
    /// Its deployment has been deleted, and it is about to follow.
    pub uninstalling: bool,
    pub authority: Authority,
}

/// Who gets an object that its controller lets go of.
#[derive(Clone, Debug, PartialEq)]
pub struct NextOwner {
    pub group: GroupName,
    /// The revision that can take control now. With none, the group adopts the object later.
    pub revision: Option<OwnerReference>,
}

/// What the index says about one object that a group wants to let go of.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredBy {
    subject: Subject,
    /// Whoever still declares it: the group's own newest revision or its template, or else another group.
    pub next_owner: Option<NextOwner>,
    /// What the next owner's claim rests on, as the end of a sentence. Empty if it is certain.
    pub proviso: &'static str,
    /// Another group that declares it, even if the next owner is the group's own.
    pub rival: Option<GroupName>,
    /// What is declared or referred to inside it, in words.
    pub inside: Option<String>,
    /// The strongest request to keep it, of the other groups' leaving revisions.
    pub keep_annotation: Keep,
    /// Why the group itself may have claims that cannot be seen yet.
    pub unknown_within: Option<String>,
    /// Why any group may.
    pub unknown: Option<Undecided>,
}

/// Why it is not known who declares an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Undecided {
    pub why: String,
    pub reviews: Option<Box<PendingReviews>>,
}

impl From<String> for Undecided {
    fn from(why: String) -> Self {
        Self { why, reviews: None }
    }
}

/// The reviews of other groups' rights that the question about an object waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingReviews {
    id: ObjectId,
    /// When the question was first asked.
    since: Timestamp,
    pub groups: BTreeSet<GroupName>,
    /// Those of them that did not find the object's kind, which may be served by now.
    pub lacking_kind: BTreeSet<GroupName>,
}

/// The question that [`DeclaredBy`] answer, so that it can be asked again.
#[derive(Clone, Debug, PartialEq)]
struct Subject {
    group: GroupName,
    id: ObjectId,
    defines: Option<Arc<GroupKind>>,
    /// It is a packed Secret, which is also wanted by whoever refers to it.
    packed: Option<SecretId>,
}

impl DeclaredBy {
    /// The object in question.
    pub fn id(&self) -> &Identity {
        &self.subject.id
    }

    /// The group that asks.
    pub fn group(&self) -> &str {
        &self.subject.group
    }
}

/// A declarer: its group, and its position among that group's.
type Place = (GroupName, usize);

/// The declarations of every group, by object.
#[derive(Default)]
pub struct Index {
    /// Which groups depend on which.
    pub dependencies: Dependencies,
    now: Timestamp,
    /// Since when the question about an object has waited for reviews. They are judged as of then, since those of
    /// several groups might never be fresh all at once.
    waiting_since: HashMap<ObjectId, Timestamp>,
    groups: HashMap<GroupName, Declarations>,
    objects: BTreeMap<ObjectId, Vec<Place>>,
    /// For each namespace, the declarers that have an object in it.
    namespaces: HashMap<String, BTreeSet<Place>>,
    secrets: BTreeMap<SecretId, BTreeSet<GroupName>>,
    keeps: HashMap<GroupName, HashMap<ObjectId, Keep>>,
    unknown: BTreeMap<GroupName, String>,
}

impl Index {
    /// Sets the time of the questions that follow.
    pub fn advance_to(&mut self, now: Timestamp) {
        self.now = now;
        self.waiting_since.retain(|_, since| now < *since + PATIENCE);
    }

    /// Replaces what a group declares.
    pub fn update(&mut self, group: &GroupName, mut new: Declarations) {
        let old = self.groups.remove(group).unwrap_or_default();
        for position in 0..old.declarers.len().max(new.declarers.len()) {
            let [before, after] =
                [&old, &new].map(|each| each.declarers.get(position).map(|it| &it.inventory));
            if before.map(Arc::as_ptr) != after.map(Arc::as_ptr) {
                let place = (group.clone(), position);
                let [before, after] = [before, after].map(|all| all.into_iter().flat_map(|all| all.iter()));
                before.for_each(|entry| self.remove(&entry.id, &place));
                after.for_each(|entry| self.insert(&entry.id, &place));
            }
        }
        for id in &old.secrets {
            if self.secrets.get_mut(id).is_some_and(|users| users.remove(group) && users.is_empty()) {
                self.secrets.remove(id);
            }
        }
        for id in &new.secrets {
            self.secrets.entry(id.clone()).or_default().insert(group.clone());
        }
        self.keeps.remove(group);
        if !new.keeps.is_empty() {
            self.keeps.insert(group.clone(), std::mem::take(&mut new.keeps));
        }
        self.unknown.remove(group);
        self.unknown.extend(new.unknown_to_all.clone().map(|why| (group.clone(), why)));
        if !new.declarers.is_empty() || !new.secrets.is_empty() || new.unknown_within.is_some() {
            self.groups.insert(group.clone(), new);
        }
    }

    fn insert(&mut self, id: &ObjectId, place: &Place) {
        self.objects.entry(id.clone()).or_default().push(place.clone());
        if !id.namespace.is_empty() {
            self.namespaces.entry(id.namespace.clone()).or_default().insert(place.clone());
        }
    }

    fn remove(&mut self, id: &ObjectId, place: &Place) {
        if let Some(places) = self.objects.get_mut(id) {
            places.retain(|each| each != place);
            if places.is_empty() {
                self.objects.remove(id);
            }
        }
        if self.namespaces.get_mut(&id.namespace).is_some_and(|all| all.remove(place) && all.is_empty()) {
            self.namespaces.remove(&id.namespace);
        }
    }

    /// The declarers of a live object.
    fn places<'a>(&'a self, id: &'a Identity) -> impl Iterator<Item = &'a Place> {
        // Until its kind is discovered, a cluster-scoped object may be declared with a namespace.
        let is_it = move |other: &Identity| {
            other == id || (id.namespace.is_empty() && other.name == id.name && other.is(&id.group, &id.kind))
        };
        self.objects
            .range::<Identity, _>(id..)
            .take_while(move |(other, _)| is_it(other))
            .flat_map(|(_, places)| places)
    }

    fn declarer(&self, (group, position): &Place) -> &Declarer {
        &self.groups[group].declarers[*position]
    }

    /// The groups that declare a live object. One may come more than once.
    pub fn groups_declaring<'a>(&'a self, id: &'a Identity) -> impl Iterator<Item = &'a GroupName> {
        self.places(id).map(|(group, _)| group)
    }

    /// Each Secret that is referred to, with the groups that do so.
    pub fn secrets(&self) -> &BTreeMap<SecretId, BTreeSet<GroupName>> {
        &self.secrets
    }

    /// The claims on an object that `group` controls. `defines` is the kind that it adds, if it is a definition.
    pub fn declared_by(&self, group: &str, id: ObjectId, defines: Option<Arc<GroupKind>>) -> DeclaredBy {
        self.answer(Subject { group: group.into(), id, defines, packed: None })
    }

    /// The claims on a packed Secret that `group` no longer refers to.
    pub fn packed_declared_by(&self, group: &str, secret: &SecretId, id: ObjectId) -> DeclaredBy {
        self.answer(Subject { group: group.into(), id, defines: None, packed: Some(secret.clone()) })
    }

    /// What the groups other than `group` declare, as far as that decides about these objects of it. Their rights
    /// count as they were last reviewed.
    pub fn excerpt<'a>(
        &self,
        group: &str,
        objects: impl Iterator<Item = (&'a ObjectId, Option<&'a GroupKind>)>,
    ) -> Vec<(GroupName, Declarations)> {
        let mut names = BTreeSet::from_iter(self.keeps.keys());
        for (id, defines) in objects {
            names.extend(self.places(id).filter_map(|(name, _)| Some(self.groups.get_key_value(name)?.0)));
            let inside = Container::of(id, defines).map(|container| self.groups_inside(container));
            names.extend(inside.into_iter().flatten().filter(|name| ***name != *group).take(WITNESSES));
        }
        let lasting = |declarer: &Declarer| Declarer {
            authority: match &declarer.authority {
                Authority::Limited { writable, .. } => {
                    Authority::Limited { writable: writable.clone(), until: Timestamp::MAX }
                }
                other => other.clone(),
            },
            next_owner: declarer.next_owner.clone(),
            inventory: declarer.inventory.clone(),
            uninstalling: declarer.uninstalling,
        };
        let copy = |name: &GroupName| {
            let mut copy = Declarations {
                keeps: self.keeps.get(name).cloned().unwrap_or_default(),
                ..Default::default()
            };
            if let Some(Declarations { declarers, secrets, forbidden_secrets, .. }) = self.groups.get(name) {
                copy.declarers = declarers.iter().map(lasting).collect();
                (copy.secrets, copy.forbidden_secrets) = (secrets.clone(), forbidden_secrets.clone());
            }
            (name.clone(), copy)
        };
        names.into_iter().filter(|name| ***name != *group).map(copy).collect()
    }

    /// The groups that declare something in a container, or refer to a Secret there.
    fn groups_inside(&self, container: Container) -> BTreeSet<&GroupName> {
        match container {
            Container::Namespace(name) => {
                let declaring = self.namespaces.get(name).into_iter().flatten().map(|(group, _)| group);
                declaring.chain(self.secrets_in(name).flat_map(|(_, users)| users)).collect()
            }
            Container::Definition(group, kind) => {
                self.objects_of(group, kind).flat_map(|(_, places)| places).map(|(group, _)| group).collect()
            }
        }
    }

    fn secrets_in(&self, namespace: &str) -> impl Iterator<Item = (&SecretId, &BTreeSet<GroupName>)> {
        let first = SecretId { namespace: namespace.into(), name: String::new() };
        self.secrets.range(first.clone()..).take_while(move |(id, _)| id.namespace == first.namespace)
    }

    fn objects_of(&self, group: &str, kind: &str) -> impl Iterator<Item = (&ObjectId, &Vec<Place>)> {
        let first = Identity {
            group: group.into(),
            kind: kind.into(),
            name: String::new(),
            namespace: String::new(),
        };
        self.objects
            .range::<Identity, _>(&first..)
            .take_while(move |(id, _)| id.is(&first.group, &first.kind))
    }

    /// Notes that a question waits for these reviews, so that it is asked again as of the same time.
    pub fn await_reviews(&mut self, reviews: &PendingReviews) {
        self.waiting_since.insert(reviews.id.clone(), reviews.since);
    }

    /// Whether the index still says the same.
    pub fn confirms(&self, declared_by: &DeclaredBy, is_hand_over: bool) -> bool {
        let now = self.answer(declared_by.subject.clone());
        // A hand-over deletes nothing, so it needs no proof about other groups.
        let unknown = if is_hand_over { declared_by.unknown.clone() } else { now.unknown.clone() };
        DeclaredBy { unknown, ..now } == *declared_by
    }

    /// The groups besides the one that is `asking` that refer to a Secret, and may read it.
    fn other_users<'a>(
        &'a self,
        secret: &'a SecretId,
        asking: &'a str,
    ) -> impl Iterator<Item = &'a GroupName> {
        let users = self.secrets.get(secret).into_iter().flatten();
        users.filter(move |user| ***user != *asking && !self.groups[*user].forbidden_secrets.contains(secret))
    }

    fn answer(&self, subject: Subject) -> DeclaredBy {
        let since = self.waiting_since.get(&subject.id).copied().unwrap_or(self.now);
        let reviews = PendingReviews {
            id: subject.id.clone(),
            since,
            groups: BTreeSet::new(),
            lacking_kind: BTreeSet::new(),
        };
        let mut inquiry = Inquiry { index: self, asking: &subject.group, reviews };
        let places: Vec<_> =
            self.places(&subject.id).filter(|place| inquiry.honours(place, &subject.id)).collect();
        let preference = |place: &&Place| {
            let (own, declarer) = (place.0 == subject.group, self.declarer(place));
            (own, own || !declarer.uninstalling, declarer.next_owner.revision.is_some(), (*place).clone())
        };
        let declarer = places.iter().copied().max_by_key(preference).map(|place| self.declarer(place));
        let users = subject.packed.iter().flat_map(|secret| self.other_users(secret, &subject.group));
        let referred = users.map(|user| NextOwner { group: user.clone(), revision: None });
        let next_owner = declarer.map(|each| each.next_owner.clone()).into_iter().chain(referred).next();
        let inside =
            Container::of(&subject.id, subject.defines.as_deref()).and_then(|each| inquiry.inside(each));
        let review =
            inquiry.reviews.groups.first().map(|group| format!("the rights of {group} are being reviewed"));
        let reviews = review.is_some().then(|| inquiry.reviews.into());
        let others = self.keeps.iter().filter(|(group, _)| **group != subject.group);
        let keeps = others.filter_map(|(_, keeps)| keeps.get(&subject.id).copied());
        let rivals = places.iter().map(|(group, _)| group).filter(|group| **group != subject.group);
        DeclaredBy {
            keep_annotation: keeps.max().unwrap_or_default(),
            rival: rivals.min().cloned(),
            next_owner,
            proviso: declarer.map_or("", |each| each.authority.proviso()),
            inside,
            unknown_within: self.groups.get(&subject.group).and_then(|own| own.unknown_within.clone()),
            unknown: self.unknown.values().next().cloned().or(review).map(|why| Undecided { why, reviews }),
            subject,
        }
    }
}

/// One group's look at the declarations. Another group's count only as far as its account's rights reach.
struct Inquiry<'a> {
    index: &'a Index,
    asking: &'a str,
    /// The groups whose rights were wanted and are not known.
    reviews: PendingReviews,
}

impl Inquiry<'_> {
    fn honours(&mut self, place: &Place, id: &Identity) -> bool {
        let group = &place.0;
        if **group == *self.asking {
            return true;
        }
        let reaches = self.index.declarer(place).authority.reaches(id, self.reviews.since);
        let is_outdated = |(type_, looked_at): &(Arc<ObjectType>, Timestamp)| {
            id.is(&type_.group, &type_.kind) && *looked_at < self.reviews.since
        };
        let lacks_kind = reaches != Some(true) && self.index.groups[group].unserved.iter().any(is_outdated);
        self.reviews.lacking_kind.extend(lacks_kind.then(|| group.clone()));
        self.reviews.groups.extend((lacks_kind || reaches.is_none()).then(|| group.clone()));
        reaches == Some(true)
    }

    fn inside(&mut self, container: Container) -> Option<String> {
        let (index, asking) = (self.index, self.asking);
        let mut stays =
            |place: &Place, id: &Identity| !index.declarer(place).uninstalling && self.honours(place, id);
        let declared = |(place, id): (&Place, &ObjectId)| {
            format!("{id}, which {} declares{}", place.0, index.declarer(place).authority.proviso())
        };
        match container {
            Container::Namespace(name) => {
                let mut objects = index.namespaces.get(name).into_iter().flatten().flat_map(|place| {
                    index.declarer(place).inventory.iter().map(move |entry| (place, &entry.id))
                });
                let needs =
                    |user: &&GroupName| index.groups[*user].declarers.iter().any(|each| !each.uninstalling);
                let mut referred = index.secrets_in(name).filter_map(|(id, _)| {
                    Some(format!("a Secret that {} refers to", index.other_users(id, asking).find(needs)?))
                });
                let object = objects.find(|(place, id)| id.namespace == name && stays(place, id));
                object.map(declared).or_else(|| referred.next())
            }
            Container::Definition(group, kind) => index
                .objects_of(group, kind)
                .find_map(|(id, places)| Some((places.iter().find(|place| stays(place, id))?, id)))
                .map(declared),
        }
    }
}

/// How far other groups honour what a revision or a template declares.
#[derive(Clone)]
pub enum Authority {
    Full,
    /// Taken as full by a forecast, which cannot review another group's account.
    Presumed,
    /// Only for the objects that its account may write, as that was known `until` then.
    Limited {
        writable: Arc<HashSet<ObjectId>>,
        until: Timestamp,
    },
}

impl Authority {
    /// Whether it reaches the object. `None` if that must be reviewed first.
    pub fn reaches(&self, id: &Identity, now: Timestamp) -> Option<bool> {
        match self {
            Self::Full | Self::Presumed => Some(true),
            Self::Limited { writable, until } => (now < *until).then(|| writable.contains(id)),
        }
    }

    /// What to add to a sentence that rests on it.
    pub fn proviso(&self) -> &'static str {
        if matches!(self, Self::Presumed) { ", if its account may write that" } else { "" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn widget() -> Entry {
        let type_ = Arc::new(ObjectType::new("example.com/v1", "Widget"));
        Entry::undeclared(Identity::new(&type_, "shop".into(), "a".into()), type_, 1)
    }

    /// A group that declares the widget, by a review that holds `until` then.
    fn claimant(group: &str, may_write: bool, until: Timestamp) -> Declarations {
        let writable = Arc::new(may_write.then(|| widget().id).into_iter().collect());
        let declarer = Declarer {
            next_owner: NextOwner { group: group.into(), revision: None },
            inventory: [widget()].into(),
            uninstalling: false,
            authority: Authority::Limited { writable, until },
        };
        Declarations { declarers: vec![declarer], ..Default::default() }
    }

    #[test]
    fn reviews_that_expire_by_turns_do_not_prolong_a_wait() {
        let mut index = Index::default();
        let mut waits = |second, [first, other]: [i64; 2]| {
            index.update(&"first".into(), claimant("first", false, at(first)));
            index.update(&"other".into(), claimant("other", false, at(other)));
            index.advance_to(at(second));
            let undecided = index.declared_by("ours", widget().id, None).unknown;
            undecided.and_then(|it| it.reviews).inspect(|reviews| index.await_reviews(reviews)).is_some()
        };
        assert!(waits(10, [9, 11]));
        assert!(!waits(12, [15, 11]));
        assert!(waits(30, [15, 11]), "a later question needs new reviews");
    }

    #[test]
    fn a_kind_that_was_not_found_is_looked_for_once_more_before_a_claim_is_void() {
        let namespace = Identity::new(&ObjectType::new("v1", "Namespace"), String::new(), "shop".into());
        for id in [widget().id, namespace] {
            let mut index = Index::default();
            let mut ask = |second, looked_at: Option<i64>| {
                let unserved = Vec::from_iter(looked_at.map(|second| (widget().type_, at(second))));
                let claimant = claimant("theirs", looked_at.is_none(), Timestamp::MAX);
                index.update(&"theirs".into(), Declarations { unserved, ..claimant });
                index.advance_to(at(second));
                let declared_by = index.declared_by("ours", id.clone(), None);
                if let Some(undecided) = &declared_by.unknown {
                    let reviews = undecided.reviews.as_ref().unwrap();
                    assert!(reviews.lacking_kind.contains("theirs"));
                    index.await_reviews(reviews);
                }
                declared_by
                    .unknown
                    .is_none()
                    .then_some(declared_by.next_owner.is_some() || declared_by.inside.is_some())
            };
            assert_eq!(ask(10, Some(5)), None);
            assert_eq!(ask(12, Some(11)), Some(false));
            assert_eq!(ask(13, None), Some(true));
        }
    }
}
