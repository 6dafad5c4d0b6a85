//! The loop repeats a costly query or set-up call.

use crate::base::Span;
use crate::catalog::{CallKind, Software, WaitKind};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detect, Evidence, Instance, Instances, ManualPage, Mark, Price, Recurrence, Tip,
    Wording, amount, capital, detect, hints, is_worth_a_replay, recurring,
};
use crate::inputs::Analysis;
use crate::locate::{BlamedSpan, BlamedSpans};
use crate::timeline::{CallCut, Edit, Fix, HostCallId};

pub const CAUSE: Cause = Cause {
    code: "slow-call",
    phase: Recurrence::Steady,
    flags: CauseFlags::empty(),
    detect: |run| detect::<SlowCall>(run).or_else(|| hints::slow_call(run)),
    page: ManualPage {
        title: "The loop repeats a slow CUDA call",
        what: "Some calls look like reading a field, but go to the kernel driver or the hardware: \
               cudaGetDeviceProperties, cudaMemGetInfo, creating a texture object. A helper that makes one for every \
               launch can cost more than the kernels.",
        recognised: "Calls that launch, allocate and wait for nothing, take several times as long as a launch, and keep \
                     coming back in the steady state. nsys leaves some queries out; with OS calls recorded, the \
                     driver's ioctl between two calls gives those away. The replay removes them. From a summary: such a call with a tenth of the time.",
        cure: "Make the call once for each GPU, and keep its answer. If the answer can change, as free memory does, \
               ask less often.",
        language: "cpp",
        before: "void launch() {\n    cudaGetDeviceProperties(&properties, 0);\n    kernel<<<properties.multiProcessorCount, 256>>>();\n}",
        after: "static const int sms = count_sms();   // once\nvoid launch() { kernel<<<sms, 256>>>(); }",
    },
};

struct SlowCall {
    calls: Instances,
    /// The driver's time in gaps, for calls that the profiler left out.
    unrecorded: Instances,
}

impl Detect for SlowCall {
    fn detect(run: &Analysis) -> Option<Self> {
        let slow: Vec<HostCallId> = run.phases.steady_calls().filter(|call| is_slow_by_itself(run, *call)).collect();
        let calls: Instances =
            recurring(run, slow).map(|call| Instance::in_call(run, call, run.graph.self_time(call))).collect();
        let in_driver = run.feeding_gaps().filter(|gap| gap.driver.is_positive()).map(|gap| gap.call).collect();
        let in_gap = |call| Some(Instance::in_gap(run, call, None, run.gaps.before(call)?.driver));
        let unrecorded: Instances = recurring(run, in_driver).filter_map(in_gap).collect();
        if is_worth_a_replay(run, calls.total.time + unrecorded.total.time) {
            Some(Self { calls, unrecorded })
        } else {
            None
        }
    }
}

impl Evidence for SlowCall {
    fn price(&self, _: &Analysis) -> Price {
        Price::Replay(Fix::new([
            Edit::Calls(CallCut::SELF_TIME, self.calls.calls().collect()),
            Edit::Calls(CallCut::DRIVER, self.unrecorded.calls().collect()),
        ]))
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::recorded_if(self.is_named())
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        let in_driver = |gap: BlamedSpan| gap.in_waits(run.trace, |kind| kind == WaitKind::Driver);
        self.calls.blame_calls(run).chain(self.unrecorded.blame_gaps(run).flat_map(in_driver)).collect()
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let Self { calls, unrecorded } = self;
        let trace = run.trace;
        let mut wording = Wording::default();
        if self.is_named() {
            wording.say(format!(
                "{} spent {} inside the loop, {}. These calls launch nothing and wait for no GPU work.",
                capital(&calls.who(trace)),
                calls.in_calls(trace),
                calls.how_long()
            ));
            if let Some(call) = calls.typical() {
                wording.show(Mark::of_call(run, call.call, ""), None);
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
                wording.show(Mark::on_thread(gap.thread, run.graph.host.gap(gap.call), "in the driver"), None);
            }
        }
        calls.tabulate(trace, &mut wording, |call| format!("{call} in the loop"));
        unrecorded.tabulate(trace, &mut wording, |gap| format!("in the driver, in {gap}"));
        wording
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        if !self.is_named() {
            return vec![Tip::new(
                "Look for a query in the loop, such as cudaDeviceGetAttribute of a clock rate, and make it once. \
                 `nsys profile --cuda-trace-all-apis=true` names it.",
            )];
        }
        slow_call_tips(&self.calls.call_names(run.trace))
    }
}

pub fn slow_call_tips(calls: &str) -> Vec<Tip> {
    let mut tips = vec![Tip::new(format!(
        "Call {calls} once before the loop and keep the result. If the answer can change, as free memory does, call it \
         far less often."
    ))];
    if calls.contains("MemGetInfo") {
        tips.push(Tip::of(
            Software::PyTorch,
            "torch.cuda.mem_get_info() asks the driver. memory_allocated() does not, but counts only this process's \
             tensors.",
        ));
    }
    tips
}

impl SlowCall {
    /// Most of the time is in calls that were recorded.
    fn is_named(&self) -> bool {
        self.calls.total.time >= self.unrecorded.total.time
    }
}

/// Neither another thread's heavy call nor the GPU explains its time.
fn is_slow_by_itself(run: &Analysis, call: HostCallId) -> bool {
    let graph = &run.graph;
    let short_lag = run.graph.latency.short_lag;
    if !matches!(graph.kind(call), CallKind::Trivial | CallKind::Other) || graph.self_time(call) < short_lag {
        return false;
    }
    let span = graph.span(call);
    let last_moments = Span::new(span.end - short_lag, span.end);
    let waited_for_gpu = 2 * run.busy.within(span) > span.len()
        && run.busy.within(last_moments.shifted(-short_lag)).is_positive()
        && run.busy.within(last_moments) < short_lag;
    graph.host.first_op(call).is_none() && !run.blocked_time(call).is_positive() && !waited_for_gpu
}
