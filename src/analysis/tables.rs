//! Count, total, median and p99 of calls, kernels and ranges by name, computed with polars.

use crate::trace::*;
use anyhow::Result;
use polars::prelude::{DataFrame, DataType, IntoLazy, QuantileMethod, col, df, len, lit};

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: Name,
    pub count: usize,
    pub total: Nanos,
    /// Not every summary table gives these.
    pub median: Option<Nanos>,
    pub p99: Option<Nanos>,
    pub max: Option<Nanos>,
}

/// Each with the most time first.
pub struct Tables {
    pub calls: Vec<Entry>,
    /// Kernels, copies, memsets, graph replays and DLA tasks.
    pub ops: Vec<Entry>,
    pub ranges: Vec<Entry>,
}

impl Tables {
    /// A pasted summary stands in for the events that the input lacks.
    pub fn new(trace: &Trace) -> Result<Self> {
        let table = |names: &[Name], spans: &[Span], kinds: &[SummaryKind]| -> Result<Vec<Entry>> {
            let mut entries = by_name(names, spans)?;
            let listed: rustc_hash::FxHashSet<Name> = entries.iter().map(|entry| entry.name).collect();
            let is_missing = |row: &&SummaryRow| {
                kinds.contains(&row.kind)
                    && (names.is_empty() || row.kind == SummaryKind::Range && !listed.contains(&row.name))
            };
            let summary = trace.summary.iter().filter(is_missing);
            entries.extend(summary.map(|row| Entry {
                name: row.name,
                count: row.count,
                total: row.total,
                median: row.median,
                p99: None,
                max: row.max,
            }));
            entries.sort_by(|a, b| (b.total, trace.text(a.name)).cmp(&(a.total, trace.text(b.name))));
            Ok(entries)
        };
        Ok(Self {
            calls: table(&trace.calls.name, &trace.calls.span, &[SummaryKind::Call])?,
            ops: table(
                &trace.ops.name,
                &trace.ops.span,
                &[SummaryKind::Kernel, SummaryKind::Copy, SummaryKind::Memset],
            )?,
            ranges: table(&trace.ranges.name, &trace.ranges.span, &[SummaryKind::Range])?,
        })
    }
}

fn by_name(names: &[Name], spans: &[Span]) -> Result<Vec<Entry>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let events: DataFrame = df!(
        "name" => names.iter().map(|name| name.0).collect::<Vec<u32>>(),
        "time" => spans.iter().map(|span| span.len()).collect::<Vec<Nanos>>(),
    )?;
    let time = || col("time");
    let figures =
        [len(), time().sum(), time().median(), time().quantile(lit(0.99), QuantileMethod::Nearest), time().max()];
    let titles = ["count", "total", "median", "p99", "max"];
    let figures: Vec<_> =
        figures.into_iter().zip(titles).map(|(figure, title)| figure.cast(DataType::Int64).alias(title)).collect();
    let table = events.lazy().group_by([col("name")]).agg(figures).collect()?;
    let column = |title: &str| table.column(title)?.i64();
    let (names, count, total) = (table.column("name")?.u32()?, column("count")?, column("total")?);
    let (median, p99, max) = (column("median")?, column("p99")?, column("max")?);
    let entry = |row: usize| {
        let (name, count, total) = (Name(names.get(row)?), count.get(row)? as usize, total.get(row)?);
        Some(Entry { name, count, total, median: median.get(row), p99: p99.get(row), max: max.get(row) })
    };
    Ok((0..table.height()).filter_map(entry).collect())
}
