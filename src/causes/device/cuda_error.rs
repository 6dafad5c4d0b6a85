//! CUDA calls fail, and the program goes on.

use crate::base::{Instant, Tally, words};
use crate::catalog::Software;
use crate::causes::{Cause, CauseFlags, Detector, Evidence, ManualPage, Mark, Tip, When, Wording, in_phase};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::Fix;
use crate::trace::{FailedCall, Op, OpKind, Process, Trace};
use rustc_hash::FxHashMap;

pub const CAUSE: Cause = Cause {
    code: "cuda-error",
    flags: CauseFlags::BREAKS_RESULTS,
    detectors: &[Detector::Phase(PhaseKind::Run, in_phase::<CudaError>)],
    page: ManualPage {
        title: "CUDA calls fail, so work was not done",
        what: "A launch or a copy that returns an error does nothing, and a program that does not check goes on with \
               wrong results. Once a kernel faults, as on an illegal memory access, every later call fails too. Such a \
               run is quick, and its times mean nothing.",
        recognised: "By the status that nsys and nvprof record for each call: a kernel's fault, a launch, copy, memset or \
                     sync that fails, or an allocation that fails with no GPU work after it. \"Not ready\", and the \
                     queries with which libraries probe, are no errors. PyTorch's profiler records no status.",
        cure: "Check the status of every call and launch, and mend the first that fails. compute-sanitizer names the \
               line of a kernel's fault.",
        language: "cpp",
        before: "kernel<<<blocks, threads>>>(data);\ncudaDeviceSynchronize();",
        after: "kernel<<<blocks, threads>>>(data);\ncudaError_t status = cudaGetLastError();\nif (status == cudaSuccess) status = cudaDeviceSynchronize();\nif (status != cudaSuccess) { fprintf(stderr, \"%s\\n\", cudaGetErrorString(status)); exit(1); }",
    },
};

/// The evidence table lists this many kinds of failure.
const MAX_ROWS: usize = 8;

struct CudaError {
    /// The failed calls, sorted by start. There is at least one.
    failures: Vec<FailedCall>,
}

/// When each process's last operation began.
fn last_work(trace: &Trace) -> FxHashMap<Process, Instant> {
    let mut last = FxHashMap::default();
    for op in trace.ops.iter() {
        let so_far = last.entry(trace.streams[op.stream].process).or_insert(op.span.start);
        *so_far = op.span.start.max(*so_far);
    }
    last
}

impl CudaError {
    /// The first fault of a kernel, or else the first failure.
    fn root(&self) -> FailedCall {
        *self.failures.iter().find(|call| call.status.is_fatal()).unwrap_or(&self.failures[0])
    }

    /// The last kernel that began before the root failure was reported.
    fn last_kernel(&self, trace: &Trace) -> Option<Op> {
        let root = self.root();
        let earlier = trace.ops.iter().filter(|op| op.kind == OpKind::Kernel && op.span.start < root.span.end);
        let of_process = earlier.filter(|op| trace.streams[op.stream].process == trace.process_of(root.thread));
        of_process.max_by_key(|op| op.span.start)
    }
}

impl Evidence for CudaError {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let trace = phase.trace;
        if trace.failed_calls.is_empty() {
            return None;
        }
        let kinds = trace.call_kinds();
        let last_work = last_work(trace);
        // A framework that runs out of memory frees its cache or asks for less, and goes on.
        let was_never_made_good = |call: &FailedCall| {
            let last = last_work.get(&trace.process_of(call.thread));
            call.status.is_out_of_memory() && last.is_none_or(|last| *last < call.span.start)
        };
        let is_error = |call: &FailedCall| call.status.loses_work(kinds[call.name]) || was_never_made_good(call);
        let mut failures: Vec<FailedCall> = trace.failed_calls.iter().filter(is_error).collect();
        failures.sort_by_key(|call| call.span.start);
        if failures.is_empty() { None } else { Some(Self { failures }) }
    }

    fn fix(&self, _: &PhaseView) -> Option<Fix> {
        None
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let calls = &phase.trace.calls;
        let root = self.root();
        let call = phase.trace.calls_of(root.thread).find(|call| calls.span[*call] == root.span);
        let stack = call.and_then(|call| calls.stack[call]);
        [BlamedSpan { stack, ..BlamedSpan::stretch(root.thread, root.span) }].into_iter().collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let root = self.root();
        let error = root.status.in_words();
        let name = trace.shown(root.name);
        wording.title = Some(format!("CUDA calls fail with {error}").into());
        let failed = words::number(self.failures.len());
        let calls = words::count(trace.calls.len(), "CUDA call");
        let first = format!("The first with {error} was {name}, at {}.", words::moment(root.span.start));
        wording.say(format!("{failed} of {calls} failed, so their work was not done. {first}"));
        if root.status.is_fatal() {
            let last = self.last_kernel(trace).map(|op| format!(" The last one recorded is {}.", trace.short(op.name)));
            wording.say(format!(
                "That call only reports the fault of a kernel launched before it, and every later call fails too.{}",
                last.unwrap_or_default()
            ));
        }
        wording.say("Unless the program handles this, its results are wrong, and its times are not those of its work.");
        let errors: Tally<_> = self.failures.iter().map(|call| ((call.name, call.status), call.span.len())).collect();
        for ((name, status), sum) in errors.ranked().into_iter().take(MAX_ROWS) {
            wording.fact(format!("{} returns {}", trace.shown(name), status.in_words()), "", sum);
        }
        let label = format!("{name} returns error {}", root.status.0);
        wording.show(Mark::on_thread(root.thread, root.span, &label), None);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        let check_every_call = Tip::new(
            "check every call",
            "Check the status of every CUDA call, and of cudaGetLastError() after each launch. Mend the first that \
             fails, and then record again.",
        );
        if !self.root().status.is_fatal() {
            return vec![check_every_call];
        }
        let run =
            |tool| format!("Build with -lineinfo, and run `{tool} ./your-program`: it names the kernel and the line.");
        let in_python = "run once with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the call at fault.";
        vec![
            Tip::new("run compute-sanitizer", run("compute-sanitizer")).unless(When::OnOldJetson),
            Tip::new("run cuda-memcheck", run("cuda-memcheck")).when(When::OnOldJetson),
            Tip::note_for(Software::Python, in_python),
            check_every_call,
        ]
    }
}
