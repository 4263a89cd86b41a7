//! How many requests may be under way at once.
//!
//! The first three limits decide what a reconciliation asks for. Requests that have been asked for then wait for a
//! place within the others, which the controller enforces, since that takes a runtime.

use std::time::Duration;

/// Requests for its objects that one revision has asked for and not heard back from. A reconciliation looks at every
/// object, so a large revision asks for a fixed share of them, and needs no more reconciliations than a small one.
pub(crate) fn window(objects: usize) -> usize {
    (objects / 8).max(32)
}
/// The same for the pods of its workloads.
pub(crate) const INSPECTIONS: usize = 8;
/// A group with a revision of more objects is *bulk*, and gives way to the others.
pub(crate) const BULK_OBJECTS: usize = 2_000;

/// Requests in flight, of all ordinary groups.
pub const REQUESTS: usize = 64;
/// One flow's part of those. A flow is the requests of one group that have one verb.
pub const REQUESTS_OF_FLOW: usize = 32;
/// With more flows waiting for a place, no further group is reconciled. Waiting on the agenda takes no memory.
pub const QUEUE: usize = 64;
/// The size from which a manifest is large.
pub const LARGE_BYTES: usize = 128 << 10;
/// The bytes of large manifests in flight. More would swamp kube-apiserver, until the Lease cannot be renewed.
pub const BYTES: usize = 6 << 20;
/// One flow's half of them.
pub const BYTES_OF_FLOW: usize = BYTES / 2;
/// Requests in flight, of all bulk groups. They would otherwise be the queue in kube-apiserver that all others wait in.
pub const BULK_REQUESTS: usize = 4;
/// A bulk request waits until the other groups have been quiet for this long.
pub const QUIET: Duration = Duration::from_millis(10);
/// It waits no longer than this.
pub const LONGEST_COURTESY: Duration = Duration::from_millis(50);
/// A request that takes longer gives its place up, and its flow is *slow* until it ends.
pub const SLOW_REQUEST: Duration = Duration::from_secs(2);
/// After a request that took this long, the flow stays slow until one is prompt.
pub const HUNG_REQUEST: Duration = Duration::from_secs(5);
/// Places for overdue requests that find none among the slow ones. One that finds no room is broken off, and tried again.
pub const OVERDUE_REQUESTS: usize = 8;
/// Requests in flight, of all slow flows. These and the overdue ones hold seats of kube-apiserver's, which has 49 for
/// its default priority level.
pub const SLOW_REQUESTS: usize = 32;
/// One flow's part of those.
pub const SLOW_REQUESTS_OF_FLOW: usize = 8;
/// How long a flow that has no requests is remembered as slow.
pub const SLOW_FLOW_MEMORY: Duration = Duration::from_mins(10);
