//! The checks that a recording does not allow, and what would allow them.

use crate::analysis::Analysis;
use crate::trace::Captured;

pub fn sentences(run: &Analysis) -> Vec<String> {
    let (trace, graph, mut notes) = (run.trace, &run.graph, Vec::new());
    if !run.is_replayable() {
        return vec![
            "Locks, syncs, launches, streams and host time were not checked: that needs CUDA calls and their \
             GPU work on one timeline."
                .into(),
        ];
    }
    if !trace.has(Captured::OS_CALLS) {
        let causes = if trace.has(Captured::SCHEDULER) { "python-gil was" } else { "python-gil and input-wait were" };
        let why = match trace.platform.cuda_only_profiler {
            Some(profiler) => format!("{profiler} records no OS calls"),
            None => "no OS calls were recorded (--trace=osrt)".to_owned(),
        };
        notes.push(format!("{causes} not checked, and app-lock only by timing: {why}."));
    }
    if graph.modes.inferred {
        notes.push("default-stream was checked only by timing: some streams' flags were not recorded.".into());
    }
    if graph.capacity.assumed {
        notes.push("The GPU's size was not recorded, so how far kernels can overlap is assumed.".into());
    }
    if trace.ranges.is_empty() && trace.samples.is_empty() {
        notes.push("Host time has no names: there are no NVTX ranges and no CPU samples.".into());
    }
    if run.may_hide_dla() {
        let why = match trace.platform.cuda_only_profiler {
            Some(profiler) => format!("{profiler} cannot see the DLA, so its work looks like idle time."),
            None => "no DLA submission was recorded, and the DLA cannot be seen otherwise.".to_owned(),
        };
        notes.push(format!(
            "dla-serialized was not checked: {why} If you use the DLA, record with `nsys profile \
             --trace=cuda,nvtx,osrt,cudla`."
        ));
    }
    if trace.platform.is_jetson() && trace.board.samples.is_empty() {
        notes.push("low-clocks was not checked: give a tegrastats log of the same run beside the trace.".into());
    }
    notes
}
