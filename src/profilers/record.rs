//! Runs a program under a profiler or none, with tegrastats and Python's sampler beside it.

use super::cleanup::{Scratch, in_foreground};
use super::locate::on_jetson;
use super::sampler::{Sampler, Seen};
use super::tegrastats::Tegrastats;
use super::{Profiler, failures, nsys, quoted, shown, tell};
use crate::trace::printable;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// How much of the profiler's last words is searched for a known complaint.
const KEPT_BYTES: usize = 1 << 16;

pub struct Recording {
    /// To analyze.
    pub files: Vec<PathBuf>,
    /// One of them is a profiler's.
    pub is_profiled: bool,
    /// A forked worker started CUDA.
    pub has_forked_cuda: bool,
}

/// Runs `program`, under a profiler if there is one, and leaves what was recorded in `folder`.
pub fn record(profiler: Option<&Profiler>, program: &[OsString], folder: &Path) -> Result<Recording> {
    let is_python = may_run_python(program)?;
    let scratch = std::fs::create_dir_all(folder).and_then(|()| Scratch::inside(folder));
    let scratch =
        scratch.with_context(|| format!("cannot write to {}; choose another folder with --out", folder.display()))?;
    let mut command = match profiler {
        Some(profiler) => profile_command(profiler, is_python, &scratch),
        None => Command::new(&program[0]),
    };
    command.args(&program[usize::from(profiler.is_none())..]).stdout(std::io::stderr());

    let (board_log, samples) = (scratch.file("tegrastats.log"), scratch.file("run.samples"));
    let board = Tegrastats::start(&board_log);
    let sampler = Sampler::start(&samples, profiler.is_none() && board.is_none())?;
    let said = run(&mut command, profiler.is_some())?;
    let seen = sampler.finish().unwrap_or_else(|error| Seen { failure: Some(format!("{error:#}")), ..Seen::default() });
    drop(board);
    if let Some(failure) = &seen.failure {
        tell(&format!("Python could not be sampled, so there are no source lines: {}", printable(failure)));
    }

    let mut files = match profiler.map(|profiler| traces(profiler, &scratch, folder, &said)) {
        Some(Ok(traces)) => traces,
        Some(Err(error)) if !seen.has_data => return Err(error),
        Some(Err(error)) => {
            tell(&format!("trace-lens: {}\nPython's samples are analyzed alone.", printable(&format!("{error:#}"))));
            Vec::new()
        }
        None => Vec::new(),
    };
    let is_profiled = !files.is_empty();
    if seen.has_data {
        files.push(samples);
    }
    if board_log.metadata().is_ok_and(|log| log.len() > 0) {
        files.push(board_log);
    }
    ensure!(
        !files.is_empty(),
        "nothing was recorded: the program ran no Python for long enough to sample, and this machine has neither \
         tegrastats nor NVML to give the GPU's load"
    );
    let files = files.iter().map(|file| keep(file, folder)).collect::<Result<_>>()?;
    Ok(Recording { files, is_profiled, has_forked_cuda: seen.has_forked_cuda })
}

/// Returns the end of its standard error, if that is `wanted`.
fn run(command: &mut Command, wanted: bool) -> Result<String> {
    if wanted {
        command.stderr(Stdio::piped());
    }
    tell(&format!("Running {}", shown(command)));
    let (sender, heard) = mpsc::channel();
    let status = in_foreground(command, |child| relay_errors(child, sender));
    let status = status.with_context(|| format!("cannot run {}", shown(command)))?;
    // A daemon that the program left may hold the pipe open for ever.
    let said = heard.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
    if !status.success() {
        tell(&format!("The recorded command ended with {status}."));
    }
    Ok(said)
}

/// The databases that a profiler left. `said` is what it printed.
fn traces(profiler: &Profiler, scratch: &Scratch, folder: &Path, said: &str) -> Result<Vec<PathBuf>> {
    let advice = failures::explain(said);
    let files = match profiler {
        Profiler::Nsys(nsys) => finish_report(nsys, scratch, folder),
        Profiler::Nvprof(_) => Ok(nvprof_databases(scratch)),
    };
    let files = files.map_err(|error| anyhow!("{error:#}. {}", advice.unwrap_or_default()))?;
    ensure!(!files.is_empty(), "the profiler wrote no trace. {}", advice.unwrap_or("Its own words above may say why."));
    if let Some(advice) = advice {
        tell(advice);
    }
    Ok(files)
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
        let flags = nsys::profile_flags(&nsys::help(path, "profile"), python, on_jetson());
        command.arg("profile").args(flags).arg("--output").arg(output("run"));
    } else {
        command.args(["--profile-child-processes", "--export-profile"]).arg(output("run-%p.nvvp"));
    }
    command
}

/// The command names Python, or is a script, which may start it.
pub fn may_run_python(program: &[OsString]) -> Result<bool> {
    let name = program.first().context("no command to record; give one after `--`")?;
    let path =
        which::which(name).map_err(|_| anyhow!("{}: no such program, or it is not executable", name.display()))?;
    let mut head = [0; 2];
    let is_script = File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == *b"#!";
    let names_python = |word: &OsString| {
        let file = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
        file.starts_with("python") || file.ends_with(".py") || file.ends_with(".sh")
    };
    Ok(is_script || program.iter().any(names_python))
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
    tell(&format!("Exporting {}", quoted(&report.to_string_lossy())));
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
