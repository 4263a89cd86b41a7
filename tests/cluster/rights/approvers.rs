//! The verb `approve`, and every route past it.

use super::*;

#[tokio::test]
async fn without_the_verb_no_write_gets_past_the_gate() {
    let team = Team::new("gatekept").await;
    let all_but_approve = "get,list,watch,create,update,patch,delete,deletecollection";
    let script = format!(
        "kubectl create clusterrole gatekept --verb={all_but_approve} --resource=cod,cos,cod/status,cos/status
         kubectl create clusterrolebinding gatekept --clusterrole=gatekept --group=gatekept"
    );
    Command::shell(&team.cluster.kubeconfig, &script).ok().await;
    let config = |text| team.config("settings", text);
    team.cod_with("apply", "", &[&config("1")]).ok().await;
    team.cod_with("apply", "--approval=manual", &[&config("2")]).ok().await;
    let id = team.until_plan().await["id"].as_str().unwrap().to_owned();

    let (member, deployment, set) = (&team.member, path(&team.itself()), path(&team.revision(1)));
    let (sets, deployments) =
        (team.cluster.path("clusterobjectsets"), team.cluster.path("clusterobjectdeployments"));
    let mut replaced = team.get(&team.itself()).await;
    replaced["spec"]["approval"].take();
    let dropped = team.own(team.deployment(&[&[&config("2")]]));
    let owner = json!([{"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "gone"}]);
    let by_status =
        member.merge_patch(&format!("{deployment}/status"), &json!({"status": {"plan": {"counts": null}}}));
    eventually("the rights to status", async || {
        member.get(&format!("{deployment}/status")).send().await.code == 200
    })
    .await;
    for (request, what) in [
        (member.merge_patch(&deployment, &annotated(keys::APPROVED, &id)), "Approving a plan"),
        (
            member.merge_patch(&format!("{deployment}?dryRun=All"), &annotated(keys::APPROVED, &id)),
            "Approving a plan",
        ),
        (member.merge_patch(&deployment, &json!({"spec": {"approval": "Automatic"}})), "turning that off"),
        (member.put(&deployment, &replaced), "turning that off"),
        (
            member
                .request("PATCH", &format!("{deployment}?fieldManager=kubectl-cod"))
                .json("application/apply-patch+yaml", &dropped),
            "turning that off",
        ),
        (member.delete(&format!("{deployment}?propagationPolicy=Orphan")), "deleting it"),
        (member.delete(&deployments), "deleting it"),
        (
            member.merge_patch(&deployment, &json!({"metadata": {"ownerReferences": owner}})),
            "giving it an owner",
        ),
        (member.merge_patch(&deployment, &annotated(keys::KEEP, "false")), "giving its data up"),
        (member.merge_patch(&deployment, &annotated(keys::DISCARD, "2:a")), "giving its data up"),
        (by_status, "writing its status"),
        (member.post(&sets, &team.own(team.set(2, &[&[&config("2")]]))), "writing a revision"),
        (team.try_apply(&team.own(team.set(9, &[&[&config("2")]]))), "writing a revision"),
        (member.merge_patch(&set, &json!({"spec": {"lifecycleState": "Archived"}})), "writing a revision"),
        (member.merge_patch(&set, &json!({"metadata": {"ownerReferences": null}})), "writing a revision"),
        (
            member.merge_patch(&format!("{set}/status"), &json!({"status": {"conditions": null}})),
            "writing a revision",
        ),
        (member.delete(&set), "writing a revision"),
        (member.delete(&sets), "writing a revision"),
    ] {
        let answer = request.send().await;
        assert_eq!(answer.code, 403, "{what}: {answer:?}");
        assert_says(&answer.text(), &["cannot approve clusterobjectdeployments", what]);
    }
    for command in [team.cod("approve", ""), team.cod_with("apply", "--reset-settings", &[&config("2")])] {
        assert_says(&command.fails().await, &["cannot approve"]);
    }
    // A pause and a stronger wish to keep data get nothing past it.
    for (record, key, value) in [(&set, keys::PAUSED, "true"), (&deployment, keys::KEEP, "in-use")] {
        member.merge_patch(record, &annotated(key, value)).ok().await;
    }
    team.cod("resume", "").ok().await;
    assert_eq!((team.revisions().await, team.text(&config("")).await), (vec![1], json!("1")));

    let grant = [
        "create",
        "clusterrolebinding",
        "gatekeepers",
        "--clusterrole=objectset-approver",
        "--group=gatekept",
    ];
    team.cluster.kubectl(&grant).ok().await;
    eventually("the grant", async || team.cod("approve", "").run().await.code == Some(0)).await;
    assert_eq!(team.get(&team.revision(2)).await["status"]["approver"], "member-of-gatekept");
    // The garbage collector lacks the verb, and still finishes the uninstall.
    team.cod("delete", "").ok().await;
    assert!(team.revisions().await.is_empty());
}

#[tokio::test]
async fn only_the_garbage_collector_finishes_what_an_approver_has_begun() {
    let team = Team::new("regated").await;
    let config = |text| team.config("settings", text);
    let gated = with(team.own(team.deployment(&[&[&config("2")]])), json!({"spec": {"approval": "Manual"}}));
    team.cod_with("apply", "", &[&config("1")]).ok().await;
    team.cod_with("apply", "--approval=manual", &[&config("2")]).ok().await;
    let (admin, deployment, set) = (team.cluster.http(), path(&team.itself()), path(&team.revision(1)));

    // An owner that is named wrongly is as good as gone.
    let namespace = admin.get("/api/v1/namespaces/default").ok().await;
    let owned = |name| {
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": namespace["metadata"]["uid"]});
        json!({"metadata": {"ownerReferences": [owner], "finalizers": ["example.com/hold"]}})
    };
    admin.merge_patch(&deployment, &owned("default")).ok().await;
    assert_eq!(team.member.merge_patch(&deployment, &owned("gone")).send().await.code, 403);

    admin.delete(&deployment).ok().await;
    assert_eq!(team.member.delete(&set).send().await.code, 403);

    // The set of an earlier deployment of that name is collected, although the new one has a gate.
    let earlier = team.get(&team.revision(1)).await["metadata"]["ownerReferences"].take();
    admin.merge_patch(&deployment, &json!({"metadata": {"finalizers": null}})).ok().await;
    team.until_revisions(&[]).await;
    team.apply(&gated).await;
    let stray =
        with(team.own(team.set(7, &[&[&config("1")]])), json!({"metadata": {"ownerReferences": earlier}}));
    admin.post(&team.cluster.path("clusterobjectsets"), &stray).ok().await;
    team.until_revisions(&[]).await;
}

#[tokio::test]
async fn a_plan_is_made_as_the_account_and_not_before_that_has_its_rights() {
    let team = Team::new("underplanned").await;
    let foreign = build::config_map("kube-system", "extension-apiserver-authentication", "");
    team.try_apply(&with(team.own(team.deployment(&[&[&foreign]])), json!({"spec": {"approval": "Manual"}})))
        .ok()
        .await;
    let held = team.until_progress("RevisionPreconditionsNotMet", "lacks these rights").await;
    assert_eq!(held["status"]["plan"], Value::Null);
}
