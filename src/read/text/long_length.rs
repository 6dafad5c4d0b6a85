//! Minutes, hours and days as people type them in a flag. In a log, `m`, `h` and `d` may mean anything.

use super::cells::{Decimal, Parsed, is_letter, whole};
use super::parse_unit;
use crate::base::{Duration, days, secs};
use nom::Parser;
use nom::bytes::complete::take_while1;
use nom::character::complete::{char, space0};
use nom::combinator::map_opt;
use nom::multi::many_m_n;
use nom::sequence::terminated;

/// Parses a duration such as `2h`, `1.5 hours`, `1h30m`, `3d` or `1:30:00`.
pub fn parse_long_length(text: &str) -> Option<Duration> {
    let in_units = many_m_n(1, 4, terminated(part, space0)).map(|parts| parts.into_iter().sum());
    whole(text.trim(), in_units).or_else(|| whole(text.trim(), clock))
}

fn number(input: &str) -> Parsed<'_, Decimal> {
    map_opt(take_while1(|c: char| c.is_ascii_digit() || c == '.'), |digits| Decimal::parse(digits, '.')).parse(input)
}

fn part(input: &str) -> Parsed<'_, Duration> {
    let unit = |word: &str| match word.to_lowercase().as_str() {
        "m" => Some(secs(60)),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(secs(3600)),
        "d" | "day" | "days" => Some(days(1)),
        other => parse_unit(other),
    };
    map_opt((number, space0, take_while1(is_letter)), |(number, _, word)| number.time(unit(word)?)).parse(input)
}

/// Parses `hours:minutes:seconds`. All three parts are needed, since `1:30` could be minutes or hours.
fn clock(input: &str) -> Parsed<'_, Duration> {
    let parts = (terminated(number, char(':')), terminated(number, char(':')), number);
    map_opt(parts, |(hours, minutes, seconds)| {
        Some(hours.time(secs(3600))? + minutes.time(secs(60))? + seconds.time(secs(1))?)
    })
    .parse(input)
}
