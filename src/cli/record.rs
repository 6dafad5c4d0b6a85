//! `trace-lens record`.

use super::analyze;
use super::inputs::Profiling;
use super::output::{print, tell};
use crate::profilers;
use crate::report::terminal::Screen;
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;

/// Profile a command with the flags that the diagnosis needs, then analyze it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace-lens record -- ./app --frames 200
  sudo trace-lens record --out slow -- python3 infer.py    # a Jetson needs root to profile

Ctrl-C ends the recording and analyzes what there is; a second one gives up.")]
pub struct Args {
    /// The folder for the trace and the reports
    #[arg(long, short, value_name = "DIR", default_value = "run-report")]
    out: PathBuf,
    /// nsys, nvprof, or the path of either [default: nsys if it is installed, else nvprof]
    #[arg(long, value_name = "PROGRAM")]
    profiler: Option<PathBuf>,
    #[command(flatten)]
    profiling: Profiling,
    /// The program and its arguments, which no shell sees
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let profiler = profilers::find_profiler(args.profiler.as_deref())?;
    let files = profilers::record(&profiler, &args.command, &args.out)?;
    let (diagnosis, footer) = analyze::plainly(files, args.profiling, Some(&args.out))?;
    if diagnosis.report.run.busy_share.is_none() {
        tell(profilers::NOTHING_SEEN);
    }
    let footer = format!(
        "{footer}. The raw trace there holds your host name and environment: attach it only after `trace-lens scrub`."
    );
    print(&Screen::of_stdout().diagnosis(&diagnosis.report, &footer))
}
