//! A team with one namespace, and a chart.

use objectset_sandbox::Program;

use super::*;
use crate::{
    charts::{Workshop, with_each_helm},
    upgrades::hook,
};

with_each_helm!(a_team_can_do_all_with_a_chart);

async fn a_team_can_do_all_with_a_chart(helm: Program) {
    let team = Team::new(if matches!(helm, Program::Helm3) { "charted-3" } else { "charted-4" }).await;
    let workshop = Workshop::new(helm);
    let found =
        r#"dig "data" "password" (randAlpha 9 | b64enc) (lookup "v1" "Secret" .Release.Namespace "login")"#;
    workshop.template("Secret", "login", &format!("data: {{password: {{{{ {found} }}}} }}"));
    workshop.objects("templates/all.yaml", &[&team.workload("a"), &hook(team.job(), "test,post-delete")]);
    workshop.objects("crds/widgets.yaml", &[&team.apply(&team.definition()).await]);
    workshop.write("templates/NOTES.txt", "Size {{ .Values.size }}");
    team.cluster.wait_until_established(&format!("widgets.{}.test", team.name)).await;
    let script = r#"password() { kubectl get secret login -n $NAME -o jsonpath='{.data.password}'; }
        helm install $NAME $CHART -n $NAME --skip-crds --set size=1
        first=$(password)
        kubectl cod adopt $NAME -n $NAME --helm-release $NAME --service-account $NAME/installer
        kubectl cod plan $NAME --chart $CHART --set size=2 || test $? = 1
        kubectl cod apply $NAME --chart $CHART --set size=2
        kubectl cod test $NAME && kubectl cod undo $NAME
        test "$(kubectl cod values $NAME), $(kubectl cod notes $NAME)" = "size: 1, Size 1"
        kubectl cod delete $NAME --orphan
        kubectl cod values $NAME -n $NAME | helm install $NAME $CHART -n $NAME --skip-crds --take-ownership -f -
        test "$(password)" = "$first"
        helm uninstall $NAME -n $NAME --no-hooks
        export KUBECONFIG=$ADMIN
        kubectl create serviceaccount least -n $NAME
        kubectl cod rights $NAME -n $NAME --chart $CHART --service-account $NAME/least | kubectl apply -f -
        kubectl cod apply $NAME -n $NAME --chart $CHART --service-account $NAME/least
        kubectl cod delete $NAME"#;
    let shell = workshop.equip(Command::shell(&team.kubeconfig, script));
    let told = shell
        .env("ADMIN", &team.cluster.kubeconfig)
        .env("NAME", team.name)
        .env("CHART", workshop.chart())
        .ok()
        .await;
    assert_says(&told, &["has passed 1 test", "2 objects left running"]);
    assert!(team.exists(&team.definition()).await && !team.exists(&team.workload("a")).await);
}
