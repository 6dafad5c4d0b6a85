//! Charges each idle stretch of a GPU to what the thread that launched the next operation did during it.

use super::{Activity, Delay, Timeline, parts_of};
use crate::base::{Duration, Span, SpanSet, ratio};
use crate::trace::{OpId, OpKind};

/// A part of a GPU's idle stretch, and the activity that it is blamed on.
#[derive(Clone, Copy)]
pub struct Charge {
    pub activity: Activity,
    pub time: Duration,
    pub delay: Delay,
    /// The operation that ended the stretch.
    pub next: OpId,
}

/// What is needed to charge the idle stretches of one GPU, or of all devices taken as one.
#[derive(Clone, Copy)]
pub struct Idling<'a> {
    pub timeline: &'a Timeline<'a>,
    pub occupied: &'a SpanSet,
    /// Sorted by start.
    pub ops: &'a [OpId],
}

impl Idling<'_> {
    /// Calls `note` for each part of each idle stretch in `span` that an operation ends.
    pub fn charge(self, span: Span, mut note: impl FnMut(Charge)) {
        let mut ops = self.ops.iter().copied().peekable();
        for hole in self.occupied.holes(span) {
            while ops.next_if(|op| self.timeline.trace.ops.span[*op].start < hole.end).is_some() {}
            let Some(&next) = ops.peek() else { return };
            self.charge_hole(hole, next, &mut |activity, time, delay| note(Charge { activity, time, delay, next }));
        }
    }

    fn charge_hole(self, mut hole: Span, op: OpId, note: &mut impl FnMut(Activity, Duration, Delay)) {
        let Timeline { graph, gaps, usage, .. } = self.timeline;
        // With several GPUs, this one may be waiting for another.
        let is_one_of_several = usage.len() > 1;
        // The host touches managed memory, and waits for each page.
        if graph.trace.ops.kind[op] == OpKind::Migration {
            return note(Activity::Copying, hole.len(), Delay::Lag(op));
        }
        let (Some(launcher), Some(issued)) = (graph.host.launcher[op], graph.issued(op)) else { return };
        if is_one_of_several && let Some(free) = graph.links.unblocked(graph.trace, op).filter(|free| *free > issued) {
            note(Activity::OtherGpu, Span::new(hole.start, free).overlap(hole), Delay::Lag(op));
            hole.start = hole.start.max(free);
        }
        let starting = Span::new(issued, hole.end).overlap(hole);
        let short_lag = graph.latency.short_lag;
        let activity = if starting > short_lag && graph.holder_before(launcher).is_some() {
            Activity::Unseen
        } else if graph.links.blocks_on_itself(launcher) {
            Activity::of_call(graph.kind(launcher))
        } else if starting <= short_lag {
            Activity::Launching
        } else {
            Activity::Unexplained
        };
        note(activity, starting, Delay::Lag(op));
        let hole = Span::new(hole.start, issued.min(hole.end));
        for call in std::iter::once(launcher).chain(graph.host.earlier(launcher)) {
            if hole.is_empty() || graph.span(call).end <= hole.start {
                break;
            }
            let mut in_call = graph.span(call).overlap(hole);
            if is_one_of_several {
                let self_time = graph.self_span(call).overlap(hole);
                note(Activity::OtherGpu, in_call - self_time, Delay::Call(call));
                in_call = self_time;
            }
            let activity =
                if graph.waits_for_unseen(call) { Activity::Unseen } else { Activity::of_call(graph.kind(call)) };
            note(activity, in_call, Delay::Call(call));
            let Some(gap) = gaps.before(call) else {
                note(Activity::Launching, graph.host.gap(call).overlap(hole), Delay::Gap(call));
                continue;
            };
            let share = ratio(gap.span.overlap(hole), gap.span.len());
            for (activity, time) in parts_of(gap) {
                note(activity, time.scaled(share), Delay::Gap(call));
            }
        }
    }
}
