//! The checks at the write.

use super::*;
use crate::rollout::app::controlled_by;

/// Every way to change or delete a record.
pub fn attempts(http: &Http, live: &Value) -> Vec<crate::harness::Request> {
    let (record, pause) = (path(live), annotated(keys::PAUSED, "true"));
    let patch = |target: &str, type_: &str, body: &Value| {
        let request = http.request("PATCH", &format!("{target}?fieldManager=member"));
        request.json(&format!("application/{type_}"), body)
    };
    let name = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {"name": live["metadata"]["name"]}});
    let status = json!({"status": {"observedGeneration": 99}});
    vec![
        http.put(&record, &with(live.clone(), pause.clone())),
        http.merge_patch(&record, &pause),
        http.merge_patch(&record, &json!({"metadata": {"labels": {keys::TEMPLATE_HASH: "0"}}})),
        http.merge_patch(&record, &json!({"metadata": {"finalizers": null, "ownerReferences": null}})),
        http.merge_patch(
            &record,
            &json!({"spec": {"lifecycleState": "Archived", "revisionHistoryLimit": 0}}),
        ),
        http.merge_patch(&format!("{record}?dryRun=All"), &pause),
        patch(
            &record,
            "json-patch+json",
            &json!([{"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}]),
        ),
        patch(&record, "apply-patch+yaml", &with(name.clone(), pause)),
        http.put(&format!("{record}/status"), &with(live.clone(), status.clone())),
        http.merge_patch(&format!("{record}/status"), &status),
        patch(&format!("{record}/status"), "apply-patch+yaml", &with(name, status)),
        http.delete(&record),
        http.delete(&format!("{record}?propagationPolicy=Orphan")),
    ]
}

/// Even the right to write status gives nothing.
pub async fn grant_status(team: &Team) {
    let resources = ["clusterobjectsets/status", "clusterobjectdeployments/status"];
    let rule = json!({"apiGroups": [team.cluster.api_group], "resources": resources, "verbs": ["*"]});
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": team.name}, "rules": [rule]});
    team.apply(&role).await;
    team.apply(&with(team.binding(team.name), json!({"subjects": [{"kind": "Group", "name": team.name}]})))
        .await;
}

#[tokio::test]
async fn a_team_can_neither_change_nor_join_a_neighbours_group() {
    let (burglar, victim) = tokio::join!(Team::new("burglar"), Team::new("victim"));
    grant_status(&burglar).await;
    let mut records = Vec::new();
    for team in [&burglar, &victim] {
        team.cod_with("apply", "", &[&team.config("a", "a")]).ok().await;
        team.patch(&team.itself(), json!({"metadata": {"labels": {keys::OWNER_NAME: team.name}}})).await;
        records.extend([team.get(&team.itself()).await, team.get(&team.revision(1)).await]);
    }

    let mut requests: Vec<_> = records[2..].iter().flat_map(|live| attempts(&burglar.member, live)).collect();
    // One who sees the neighbour's records selects them too.
    let onlooker = Http::new(&burglar.cluster.admin().as_user("onlooker", &["burglar"]));
    let grant =
        ["create", "clusterrolebinding", "onlooker", "--clusterrole=objectset-viewer", "--user=onlooker"];
    burglar.cluster.kubectl(&grant).ok().await;
    let selected = format!("clusterobjectdeployments?labelSelector={}+in+(burglar,victim)", keys::OWNER_NAME);
    let may_look = ["auth", "can-i", "list", "clusterobjectdeployments", "--as=onlooker"];
    eventually("the role", async || burglar.cluster.kubectl(&may_look).run().await.code == Some(0)).await;
    requests.push(onlooker.delete(&burglar.cluster.path(&selected)));
    let (config, sets) = (burglar.config("b", "b"), burglar.cluster.path("clusterobjectsets"));
    let (own, newest) =
        (burglar.own(burglar.set(2, &[&[&config]])), burglar.own(victim.set(99, &[&[&config]])));
    let owned_by = |live: &Value, lie: Value| {
        let mut owner = controlled_by(live);
        owner["metadata"]["ownerReferences"][0] = with(owner["metadata"]["ownerReferences"][0].take(), lie);
        burglar.member.post(&sets, &with(own.clone(), owner))
    };
    requests.extend([
        burglar.member.post(&sets, &newest),
        burglar.try_apply(&newest),
        burglar.try_apply(&burglar.own(victim.deployment(&[&[&config]]))),
        burglar.try_apply(&victim.own(burglar.deployment(&[&[&config]]))),
        burglar.try_apply(&victim.own(burglar.neighbour("fresh").set(1, &[&[&config]]))),
        owned_by(&records[2], json!({})),
        owned_by(&records[3], json!({"uid": "other"})),
        owned_by(&records[2], json!({"apiVersion": "v1", "kind": "Node", "name": "other"})),
    ]);
    for (number, request) in requests.into_iter().enumerate() {
        let answer = request.send().await;
        let names_it = answer.text().contains("cannot impersonate the ServiceAccount victim/installer");
        assert!(answer.code == 403 && names_it, "attempt {number}: {answer:?}");
    }
    for before in &records {
        assert_eq!(victim.get(before).await, *before);
    }
    assert_eq!((burglar.revisions().await, victim.revisions().await), (vec![1], vec![1]));
}

#[tokio::test]
async fn what_has_no_account_needs_the_verb_escalate() {
    let team = Team::new("modest").await;
    let (config, platform) = (team.config("a", "a"), team.neighbour("platform"));
    platform.roll_out(&[&[&config]]).await;
    for request in [
        team.try_apply(&team.deployment(&[&[&config]])),
        team.try_apply(&team.set(1, &[&[&config]])),
        team.try_apply(&team.own(platform.deployment(&[&[&config]]))),
        team.try_apply(&team.own(platform.set(99, &[&[&config]]))),
        team.member.delete(&path(&platform.revision(1))),
    ] {
        let answer = request.send().await;
        assert!(answer.code == 403 && answer.text().contains("cannot escalate"), "{answer:?}");
    }

    let cluster = team.cluster;
    let rule = json!({"apiGroups": [cluster.api_group], "resources": ["clusterobjectdeployments"], "verbs": ["escalate", "delete"]});
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": "modest"}, "rules": [rule]});
    team.apply(&role).await;
    team.apply(&with(team.binding("modest"), json!({"subjects": [{"kind": "User", "name": "operator"}]})))
        .await;
    let operator = Http::new(&cluster.admin().as_user("operator", &[]));
    eventually("the role", async || operator.delete(&path(&platform.itself())).send().await.code == 200)
        .await;
    platform.until_revisions(&[]).await;
}

#[tokio::test]
async fn of_two_teams_that_race_for_an_empty_group_only_one_gets_in() {
    let (first, second) = tokio::join!(Team::new("hare"), Team::new("tortoise"));
    for round in 0..20 {
        let (name, phases) = (format!("race{round}"), || [build::phase("empty", [])]);
        let (deployment, set) =
            (first.own(build::deployment(&name, phases())), second.own(build::set(&name, 99, phases())));
        let (one, other) = tokio::join!(first.try_apply(&deployment).send(), second.try_apply(&set).send());
        assert_eq!([one.code.min(other.code), one.code.max(other.code)], [201, 403], "{one:?} {other:?}");
    }
}
