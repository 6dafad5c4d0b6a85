//! Brings freshly read events into the order and the bounds that all later code relies on.

use super::*;
use std::cmp::Reverse;

const IMPOSSIBLE_TIMES: &str = "rows with impossible times";
/// No capture is this long, so a row this far from the others is broken.
const FARTHEST: Nanos = 30 * DAY;

/// Runs `$body` on each table of timed events.
macro_rules! each_table {
    ($trace:expr, |$table:ident| $body:expr) => {
        each_table!(@ $trace, $table, $body, calls polls ops waits ranges samples)
    };
    (@ $trace:expr, $table:ident, $body:expr, $($field:ident)*) => {
        [$({
            let $table = &mut $trace.$field;
            $body
        }),*]
    };
}

impl Trace {
    /// Drops and counts rows that end before they start, last longer than `longest`, or lie far from the rest.
    pub fn drop_impossible(&mut self, longest: Nanos) {
        let tables = each_table!(self, |table| table.span.iter().step_by(table.len() / 500 + 1));
        let mut starts: Vec<Nanos> = tables.into_iter().flatten().map(|span| span.start).collect();
        starts.sort_unstable();
        let middle = starts.get(starts.len() / 2).copied().unwrap_or(0);
        let possible = |span: Span| {
            span.end >= span.start && span.len() <= longest && span.start.abs_diff(middle) <= FARTHEST as u64
        };
        let dropped = self.keep_spans(possible);
        self.count_damage(IMPOSSIBLE_TIMES, dropped);
        if middle.unsigned_abs() > FARTHEST as u64 {
            self.rebase();
        }
    }

    /// Keeps the events whose span passes, and returns how many went.
    pub fn keep_spans(&mut self, keep: impl Fn(Span) -> bool) -> usize {
        let overheads = self.overheads.len();
        self.overheads.retain(|overhead| keep(overhead.span));
        self.inferences.retain(|inference| keep(inference.span()));
        let dropped: usize = each_table!(self, |table| table.retain(|row| keep(row.span))).iter().sum();
        dropped + overheads - self.overheads.len()
    }

    /// Moves time zero to the first event.
    pub fn rebase(&mut self) {
        let firsts = each_table!(self, |table| table.span.iter().map(|span| span.start).min());
        self.shift(firsts.into_iter().flatten().min().unwrap_or(0).saturating_neg());
    }

    /// Adds `by` to every time, keeping the ties to outside clocks true.
    pub fn shift(&mut self, by: Nanos) {
        each_table!(self, |table| table.span.iter_mut().for_each(|span| *span = span.shifted(by)));
        self.overheads.iter_mut().for_each(|overhead| overhead.span = overhead.span.shifted(by));
        self.board.samples.iter_mut().for_each(|sample| sample.time = sample.time.saturating_add(by));
        for Inference { enqueue, upload, compute, download } in &mut self.inferences {
            [enqueue, upload, compute, download].into_iter().for_each(|span| *span = span.shifted(by));
        }
        let Clock { epoch, local, monotonic } = &mut self.clock;
        [epoch, local, monotonic].into_iter().for_each(|zero| *zero = zero.and_then(|zero| zero.checked_sub(by)));
    }

    /// Sorts every table, and notes the software that the names give away.
    pub fn settle(&mut self) {
        let (threads, streams) = (self.threads.len(), self.streams.len());
        self.calls.select(&order(threads, &self.calls.span, |row| self.calls.thread[row].index()));
        self.polls.select(&order(threads, &self.polls.span, |row| self.polls.thread[row].index()));
        self.ops.select(&order(streams, &self.ops.span, |row| self.ops.stream[row].index()));
        self.waits.select(&order(threads, &self.waits.span, |row| self.waits.thread[row].index()));
        self.ranges.select(&order(threads, &self.ranges.span, |row| self.ranges.thread[row].index()));
        self.samples.select(&order(threads, &self.samples.span, |row| self.samples.thread[row].index()));
        self.overheads.sort_by_key(|overhead| overhead.span);
        self.drop_doubled_calls();
        self.platform.software.extend(self.names.iter().filter_map(|(_, text)| Software::named_in(text)));
    }

    /// Some profiler versions log a call twice, one row inside the other.
    fn drop_doubled_calls(&mut self) {
        let calls = &mut self.calls;
        let mut doubled = Vec::new();
        for inner in 1..calls.len() {
            let outer = inner - 1;
            if calls.name[inner] == calls.name[outer]
                && calls.thread[inner] == calls.thread[outer]
                && calls.span[inner].end <= calls.span[outer].end
                && calls.span[inner].start < calls.span[outer].end
                && (calls.correlation[inner] == calls.correlation[outer] || calls.correlation[outer] == 0)
            {
                calls.correlation[outer] = calls.correlation[inner];
                doubled.push(inner as u32);
            }
        }
        if !doubled.is_empty() {
            let kept: Vec<u32> = (0..calls.len() as u32).filter(|row| doubled.binary_search(row).is_err()).collect();
            calls.select(&kept);
            self.remarks
                .push(format!("The profiler logged {} twice; each counts once.", words::count(doubled.len(), "call")));
        }
    }
}

/// Row numbers by lane, then by start, the longer first.
fn order(lanes: usize, spans: &[Span], lane: impl Fn(usize) -> usize) -> Vec<u32> {
    let mut rows = Lists::group(lanes, (0..spans.len()).map(|row| (lane(row), row as u32)));
    rows.sort_each(|&row| (spans[row as usize].start, Reverse(spans[row as usize].end)));
    rows.into_items()
}
