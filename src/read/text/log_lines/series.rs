//! Where a log goes on with another run, as when someone pastes the fast one under the slow one.

use super::{LineTimings, MIN_REPEATS, label_counts};
use crate::base::{Duration, interpolated_median, ratio, secs};
use crate::read::text::time_words::is_average;
use crate::read::text::{Lines, says_something};

/// A log holds at most this many series. A line that comes more often is part of the loop, and no header. A guess.
const MAX_SERIES: usize = 6;
/// Loops under separate titles are different runs if one takes at least this many times as long as its neighbour. A
/// guess.
const MIN_SPEED_RATIO: f64 = 1.25;

/// The index of the line before each series but the first, in ascending order.
pub fn starts(lines: &Lines, logged: &[LineTimings]) -> Vec<usize> {
    let repeats = label_counts(logged);
    let in_loop =
        logged.iter().filter(|(_, timings)| timings.iter().any(|timing| repeats[&timing.label] >= MIN_REPEATS));
    let in_loop: Vec<&LineTimings> = in_loop.collect();
    let Some((first, _)) = in_loop.first() else { return Vec::from_iter(second_block(logged)) };
    repeated_header(lines, logged, *first).or_else(|| other_titles(lines, &in_loop)).unwrap_or_default()
}

/// The line before a second list of the same stages, or a second average. Such a log holds two runs and no loop.
fn second_block(logged: &[LineTimings]) -> Option<usize> {
    let repeats = label_counts(logged);
    let twice: Vec<&String> = repeats.iter().filter(|(_, count)| **count == 2).map(|(label, _)| label).collect();
    let lines: Vec<&LineTimings> =
        logged.iter().filter(|(_, timings)| timings.iter().any(|timing| repeats[&timing.label] == 2)).collect();
    let are_averages = !twice.is_empty() && twice.iter().all(|label| is_average(label));
    if lines.len() <= 2 && !are_averages {
        return None;
    }
    let again = lines.iter().skip(1).position(|(_, timings)| timings[0].label == lines[0].1[0].label)?;
    let last = lines[again].0;
    let next = lines[again + 1].0;
    if are_averages || next > last + 1 { Some(next - 1) } else { None }
}

/// The lines that repeat a header from above the loop's `first` line, if a loop follows each of them.
fn repeated_header(lines: &Lines, logged: &[LineTimings], first: usize) -> Option<Vec<usize>> {
    let has_loop = |part: &[LineTimings]| label_counts(part).values().any(|count| *count >= MIN_REPEATS);
    let starts_of = |header: usize| {
        let is_same = |line: &usize| lines.texts[*line].trim() == lines.texts[header].trim();
        let starts: Vec<usize> = (first..lines.texts.len()).filter(is_same).take(MAX_SERIES).collect();
        let series_of = |(line, _): &LineTimings| starts.partition_point(|start| start < line);
        let parts: Vec<&[LineTimings]> = logged.chunk_by(|a, b| series_of(a) == series_of(b)).collect();
        let is_header = (1..MAX_SERIES).contains(&starts.len()) && parts.len() > starts.len();
        if is_header && parts.into_iter().all(has_loop) { Some(starts) } else { None }
    };
    (0..first).rev().filter(|line| says_something(&lines.texts[*line])).take(MAX_SERIES).find_map(starts_of)
}

/// The line before each further loop, if the log is a few unbroken loops, each under a title and at a speed of its own.
/// A warm-up or an epoch is part of its run.
fn other_titles(lines: &Lines, in_loop: &[&LineTimings]) -> Option<Vec<usize>> {
    let blocks: Vec<&[&LineTimings]> = in_loop.chunk_by(|a, b| a.0 + 1 == b.0).take(MAX_SERIES + 1).collect();
    let label = &in_loop.first()?.1[0].label;
    let typical = |block: &&[&LineTimings]| {
        let title = lines.texts[..block[0].0].iter().rfind(|line| says_something(line))?.to_lowercase();
        let labelled = block.iter().flat_map(|(_, timings)| timings).filter(|timing| timing.label == *label);
        let lengths: Vec<Duration> = labelled.filter_map(|timing| timing.length('.', Some(secs(1)))).collect();
        let is_part = title.contains("warm") || title.contains("epoch");
        if lengths.len() >= MIN_REPEATS && !is_part { Some(interpolated_median(lengths)) } else { None }
    };
    let times: Vec<Duration> = blocks.iter().map(typical).collect::<Option<_>>()?;
    let differ = times.windows(2).all(|pair| ratio(pair[0].max(pair[1]), pair[0].min(pair[1])) >= MIN_SPEED_RATIO);
    if differ && blocks.len() <= MAX_SERIES {
        Some(blocks[1..].iter().map(|block| block[0].0 - 1).collect())
    } else {
        None
    }
}
