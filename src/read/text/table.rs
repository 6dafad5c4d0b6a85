//! A profiler's table whose cells are found by its header: CSV with any separator, or columns over a ruler of dashes.

use super::cells::{Decimal, mark_in, without_zero_fraction};
use super::fields::{fields, separator_of};
use super::parse_unit;
use crate::base::{Duration, nanos};

pub struct DelimitedTable {
    header: String,
    separator: char,
    titles: Vec<String>,
    /// Each column's unit, from the line of units under the header of nvprof's CSV.
    units: Vec<String>,
    /// The byte offset at which each column starts, in a table with a ruler of dashes. Empty for CSV.
    ruler: Vec<usize>,
}

pub struct DelimitedRow<'t> {
    table: &'t DelimitedTable,
    pub cells: Vec<String>,
}

impl DelimitedTable {
    /// The table that `header` starts, if it holds each of `words` in any letter case.
    pub fn new(header: &str, words: &[&str]) -> Option<Self> {
        let lower = header.to_lowercase();
        let separator = separator_of(header);
        if !words.iter().all(|word| lower.contains(word)) {
            return None;
        }
        Some(Self {
            header: header.to_owned(),
            separator,
            titles: fields(header, separator),
            units: Vec::new(),
            ruler: Vec::new(),
        })
    }

    /// Reads `line` if it is a ruler of dashes or a line of units, and returns whether it was.
    pub fn learn(&mut self, line: &str) -> bool {
        let cells = fields(line, self.separator);
        if line.contains("--") && line.chars().all(|c| c == '-' || c == ' ') {
            self.ruler =
                (0..line.len()).filter(|&at| line[at..].starts_with('-') && !line[..at].ends_with('-')).collect();
            self.titles = self.row(&self.header).cells;
        } else if cells.iter().filter(|cell| parse_unit(cell).is_some()).count() >= 2 {
            self.units = cells;
        } else {
            return false;
        }
        true
    }

    pub fn row(&self, line: &str) -> DelimitedRow<'_> {
        if self.ruler.is_empty() {
            return DelimitedRow { table: self, cells: fields(line, self.separator) };
        }
        let ends = self.ruler[1..].iter().copied().chain([line.len()]);
        let cell = |(&start, end): (&usize, usize)| line.get(start..end).unwrap_or_default().trim().to_owned();
        DelimitedRow { table: self, cells: self.ruler.iter().zip(ends).map(cell).collect() }
    }

    fn column(&self, names: &[&str]) -> Option<usize> {
        let is_named = |title: &str| names.iter().any(|name| name.eq_ignore_ascii_case(title));
        self.titles.iter().position(|title| is_named(title.split(" (").next().unwrap_or_default()))
    }

    pub fn unit(&self, name: &str) -> Option<&str> {
        let at = self.column(&[name])?;
        self.titles[at].split(['(', ')']).nth(1).or(self.units.get(at).map(String::as_str))
    }
}

impl DelimitedRow<'_> {
    /// The cell under any of these titles, or an empty string.
    pub fn text(&self, names: &[&str]) -> &str {
        self.table.column(names).and_then(|at| self.cells.get(at)).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<Decimal> {
        let text = self.text(&[name]).split_whitespace().next()?;
        Decimal::parse(
            text,
            mark_in(text).unwrap_or(if self.table.separator == ';' && text.contains(',') { ',' } else { '.' }),
        )
    }

    /// The time under the title `name`. `None` if the column names no unit, which is not guessed.
    pub fn time(&self, name: &str) -> Option<Duration> {
        let unit = parse_unit(self.table.unit(name)?)?;
        if unit == nanos(1) {
            // Nanoseconds are whole, so any mark in them groups digits.
            return Decimal::parse(&without_zero_fraction(self.text(&[name])).replace('.', ""), '.')?.time(unit);
        }
        self.number(name)?.time(unit)
    }
}
