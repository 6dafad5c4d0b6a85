//! The instances of a stall, and the phrases and table rows that sum them up.

use crate::base::{CountAndTime, Duration, Tally, WORTH_A_REPLAY, median, words};
use crate::catalog::WaitKind;
use crate::causes::{Wording, amount, threads};
use crate::locate::BlamedSpan;
use crate::phases::PhaseView;
use crate::timeline::HostCallId;
use crate::trace::{Name, ThreadId, Trace};
use std::collections::BTreeSet;

/// How many call names a sentence or a table lists.
const MAX_CALLS: usize = 4;
/// A call with less than one part in this many of the time is not named in a sentence. A guess.
const MINOR: i64 = 20;
/// In choosing an example, two instances are alike if they differ by at most one part in this many. A guess.
const ALIKE: i64 = 20;

/// Whether events that add up to `time` are enough of their phase for their fix to be worth pricing.
pub fn is_worth_a_replay(phase: &PhaseView, time: Duration) -> bool {
    time > phase.time().scaled(WORTH_A_REPLAY)
}

/// One instance of a stall: in a host call, or in the gap before it.
#[derive(Clone, Copy)]
pub struct Instance {
    pub call: HostCallId,
    pub thread: ThreadId,
    /// The CUDA or OS call that took the time. `None` for a wait that is inferred.
    pub call_name: Option<Name>,
    pub time: Duration,
}

impl Instance {
    pub fn in_call(phase: &PhaseView, call: HostCallId, time: Duration) -> Self {
        Self::in_gap(phase, call, Some(phase.graph.host.calls.name[call]), time)
    }

    /// `call_name` is the OS call that the thread waited in.
    pub fn in_gap(phase: &PhaseView, call: HostCallId, call_name: Option<Name>, time: Duration) -> Self {
        Self { call, thread: phase.graph.host.caller(call), call_name, time }
    }
}

pub struct Instances {
    pub list: Vec<Instance>,
    pub total: CountAndTime,
}

impl FromIterator<Instance> for Instances {
    fn from_iter<I: IntoIterator<Item = Instance>>(instances: I) -> Self {
        let list: Vec<Instance> = instances.into_iter().collect();
        Self { total: list.iter().map(|instance| instance.time).collect(), list }
    }
}

impl Instances {
    /// One instance for each call, with the call's self time.
    pub fn of_calls(phase: &PhaseView, calls: impl IntoIterator<Item = HostCallId>) -> Self {
        calls.into_iter().map(|call| Instance::in_call(phase, call, phase.graph.self_time(call))).collect()
    }

    pub fn if_worth_a_replay(self, phase: &PhaseView) -> Option<Self> {
        if is_worth_a_replay(phase, self.total.time) { Some(self) } else { None }
    }

    pub fn calls(&self) -> impl Iterator<Item = HostCallId> {
        self.list.iter().map(|instance| instance.call)
    }

    /// Blames each instance's call, for instances that lie in calls.
    pub fn blame_calls(&self, phase: &PhaseView) -> impl Iterator<Item = BlamedSpan> {
        self.list.iter().map(|instance| BlamedSpan::call(phase, instance.call, instance.time))
    }

    /// Blames the host gap before each instance's call, for instances that lie in gaps.
    pub fn blame_gaps(&self, phase: &PhaseView) -> impl Iterator<Item = BlamedSpan> {
        self.list.iter().map(|instance| BlamedSpan::gap_before(phase, instance.call, instance.time))
    }

    /// Like `blame_gaps`, but narrowed to the recorded waits of the kinds that `is_meant` accepts.
    pub fn blame_waits(&self, phase: &PhaseView, is_meant: fn(WaitKind) -> bool) -> impl Iterator<Item = BlamedSpan> {
        self.blame_gaps(phase).flat_map(move |gap| gap.in_waits(phase.trace, is_meant))
    }

    pub fn threads(&self) -> BTreeSet<ThreadId> {
        self.list.chunk_by(|a, b| a.thread == b.thread).map(|run| run[0].thread).collect()
    }

    pub fn longest(&self) -> Option<Instance> {
        self.list.iter().copied().max_by_key(|instance| instance.time)
    }

    /// An instance that is large but no outlier: half of the time is in larger ones. If several are alike, the
    /// one from the middle of the run is taken.
    pub fn typical(&self) -> Option<Instance> {
        let mut times: Vec<Duration> = self.list.iter().map(|instance| instance.time).collect();
        times.sort_unstable();
        let mut size = times.pop()?;
        let mut larger = size;
        while larger < self.total.time / 2 {
            size = times.pop()?;
            larger += size;
        }
        let alike = Vec::from_iter(self.list.iter().filter(|instance| (instance.time - size).abs() <= size / ALIKE));
        let first_thread = alike.first()?.thread;
        Some(*alike[alike.iter().filter(|instance| instance.thread == first_thread).count() / 2])
    }

    /// "typically 21 ms at a time", or where most are far shorter than those that hold the time, how long those are.
    pub fn how_long(&self) -> String {
        let usual = median(self.list.iter().map(|instance| instance.time));
        match self.typical().map(|instance| instance.time) {
            Some(time) if time > 2 * usual => format!("half of it in stretches of {} or more", words::time(time)),
            _ => format!("typically {} at a time", words::time(usual)),
        }
    }

    /// "thread 12" or "threads 12, 13 and 14".
    pub fn who(&self, trace: &Trace) -> String {
        threads(trace, self.threads())
    }

    /// The few calls with the most time.
    fn by_call(&self) -> impl Iterator<Item = (Option<Name>, CountAndTime)> {
        let times: Tally<Option<Name>> = self.list.iter().map(|instance| (instance.call_name, instance.time)).collect();
        times.ranked().into_iter().take(MAX_CALLS)
    }

    fn main_calls(&self) -> impl Iterator<Item = (Option<Name>, CountAndTime)> {
        self.by_call().filter(|(_, sum)| sum.time >= self.total.time / MINOR)
    }

    /// The calls that matter most, such as "cudaMalloc and cudaFree".
    pub fn call_names(&self, trace: &Trace) -> String {
        self.call_names_or(trace, "")
    }

    /// Like `call_names`, where `inferred` stands for a wait that has no call.
    pub fn call_names_or(&self, trace: &Trace, inferred: &str) -> String {
        let names: Vec<String> = self.main_calls().map(|(call, _)| name_or(trace, call, inferred)).collect();
        words::list(&names, MAX_CALLS)
    }

    /// "4.3 s in 226 calls of cudaLaunchKernel", or "…, mostly cudaLaunchKernel" where lesser calls count too.
    pub fn in_calls(&self, trace: &Trace) -> String {
        let is_all = self.main_calls().map(|(_, sum)| sum.count).sum::<usize>() == self.list.len();
        format!("{}{} {}", amount(self.total, "call"), if is_all { " of" } else { ", mostly" }, self.call_names(trace))
    }

    /// Adds a table row for each of the costliest calls. `what` words the row, given the call's name.
    pub fn tabulate(&self, trace: &Trace, wording: &mut Wording, what: impl Fn(&str) -> String) {
        for (call, sum) in self.by_call() {
            let callers =
                self.list.iter().filter(|instance| instance.call_name == call).map(|instance| instance.thread);
            wording.fact(what(&name_or(trace, call, "a gap between calls")), threads(trace, callers), sum);
        }
    }
}

fn name_or(trace: &Trace, call: Option<Name>, inferred: &str) -> String {
    call.map_or(inferred.to_owned(), |call| trace.short(call))
}
