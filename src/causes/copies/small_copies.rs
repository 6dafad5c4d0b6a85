//! Many small transfers, where one would do.

use crate::base::{CountAndTime, Duration, Id, Ids, Span, VERY_MANY_CALLS, median, micros, nanos, words};
use crate::catalog::{CallKind, Software};
use crate::causes::{
    Cause, CauseFlags, Detector, Evidence, Hint, Instance, Instances, ManualPage, Mark, Tip, Wording, capital,
    how_often, in_phase, is_download, is_scalar_read_back, is_tiny, is_upload, is_worth_a_replay, of_host,
    steady_transfers, sum_of, tabulate_rows,
};
use crate::inputs::{CallRow, Summary};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, HostCallId, LagCut};
use crate::trace::{OpId, OpKind, SummaryKind};

pub const CAUSE: Cause = Cause {
    code: "small-copies",
    flags: CauseFlags::SLOWS_COPIES.union(CauseFlags::TRACING_ADDS),
    detectors: &[
        Detector::Phase(PhaseKind::Loop, in_phase::<SmallCopies>),
        Detector::Phase(PhaseKind::Once, in_phase::<SmallCopies>),
        Detector::Summary(in_summary),
    ],
    page: ManualPage {
        title: "Many small copies, where one would do",
        what: "A copy costs the host ten microseconds or more whatever its size, and often a sync. In that time the \
               link could move hundreds of kilobytes. Samples, rows or boxes that go one by one spend nearly all their \
               time on that fixed cost.",
        recognised: "Eight or more copies of at most 256 KiB in a row, the same way and within one iteration, with at \
                     most two kernels between any two. The replay keeps one copy for each row of them, and removes the \
                     other calls, their syncs and the host time between them. From a summary: thousands of brief \
                     copies, several for each kernel.",
        cure: "Gather the pieces into one buffer, on the host for uploads and on the GPU for downloads, and copy that.",
        language: "python",
        before: "batch = torch.stack([sample.cuda() for sample in samples])",
        after: "batch = torch.stack(samples).cuda()",
    },
};

/// A copy is small up to this size, at which the transfer takes about as long as the call. Gathering larger copies
/// gains nothing. A guess.
const SMALL_BYTES: u64 = 256 << 10;
/// Small copies are worth gathering from this many in a row. A guess. Rows of 12 were measured in one real trace.
const MIN_IN_A_ROW: usize = 8;
/// Two copies are in a row with at most this many kernels between them, which may cut out or convert each piece.
/// A guess.
const MAX_KERNELS_BETWEEN: usize = 2;
/// The gathered copy is taken to go through pageable memory at this many GB/s, or bytes for each nanosecond. A guess.
const GATHERED_RATE: u64 = 10;
/// The example shows at most this many copies.
const EXAMPLE_COPIES: usize = 12;
/// In a summary, a copy call that typically takes longer moves much data or waits for kernels. A guess.
const BRIEF_CALL: Duration = micros(40);
/// A summary hints at this cause from this many copies for each kernel. A copy or two for each cannot be gathered.
/// A guess.
const COPIES_PER_KERNEL: usize = 4;

/// A call, and the small copy that it made.
type Piece = (HostCallId, OpId);

struct SmallCopies {
    /// Each row is a run of copies that one copy could replace.
    rows: Vec<Vec<Piece>>,
    /// The time from each row's first copy to its last, summed over the rows.
    time: Duration,
}

impl Evidence for SmallCopies {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let PhaseView { trace, graph, .. } = *phase;
        let small = steady_transfers(phase).filter(|op| trace.op_shape(*op).bytes <= SMALL_BYTES);
        let mut pieces: Vec<Piece> = small.filter_map(|op| Some((graph.host.launcher[op]?, op))).collect();
        pieces.sort_unstable_by_key(|(call, op)| (trace.ops.kind[*op], *call));
        let rows = pieces.chunk_by(|a, b| are_in_a_row(phase, *a, *b)).filter(|row| row.len() >= MIN_IN_A_ROW);
        let rows: Vec<Vec<Piece>> = rows.map(<[Piece]>::to_vec).collect();
        let time = rows.iter().map(|row| span_of(phase, row).len()).sum();
        if is_worth_a_replay(phase, time) { Some(Self { rows, time }) } else { None }
    }

    /// The last copy of each row stays, with its wait.
    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let is_no_launch = |call: &HostCallId| phase.graph.kind(*call) != CallKind::Launch;
        let before_last = self.rows.iter().flat_map(|row| Ids::between(row[0].0, row[row.len() - 1].0));
        let gathered = |op: OpId| (op, nanos((phase.trace.op_shape(op).bytes / GATHERED_RATE) as i64));
        Some(Fix::new([
            Edit::Calls(CallCut::SELF_TIME | CallCut::WAITS, before_last.filter(is_no_launch).collect()),
            Edit::Calls(CallCut::CPU, self.calls_after_first().filter(is_no_launch).collect()),
            Edit::Work(self.copies().map(gathered).collect()),
            Edit::Lags(LagCut::All, self.copies().collect()),
        ]))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        // A call's own stack also stands for the code that led up to it.
        let piece = |call: HostCallId| {
            let span = phase.graph.host.gap(call).hull(phase.graph.span(call));
            BlamedSpan { span, ..BlamedSpan::call(phase, call, span.len()) }
        };
        self.calls_after_first().map(piece).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let in_call = |(call, _): &Piece| Instance::in_call(phase, *call, phase.graph.self_time(*call));
        let calls: Instances = self.rows.iter().flatten().map(in_call).collect();
        let bytes = trace.bytes_of(self.copies());
        let count = calls.total.count;
        wording.say(format!(
            "{} made {} of typically {}. With their syncs and the code between them they took {} for {}: {}.",
            capital(&calls.who(trace)),
            how_often(phase, count, if self.are_uploads(phase) { "upload" } else { "download" }),
            words::bytes(median(self.copies().map(|op| trace.op_shape(op).bytes))),
            words::time(self.time),
            words::bytes(bytes),
            words::rate(bytes, self.time)
        ));
        let api = trace.platform.api();
        let scalars = self.copies().filter(|op| is_scalar_read_back(trace, *op)).count();
        if 2 * scalars > count {
            let reads = format!("{} of them read a few bytes back", words::number(scalars));
            wording.say(format!("{reads}, as .item() does. A {api} graph cannot hold those."));
        }
        wording.fact("small copies in a row", calls.who(trace), CountAndTime { count, time: self.time });
        calls.tabulate(trace, wording, |call| format!("of that, in {call}"));
        let row = &self.rows[self.rows.len() / 2];
        let few = &row[row.len().saturating_sub(EXAMPLE_COPIES)..];
        let label = format!("{} of {}", words::count(few.len(), "copy"), words::bytes(trace.op_shape(few[0].1).bytes));
        let calling = Span::new(phase.graph.self_span(few[0].0).start, phase.graph.span(few[few.len() - 1].0).end);
        wording.show(Mark::on_thread(phase.graph.host.caller(few[0].0), calling, &label), None);
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        advice(Some(self.are_uploads(phase)))
    }
}

impl SmallCopies {
    fn copies(&self) -> impl Iterator<Item = OpId> {
        self.rows.iter().flatten().map(|(_, op)| *op)
    }

    /// Every call in each row after the row's first copy, up to and including its last copy.
    fn calls_after_first(&self) -> impl Iterator<Item = HostCallId> {
        self.rows.iter().flat_map(|row| Ids::between(row[0].0.following(), row[row.len() - 1].0.following()))
    }

    /// Whether at least half of the copies are uploads.
    fn are_uploads(&self, phase: &PhaseView) -> bool {
        2 * self.copies().filter(|op| phase.trace.ops.kind[*op] == OpKind::Upload).count() >= self.copies().count()
    }
}

/// From the start of a row's first copy until its last copy and that copy's call are over.
fn span_of(phase: &PhaseView, row: &[Piece]) -> Span {
    let start = |(call, op): Piece| phase.graph.span(call).start.max(phase.trace.ops.span[op].start);
    let end = |(call, op): Piece| phase.graph.span(call).end.max(phase.trace.ops.span[op].end);
    Span::new(start(row[0]), end(row[row.len() - 1]))
}

/// Whether one copy could do the work of two successive ones.
fn are_in_a_row(phase: &PhaseView, (from, first): Piece, (to, second): Piece) -> bool {
    let graph = phase.graph;
    let ops = &phase.trace.ops;
    let between = Ids::between(from.following(), to);
    let launched = graph.host.launched_by(&between);
    if ops.kind[first] != ops.kind[second] || graph.thread(from) != graph.thread(to) || launched > MAX_KERNELS_BETWEEN {
        return false;
    }
    // Two copies with kernels between them may belong to different iterations of the loop.
    let iteration_of =
        |call: HostCallId| phase.iterations.map(|iterations| iterations.number_at(graph.span(call).start));
    let is_brief = |op: OpId| ops.kind[op].computes() && ops.span[op].len() <= graph.latency.short_lag;
    let in_one_iteration = || iteration_of(from).is_some() && iteration_of(from) == iteration_of(to);
    let mut ops_between = between.filter_map(|call| graph.host.first_op(call));
    let is_one_job = launched == 0 || in_one_iteration() && ops_between.all(is_brief);
    let is_prompt = |call: HostCallId| graph.host.gap(call).len() <= graph.latency.dispatch_gap;
    is_one_job && Ids::between(from.following(), to.following()).all(is_prompt)
}

pub fn in_summary(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    let rows = trace.summary_of(SummaryKind::Copy).filter(|row| is_tiny(row));
    let is_brief = |call: &&CallRow| call.entry.count >= VERY_MANY_CALLS && call.typical() <= BRIEF_CALL;
    let on_gpu = sum_of(rows.clone());
    let calls = summary.of_kind(CallKind::is_copy);
    let has_rows = trace.summary_of(SummaryKind::Copy).next().is_some();
    // The time of other calls may be that of large copies, or of the kernels that they wait for.
    let makes_tiny_copies = |call: &&CallRow| is_brief(call) || has_rows && call.entry.count >= on_gpu.count / 2;
    let in_calls: CountAndTime = calls.filter(makes_tiny_copies).map(|call| call.recurring()).sum();
    let beyond_gpu = (in_calls.time - summary.gpu.unwrap_or_default()).or_zero();
    let cost = if has_rows { beyond_gpu + on_gpu.time } else { in_calls.time };
    let count = if has_rows { on_gpu.count } else { in_calls.count };
    let kernels = summary.totals.kernels.count.max(summary.launches().count);
    if count < VERY_MANY_CALLS.max(kernels.saturating_mul(COPIES_PER_KERNEL)) {
        return None;
    }
    let title = format!("{} tiny copies, where a few would do", words::number(count));
    let mut hint = Hint::in_summary(summary, title, cost)?;
    let beside = if kernels > 0 { format!(", against {}", words::count(kernels, "kernel")) } else { String::new() };
    let grounds = if has_rows {
        let copies = format!("{} take {} each", words::count(count, "copy"), words::time(on_gpu.mean()));
        format!("{copies} on the GPU{beside}. That is nearly all the fixed cost of a copy")
    } else {
        format!("{} take {} each{beside}", words::count(count, "copy call"), words::time(in_calls.mean()))
    };
    hint.wording.say(format!("{grounds}, so each moves little (inferred)."));
    if in_calls.count > 0 {
        hint.wording.say(format!("The calls take {}.", of_host(summary, in_calls.time)));
        hint.wording.fact("copy calls", "", in_calls);
    }
    tabulate_rows(trace, rows.clone(), &mut hint);
    let transfer = rows.max_by_key(|row| row.count).filter(|row| is_upload(trace, row) || is_download(trace, row));
    hint.advising(advice(transfer.map(|row| is_upload(trace, row))))
}

/// `are_uploads` is `None` where the copies' direction is not known, or they stay on the GPU.
fn advice(are_uploads: Option<bool>) -> Vec<Tip> {
    let Some(are_uploads) = are_uploads else {
        return vec![Tip::new(
            "copy whole arrays",
            "Copy whole arrays, not elements or rows: gather the pieces with one kernel or in one buffer, or use \
             {cuda}Memcpy2D.",
        )];
    };
    if are_uploads {
        return vec![
            Tip::new("upload in one copy", "Gather the pieces in one host buffer, and upload that once."),
            Tip::of(
                Software::PyTorch,
                "upload in one copy",
                "torch.stack or torch.cat on the CPU, then one .to(device).",
            ),
            Tip::of(Software::Jax, "upload in one copy", "np.stack first, then one jax.device_put."),
            Tip::of(Software::CuPy, "upload in one copy", "np.stack first, then one cupy.asarray."),
            Tip::of(Software::Numba, "upload in one copy", "np.stack first, then one cuda.to_device."),
        ];
    }
    vec![
        Tip::new(
            "read back in one copy",
            "Gather the values in one array on the GPU, download that once, and loop over the host's copy.",
        ),
        Tip::of(
            Software::PyTorch,
            "read back in one copy",
            "torch.stack(values).tolist(), not .item() or .cpu() on each.",
        ),
        Tip::of(
            Software::Jax,
            "read back in one copy",
            "one np.asarray of the whole array, not float() on each element.",
        ),
        Tip::of(Software::CuPy, "read back in one copy", "one .get() of the whole array, not float() on each element."),
        Tip::of(
            Software::Numba,
            "read back in one copy",
            "one copy_to_host() of the whole array: indexing a device array copies.",
        ),
    ]
}
