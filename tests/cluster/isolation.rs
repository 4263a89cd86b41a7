//! One group, record or request must not stop the others.

use objectset_sandbox::{Options, Program};
use serde_json::{Value, json};

use crate::harness::metric;
use crate::{
    deletion::shared,
    harness::{Cluster, Command, Http, Private, Scratch, build, eventually, options, peak_memory, tools},
    operations::balancer::Balancer,
    plugin::assert_says,
    rollout::{
        app::{App, condition, items, with, with_template},
        references::{reference, zipped},
    },
};

const MEMORY_LIMIT: u64 = 100 << 20;
/// What an idle server takes at most, when it is built for release. A debug build takes far more.
const IDLE_MEMORY: u64 = 30 << 20;

/// `cargo bench` measures by how much they delay it.
#[tokio::test]
async fn slow_probes_do_not_stop_another_group() {
    let (slow, _lease) = App::alone("slow").await;
    let apply = async |probe: Value| {
        let deployment = slow.deployment(&[&Vec::from_iter(&slow.configs(3, ""))]);
        slow.apply(&with_template(deployment, json!({"progressionProbes": [probe]}))).await;
    };
    // Costly probes get only idle processor time, so the verdict is awaited of one that spends its budget at once.
    let cel = json!({"rule": "lists.range(2000000).size() > 0", "message": "too costly"});
    apply(with(build::slow_probe(), json!({"assertions": [{"type": "CEL", "cel": cel}]}))).await;
    slow.until_reason(1, "ObjectsNotReady", "the expression exceeds the cost limit").await;

    apply(build::slow_probe()).await;
    slow.until_reason(2, "ObjectsNotReady", "is not applied yet").await;
    slow.neighbour("bystander").roll_out(&[&[&slow.workload("a")]]).await;
    slow.uninstall().await;
}

/// An alias bomb, whose ten billion values are these.
fn alias_bomb(value: &str) -> String {
    let level = |level| format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(","));
    format!("l0: &l0 {value}\n{}", (1..=10).map(level).collect::<String>())
}

fn many_anchors() -> String {
    (0..2_000_000).map(|number| format!("- &a{number} 0\n")).collect()
}

/// A manifest with this many small maps, which take far more memory than text.
fn dense(name: usize, maps: usize) -> String {
    let maps = vec![r#"{"a":0}"#; maps].join(",");
    format!(
        r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"a{name}","namespace":"a"}},"x":[{maps}]}}"#
    )
}

#[tokio::test]
async fn a_manifest_with_too_many_values_is_refused_at_the_write() {
    let app = App::new("dense").await;
    let many = json!({"metadata": {"finalizers": vec!["a"; 50_001]}});
    for (manifest, cause) in [
        (dense(0, 250_001), "the manifest has more than 500000 values"),
        (with(app.config("a", ""), many).to_string(), "metadata has more than 50000 values"),
    ] {
        let body = build::set(app.name, 1, [json!({"name": "a", "objects": [{"object": "?"}]})]).to_string();
        let request = app.http.request("POST", &app.cluster.path("clusterobjectsets"));
        let refusal = request.body("application/json", body.replace("\"?\"", &manifest)).send().await;
        assert_says(&refusal.text(), &["spec.phases[0].objects[0].object", cause]);
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn the_server_refuses_each_bomb_in_little_memory() {
    let sandbox = Private::start(options()).await;
    let app = App::on(sandbox.0, "bombs").await;
    let peak = || peak_memory(app.cluster.replicas[0].process.pid().unwrap());
    let idle = peak();
    let assert_little_memory = async |bomb: &str| {
        if cfg!(target_os = "linux") {
            let (idle, peak) = (idle.unwrap(), peak().unwrap());
            println!("{bomb}: {} MiB, from {} MiB", peak >> 20, idle >> 20);
            assert!(IDLE_MEMORY + peak - idle < MEMORY_LIMIT, "{bomb}");
        }
        app.cluster.restart_server(true).await;
    };
    for (text, cause) in [
        (many_anchors(), "50000 anchors"),
        (alias_bomb("0"), "aliases"),
        (alias_bomb(&"x".repeat(999)), "32 MiB"),
    ] {
        let request = app.http.request("POST", &app.cluster.path("clusterobjectsets"));
        let refusal = request.body("application/yaml", text).send().await;
        assert_little_memory(cause).await;
        assert!(refusal.text().contains(cause), "{refusal:?}");
    }
    for (revision, values, cause) in
        [(1, 1_200_000, "it has more than 500000 values"), (2, 240_000, "metadata has more than 50000")]
    {
        let metadata =
            format!(r#"{{"name":"a","namespace":"bombs","x":[{}]}}"#, vec![r#"{"":0}"#; values].join(","));
        let secret = zipped(
            &app,
            &format!("s{revision}"),
            &format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{metadata}}}"#),
        );
        app.apply(&secret).await;
        app.apply(&app.set(revision, &[&[&reference(&secret)]])).await;
        app.until_reason(revision, "InvalidSpecification", cause).await;
        assert_little_memory(cause).await;
    }
}

#[tokio::test]
async fn the_plugin_refuses_each_bomb_in_little_memory() {
    let (dir, plugin) = (Scratch::default(), options().binary.with_file_name("kubectl-cod"));
    let time = tools("time").await.join("bin/time");
    for (text, cause) in [
        (many_anchors(), "50000 anchors"),
        (alias_bomb("0"), "aliases"),
        (alias_bomb(&"x".repeat(999)), "bytes"),
        (dense(0, 3_000_000), "more than 1000000 values"),
        (format!("# As YAML.\n{}", dense(0, 3_000_000)), "more than 1000000 values"),
        ((0..3).map(|name| dense(name, 200_000)).collect(), "more than 1000000 values"),
        (dense(0, 300_000), "more than 500000 values"),
    ] {
        let file = dir.write("bomb.yaml", text);
        let error =
            Command::new(&time, &["--format=%M", plugin.to_str().unwrap(), "render", "bomb", "-f", &file])
                .fails()
                .await;
        let peak = error.lines().last().unwrap().parse::<u64>().unwrap() << 10;
        println!("{cause}: {} MiB", peak >> 20);
        assert!(
            (1..MEMORY_LIMIT).contains(&peak) && error.contains("bomb.yaml") && error.contains(cause),
            "{peak}: {error}"
        );
    }
}

#[tokio::test]
async fn a_damaged_record_stops_its_own_group_and_the_deletions_that_it_could_forbid() {
    let sandbox = Private::start(options()).await;
    let app = App::on(sandbox.0, "whole").await;
    let (cluster, managed, direct) = (app.cluster, app.neighbour("managed"), app.neighbour("direct"));
    let etcdctl = async |args: &[&str]| {
        let command = Command::new(Program::Etcdctl.locate().unwrap(), args);
        command.env("ETCDCTL_ENDPOINTS", cluster.etcd.members[0].url()).ok().await
    };
    // Neither etcd's history nor the replica's memory may have the record as it was.
    let damage = async |set: &str| {
        let key = format!("/objectset/olm.operatorframework.io/index/clusterobjectsets/{set}");
        etcdctl(&["put", &key, "rubbish"]).await;
        let status: Value = serde_json::from_str(&etcdctl(&["get", "none", "-w", "json"]).await).unwrap();
        etcdctl(&["compact", &status["header"]["revision"].to_string()]).await;
        cluster.restart_server(true).await;
        key
    };
    let (common, dropped, last) =
        (shared(app.config("common", "")), app.config("dropped", ""), app.config("last", ""));
    app.roll_out(&[&[&common, &dropped]]).await;
    managed.roll_out(&[&[&common, &app.config("managed", "")]]).await;
    app.apply(&direct.set(1, &[&[&app.config("direct", "")]])).await;
    direct.until_reason(1, "AllObjectsReady", "").await;
    let before = [
        app.get(&common).await,
        app.get(&app.config("managed", "")).await,
        app.get(&app.config("direct", "")).await,
    ];

    // Its deployment's template shows what this revision declares, so deletions go on.
    damage("managed-1").await;
    assert_eq!(metric(&cluster.metrics_of(0).await, "objectset_damaged_records", ""), 1.0);
    let list = app.http.get(&cluster.path("clusterobjectsets")).send().await;
    let placeholder = items(&list.ok()["items"])[1].clone();
    assert!(
        condition(&placeholder, "Ready")["reason"] == "RecordDamaged"
            && list.header_values("warning")[0].contains("managed-1")
    );
    app.roll_out(&[&[&last]]).await;
    app.until_reason(1, "Archived", "managed declares it").await;
    assert!(!app.exists(&dropped).await && managed.revisions().await == [1]);

    // Nothing shows what this one declares. The garbage collector still works, and finds no garbage.
    let key = damage("direct-1").await;
    app.delete(&app.itself()).await;
    app.until_reason(2, "Archiving", "while the record of ClusterObjectSet direct-1 is damaged").await;
    app.neighbour("later").roll_out(&[&[&app.config("later", "")]]).await;
    app.assert_intact(&before.each_ref()).await;
    assert!(app.exists(&last).await);

    app.patch(&before[2], json!({"metadata": {"ownerReferences": null}})).await;
    etcdctl(&["del", &key]).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&last).await);
    app.assert_intact(&before.each_ref()).await;
}

#[tokio::test]
async fn a_reference_that_cannot_be_read_holds_up_no_other_uninstall() {
    let app = App::new("unhindered").await;
    let broken = app.neighbour("hindering");
    let references = ["no/such", "absent"]
        .map(|namespace| json!({"ref": {"namespace": namespace, "name": "a", "key": "a"}}));
    app.roll_out(&[&[&app.config("config", "")]]).await;
    broken.apply(&broken.deployment(&[&references.each_ref()])).await;
    app.uninstall().await;
    broken.uninstall().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_cannot_reach_etcd_passes_the_lease_on_and_stays_alive() {
    let options = options().flag("--stall-timeout=5s").flag("--leader-elect-lease-duration=3s");
    let cluster = Cluster::start(Options { replicas: 2, ..options }).await;
    let (cut_off, nowhere) = (&cluster.replicas[1], Balancer::start().await);
    cluster.replicas[0].process.stop().await;
    cut_off.process.kill();
    cut_off.process.edit_args(|args| {
        args.retain(|arg| !arg.starts_with("--etcd-servers"));
        args.push(format!("--etcd-servers=http://127.0.0.1:{}", nowhere.port));
    });
    cut_off.process.start().unwrap();
    cut_off.wait_until_ready().await.unwrap();
    eventually("it to lead", async || {
        metric(&cluster.metrics_of(1).await, "objectset_controller_leader", "") == 1.0
    })
    .await;

    cluster.replicas[0].process.start().unwrap();
    cluster.route_to(0).await.unwrap();
    let config = build::config_map("default", "config", "");
    cluster.apply(&build::deployment("a", [build::phase("only", [config])])).await;
    cluster.wait_until_ready("a").await;
    let livez = Http::new(&cut_off.direct).get("/livez?verbose").send().await.text();
    assert_eq!(livez, "[+]controllers ok\n[+]feed ok\n[+]ping ok\n");
}
