//! GPU time by family and precision, and the arithmetic done in it, computed with polars.

use crate::base::{Column, CountAndTime, Duration, Id, filled, nanos, ratio};
use crate::catalog::{Family, Precision};
use crate::inputs::Analysis;
use crate::timeline::GroupId;
use anyhow::Result;
use polars::prelude::{IntoLazy, col, df};
use rustc_hash::FxHashMap;

/// A rate is given where the operators' shapes cover this share of a family's time.
const MOSTLY: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct FamilyEntry {
    pub family: Family,
    pub precision: Option<Precision>,
    pub sum: CountAndTime,
    pub flops_per_second: Option<f64>,
}

/// By kind: the arithmetic that is known to be done in it, and the time that this took.
fn arithmetic(run: &Analysis) -> Column<GroupId, (f64, Duration)> {
    let trace = run.trace;
    let host = &run.graph.host;
    let mut done: Column<GroupId, (f64, Duration)> = filled(run.kinds.list.len(), Default::default());
    if trace.products.is_empty() {
        return done;
    }
    let mut launched: FxHashMap<_, Vec<(GroupId, Duration)>> = FxHashMap::default();
    for op in trace.ops.ids() {
        if let Some(kind) = run.kinds.of_op[op].filter(|kind| run.kinds.list[*kind].class.family.is_matrix_work())
            && let Some(call) = host.launcher[op]
            && let Some(product) = trace.products.at(host.caller(call), run.graph.span(call).middle())
        {
            launched.entry(product).or_default().push((kind, trace.ops.span[op].len()));
        }
    }
    for product in trace.products.ids() {
        let kernels = launched.remove(&product).unwrap_or_default();
        let whole: Duration = kernels.iter().map(|(_, time)| *time).sum();
        for (kind, time) in kernels {
            done[kind].0 += trace.products.flops[product] * ratio(time, whole);
            done[kind].1 += time;
        }
    }
    done
}

/// The most time first.
pub fn families(run: &Analysis) -> Result<Vec<FamilyEntry>> {
    let kinds = &run.kinds.list;
    let done = arithmetic(run);
    if kinds.is_empty() {
        return Ok(Vec::new());
    }
    let rows = df!(
        "kind" => kinds.keys().map(|kind| kind.index() as i64).collect::<Vec<i64>>(),
        "family" => kinds.iter().map(|kind| kind.class.family as i32).collect::<Vec<i32>>(),
        "precision" => kinds.iter().map(|kind| kind.class.precision.map(|bits| bits as i32)).collect::<Vec<_>>(),
        "count" => kinds.iter().map(|kind| kind.sum.count as f64).collect::<Vec<f64>>(),
        "time" => kinds.iter().map(|kind| kind.sum.time.nanos() as f64).collect::<Vec<f64>>(),
        "flops" => done.iter().map(|(flops, _)| *flops).collect::<Vec<f64>>(),
        "counted" => done.iter().map(|(_, time)| time.nanos() as f64).collect::<Vec<f64>>(),
    )?;
    let summary = ["count", "time", "flops", "counted"];
    let figures: Vec<_> = summary.map(|title| col(title).sum()).into_iter().chain([col("kind").min()]).collect();
    let table = rows.lazy().group_by([col("family"), col("precision")]).agg(figures).collect()?;
    let first_kinds = table.column("kind")?.i64()?;
    let mut entries = Vec::new();
    for row in 0..table.height() {
        let sum = |title: &str| -> Result<f64> { Ok(table.column(title)?.f64()?.get(row).unwrap_or(0.0)) };
        let class = kinds[GroupId::from(first_kinds.get(row).unwrap_or(0) as usize)].class;
        let time = nanos(sum("time")? as i64);
        let counted = nanos(sum("counted")? as i64);
        entries.push(FamilyEntry {
            family: class.family,
            precision: class.precision,
            sum: CountAndTime { count: sum("count")? as usize, time },
            flops_per_second: Some(sum("flops")? / counted.seconds()).filter(|_| ratio(counted, time) >= MOSTLY),
        });
    }
    entries.sort_by_key(|entry| (-entry.sum.time, entry.family, entry.precision));
    Ok(entries)
}
