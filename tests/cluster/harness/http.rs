//! Raw HTTP requests, sent once and exactly as given.

use http::{HeaderMap, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::client::Body;
use objectset_sandbox::Access;
use serde::Serialize;
use serde_json::Value;
use tokio::time::timeout;

use super::PATIENCE;

#[derive(Clone)]
pub struct Http(kube::Client);

impl Http {
    pub fn new(access: &Access) -> Self {
        Self(access.client().unwrap())
    }

    pub async fn from_kubeconfig(path: &std::path::Path) -> Self {
        let kubeconfig = kube::config::Kubeconfig::read_from(path).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        (config.default_retry, config.proxy_url) = (false, None);
        Self(config.try_into().unwrap())
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        Request {
            client: self.0.clone(),
            head: http::Request::builder().method(method).uri(path),
            body: Vec::new(),
        }
    }

    /// The object at a URL path, or `None` on a 404.
    pub async fn find(&self, path: &str) -> Option<Value> {
        let response = self.get(path).send().await;
        (response.code != 404).then(|| response.ok())
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub fn post(&self, path: &str, object: &impl Serialize) -> Request {
        self.request("POST", path).json("application/json", object)
    }

    pub fn put(&self, path: &str, object: &impl Serialize) -> Request {
        self.request("PUT", path).json("application/json", object)
    }

    pub fn merge_patch(&self, path: &str, patch: &impl Serialize) -> Request {
        self.request("PATCH", path).json("application/merge-patch+json", patch)
    }

    pub fn delete(&self, path: &str) -> Request {
        self.request("DELETE", path)
    }
}

#[must_use]
pub struct Request {
    client: kube::Client,
    head: http::request::Builder,
    body: Vec<u8>,
}

impl Request {
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { head: self.head.header(name, value.as_ref()), ..self }
    }

    pub fn body(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self.header(CONTENT_TYPE.as_str(), content_type) }
    }

    pub fn json(self, content_type: &str, body: &impl Serialize) -> Self {
        self.body(content_type, serde_json::to_vec(body).unwrap())
    }

    async fn open(self) -> Result<http::Response<Body>, String> {
        let sent = self.client.send(self.head.body(self.body.into()).unwrap());
        timeout(PATIENCE, sent).await.expect("no response").map_err(|error| format!("{error:?}"))
    }

    /// For a request whose connection may fail.
    pub async fn try_send(self) -> Result<Response, String> {
        let (head, body) = self.open().await?.into_parts();
        let body = timeout(PATIENCE, body.collect_bytes()).await.expect("the body does not end");
        let body = body.map_err(|error| format!("{error:?}"))?.into();
        Ok(Response { code: head.status.as_u16(), headers: head.headers, body })
    }

    pub async fn send(self) -> Response {
        self.try_send().await.unwrap()
    }

    /// Expects success, and parses the body.
    pub async fn ok(self) -> Value {
        self.send().await.ok()
    }

    /// Returns as soon as the headers arrive, as a watch needs.
    pub async fn lines(self) -> Lines {
        self.try_lines().await.unwrap()
    }

    pub async fn try_lines(self) -> Result<Lines, String> {
        let (head, body) = self.open().await?.into_parts();
        Ok(Lines { code: head.status.as_u16(), headers: head.headers, body, buffer: Vec::new() })
    }
}

pub struct Response {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.code), "{self:?}");
        self.json()
    }

    pub fn header_values(&self, name: &str) -> Vec<String> {
        self.headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into())
            .collect()
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {:.4000}", self.code, self.text())
    }
}

pub struct Lines {
    pub code: u16,
    pub headers: HeaderMap,
    body: Body,
    buffer: Vec<u8>,
}

impl Lines {
    /// The next line, or `None` once the stream has ended or broken.
    pub async fn next_line(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(offset) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=searched + offset).collect();
                return Some(String::from_utf8_lossy(&line).trim_end().to_owned());
            }
            searched = self.buffer.len();
            let frame = timeout(PATIENCE, self.body.frame()).await.expect("no further line")?.ok()?;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }

    pub async fn next_json(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&self.next_line().await?).unwrap())
    }
}
