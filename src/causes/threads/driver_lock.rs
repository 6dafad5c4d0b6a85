//! One thread's heavy call blocks the launches of the others.

use crate::base::{SpanSet, words};
use crate::causes::{
    Cause, CauseFlags, Churn, Detector, Evidence, Hint, Instance, Instances, MIN_HEAVY_SHARE, ManualPage, Mark,
    REUSE_TIPS, Tip, Wording, amount, call_names, capital, caveat, churning, in_phase, of_host, recurring_total,
    tabulate_calls,
};
use crate::inputs::{BlockedLaunch, Summary};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::Fix;

pub const CAUSE: Cause = Cause {
    code: "driver-lock",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<DriverLock>), Detector::Summary(in_summary)],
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

impl Evidence for DriverLock {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        let churn = Churn::detect(phase)?;
        if !churn.is_a_lock() {
            return None;
        }
        let stalls: SpanSet = churn.blocked.calls().map(|call| graph.self_span(call)).collect();
        let heavy = graph.host.calls.ids().filter(|call| graph.kind(*call).holds_driver_lock());
        let blocking = heavy.filter(|call| stalls.within(graph.span(*call)).is_positive());
        let blockers = blocking.map(|call| Instance::in_call(phase, call, graph.span(call).len())).collect();
        Some(Self { typical: churn.blocked.typical()?, churn, blockers })
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        Some(self.churn.fix())
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        Blame { holders: self.blockers.blame_calls(phase).collect(), ..self.churn.blocked.blame_calls(phase).collect() }
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let graph = phase.graph;
        let blocked = &self.churn.blocked;
        let blockers = &self.blockers;
        let typical = self.typical;
        wording.title = Some(format!("One thread's {} calls block the others' launches", trace.platform.api()).into());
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
        blockers.tabulate(trace, wording, |call| format!("blocking: {call}"));
        blocked.tabulate(trace, wording, |call| format!("blocked: {call}"));
        let stall = graph.self_span(typical.call);
        let others = blockers.list.iter().filter(|call| call.thread != typical.thread);
        let culprit = others.max_by_key(|call| graph.span(call.call).overlap(stall));
        wording.show(
            Mark::of_call(phase, typical.call, "blocked"),
            culprit.map(|call| Mark::of_call(phase, call.call, "")),
        );
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        advice(Some(&self.blockers.call_names(phase.trace)))
    }
}

fn in_summary(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    let BlockedLaunch { blocker, launch } = summary.stall?;
    let calls = churning(summary).unwrap_or(vec![blocker]);
    let blocking = trace.shown(blocker.entry.name);
    let launching = trace.shown(launch.entry.name);
    let lost = (launch.entry.total - launch.entry.count as i64 * launch.typical()).or_zero();
    let mut hint = Hint::from_share(
        MIN_HEAVY_SHARE,
        summary,
        format!("Launches seem to wait for {blocking}"),
        recurring_total(&calls).time + lost,
    )?;
    hint.wording.say(format!(
        "The longest {launching} took {}, against a usual {}, and the longest {blocking} took {}. So the launch probably \
         waited for the driver's lock, which that call held on another thread (inferred).",
        words::time(launch.entry.max?),
        words::time(launch.typical()),
        words::time(blocker.entry.max?)
    ));
    hint.wording.say(format!("{} take {}.", call_names(trace, &calls), of_host(summary, recurring_total(&calls).time)));
    hint.wording.say("With only one thread the match is chance, and those calls cost only their own time.");
    tabulate_calls(trace, &calls, &mut hint);
    hint.wording.fact(launching, "", launch.entry.sum());
    hint.advising(advice(None))
}

/// `blockers` names the calls that held the lock, where a trace shows them.
fn advice(blockers: Option<&str>) -> Vec<Tip> {
    let reuse = "a stream and buffers for each thread before it starts, and reuse them.";
    let general = match blockers {
        Some(calls) => format!("Take {calls} out of the running phase: create {reuse}"),
        None => format!("Create {reuse}"),
    };
    [Tip::new(general).with(caveat::REUSE)].into_iter().chain(REUSE_TIPS).collect()
}
