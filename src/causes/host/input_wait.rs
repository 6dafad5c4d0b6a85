//! The launching thread sleeps, or waits for input.

use super::surroundings::Surroundings;
use crate::catalog::{BATCH_WAIT, Software, WaitKind};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detect, Doing, Evidence, Instance, Instances, ManualPage, Mark, Price, Recurrence,
    Tip, Wording, amount, capital, caveat, detect, from_samples, hints,
};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;
use crate::timeline::{CallCut, Fix, HostGap, WaitReason};

pub const CAUSE: Cause = Cause {
    code: "input-wait",
    phase: Recurrence::Steady,
    flags: CauseFlags::empty(),
    detect: |run| {
        detect::<InputWait>(run).or_else(|| from_samples(run, Doing::Waiting)).or_else(|| hints::wait_for_batches(run))
    },
    page: ManualPage {
        title: "The GPU waits while your thread waits for input",
        what: "The thread that feeds the GPU is asleep, or blocked on a camera, a socket, a file or a queue. The GPU is \
               idle because there is nothing to give it. If the source sets the pace on purpose, nothing is wrong.",
        recognised: "Sleeps, reads, polls and EGL frame waits on a launching thread, time off the CPU at one place, and gaps that keep ending just \
                     after a thread that launches nothing has written or signalled. The replay removes them, so the \
                     saving assumes input that is always ready. From a log or PyTorch's table: data_time, or the DataLoader's row.",
        cure: "Read ahead on other threads into a queue, speed up the source, or serve several sources from one GPU. \
               Give each item a buffer of its own, and keep their order if it matters.",
        language: "cpp",
        before: "while (camera.read(frame)) infer(frame);",
        after: "// a reader thread keeps `frames` full, each frame in a buffer of its own\n\
                while (frames.pop(frame)) infer(frame);",
    },
};

pub const MORE_WORKERS: &str = "The DataLoader's workers cannot keep up. Raise num_workers if cores are free; otherwise make each \
                                sample cheaper, or decode and augment on the GPU.";

struct InputWait {
    waits: Instances,
    typical: Instance,
    /// The pause that holds the typical wait.
    gap: HostGap,
    /// What that wait's OS call does. `None` where it is inferred, or only the scheduler saw it.
    kind: Option<WaitKind>,
}

impl Detect for InputWait {
    fn detect(run: &Analysis) -> Option<Self> {
        let wait = |gap: &HostGap| match gap.blocked(WaitReason::Input) {
            Some(block) => Instance::in_gap(run, gap.call, block.os_call, gap.sleep + block.waited),
            None => Instance::in_gap(run, gap.call, gap.os_call, gap.sleep),
        };
        let waits: Instances = run.feeding_gaps().map(wait).filter(|wait| wait.time.is_positive()).collect();
        let waits = waits.if_worth_a_replay(run)?;
        let typical = waits.typical()?;
        let kind = typical.call_name.and_then(|call| WaitKind::of_call(run.trace.recorded(call)));
        Some(Self { gap: *run.gaps.before(typical.call)?, waits, typical, kind })
    }
}

impl Evidence for InputWait {
    fn price(&self, _: &Analysis) -> Price {
        Price::Replay(Fix::cutting(CallCut::INPUT, self.waits.calls()))
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::recorded_if(self.kind.is_some())
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        let is_for_input = |kind: WaitKind| !matches!(kind, WaitKind::Gil | WaitKind::Driver);
        self.waits.blame_gaps(run).flat_map(|gap| gap.in_waits(run.trace, is_for_input)).collect()
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let Self { waits, typical, gap, kind } = self;
        let trace = run.trace;
        let mut wording = Wording::default();
        if *kind == Some(WaitKind::Sleep) {
            wording.title = Some("The GPU waits while your thread sleeps".into());
        }
        wording.say(format!(
            "{} waited {} ({}), {}.",
            capital(&waits.who(trace)),
            amount(waits.total, "pause"),
            waits.call_names_or(trace, "no call recorded"),
            waits.how_long()
        ));
        Surroundings::of(run, waits, *typical).describe(&mut wording);
        if typical.call_name.is_none() {
            wording.say(
                "The wait is inferred: each gap ends just after a thread that launches nothing writes or wakes, \
                 far more often than by chance.",
            );
        }
        waits.tabulate(trace, &mut wording, |call| format!("waiting in {call}"));
        let label = match (typical.call_name, kind) {
            (Some(call), Some(_)) => format!("waits in {}", trace.shown(call)),
            _ => "waits for input (inferred)".to_owned(),
        };
        wording.show(Mark::on_thread(typical.thread, gap.block.map_or(gap.span, |block| block.span), &label), None);
        wording
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        if self.typical.call_name.is_some_and(|call| run.trace.recorded(call) == BATCH_WAIT) {
            return vec![Tip::new(MORE_WORKERS).with(caveat::LOADER_WORKERS)];
        }
        let general = if self.kind == Some(WaitKind::Sleep) {
            "Replace the sleep with a wait on the event that it stands for. If it paces the program on purpose, the \
             GPU has this much time to spare."
        } else {
            "Read ahead in {workers}, or speed up the source. If the source sets the pace, as a camera \
                 does, the GPU has this much time to spare."
        };
        if !Surroundings::of(run, &self.waits, self.typical).prepare_input() || self.kind == Some(WaitKind::Sleep) {
            return vec![Tip::new(general)];
        }
        vec![
            Tip::new(general),
            Tip::of(Software::PyTorch, "raise the DataLoader's num_workers, and with workers, its prefetch_factor.")
                .with(caveat::LOADER_WORKERS),
            Tip::of(Software::TensorFlow, "end the tf.data pipeline with .prefetch(tf.data.AUTOTUNE)."),
        ]
    }
}
