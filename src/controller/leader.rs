//! Leader election by a Lease. Expiry is judged by our own clock alone, so clocks need not agree.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::process::host_name;

/// Attempts to take or renew the lease within its duration.
const TRIES: u32 = 10;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Which Lease a replica stands for, and under what name.
#[derive(Clone)]
pub struct Election {
    namespace: String,
    name: String,
    identity: String,
    duration: Duration,
}

impl Election {
    /// Names the replica by its host and `address`, on which no other process can listen. So one that finds
    /// its own name in the lease has been restarted, and need not wait for the lease to expire.
    pub fn new(namespace: &str, api_group: &str, address: SocketAddr, duration: Duration) -> Self {
        Self {
            namespace: namespace.into(),
            name: format!("objectset-apiserver.{api_group}"),
            identity: format!("{}_{address}", host_name()),
            duration,
        }
    }
}

/// Until when the leader may act. It ends before the lease does, so that requests in flight can land.
#[derive(Clone)]
pub struct Tenure(Arc<Mutex<Instant>>);

impl Tenure {
    fn end(&self) -> Instant {
        *self.0.lock()
    }

    /// Whether the leader may still act.
    pub fn holds(&self) -> bool {
        Instant::now() < self.end()
    }
}

/// The tenure that a replica gets when it wins the lease.
pub type Term = Arc<SetOnce<Tenure>>;

/// A replica in the election.
pub struct Candidate {
    leases: Api<Lease>,
    election: Election,
    /// The lease's version, and when we first saw that.
    seen: Option<(Option<String>, Instant)>,
}

impl Candidate {
    pub fn new(client: Client, election: Election) -> Self {
        Self { leases: Api::namespaced(client, &election.namespace), election, seen: None }
    }

    fn term(&self) -> Duration {
        self.election.duration * 2 / 3
    }

    /// Waits until the lease is ours.
    pub async fn acquire(&mut self) -> Tenure {
        loop {
            let end = Instant::now() + self.term();
            if self.try_claim(end).await == Some(true) {
                return Tenure(Arc::new(Mutex::new(end)));
            }
            sleep(self.election.duration / TRIES).await;
        }
    }

    /// Renews the lease, and returns when it is lost.
    pub async fn hold(&mut self, tenure: &Tenure) {
        while tenure.holds() {
            let end = Instant::now() + self.term();
            match self.try_claim(tenure.end()).await {
                Some(true) => *tenure.0.lock() = end,
                Some(false) => return *tenure.0.lock() = Instant::now(),
                None => {}
            }
            sleep(self.election.duration / TRIES).await;
        }
    }

    /// Whether the lease is ours, if that could be found out by `deadline`.
    async fn try_claim(&mut self, deadline: Instant) -> Option<bool> {
        match timeout_at(deadline, self.claim()).await.ok()? {
            Ok(is_ours) => return Some(is_ours),
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => tracing::warn!(%error, lease = self.election.name, "cannot claim the lease"),
        }
        None
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let found = self.leases.get_opt(&self.election.name).await?;
        let (exists, mut lease) = (found.is_some(), found.unwrap_or_default());
        let (ours, now) = (self.is_ours(&lease), Some(MicroTime(Timestamp::now())));
        if !ours && !self.is_free(&lease) {
            return Ok(false);
        }
        let spec = lease.spec.get_or_insert_default();
        if !ours {
            spec.holder_identity = Some(self.election.identity.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = now.clone();
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.election.duration.as_secs_f64().ceil() as i32);
        lease.metadata.name = Some(self.election.name.clone());
        match exists {
            true => self.leases.replace(&self.election.name, &PostParams::default(), &lease).await?,
            false => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.election.identity)
    }

    /// Whether the lease has no holder, or has not changed for as long as its holder promised.
    fn is_free(&mut self, lease: &Lease) -> bool {
        let spec = lease.spec.clone().unwrap_or_default();
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert((version.clone(), Instant::now()));
        let promised = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        spec.holder_identity.unwrap_or_default().is_empty() || since.elapsed() >= promised
    }

    /// Ends the tenure, and gives the other replicas a whole lease's duration to take over.
    pub async fn step_down(&self, tenure: &Tenure) {
        *tenure.0.lock() = Instant::now();
        self.release().await;
        sleep(self.election.duration).await;
    }

    /// Lets another replica take over at once.
    pub async fn release(&self) {
        let release = async {
            while let Some(mut lease) =
                self.leases.get_opt(&self.election.name).await?.filter(|lease| self.is_ours(lease))
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                match self.leases.replace(&self.election.name, &PostParams::default(), &lease).await {
                    // Our last renewal was still in flight.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    released => return released.map(drop),
                }
            }
            Ok(())
        };
        if !matches!(timeout(RELEASE_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it will expire");
        }
    }
}
