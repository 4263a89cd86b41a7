//! One team plants marker values. Nothing that a neighbour can get has one, nor does any Event, log, metric or disk.

use std::{fs, io::Read, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use objectset_sandbox::Program;

use super::*;
use crate::{charts::Workshop, operations::backups::backup};

/// Every planted value starts with this.
const MARKER: &str = "qzxjmarker";

fn marker(place: &str) -> String {
    format!("{MARKER}{place}")
}

/// Whether the bytes have a marker: as it is, in base64, or in a zstd or gzip stream that starts anywhere in them.
fn has_marker(bytes: &[u8]) -> bool {
    let spellings = format!("(?i-u){MARKER}|{}", BASE64_STANDARD.encode(&MARKER[..9]));
    let found = regex::bytes::Regex::new(&spellings).unwrap();
    let streams = regex::bytes::Regex::new(r"(?-u)\x28\xb5\x2f\xfd|\x1f\x8b\x08").unwrap();
    let unpacked = streams.find_iter(bytes).map(|start| {
        let (rest, mut plain) = (&bytes[start.start()..], Vec::new());
        match rest[0] {
            0x28 => zstd::Decoder::new(rest).unwrap().single_frame().read_to_end(&mut plain).ok(),
            _ => flate2::read::GzDecoder::new(rest).read_to_end(&mut plain).ok(),
        };
        plain
    });
    found.is_match(bytes) || unpacked.into_iter().any(|plain| found.is_match(&plain))
}

fn folder_has_marker(folder: &Path) -> bool {
    let mut paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.any(
        |path| if path.is_dir() { folder_has_marker(&path) } else { has_marker(&fs::read(path).unwrap()) },
    )
}

/// A policy that quotes what it refuses, as webhooks do.
async fn refuse_and_quote(app: &App) {
    let group = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let validation = json!({"expression": "object.metadata.name != 'refused'", "messageExpression": "'no ' + object.data.text"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": "quoting", "validationActions": ["Deny"]});
    for (kind, spec) in [("Policy", policy), ("PolicyBinding", binding)] {
        let kind = format!("ValidatingAdmission{kind}");
        app.cluster
            .apply(&json!({"apiVersion": group, "kind": kind, "metadata": {"name": "quoting"}, "spec": spec}))
            .await;
    }
    let probe = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", app.name);
    eventually("the policy", async || {
        app.http.post(&probe, &app.config("refused", "")).send().await.code == 422
    })
    .await;
}

/// Objects that never get ready, each with a message that would quote a marker, and a word that tells of the trouble.
fn troubled(team: &Team, form: &str) -> Vec<(Value, &'static str)> {
    let (name, value) = (format!("{form}-one"), marker(form));
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": team.name},
                         "spec": {"clusterIP": value, "ports": [{"port": 80}]}});
    let gate = with(team.gate(&name), json!({"data": {"open": value}}));
    let claim = with(build::volume_claim(team.name, &name), json!({"spec": {"storageClassName": value}}));
    vec![
        (service, "Invalid value"),
        (
            team.secret(
                &name,
                json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": value}}),
            ),
            "422",
        ),
        (with(team.config(&name, ""), json!({"immutable": value})), "expected boolean"),
        (team.config("refused", &value), "denied request"),
        (gate, "data.open is"),
        (claim, "not found"),
    ]
}

/// Rolls all of that out, inline and packed, and returns the deployments' names.
async fn plant(team: &Team) -> Vec<String> {
    refuse_and_quote(team).await;
    let (config, secret) = (
        team.config("fine", &marker("fine")),
        team.secret("fine", json!({"stringData": {"a": marker("pw")}})),
    );
    team.cod_with("apply", "", &[&config, &secret]).ok().await;

    let workshop = Workshop::new(Program::Helm);
    workshop.template("ConfigMap", "charted", "data: {text: {{ .Values.text }} }");
    workshop.write("templates/NOTES.txt", "{{ .Values.unused }}");
    let flags = format!(
        "--chart {} --set text={MARKER}a,unused={MARKER}b --service-account secretive/installer",
        workshop.chart()
    );
    let args = Vec::from_iter(
        ["cod", "apply", "secretive-chart", "-n", team.name].into_iter().chain(flags.split(' ')),
    );
    workshop.equip(Command::kubectl(&team.kubeconfig, &args)).ok().await;

    let mut names = vec![team.name.to_owned(), "secretive-chart".into()];
    for form in ["inline", "packed"] {
        for (number, (mut object, trouble)) in troubled(team, form).into_iter().enumerate() {
            let app = team.neighbour(format!("secretive-{form}{number}").leak());
            if object["metadata"]["name"] != "refused" {
                object["metadata"]["name"] = app.name.into();
            }
            if form == "packed" {
                let fields = json!({"type": keys::OBJECT_DATA, "immutable": true, "stringData": {"object": object.to_string()}});
                team.apply(&team.secret(&format!("{}-packed", app.name), fields)).await;
                object = json!({"ref": {"namespace": team.name, "name": format!("{}-packed", app.name), "key": "object"}});
            }
            team.try_apply(&team.own(app.deployment(&[&[&object]]))).ok().await;
            let told =
                app.until(&app.itself(), trouble, |it| it["status"].to_string().contains(trouble)).await;
            let status = json!([told["status"], app.get(&app.revision(1)).await["status"]]).to_string();
            // Its own team is told all of an inline object, unless that is a Secret.
            assert_eq!(has_marker(status.as_bytes()), form == "inline" && number != 1, "{status}");
            app.until_event(&app.itself(), condition(&told, "Progressing")["reason"].as_str().unwrap()).await;
            names.push(app.name.into());
        }
    }
    names
}

/// Every way to read a record, or to be told of it.
fn pry(http: &Http, live: &Value) -> Vec<crate::harness::Request> {
    let (record, name) = (path(live), live["metadata"]["name"].as_str().unwrap());
    let collection = record.rsplit_once('/').unwrap().0;
    let patch = |type_: &str, body: &Value| {
        http.request("PATCH", &format!("{record}?fieldManager=spy&dryRun=All"))
            .json(&format!("application/{type_}"), body)
    };
    let bare = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {"name": name}});
    let mut requests = authors::attempts(http, live);
    requests.extend([
        http.get(&record),
        http.get(&format!("{record}?resourceVersion=0")),
        http.get(&format!("{record}/status")),
        http.get(&record).header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1"),
        http.get(&record).header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"),
        http.post(&format!("{collection}?dryRun=All"), &bare),
        http.put(&record, &bare),
        http.delete(&format!("{record}?dryRun=All")),
        patch("merge-patch+json", &json!({})),
        patch("apply-patch+yaml", &bare),
        patch("json-patch+json", &json!([])),
        patch("json-patch+json", &json!([{"op": "test", "path": "/spec", "value": "guess"}])),
        patch("json-patch+json", &json!([{"op": "copy", "from": "/spec", "path": "/metadata/labels"}])),
        patch("json-patch+json", &json!([{"op": "move", "from": "/spec", "path": "/unknown"}])),
    ]);
    requests
}

#[tokio::test]
async fn a_neighbour_finds_no_marker_and_neither_has_any_event_log_metric_or_disk() {
    let sandbox = Private::start(options()).await;
    let cluster = sandbox.0;
    install_roles(cluster).await;
    let (team, spy) = tokio::join!(Team::on(cluster, "secretive"), Team::on(cluster, "spy"));
    authors::grant_status(&spy).await;
    let collections = ["clusterobjectdeployments", "clusterobjectsets"].map(|plural| cluster.path(plural));
    let version = spy.member.get(&collections[0]).ok().await["metadata"]["resourceVersion"].take();
    let names = plant(&team).await;
    spy.cod_with("apply", "", &[&spy.config("own", "")]).ok().await;

    let mut hidden = 0;
    for collection in &collections {
        let all = team.http.get(collection).ok().await;
        assert!(has_marker(all.to_string().as_bytes()));
        for live in items(&all["items"])
            .iter()
            .filter(|it| it["metadata"]["name"].as_str().unwrap().starts_with(team.name))
        {
            hidden += 1;
            for (number, request) in pry(&spy.member, live).into_iter().enumerate() {
                let answer = request.send().await;
                let is_silent = !has_marker(&answer.body) && answer.header_values("warning").is_empty();
                assert!(answer.code == 403 && is_silent, "request {number}: {answer:?}");
            }
        }
        let past = all["metadata"]["resourceVersion"].as_str().unwrap();
        let watch = "watch=true&timeoutSeconds=1";
        let queries = [
            String::new(),
            "resourceVersion=0".into(),
            "limit=1".into(),
            format!("resourceVersion={past}&resourceVersionMatch=Exact"),
            "fieldSelector=metadata.name=secretive".into(),
            "fieldSelector=metadata.name!=spy".into(),
            "labelSelector=!absent".into(),
            "includeObject=Object".into(),
            watch.into(),
            format!("{watch}&resourceVersion={}", version.as_str().unwrap()),
            format!("{watch}&fieldSelector=metadata.name=secretive-1"),
            format!(
                "{watch}&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
            ),
        ];
        let views = ["application/json", "application/json;as=Table;g=meta.k8s.io;v=v1"];
        let reads = queries.iter().flat_map(|query| {
            views.map(|view| spy.member.get(&format!("{collection}?{query}")).header("accept", view))
        });
        let requests = reads.chain([spy.member.delete(&format!("{collection}?dryRun=All"))]);
        for answer in futures::future::join_all(requests.map(|request| request.send())).await {
            assert!(
                answer.code == 200 && !answer.text().contains(team.name) && !has_marker(&answer.body),
                "{answer:?}"
            );
        }
    }
    assert_eq!(hidden, 2 * names.len());

    let notes = cluster.dir.write("backups/notes.txt", "");
    let folder = Path::new(&notes).parent().unwrap();
    backup(cluster, &["--file", folder.to_str().unwrap()]).ok().await;
    assert!(folder_has_marker(folder), "a backup by hand is whole, and clear");
    backup(cluster, &["--file", folder.to_str().unwrap(), "--seal"]).ok().await;
    assert!(!folder_has_marker(folder));

    let packed = team
        .http
        .get(&format!("/api/v1/namespaces/secretive/secrets?labelSelector={}", keys::OWNER_NAME))
        .ok()
        .await;
    team.cod("delete", "").ok().await;
    let events = team.http.get("/api/v1/namespaces/default/events").send().await.text();
    for text in [events, cluster.replicas[0].process.log(), cluster.metrics_of(0).await] {
        assert!(text.len() > 1_000 && !has_marker(text.as_bytes()), "{text}");
        let packed = items(&packed["items"]).iter().filter(|secret| secret["type"] == keys::OBJECT_DATA);
        assert!(
            packed
                .map(|secret| secret["metadata"]["name"].as_str().unwrap())
                .all(|name| !text.contains(name))
        );
    }
    assert!(!folder_has_marker(&cluster.etcd.members[0].data_dir));
    assert!(
        folder_has_marker(&cluster.control_plane.etcd.members[0].data_dir),
        "the search finds what is there"
    );
    assert!(has_marker(
        &[b"head".to_vec(), zstd::encode_all(MARKER.repeat(99).as_bytes(), 3).unwrap()].concat()
    ));
}

#[tokio::test]
async fn the_packed_secrets_of_an_interrupted_apply_are_deleted_and_no_others() {
    let sandbox = Private::start(options().flag("--unclaimed-secret-ttl=2s")).await;
    let app = App::on(sandbox.0, "tidy").await;
    let apply = |name: &str| {
        let args =
            ["cod", "apply", name, "-n", app.name, "--secret-namespace", app.name, "--wait=false", "-f", "-"];
        app.cluster.kubectl(&args).stdin(list(&[&app.secret(name, json!({}))]))
    };
    let packed = async || {
        let query = format!("/api/v1/namespaces/tidy/secrets?fieldSelector=type={}", keys::OBJECT_DATA);
        let secrets = app.http.get(&query).ok().await;
        let describe = |it: &Value| {
            let is_unclaimed = !it["metadata"]["labels"][keys::UNCLAIMED].is_null();
            format!("{} {is_unclaimed}", it["metadata"]["name"].as_str().unwrap().split('-').next().unwrap())
        };
        Vec::from_iter(items(&secrets["items"]).iter().map(describe)).join(", ")
    };
    app.cluster.restart_server(false).await;
    for name in ["claimed", "left"] {
        apply(name).ok().await;
    }
    // With no controller, that leaves its Secret just as a command does that ends before it writes the deployment.
    app.delete(&app.neighbour("left").itself()).await;
    app.apply(&app.secret("committed", json!({"type": keys::OBJECT_DATA}))).await;
    let labels = json!({"metadata": {"labels": {keys::UNCLAIMED: "true"}}, "type": keys::OBJECT_DATA});
    app.apply(&app.secret("referred", labels)).await;
    let reference = json!({"ref": {"namespace": app.name, "name": "referred", "key": "object"}});
    let account = json!({"serviceAccount": {"namespace": app.name, "name": "powerless"}});
    app.apply(&with_template(app.deployment(&[&[&reference]]), account)).await;
    assert_eq!(packed().await, "claimed true, committed false, left true, referred true");

    app.cluster.restart_server(true).await;
    let expected = "claimed false, committed false, referred true";
    eventually(expected, async || Some(packed().await).filter(|it| it != expected).map_or(Ok(()), Err)).await;
}
