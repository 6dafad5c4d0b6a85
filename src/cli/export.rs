//! `trace-lens export`.

use super::destination::{Destination, Replacing};
use super::inputs::Reading;
use super::output::is_standard_output;
use super::progress::Progress;
use crate::diagnosis::{Invocation, diagnose};
use crate::inputs::Run;
use crate::read::head_of_json;
use crate::read::open::Content;
use crate::record::tell;
use crate::report::perfetto;
use crate::trace::Aliases;
use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use std::io::BufWriter;
use std::path::PathBuf;

/// Write the timeline, with its findings and launch-to-kernel flows, for Perfetto
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trace-lens export run.sqlite --out run.json.gz    # then open it at ui.perfetto.dev"
)]
pub struct ExportArgs {
    /// The inputs of one run, as for `analyze`
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The JSON file to write, or - for standard output; packed if its name ends in .gz
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    replacing: Replacing,
    #[command(flatten)]
    reading: Reading,
}

fn is_export(content: &Content) -> bool {
    matches!(content, Content::Text(file) if head_of_json(file).is_ok_and(|head| perfetto::is_export(&head)))
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let destination = Destination::new(&args.out, &args.inputs, &args.replacing, is_export)?;
    let progress = Progress::new(3);
    progress.stage("reading");
    let trace = args.reading.read(&args.inputs, &mut Aliases::default())?;
    let no_timeline = || format!("{}: holds no timeline to export", crate::read::describe(&args.inputs[0]));
    ensure!(trace.has_timeline(), no_timeline());
    progress.stage("replaying");
    let run = args.reading.focus(Run::new(&trace)?)?;
    let phase = run.steady().with_context(no_timeline)?;
    let diagnosis = diagnose(&run, Invocation::default())?;
    progress.stage("writing");
    let is_packed = destination.extension().as_deref() == Some("gz");
    destination.write(|mut file| {
        if !is_packed {
            return perfetto::write(&phase, &diagnosis, &mut file);
        }
        let mut packed = BufWriter::new(GzEncoder::new(file, Compression::fast()));
        perfetto::write(&phase, &diagnosis, &mut packed)?;
        packed.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok(())
    })?;
    drop(progress);
    if !is_standard_output(&args.out) {
        let name = args.out.file_name().unwrap_or_default().to_string_lossy();
        tell(&format!("Wrote {}. Open it at ui.perfetto.dev.", trace.names.clean(&name)));
    }
    Ok(())
}
