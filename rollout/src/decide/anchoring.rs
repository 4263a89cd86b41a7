//! Gives the [anchor](crate::desired::anchor) to installed objects that lack it. Every apply includes it, so these
//! are objects that need no other write.

use crate::{
    Plan, Request,
    decide::revision::Revision,
    desired::{anchor::anchored, records::Records},
    observed::cache::Cache,
};

impl Revision {
    /// Patches the owners of each object that it controls and that has no anchor. That changes nothing else, so it
    /// waits for no phase and no pause.
    pub fn anchor_objects(&mut self, records: &Records, cache: &Cache, plan: &mut Plan) {
        let known = cache.objects.values().filter(|cached| !cached.needs_reading());
        for live in known.filter_map(|cached| cached.live.as_ref()).filter(|live| live.needs_anchor()) {
            let is_due = live.is_controlled_by(self.uid()) && !self.requests.is_running(&live.id);
            if let Some(resource) = cache.resource(&live.type_).filter(|_| is_due) {
                let owners = || anchored(&live.id, live.owners.clone(), &records.anchor);
                let request = || Request::Anchor(live.version.clone(), owners());
                self.anchoring.send(&live.id, resource, cache, plan, request);
            }
        }
    }
}
