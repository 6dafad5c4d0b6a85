//! tegrastats logs, from the TX2 to the Orin.

use super::Lines;
use super::cells::{Parsed, whole};
use crate::profilers::TEGRASTATS_STAMP;
use crate::read::Options;
use crate::read::format::{Format, Reader, Standing};
use crate::trace::{BoardSample, Builder, Duration, Instant, days, nanos, secs, words};
use anyhow::Result;
use chrono::NaiveDateTime;
use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1};
use nom::character::complete::{char, digit1};
use nom::combinator::{map_res, opt, recognize, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded, terminated};

pub const FORMAT: Format =
    Format { label: "tegrastats log", standing: Standing::Board, reader: Reader::Lines { only_alone: false, read } };

/// Sensors that are missing read -256, and the PMIC of some boards always reads 100 or 50.
const COLDEST_REAL: f64 = -100.0;
/// The rails that feed a whole board, by generation.
const INPUT_RAILS: [&str; 3] = ["VDD_IN", "POM_5V_IN", "VIN"];

fn read(lines: &mut Lines, options: &Options, trace: &mut Builder) -> Result<bool> {
    let (mut samples, mut stamps) = (Vec::new(), Vec::new());
    lines.offer(|line| {
        let Some((at, sample)) = line.find("RAM ").and_then(|at| Some((at, sample(&line[at..])?))) else {
            return false;
        };
        let stamp = NaiveDateTime::parse_from_str(line[..at].trim(), TEGRASTATS_STAMP).ok();
        stamps.push(stamp.and_then(|stamp| stamp.and_utc().timestamp_nanos_opt()).map(nanos));
        samples.push(sample);
        true
    });
    if samples.is_empty() {
        return Ok(false);
    }
    let times = match stamps.into_iter().collect::<Option<Vec<Duration>>>() {
        Some(stamps) if stamps.is_sorted() => {
            trace.clock.local = Some(stamps[0]);
            spread_over_seconds(&stamps)
        }
        _ => {
            let interval = options.interval.unwrap_or(secs(1)).min(days(1));
            trace.remarks.push(format!(
                "The tegrastats lines carry no usable time; they are taken to be {} apart (--interval).",
                words::time(interval)
            ));
            (0..samples.len() as i64).map(|line| Instant::ZERO + line * interval).collect()
        }
    };
    trace.board.samples = samples.into_iter().zip(times).map(|(sample, time)| BoardSample { time, ..sample }).collect();
    trace.platform.has_jetson_log = true;
    Ok(true)
}

/// The stamps are whole seconds, so the lines of one second are spread over it.
fn spread_over_seconds(stamps: &[Duration]) -> Vec<Instant> {
    let mut times = Vec::new();
    for second in stamps.chunk_by(|a, b| a == b) {
        let start = Instant::ZERO + (second[0] - stamps[0]).min(days(365));
        times.extend((0..second.len() as i64).map(|line| start + secs(line).per(second.len())));
    }
    times
}

fn number(input: &str) -> Parsed<'_, f64> {
    map_res(recognize((opt(char('-')), digit1, opt((char('.'), digit1)))), str::parse).parse(input).and_then(
        |(rest, value): (_, f64)| {
            if value.abs() < 1e9 { Ok((rest, value)) } else { nom::combinator::fail().parse(input) }
        },
    )
}

/// `@522`, `@[522]` or `@[522,520]`: the highest.
fn clock(input: &str) -> Parsed<'_, f64> {
    let list = delimited(char('['), separated_list1(char(','), number), char(']'));
    preceded(char('@'), alt((number, list.map(|clocks| clocks.into_iter().fold(0.0, f64::max))))).parse(input)
}

/// A load, a clock, or both.
fn engine(input: &str) -> Parsed<'_, (Option<f64>, Option<f64>)> {
    (opt(terminated(number, char('%')).map(|load| load / 100.0)), opt(clock)).parse(input)
}

fn sample(line: &str) -> Option<BoardSample> {
    let tokens: Vec<&str> = line.split_whitespace().collect();
    let mut sample = BoardSample::default();
    let (mut input, mut rails) = (None, None);
    for (index, &name) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).copied().unwrap_or_default();
        let mut power = (terminated(number, opt(tag("mW"))), char('/'), number, opt(tag("mW")));
        match name {
            "RAM" => sample.ram_mb = terminated(number, char('/')).parse(next).ok().map(|(_, used)| used),
            "CPU" | "cpu" if next.starts_with('[') => {
                let core = alt((value((None, None), tag_no_case("off")), engine));
                let (cores, shared) =
                    whole(next, (delimited(char('['), separated_list1(char(','), core), char(']')), opt(clock)))?;
                sample.cpu_mhz = cores.iter().filter_map(|core| core.1).reduce(f64::max).or(shared);
                sample.cores = cores.into_iter().map(|core| core.0).collect();
            }
            "GR3D_FREQ" | "GR3D" => (sample.gpu_load, sample.gpu_mhz) = whole(next, engine).unwrap_or_default(),
            "EMC_FREQ" | "EMC" => sample.memory_mhz = whole(next, engine).and_then(|memory| memory.1),
            _ if name.starts_with("NVDLA") => {
                let mhz = whole(next, alt((value(0.0, tag_no_case("off")), clock, number)));
                sample.dla_mhz = sample.dla_mhz.into_iter().chain(mhz).reduce(f64::max);
            }
            _ if name.contains('@') && !name.starts_with("PMIC") => {
                let celsius = whole(name, delimited((take_till1(|c| c == '@'), char('@')), number, char('C')));
                sample.celsius =
                    sample.celsius.into_iter().chain(celsius.filter(|value| *value > COLDEST_REAL)).reduce(f64::max);
            }
            _ => match power.parse(next) {
                Ok(("", (milliwatts, ..))) if INPUT_RAILS.contains(&name) => input = Some(milliwatts),
                Ok(("", (milliwatts, ..))) => rails = Some(rails.unwrap_or(0.0) + milliwatts.max(0.0)),
                _ => {}
            },
        }
    }
    sample.watts = input.or(rails).map(|milliwatts: f64| milliwatts / 1000.0);
    if sample.ram_mb.is_none() || sample.cores.is_empty() {
        return None;
    }
    Some(sample)
}
