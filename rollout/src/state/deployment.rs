//! A deployment, and how its revisions relate to its template.

use std::sync::Arc;

use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, FailurePolicy, TemplateSpec},
};

use crate::{
    desired::{
        Content, Records, is_active,
        meta::{self, controller_uid, is_deleting},
        template_hash,
    },
    rights::Review,
};

/// A deployment, and the hash of its template.
pub struct Deployment {
    /// With digests for its inline manifests.
    pub object: Arc<ClusterObjectDeployment>,
    /// The template's manifests. They are resolved only while it has no revision.
    pub content: Content,
    /// The rights of the template's account, while it has one and no revision.
    pub rights: Option<Box<Review>>,
    pub hash: String,
}

impl Deployment {
    pub fn new(mut object: ClusterObjectDeployment) -> Self {
        let hash = template_hash(&object.spec.template);
        let content = Content::take_from(&mut object.spec.template.spec.phases);
        // A clone has no spare capacity.
        Self { object: object.clone().into(), content, rights: None, hash }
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
    pub fn revisions<'a>(
        &self,
        records: &'a Records,
    ) -> impl DoubleEndedIterator<Item = &'a ClusterObjectSet> {
        let ours = Some(meta::uid(&self.object.metadata));
        let sets = records.sets.iter().map(Arc::as_ref);
        sets.filter(move |set| [None, ours].contains(&controller_uid(&set.metadata)))
    }

    /// The newest active revision, if the user has asked for another try after it.
    pub fn retried<'a>(&self, records: &'a Records) -> Option<&'a ClusterObjectSet> {
        let newest = self.revisions(records).rfind(|set| is_active(set));
        newest.filter(|set| {
            keys::annotation(&self.object.metadata, keys::RETRY) == Some(meta::uid(&set.metadata))
        })
    }

    /// The ID of the plan that was approved last.
    pub fn approved(&self) -> Option<&str> {
        keys::annotation(&self.object.metadata, keys::APPROVED)
    }

    /// The revision that a rollback would restore.
    pub fn fallback<'a>(&self, records: &'a Records) -> Option<&'a ClusterObjectSet> {
        let mut sets = self.revisions(records);
        let last = sets.rfind(|set| set.status.completed_at.is_some() && !is_deleting(&set.metadata));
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

    /// The highest number that a revision has had.
    pub fn highest_number(&self, records: &Records) -> Option<i64> {
        self.object.status.revision.max(records.sets.last().map(|set| set.spec.revision))
    }
}

pub fn hash_label(set: &ClusterObjectSet) -> Option<&String> {
    set.metadata.labels.as_ref()?.get(keys::TEMPLATE_HASH)
}

pub fn has_content(set: &ClusterObjectSet, template: &TemplateSpec) -> bool {
    set.spec.template() == *template
}
