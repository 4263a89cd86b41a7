//! The output of `kubectl cod rights`, held against real packages from `BUNDLES_DIR`.

use super::*;
use crate::{harness::bundle_path, upgrades::packages::Package};

/// Whether one of the package's own rules has each wildcard of this one.
fn has_wildcards_of(package: &Package, rule: &Value) -> bool {
    let fields = ["apiGroups", "resources", "verbs", "nonResourceURLs"];
    let values = fields.iter().flat_map(|field| items(&rule[field]).iter().map(move |value| (field, value)));
    let wildcards: Vec<_> = values.filter(|(_, value)| value.to_string().contains('*')).collect();
    let mut own = package.all.iter().flat_map(|object| items(&object["rules"]));
    own.any(|own| wildcards.iter().all(|(field, value)| items(&own[field]).contains(value)))
}

/// Installs, upgrades and removes a package with nothing but the printed rights.
async fn suffice(cluster: &Cluster, name: &'static str) {
    let package = Package::on(cluster, name).await;
    let account = format!("--service-account={name}/installer");
    for release in ["before", "after"] {
        let file = bundle_path(&format!("upgrades/{name}/{release}.yaml"));
        let roles =
            package.kubectl(&["cod", "rights", name, "-f", &file, &account, "-o", "json"]).json().await;
        let rules = items(&roles["items"]).iter().flat_map(|role| items(&role["rules"]));
        for rule in rules.filter(|rule| rule.to_string().contains('*')) {
            assert!(has_wildcards_of(&package, rule), "{name} has no role like {rule}");
        }
        cluster.kubectl(&["apply", "--server-side", "-f", "-"]).stdin(roles.to_string()).ok().await;
        package.apply(release, &[&account]).await;
        package.settled().await;
    }
    package.uninstall().await;
}

#[tokio::test]
#[ignore = "slow tier"]
async fn the_printed_rights_install_upgrade_and_remove_each_package() {
    let cluster = start_strict().await;
    for name in ["podinfo", "ingress-nginx", "cert-manager", "metallb", "istio", "gatekeeper", "keda"] {
        println!("{name}");
        suffice(&cluster, name).await;
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn without_any_one_printed_rule_the_install_waits_and_names_it() {
    let app = App::on(strict().await, "podinfo").await;
    let input = format!("-f {}", bundle_path("upgrades/podinfo/before.yaml"));
    let printed = app.cod("rights", &format!("{input} -o json")).json().await;
    let [role, binding] = items(&printed["items"]) else { panic!("{printed}") };
    assert!(items(&role["rules"]).len() > 2);
    for (position, rule) in items(&role["rules"]).iter().enumerate() {
        let mut fewer = role.clone();
        fewer["rules"].as_array_mut().unwrap().remove(position);
        app.apply(&fewer).await;
        app.apply(binding).await;
        app.cod("apply", &format!("{input} --service-account=podinfo/podinfo-installer --wait=false"))
            .ok()
            .await;
        let waiting = app.until_progress("RevisionPreconditionsNotMet", "lacks these rights").await;
        let message = condition(&waiting, "Progressing")["message"].as_str().unwrap();
        let parts = [&rule["verbs"][0]]
            .into_iter()
            .chain(items(&rule["resources"]))
            .chain(items(&rule["resourceNames"]));
        assert_says(message, &Vec::from_iter(parts.map(|part| part.as_str().unwrap())));
        app.uninstall().await;
    }
}
