//! The user's own table with one row for each iteration, and a column of lengths for each stage.

use super::Lines;
use super::cells::parse_unit;
use super::fields::{fields, separator_of};
use super::own_table::{MOST_LINES_BEFORE, words_of};
use super::own_times::{TimeCells, Times, looks_like_time};
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{Builder, Duration, secs};
use anyhow::Result;

pub const FORMAT: Format =
    Format { label: "own timestamps", standing: Standing::OwnTimes, reader: Reader::Lines { only_alone: true, read } };

/// A column's place, label and unit.
type Stage = (usize, String, Duration);

/// The columns of a header such as `frame,decode_ms,infer_ms`.
fn stages(header: &str, separator: char) -> Vec<Stage> {
    let stage = |(at, title): (usize, &String)| {
        let words = words_of(title);
        let (unit, label) = words.split_last().filter(|(_, label)| (1..=3).contains(&label.len()))?;
        let is_title = label.iter().all(|word| word.starts_with(char::is_alphabetic));
        Some((at, label.join(" "), parse_unit(unit).filter(|unit| is_title && *unit <= secs(1))?))
    };
    fields(header, separator).iter().enumerate().filter_map(stage).collect()
}

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let found = lines.texts.iter().take(MOST_LINES_BEFORE).find_map(|line| {
        let separator = separator_of(line);
        Some((line.to_string(), separator, stages(line, separator))).filter(|(.., stages)| !stages.is_empty())
    });
    let Some((header, separator, stages)) = found else { return Ok(false) };
    let (width, mut rows) = (fields(&header, separator).len(), Vec::new());
    lines.offer(|line| {
        let cells = fields(line, separator);
        let is_row = cells.len() == width && stages.iter().any(|(at, ..)| looks_like_time(&cells[*at]));
        if is_row {
            rows.push(cells);
        }
        is_row
    });
    if rows.is_empty() {
        return Ok(false);
    }
    lines.offer(|line| line == header);

    let spans_of = |(at, _, unit): &Stage| {
        let length = Some(TimeCells { cells: rows.iter().map(|row| row[*at].as_str()).collect(), unit: Some(*unit) });
        Times { start: None, end: None, length, separator }.resolve(options, trace)
    };
    let columns = stages.iter().map(spans_of).collect::<Result<Vec<_>>>()?;
    for (row, cells) in rows.iter().enumerate() {
        for ((at, label, _), spans) in stages.iter().zip(&columns) {
            match spans[row] {
                Some(span) => trace.add_length("timestamps", label, span.end - span.start),
                None => trace.count_damage("cells that hold no time", usize::from(!cells[*at].is_empty())),
            }
        }
    }
    Ok(true)
}
