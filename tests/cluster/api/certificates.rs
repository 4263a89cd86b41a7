//! Client certificates of X.509 version 1, which kube-apiserver accepts and rustls does not.

use std::{fs, path::Path};

use objectset_sandbox::{Authority, Identity};

use crate::harness::{Cluster, Command, Scratch, eventually, options};

/// Has `issuer` sign a new key for `subject`. Without `extensions` the certificate has version 1.
pub async fn issue(issuer: &Identity, stem: &Path, subject: &str, extensions: Option<&str>) -> Identity {
    let (file, authority, key) = (stem.display(), issuer.certificate.display(), issuer.key.display());
    let sign =
        format!("openssl req -in {file}.csr -CA {authority} -CAkey {key} -config /dev/null -out {file}.crt");
    // OpenSSL 3.2 has made version 3 the default, and added the flag.
    let sign = extensions.map_or(format!("{sign} -x509v1 || {sign}"), |flags| format!("{sign} {flags}"));
    let script = format!(
        "openssl req -new -newkey rsa:2048 -nodes -subj {subject} -keyout {file}.key -out {file}.csr && \
         {{ {sign}; }} && openssl x509 -in {file}.crt -noout -text"
    );
    let text = Command::new("sh", &["-c", &script]).ok().await;
    assert_eq!(text.contains("Version: 1 "), extensions.is_none(), "{text}");
    Identity { certificate: stem.with_added_extension("crt"), key: stem.with_added_extension("key") }
}

#[tokio::test]
async fn a_front_proxy_certificate_of_version_one_counts_if_a_trusted_authority_stands_behind_it() {
    const PROXY: &str = "/CN=front-proxy-client";
    let (cluster, dir) = (Cluster::start(options().flag("--no-controller")).await, Scratch::default());
    let (plane, list) = (&cluster.control_plane, cluster.path("clusterobjectsets"));
    let trusted = &plane.front_proxy_ca.files;
    let url = format!("{}{list}", cluster.replicas[0].direct.url);
    let code = async |identity: &Identity, between: Option<&Identity>, protocol: &str| {
        let certificates = [Some(identity), between].into_iter().flatten();
        let chain = String::from_iter(certificates.map(|it| fs::read_to_string(&it.certificate).unwrap()));
        let script = format!(
            "curl -s -o /dev/null -w '%{{http_code}}' --noproxy '*' --tls-max {protocol} --cacert {} --cert {} --key {} \
             -H 'X-Remote-User: admin' -H 'X-Remote-Group: system:masters' {url}",
            cluster.admin().ca.display(),
            dir.write("chain.crt", chain),
            identity.key.display(),
        );
        Command::new("sh", &["-c", &script]).ok().await
    };
    let old = issue(trusted, &dir.join("old"), PROXY, None).await;
    assert_eq!([code(&old, None, "1.2").await, code(&old, None, "1.3").await], ["200"; 2]);
    let namesake = Authority::open(&dir, "front-proxy-ca").unwrap().files;
    let forged = issue(&namesake, &dir.join("forged"), PROXY, None).await;
    assert_eq!([code(&forged, None, "1.3").await, code(&forged, Some(&namesake), "1.3").await], ["401"; 2]);
    for (extensions, expected) in [
        (Some("-addext basicConstraints=critical,CA:TRUE"), "200"),
        (Some("-addext basicConstraints=CA:TRUE -addext extendedKeyUsage=serverAuth"), "401"),
        (Some("-addext basicConstraints=CA:FALSE"), "401"),
        (None, "401"),
    ] {
        let between = issue(trusted, &dir.join("between"), "/CN=between", extensions).await;
        let leaf = issue(&between, &dir.join("leaf"), PROXY, None).await;
        assert_eq!(code(&leaf, Some(&between), "1.3").await, expected, "{extensions:?}");
    }

    fs::copy(&old.certificate, &plane.front_proxy.certificate).unwrap();
    fs::copy(&old.key, &plane.front_proxy.key).unwrap();
    plane.restart_apiserver().await.unwrap();
    eventually("the API", async || cluster.kubectl(&["get", "--raw", &list]).run().await.code == Some(0))
        .await;
}
