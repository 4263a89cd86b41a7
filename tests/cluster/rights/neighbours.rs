//! What a team's own records can do to a neighbour's objects: nothing.

use super::*;
use crate::rollout::app::{controlled_by, held};

#[tokio::test]
async fn all_that_an_account_lacks_is_one_list_before_the_first_write() {
    let (greedy, neighbour) = tokio::join!(Team::new("greedy"), Team::new("private"));
    let manifest = neighbour.config("hidden", "confidential").to_string();
    let secret = neighbour.secret("packed", json!({"immutable": true, "stringData": {"key": manifest}}));
    let theirs = with(neighbour.gate("theirs"), json!({"data": {"open": "confidential"}}));
    let before = [neighbour.apply(&secret).await, neighbour.apply(&theirs).await];

    let rule = json!({"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["delete"]});
    let metadata = json!({"name": "more", "namespace": "greedy"});
    let role =
        json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": [rule]});
    let (own, new, binding) =
        (greedy.config("own", "a"), neighbour.config("new", "a"), greedy.binding("cluster-admin"));
    let taken = json!({"object": neighbour.gate("theirs"), "collisionProtection": "None"});
    let reference = json!({"ref": {"namespace": "private", "name": "packed", "key": "key"}});
    let lacks = [
        "create, delete, get, patch on clusterrolebindings.rbac.authorization.k8s.io named greedy in the cluster",
        "bind on clusterroles.rbac.authorization.k8s.io named cluster-admin in the cluster",
        "delete on resourcequotas in the namespace greedy",
        "create, delete, get, patch on configmaps named new, theirs in the namespace private",
        "get on secrets named packed in the namespace private",
    ];
    for (revision, extra) in [(1, &[][..]), (2, &[&reference])] {
        let deployment = greedy.deployment(&[&[&own], &[&binding, &role], &[&new, &taken], extra]);
        greedy.try_apply(&greedy.own(deployment)).ok().await;
        let set = greedy
            .until_reason(revision, "PreconditionsNotMet", "The ServiceAccount greedy/installer lacks")
            .await;
        assert_says(condition(&set, "Ready")["message"].as_str().unwrap(), &lacks[..4 + extra.len()]);
        assert!(!set["status"].to_string().contains("confidential") && set["status"]["presentObjects"] == 0);
    }
    let plan = greedy.cod_with("plan", "", &[&own, &binding, &role, &new, &theirs]).run().await;
    // The team cannot read the role that it binds.
    assert_says(&plan.stdout, &[lacks[0], lacks[2], lacks[3]]);
    assert_eq!(plan.code, Some(2));

    greedy.cod("delete", "").ok().await;
    assert_eq!([neighbour.get(&secret).await, neighbour.get(&theirs).await], before);
    for absent in [&own, &new, &binding, &role] {
        assert!(!greedy.exists(absent).await, "{absent}");
    }
}

#[tokio::test]
async fn a_team_cannot_hold_up_the_uninstall_of_a_neighbour_or_an_administrator() {
    let (clingy, neighbour) = tokio::join!(Team::new("clingy"), Team::new("leaving"));
    let platform = clingy.neighbour("addon");
    let (namespace, theirs, addons) =
        (build::namespace("addon"), neighbour.config("a", "a"), platform.config("a", "a"));
    platform.roll_out(&[&[&namespace], &[&addons, &clingy.config("from-the-platform", "a")]]).await;
    neighbour.cod_with("apply", "", &[&neighbour.config("a", "earlier")]).ok().await;
    neighbour.cod_with("apply", "", &[&theirs]).ok().await;

    let dependent = with_template(
        clingy.deployment(&[&[&clingy.config("a", "a")]]),
        json!({"dependsOn": ["leaving", "addon"]}),
    );
    clingy.try_apply(&clingy.own(dependent)).ok().await;
    clingy.until_ready().await;
    let (claims, unserved) = (clingy.neighbour("claims"), platform.widget("unserved"));
    let reference = json!({"ref": {"namespace": "addon", "name": "any", "key": "key"}});
    let claim = clingy.own(claims.deployment(&[&[&theirs, &addons, &namespace, &unserved, &reference]]));
    clingy.try_apply(&claim).ok().await;
    claims.until_reason(1, "PreconditionsNotMet", "lacks these rights").await;
    // No discovery of this version can succeed.
    let unknowable = with(theirs.clone(), json!({"apiVersion": "v 1"}));
    clingy.try_apply(&clingy.own(clingy.neighbour("garbled").deployment(&[&[&unknowable]]))).ok().await;
    // An object of its own that cannot go, and that names their revision as its controller.
    for group in [&neighbour.app, &platform] {
        let label = json!({"metadata": {"labels": {keys::OWNER_NAME: group.name}}});
        let owner = controlled_by(&group.get(&group.revision(1)).await);
        clingy.try_apply(&with(with(held(clingy.config(group.name, "a")), label), owner)).ok().await;
    }

    neighbour.cod("delete", "").ok().await;
    platform.uninstall().await;
    for object in [&theirs, &addons, &namespace] {
        assert!(!platform.exists(object).await, "{object}");
    }
}

#[tokio::test]
async fn a_teams_claim_or_label_does_not_mislead_an_administrators_plan() {
    let team = Team::new("mimic").await;
    let platform = App::on(team.cluster, "mimicked").await;
    let (stays, dropped) = (platform.config("stays", "a"), platform.config("dropped", "a"));
    platform.cod_apply("", &[&stays, &dropped]).ok().await;
    team.try_apply(&team.own(team.deployment(&[&[&dropped]]))).ok().await;
    let label = json!({"metadata": {"labels": {keys::OWNER_NAME: platform.name}}});
    let owner = controlled_by(&platform.get(&platform.revision(1)).await);
    team.try_apply(&with(with(build::volume_claim(team.name, "data"), label), owner)).ok().await;

    let plan = platform.cod("plan", "-f -").stdin(list(&[&stays])).run().await;
    assert_says(&plan.stdout, &["mimic declares it, if its account may write that"]);
    platform.cod_apply("", &[&stays]).ok().await;
    platform.until_gone(&dropped).await;
}

#[tokio::test]
async fn a_paused_template_claims_what_its_account_may_write_and_nothing_else() {
    let (team, neighbour) = tokio::join!(Team::new("mover"), Team::new("bystander"));
    let (moved, dropped, theirs) =
        (team.config("moved", "a"), team.config("dropped", "a"), neighbour.config("a", "a"));
    team.cod_with("apply", "", &[&moved, &dropped]).ok().await;
    neighbour.cod_with("apply", "", &[&theirs]).ok().await;
    let (before, heir) = (team.get(&moved).await, team.neighbour("heir"));
    let paused = with(team.own(heir.deployment(&[&[&moved, &theirs]])), annotated(keys::PAUSED, "true"));
    team.try_apply(&paused).ok().await;

    neighbour.cod("delete", "").ok().await;
    team.cod("delete", "").ok().await;
    assert!(!team.exists(&theirs).await && !team.exists(&dropped).await);
    assert!(heir.revisions().await.is_empty());
    team.assert_intact(&[&before]).await;

    team.try_apply(&team.own(heir.deployment(&[&[&moved]]))).ok().await;
    heir.until_ready().await;
    team.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_teams_own_deployments_share_objects_and_go_in_order() {
    let team = Team::new("orderly").await;
    let shared = with(team.config("shared", "a"), annotated(keys::SHARED, "true"));
    let (base, top) = (team.neighbour("base"), team.neighbour("top"));
    let upper = with_template(top.deployment(&[&[&team.config("top", "a")]]), json!({"dependsOn": ["base"]}));
    for (app, deployment) in
        [(&base, base.deployment(&[&[&shared]])), (&top, upper), (&team.app, team.deployment(&[&[&shared]]))]
    {
        team.try_apply(&team.own(deployment)).ok().await;
        app.until_ready().await;
    }
    let before = team.get(&shared).await;
    team.member.delete(&path(&base.itself())).ok().await;
    base.until_reason(1, "Archiving", "depend on this one: top").await;
    team.member.delete(&path(&top.itself())).ok().await;
    base.until_revisions(&[]).await;
    team.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_references_namespace_leads_the_server_to_no_other_path() {
    let team = Team::new("astray").await;
    let reference = json!({"ref": {"namespace": "default/services/web/proxy", "name": "any", "key": "key"}});
    team.try_apply(&team.own(team.deployment(&[&[&reference]]))).ok().await;
    team.until_reason(1, "InvalidSpecification", "is not a valid name for a namespace").await;
    team.cod("delete", "").ok().await;
}
