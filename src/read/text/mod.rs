//! Text inputs, told apart by content. A paste may mix several, among a program's own output.

mod cells;
mod decode;
mod fields;
mod gpu_trace;
mod log_lines;
mod nsys_stats;
mod nvprof_summary;
mod own_stages;
mod own_table;
mod own_times;
mod reproducer;
mod table;
mod tegrastats;
mod trtexec;

pub use cells::{parse_length, parse_unit};
pub use decode::{decode, is_text};
pub use reproducer::HEADER as TIMESTAMPS_HEADER;

use super::options::{LONGEST_LINE, Options};
use crate::profilers::tell;
use crate::trace::{DAY, Trace, printable, words};
use anyhow::{Result, bail};
use std::borrow::Cow;

/// The lines of a text, and which of them some reader has understood.
struct Lines<'a> {
    texts: Vec<Cow<'a, str>>,
    understood: Vec<bool>,
}

impl Lines<'_> {
    /// Offers each line that is still free, and marks those that `reader` takes.
    fn offer(&mut self, mut reader: impl FnMut(&str) -> bool) {
        for (text, understood) in self.texts.iter().zip(&mut self.understood) {
            *understood = *understood || reader(text);
        }
    }

    /// The numbers, from 1, of the lines that say something and that nobody took.
    fn skipped(&self) -> Vec<usize> {
        let says_something =
            |text: &str| text.chars().any(char::is_alphanumeric) && !text.trim_start().starts_with("```");
        (0..self.texts.len())
            .filter(|&line| !self.understood[line] && says_something(&self.texts[line]))
            .map(|line| line + 1)
            .collect()
    }
}

pub fn read(bytes: &[u8], options: &Options) -> Result<Vec<Trace>> {
    let text = decode::decode(bytes);
    let mut traces = match trtexec::read(&text)? {
        Some(trace) => vec![trace],
        None => read_lines(&text, options)?,
    };
    for trace in &mut traces {
        trace.drop_impossible(DAY);
        trace.settle();
    }
    Ok(traces)
}

fn read_lines(text: &str, options: &Options) -> Result<Vec<Trace>> {
    let texts = decode::lines(text);
    if let Some(line) = texts.iter().position(|line| line.len() > LONGEST_LINE) {
        bail!("line {} is longer than the limit of {}. Remove that line", line + 1, words::bytes(LONGEST_LINE as u64));
    }
    if texts.len() as u64 > options.most_events {
        bail!(
            "has more lines than the limit of {}. Cut out the stretch that matters, or raise --max-events",
            words::number(options.most_events as usize)
        );
    }
    let mut lines = Lines { understood: vec![false; texts.len()], texts };
    let mut traces: Vec<Trace> = reproducer::read(&mut lines)?.into_iter().collect();
    if traces.is_empty() {
        traces.extend(tegrastats::read(&mut lines, options));
        traces.extend(gpu_trace::read(&mut lines));
        traces.extend(nvprof_summary::read(&mut lines));
        traces.extend(nsys_stats::read(&mut lines));
    }
    if traces.is_empty() {
        traces.extend(own_table::read(&mut lines, options)?);
    }
    if traces.is_empty() {
        traces.extend(own_stages::read(&mut lines, options)?);
    }
    traces.extend(log_lines::read(&mut lines, options.unit));
    let Some(first) = traces.first_mut() else {
        bail!(
            "is text, but no line of it is in a known format: timestamps (label,thread,start,end), log lines such as \
             `Inference took 9.58s` (with no unit, pass --unit), tegrastats, nvprof or `nsys stats` tables, or trtexec's --exportTimes"
        );
    };
    report_skipped(&lines, first, options);
    if let Some(line) = lines.texts.iter().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
        first.warnings.push(format!(
            "Line {} holds bytes that are not UTF-8, so a letter there may be lost. Save the file as UTF-8.",
            line + 1
        ));
    }
    Ok(traces)
}

/// A report gives only the lines' numbers, since a program's output may hold anything.
fn report_skipped(lines: &Lines, trace: &mut Trace, options: &Options) {
    let skipped = lines.skipped();
    if skipped.is_empty() {
        return;
    }
    let runs: Vec<String> = skipped
        .chunk_by(|line, next| line + 1 == *next)
        .map(|run| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) })
        .collect();
    *trace.damage.entry("lines not understood").or_default() += skipped.len();
    trace.warnings.push(format!(
        "{} not understood: line {} (--show-skipped prints them).",
        words::count(skipped.len(), "line"),
        words::list(&runs, 8)
    ));
    for line in skipped.into_iter().filter(|_| options.show_skipped) {
        tell(&format!("line {line}: {}", words::cut(&printable(&trace.names.redact(&lines.texts[line - 1])), 200)));
    }
}
