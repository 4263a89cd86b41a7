//! A child program that can be stopped, paused and restarted, and never outlives us.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid},
};
use tokio::time::{Instant, sleep, timeout};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
const LOG_LINES: usize = 15;

/// A child program with its arguments and its log file. Dropping it kills the program.
pub struct Process {
    name: String,
    program: PathBuf,
    args: Mutex<Vec<String>>,
    log: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Process {
    /// Describes a program without starting it. It will log to `<dir>/logs/<name>.log`.
    pub fn new(dir: &Path, name: &str, program: impl Into<PathBuf>, args: Vec<String>) -> Self {
        Self {
            name: name.into(),
            program: program.into(),
            args: Mutex::new(args),
            log: dir.join("logs").join(format!("{name}.log")),
            child: Mutex::new(None),
        }
    }

    /// Starts the program, or starts it again, without waiting for it to serve.
    pub fn start(&self) -> Result<()> {
        ensure!(!self.is_running(), "{} is already running", self.name);
        let log = self.open_log().with_context(|| format!("cannot write {}", self.log.display()))?;
        let mut command = Command::new(&self.program);
        command.args(&*self.args.lock()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // The user's proxies and etcd settings must not reach into the sandbox.
        let inherited = ["PATH", "TMPDIR", "RUST_LOG", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"];
        command.env_clear().envs(inherited.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        // Tests run several control planes at once, and these collect less garbage if they may use more memory.
        command.envs(cfg!(debug_assertions).then_some(("GOGC", "400")));
        // Ctrl-C reaches us alone, so that we can stop the programs in order.
        command.process_group(0);
        let child = spawn(command).with_context(|| format!("cannot run {}", self.program.display()))?;
        *self.child.lock() = Some(child);
        Ok(())
    }

    fn open_log(&self) -> io::Result<File> {
        self.log.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::options().create(true).append(true).open(&self.log)
    }

    /// Changes the arguments of the next start.
    pub fn edit_args(&self, edit: impl FnOnce(&mut Vec<String>)) {
        edit(&mut self.args.lock());
    }

    /// Sends SIGTERM and waits for the end. A program that takes too long is killed.
    pub async fn stop(&self) -> Option<ExitStatus> {
        self.signal(Signal::TERM);
        self.resume();
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.is_running() && Instant::now() < deadline {
            sleep(POLL / 10).await;
        }
        self.kill();
        self.exit_status()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        if let Some(child) = &mut *self.child.lock() {
            // It fails only for a program that has ended already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    /// Freezes the program with SIGSTOP, and waits until its last thread has stopped.
    pub fn pause(&self) {
        self.while_running(|pid| {
            // `NOWAIT` leaves a program that has ended to be reaped as usual.
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            kill_process(pid, Signal::STOP)?;
            retry_on_intr(|| waitid(WaitId::Pid(pid), stopped)).map(drop)
        });
    }

    /// Lets a paused program go on, with SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        self.while_running(|pid| kill_process(pid, signal));
    }

    fn while_running(&self, call: impl FnOnce(Pid) -> rustix::io::Result<()>) {
        // The id stays the child's until we reap it, which takes this lock.
        if let Some(child) = &mut *self.child.lock()
            && matches!(child.try_wait(), Ok(None))
        {
            let _ = call(Pid::from_child(child));
        }
    }

    /// Whether the program has started and not ended. A paused one counts as running.
    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// The process id, while the program runs.
    pub fn pid(&self) -> Option<u32> {
        self.child.lock().as_mut().and_then(|child| matches!(child.try_wait(), Ok(None)).then(|| child.id()))
    }

    /// How the last run ended. `None` before the first start and while the program runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().as_mut()?.try_wait().ok()?
    }

    /// All that the program has logged, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Fails, with the end of the log, if the program has ended.
    pub fn check_alive(&self) -> Result<()> {
        match self.exit_status() {
            Some(status) => bail!("{} ended ({status})\n{}", self.name, self.log_tail()),
            None => Ok(()),
        }
    }

    /// Repeats `attempt` until it succeeds, for as long as the program runs.
    pub async fn wait_until<T, F>(&self, goal: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            self.check_alive()?;
            match timeout(ATTEMPT_TIMEOUT, attempt()).await.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
                Ok(value) => return Ok(value),
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                Err(error) => bail!("{} did not {goal}: {error:#}\n{}", self.name, self.log_tail()),
            }
        }
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        format!("The end of {}:\n{tail}", self.log.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Linux signals a child when the *thread* that spawned it ends, so one lasting thread spawns them all.
fn spawn(mut command: Command) -> Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    die_with_parent(&mut command);
    let (reply, spawned) = mpsc::channel();
    JOBS.send((command, reply))?;
    Ok(spawned.recv()??)
}

/// Makes Linux kill the child when the thread that spawns it ends.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the child can ask for a parent-death signal")]
pub(super) fn die_with_parent(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};
    let parent = getpid();
    let ask = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

/// Does nothing: only Linux has a parent-death signal.
#[cfg(not(target_os = "linux"))]
pub(super) fn die_with_parent(_: &mut Command) {}
