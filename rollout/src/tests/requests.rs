//! What kube-apiserver and our own API answer to the controller's actions.

use std::{panic, sync::Arc};

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use objectset_openapi::keys;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, ObjectEvent},
    objects::{
        DEFINITION, Name, OBJECTS, Object, STATEFUL_SET, Spec, TEMPLATED_CLAIM, containers, holds, id,
        keep_value, name_of, sized, twin,
    },
};
use crate::{
    base::{Failure, ObjectType, Outcome, Resource},
    desired::meta,
    observed::{Contents, Found, Live, SecretContent, Volumes},
    request::{Action, Deleted, ObjectAction, RecordAction, RecordWrite, Request},
    write::{Apply, ApplyReply, ClaimChange, Growth, Patch, Predecessor, Trace, Written},
};

fn merge(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(members) => members.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        other => *target = other.clone(),
    }
    target.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
}

impl Cluster {
    pub fn answer(&mut self, action: &mut Action) -> Outcome {
        let found = |objects| Found { objects, gap: None };
        match action {
            Action::Discover(type_, reply) => reply.set(self.watch(type_)),
            Action::FetchSecret { id, keys, budget, reply, .. } => {
                let stored = &self.secrets[&id.name];
                let secret = stored.content.as_ref().map(|manifest| Secret {
                    metadata: ObjectMeta {
                        resource_version: Some(stored.version.to_string()),
                        ..Default::default()
                    },
                    data: Some([("manifest".into(), ByteString(manifest.to_string().into()))].into()),
                    immutable: Some(true),
                    ..Default::default()
                });
                reply.set(secret.map(|secret| SecretContent::unpack(secret, keys, *budget).into()))
            }
            Action::FindDependents { owner, reply, .. } => {
                reply.set(found(self.lives().filter(|live| live.is_owned_by(owner)).collect()))
            }
            Action::FindReleased { group, reply, .. } => {
                reply.set(found(self.lives().filter(|live| live.released_by() == Some(group)).collect()))
            }
            Action::FindVolumes { revision, scope, reply } => {
                self.volumes_surveyed.insert(revision.clone(), self.version);
                reply.set(self.volumes(&scope.namespaces()).into())
            }
            Action::ReviewRights { reply, .. } => reply.set(Vec::new()),
            Action::Ask(_, reply) => reply.set(false),
            Action::Probe(job, reply) => reply.set(job.run()),
            Action::Plan(request, reply) => reply.set(self.plan(request)?),
            Action::Object(action) => self.request(action)?,
            Action::Record(action) => self.write_record(action)?,
            Action::OwnSecret { .. } | Action::DeleteSecret { .. } => panic!("no Secret is a packed one"),
        }
        Ok(())
    }

    fn lives(&self) -> impl Iterator<Item = Live> {
        self.objects.iter().map(|(name, object)| object.observation(*name).live)
    }

    fn volumes(&self, namespaces: &[&str]) -> Volumes {
        let is_listed = |live: &Live| ["", &live.id.namespace].iter().any(|name| namespaces.contains(name));
        let mut volumes =
            Volumes::new(self.lives().filter(|live| live.id.is_volume() && is_listed(live)).collect());
        while let Some(type_) = volumes.next_owner_kind() {
            self.lives().filter(|live| live.type_ == type_).for_each(|live| volumes.add_owner(live));
        }
        self.lives().filter(|live| live.id.is_stateful_set()).for_each(|live| volumes.add_stateful_set(live));
        volumes
    }

    /// Starts the watch of a kind. What it lists arrives later, like any event.
    fn watch(&mut self, type_: &Arc<ObjectType>) -> Option<Arc<Resource>> {
        if type_.kind == "Widget" && !self.objects.contains_key(&DEFINITION) {
            self.widgets_missed_at = Some(self.now);
            return None;
        }
        let listed = self
            .objects
            .iter()
            .filter(|(name, object)| id(**name).kind == type_.kind && object.group.is_some());
        let listed = listed.map(|(name, object)| ObjectEvent::Changed {
            name: *name,
            object: object.clone(),
            previous: None,
        });
        self.object_events.entry(type_.kind.clone()).or_insert(listed.collect());
        let namespaced = OBJECTS.iter().any(|(id, each)| each == type_ && !id.namespace.is_empty());
        Some(Arc::new(Resource { type_: type_.clone(), plural: "objects".into(), namespaced, watched: true }))
    }

    fn write_record(&mut self, RecordAction { name, version, write, .. }: &RecordAction) -> Outcome {
        let is_at = |metadata: &ObjectMeta| metadata.resource_version == *version;
        let set_is_current = self.sets.get(name).is_some_and(|set| is_at(&set.metadata));
        let owner_lives = |metadata: &ObjectMeta| {
            let owner = meta::controller(metadata)
                .and_then(|owner| Some((owner, self.deployments.get(&owner.name)?)));
            owner.is_some_and(|(owner, it)| {
                meta::uid(&it.metadata) == owner.uid && !meta::is_deleting(&it.metadata)
            })
        };
        match write {
            RecordWrite::CreateSet(set, origin)
                if !self.sets.contains_key(name) && owner_lives(&set.metadata) =>
            {
                let templates = self.deployments.values().map(|each| (&each.metadata, each.phases()));
                let mut records =
                    templates.chain(self.sets.values().map(|each| (&each.metadata, each.phases())));
                let (_, phases) =
                    records.find(|(metadata, _)| origin.is(metadata)).ok_or(Failure::Conflict)?;
                let mut set = (**set).clone();
                set.spec.phases = phases.to_vec();
                self.check_new_set(&set);
                self.check_approval(&set);
                self.sets.insert(name.clone(), set);
                let now = Time(self.now);
                self.edit_set(name, |set| set.metadata.creation_timestamp = Some(now));
            }
            RecordWrite::PatchSet(patch) if set_is_current => {
                let (mut metadata, state) =
                    (json!(self.sets[name].metadata), &patch["spec"]["lifecycleState"]);
                merge(&mut metadata, &patch["metadata"]);
                let metadata: ObjectMeta = serde_json::from_value(metadata).unwrap();
                if metadata.owner_references != self.sets[name].metadata.owner_references
                    && !owner_lives(&metadata)
                {
                    return Err(Failure::Conflict);
                }
                self.edit_set(name, |set| {
                    set.metadata = metadata;
                    set.spec.lifecycle_state =
                        serde_json::from_value(state.clone()).unwrap_or(set.spec.lifecycle_state);
                });
            }
            RecordWrite::DeleteSet(_) if set_is_current => self.delete_set(name, false),
            RecordWrite::SetStatus(new, _) if set_is_current => {
                new.status.completed_at.iter().for_each(|_| self.check_completion(new));
                if new.status.completed_at != self.sets[name].status.completed_at {
                    self.check_first_completion(new);
                }
                self.edit_set(name, |set| set.status = new.status.clone());
            }
            RecordWrite::DeploymentStatus(new, _)
                if self.deployments.get(name).is_some_and(|it| is_at(&it.metadata)) =>
            {
                let template = new.spec.template.metadata.labels["template"].clone();
                self.planned_templates.insert(meta::uid(&new.metadata).into(), template);
                self.edit_deployment(name, |deployment| deployment.status = new.status.clone());
            }
            _ => return Err(Failure::Conflict),
        }
        Ok(())
    }

    fn request(&mut self, action: &mut ObjectAction) -> Outcome {
        let (name, revision) = (name_of(&action.id), action.revision_uid().to_owned());
        match (&mut action.request, self.objects.get(&name).cloned()) {
            (Request::Apply(apply, reply), live) => reply.set(self.apply(name, live, apply)?),
            (Request::Survey { with_owners, reply }, _) => {
                reply.set(Some(self.survey(name, *with_owners).into()))
            }
            (Request::Inspect(reply), _) => reply.set(Some(Box::default())),
            (Request::GrowClaims(growth, reply), _) => reply.set(Vec::from_iter(self.grow_claim(growth))),
            (Request::Read(reply), live) => reply.set(live.map(|live| live.observation(name).into())),
            (Request::Patch(_, reply), None) => reply.set(None),
            (Request::Patch(patch, reply), Some(live)) => {
                let patched = self.patched(name, live, patch, &revision)?;
                reply.set(self.put(name, Some(patched)))
            }
            (Request::Delete(.., reply), None) => reply.set(Deleted::Gone),
            (Request::Delete(version, _, reply), Some(live)) if *version == live.version => {
                self.deletions += 1;
                self.deleted.insert(name);
                let is_controller = live.controller().is_some_and(|owner| owner.uid == revision);
                self.coverage.displacements +=
                    u64::from(twin(name).is_some() && live.anchored && !is_controller);
                reply.set(self.delete(name))
            }
            (Request::Delete(..), _) => return Err(Failure::Conflict),
        }
        Ok(())
    }

    fn grow_claim(&mut self, growth: &Growth) -> Option<ClaimChange> {
        let size = self.objects.get(&TEMPLATED_CLAIM)?.size;
        let claim = json!({"spec": sized(size), "status": {"phase": "Bound"}});
        let change = growth.change(&OBJECTS[TEMPLATED_CLAIM].0, &claim)?;
        let wanted = change.patch(&claim)?["spec"]["resources"]["requests"]["storage"].as_u64()? as u8;
        if wanted <= size {
            self.fail("a claim shrinks");
        }
        if !growth.dry_run {
            self.coverage.grown_claims += 1;
            self.edit(TEMPLATED_CLAIM, |claim| claim.size = wanted);
        }
        Some(change)
    }

    /// The refusal of an Ingress whose twin the group has.
    fn refusal_for_twin(&self, name: Name, apply: &Apply) -> Option<Result<ApplyReply, Failure>> {
        let (name, twin) = self.objects.get_key_value(&twin(name).filter(|_| !self.allows_twins)?)?;
        self.set_of(twin.controller()?).filter(|set| set.spec.group == apply.group)?;
        let reason = format!("that host belongs to {}.", id(*name).name);
        let suspect = apply.shortage(&reason).suspects().first().map(|id| Arc::clone(id));
        let proof = |id| Predecessor {
            id,
            uid: twin.version.uid.clone(),
            reason: reason.clone(),
            holds_quota: false,
        };
        Some(suspect.map(|id| ApplyReply::HeldUp(proof(id).into())).ok_or(Failure::Rejected(reason.clone())))
    }

    fn patched(
        &mut self,
        name: Name,
        mut live: Object,
        request: &Patch,
        revision: &str,
    ) -> Result<Object, Failure> {
        let patch = request.body();
        if patch["metadata"]["uid"] != *live.version.uid
            || patch["metadata"]["resourceVersion"] != *live.version.resource_version
        {
            return Err(Failure::Conflict);
        }
        match request {
            Patch::Disown(owner_change) => {
                let (labels, annotations) = (&patch["metadata"]["labels"], &patch["metadata"]["annotations"]);
                live.group =
                    labels.get(keys::OWNER_NAME).map_or(live.group, |group| group.as_str().map(String::from));
                if let Some(number) = annotations.get(keys::REVISION) {
                    live.revision = number.as_str().map(|number| number.parse().unwrap());
                }
                live.spec.keep = keep_value(&annotations[keys::KEEP]).or(live.spec.keep);
                if annotations[keys::RELEASED].is_string() {
                    (live.released_by, live.written) = (Some(revision.into()), true);
                    self.coverage.released(name, &live);
                }
                if let Some(set) = annotations.get(keys::DISCARDED_BY) {
                    live.discarded_by = set.as_str().map(String::from);
                }
                self.coverage.released_copies += u64::from(owner_change.trace == Trace::Erased);
                live.set_owners(&owner_change.owners);
            }
            Patch::Anchor(_, owners) | Patch::TakeControl(_, owners) => {
                self.coverage.recovered_hooks += u64::from(matches!(request, Patch::TakeControl(..)));
                live.set_owners(owners);
            }
            Patch::RetainClaims(_) => (live.retains, live.drifted) = (true, true),
        }
        Ok(live)
    }

    fn survey(&mut self, container: Name, with_owners: bool) -> Contents {
        self.surveyed.insert(container, self.version);
        let (mut contents, lives) =
            (Contents::default(), self.objects.iter().map(|(name, it)| (*name, it.observation(*name).live)));
        lives
            .clone()
            .filter(|(name, _)| holds(container, *name))
            .for_each(|(_, live)| assert!(contents.add(live)));
        while let Some((owner, _)) = contents.next_owner().filter(|_| with_owners) {
            if owner.kind != "Rival" {
                contents.add_owner(
                    &owner,
                    lives.clone().map(|(_, live)| live).find(|live| live.version.uid == owner.uid),
                );
            }
        }
        contents
    }

    /// Whether the object's Namespace and definition are there to create it in.
    pub fn has_place_for(&self, name: Name) -> bool {
        containers(name).all(|container| self.objects.get(&container).is_some_and(|it| !it.terminating))
    }

    fn apply(&mut self, name: Name, live: Option<Object>, apply: &Apply) -> Result<ApplyReply, Failure> {
        let spec = Spec::of(&serde_json::from_str(&apply.body(None).unwrap()).unwrap());
        let same_value = live.as_ref().is_some_and(|live| live.spec.value == spec.value);
        match &live {
            _ if holds(DEFINITION, name) && !self.objects.contains_key(&DEFINITION) => Err(Failure::KindGone),
            _ if apply.target.as_ref() != live.as_ref().map(|live| &live.version) => Err(Failure::Conflict),
            Some(live) if live.drifted && apply.comparison().is_some() => {
                Ok(ApplyReply::Drifted("/spec".into()))
            }
            None if !self.has_place_for(name) => Err(Failure::Rejected("it has no place".into())),
            None if let Some(refusal) = self.refusal_for_twin(name, apply) => refusal,
            Some(_) if id(name).is_job() && !same_value => Ok(ApplyReply::Immutable(
                apply.refusal("a Job is immutable".into(), &Value::Null).unwrap().into(),
            )),
            _ if apply.dry_run => Ok(ApplyReply::Accepted),
            _ => {
                let (is_new, live) = (live.is_none(), live.unwrap_or_default());
                self.created.extend(is_new.then_some(name));
                let is_slow = ["Thing", "Job", "Widget"].contains(&&*id(name).kind);
                let mut object = Object {
                    group: Some(apply.group.clone()),
                    revision: Some(apply.revision),
                    healthy: !is_slow || (live.healthy && same_value),
                    terminating: live.terminating,
                    written: true,
                    filled: live.filled,
                    hides_filling: live.hides_filling,
                    spec,
                    ..Default::default()
                };
                object.set_owners(&apply.owners);
                if name == STATEFUL_SET && is_new && !self.objects.contains_key(&TEMPLATED_CLAIM) {
                    self.put(
                        TEMPLATED_CLAIM,
                        Some(Object { healthy: true, size: spec.value, ..Default::default() }),
                    );
                }
                let object = *self.put(name, Some(object)).ok_or(Failure::Conflict)?;
                Ok(ApplyReply::Applied(
                    Written { object, was_unchanged: false, alteration: None, repaired: None }.into(),
                ))
            }
        }
    }
}
