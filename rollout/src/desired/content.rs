//! The manifests of a revision or a template, with their references resolved.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use objectset_openapi::{
    RawJson,
    v1::{ObservedPhase, Phase},
};
use ring::digest::{Context, SHA256};

use crate::{
    base::{Identity, ObjectId, Reason},
    desired::{
        Lookup, Manifest, Resolver, SecretId, inherited_hooks,
        inventory::{self, Entry},
    },
};

/// What a revision or a template declares, as far as that is known.
#[derive(Default)]
pub struct Content {
    /// The manifests, in the shape of the phases. One stays when its Secret goes.
    pub phases: Vec<Vec<Option<Manifest>>>,
    /// A reference has yet to be read.
    pub loading: bool,
    /// Reading one has failed, and may succeed in a moment.
    pub retrying: bool,
    /// The first Secret that could not be read, as opposed to one that is missing.
    pub unreadable: Option<Box<SecretId>>,
    /// Why the manifests cannot be trusted.
    pub unresolved: Option<Fault>,
    /// Why they cannot be applied, although they are known.
    pub invalid: Option<Fault>,
    /// The digest of each phase. Empty until everything is resolved.
    pub digests: Vec<ObservedPhase>,
    /// The declared objects that are known, from the manifests or else from the set's annotation.
    pub inventory: Arc<[Entry]>,
    /// No declared object is missing from the inventory.
    pub inventory_is_complete: bool,
    /// The objects that come from Secrets, as their manifests name them. Empty until everything is resolved.
    pub referenced: Vec<Entry>,
    /// The workloads that one of its autoscalers targets.
    pub autoscaled: HashSet<ObjectId>,
    /// The claims that its workloads mount. Hooks do not count, since they may wait for the claims.
    pub mounted: HashSet<ObjectId>,
    /// The phase of each manifest, and its position there.
    places: HashMap<ObjectId, (usize, usize)>,
    /// What is wrong with an inline manifest, by its place.
    unparsable: HashMap<(usize, usize), String>,
}

/// What a set has stored about its own content. A template has none of it.
#[derive(Default)]
pub struct Stored<'a> {
    /// The digests in `status.observedPhases`.
    pub pinned: &'a [ObservedPhase],
    /// The annotation `inventory`.
    pub inventory: Option<&'a str>,
    /// The annotation `inherited-hooks`.
    pub inherited_hooks: Option<&'a str>,
}

impl Content {
    /// Takes the inline manifests out of `phases`, and leaves the digest of each in its place. Phases that were
    /// equal stay so, and take little memory.
    pub fn take_from(phases: &mut [Phase]) -> Self {
        let mut content = Self { phases: Vec::with_capacity(phases.len()), ..Self::default() };
        for (index, phase) in phases.iter_mut().enumerate() {
            let mut slots = vec![None; phase.objects.len()];
            for (position, entry) in phase.objects.iter_mut().enumerate() {
                let Some(json) = &mut entry.object else { continue };
                let digest = match Manifest::parse(json.clone()) {
                    Ok(manifest) => slots[position].insert(manifest).digest,
                    Err(fault) => {
                        content.unparsable.insert((index, position), fault);
                        ring::digest::digest(&SHA256, json.as_ref())
                    }
                };
                *json = RawJson::from_canonical(&format!("\"{}\"", hex::encode(digest)));
            }
            content.phases.push(slots);
        }
        content
    }

    /// Forgets all that can be found out again from `phases`, the Secrets and the cluster.
    pub fn rest(&mut self, phases: &[Phase]) {
        let Self { phases: mut manifests, unparsable, .. } = std::mem::take(self);
        let entries = phases.iter().flat_map(|phase| &phase.objects);
        let referenced =
            entries.zip(manifests.iter_mut().flatten()).filter(|(entry, _)| entry.reference.is_some());
        referenced.for_each(|(_, slot)| *slot = None);
        (self.phases, self.unparsable) = (manifests, unparsable);
    }

    /// The manifests that are known.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.phases.iter().flatten().flatten()
    }

    /// The manifest of an object, if the content can be trusted.
    pub fn manifest(&self, id: &Identity) -> Option<&Manifest> {
        let (phase, position) = self.places.get(id).filter(|_| self.is_resolved())?;
        self.phases[*phase][*position].as_ref()
    }

    /// Whether applying the object's manifest would do just what `other`'s has done.
    pub fn declares_same(&self, other: &Self, id: &Identity) -> bool {
        self.manifest(id).zip(other.manifest(id)).is_some_and(|(ours, theirs)| {
            ours.digest.as_ref() == theirs.digest.as_ref()
                && ours.hook.is_none()
                && self.autoscaled.contains(id) == other.autoscaled.contains(id)
        })
    }

    /// Why the manifests cannot be applied, unless they are only being read.
    pub fn fault(&self) -> Option<&Fault> {
        self.unresolved.as_ref().or(self.invalid.as_ref())
    }

    /// Whether every manifest is known, and is what was pinned.
    pub fn is_resolved(&self) -> bool {
        !self.digests.is_empty() && self.unresolved.is_none()
    }

    /// Brings everything up to date with the Secrets and kinds that are known now.
    pub fn resolve(&mut self, phases: &[Phase], stored: &Stored, resolver: &impl Resolver) {
        self.load(phases, resolver);
        self.compare_digests(phases, stored.pinned);
        self.take_inventory(phases, stored, resolver);
        self.invalid = self.settle_identities(phases, resolver);
        self.autoscaled = self.manifests().filter_map(|manifest| manifest.scales.clone()).collect();
        let consumers = self.manifests().filter(|manifest| manifest.hook.is_none() && manifest.is_awaited);
        self.mounted = consumers.flat_map(|manifest| manifest.mounts.iter().cloned()).collect();
        // What an earlier release has pinned goes on, whatever its annotations say. Nothing else is pinned.
        if let Some(fault) = self.unknown_setting().filter(|_| stored.pinned.is_empty()) {
            self.invalid = Some(fault);
            self.digests.clear();
        }
    }

    fn compare_digests(&mut self, phases: &[Phase], pinned: &[ObservedPhase]) {
        self.digests.clear();
        if !self.loading && self.unresolved.is_none() {
            self.digests = phases.iter().zip(&self.phases).map(digest).collect();
            let changed =
                (0..phases.len()).find(|&at| pinned.get(at).is_some_and(|pin| *pin != self.digests[at]));
            self.unresolved = changed.map(|phase| {
                let message = "its referenced content has changed since it was pinned: restore the Secrets, or make a new revision";
                Fault { phase, reason: Reason::PreconditionsNotMet, message: message.into() }
            });
        }
    }

    fn take_inventory(&mut self, phases: &[Phase], stored: &Stored, resolver: &impl Resolver) {
        let (mut entries, mut referenced) = (Vec::new(), Vec::new());
        for (index, (phase, slots)) in phases.iter().zip(&self.phases).enumerate() {
            for (object, slot) in phase.objects.iter().zip(slots) {
                let list = if object.reference.is_some() { &mut referenced } else { &mut entries };
                list.extend(slot.iter().map(|manifest| Entry::of(manifest, index)));
            }
        }
        let noted = stored.inventory.filter(|_| !self.is_resolved() && stored.pinned.len() == phases.len());
        let noted = noted.and_then(|annotation| inventory::decode(annotation, stored.pinned));
        self.inventory_is_complete = self.is_resolved() || noted.is_some();
        entries.extend_from_slice(noted.as_ref().unwrap_or(&referenced));
        entries.extend(stored.inherited_hooks.into_iter().flat_map(inherited_hooks::inherited));
        entries.iter_mut().for_each(|entry| settle_scope(&mut entry.id, resolver));
        // The index tells by the pointer that nothing has changed.
        if *self.inventory != *entries {
            self.inventory = entries.into();
        }
        self.referenced = if self.is_resolved() { referenced } else { Vec::new() };
    }

    fn unknown_setting(&self) -> Option<Fault> {
        self.phases.iter().enumerate().find_map(|(phase, manifests)| {
            let mut manifests = manifests.iter().flatten();
            let message = manifests
                .find_map(|each| Some(format!("{}: {}", each.id, each.unknown_setting.as_ref()?)))?;
            Some(Fault { phase, reason: Reason::InvalidSpecification, message })
        })
    }

    fn load(&mut self, phases: &[Phase], resolver: &impl Resolver) {
        (self.loading, self.retrying, self.unreadable, self.unresolved) = Default::default();
        for (index, (phase, slots)) in phases.iter().zip(&mut self.phases).enumerate() {
            for (position, (object, slot)) in phase.objects.iter().zip(slots).enumerate() {
                let mut fail = |reason, message: String| {
                    let message = format!("objects[{position}]: {message}");
                    self.unresolved.get_or_insert(Fault { phase: index, reason, message });
                };
                if let Some(reference) = &object.reference {
                    let id = resolver.secret_of(reference);
                    let trouble = resolver.read_trouble(&id);
                    self.retrying |= trouble.is_brief;
                    if self.unreadable.is_none() && trouble.is_unreadable {
                        self.unreadable = Some(id.clone().into());
                    }
                    match resolver.lookup(&id, &reference.key) {
                        Lookup::Loading => self.loading = true,
                        Lookup::Found(manifest) => *slot = Some(manifest.clone()),
                        Lookup::Fault(reason, message) => fail(reason, message),
                    }
                } else if let Some(fault) = self.unparsable.get(&(index, position)) {
                    fail(Reason::InvalidSpecification, fault.clone());
                }
            }
        }
    }

    /// Drops the namespace of cluster-scoped objects, and finds what is wrong with the result.
    fn settle_identities(&mut self, phases: &[Phase], resolver: &impl Resolver) -> Option<Fault> {
        let (mut seen, mut fault) = (HashMap::new(), None);
        for (phase, slots) in self.phases.iter_mut().enumerate() {
            let mut fail = |message| {
                fault.get_or_insert(Fault { phase, reason: Reason::InvalidSpecification, message });
            };
            for (position, slot) in slots.iter_mut().enumerate() {
                let Some(Manifest { id, .. }) = slot else { continue };
                if id.namespace.is_empty() && resolver.is_namespaced(id) == Some(true) {
                    fail(format!("{id} needs a metadata.namespace"));
                }
                settle_scope(id, resolver);
                if let Some((first, _)) = seen.insert(id.clone(), (phase, position)) {
                    fail(format!("{id} is declared twice, first in phase {:?}", phases[first].name));
                }
            }
        }
        self.places = seen;
        fault
    }
}

/// Drops the namespace of a cluster-scoped object, as kube-apiserver does.
fn settle_scope(id: &mut ObjectId, resolver: &impl Resolver) {
    if !id.namespace.is_empty() && resolver.is_namespaced(id) == Some(false) {
        *id = Arc::new(Identity { namespace: String::new(), ..(**id).clone() });
    }
}

fn digest((phase, manifests): (&Phase, &Vec<Option<Manifest>>)) -> ObservedPhase {
    let mut context = Context::new(&SHA256);
    manifests.iter().flatten().for_each(|manifest| context.update(manifest.digest.as_ref()));
    ObservedPhase { name: phase.name.clone(), digest: format!("sha256:{}", hex::encode(context.finish())) }
}

/// A problem of a whole revision.
pub struct Fault {
    pub phase: usize,
    pub reason: Reason,
    pub message: String,
}
