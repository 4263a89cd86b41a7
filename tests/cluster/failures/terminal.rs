//! What a real terminal shows. `script` provides one, and a terminal emulator reads it.

use super::*;
use crate::harness::Command;

const ROWS: u16 = 24;

/// The lines that a command leaves on a terminal, with those that have scrolled away.
async fn on_terminal(app: &App, columns: u16, args: &str) -> (Vec<String>, String) {
    let line = format!("stty rows {ROWS} cols {columns} && {} {args}", env!("CARGO_BIN_EXE_kubectl-cod"));
    let command = Command::new("script", &["--quiet", "--command", &line, "/dev/null"]);
    let written = command.kubeconfig(&app.cluster.kubeconfig).env("TERM", "xterm").run().await.stdout;
    let mut terminal = vt100::Parser::new(500.try_into().unwrap(), columns.try_into().unwrap(), 0);
    terminal.process(written.as_bytes());
    let rows = Vec::from_iter(terminal.screen().rows(0, columns)).join("\n");
    (rows.trim_end().lines().map(String::from).collect(), written)
}

#[tokio::test]
async fn progress_is_drawn_in_place_on_a_narrow_and_a_wide_terminal() {
    let app = app("drawn").await;
    for (columns, revision) in [(30, 1), (160, 2)] {
        let objects = list(&[&app.config("config", ""), &app.workload(&columns.to_string())]);
        let file = app.cluster.dir.write(&format!("drawn-{columns}.json"), objects);
        let (lines, written) =
            on_terminal(&app, columns, &format!("apply drawn --min-ready=1s -f {file}")).await;
        assert_says(&written, &["s elapsed", "drawn-1: Every".replace('1', &revision.to_string()).as_str()]);
        let tree = match columns {
            30 => ["├─ ✔ configuration  1 object…", "└─ ✔ deploy         1 object…"],
            _ => ["├─ ✔ configuration  1 object  Ready", "└─ ✔ deploy         1 object  Ready"],
        };
        let (title, end) =
            (format!("drawn-{revision}  2/2 healthy"), format!("drawn is Ready at revision {revision}"));
        // The first line wraps on the narrow one.
        assert_eq!(lines[if columns == 30 { 2 } else { 1 }..], [&title, tree[0], tree[1], &end]);
    }
}

#[tokio::test]
#[ignore = "slow tier"]
async fn the_status_of_a_large_broken_deployment_fits_one_screen_with_the_cause_first() {
    let app = app("screen").await;
    let configs = Vec::from_iter((0..999).map(|index| match index < 900 {
        true => app.config(&format!("c{index}"), ""),
        false => app.gate(&format!("c{index}")),
    }));
    let broken = with(app.workload("1"), pod_template(json!({"spec": {"priorityClassName": "absent"}})));
    let mut phases = Vec::from_iter(configs[..900].chunks(30).map(Vec::from_iter));
    phases.push(configs[900..].iter().chain([&broken]).collect());
    app.apply(&app.deployment(&Vec::from_iter(phases.iter().map(Vec::as_slice)))).await;
    for milestone in configs.iter().step_by(150) {
        app.until(milestone, "its phase", |_| true).await;
    }
    app.until_reason(1, "ObjectsNotReady", "no PriorityClass").await;
    for columns in [60, 80, 200] {
        let (lines, _) = on_terminal(&app, columns, "status screen").await;
        assert!(
            lines.len() < ROWS.into() && lines[2].starts_with("Cause:       deployments/web"),
            "{lines:#?}"
        );
        assert_says(&lines.concat(), &["no PriorityClass with name absent", "900/1000 healthy", "30 phases"]);
    }
    app.uninstall().await;
}
