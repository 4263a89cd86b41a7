use objectset_sandbox::Port;
use serde_json::Value;

use super::*;
use crate::{
    harness::{Http, eventually, project_path, shared},
    spare::SpareReplica,
};

#[tokio::test]
async fn readyz_names_the_check_that_fails_to_anybody() {
    let cluster = shared().await;
    let powerless = format!("--kubeconfig={}", cluster.kubeconfig_for("powerless", &[]).display());
    let replica = SpareReplica::start(cluster, &[&powerless]);
    assert_eq!(replica.wait_for("/livez", 200).await, "ok");
    let response = Http::new(&replica.direct.with_identity(None)).get("/readyz").send().await;
    assert_eq!(response.code, 503);
    for line in ["[-]authentication failed: the ConfigMap kube-system/", "[-]crds failed", "[+]ping ok"] {
        assert!(response.text().contains(line), "{response:?}");
    }
}

#[tokio::test]
async fn a_replica_without_etcd_is_ready_and_reports_it_elsewhere() {
    let (cluster, closed) = (shared().await, Port::reserve().unwrap());
    let replica = SpareReplica::start(cluster, &[&format!("--etcd-servers={}", closed.url("http"))]);
    assert_eq!(replica.wait_for("/readyz", 200).await, "ok");
    let report = replica.wait_for("/readyz?verbose", 200).await;
    assert_eq!(report, "[+]authentication ok\n[+]crds ok\n[+]ping ok\n");
    let refusal = replica.wait_for(&cluster.path("clusterobjectsets"), 503).await;
    assert!(refusal.contains(&closed.url("http")), "{refusal}");
    assert!(replica.wait_for("/metrics", 200).await.contains("objectset_store_available 0"));
    assert!(replica.process.log().contains("the store is unavailable"));
}

/// The log after a request by a user whose name tries to pass for more than a name.
async fn log_in(format: &str) -> String {
    let cluster = shared().await;
    let replica = SpareReplica::serving(cluster, &[&format!("--logging-format={format}")]).await;
    let request = Http::new(&replica.direct).get(&cluster.path("clusterobjectsets/a%0Ab"));
    let request = request.header("X-Remote-User", r#"eve" code=200"#).header("Audit-Id", "the-audit-id");
    assert_eq!(request.send().await.code, 403);
    assert!(replica.process.stop().await.unwrap().success());
    replica.process.log()
}

#[tokio::test]
async fn the_text_log_has_one_line_for_a_request() {
    let log = log_in("text").await;
    let fields = r#"user="eve\" code=200" verb="get" resource="clusterobjectsets" name="a\nb" code=403"#;
    assert!(log.contains(&format!(r#"audit_id="the-audit-id" {fields}"#)), "{log}");
    assert!(!log.contains('\u{1b}'), "{log}");
}

#[tokio::test]
async fn every_line_of_the_json_log_is_an_object() {
    let log = log_in("json").await;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"].is_string() && line["message"].is_string()), "{log}");
    let request = lines.iter().find(|line| line["audit_id"] == "the-audit-id").unwrap();
    assert_eq!(
        json!(["user", "verb", "name", "code"].map(|field| &request[field])),
        json!([r#"eve" code=200"#, "get", "a\nb", 403])
    );
}

#[tokio::test]
async fn a_bearer_token_reads_the_metrics_if_its_account_may() {
    let cluster = shared().await;
    let kubectl = async |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).ok().await;
    kubectl("create serviceaccount scraper").await;
    kubectl("create serviceaccount bystander").await;
    kubectl("create clusterrole scraper --verb=get --non-resource-url=/metrics").await;
    kubectl("create clusterrolebinding scraper --clusterrole=scraper --serviceaccount=default:scraper").await;
    let replica = SpareReplica::serving(cluster, &[]).await;
    let http = Http::new(&replica.direct.with_identity(None));
    let scrape = async |token: &str| {
        http.get("/metrics").header("Authorization", format!("Bearer {}", token.trim())).send().await
    };
    assert_eq!(http.get("/metrics").send().await.code, 401);
    assert_eq!(scrape("expired").await.code, 401);
    assert_eq!(scrape(&kubectl("create token bystander").await).await.code, 403);

    replica.request("GET", &cluster.path("clusterobjectsets/uncounted-1")).send().await;
    let watch = replica.request("GET", &cluster.path("clusterobjectsets?watch=true")).lines().await;
    let token = kubectl("create token scraper").await;
    let await_sample = async |sample: &str| {
        eventually(sample, async || {
            let metrics = scrape(&token).await.text();
            if metrics.lines().any(|line| line == sample) { Ok(()) } else { Err(metrics) }
        })
        .await
    };
    await_sample(r#"objectset_requests_total{verb="get",resource="clusterobjectsets",code="404"} 1"#).await;
    await_sample("objectset_store_available 1").await;
    await_sample("objectset_watches 1").await;
    drop(watch);
    await_sample("objectset_watches 0").await;
}

#[tokio::test]
async fn every_metric_in_the_docs_the_alerts_and_the_dashboard_exists() {
    let cluster = shared().await;
    roll_out(cluster, &application("measured", &["a"], "1")).await;
    let texts = ["docs/monitoring.md", "deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json"]
        .map(|path| std::fs::read_to_string(project_path(path)).unwrap());
    let mut documented = Vec::new();
    for text in &texts {
        let words = text.split(|each: char| !each.is_ascii_lowercase() && each != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("objectset_")).collect();
        assert!(names.len() > 5);
        documented.extend(names);
    }
    let http = Http::new(&cluster.replicas[0].direct);
    eventually("all metrics", async || {
        let metrics = http.get("/metrics").proxied_for_admin().send().await.text();
        // A metric that no deployment calls for has a type and no series.
        let exists = |name: &str| {
            metrics.contains(&format!("\n{name}"))
                || metrics.contains(&format!("# TYPE {} ", name.trim_end_matches("_total")))
        };
        documented.iter().find(|name| !exists(name)).map_or(Ok(()), Err)
    })
    .await;
}
