//! Tables with one line for each GPU operation: `nvprof --print-gpu-trace`, and nsys's `cuda_gpu_trace` report.

use super::Lines;
use super::cells::{Decimal, Parsed, count, fields, length, mark_in, parse_unit, whole};
use crate::trace::*;
use nom::Parser;
use nom::bytes::complete::{tag, take_till1};
use nom::character::complete::{char, space0, space1, u32};
use nom::combinator::opt;
use nom::sequence::{delimited, preceded};

/// The legend that nvprof prints under the table.
const LEGEND: [&str; 5] = ["Regs:", "SSMem:", "DSMem:", "SrcMemType:", "DstMemType:"];

#[derive(Default)]
struct Entry {
    span: Span,
    name: String,
    shape: Shape,
    /// "TITAN Xp (0)".
    device: String,
    stream: u32,
}

pub fn read(lines: &mut Lines) -> Option<Trace> {
    let mut trace = Trace::new(Source::GpuTrace);
    let mut table: Option<Table> = None;
    lines.offer(|line| {
        if line.contains("Start")
            && line.contains("Duration")
            && line.contains("Name")
            && (line.contains("Strm") || line.contains("Stream"))
        {
            table = Some(Table::new(line));
            return true;
        }
        match nvprof_entry(line).or_else(|| table.as_ref()?.entry(line)) {
            Some(entry) => add(&mut trace, entry),
            None => {
                return table.as_mut().is_some_and(|table| table.learn(line))
                    || LEGEND.iter().any(|word| line.trim_start().starts_with(word));
            }
        }
        true
    });
    (!trace.ops.is_empty()).then_some(trace)
}

fn add(trace: &mut Trace, entry: Entry) {
    let lower = entry.name.to_lowercase();
    let kind = match lower.strip_prefix("[cuda memcpy ") {
        Some(way) if way.starts_with("hto") || way.starts_with("host-to-d") => OpKind::Upload,
        Some(way) if way.contains("toh") || way.contains("to-host") => OpKind::Download,
        Some(_) => OpKind::DeviceCopy,
        None if lower.starts_with("[cuda memset") => OpKind::Memset,
        None if lower.starts_with("[unified memory") => OpKind::DeviceCopy,
        None => OpKind::Kernel,
    };
    // nvprof ends a kernel's name with its correlation id.
    let plain = entry
        .name
        .rsplit_once(" [")
        .filter(|(_, id)| id.trim_end_matches(']').chars().all(|c| c.is_ascii_digit()))
        .map_or(&*entry.name, |(name, _)| name);
    let name = trace.names.intern(if kind == OpKind::Kernel { plain } else { kind.label() });
    let (gpu, device) = entry
        .device
        .rsplit_once(" (")
        .map_or((&*entry.device, None), |(gpu, id)| (gpu, id.trim_end_matches(')').parse().ok()));
    let device = device.unwrap_or(0);
    trace
        .platform
        .gpus
        .entry(device)
        .or_insert_with(|| Gpu { name: words::cut(&printable(gpu), 60), ..Gpu::default() });
    let (stream, shape) =
        (trace.add_stream(Stream { device, number: entry.stream, ..Stream::default() }), trace.add_shape(entry.shape));
    trace.ops.push(Op { span: entry.span, stream, kind, name, shape, correlation: 0 });
}

/// `(32768 1 1)`: the product.
fn extent(input: &str) -> Parsed<'_, u64> {
    let triple = delimited((space1, char('(')), (u32, space1, u32, space1, u32), char(')'));
    triple.map(|(x, _, y, _, z)| (u64::from(x) * u64::from(y)).saturating_mul(z.into())).parse(input)
}

/// `256.00MB`, where nvprof's K is 1024.
fn size(cell: &str) -> Option<u64> {
    let (number, unit) = whole(cell, (take_till1(char::is_alphabetic), take_till1(|c| c == '/')))?;
    let power = ["B", "KB", "MB", "GB"].iter().position(|known| *known == unit)?;
    u64::try_from(Decimal::parse(number, '.')?.times(1 << (10 * power))?).ok()
}

/// A plain nvprof line, read by its own shape so that it needs no header and no alignment.
fn nvprof_entry(line: &str) -> Option<Entry> {
    let (rest, (start, duration, grid)) =
        (preceded(space0, length), preceded(space1, length), opt((extent, extent))).parse(line).ok()?;
    let tokens: Vec<&str> = rest.split_whitespace().collect();
    let is_device = |token: &str| whole(token, (tag("("), u32, tag(")"))).is_some();
    let device =
        tokens.windows(4).position(|four| is_device(four[0]) && (count(four[2]).is_some() || four[2] == "-"))?;
    let is_figure = |token: &&str| {
        *token == "-"
            || size(token).is_some()
            || token.ends_with("/s")
            || ["Device", "Pageable", "Pinned", "Managed", "Array"].contains(token)
    };
    let figures = &tokens[..tokens[..device].iter().rposition(is_figure).map_or(0, |last| last + 1)];
    let shape = match grid {
        Some((blocks, threads)) => Shape { blocks, threads_per_block: threads as u32, ..Shape::default() },
        None => Shape {
            bytes: figures.iter().find_map(|cell| size(cell)).unwrap_or(0),
            pageable: figures.contains(&"Pageable"),
            ..Shape::default()
        },
    };
    let (name, stream) = (tokens[device + 3..].join(" "), count(tokens[device + 2]).unwrap_or(0) as u32);
    Some(Entry {
        span: Span::new(start, start + duration),
        name,
        shape,
        device: tokens[figures.len()..=device].join(" "),
        stream,
    })
}

/// A table whose cells are found by its header: CSV, or columns over a ruler of dashes.
struct Table {
    header: String,
    titles: Vec<String>,
    /// nvprof's CSV gives the units on a line of their own.
    units: Vec<String>,
    /// Where each column of a plain table starts.
    ruler: Vec<usize>,
}

impl Table {
    fn new(header: &str) -> Self {
        Self { header: header.to_owned(), titles: fields(header, ','), units: Vec::new(), ruler: Vec::new() }
    }

    /// Takes a ruler or a line of units.
    fn learn(&mut self, line: &str) -> bool {
        if line.contains("--") && line.chars().all(|c| c == '-' || c == ' ') {
            self.ruler =
                (0..line.len()).filter(|&at| line[at..].starts_with('-') && !line[..at].ends_with('-')).collect();
            self.titles = self.cells(&self.header);
        } else if line.split_once(',').is_some_and(|(first, _)| parse_unit(first).is_some()) {
            self.units = fields(line, ',');
        } else {
            return false;
        }
        true
    }

    fn cells(&self, line: &str) -> Vec<String> {
        if self.ruler.is_empty() {
            return fields(line, ',');
        }
        let ends = self.ruler[1..].iter().copied().chain([line.len()]);
        self.ruler
            .iter()
            .zip(ends)
            .map(|(&start, end)| line.get(start..end).unwrap_or_default().trim().to_owned())
            .collect()
    }

    fn entry(&self, line: &str) -> Option<Entry> {
        let cells = self.cells(line);
        let column = |names: &[&str]| {
            self.titles.iter().position(|title| names.contains(&title.split(" (").next().unwrap_or_default()))
        };
        let cell = |names: &[&str]| column(names).and_then(|at| cells.get(at)).map_or("", String::as_str);
        let unit = |names: &[&str]| {
            let at = column(names)?;
            self.titles[at].split(['(', ')']).nth(1).or(self.units.get(at).map(String::as_str))
        };
        let time = |name: &str| {
            let (text, unit) = (cell(&[name]), unit(&[name]).and_then(parse_unit).unwrap_or(1));
            if unit == 1 { text.replace('.', "") } else { text.to_owned() }
                .split_whitespace()
                .next()
                .and_then(|text| Decimal::parse(text, '.')?.times(unit))
        };
        let product = |axes: [[&str; 2]; 3]| {
            axes.iter().fold(1u64, |all, names| all.saturating_mul(count(cell(names)).unwrap_or(0) as u64))
        };
        let bytes = match (cell(&["Size"]), cell(&["Bytes"])) {
            ("", megabytes) => Decimal::parse(megabytes, mark_in(megabytes).unwrap_or('.'))
                .and_then(|size| size.times(1_000_000))
                .map(|bytes| bytes.max(0) as u64),
            (number, _) => size(&format!("{number}{}", unit(&["Size"]).unwrap_or("B"))),
        };
        let shape = Shape {
            blocks: product([["GrdX", "Grid X"], ["GrdY", "Grid Y"], ["GrdZ", "Grid Z"]]),
            threads_per_block: product([["BlkX", "Block X"], ["BlkY", "Block Y"], ["BlkZ", "Block Z"]]) as u32,
            bytes: bytes.unwrap_or(0),
            pageable: cells.iter().any(|cell| cell == "Pageable"),
            ..Shape::default()
        };
        let (start, name) = (time("Start")?, Some(cell(&["Name"])).filter(|name| !name.is_empty())?);
        let stream = count(cell(&["Strm", "Stream"])).unwrap_or(0) as u32;
        Some(Entry {
            span: Span::new(start, start + time("Duration")?),
            name: name.to_owned(),
            shape,
            device: cell(&["Device"]).to_owned(),
            stream,
        })
    }
}
