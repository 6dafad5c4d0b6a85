//! What a profiler's summary tables show, for a run whose calls were not recorded one by one.

mod headline;
mod missing;
mod sentences;

pub use sentences::SLOW_LAUNCH;

use super::{Describe, Diagnosed, Run};
use crate::base::{CountAndTime, Duration, NEARLY_ALL_START_UP, NOTICEABLE_START_UP, STRONG_HINT, millis, ratio};
use crate::catalog::{CallKind, Family};
use crate::phases::KernelGroups;
use crate::trace::{SummaryKind, TableEntry, Tables, Totals, Trace};

/// It is alone if all the calls of its name take no more than this many times as long.
const NAME_TOTAL_IN_LONGEST: i64 = 4;
/// A call that is this many times as long as all the GPU's work was not waiting for it.
const OUTLASTS_GPU: i64 = 2;
/// Fewer calls of one name are no sign of a loop.
pub const MIN_CALLS: usize = 10;
/// A blocked launch lasts as long as its blocker to within this share, and this many times as long as the others.
const SAME_LENGTH: f64 = 0.1;
const STALL_IN_LAUNCHES: i64 = 20;
const SHORTEST_STALL: Duration = millis(1);

/// One row of the table of calls.
#[derive(Clone, Copy)]
pub struct CallRow {
    pub entry: TableEntry,
    pub kind: CallKind,
    /// The part of its time that is start-up: one call that stands out, or loads.
    pub once: Duration,
}

impl CallRow {
    pub fn recurring(&self) -> CountAndTime {
        let count = self.entry.count.saturating_sub(usize::from(self.once.is_positive()));
        CountAndTime { count, time: self.entry.total - self.once }
    }

    /// The median, or else the mean without the longest.
    pub fn typical(&self) -> Duration {
        let TableEntry { count, total, median, max, .. } = self.entry;
        match (median, max) {
            (Some(median), _) => median,
            (None, Some(max)) if count > 1 => (total - max).or_zero().per(count - 1),
            _ => total.per(count),
        }
    }

    /// It returns when the GPU has done something.
    pub fn waits(&self) -> bool {
        self.kind.waits_for_gpu() || self.kind == CallKind::CopyAsync
    }
}

/// A recurring heavy call whose longest is as long as the longest launch.
#[derive(Clone, Copy)]
pub struct BlockedLaunch {
    pub blocker: CallRow,
    pub launch: CallRow,
}

/// Each total counts the rows that were left out too, and is `None` where its table is missing or lacks its top.
pub struct Summary<'a> {
    pub trace: &'a Trace,
    pub tables: &'a Tables,
    pub totals: Totals,
    /// The GPU's work by kernel.
    pub groups: &'a KernelGroups,
    /// The most time first.
    pub calls: Vec<CallRow>,
    /// All calls, and in PyTorch's table the operators too.
    pub host: Option<Duration>,
    pub kernels: Option<Duration>,
    /// Kernels and copies.
    pub gpu: Option<Duration>,
    pub stall: Option<BlockedLaunch>,
    /// Graphs were launched, and their kernels are in no table.
    pub hides_graphs: bool,
}

impl<'a> Summary<'a> {
    pub fn of(run: &'a Run) -> Option<Self> {
        let Run { trace, ref tables, totals, .. } = *run;
        let table_totals = &trace.table_totals;
        if !trace.calls.is_empty() || table_totals.is_empty() {
            return None;
        }
        let kernels =
            if trace.ops.is_empty() { table_totals.time_of(SummaryKind::Kernel) } else { Some(totals.kernels.time) };
        let row = |entry| CallRow { entry, kind: CallKind::of(trace.recorded(entry.name)), once: Duration::ZERO };
        let mut calls: Vec<CallRow> = tables.calls.iter().copied().map(row).collect();
        let count = |kind| calls.iter().filter(|call| call.kind == kind).map(|call| call.entry.count).sum::<usize>();
        let is_whole = kernels == Some(totals.kernels.time) && table_totals.of(SummaryKind::Operator).is_none();
        let has_graphs = count(CallKind::GraphLaunch) >= MIN_CALLS;
        let hides_graphs = has_graphs && is_whole && totals.kernels.count <= count(CallKind::Launch);
        let kernels = kernels.filter(|_| !hides_graphs);
        let gpu = kernels.map(|_| totals.busy);
        let stall = stall(&calls);
        let stalled = stall.map(|stall| [stall.blocker.entry.name, stall.launch.entry.name]);
        let unawaited = totals.busy - calls.iter().filter(|call| call.waits()).map(|call| call.entry.total).sum();
        for call in calls.iter_mut().filter(|call| stalled.is_none_or(|names| !names.contains(&call.entry.name))) {
            call.once = once(trace, call, gpu, unawaited);
        }
        let host = table_totals.time_of(SummaryKind::Operator).or(table_totals.time_of(SummaryKind::Call));
        let groups = run.gpu_work().kernels;
        Some(Self { trace, tables, totals, groups, calls, host, kernels, gpu, stall, hides_graphs })
    }

    /// The tables are those of PyTorch's profiler, which also lists operators.
    pub fn is_pytorchs(&self) -> bool {
        self.trace.table_totals.of(SummaryKind::Operator).is_some()
    }

    /// What the host's total is of, in words.
    pub fn host_time_in_words(&self) -> &'static str {
        if self.is_pytorchs() { "the host's time" } else { "the time in CUDA calls" }
    }

    /// The GPU's work is a good part of all the time that the tables show.
    pub fn is_of_the_gpu(&self) -> bool {
        self.gpu.is_some_and(|gpu| self.share(gpu) >= STRONG_HINT)
    }

    pub fn start_up(&self) -> Duration {
        self.calls.iter().map(|call| call.once).sum()
    }

    /// The host's time after start-up. Of a table that lacks its top, that of the rows which are there.
    pub fn steady_host(&self) -> Duration {
        let listed = || self.calls.iter().map(|call| call.entry.total).sum();
        (self.host.unwrap_or_else(listed) - self.start_up()).or_zero()
    }

    /// What a cost is measured against: the host's time or the GPU's, whichever is more.
    pub fn steady(&self) -> Duration {
        self.steady_host().max(self.gpu.unwrap_or_default())
    }

    pub fn share(&self, time: Duration) -> f64 {
        ratio(time, self.steady())
    }

    pub fn of_kind(&self, is_wanted: impl Fn(CallKind) -> bool + Clone) -> impl Iterator<Item = &CallRow> + Clone {
        self.calls.iter().filter(move |call| is_wanted(call.kind))
    }

    /// Of kernels, one by one.
    pub fn launches(&self) -> CountAndTime {
        self.of_kind(|kind| kind == CallKind::Launch).map(CallRow::recurring).sum()
    }

    /// The GPU's time that no sync or copy has waited for, and so that the frees may have.
    pub fn unawaited(&self) -> Duration {
        let waited: Duration = self.calls.iter().filter(|call| call.waits()).map(|call| call.entry.total).sum();
        (self.gpu.unwrap_or_default() - waited).or_zero()
    }
}

impl Describe for Summary<'_> {
    fn measures_gpu_load(&self) -> bool {
        self.gpu_load().is_some()
    }

    /// Only PyTorch's table sums all that the host does while it is profiled. Its older profiler, which lists no call or
    /// kernel, counts the GPU's idle time as work. A collective may only be waiting.
    fn gpu_load(&self) -> Option<f64> {
        let is_recent = !self.calls.is_empty() || !self.tables.ops.is_empty();
        let collectives = self.groups.time(|group| group.class.family == Family::Collective);
        if self.is_pytorchs() && is_recent { Some(self.share(self.gpu? - collectives)) } else { None }
    }

    fn headline_if_busy(&self, _: f64) -> Option<String> {
        Some(format!("The GPU is the limit. {}", headline::gpu_headline(self)?))
    }

    fn headline_if_unsure(&self, _: &Diagnosed) -> Option<String> {
        Some(headline::headline(self))
    }

    fn sentences(&self, diagnosed: &Diagnosed) -> Vec<String> {
        sentences::sentences(self, diagnosed)
    }

    fn not_checked(&self) -> Option<Vec<String>> {
        let text =
            "A summary has no order in time, so it cannot show when the GPU was idle, nor what a fix would save.";
        Some(vec![text.to_owned()])
    }

    fn next_recording(&self) -> Option<String> {
        self.is_pytorchs().then(|| "prof.export_chrome_trace(\"trace.json\")".to_owned())
    }

    fn is_answered_by_hint(&self, _: Duration) -> bool {
        true
    }

    fn is_nearly_all_start_up(&self) -> bool {
        ratio(self.start_up(), self.start_up() + self.steady()) >= NEARLY_ALL_START_UP
    }
}

/// One call stands out if it is a good part of its name's total, and too long to have waited for the GPU.
fn once(trace: &Trace, call: &CallRow, gpu: Option<Duration>, unawaited: Duration) -> Duration {
    let CallRow { entry, kind, .. } = *call;
    if kind == CallKind::Load && entry.total >= NOTICEABLE_START_UP {
        return entry.total;
    }
    let longest = entry.max.unwrap_or(if entry.count > 0 { entry.sum().mean() } else { Duration::ZERO });
    let may_wait = call.waits() || kind == CallKind::Free && unawaited > longest / 2;
    let outlasts_gpu = gpu.is_some_and(|gpu| longest > OUTLASTS_GPU * gpu);
    // Only cudaFree is ever the first call of a program.
    let tears_down = matches!(kind, CallKind::Unload | CallKind::Destroy)
        || kind == CallKind::Free && trace.recorded(entry.name) != "cudaFree";
    let stands_out = longest >= NOTICEABLE_START_UP && NAME_TOTAL_IN_LONGEST * longest >= entry.total;
    if stands_out && !tears_down && (!may_wait || outlasts_gpu) { longest.min(entry.total) } else { Duration::ZERO }
}

fn stall(calls: &[CallRow]) -> Option<BlockedLaunch> {
    let recurring = calls.iter().copied().filter(|call| call.entry.count >= MIN_CALLS);
    let blockers = recurring.clone().filter(|call| call.kind.holds_driver_lock() && call.kind != CallKind::Load);
    recurring.filter(|call| call.kind.launches_kernels()).find_map(|launch| {
        let stall = launch.entry.max.filter(|max| *max >= SHORTEST_STALL.max(STALL_IN_LAUNCHES * launch.typical()))?;
        // One long call of each may be two kinds of start-up that happen to be alike.
        let fits = |max: Duration, total| (max - stall).abs() <= max.scaled(SAME_LENGTH) && total >= max.scaled(1.5);
        let blocker = blockers.clone().find(|call| call.entry.max.is_some_and(|max| fits(max, call.entry.total)))?;
        Some(BlockedLaunch { blocker, launch })
    })
}
