//! Launches slow down because many threads launch at once.

use crate::base::{Duration, words};
use crate::causes::{
    Bursts, Cause, CauseFlags, Detector, Evidence, GRAPH_TIPS, Instance, ManualPage, Mark, Tip, Wording, capital,
    caveat, in_phase,
};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::Fix;

pub const CAUSE: Cause = Cause {
    code: "launch-contention",
    flags: CauseFlags::GENERAL.union(CauseFlags::TRACING_ADDS),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<LaunchContention>)],
    page: ManualPage {
        title: "Your threads get in each other's way when they launch",
        what: "The driver takes the launches of one context one at a time. When many threads launch short kernels at \
               once, each launch waits for the others, and more threads bring no more throughput.",
        recognised: "More than half of the time in launches is excess over the cost of a launch made alone, and \
                     overlaps other threads' launches but no create, allocate or free call. The replay turns each \
                     burst of launches into a CUDA graph.",
        cure: "Launch less often: one CUDA graph for each request, or requests batched on one thread. A graph repeats \
               the addresses and arguments that it captured, so each thread needs its own graph and buffers. Capture \
               them before the threads start.",
        language: "cpp",
        before: "// on each of 8 threads\nfor (auto& layer : layers) layer.launch(stream);",
        after: "// on each of 8 threads, with its own graph, captured once on its own buffers\n\
                cudaGraphLaunch(exec, stream);",
    },
};

struct LaunchContention {
    bursts: Bursts,
    /// The time that the launches spent behind other threads' launches.
    contended: Duration,
    typical: Instance,
}

impl Evidence for LaunchContention {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let launching_threads = phase.trace.threads.ids().filter(|thread| phase.graph.launches(*thread)).count();
        if launching_threads < 2 || !Bursts::may_contend(phase) {
            return None;
        }
        let bursts = Bursts::detect(phase)?;
        Some(Self { contended: bursts.contended?, typical: bursts.launches.typical()?, bursts })
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        Some(self.bursts.fix(phase))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.bursts.blame(phase)
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let PhaseView { trace, graph, .. } = *phase;
        let launches = &self.bursts.launches;
        let who = capital(&launches.who(trace));
        let count = words::count(launches.total.count, "launch");
        let [each, alone] = [launches.total.mean(), graph.latency.launch].map(words::time);
        wording.say(format!("{who} made {count} that took {each} each, against {alone} for one made alone."));
        let [lost, kernel] = [self.contended, self.bursts.kernel_time(phase)].map(words::time);
        wording.say(format!(
            "{lost} of that was spent behind other threads' launches. A typical kernel runs for only {kernel}."
        ));
        launches.tabulate(trace, wording, |call| format!("{call}, beside other launches"));
        // The blocker to show is the launch of another thread that got in last, just before the typical launch's turn.
        let stall = graph.span(self.typical.call);
        let others = launches.threads().into_iter().filter(|thread| *thread != self.typical.thread);
        let meanwhile = others.flat_map(|thread| graph.host.during(thread, stall));
        let rivals = meanwhile.filter(|call| graph.kind(*call).is_launch() && stall.contains(graph.span(*call).end));
        let rival = rivals.max_by_key(|call| graph.span(*call).end).map(|call| Mark::of_call(phase, call, ""));
        wording.show(Mark::of_call(phase, self.typical.call, "waits its turn"), rival);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        let general = "Launch less often: replay each iteration as one {CUDA} graph, with a graph and buffers for each \
                       thread, or batch their work on one thread.";
        [Tip::new("use a {CUDA} graph", general).with(caveat::GRAPH)].into_iter().chain(GRAPH_TIPS).collect()
    }
}
