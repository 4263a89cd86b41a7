//! Keeps the revision numbers of a group unique. Names do that, but for the one set that is named as its group.

use objectset_openapi::v1::{ClusterObjectSet, Kind};
use objectset_storage::{Write, field::quote};

use super::{ApiError, Writer};

impl Writer<'_, '_> {
    /// Fails if `creation` is of a set, and another one of its group has its revision.
    pub(super) async fn require_free_revision(&self, creation: Write) -> Result<Write, ApiError> {
        if self.subject.kind != ClusterObjectSet::INFO {
            return Ok(creation);
        }
        let spec = &creation.object()["spec"];
        let (group, revision) = (spec["group"].text(), &spec["revision"]);
        let twin = if self.subject.name == group { format!("{group}-{revision}") } else { group.into() };
        let records = self.checked(self.registry.store.group(group).await)?;
        let mut twins =
            records.objects.iter().filter(|it| it.kind() == self.subject.kind && it.name() == twin);
        if twins.any(|set| set.json()["spec"]["revision"] == *revision) {
            let (twin, group) = (quote(&twin), quote(group));
            return Err(self.subject.conflict(format!("{twin} is revision {revision} of the group {group}")));
        }
        Ok(creation.provided_no_more_than(&records))
    }
}
