//! The launching thread sleeps, or waits for input.

use super::evidence::*;
use super::{Candidate, Cause, Confidence, Page, Phase, Price};
use crate::analysis::{Analysis, Fix, Pause, Reason, StepCut};
use crate::trace::*;

pub const CAUSE: Cause = Cause {
    code: "input-wait",
    phase: Phase::Steady,
    general: false,
    find,
    page: Page {
        title: "The GPU waits while your thread waits for input",
        what: "The thread that feeds the GPU is asleep, or blocked on a camera, a socket, a file or a queue. The GPU is \
               idle because there is nothing to give it. If the source sets the pace on purpose, nothing is wrong.",
        recognised: "Sleeps, reads and polls on a launching thread, time off the CPU, and gaps that keep ending just \
                     after a thread that launches nothing has written or signalled. The replay removes them, so the \
                     saving assumes input that is always ready.",
        cure: "Read ahead on other threads into a queue, speed up the source, or serve several sources from one GPU.",
        language: "cpp",
        before: "while (camera.read(frame)) infer(frame);",
        after: "// reader threads keep `frames` full\nwhile (frames.pop(frame)) infer(frame);",
    },
};

fn find(run: &Analysis) -> Option<Candidate> {
    let (trace, graph) = (run.trace, &run.graph);
    let wait = |pause: &Pause| {
        let block = pause.blocked(Reason::Input);
        Instance::of_call(run, pause.step as usize, pause.sleep + block.map_or(0, |block| block.waited))
            .named(block.map_or(pause.call, |block| block.call))
    };
    let waits: Instances = run.feeding_pauses().map(|(_, pause)| wait(pause)).filter(|wait| wait.time > 0).collect();
    if !is_worth_a_replay(run, waits.total().time) {
        return None;
    }
    let mut fix = Fix::default();
    waits.list.iter().for_each(|wait| fix.cut(graph, wait.step, StepCut::Input));
    let typical = waits.typical()?;
    let pause = graph.pause(typical.step)?;
    let is_named = WaitKind::of_call(trace.text(typical.name)).is_some();
    let mut evidence = vec![format!(
        "{} waited {} ({}), typically {} at a time.",
        capital(&waits.who(trace)),
        amount(waits.total(), "pause"),
        waits.calls(trace, "no call recorded"),
        words::time(typical.time)
    )];
    if typical.name == Name::default() {
        evidence.push("The wait is inferred: each gap ends just after a thread that launches nothing writes or wakes, far more often than by chance.".into());
    }
    let range = ranges_around(trace, typical.thread, pause.span)
        .find(|range| 2 * range.span.overlap(pause.span) > pause.span.len());
    evidence.extend(range.map(|range| format!("That is inside the range \"{}\".", trace.short(range.name))));
    let sleeps = WaitKind::of_call(trace.text(typical.name)) == Some(WaitKind::Sleep);
    let general = match sleeps {
        true => {
            "Remove or shorten the sleep, and wait on the event that it stands for. If it paces the program on purpose, the GPU has this much time to spare."
        }
        false => {
            "Read ahead on other threads, or speed up the source. If the source sets the pace, as a camera does, the GPU has this much time to spare."
        }
    };
    Some(Candidate {
        title: sleeps.then(|| "The GPU waits while your thread sleeps".into()),
        confidence: if is_named { Confidence::High } else { Confidence::Medium },
        facts: waits.facts(trace, |call| format!("waiting in {call}")),
        advice: advice(
            run,
            general,
            &[
                (Software::PyTorch, "raise the DataLoader's num_workers and prefetch_factor."),
                (Software::TensorFlow, "end the tf.data pipeline with .prefetch(tf.data.AUTOTUNE)."),
            ],
        ),
        price: Price::Replay(fix),
        example: alone(on_thread(
            typical.thread,
            pause.block.map_or(pause.span, |block| block.span),
            &if is_named {
                format!("waits in {}", trace.text(typical.name))
            } else {
                "waits for input (inferred)".into()
            },
        )),
        evidence,
        ..Candidate::default()
    })
}
