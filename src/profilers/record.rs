//! Runs a program under a profiler, with tegrastats beside it.

use super::cleanup::{Scratch, in_foreground};
use super::locate::on_jetson;
use super::tegrastats::Tegrastats;
use super::{Profiler, export_command, failures, nsys, shown, tell};
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// How much of the profiler's last words is searched for a known complaint.
const KEPT_BYTES: usize = 1 << 16;

/// Profiles `program` and returns the files to analyze, which it leaves in `folder`.
pub fn record(profiler: &Profiler, program: &[OsString], folder: &Path) -> Result<Vec<PathBuf>> {
    let name = program.first().context("no command to record; give one after `--`")?;
    let path =
        which::which(name).map_err(|_| anyhow!("{}: no such program, or it is not executable", name.display()))?;
    let scratch = std::fs::create_dir_all(folder).and_then(|()| Scratch::inside(folder));
    let scratch =
        scratch.with_context(|| format!("cannot write to {}; choose another folder with --out", folder.display()))?;
    let mut command = profile_command(profiler, is_python(&path), &scratch);
    command.args(program).stdout(std::io::stderr()).stderr(Stdio::piped());

    let board_log = scratch.file("tegrastats.log");
    let board = Tegrastats::start(&board_log);
    tell(&format!("Running {}", shown(&command)));
    let (sender, heard) = mpsc::channel();
    let status = in_foreground(&mut command, |child| relay_errors(child, sender));
    let status = status.with_context(|| format!("cannot run {}", shown(&command)))?;
    drop(board);
    // A daemon that the program left may hold the pipe open for ever.
    let said = heard.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
    let advice = failures::explain(&said);
    if !status.success() {
        tell(&format!("The profiled command ended with {status}."));
    }

    let mut files = match profiler {
        Profiler::Nsys(nsys) => finish_report(nsys, &scratch, folder),
        Profiler::Nvprof(_) => Ok(nvprof_databases(&scratch)),
    }
    .map_err(|error| anyhow!("{error:#}. {}", advice.unwrap_or_default()))?;
    if files.is_empty() {
        bail!("the profiler wrote no trace. {}", advice.unwrap_or("Its own words above may say why."));
    }
    if let Some(advice) = advice {
        tell(advice);
    }
    if board_log.metadata().is_ok_and(|log| log.len() > 0) {
        files.push(board_log);
    }
    files.iter().map(|file| keep(file, folder)).collect()
}

fn keep(file: &Path, folder: &Path) -> Result<PathBuf> {
    let kept = folder.join(file.file_name().unwrap_or_default());
    std::fs::rename(file, &kept).with_context(|| format!("cannot write {}", kept.display()))?;
    Ok(kept)
}

fn profile_command(profiler: &Profiler, python: bool, scratch: &Scratch) -> Command {
    let (Profiler::Nsys(path) | Profiler::Nvprof(path)) = profiler;
    let mut command = Command::new(path);
    // Both profilers read % in an output name as a pattern.
    let output = |name: &str| scratch.file("").to_string_lossy().replace('%', "%%") + name;
    if let Profiler::Nsys(_) = profiler {
        let help =
            Command::new(path).args(["profile", "--help"]).output().map(|help| [help.stdout, help.stderr].concat());
        let flags = nsys::profile_flags(&String::from_utf8_lossy(&help.unwrap_or_default()), python, on_jetson());
        command.arg("profile").args(flags).arg("--output").arg(output("run"));
    } else {
        command.args(["--profile-child-processes", "--export-profile"]).arg(output("run-%p.nvvp"));
    }
    command
}

/// The interpreter itself, or a script that names it on its first line.
fn is_python(program: &Path) -> bool {
    let mut head = Vec::new();
    _ = File::open(program).and_then(|file| file.take(200).read_to_end(&mut head));
    let head = String::from_utf8_lossy(&head);
    let first_line = head.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
    first_line.contains("python")
        || program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
}

/// Passes the child's standard error on, and sends its end when it closes.
fn relay_errors(child: &mut Child, sender: mpsc::Sender<String>) {
    let Some(mut errors) = child.stderr.take() else { return };
    std::thread::spawn(move || {
        let (mut said, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = errors.read(&mut buffer) {
            _ = std::io::stderr().write_all(&buffer[..length]);
            said.extend(&buffer[..length]);
            said.drain(..said.len().saturating_sub(KEPT_BYTES));
        }
        _ = sender.send(String::from_utf8_lossy(&said).into_owned());
    });
}

/// Turns whatever nsys left into `run.sqlite`. What cannot be converted here is kept for another machine.
fn finish_report(nsys: &Path, scratch: &Scratch, folder: &Path) -> Result<Vec<PathBuf>> {
    let left = |name: &str| Some(scratch.file(name)).filter(|file| file.exists());
    let report = match (left("run.nsys-rep").or_else(|| left("run.qdrep")), left("run.qdstrm")) {
        (Some(report), _) => report,
        (None, Some(capture)) => nsys::import(nsys, &capture, scratch).or_else(|error| {
            bail!("nsys left only the raw capture {}: {error:#}", keep(&capture, folder)?.display())
        })?,
        (None, None) => return Ok(Vec::new()),
    };
    let report = keep(&report, folder)?;
    tell(&format!("Running {}", export_command(&report)));
    let database = nsys::export_with(nsys, &report, scratch).with_context(|| {
        format!("the recording is in {}, but this nsys cannot export it; analyze it where one can", report.display())
    })?;
    std::fs::rename(database, scratch.file("run.sqlite"))?;
    Ok(vec![scratch.file("run.sqlite")])
}

fn nvprof_databases(scratch: &Scratch) -> Vec<PathBuf> {
    let files = scratch.file("").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut databases: Vec<PathBuf> = files.filter(|file| file.extension().is_some_and(|end| end == "nvvp")).collect();
    databases.sort();
    databases
}
