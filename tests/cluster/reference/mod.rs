//! The differential test: kube-apiserver serves `tests/reference-crds.yaml`, and every request goes both
//! there and to us. `differences` holds all that may differ.

mod cases;
mod differences;
mod pair;
mod random;
mod schema;
mod validation;

use tokio::sync::OnceCell;

use crate::harness::{Cluster, REFERENCE_GROUP};

/// A shared sandbox in which nothing writes but the tests.
pub async fn still() -> &'static Cluster {
    static STILL: OnceCell<Cluster> = OnceCell::const_new();
    STILL.get_or_init(Cluster::with_reference).await
}
