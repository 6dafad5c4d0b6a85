//! `trace-lens scrub`.

use super::output::{Staged, print};
use super::progress::Progress;
use crate::profilers::cleanup::Scratch;
use crate::report::terminal::Screen;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::copy;
use std::path::PathBuf;

/// Make a copy of a trace that is safe to attach
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trace-lens scrub run.sqlite --out run.zip    # GitHub takes .zip and .gz, not .sqlite"
)]
pub struct Args {
    /// An nsys export or report, an nvprof database, or a trace of PyTorch's profiler
    input: PathBuf,
    /// The copy; packed if its name ends in .zip, .gz or .xz
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Also replace kernel, range, function, file and thread names with numbers
    #[arg(long)]
    anonymize: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let progress = Progress::new(2);
    progress.stage("copying");
    let (mut staged, name) = Staged::for_file(&args.out, std::slice::from_ref(&args.input))?;
    let scratch = Scratch::new()?;
    let clean = scratch.file("clean");
    let outcome =
        crate::scrub::scrub(&args.input, &clean, args.anonymize).with_context(|| crate::read::describe(&args.input))?;
    progress.stage("packing");
    staged.write(name, |file| {
        let mut clean = File::open(&clean)?;
        match name.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase).as_deref() {
            Some("gz") => {
                let mut packed = flate2::write::GzEncoder::new(file, flate2::Compression::default());
                copy(&mut clean, &mut packed).and_then(|_| packed.try_finish())?;
            }
            Some("xz") => {
                let mut packed = liblzma::write::XzEncoder::new(file, 6);
                copy(&mut clean, &mut packed).and_then(|_| packed.try_finish())?;
            }
            Some("zip") => {
                let mut packed = zip::ZipWriter::new(file);
                let options =
                    zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
                packed
                    .start_file(outcome.file_name, options.large_file(clean.metadata()?.len() > u64::from(u32::MAX)))?;
                copy(&mut clean, &mut packed)?;
                packed.finish()?;
            }
            _ => _ = copy(&mut clean, file)?,
        }
        Ok(())
    })?;
    staged.commit()?;
    drop(progress);
    let screen = Screen::of_stdout();
    let lines = outcome.lines.iter().flat_map(|line| screen.wrap(line, "", "  "));
    print(&(lines.collect::<Vec<_>>().join("\n") + "\n"))
}
