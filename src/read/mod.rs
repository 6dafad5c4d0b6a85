//! One file or folder for each input format, each yielding the model. No later folder knows a format.

mod cupti;
pub mod database;
mod join;
mod memory;
mod nsys;
mod nvprof;
pub mod open;
mod options;
mod text;

pub use cupti::demangle;
pub use memory::most_events;
pub use nsys::process as process_of_global_id;
pub use options::{DecimalMark, Options, OwnClock};
pub use text::{TIMESTAMPS_HEADER, decode, parse_length, parse_unit};

use crate::trace::{Source, Trace, words};
use anyhow::{Context, Result, bail, ensure};
use database::Database;
use open::Content;
use std::path::{Path, PathBuf};

/// Reads the inputs of one run into one trace on one clock.
pub fn read(paths: &[PathBuf], options: &Options) -> Result<Trace> {
    let mut traces = Vec::new();
    for path in paths {
        traces.extend(read_input(path, options).with_context(|| describe(path))?);
    }
    let mut trace = join::join(traces, options);
    if let Some(range) = options.range {
        trace.keep_spans(|span| span.touches(range));
        if trace.shows_board() {
            trace.board.samples.retain(|sample| range.contains(sample.time));
        }
        let stretch = format!("{} to {}", words::time(range.start), words::time(range.end));
        ensure!(trace.has_timeline(), "nothing was recorded from {stretch}; choose another --range");
        trace.remarks.push(format!("Only the stretch from {stretch} was analyzed."));
    }
    Ok(trace)
}

/// An input's name in a message.
pub fn describe(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_input(path: &Path, options: &Options) -> Result<Vec<Trace>> {
    let mut opened = open::open(path)?;
    let (mut traces, mut refusals) = (Vec::new(), Vec::new());
    for content in std::mem::take(&mut opened.contents) {
        let read = match content {
            Content::Database(file) => read_database(&file, options).map(|trace| vec![trace]),
            Content::Text(bytes) => text::read(&bytes, options),
        };
        read.map_or_else(|refusal| refusals.push(refusal), |read| traces.extend(read));
    }
    let Some(first) = traces.first_mut() else { return Err(refusals.pop().context("holds nothing")?) };
    first.warnings.append(&mut opened.warnings);
    if !refusals.is_empty() {
        first
            .warnings
            .push(format!("Left out of the archive, as unreadable: {}.", words::count(refusals.len(), "file")));
    }
    Ok(traces)
}

/// Which profiler wrote a database.
pub fn source_of(db: &Database) -> Result<Source> {
    if db.has("read_only_ops") && db.has("expert_systems_feedback") {
        bail!(
            "is DLProf's own database, which holds no trace. Analyze the nsys_profile.sqlite that DLProf wrote beside it"
        );
    }
    match db {
        _ if nvprof::recognises(db) => Ok(Source::Nvprof),
        _ if nsys::recognises(db) => Ok(Source::Nsys),
        _ if db.tables().is_empty() => {
            bail!("is an SQLite database with no table that can be read. Record or export it again")
        }
        _ => bail!(
            "is an SQLite database, but neither an nsys export nor an nvprof profile (its tables: {}). Make one with \
             `nsys export --type sqlite` or `nvprof -o run.nvvp`",
            words::list(&db.tables().keys().map(|name| words::cut(name, 40)).collect::<Vec<_>>(), 4)
        ),
    }
}

pub fn read_database(file: &Path, options: &Options) -> Result<Trace> {
    let db = Database::open(file)?;
    let mut trace =
        if source_of(&db)? == Source::Nvprof { nvprof::read(db, options)? } else { nsys::read(db, options)? };
    let mut log = file.as_os_str().to_owned();
    log.push("-wal");
    if Path::new(&log).metadata().is_ok_and(|log| log.len() > 0) {
        trace.warnings.push("A -wal file beside the database holds rows that were not read. Open the database once in sqlite3 to fold them in.".into());
    }
    Ok(trace)
}

fn warn_of_damage(db: &Database, trace: &mut Trace) {
    if db.is_damaged() {
        let warning =
            "The database is cut off or damaged, as when a profiler is killed. What could be read was analyzed.";
        trace.warnings.push(warning.into());
        trace.captured.cut_off = true;
    }
}
