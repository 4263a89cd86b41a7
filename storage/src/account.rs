//! Whose rights the records use. That decides who may see them, and whose share of the quota they take.

use std::sync::Arc;

use objectset_openapi::v1::{ClusterObjectDeployment, Kind, KindInfo, ServiceAccountReference};

use crate::json::Json;

/// Whose rights a record uses. `None` stands for the server's.
pub type Account = Option<ServiceAccountReference>;

/// The accounts of a group's records, sorted, and each once. A group with no records has none.
pub type Accounts = Arc<[Account]>;

/// The account that a record names.
pub fn account_of(kind: &KindInfo, record: &Json) -> Account {
    let spec = &record["spec"];
    let spec = if kind == ClusterObjectDeployment::INFO { &spec["template"]["spec"] } else { spec };
    let [namespace, name] = ["namespace", "name"].map(|field| spec["serviceAccount"][field].as_str());
    Some(ServiceAccountReference { namespace: namespace?.into(), name: name?.into() })
}
