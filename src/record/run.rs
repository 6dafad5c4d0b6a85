//! Runs a program under a profiler or none, with tegrastats and Python's sampler beside it.

use super::launcher::{self, Session};
use super::locate::on_jetson;
use super::sampler::{Sampler, SamplerOutcome};
use super::signals::{RecordedProcess, Shield};
use super::tegrastats::Tegrastats;
use super::{Profiler, failures, nsys, shown, tell};
use crate::base::cleanup::Scratch;
use crate::base::words::printable;
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// How much of the end of the profiler's standard error is searched for a known complaint.
const KEPT_STDERR_BYTES: usize = 1 << 16;
/// What nsys may leave: a report, or the raw capture if its importer did not run.
pub const CAPTURES: [&str; 3] = ["run.nsys-rep", "run.qdrep", "run.qdstrm"];
/// A shell reports a program that a signal ended with this exit status plus the signal's number.
const SIGNAL_STATUS_BASE: i32 = 128;
const NOTHING_RECORDED: &str = "nothing was recorded: the program ran no Python for long enough to sample, and this \
                                machine has neither tegrastats nor NVML to give the GPU's load";

/// The files that a run left, in a temporary folder that is removed when this value is dropped.
pub struct Recording {
    /// The profiler's traces, which hold the host's name and the environment.
    pub databases: Vec<PathBuf>,
    /// The report or raw capture that nsys itself wrote, which also holds the host's name and the environment.
    capture: Option<PathBuf>,
    /// The samples and the board's log, which hold nothing private.
    pub safe_files: Vec<PathBuf>,
    /// Why there is no database or, with no profiler, nothing at all.
    pub problem: Option<String>,
    /// A forked worker started CUDA.
    pub has_forked_cuda: bool,
    ending: Ending,
    _scratch: Scratch,
    _shield: Shield,
}

/// How the recorded command ended.
#[derive(Clone, Copy)]
enum Ending {
    /// The command ended unasked, with this exit status as a shell gives it.
    ByItself(u8),
    /// The command ended with this exit status after a signal to trace-lens.
    Stopped(u8),
    /// The profiler failed, so the exit status says nothing of the program.
    ProfilerFailed,
}

impl Ending {
    fn failure(self) -> Option<u8> {
        match self {
            Self::ByItself(status @ 1..) => Some(status),
            _ => None,
        }
    }
}

impl Recording {
    /// The program's own exit status, or 0 if that is not known.
    pub fn exit_status(&self) -> u8 {
        match self.ending {
            Ending::ByItself(status) | Ending::Stopped(status) => status,
            Ending::ProfilerFailed => 0,
        }
    }

    /// The exit status of a program that failed, and that nobody had asked to stop.
    pub fn failure(&self) -> Option<u8> {
        self.ending.failure()
    }

    pub fn raw_files(&self) -> Vec<&PathBuf> {
        self.capture.iter().chain(&self.databases).collect()
    }
}

/// Runs `program`, under a profiler if there is one. The program keeps its own input and output.
pub fn record_program(profiler: Option<&Profiler>, program: &[OsString]) -> Result<Recording> {
    let is_python = may_run_python(program)?;
    let scratch = Scratch::new()?;
    let board_log = scratch.file("tegrastats.log");
    let samples = scratch.file("run.samples");
    let board = Tegrastats::start(&board_log);
    // A Thor's tegrastats logs no GPU load, so NVML is read beside every board's.
    let sampler = Sampler::start(&samples, profiler.is_none() || board.is_some())?;
    let (shield, mut ending, stderr_tail) = run(profiler, program, is_python, &scratch)?;

    let advice = failures::explain(&stderr_tail);
    let capture = CAPTURES.iter().map(|name| scratch.file(name)).find(|file| file.exists());
    let nvprof_databases = nvprof_databases(&scratch);
    if advice.is_some() && capture.is_none() && nvprof_databases.is_empty() {
        ending = Ending::ProfilerFailed;
    }
    let sampled = sampler.finish(ending.failure());
    let sampled = sampled
        .unwrap_or_else(|error| SamplerOutcome { failure: Some(format!("{error:#}")), ..SamplerOutcome::default() });
    drop(board);
    if let Some(status) = ending.failure() {
        tell(&format!("The recorded command ended with exit status {status}."));
    }
    if let Some(failure) = &sampled.failure {
        tell(&format!("Python could not be sampled, so there are no source lines: {}", printable(failure)));
    }

    let mut safe_files = Vec::new();
    if sampled.has_data {
        safe_files.push(samples);
    }
    let databases = match (profiler, &capture) {
        (Some(Profiler::Nsys(nsys)), Some(capture)) => export(nsys, capture, &scratch).map(|database| vec![database]),
        _ => Ok(nvprof_databases),
    };
    let (databases, problem) = match check(databases, profiler.is_some(), advice) {
        Ok(databases) => (databases, None),
        Err(error) => (Vec::new(), Some(printable(&format!("{error:#}")))),
    };
    // A board's log alone is no recording of a program whose profiler failed.
    if board_log.metadata().is_ok_and(|log| log.len() > 0) && (problem.is_none() || sampled.has_data) {
        safe_files.push(board_log);
    }
    let is_empty = databases.is_empty() && safe_files.is_empty();
    Ok(Recording {
        problem: problem.or(is_empty.then(|| NOTHING_RECORDED.to_owned())),
        has_forked_cuda: sampled.has_forked_cuda,
        databases,
        capture,
        safe_files,
        ending,
        _scratch: scratch,
        _shield: shield,
    })
}

/// Runs the command to its end. Returns the guard against signals, how the command ended, and the end of a profiler's
/// standard error.
fn run(
    profiler: Option<&Profiler>,
    program: &[OsString],
    is_python: bool,
    scratch: &Scratch,
) -> Result<(Shield, Ending, String)> {
    let (mut command, recorder, arguments) = match profiler {
        Some(Profiler::Nsys(nsys)) => {
            let (command, session) = nsys_command(nsys, is_python, scratch);
            (command, RecordedProcess::Nsys(session), program)
        }
        Some(Profiler::Nvprof(nvprof)) => (nvprof_command(nvprof, scratch), RecordedProcess::Nvprof, program),
        None => (Command::new(&program[0]), RecordedProcess::Program, &program[1..]),
    };
    let described = shown(Command::new(command.get_program()).args(command.get_args()).args(arguments));
    let mut users_stdout = None;
    if let RecordedProcess::Nsys(_) = recorder {
        users_stdout = Some(launcher::add_to(&mut command, &scratch.file(""))?);
    }
    if profiler.is_some() {
        command.stderr(Stdio::piped());
    }
    tell(&format!("Running {described}"));
    let (shield, mut child) =
        Shield::spawn(command.args(arguments), recorder).with_context(|| format!("cannot run {described}"))?;
    drop(users_stdout);
    let (sender, heard) = mpsc::channel();
    relay_errors(&mut child, sender);
    let status = child.wait()?;
    let status = status.code().or(status.signal().map(|signal| SIGNAL_STATUS_BASE + signal)).unwrap_or_default() as u8;
    let ending = if shield.child_has_ended() { Ending::Stopped(status) } else { Ending::ByItself(status) };
    // A daemon that the program left may hold the pipe open for ever.
    Ok((shield, ending, heard.recv_timeout(Duration::from_secs(1)).unwrap_or_default()))
}

/// Fails if a profiler ran and left no database. `advice` is for a complaint that it printed.
fn check(databases: Result<Vec<PathBuf>>, is_profiled: bool, advice: Option<&str>) -> Result<Vec<PathBuf>> {
    let databases = databases.map_err(|error| anyhow!("{error:#}. {}", advice.unwrap_or_default()))?;
    ensure!(
        !is_profiled || !databases.is_empty(),
        "the profiler wrote no trace. {}",
        advice.unwrap_or("Its own words above may say why.")
    );
    if let Some(advice) = advice {
        tell(advice);
    }
    Ok(databases)
}

/// The path of `name` in `scratch` as a profiler's output flag takes it. nsys and nvprof read % as a pattern.
fn output_name(scratch: &Scratch, name: &str) -> String {
    scratch.file("").to_string_lossy().replace('%', "%%") + name
}

fn nsys_command(nsys: &Path, is_python: bool, scratch: &Scratch) -> (Command, Option<Session>) {
    let help = nsys::help(nsys, "profile");
    let exports_frames = is_python && nsys::exports_frames(nsys);
    let mut command = Command::new(nsys);
    command.arg("profile").args(nsys::profile_flags(&help, is_python, exports_frames, on_jetson()));
    let mut session = None;
    if help.contains("--session-new") {
        session = Some(Session::add_to(&mut command, &scratch.file("")));
    }
    command.arg("--output").arg(output_name(scratch, "run"));
    (command, session)
}

fn nvprof_command(nvprof: &Path, scratch: &Scratch) -> Command {
    let mut command = Command::new(nvprof);
    command.args(["--profile-child-processes", "--export-profile"]).arg(output_name(scratch, "run-%p.nvvp"));
    command
}

/// Whether the command names Python, or is a script, which may start it.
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

/// Copies the child's standard error to ours, and sends the last `KEPT_STDERR_BYTES` of it when it closes.
fn relay_errors(child: &mut Child, sender: mpsc::Sender<String>) {
    let Some(mut errors) = child.stderr.take() else { return };
    std::thread::spawn(move || {
        let mut stderr_tail = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = errors.read(&mut buffer) {
            _ = std::io::stderr().write_all(&buffer[..length]);
            stderr_tail.extend(&buffer[..length]);
            stderr_tail.drain(..stderr_tail.len().saturating_sub(KEPT_STDERR_BYTES));
        }
        _ = sender.send(String::from_utf8_lossy(&stderr_tail).into_owned());
    });
}

/// Turns what nsys left into `run.sqlite`.
fn export(nsys: &Path, capture: &Path, scratch: &Scratch) -> Result<PathBuf> {
    tell("Exporting the trace");
    let mut report = capture.to_owned();
    if capture.extension().is_some_and(|extension| extension == "qdstrm") {
        report = nsys::import(nsys, capture, scratch).context("nsys left only a raw capture")?;
    }
    let exported = nsys::export_with(nsys, &report, scratch)
        .context("this nsys cannot export its own report; analyze the raw trace where one can")?;
    let database = scratch.file("run.sqlite");
    std::fs::rename(exported, &database)?;
    Ok(database)
}

fn nvprof_databases(scratch: &Scratch) -> Vec<PathBuf> {
    let files = scratch.file("").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut databases: Vec<PathBuf> = files.filter(|file| file.extension().is_some_and(|end| end == "nvvp")).collect();
    databases.sort();
    databases
}
