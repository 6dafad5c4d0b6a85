//! Keeps tegrastats running beside a recording.

use super::locate::find_tegrastats;
use super::{shown, tell};
use crate::base::cleanup::Background;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// The format of the local time with which newer releases of tegrastats begin each line.
pub const STAMP: &str = "%m-%d-%Y %H:%M:%S";

/// A running tegrastats, whose lines are copied to a log until this value is dropped.
pub struct Tegrastats {
    child: Option<Background>,
    /// A channel that closes when the last line is in the log.
    copying: mpsc::Receiver<()>,
}

impl Tegrastats {
    /// `None` on a machine that has no tegrastats.
    pub fn start(log: &Path) -> Option<Self> {
        let mut command = Command::new(find_tegrastats()?);
        let mut log = File::create(log).ok()?;
        let (reader, writer) = std::io::pipe().ok()?;
        command.args(["--interval", "100"]).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
        tell(&format!("Running {}", shown(&command)));
        let child = Background::spawn(&mut command).ok()?;
        let (copier, copying) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                // Older releases write no time, without which the log could not be tied to the trace.
                let stamp = line.starts_with("RAM").then(|| format!("{} ", chrono::Local::now().format(STAMP)));
                _ = writeln!(log, "{}{line}", stamp.unwrap_or_default());
            }
            drop(copier);
        });
        Some(Self { child: Some(child), copying })
    }
}

impl Drop for Tegrastats {
    fn drop(&mut self) {
        drop(self.child.take());
        _ = self.copying.recv_timeout(Duration::from_secs(1));
    }
}
