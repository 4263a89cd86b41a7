//! Two replicas on a three-member etcd, under faults. `ROBUSTNESS_FAULTS` and `ROBUSTNESS_SEED` make
//! a longer or another run. The seed fixes the faults and each client's choices, not their timing.

mod bad_histories;
mod clients;
mod history;

use std::{collections::BTreeMap, time::Duration};

use age::secrecy::ExposeSecret;
use futures::future::join_all;
use objectset_sandbox::{Options, Process, Program};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::sleep;

use self::{
    clients::Clients,
    history::{Action, CHECKERS, History, Outcome},
};
use crate::{
    harness::{Cluster, Command, eventually, options, setting},
    operations::keys::{KEYS, rotate_key},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillReplica,
    PauseReplica,
    KillMember,
    PauseMember,
    KillQuorum,
    Compact,
    RotateKey,
}

const FAULTS: [Fault; 7] = [
    Fault::RotateKey,
    Fault::KillReplica,
    Fault::PauseMember,
    Fault::Compact,
    Fault::KillMember,
    Fault::PauseReplica,
    Fault::KillQuorum,
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow tier"]
async fn every_guarantee_holds_while_replicas_and_members_fail() {
    let (faults, seed) = (setting("ROBUSTNESS_FAULTS", 7), setting("ROBUSTNESS_SEED", 1));
    let cluster =
        Cluster::start(Options { replicas: 2, etcd_members: 3, ..options().flag("--no-controller") }).await;
    cluster.control_plane.controller_manager.kill();
    for member in &cluster.etcd.members {
        // From its next start. By default a member holds 100,000 writes in memory, which in a long run is tens of GiB.
        member.process.edit_args(|args| args.push("--snapshot-count=1000".into()));
    }
    let clients = Clients::new(&cluster);
    let disturb = async {
        let injected = disturb(&cluster, &clients, faults, seed).await;
        clients.stop.cancel();
        injected
    };
    let writers = join_all((0..4).map(|client| clients.write_and_read(seed << 8 | client)));
    let watchers = join_all((0..2).map(|replica| clients.watch(replica)));
    let (injected, ..) = tokio::join!(disturb, writers, watchers, clients.keep_listing());
    clients.list_on_every_replica().await;

    let logs = cluster.replicas.iter().map(|replica| replica.process.log()).collect::<String>();
    assert!(!logs.contains("a record is damaged"));
    println!("{} rotations ran to their end", logs.matches("every record is sealed").count());
    let history = clients.history.lock();
    let events: usize = history.watches.iter().map(|watch| watch.events.len()).sum();
    println!(
        "seed {seed}: {injected:?}; {} calls, {} writes acknowledged, {} of unknown outcome, {} lists, {events} events in {} watches",
        history.calls.len(),
        acknowledged(&history),
        writes(&history, |outcome| matches!(outcome, Outcome::Unknown)),
        history.lists.len(),
        history.watches.len(),
    );
    assert!(events > acknowledged(&history) / 2, "the watches saw too little to prove anything");
    for (guarantee, check) in CHECKERS {
        assert_eq!(check(&history), Ok(()), "not {guarantee}");
    }
}

/// Every kind of fault once, and then random ones.
async fn disturb(cluster: &Cluster, clients: &Clients, count: u64, seed: u64) -> BTreeMap<Fault, usize> {
    let (mut rng, mut injected) = (StdRng::seed_from_u64(seed), BTreeMap::new());
    for round in 0..count as usize {
        await_progress(clients).await;
        let fault = *FAULTS.get(round).or_else(|| FAULTS.choose(&mut rng)).unwrap();
        inject(cluster, clients, fault, &mut rng).await;
        *injected.entry(fault).or_default() += 1;
    }
    // Only the newest key is left, and the replicas know no other.
    rotate_key(cluster).ok().await;
    kill(&Vec::from_iter(cluster.replicas.iter().map(|replica| &replica.process)), Duration::ZERO).await;
    await_progress(clients).await;
    injected
}

/// Service must resume by itself, and each fault must strike while there is work in flight.
async fn await_progress(clients: &Clients) {
    let before = acknowledged(&clients.history.lock());
    eventually("writes to succeed", async || acknowledged(&clients.history.lock()) >= before + 20).await;
}

async fn inject(cluster: &Cluster, clients: &Clients, fault: Fault, rng: &mut StdRng) {
    let replica = &cluster.replicas.choose(rng).unwrap().process;
    let members: Vec<_> =
        cluster.etcd.members.choose_multiple(rng, 2).map(|member| &member.process).collect();
    // Both shorter and longer than etcd's election timeout and the server's own.
    let outage = Duration::from_millis(rng.random_range(100..4_000));
    match fault {
        Fault::KillReplica => kill(&[replica], outage / 4).await,
        Fault::KillMember => kill(&members[..1], outage / 2).await,
        Fault::KillQuorum => kill(&members, outage / 2).await,
        Fault::PauseReplica => pause(replica, outage).await,
        Fault::PauseMember => pause(members[0], outage).await,
        // A replica that sleeps through a compaction cannot resume its watch of etcd.
        Fault::Compact => drop(tokio::join!(pause(replica, outage), compact(cluster, clients, outage / 2))),
        // The rotation goes on under the faults that follow, and may be overtaken by the next.
        Fault::RotateKey => add_key(cluster).await,
    }
    cluster.processes().skip(1).for_each(|process| process.check_alive().unwrap());
}

/// Does the first step of `rotate-key`, and retires the keys that the rotations so far have made spare.
async fn add_key(cluster: &Cluster) {
    let (http, number) = (cluster.http(), |name: &str| name[4..].parse::<u32>().unwrap());
    eventually("a new key", async || {
        let mut secret = http.get(KEYS).ok().await;
        let in_use =
            secret["metadata"]["annotations"]["olm.operatorframework.io/sealed-with"].as_str().map(number);
        let keys = secret["data"].as_object_mut().unwrap();
        keys.retain(|name, _| Some(number(name)) >= in_use);
        let name = format!("key-{}", keys.keys().map(|name| number(name)).max().unwrap() + 1);
        secret["stringData"][name] = age::pq::Identity::generate().to_string().expose_secret().into();
        http.put(KEYS, &secret).send().await.code == 200
    })
    .await;
}

async fn kill(processes: &[&Process], outage: Duration) {
    processes.iter().for_each(|process| process.kill());
    sleep(outage).await;
    processes.iter().for_each(|process| process.start().unwrap());
}

async fn pause(process: &Process, outage: Duration) {
    process.pause();
    sleep(outage).await;
    process.resume();
}

async fn compact(cluster: &Cluster, clients: &Clients, delay: Duration) {
    sleep(delay).await;
    let endpoints = format!("--endpoints={}", cluster.etcd.endpoints().join(","));
    eventually("etcd to compact", async || {
        let latest = clients.history.lock().calls.iter().rev().find_map(|call| match call.action {
            Action::Write { outcome: Outcome::Done(stored), .. } => stored,
            _ => None,
        });
        let revision = latest.unwrap().resource_version.to_string();
        let output =
            Command::new(Program::Etcdctl.locate().unwrap(), &[&endpoints, "compact", &revision]).run().await;
        if output.code == Some(0) || output.stderr.contains("has been compacted") {
            Ok(())
        } else {
            Err(output)
        }
    })
    .await;
}

fn acknowledged(history: &History) -> usize {
    writes(history, |outcome| matches!(outcome, Outcome::Done(_)))
}

fn writes(history: &History, wanted: fn(Outcome) -> bool) -> usize {
    history
        .calls
        .iter()
        .filter(|call| matches!(call.action, Action::Write { outcome, .. } if wanted(outcome)))
        .count()
}
