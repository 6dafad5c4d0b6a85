//! The host waits more often, or for more work, than it needs to.

use super::evidence::*;
use super::{Candidate, Cause, Page, Phase, Price, pageable_copy};
use crate::analysis::{Analysis, Fix, LagCut, Reason, StepCut};
use crate::trace::*;
use rustc_hash::FxHashSet;

pub const CAUSE: Cause = Cause {
    code: "over-sync",
    phase: Phase::Steady,
    general: true,
    find,
    page: Page {
        title: "The host waits for the GPU too often",
        what: "After each sync the GPU is empty, and stays so while the host prepares the next piece. A device-wide sync \
               also waits for other threads' work. Blocking copies, polling loops and reading one number back are syncs too.",
        recognised: "The replay lets every sync, poll and blocking copy return at once, except those inside a lock or a \
                     hand-off. It is named ahead of host-bound when there are few kernels for each sync, or the syncs are \
                     device-wide or scalar read-backs. The trace cannot tell which waits the program's logic needs.",
        cure: "Wait once, where the result is needed, and on one stream or event. Let stream order do the rest.",
        language: "cpp",
        before: "for (auto& item : items) {\n    prepare(item);\n    kernel<<<grid, block>>>(item);\n    cudaDeviceSynchronize();\n}",
        after: "for (auto& item : items) {\n    prepare(item);\n    kernel<<<grid, block, 0, stream>>>(item);\n}\ncudaStreamSynchronize(stream);",
    },
};

const FEWEST_SYNCS: usize = 4;
/// With this few kernels for each sync, the syncs are the fault even if they explain only half of the idle time.
const FEW_KERNELS: f64 = 4.0;
/// A read-back of this many bytes is a loss, a count or a flag.
const SCALAR_BYTES: u64 = 256;

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph, chains) = (run.trace, &run.graph, &run.graph.chains);
    // Another thread goes on only because this sync has returned, so it has to stay.
    let blocks = graph
        .pauses
        .list
        .iter()
        .filter(|pause| chains.previous(pause.step as usize).is_some() || pause.blocked(Reason::Lock).is_some());
    let needed: FxHashSet<u32> = blocks.filter_map(|pause| pause.block?.waker).collect();
    let is_removable = |step: &usize| {
        let is_staged = || chains.first_op(*step).is_some_and(|op| pageable_copy::is_staged(trace, op));
        let waits = chains.steps.kind[*step].is_sync() || graph.blocks_on_itself(*step) && !is_staged();
        waits && graph.launches(chains.steps.thread[*step]) && !needed.contains(&(*step as u32))
    };
    let syncs: Instances = run
        .phases
        .steady_steps()
        .filter(is_removable)
        .map(|step| Instance::of_call(run, step, chains.steps.span[step].len()))
        .collect();
    if syncs.list.len() < FEWEST_SYNCS || !is_worth_a_replay(run, syncs.total().time) {
        return None;
    }
    let mut fix = Fix::default();
    let (mut rounds, mut suspicious) = (0, 0);
    for sync in &syncs.list {
        fix.cut(graph, sync.step, StepCut::Waits);
        let read_back = chains.first_op(sync.step).or_else(|| chains.first_op(chains.previous(sync.step)?));
        let read_back =
            read_back.filter(|op| trace.ops.kind[*op] == OpKind::Download && trace.op_shape(*op).bytes <= SCALAR_BYTES);
        let is_scalar = read_back.is_some();
        // A copy of data must still be launched. A sync just goes, and a scalar's read-back with it.
        match chains.first_op(sync.step) {
            Some(op) if !is_scalar => fix.cut_lag(graph, op, LagCut::Excess),
            _ => fix.cut(graph, sync.step, StepCut::Own),
        }
        if let Some(op) = read_back {
            fix.cut(graph, chains.launcher[op] as usize, StepCut::Own);
            fix.cut_lag(graph, op, LagCut::Excess);
        }
        // A read-back and the sync after it are one wait.
        if chains.previous(sync.step).is_none_or(|previous| !fix.cuts(previous, StepCut::Waits)) {
            rounds += 1;
            suspicious += usize::from(is_scalar || chains.steps.kind[sync.step] == CallKind::DeviceSync);
        }
    }
    let is_kernel = |step: &usize| chains.steps.kind[*step] == CallKind::Launch;
    let kernels: usize = syncs
        .threads()
        .into_iter()
        .map(|thread| chains.during(thread, run.phases.window).filter(is_kernel).count())
        .sum();
    let per_sync = kernels as f64 / rounds as f64;
    let rate = match per_sync {
        0.0 => String::new(),
        ..1.5 => ", after every kernel".to_owned(),
        _ => format!(", once every {per_sync:.0} kernels"),
    };
    let mut evidence = vec![format!(
        "{} waited {} in {}{rate}. After each wait the host's next work and the GPU's cannot overlap.",
        capital(&syncs.who(trace)),
        words::count(rounds, "time"),
        syncs.calls(trace, "")
    )];
    let device_wide = syncs.list.iter().filter(|sync| chains.steps.kind[sync.step] == CallKind::DeviceSync).count();
    if syncs.threads().len() > 1 && device_wide >= FEWEST_SYNCS {
        evidence.push("A device-wide sync also waits for the other threads' streams.".into());
    }
    Some(Candidate {
        facts: syncs.facts(trace, |call| format!("waiting in {call}")),
        advice: advice(
            run,
            "Wait only where the host needs a result, on that stream or event, and make copies asynchronous from pinned memory. Check that CUDA_LAUNCH_BLOCKING is not set.",
            &[
                (
                    Software::PyTorch,
                    "keep .item(), .cpu(), print(tensor) and `if tensor` out of the loop; torch.cuda.set_sync_debug_mode(1) finds them.",
                ),
                (
                    Software::TensorFlow,
                    "keep .numpy() out of the loop, and run several steps for each call (steps_per_execution).",
                ),
                (
                    Software::TensorRt,
                    "use enqueueV3, not execute, and enqueue the next request before waiting for this one.",
                ),
            ],
        ),
        price: Price::Replay(fix),
        example: alone(call_mark(run, syncs.typical()?.step, "")),
        preferred_from: if per_sync > 0.0 && per_sync <= FEW_KERNELS {
            Some(0.5)
        } else {
            (2 * suspicious > rounds).then_some(0.8)
        },
        evidence,
        ..Candidate::default()
    })
}
