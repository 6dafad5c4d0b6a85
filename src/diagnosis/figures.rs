//! The report's plain figures: totals, tables, the account, the board and the platform.

use super::report::{self, Figures, Labelled, Part, Row};
use crate::analysis::stats::mean;
use crate::analysis::{Analysis, Entry, account};
use crate::trace::*;
use rustc_hash::FxHashMap;

/// A table keeps the rows with the most time.
const MOST_ROWS: usize = 500;
/// Labels are few, unless a program numbers them.
const MOST_LABELS: usize = 10_000;
const SLICES: Nanos = 200;

pub fn totals(run: &Analysis) -> report::Totals {
    let totals = run.totals;
    report::Totals {
        kernels: totals.kernels,
        kernel_s: seconds(totals.kernel_time),
        copies: totals.copies,
        busy_s: seconds(totals.busy),
        dla_tasks: totals.dla_tasks,
        dla_s: seconds(totals.dla_time),
        calls: run.tables.calls.iter().map(|entry| entry.count).sum(),
    }
}

pub fn extent(run: &Analysis) -> report::Run {
    let (whole, mut window) = (run.run, run.phases.window);
    let has_ops = !run.trace.ops.is_empty();
    // Without GPU rows, the steady state is whatever follows the first iteration.
    if let Some(iterations) = run.iterations.as_ref().filter(|_| !has_ops) {
        window = Span::new(
            iterations.list[1].span.start,
            iterations.list.iter().map(|iteration| iteration.span.end).max().unwrap_or(0),
        );
    }
    let edge = |slice: Nanos| whole.start + scaled(whole.len(), ratio(slice, SLICES));
    let busy = |slice: Nanos| {
        (1e3 * ratio(run.busy.within(Span::new(edge(slice), edge(slice + 1))), whole.len() / SLICES).min(1.0)).round()
            / 1e3
    };
    report::Run {
        start_s: seconds(whole.start),
        length_s: seconds(whole.len()),
        startup_s: seconds(Span::new(whole.start, window.start).len()),
        steady_s: seconds(window.len()),
        busy_share: has_ops.then(|| run.busy_share()),
        busy_over_time: (0..SLICES).filter(|_| has_ops).map(busy).collect(),
    }
}

pub fn account(run: &Analysis) -> Vec<Part> {
    if run.trace.ops.is_empty() {
        return Vec::new();
    }
    let part = |(activity, time): (account::Activity, Nanos)| Part {
        part: activity.names().0.into(),
        label: activity.names().1.into(),
        time_s: seconds(time),
    };
    account::account(&run.graph, &run.busy, run.run, run.phases.window).into_iter().map(part).collect()
}

fn figures(entry: &Entry) -> Figures {
    Figures {
        count: entry.count,
        total_s: seconds(entry.total),
        median_s: entry.median.map(seconds),
        p99_s: entry.p99.map(seconds),
        max_s: entry.max.map(seconds),
    }
}

pub fn spans(run: &Analysis) -> Vec<Labelled> {
    run.tables
        .ranges
        .iter()
        .take(MOST_LABELS)
        .map(|entry| Labelled { label: run.trace.text(entry.name).to_owned(), figures: figures(entry) })
        .collect()
}

fn row(trace: &Trace, entry: &Entry, fills: Option<f64>) -> Row {
    let (name, full) = (trace.short(entry.name), trace.text(entry.name));
    Row { full_name: (name != full).then(|| words::cut(full, 1000)), name, figures: figures(entry), fills }
}

pub fn calls(run: &Analysis) -> Vec<Row> {
    run.tables.calls.iter().take(MOST_ROWS).map(|entry| row(run.trace, entry, None)).collect()
}

pub fn kernels(run: &Analysis) -> Vec<Row> {
    const SAMPLE: usize = 64;
    let (trace, capacity) = (run.trace, &run.graph.capacity);
    let mut instances: FxHashMap<Name, Vec<usize>> =
        run.tables.ops.iter().take(MOST_ROWS).map(|entry| (entry.name, Vec::new())).collect();
    for op in (0..trace.ops.len()).filter(|op| !capacity.assumed && trace.ops.kind[*op] == OpKind::Kernel) {
        instances
            .get_mut(&trace.ops.name[op])
            .filter(|ops| ops.len() < SAMPLE || op % 97 == 0)
            .into_iter()
            .for_each(|ops| ops.push(op));
    }
    let fills = |entry: &Entry| capacity.mean_share(trace, instances[&entry.name].iter().copied());
    run.tables.ops.iter().take(MOST_ROWS).map(|entry| row(trace, entry, fills(entry))).collect()
}

pub fn board(trace: &Trace) -> Option<report::Board> {
    let samples = &trace.board.samples;
    let values = |field: fn(&BoardSample) -> Option<f64>| samples.iter().filter_map(field);
    (!samples.is_empty()).then(|| report::Board {
        samples: samples.len(),
        gpu_load_mean: mean(values(|sample| sample.gpu_load)),
        cpu_load_mean: mean(values(|sample| mean(sample.cores.iter().flatten().copied()))),
        gpu_mhz_max: values(|sample| sample.gpu_mhz).reduce(f64::max),
        ram_mb_max: values(|sample| sample.ram_mb).reduce(f64::max),
        celsius_max: values(|sample| sample.celsius).reduce(f64::max),
        watts_mean: mean(values(|sample| sample.watts)),
        dla_on_share: mean(values(|sample| Some(f64::from(u8::from(sample.dla_mhz? > 0.0))))),
    })
}

pub fn platform(trace: &Trace) -> report::Platform {
    let platform = &trace.platform;
    let used: std::collections::BTreeSet<u32> = trace.streams.iter().map(|stream| stream.device).collect();
    let describe = |gpu: &Gpu| match gpu.capability {
        (0, _) => gpu.name.clone(),
        (major, minor) => format!("{} (compute {major}.{minor}, {})", gpu.name, words::count(gpu.sms as usize, "SM")),
    };
    let gpus = platform.gpus.iter().filter(|(id, gpu)| !gpu.name.is_empty() && (used.is_empty() || used.contains(id)));
    report::Platform {
        inputs: platform.sources.iter().map(|source| source.label().to_owned()).collect(),
        gpus: gpus.take(16).map(|(_, gpu)| describe(gpu)).collect(),
        os_calls: trace.captured.os_calls,
        driver: platform.driver.clone(),
        cuda: platform.cuda.clone(),
        profiler: platform.profiler.clone(),
        software: platform.software.iter().map(|software| software.label().to_owned()).collect(),
    }
}
