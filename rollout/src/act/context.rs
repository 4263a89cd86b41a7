//! What acting for any revision needs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use objectset_openapi::v1::ClusterObjectSet;
use serde_json::{Value, json};

use crate::{
    desired::Records,
    observed::Cache,
    request::RecordWrite,
    schedule::Schedule,
    state::{RecordWrites, WritePurpose},
};

/// The parts of a group that all of its revisions share, and the schedule that takes their requests.
pub struct Acting<'a> {
    pub records: &'a Records,
    pub cache: &'a mut Cache,
    pub writes: &'a mut RecordWrites,
    pub schedule: &'a mut Schedule,
}

impl Acting<'_> {
    /// Asks for a write to a deployment or a set. Returns whether it goes now.
    pub fn write(
        &mut self,
        to: &ObjectMeta,
        purpose: WritePurpose,
        write: impl FnOnce() -> RecordWrite,
    ) -> bool {
        self.schedule.send_for_record(self.writes, to, purpose, write)
    }

    /// Asks for a merge patch of a set, at the version that was seen.
    pub fn patch(&mut self, set: &ClusterObjectSet, purpose: WritePurpose, mut patch: Value) {
        patch["metadata"]["uid"] = json!(set.metadata.uid);
        patch["metadata"]["resourceVersion"] = json!(set.metadata.resource_version);
        self.write(&set.metadata, purpose, || RecordWrite::PatchSet(patch));
    }

    /// Asks for these annotations on a set.
    pub fn annotate(&mut self, set: &ClusterObjectSet, purpose: WritePurpose, annotations: Value) {
        self.patch(set, purpose, json!({"metadata": {"annotations": annotations}}));
    }
}
