//! The loop allocates and frees. With several threads the same calls may be a `driver-lock`.

use crate::base::{Duration, words};
use crate::causes::{
    Cause, CauseFlags, Churn, Confidence, Detect, Evidence, Instance, ManualPage, Mark, Price, REUSE_TIPS, Recurrence,
    Tip, When, Wording, caveat, detect, hints, is_worth_a_replay,
};
use crate::inputs::Analysis;
use crate::locate::{BlamedSpan, BlamedSpans};

pub const CAUSE: Cause = Cause {
    code: "allocation-churn",
    phase: Recurrence::Steady,
    flags: CauseFlags::empty(),
    detect: |run| detect::<AllocationChurn>(run).or_else(|| hints::churn(run)),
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
        before: "for (auto& request : requests) {\n    cudaMalloc(&buffer, size);\n    infer(request, buffer);\n    cudaFree(buffer);\n}",
        after: "cudaMalloc(&buffer, largest);\n\
                for (auto& request : requests) infer(request, buffer);   // all on one stream\n\
                cudaFree(buffer);",
    },
};

struct AllocationChurn {
    churn: Churn,
    typical: Instance,
}

impl Detect for AllocationChurn {
    fn detect(run: &Analysis) -> Option<Self> {
        let churn = Churn::detect(run)?;
        if churn.is_a_lock() { None } else { Some(Self { typical: churn.heavy.typical()?, churn }) }
    }
}

impl Evidence for AllocationChurn {
    fn price(&self, _: &Analysis) -> Price {
        Price::Replay(self.churn.fix())
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::High
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        self.churn.heavy.calls().map(|call| BlamedSpan::call(run, call, run.graph.span(call).len())).collect()
    }

    fn wording(&self, run: &Analysis) -> Wording {
        wording(run, &self.churn, self.typical)
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        if !run.graph.kind(self.typical.call).manages_memory() {
            let general = Tip::new("Create or register each object once, before the loop, and reuse it.");
            return [general].into_iter().chain(REUSE_TIPS).collect();
        }
        let general =
            Tip::new("Allocate once, before the loop and at the largest size, and reuse.").with(caveat::REUSE);
        let pool = Tip::new(
            "Or, if you build with CUDA 11.2 or later, use cudaMallocAsync with a release threshold. Use and free each \
             buffer on the stream that allocated it.",
        );
        [general].into_iter().chain(REUSE_TIPS).chain([pool.when(When::Driver(11, 2))]).collect()
    }
}

fn wording(run: &Analysis, churn: &Churn, typical: Instance) -> Wording {
    let trace = run.trace;
    let heavy = &churn.heavy;
    let mut wording = Wording::default();
    if !run.graph.kind(typical.call).manages_memory() {
        wording.title = Some("The loop creates and destroys CUDA objects".into());
    }
    wording.say(format!("Inside the loop, {} spent {}.", heavy.who(trace), heavy.in_calls(trace)));
    let waited: Duration = heavy.list.iter().map(|call| run.graph.span(call.call).len() - call.time).sum();
    if is_worth_a_replay(run, waited) {
        wording.say(format!("Each free also waits for the whole GPU: {} in all.", words::time(waited)));
    }
    heavy.tabulate(trace, &mut wording, |call| format!("{call} in the loop"));
    wording.show(Mark::of_call(run, typical.call, ""), None);
    wording
}
