//! Lengths of time in a program's own output, such as `Inference #1 took 9.58s`. `timings` finds those of one line,
//! and this file decides, by the whole text, how to read their numbers.

mod labels;
mod series;
mod sifting;
mod timings;

use super::cells::mark_in;
use super::lengths::{self, LineFigures, Timed};
use super::time_words::is_countdown;
use super::{Lines, parse_length};
use crate::base::{Duration, secs};
use crate::read::format::{ClockPriority, Format, Reader};
use crate::read::{DecimalMark, Options};
use crate::trace::Builder;
use anyhow::{Result, bail};
use std::collections::BTreeMap;
use timings::{LoggedTiming, timings};

pub const FORMAT: Format =
    Format { label: "log lines", standing: ClockPriority::OwnTimes, reader: Reader::Lines { only_alone: false, read } };

/// "name: 5 ms" might be a setting, unless it comes this often.
const MIN_REPEATS: usize = 3;

/// A line's number, and its timings.
type LineTimings = (usize, Vec<LoggedTiming>);

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let is_alone = !lines.understood.contains(&true);
    let free = (0..lines.texts.len()).filter(|line| !lines.understood[*line]);
    let mut found: Vec<LineTimings> =
        free.map(|line| (line, timings(&lines.texts[line], options.field.as_deref()))).collect();
    found.retain(|(_, timings)| !timings.is_empty());
    sifting::sift(&mut found, is_alone, trace);
    let unit = bare_unit(&found, is_alone, options, trace)?;
    let mark = decimal_mark(&found, options, trace);
    let starts = series::starts(lines, &found);
    let mut series: Vec<Vec<LineFigures>> = vec![Vec::new(); starts.len() + 1];
    for (line, timings) in found {
        let timed = |timing: LoggedTiming| Some(Timed { length: timing.length(mark, unit)?, label: timing.label });
        let row: LineFigures = timings.into_iter().filter_map(timed).collect();
        if !row.is_empty() {
            lines.understood[line] = true;
            series[starts.partition_point(|start| *start < line)].push(row);
        }
    }
    lengths::add(series, "log", options.field.as_deref(), trace);
    Ok(!trace.ranges.is_empty())
}

/// The commas of `took 12,500,000 us` part no cells.
pub fn has_grouped_time(line: &str) -> bool {
    timings(line, None).iter().any(|timing| timing.number.matches(',').count() > 1 && !timing.number.contains('.'))
}

/// Too few of them may be why a text was refused.
pub fn has_times(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.windows(2).any(|pair| parse_length(&pair.concat()).is_some()) || !timings(line, None).is_empty()
}

fn all(found: &[LineTimings]) -> impl Iterator<Item = &LoggedTiming> + Clone {
    found.iter().flat_map(|(_, timings)| timings)
}

fn repeats(found: &[LineTimings]) -> BTreeMap<String, usize> {
    let mut repeats: BTreeMap<String, usize> = BTreeMap::new();
    for timing in all(found) {
        *repeats.entry(timing.label.clone()).or_default() += 1;
    }
    repeats
}

/// For the times that name no unit. Beside a profiler's tables they are left alone.
fn bare_unit(
    found: &[LineTimings],
    is_alone: bool,
    options: &Options,
    trace: &mut Builder,
) -> Result<Option<Duration>> {
    let bare = || all(found).filter(|timing| timing.unit.is_none());
    let Some(first) = bare().next().filter(|_| is_alone && options.unit.is_none()) else { return Ok(options.unit) };
    if bare().any(|timing| timing.number.contains(['.', ','])) {
        trace
            .warnings
            .push("Times with no unit were read as seconds. If they are not, pass --unit ms, us or ns.".into());
        return Ok(Some(secs(1)));
    }
    if all(found).all(|timing| timing.unit.is_none() || is_countdown(&timing.label)) {
        bail!(
            "looks like a timing log, but its times, such as {}, have no unit. Pass --unit s, ms, us or ns",
            first.number
        );
    }
    trace.warnings.push("Whole numbers with no unit were left out. To read them, pass --unit s, ms, us or ns.".into());
    Ok(None)
}

/// For the numbers that do not show their own.
fn decimal_mark(found: &[LineTimings], options: &Options, trace: &mut Builder) -> char {
    if let Some(chosen) = options.decimal {
        return if chosen == DecimalMark::Comma { ',' } else { '.' };
    }
    let numbers = all(found).map(|timing| timing.number.as_str());
    if let Some(mark) = numbers.clone().find_map(mark_in) {
        return mark;
    }
    if let Some(number) = numbers.clone().find(|number| number.contains(',')) {
        trace.warnings.push(format!(
            "The comma in {number} was read as grouping thousands. If it marks decimals, pass --decimal comma."
        ));
    }
    '.'
}
