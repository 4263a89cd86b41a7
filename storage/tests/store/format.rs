//! What a release has stored, every later one opens. A fixture never changes: a new format gets a new one.

use std::collections::{BTreeMap, BTreeSet};

use etcd_client::Client;
use objectset_openapi::v1::KINDS;
use objectset_sandbox::Etcd;
use objectset_storage::{Config, Freshness, json::Json};
use serde::Deserialize;

use crate::support::{list, open};

#[derive(Deserialize)]
struct Fixture {
    /// Every key of a store, with its value in hexadecimal.
    etcd: BTreeMap<String, String>,
    /// What the store held, without resource versions.
    objects: Vec<objectset_openapi::RawJson>,
}

/// The store of a sandbox after two rollouts, with the content of `hello-2` cut into two small chunks.
#[tokio::test]
async fn format_1_opens_whole() {
    let fixture: Fixture = serde_json::from_str(include_str!("../fixtures/format-1.json")).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let etcd = Etcd::start(dir.path()).await.unwrap();
    let mut client = Client::connect(etcd.endpoints(), None).await.unwrap();
    for (key, value) in fixture.etcd {
        client.put(key, hex::decode(value).unwrap(), None).await.unwrap();
    }

    let store = open(Config::new(etcd.endpoints())).await;
    let mut found = BTreeSet::new();
    for kind in KINDS {
        for object in list(&store, kind, Freshness::Latest).await.0 {
            let mut object = object.json().clone();
            object.set(&["metadata", "resourceVersion"], Json::Null);
            found.insert(object.to_string());
        }
    }
    assert_eq!(found.len(), 4);
    assert_eq!(found, fixture.objects.iter().map(|object| object.as_str().to_owned()).collect());
}
