//! `host-bound` outside the loops: a long stretch of the user's own code, during which the GPU has nothing to do.

use crate::base::{CountAndTime, Duration, Span, SpanSet, WORTH_FIXING, millis, ratio, words};
use crate::catalog::WaitKind;
use crate::causes::{Evidence, LARGE_BYTES, Mark, Tip, Wording};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseView, Purpose, main_thread};
use crate::timeline::Fix;
use crate::trace::{OpKind, ThreadId};

/// A shorter stretch is not worth a change, whatever its share of the run. A guess.
const SHORTEST: Duration = millis(200);
/// The stretch is host code only if the GPU works, or the thread waits, for less than this share of it. A guess.
const MAX_OTHER_SHARE: f64 = 0.3;

pub struct SlowStretch {
    thread: ThreadId,
    longest: Span,
    place: Place,
}

/// Where the stretch lies in the run.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeTheWork,
    /// After a large download, which it may save or check.
    AfterResults,
    Elsewhere,
}

impl Evidence for SlowStretch {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let PhaseView { trace, timeline, .. } = *phase;
        let is_long = phase.time() >= SHORTEST && ratio(phase.time(), phase.tree.extent.len()) >= WORTH_FIXING;
        if !matches!(phase.purpose(), Purpose::HostCode(_)) || !is_long || !timeline.is_replayable() {
            return None;
        }
        let thread = main_thread(timeline)?;
        let waits = trace.waits_of(thread).map(|wait| trace.waits.get(wait));
        let waits = waits.filter(|wait| matches!(wait.kind, WaitKind::Sleep | WaitKind::Join | WaitKind::Signal));
        let in_calls = phase.calls_of(thread).map(|call| phase.graph.span(call));
        let elsewhere = phase.clip(waits.map(|wait| wait.span).chain(in_calls)).total();
        if phase.share(elsewhere.max(phase.worked())) > MAX_OTHER_SHARE {
            return None;
        }
        // The line that first uses the GPU has the framework open its libraries, which is ordinary start-up.
        let first_call = phase.graph.span(*phase.graph.host.by_start.first()?).start;
        if trace.platform.may_be_python() && phase.extent().contains(first_call) {
            return None;
        }
        let longest = phase.spans().max_by_key(|span| span.len())?;
        let order = &phase.graph.host.ops_by_start;
        let last_op = order[..order.partition_point(|op| trace.ops.span[*op].start < longest.start)].last();
        let follows_results = last_op
            .is_some_and(|op| trace.ops.kind[*op] == OpKind::Download && trace.op_shape(*op).bytes >= LARGE_BYTES);
        let place = match longest.end <= phase.tree.steady(timeline).extent().start {
            true => Place::BeforeTheWork,
            false if follows_results => Place::AfterResults,
            false => Place::Elsewhere,
        };
        Some(Self { thread, longest, place })
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        Some(Fix::of_start_up(phase.spans().collect::<SpanSet>(), phase.time() - phase.worked()))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        phase.spans().map(|span| BlamedSpan::stretch(self.thread, span)).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let when = match self.place {
            Place::BeforeTheWork => "before the GPU starts",
            Place::AfterResults => "after the GPU's results",
            Place::Elsewhere => "outside the GPU's loops",
        };
        let share = words::percent(ratio(phase.time(), phase.tree.extent.len()));
        wording.title = Some(format!("{share} of the run is your CPU code, {when}").into());
        let who = phase.trace.thread_label(self.thread);
        let time = words::time(phase.time());
        wording
            .say(format!("Thread {who} spent {time} there with the GPU idle. No faster kernel or copy shortens that."));
        wording
            .say("The trace cannot tell how much of that work is needed, so the saving is anything up to all of it.");
        wording.fact(
            "host code outside the loops",
            format!("thread {who}"),
            CountAndTime { count: 1, time: phase.time() },
        );
        wording.show(Mark::on_thread(self.thread, self.longest, "host code"), None);
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        vec![match self.place {
            Place::BeforeTheWork => Tip::new(
                "save or speed up set-up",
                "If it prepares the same data in every run, save the result and load that. Otherwise make it cheaper, \
                 or move it to the GPU. If it only makes test data or a CPU reference, leave it out of your timings.",
            ),
            Place::AfterResults => Tip::new(
                "write or check less",
                "If it saves the results, write fewer bytes, or in a binary format. If it checks them against the CPU, \
                 make that check optional.",
            ),
            Place::Elsewhere => {
                Tip::new("make that code cheaper", "Make that code cheaper, or move its work to the GPU.")
            }
        }]
    }
}
