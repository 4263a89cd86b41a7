//! Accepting connections, and draining them at the end.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::sign::CertifiedKey;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Peer, Server, tls};

const MAX_CONNECTIONS: usize = 4_096;
/// For the TLS handshake, and for each request's headers over HTTP/1.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(30);

// The aggregator sends all of its users through one connection, so hyper's defaults are too low.
const MAX_STREAMS: u32 = 20_000;
const MAX_HEADER_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const MAX_FRAME_BYTES: u32 = 256 << 10;

tokio::task_local! {
    static CUT_OFF: CancellationToken;
}

/// Returns a token whose cancellation drops the current request's HTTP/2 stream, or its HTTP/1 connection.
/// hyper itself has no way to end a response that the client has stopped reading.
pub(super) fn cut_off() -> CancellationToken {
    CUT_OFF.get()
}

async fn until_cut_off(task: impl Future) {
    let token = CancellationToken::new();
    CUT_OFF.scope(token.clone(), token.run_until_cancelled(task)).await;
}

#[derive(Clone)]
struct StreamExecutor;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        tokio::spawn(until_cut_off(stream));
    }
}

impl Server {
    /// Serves until the `closing` token is cancelled and the requests in progress have finished.
    pub async fn run(self, listener: TcpListener, certificate: watch::Receiver<Arc<CertifiedKey>>) {
        let (server, acceptor) = (Arc::new(self), tls::acceptor(certificate));
        let (slots, connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), TaskTracker::new());
        let accept = || async { (slots.clone().acquire_owned().await, listener.accept().await) };
        while let Some((slot, accepted)) = server.closing.run_until_cancelled(accept()).await {
            match accepted {
                Ok((socket, _)) => {
                    let connection = until_cut_off(server.clone().connection(socket, acceptor.clone()));
                    connections.spawn(async move { (connection.await, drop(slot)) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        connections.close();
        if timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
            tracing::warn!(connections = connections.len(), "closing connections that did not drain");
        }
    }

    async fn connection(self: Arc<Self>, socket: TcpStream, acceptor: TlsAcceptor) {
        let _ = socket.set_nodelay(true);
        let handshake = timeout(HEADER_TIMEOUT, acceptor.accept(socket)).await;
        let stream = match handshake.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => stream,
            Err(error) => return tracing::debug!(%error, "a TLS handshake failed"),
        };
        let peer = Arc::new(Peer::new(stream.get_ref().1.peer_certificates().unwrap_or_default()));
        let service = service_fn(|request| {
            let (server, peer) = (self.clone(), peer.clone());
            Box::pin(async move { Ok::<_, Infallible>(server.handle(request, &peer).await) })
        });
        let outcome = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            let connection = http2::Builder::new(StreamExecutor)
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .max_concurrent_streams(MAX_STREAMS)
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .max_header_list_size(MAX_HEADER_BYTES)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_frame_size(MAX_FRAME_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            self.drive(connection, http2::Connection::graceful_shutdown).await
        } else {
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service);
            self.drive(connection.with_upgrades(), http1::UpgradeableConnection::graceful_shutdown).await
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Runs a connection to its end, and tells it to `drain` once the server is closing.
    async fn drive<C: Future>(&self, connection: C, drain: fn(Pin<&mut C>)) -> C::Output {
        let mut connection = pin!(connection);
        if let Some(outcome) = self.closing.run_until_cancelled(connection.as_mut()).await {
            return outcome;
        }
        drain(connection.as_mut());
        connection.await
    }
}
