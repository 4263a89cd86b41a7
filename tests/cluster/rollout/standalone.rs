//! Sets as OLM's releases and its users write them: with no group, and under any name.

use objectset_openapi::keys;
use serde_json::{Value, json};

use super::app::{App, owners, with};

fn released(app: &App, name: &str, revision: i64, phases: &[&[&Value]]) -> Value {
    let mut set = app.set(revision, phases);
    set["spec"].as_object_mut().unwrap().remove("group");
    set["metadata"]["name"] = name.into();
    set
}

#[tokio::test]
async fn the_group_comes_from_the_label_or_else_from_the_name_and_then_stays() {
    let app = App::new("ungrouped").await;
    let labelled = |set, group: &str| with(set, json!({"metadata": {"labels": {keys::OWNER_NAME: group}}}));
    let create = async |set: &Value| app.http.post(&app.cluster.path("clusterobjectsets"), set).send().await;
    for (name, revision, label, group) in [
        ("ungrouped-2", 2, "", "ungrouped"),
        ("ungrouped-3", 3, "ungrouped", "ungrouped"),
        ("ungrouped-4", 4, "ungrouped-4", "ungrouped-4"),
        ("ungrouped-12", 1, "", "ungrouped-12"),
        ("ungrouped-rev1", 1, "", "ungrouped-rev1"),
    ] {
        let set = labelled(released(&app, name, revision, &[&[]]), label);
        assert_eq!(create(&set).await.ok()["spec"]["group"], group);
        app.cluster.apply(&labelled(set.clone(), "another")).await;
        app.cluster
            .kubectl(&["replace", "-f", "-"])
            .stdin(labelled(set.clone(), "third").to_string())
            .ok()
            .await;
        assert_eq!(app.get(&set).await["spec"]["group"], group);
    }
    let stray = create(&labelled(released(&app, "stray", 1, &[&[]]), "ungrouped")).await;
    assert!(stray.code == 422 && stray.text().contains("which is \\\"ungrouped\\\""), "{stray:?}");
    for (name, revision, twin) in [("ungrouped", 2, "ungrouped-2"), ("ungrouped-12-1", 1, "ungrouped-12")] {
        let double = create(&released(&app, name, revision, &[&[]])).await;
        assert!(
            double.code == 409 && double.text().contains(&format!("{twin}\\\" is revision")),
            "{double:?}"
        );
    }
}

#[tokio::test]
async fn sets_that_differ_only_in_a_number_are_strangers_and_each_can_be_succeeded() {
    let app = App::new("solitary").await;
    let (first, second) = (app.config("first", "a"), app.config("second", "a"));
    let (one, other) =
        (released(&app, "solitary-7", 1, &[&[&first]]), released(&app, "solitary-8", 1, &[&[&second]]));
    let rival = released(&app, "solitary-9", 2, &[&[&app.config("first", "taken")]]);
    for set in [&one, &other] {
        app.apply(set).await;
        app.until_condition(set, "Ready", "AllObjectsReady", "").await;
    }
    app.apply(&rival).await;
    app.until_condition(&rival, "Ready", "ObjectCollision", "").await;
    app.delete(&rival).await;
    app.until_gone(&rival).await;

    app.apply(&released(&app, "solitary-7-2", 2, &[&[&app.config("first", "b")]])).await;
    app.until_text(&first, "b").await;
    for set in [&one, &other] {
        app.delete(set).await;
        app.until_gone(set).await;
    }
    assert!(!app.exists(&second).await);
    assert_eq!(owners(&app.get(&first).await).len(), 1);
}

#[tokio::test]
async fn a_deployment_says_that_a_stranger_has_the_name_of_its_next_revision_and_never_takes_it_for_its_own()
{
    let app = App::new("squatted").await;
    let stranger = released(&app, "squatted-2", 1, &[&[&app.config("foreign", "")]]);
    app.apply(&stranger).await;
    app.roll_out(&[&[&app.config("own", "a")]]).await;
    app.apply(&app.deployment(&[&[&app.config("own", "b")]])).await;
    app.until_progress("RevisionPreconditionsNotMet", "squatted-2: a set of another group has that name")
        .await;
    let refusal = app.cluster.kubectl(&["cod", "manifests", "squatted", "--revision=2"]).fails().await;
    assert!(!refusal.contains("foreign"), "{refusal}");
    app.delete(&stranger).await;
    app.until_ready().await;
}

#[tokio::test]
async fn the_probes_of_an_entry_hold_the_next_phase_for_that_object_alone() {
    let app = App::new("entry-probes").await;
    let (inline, packed, late) =
        (app.config("inline", "a"), app.config("packed", "a"), app.config("late", "a"));
    app.apply(&app.secret("data", json!({"immutable": true, "stringData": {"key": packed.to_string()}})))
        .await;
    let reference = json!({"ref": {"namespace": app.name, "name": "data", "key": "key"}});
    let probed = |rule: &str| {
        let mut deployment =
            app.deployment(&[&[&inline, &reference, &app.config("unprobed", "a")], &[&late]]);
        let entries = deployment["spec"]["template"]["spec"]["phases"][0]["objects"].as_array_mut().unwrap();
        for entry in &mut entries[..2] {
            entry["progressionProbes"] =
                json!([{"type": "CEL", "cel": {"rule": rule, "message": "not signed"}}]);
        }
        deployment
    };
    let broken = app.cluster.kubectl(&["apply", "-f", "-"]).stdin(probed("1 +").to_string()).fails().await;
    assert!(broken.contains("phases[0].objects[0].progressionProbes[0].cel.rule"), "{broken}");

    app.apply(&probed("has(self.data.signed)")).await;
    for config in [&inline, &packed] {
        app.until_reason(1, "ObjectsNotReady", config["metadata"]["name"].as_str().unwrap()).await;
        assert!(!app.exists(&late).await);
        app.patch(config, json!({"data": {"signed": "yes"}})).await;
    }
    app.until_ready().await;
    app.apply(&probed("self.data.signed == 'twice'")).await;
    app.until_reason(2, "ObjectsNotReady", "not signed").await;
}
