//! Kubeconfigs, proxies and kubectl's flags.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::harness::shared;

/// The administrator's kubeconfig, after an edit of its cluster and its user.
fn kubeconfig(cluster: &Cluster, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
    let documents =
        objectset_openapi::yaml::documents(&fs::read_to_string(&cluster.kubeconfig).unwrap(), usize::MAX);
    let mut config: Value = serde_json::from_str(&documents.unwrap()[0]).unwrap();
    let mut user = config["users"][0]["user"].take();
    edit(&mut config["clusters"][0]["cluster"], &mut user);
    config["users"][0]["user"] = user;
    format!("--kubeconfig={}", cluster.dir.write(&uuid::Uuid::new_v4().to_string(), config.to_string()))
}

/// A SOCKS5 proxy that leads to the cluster whatever it is asked for, and the hosts that it was asked for.
async fn socks_proxy(cluster: &Cluster) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, hosts) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (url, server) =
        (format!("socks5://{}", listener.local_addr().unwrap()), cluster.admin().url.replace("https://", ""));
    let asked = hosts.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut message = [0; 300];
            assert!(client.read(&mut message).await.unwrap() > 0);
            client.write_all(&[5, 0]).await.unwrap();
            let length = client.read(&mut message).await.unwrap();
            asked.lock().push(String::from_utf8_lossy(&message[5..length - 2]).into_owned());
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
            let mut server = TcpStream::connect(&server).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (url, hosts)
}

#[tokio::test]
async fn a_socks_proxy_is_used_from_the_kubeconfig_or_the_environment() {
    let cluster = shared().await;
    let (proxy, hosts) = socks_proxy(cluster).await;
    let behind = |host: &str, url: Option<&str>| {
        let fields =
            json!({"server": format!("https://{host}"), "tls-server-name": "127.0.0.1", "proxy-url": url});
        kubeconfig(cluster, |entry, _| *entry = crate::rollout::app::with(entry.take(), fields))
    };
    offline(&["list", &behind("configured.test", Some(&proxy))]).ok().await;
    offline(&["list", &behind("ambient.test", None)])
        .env("HTTPS_PROXY", &proxy)
        .env("NO_PROXY", "other.test,")
        .ok()
        .await;
    plugin(cluster, "list").env("HTTPS_PROXY", &proxy).env("NO_PROXY", "other.test,").ok().await;
    hosts.lock().dedup();
    assert_eq!(*hosts.lock(), ["configured.test", "ambient.test"]);
    assert_says(
        &offline(&["list", &behind("any.test", Some("ftp://proxy.test"))]).fails().await,
        &["proxy-url must start"],
    );
}

#[tokio::test]
async fn a_client_certificate_of_version_one_works() {
    let cluster = shared().await;
    let authority = &cluster.control_plane.ca.files;
    crate::api::certificates::issue(authority, &cluster.dir.join("old"), "/O=system:masters/CN=old", None)
        .await;
    let with_key = |key: &str| {
        kubeconfig(cluster, |_, user| *user = json!({"client-certificate": "old.crt", "client-key": key}))
    };
    offline(&["list", &with_key("old.key")]).ok().await;
    assert_says(
        &offline(&["list", &with_key("old.csr")]).fails().await,
        &["cannot use the kubeconfig: client-key"],
    );
}

#[tokio::test]
async fn kubectls_flags_choose_the_server_and_the_user() {
    let cluster = shared().await;
    assert_says(&plugin(cluster, "list --as=nobody").fails().await, &[r#"User "nobody" cannot list"#]);
    assert_says(
        &plugin(cluster, "list --as=nobody --as-group=system:masters -v 6").run().await.stderr,
        &["GET https://", " 200 OK in "],
    );
    for flag in ["user", "cluster", "context"] {
        assert_says(
            &plugin(cluster, &format!("list --{flag}=absent")).fails().await,
            &[&format!("it has no {flag} absent")],
        );
    }

    let listed = |other: &str| {
        offline(&["list"]).env("KUBECONFIG", format!("{other}:{}", cluster.kubeconfig.display()))
    };
    listed("absent").ok().await;
    assert_says(
        &listed(&cluster.dir.write("garbled", "{")).fails().await,
        &["cannot use the kubeconfig", "garbled"],
    );

    cluster.kubectl(&["create", "serviceaccount", "bearer"]).ok().await;
    let token = cluster.kubectl(&["create", "token", "bearer"]).ok().await;
    let (server, authority) = (&cluster.admin().url, cluster.admin().ca.to_str().unwrap());
    let bare = ["list", "--server", server, "--certificate-authority", authority, "--token", token.trim()];
    assert_says(&offline(&bare).fails().await, &["system:serviceaccount:default:bearer"]);

    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token.trim()}});
    let exec = json!({"apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()], "provideClusterInfo": true});
    let by_program = kubeconfig(cluster, |_, user| *user = json!({"exec": exec}));
    assert_says(&offline(&["list", &by_program]).fails().await, &["system:serviceaccount:default:bearer"]);

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let args = format!("list --server={} --request-timeout=100ms", silent.local_addr().unwrap());
    assert_says(&plugin(cluster, &args).fails().await, &["timed out"]);
}
