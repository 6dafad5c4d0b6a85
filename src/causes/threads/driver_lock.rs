//! One thread's call holds the driver's lock, and so blocks the launches of the others.

use crate::base::{SpanSet, words};
use crate::causes::{
    Cause, CauseFlags, Churn, Detector, Evidence, Hint, Instance, Instances, MIN_CHURN_SHARE, ManualPage, Mark,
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
        recognised: "A call takes far longer than it usually does, while another thread of the process is inside such \
                     a call. Launches that are slow because the GPU's queue is full do not count. The replay removes \
                     the stalls and the recurring calls together, as the cure does. From a summary: the longest launch \
                     is as long as the longest such call.",
        cure: "Create a stream, a context, and device and pinned buffers for each thread before it starts, and reuse \
               them. Wait for a buffer's last use before you refill it: freeing it used to do that.",
        language: "cpp",
        before: "void handle(Request r) {\n    cudaStreamCreate(&stream);\n    cudaMallocHost(&buffer, size);\n    \
                 infer(r, buffer, stream);\n    cudaFreeHost(buffer);\n    cudaStreamDestroy(stream);\n}",
        after: "thread_local Worker worker;   // owns one stream and one buffer\n\
                void handle(Request r) {\n    \
                infer(r, worker.buffer, worker.stream);\n    \
                cudaStreamSynchronize(worker.stream);   // the next request refills the buffer\n\
                }",
    },
};

struct DriverLock {
    churn: Churn,
    /// The calls that held the driver's lock while some blocked call waited.
    blockers: Instances,
    /// One of the blocked calls.
    typical: Instance,
}

impl Evidence for DriverLock {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        let churn = Churn::detect(phase).filter(Churn::is_a_lock)?;
        let stalls: SpanSet = churn.blocked.calls().map(|call| graph.self_span(call)).collect();
        let lock_calls = graph.host.calls.ids().filter(|call| graph.kind(*call).holds_driver_lock());
        let blocking = lock_calls.filter(|call| stalls.within(graph.span(*call)).is_positive());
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
        let PhaseView { trace, graph, .. } = *phase;
        let Self { churn: Churn { blocked, .. }, blockers, typical } = self;
        wording.title = Some(format!("One thread's {} calls block the others' launches", trace.platform.api()).into());
        let usual = words::time(graph.usual(typical.call));
        let who = capital(&blocked.who(trace));
        wording.say(format!("{who} lost {}, which usually takes {usual}.", blocked.in_calls(trace)));
        let holders = blockers.who(trace);
        let holder = if blockers.threads().len() == 1 { holders } else { format!("another thread (of {holders})") };
        let held = amount(blockers.total, "call");
        wording.say(format!("Each time, {holder} was inside {} ({held}).", blockers.call_names(trace)));
        blockers.tabulate(trace, wording, |call| format!("blocking: {call}"));
        blocked.tabulate(trace, wording, |call| format!("blocked: {call}"));
        let stall = graph.self_span(typical.call);
        let others = blockers.list.iter().filter(|call| call.thread != typical.thread);
        let culprit = others.max_by_key(|call| graph.span(call.call).overlap(stall));
        let culprit = culprit.map(|call| Mark::of_call(phase, call.call, ""));
        wording.show(Mark::of_call(phase, typical.call, "blocked"), culprit);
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
    let in_calls = recurring_total(&calls).time;
    let title = format!("Launches seem to wait for {blocking}");
    let mut hint = Hint::from_share(MIN_CHURN_SHARE, summary, title, in_calls + lost)?;
    let [longest, usual, held] = [launch.entry.max?, launch.typical(), blocker.entry.max?].map(words::time);
    hint.wording.say(format!(
        "The longest {launching} took {longest}, against a usual {usual}, and the longest {blocking} took {held}. So \
         the launch probably waited for the driver's lock, which that call held on another thread (inferred)."
    ));
    hint.wording.say(format!("{} take {}.", call_names(trace, &calls), of_host(summary, in_calls)));
    hint.wording.say("With only one thread the match is chance, and those calls cost only their own time.");
    tabulate_calls(trace, &calls, &mut hint);
    hint.wording.fact(launching, "", launch.entry.sum());
    hint.advising(advice(None))
}

/// `blockers` names the calls that held the lock, where a trace shows them.
fn advice(blockers: Option<&str>) -> Vec<Tip> {
    let create = blockers.map_or("Create".into(), |calls| format!("Take {calls} out of the running phase: create"));
    let general = format!("{create} a stream and buffers for each thread before it starts, and reuse them.");
    [Tip::new("allocate before the loop", general).with(caveat::REUSE)].into_iter().chain(REUSE_TIPS).collect()
}
