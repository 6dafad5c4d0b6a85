//! One thread's heavy call blocks the launches of the others.

use crate::base::{SpanSet, words};
use crate::causes::{
    Cause, CauseFlags, Churn, Confidence, Detect, Evidence, Instance, Instances, ManualPage, Mark, Price, REUSE_TIPS,
    Recurrence, Tip, Wording, amount, capital, caveat, detect, hints,
};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;

pub const CAUSE: Cause = Cause {
    code: "driver-lock",
    phase: Recurrence::Steady,
    flags: CauseFlags::empty(),
    detect: |run| detect::<DriverLock>(run).or_else(|| hints::driver_lock(run)),
    page: ManualPage {
        title: "One thread's CUDA calls block the others' launches",
        what: "Creating or destroying a stream or context, allocating or freeing memory, and loading a module all take \
               a lock in the driver. While one thread holds it, every other thread's launches wait. Twice the threads \
               then take twice the time, though the blocking calls look small in a summary.",
        recognised: "A call takes far longer than it usually does, while another thread of the process is inside such a \
                     call. Launches that are slow because the GPU's queue is full do not count. The replay removes the \
                     stalls and the recurring calls together, as the cure does. From a summary: the longest launch is as \
                     long as the longest such call.",
        cure: "Create a stream, a context, and device and pinned buffers for each thread before it starts, and reuse \
               them. Wait for a buffer's last use before you refill it: freeing it used to do that.",
        language: "cpp",
        before: "void handle(Request r) {\n    cudaStreamCreate(&stream);\n    cudaMallocHost(&buffer, size);\n    infer(r, buffer, stream);\n    cudaFreeHost(buffer);\n    cudaStreamDestroy(stream);\n}",
        after: "thread_local Worker worker;   // owns one stream and one buffer\n\
                void handle(Request r) {\n    \
                infer(r, worker.buffer, worker.stream);\n    \
                cudaStreamSynchronize(worker.stream);   // the next request refills the buffer\n\
                }",
    },
};

struct DriverLock {
    churn: Churn,
    /// The heavy calls that some blocked call waited during.
    blockers: Instances,
    /// One of the blocked calls.
    typical: Instance,
}

impl Detect for DriverLock {
    fn detect(run: &Analysis) -> Option<Self> {
        let graph = &run.graph;
        let churn = Churn::detect(run)?;
        if !churn.is_a_lock() {
            return None;
        }
        let stalls: SpanSet = churn.blocked.calls().map(|call| graph.self_span(call)).collect();
        let heavy = graph.host.calls.ids().filter(|call| graph.kind(*call).holds_driver_lock());
        let blocking = heavy.filter(|call| stalls.within(graph.span(*call)).is_positive());
        let blockers = blocking.map(|call| Instance::in_call(run, call, graph.span(call).len())).collect();
        Some(Self { typical: churn.blocked.typical()?, churn, blockers })
    }
}

impl Evidence for DriverLock {
    fn price(&self, _: &Analysis) -> Price {
        Price::Replay(self.churn.fix())
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::High
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        self.churn.blocked.blame_calls(run).collect()
    }

    fn holders(&self, run: &Analysis) -> BlamedSpans {
        self.blockers.blame_calls(run).collect()
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let trace = run.trace;
        let graph = &run.graph;
        let mut wording = Wording::default();
        let blocked = &self.churn.blocked;
        let blockers = &self.blockers;
        let typical = self.typical;
        let usual = words::time(graph.usual(typical.call));
        wording.say(format!(
            "{} lost {}, which usually takes {usual}.",
            capital(&blocked.who(trace)),
            blocked.in_calls(trace)
        ));
        let holder = match blockers.threads().len() {
            1 => blockers.who(trace),
            _ => format!("another thread (of {})", blockers.who(trace)),
        };
        wording.say(format!(
            "Each time, {holder} was inside {} ({}).",
            blockers.call_names(trace),
            amount(blockers.total, "call")
        ));
        blockers.tabulate(trace, &mut wording, |call| format!("blocking: {call}"));
        blocked.tabulate(trace, &mut wording, |call| format!("blocked: {call}"));
        let stall = graph.self_span(typical.call);
        let others = blockers.list.iter().filter(|call| call.thread != typical.thread);
        let culprit = others.max_by_key(|call| graph.span(call.call).overlap(stall));
        wording
            .show(Mark::of_call(run, typical.call, "blocked"), culprit.map(|call| Mark::of_call(run, call.call, "")));
        wording
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        let calls = self.blockers.call_names(run.trace);
        let general = format!(
            "Take {calls} out of the running phase: create a stream and buffers for each thread before it starts, and \
             reuse them."
        );
        [Tip::new(general).with(caveat::REUSE)].into_iter().chain(REUSE_TIPS).collect()
    }
}
