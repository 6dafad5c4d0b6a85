//! Turns the time cells of the user's own table into spans: their decimal mark, unit and clock.

use super::cells::{Decimal, is_letter, mark_in, parse_unit};
use crate::read::{DecimalMark, Options, OwnClock};
use crate::trace::*;
use anyhow::{Result, bail};
use chrono::{DateTime, NaiveDateTime, NaiveTime, Timelike};

/// A number that reads as a date from 2010 to 2050 in some unit is taken for an epoch time.
const EPOCH_SECONDS: std::ops::Range<Nanos> = 1_262_304_000..2_524_608_000;

pub struct Column<'a> {
    pub cells: Vec<&'a str>,
    /// From the header.
    pub unit: Option<Nanos>,
}

pub struct Times<'a> {
    pub start: Option<Column<'a>>,
    pub end: Option<Column<'a>>,
    pub length: Option<Column<'a>>,
    pub separator: char,
}

/// A cell's number, and the unit that follows it.
fn split_unit(cell: &str) -> (&str, Option<Nanos>) {
    let number = cell.trim_end_matches(is_letter);
    parse_unit(&cell[number.len()..]).map_or((cell, None), |unit| (number.trim_end(), Some(unit)))
}

/// A date and time, or a time of day, and whether it names its zone.
fn date(cell: &str) -> Option<(Nanos, bool)> {
    if !cell.contains(':') {
        return None;
    }
    let cell = cell.to_uppercase().replace(',', ".").replace('/', "-").replace(" UTC", "Z").replacen(
        ' ',
        "T",
        usize::from(cell.len() > 18),
    );
    if let Ok(zoned) = DateTime::parse_from_str(&cell, "%Y-%m-%dT%H:%M:%S%.f%#z") {
        return Some((zoned.timestamp_nanos_opt()?, true));
    }
    let dated = NaiveDateTime::parse_from_str(&cell, "%Y-%m-%dT%H:%M:%S%.f")
        .ok()
        .and_then(|time| time.and_utc().timestamp_nanos_opt());
    let of_day = || {
        NaiveTime::parse_from_str(&cell, "%H:%M:%S%.f")
            .ok()
            .map(|time| Nanos::from(time.num_seconds_from_midnight()) * SECOND + Nanos::from(time.nanosecond()))
    };
    dated.or_else(of_day).map(|time| (time, false))
}

pub fn looks_like_time(cell: &str) -> bool {
    let number = split_unit(cell).0;
    Decimal::parse(number, '.').or_else(|| Decimal::parse(number, ',')).is_some() || date(cell).is_some()
}

impl Times<'_> {
    /// One span for each row, or `None` where its cells cannot be read. Sets the trace's clock.
    pub fn resolve(&self, options: &Options, trace: &mut Trace) -> Result<Vec<Option<Span>>> {
        let mark = self.decimal_mark(options, trace)?;
        let moments = self.start.as_ref().or(self.end.as_ref());
        let named = [&self.start, &self.end].into_iter().flatten().find_map(|column| column.unit);
        let unit = named.or_else(|| epoch_unit(moments?, mark).filter(|_| options.unit.is_none())).or(options.unit);
        let mut times =
            |column: &Option<Column>| column.as_ref().map(|column| column.times(mark, unit, trace)).transpose();
        let (starts, ends, lengths) = (times(&self.start)?, times(&self.end)?, times(&self.length)?);
        trace.warnings.dedup();
        let pair = |a: Vec<Option<Nanos>>, b: Vec<Option<Nanos>>, span: fn(Nanos, Nanos) -> Span| {
            a.into_iter().zip(b).map(|(a, b)| Some(span(a?, b?))).collect()
        };
        let spans: Vec<Option<Span>> = match (starts, ends, lengths) {
            (Some(starts), Some(ends), _) => pair(starts, ends, Span::new),
            (Some(starts), None, Some(lengths)) => {
                pair(starts, lengths, |start, length| Span::new(start, start.saturating_add(length)))
            }
            (None, Some(ends), Some(lengths)) => {
                pair(ends, lengths, |end, length| Span::new(end.saturating_sub(length), end))
            }
            (.., lengths) => {
                trace.captured.lengths_only = true;
                let mut now: Nanos = 0;
                let next = |length: Option<Nanos>| {
                    let start = now;
                    now = now.saturating_add(length?);
                    Some(Span::new(start, now))
                };
                return Ok(lengths.into_iter().flatten().map(next).collect());
            }
        };
        if spans.len() > 1 && spans.iter().flatten().all(|span| span.len() == 0) {
            bail!(
                "has no row that ends after it starts. Its times may have been rounded, as spreadsheets do: save it with all digits"
            );
        }
        let first = spans.iter().flatten().next().map_or(0, |span| span.start);
        let is_date = EPOCH_SECONDS.contains(&(first / SECOND));
        let zero = Some(0);
        trace.clock = match (options.clock, moments.and_then(|column| date(column.cells[0]))) {
            (Some(OwnClock::Epoch), _) | (None, Some((_, true))) => Clock { epoch: zero, ..Clock::default() },
            (None, Some((_, false))) if is_date => Clock { local: zero, ..Clock::default() },
            (None, None) if is_date => Clock { epoch: zero, ..Clock::default() },
            _ => Clock { monotonic: zero, ..Clock::default() },
        };
        Ok(spans)
    }

    fn decimal_mark(&self, options: &Options, trace: &mut Trace) -> Result<char> {
        if let Some(chosen) = options.decimal {
            return Ok(if chosen == DecimalMark::Comma { ',' } else { '.' });
        }
        let cells = [&self.start, &self.end, &self.length].into_iter().flatten().flat_map(|column| &column.cells);
        let mut numbers = cells.filter(|cell| !cell.contains(':')).map(|cell| split_unit(cell).0);
        if let Some(mark) = numbers.clone().find_map(mark_in) {
            return Ok(mark);
        }
        match numbers.find(|number| number.contains(',')) {
            None => Ok('.'),
            Some(number) if self.separator == ';' => {
                trace.warnings.push(format!(
                    "The comma in {number} was read as a decimal mark. If it groups thousands, pass --decimal point."
                ));
                Ok(',')
            }
            Some(number) => bail!(
                "has numbers such as {number}, whose comma may mark decimals or thousands. Pass --decimal comma or --decimal point"
            ),
        }
    }
}

/// The unit in which a column's numbers are dates that lie within a day or so of each other.
fn epoch_unit(column: &Column, mark: char) -> Option<Nanos> {
    let (first, last) = (Decimal::parse(column.cells.first()?, mark)?, Decimal::parse(column.cells.last()?, mark)?);
    [SECOND, MILLI, MICRO, 1].into_iter().find(|&unit| {
        first
            .times(unit)
            .zip(last.times(unit))
            .is_some_and(|(first, last)| EPOCH_SECONDS.contains(&(first / SECOND)) && (last - first).abs() < 2 * DAY)
    })
}

impl Column<'_> {
    fn times(&self, mark: char, shared_unit: Option<Nanos>, trace: &mut Trace) -> Result<Vec<Option<Nanos>>> {
        let bare = || self.cells.iter().filter_map(|cell| Decimal::parse(cell, mark));
        let unit = match self.unit.or(shared_unit) {
            Some(unit) => unit,
            None if bare().next().is_none() => SECOND,
            None if bare().all(Decimal::is_whole) => {
                bail!(
                    "has whole numbers such as {} with no unit, which could be s, ms, us or ns. Pass --unit, or name it in the header: start_ms",
                    self.cells[0]
                )
            }
            None => {
                trace.warnings.push(
                    "The timestamps name no unit, and were read as seconds. If they are not, pass --unit ms, us or ns."
                        .into(),
                );
                SECOND
            }
        };
        let time = |cell: &&str| {
            let (number, own_unit) = split_unit(cell);
            date(cell).map(|(time, _)| time).or_else(|| Decimal::parse(number, mark)?.times(own_unit.unwrap_or(unit)))
        };
        Ok(self.cells.iter().map(time).collect())
    }
}
