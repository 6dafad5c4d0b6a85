//! Every launch waits for its own kernel.

use crate::base::words;
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Detector, Evidence, Instance, Instances, ManualPage, Mark, Tip, Wording, capital, how_often,
    in_phase,
};
use crate::locate::Blame;
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, HostCallId, LagCut};
use crate::trace::Captured;

pub const CAUSE: Cause = Cause {
    code: "blocking-launch",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<BlockingLaunch>)],
    page: ManualPage {
        title: "Every launch waits for its own kernel",
        what: "CUDA_LAUNCH_BLOCKING=1 makes each launch return only when its kernel is over, so that an error shows at \
               the right line. Left on after debugging, it makes the host and the GPU take turns.",
        recognised: "Nearly every kernel runs inside the call that launched it, the long ones too. nsys also records \
                     the variable. The replay lets each launch return at once.",
        cure: "Unset the variable. Look for it in the shell's profile, the Dockerfile, the job script and os.environ. \
               If results then change, it hid a missing sync.",
        language: "sh",
        before: "CUDA_LAUNCH_BLOCKING=1 python train.py",
        after: "env -u CUDA_LAUNCH_BLOCKING python train.py",
    },
};

struct BlockingLaunch {
    launches: Instances,
    typical: Instance,
}

impl Evidence for BlockingLaunch {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let graph = phase.graph;
        if graph.host.blocking.is_empty() {
            return None;
        }
        let blocks = |call: &HostCallId| {
            let is_pageable = graph.host.first_op(*call).is_some_and(|op| phase.trace.op_shape(op).pageable);
            graph.kind(*call).is_launch() && graph.links.blocks_on_itself(*call) && !is_pageable
        };
        let calls = phase.calls().filter(blocks);
        let launches: Instances = calls.map(|call| Instance::in_call(phase, call, graph.span(call).len())).collect();
        Some(Self { typical: launches.typical()?, launches })
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let launched = self.launches.calls().flat_map(|call| phase.graph.host.ops_of(call)).copied();
        let unwaited = Edit::Calls(CallCut::WAITS, self.launches.calls().collect());
        Some(Fix::new([unwaited, Edit::Lags(LagCut::All, launched.collect())]))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.launches.blame_calls(phase).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let PhaseView { trace, graph, .. } = *phase;
        let Self { launches, typical } = self;
        let who = capital(&launches.who(trace));
        let made = how_often(phase, launches.total.count, "launch");
        let time = words::time(launches.total.time);
        wording.say(format!("{who} made {made}, and each returned only after its own work was over: {time} in all."));
        let setting = format!("{}_LAUNCH_BLOCKING=1", trace.platform.api());
        wording.say(if trace.has(Captured::LAUNCH_BLOCKING) {
            format!("The program's environment has {setting}.")
        } else {
            format!("That is what {setting} does. The trace does not show the variable; the program may set it itself.")
        });
        launches.tabulate(trace, wording, |call| format!("waiting in {call}"));
        let kernel = graph.host.first_op(typical.call).map(|op| Mark::of_op(trace.ops.get(op), "its kernel"));
        wording.show(Mark::of_call(phase, typical.call, "waits"), kernel);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        let general = "Unset {CUDA}_LAUNCH_BLOCKING: it is for debugging. Look in the shell's profile, the Dockerfile \
                       and the job script. If results then change, it hid a missing sync.";
        let in_python = "search the code for os.environ[\"{CUDA}_LAUNCH_BLOCKING\"] too.";
        vec![Tip::new("unset LAUNCH_BLOCKING", general), Tip::note_for(Software::Python, in_python)]
    }
}
