use std::fs;

use objectset_sandbox::{Access, Authority};

use crate::{
    harness::{Http, Scratch, eventually, shared},
    spare::SpareReplica,
};

#[tokio::test]
async fn a_certificate_given_by_flag_is_reloaded() {
    let (cluster, dir) = (shared().await, Scratch::default());
    let served = Authority::open(&dir, "first").unwrap().issue_server("localhost").unwrap();
    let flags = [("cert", &served.certificate), ("private-key", &served.key)];
    let flags = flags.map(|(name, path)| format!("--tls-{name}-file={}", path.display()));
    let replica = SpareReplica::start(cluster, &[&flags[0], &flags[1]]);
    let is_signed_by = async |name: &str| {
        let ca = Authority::open(&dir, name).unwrap().files.certificate;
        Http::new(&Access { ca, ..replica.direct.clone() }).get("/livez").try_send().await.is_ok()
    };
    eventually("the first certificate", async || is_signed_by("first").await).await;

    let next = Authority::open(&dir, "second").unwrap().issue_server("localhost").unwrap();
    fs::rename(next.certificate, &served.certificate).unwrap();
    fs::rename(next.key, &served.key).unwrap();
    eventually("the second certificate", async || is_signed_by("second").await).await;
    assert!(!is_signed_by("first").await);
}
