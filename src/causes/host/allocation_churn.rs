//! The loop allocates and frees. With several threads the same calls may be a `driver-lock`.

use crate::base::{Duration, SURELY_A_LOOP, WORTH_A_HINT, words};
use crate::catalog::CallKind;
use crate::causes::{
    Cause, CauseFlags, Churn, Code, Detector, Evidence, Hint, Instance, MIN_CHURN_SHARE, ManualPage, Mark, REUSE_TIPS,
    Tip, When, Wording, caveat, churning, in_phase, is_worth_a_replay, of_host, recurring_total, tabulate_calls,
};
use crate::inputs::{CallRow, Summary};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::Fix;

pub const CAUSE: Cause = Cause {
    code: "allocation-churn",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<AllocationChurn>), Detector::Summary(in_summary)],
    page: ManualPage {
        title: "The loop allocates and frees memory",
        what: "Allocating device or pinned memory maps pages in the driver, and cudaFree also waits for the whole GPU. \
               Done for every request, that leaves the GPU idle in between. Streams, contexts and modules that are \
               made and destroyed in the loop cost the same way.",
        recognised: "Allocate, free, create, destroy and load calls that keep coming back in the steady state. The \
                     replay removes them, with the wait inside each free. If they mainly hold up other threads, the \
                     finding is driver-lock. From a summary: many such calls, with 4% of the time.",
        cure: "Allocate once, at the largest size, and reuse. Or use a pool: the framework's caching allocator, or \
               cudaMallocAsync with a release threshold, which needs a toolkit and a driver of CUDA 11.2 or later. The \
               wait inside each cudaFree goes too, so wait for a buffer's last use before the host or another stream \
               refills it.",
        language: "cpp",
        before: "for (auto& request : requests) {\n    cudaMalloc(&buffer, size);\n    \
                 infer(request, buffer);\n    cudaFree(buffer);\n}",
        after: "cudaMalloc(&buffer, largest);\n\
                for (auto& request : requests) infer(request, buffer);   // all on one stream\n\
                cudaFree(buffer);",
    },
};

struct AllocationChurn {
    churn: Churn,
    typical: Instance,
}

impl Evidence for AllocationChurn {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let churn = Churn::detect(phase)?;
        if churn.is_a_lock() { None } else { Some(Self { typical: churn.lock_calls.typical()?, churn }) }
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        Some(self.churn.fix())
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.churn.lock_calls.calls().map(|call| BlamedSpan::call(phase, call, phase.graph.span(call).len())).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let Self { ref churn, typical } = *self;
        let trace = phase.trace;
        let lock_calls = &churn.lock_calls;
        if !phase.graph.kind(typical.call).manages_memory() {
            wording.title = Some(format!("The loop creates and destroys {} objects", trace.platform.api()).into());
        }
        wording.say(format!("Inside the loop, {} spent {}.", lock_calls.who(trace), lock_calls.in_calls(trace)));
        let waited: Duration = lock_calls.list.iter().map(|call| phase.graph.span(call.call).len() - call.time).sum();
        if is_worth_a_replay(phase, waited) {
            wording.say(format!("Each free also waits for the whole GPU: {} in all.", words::time(waited)));
        }
        lock_calls.tabulate(trace, wording, |call| format!("{call} in the loop"));
        wording.show(Mark::of_call(phase, typical.call, ""), None);
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        advice(if phase.graph.kind(self.typical.call).manages_memory() { Case::Memory } else { Case::Objects })
    }
}

fn in_summary(summary: &Summary) -> Option<Hint> {
    let trace = summary.trace;
    // Calls that block other threads' launches are `driver-lock`.
    let calls = churning(summary).filter(|_| summary.stall.is_none())?;
    // A free also waits for whatever GPU work nothing else has waited for, and that wait is not the free's cost.
    let frees = calls.iter().filter(|call| call.kind == CallKind::Free);
    let waited = summary.unawaited().min(frees.map(|call| call.recurring().time).sum());
    let cost = recurring_total(&calls).time - waited;
    let title = if calls.first()?.kind.manages_memory() {
        "The program allocates memory again and again".to_owned()
    } else {
        format!("The program creates and destroys {} objects again and again", trace.platform.api())
    };
    let mut hint = Hint::from_share(MIN_CHURN_SHARE, summary, title, cost)?;
    let counted =
        |call: &CallRow| format!("{} ({})", trace.shown(call.entry.name), words::count(call.entry.count, "call"));
    let names = words::list(&Vec::from_iter(calls.iter().map(counted)), 6);
    hint.wording.say(format!("{names} take {}.", of_host(summary, recurring_total(&calls).time)));
    if waited > cost.scaled(WORTH_A_HINT) {
        hint.wording.say(format!("Up to {} of that is the frees waiting for the GPU's work.", words::time(waited)));
    }
    if calls.iter().all(|call| call.entry.count < SURELY_A_LOOP) {
        hint.doubt("A summary has no order, so these few calls may all be start-up and exit.");
    } else if summary.gpu.is_none() && calls[0].kind == CallKind::Free {
        hint.doubt("A free also waits for the GPU, and only the table of GPU work can say how much of this is that.");
    }
    tabulate_calls(trace, &calls, &mut hint);
    hint.suspect(
        Code::DriverLock,
        "With several threads, these calls may block the others' launches. A full trace shows whether they do.",
    );
    hint.advising(advice(Case::Summary))
}

/// What the advice is for: a trace's allocations, a trace's other objects, or a summary's calls of either kind.
enum Case {
    Memory,
    Objects,
    Summary,
}

fn advice(case: Case) -> Vec<Tip> {
    let allocate_once = "Allocate once, before the loop and at the largest size, and reuse.";
    let mut tips = vec![match case {
        Case::Memory => Tip::new("allocate once and reuse", allocate_once).with(caveat::REUSE),
        Case::Objects => {
            Tip::new("create once and reuse", "Create or register each object once, before the loop, and reuse it.")
        }
        Case::Summary => {
            Tip::new("create once and reuse", "Create streams, contexts and buffers once, and reuse them.")
                .with(caveat::REUSE)
        }
    }];
    tips.extend(REUSE_TIPS);
    if matches!(case, Case::Memory) {
        let pool = "Or, if you build with CUDA 11.2 or later, use cudaMallocAsync with a release threshold. Use and \
                    free each buffer on the stream that allocated it.";
        tips.push(Tip::note(pool).when(When::Driver(11, 2)));
    }
    tips
}
