//! `objectset-apiserver dev`, run as a user runs it.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, sync::LazyLock};

use objectset_sandbox::{Port, Program};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Command, Running, Scratch, eventually, options, project_path};

const USERS_KUBECONFIG: &str = "not: [a kubeconfig";
const BANNER_END: &str = "Press Ctrl-C to stop";

/// `dev` with a home of its own, and its state in `sandbox` there.
fn dev(home: &Scratch, flags: &[&str]) -> Command {
    let dir = home.join("sandbox");
    let command = Command::new(options().binary, &[&["dev", "--dir", dir.to_str().unwrap()], flags].concat());
    let kubeconfig = home.write(".kube/config", USERS_KUBECONFIG);
    command.env("HOME", &**home).env("XDG_CACHE_HOME", home.join("cache")).env("KUBECONFIG", kubeconfig)
}

fn start(home: &Scratch, flags: &[&str]) -> Running {
    let programs = [Program::Etcd, Program::KubeApiserver, Program::KubeControllerManager, Program::Kubectl];
    let folders = programs.map(|program| program.locate().unwrap().parent().unwrap().to_owned());
    static DEAD_PROXY: LazyLock<Port> = LazyLock::new(|| Port::reserve().unwrap());
    dev(home, flags)
        .env("HTTPS_PROXY", DEAD_PROXY.url("http"))
        .env("KUBEBUILDER_ASSETS", env::join_paths(folders).unwrap())
        .spawn()
}

/// kubectl as it is after the banner's exports.
fn kubectl(dir: &Path, args: &[&str]) -> Command {
    Command::new(dir.join("bin/kubectl"), args)
        .kubeconfig(&dir.join("kubeconfig"))
        .env("PATH", dir.join("bin"))
}

/// How many running programs have the folder among their arguments.
fn programs_in(dir: &Path) -> usize {
    let commands =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|each| fs::read(each.path().join("cmdline")));
    commands.filter(|command| String::from_utf8_lossy(command).contains(dir.to_str().unwrap())).count()
}

async fn end(mut running: Running, signal: Signal, dir: &Path) -> Option<i32> {
    kill_process(Pid::from_raw(running.child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
    eventually("every program to end", async || programs_in(dir) == 0).await;
    running.child.wait().await.unwrap().code()
}

#[tokio::test]
async fn dev_rolls_out_the_example_keeps_its_state_and_leaves_no_program_behind() {
    let home = Scratch::default();
    let (dir, example) = (home.join("sandbox"), project_path("examples/hello.yaml"));
    let kubeconfig = dir.join("kubeconfig");
    let mut first = start(&home, &["-f", &example]);
    let printed = first.read_until(BANNER_END).await;
    for line in ["hello is Ready at revision 1", "no container runs", "export KUBECONFIG=", "export PATH="] {
        assert!(printed.contains(line), "{line:?} is not in:\n{printed}");
    }
    assert_eq!(fs::metadata(&kubeconfig).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(dir.join("logs/kube-apiserver.log").is_file());
    assert!(kubectl(&dir, &["cod", "status", "hello"]).ok().await.contains("State:       Ready"));
    let uids =
        ["get", "cod/hello", "cos/hello-1", "namespace/hello", "--output=jsonpath={.items[*].metadata.uid}"];
    let before = kubectl(&dir, &uids).ok().await;
    assert_eq!((before.split(' ').count(), programs_in(&dir)), (3, 6));
    assert_eq!(end(first, Signal::INT, &dir).await, Some(0));
    assert!(!kubeconfig.exists());

    let mut second = start(&home, &["--no-controller"]);
    second.read_until(BANNER_END).await;
    assert_eq!(kubectl(&dir, &uids).ok().await, before);
    assert_eq!(end(second, Signal::KILL, &dir).await, None);

    let third = start(&home, &[]);
    eventually("the dead sandbox's kubeconfig to go", async || !kubeconfig.exists()).await;
    eventually("etcd to start", async || programs_in(&dir) > 1).await;
    assert_eq!(end(third, Signal::TERM, &dir).await, Some(0));
    assert_eq!(fs::read_to_string(home.join(".kube/config")).unwrap(), USERS_KUBECONFIG);
    assert_eq!(fs::read_dir(home.join(".kube")).unwrap().count(), 1);
}

#[tokio::test]
async fn dev_says_what_is_missing_before_it_starts_anything() {
    let home = Scratch::default();
    let bare =
        |flags| dev(&home, flags).env("PATH", "/nowhere").env("KUBEBUILDER_ASSETS", "/nowhere").fails();
    assert!(
        bare(&[])
            .await
            .contains("etcd is not in KUBEBUILDER_ASSETS or PATH. Put it there, or install micromamba")
    );
    assert!(bare(&["-f", "missing.yaml"]).await.contains("cannot read missing.yaml"));
    assert!(!home.join("sandbox").exists());
}
