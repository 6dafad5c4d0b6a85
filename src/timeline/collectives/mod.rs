//! The collectives of a job, matched across its ranks. A rank's kernel waits until the last has joined, then transfers.

mod groups;
mod matching;
mod neighbours;
mod ranks;

pub use ranks::RankId;

use crate::base::{Column, Duration, Instant, Lists, Span, grouped, id, words};
use crate::trace::{Message, OpId, Pattern, Trace};
use matching::RankKernel;
use ranks::Rank;
use rustc_hash::FxHashMap;

/// How many rank numbers a sentence lists. It lists half as many of the longer names, such as "process 101".
const MAX_NAMED: usize = 4;

id! { CollectiveId }

/// One collective, on all the ranks that the trace has of it.
#[derive(Clone, Copy)]
pub struct Collective {
    pub pattern: Pattern,
    /// The size of the communicator, where it was recorded.
    pub ranks: Option<usize>,
    /// The size of the whole buffer, where it was recorded.
    pub bytes: Option<u64>,
    /// No rank of the collective is known to be missing, so the time that is not waiting is transfer.
    pub is_whole: bool,
    /// A kernel of another collective that this one waited for, and that kernel's start.
    pub neighbour: Option<(OpId, Instant)>,
}

/// One rank's kernel in a collective.
#[derive(Clone, Copy, Default)]
pub struct Member {
    pub op: OpId,
    pub rank: RankId,
    pub collective: CollectiveId,
    /// From the kernel's start until the last rank joined.
    pub waiting: Span,
    /// The rest of the kernel.
    pub transfer: Span,
}

pub struct Collectives {
    /// Sorted by rank number. Empty for a run with no collectives.
    pub ranks: Column<RankId, Rank>,
    /// How many ranks the job has, where that was recorded.
    pub size: Option<usize>,
    /// Sorted by end.
    pub list: Column<CollectiveId, Collective>,
    pub members: Lists<CollectiveId, Member>,
    of_op: FxHashMap<OpId, Member>,
    awaiting: FxHashMap<OpId, Vec<CollectiveId>>,
}

impl Collectives {
    pub fn new(trace: &Trace) -> Self {
        let patterns = trace.collective_patterns();
        let mut kernels: Vec<(OpId, Message)> = Vec::new();
        if patterns.iter().any(Option::is_some) {
            let with_message = |op| Some((op, trace.message_of(trace.ops.get(op), &patterns)?));
            kernels.extend(trace.ops.ids().filter_map(with_message));
        }
        let (ranks, rank_of) = ranks::find(trace, kernels.iter().map(|(op, _)| trace.ops.stream[*op]).collect());
        let largest = kernels.iter().map(|(_, message)| message.ranks).max().filter(|ranks| *ranks > 0);
        let highest = ranks.iter().filter_map(|rank| rank.number).max().map(|number| number.saturating_add(1));
        let min_size = largest.max(highest).filter(|min_size| *min_size as usize > ranks.len());
        let size = trace.job.size.max(min_size).map(|size| size as usize);
        let part = |(op, message): (OpId, Message)| {
            let kernel = patterns[trace.ops.name[op]].unwrap_or_default();
            RankKernel { op, rank: rank_of[&trace.ops.stream[op]], span: trace.ops.span[op], kernel, message }
        };
        let groups = matching::match_up(kernels.into_iter().map(part).collect(), ranks.len());
        let has_all = ranks.len() > 1 && size.is_none_or(|size| size <= ranks.len());
        let with_neighbours = groups.iter().zip(neighbours::awaited(&groups));
        let list: Column<CollectiveId, Collective> =
            with_neighbours.map(|(parts, neighbour)| Collective::of(parts, neighbour, has_all)).collect();
        let awaiting = grouped(list.iter_enumerated().filter_map(|(id, entry)| Some((entry.neighbour?.0, id))));
        let matched = list.iter_enumerated().zip(&groups);
        let members: Vec<Member> = matched.flat_map(|((id, entry), parts)| entry.members(id, parts)).collect();
        let of_op = members.iter().map(|member| (member.op, *member)).collect();
        let members = Lists::group(list.len(), members.iter().map(|member| (member.collective, *member)));
        Self { ranks, size, list, members, of_op, awaiting }
    }

    /// `None` for an operation that is no collective.
    #[inline]
    pub fn member(&self, op: OpId) -> Option<&Member> {
        self.of_op.get(&op)
    }

    /// The collectives that have `op` as their `neighbour`.
    pub fn awaiting(&self, op: OpId) -> &[CollectiveId] {
        self.awaiting.get(&op).map_or(&[], Vec::as_slice)
    }

    /// How long an operation only waited for other ranks.
    #[inline]
    pub fn waited(&self, op: OpId) -> Duration {
        self.member(op).map_or(Duration::ZERO, |member| member.waiting.len())
    }

    pub fn all_members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.owners().flat_map(|collective| self.members.get(collective))
    }

    /// "rank 2", "ranks 4, 5 and 6" or "process 101 and process 102".
    pub fn in_words(&self, ranks: &[RankId]) -> String {
        let mut ranks = ranks.to_vec();
        ranks.sort_unstable();
        let names: Vec<String> = ranks.iter().map(|rank| self.ranks[*rank].name.clone()).collect();
        let numbers: Option<Vec<_>> = ranks.iter().map(|rank| Some(self.ranks[*rank].number?.to_string())).collect();
        match (&names[..], numbers) {
            ([only], _) => only.clone(),
            (_, Some(numbers)) => format!("ranks {}", words::list(&numbers, MAX_NAMED)),
            _ => words::list(&names, MAX_NAMED / 2),
        }
    }

    /// How many of the job's ranks are known to be in no input.
    pub fn missing(&self) -> usize {
        self.size.unwrap_or(0).saturating_sub(self.ranks.len())
    }
}

impl Member {
    pub fn span(&self) -> Span {
        Span::new(self.waiting.start, self.transfer.end)
    }
}

impl Collective {
    fn of(parts: &[RankKernel], neighbour: Option<RankKernel>, has_all_ranks: bool) -> Self {
        let message = parts.iter().map(|part| part.message).max_by_key(|message| message.bytes).unwrap_or_default();
        let pattern = message.pattern.unwrap_or_default();
        let ranks = Some(message.ranks as usize).filter(|ranks| *ranks > 0 && pattern != Pattern::SendReceive);
        let is_whole = match ranks {
            Some(ranks) if parts.len() >= ranks => true,
            Some(_) if pattern.binds_all() => false,
            // The root of a broadcast may be done before the last rank begins.
            _ => has_all_ranks && (parts.len() > 1 || neighbour.is_some()),
        };
        let bytes = pattern.buffer_bytes(message.bytes, ranks.unwrap_or(parts.len()));
        let neighbour = neighbour.map(|part| (part.op, part.span.start));
        Self { pattern, ranks, bytes: Some(bytes).filter(|bytes| *bytes > 0), is_whole, neighbour }
    }

    /// Splits each kernel into waiting and transfer. Where all ranks end together, the kernels' lengths tell who
    /// waited, whatever the clocks say.
    fn members(self, collective: CollectiveId, parts: &[RankKernel]) -> impl Iterator<Item = Member> {
        let shortest = parts.iter().map(|part| part.span.len()).min().unwrap_or_default();
        let starts = parts.iter().map(|part| part.span.start).chain(self.neighbour.map(|(_, start)| start));
        let last_start = starts.max().unwrap_or_default();
        parts.iter().map(move |&RankKernel { op, rank, span, .. }| {
            let joined = if self.pattern.binds_all() { span.end - shortest } else { last_start.min(span.end) };
            let waiting = Span::new(span.start, joined);
            Member { op, rank, collective, waiting, transfer: Span::new(joined, span.end) }
        })
    }
}
