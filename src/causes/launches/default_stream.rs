//! Work on the legacy default stream waits for every blocking stream, and holds each of them up.

use crate::base::{Column, Duration, MIN_REPEATS, Span, SpanSet, Tally, micros, words};
use crate::catalog::{CallKind, Software, WaitKind};
use crate::causes::{
    Cause, CauseFlags, Confidence, Detector, Evidence, ManualPage, Mark, Tip, Wording, capital, caveat, in_phase,
    is_worth_a_replay, streams, threads,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, EdgeKind, Edit, Fix, TargetStream, WaitReason};
use crate::trace::{Name, OpId, StreamMode, ThreadId};
use rustc_hash::FxHashMap;

pub const CAUSE: Cause = Cause {
    code: "default-stream",
    flags: CauseFlags::empty(),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<DefaultStream>)],
    page: ManualPage {
        title: "The default stream makes your streams take turns",
        what: "Work that names no stream goes to the legacy default stream. It waits for every blocking stream, and \
               they all wait for it, so one stray memset or kernel ends all overlap. Threads that all use the default \
               stream queue behind each other too.",
        recognised: "Operations that started only once default-stream work was over, or the reverse. The replay drops \
                     those barriers and moves each default-stream operation to the stream that its thread used last, \
                     or to one of its own. Where the trace has no stream flags, they are inferred.",
        cure: "Give every launch, copy, memset and library handle the stream that uses its data, and order streams \
               that share data with events. Only then is it safe to create streams with cudaStreamNonBlocking, or to \
               build with --default-stream per-thread: either alone lets the kernel under Before race with its memset.",
        language: "cpp",
        before: "cudaMemset(counter, 0, 4);\nkernel<<<grid, block, 0, stream>>>(counter);",
        after: "cudaMemsetAsync(counter, 0, 4, stream);\nkernel<<<grid, block, 0, stream>>>(counter);",
    },
};

/// The example shows a wait for at most this many times the length of the longer of its two operations.
const EXAMPLE_LENGTHS: i64 = 8;
/// In sizing the example, a shorter operation counts as this long.
const SHORTEST_EXAMPLE_OP: Duration = micros(125);
/// The table lists at most this many names of operations on the default stream.
const MAX_CULPRITS: usize = 4;

/// A wait of `op`, which was ready to start, for `blocker`. Only the default stream orders the two.
#[derive(Clone, Copy)]
struct Hold {
    op: OpId,
    blocker: OpId,
    span: Span,
}

struct DefaultStream {
    holds: Vec<Hold>,
    /// For each thread, the leader of its team: the threads that hand work to each other. A team keeps a shared stream.
    teams: Column<ThreadId, ThreadId>,
}

impl Evidence for DefaultStream {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let PhaseView { trace, graph, .. } = *phase;
        if !graph.modes.of_stream.contains(&StreamMode::Null) || !phase.timeline.is_replayable() {
            return None;
        }
        let mut holds: Vec<Hold> = Vec::new();
        for op in phase.ops() {
            let barriers = graph.links.after.get(op.into()).iter().filter(|edge| edge.kind == EdgeKind::DefaultStream);
            holds.extend(barriers.filter_map(|edge| hold(phase, op, graph.links.op_of(edge.node)?)));
        }
        holds.sort_by_key(|hold| trace.ops.span[hold.op].start);
        let teams = teams(phase);
        let team_of = |op: OpId| graph.host.thread_of(op).map(|thread| teams[thread]);
        for op in phase.ops().filter(|op| graph.mode_of(*op) == StreamMode::Null) {
            if let Some(before) = trace.op_before(op)
                && let (Some(team), Some(other_team)) = (team_of(op), team_of(before))
                && team != other_team
            {
                holds.extend(hold(phase, op, before));
            }
        }
        let waited: SpanSet = holds.iter().map(|hold| hold.span).collect();
        let is_notable = holds.len() >= MIN_REPEATS && is_worth_a_replay(phase, waited.total());
        if is_notable { Some(Self { holds, teams }) } else { None }
    }

    /// Each default-stream operation goes to the stream that its thread used last, or to one for its team.
    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let PhaseView { trace, graph, .. } = *phase;
        let mut moves = Vec::new();
        let mut made_async = Vec::new();
        let mut new_streams = FxHashMap::default();
        for thread in trace.threads.ids() {
            let mut last = None;
            let mut switches = 0;
            for call in graph.host.of_thread(thread) {
                for &op in graph.host.ops_of(call) {
                    let stream = trace.ops.stream[op];
                    if graph.mode_of(op) == StreamMode::Blocking {
                        switches += usize::from(last.is_some_and(|other| other != stream));
                        last = Some(stream);
                    } else if graph.mode_of(op) == StreamMode::Null {
                        let next = TargetStream::NewStream(new_streams.len());
                        let of_team = || *new_streams.entry((self.teams[thread], stream)).or_insert(next);
                        moves.push((op, last.map_or_else(of_team, TargetStream::Stream)));
                        // A copy can only name a stream by being Async, which matters to a thread that feeds several.
                        if switches > 1 && graph.kind(call) == CallKind::Copy && phase.has_call(call) {
                            made_async.push(call);
                        }
                    }
                }
            }
        }
        Some(Fix::new([Edit::UnblockStreams, Edit::Move(moves), Edit::Calls(CallCut::WAITS, made_async)]))
    }

    fn confidence(&self, phase: &PhaseView) -> Confidence {
        Confidence::recorded_if(!phase.graph.modes.inferred && !phase.graph.capacity.assumed)
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        let is_on_null = |op: OpId| phase.graph.mode_of(op) == StreamMode::Null;
        let culprit = |hold: &Hold| if is_on_null(hold.op) { hold.op } else { hold.blocker };
        self.holds.iter().filter_map(|hold| BlamedSpan::launch_of(phase, culprit(hold), hold.span.len())).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let PhaseView { trace, graph, .. } = *phase;
        let ops = &trace.ops;
        let is_on_null = |op: &OpId| graph.mode_of(*op) == StreamMode::Null;
        let on_null: Vec<OpId> = phase.ops().filter(is_on_null).collect();
        let culprits = on_null.iter().map(|op| (ops.name[*op], ops.span[*op].len())).collect::<Tally<Name>>().ranked();
        let who = threads(trace, on_null.iter().filter_map(|op| graph.host.thread_of(*op)));
        let fenced: Vec<OpId> =
            self.holds.iter().flat_map(|hold| [hold.op, hold.blocker]).filter(|op| !is_on_null(op)).collect();
        let effect = if fenced.is_empty() {
            wording.title = Some("Your threads queue on the one default stream".into());
            "so each thread's work queues behind the others'".to_owned()
        } else {
            format!("and each one waited for, and then held up, {}", streams(trace, &fenced))
        };
        let what = words::list(&culprits.iter().map(|(name, _)| trace.short(*name)).collect::<Vec<_>>(), 2);
        let count = words::count(on_null.len(), "operation");
        wording.say(format!("{} put {count} on the default stream ({what}), {effect}.", capital(&who)));
        if graph.modes.inferred {
            wording.say(
                "The trace lacks stream flags: that the streams are blocking is inferred from their never overlapping.",
            );
        }
        for (name, sum) in culprits.into_iter().take(MAX_CULPRITS) {
            wording.fact(format!("{} on the default stream", trace.short(name)), &who, sum);
        }
        let victims: Vec<&Hold> = self.holds.iter().filter(|hold| is_on_null(&hold.blocker)).collect();
        let hold = victims.get(victims.len() / 2).copied().unwrap_or(&self.holds[self.holds.len() / 2]);
        let op = ops.get(hold.op);
        let blocker = ops.get(hold.blocker);
        let longest = EXAMPLE_LENGTHS * op.span.len().max(blocker.span.len()).max(SHORTEST_EXAMPLE_OP);
        let fenced = Span::new(hold.span.start.max(hold.span.end - longest), op.span.start);
        let blocking = Mark::of_op(blocker, &words::cut(&trace.short(blocker.name), 30));
        wording.show(Mark::on_stream(op.stream, fenced, "ready, but fenced"), Some(blocking));
    }

    fn advice(&self, _: &PhaseView) -> Vec<Tip> {
        let general = "Give that work the stream that uses its data; if several do, order them with events. \
                       Non-blocking streams and per-thread default streams drop the waits too, but race wherever the \
                       program relies on them.";
        let in_pytorch = "every thread starts on the default stream. Run each under `with torch.cuda.stream(side)`, \
                          with a stream of its own.";
        let in_tensorrt = "pass each context a stream of its own, never 0, in enqueue and in plugins. Put its copies \
                           on that stream too, and sync it before you read the outputs.";
        vec![
            Tip::new("leave the default stream", general),
            Tip::of(Software::PyTorch, "give each thread a stream", in_pytorch).with(caveat::TORCH_STREAM),
            Tip::of(Software::TensorRt, "give each context a stream", in_tensorrt),
        ]
    }
}

/// How long `blocker` held `op` up. `None` if `blocker` was over before `op` could have started anyway.
fn hold(phase: &PhaseView, op: OpId, blocker: OpId) -> Option<Hold> {
    let spans = &phase.trace.ops.span;
    let mut ready = phase.graph.issued(op)?;
    if let Some(before) = phase.trace.op_before(op)
        && before != blocker
    {
        ready = ready.max(spans[before].end);
    }
    let span = Span::new(ready, spans[blocker].end);
    if span.is_empty() { None } else { Some(Hold { op, blocker, span }) }
}

/// Joins the threads that hand work to each other into teams, and returns each thread's leader.
fn teams(phase: &PhaseView) -> Column<ThreadId, ThreadId> {
    let mut leaders: Column<ThreadId, ThreadId> = phase.trace.threads.ids().collect();
    for gap in phase.all_gaps() {
        if let Some(block) = gap.blocked(WaitReason::HandOff)
            && block.kind != WaitKind::Join
            && let Some(waker) = block.waker
        {
            let woken = leader(&mut leaders, phase.graph.thread(gap.call));
            leaders[woken] = leader(&mut leaders, phase.graph.thread(waker));
        }
    }
    phase.trace.threads.ids().map(|thread| leader(&mut leaders, thread)).collect()
}

/// Finds a thread's root in the union-find `leaders`, and halves the path to it on the way.
fn leader(leaders: &mut Column<ThreadId, ThreadId>, mut thread: ThreadId) -> ThreadId {
    while leaders[thread] != thread {
        leaders[thread] = leaders[leaders[thread]];
        thread = leaders[thread];
    }
    thread
}
