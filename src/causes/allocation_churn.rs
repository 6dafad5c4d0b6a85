//! The loop allocates and frees. With several threads the same calls may be a `driver-lock`.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::stats::Sum;
use crate::analysis::{Analysis, Entry, Fix, StepCut};
use crate::trace::*;
use rustc_hash::FxHashMap;

pub const CAUSE: Cause = Cause {
    code: "allocation-churn",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "The loop allocates and frees memory",
        what: "Allocating device or pinned memory maps pages in the driver, and cudaFree also waits for the whole GPU. \
               Done for every request, that leaves the GPU idle in between. Streams, contexts and modules that are \
               made and destroyed in the loop cost the same way.",
        recognised: "Allocate, free, create, destroy and load calls that keep coming back in the steady state. The \
                     replay removes them, with the wait inside each free. If they mainly hold up other threads, the \
                     finding is driver-lock.",
        cure: "Allocate once, at the largest size, and reuse. Or use a pool: cudaMallocAsync with a release threshold, \
               or the framework's caching allocator.",
        language: "cpp",
        before: "for (auto& request : requests) {\n    cudaMalloc(&buffer, size);\n    infer(request, buffer);\n    cudaFree(buffer);\n}",
        after: "cudaMalloc(&buffer, largest);\nfor (auto& request : requests) infer(request, buffer);\ncudaFree(buffer);",
    },
};

/// A call is part of the loop if it comes at this many places, spread over this share of the steady state.
const FEWEST_ROUNDS: usize = 3;
const LEAST_SPREAD: f64 = 0.2;
/// The calls are a lock when other threads lose at least this share of their time again.
const BLOCKS_OTHERS: f64 = 0.25;

pub const BY_SOFTWARE: [(Software, &str); 3] = [
    (
        Software::PyTorch,
        "do not call torch.cuda.empty_cache() in the loop, and reuse pinned tensors. For changing shapes, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    ),
    (Software::TensorFlow, "keep one session or model alive, and leave the default allocator on."),
    (Software::TensorRt, "create each execution context, its stream and its buffers once, not for each request."),
];

/// The heavy calls of a loop, the time that they cost other threads, and the fix for both.
pub struct Churn {
    pub heavy: Instances,
    pub blocked: Instances,
}

impl Churn {
    pub fn new(run: &Analysis) -> Self {
        let (graph, steps) = (&run.graph, &run.graph.chains.steps);
        let heavy: Vec<usize> = run.phases.steady_steps().filter(|step| steps.kind[*step].is_heavy()).collect();
        let mut places: FxHashMap<Name, Vec<Nanos>> = FxHashMap::default();
        // The GPU's work so far says how far into the loop a call comes. Set-up calls all come at one place.
        let progress = |step: usize| run.busy.within(Span::new(run.phases.window.start, steps.span[step].start));
        heavy.iter().for_each(|step| places.entry(steps.name[*step]).or_default().push(progress(*step)));
        let whole = run.busy.within(run.phases.window);
        places.retain(|_, places| {
            places.sort_unstable();
            places.dedup();
            let inner = places.iter().filter(|place| (0.02..0.98).contains(&ratio(**place, whole))).count();
            places.len() >= FEWEST_ROUNDS
                && inner >= 2
                && ratio(places[places.len() - 1] - places[0], whole) >= LEAST_SPREAD
        });
        let recurring = heavy.iter().filter(|step| places.contains_key(&steps.name[**step]));
        let blocked = run.phases.steady_steps().filter(|step| !heavy.is_empty() && graph.launches(steps.thread[*step]));
        Self {
            heavy: recurring.map(|step| Instance::of_call(run, *step, graph.own[*step])).collect(),
            blocked: blocked
                .map(|step| Instance::of_call(run, step, run.blocked_time(step)))
                .filter(|call| call.time > 0)
                .collect(),
        }
    }

    pub fn is_a_lock(&self) -> bool {
        self.blocked.total().time > scaled(self.heavy.total().time, BLOCKS_OTHERS)
    }

    /// The cure takes the calls out of the loop, and with them the stalls that they cause.
    pub fn price(&self, run: &Analysis) -> Option<Price> {
        let (graph, steps) = (&run.graph, &run.graph.chains.steps);
        let time =
            self.heavy.list.iter().map(|call| steps.span[call.step].len()).sum::<Nanos>() + self.blocked.total().time;
        let mut fix = Fix::default();
        let mut trims = 0;
        for call in &self.heavy.list {
            fix.cut(graph, call.step, StepCut::Own);
            fix.cut(graph, call.step, StepCut::Waits);
            // A pool gives its memory back in the next sync.
            let mut later =
                std::iter::successors(graph.chains.next(call.step), |step| graph.chains.next(*step)).take(8);
            if let Some(sync) =
                later.find(|step| steps.kind[call.step] == CallKind::FreeAsync && steps.kind[*step].is_sync())
            {
                fix.cut(graph, sync, StepCut::Brisk);
                trims += graph.own[sync];
            }
        }
        self.blocked.list.iter().for_each(|call| fix.cut(graph, call.step, StepCut::Excess));
        is_worth_a_replay(run, time + trims).then_some(Price::Replay(fix))
    }
}

fn find(run: &Analysis) -> Option<Candidate> {
    if run.trace.calls.is_empty() {
        return from_summary(run);
    }
    let (trace, steps) = (run.trace, &run.graph.chains.steps);
    let churn = Some(Churn::new(run)).filter(|churn| !churn.is_a_lock())?;
    let (price, heavy) = (churn.price(run)?, &churn.heavy);
    let mut evidence = vec![format!("Inside the loop, {} spent {}.", heavy.who(trace), heavy.in_calls(trace))];
    let waited: Nanos = heavy.list.iter().map(|call| steps.span[call.step].len() - call.time).sum();
    if is_worth_a_replay(run, waited) {
        evidence.push(format!("Each free also waits for the whole GPU: {} in all.", words::time(waited)));
    }
    let typical = heavy.typical()?;
    Some(Candidate {
        title: (!matches!(steps.kind[typical.step], CallKind::Allocate | CallKind::Free | CallKind::FreeAsync))
            .then(|| "The loop creates and destroys CUDA objects".into()),
        facts: heavy.facts(trace, |call| format!("{call} in the loop")),
        advice: advice(
            run,
            "Allocate and create once, before the loop, and reuse. Or take the memory from a pool that keeps it (cudaMallocAsync with a release threshold).",
            &BY_SOFTWARE,
        ),
        example: alone(call_mark(run, typical.step, "")),
        evidence,
        price,
        ..Candidate::default()
    })
}

/// A summary shows that the calls come as often as requests do, and not what they cost.
fn from_summary(run: &Analysis) -> Option<Candidate> {
    const FEWEST: usize = 10;
    let trace = run.trace;
    let kind = |entry: &Entry| CallKind::of(trace.text(entry.name));
    let syncs = run
        .tables
        .calls
        .iter()
        .filter(|entry| kind(entry).is_sync() || kind(entry) == CallKind::Copy)
        .map(|entry| entry.count)
        .max();
    let requests = run
        .tables
        .ops
        .iter()
        .take(10)
        .map(|entry| entry.count)
        .chain(syncs)
        .filter(|count| *count >= FEWEST)
        .min()
        .unwrap_or(FEWEST);
    let grows = |entry: &&Entry| {
        kind(entry).is_heavy()
            && !matches!(kind(entry), CallKind::Load | CallKind::Unload)
            && entry.count >= FEWEST.max(requests * 9 / 10)
    };
    let calls: Vec<&Entry> = run.tables.calls.iter().filter(grows).collect();
    let names: Vec<String> = calls
        .iter()
        .map(|entry| format!("{} ({})", trace.text(entry.name), words::count(entry.count, "call")))
        .collect();
    let row = |entry: &&Entry| {
        fact(trace.text(entry.name).to_owned(), String::new(), Sum { count: entry.count, time: entry.total })
    };
    (!calls.is_empty()).then(|| Candidate {
        title: Some("Create and destroy calls seem to grow with the requests".into()),
        confidence: Confidence::Low,
        evidence: vec![
            format!("{} against about {} (inferred from the counts).", words::list(&names, 6), words::count(requests, "request")),
            "Small totals do not clear them: each takes the driver's lock, and a summary cannot show whose launches waited for it.".into(),
        ],
        facts: calls.iter().map(row).collect(),
        advice: advice(run, "Create streams, contexts and buffers once, and reuse them.", &BY_SOFTWARE),
        suspect: Some(("driver-lock", "With several threads, these calls may block the others' launches. A full trace shows whether they do.".into())),
        ..Candidate::default()
    })
}
