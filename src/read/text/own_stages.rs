//! The user's own table with one row for each iteration, and a column of lengths for each stage.

use super::Lines;
use super::cells::{Decimal, fields, mark_in, parse_unit};
use super::own_table::{MOST_LINES_BEFORE, words_of};
use crate::trace::*;

/// A column's place, label and unit.
type Stage = (usize, String, Nanos);

/// The columns of a header such as `frame,decode_ms,infer_ms`.
fn stages(header: &str, separator: char) -> Vec<Stage> {
    let stage = |(at, title): (usize, &String)| {
        let words = words_of(title);
        let (unit, label) = words.split_last().filter(|(_, label)| (1..=3).contains(&label.len()))?;
        let is_title = label.iter().all(|word| word.starts_with(char::is_alphabetic));
        Some((at, label.join(" "), parse_unit(unit).filter(|unit| is_title && *unit <= SECOND)?))
    };
    fields(header, separator).iter().enumerate().filter_map(stage).collect()
}

pub fn read(lines: &mut Lines) -> Option<Trace> {
    let (header, separator, stages) = lines.texts.iter().take(MOST_LINES_BEFORE).find_map(|line| {
        let separator = [';', '\t', '|'].into_iter().find(|separator| line.contains(*separator)).unwrap_or(',');
        Some((line.to_string(), separator, stages(line, separator))).filter(|(.., stages)| !stages.is_empty())
    })?;
    let mut trace = Trace::new(Source::Timestamps);
    let (width, usual_mark) = (fields(&header, separator).len(), if separator == ';' { ',' } else { '.' });
    lines.offer(|line| {
        let cells = Some(fields(line, separator)).filter(|cells| cells.len() == width).unwrap_or_default();
        let before = trace.ranges.len();
        for (at, label, unit) in &stages {
            let length = cells.get(*at).and_then(|cell| {
                let mark = if cell.contains(usual_mark) || separator != ';' {
                    mark_in(cell).unwrap_or(usual_mark)
                } else {
                    '.'
                };
                Decimal::parse(cell, mark)?.times(*unit)
            });
            length.into_iter().for_each(|length| trace.add_length("timestamps", label, length));
        }
        trace.ranges.len() > before || line == header
    });
    (!trace.ranges.is_empty()).then_some(trace)
}
