//! The docs, held against the programs and against each other.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use crate::harness::{Cluster, Command, Scratch, options, project_path, shared};

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(&project_path("")).join(page)).unwrap()
}

/// The contents of a page's code blocks in one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Saves a page's first YAML as `file`, and runs its console sessions. Returns how many commands they had.
async fn follow(cluster: &Cluster, page: &str, file: &str) -> usize {
    let (page, dir) = (read(page), Scratch::default());
    dir.write(file, blocks(&page, "yaml")[0]);
    let sessions = format!("\n{}", blocks(&page, "console").concat());
    let commands = Vec::from_iter(sessions.split("\n$ ").skip(1));
    for command in &commands {
        let (command, shown) = command.split_once('\n').unwrap_or((command, ""));
        let run = Command::shell(&cluster.kubeconfig, &format!("cd \"$FOLDER\"; {command} 2>&1"))
            .env("FOLDER", &*dir);
        let output = run.run().await;
        let pattern = regex::escape(shown.trim_end()).replace("…\n", "(?s:.*)").replace('…', ".*");
        let is_as_shown = Regex::new(&format!("^{pattern}$")).unwrap().is_match(output.stdout.trim_end());
        // A plan exits 1 if it has changes.
        let fails = shown.contains("error: ") || command.starts_with("kubectl cod plan");
        assert!(
            is_as_shown && output.code == Some(fails.into()),
            "{command} gives {:?}:\n{}",
            output.code,
            output.stdout
        );
    }
    commands.len()
}

#[tokio::test]
async fn the_tutorial_runs_as_it_is_written() {
    assert!(follow(&Cluster::start(options()).await, "docs/tutorial.md", "shop.yaml").await > 10);
}

#[tokio::test]
async fn the_deployment_of_the_api_reference_rolls_out() {
    assert_eq!(follow(shared().await, "docs/api.md", "greeter.yaml").await, 3);
}

#[test]
fn the_architecture_page_quotes_the_executor_as_it_is() {
    let words = |text: &str| String::from_iter(text.split_whitespace());
    let quoted = words(blocks(&read("docs/architecture.md"), "rust")[0]);
    assert!(words(&read("src/controller/executor.rs")).contains(&quoted));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let folders = ["", "docs", "docs/contributing"].map(|folder| fs::read_dir(project_path(folder)).unwrap());
    let files = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = files.filter(|file| file.extension().is_some_and(|it| it == "md")).collect();
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|it| it.is_alphanumeric() || " -".contains(*it));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    let (links, mut broken) = (Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap(), Vec::new());
    for page in &pages {
        for (link, [file, wanted]) in links.captures_iter(&read(page)).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading =
                || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || !(wanted.is_empty() || has_heading()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(pages.len() > 20 && broken.is_empty(), "{broken:#?}");
}
