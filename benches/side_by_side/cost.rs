//! What a piece of work costs the cluster until all is at rest.

use crate::{
    fleet::writes,
    harness::Cluster,
    measure::{Samples, cpu_seconds, heading, until_quiet},
};

/// The processor time of the client is not part of it.
#[derive(Default)]
pub struct Cost {
    pub time: Samples,
    writes: Samples,
    /// The processor seconds of all programs, of kube-apiserver, and of this server.
    seconds: [Samples; 3],
}

impl Cost {
    pub async fn of(&mut self, cluster: &Cluster, work: impl Future) {
        // Leases are renewed all the time.
        let writes = async || writes(cluster, |resource| resource != "leases").await;
        let (apiserver, server) = (&cluster.control_plane.apiserver, &cluster.replicas[0].process);
        let seconds =
            || [cluster.processes().map(cpu_seconds).sum(), cpu_seconds(apiserver), cpu_seconds(server)];
        until_quiet(cluster.processes()).await;
        let (earlier_writes, earlier_seconds) = (writes().await, seconds());
        self.time.time(work).await;
        until_quiet(cluster.processes()).await;
        for ((samples, now), before) in self.seconds.iter_mut().zip(seconds()).zip(earlier_seconds) {
            samples.add(now - before);
        }
        self.writes.add(writes().await - earlier_writes);
    }
}

pub fn print(rows: &[(String, Cost)]) {
    heading(&["Until all is at rest", "Time", "Writes", "CPU, s", "Of that: kube-apiserver", "This server"]);
    for (work, Cost { time, writes, seconds }) in rows {
        let ([all, apiserver, server], writes) = (seconds.each_ref().map(Samples::median), writes.median());
        println!("| {work} | {time} | {writes} | {all:.2} | {apiserver:.2} | {server:.2} |");
    }
}
