//! Where in the program each finding lies, as the report gives it.

use super::stack_times::{StackTime, stack_times};
use super::table::locate_all;
use super::tree::tree;
use super::{BlamedSpan, BlamedSpans, Launcher, LocatedTime};
use crate::base::{Duration, Tally, ratio, words};
use crate::causes::{self, Example, Mark};
use crate::diagnosis::json::{PlaceJson, StackBranch};
use crate::inputs::Analysis;
use crate::plan::Finding;
use crate::trace::{Name, Trace};
use anyhow::Result;
use rayon::prelude::*;

const MAX_PLACES: usize = 8;
/// A place with less than one part in this many of a finding's time is left out.
const SMALLEST_PLACE: i64 = 50;
const SMALLEST_MODULE: f64 = 0.1;
const MAX_MODULES: usize = 3;
/// A place with this share of the time is that of any instance.
const NEARLY_ALL: f64 = 0.8;

/// The sites of a finding, or of the holders of its lock, and what was found at them.
#[derive(Default)]
struct LocationGroup {
    blamed: BlamedSpans,
    stack_times: Vec<StackTime>,
    places: Vec<LocatedTime>,
    /// The part of the sites' time that a rank which is on time has too.
    usual: Duration,
}

#[derive(Default)]
pub struct SourceLocations {
    own: LocationGroup,
    holders: LocationGroup,
    usual: LocationGroup,
    /// How many ranks the sites lie on. Times are given for one of them.
    ranks: usize,
}

/// The trace has anything that can place a stretch of a thread.
fn can_place(trace: &Trace) -> bool {
    !trace.ranges.is_empty() || !trace.stacks.is_empty()
}

impl LocationGroup {
    fn new(run: &Analysis, blamed: BlamedSpans) -> Self {
        Self { stack_times: stack_times(run, &blamed), blamed, ..Self::default() }
    }

    fn place_all(run: &Analysis, mut groups: Vec<&mut LocationGroup>) -> Result<()> {
        let stack_times: Vec<&[StackTime]> = groups.iter().map(|group| group.stack_times.as_slice()).collect();
        let table = locate_all(run, &stack_times)?;
        for (group, places) in groups.iter_mut().zip(table) {
            group.places = places;
        }
        Ok(())
    }

    fn time(&self) -> Duration {
        if self.blamed.of_gil_holders {
            self.places.iter().map(|place| place.time).sum()
        } else {
            self.blamed.time() - self.usual
        }
    }

    fn subtract(&mut self, usual: &Self) {
        self.usual = usual.time();
        for place in &mut self.places {
            place.time -=
                usual.places.iter().find(|other| other.key == place.key).map(|other| other.time).unwrap_or_default();
        }
        self.places.retain(|place| place.time.is_positive());
        self.places.sort_by_key(|place| -place.time);
    }

    fn listed(&self, trace: &Trace, holds: bool) -> impl Iterator<Item = PlaceJson> {
        let least = self.time() / SMALLEST_PLACE;
        let large = self.places.iter().filter(move |place| place.time >= least).take(MAX_PLACES);
        large.map(move |place| PlaceJson::new(trace, place, holds))
    }

    /// The place that holds most of a marked stretch, or the two largest.
    fn places_of(&self, run: &Analysis, mark: &Mark) -> Option<String> {
        let thread = if let causes::MarkLane::Thread(thread) = mark.place { Some(thread) } else { None };
        let mut part = Self::new(run, self.blamed.within(thread, mark.span));
        Self::place_all(run, vec![&mut part]).ok()?;
        let holds =
            |group: &Self, share: f64| group.places.first().is_some_and(|top| top.time > group.time().scaled(share));
        let main = match part.places.len() {
            0 if holds(self, NEARLY_ALL) => &self.places[..1],
            0 => return None,
            _ if holds(&part, 0.5) => &part.places[..1],
            count => &part.places[..count.min(2)],
        };
        Some(main.iter().map(|place| PlaceJson::new(run.trace, place, false).short()).collect::<Vec<_>>().join(", "))
    }
}

impl SourceLocations {
    /// One for each finding.
    pub fn of_all(run: &Analysis, found: &[&Finding]) -> Result<Vec<Self>> {
        let of_one = |found: &&Finding| match can_place(run.trace) {
            true => Self {
                own: LocationGroup::new(run, found.evidence.blamed(run)),
                holders: LocationGroup::new(run, found.evidence.holders(run)),
                usual: LocationGroup::new(run, found.evidence.usual_blamed(run)),
                ranks: found.evidence.ranks(run),
            },
            false => Self::default(),
        };
        let mut all: Vec<Self> = found.par_iter().map(of_one).collect();
        LocationGroup::place_all(
            run,
            all.iter_mut().flat_map(|one| [&mut one.own, &mut one.holders, &mut one.usual]).collect(),
        )?;
        for one in all.iter_mut().filter(|one| !one.usual.places.is_empty()) {
            one.own.subtract(&one.usual);
        }
        Ok(all)
    }

    /// Of all that the sampled thread did, for a run with no finding to place.
    pub fn of_sampled_thread(run: &Analysis) -> Result<Self> {
        let blamed = run.sampled.iter().map(|sampled| BlamedSpan::stretch(sampled.feeder, sampled.window)).collect();
        let mut own = LocationGroup::new(run, blamed);
        LocationGroup::place_all(run, vec![&mut own])?;
        Ok(Self { own, ..Self::default() })
    }

    /// A lock's holders first.
    pub fn places(&self, trace: &Trace) -> Vec<PlaceJson> {
        let all = self.holders.listed(trace, true).chain(self.own.listed(trace, false));
        all.map(|place| PlaceJson { time_s: place.time_s / self.ranks.max(1) as f64, ..place }).collect()
    }

    pub fn stacks(&self, trace: &Trace) -> Vec<StackBranch> {
        let of = |group: &LocationGroup, holds: bool| {
            let tree = tree(&trace.stacks, &group.stack_times);
            tree.iter().map(|branch| StackBranch::new(trace, branch, holds)).collect::<Vec<_>>()
        };
        [of(&self.holders, true), of(&self.own, false)].concat()
    }

    /// "The kernels come from RMSNorm (45%) and Attention (35%)." The user's own line may only call a whole model.
    pub fn modules(&self, trace: &Trace) -> Option<String> {
        let in_module = |found: &StackTime| Some((Launcher::of(trace, found.stack?).module?, found.time));
        let times: Tally<Name> = self.own.stack_times.iter().filter_map(in_module).collect();
        let shares = times.ranked().into_iter().map(|(name, sum)| (name, ratio(sum.time, self.own.time())));
        let main = shares.filter(|(_, share)| *share >= SMALLEST_MODULE).take(MAX_MODULES);
        let named: Vec<String> =
            main.map(|(name, share)| format!("{} ({})", trace.short(name), words::percent(share))).collect();
        if named.is_empty() {
            None
        } else {
            Some(format!("The kernels come from {}.", words::list(&named, MAX_MODULES)))
        }
    }

    /// Adds its place to the label of each mark.
    pub fn label(&self, run: &Analysis, example: &mut Example) {
        let is_late_rank = !example.ranks.is_empty() && example.blocker.is_some();
        let (stalled, blocking) = if is_late_rank { (&self.holders, &self.own) } else { (&self.own, &self.holders) };
        let blocker = example.blocker.as_mut().map(|mark| (mark, blocking));
        for (mark, group) in [(&mut example.stall, stalled)].into_iter().chain(blocker) {
            if !group.places.is_empty()
                && !mark.is_on_board()
                && let Some(places) = group.places_of(run, mark)
            {
                mark.label += &format!(" · {places}");
            }
        }
    }
}
