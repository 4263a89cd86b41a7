//! The one loop that owns every group. It passes on what happens, and reconciles the groups that it concerns.
//! It never waits for the cluster, so one stuck group delays no other. It also runs on the replicas that stand by,
//! where it only reads, so that a new leader knows everything already.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use objectset_cluster::Cluster;
use objectset_openapi::v1::Condition;
use objectset_rollout::{Action, Failure, GroupName, Groups, Outcome, Settings};
use objectset_storage::Pulse;
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinSet, yield_now},
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use super::{
    Config, Metrics,
    agenda::Agenda,
    executor::{Batch, Confirmation, Executor, within_time},
    leader::Term,
    records::Records,
    watches::{Notice, Watches},
};

/// Notices that wait for the loop. Each may hold a whole object.
const NOTICE_QUEUE: usize = 64;
const CONFIRMATION_QUEUE: usize = 64;
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How long the loop reconciles before it looks for events again.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// The controller, from the time that a replica stands by to the end of its term as the leader.
pub struct Engine {
    metrics: Metrics,
    pulse: Arc<Pulse>,
    term: Term,
    executor: Arc<Executor>,
    groups: Groups,
    agenda: Agenda,
    records: Records,
    watches: Watches,
    notices: mpsc::Receiver<Notice>,
    confirmations: mpsc::Receiver<Confirmation>,
    running: JoinSet<(GroupName, Action, Outcome)>,
    reconciled_since_sweep: bool,
}

impl Engine {
    pub fn new(config: Config, term: Term, anchor: Arc<str>) -> Self {
        let (notify, notices) = mpsc::channel(NOTICE_QUEUE);
        let (confirm, confirmations) = mpsc::channel(CONFIRMATION_QUEUE);
        let settings = Settings {
            api_version: config.store.api_version().into(),
            secret_namespace: config.secret_namespace.clone(),
            anchor,
        };
        Self {
            metrics: config.metrics.clone(),
            pulse: config.watchdog.pulse(),
            groups: Groups::new(settings),
            agenda: Agenda::default(),
            records: Records::new(config.store.store()),
            watches: Watches::new(Cluster::new(config.cluster.clone()), notify),
            executor: Arc::new(Executor::new(config, term.clone(), confirm)),
            term,
            notices,
            confirmations,
            running: JoinSet::new(),
            reconciled_since_sweep: false,
        }
    }

    /// Runs the loop. Returns only if an action panicked, after which its group would wait for it for ever.
    pub async fn run(mut self) -> Result<(), JoinError> {
        let [mut sweeps, mut idle] = [SWEEP_INTERVAL, Pulse::INTERVAL].map(interval);
        [&mut sweeps, &mut idle]
            .into_iter()
            .for_each(|ticks| ticks.set_missed_tick_behavior(MissedTickBehavior::Delay));
        loop {
            self.pulse.beat();
            self.executor.set_store_available(self.records.known);
            let (now, clock) = (Instant::now(), Timestamp::now());
            self.groups.take_woken(clock).into_iter().for_each(|name| self.agenda.schedule(name, now));
            let turn = self.groups.next_turn();
            let turn = turn.map(|turn| now + turn.duration_since(clock).try_into().unwrap_or_default());
            let may_reconcile = self.records.known && !self.executor.lanes.is_congested();
            let due = self.agenda.next_due().into_iter().chain(turn).min().filter(|_| may_reconcile);
            tokio::select! {
                _ = self.term.wait(), if !self.groups.leads() => self.groups.take_lead(Timestamp::now()),
                update = self.records.next() => {
                    self.pulse.beating(self.records.pass_on(update, &mut self.groups)).await
                }
                Some(notice) = self.notices.recv() => self.see_cluster(notice),
                Some(confirmation) = self.confirmations.recv() => self.confirm(confirmation).await,
                Some(finished) = self.running.join_next() => self.finish(finished?),
                () = wait_until(due.unwrap_or(now)), if due.is_some() => self.reconcile_due(),
                _ = sweeps.tick(), if self.reconciled_since_sweep => self.sweep(),
                _ = idle.tick() => {}
            }
        }
    }

    fn see_cluster(&mut self, notice: Notice) {
        match notice {
            Notice::Object { observation, previous } => {
                self.groups.see_object(&observation, previous.as_deref(), Timestamp::now())
            }
            Notice::ObjectLost { observation, previous } => {
                self.groups.lose_object(&observation.live, previous.as_deref())
            }
            Notice::Gap(type_, listed) => self.groups.see_gap(&type_, &listed),
            Notice::KindLost(type_) => self.groups.lose_kind(&type_),
            Notice::SecretChanged(id, order) => self.groups.see_secret_change(&id, Some(order)),
            Notice::SecretGap(namespace) => {
                let ids: Vec<_> =
                    self.groups.secrets().filter(|id| id.namespace == namespace).cloned().collect();
                ids.iter().for_each(|id| self.groups.see_secret_change(id, None));
            }
        }
    }

    /// The executor has waited for the cache to reach etcd, so this judges by the latest records.
    async fn confirm(&mut self, Confirmation { precondition, answer }: Confirmation) {
        self.pulse.beating(self.records.catch_up(&mut self.groups)).await;
        answer.send(self.records.known && self.groups.confirm(&precondition)).ok();
    }

    fn finish(&mut self, (name, action, outcome): (GroupName, Action, Outcome)) {
        if matches!(action, Action::Discover(..)) {
            // The objects that the new watch has listed go first, or the group would read each of them.
            for _ in 0..self.notices.len() {
                self.notices.try_recv().into_iter().for_each(|notice| self.see_cluster(notice));
            }
        }
        // The notice that the watch has ended may have overtaken this answer.
        let is_outdated = matches!(&action, Action::Discover(_, reply)
            if reply.get().and_then(Option::as_ref).is_some_and(|it| it.watched && !self.watches.has_kind(&it.type_)));
        let outcome = if is_outdated { Err(Failure::Outdated) } else { outcome };
        self.groups.finished(&name, action, outcome, Timestamp::now());
    }

    fn reconcile_due(&mut self) {
        let now = Instant::now();
        while self.agenda.next_due().is_some_and(|due| due <= now)
            && now.elapsed() < TIME_SLICE
            && let Some(name) = self.agenda.pop()
        {
            self.reconcile(name);
        }
        self.reconciled_since_sweep = true;
    }

    fn reconcile(&mut self, name: GroupName) {
        let start = Instant::now();
        let Some((schedule, precondition)) = self.groups.reconcile(&name, Timestamp::now()) else { return };
        if self.groups.leads() {
            self.metrics.reconciled(start.elapsed());
        }
        self.agenda.rest(name.clone(), start.elapsed());
        if let Some(wake) = schedule.wake {
            self.agenda.schedule(name, start + wake.duration_since(schedule.now).unsigned_abs());
        }
        let batch = Arc::new(Batch::new(precondition, schedule.is_bulk));
        schedule.actions.into_iter().for_each(|action| self.start(action, batch.clone()));
    }

    fn start(&mut self, mut action: Action, batch: Arc<Batch>) {
        let (executor, name) = (self.executor.clone(), batch.precondition.group.clone());
        match &action {
            Action::Discover(type_, _) => {
                let watching = within_time(self.watches.kind(type_));
                self.running.spawn(async move {
                    let outcome = watching.await.map(|resource| {
                        if let Action::Discover(_, reply) = &mut action {
                            reply.set(resource);
                        }
                    });
                    (name, action, outcome)
                })
            }
            Action::FetchSecret { id, .. } => {
                let watching = within_time(self.watches.secrets(&id.namespace));
                self.running.spawn(async move {
                    let outcome = match watching.await {
                        Ok(()) => executor.run(&mut action, &batch).await,
                        Err(failure) => Err(failure),
                    };
                    (name, action, outcome)
                })
            }
            _ => self.running.spawn(async move {
                let outcome = executor.run(&mut action, &batch).await;
                (name, action, outcome)
            }),
        };
    }

    /// The work that looks at all groups, and so is not done for each event.
    fn sweep(&mut self) {
        self.reconciled_since_sweep = false;
        self.executor.lanes.sweep();
        let (mut reasons, sets) = (BTreeMap::new(), self.groups.sets().take_while(|_| self.groups.leads()));
        for ready in sets.map(|set| Condition::find(&set.status.conditions, Condition::READY)) {
            *reasons.entry(ready.map_or("None", |ready| &ready.reason)).or_default() += 1;
        }
        self.metrics.deployments.take_stock(&self.groups);
        let namespaces = self.groups.secrets().map(|id| id.namespace.as_str()).collect();
        self.metrics.take_stock(reasons, self.watches.retain(&self.groups.kinds().collect(), &namespaces));
    }
}

/// Returns at once if the time has come. A timer would round that up to its next millisecond.
async fn wait_until(time: Instant) {
    match time > Instant::now() {
        true => sleep_until(time).await,
        false => yield_now().await,
    }
}
