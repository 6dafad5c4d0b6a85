//! Where in the program each finding lies, as the report gives it.

use super::stack_times::{Hit, hits};
use super::table::locate_all;
use super::tree::tree;
use super::{Launcher, LocatedTime, Site, Sites};
use crate::base::stats::Tally;
use crate::base::{Duration, ratio, words};
use crate::causes::{self, Example, Mark};
use crate::diagnosis::json::{Place, StackBranch};
use crate::inputs::Analysis;
use crate::plan::Found;
use crate::trace::{Name, Trace};
use anyhow::Result;
use rayon::prelude::*;

const MOST_PLACES: usize = 8;
/// A place with less than one part in this many of a finding's time is left out.
const SMALLEST_PLACE: i64 = 50;
const SMALLEST_MODULE: f64 = 0.1;
const MOST_MODULES: usize = 3;
/// A place with this share of the time is that of any instance.
const NEARLY_ALL: f64 = 0.8;

/// The sites of a finding, or of the holders of its lock, and what was found at them.
#[derive(Default)]
struct Party {
    sites: Sites,
    hits: Vec<Hit>,
    places: Vec<LocatedTime>,
    /// The part of the sites' time that a rank which is on time has too.
    usual: Duration,
}

#[derive(Default)]
pub struct Whereabouts {
    own: Party,
    holders: Party,
    usual: Party,
    /// How many ranks the sites lie on. Times are given for one of them.
    ranks: usize,
}

/// The trace has anything that can place a stretch of a thread.
fn can_place(trace: &Trace) -> bool {
    !trace.ranges.is_empty() || !trace.stacks.is_empty()
}

impl Party {
    fn new(run: &Analysis, sites: Sites) -> Self {
        Self { hits: hits(run, &sites), sites, ..Self::default() }
    }

    fn place_all(run: &Analysis, mut parties: Vec<&mut Party>) -> Result<()> {
        let hits: Vec<&[Hit]> = parties.iter().map(|party| party.hits.as_slice()).collect();
        let table = locate_all(run, &hits)?;
        for (party, places) in parties.iter_mut().zip(table) {
            party.places = places;
        }
        Ok(())
    }

    fn time(&self) -> Duration {
        if self.sites.of_gil_holders {
            self.places.iter().map(|place| place.time).sum()
        } else {
            self.sites.time() - self.usual
        }
    }

    fn subtract(&mut self, usual: &Self) {
        self.usual = usual.time();
        for place in &mut self.places {
            place.time -=
                usual.places.iter().find(|other| other.spot == place.spot).map(|other| other.time).unwrap_or_default();
        }
        self.places.retain(|place| place.time.is_positive());
        self.places.sort_by_key(|place| -place.time);
    }

    fn listed(&self, trace: &Trace, holds: bool) -> impl Iterator<Item = Place> {
        let least = self.time() / SMALLEST_PLACE;
        let large = self.places.iter().filter(move |place| place.time >= least).take(MOST_PLACES);
        large.map(move |place| Place::new(trace, place, holds))
    }

    /// The place that holds most of a marked stretch, or the two largest.
    fn places_of(&self, run: &Analysis, mark: &Mark) -> Option<String> {
        let thread = if let causes::Place::Thread(thread) = mark.place { Some(thread) } else { None };
        let mut part = Self::new(run, self.sites.within(thread, mark.span));
        Self::place_all(run, vec![&mut part]).ok()?;
        let holds =
            |party: &Self, share: f64| party.places.first().is_some_and(|top| top.time > party.time().scaled(share));
        let main = match part.places.len() {
            0 if holds(self, NEARLY_ALL) => &self.places[..1],
            0 => return None,
            _ if holds(&part, 0.5) => &part.places[..1],
            count => &part.places[..count.min(2)],
        };
        Some(main.iter().map(|place| Place::new(run.trace, place, false).short()).collect::<Vec<_>>().join(", "))
    }
}

impl Whereabouts {
    /// One for each finding.
    pub fn of_all(run: &Analysis, found: &[&Found]) -> Result<Vec<Self>> {
        let of_one = |found: &&Found| match can_place(run.trace) {
            true => Self {
                own: Party::new(run, found.evidence.sites(run)),
                holders: Party::new(run, found.evidence.holders(run)),
                usual: Party::new(run, found.evidence.usual_sites(run)),
                ranks: found.evidence.ranks(run),
            },
            false => Self::default(),
        };
        let mut all: Vec<Self> = found.par_iter().map(of_one).collect();
        Party::place_all(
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
        let sites = run.sampled.iter().map(|sampled| Site::stretch(sampled.feeder, sampled.window)).collect();
        let mut own = Party::new(run, sites);
        Party::place_all(run, vec![&mut own])?;
        Ok(Self { own, ..Self::default() })
    }

    /// A lock's holders first.
    pub fn places(&self, trace: &Trace) -> Vec<Place> {
        let all = self.holders.listed(trace, true).chain(self.own.listed(trace, false));
        all.map(|place| Place { time_s: place.time_s / self.ranks.max(1) as f64, ..place }).collect()
    }

    pub fn stacks(&self, trace: &Trace) -> Vec<StackBranch> {
        let of = |party: &Party, holds: bool| {
            let tree = tree(&trace.stacks, &party.hits);
            tree.iter().map(|branch| StackBranch::new(trace, branch, holds)).collect::<Vec<_>>()
        };
        [of(&self.holders, true), of(&self.own, false)].concat()
    }

    /// "The kernels come from RMSNorm (45%) and Attention (35%)." The user's own line may only call a whole model.
    pub fn modules(&self, trace: &Trace) -> Option<String> {
        let in_module = |hit: &Hit| Some((Launcher::of(trace, hit.stack?).module?, hit.time));
        let times: Tally<Name> = self.own.hits.iter().filter_map(in_module).collect();
        let shares = times.ranked().into_iter().map(|(name, sum)| (name, ratio(sum.time, self.own.time())));
        let main = shares.filter(|(_, share)| *share >= SMALLEST_MODULE).take(MOST_MODULES);
        let named: Vec<String> =
            main.map(|(name, share)| format!("{} ({})", trace.short(name), words::percent(share))).collect();
        if named.is_empty() {
            None
        } else {
            Some(format!("The kernels come from {}.", words::list(&named, MOST_MODULES)))
        }
    }

    /// Adds its place to the label of each mark.
    pub fn label(&self, run: &Analysis, example: &mut Example) {
        let is_late_rank = !example.ranks.is_empty() && example.blocker.is_some();
        let (stalled, blocking) = if is_late_rank { (&self.holders, &self.own) } else { (&self.own, &self.holders) };
        let blocker = example.blocker.as_mut().map(|mark| (mark, blocking));
        for (mark, party) in [(&mut example.stall, stalled)].into_iter().chain(blocker) {
            if !party.places.is_empty()
                && !mark.is_on_board()
                && let Some(places) = party.places_of(run, mark)
            {
                mark.label += &format!(" · {places}");
            }
        }
    }
}
