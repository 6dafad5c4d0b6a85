//! `trace-lens scrub`.

use super::destination::{Destination, Replacing};
use super::output::{is_standard_output, print};
use super::progress::Progress;
use crate::base::cleanup::Scratch;
use crate::record::tell;
use crate::report::terminal::Screen;
use crate::scrub::Settings;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{IsTerminal, Write, copy};
use std::path::{Path, PathBuf};

/// Make a copy of a trace that is safe to attach
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trace-lens scrub run.sqlite --out run.zip    # GitHub takes .zip and .gz, not .sqlite"
)]
pub struct ScrubArgs {
    /// An nsys export or report, an nvprof database, or a trace of PyTorch's profiler
    input: PathBuf,
    /// The copy, or - for standard output; packed if its name ends in .zip, .gz or .xz
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    replacing: Replacing,
    /// Also replace kernel, range, function, file and thread names with numbers
    #[arg(long)]
    anonymize: bool,
}

pub fn run(args: &ScrubArgs) -> Result<()> {
    let is_piped = is_standard_output(&args.out);
    ensure!(!is_piped || !std::io::stdout().is_terminal(), "--out - would print a whole trace. Add `> FILE` or a pipe");
    let inputs = std::slice::from_ref(&args.input);
    let destination = Destination::new(&args.out, inputs, &args.replacing, crate::scrub::is_copy)?;
    let progress = Progress::new(2);
    progress.stage("copying");
    let scratch = Scratch::new()?;
    let clean = scratch.file("clean");
    let settings = Settings { anonymize: args.anonymize, ..Settings::default() };
    let outcome =
        crate::scrub::scrub(&args.input, &clean, &settings).with_context(|| crate::read::describe(&args.input))?;
    progress.stage("packing");
    let packed = match destination.extension().as_deref() {
        Some(extension @ ("gz" | "xz" | "zip")) => {
            let packed = scratch.file("packed");
            pack(&clean, outcome.file_name, extension, File::create(&packed)?)
                .context("the copy cannot be packed; set TMPDIR to a folder with more room")?;
            packed
        }
        _ => clean,
    };
    destination.write(|file| Ok(copy(&mut File::open(packed)?, file).map(drop)?))?;
    drop(progress);
    let screen = Screen::of_stdout();
    let lines: Vec<String> = outcome.lines.iter().flat_map(|line| screen.wrap(line, "", "  ")).collect();
    if is_piped {
        tell(&lines.join("\n"));
        return Ok(());
    }
    print(&(lines.join("\n") + "\n"))
}

/// Compresses the copy in the format that `extension` names. `name` is what a zip archive calls the file.
fn pack(clean: &Path, name: &str, extension: &str, out: File) -> Result<()> {
    let mut clean = File::open(clean)?;
    let mut out = match extension {
        "gz" => {
            let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
            copy(&mut clean, &mut packed)?;
            packed.finish()?
        }
        "xz" => {
            let mut packed = liblzma::write::XzEncoder::new(out, 6);
            copy(&mut clean, &mut packed)?;
            packed.finish()?
        }
        _ => {
            let mut packed = zip::ZipWriter::new(out);
            let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
            packed.start_file(name, options.large_file(clean.metadata()?.len() > u64::from(u32::MAX)))?;
            copy(&mut clean, &mut packed)?;
            packed.finish()?
        }
    };
    Ok(out.flush()?)
}
