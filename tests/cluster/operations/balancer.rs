//! Stands in for the Service: one port, whose connections go to the replicas that are ready.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone)]
pub struct Balancer {
    pub port: u16,
    ready: Arc<Mutex<BTreeSet<u16>>>,
    connections: Arc<AtomicUsize>,
}

impl Balancer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let balancer = Self { port, ready: Arc::default(), connections: Arc::default() };
        let shared = balancer.clone();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(shared.clone().forward(caller));
            }
        });
        balancer
    }

    /// As with a Service, connections that are open stay.
    pub fn set_ready(&self, port: u16, ready: bool) {
        let mut ports = self.ready.lock();
        if ready {
            ports.insert(port)
        } else {
            ports.remove(&port)
        };
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    async fn forward(self, mut caller: TcpStream) -> std::io::Result<()> {
        let turn = self.connections.fetch_add(1, Ordering::Relaxed);
        let Some(port) = self.ready.lock().iter().cycle().nth(turn).copied() else { return Ok(()) };
        let mut replica = TcpStream::connect(("127.0.0.1", port)).await?;
        caller.set_nodelay(true)?;
        replica.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut caller, &mut replica).await.map(drop)
    }
}
