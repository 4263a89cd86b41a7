//! How a member without data gets into a cluster.
//!
//! It joins the one that the others serve, in place of its former self. A new cluster is founded only by the
//! first member, and only once every other one has said that it has no data either. Silence is not taken for
//! that, so the data of one member that is away is enough to prevent a second cluster.

use std::{convert::Infallible, fs, net::UdpSocket, sync::Arc};

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Member, MemberAddOptions};
use futures::future::{select_ok, try_join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, lookup_host},
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{
    RETRY_DELAY,
    settings::{Settings, TIMEOUT, authority},
};
use crate::process::listen;

/// Waits until etcd may start, and returns the flags that it then needs besides its own.
pub(super) async fn prepare(settings: &Settings) -> Result<Vec<String>> {
    if settings.has_data()? {
        // Were the data to vanish before etcd looks, it must still found nothing.
        return Ok(vec!["--initial-cluster-state=existing".into()]);
    }
    set_remains_aside(settings)?;
    let listener = listen(settings.peer_address).await?;
    let enter = async {
        let mut last_reason = String::new();
        loop {
            match enter(settings).await.map_err(|error| error.to_string()) {
                Ok(flags) => return flags,
                Err(reason) if reason == last_reason => {}
                Err(reason) => {
                    tracing::info!(reason, "this member has no data, and waits");
                    last_reason = reason;
                }
            }
            sleep(RETRY_DELAY).await;
        }
    };
    tokio::select! {
        flags = enter => Ok(flags),
        never = declare_empty(listener, &settings.peer_url) => match never {},
    }
}

/// Moves away a database that has no log, which etcd would take for its own.
fn set_remains_aside(settings: &Settings) -> Result<()> {
    let remains = settings.data_dir.join("member");
    if remains.exists() {
        let aside = remains.with_added_extension(jiff::Timestamp::now().as_millisecond().to_string());
        fs::rename(&remains, aside).with_context(|| format!("cannot move {}", remains.display()))?;
    }
    Ok(())
}

/// Joins or founds the cluster, or says why neither is possible yet.
async fn enter(settings: &Settings) -> Result<Vec<String>> {
    ensure!(is_own_name(&settings.peer_url).await, "{} does not lead here yet", settings.peer_url);
    if let Ok(client) = serving_member(settings).await {
        return join(client, settings).await;
    }
    let others = settings.peer_urls.iter().filter(|url| **url != settings.peer_url);
    let is_first = settings.peer_urls[0] == settings.peer_url;
    ensure!(is_first, "no member serves, and only the first may found a cluster");
    try_join_all(others.map(|url| confirm_empty(url))).await?;
    tracing::info!("no member has data; founding a cluster");
    Ok(vec![
        format!("--initial-cluster={}={}", settings.name, settings.peer_url),
        "--initial-cluster-state=new".into(),
        format!("--initial-cluster-token={}", Uuid::new_v4()),
    ])
}

/// Whether DNS gives an address of this host for the URL. Until then etcd would exit, or be turned away.
async fn is_own_name(url: &str) -> bool {
    let addresses = async { lookup_host(authority(url).ok()?).await.ok() }.await;
    addresses.into_iter().flatten().any(|address| UdpSocket::bind((address.ip(), 0)).is_ok())
}

async fn serving_member(settings: &Settings) -> Result<Client> {
    let attempts = settings.client_urls.iter().map(|url| Box::pin(settings.connect(url)));
    Ok(select_ok(attempts).await?.0)
}

/// Joins as a learner, which costs the cluster no quorum if it never starts.
async fn join(mut client: Client, settings: &Settings) -> Result<Vec<String>> {
    // It has voted and acknowledged, and must not come back without the memory of that.
    if let Some(former) = own_entry(&mut client, settings).await? {
        client.member_remove(former.id()).await?;
        tracing::info!("removed this member's former self from the cluster");
    }
    let added =
        client.member_add([&settings.peer_url], Some(MemberAddOptions::new().with_is_learner())).await?;
    let entries = added.member_list().iter().flat_map(|member| {
        let name =
            if is_own(member, settings) { settings.name.clone() } else { format!("{:x}", member.id()) };
        member.peer_urls().iter().map(move |url| format!("{name}={url}"))
    });
    tracing::info!("joining the cluster as a learner");
    let members = Vec::from_iter(entries).join(",");
    Ok(vec![format!("--initial-cluster={members}"), "--initial-cluster-state=existing".into()])
}

/// Gives the member its vote, if it is a learner, once it has caught up.
pub(super) async fn promote(settings: Arc<Settings>) {
    let attempt = async || -> Result<()> {
        let mut client = serving_member(&settings).await?;
        let entry = own_entry(&mut client, &settings).await?.context("it is no member")?;
        if entry.is_learner() {
            ensure!(!entry.name().is_empty(), "it has not started");
            client.member_promote(entry.id()).await?;
            tracing::info!("this member has caught up, and votes");
        }
        Ok(())
    };
    while let Err(error) = attempt().await {
        tracing::debug!(%error, "this member cannot be promoted yet");
        sleep(RETRY_DELAY).await;
    }
}

async fn own_entry(client: &mut Client, settings: &Settings) -> Result<Option<Member>> {
    Ok(client.member_list().await?.members().iter().find(|member| is_own(member, settings)).cloned())
}

fn is_own(member: &Member, settings: &Settings) -> bool {
    member.peer_urls().contains(&settings.peer_url)
}

/// What a member without data says on its peer port. It names the member, since DNS may be out of date.
fn declaration(peer_url: &str) -> String {
    format!("{peer_url} has no data\n")
}

async fn declare_empty(listener: TcpListener, peer_url: &str) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((mut socket, _)) => drop(socket.write_all(declaration(peer_url).as_bytes()).await),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

async fn confirm_empty(peer_url: &str) -> Result<()> {
    let expected = declaration(peer_url).into_bytes();
    let listen = async {
        let mut heard = vec![0; expected.len()];
        TcpStream::connect(authority(peer_url)?).await?.read_exact(&mut heard).await?;
        anyhow::Ok(heard)
    };
    let is_empty = matches!(timeout(TIMEOUT, listen).await, Ok(Ok(heard)) if heard == expected);
    ensure!(is_empty, "no member serves, and another one may have data");
    Ok(())
}
