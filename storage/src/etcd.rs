//! The connection to etcd: one member at a time, with deadlines, and after a failure the first that answers.
//!
//! etcd-client's own balancing would go on sending a share of requests to a member that hangs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use etcd_client::{
    Certificate, Client, CompactionOptions, ConnectOptions, DeleteOptions, GetOptions, GetResponse, Identity,
    KeyValue, KvClient, TlsOptions, Txn, TxnOp, TxnOpResponse, TxnResponse, WatchOptions, WatchStream,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, select_ok},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Error, Result,
    keys::Keys,
    metrics::Metrics,
    seal::{Keyring, Opened},
};

/// How long a request waits for another member to take over, and for a new leader.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(8);
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(60);
/// Responses are bounded by what we ask for, and tonic's default of 4 MiB is less than one object.
const MAX_RESPONSE_BYTES: usize = i32::MAX as usize;

/// PEM files for TLS to etcd.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The authority that signed etcd's certificates.
    pub ca: Vec<u8>,
    /// The certificate and its key, if etcd wants one.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// A client of the etcd cluster.
pub(crate) struct Etcd {
    pub keys: Keys,
    pub keyring: Keyring,
    pub metrics: Metrics,
    endpoints: Vec<String>,
    /// Never held across an `await`, so a request that nobody polls any more holds up no other.
    current: Mutex<Current>,
}

/// The member that is in use.
struct Current {
    tls: watch::Receiver<Option<ClientTls>>,
    /// Counts the failovers and the changes of certificates.
    turn: usize,
    /// The search for it, which any request that waits can drive.
    member: Option<Shared<BoxFuture<'static, Result<Member, String>>>>,
}

/// A client of one member.
#[derive(Clone)]
pub(crate) struct Member {
    pub endpoint: String,
    client: Arc<Client>,
}

impl Member {
    /// Fails only on a wrong configuration, since a client dials on first use.
    async fn new(endpoint: String, tls: Option<ClientTls>) -> Result<Self, String> {
        let mut options = ConnectOptions::new().with_connect_timeout(READ_TIMEOUT).with_require_leader(true);
        if let Some(ClientTls { ca, identity }) = tls {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
            if let Some((certificate, key)) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        match Client::connect([&endpoint], Some(options)).await {
            Ok(client) => Ok(Self { endpoint, client: client.into() }),
            Err(error) => Err(unavailable(&endpoint, &describe(&error))),
        }
    }

    /// One request, with a deadline. The error names the member.
    pub async fn ask<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        limit: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, String> {
        // gRPC futures are large, and every caller would otherwise hold a copy on its stack.
        match timeout(limit, Box::pin(request(Client::clone(&self.client)))).await {
            Ok(answer) => answer.map_err(|error| unavailable(&self.endpoint, &describe(&error))),
            Err(_) => Err(unavailable(&self.endpoint, &format!("no answer within {limit:?}"))),
        }
    }
}

fn unavailable(endpoint: &str, why: &str) -> String {
    format!("etcd at {endpoint} is unavailable: {why}")
}

/// The first member to answer a linearizable read of `key`. An only member is not asked.
async fn first_to_answer(
    endpoints: Vec<String>,
    tls: Option<ClientTls>,
    key: String,
) -> Result<Member, String> {
    let answering = async |endpoint: &String| {
        let member = Member::new(endpoint.clone(), tls.clone()).await?;
        if endpoints.len() > 1 {
            let key = key.clone();
            member.ask(READ_TIMEOUT, |client| async move { kv(&client).get(key, None).await }).await?;
        }
        Ok(member)
    };
    let attempts: Vec<_> = endpoints.iter().map(|endpoint| answering(endpoint).boxed()).collect();
    select_ok(attempts).await.map(|(member, _)| member)
}

impl Etcd {
    /// Fails only on a wrong configuration.
    pub async fn new(
        endpoints: Vec<String>,
        tls: watch::Receiver<Option<ClientTls>>,
        keys: Keys,
        metrics: Metrics,
    ) -> Result<Self> {
        let current = Mutex::new(Current { tls, turn: 0, member: None });
        let etcd = Self { keys, keyring: Keyring::default(), metrics, endpoints, current };
        if etcd.members().await?.is_empty() {
            return Err(Error::Unavailable("no member of etcd is named".into()));
        }
        Ok(etcd)
    }

    /// What a head or a chunk holds. The error says how it is damaged.
    pub fn open<'a>(&self, stored: &'a KeyValue) -> Result<Opened<'a>, String> {
        self.keyring.open(stored.key(), stored.value())
    }

    /// A new client for each member.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let (tls, mut members) = (self.current.lock().tls.borrow().clone(), Vec::new());
        for endpoint in &self.endpoints {
            members.push(Member::new(endpoint.clone(), tls.clone()).await.map_err(Error::Unavailable)?);
        }
        Ok(members)
    }

    /// A number that changes whenever the connection does.
    pub fn turn(&self) -> usize {
        self.current.lock().turn
    }

    /// How long a failover may take. An only member has nobody to take over.
    pub fn patience(&self) -> Duration {
        if self.endpoints.len() > 1 { FAILOVER_TIMEOUT } else { Duration::ZERO }
    }

    /// The current member, and its turn.
    async fn connect(&self) -> (usize, Result<Member, String>) {
        let (turn, member) = {
            let Current { tls, turn, member } = &mut *self.current.lock();
            if tls.has_changed().unwrap_or(false) {
                (*turn, *member) = (*turn + 1, None);
            }
            let search = || {
                let tls = tls.borrow_and_update().clone();
                first_to_answer(self.endpoints.clone(), tls, self.keys.marker()).boxed().shared()
            };
            (*turn, member.get_or_insert_with(search).clone())
        };
        (turn, member.await)
    }

    fn fail_over(&self, turn: usize) {
        let mut current = self.current.lock();
        if current.turn == turn {
            (current.turn, current.member) = (turn + 1, None);
        }
    }

    /// One request to the current member. `revision` is the one that a compaction error would be about.
    pub async fn call<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        operation: &'static str,
        limit: Duration,
        revision: i64,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T> {
        let started = Instant::now();
        let (turn, member) = self.connect().await;
        let outcome = async { member?.ask(limit, request).await }.await;
        self.metrics.observe(operation, started.elapsed(), outcome.is_ok());
        outcome.map_err(|why| match why {
            _ if why.contains("required revision has been compacted") => Error::Expired(revision),
            _ if why.contains("database space exceeded") => Error::Full,
            _ => {
                self.fail_over(turn);
                Error::Unavailable(why)
            }
        })
    }

    /// Repeats a request until a failover has had its time. It must do no harm to send it twice.
    pub async fn through_failover<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match request().await {
                Err(Error::Unavailable(_)) if started.elapsed() < self.patience() => sleep(RETRY_DELAY).await,
                outcome => return outcome,
            }
        }
    }

    /// A linearizable read, at `revision` or, with 0, now.
    pub async fn get(&self, key: &str, options: GetOptions, revision: i64) -> Result<GetResponse> {
        let options = &options.with_revision(revision);
        let get = |client| async move { kv(&client).get(key, Some(options.clone())).await };
        self.through_failover(|| self.call("range", READ_TIMEOUT, revision, get)).await
    }

    /// The same for the keys under each of several prefixes.
    pub async fn get_prefixes(
        &self,
        prefixes: impl Iterator<Item = String>,
        revision: i64,
    ) -> Result<Vec<Vec<KeyValue>>> {
        let options = GetOptions::new().with_prefix().with_revision(revision);
        let gets = prefixes.map(|prefix| TxnOp::get(prefix, Some(options.clone())));
        let txn = &Txn::new().and_then(Vec::from_iter(gets));
        let get = |client| async move { kv(&client).txn(txn.clone()).await };
        let answer = self.through_failover(|| self.call("range", READ_TIMEOUT, revision, get)).await?;
        let found =
            |answer| if let TxnOpResponse::Get(mut found) = answer { found.take_kvs() } else { Vec::new() };
        Ok(answer.op_responses().into_iter().map(found).collect())
    }

    /// A transaction, sent once. After an error it may have committed, or may yet.
    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        self.call("txn", WRITE_TIMEOUT, 0, |client| async move { kv(&client).txn(txn).await }).await
    }

    /// Deletes keys without a condition, which even a full etcd allows.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let options = Some(DeleteOptions::new().with_prefix());
        let delete = |client| async move { kv(&client).delete(prefix, options).await };
        self.call("delete", WRITE_TIMEOUT, 0, delete).await.map(drop)
    }

    /// Discards the history before `revision`, unless that is gone already.
    pub async fn compact(&self, revision: i64, options: CompactionOptions) -> Result<()> {
        let compact = |client| async move { kv(&client).compact(revision, Some(options)).await };
        match self.call("compact", COMPACTION_TIMEOUT, revision, compact).await {
            Ok(_) | Err(Error::Expired(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Watches the marker and the heads.
    pub async fn watch_index(&self, from: i64) -> Result<WatchStream> {
        let watch = |client: Client| async move {
            let options = WatchOptions::new().with_prefix().with_start_revision(from);
            let mut watch = client.watch_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
            watch.watch(self.keys.index(), Some(options)).await
        };
        self.through_failover(|| self.call("watch", READ_TIMEOUT, from, watch)).await
    }
}

fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(MAX_RESPONSE_BYTES)
}

/// The error's own words and its root cause, which is where a TLS or DNS failure shows.
pub(crate) fn describe(error: &etcd_client::Error) -> String {
    let etcd_client::Error::GRpcStatus(status) = error else { return error.to_string() };
    match std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last() {
        Some(cause) => format!("{}: {cause}", status.message()),
        None => status.message().into(),
    }
}
