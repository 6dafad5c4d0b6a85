//! The user's own table with one row for each iteration, and a column of lengths for each stage.

use super::cells::count;
use super::fields::fields;
use super::lengths::{self, LineFigures, Timed};
use super::own_table::{self, MAX_LINES_BEFORE, SEPARATORS};
use super::own_times::{TimeCells, Times, is_length};
use super::time_words::{names_a_time, unit_in};
use super::{Lines, says_something};
use crate::base::Duration;
use crate::catalog::words_of;
use crate::read::Options;
use crate::read::format::{Format, Reader};
use crate::trace::Builder;
use anyhow::Result;

pub const FORMAT: Format = Format { reader: Reader::Lines { only_alone: true, read }, ..own_table::FORMAT };

/// A column's title names a stage only if it has at most this many words besides its unit. A guess.
const MAX_LABEL_WORDS: usize = 3;

struct StageColumn {
    column: usize,
    label: String,
    unit: Option<Duration>,
}

struct StageLayout {
    header: Vec<String>,
    separator: char,
    stages: Vec<StageColumn>,
}

impl StageColumn {
    /// The stage that a title such as `decode_ms` or `data_time` names. `chosen` is the title or label that the user
    /// says is a time.
    fn titled(column: usize, title: &str, chosen: Option<&str>) -> Option<Self> {
        let mut words = words_of(title);
        let unit = unit_in(title);
        let is_rate = words.iter().any(|word| word == "per") || title.contains("/s");
        words.truncate(words.len() - usize::from(unit.is_some()));
        let is_title = words.len() <= MAX_LABEL_WORDS && words.iter().all(|word| word.starts_with(char::is_alphabetic));
        let label = match words.join(" ") {
            _ if chosen == Some(title) => title.to_owned(),
            label if label.is_empty() => "time".to_owned(),
            label => label,
        };
        let is_time = (unit.is_some() || names_a_time(title)) && is_title && !is_rate || chosen == Some(&label);
        if is_time { Some(Self { column, label, unit }) } else { None }
    }
}

impl StageLayout {
    /// The first header with a row right under it, or under a first row that holds no time.
    fn find(lines: &Lines, chosen: Option<&str>) -> Option<Self> {
        let content_lines: Vec<&str> =
            lines.texts.iter().map(|line| &**line).filter(|line| says_something(line)).take(MAX_LINES_BEFORE).collect();
        let pairs =
            [1, 2].into_iter().flat_map(|below| content_lines.windows(below + 1).map(move |run| [run[0], run[below]]));
        let candidates = pairs.flat_map(|pair| SEPARATORS.map(|separator| (pair, separator)));
        candidates.into_iter().find_map(|(pair, separator)| {
            let header = fields(pair[0], separator);
            let row = fields(pair[1], separator);
            let stages = header.iter().enumerate().filter_map(|(at, title)| StageColumn::titled(at, title, chosen));
            // A column of dates is the time of day, and no length.
            let stages = stages.filter(|stage| row.get(stage.column).is_some_and(|cell| !cell.contains(':'))).collect();
            let is_prose = separator == ' ' && !row.iter().all(|cell| is_length(cell));
            let is_split = header.len() > 1 || !pair[0].contains(&SEPARATORS[..4]);
            Some(Self { header, separator, stages }).filter(|layout| layout.is_row(&row) && is_split && !is_prose)
        })
    }

    fn is_row(&self, cells: &[String]) -> bool {
        cells.len() == self.header.len() && self.stages.iter().any(|stage| is_length(&cells[stage.column]))
    }

    /// Whether the first column counts up from `row` to `next`. A header between them then begins a page, and no new
    /// run.
    fn counts_on(&self, row: &[String], next: &[String]) -> bool {
        self.stages[0].column > 0 && count(&row[0]).zip(count(&next[0])).is_some_and(|(last, next)| next > last)
    }
}

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let Some(layout) = StageLayout::find(lines, options.field.as_deref()) else { return Ok(false) };
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut after_headers = Vec::new();
    lines.offer(|line| {
        let cells = fields(line, layout.separator);
        let is_sum = ["total", "sum"].iter().any(|word| cells[0].eq_ignore_ascii_case(word));
        if cells == layout.header {
            after_headers.push(rows.len());
        } else if layout.is_row(&cells) && !is_sum {
            rows.push(cells);
        } else {
            return false;
        }
        true
    });
    after_headers.retain(|at| (2..rows.len()).contains(at) && !layout.counts_on(&rows[at - 1], &rows[*at]));

    let mut figures: Vec<LineFigures> = vec![Vec::new(); rows.len()];
    // A column with no unit is not guessed at where others have theirs.
    let has_units = layout.stages.iter().any(|stage| stage.unit.is_some());
    let is_read = |stage: &&StageColumn| {
        stage.unit.or(options.unit).is_some() || !has_units || options.field.as_ref() == Some(&stage.label)
    };
    for StageColumn { column, label, unit } in layout.stages.iter().filter(is_read) {
        let length = Some(TimeCells { cells: rows.iter().map(|row| row[*column].as_str()).collect(), unit: *unit });
        let spans = Times { start: None, end: None, length, separator: layout.separator }.resolve(options, trace)?;
        for ((span, row), cells) in spans.into_iter().zip(&mut figures).zip(&rows) {
            match span {
                Some(span) => row.push(Timed { label: label.clone(), length: span.end - span.start }),
                None => trace.count_damage("cells that hold no time", usize::from(!cells[*column].is_empty())),
            }
        }
    }
    if !layout.stages.iter().all(|stage| is_read(&stage)) {
        trace.warnings.push("A column of times with no unit was left out. To read it, pass --unit.".into());
    }
    lengths::add(lengths::split(figures, &after_headers), "timestamps", options.field.as_deref(), trace);
    Ok(!trace.ranges.is_empty())
}
