//! The loop repeats a costly query or set-up call.

use crate::base::{Duration, Span, WORTH_A_HINT, micros, words};
use crate::catalog::{CallKind, Software, WaitKind};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, Hint, Instance, Instances, ManualPage, Mark, Tip, Wording,
    amount, call_names, capital, in_phase, is_worth_a_replay, of_host, recurring, recurring_total, tabulate_calls,
};
use crate::inputs::{CallRow, MIN_CALLS, Summary};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, HostCallId};

pub const CAUSE: Cause = Cause {
    code: "slow-call",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<SlowCall>), Detector::Summary(in_summary)],
    page: ManualPage {
        title: "The loop repeats a slow CUDA call",
        what: "Some calls look like reading a field, but go to the kernel driver or the hardware: \
               cudaGetDeviceProperties, cudaMemGetInfo, creating a texture object. A helper that makes one for every \
               launch can cost more than the kernels.",
        recognised: "Calls that launch, allocate and wait for nothing, take several times as long as a launch, and \
                     keep coming back in the steady state. nsys leaves some queries out; with OS calls recorded, the \
                     driver's ioctl between two calls gives those away. The replay removes them. From a summary: such \
                     a call with a tenth of the time.",
        cure: "Make the call once for each GPU, and keep its answer. If the answer can change, as free memory does, \
               ask less often.",
        language: "cpp",
        before: "void launch() {\n    cudaGetDeviceProperties(&properties, 0);\n    \
                 kernel<<<properties.multiProcessorCount, 256>>>();\n}",
        after: "static const int sms = count_sms();   // once\nvoid launch() { kernel<<<sms, 256>>>(); }",
    },
};

/// A summary's query is slow from this typical length on. A plain look-up takes a microsecond or two. A guess.
const SLOW_QUERY: Duration = micros(50);
/// Fewer cuDevice* calls than this are start-up, in which the runtime asks for about a hundred attributes of each GPU.
/// A guess.
const MAX_QUERIES_AT_START: usize = 2000;

struct SlowCall {
    calls: Instances,
    /// The driver's time in gaps, for calls that the profiler left out.
    unrecorded: Instances,
    /// Most of the time is in calls that were recorded.
    is_named: bool,
}

impl Evidence for SlowCall {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let slow: Vec<HostCallId> = phase.calls().filter(|call| is_slow_by_itself(phase, *call)).collect();
        let calls = Instances::of_calls(phase, recurring(phase, slow));
        let in_driver = phase.feeding_gaps().filter(|gap| gap.driver.is_positive()).map(|gap| gap.call).collect();
        let in_gap = |call| Some(Instance::in_gap(phase, call, None, phase.gaps.before(call)?.driver));
        let unrecorded: Instances = recurring(phase, in_driver).filter_map(in_gap).collect();
        let is_named = calls.total.time >= unrecorded.total.time;
        let time = calls.total.time + unrecorded.total.time;
        if is_worth_a_replay(phase, time) { Some(Self { calls, unrecorded, is_named }) } else { None }
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        Some(Fix::new([
            Edit::Calls(CallCut::SELF_TIME, self.calls.calls().collect()),
            Edit::Calls(CallCut::DRIVER, self.unrecorded.calls().collect()),
        ]))
    }

    fn confidence(&self, _: &PhaseView) -> Confidence {
        Confidence::recorded_if(self.is_named)
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let in_driver = self.unrecorded.blame_waits(phase, |kind| kind == WaitKind::Driver);
        self.calls.blame_calls(phase).chain(in_driver).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let Self { calls, unrecorded, .. } = self;
        let trace = phase.trace;
        wording.title = Some(format!("The loop repeats a slow {} call", trace.platform.api()).into());
        if self.is_named {
            wording.say(format!(
                "{} spent {} inside the loop, {}. These calls launch nothing and wait for no GPU work.",
                capital(&calls.who(trace)),
                calls.in_calls(trace),
                calls.how_long()
            ));
            if let Some(call) = calls.typical() {
                wording.show(Mark::of_call(phase, call.call, ""), None);
            }
        } else {
            wording.say(format!(
                "Between its recorded calls, {} was inside the GPU's driver for {}, {}. That is a CUDA call which \
                 nsys leaves out by default (inferred).",
                unrecorded.who(trace),
                amount(unrecorded.total, "gap"),
                unrecorded.how_long()
            ));
            if let Some(gap) = unrecorded.typical() {
                wording.show(Mark::on_thread(gap.thread, phase.graph.host.gap(gap.call), "in the driver"), None);
            }
        }
        calls.tabulate(trace, wording, |call| format!("{call} in the loop"));
        unrecorded.tabulate(trace, wording, |gap| format!("in the driver, in {gap}"));
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        advice(if self.is_named { Some(self.calls.call_names(phase.trace)) } else { None })
    }
}

/// Whether a call that launches nothing is slow, though it waited neither for the driver's lock nor for the GPU.
fn is_slow_by_itself(phase: &PhaseView, call: HostCallId) -> bool {
    let graph = phase.graph;
    let short_lag = phase.graph.latency.short_lag;
    if !matches!(graph.kind(call), CallKind::Trivial | CallKind::Other) || graph.self_time(call) < short_lag {
        return false;
    }
    let span = graph.span(call);
    let last_moments = Span::new(span.end - short_lag, span.end);
    let waited_for_gpu = 2 * phase.timeline.busy.any.within(span) > span.len()
        && phase.timeline.busy.any.within(last_moments.shifted(-short_lag)).is_positive()
        && phase.timeline.busy.any.within(last_moments) < short_lag;
    graph.host.first_op(call).is_none() && !phase.timeline.blocked_time(call).is_positive() && !waited_for_gpu
}

fn in_summary(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    let is_slow = |call: &&CallRow| {
        let is_at_start =
            trace.recorded(call.entry.name).starts_with("cuDevice") && call.entry.count < MAX_QUERIES_AT_START;
        let recurs = call.entry.count >= MIN_CALLS && !is_at_start;
        recurs && call.typical() >= SLOW_QUERY && summary.share(call.recurring().time) >= WORTH_A_HINT
    };
    let queries = summary.of_kind(|kind| matches!(kind, CallKind::Trivial | CallKind::Other));
    let calls: Vec<CallRow> = queries.filter(is_slow).copied().collect();
    let first = calls.first()?;
    let total = recurring_total(&calls);
    let title = format!("The program repeats a slow call, {}", trace.shown(first.entry.name));
    let mut hint = Hint::in_summary(summary, title, total.time)?;
    hint.wording.say(format!(
        "{} of {} take {}. That is about {} each, for a call that launches nothing.",
        words::count(total.count, "call"),
        call_names(trace, &calls),
        of_host(summary, total.time),
        words::time(total.mean())
    ));
    if first.kind == CallKind::Other {
        hint.doubt("It may also be waiting for the GPU, which a summary cannot show.");
    }
    tabulate_calls(trace, &calls, &mut hint);
    hint.advising(advice(Some(call_names(trace, &calls))))
}

/// `calls` names the slow calls, if the profiler recorded them.
fn advice(calls: Option<String>) -> Vec<Tip> {
    let Some(calls) = calls else {
        return vec![Tip::new(
            "make the query once",
            "Look for a query in the loop, such as cudaDeviceGetAttribute of a clock rate, and make it once. \
             `nsys profile --cuda-trace-all-apis=true` names it.",
        )];
    };
    let mut tips = vec![Tip::new(
        "make the call once",
        format!(
            "Call {calls} once before the loop and keep the result. If the answer can change, as free memory does, call it \
         far less often."
        ),
    )];
    if calls.contains("MemGetInfo") {
        tips.push(Tip::note_for(
            Software::PyTorch,
            "torch.cuda.mem_get_info() asks the driver. memory_allocated() does not, but counts only this process's \
             tensors.",
        ));
    }
    tips
}
