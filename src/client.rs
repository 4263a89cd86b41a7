//! The server's clients of kube-apiserver.
//!
//! Kubernetes 1.30 leaves `items` out of an empty list of admission policies or their bindings, and `kube` cannot read
//! such a list. Admission, a rollout's watches and a policy's parameters all make those, so the client mends it.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, Full};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder, DynBody},
};
use serde_json::{Map, Value, json};
use tower::{BoxError, Service, layer::layer_fn};

const SPARSE_LISTS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
];

type Answer = Response<Box<DynBody>>;

pub(crate) fn new(config: Config) -> kube::Result<Client> {
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer_fn(WithItems)).build())
}

struct WithItems<S>(S);

impl<S> Service<Request<Body>> for WithItems<S>
where
    S: Service<Request<Body>, Response = Answer, Error = BoxError, Future: Send + 'static>,
{
    type Response = Answer;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Answer, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (method, uri) = (request.method(), request.uri());
        let may_lack_items = method == Method::GET
            && SPARSE_LISTS.contains(&uri.path())
            && !uri.query().unwrap_or_default().split('&').any(|parameter| parameter == "watch=true");
        let answer = self.0.call(request);
        async move {
            let answer = answer.await?;
            if may_lack_items && answer.status().is_success() { with_items(answer).await } else { Ok(answer) }
        }
        .boxed()
    }
}

async fn with_items(answer: Answer) -> Result<Answer, BoxError> {
    let (mut head, body) = answer.into_parts();
    let mut list: Map<String, Value> = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    list.entry("items").or_insert(json!([]));
    head.headers.remove(CONTENT_LENGTH);
    let body = Full::new(Bytes::from(serde_json::to_vec(&list)?)).map_err(BoxError::from);
    Ok(Response::from_parts(head, Box::new(body)))
}
