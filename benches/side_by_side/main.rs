//! Measures us beside the CRDs, kubectl and Helm, through one kube-apiserver, and prints Markdown tables.
//! `cargo bench -- api rollouts` runs some of the parts.
#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports)]
#[path = "../../tests/cluster/harness/mod.rs"]
mod harness;

mod api;
mod builds;
mod chart;
mod cost;
mod fairness;
mod fleet;
mod floor;
mod growth;
mod hanging;
mod helm;
mod inputs;
mod isolation;
mod measure;
mod rollouts;
mod scale;
mod teams;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |part: &str| asked.is_empty() || asked.iter().any(|each| each == part);
    harness::allow_many_connections();
    if wanted("api") {
        api::run().await;
    }
    if wanted("rollouts") {
        rollouts::run().await;
    }
    if wanted("helm") {
        helm::run(helm::Input::Manifests).await;
    }
    if ["api", "rollouts", "helm"].into_iter().all(wanted) {
        let svg = chart::draw(&measure::RATIOS.lock());
        std::fs::write(harness::project_path("docs/performance.svg"), svg).unwrap();
    }
    if wanted("charts") {
        helm::run(helm::Input::Chart).await;
    }
    if wanted("fairness") {
        fairness::run().await;
    }
    if wanted("isolation") {
        isolation::run().await;
    }
    if wanted("hanging") {
        hanging::run().await;
    }
    if wanted("growth") {
        growth::run().await;
    }
    if wanted("teams") {
        teams::run().await;
    }
    if wanted("builds") {
        builds::run().await;
    }
    if wanted("scale") {
        scale::run().await;
    }
    if wanted("huge") {
        scale::huge_sets().await;
    }
}
