//! nvprof's summary tables, plain or CSV.

use super::Lines;
use super::cells::{Parsed, count, length};
use super::table::{Row, Table};
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{Builder, Captured, Duration, Name, SummaryKind, SummaryRow, days, plain_call_name};
use anyhow::Result;
use nom::Parser;
use nom::bytes::complete::take_while1;
use nom::character::complete::{char, space0, space1};
use nom::combinator::map_opt;
use nom::sequence::preceded;

pub const FORMAT: Format =
    Format { label: "profiler summary", standing: Standing::Totals, reader: Reader::Lines { only_alone: false, read } };

fn read(lines: &mut Lines, _: &Options, trace: &mut Builder) -> Result<bool> {
    let mut summary = Summary { trace, section: None, range: None, csv: None };
    lines.offer(|line| summary.take(line.trim_matches(' ')));
    let results = lines.texts.iter().filter(|line| line.contains("== Profiling result")).count();
    if results > 1 {
        trace.warnings.push(format!(
            "The text holds {results} nvprof summaries, and their figures were added. If they are separate runs, \
             save each to a file and use `trace-lens compare`."
        ));
    }
    trace.captured |= Captured::TOTALS;
    trace.platform.profiler = Some("nvprof".to_owned());
    Ok(!trace.summary.is_empty())
}

struct Summary<'a> {
    trace: &'a mut Builder,
    /// What the rows now coming are, where a heading has said so.
    section: Option<SummaryKind>,
    /// The NVTX range whose own table this is. Its calls and kernels repeat those of the main table.
    range: Option<Name>,
    csv: Option<Table>,
}

struct Figures {
    total: Duration,
    count: usize,
    max: Duration,
}

/// The kind of a row that no heading explains.
pub fn kind_by_name(name: &str, otherwise: SummaryKind) -> SummaryKind {
    let verb = name.strip_prefix("cuda").or(name.strip_prefix("cu")).unwrap_or_default();
    match name.to_lowercase() {
        lower if lower.starts_with("[cuda memcpy") => SummaryKind::Copy,
        lower if lower.starts_with("[cuda memset") => SummaryKind::Memset,
        _ if verb.starts_with(char::is_uppercase) && !name.contains('(') => SummaryKind::Call,
        _ => otherwise,
    }
}

impl Summary<'_> {
    fn take(&mut self, line: &str) -> bool {
        if line.starts_with("==") && line[2..].contains("== ") {
            if let Some((_, name)) = line.split_once("Range \"") {
                self.range = Some(self.trace.names.intern(name.trim_end_matches('"')));
            } else if line.contains("Profiling result") {
                self.range = None;
            }
            return true;
        }
        if !line.contains("(ns)")
            && let Some(table) = Table::new(line, &["time(%)", "calls", "avg"])
        {
            (self.section, self.csv) = (None, Some(table));
            return true;
        }
        let csv = self.csv.as_ref().map(|table| table.row(line));
        let kind =
            csv.as_ref().map(|row| row.text(&["Type"])).filter(|kind| !kind.is_empty()).unwrap_or(line.trim_start());
        let headings =
            [("GPU activities", SummaryKind::Kernel), ("API calls", SummaryKind::Call), ("Range", SummaryKind::Range)];
        let heading = headings.into_iter().find(|(heading, _)| kind.starts_with(heading));
        let rest = heading
            .and_then(|(heading, _)| line.trim_start().strip_prefix(heading))
            .map_or(line, |rest| rest.trim_start_matches(':'));
        let row = plain_row(rest).ok().map(|(name, figures)| (name.to_owned(), figures)).or_else(|| csv_row(&csv?));
        let Some((name, Figures { total, count, max })) =
            row.filter(|(_, figures)| (Duration::ZERO..=days(1)).contains(&figures.total))
        else {
            return self.csv.as_mut().is_some_and(|table| table.learn(line));
        };
        self.section = heading.map(|(_, kind)| kind).or(self.section);
        let kind = match self.section {
            Some(kind @ (SummaryKind::Call | SummaryKind::Range)) => kind,
            Some(_) if !name.starts_with('[') => SummaryKind::Kernel,
            _ => kind_by_name(&name, SummaryKind::Kernel),
        };
        if self.range.is_none() || kind == SummaryKind::Range {
            let name = self.trace.names.intern(if kind == SummaryKind::Call { plain_call_name(&name) } else { &name });
            self.trace.summary.push(SummaryRow { kind, name, count, total, median: None, max: Some(max) });
        }
        true
    }
}

fn csv_row(row: &Row) -> Option<(String, Figures)> {
    let figures = Figures { total: row.time("Time")?, count: count(row.text(&["Calls"]))?, max: row.time("Max")? };
    Some((row.text(&["Name"]).to_owned(), figures)).filter(|(name, _)| !name.is_empty())
}

/// `23.63%  229.60ms  103  2.2291ms  896ns  155.07ms  `, leaving the name.
fn plain_row(input: &str) -> Parsed<'_, Figures> {
    let digits = || take_while1(|c: char| c.is_ascii_digit() || c == '.' || c == ',');
    let time = || preceded(space1, length);
    let calls = preceded(space1, map_opt(digits(), count));
    let row = (space0, digits(), char('%'), time(), calls, time(), time(), time(), space1);
    row.map(|(_, _, _, total, count, _, _, max, _)| Figures { total, count, max }).parse(input)
}
