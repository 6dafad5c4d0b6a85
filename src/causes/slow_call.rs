//! The loop repeats a costly query or set-up call.

use super::advice::Tip;
use super::cause::detect;
use super::shared::{Instance, Instances, capital, recurring};
use super::{Cause, Confidence, Evidence, Mark, Page, Phase, Price, Traits, Wording};
use crate::analysis::{Analysis, Fix, StepCut, StepId};
use crate::trace::{CallKind, Software, Span};

pub const CAUSE: Cause = Cause {
    code: "slow-call",
    phase: Phase::Steady,
    traits: Traits::empty(),
    detect: detect::<SlowCall>,
    page: Page {
        title: "The loop repeats a slow CUDA call",
        what: "Some calls look like reading a field, but go to the kernel driver or the hardware: \
               cudaGetDeviceProperties, cudaMemGetInfo, creating a texture object. A helper that makes one for every \
               launch can cost more than the kernels.",
        recognised: "Calls that launch, allocate and wait for nothing, take several times as long as a launch, and keep \
                     coming back in the steady state. The replay removes them.",
        cure: "Make the call once, and keep its answer. For one property, cudaDeviceGetAttribute is far cheaper.",
        language: "cpp",
        before: "void launch() {\n    cudaGetDeviceProperties(&properties, 0);\n    kernel<<<properties.multiProcessorCount, 256>>>();\n}",
        after: "static const int sms = count_sms();   // once\nvoid launch() { kernel<<<sms, 256>>>(); }",
    },
};

struct SlowCall {
    calls: Instances,
    typical: Instance,
}

impl Evidence for SlowCall {
    fn detect(run: &Analysis) -> Option<Self> {
        let slow: Vec<StepId> = run.phases.steady_steps().filter(|step| is_slow_by_itself(run, *step)).collect();
        let calls: Instances =
            recurring(run, slow).map(|step| Instance::in_call(run, step, run.graph.own(step))).collect();
        let calls = calls.if_worth_a_replay(run)?;
        Some(Self { typical: calls.typical()?, calls })
    }

    fn price(&self, _: &Analysis) -> Price {
        Price::Replay(Fix::cutting(StepCut::OWN, self.calls.steps()))
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::High
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let (trace, calls, mut wording) = (run.trace, &self.calls, Wording::default());
        wording.say(format!(
            "{} spent {} inside the loop, {}. These calls launch nothing and wait for no GPU work.",
            capital(&calls.who(trace)),
            calls.in_calls(trace),
            calls.how_long()
        ));
        calls.tabulate(trace, &mut wording, |call| format!("{call} in the loop"));
        wording.show(Mark::of_call(run, self.typical.step, ""), None);
        wording
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        let calls = self.calls.calls(run.trace);
        let mut tips = vec![Tip::new(format!(
            "Call {calls} once before the loop and keep the result, or call it far less often."
        ))];
        if calls.contains("MemGetInfo") {
            tips.push(Tip::of(
                Software::PyTorch,
                "torch.cuda.mem_get_info() asks the driver; memory_allocated() does not.",
            ));
        }
        tips
    }
}

/// Neither another thread's heavy call nor the GPU explains its time.
fn is_slow_by_itself(run: &Analysis, step: StepId) -> bool {
    let (graph, short_lag) = (&run.graph, run.graph.pace.short_lag);
    if !matches!(graph.kind(step), CallKind::Trivial | CallKind::Other) || graph.own(step) < short_lag {
        return false;
    }
    let span = graph.span(step);
    let last_moments = Span::new(span.end - short_lag, span.end);
    let waited_for_gpu = 2 * run.busy.within(span) > span.len()
        && run.busy.within(last_moments.shifted(-short_lag)).is_positive()
        && run.busy.within(last_moments) < short_lag;
    graph.chains.first_op(step).is_none() && !run.blocked_time(step).is_positive() && !waited_for_gpu
}
