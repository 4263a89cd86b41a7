//! Who has made each revision, why, and what it has changed.

use super::*;
use crate::harness::Http;

const AS_ADMIN: &str = "--as-group=system:masters --as";

#[tokio::test]
async fn history_tells_who_changed_and_approved_each_revision_and_why() {
    let app = app("signed").await;
    let login = |password| app.secret("login", json!({"stringData": {"password": password}}));
    let (good, bad) = (app.workload("good"), overdue(app.workload("bad")));
    app.cod_apply(
        &format!("{AS_ADMIN}=ann --cause=first --on-failure=rollback"),
        &[&good, &login("hunter-one")],
    )
    .ok()
    .await;
    let second = [&good, &login("hunter-two"), &app.config("added", "")];
    app.cod_apply(&format!("{AS_ADMIN}=bob --approval=manual"), &second).ok().await;
    app.cod("approve", &format!("{AS_ADMIN}=cat")).ok().await;
    // A write that leaves the template alone makes nobody its author.
    app.cod_apply(&format!("{AS_ADMIN}=dan --approval="), &second).ok().await;
    assert_eq!(app.get(&app.itself()).await["status"]["author"], "bob");
    app.cod("undo", &format!("{AS_ADMIN}=eve --cause=regret")).ok().await;
    app.cod_apply(&format!("{AS_ADMIN}=fay --history-limit=9 --cause=risky"), &[&bad]).fails().await;
    app.cod("retry", &format!("{AS_ADMIN}=gus")).fails().await;

    let history = app.cod("history", "-o json").json().await;
    let fields = ["author", "approver", "changeCause", "undoTo", "retryOf", "restores"];
    let controller = "system:objectset-controller";
    assert_eq!(
        Value::from_iter(items(&history).iter().map(|entry| json!(fields.map(|field| &entry[field])))),
        json!([
            ["ann", null, "first", null, null, null],
            ["bob", "cat", null, null, null, null],
            ["eve", null, "regret", 1, null, null],
            ["fay", null, "risky", null, null, null],
            [controller, null, null, null, null, 3],
            ["fay", null, "risky", null, 5, null],
            [controller, null, null, null, null, 5],
        ])
    );
    let table = app.cod("history", "").ok().await;
    assert_says(
        &table,
        &["AUTHOR", "APPROVER", "Undo to revision 1; regret", "Retry of revision 5; risky", "Rollback to"],
    );

    let diff = app.cod("diff", "--from-revision=1 --to-revision=2").run().await;
    assert_says(
        &diff.stdout,
        &["added ConfigMap signed/added", "changed Secret signed/login", "*** (after)"],
    );
    assert!(
        diff.code == Some(1) && !diff.stdout.contains("hunter") && !diff.stdout.contains("Deployment"),
        "{diff:?}"
    );
    assert_eq!(app.cod("diff", "--from-revision=1").ok().await, "");
    let missing = app.cod("diff", "--from-revision=99").run().await;
    assert!(missing.code == Some(2) && missing.stderr.contains("no revision 99"), "{missing:?}");
}

#[tokio::test]
async fn no_verb_forges_or_changes_an_author() {
    let app = app("unforged").await;
    let as_user = |name| Http::new(&app.cluster.admin().as_user(name, &["system:masters"]));
    // The controller's name gives a client none of its say.
    let (ann, mallory) = (as_user("ann"), as_user("system:objectset-controller"));
    let forged = json!({"status": {"author": "forged", "approver": "forged"}});
    let (config, lone) = (app.config("a", ""), app.neighbour("unforged-set"));
    for record in [app.deployment(&[&[&config]]), lone.set(1, &[&[&app.config("b", "")]])] {
        let (path, record) = (path(&record), with(record, forged.clone()));
        ann.post(path.rsplit_once('/').unwrap().0, &record).ok().await;
        app.until(&record, "Ready", |it| condition(it, "Ready")["status"] == "True").await;
        for target in [path.clone(), format!("{path}/status")] {
            let patch = |content_type, query: &str, body: &Value| {
                mallory.request("PATCH", &format!("{target}{query}")).json(content_type, body)
            };
            let applied = with(
                json!({"apiVersion": record["apiVersion"], "kind": record["kind"], "metadata": record["metadata"]}),
                forged.clone(),
            );
            let replace = json!([{"op": "replace", "path": "/status/author", "value": "forged"}]);
            let mut answers = Vec::new();
            for request in [
                mallory.merge_patch(&target, &forged),
                mallory.merge_patch(&target, &json!({"status": {"author": null}})),
                patch("application/json-patch+json", "", &replace),
                patch("application/apply-patch+yaml", "?fieldManager=mallory&force=true", &applied),
            ] {
                answers.push(request.ok().await);
            }
            let put = async || {
                let answer = mallory.put(&target, &with(app.get(&record).await, forged.clone())).send().await;
                (answer.code != 409).then(|| answer.ok())
            };
            answers.push(eventually("a put", put).await);
            for answer in answers {
                assert_eq!(
                    [&answer["status"]["author"], &answer["status"]["approver"]],
                    [&json!("ann"), &Value::Null]
                );
            }
        }
    }
    assert_eq!(app.get(&app.revision(1)).await["status"]["author"], "ann");
    let claimed = with(app.neighbour("unforged-too").set(1, &[&[&app.config("c", "")]]), forged);
    let created = mallory.post(&app.cluster.path("clusterobjectsets"), &claimed).ok().await;
    assert_eq!(created["status"], json!({"author": "system:objectset-controller", "observedGeneration": 0}));
}
