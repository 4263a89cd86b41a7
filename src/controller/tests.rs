//! A stalled loop cannot be brought about from outside the process, so this test runs the controllers inside.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use objectset_openapi::DEFAULT_GROUP;
use objectset_sandbox::{ControlPlane, Etcd};
use objectset_storage::{Key, Store, TrustFirstStore};

use super::*;
use crate::{admission::Admission, registry::Registry};

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_loop_stands_still_gives_up_its_lease_until_that_ends() {
    let dir = tempfile::tempdir().unwrap();
    let plane = ControlPlane::start_api(dir.path()).await.unwrap();
    let etcd = Etcd::cluster(&plane.dir, "ours", 1).await.unwrap();
    let (client, mut metrics) = (plane.admin.client().unwrap(), Default::default());
    let store = Store::open(
        objectset_storage::Config::new(etcd.endpoints()),
        TrustFirstStore(vec![Key::derive(b"test")]),
        &mut metrics,
    );
    let store = store.await.unwrap();
    let config = Config {
        store: Local::new(Registry::new(store.clone(), Admission::start(client.clone(), &[]), DEFAULT_GROUP)),
        cluster: client.clone(),
        impersonator: client.clone(),
        secret_namespace: "default".into(),
        election: Election::new("default", "test", ([127, 0, 0, 1], 1).into(), Duration::from_secs(3)),
        mark: Mark::start(client.clone(), DEFAULT_GROUP, store),
        metrics: Metrics::new(&mut metrics),
        watchdog: Watchdog::default(),
        unclaimed_secret_ttl: Duration::from_secs(3600),
        stall_timeout: Duration::from_secs(3),
    };
    let _running = AbortOnDropHandle::new(tokio::spawn(run(config.clone(), CancellationToken::new())));
    let leases = kube::Api::<Lease>::namespaced(client, "default");
    let until_held = async |held: bool| {
        let look = || async {
            let holder =
                leases.get("objectset-apiserver.test").await?.spec.and_then(|spec| spec.holder_identity);
            anyhow::ensure!(holder.is_some() == held && (!held || !config.watchdog.silence().is_zero()));
            Ok(())
        };
        plane.apiserver.wait_until("pass the lease on", look).await.unwrap();
    };

    until_held(true).await;
    // As the watchdog sees it, this is a loop that never turns again and cannot be aborted.
    let stuck = config.watchdog.pulse();
    until_held(false).await;
    assert!(config.stall().is_some_and(|stall| stall.starts_with("the controllers: no progress")));
    drop(stuck);
    until_held(true).await;
}
