//! Values and notes.

use super::*;
use crate::harness::eventually;

with_each_helm!(
    values_stay_until_they_are_replaced_and_come_back_with_their_revision,
    values_reach_the_chart_as_they_do_in_helm,
    values_that_are_lost_are_not_replaced_by_defaults,
    a_chart_that_needs_integers_gets_them,
);

async fn values_stay_until_they_are_replaced_and_come_back_with_their_revision(helm: Program) {
    let app = Charted::new("valued", helm).await;
    let workshop = &app.workshop;
    workshop.write("values.yaml", "{colour: red, size: 1}");
    workshop.template("ConfigMap", "seen", r#"data: {text: "{{ .Values.colour }} {{ .Values.size }}"}"#);
    workshop.write("templates/NOTES.txt", "It is {{ .Values.colour }}.\n\tMark {{ randAlpha 9 }}\x1b[0m\n");
    let file = workshop.dir.write("values.yaml", "colour: blue\nlogin: {password: hunter2}");
    let text = async || app.data("seen").await["text"].take();

    let installed = app.with_chart("apply", &format!("-f {file} --pack=none")).ok().await;
    let notes = app.cod("notes", "").ok().await;
    assert_says(&notes, &["It is blue.\n    Mark ", r"\u{1b}"]);
    assert!(installed.ends_with(&notes));
    let again = app.with_chart("apply", "").ok().await;
    assert!(again.contains("unchanged") && again.ends_with(&notes), "{again}");

    workshop.set_version("2.0.0");
    workshop.write("values.yaml", "{colour: green, size: 2}");
    app.with_chart("apply", "").ok().await;
    assert_eq!(text().await, "blue 2");
    app.with_chart("apply", "--set size=7000000").ok().await;
    app.with_chart("apply", "--set-string colour=pink").ok().await;
    assert_eq!(text().await, "pink 7000000");
    let fourth = json!({"colour": "pink", "size": 7_000_000, "login": {"password": "hunter2"}});
    assert_eq!(
        (app.values("").await, app.values("--revision 1").await["colour"].take()),
        (fourth.clone(), json!("blue"))
    );
    let round_trip = "kubectl cod values $NAME | kubectl cod apply $NAME --chart $CHART -f -";
    assert_says(&app.shell(round_trip).ok().await, &["unchanged"]);

    let replaced = app.with_chart("apply", "--values -").stdin("size: 3").run().await;
    assert_says(&replaced.stderr, &["these stored values are dropped: colour, login.password"]);
    assert_eq!(text().await, "green 3");
    app.cod("undo", "").ok().await;
    assert_eq!(app.values("").await, fourth);

    workshop.objects("templates/job.yaml", &[&failing(app.job())]);
    assert_says(
        &app.with_chart("apply", "--reset-values --on-failure=rollback").fails().await,
        &["rolled back"],
    );
    assert_eq!(app.values("").await, fourth);
    assert_says(&app.cod("notes", "").ok().await, &["It is pink"]);
    fs::remove_file(workshop.dir.join("demo/templates/job.yaml")).unwrap();
    app.with_chart("apply", "--set colour=grey").ok().await;
    assert_eq!(text().await, "grey 7000000");

    let records = app.shell("kubectl get cod,cos -o yaml").ok().await + &workshop.take_calls();
    assert!(!records.contains("hunter2") && !records.contains("It is"));
    let backup = app.shell("objectset-apiserver backup --kubeconfig $KUBECONFIG | gunzip").ok().await;
    for secret in app.packed().await {
        assert!(backup.contains(secret["data"]["values"].as_str().unwrap()), "the backup lacks {secret}");
    }
    app.with_chart("apply", "--reset-values --history-limit=0").ok().await;
    assert_eq!((text().await, app.values("").await), (json!("green 2"), json!({})));
    eventually("the earlier values to go", async || app.packed().await.len() == 1).await;
    app.uninstall().await;
    eventually("the last values to go", async || app.packed().await.is_empty()).await;
}

async fn values_that_are_lost_are_not_replaced_by_defaults(helm: Program) {
    let app = Charted::new("forgetful", helm).await;
    app.workshop.template("ConfigMap", "seen", r#"data: {text: "{{ .Values.text }}"}"#);
    app.with_chart("apply", "--set text=mine").ok().await;
    app.delete(&with(app.secret("", json!({})), app.packed().await.remove(0))).await;
    assert_says(&app.with_chart("apply", "").fails().await, &["give the values with -f", "it is missing"]);
    app.with_chart("apply", "--reset-values --set text=mine").ok().await;
    assert_eq!(app.values("").await, json!({"text": "mine"}));

    // As after the loss of the store: the objects run, and no record is left.
    app.delete_with(&app.itself(), "Orphan").await;
    app.until_gone(&app.itself()).await;
    let hold = "kubectl get configmap seen -n $NAME -o jsonpath='{.metadata.ownerReferences[?(@.kind==\"Namespace\")]}'";
    let anchor = app.shell(hold).json().await;
    app.delete_with(&app.revision(1), "Orphan").await;
    app.until_revisions(&[]).await;
    app.patch(&app.config("seen", ""), json!({"metadata": {"ownerReferences": [anchor]}})).await;
    assert_says(&app.with_chart("apply", "").fails().await, &["stored values are gone", "--allow=source"]);
    app.with_chart("apply", "--set text=mine").ok().await;
}

async fn values_reach_the_chart_as_they_do_in_helm(helm: Program) {
    let app = Charted::new("alike", helm).await;
    let (workshop, body) = (&app.workshop, r#"data: {seen: {{ print (toJson .Values) .Values | b64enc }} }"#);
    workshop.template("ConfigMap", "seen", body);
    workshop.write("values.yaml", "{kept: 1, gone: 2, map: {a: 1}}");
    let text = "# A comment\n---\nmap: &m {b: yes, c: 0644, 1: 1e3}\nlist: [{a: 1}, 2]\nlarge: 5000000\nmore: {<<: *m}\ntext: |\n  é\n  two\n";
    workshop.dir.write("saved.yaml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    workshop.dir.write("second.json", r#"{"map": {"b": null, "d": "\u0085 \u2028"}, "gone": null}"#);
    workshop.dir.write("empty.yaml", "# Nothing\n");
    workshop.dir.write("text", "one\r\ntwo\n");
    for flags in [
        "-f saved.yaml -f empty.yaml --values second.json",
        r"-f saved.yaml,second.json --set 'list[0].b=x\,y,list[3]={1,,true},a\.b=012,gone=null,big=12345678,e='",
        r#"--set-string n=1 --set n=2,m=-3 --set-json 'm=[1],j={"k": 1.5}' --set-file f=text --set-literal 'l=a,\b'"#,
    ] {
        let seen = async |command: &str| {
            app.shell(&format!("cd $DIR; {command} {flags} | grep -o 'seen: [^ ]*' | cut -c7- | base64 -d"))
                .ok()
                .await
        };
        assert_eq!(
            seen("kubectl cod render $NAME --chart demo").await,
            seen("helm template demo").await,
            "{flags}"
        );
    }
}

async fn a_chart_that_needs_integers_gets_them(helm: Program) {
    let app = Charted::new("counting", helm).await;
    for (template, expected) in [("{{ gt .Values.n 1 }}", "true"), (r#"{{ printf "%02d" .Values.n }}"#, "03")]
    {
        app.workshop.template("ConfigMap", "seen", &format!("data: {{text: '{template}'}}"));
        app.with_chart("apply", if expected == "true" { "--set n=3" } else { "" }).ok().await;
        assert_eq!(app.data("seen").await["text"], expected);
    }
}
