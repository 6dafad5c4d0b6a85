//! The report's plain figures: totals, tables, the account, the board and the platform.

use super::{
    AccountRowJson, BoardJson, FamilyRow, FiguresJson, PlatformJson, RowJson, RunJson, SpanRowJson, TotalsJson,
    UnprofiledJson,
};
use crate::base::{Duration, Id, Span, mean, ratio, words};
use crate::catalog::Gpu;
use crate::inputs::{Analysis, TableEntry};
use crate::locate::{Launcher, OperatorTables};
use crate::phases::{Activity, FamilyEntry, account, families};
use crate::trace::{BoardSample, Captured, GpuId, Name, OpId, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A table keeps the rows with the most time.
const MAX_ROWS: usize = 500;
/// Labels are few, unless a program numbers them.
const MAX_LABELS: usize = 10_000;
const MAX_GPUS: usize = 16;
const LONGEST_NAME: usize = 60;
const SLICES: usize = 200;
/// How much of the GPU a kernel fills is taken from its first launches, then from one operation in a prime number.
const FIRST_LAUNCHES: usize = 64;
const SAMPLING_STRIDE: usize = 97;

pub fn totals(run: &Analysis) -> TotalsJson {
    let totals = run.totals;
    TotalsJson {
        kernels: totals.kernels.count,
        kernel_s: totals.kernels.time.seconds(),
        copies: totals.copies,
        busy_s: totals.busy.seconds(),
        dla_tasks: totals.dla_tasks.count,
        dla_s: totals.dla_tasks.time.seconds(),
        calls: run.tables.calls.iter().map(|entry| entry.count).sum(),
    }
}

pub fn extent(run: &Analysis) -> RunJson {
    let whole = run.run;
    let mut window = run.phases.window;
    let mut busy_share = None;
    let mut busy_over_time = Vec::new();
    if !run.trace.ops.is_empty() {
        busy_share = Some(run.busy_share());
        let edge = |slice: usize| whole.start + whole.len().scaled(slice as f64 / SLICES as f64);
        for slice in 0..SLICES {
            let share = ratio(run.worked(Span::new(edge(slice), edge(slice + 1))), whole.len().per(SLICES));
            busy_over_time.push((1e3 * share.min(1.0)).round() / 1e3);
        }
    } else if let Some(sampled) = &run.sampled {
        window = sampled.window;
    } else if let Some(iterations) = &run.iterations {
        // Without GPU rows, the steady state is whatever follows the first iteration.
        let ends = iterations.list.iter().map(|iteration| iteration.span.end);
        window = Span::new(iterations.list[1].span.start, ends.max().unwrap_or_default());
    }
    RunJson {
        start_s: whole.start.seconds(),
        length_s: whole.len().seconds(),
        startup_s: Span::new(whole.start, window.start).len().seconds(),
        steady_s: window.len().seconds(),
        busy_share,
        busy_over_time,
    }
}

pub fn account_rows(run: &Analysis) -> Vec<AccountRowJson> {
    if run.trace.ops.is_empty() {
        return Vec::new();
    }
    let part = |(activity, time): (Activity, Duration)| {
        let (part, label) = activity.names();
        AccountRowJson { part: part.into(), label: label.into(), time_s: time.seconds() }
    };
    account(run, run.run).into_iter().map(part).collect()
}

fn figures_of(entry: &TableEntry) -> FiguresJson {
    FiguresJson {
        count: entry.count,
        total_s: entry.total.seconds(),
        median_s: entry.median.map(Duration::seconds),
        p99_s: entry.p99.map(Duration::seconds),
        max_s: entry.max.map(Duration::seconds),
    }
}

pub fn spans(run: &Analysis) -> Vec<SpanRowJson> {
    let span =
        |entry: &TableEntry| SpanRowJson { label: run.trace.shown(entry.name).to_owned(), figures: figures_of(entry) };
    run.tables.ranges.iter().take(MAX_LABELS).map(span).collect()
}

/// `name` is the entry's, shortened.
fn row(trace: &Trace, entry: &TableEntry, name: String) -> RowJson {
    let full = trace.shown(entry.name);
    let full_name = if name == full { None } else { Some(full.to_owned()) };
    RowJson { name, full_name, kind: entry.kind, figures: figures_of(entry), ..RowJson::default() }
}

fn plain_name(trace: &Trace, name: Name) -> String {
    words::cut(trace.shown(name), LONGEST_NAME)
}

/// Of calls, operators or modules.
pub fn rows(trace: &Trace, table: &[TableEntry]) -> Vec<RowJson> {
    table.iter().take(MAX_ROWS).map(|entry| row(trace, entry, plain_name(trace, entry.name))).collect()
}

pub fn kernels(run: &Analysis, tables: &OperatorTables) -> Vec<RowJson> {
    let trace = run.trace;
    let capacity = &run.graph.capacity;
    let entries = run.tables.ops.iter().take(MAX_ROWS);
    let mut samples: FxHashMap<Name, Vec<OpId>> = entries.clone().map(|entry| (entry.name, Vec::new())).collect();
    for op in trace.ops.ids().filter(|op| !capacity.assumed && trace.op_shape(*op).blocks > 0) {
        if let Some(sample) = samples.get_mut(&trace.ops.name[op])
            && (sample.len() < FIRST_LAUNCHES || op.index() % SAMPLING_STRIDE == 0)
        {
            sample.push(op);
        }
    }
    let kernel = |entry: &TableEntry| {
        let Launcher { operator, module } = tables.launchers.get(&entry.name).copied().unwrap_or_default();
        RowJson {
            fills: capacity.mean_share(trace, samples[&entry.name].iter().copied()),
            operator: operator.map(|name| plain_name(trace, name)),
            module: module.map(|name| plain_name(trace, name)),
            ..row(trace, entry, trace.short(entry.name))
        }
    };
    entries.map(kernel).collect()
}

pub fn family_rows(run: &Analysis) -> Result<Vec<FamilyRow>> {
    let row = |FamilyEntry { family, precision, sum, flops_per_second }| FamilyRow {
        family,
        precision,
        label: match precision {
            Some(precision) => format!("{} in {}", family.label(), precision.label()),
            None if family.is_matrix_work() => format!("{}, precision not named", family.label()),
            None => family.label().to_owned(),
        },
        count: sum.count,
        total_s: sum.time.seconds(),
        share: ratio(sum.time, run.kinds.total()),
        tflops: flops_per_second.map(|rate| rate / 1e12),
    };
    Ok(families(run)?.into_iter().map(row).collect())
}

/// NVML's load is logged only for the samples' sake, so it is given for the stretch that they judge.
pub fn board(run: &Analysis) -> Option<BoardJson> {
    let samples = &run.trace.board.samples;
    let judged = run.sampled.as_ref().filter(|_| !run.trace.platform.has_jetson_log).and_then(|sampled| sampled.load);
    if samples.is_empty() {
        return None;
    }
    let values = |field: fn(&BoardSample) -> Option<f64>| samples.iter().filter_map(field);
    Some(BoardJson {
        samples: samples.len(),
        gpu_load_mean: judged.or_else(|| mean(values(|sample| sample.gpu_load))),
        cpu_load_mean: mean(values(|sample| mean(sample.cores.iter().flatten().copied()))),
        gpu_mhz_max: values(|sample| sample.gpu_mhz).reduce(f64::max),
        ram_mb_max: values(|sample| sample.ram_mb).reduce(f64::max),
        celsius_max: values(|sample| sample.celsius).reduce(f64::max),
        watts_mean: mean(values(|sample| sample.watts)),
        dla_on_share: mean(values(|sample| Some(if sample.dla_mhz? > 0.0 { 1.0 } else { 0.0 }))),
    })
}

pub fn platform(trace: &Trace) -> PlatformJson {
    let platform = &trace.platform;
    let used: BTreeSet<GpuId> = trace.streams.iter().map(|stream| stream.gpu).collect();
    let listed = platform
        .gpus
        .iter_enumerated()
        .filter(|(id, gpu)| !gpu.name.is_empty() && (used.is_empty() || used.contains(id)));
    let mut gpus: Vec<&Gpu> = listed.map(|(_, gpu)| gpu).collect();
    gpus.sort_by_key(|gpu| gpu.number);
    let describe = |gpu: &&Gpu| match gpu.capability {
        (0, _) => gpu.name.clone(),
        (major, minor) => format!("{} (compute {major}.{minor}, {})", gpu.name, words::count(gpu.sms as usize, "SM")),
    };
    let mut described: Vec<String> = gpus.iter().map(describe).collect();
    if described.len() > 2 {
        let alike = described.chunk_by(|a, b| a == b);
        described = alike.map(|same| format!("{} × {}", same.len(), same[0])).collect();
    }
    described.truncate(MAX_GPUS);
    PlatformJson {
        inputs: platform.inputs.iter().map(|input| input.to_string()).collect(),
        gpus: described,
        gpu_model: gpus.first().map(|gpu| gpu.name.clone()),
        os_calls: trace.has(Captured::OS_CALLS),
        driver: platform.driver.clone(),
        cuda: platform.cuda.clone(),
        profiler: platform.profiler.clone(),
        software: platform.software.iter().map(|software| software.label().to_owned()).collect(),
    }
}

pub fn unprofiled(run: &Analysis) -> Option<UnprofiledJson> {
    let unprofiled = run.unprofiled.as_ref()?;
    let (recorded, modelled) = unprofiled.means?;
    Some(UnprofiledJson {
        given_s: unprofiled.given.seconds(),
        recorded_s: recorded.seconds(),
        modelled_s: modelled.seconds(),
    })
}
