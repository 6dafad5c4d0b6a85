//! A copy of a trace that is safe to attach: a new database, into which only what is known to be harmless is copied.

mod cells;
mod losses;
mod policy;
mod tables;

use crate::read;
use crate::read::database::Database;
use crate::read::open::{Content, open};
use crate::trace::{Trace, words};
use anyhow::{Context, Result, bail};
use cells::Cleaner;
use rusqlite::Connection;
use std::path::Path;
use tables::Copier;

pub struct Outcome {
    /// What to call the database inside an archive.
    pub file_name: &'static str,
    /// What was removed, for the user.
    pub lines: Vec<String>,
}

pub fn scrub(input: &Path, output: &Path, anonymize: bool) -> Result<Outcome> {
    let opened = open(input)?;
    let [Content::Database(file)] = opened.contents.as_slice() else {
        bail!(
            "is not one nsys or nvprof database, which is what scrub copies. The reports made from a text input are safe to attach"
        );
    };
    let trace = read::read_database(file)?;
    let threads = trace.calls.thread.iter().chain(&trace.ranges.thread).map(|thread| trace.process_of(*thread).pid);
    let traced = threads.chain(trace.streams.iter().map(|stream| stream.process.pid)).collect();
    let original = if anonymize { Some(losses::report_of(&trace)?) } else { None };
    let Trace { names, warnings, .. } = trace;

    let (source, copy) = (Database::open(file)?, Connection::open(output)?);
    let mut cleaner = Cleaner::new(names, anonymize);
    let mut dropped = Copier::new(&source, &copy, &mut cleaner, traced)
        .copy_all()
        .context("cannot be copied; set TMPDIR to a folder with more room")?;
    if anonymize || source.has(read::NUMBERED_NAMES_TABLE) {
        copy.execute(&format!("CREATE TABLE {} (unused INTEGER)", read::NUMBERED_NAMES_TABLE), [])?;
    }
    dropped.retain(|table| source.count(table) > 0);

    let mut lines = removals(&cleaner, &dropped);
    if let Some(original) = original {
        lines.push("Kernel, range and function names were replaced by numbers.".to_owned());
        lines.extend(losses::losses(&original, &losses::report_of(&read::read_database(output)?)?));
    } else {
        lines.push("Kernel, range, function and library names stay; --anonymize replaces those too.".to_owned());
    }
    lines.extend(warnings);
    Ok(Outcome { file_name: if read::is_nvprof(&source) { "trace.nvvp" } else { "trace.sqlite" }, lines })
}

fn removals(cleaner: &Cleaner, dropped: &[String]) -> Vec<String> {
    let mut lines =
        vec!["Wrote a copy with no host name, user name, home path, command line or environment. Removed:".to_owned()];
    for (what, count) in &cleaner.removed {
        lines.push(format!("- {what}: {}", words::number(*count)));
    }
    if !dropped.is_empty() {
        let tables: Vec<String> = dropped.iter().map(|table| words::cut(&cleaner.names.clean(table), 40)).collect();
        lines.push(format!("- tables that the diagnosis does not use: {}", words::list(&tables, 8)));
    }
    lines
}
