//! Ranks wait in collectives for one that comes late.

use super::late_ranks::{Late, example, late_in_words};
use crate::base::{CountAndTime, Duration, MIN_REPEATS, Tally, WORTH_FIXING, ratio, words};
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Code, Confidence, Detector, Evidence, ManualPage, RankRule, Tip, When, Wording, capital,
    in_phase,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{Excess, LateReason, Lateness, PhaseKind, PhaseView, Round};
use crate::timeline::{Charge, Delay, Fix, RankId};
use crate::trace::Name;

pub const CAUSE: Cause = Cause {
    code: "slow-rank",
    flags: CauseFlags::SLOWS_ALL_WORK,
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<SlowRank>)],
    page: ManualPage {
        title: "Ranks wait for one that comes late",
        what: "A collective ends only when its last rank has joined. The others wait inside their NCCL kernels, so \
               their GPUs look busy and the network looks slow. The late rank is the one whose collectives are short.",
        recognised: "The ranks' collectives are matched, and each rank's time outside them is set against the median \
                     rank's, step by step. The replay lets the late rank take no longer than that one over its host \
                     code, its input and its kernels. A slower GPU is inferred from the same kernels taking longer \
                     throughout. A late arrival at the first collective alone is not counted.",
        cure: "Take the extra work off that rank, spread the work evenly, or replace its GPU or host. Every rank must \
               still make the same collectives. Hand a background writer a copy of the data, and collect its result, \
               or its errors are lost.",
        language: "python",
        before: "if rank == 0:\n    write_images(outputs)   # every other rank waits for this\nloss.backward()",
        after: "if rank == 0:   # `writer` is a process pool\n    \
                jobs.append(writer.submit(write_images, outputs.detach().cpu()))\n\
                loss.backward()\n\
                for job in jobs:   # after the last step\n    \
                job.result()",
    },
};

/// The share of the loop that lateness must take if the same ranks are late each time. No two ranks are ever quite
/// level, so lateness with no such pattern needs `WORTH_FIXING`. A guess.
const MIN_SHARE_OF_SLOW_RANKS: f64 = 0.05;
/// Under this share of the delay is minor: such a reason is not given, and the rest stands for the whole. A guess.
const MINOR_SHARE: f64 = 0.25;
/// Where no steps are known, it takes this many rounds between collectives to be sure which rank is late. A guess.
const MIN_ROUNDS: usize = 20;
/// The evidence table lists at most this many ranks.
const MAX_LISTED: usize = 4;

struct SlowRank {
    /// The ranks that are late time and again. Empty if a different rank is late each time.
    slow: Vec<RankId>,
    excess: Excess,
    /// Why the ranks are late, each with its share of the blame, the largest first. There is at least one.
    reasons: Vec<(LateReason, f64)>,
    late: Late,
}

impl Evidence for SlowRank {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let lateness = phase.lateness?;
        let slow = lateness.slow.clone();
        let lost = lateness.lost();
        let waited = phase.timeline.usage.iter().map(|gpu| phase.overlap(&gpu.waiting)).max()?;
        let min_share = if slow.is_empty() { WORTH_FIXING } else { MIN_SHARE_OF_SLOW_RANKS };
        if phase.share(lost.min(2 * waited)) < min_share || 2 * surely_lost(phase, lateness) < lost {
            return None;
        }
        let is_blamed = |rank: RankId| slow.is_empty() || slow.contains(&rank);
        let is_late = |round: &Round, rank: RankId| is_blamed(rank) && round.late[rank].is_positive();
        let excess = Excess::new(phase, &lateness.rounds, is_late);
        let reasons = Some(excess.reasons()).filter(|reasons| !reasons.is_empty())?;
        Some(Self { late: Late::new(lateness, &slow)?, slow, excess, reasons })
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        Some(self.excess.fix(phase).with_direct_saving(self.late.total.time))
    }

    fn confidence(&self, phase: &PhaseView) -> Confidence {
        Confidence::recorded_if(self.has_enough_steps(phase) && phase.graph.collectives.missing() == 0)
    }

    /// Without syncs a host runs ahead, which hides its delays outside CUDA. If those delays are what makes a rank
    /// late, `over-sync` is not its inner cause, though that fix would save the same time.
    fn rank_rule(&self) -> RankRule {
        let time = |(charge, share): &(Charge, f64)| charge.time.scaled(*share);
        let outside_cuda = self.excess.charges.iter().filter(|(charge, _)| matches!(charge.delay, Delay::Gap(_)));
        let share_outside = ratio(outside_cuda.map(time).sum(), self.excess.charges.iter().map(time).sum());
        RankRule::Enclosing { except: (share_outside >= 1.0 - MINOR_SHARE).then_some(Code::OverSync) }
    }

    fn has_a_line(&self) -> bool {
        !matches!(self.reasons[0].0, LateReason::SlowerGpu | LateReason::Unexplained)
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let mut blame = Blame { ranks: Some(self.slow.len()), ..Blame::default() };
        match self.reasons[0].0 {
            LateReason::SlowerGpu | LateReason::Unexplained => {}
            LateReason::MoreWork | LateReason::Copies => {
                let ops = self.excess.ops.iter();
                blame.spans = ops.filter_map(|(op, time)| BlamedSpan::dispatch_of(phase, *op, *time)).collect();
            }
            LateReason::Host | LateReason::Input => {
                blame.spans = self.excess.charges.iter().filter_map(|(charge, _)| blame_for(phase, charge)).collect();
                blame.usual = self.excess.usual_charges.iter().filter_map(|charge| blame_for(phase, charge)).collect();
            }
        }
        blame
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let why = self.reasons[0].0;
        let Some(lateness) = phase.lateness else { return };
        let ranks = &phase.graph.collectives;
        if self.slow.is_empty() {
            wording.title = Some(format!("The ranks wait for a different one each time: {}", in_short(why)).into());
            wording.say(self.in_turn(phase, lateness));
        } else {
            let who = ranks.in_words(&self.slow);
            let is = if self.slow.len() > 1 { "are" } else { "is" };
            wording.title = Some(format!("The other ranks wait for {who}: {}", in_short(why)).into());
            wording.say(format!("{} {is} late in {}.", capital(&who), late_in_words(phase, &self.late)));
        }
        for (why, share) in self.reasons.iter().filter(|(other, share)| *other == why || *share >= MINOR_SHARE) {
            wording.say(self.explain(phase, *why, *share));
        }
        wording.evidence.extend(self.one_host(phase));
        wording.say(self.not_the_network(phase));
        if !self.has_enough_steps(phase) {
            wording.say("So few steps cannot show whether it is always the same rank. Record ten or more.");
        }
        let mut latest: Vec<_> = ranks.ranks.keys().map(|rank| (rank, lateness.of(rank))).collect();
        latest.retain(|(rank, sum)| sum.count > 0 && (self.slow.is_empty() || self.slow.contains(rank)));
        latest.sort_by_key(|(_, sum)| -sum.time);
        for (rank, sum) in latest.into_iter().take(MAX_LISTED) {
            wording.fact("later than the typical rank", &ranks.ranks[rank].name, sum);
        }
        wording.example = example(phase, &self.late, &self.excess, why, in_short(why));
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let on_nvidia = "nvidia-smi -q -d CLOCK,POWER,TEMPERATURE,PERFORMANCE";
        let monitor = if phase.trace.platform.is_rocm { "rocm-smi" } else { on_nvidia };
        let has_slow_ranks = !self.slow.is_empty();
        match self.reasons[0].0 {
            LateReason::Host if has_slow_ranks => vec![Tip::new(
                "unburden the late rank",
                "Take what only a late rank does (logging, checkpoints, evaluation) out of the step, or hand a copy of \
                 its data to {workers}; a collective must stay on all ranks. If all run the same code, check that it \
                 has as many free cores.",
            )],
            LateReason::Host => vec![
                Tip::new(
                    "even out host work",
                    "Each rank's pauses stall all ranks. Move uneven host work to {workers}, and give each rank cores \
                     of its own.",
                ),
                Tip::note_for(
                    Software::PyTorch,
                    "if it is the garbage collector, call gc.disable(), then gc.collect() every so many steps, at the \
                     same step on all ranks. Memory grows in between.",
                ),
            ],
            LateReason::Input => vec![Tip::new(
                "read further ahead",
                "Read further ahead, so that one slow sample stalls nobody. Check that every rank's shard is as \
                 large, and on storage as fast.",
            )],
            LateReason::SlowerGpu if has_slow_ranks => vec![Tip::new(
                "check the slow GPU",
                format!(
                    "Compare that GPU with the others under load: `{monitor}` shows throttling. Swap two ranks' GPUs: if \
                 the delay stays with the GPU, take it out of the job; if it follows the rank, its data is at fault."
                ),
            )],
            LateReason::SlowerGpu | LateReason::MoreWork => vec![Tip::new(
                "spread the work evenly",
                "Spread the work evenly: batch by tokens or pixels and not by samples, give all ranks batches of like \
                 length, and rebalance pipeline stages or experts. Other batches change the results: weight each \
                 rank's loss by its share of the data.",
            )],
            LateReason::Copies => {
                let text = "Check that the late rank moves no more bytes than the others, and that its GPU has its \
                            full PCIe link (`nvidia-smi -q`) and runs on the CPU nearest to it (`nvidia-smi topo -m`).";
                vec![Tip::new("check the rank's copies", text).unless(When::OnRocm)]
            }
            LateReason::Unexplained => {
                vec![
                    Tip::new("check the late GPU", "Check with nvidia-smi that nothing else uses the late rank's GPU.")
                        .unless(When::OnRocm),
                ]
            }
        }
    }
}

/// The time lost to lateness, without the rounds in which even the latest rank waits: a rank that was not recorded may
/// be later still.
fn surely_lost(phase: &PhaseView, lateness: &Lateness) -> Duration {
    let is_sure = |round: &&Round| {
        let latest = round.latest();
        2 * phase.timeline.usage_of(latest).unsettled.within(round.spans[latest]) <= round.lost()
    };
    lateness.rounds.iter().filter(is_sure).map(Round::lost).sum()
}

fn blame_for(phase: &PhaseView, charge: &Charge) -> Option<BlamedSpan> {
    match charge.delay {
        Delay::Gap(call) => Some(BlamedSpan::gap_before(phase, call, charge.time)),
        Delay::Call(call) => Some(BlamedSpan::call(phase, call, charge.time)),
        Delay::Lag(_) => None,
    }
}

fn in_short(why: LateReason) -> &'static str {
    match why {
        LateReason::Host => "host code",
        LateReason::Input => "waiting for input",
        LateReason::SlowerGpu => "slower kernels",
        LateReason::MoreWork => "more work",
        LateReason::Copies => "longer copies",
        LateReason::Unexplained => "an idle GPU",
    }
}

impl SlowRank {
    fn has_enough_steps(&self, phase: &PhaseView) -> bool {
        self.late.total.count >= if phase.iterations.is_some() { MIN_REPEATS } else { MIN_ROUNDS }
    }

    fn in_turn(&self, phase: &PhaseView, lateness: &Lateness) -> String {
        let last: Tally<RankId> = lateness.rounds.iter().map(|round| (round.latest(), round.lost())).collect();
        let (first, sum) = last.ranked()[0];
        let late = late_in_words(phase, &self.late);
        let worst = &phase.graph.collectives.ranks[first].name;
        let part = words::percent(ratio(sum.time, last.total().time));
        format!("Some rank is late in {late}. No one rank is to blame: the worst, {worst}, causes {part} of the delay.")
    }

    fn explain(&self, phase: &PhaseView, why: LateReason, share: f64) -> String {
        let api = phase.trace.platform.api();
        let is_most = share >= 1.0 - MINOR_SHARE;
        let part = if is_most { "That time".to_owned() } else { format!("{} of it", words::percent(share)) };
        let activity = match why {
            LateReason::Host => &format!("host code and {api} calls, with the late rank's GPU idle."),
            LateReason::Input => "sleeping or waiting for input, with the late rank's GPU idle.",
            LateReason::SlowerGpu => &format!(
                "the same kernels with the same grids, which take {:.2} times as long as on a typical rank. {}",
                self.excess.slowdown().unwrap_or(1.0),
                if self.slow.is_empty() {
                    "Their data or the GPUs' clocks may differ."
                } else {
                    "That points to a slower GPU (inferred)."
                }
            ),
            LateReason::MoreWork => &format!("more or larger kernels{}.", self.main_extra(phase)),
            LateReason::Copies => "copies that take longer than a typical rank's.",
            LateReason::Unexplained => "an idle GPU, and the trace does not show why.",
        };
        format!("{part} goes to {activity}")
    }

    /// The end of a sentence: ", above all gemm: 36 launches in 1.2 s, against 12 in 0.4 s on a typical rank".
    fn main_extra(&self, phase: &PhaseView) -> String {
        let extra: Tally<Name> = self.excess.ops.iter().map(|(op, time)| (phase.trace.ops.name[*op], *time)).collect();
        let Some(&(name, _)) = extra.ranked().first() else { return String::new() };
        let [late, usual] = [&self.excess.work, &self.excess.usual_work]
            .map(|work| work.iter().filter(|((other, _), _)| *other == name).map(|(_, sum)| sum).sum::<CountAndTime>());
        let on_late = format!("{} in {}", words::count(late.count, "launch"), words::time(late.time));
        let on_usual = format!("{} in {}", words::number(usual.count), words::time(usual.time));
        format!(", above all {}: {on_late}, against {on_usual} on a typical rank", phase.trace.short(name))
    }

    fn one_host(&self, phase: &PhaseView) -> Option<String> {
        let ranks = &phase.graph.collectives.ranks;
        let host = ranks[*self.slow.get(1)?].host?;
        let is_whole = ranks.iter_enumerated().all(|(id, rank)| self.slow.contains(&id) == (rank.host == Some(host)));
        if is_whole { Some("These are all the ranks of one host, so look at that host.".to_owned()) } else { None }
    }

    fn not_the_network(&self, phase: &PhaseView) -> String {
        let PhaseView { graph, timeline, .. } = *phase;
        let others = graph.collectives.ranks.keys().filter(|rank| !self.slow.contains(rank));
        let waiting: CountAndTime = others.map(|rank| phase.overlap(&timeline.usage_of(rank).waiting)).collect();
        let transfer = timeline.mean_over_gpus(|gpu| phase.overlap(&gpu.transferring) + phase.overlap(&gpu.unsettled));
        let [waited, transfer] = [waiting.mean(), transfer].map(words::time);
        let share = words::percent(phase.share(waiting.mean()));
        let who = if self.slow.is_empty() { "The mean rank" } else { "On average each other rank" };
        let is_whole = graph.collectives.missing() == 0;
        let transfers = if is_whole { "The transfers themselves" } else { "Transfers, or ranks that were not given," };
        format!("{who} waits {waited} in collectives, {share} of the loop. {transfers} hold it up for {transfer}.")
    }
}
