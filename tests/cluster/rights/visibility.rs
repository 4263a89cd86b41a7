//! A team sees its own records, and those who look after the cluster see all.

use std::collections::BTreeSet;

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, reflector, watcher},
};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::operations::backups::backup;

fn names(list: &Value) -> Vec<&str> {
    items(&list["items"]).iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

impl Team {
    /// An empty deployment of the team's under another name, which an administrator creates.
    async fn add(&self, name: &'static str) -> App {
        let app = self.neighbour(name);
        app.install(&self.own(build::deployment(name, [build::phase("empty", [])]))).await;
        app
    }

    /// A cache of the records that a member sees, as controllers keep one. It gives their names.
    fn informer(&self, kind: &str) -> impl Fn() -> BTreeSet<String> + use<> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(&self.cluster.api_group, "v1", kind));
        let client = self.cluster.admin().as_user("informer", &[self.name]).client().unwrap();
        let writer = reflector::store::Writer::new(resource.clone());
        let store = writer.as_reader();
        let events = watcher(Api::<DynamicObject>::all_with(client, &resource), Default::default());
        let task = AbortOnDropHandle::new(tokio::spawn(events.reflect(writer).count()));
        move || {
            assert!(!task.is_finished());
            store.state().iter().map(|record| record.metadata.name.clone().unwrap()).collect()
        }
    }
}

#[tokio::test]
async fn pages_and_counts_tell_nothing_of_hidden_records_and_a_viewer_sees_all() {
    let (team, other) = tokio::join!(Team::new("pager"), Team::new("pager-rival"));
    for (team, name) in [(&team, "page-a"), (&other, "page-b"), (&team, "page-c"), (&other, "page-d")] {
        team.add(name).await;
    }
    let (cluster, member) = (team.cluster, &team.member);
    let collection = cluster.path("clusterobjectdeployments");
    let first = member.get(&format!("{collection}?limit=1")).ok().await;
    assert_eq!((names(&first), &first["metadata"]["remainingItemCount"]), (vec!["page-a"], &Value::Null));
    // This makes the next page one of the past.
    team.add("page-e").await;
    let token = first["metadata"]["continue"].as_str().unwrap();
    let second = member.get(&format!("{collection}?limit=1&continue={token}")).ok().await;
    assert_eq!((names(&second), &second["metadata"]["continue"]), (vec!["page-c"], &Value::Null));
    let table =
        Command::kubectl(&team.kubeconfig, &["get", "cod,cos", "--chunk-size=2", "--no-headers"]).ok().await;
    assert_eq!(table.lines().filter(|line| line.contains("page-")).count(), 6, "{table}");
    assert_eq!(table.lines().filter(|line| !line.is_empty()).count(), 6, "{table}");

    for (rest, code) in [
        ("clusterobjectdeployments/page-a", 200),
        ("clusterobjectdeployments/page-b", 403),
        ("clusterobjectsets/page-b-1", 403),
        ("clusterobjectsets/page-b-7", 403),
        ("clusterobjectsets/page-a-7", 404),
        ("clusterobjectdeployments/page-z", 404),
    ] {
        assert_eq!(member.get(&cluster.path(rest)).send().await.code, code, "{rest}");
    }
    let config = team.config("a", "a");
    let plan = team.cod_with("plan", "--depends-on=page-b", &[&config]).run().await;
    assert!(plan.code == Some(1) && plan.stdout.contains("page-b, whose state you may not see"), "{plan:?}");
    let history = Command::kubectl(&team.kubeconfig, &["cod", "history", "page-b"]).fails().await;
    assert_says(&history, &["cannot see it", "objectset-viewer"]);
    let file = cluster.dir.join("partial.jsonl.gz").display().to_string();
    let own_backup = backup(cluster, &["--file", &file, "--kubeconfig", team.kubeconfig.to_str().unwrap()]);
    assert_says(&own_backup.fails().await, &["clusterobjectdeployments/all"]);

    let grant =
        ["create", "clusterrolebinding", "auditor", "--clusterrole=objectset-viewer", "--user=auditor"];
    cluster.kubectl(&grant).ok().await;
    for user in ["auditor", "system:kube-controller-manager"] {
        let http = Http::new(&cluster.admin().as_user(user, &[]));
        let sees_all = async || {
            let answer = http.get(&collection).send().await;
            answer.code == 200
                && names(&answer.json()).iter().filter(|it| it.starts_with("page-")).count() == 5
        };
        eventually(&format!("{user} to see all"), sees_all).await;
    }

    assert_eq!(names(&member.delete(&collection).ok().await), ["page-a", "page-c", "page-e"]);
    // The garbage collector has seen them too.
    team.neighbour("page-a").until_revisions(&[]).await;
    assert!(other.exists(&other.neighbour("page-b").itself()).await);
}

#[tokio::test]
async fn an_informer_follows_a_grant_a_revocation_and_a_hand_over() {
    let (team, other) = tokio::join!(Team::new("informed"), Team::new("informed-rival"));
    let (own, _) = (team.add("inf-own").await, other.add("inf-other").await);
    let (deployments, sets) = (team.informer("ClusterObjectDeployment"), team.informer("ClusterObjectSet"));
    let until = async |expected: &str| {
        let seen = async || {
            let seen = Vec::from_iter(deployments().into_iter().chain(sets())).join(" ");
            if seen == expected { Ok(()) } else { Err(seen) }
        };
        eventually(expected, seen).await
    };
    until("inf-own inf-own-1").await;

    // With no account in its template, the whole group is an administrator's.
    let template = |phase| build::deployment(own.name, [build::phase(phase, [])]);
    own.install(&template("taken")).await;
    until("").await;
    own.install(&with(team.own(template("back")), json!({"spec": {"revisionHistoryLimit": 0}}))).await;
    until("inf-own inf-own-3").await;

    let collection = team.cluster.path("clusterobjectdeployments");
    let version = team.member.get(&collection).ok().await["metadata"]["resourceVersion"].take();
    let binding = ["rolebinding", "guests", "-n", other.name];
    let grant = ["--clusterrole=edit", "--group=informed"];
    team.cluster.kubectl(&[&["create"], &binding[..], &grant].concat()).ok().await;
    until("inf-other inf-own inf-other-1 inf-own-3").await;
    // A client that was between two watches is told too.
    let resumed = format!("{collection}?watch=true&resourceVersion={}", version.as_str().unwrap());
    assert_eq!(team.member.get(&resumed).lines().await.next_json().await.unwrap()["object"]["code"], 410);

    team.cluster.kubectl(&[&["delete"], &binding[..]].concat()).ok().await;
    until("inf-own inf-own-3").await;
}

#[tokio::test]
async fn with_the_flag_off_nothing_is_hidden_and_a_team_still_has_only_its_share() {
    let flags = ["--require-service-account=false", "--store-quota=1", "--team-quota=10", "--no-controller"];
    let sandbox = Private::start(flags.into_iter().fold(options(), |options, flag| options.flag(flag))).await;
    install_roles(sandbox.0).await;
    let (greedy, modest) = tokio::join!(Team::on(sandbox.0, "greedy"), Team::on(sandbox.0, "modest"));
    let record = |name: &str| build::deployment(name, [build::phase("empty", [])]);
    let mut count = 0;
    let refusal = loop {
        match greedy.try_apply(&greedy.own(record(&format!("greedy{count}")))).send().await {
            answer if answer.code == 201 => count += 1,
            answer => break answer,
        }
    };
    assert!(refusal.code == 403 && (15..26).contains(&count), "{count} {refusal:?}");
    assert_says(&refusal.text(), &["ServiceAccounts in greedy weigh", "of 102 KiB", "--team-quota"]);
    modest.try_apply(&modest.own(record("modest"))).ok().await;
    modest.try_apply(&record("no-account")).ok().await;
    assert_eq!(modest.try_apply(&greedy.own(record("modest"))).send().await.code, 403);
    let moved = modest.http.merge_patch(&path(&record("modest")), &greedy.own(record("modest"))).send().await;
    assert_says(&moved.text(), &["ServiceAccounts in greedy weigh"]);
    modest.member.get(&path(&record("greedy0"))).ok().await;

    greedy.member.delete(&path(&record("greedy0"))).ok().await;
    greedy.try_apply(&greedy.own(record("greedy0"))).ok().await;
}
