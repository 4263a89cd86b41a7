//! The cluster as Helm gets to see it: a server on loopback that passes reads on through the plugin's own client.
//!
//! So `lookup` and `.Capabilities` follow the plugin's flags and rights, and Helm can write nothing. The view adds the
//! kinds of `crds/`, which Helm would install before it renders.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use objectset_rollout::Resource;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::discovery;

pub(super) struct View {
    pub client: Client,
    /// Kinds that count as served.
    pub defined: Vec<Resource>,
}

impl View {
    /// Serves while `work` runs. That gets the URL, which no other user of this machine can guess.
    pub(super) async fn during<T>(self: &Arc<Self>, work: impl AsyncFnOnce(&str) -> Result<T>) -> Result<T> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen for Helm")?;
        let prefix: Arc<str> = format!("/{}", uuid::Uuid::new_v4().simple()).into();
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        tokio::select! {
            done = work(&url) => done,
            Err(error) = self.serve(listener, prefix) => Err(error),
        }
    }

    async fn serve(self: &Arc<Self>, listener: TcpListener, prefix: Arc<str>) -> Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            let (socket, _) = listener.accept().await.context("cannot listen for Helm")?;
            socket.set_nodelay(true)?;
            let (view, prefix) = (self.clone(), prefix.clone());
            let answer = service_fn(move |request| view.clone().answer(request, prefix.clone()));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer));
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        prefix: Arc<str>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let target = request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix(&*prefix));
        let answer = match target.filter(|_| request.method() == Method::GET) {
            None => refusal(StatusCode::FORBIDDEN, "rendering may only read"),
            Some(target) => self.read(target, request.headers().get(ACCEPT)).await.unwrap_or_else(|error| {
                refusal(StatusCode::BAD_GATEWAY, &format!("cannot reach the cluster: {}", error.root_cause()))
            }),
        };
        Ok(answer.map(Full::new))
    }

    async fn read(&self, target: &str, accept: Option<&HeaderValue>) -> Result<Response<Bytes>> {
        let path = target.split_once('?').map_or(target, |(path, _)| path);
        let request = accept.into_iter().fold(Request::get(target), |request, it| request.header(ACCEPT, it));
        let (head, body) = self.client.send(request.body(Body::empty())?).await?.into_parts();
        let body = body.collect_bytes().await?;
        let extended = match head.status {
            StatusCode::OK => discovery::extend(path, Some(&body), &self.defined),
            StatusCode::NOT_FOUND => discovery::extend(path, None, &self.defined),
            _ => None,
        };
        let mut answer = match extended {
            Some(extended) if head.status == StatusCode::NOT_FOUND => return Ok(response(&extended)),
            Some(extended) => response(&extended),
            None => Response::new(body),
        };
        *answer.status_mut() = head.status;
        head.headers.get(CONTENT_TYPE).map(|type_| answer.headers_mut().insert(CONTENT_TYPE, type_.clone()));
        Ok(answer)
    }
}

fn response(body: &Value) -> Response<Bytes> {
    let mut response = Response::new(body.to_string().into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn refusal(code: StatusCode, message: &str) -> Response<Bytes> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message});
    let mut refusal = response(&status);
    *refusal.status_mut() = code;
    refusal
}
