//! The steps in which ranks are late, in words and as an example.

use crate::base::{CountAndTime, Duration, Span, median, words};
use crate::causes::{Example, Mark};
use crate::phases::{Excess, LateReason, Lateness, PhaseView, Round};
use crate::timeline::{Delay, RankId};

/// A rank is late in a step only if its delay exceeds one part in this many of the step. A guess.
const PARTS_OF_A_STEP: i64 = 20;
/// A rank is late in a step only if its delay exceeds one part in this many of its mean delay. A guess.
const PARTS_OF_THE_MEAN: i64 = 4;
/// More steps than this are counted, not listed.
const MAX_LISTED: usize = 6;

/// How late the slow ranks are, or with no such ranks, whichever is the latest in each round. A round is the stretch
/// from one collective to the next.
pub struct Late {
    /// The index of each step with a late rank, and the delay in it. There is at least one.
    pub steps: Vec<(usize, Duration)>,
    /// The number of all steps, late or not, and the delay in them.
    pub total: CountAndTime,
    /// The index of a round with a typical delay, and the rank that is late in it.
    typical: (usize, RankId),
}

impl Late {
    /// Measures the delays of the `slow` ranks, or of all ranks if that list is empty.
    pub fn new(lateness: &Lateness, slow: &[RankId]) -> Option<Self> {
        let latest =
            |round: &Round| slow.iter().copied().max_by_key(|rank| round.late[*rank]).unwrap_or_else(|| round.latest());
        let late = |round: &Round| round.late[latest(round)];
        let total: CountAndTime = lateness.steps().map(|rounds| rounds.iter().map(late).sum::<Duration>()).collect();
        let mut steps = Vec::new();
        for rounds in lateness.steps() {
            let time: Duration = rounds.iter().map(late).sum();
            let length: Duration = rounds.iter().map(|round| round.spans.raw[0].len()).sum();
            if time > (length / PARTS_OF_A_STEP).max(total.mean() / PARTS_OF_THE_MEAN) {
                steps.push((rounds[0].step, time));
            }
        }
        let usual = median(steps.iter().map(|(_, time)| *time));
        let (step, _) = steps[steps.len() / 2..].iter().min_by_key(|(_, time)| (*time - usual).abs())?;
        let of_step = lateness.rounds.iter().enumerate().filter(|(_, round)| round.step == *step);
        let (place, round) = of_step.max_by_key(|(_, round)| late(round))?;
        Some(Self { typical: (place, latest(round)), total, steps })
    }
}

/// "every step, typically by 5 ms", with the steps as `steps_in_words` gives them.
pub fn late_in_words(phase: &PhaseView, late: &Late) -> String {
    let usual = words::time(median(late.steps.iter().map(|(_, time)| *time)));
    format!("{}, typically by {usual}", steps_in_words(phase, late))
}

/// "every step", "3 of 12 steps (no. 2, 6 and 10)" or "41 of 60 steps".
fn steps_in_words(phase: &PhaseView, late: &Late) -> String {
    let count = words::number(late.steps.len());
    let Some(iterations) = phase.iterations else {
        return format!("{count} of {} between collectives", words::count(late.total.count, "round"));
    };
    let all = words::count(iterations.list.len(), "step");
    if late.steps.len() == late.total.count && late.total.count > 1 {
        "every step".to_owned()
    } else if late.steps.len() <= MAX_LISTED {
        let numbers: Vec<String> = late.steps.iter().map(|(place, _)| words::number(place + 1)).collect();
        format!("{count} of {all} (no. {})", words::list(&numbers, MAX_LISTED))
    } else {
        format!("{count} of {all}")
    }
}

/// The typical rank's longest wait in one round, and what the late rank was doing meanwhile.
pub fn example(phase: &PhaseView, late: &Late, excess: &Excess, why: LateReason, label: &str) -> Option<Example> {
    let PhaseView { trace, graph, timeline, .. } = *phase;
    let (place, rank) = late.typical;
    let round = &phase.lateness?.rounds[place];
    let span = round.spans[rank];
    let ops = &trace.ops;
    let typical = round.typical[rank];
    let typical_ops = timeline.usage_of(typical).ops_in(graph, round.spans[typical]);
    let members = typical_ops.iter().filter_map(|op| graph.collectives.member(*op));
    let waiter = members.max_by_key(|member| member.waiting.len())?;
    let stall = Mark::on_stream(ops.stream[waiter.op], waiter.waiting, "waits");

    let owner = &graph.collectives.ranks[rank];
    let is_here = |op| {
        let stream = trace.op_stream(op);
        span.contains(ops.span[op].start) && (stream.process, stream.gpu) == (owner.process, owner.gpu)
    };
    let charges = excess.charges.iter().map(|(charge, _)| charge);
    let longest = charges.filter(|charge| is_here(charge.next)).max_by_key(|charge| charge.time);
    let blocker = match longest.filter(|_| !why.is_on_the_gpu()).map(|charge| charge.delay) {
        Some(Delay::Gap(call)) => Some(Mark::on_thread(graph.host.caller(call), graph.host.gap(call), label)),
        Some(Delay::Call(call)) => Some(Mark::of_call(phase, call, "")),
        Some(Delay::Lag(op)) => {
            let start = ops.span[op].start;
            Some(Mark::on_stream(ops.stream[op], Span::new(start - graph.lag(op), start), label))
        }
        None => {
            let longer = || excess.ops.iter().filter(|(op, _)| is_here(*op));
            let hull = longer().map(|(op, _)| ops.span[*op]).reduce(Span::hull);
            let worst = longer().max_by_key(|(_, time)| *time);
            worst.zip(hull).map(|((op, _), hull)| Mark::on_stream(ops.stream[*op], hull, label))
        }
    };
    let context = span.hull(waiter.span());
    let context = Some(context.widened(context.len() / 2).clip(phase.tree.extent));
    Some(Example { stall, blocker, context, ranks: vec![rank, typical] })
}
