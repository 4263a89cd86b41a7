//! Where a chart comes from, and what is said if it cannot be had.

use objectset_sandbox::Port;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;
use crate::{harness::options, plugin::images::Registry};

with_each_helm!(
    a_chart_comes_from_a_folder_an_archive_a_repository_or_a_registry,
    a_failure_is_told_and_writes_nothing
);

/// Serves the files of a folder over HTTP, and returns the URL.
async fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut socket).lines();
            let request = lines.next_line().await.unwrap().unwrap();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let file = fs::read(folder.join(&request.split(' ').nth(1).unwrap()[1..]));
            let head = format!("HTTP/1.0 {}\r\n\r\n", if file.is_ok() { "200 OK" } else { "404 Not Found" });
            socket.write_all(&[head.into_bytes(), file.unwrap_or_default()].concat()).await.unwrap();
        }
    });
    url
}

async fn a_chart_comes_from_a_folder_an_archive_a_repository_or_a_registry(helm: Program) {
    let (app, registry) = (Charted::new("sources", helm).await, Registry::start(false).await);
    app.workshop.template("ConfigMap", "seen", "data: {version: {{ .Chart.Version }} }");
    let (url, oci) =
        (serve(app.workshop.dir.join("repo")).await, format!("oci://{}", registry.name("charts")));
    let publish = format!(
        "cd $DIR
        for version in 1 2 3 4 5 6; do helm package demo --version 1.$version.0 -d repo; done
        helm repo index repo && helm repo add shelf {url} && helm push repo/demo-1.5.0.tgz {oci} --plain-http"
    );
    app.shell(&publish).ok().await;
    for (minor, source) in [
        "demo".into(),
        "repo/demo-1.1.0.tgz".into(),
        format!("demo --repo {url} --version '~1.2'"),
        "shelf/demo --version 1.3.0".into(),
        format!("{url}/demo-1.4.0.tgz"),
        format!("{oci}/demo --version 1.5.0 --plain-http"),
        "shelf/demo".into(),
    ]
    .into_iter()
    .enumerate()
    {
        app.shell(&format!("cd $DIR; kubectl cod apply $NAME -n $NAME --chart {source}")).ok().await;
        assert_eq!(app.data("seen").await["version"], format!("1.{minor}.0"));
    }
    for command in ["list -n", "status", "history"] {
        assert_says(&app.shell(&format!("kubectl cod {command} $NAME")).ok().await, &["demo-1.6.0"]);
    }
    let status = app.cod("status", "-o json").json().await;
    assert_eq!([&status["chart"], &status["version"]], ["demo", "1.6.0"]);
    for unsigned in ["shelf/demo", "$DIR/repo/demo-1.1.0.tgz"] {
        let refusal =
            app.shell(&format!("kubectl cod apply $NAME --verify --chart {unsigned}")).fails().await;
        assert_says(&refusal, &["provenance"]);
    }
    for input in ["$CHART", "$DIR/repo/demo-1.1.0.tgz", &format!("{oci}/demo:1.5.0 --plain-http")] {
        assert_says(
            &app.shell(&format!("kubectl cod apply $NAME -f {input}")).fails().await,
            &["use --chart"],
        );
    }
}

async fn a_failure_is_told_and_writes_nothing(helm: Program) {
    let (app, closed) = (Charted::new("failures", helm).await, Port::reserve().unwrap());
    app.workshop.template("ConfigMap", "seen", r#"data: {text: {{ required "give a text" .Values.text }} }"#);
    app.workshop.write("values.schema.json", r#"{"properties": {"size": {"type": "integer"}}}"#);
    app.workshop.objects("crds/widgets.yaml", &[&app.definition()]);
    app.workshop.dir.write("broken.yaml", "a: b\n c: d");
    app.workshop.dir.write("broken.tgz", "a");
    let unreachable =
        format!("--chart oci://127.0.0.1:{}/demo --version 1.0.0 --plain-http", closed.number());
    for (flags, words) in [
        ("--chart $CHART", &["demo/templates/seen.yaml", "give a text"][..]),
        ("--chart $CHART --set text=a,size=big", &["size", "integer"]),
        ("--chart $CHART --set text", &["--set: text has no value"]),
        ("--chart $CHART -f $DIR/broken.yaml", &["broken.yaml", "line 2"]),
        ("--chart $CHART --set-file text=$DIR/absent", &["--set-file: cannot read", "absent"]),
        ("--chart $DIR/absent", &["cannot read the chart", "absent"]),
        ("--chart $DIR/broken.tgz", &["helm: ", "broken.tgz"]),
        (&unreachable, &["helm: ", "connection refused"]),
    ] {
        let script = format!("kubectl cod apply $NAME -n $NAME {flags}");
        assert_says(&app.shell(&script).fails().await, words);
    }
    let plugin = options().binary.with_file_name("kubectl-cod");
    let without_helm = Command::new(plugin, &["apply", app.name, "--chart", &app.workshop.chart()]);
    let refusal = without_helm.kubeconfig(&app.cluster.kubeconfig).env("PATH", "/nowhere").fails().await;
    assert_says(&refusal, &["there is no helm in PATH"]);
    app.assert_nothing_is_written().await;
    assert!(!app.exists(&app.definition()).await);
}
