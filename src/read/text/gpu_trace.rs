//! Tables with one line for each GPU operation: `nvprof --print-gpu-trace`, and nsys's `cuda_gpu_trace` report.

use super::Lines;
use super::cells::{Decimal, Parsed, count, length, whole};
use super::table::DelimitedTable;
use crate::base::{Instant, Span};
use crate::catalog::Gpu;
use crate::read::Options;
use crate::read::format::{ClockPriority, Format, Reader};
use crate::trace::{Builder, Captured, OpKind, Shape, Stream};
use anyhow::Result;
use nom::Parser;
use nom::bytes::complete::take_till1;
use nom::character::complete::{char, space0, space1, u32};
use nom::combinator::opt;
use nom::sequence::{delimited, preceded};

pub const FORMAT: Format = Format {
    label: "GPU trace text",
    standing: ClockPriority::Profile,
    reader: Reader::Lines { only_alone: false, read },
};

/// The legend that nvprof prints under the table.
const LEGEND: [&str; 5] = ["Regs:", "SSMem:", "DSMem:", "SrcMemType:", "DstMemType:"];

struct GpuTraceRow {
    span: Span,
    name: String,
    shape: Shape,
    /// The GPU's model and number, as in "TITAN Xp (0)".
    device: String,
    stream: u32,
}

fn read(lines: &mut Lines, _: &Options, trace: &mut Builder) -> Result<bool> {
    let mut table: Option<DelimitedTable> = None;
    let mut headers: usize = 0;
    let is_nvprof = !lines.texts.iter().any(|line| line.contains("Strm"));
    lines.offer(|line| {
        if let Some(new) = ["strm", "stream"]
            .into_iter()
            .find_map(|stream| DelimitedTable::new(line, &["start", "duration", "name", "device", stream]))
        {
            table = Some(new);
            headers += 1;
            return true;
        }
        if let Some(entry) = nvprof_entry(line).or_else(|| table_entry(table.as_ref()?, line)) {
            add(trace, entry);
            return true;
        }
        table.as_mut().is_some_and(|table| table.learn(line))
            || LEGEND.iter().any(|word| line.trim_start().starts_with(word))
    });
    trace.captured |= if is_nvprof { Captured::BY_NVPROF } else { Captured::BY_RECENT_TOOLS };
    if headers > 1 {
        trace.warnings.push(format!(
            "The text holds {headers} GPU traces, which were laid on one timeline. If they are separate runs, save each \
             to a file and use `trace-lens compare`."
        ));
    }
    Ok(!trace.ops.is_empty())
}

fn add(trace: &mut Builder, entry: GpuTraceRow) {
    let lower = entry.name.to_lowercase();
    let kind = match lower.strip_prefix("[cuda memcpy ") {
        // As in a database, a copy within the host's memory is neither an upload nor a download.
        Some(direction) if direction.starts_with("htoh") || direction.starts_with("host-to-h") => OpKind::DeviceCopy,
        Some(direction) if direction.starts_with("hto") || direction.starts_with("host-to-d") => OpKind::Upload,
        Some(direction) if direction.contains("toh") || direction.contains("to-host") => OpKind::Download,
        Some(_) => OpKind::DeviceCopy,
        None if lower.starts_with("[cuda memset") => OpKind::Memset,
        None if lower.starts_with("[unified memory") => OpKind::DeviceCopy,
        None => OpKind::Kernel,
    };
    let name = if kind == OpKind::Kernel { Some(trace.name(without_correlation_id(&entry.name))) } else { None };
    let (model, number) = match entry.device.rsplit_once(" (") {
        Some((model, number)) => (model, number.trim_end_matches(')').parse().unwrap_or(0)),
        None => (&*entry.device, 0),
    };
    let gpu = trace.platform.gpu_numbered(number);
    if trace.platform.gpus[gpu].name.is_empty() {
        trace.platform.describe_gpu(Gpu { number, ..Gpu::named(model) });
    }
    let stream = trace.streams.intern(Stream { gpu, number: entry.stream, ..Stream::default() });
    trace.add_op(entry.span, stream, (kind, name, entry.shape), 0);
}

/// Strips the correlation id that nvprof puts in brackets after a kernel's name.
fn without_correlation_id(name: &str) -> &str {
    match name.rsplit_once(" [") {
        Some((plain, id)) if id.trim_end_matches(']').chars().all(|c| c.is_ascii_digit()) => plain,
        _ => name,
    }
}

/// Parses a grid or block size such as `(32768 1 1)` into the product of its dimensions.
fn extent(input: &str) -> Parsed<'_, u64> {
    let triple = delimited((space1, char('(')), (u32, space1, u32, space1, u32), char(')'));
    triple.map(|(x, _, y, _, z)| (u64::from(x) * u64::from(y)).saturating_mul(z.into())).parse(input)
}

/// The bytes of a size such as `256.00MB`. nvprof's K is 1024.
fn size(cell: &str) -> Option<u64> {
    let (number, unit) = whole(cell, (take_till1(char::is_alphabetic), take_till1(|c| c == '/')))?;
    u64::try_from(Decimal::parse(number, '.')?.times(size_unit(unit)?)?).ok()
}

fn size_unit(unit: &str) -> Option<i64> {
    ["B", "KB", "MB", "GB"].iter().position(|known| *known == unit).map(|power| 1 << (10 * power))
}

/// A plain nvprof line, read by its own shape so that it needs no header and no alignment.
fn nvprof_entry(line: &str) -> Option<GpuTraceRow> {
    let (rest, (start, duration, grid)) =
        (preceded(space0, length), preceded(space1, length), opt((extent, extent))).parse(line).ok()?;
    let tokens: Vec<&str> = rest.split_whitespace().collect();
    let is_number = |token: &&str| *token == "-" || count(token).is_some();
    let is_figure = |token: &&str| {
        is_number(token)
            || size(token).is_some()
            || token.ends_with("/s")
            || ["Device", "Pageable", "Pinned", "Managed", "Array"].contains(token)
    };
    let (figures, tokens) = tokens.split_at(tokens.iter().position(|token| !is_figure(token)).filter(|at| *at > 2)?);
    // The device's name may end in a number, or be cut short. The context and the stream follow it.
    let numbers = tokens.windows(2).position(|pair| pair.iter().all(is_number))?;
    let name_at = numbers + tokens[numbers..].iter().position(|token| !is_number(token))?;
    // With several GPUs, four more columns name a peer copy's ends.
    let counted = tokens[numbers..name_at].iter().take_while(|token| **token != "-").count().max(2);
    let device = &tokens[..numbers + counted - 2];
    let stream = tokens[numbers + counted - 1];
    let name_at = tokens.iter().position(|token| *token == "[CUDA").unwrap_or(name_at);
    let shape = match grid {
        Some((blocks, threads)) => Shape { blocks, threads_per_block: threads as u32, ..Shape::default() },
        None => Shape {
            bytes: figures.iter().find_map(|cell| size(cell)).unwrap_or(0),
            pageable: figures.contains(&"Pageable"),
            ..Shape::default()
        },
    };
    Some(GpuTraceRow {
        span: Span::lasting(Instant::ZERO + start, duration),
        name: tokens[name_at..].join(" "),
        shape,
        device: device.join(" "),
        stream: count(stream).unwrap_or(0) as u32,
    })
}

fn table_entry(table: &DelimitedTable, line: &str) -> Option<GpuTraceRow> {
    let row = table.row(line);
    let product = |axes: [[&str; 2]; 3]| {
        axes.iter().fold(1u64, |size, names| size.saturating_mul(count(row.text(names)).unwrap_or(0) as u64))
    };
    // nvprof's K is 1024, and nsys's 1000.
    let bytes = match row.number("Size") {
        Some(size) => size.times(size_unit(table.unit("Size").unwrap_or("B")).unwrap_or(1)),
        None => row.number("Bytes").and_then(|megabytes| megabytes.times(1_000_000)),
    };
    let shape = Shape {
        blocks: product([["GrdX", "Grid X"], ["GrdY", "Grid Y"], ["GrdZ", "Grid Z"]]),
        threads_per_block: product([["BlkX", "Block X"], ["BlkY", "Block Y"], ["BlkZ", "Block Z"]]) as u32,
        bytes: bytes.unwrap_or(0).max(0) as u64,
        pageable: row.cells.iter().any(|cell| cell == "Pageable"),
        ..Shape::default()
    };
    let start = row.time("Start")?;
    let name = Some(row.text(&["Name"])).filter(|name| !name.is_empty())?;
    Some(GpuTraceRow {
        span: Span::lasting(Instant::ZERO + start, row.time("Duration")?),
        name: name.to_owned(),
        shape,
        device: row.text(&["Device"]).to_owned(),
        stream: count(row.text(&["Strm", "Stream"])).unwrap_or(0) as u32,
    })
}
