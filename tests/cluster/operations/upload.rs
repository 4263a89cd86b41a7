//! A POST whose body the test sends piece by piece.

use std::{io, sync::Arc};

use kube::client::ConfigExt;
use objectset_sandbox::Access;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::harness::PATIENCE;

pub struct Upload(BufReader<TlsStream<TcpStream>>);

impl Upload {
    /// Announces `length` bytes of JSON, and returns once the server has begun to read them.
    pub async fn begin(access: &Access, path: &str, length: usize) -> Self {
        let address = access.url.trim_start_matches("https://");
        let tls = TlsConnector::from(Arc::new(access.config().unwrap().rustls_client_config().unwrap()));
        let socket = TcpStream::connect(address).await.unwrap();
        let stream = tls.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        let mut upload = Self(BufReader::new(stream));
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nExpect: 100-continue\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
        );
        upload.send(head.as_bytes()).await.unwrap();
        let mut interim = String::new();
        while !interim.ends_with("\r\n\r\n") {
            assert_ne!(upload.0.read_line(&mut interim).await.unwrap(), 0, "{interim}");
        }
        assert!(interim.starts_with("HTTP/1.1 100"), "{interim}");
        upload
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    /// Waits for the answer to begin. Cancel safe.
    pub async fn answered(&mut self) {
        self.0.fill_buf().await.unwrap();
    }

    /// The response as it came over the wire.
    pub async fn response(mut self) -> String {
        let mut response = Vec::new();
        // A server that leaves part of the request unread resets the connection after its answer.
        timeout(PATIENCE, self.0.read_to_end(&mut response)).await.expect("no response").ok();
        String::from_utf8(response).unwrap()
    }
}
