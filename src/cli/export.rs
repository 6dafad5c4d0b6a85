//! `trace-lens export`.

use super::inputs::Reading;
use super::output::{Staged, tell};
use super::progress::Progress;
use crate::analysis::Analysis;
use crate::diagnosis::diagnose;
use crate::report::perfetto;
use crate::trace::Aliases;
use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use std::io::BufWriter;
use std::path::PathBuf;

/// Write the timeline, with its findings and launch-to-kernel flows, for Perfetto
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trace-lens export run.sqlite --out run.json.gz    # then open it at ui.perfetto.dev"
)]
pub struct Args {
    /// The inputs of one run, as for `analyze`
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The JSON file to write; packed if its name ends in .gz
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args) -> Result<()> {
    let progress = Progress::new(3);
    progress.stage("reading");
    let trace = args.reading.read(&args.inputs, &mut Aliases::default())?;
    ensure!(trace.has_timeline(), "{}: holds no timeline to export", crate::read::describe(&args.inputs[0]));
    progress.stage("replaying");
    let run = Analysis::new(&trace)?;
    let diagnosis = diagnose(&run)?;
    progress.stage("writing");
    let (mut staged, name) = Staged::for_file(&args.out, &args.inputs)?;
    staged.write(name, |file| {
        if name.extension().is_none_or(|extension| extension != "gz") {
            return perfetto::write(&run, &diagnosis, file);
        }
        let mut packed = BufWriter::new(GzEncoder::new(file, Compression::fast()));
        perfetto::write(&run, &diagnosis, &mut packed)?;
        packed.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok(())
    })?;
    staged.commit()?;
    drop(progress);
    tell(&format!("Wrote {}. Open it at ui.perfetto.dev.", trace.names.clean(&name.to_string_lossy())));
    Ok(())
}
