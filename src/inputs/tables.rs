//! Count, total, median and p99 of calls, kernels and ranges by name, computed with polars.

use crate::base::{Column, CountAndTime, Duration, Id, Span, filled, nanos};
use crate::trace::{Name, OpKind, SummaryKind, SummaryRow, Trace};
use anyhow::Result;
use polars::prelude::{DataFrame, DataType, IntoLazy, QuantileMethod, col, df, len, lit};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

/// What a row of the table of GPU work stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkKind {
    Kernel,
    Copy,
    Memset,
    Graph,
    Dla,
}

impl From<OpKind> for WorkKind {
    fn from(kind: OpKind) -> Self {
        match kind {
            OpKind::Kernel => Self::Kernel,
            OpKind::Upload | OpKind::Download | OpKind::DeviceCopy | OpKind::Migration => Self::Copy,
            OpKind::Memset => Self::Memset,
            OpKind::Graph => Self::Graph,
            OpKind::Dla => Self::Dla,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TableEntry {
    pub name: Name,
    /// `None` for a call or a range.
    pub kind: Option<WorkKind>,
    pub count: usize,
    pub total: Duration,
    /// Not every summary table gives these.
    pub median: Option<Duration>,
    pub p99: Option<Duration>,
    pub max: Option<Duration>,
}

impl TableEntry {
    pub fn sum(&self) -> CountAndTime {
        CountAndTime { count: self.count, time: self.total }
    }
}

impl From<&SummaryRow> for TableEntry {
    fn from(row: &SummaryRow) -> Self {
        let kind = match row.kind {
            SummaryKind::Kernel => Some(WorkKind::Kernel),
            SummaryKind::Copy | SummaryKind::Migration => Some(WorkKind::Copy),
            SummaryKind::Memset => Some(WorkKind::Memset),
            _ => None,
        };
        Self { name: row.name, kind, count: row.count, total: row.total, median: row.median, p99: None, max: row.max }
    }
}

/// Each with the most time first.
pub struct Tables {
    pub calls: Vec<TableEntry>,
    pub ops: Vec<TableEntry>,
    pub ranges: Vec<TableEntry>,
    /// These three come only from a summary.
    pub os_calls: Vec<TableEntry>,
    pub host_operators: Vec<TableEntry>,
    pub operator_work: Vec<TableEntry>,
}

impl Tables {
    /// A pasted summary stands in for the events that the input lacks.
    pub fn new(trace: &Trace) -> Result<Self> {
        let mut calls = by_name(&trace.calls.name.raw, &trace.calls.span.raw)?;
        let mut ops = by_name(&trace.ops.name.raw, &trace.ops.span.raw)?;
        let mut ranges = by_name(&trace.ranges.name.raw, &trace.ranges.span.raw)?;
        let mut kinds: Column<Name, OpKind> = filled(trace.names.len(), OpKind::Kernel);
        for (name, kind) in trace.ops.name.iter().zip(&trace.ops.kind) {
            kinds[*name] = *kind;
        }
        for entry in &mut ops {
            entry.kind = Some(kinds[entry.name].into());
        }
        let timed: FxHashSet<Name> = ranges.iter().map(|entry| entry.name).collect();
        for row in &trace.summary {
            match row.kind {
                SummaryKind::Call if trace.calls.is_empty() => calls.push(row.into()),
                SummaryKind::Kernel | SummaryKind::Copy | SummaryKind::Memset | SummaryKind::Migration
                    if trace.ops.is_empty() =>
                {
                    ops.push(row.into())
                }
                SummaryKind::Range if !timed.contains(&row.name) => ranges.push(row.into()),
                _ => {}
            }
        }
        let [mut os_calls, mut host_operators, mut operator_work] =
            [SummaryKind::Os, SummaryKind::Operator, SummaryKind::OperatorWork]
                .map(|kind| trace.summary_of(kind).map(TableEntry::from).collect::<Vec<TableEntry>>());
        for table in [&mut calls, &mut ops, &mut ranges, &mut os_calls, &mut host_operators, &mut operator_work] {
            sort_by_cost(trace, table);
        }
        Ok(Self { calls, ops, ranges, os_calls, host_operators, operator_work })
    }
}

/// The most time first.
pub fn sort_by_cost(trace: &Trace, table: &mut [TableEntry]) {
    table.sort_by_key(|entry| (-entry.total, trace.recorded(entry.name)));
}

pub fn by_name(names: &[Name], spans: &[Span]) -> Result<Vec<TableEntry>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let events: DataFrame = df!(
        "name" => names.iter().map(|name| name.index() as u32).collect::<Vec<u32>>(),
        "time" => spans.iter().map(|span| span.len().nanos()).collect::<Vec<i64>>(),
    )?;
    let time = || col("time");
    let figures = [
        ("count", len()),
        ("total", time().sum()),
        ("median", time().median()),
        ("p99", time().quantile(lit(0.99), QuantileMethod::Nearest)),
        ("max", time().max()),
    ];
    let figures = figures.map(|(title, figure)| figure.cast(DataType::Int64).alias(title));
    let table = events.lazy().group_by([col("name")]).agg(figures).collect()?;
    let column = |title: &str| table.column(title)?.i64();
    let names = table.column("name")?.u32()?;
    let count = column("count")?;
    let total = column("total")?;
    let median = column("median")?;
    let p99 = column("p99")?;
    let max = column("max")?;
    let entry = |row: usize| {
        Some(TableEntry {
            name: Name::from(names.get(row)? as usize),
            kind: None,
            count: count.get(row)? as usize,
            total: nanos(total.get(row)?),
            median: median.get(row).map(nanos),
            p99: p99.get(row).map(nanos),
            max: max.get(row).map(nanos),
        })
    };
    Ok((0..table.height()).filter_map(entry).collect())
}
