//! Discovery, version and OpenAPI documents. They are made once and depend on nothing that can fail.

use std::collections::HashMap;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ETAG, IF_NONE_MATCH, VARY},
};
use objectset_openapi::{
    VERSION, document,
    v1::{KINDS, KindInfo},
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{
    negotiation::{Encoding, negotiate},
    response::{self, JSON, Response},
};
use crate::registry::ApiError;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const VERBS: [&str; 8] = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
/// What is offered during an [outage](crate::outage).
const VERBS_IN_OUTAGE: [&str; 6] = ["create", "delete", "deletecollection", "get", "patch", "update"];
const STATUS_VERBS: [&str; 3] = ["get", "patch", "update"];
/// The Kubernetes release whose behaviour the server follows.
const KUBERNETES_VERSION: (&str, &str) = ("1", "34");

struct Document {
    body: Bytes,
    hash: String,
}

impl Document {
    fn new(value: &Value) -> Self {
        let body = Bytes::from(value.to_string());
        Self { hash: hex::encode_upper(digest(&SHA256, &body)), body }
    }
}

/// The discovery, version and OpenAPI documents, encoded and ready to serve.
pub(super) struct Discovery {
    by_path: HashMap<String, Document>,
    /// The other form of `/apis`.
    aggregated: Document,
}

impl Discovery {
    /// Builds every document for an API group, as it is while the store is available or else in an outage.
    pub fn new(group: &str, is_available: bool) -> Self {
        let verbs = if is_available { &VERBS[..] } else { &VERBS_IN_OUTAGE };
        let api = format!("apis/{group}/{VERSION}");
        let version = json!({"groupVersion": format!("{group}/{VERSION}"), "version": VERSION});
        let api_group = json!({"kind": "APIGroup", "apiVersion": "v1", "name": group, "versions": [version], "preferredVersion": version});
        let v3 = Document::new(&json!(document::v3(group)));
        let v3_index =
            json!({"paths": {&api: {"serverRelativeURL": format!("/openapi/v3/{api}?hash={}", v3.hash)}}});
        let documents = [
            ("/apis".into(), json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [api_group]})),
            (format!("/apis/{group}"), api_group),
            (format!("/{api}"), resource_list(group, verbs)),
            ("/version".into(), version_info()),
            ("/openapi/v2".into(), document::v2(group)),
            ("/openapi/v3".into(), v3_index),
        ];
        let mut by_path: HashMap<_, _> =
            documents.into_iter().map(|(path, value)| (path, Document::new(&value))).collect();
        by_path.insert(format!("/openapi/v3/{api}"), v3);
        Self { by_path, aggregated: Document::new(&aggregated(group, verbs)) }
    }

    /// Answers with the document at `path`, or 304 if the client has it. `None` if there is none there.
    pub fn answer(&self, path: &str, headers: &HeaderMap) -> Result<Option<Response>, ApiError> {
        let Some(plain) = self.by_path.get(path) else { return Ok(None) };
        let (document, content_type) =
            negotiate(headers, |accepted| match (accepted.group, accepted.version, accepted.kind) {
                _ if accepted.encoding != Encoding::Json => None,
                ("apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList") if path == "/apis" => {
                    Some((&self.aggregated, AGGREGATED))
                }
                (_, _, "") => Some((plain, JSON)),
                _ => None,
            })?;
        let tag = HeaderValue::try_from(format!("\"{}\"", document.hash)).map_err(ApiError::internal)?;
        let mut response = match headers.get(IF_NONE_MATCH) == Some(&tag) {
            true => response::whole(StatusCode::NOT_MODIFIED, content_type, ""),
            false => response::whole(StatusCode::OK, content_type, document.body.clone()),
        };
        response.headers_mut().extend([(ETAG, tag), (VARY, HeaderValue::from_static("Accept"))]);
        Ok(Some(response))
    }
}

fn resource_list(group: &str, verbs: &[&str]) -> Value {
    let resources = KINDS.iter().flat_map(|KindInfo { kind, plural, short_name, .. }| {
        [
            json!({"name": plural, "singularName": kind.to_lowercase(), "namespaced": false, "kind": kind, "verbs": verbs, "shortNames": [short_name]}),
            json!({"name": format!("{plural}/status"), "singularName": "", "namespaced": false, "kind": kind, "verbs": STATUS_VERBS}),
        ]
    });
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{group}/{VERSION}"), "resources": resources.collect::<Value>()})
}

fn aggregated(group: &str, verbs: &[&str]) -> Value {
    let resources = KINDS.map(|KindInfo { kind, plural, short_name, .. }| {
        let response_kind = json!({"group": group, "version": VERSION, "kind": kind});
        json!({
            "resource": plural,
            "responseKind": response_kind,
            "scope": "Cluster",
            "singularResource": kind.to_lowercase(),
            "verbs": verbs,
            "shortNames": [short_name],
            "subresources": [{"subresource": "status", "responseKind": response_kind, "verbs": STATUS_VERBS}],
        })
    });
    let versions = json!([{"version": VERSION, "resources": resources, "freshness": "Current"}]);
    json!({
        "kind": "APIGroupDiscoveryList",
        "apiVersion": "apidiscovery.k8s.io/v2",
        "metadata": {},
        "items": [{"metadata": {"name": group}, "versions": versions}],
    })
}

fn version_info() -> Value {
    let (major, minor) = KUBERNETES_VERSION;
    json!({
        "major": major,
        "minor": minor,
        "gitVersion": format!("v{major}.{minor}.0+objectset-apiserver.{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}
