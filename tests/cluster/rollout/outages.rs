//! Rollouts while replicas, or parts of the cluster, are down.

use base64::{Engine, prelude::BASE64_STANDARD};
use objectset_openapi::keys;

use objectset_sandbox::{Options, Process};
use rand::{RngCore, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{
    app::{App, annotated, condition, items, owners, with},
    references::{plain, reference},
};
use crate::harness::metric;
use crate::harness::{Cluster, Lease, Pool, build, eventually, options};

/// An app on a sandbox with two replicas, which is the test's own while it holds the lease.
async fn replicated(name: &'static str) -> (App, Lease) {
    static POOL: Pool =
        Pool::new(2, || Options { replicas: 2, ..options().flag("--leader-elect-lease-duration=8s") });
    let lease = POOL.lease().await;
    (App::on(lease.cluster, name).await, lease)
}

async fn restart_all(cluster: &Cluster) {
    cluster.replicas.iter().for_each(|replica| replica.process.kill());
    cluster.revive().await;
}

async fn our_metric(cluster: &Cluster, replica: usize, name: &str, label: &str) -> f64 {
    metric(&cluster.metrics_of(replica).await, name, label)
}

async fn is_leading(cluster: &Cluster, replica: usize) -> bool {
    our_metric(cluster, replica, "objectset_controller_leader", "").await == 1.0
}

/// Waits for one leader, and routes requests to the other replica.
async fn leader(cluster: &Cluster) -> (usize, &Process) {
    let index = eventually("one leader", async || {
        match [is_leading(cluster, 0).await, is_leading(cluster, 1).await] {
            [first, second] if first != second => Some(usize::from(second)),
            _ => None,
        }
    })
    .await;
    cluster.route_to(1 - index).await.unwrap();
    (index, &cluster.replicas[index].process)
}

/// The name and uid of the group's ConfigMaps that are no gates.
async fn identities(app: &App) -> Vec<Value> {
    let path = format!("/api/v1/namespaces/{}/configmaps?labelSelector={},!gate", app.name, keys::OWNER_NAME);
    let list = app.http.get(&path).ok().await;
    items(&list["items"])
        .iter()
        .map(|each| json!([each["metadata"]["name"], each["metadata"]["uid"]]))
        .collect()
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_leader_that_is_killed_between_phases_and_during_a_hand_over_is_followed() {
    let (app, _lease) = replicated("killed").await;
    let (old, new) = (app.configs(60, "1"), app.configs(60, "2"));
    let (first_gate, second_gate) = (app.gate("first"), app.gate("second"));
    let (_, process) = leader(app.cluster).await;
    app.apply(&app.deployment(&[&[&first_gate], &Vec::from_iter(&old)])).await;
    app.until_reason(1, "ObjectsNotReady", "data.open").await;
    process.kill();
    app.open(&first_gate).await;
    app.until_ready().await;
    let before = identities(&app).await;

    app.cluster.revive().await;
    let (_, process) = leader(app.cluster).await;
    app.apply(&app.deployment(&[&Vec::from_iter(&new[..40]), &[&second_gate], &Vec::from_iter(&new[40..])]))
        .await;
    app.until_text(&new[0], "2").await;
    process.kill();
    app.open(&second_gate).await;
    app.until_ready().await;
    app.until_reason(1, "Archived", "").await;
    assert_eq!((app.revisions().await, identities(&app).await), (vec![1, 2], before));
    assert_eq!(app.text(&new[59]).await, "2");
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_leader_that_is_paused_past_its_lease_does_no_harm_when_it_wakes() {
    let (app, _lease) = replicated("deposed").await;
    let versions = ["1", "2", "3"].map(|text| app.configs(60, text));
    app.roll_out(&[&Vec::from_iter(&versions[0])]).await;
    let before = identities(&app).await;
    let (index, process) = leader(app.cluster).await;
    // As far as this leader will know, the last object is to be deleted.
    app.apply(&app.deployment(&[&Vec::from_iter(&versions[1][..59]), &[&app.gate("gate")]])).await;
    app.until_text(&versions[1][0], "2").await;
    process.pause();
    app.roll_out(&[&Vec::from_iter(&versions[2])]).await;
    app.until_reason(1, "Archived", "").await;
    app.until_reason(2, "Archived", "").await;
    let configs = format!("/api/v1/namespaces/{}/configmaps", app.name);
    let settled = app.http.get(&configs).ok().await["items"].take();

    process.resume();
    eventually("the old leader to step down", async || !is_leading(app.cluster, index).await).await;
    assert_eq!(app.http.get(&configs).ok().await["items"], settled);
    assert_eq!((app.revisions().await, identities(&app).await), (vec![1, 2, 3], before));
    assert_eq!(owners(&app.get(&versions[2][59]).await), ["*deposed-3"]);
}

#[tokio::test]
async fn a_leader_reports_its_work_and_gives_up_the_lease_when_it_stops() {
    let (app, _lease) = replicated("resign").await;
    let (index, process) = leader(app.cluster).await;
    app.roll_out(&[&[&app.config("config", "a")]]).await;
    for (name, label) in [
        ("objectset_controller_reconcile_duration_seconds_count", ""),
        ("objectset_controller_actions_total", r#"action="apply",result="success""#),
        ("objectset_rollout_duration_seconds_count", ""),
        ("objectset_sets", r#"reason="AllObjectsReady""#),
    ] {
        eventually(name, async || our_metric(app.cluster, index, name, label).await >= 1.0).await;
    }
    app.cluster.replicas[1 - index].process.kill();
    assert!(process.stop().await.unwrap().success());
    let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    let lease = app.http.get(&format!("{leases}/objectset-apiserver.{}", app.cluster.api_group)).ok().await;
    assert!(lease["spec"]["holderIdentity"].is_null(), "{lease}");
}

#[tokio::test]
async fn what_happened_while_no_controller_ran_is_caught_up_with() {
    let (app, _lease) = replicated("downtime").await;
    let [orphaning, unreadable] =
        [App::on(app.cluster, "downtime-orphan").await, App::on(app.cluster, "downtime-secret").await];
    let (drifted, deleted) = (app.config("drifted", "a"), app.config("deleted", "a"));
    app.roll_out(&[&[&drifted, &deleted]]).await;
    let (orphan, referenced) = (orphaning.config("config", ""), unreadable.config("config", ""));
    let secret = unreadable.apply(&plain(&unreadable, "secret", &referenced)).await;
    for (app, entry) in [(&orphaning, &orphan), (&unreadable, &reference(&secret))] {
        app.apply(&app.set(1, &[&[entry]])).await;
        app.until_reason(1, "AllObjectsReady", "").await;
    }

    let server = &app.cluster.replicas[0].process;
    app.cluster.replicas.iter().for_each(|replica| replica.process.kill());
    server.edit_args(|args| args.push("--no-controller".into()));
    server.start().unwrap();
    server.edit_args(|args| drop(args.pop()));
    app.cluster.route_to(0).await.unwrap();
    app.set_text(&drifted, "drifted").await;
    app.delete(&deleted).await;
    unreadable.delete(&secret).await;
    unreadable.delete(&unreadable.revision(1)).await;
    orphaning.delete_with(&orphaning.revision(1), "Orphan").await;
    let only_ours = |set: &Value| set["metadata"]["finalizers"] == json!([keys::TEARDOWN]);
    orphaning.until(&orphaning.revision(1), "the garbage collector", only_ours).await;
    assert_eq!(app.text(&drifted).await, "drifted");

    restart_all(app.cluster).await;
    app.until_text(&drifted, "a").await;
    app.until_text(&deleted, "a").await;
    unreadable.until_gone(&referenced).await;
    orphaning.until_revisions(&[]).await;
    assert!(owners(&orphaning.get(&orphan).await).is_empty());
}

#[tokio::test]
async fn a_teardown_that_has_lost_its_secrets_and_its_memory_still_keeps_what_is_to_be_kept() {
    let (app, _lease) = replicated("amnesia").await;
    let (kept, dropped) =
        (with(app.config("kept", ""), annotated(keys::KEEP, "true")), app.config("dropped", ""));
    let secrets =
        [app.apply(&plain(&app, "kept", &kept)).await, app.apply(&plain(&app, "dropped", &dropped)).await];
    app.roll_out(&[&[&reference(&secrets[0]), &reference(&secrets[1])]]).await;
    for secret in &secrets {
        app.delete(secret).await;
    }
    restart_all(app.cluster).await;
    app.roll_out(&[&[&app.secret("of-another-kind", json!({}))]]).await;
    app.until_reason(1, "Archived", "").await;
    assert!(owners(&app.get(&kept).await).is_empty() && !app.exists(&dropped).await);
}

#[tokio::test]
async fn a_new_leader_does_not_run_a_completed_job_again() {
    let (app, _lease) = replicated("job-once").await;
    let job = app.job();
    app.roll_out(&[&[&job]]).await;
    app.until_job_is_noted().await;
    restart_all(app.cluster).await;
    app.delete_with(&job, "Background").await;
    app.until(&app.revision(1), "the count", |set| set["status"]["presentObjects"] == 0).await;
    assert!(!app.exists(&job).await);
}

#[tokio::test]
async fn nothing_is_written_while_the_store_is_down() {
    let (app, _lease) = replicated("no-store").await;
    let config = app.config("config", "a");
    app.roll_out(&[&[&config]]).await;
    let (index, _) = leader(app.cluster).await;
    let available = async || our_metric(app.cluster, index, "objectset_store_available", "").await;
    app.cluster.etcd.members[0].process.kill();
    eventually("the leader to notice", async || available().await == 0.0).await;
    app.set_text(&config, "drifted").await;
    assert!(app.http.get(&app.cluster.path("clusterobjectsets")).send().await.code == 503);
    assert_eq!(app.text(&config).await, "drifted");
    app.cluster.revive().await;
    app.until_text(&config, "a").await;
}

#[tokio::test]
async fn the_next_phase_waits_for_the_status_of_the_new_generation() {
    let (app, _lease) = replicated("generation").await;
    let (web, after) = (app.workload("b"), app.config("after", "b"));
    app.roll_out(&[&[&app.workload("a")], &[&app.config("after", "a")]]).await;
    app.cluster.control_plane.controller_manager.pause();
    app.apply(&app.deployment(&[&[&web], &[&after]])).await;
    app.until_reason(2, "ObjectsNotReady", "status describes generation 1, and the object is at 2").await;
    assert_eq!(condition(&app.get(&web).await, "Available")["status"], "True");
    assert_eq!(app.text(&after).await, "a");
    app.cluster.control_plane.controller_manager.resume();
    app.until_text(&after, "b").await;
}

#[tokio::test]
async fn a_dead_api_service_of_somebody_else_holds_nothing_up() {
    let (app, _lease) = replicated("dead-api").await;
    let service = json!({"name": "none", "namespace": app.name});
    let dead = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.dead.test"},
        "spec": {"group": "dead.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service},
    });
    app.apply(&dead).await;
    app.until(&dead, "its failure", |live| condition(live, "Available")["status"] == "False").await;
    let config = build::config_map("dead-api-new", "config", "");
    app.roll_out(&[
        &[&build::namespace("dead-api-new"), &app.definition()],
        &[&config, &app.widget("widget")],
    ])
    .await;
    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&config).await && !app.exists(&app.definition()).await);
    app.delete(&dead).await;
}

#[tokio::test]
async fn five_megabytes_of_noise_roll_out_and_read_back_equal_after_a_restart() {
    let (app, _lease) = replicated("large").await;
    let (mut random, mut noise) = (StdRng::seed_from_u64(5), vec![0; 500_000]);
    let configs: Vec<_> = (app.configs(10, "").into_iter())
        .map(|config| {
            random.fill_bytes(&mut noise);
            with(config, json!({"binaryData": {"noise": BASE64_STANDARD.encode(&noise)}}))
        })
        .collect();
    let deployment = app.deployment(&[&Vec::from_iter(&configs)]);
    app.cluster.apply(&deployment).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    assert!(app.get(&configs[9]).await["binaryData"] == configs[9]["binaryData"]);

    restart_all(app.cluster).await;
    let template = &deployment["spec"]["template"];
    assert!(app.until_ready().await["spec"]["template"] == *template);
    assert!(app.get(&app.revision(1)).await["spec"]["phases"] == template["spec"]["phases"]);
    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
}
