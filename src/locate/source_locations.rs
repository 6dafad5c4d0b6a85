//! From the spans that a cause blames to the places in the program that a report names.

use super::key::{KernelNames, LocatedTime};
use super::place::{Place, StackBranch};
use super::stack_times::{StackTime, stack_times};
use super::table::time_by_location;
use super::tree::tree;
use super::{Blame, BlamedSpans, Launcher};
use crate::base::{Duration, Span, Tally, ratio, words};
use crate::timeline::{DependencyGraph, Timeline};
use crate::trace::{Name, Tables, ThreadId, Trace};
use anyhow::Result;

/// A finding lists at most this many places, and as many again where a lock was held.
const MAX_PLACES: usize = 8;
/// A place with less than a finding's time divided by this is not listed.
const SMALL_PLACE_DIVISOR: i64 = 50;
/// A module with less than this share of a finding's time is not named.
const MIN_MODULE_SHARE: f64 = 0.1;
/// A finding names at most this many modules.
const MAX_MODULES: usize = 3;
/// An instance of a finding that has no stack of its own is given the finding's first place, if that place has more
/// than this share of the finding's time. A guess.
const NEARLY_ALL: f64 = 0.8;

/// Finds the places of spans in one run.
pub struct Locator<'a> {
    graph: &'a DependencyGraph<'a>,
    pub(super) kernels: KernelNames,
}

/// Some blamed spans, with the stacks and places that were found in them.
#[derive(Default)]
pub struct LocationGroup {
    blamed: BlamedSpans,
    pub(super) stack_times: Vec<StackTime>,
    /// The time at each place, the costliest first.
    pub(super) places: Vec<LocatedTime>,
    /// The part of the blamed time that a rank which is on time has too.
    usual: Duration,
}

/// Where one finding lies.
#[derive(Default)]
pub struct SourceLocations {
    pub stalled: LocationGroup,
    /// For a lock: where it was held.
    pub holders: LocationGroup,
    /// How many ranks the spans lie on. Times are given for one of them.
    ranks: usize,
}

/// Whether the trace has ranges or stacks. With neither, no span can be given a place.
pub fn can_place(trace: &Trace) -> bool {
    !trace.ranges.is_empty() || !trace.stacks.is_empty()
}

impl<'a> Locator<'a> {
    pub fn new(timeline: &'a Timeline, tables: &Tables) -> Self {
        Self { graph: &timeline.graph, kernels: KernelNames::new(timeline.trace, &tables.ops) }
    }

    pub(super) fn group(&self, blamed: BlamedSpans) -> Result<LocationGroup> {
        let stack_times = stack_times(self.graph, &blamed);
        let places = time_by_location(self.graph.trace, &self.kernels, &stack_times)?;
        Ok(LocationGroup { blamed, stack_times, places, usual: Duration::ZERO })
    }

    pub fn locate(&self, blame: Blame) -> Result<SourceLocations> {
        let mut stalled = self.group(blame.spans)?;
        let usual = self.group(blame.usual)?;
        if !usual.places.is_empty() {
            stalled.subtract(&usual);
        }
        let ranks = blame.ranks.unwrap_or(self.graph.collectives.ranks.len());
        Ok(SourceLocations { stalled, holders: self.group(blame.holders)?, ranks })
    }

    /// Names the place that holds most of one instance of a finding, or else the two largest.
    pub fn name_instance(&self, group: &LocationGroup, thread: Option<ThreadId>, span: Span) -> Option<String> {
        if group.places.is_empty() {
            return None;
        }
        let instance = self.group(group.blamed.within(thread, span)).ok()?;
        let main = match instance.places.len() {
            0 if group.first_place_holds(NEARLY_ALL) => &group.places[..1],
            0 => return None,
            _ if instance.first_place_holds(0.5) => &instance.places[..1],
            count => &instance.places[..count.min(2)],
        };
        Some(main.iter().map(|place| Place::new(self.graph.trace, place, false).short()).collect::<Vec<_>>().join(", "))
    }
}

impl LocationGroup {
    fn time(&self) -> Duration {
        let placed = self.places.iter().map(|place| place.time);
        if self.blamed.of_gil_holders { placed.sum() } else { self.blamed.time() - self.usual }
    }

    fn first_place_holds(&self, share: f64) -> bool {
        self.places.first().is_some_and(|first| first.time > self.time().scaled(share))
    }

    fn subtract(&mut self, usual: &Self) {
        self.usual = usual.time();
        for place in &mut self.places {
            let same = usual.places.iter().find(|other| other.key == place.key);
            place.time -= same.map_or(Duration::ZERO, |same| same.time);
        }
        self.places.retain(|place| place.time.is_positive());
        self.places.sort_by_key(|place| -place.time);
    }

    fn listed(&self, trace: &Trace, holds: bool) -> impl Iterator<Item = Place> {
        let least = self.time() / SMALL_PLACE_DIVISOR;
        let large = self.places.iter().filter(move |place| place.time >= least).take(MAX_PLACES);
        large.map(move |place| Place::new(trace, place, holds))
    }
}

impl SourceLocations {
    /// The costliest places, with those that hold a lock first.
    pub fn places(&self, trace: &Trace) -> Vec<Place> {
        let places = self.holders.listed(trace, true).chain(self.stalled.listed(trace, false));
        places.map(|place| Place { time_s: place.time_s / self.ranks.max(1) as f64, ..place }).collect()
    }

    pub fn stacks(&self, trace: &Trace) -> Vec<StackBranch> {
        let mut stacks = Vec::new();
        for (group, holds) in [(&self.holders, true), (&self.stalled, false)] {
            let branches = tree(&trace.stacks, &group.stack_times);
            stacks.extend(branches.iter().map(|branch| StackBranch::new(trace, branch, holds)));
        }
        stacks
    }

    /// A sentence such as "The kernels come from RMSNorm (45%) and Attention (35%)." It helps where the user's line
    /// only calls a whole model.
    pub fn modules(&self, trace: &Trace) -> Option<String> {
        let in_module = |time: &StackTime| Some((Launcher::of(trace, time.stack?).module?, time.time));
        let times: Tally<Name> = self.stalled.stack_times.iter().filter_map(in_module).collect();
        let shares = times.ranked().into_iter().map(|(name, sum)| (name, ratio(sum.time, self.stalled.time())));
        let main = shares.filter(|(_, share)| *share >= MIN_MODULE_SHARE).take(MAX_MODULES);
        let named: Vec<String> =
            main.map(|(name, share)| format!("{} ({})", trace.short(name), words::percent(share))).collect();
        let list = words::list(&named, MAX_MODULES);
        if named.is_empty() { None } else { Some(format!("The kernels come from {list}.")) }
    }
}
