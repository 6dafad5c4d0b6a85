//! Starts the user's program under nsys with its own standard output and `TMPDIR`, and stops that recording.
//!
//! nsys mixes its progress into the program's output, and leaves its raw capture in `TMPDIR`. So nsys gets other
//! ones, and runs `trace-lens launch`, which puts the user's back and then becomes the program.

use crate::base::cleanup::Background;
use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::Pid;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The lowest descriptor that may carry the user's standard output through nsys. The toolkit's `nsys` is a shell
/// script, and a shell may use the low descriptors for itself.
const FIRST_SPARE_DESCRIPTOR: RawFd = 100;
/// The file that holds the program's process id, in the private folder that nsys has for its `TMPDIR`.
const PID_FILE: &str = "program.pid";

/// A running `nsys profile` that has a name, by which another nsys can stop it.
#[derive(Clone)]
pub struct Session {
    nsys: PathBuf,
    private_folder: PathBuf,
    name: String,
}

impl Session {
    /// Names the session that `command` will start.
    pub fn add_to(command: &mut Command, private_folder: &Path) -> Self {
        // Containers share process ids, and may share nsys's list of sessions.
        let name = format!("trace-lens-{}-{}", std::process::id(), chrono::Utc::now().timestamp_subsec_micros());
        command.arg(format!("--session-new={name}"));
        Self { nsys: command.get_program().into(), private_folder: private_folder.to_owned(), name }
    }

    /// Has nsys save its trace and leave the program running. Says whether that worked.
    pub fn stop(&self) -> bool {
        let mut command = Command::new(&self.nsys);
        command.arg("stop").arg(format!("--session={}", self.name)).env("TMPDIR", &self.private_folder);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Background::spawn(&mut command).and_then(|mut child| child.wait()).is_ok_and(|status| status.success())
    }

    /// The recorded program's process id. `None` until it has started.
    pub fn program(&self) -> Option<Pid> {
        Pid::from_raw(std::fs::read_to_string(self.private_folder.join(PID_FILE)).ok()?.parse().ok()?)
    }
}

#[derive(clap::Args)]
pub struct Launch {
    /// The inherited descriptor that is the user's standard output.
    #[arg(long)]
    stdout: RawFd,
    /// The user's `TMPDIR`, if it was set.
    #[arg(long)]
    tmpdir: Option<OsString>,
    /// Where to write the program's process id.
    #[arg(long)]
    pid_file: PathBuf,
    #[arg(required = true, last = true)]
    program: Vec<OsString>,
}

/// Adds the launcher to the command line of `nsys`; the program comes next. The caller must keep the returned
/// descriptor open until nsys has started.
pub fn add_to(nsys: &mut Command, private_folder: &Path) -> Result<OwnedFd> {
    let stdout = fcntl_dupfd_cloexec(std::io::stdout(), FIRST_SPARE_DESCRIPTOR)?;
    // Without the close-on-exec flag, nsys and the launcher inherit the descriptor.
    fcntl_setfd(&stdout, FdFlags::empty())?;
    nsys.arg(std::env::current_exe()?).arg("launch").arg(format!("--stdout={}", stdout.as_raw_fd()));
    if let Some(tmpdir) = std::env::var_os("TMPDIR") {
        let mut flag = OsString::from("--tmpdir=");
        flag.push(tmpdir);
        nsys.arg(flag);
    }
    nsys.arg("--pid-file").arg(private_folder.join(PID_FILE));
    nsys.arg("--").env("TMPDIR", private_folder).stdout(std::io::stderr());
    Ok(stdout)
}

impl Launch {
    /// Replaces this process with the user's program. Returns only if that cannot be started.
    pub fn become_the_program(&self) -> Result<Infallible> {
        std::fs::write(&self.pid_file, std::process::id().to_string())?;
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        match &self.tmpdir {
            Some(tmpdir) => command.env("TMPDIR", tmpdir),
            None => command.env_remove("TMPDIR"),
        };
        // A profiler that closes descriptors relays the output itself.
        if Path::new(&format!("/proc/self/fd/{}", self.stdout)).is_symlink() {
            // SAFETY: the descriptor is open, and `add_to` made it for this process alone.
            let inherited = unsafe { File::from_raw_fd(self.stdout) };
            command.stdout(inherited.try_clone()?);
        }
        Err(command.exec()).with_context(|| format!("cannot run {}", self.program[0].display()))
    }
}
