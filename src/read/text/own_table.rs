//! The user's own timestamps as a table: finds its separator, its header and its rows.

use super::Lines;
use super::cells::{is_letter, parse_unit};
use super::fields::fields;
use super::own_times::{TimeCells, Times, looks_like_time};
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{Builder, Duration, days};
use anyhow::{Result, bail};

pub const FORMAT: Format =
    Format { label: "own timestamps", standing: Standing::OwnTimes, reader: Reader::Lines { only_alone: true, read } };

const SEPARATORS: [char; 5] = [',', ';', '\t', '|', ' '];
/// A header may follow this many lines of titles or program output.
pub const MOST_LINES_BEFORE: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Label,
    Thread,
    Start,
    End,
    Length,
}

/// The words that give a column its role. An earlier role wins, so `thread name` is no label.
const ROLES: [(Role, &[&str]); 5] = [
    (Role::Thread, &["thread", "tid", "threadid", "worker"]),
    (Role::Start, &["start", "begin", "started", "starttime", "t0", "from"]),
    (Role::End, &["end", "stop", "finish", "ended", "finished", "endtime", "t1", "to"]),
    (Role::Length, &["duration", "dur", "elapsed", "latency", "length", "took"]),
    (Role::Label, &["label", "name", "event", "stage", "task", "phase", "range", "function", "op", "step"]),
];

struct Layout {
    separator: char,
    /// Each column's role and unit.
    columns: Vec<(Option<Role>, Option<Duration>)>,
    /// The line of the header, or of the first row where there is none.
    first_line: usize,
}

impl Layout {
    fn find(&self, role: Role) -> Option<usize> {
        self.columns.iter().position(|column| column.0 == Some(role))
    }
}

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let Some(layout) = with_header(lines).or_else(|| without_header(lines)) else { return Ok(false) };
    let timed: Vec<usize> =
        [Role::Start, Role::End, Role::Length].into_iter().filter_map(|role| layout.find(role)).collect();
    let header = fields(&lines.texts[layout.first_line], layout.separator);
    let cut_off = lines.texts.len() - 1;
    let mut rows: Vec<(usize, Vec<String>)> = Vec::new();
    for (number, line) in lines.texts.iter().enumerate().skip(layout.first_line) {
        let cells = fields(line, layout.separator);
        if cells.iter().skip(header.len()).any(|cell| looks_like_time(cell))
            && timed.iter().all(|&at| looks_like_time(&cells[at]))
        {
            bail!(
                "line {} has more cells than the header. If commas are its decimal marks, separate the cells with semicolons",
                number + 1
            );
        }
        if timed.iter().all(|&at| cells.get(at).is_some_and(|cell| looks_like_time(cell))) && !line.starts_with('#') {
            rows.push((number, cells));
        } else {
            lines.understood[number] = cells == header;
        }
    }
    // A spreadsheet's row of sums is no event.
    let is_sum = |cells: &[String]| ["total", "sum"].iter().any(|word| cells[0].eq_ignore_ascii_case(word));
    if rows.len() > 1 && rows.iter().position(|(_, cells)| is_sum(cells)) == Some(rows.len() - 1) {
        rows.pop();
    }
    if rows.is_empty() {
        bail!(
            "has a header of timestamps on line {}, but no row under it with times that can be read, as numbers or ISO 8601 dates",
            layout.first_line + 1
        );
    }
    let column = |role| {
        let at = layout.find(role)?;
        Some(TimeCells {
            cells: rows.iter().map(|(_, cells)| cells[at].as_str()).collect(),
            unit: layout.columns[at].1,
        })
    };
    let times = Times {
        start: column(Role::Start),
        end: column(Role::End),
        length: column(Role::Length),
        separator: layout.separator,
    };
    let spans = times.resolve(options, trace)?;
    for ((line, cells), span) in rows.iter().zip(spans) {
        // A last line that was cut inside its last number ends before it starts.
        let Some(span) = span.filter(|span| *line != cut_off || span.end >= span.start) else { continue };
        let text = |role, otherwise| {
            layout
                .find(role)
                .and_then(|at| cells.get(at))
                .filter(|cell| !cell.is_empty())
                .map_or(otherwise, String::as_str)
        };
        let thread = trace.labelled_thread(text(Role::Thread, "timestamps"));
        trace.add_own_range(span, thread, text(Role::Label, "iteration"));
        lines.understood[*line] = true;
    }
    trace.drop_impossible(days(1));
    trace.rebase();
    Ok(true)
}

/// The words of a title such as `Start (ms)`, `start_ms` or `startMs`.
pub fn words_of(title: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in title.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced
        .to_lowercase()
        .replace('\u{3bc}', "u")
        .split(|c: char| !is_letter(c) && !c.is_numeric())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

fn with_header(lines: &Lines) -> Option<Layout> {
    let candidates =
        (0..lines.texts.len().min(MOST_LINES_BEFORE)).flat_map(|line| SEPARATORS.map(|separator| (line, separator)));
    candidates.into_iter().find_map(|(first_line, separator)| {
        let titles: Vec<Vec<String>> =
            fields(&lines.texts[first_line], separator).iter().map(|title| words_of(title)).collect();
        let role = |words: &[String]| {
            ROLES
                .iter()
                .find(|(_, names)| words.len() <= 4 && words.iter().any(|word| names.contains(&word.as_str())))
                .map(|(role, _)| *role)
        };
        let columns = titles.iter().map(|words| (role(words), words.iter().find_map(|word| parse_unit(word))));
        let mut layout = Layout { separator, columns: columns.collect(), first_line };
        // A bare "time" is the start beside an end or a length, and otherwise the length.
        if let Some(at) = (0..titles.len()).find(|&at| {
            layout.columns[at].0.is_none()
                && titles[at].first().is_some_and(|word| ["time", "timestamp", "ts"].contains(&word.as_str()))
        }) {
            let has_other = layout.find(Role::End).or(layout.find(Role::Length)).is_some();
            layout.columns[at].0 = Some(if has_other { Role::Start } else { Role::Length });
        }
        let has = |role| layout.find(role).is_some();
        let known = layout.columns.iter().filter(|column| column.0.is_some()).count();
        // Prose splits at spaces too, so there every word must be a column's title.
        let is_header = if separator == ' ' { known == titles.len() } else { known >= 2 }
            && !titles.iter().flatten().any(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let has_times = has(Role::Length) || has(Role::Start) && has(Role::End);
        if is_header && known >= 2 && has_times { Some(layout) } else { None }
    })
}

/// Rows of `label,thread,start,end` or `label,start,end` with nothing above them.
fn without_header(lines: &Lines) -> Option<Layout> {
    let first_line = lines.texts.iter().position(|line| !line.trim().is_empty())?;
    SEPARATORS[..4].iter().find_map(|&separator| {
        let cells = fields(&lines.texts[first_line], separator);
        let roles: &[Role] = match cells.len() {
            3 => &[Role::Label, Role::Start, Role::End],
            4 => &[Role::Label, Role::Thread, Role::Start, Role::End],
            _ => return None,
        };
        let fits = !looks_like_time(&cells[0]) && cells[cells.len() - 2..].iter().all(|cell| looks_like_time(cell));
        if !fits {
            return None;
        }
        Some(Layout { separator, columns: roles.iter().map(|role| (Some(*role), None)).collect(), first_line })
    })
}
