//! Finds teams: threads that take turns at one job, such as PyTorch's forward and backward threads or JAX's workers.
//!
//! A team's bursts of calls alternate and never overlap, and its work is ordered by a stream or by events. Only one
//! member is awake at a time, so the team is replayed as one thread. The member with the most calls is its leader.

use super::{HostCallId, HostCalls, Launchers};
use crate::base::{Column, Duration, Id, Ids, Span, micros, ratio};
use crate::catalog::{CallKind, WaitKind};
use crate::trace::{StreamId, ThreadId, Trace};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Only this many of a process's busiest threads are tried, to limit the cost.
const MAX_THREADS: usize = 48;
/// Calls no further apart than this are one burst. A guess.
const BURST_GAP: Duration = micros(60);
/// Share of a thread's calls that may lie in a teammate's bursts, as a hand-over can overlap a little. A guess.
const STRAY_OVERLAP: f64 = 0.03;
/// About this many of a thread's calls are tested for overlap, to limit the cost.
const SAMPLE: usize = 500;
/// Fewest turns that form a team. One is enough to join a team, or where no thread overlaps the leader. A guess.
const MIN_TURNS: usize = 2;
/// A thread that waits for a mutex for over this share of its life is held by a lock, and joins no team. A guess.
const LOCKED_SHARE: f64 = 0.1;
/// How many calls at the edge of a turn are searched for a sync or an event wait. A guess.
const EDGE_CALLS: usize = 8;

pub struct Teams {
    /// The thread that each thread's calls are listed under: itself, or the busiest of its team.
    pub leader: Column<ThreadId, ThreadId>,
    /// The thread that made each call. Empty if there is no team.
    pub caller: Column<HostCallId, ThreadId>,
}

impl Teams {
    /// Finds the teams, and merges each team's calls into its leader's. This renumbers the calls.
    pub fn join(trace: &Trace, calls: &mut HostCalls, launcher: &mut Launchers) -> Self {
        let leader = trace.leaders.clone().unwrap_or_else(|| leaders(trace, calls, launcher));
        if leader.iter_enumerated().all(|(thread, leader)| thread == *leader) {
            return Self { leader, caller: Column::new() };
        }
        let mut order: Vec<HostCallId> = calls.ids().collect();
        order.sort_by_key(|call| (leader[calls.thread[*call]], calls.span[*call].start));
        let mut renumbered: Column<HostCallId, HostCallId> = calls.ids().collect();
        for (new, old) in order.iter().enumerate() {
            renumbered[*old] = new.into();
        }
        for call in launcher.iter_mut().flatten() {
            *call = renumbered[*call];
        }
        calls.select(&order);
        let caller = calls.thread.clone();
        for call in calls.ids() {
            calls.thread[call] = leader[caller[call]];
            if let Some(before) = call.preceding().filter(|before| calls.thread[*before] == calls.thread[call]) {
                let free = calls.span[before].end;
                calls.span[call] = Span::new(calls.span[call].start.max(free), calls.span[call].end.max(free));
            }
        }
        Self { leader, caller }
    }
}

/// A thread that launches work.
struct TeamMember {
    thread: ThreadId,
    calls: Ids<HostCallId>,
    streams: BTreeSet<StreamId>,
}

fn leaders(trace: &Trace, calls: &HostCalls, launcher: &Launchers) -> Column<ThreadId, ThreadId> {
    let mut leader: Column<ThreadId, ThreadId> = trace.threads.ids().collect();
    let members = members(trace, calls, launcher);
    for process in members.chunk_by(|a, b| trace.process_of(a.thread) == trace.process_of(b.thread)) {
        let candidates = &process[..process.len().min(MAX_THREADS)];
        let mut teams = Vec::<Vec<&TeamMember>>::new();
        for member in candidates {
            match teams.iter_mut().find(|team| fits(calls, member, team, candidates)) {
                Some(team) => {
                    leader[member.thread] = team[0].thread;
                    team.push(member);
                }
                None => teams.push(vec![member]),
            }
        }
    }
    leader
}

/// The threads that may join a team, by process and then the busiest first.
fn members(trace: &Trace, calls: &HostCalls, launcher: &Launchers) -> Vec<TeamMember> {
    let member = |thread| TeamMember { thread, calls: Ids::holding(&calls.thread, thread), streams: BTreeSet::new() };
    let mut members: Vec<TeamMember> = trace.threads.ids().map(member).collect();
    let mut last = None;
    for (call, &stream) in launcher.iter().zip(&trace.ops.stream) {
        let Some(thread) = call.map(|call| calls.thread[call]) else { continue };
        if last != Some((thread, stream)) {
            members[thread.index()].streams.insert(stream);
            last = Some((thread, stream));
        }
    }
    members.retain(|member| !member.streams.is_empty() && !waits_for_a_lock(trace, calls, member));
    members.sort_by_key(|member| (trace.process_of(member.thread), Reverse(member.calls.len())));
    members
}

fn waits_for_a_lock(trace: &Trace, calls: &HostCalls, member: &TeamMember) -> bool {
    let spans = member.calls.of(&calls.span);
    let locks = trace.waits_of(member.thread).filter(|wait| trace.waits.kind[*wait] == WaitKind::Lock);
    let waited = locks.map(|wait| trace.waits.span[wait].len()).sum();
    ratio(waited, spans[0].hull(spans[spans.len() - 1]).len()) > LOCKED_SHARE
}

/// Whether `member` takes turns with `team`. `candidates` are the threads of their process that are tried.
fn fits(calls: &HostCalls, member: &TeamMember, team: &[&TeamMember], candidates: &[TeamMember]) -> bool {
    let are_apart = |a: &TeamMember, b: &TeamMember| !overlaps(calls, a, b) && !overlaps(calls, b, a);
    if !team.iter().all(|other| are_apart(member, other)) {
        return false;
    }
    // The turns of a pool's worker lie between those of threads that may not have joined yet.
    let may_join = |other: &&TeamMember| other.thread == team[0].thread || are_apart(other, team[0]);
    let others: Vec<_> = candidates.iter().filter(|other| other.thread != member.thread).filter(may_join).collect();
    let turns = turns(calls, member, &others);
    let mostly = |holds: &dyn Fn(&Turn) -> bool| 2 * turns.iter().filter(|turn| holds(turn)).count() > turns.len();
    // Threads that each wait for their own work and then give way serve requests of their own, behind a lock.
    let synced = |call: Option<HostCallId>| call.is_some_and(|call| ends_in_sync(calls, call));
    let is_a_lock =
        mostly(&|turn| synced(turn.end().preceding()) && synced(latest_before(calls, &others, turn.start())));
    let shares_stream = team.iter().any(|other| !other.streams.is_disjoint(&member.streams));
    let awaits_event = |call: HostCallId| calls.kind[call] == CallKind::StreamWaitEvent;
    let follows_events = mostly(&|turn| turn.clone().take(EDGE_CALLS).any(awaits_event));
    let min_turns = if team.len() > 1 || candidates.len() == others.len() + 1 { 1 } else { MIN_TURNS };
    turns.len() >= min_turns && !is_a_lock && (shares_stream || follows_events)
}

/// The last of a member's calls that began before `call` did.
fn last_before(calls: &HostCalls, member: &TeamMember, call: HostCallId) -> Option<HostCallId> {
    let before = member.calls.partition_point(|other| calls.span[other].start < calls.span[call].start).preceding()?;
    if member.calls.contains(before) { Some(before) } else { None }
}

fn latest_before(calls: &HostCalls, members: &[&TeamMember], call: HostCallId) -> Option<HostCallId> {
    members.iter().filter_map(|member| last_before(calls, member, call)).max_by_key(|other| calls.span[*other].start)
}

/// Whether more than a few of `member`'s calls begin while `rival` is in a call, or between two calls of a burst.
fn overlaps(calls: &HostCalls, member: &TeamMember, rival: &TeamMember) -> bool {
    let is_in_burst = |call: &HostCallId| {
        let Some(other) = last_before(calls, rival, *call) else { return false };
        let next = other.following();
        calls.span[other].end > calls.span[*call].start
            || rival.calls.contains(next) && calls.span[next].start - calls.span[other].end <= BURST_GAP
    };
    let sample = member.calls.clone().step_by(member.calls.len() / SAMPLE + 1);
    sample.clone().filter(is_in_burst).count() as f64 > STRAY_OVERLAP * sample.len() as f64
}

/// A run of one member's calls, with no teammate's call in between.
type Turn = Ids<HostCallId>;

fn turns(calls: &HostCalls, member: &TeamMember, team: &[&TeamMember]) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    for call in member.calls.clone() {
        let last_end = if call > member.calls.start() { call.preceding().map(|id| calls.span[id].end) } else { None };
        let opens_burst = last_end.is_none_or(|end| calls.span[call].start - end > BURST_GAP);
        let follows_member = |other: HostCallId| Some(calls.span[other].start) >= last_end;
        if opens_burst && latest_before(calls, team, call).is_some_and(follows_member) {
            turns.push(Ids::between(call, call.following()));
        } else if let Some(turn) = turns.last_mut() {
            *turn = Ids::between(turn.start(), call.following());
        }
    }
    turns
}

/// Whether the thread waited for the GPU after its latest launch, looking back from `last`.
fn ends_in_sync(calls: &HostCalls, last: HostCallId) -> bool {
    let back = Ids::between(HostCallId::default(), last.following()).rev().take(EDGE_CALLS);
    let mut kinds = back.take_while(|call| calls.thread[*call] == calls.thread[last]).map(|call| calls.kind[call]);
    kinds.find(|kind| kind.waits_for_gpu() || kind.is_launch()).is_some_and(CallKind::waits_for_gpu)
}
