//! Collectives take long with nobody late, and nothing runs beside them.

use crate::base::{CountAndTime, Duration, Tally, WORTH_FIXING, median, ratio, words};
use crate::catalog::{Family, Software};
use crate::causes::{
    Cause, CauseFlags, Code, Confidence, Detector, Evidence, Example, Hint, ManualPage, Mark, Tip, Wording, in_phase,
};
use crate::inputs::Summary;
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{Collective, CollectiveId, Edit, Fix, Member};
use crate::trace::Pattern;
use std::collections::BTreeSet;

pub const CAUSE: Cause = Cause {
    code: "exposed-communication",
    flags: CauseFlags::SLOWS_ALL_WORK.union(CauseFlags::CEILING),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<Exposed>), Detector::Summary(in_summary)],
    page: ManualPage {
        title: "The GPUs wait for transfers between them",
        what: "Once all ranks have joined a collective, its data still has to cross the links between the GPUs. With no \
               kernel running beside it, every step pays for that in full.",
        recognised: "A collective's transfer is its kernel on the rank that joined last. The part that counts is the one \
                     with nothing beside it on any rank, and the replay takes it out. That is a ceiling: overlap can \
                     hide no more than the compute that does not need the result. Sizes come from PyTorch's profiler \
                     or NCCL's NVTX ranges, and bus bandwidth is counted as nccl-tests count it. From a summary, only a \
                     hint: collectives take much of the GPU's time.",
        cure: "Run collectives beside compute, send fewer bytes or fewer messages, or use a faster link. A smaller \
               type rounds the data. DistributedDataParallel averages the gradients, where all_reduce sums them, and \
               starts every rank from rank 0's weights.",
        language: "python",
        before: "model(batch).sum().backward()\n\
                 for p in model.parameters():\n    \
                 dist.all_reduce(p.grad)\n    \
                 p.grad /= dist.get_world_size()",
        after: "model = DistributedDataParallel(model)   # once, before any forward pass\n\
                model(batch).sum().backward()            # averages in buckets as it goes",
    },
};

/// Under one part in this many of the exposed time is minor: such a pattern of collective gets no sentence, and such a
/// wait for late ranks blames none of them. A guess.
const MINOR_PARTS: i64 = 5;
/// The evidence table lists at most this many patterns of collective.
const MAX_PATTERNS: usize = 3;
/// A message under this size costs its latency, whatever the link's bandwidth, and gets other advice. A guess.
const SMALL_BYTES: u64 = 256 << 10;
/// In a summary, collectives count from this share of the GPU's time. A job that overlaps them well has less. A guess.
const MIN_SHARE_OF_A_SUMMARY: f64 = 0.4;

struct Exposed {
    /// The exposed collectives, each with the time for which nothing ran beside it on any of its ranks.
    exposed_times: Vec<(CollectiveId, Duration)>,
    /// The exposed time of the mean rank.
    time: Duration,
}

impl Evidence for Exposed {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let collectives = &phase.graph.collectives;
        let alone = |member: &Member| phase.timeline.usage_of(member.rank).transferring.within(member.transfer);
        let mut exposed_times = Vec::new();
        let mut time = Duration::ZERO;
        for (id, _) in collectives.list.iter_enumerated().filter(|(_, collective)| collective.is_whole) {
            let members = collectives.members.get(id);
            let exposed = members.iter().map(alone).min()?;
            if members.len() > 1 && exposed.is_positive() && phase.contains(members[0].transfer.end) {
                exposed_times.push((id, exposed));
                time += members.len() as i64 * exposed;
            }
        }

        let mut time = time.per(collectives.ranks.len()).min(phase.mean_time(|gpu| &gpu.transferring));
        // Sends and receives may be mispaired. But a slow link holds up every rank, and a pipeline's ends by half.
        if collectives.list.iter().all(|collective| !collective.pattern.binds_all()) {
            let ranks = &phase.timeline.usage[..collectives.ranks.len()];
            time = time.min(2 * ranks.iter().map(|gpu| phase.sum_over_spans(|span| gpu.in_collectives(span))).min()?);
        }
        if phase.share(time) >= WORTH_FIXING { Some(Self { exposed_times, time }) } else { None }
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let hidden = self.members(phase).map(|(member, exposed)| (member.op, member.transfer.len() - exposed));
        Some(Fix::new([Edit::Work(hidden.collect())]).with_direct_saving(self.time))
    }

    fn confidence(&self, phase: &PhaseView) -> Confidence {
        Confidence::recorded_if(self.is_surely_whole(phase))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.members(phase).filter_map(|(member, exposed)| BlamedSpan::dispatch_of(phase, member.op, exposed)).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let time = words::time(self.time);
        let amount = format!("{time} of each rank's time, {} of the loop", words::percent(phase.share(self.time)));
        wording.say(format!("With all ranks there, transfers take {amount}, and nothing runs beside them."));
        let patterns = self.patterns(phase);
        for (pattern, sum) in patterns.ranked().into_iter().take(MAX_PATTERNS) {
            if sum.time >= patterns.total().time / MINOR_PARTS {
                wording.say(self.describe(phase, pattern));
            }
            wording.fact(format!("{} with nothing beside it", pattern.label()), "", sum);
        }
        if MINOR_PARTS * phase.mean_time(|gpu| &gpu.waiting) < self.time {
            wording.evidence[0] += " No rank is to blame.";
        }
        let working = phase.mean_time(|gpu| &gpu.working);
        wording.say(if working < self.time {
            let compute = format!("Overlap alone can hide no more than the {} of compute.", words::time(working));
            format!("The saving is a ceiling, with all of it gone. {compute}")
        } else {
            "The saving is the most that overlap can give: work that needs a result cannot run beside it.".to_owned()
        });
        if !self.is_surely_whole(phase) {
            let ranks = phase.graph.collectives.ranks.len();
            let doubt = format!("With more than these {ranks}, this may be waiting for one.");
            wording.say(format!("The trace does not say how many ranks there are. {doubt}"));
        }
        wording.example = self.example(phase);
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let (pattern, _) = self.patterns(phase).ranked()[0];
        let bytes = self.typical(phase, pattern).and_then(|id| phase.graph.collectives.list[id].bytes);
        advice(if bytes.is_some_and(|bytes| bytes < SMALL_BYTES) { Case::SmallMessages } else { Case::Traced(pattern) })
    }
}

impl Exposed {
    fn members<'r>(&self, phase: &'r PhaseView) -> impl Iterator<Item = (&'r Member, Duration)> {
        let members = &phase.graph.collectives.members;
        self.exposed_times.iter().flat_map(|(id, exposed)| members.get(*id).iter().map(|member| (member, *exposed)))
    }

    /// Whether the trace says how many ranks there are, so that none can be missing unnoticed.
    fn is_surely_whole(&self, phase: &PhaseView) -> bool {
        let collectives = &phase.graph.collectives;
        collectives.size.is_some() || self.exposed_times.iter().any(|(id, _)| collectives.list[*id].ranks.is_some())
    }

    fn patterns(&self, phase: &PhaseView) -> Tally<Pattern> {
        self.exposed_times.iter().map(|(id, exposed)| (phase.graph.collectives.list[*id].pattern, *exposed)).collect()
    }

    /// The median collective of a pattern by time: half of the pattern's exposed time is in longer ones.
    fn typical(&self, phase: &PhaseView, pattern: Pattern) -> Option<CollectiveId> {
        let mut of_pattern = self.exposed_times.clone();
        of_pattern.retain(|(id, _)| phase.graph.collectives.list[*id].pattern == pattern);
        of_pattern.sort_by_key(|(_, exposed)| *exposed);
        let mut left = of_pattern.iter().map(|(_, exposed)| *exposed).sum::<Duration>() / 2;
        for (id, exposed) in of_pattern {
            left -= exposed;
            if !left.is_positive() {
                return Some(id);
            }
        }
        None
    }

    /// "60 all-reduces of 25 MiB across 2 hosts typically take 5 ms each: a bus bandwidth of 9.2 GB/s."
    fn describe(&self, phase: &PhaseView, pattern: Pattern) -> String {
        let collectives = &phase.graph.collectives;
        let typical = self.typical(phase, pattern).unwrap_or_default();
        let Collective { bytes, ranks, .. } = collectives.list[typical];
        let members = collectives.members.get(typical);
        let is_alike = |other: &Collective| other.pattern == pattern && other.bytes == bytes;
        let transfer = |id: CollectiveId| collectives.members.get(id).iter().map(|member| member.transfer.len()).max();
        let alike = self.exposed_times.iter().map(|(id, _)| *id).filter(|id| is_alike(&collectives.list[*id]));
        let times: Vec<Duration> = alike.filter_map(transfer).collect();
        let count = words::count(times.len(), pattern.label());
        let time = median(times);
        let hosts: BTreeSet<_> = members.iter().filter_map(|member| collectives.ranks[member.rank].host).collect();
        let across = if hosts.len() > 1 { format!(" across {} hosts", hosts.len()) } else { String::new() };
        let take = format!("{across} typically take {} each", words::time(time));
        let Some(bytes) = bytes else { return format!("{count}{take}. Their sizes were not recorded.") };
        let bandwidth = words::rate(pattern.bus_bytes(bytes, ranks.unwrap_or(members.len())), time);
        format!("{count} of {}{take}: a bus bandwidth of {bandwidth}.", words::bytes(bytes))
    }

    fn example(&self, phase: &PhaseView) -> Option<Example> {
        let (pattern, _) = *self.patterns(phase).ranked().first()?;
        let members = phase.graph.collectives.members.get(self.typical(phase, pattern)?);
        let mut ranks: Vec<_> = members.iter().map(|member| member.rank).collect();
        ranks.sort_unstable();
        ranks.truncate(2);
        let first = members.iter().find(|member| member.rank == ranks[0])?;
        let label = format!("{} with nothing beside it", pattern.label());
        let stall = Mark::on_stream(phase.trace.ops.stream[first.op], first.transfer, &label);
        Some(Example { stall, blocker: None, context: None, ranks })
    }
}

fn in_summary(summary: &Summary) -> Option<Hint> {
    let groups = summary.groups.list.iter().filter(|group| group.class.family == Family::Collective);
    let total: CountAndTime = groups.clone().map(|group| group.sum).sum();
    let share = ratio(total.time, summary.gpu?);
    if share < MIN_SHARE_OF_A_SUMMARY {
        return None;
    }
    let title = format!("Communication between GPUs takes {} of the GPU's time", words::percent(share));
    let mut hint = Hint::in_summary(summary, title, total.time)?;
    let [time, each] = [total.time, total.mean()].map(words::time);
    hint.wording.say(format!("{} take {time}, or {each} each.", words::count(total.count, "collective")));
    hint.doubt(
        "That includes waiting for the other ranks, and a summary cannot show how much of it ran beside compute.",
    );
    for group in groups {
        hint.wording.fact(summary.trace.short(group.name), "", group.sum);
    }
    hint.suspect(Code::SlowRank, "One late rank looks the same as a slow link. A trace of each rank tells them apart.");
    hint.advising(advice(Case::Summary))
}

/// Which advice to give.
enum Case {
    Traced(Pattern),
    SmallMessages,
    Summary,
}

fn advice(case: Case) -> Vec<Tip> {
    let overlap = Tip::new(
        "overlap the collectives",
        "Run collectives on their own stream beside work that does not need them, ordered by events and in the same \
         order on all ranks. Or send fewer bytes, if the rounding is acceptable.",
    );
    let check_the_link = Tip::new(
        "check the link",
        "Check the link: NCCL_DEBUG=INFO shows whether NCCL uses NVLink, InfiniBand or plain sockets, and nccl-tests \
         give the bus bandwidth to expect.",
    );
    let in_pytorch = match case {
        Case::Summary => return vec![check_the_link, overlap],
        Case::SmallMessages => {
            return vec![Tip::new(
                "join small messages",
                "Messages this small cost their latency, not bandwidth. Join them into fewer and larger ones, or run \
                 them on their own stream beside compute, ordered by events. All ranks must make the same change.",
            )];
        }
        Case::Traced(Pattern::AllGather | Pattern::ReduceScatter) => {
            "with FSDP, wrap each layer by itself so that the next one's parameters are fetched ahead. \
             Communicating in bfloat16 halves the bytes, and changes the results."
        }
        Case::Traced(Pattern::AllReduce) => {
            "DistributedDataParallel averages gradients during the backward pass; if you accumulate them, use \
             no_sync() for all but the last batch. bf16_compress_hook halves the bytes, and rounds the gradients. \
             Give your own calls async_op=True, and wait() before you touch their tensors."
        }
        Case::Traced(_) => {
            "use async_op=True or batch_isend_irecv, and call wait() late, but before you read or change those tensors."
        }
    };
    vec![overlap, Tip::of(Software::PyTorch, "overlap the collectives", in_pytorch), check_the_link]
}
