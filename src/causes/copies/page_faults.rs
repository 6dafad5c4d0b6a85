//! Managed memory migrates on demand, inside kernels.

use crate::base::{CountAndTime, Duration, STRONG_HINT, SURELY_A_LOOP, Span, grouped, millis, nanos, ratio, words};
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, Hint, ManualPage, Mark, Rates, Tip, Wording, in_phase,
    is_worth_a_replay, streams, tabulate_rows,
};
use crate::inputs::Summary;
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{Edit, Fix};
use crate::trace::{OpId, OpKind, SummaryKind};

pub const CAUSE: Cause = Cause {
    code: "page-faults",
    flags: CauseFlags::SLOWS_ALL_WORK,
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<PageFaults>), Detector::Summary(in_summary)],
    page: ManualPage {
        title: "Your kernels wait for managed memory to migrate",
        what: "Managed memory moves to whoever touches it, a few pages at a time. A kernel that reads what the host \
               has just written stops at each page fault, and so looks slow though it is not.",
        recognised: "Migrations that lie inside a kernel. From its first migration to its last, the kernel is taken to \
                     wait, but for breaks of over 1 ms. The replay puts one copy of those bytes at the link's rate in \
                     place of that time. A kernel that also computes meanwhile gains less, and data that does not fit \
                     the GPU keeps migrating. From a summary: many migrations, and no prefetch.",
        cure: "Prefetch before the kernel, or set the data up on the GPU, or use cudaMalloc and explicit copies. \
               Prefetching is an error on a GPU without concurrent managed access, as on Windows and most Jetsons.",
        language: "cpp",
        before: "fill(data, n);   // on the host\nadd<<<grid, block, 0, stream>>>(data, n);",
        after: "fill(data, n);\n\
                #if CUDART_VERSION >= 13000\n\
                cudaMemPrefetchAsync(data, bytes, {cudaMemLocationTypeDevice, device}, 0, stream);\n\
                #else\n\
                cudaMemPrefetchAsync(data, bytes, device, stream);\n\
                #endif\n\
                add<<<grid, block, 0, stream>>>(data, n);",
    },
};

/// A kernel is taken to wait through a break of up to this long before a migration, while the driver handles a batch of
/// faults. A guess.
const FAULT_HANDLING: Duration = millis(1);

/// A kernel with migrations inside it.
struct Faulting {
    kernel: OpId,
    /// The migrations that start inside the kernel, and how long they ran inside it.
    migrations: CountAndTime,
    bytes: u64,
    /// How long the kernel waited: for the migrations, and for the driver to handle their faults.
    waited: Duration,
}

struct PageFaults {
    kernels: Vec<Faulting>,
}

impl Evidence for PageFaults {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let trace = phase.trace;
        let ops = &trace.ops;
        if phase.ops_touching().iter().all(|op| ops.kind[op] != OpKind::Migration) {
            return None;
        }
        let migrations = phase.ops_by_start().filter(|op| ops.kind[*op] == OpKind::Migration);
        let by_gpu = grouped(migrations.map(|op| (trace.op_stream(op).gpu, op)));
        let is_in_loop = |op: &OpId| ops.kind[*op].computes() && ops.span[*op].end > phase.extent().start;
        let find_faults = |op: OpId| faulting(phase, op, by_gpu.get(&trace.op_stream(op).gpu)?);
        let kernels: Vec<Faulting> = phase.ops_touching().iter().filter(is_in_loop).filter_map(find_faults).collect();
        let waited = kernels.iter().map(|faulting| faulting.waited).sum();
        if is_worth_a_replay(phase, waited) { Some(Self { kernels }) } else { None }
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let trace = phase.trace;
        let rates = Rates::new(trace, &trace.platform.gpus[trace.op_stream(self.kernels[0].kernel).gpu]);
        let prefetched = |faulting: &Faulting| {
            let copying =
                nanos((faulting.bytes as f64 / rates.of(OpKind::Upload)) as i64).min(faulting.migrations.time);
            (faulting.kernel, trace.ops.span[faulting.kernel].len() - faulting.waited + copying)
        };
        let work: Vec<(OpId, Duration)> = self.kernels.iter().map(prefetched).collect();
        let faster_by = work.iter().map(|(op, shortened)| trace.ops.span[*op].len() - *shortened).sum();
        Some(Fix::new([Edit::Work(work)]).with_direct_saving(faster_by))
    }

    fn confidence(&self, _: &PhaseView) -> Confidence {
        Confidence::Medium
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.kernels
            .iter()
            .filter_map(|faulting| BlamedSpan::launch_of(phase, faulting.kernel, faulting.waited))
            .collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let kernels = &self.kernels;
        let running: CountAndTime = kernels.iter().map(|faulting| trace.ops.span[faulting.kernel].len()).collect();
        let count = kernels.iter().map(|faulting| faulting.migrations.count).sum();
        let time = kernels.iter().map(|faulting| faulting.waited).sum();
        let bytes = kernels.iter().fold(0u64, |total, faulting| total.saturating_add(faulting.bytes));
        let moved = format!("{} moved {}", words::count(count, "migration"), words::bytes(bytes));
        let inside = format!("inside {}, at {}", words::count(running.count, "kernel"), words::rate(bytes, time));
        let [waiting, in_all] = [time, running.time].map(words::time);
        wording.say(format!("{moved} {inside}. That went on for {waiting} of the kernel time of {in_all}."));
        wording.say("That the kernels only waited meanwhile is inferred, so the saving is an upper bound.");
        let who = streams(trace, kernels.iter().map(|faulting| &faulting.kernel));
        wording.fact("migrations inside kernels", who, CountAndTime { count, time });
        let longest = kernels.iter().map(|faulting| faulting.waited).max().unwrap_or_default();
        let long: Vec<&Faulting> = kernels.iter().filter(|faulting| 2 * faulting.waited >= longest).collect();
        if let Some(typical) = long.get(long.len() / 2) {
            let kernel = trace.ops.get(typical.kernel);
            let name = words::cut(&trace.short(kernel.name), 30);
            wording.show(Mark::of_op(kernel, &format!("{name} waits for {}", words::bytes(typical.bytes))), None);
        }
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        advice()
    }
}

/// Finds the migrations inside a kernel. `migrations` lists all on the kernel's GPU, sorted by start.
fn faulting(phase: &PhaseView, kernel: OpId, migrations: &[OpId]) -> Option<Faulting> {
    let spans = &phase.trace.ops.span;
    let span = spans[kernel];
    let begun_by = |time| migrations.partition_point(|migration| spans[*migration].start < time);
    let inside = &migrations[begun_by(span.start)..begun_by(span.end)];
    let mut waited = Duration::ZERO;
    let mut until = span.start;
    for migration in inside.iter().map(|op| spans[*op]) {
        let from = if migration.start - until <= FAULT_HANDLING { until } else { migration.start };
        waited += Span::new(from, migration.end).overlap(span);
        until = until.max(migration.end);
    }
    let bytes = phase.trace.bytes_of(inside.iter().copied());
    let migrations = inside.iter().map(|op| spans[*op].overlap(span)).collect();
    if inside.is_empty() { None } else { Some(Faulting { kernel, migrations, bytes, waited }) }
}

fn in_summary(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    // nvprof's rows of faults and of transfers cover the same time, so only the longest row counts.
    let longest = trace.summary_of(SummaryKind::Migration).max_by_key(|row| row.total)?;
    let is_prefetched = summary.calls.iter().any(|call| trace.recorded(call.entry.name).contains("Prefetch"));
    if is_prefetched || longest.count < SURELY_A_LOOP {
        return None;
    }
    let mut hint = Hint::in_summary(summary, "Managed memory migrates piece by piece", longest.total)?;
    let against = |kernels| format!(", against {} of kernels, which include it", words::time(kernels));
    let beside = summary.kernels.map(against).unwrap_or_default();
    let comes = format!("{} comes {}", trace.shown(longest.name), words::count(longest.count, "time"));
    let takes = format!("takes {}{beside}", words::time(longest.total));
    hint.wording.say(format!("{comes} and {takes}. No call prefetches it, so it moves on demand (inferred)."));
    if summary.calls.is_empty() || summary.kernels.is_none_or(|kernels| ratio(longest.total, kernels) < STRONG_HINT) {
        hint.confidence = Confidence::Low;
    }
    tabulate_rows(trace, trace.summary_of(SummaryKind::Migration), &mut hint);
    hint.advising(advice())
}

fn advice() -> Vec<Tip> {
    let general = "Call cudaMemPrefetchAsync on the kernel's stream before it, and keep the host away from that data \
                   between kernels. Or use cudaMalloc and explicit copies, if the data fits the GPU.";
    let in_cupy = "use the default allocator, not malloc_managed, unless the data cannot fit.";
    vec![Tip::new("prefetch managed memory", general), Tip::of(Software::CuPy, "use the default allocator", in_cupy)]
}
