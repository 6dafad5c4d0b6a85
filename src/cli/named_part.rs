//! Finds the time that `--range NAME` stands for.

use crate::base::{SpanSet, Tally, words};
use crate::catalog::words_of;
use crate::inputs::Run;
use crate::locate::Locator;
use crate::phases::unnumbered;
use crate::trace::Name;
use anyhow::{Context, Result, bail};

/// A refusal lists at most this many phases, and as many ranges.
const MAX_LISTED: usize = 12;

/// The spans of the phase with this label, or else of the ranges with this name. Case and punctuation do not count.
pub fn named_part(run: &Run, name: &str) -> Result<SpanSet> {
    let trace = run.trace;
    let no_clock = || format!("--range {name}: the input has no order in time, and so no phases. Leave the flag out");
    let steady = run.steady().with_context(no_clock)?;
    let wanted = words_of(name);
    let phases = Locator::new(steady.timeline, &run.tables).name_phases(&steady)?;
    if let Some(phase) = phases.iter().find(|phase| words_of(&phase.label) == wanted) {
        return Ok(steady.tree.get(steady.timeline, phase.id).spans().collect());
    }
    let ranges = trace.ranges.iter().map(|range| (range.name, range.span.len())).collect::<Tally<Name>>().ranked();
    let is_wanted = |text: &str| words_of(text) == wanted || words_of(unnumbered(text)) == wanted;
    let mut chosen: Vec<Name> =
        ranges.iter().map(|(name, _)| *name).filter(|name| is_wanted(trace.recorded(*name))).collect();
    chosen.sort_unstable();
    let spans: SpanSet =
        trace.ranges.iter().filter(|range| chosen.binary_search(&range.name).is_ok()).map(|range| range.span).collect();
    if spans.total().is_positive() {
        return Ok(spans);
    }
    let listed = |labels: Vec<String>| {
        words::list(&Vec::from_iter(labels.iter().map(|label| format!("\"{label}\""))), MAX_LISTED)
    };
    let phases = listed(phases.into_iter().map(|phase| phase.label).collect());
    let also = match ranges.is_empty() {
        true => String::new(),
        false => format!("; its ranges are {}", listed(ranges.iter().map(|(name, _)| trace.short(*name)).collect())),
    };
    bail!("--range {name}: the run has no phase or range of that name. Its phases are {phases}{also}")
}
