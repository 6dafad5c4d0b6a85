//! Tells calls that a loop keeps making from those that set it up.

use crate::base::{Span, grouped, ratio};
use crate::phases::PhaseView;
use crate::timeline::HostCallId;

/// At least this share of the GPU's work must lie between the first and last call of a name. Calls that come closer
/// together are a burst at one stage of the run. A guess.
const MIN_SPREAD: f64 = 0.2;
/// A name's calls must come at two or more places within this part of the GPU's work, which leaves out set-up and
/// tear-down. A guess.
const MIDDLE: std::ops::Range<f64> = 0.02..0.98;

/// The calls whose name keeps coming back. A call's place in the loop is the GPU's working time before it, so set-up
/// calls all come at one place.
pub fn recurring(phase: &PhaseView, calls: Vec<HostCallId>) -> impl Iterator<Item = HostCallId> {
    let names = &phase.graph.host.calls.name;
    let extent = phase.extent();
    let worked_before = |call| phase.timeline.busy.any.within(Span::new(extent.start, phase.graph.span(call).start));
    let mut places = grouped(calls.iter().map(|call| (names[*call], worked_before(*call))));
    let whole = phase.timeline.busy.any.within(extent);
    places.retain(|_, places| {
        places.sort_unstable();
        places.dedup();
        let inner = places.iter().filter(|place| MIDDLE.contains(&ratio(**place, whole))).count();
        inner >= 2 && ratio(places[places.len() - 1] - places[0], whole) >= MIN_SPREAD
    });
    calls.into_iter().filter(move |call| places.contains_key(&names[*call]))
}
