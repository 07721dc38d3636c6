//! Child processes that never outlive this one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::{PATIENCE, Port, eventually};

/// A running program, killed on drop.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    port: Option<Port>,
}

impl Process {
    /// Starts `command`, with both of its outputs appended to `log`.
    pub fn spawn(command: Command, log: &Path) -> Self {
        Self::spawn_split(command, log, log)
    }

    fn spawn_split(mut command: Command, stdout: &Path, stderr: &Path) -> Self {
        let append = |path| File::options().create(true).append(true).open(path).unwrap();
        command.stdin(Stdio::null()).stdout(append(stdout)).stderr(append(stderr));
        Self { child: Mutex::new(spawn_tied(command)), log: stderr.into(), port: None }
    }

    /// Keeps the port that it listens on reserved for as long as it runs.
    pub fn holding(mut self, port: Port) -> Self {
        self.port = Some(port);
        self
    }

    /// The port given to `holding`.
    pub fn held_port(&self) -> u16 {
        self.port.as_ref().expect("it holds no port").number
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> String {
        read_lossy(&self.log)
    }

    /// The end of the log, for failure messages.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    /// The exit status, once it has ended.
    pub fn exited(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.exited() {
            panic!("ended with {status}; {}:\n{}", self.log.display(), self.log_tail());
        }
    }

    pub fn signal(&self, signal: Signal) {
        // Once reaped, its id may belong to another process.
        let mut child = self.child.lock();
        if child.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        }
    }

    pub async fn wait(&self) -> ExitStatus {
        eventually(PATIENCE, "a process to end", async || {
            self.exited().ok_or_else(|| self.log_tail())
        })
        .await
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Resident memory in bytes. Linux only, like the next two.
    pub fn rss(&self) -> u64 {
        self.memory("VmRSS:").expect("it has ended")
    }

    pub fn peak_rss(&self) -> u64 {
        self.memory("VmHWM:").expect("it has ended")
    }

    /// A field of its status in bytes, while it runs.
    pub fn memory(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished program left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its stdout; panics if it failed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Its stderr; panics if it succeeded.
    #[track_caller]
    pub fn err(self) -> String {
        assert!(!self.status.success(), "succeeded with:\n{}", self.stdout);
        self.stderr
    }
}

/// Runs `command` to its end.
pub async fn run(command: Command) -> Output {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let status = Process::spawn_split(command, stdout.path(), stderr.path()).wait().await;
    Output { status, stdout: read_lossy(stdout.path()), stderr: read_lossy(stderr.path()) }
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Starts a child that Linux kills when this process ends, however it ends.
pub(super) fn spawn_tied(mut command: Command) -> Child {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    // The kernel sends that signal when the spawning *thread* ends, so use one that never does.
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    #[cfg(target_os = "linux")]
    {
        use std::os::unix::process::CommandExt;
        let parent = Pid::this();
        let tie = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the line above.
            if Pid::parent() == parent { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        };
        // SAFETY: `tie` makes two async-signal-safe system calls, and doesn't allocate.
        unsafe { command.pre_exec(tie) };
    }

    let program = command.get_program().to_owned();
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).unwrap();
    child.recv().unwrap().unwrap_or_else(|error| panic!("can't run {}: {error}", program.display()))
}
