//! Turns the time cells of the user's own table into spans: their decimal mark, unit and clock.

use super::cells::{Decimal, is_letter, mark_in, parse_unit};
use crate::read::{DecimalMark, Options, OwnClock};
use crate::trace::{Builder, Captured, Clock, Duration, Instant, Span, days, micros, millis, nanos, secs};
use anyhow::{Result, bail};
use chrono::{DateTime, NaiveDateTime, NaiveTime, Timelike};

/// A number that reads as a date from 2010 to 2050 in some unit is taken for an epoch time.
const EPOCH_TIMES: std::ops::Range<Duration> = secs(1_262_304_000)..secs(2_524_608_000);

pub struct TimeCells<'a> {
    pub cells: Vec<&'a str>,
    /// From the header.
    pub unit: Option<Duration>,
}

pub struct Times<'a> {
    pub start: Option<TimeCells<'a>>,
    pub end: Option<TimeCells<'a>>,
    pub length: Option<TimeCells<'a>>,
    pub separator: char,
}

/// A cell's number, and the unit that follows it.
fn split_unit(cell: &str) -> (&str, Option<Duration>) {
    let number = cell.trim_end_matches(is_letter);
    parse_unit(&cell[number.len()..]).map_or((cell, None), |unit| (number.trim_end(), Some(unit)))
}

/// A date and time, or a time of day, and whether it names its zone.
fn date(cell: &str) -> Option<(Duration, bool)> {
    if !cell.contains(':') {
        return None;
    }
    let cell = cell.to_uppercase().replace(',', ".").replace('/', "-").replace(" UTC", "Z").replacen(
        ' ',
        "T",
        usize::from(cell.len() > 18),
    );
    if let Ok(zoned) = DateTime::parse_from_str(&cell, "%Y-%m-%dT%H:%M:%S%.f%#z") {
        return Some((nanos(zoned.timestamp_nanos_opt()?), true));
    }
    let dated = NaiveDateTime::parse_from_str(&cell, "%Y-%m-%dT%H:%M:%S%.f")
        .ok()
        .and_then(|time| time.and_utc().timestamp_nanos_opt())
        .map(nanos);
    let of_day = || {
        NaiveTime::parse_from_str(&cell, "%H:%M:%S%.f")
            .ok()
            .map(|time| secs(time.num_seconds_from_midnight().into()) + nanos(time.nanosecond().into()))
    };
    dated.or_else(of_day).map(|time| (time, false))
}

pub fn looks_like_time(cell: &str) -> bool {
    let number = split_unit(cell).0;
    Decimal::parse(number, '.').or_else(|| Decimal::parse(number, ',')).is_some() || date(cell).is_some()
}

impl Times<'_> {
    /// One span for each row, or `None` where its cells cannot be read. Sets the trace's clock.
    pub fn resolve(&self, options: &Options, trace: &mut Builder) -> Result<Vec<Option<Span>>> {
        let mark = self.decimal_mark(options, trace)?;
        let moments = self.start.as_ref().or(self.end.as_ref());
        let named = [&self.start, &self.end].into_iter().flatten().find_map(|column| column.unit);
        let unit = named.or(options.unit).or_else(|| epoch_unit(moments?, mark));
        let mut times =
            |column: &Option<TimeCells>| column.as_ref().map(|column| column.times(mark, unit, trace)).transpose();
        let (starts, ends, lengths) = (times(&self.start)?, times(&self.end)?, times(&self.length)?);
        trace.warnings.dedup();
        let at = |reading: Duration| Instant::ZERO + reading;
        let spans = match (starts, ends, lengths) {
            (Some(starts), Some(ends), _) => pair(starts, ends, |start, end| Span::new(at(start), at(end))),
            (Some(starts), None, Some(lengths)) => {
                pair(starts, lengths, |start, length| Span::lasting(at(start), length))
            }
            (None, Some(ends), Some(lengths)) => {
                pair(ends, lengths, |end, length| Span::new(at(end - length), at(end)))
            }
            (.., lengths) => {
                trace.captured |= Captured::LENGTHS_ONLY;
                return Ok(end_to_end(lengths.unwrap_or_default()));
            }
        };
        if spans.len() > 1 && spans.iter().flatten().all(|span| span.is_empty()) {
            bail!(
                "has no row that ends after it starts. Its times may have been rounded, as spreadsheets do: save it with all digits"
            );
        }
        let first = spans.iter().flatten().next().map_or(Duration::ZERO, |span| span.start.since_zero());
        let is_date = EPOCH_TIMES.contains(&first);
        let zero = Some(Duration::ZERO);
        trace.clock = match (options.clock, moments.and_then(|column| date(column.cells[0]))) {
            (Some(OwnClock::Epoch), _) | (None, Some((_, true))) => Clock { epoch: zero, ..Clock::default() },
            (None, Some((_, false))) if is_date => Clock { local: zero, ..Clock::default() },
            (None, None) if is_date => Clock { epoch: zero, ..Clock::default() },
            _ => Clock { monotonic: zero, ..Clock::default() },
        };
        Ok(spans)
    }

    fn decimal_mark(&self, options: &Options, trace: &mut Builder) -> Result<char> {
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

/// A column's times, with `None` for each cell that holds none.
type Readings = Vec<Option<Duration>>;

fn pair(a: Readings, b: Readings, span: impl Fn(Duration, Duration) -> Span) -> Vec<Option<Span>> {
    a.into_iter().zip(b).map(|(a, b)| Some(span(a?, b?))).collect()
}

fn end_to_end(lengths: Readings) -> Vec<Option<Span>> {
    let (mut spans, mut now) = (Vec::new(), Instant::ZERO);
    for length in lengths {
        spans.push(length.map(|length| Span::lasting(now, length)));
        now += length.unwrap_or_default();
    }
    spans
}

/// The unit in which a column's numbers are dates that lie within a day or so of each other.
fn epoch_unit(column: &TimeCells, mark: char) -> Option<Duration> {
    let (first, last) = (Decimal::parse(column.cells.first()?, mark)?, Decimal::parse(column.cells.last()?, mark)?);
    [secs(1), millis(1), micros(1), nanos(1)].into_iter().find(|&unit| {
        first
            .time(unit)
            .zip(last.time(unit))
            .is_some_and(|(first, last)| EPOCH_TIMES.contains(&first) && (last - first).abs() < days(2))
    })
}

impl TimeCells<'_> {
    fn times(&self, mark: char, shared_unit: Option<Duration>, trace: &mut Builder) -> Result<Readings> {
        let bare = || self.cells.iter().filter_map(|cell| Decimal::parse(cell, mark));
        let unit = match self.unit.or(shared_unit) {
            Some(unit) => unit,
            None if bare().next().is_none() => secs(1),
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
                secs(1)
            }
        };
        let time = |cell: &&str| {
            let (number, own_unit) = split_unit(cell);
            date(cell).map(|(time, _)| time).or_else(|| Decimal::parse(number, mark)?.time(own_unit.unwrap_or(unit)))
        };
        Ok(self.cells.iter().map(time).collect())
    }
}
