//! Turns a deployment's template into revisions, and their status into the deployment's.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::{
    keys, limits,
    progress::{INVALID, PRECONDITIONS_NOT_MET, PROGRESSING},
    v1::{
        ClusterObjectDeployment, ClusterObjectSet, DEFAULT_REVISION_HISTORY_LIMIT, FailurePolicy,
        ReplacePolicy, SetSpec, Template, TemplateMetadata, TemplateSpec,
    },
};
use serde_json::json;

use crate::{
    Failure, Origin, Purpose, RecordWrite,
    decide::{plan::Plan, record_writes::RecordWrites},
    desired::{
        content::Content,
        hook::Occasion,
        meta::{self, controller_uid, is_deleting},
        records::{Records, is_active, is_torn_down},
        rollback::{has_failed, has_pinned, is_rollback},
        secrets::Secrets,
        template::template_hash,
    },
    rights::review::Review,
    status::deployment::{deployment_status, failed_template, transition},
};

/// With no deadline, a rollback that is stuck could never say so.
const ROLLBACK_DEADLINE_MINUTES: i32 = 10;

/// A deployment, and the hash of its template.
pub struct Deployment {
    /// With digests for its inline manifests.
    pub object: Arc<ClusterObjectDeployment>,
    /// The template's manifests. They are resolved only while it has no revision.
    pub content: Content,
    /// The rights of the template's account, while it has one and no revision.
    pub rights: Option<Box<Review>>,
    hash: String,
}

/// Where the template stands.
pub enum Progress<'a> {
    Revision(&'a ClusterObjectSet),
    /// Its revision is about to be created or adopted.
    Imminent,
    /// It gets no revision for now, with this reason and message.
    Held(&'static str, String),
}

impl Deployment {
    pub fn new(mut object: ClusterObjectDeployment) -> Self {
        let hash = template_hash(&object.spec.template);
        Self {
            hash,
            content: Content::take_from(&mut object.spec.template.spec.phases),
            rights: None,
            // A clone has no spare capacity.
            object: object.clone().into(),
        }
    }

    /// Whether that is this deployment, at the same generation.
    pub fn has_template_of(&self, other: &ClusterObjectDeployment) -> bool {
        let (ours, theirs) = (&self.object.metadata, &other.metadata);
        (&ours.uid, ours.generation) == (&theirs.uid, theirs.generation)
    }

    /// Takes a newer version of the deployment, or another one of the same name. It may lack phases that are known.
    pub fn update(&mut self, object: ClusterObjectDeployment) {
        if self.has_template_of(&object) && object.phases().is_empty() {
            let (known, mut object) =
                (&mut Arc::make_mut(&mut self.object).spec.template.spec, object.clone());
            object.spec.template.spec.phases = std::mem::take(&mut known.phases);
            self.object = object.into();
        } else {
            *self = Self::new(object);
        }
    }

    /// The sets that are ours or nobody's, oldest first.
    fn revisions<'a>(&self, records: &'a Records) -> impl DoubleEndedIterator<Item = &'a ClusterObjectSet> {
        let ours = Some(meta::uid(&self.object.metadata));
        records
            .sets
            .iter()
            .map(Arc::as_ref)
            .filter(move |set| [None, ours].contains(&controller_uid(&set.metadata)))
    }

    /// The newest active revision, if the user has asked for another try after it.
    fn retried<'a>(&self, records: &'a Records) -> Option<&'a ClusterObjectSet> {
        let newest = self.revisions(records).rfind(|set| is_active(set));
        newest.filter(|set| {
            keys::annotation(&self.object.metadata, keys::RETRY) == Some(meta::uid(&set.metadata))
        })
    }

    /// The revision that a rollback would restore.
    fn fallback<'a>(&self, records: &'a Records) -> Option<&'a ClusterObjectSet> {
        let last = self
            .revisions(records)
            .rfind(|set| set.status.completed_at.is_some() && !is_deleting(&set.metadata));
        last.filter(|_| self.object.spec.failure_policy == Some(FailurePolicy::Rollback))
    }

    /// The revision of the current template, or the rollback that stands in for it.
    pub fn current<'a>(&self, records: &'a Records) -> Option<&'a ClusterObjectSet> {
        self.revisions(records).rfind(|set| is_active(set)).filter(|set| {
            self.retried(records).is_none()
                && match controller_uid(&set.metadata) {
                    // A webhook may have changed the content of a revision that we made.
                    Some(_) => hash_label(set) == Some(&self.hash),
                    None => has_content(set, &self.object.spec.template.spec),
                }
        })
    }

    /// Adopts, creates and prunes revisions, and writes the status.
    pub fn plan<'a>(
        &self,
        records: &'a Records,
        secrets: &Secrets,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) -> Progress<'a> {
        let live = records.live_deployment().is_some();
        let adopting = live && self.adopt(records, writes, plan);
        let progress = match (self.current(records), records.pause()) {
            (Some(set), None) if live && !adopting && has_failed(set) && !is_rollback(set) => {
                match self.fallback(records) {
                    Some(good) => {
                        let origin = Origin::Revision(meta::as_owner(good, &records.api_version));
                        self.create(origin, records, writes, plan, |number| {
                            self.rollback(number, set, good, records)
                        })
                    }
                    None => Progress::Revision(set),
                }
            }
            (Some(set), _) => Progress::Revision(set),
            _ if !live => Progress::Held(PROGRESSING, "The deployment is being deleted.".into()),
            (None, Some(_)) => Progress::Held(PROGRESSING, "The template has no revision yet.".into()),
            _ if adopting => Progress::Imminent,
            (None, None) => {
                let template = meta::as_owner(&*self.object, &records.api_version);
                let origin = Origin::Template(template, self.object.metadata.generation);
                self.create(origin, records, writes, plan, |number| self.revision(number, records))
            }
        };
        // An old revision may be the only owner yet of Secrets that the template has returned to.
        if live && records.pause().is_none() && secrets.are_owned(records.live_deployment()) {
            self.prune(records, writes, plan);
        }
        if !adopting {
            self.write_status(&progress, records, writes, plan);
        }
        progress
    }

    /// Adopts the sets that have no controller. Returns whether an adoption is under way.
    fn adopt(&self, records: &Records, writes: &mut RecordWrites, plan: &mut Plan) -> bool {
        let mut adopting = false;
        for set in self
            .revisions(records)
            .filter(|set| controller_uid(&set.metadata).is_none() && !is_deleting(&set.metadata))
        {
            let controller = meta::as_controller(&*self.object, &records.api_version);
            let others =
                set.metadata.owner_references.iter().flatten().filter(|owner| owner.uid != controller.uid);
            let owners: Vec<_> = others.chain([&controller]).collect();
            // From now on the label stands for the content, so it must be true.
            let hash = match has_content(set, &self.object.spec.template.spec) {
                true => Some(&self.hash),
                false if is_rollback(set) || is_torn_down(set) => hash_label(set),
                false => hash_label(set).filter(|label| **label != self.hash),
            };
            let patch =
                json!({"metadata": {"ownerReferences": owners, "labels": {keys::TEMPLATE_HASH: hash}}});
            writes.patch(plan, set, Purpose::Adopt, patch);
            adopting |= writes.fault(set.name(), Purpose::Adopt).is_none();
        }
        adopting
    }

    /// The highest number that a revision has had.
    pub fn highest_number(&self, records: &Records) -> Option<i64> {
        self.object.status.revision.max(records.sets.last().map(|set| set.spec.revision))
    }

    fn create<'a>(
        &self,
        origin: Origin,
        records: &Records,
        writes: &mut RecordWrites,
        plan: &mut Plan,
        make: impl FnOnce(i64) -> ClusterObjectSet,
    ) -> Progress<'a> {
        let highest = self.highest_number(records).unwrap_or(0);
        if highest >= limits::REVISION {
            let message = format!(
                "No revision can follow {}, the highest number. Restore the template, or use a deployment of another name.",
                limits::REVISION
            );
            return Progress::Held(INVALID, message);
        }
        let name = format!("{}-{}", records.group, highest + 1);
        let address = ObjectMeta { name: Some(name.clone()), ..Default::default() };
        let write = || RecordWrite::CreateSet(Box::new(make(highest + 1)), origin.into());
        writes.write(plan, &address, Purpose::Create, write);
        match writes.fault(&name, Purpose::Create).and_then(Failure::message) {
            Some(cause) => {
                Progress::Held(PRECONDITIONS_NOT_MET, format!("Cannot create revision {name}: {cause}"))
            }
            None => Progress::Imminent,
        }
    }

    /// A new revision of the template, with no phases yet.
    pub fn revision(&self, number: i64, records: &Records) -> ClusterObjectSet {
        let Template { mut metadata, spec, .. } = self.object.spec.template.clone();
        let inherited = |key: &str| Some((key.into(), keys::annotation(&self.object.metadata, key)?.into()));
        metadata.annotations.extend(keys::BUNDLE_ANNOTATIONS.into_iter().filter_map(inherited));
        let occasion = Occasion::note_for_next(records).map(|note| (keys::OCCASION, note.into()));
        let retry = self.retried(records).map(|set| (keys::RETRY_OF, set.spec.revision.to_string()));
        self.new_set(number, metadata, spec, occasion.into_iter().chain(retry), records)
    }

    /// A new revision with the content of the `good` one, in place of the one that has `failed`.
    fn rollback(
        &self,
        number: i64,
        failed: &ClusterObjectSet,
        good: &ClusterObjectSet,
        records: &Records,
    ) -> ClusterObjectSet {
        let mut spec = good.spec.template();
        // What had to be replaced on the way here must be replaced on the way back.
        if spec.replace_policy != Some(ReplacePolicy::Always) {
            spec.replace_policy =
                failed.spec.replace_policy.filter(|it| *it != ReplacePolicy::Never).or(spec.replace_policy);
        }
        // A rollback must not gain the server's rights.
        spec.service_account = spec.service_account.or(failed.spec.service_account.clone());
        let deadline = spec.progress_deadline_minutes.or(failed.spec.progress_deadline_minutes);
        spec.progress_deadline_minutes = deadline.or(Some(ROLLBACK_DEADLINE_MINUTES));
        let [labels, mut annotations] =
            [&good.metadata.labels, &good.metadata.annotations].map(|each| each.clone().unwrap_or_default());
        let keep = keys::annotation(&failed.metadata, keys::KEEP).filter(|keep| *keep != "false");
        annotations.extend(keep.map(|keep| (keys::KEEP.into(), keep.into())));
        let note = json!(failed_template(&self.hash, failed, good)).to_string();
        self.new_set(
            number,
            TemplateMetadata { labels, annotations },
            spec,
            [(keys::ROLLBACK, note)],
            records,
        )
    }

    /// `state` are the annotations that speak of this one revision.
    fn new_set(
        &self,
        number: i64,
        mut metadata: TemplateMetadata,
        mut spec: TemplateSpec,
        state: impl IntoIterator<Item = (&'static str, String)>,
        records: &Records,
    ) -> ClusterObjectSet {
        metadata.labels.insert(keys::TEMPLATE_HASH.into(), self.hash.clone());
        metadata.annotations.retain(|key, _| !keys::is_revision_state(key));
        metadata.annotations.extend(state.into_iter().map(|(key, value)| (key.into(), value)));
        spec.phases.clear();
        let name = format!("{}-{number}", records.group);
        let mut set = ClusterObjectSet::new(name, SetSpec::new(&*records.group, number, spec));
        set.metadata.labels = Some(metadata.labels);
        set.metadata.annotations = Some(metadata.annotations).filter(|annotations| !annotations.is_empty());
        set.metadata.owner_references = Some(vec![meta::as_controller(&*self.object, &records.api_version)]);
        set.metadata.finalizers = Some(vec![keys::TEARDOWN.into()]);
        set
    }

    fn prune(&self, records: &Records, writes: &mut RecordWrites, plan: &mut Plan) {
        let limit = self.object.spec.revision_history_limit.unwrap_or(DEFAULT_REVISION_HISTORY_LIMIT);
        let fallback = self.fallback(records).map(|set| set.spec.revision);
        let archived = records.sets.iter().filter(|set| {
            !is_active(set)
                && Some(set.spec.revision) != fallback
                && !is_deleting(&set.metadata)
                && controller_uid(&set.metadata) == records.live_deployment()
        });
        // A teardown tells an undo by the revision that has had the same content.
        let is_tearing_down = records.sets.iter().any(|set| !is_active(set) && !is_torn_down(set));
        let content =
            records.active().next_back().filter(|_| is_tearing_down).map(|set| &set.status.observed_phases);
        let is_needed =
            |set: &ClusterObjectSet| !is_torn_down(set) || content.is_some_and(|it| has_pinned(set, it));
        for set in archived.rev().skip(limit.try_into().unwrap_or(0)).filter(|set| !is_needed(set)) {
            writes.write(plan, &set.metadata, Purpose::Prune, || RecordWrite::DeleteSet(set.clone()));
        }
    }

    fn write_status(
        &self,
        progress: &Progress,
        records: &Records,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) {
        let (object, active) = (&self.object, self.revisions(records).filter(|set| is_active(set)));
        let Some(mut status) =
            deployment_status(object, progress, &Vec::from_iter(active), records, plan.now)
        else {
            return;
        };
        status.revision = self.highest_number(records);
        if status != object.status {
            let write = || {
                let (transition, mut object) =
                    (transition(object, &status, records), Box::new((**object).clone()));
                object.status = status;
                RecordWrite::DeploymentStatus(object, transition.map(Box::new))
            };
            writes.write(plan, &object.metadata, Purpose::Status, write);
        }
    }
}

fn hash_label(set: &ClusterObjectSet) -> Option<&String> {
    set.metadata.labels.as_ref()?.get(keys::TEMPLATE_HASH)
}

fn has_content(set: &ClusterObjectSet, template: &TemplateSpec) -> bool {
    set.spec.template() == *template
}
