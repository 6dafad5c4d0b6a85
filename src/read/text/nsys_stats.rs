//! The summary tables of `nsys stats`, plain or CSV. Their headers say what they hold, so titles are not needed.

use super::Lines;
use super::cells::{Decimal, Parsed, count, parse_unit, whole};
use super::fields::fields;
use super::nvprof_summary::kind_by_name;
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{Builder, Captured, Duration, Names, SummaryKind, SummaryRow, days, nanos, plain_call_name};
use anyhow::Result;
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1, take_while};
use nom::character::complete::{char, space0};
use nom::combinator::{opt, value};
use nom::multi::many1;
use nom::sequence::{delimited, preceded, terminated};

pub const FORMAT: Format =
    Format { label: "profiler summary", standing: Standing::Totals, reader: Reader::Lines { only_alone: false, read } };

#[derive(Clone, Copy, PartialEq)]
enum Title {
    Share,
    Total,
    Count,
    Median,
    Max,
    /// A figure that is not used.
    Other,
    /// One word before the name: a range's style, or a row's category.
    Word,
    Name,
}

struct Header {
    /// Each with the length of its unit of time, if it has one.
    columns: Vec<(Title, Option<Duration>)>,
    /// What a row is unless its name says otherwise; `None` for a table of sizes.
    kind: Option<SummaryKind>,
    separator: char,
}

fn read(lines: &mut Lines, _: &Options, trace: &mut Builder) -> Result<bool> {
    trace.captured |= Captured::TOTALS;
    let mut current: Option<Header> = None;
    let mut seen = rustc_hash::FxHashMap::default();
    let mut table = 0;
    lines.offer(|line| {
        if let Some(header) = header(line) {
            (current, table) = (Some(header), table + 1);
            return true;
        }
        let Some((header, cells)) = current.as_ref().and_then(|header| Some((header, header.cells(line)?))) else {
            return is_title(line);
        };
        let Some(kind) = header.kind else { return true };
        let Some(row) = header.row(kind, &cells, &mut trace.names) else { return false };
        // Combined tables repeat the rows of the separate ones.
        if *seen.entry((row.kind, row.name, row.count, row.total)).or_insert(table) == table {
            trace.summary.push(row);
        }
        true
    });
    trace.platform.profiler = Some("nsys".to_owned());
    Ok(!trace.summary.is_empty())
}

fn is_title(line: &str) -> bool {
    let line = line.trim();
    line.ends_with(':') && (line.contains(" Statistics") || line.contains(" Summary"))
        || line.starts_with("Processing [")
        || line.ends_with("stats report")
}

fn column(input: &str) -> Parsed<'_, (Title, Option<&str>)> {
    let word = tag_no_case;
    let title = alt((
        value(Title::Share, (word("Time"), space0, tag("(%)"))),
        value(Title::Total, alt((word("Total Time"), word("Total"), word("Time")))),
        value(
            Title::Count,
            alt((word("Num Calls"), word("Calls"), word("Instances"), word("Count"), word("Operations"))),
        ),
        value(Title::Median, alt((word("Median"), word("Med")))),
        value(Title::Max, alt((word("Maximum"), word("Max")))),
        value(Title::Other, alt((word("Average"), word("Avg"), word("Minimum"), word("Min"), word("StdDev")))),
        value(Title::Word, alt((word("Style"), word("Category")))),
        value(Title::Name, alt((word("Name"), word("Operation"), word("Range")))),
    ));
    (title, opt(preceded(space0, delimited(char('('), take_till1(|c| c == ')'), char(')'))))).parse(input)
}

fn header(line: &str) -> Option<Header> {
    let between = || take_while(|c: char| " \t,;|\"".contains(c));
    let columns = whole(line, preceded(between(), many1(terminated(column, between()))))?;
    let has = |wanted: Title| columns.iter().any(|(column, _)| *column == wanted);
    if !has(Title::Total) || !has(Title::Count) || columns.last()?.0 != Title::Name {
        return None;
    }
    let lower = line.to_lowercase();
    let kind = if !has(Title::Share) {
        None
    } else if lower.contains("range") {
        Some(SummaryKind::Range)
    } else if lower.contains("calls") {
        Some(SummaryKind::Os)
    } else {
        Some(SummaryKind::Kernel)
    };
    let separator = [',', ';', '\t', '|'].into_iter().find(|separator| line.contains(*separator)).unwrap_or(' ');
    Some(Header {
        columns: columns.into_iter().map(|(column, unit)| (column, unit.and_then(parse_unit))).collect(),
        kind,
        separator,
    })
}

impl Header {
    /// A row's cells. In a plain table only the last may hold spaces, so it survives a forum's reflowing.
    fn cells(&self, line: &str) -> Option<Vec<String>> {
        let mut cells = Vec::new();
        if self.separator == ' ' {
            let mut rest = line.trim();
            for _ in 1..self.columns.len() {
                let (cell, after) = rest.split_once(char::is_whitespace)?;
                cells.push(cell.to_owned());
                rest = after.trim_start();
            }
            cells.push(rest.to_owned());
        } else {
            cells = fields(line.trim().trim_matches(self.separator), self.separator);
        }
        let is_row = cells.len() == self.columns.len() && cells[0].starts_with(|c: char| c.is_ascii_digit());
        if is_row { Some(cells) } else { None }
    }

    fn row(&self, kind: SummaryKind, cells: &[String], names: &mut Names) -> Option<SummaryRow> {
        let find = |wanted: Title| {
            self.columns
                .iter()
                .zip(cells)
                .find(|((column, _), _)| *column == wanted)
                .map(|((_, unit), cell)| (cell, *unit))
        };
        // The share always has one decimal, so it shows the locale's mark.
        let mark = if find(Title::Share)?.0.contains(',') { ',' } else { '.' };
        let time =
            |wanted| find(wanted).and_then(|(cell, unit)| Decimal::parse(cell, mark)?.time(unit.unwrap_or(nanos(1))));
        let name = cells.last()?;
        let kind = if kind == SummaryKind::Range { kind } else { kind_by_name(name, kind) };
        let name =
            names.intern(if kind == SummaryKind::Call { plain_call_name(name) } else { name.trim_start_matches(':') });
        let total = time(Title::Total).filter(|total| (Duration::ZERO..=days(30)).contains(total))?;
        Some(SummaryRow {
            kind,
            name,
            count: count(find(Title::Count)?.0)?,
            total,
            median: time(Title::Median),
            max: time(Title::Max),
        })
    }
}
