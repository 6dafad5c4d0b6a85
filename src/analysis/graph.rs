//! The dependency graph of a run, with the time that each part takes by itself.

use super::barriers::Barriers;
use super::capacity::Capacity;
use super::chains::Chains;
use super::links::{self, Links};
use super::pace::Pace;
use super::pauses::{Pause, Pauses};
use super::stats::{Tally, quantile};
use super::wakers;
use crate::trace::*;
use rayon::prelude::*;

/// A thread with less GPU time than this share of the busiest one's only keeps house.
const HOUSEKEEPING_SHARE: f64 = 0.05;
/// Enough calls of one name for a steady quantile.
const SAMPLE: usize = 4096;

pub struct Graph<'t> {
    pub trace: &'t Trace,
    pub chains: Chains,
    pub pace: Pace,
    pub barriers: Barriers,
    pub links: Links,
    pub capacity: Capacity,
    /// `Capacity::has_room` for the recorded lanes.
    pub has_room: Vec<bool>,
    /// What is left of each step once all that it waited for was over.
    pub own: Vec<Nanos>,
    /// How long each operation took to start once it was launched and free to.
    pub lag: Vec<Nanos>,
    /// By name: the own time of a call that nothing holds up.
    usual: Vec<Nanos>,
    /// By thread: the GPU time that it launched.
    pub gpu_time: Vec<Nanos>,
    /// By thread: it launches a real share of the work, so the run is not over before it is.
    pub is_main: Vec<bool>,
    pub pauses: Pauses,
}

impl<'t> Graph<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let chains = Chains::new(trace);
        let pace = Pace::new(trace, &chains);
        let link = || {
            let barriers = Barriers::new(trace, &chains);
            let links =
                Links::new(trace, &chains, pace, &barriers, trace.ops.stream.iter().map(|stream| stream.0).collect());
            (barriers, links)
        };
        let weigh = || {
            let finish = links::finishes(trace);
            let run = |op: usize| {
                Span::new(
                    trace.ops.span[op].start.max(predecessor(trace, op).map_or(Nanos::MIN, |op| finish[op])),
                    finish[op],
                )
            };
            (Capacity::new(trace, &chains, run), Pauses::new(trace, &chains, pace))
        };
        let ((barriers, links), (capacity, pauses)) = rayon::join(link, weigh);
        let (own, lag, usual, gpu_time, is_main) = Default::default();
        let mut graph = Self {
            has_room: capacity.has_room(&links.lanes),
            trace,
            chains,
            pace,
            barriers,
            links,
            capacity,
            own,
            lag,
            usual,
            gpu_time,
            is_main,
            pauses,
        };
        graph.own = (0..graph.chains.steps.len())
            .into_par_iter()
            .with_min_len(1 << 14)
            .map(|step| graph.own_span(step).len())
            .collect();
        graph.lag = (0..trace.ops.len())
            .into_par_iter()
            .with_min_len(1 << 14)
            .map(|op| (trace.ops.span[op].start - graph.ready(op)).max(0))
            .collect();
        graph.usual = graph.usual_times();
        graph.weigh_threads();
        graph.pauses.list = wakers::explain(&graph);
        graph
    }

    fn usual_times(&self) -> Vec<Nanos> {
        let mut samples = vec![Vec::new(); self.trace.names.len()];
        for (name, own) in self.chains.steps.name.iter().zip(&self.own) {
            if samples[name.index()].len() < SAMPLE {
                samples[name.index()].push(*own);
            }
        }
        samples.into_iter().map(|sample| quantile(sample, 0.25)).collect()
    }

    fn weigh_threads(&mut self) {
        self.gpu_time = vec![0; self.trace.threads.len()];
        for op in 0..self.trace.ops.len() {
            if let Some(thread) = self.chains.thread_of(op) {
                self.gpu_time[thread.index()] += self.trace.ops.span[op].len().max(1);
            }
        }
        let busiest = self.gpu_time.iter().copied().max().unwrap_or(0);
        self.is_main = self.gpu_time.iter().map(|time| *time > scaled(busiest, HOUSEKEEPING_SHARE)).collect();
    }

    pub fn launches(&self, thread: ThreadId) -> bool {
        self.gpu_time[thread.index()] > 0
    }

    /// The part of a step after all that it waited for.
    pub fn own_span(&self, step: usize) -> Span {
        let span = self.chains.steps.span[step];
        Span::new(
            self.links.latest(self.links.waits.get(step)).map_or(span.start, |over| over.clamp(span.start, span.end)),
            span.end,
        )
    }

    /// What a step would cost if nothing held it up.
    pub fn usual(&self, step: usize) -> Nanos {
        let (steps, most) = (&self.chains.steps, 3 * self.pace.launch);
        match steps.kind[step] {
            CallKind::Launch => self.pace.launch,
            kind if kind.is_sync() => self.usual[steps.name[step].index()].min(most),
            _ => self.usual[steps.name[step].index()],
        }
    }

    pub fn excess(&self, step: usize) -> Nanos {
        (self.own[step] - self.usual(step)).max(0)
    }

    /// A copy that returns only when it is done.
    pub fn blocks_on_itself(&self, step: usize) -> bool {
        self.links.waits.get(step).iter().any(|node| self.chains.launcher.get(*node as usize) == Some(&(step as u32)))
    }

    /// The step waits until some GPU work is done, by design and not because a queue is full.
    pub fn syncs(&self, step: usize) -> bool {
        let kind = self.chains.steps.kind[step];
        kind.is_sync() || kind == CallKind::Free || self.blocks_on_itself(step)
    }

    /// When the GPU was handed an operation.
    pub fn issued(&self, op: usize) -> Option<Nanos> {
        let step = row(self.chains.launcher[op])?;
        let span = self.chains.steps.span[step];
        Some(if self.blocks_on_itself(step) {
            span.start
        } else {
            self.trace.ops.span[op].start.clamp(self.own_span(step).start, span.end)
        })
    }

    /// When the work that an operation follows on the device was over.
    pub fn unblocked(&self, op: usize) -> Option<Nanos> {
        predecessor(self.trace, op).map(|op| self.links.finish[op]).max(self.links.latest(self.links.after.get(op)))
    }

    pub fn ready(&self, op: usize) -> Nanos {
        self.issued(op).max(self.unblocked(op)).unwrap_or(self.trace.ops.span[op].start)
    }

    /// The gap before a step, if it is long or holds a wait.
    pub fn pause(&self, step: usize) -> Option<&Pause> {
        self.pauses.before(step)
    }

    /// The GPU time that a thread launched, by the operations' names.
    pub fn work_of(&self, thread: ThreadId) -> Tally<Name> {
        let ops = self.chains.of_thread(thread).take(50_000).flat_map(|step| self.chains.ops_of(step));
        ops.map(|op| (self.trace.ops.name[*op as usize], self.trace.ops.span[*op as usize].len().max(1))).collect()
    }

    pub fn call_name(&self, step: usize) -> &'t str {
        self.trace.text(self.chains.steps.name[step])
    }
}

fn predecessor(trace: &Trace, op: usize) -> Option<usize> {
    op.checked_sub(1).filter(|before| trace.ops.stream[*before] == trace.ops.stream[op])
}
