//! Threads that take turns at one job, such as PyTorch's forward and backward threads or JAX's workers.
//!
//! Their bursts of calls alternate and never overlap, and their work is ordered by a stream or by events. Only one is
//! awake at a time, so their steps are one chain.

use super::{StepId, Steps};
use crate::base::{Column, Duration, Id, Ids, Span, micros, ratio};
use crate::catalog::{CallKind, WaitKind};
use crate::trace::{OpId, StreamId, ThreadId, Trace};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Only this many of a process's busiest threads are tried.
const MOST_THREADS: usize = 48;
/// Calls this close together are one burst.
const BURST_GAP: Duration = micros(60);
/// A hand-over may overlap by a call or two, so this share of a thread's steps may lie in another's bursts.
const STRAY_OVERLAP: f64 = 0.03;
/// Enough of a thread's steps to tell that.
const SAMPLE: usize = 500;
/// It takes this many turns to form a team. One is enough to join one, or where no threads overlap at all.
const FEWEST_TURNS: usize = 2;
/// A thread that waits for a mutex for this share of its life takes turns because of that.
const LOCKED_SHARE: f64 = 0.1;
/// How many steps at the edge of a turn are searched for a sync or an event wait.
const EDGE_STEPS: usize = 8;

pub struct Teams {
    /// The thread whose chain holds each thread's steps: itself, or the busiest of its team.
    pub leader: Column<ThreadId, ThreadId>,
    /// The thread that made each call. Empty if there is no team.
    pub caller: Column<StepId, ThreadId>,
}

impl Teams {
    /// Finds the teams, and makes each one's steps a chain of its leader's.
    pub fn join(trace: &Trace, steps: &mut Steps, launcher: &mut Column<OpId, Option<StepId>>) -> Self {
        let leader = trace.leaders.clone().unwrap_or_else(|| leaders(trace, steps, launcher));
        if leader.iter_enumerated().all(|(thread, leader)| thread == *leader) {
            return Self { leader, caller: Column::new() };
        }
        let mut order: Vec<StepId> = steps.ids().collect();
        order.sort_by_key(|step| (leader[steps.thread[*step]], steps.span[*step].start));
        let mut renumbered: Column<StepId, StepId> = steps.ids().collect();
        for (new, old) in order.iter().enumerate() {
            renumbered[*old] = new.into();
        }
        for step in launcher.iter_mut().flatten() {
            *step = renumbered[*step];
        }
        steps.select(&order);
        let caller = steps.thread.clone();
        for step in steps.ids() {
            steps.thread[step] = leader[caller[step]];
            if let Some(before) = step.preceding()
                && steps.thread[before] == steps.thread[step]
            {
                let free = steps.span[before].end;
                let span = steps.span[step];
                steps.span[step] = Span::new(span.start.max(free), span.end.max(free));
            }
        }
        Self { leader, caller }
    }
}

/// A thread that launches work.
struct Member {
    thread: ThreadId,
    steps: Ids<StepId>,
    streams: BTreeSet<StreamId>,
}

fn leaders(trace: &Trace, steps: &Steps, launcher: &Column<OpId, Option<StepId>>) -> Column<ThreadId, ThreadId> {
    let mut leader: Column<ThreadId, ThreadId> = trace.threads.ids().collect();
    let members = members(trace, steps, launcher);
    for process in members.chunk_by(|a, b| trace.process_of(a.thread) == trace.process_of(b.thread)) {
        let all = &process[..process.len().min(MOST_THREADS)];
        let mut teams = Vec::<Vec<&Member>>::new();
        for member in all {
            match teams.iter_mut().find(|team| fits(steps, member, team, all)) {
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

/// By process, and then the busiest first.
fn members(trace: &Trace, steps: &Steps, launcher: &Column<OpId, Option<StepId>>) -> Vec<Member> {
    let member = |thread| Member { thread, steps: Ids::holding(&steps.thread, thread), streams: BTreeSet::new() };
    let mut all: Vec<Member> = trace.threads.ids().map(member).collect();
    let mut last = None;
    for (step, &stream) in launcher.iter().zip(&trace.ops.stream) {
        let user = step.map(|step| (steps.thread[step], stream));
        if user != last
            && let Some((thread, stream)) = user
        {
            all[thread.index()].streams.insert(stream);
        }
        last = user;
    }
    all.retain(|member| !member.streams.is_empty() && !waits_for_a_lock(trace, steps, member));
    all.sort_by_key(|member| (trace.process_of(member.thread), Reverse(member.steps.len())));
    all
}

fn waits_for_a_lock(trace: &Trace, steps: &Steps, member: &Member) -> bool {
    let spans = member.steps.of(&steps.span);
    let locks = trace.waits_of(member.thread).filter(|wait| trace.waits.kind[*wait] == WaitKind::Lock);
    let waited = locks.map(|wait| trace.waits.span[wait].len()).sum();
    ratio(waited, spans[0].hull(spans[spans.len() - 1]).len()) > LOCKED_SHARE
}

/// `all` are of one process.
fn fits(steps: &Steps, member: &Member, team: &[&Member], all: &[Member]) -> bool {
    let are_apart = |a: &Member, b: &Member| !overlaps(steps, a, b) && !overlaps(steps, b, a);
    if !team.iter().all(|other| are_apart(member, other)) {
        return false;
    }
    // The turns of a pool's worker lie between those of threads that may not have joined yet.
    let may_join = |other: &&Member| other.thread == team[0].thread || are_apart(other, team[0]);
    let others: Vec<&Member> = all.iter().filter(|other| other.thread != member.thread).filter(may_join).collect();
    let turns = turns(steps, member, &others);
    let mostly = |holds: &dyn Fn(&Turn) -> bool| 2 * turns.iter().filter(|turn| holds(turn)).count() > turns.len();
    // Threads that each wait for their own work and then give way serve requests of their own, behind a lock.
    let is_a_lock = mostly(&|turn| {
        let before = latest_before(steps, &others, turn.first);
        ends_in_sync(steps, turn.last) && before.is_some_and(|step| ends_in_sync(steps, step))
    });
    let shares_stream = team.iter().any(|other| !other.streams.is_disjoint(&member.streams));
    let follows_events = mostly(&|turn| {
        let mut opening = Ids::between(turn.first, turn.last.following()).take(EDGE_STEPS);
        opening.any(|step| steps.kind[step] == CallKind::StreamWaitEvent)
    });
    let fewest = if team.len() > 1 || all.len() == others.len() + 1 { 1 } else { FEWEST_TURNS };
    turns.len() >= fewest && !is_a_lock && (shares_stream || follows_events)
}

/// The last of a member's steps that began before `step` did.
fn last_before(steps: &Steps, member: &Member, step: StepId) -> Option<StepId> {
    let before = member.steps.partition_point(|own| steps.span[own].start < steps.span[step].start).preceding()?;
    if member.steps.contains(before) { Some(before) } else { None }
}

fn latest_before(steps: &Steps, members: &[&Member], step: StepId) -> Option<StepId> {
    members.iter().filter_map(|member| last_before(steps, member, step)).max_by_key(|other| steps.span[*other].start)
}

/// More than a few of `ours`'s steps begin while `theirs` is in a call, or between two calls of a burst.
fn overlaps(steps: &Steps, ours: &Member, theirs: &Member) -> bool {
    let is_in_burst = |step: &StepId| {
        let Some(other) = last_before(steps, theirs, *step) else { return false };
        let next = other.following();
        steps.span[other].end > steps.span[*step].start
            || theirs.steps.contains(next) && steps.span[next].start - steps.span[other].end <= BURST_GAP
    };
    let sample = ours.steps.clone().step_by(ours.steps.len() / SAMPLE + 1);
    sample.clone().filter(is_in_burst).count() as f64 > STRAY_OVERLAP * sample.len() as f64
}

/// A member's steps between two of its team's.
struct Turn {
    first: StepId,
    last: StepId,
}

fn turns(steps: &Steps, member: &Member, team: &[&Member]) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    for step in member.steps.clone() {
        let own_end = if step > member.steps.start() { step.preceding().map(|own| steps.span[own].end) } else { None };
        let mut after = None;
        if own_end.is_none_or(|end| steps.span[step].start - end > BURST_GAP) {
            after = latest_before(steps, team, step);
        }
        match (after, turns.last_mut()) {
            (Some(after), _) if Some(steps.span[after].start) >= own_end => {
                turns.push(Turn { first: step, last: step });
            }
            (_, Some(turn)) => turn.last = step,
            (_, None) => {}
        }
    }
    turns
}

/// The thread waited for the GPU after its last launch up to `last`.
fn ends_in_sync(steps: &Steps, last: StepId) -> bool {
    let back = Ids::between(StepId::default(), last.following()).rev().take(EDGE_STEPS);
    let mut kinds = back.take_while(|step| steps.thread[*step] == steps.thread[last]).map(|step| steps.kind[step]);
    kinds.find(|kind| kind.waits_for_gpu() || kind.is_launch()).is_some_and(CallKind::waits_for_gpu)
}
