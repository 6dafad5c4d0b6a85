//! nvprof's summary tables, plain or CSV.

use super::Lines;
use super::cells::{Decimal, Parsed, count, fields, length, parse_unit};
use crate::trace::*;
use nom::Parser;
use nom::bytes::complete::take_while1;
use nom::character::complete::{char, space0, space1};
use nom::combinator::map_opt;
use nom::sequence::preceded;

pub fn read(lines: &mut Lines) -> Option<Trace> {
    let mut table = Table { trace: Trace::new(Source::Summary), section: None, range: None, units: Vec::new() };
    lines.offer(|line| table.take(line.trim()));
    let mut trace = table.trace;
    trace.platform.profiler = Some("nvprof".to_owned());
    (!trace.summary.is_empty()).then_some(trace)
}

struct Table {
    trace: Trace,
    /// What the rows now coming are, where a heading has said so.
    section: Option<SummaryKind>,
    /// The NVTX range whose own table this is. Its calls and kernels repeat those of the main table.
    range: Option<Name>,
    /// The units of the total, mean, least and most, from a CSV's second line.
    units: Vec<Nanos>,
}

struct Figures {
    total: Nanos,
    count: usize,
    max: Nanos,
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

impl Table {
    fn take(&mut self, line: &str) -> bool {
        if line.starts_with("==") && line[2..].contains("== ") {
            if let Some((_, name)) = line.split_once("Range \"") {
                self.range = Some(self.trace.names.intern(name.trim_end_matches('"')));
            } else if line.contains("Profiling result") {
                self.range = None;
            }
            return true;
        }
        if line.contains("Time(%)") && line.contains("Calls") && line.contains("Avg") && !line.contains("(ns)") {
            self.section = None;
            return true;
        }
        let headings =
            [("GPU activities", SummaryKind::Kernel), ("API calls", SummaryKind::Call), ("Range", SummaryKind::Range)];
        let heading = headings
            .iter()
            .find_map(|(heading, kind)| Some((line.trim_start_matches('"').strip_prefix(heading)?, *kind)));
        let rest = heading.map_or(line, |(rest, _)| rest.trim_start_matches([':', '"', ',']));
        let row = plain_row(rest).ok().map(|(name, figures)| (name.to_owned(), figures)).or_else(|| self.csv_row(rest));
        let Some((name, Figures { total, count, max })) = row.filter(|(_, figures)| (0..=DAY).contains(&figures.total))
        else {
            return self.take_units(line);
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

    fn take_units(&mut self, line: &str) -> bool {
        let is_units = line.trim_start_matches(',').starts_with("%,");
        if is_units {
            self.units = line.split(',').filter_map(parse_unit).collect();
        }
        is_units
    }

    fn csv_row(&self, line: &str) -> Option<(String, Figures)> {
        let &[total_unit, _, _, max_unit] = self.units.as_slice() else { return None };
        let [_, total, calls, _, _, max, name] = <[String; 7]>::try_from(fields(line, ',')).ok()?;
        let time = |cell: &str, unit| Decimal::parse(cell, '.')?.times(unit);
        Some((name, Figures { total: time(&total, total_unit)?, count: count(&calls)?, max: time(&max, max_unit)? }))
    }
}

/// `23.63%  229.60ms  103  2.2291ms  896ns  155.07ms  `, leaving the name.
fn plain_row(input: &str) -> Parsed<'_, Figures> {
    let digits = || take_while1(|c: char| c.is_ascii_digit() || c == '.' || c == ',');
    let time = || preceded(space1, length);
    let calls = preceded(space1, map_opt(digits(), count));
    let row = (space0, digits(), char('%'), time(), calls, time(), time(), time(), space1);
    row.map(|(_, _, _, total, count, _, _, max, _)| Figures { total, count, max }).parse(input)
}
