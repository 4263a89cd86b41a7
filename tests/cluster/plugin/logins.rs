//! Pulls through a gate in front of a real registry, which challenges and throttles as hosted registries do.

use std::{convert::Infallible, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::{images::Registry, *};
use crate::harness::{Scratch, build};

/// Answers that come ahead of the usual ones: a part of the path, a status, and `Retry-After`.
type Troubles = Arc<Mutex<Vec<(&'static str, u16, &'static str)>>>;

/// Challenges only at manifests and blobs, and sends those who have its token on to `registry`.
async fn answer(
    request: Request<Incoming>,
    gate: &str,
    registry: &str,
    troubles: &Troubles,
) -> Response<Full<Bytes>> {
    let (head, body) = request.into_parts();
    let (path, form) = (head.uri.path(), body.collect().await.unwrap().to_bytes());
    let authorization = head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    let asked = format!("{}&{}", head.uri.query().unwrap_or_default(), str::from_utf8(&form).unwrap());
    let has = |parameters: &[&str]| parameters.iter().all(|wanted| asked.split('&').any(|it| it == *wanted));
    let (response, mut troubles) = (Response::builder(), troubles.lock());
    let (response, text) = match troubles.iter().position(|(part, ..)| path.contains(part)) {
        Some(position) => {
            let (_, status, delay) = troubles.remove(position);
            (response.status(status).header("retry-after", delay), "")
        }
        None if path == "/token" => {
            let is_known = has(&["grant_type=refresh_token", "refresh_token=identity"])
                || authorization == format!("Basic {}", BASE64_STANDARD.encode("user:sesame"));
            match is_known && has(&["service=gate", "scope=repository%3Ateam%2Fapp%3Apull"]) {
                true => (response, r#"{"access_token": "pass"}"#),
                false => (response.status(401), ""),
            }
        }
        // As a content network does, under another name and in two steps.
        None if path.starts_with("/store") && !authorization.is_empty() => (response.status(400), ""),
        None if path.starts_with("/store/v2") => {
            (response.status(302).header("location", format!("/store{path}")), "")
        }
        None if let Some(path) = path.strip_prefix("/store/store/") => {
            (response.status(307).header("location", format!("http://{registry}{path}")), "")
        }
        None if path == "/v2/" => (response, "{}"),
        None if authorization == "Bearer pass" => (
            response
                .status(307)
                .header("location", format!("http://{}/store{path}", gate.replace("127.0.0.1", "localhost"))),
            "",
        ),
        None => {
            let challenge = format!(r#"Bearer realm="http://{gate}/token",service="gate""#);
            (response.status(401).header("www-authenticate", challenge), "")
        }
    };
    response.body(Full::from(text)).unwrap()
}

#[tokio::test]
async fn logins_of_each_sort_work_and_a_busy_registry_is_asked_again() {
    let (registry, dir) = (Registry::start(false).await, Scratch::default());
    dir.write("a.json", build::config_map("default", "a", "1").to_string());
    registry.push(&dir, "team/app:1", "a.json").await;
    let (listener, troubles) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Troubles::default());
    let gate = listener.local_addr().unwrap().to_string();
    let shared = Arc::new((gate.clone(), registry.name(""), troubles.clone()));
    let service = service_fn(move |request| {
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(answer(request, &shared.0, &shared.1, &shared.2).await) }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    let pull = |variable: &str, path: &str| {
        let command = offline(&["render", "app", "--plain-http", "-f", &format!("oci://{gate}/team/app:1")]);
        let elsewhere = ["HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE"].into_iter();
        elsewhere.fold(command, |it, name| it.env(name, dir.join("none"))).env(variable, dir.join(path))
    };
    let login = |key: &str, entry: Value| json!({"auths": {key: entry}}).to_string();
    let password = |text: &str| json!({"auth": BASE64_STANDARD.encode(text)});
    dir.write(
        "azure/config.json",
        login(&gate, json!({"auth": password("0000:")["auth"], "identitytoken": "identity"})),
    );
    dir.write(
        "podman.json",
        format!("\u{feff}{}\r\n", login(&format!("{gate}/team"), password("user:sesame"))),
    );
    dir.write("run/containers/auth.json", login(&gate, password("user:sesame")));
    dir.write("wrong.json", login(&gate, password("user:wrong")));
    dir.write("garbled.json", "sesame");
    let podman = || pull("REGISTRY_AUTH_FILE", "podman.json");
    for logged_in in [pull("DOCKER_CONFIG", "azure"), podman(), pull("XDG_RUNTIME_DIR", "run")] {
        assert_says(&logged_in.ok().await, &["kind: ConfigMap"]);
    }
    assert_says(&pull("REGISTRY_AUTH_FILE", "wrong.json").fails().await, &["refuses access"]);
    assert_says(
        &pull("REGISTRY_AUTH_FILE", "garbled.json").fails().await,
        &["garbled.json: it is not the JSON"],
    );

    *troubles.lock() = vec![("manifests", 429, "1"), ("token", 503, "0"), ("blobs", 503, "0")];
    let patient = podman().run().await;
    assert_eq!(
        (patient.code, patient.stderr.matches("trying again").count()),
        (Some(0), 3),
        "{}",
        patient.stderr
    );
    for (trouble, expected) in [
        (("token", 503, "0"), "the token service of 127.0.0.1"),
        (("token", 500, "0"), "answers 500"),
        (("manifests", 429, "3600"), "asks to wait for 3600 s"),
    ] {
        *troubles.lock() = vec![trouble; 10];
        let error = podman().fails().await;
        assert!(error.contains(expected) && !error.contains("refuses access"), "{error}");
    }
}
