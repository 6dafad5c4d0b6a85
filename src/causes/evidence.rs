//! What the causes share in gathering and wording their evidence.

use super::{Example, Fact, Mark, Place};
use crate::analysis::stats::{Sum, Tally};
use crate::analysis::{Analysis, Block};
use crate::trace::*;
use std::collections::BTreeSet;

/// A cause whose events add up to less than this share of the steady state cannot be worth reporting.
const WORTH_A_REPLAY: f64 = 0.02;
const MOST_FACTS: usize = 4;

pub fn is_worth_a_replay(run: &Analysis, time: Nanos) -> bool {
    time > scaled(run.phases.window.len(), WORTH_A_REPLAY)
}

/// One instance of a stall.
#[derive(Clone, Copy)]
pub struct Instance {
    pub step: usize,
    pub thread: ThreadId,
    pub name: Name,
    pub time: Nanos,
}

impl Instance {
    pub fn of_call(run: &Analysis, step: usize, time: Nanos) -> Self {
        let steps = &run.graph.chains.steps;
        Self { step, thread: steps.thread[step], name: steps.name[step], time }
    }

    pub fn named(self, name: Option<Name>) -> Self {
        Self { name: name.unwrap_or_default(), ..self }
    }
}

/// The instances of one stall, summed by call and thread.
pub struct Instances {
    pub list: Vec<Instance>,
    sums: Tally<(Name, ThreadId)>,
}

impl FromIterator<Instance> for Instances {
    fn from_iter<I: IntoIterator<Item = Instance>>(instances: I) -> Self {
        let list: Vec<Instance> = instances.into_iter().collect();
        Self { sums: list.iter().map(|one| ((one.name, one.thread), one.time)).collect(), list }
    }
}

impl Instances {
    pub fn total(&self) -> Sum {
        self.sums.total()
    }

    pub fn threads(&self) -> BTreeSet<ThreadId> {
        self.sums.iter().map(|((_, thread), _)| *thread).collect()
    }

    /// "thread 12" or "threads 12, 13 and 14".
    pub fn who(&self, trace: &Trace) -> String {
        threads(trace, self.threads())
    }

    /// The most time first.
    fn by_name(&self) -> Vec<(Name, Sum, Vec<ThreadId>)> {
        let times: Tally<Name> = self.sums.iter().map(|((name, _), sum)| (*name, sum.time)).collect();
        let whole = |(name, _): (Name, Sum)| {
            let own: Vec<(ThreadId, Sum)> =
                self.sums.iter().filter(|(key, _)| key.0 == name).map(|(key, sum)| (key.1, *sum)).collect();
            let sum = Sum { count: own.iter().map(|(_, sum)| sum.count).sum(), time: times.get(&name).time };
            (name, sum, own.into_iter().map(|(thread, _)| thread).collect())
        };
        times.ranked().into_iter().take(MOST_FACTS).map(whole).collect()
    }

    /// The calls that matter most, such as "cudaMalloc and cudaFree". `unnamed` stands for an inferred wait.
    pub fn calls(&self, trace: &Trace, unnamed: &str) -> String {
        words::list(&self.main_calls().map(|(name, _)| name_or(trace, name, unnamed)).collect::<Vec<_>>(), MOST_FACTS)
    }

    /// "4.3 s in 226 calls of cudaLaunchKernel", or "…, mostly cudaLaunchKernel" where lesser calls count too.
    pub fn in_calls(&self, trace: &Trace) -> String {
        let is_all = self.main_calls().map(|(_, sum)| sum.count).sum::<usize>() == self.list.len();
        format!("{}{} {}", amount(self.total(), "call"), if is_all { " of" } else { ", mostly" }, self.calls(trace, ""))
    }

    fn main_calls(&self) -> impl Iterator<Item = (Name, Sum)> {
        let least = self.total().time / 20;
        self.by_name().into_iter().map(|(name, sum, _)| (name, sum)).filter(move |(_, sum)| sum.time >= least)
    }

    /// One row for each call. `what` words it, given the call's name.
    pub fn facts(&self, trace: &Trace, what: impl Fn(&str) -> String) -> Vec<Fact> {
        let row = |(name, sum, who)| fact(what(&name_or(trace, name, "a gap between calls")), threads(trace, who), sum);
        self.by_name().into_iter().map(row).collect()
    }

    /// An instance that is large but no outlier: half of the time is in larger ones. From mid-run, if several are alike.
    pub fn typical(&self) -> Option<Instance> {
        let mut sorted: Vec<Nanos> = self.list.iter().map(|one| one.time).collect();
        sorted.sort_unstable();
        let mut left = self.total().time / 2;
        let size = *sorted.iter().rev().find(|time| {
            left -= **time;
            left <= 0
        })?;
        let alike: Vec<&Instance> = self.list.iter().filter(|one| (one.time - size).abs() <= size / 20).collect();
        let first_thread = alike.iter().filter(|one| one.thread == alike[0].thread).count();
        Some(*alike[first_thread / 2])
    }
}

fn name_or(trace: &Trace, name: Name, unnamed: &str) -> String {
    if name == Name::default() { unnamed.to_owned() } else { trace.short(name) }
}

pub fn fact(what: String, who: String, sum: Sum) -> Fact {
    Fact { what, who, count: sum.count, time_s: seconds(sum.time) }
}

fn numbered(noun: &str, mut labels: Vec<String>) -> String {
    labels.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    labels.dedup();
    match labels.len() {
        1 => format!("{noun} {}", labels[0]),
        2 | 3 => format!("{noun}s {}", words::list(&labels, 3)),
        many => words::count(many, noun),
    }
}

pub fn threads(trace: &Trace, threads: impl IntoIterator<Item = ThreadId>) -> String {
    numbered("thread", threads.into_iter().map(|thread| trace.thread_label(thread)).collect())
}

pub fn streams(trace: &Trace, streams: impl IntoIterator<Item = StreamId>) -> String {
    let streams: BTreeSet<StreamId> = streams.into_iter().collect();
    numbered("stream", streams.into_iter().map(|stream| trace.streams[stream.index()].number.to_string()).collect())
}

/// "0.61 s in 199 waits".
pub fn amount(sum: Sum, noun: &str) -> String {
    format!("{} in {}", words::time(sum.time), words::count(sum.count, noun))
}

pub fn capital(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

pub fn on_thread(thread: ThreadId, span: Span, label: &str) -> Mark {
    Mark { place: Place::Thread(thread), span, label: format!("{label}, {}", words::time(span.len())) }
}

pub fn on_stream(run: &Analysis, op: usize, span: Span, label: &str) -> Mark {
    Mark {
        place: Place::Stream(run.trace.ops.stream[op]),
        span,
        label: format!("{label}, {}", words::time(span.len())),
    }
}

/// A step, labelled with its call and what `remark` adds.
pub fn call_mark(run: &Analysis, step: usize, remark: &str) -> Mark {
    let steps = &run.graph.chains.steps;
    on_thread(steps.thread[step], steps.span[step], format!("{} {remark}", run.graph.call_name(step)).trim_end())
}

pub fn alone(stall: Mark) -> Option<Example> {
    Some(Example { stall, blocker: None })
}

/// The blocks of one reason, in the pauses that the GPU depends on.
pub fn blocks<'a>(
    run: &'a Analysis,
    reason: crate::analysis::Reason,
) -> impl Iterator<Item = (usize, Block)> + Clone + 'a {
    run.feeding_pauses().filter_map(move |(_, pause)| Some((pause.step as usize, pause.blocked(reason)?)))
}

/// The general advice, then that for the first framework that the trace shows.
pub fn advice(run: &Analysis, general: &str, by_software: &[(Software, &str)]) -> Vec<String> {
    let special = by_software.iter().find(|(software, _)| run.trace.platform.uses(*software));
    [general.to_owned()]
        .into_iter()
        .chain(special.map(|(software, advice)| format!("In {}: {advice}", software.label())))
        .collect()
}

/// The ranges of a thread that touch `span`, the innermost first.
pub fn ranges_around(trace: &Trace, thread: ThreadId, span: Span) -> impl Iterator<Item = Range> {
    /// Enclosing ranges begin within this many rows, short of nesting that nobody reads.
    const LOOK_BACK: usize = 64;
    let rows = rows_of(&trace.ranges.thread, thread);
    let starts = &trace.ranges.span[rows.clone()];
    let (from, to) = (
        starts.partition_point(|range| range.start < span.start),
        starts.partition_point(|range| range.start <= span.end),
    );
    let rows = rows.start + from.saturating_sub(LOOK_BACK)..rows.start + to;
    rows.rev().map(|row| trace.ranges.get(row)).filter(move |range| range.span.touches(span))
}

/// The OS calls that nsys must record for a wait to have a name.
pub const RECORD_OS_CALLS: &str = "nsys profile --trace=cuda,nvtx,osrt";
