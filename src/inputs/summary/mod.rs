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

/// A row's longest call counts as start-up only if the row's total is at most this many times as long. This keeps the
/// longest of many slow calls from counting. A guess.
const NAME_TOTAL_IN_LONGEST: i64 = 4;
/// A call that is more than this many times as long as all the GPU's work was not waiting for it. This keeps a sync
/// that did wait from counting as start-up. A guess.
const OUTLASTS_GPU: i64 = 2;
/// Calls of one name are taken as a sign of a loop only if there are this many. A guess.
pub const MIN_CALLS: usize = 10;
/// A blocked launch lasts as long as the call that blocks it, to within this share. This keeps an unrelated long launch
/// and long allocation from being paired. A guess.
const SAME_LENGTH: f64 = 0.1;
/// A launch counts as blocked only if it takes this many times as long as a typical one, and is not just slightly slow.
/// A guess.
const STALL_IN_LAUNCHES: i64 = 20;
/// A launch counts as blocked only if it takes at least this long. A guess.
const SHORTEST_STALL: Duration = millis(1);

/// One row of the table of calls.
#[derive(Clone, Copy)]
pub struct CallRow {
    pub entry: TableEntry,
    pub kind: CallKind,
    /// The part of the row's time that is start-up: one call that stands out, or all of a row of module loads.
    pub once: Duration,
}

impl CallRow {
    /// The row's count and time without its start-up.
    pub fn recurring(&self) -> CountAndTime {
        let count = self.entry.count.saturating_sub(usize::from(self.once.is_positive()));
        CountAndTime { count, time: self.entry.total - self.once }
    }

    /// The length of a typical call: the median, or else the mean without the longest.
    pub fn typical(&self) -> Duration {
        let TableEntry { count, total, median, max, .. } = self.entry;
        match (median, max) {
            (Some(median), _) => median,
            (None, Some(max)) if count > 1 => (total - max).or_zero().per(count - 1),
            _ => total.per(count),
        }
    }

    /// Whether the call may wait for the GPU: a sync or a copy.
    pub fn waits(&self) -> bool {
        self.kind.waits_for_gpu() || self.kind == CallKind::CopyAsync
    }
}

/// A launch that seems to have waited for the driver's lock: a recurring call that holds the lock has a longest time
/// that matches the longest launch.
#[derive(Clone, Copy)]
pub struct BlockedLaunch {
    pub blocker: CallRow,
    pub launch: CallRow,
}

/// A profiler's tables of totals by name. Each total here counts the rows that were left out too, and is `None` where
/// its table is missing or its top is cut off.
pub struct Summary<'a> {
    pub trace: &'a Trace,
    pub tables: &'a Tables,
    pub totals: Totals,
    /// The GPU's work by kernel.
    pub groups: &'a KernelGroups,
    /// The rows of the table of calls, the most time first.
    pub calls: Vec<CallRow>,
    /// The total time of all CUDA calls, and in PyTorch's table of the operators too.
    pub host: Option<Duration>,
    pub kernels: Option<Duration>,
    /// The total time of kernels and copies.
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
        let stall = blocked_launch(&calls);
        let stalled = stall.map(|stall| [stall.blocker.entry.name, stall.launch.entry.name]);
        let unawaited = totals.busy - time_waiting(&calls);
        for call in calls.iter_mut().filter(|call| stalled.is_none_or(|names| !names.contains(&call.entry.name))) {
            call.once = start_up_time(trace, call, gpu, unawaited);
        }
        let host = table_totals.time_of(SummaryKind::Operator).or(table_totals.time_of(SummaryKind::Call));
        let groups = run.gpu_work().kernels;
        Some(Self { trace, tables, totals, groups, calls, host, kernels, gpu, stall, hides_graphs })
    }

    /// Whether the tables come from PyTorch's profiler, which also lists operators.
    pub fn is_pytorchs(&self) -> bool {
        self.trace.table_totals.of(SummaryKind::Operator).is_some()
    }

    /// What the host's total is of, in words.
    pub fn host_time_in_words(&self) -> &'static str {
        if self.is_pytorchs() { "the host's time" } else { "the time in CUDA calls" }
    }

    /// Whether the GPU's work is a good part of the time that the tables show.
    pub fn is_of_the_gpu(&self) -> bool {
        self.gpu.is_some_and(|gpu| self.share(gpu) >= STRONG_HINT)
    }

    pub fn start_up(&self) -> Duration {
        self.calls.iter().map(|call| call.once).sum()
    }

    /// The host's time after start-up. If the table's top is cut off, only the remaining rows count.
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

    /// The recurring launches of single kernels. Graph launches are left out.
    pub fn launches(&self) -> CountAndTime {
        self.of_kind(|kind| kind == CallKind::Launch).map(CallRow::recurring).sum()
    }

    /// The part of the GPU's time that no sync or copy has waited for. Frees, which sync too, may have waited for it.
    pub fn unawaited(&self) -> Duration {
        (self.gpu.unwrap_or_default() - time_waiting(&self.calls)).or_zero()
    }
}

impl Describe for Summary<'_> {
    fn measures_gpu_load(&self) -> bool {
        self.gpu_load().is_some()
    }

    /// Only PyTorch's table gives a load, since it sums all that the host does while profiled. PyTorch's older
    /// profiler, which lists no call or kernel, counts the GPU's idle time as work. Collectives are left out, as they
    /// may only wait.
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

/// The time in calls that may wait for the GPU.
fn time_waiting(calls: &[CallRow]) -> Duration {
    calls.iter().filter(|call| call.waits()).map(|call| call.entry.total).sum()
}

/// The part of a row's time that is start-up. The longest call counts if it is a good part of the row's total, and
/// cannot have been waiting for the GPU.
fn start_up_time(trace: &Trace, call: &CallRow, gpu: Option<Duration>, unawaited: Duration) -> Duration {
    let CallRow { entry, kind, .. } = *call;
    if kind == CallKind::Load && entry.total >= NOTICEABLE_START_UP {
        return entry.total;
    }
    let longest = entry.max.unwrap_or(if entry.count > 0 { entry.sum().mean() } else { Duration::ZERO });
    let may_wait = call.waits() || kind == CallKind::Free && unawaited > longest / 2;
    let outlasts_gpu = gpu.is_some_and(|gpu| longest > OUTLASTS_GPU * gpu);
    // Among the calls that release something, only cudaFree is ever a program's first call, which creates the context.
    let tears_down = matches!(kind, CallKind::Unload | CallKind::Destroy)
        || kind == CallKind::Free && trace.recorded(entry.name) != "cudaFree";
    let stands_out = longest >= NOTICEABLE_START_UP && NAME_TOTAL_IN_LONGEST * longest >= entry.total;
    if stands_out && !tears_down && (!may_wait || outlasts_gpu) { longest.min(entry.total) } else { Duration::ZERO }
}

fn blocked_launch(calls: &[CallRow]) -> Option<BlockedLaunch> {
    let recurring = calls.iter().copied().filter(|call| call.entry.count >= MIN_CALLS);
    let blockers = recurring.clone().filter(|call| call.kind.holds_driver_lock() && call.kind != CallKind::Load);
    recurring.filter(|call| call.kind.launches_kernels()).find_map(|launch| {
        let stall = launch.entry.max.filter(|max| *max >= SHORTEST_STALL.max(STALL_IN_LAUNCHES * launch.typical()))?;
        // The blocker's row must hold more than its one long call: a long call of each name may just be start-up.
        let fits = |max: Duration, total| (max - stall).abs() <= max.scaled(SAME_LENGTH) && total >= max.scaled(1.5);
        let blocker = blockers.clone().find(|call| call.entry.max.is_some_and(|max| fits(max, call.entry.total)))?;
        Some(BlockedLaunch { blocker, launch })
    })
}
