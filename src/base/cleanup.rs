//! Temporary folders and child processes that must not outlive trace-lens, even after Ctrl-C.

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A folder that another thread or process still writes into is removed this many times at most. A guess.
const MAX_REMOVALS: usize = 100;
/// The mode of a folder that only its owner can enter.
pub const OWNER_ONLY: u32 = 0o700;

struct Leftovers {
    folders: Vec<PathBuf>,
    /// The child processes, each of which leads a process group of its own.
    groups: Vec<Pid>,
}

impl Leftovers {
    fn remove(&self) {
        for group in &self.groups {
            _ = kill_process_group(*group, Signal::KILL);
            // The driver takes a moment to let a process go.
            _ = waitpid(Some(*group), WaitOptions::empty());
        }
        for folder in &self.folders {
            remove_folder(folder);
        }
    }
}

/// Removes a folder, and retries if that fails, as it does when a file is created in the middle of the removal.
fn remove_folder(folder: &Path) {
    for _ in 0..MAX_REMOVALS {
        if std::fs::remove_dir_all(folder).is_ok() || !folder.exists() {
            return;
        }
    }
}

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers { folders: Vec::new(), groups: Vec::new() });

fn leftovers() -> MutexGuard<'static, Leftovers> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills all child processes and removes all temporary folders, before exiting on a signal. The lock is never released,
/// so that no other thread creates more, or exits first because its files have gone.
pub fn remove_all_for_good() {
    let left = leftovers();
    left.remove();
    std::mem::forget(left);
}

/// Kills all child processes and removes all temporary folders, before exiting for lack of memory. Gives up after
/// waiting a second for the lock, which the calling thread may hold itself.
pub fn remove_all_now() {
    for _ in 0..100 {
        if let Ok(left) = LEFTOVERS.try_lock() {
            left.remove();
            // The lock is never released, so that no other thread creates more.
            return std::mem::forget(left);
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// Runs a short action that the clean-up after a signal must not cut in half. The action holds the clean-up's lock, so
/// it must not create or drop a `Scratch`.
pub fn uninterrupted<T>(action: impl FnOnce() -> T) -> T {
    let _held = leftovers();
    action()
}

/// Makes a folder that only its owner can enter, under a new name that begins with `prefix`.
pub fn new_private_folder(parent: &Path, prefix: &str) -> std::io::Result<PathBuf> {
    let owner_only = Permissions::from_mode(OWNER_ONLY);
    Ok(tempfile::Builder::new().prefix(prefix).permissions(owner_only).tempdir_in(parent)?.keep())
}

/// A temporary folder that only its owner can enter, since a raw trace holds secrets.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::inside(&std::env::temp_dir()).context("no temporary folder can be made; set TMPDIR to a writable one")
    }

    pub fn inside(parent: &Path) -> std::io::Result<Self> {
        let mut left = leftovers();
        let folder = new_private_folder(parent, ".trace-lens-")?;
        left.folders.push(folder.clone());
        Ok(Self(folder))
    }

    pub fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_folder(&self.0);
        leftovers().folders.retain(|folder| *folder != self.0);
    }
}

/// A child process that is killed, with its whole process group, when this value is dropped.
pub struct Background(Child);

impl Background {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let mut left = leftovers();
        let child = command.process_group(0).spawn()?;
        left.groups.push(Pid::from_child(&child));
        Ok(Self(child))
    }

    pub fn wait(&mut self) -> std::io::Result<ExitStatus> {
        self.0.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.0);
        _ = kill_process_group(group, Signal::KILL);
        _ = self.0.wait();
        leftovers().groups.retain(|other| *other != group);
    }
}
