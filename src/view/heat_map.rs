//! A grid of ranks by training steps, coloured by lateness.

use crate::base::{Duration, median, ratio, words};
use crate::phases::{PhaseView, Round};
use crate::timeline::RankId;
use serde::Serialize;

/// With more ranks than this, a row stands for several and shows the latest, so that one late rank is never lost.
const MAX_ROWS: usize = 32;
/// With more training steps than this, a column stands for several and shows the latest.
const MAX_COLUMNS: usize = 120;
/// The darkest colour stands for at least this share of a step, so that ranks in step look pale. A guess.
const MIN_DARKEST_SHARE: f64 = 0.2;

#[derive(Serialize)]
pub struct HeatMap {
    pub heading: String,
    /// What a column is: a step or a round.
    pub noun: &'static str,
    /// The numbers of the first and the last column.
    pub steps: [usize; 2],
    pub rows: Vec<HeatMapRow>,
}

#[derive(Serialize)]
pub struct HeatMapRow {
    pub label: String,
    /// Whether the row holds a rank that the report blames. The label is then that rank's.
    pub is_slow: bool,
    /// The lateness in each column, from 0 for on time to 1 for the darkest colour.
    pub cells: Vec<f64>,
}

/// A rank's name where room is short.
pub fn short_name(phase: &PhaseView, rank: RankId) -> String {
    phase.graph.collectives.ranks[rank].name.replace("process", "pid").replace(" of input ", "/").replace(" of ", ", ")
}

impl HeatMap {
    /// `blames` is whether the report has a finding about the slow ranks.
    pub fn new(phase: &PhaseView, blames: bool) -> Option<Self> {
        let lateness = phase.lateness?;
        let mut steps: Vec<&[Round]> = lateness.steps().collect();
        let mut noun = "step";
        let mut numbers = [steps.first()?[0].step + 1, steps.last()?[0].step + 1];
        if phase.iterations.is_none() || steps.len() == 1 {
            steps = lateness.rounds.chunks(1).collect();
            noun = "round";
            numbers = [1, steps.len()];
        }
        let late = |step: &[Round], rank: RankId| step.iter().map(|round| round.late[rank]).sum::<Duration>();
        let length = |step: &&[Round]| step.iter().map(|round| round.spans.raw[0].len()).sum::<Duration>();
        let ranks: Vec<RankId> = phase.graph.collectives.ranks.keys().collect();
        let latest = |steps: &[&[Round]], ranks: &[RankId]| {
            steps.iter().flat_map(|step| ranks.iter().map(|rank| late(step, *rank))).max().unwrap_or_default()
        };
        let worst = latest(&steps, &ranks);
        let darkest = worst.max(median(steps.iter().map(length)).scaled(MIN_DARKEST_SHARE));
        let row = |ranks: &[RankId]| {
            let slow = lateness.slow.iter().find(|slow| blames && ranks.contains(slow));
            let columns = steps.chunks(steps.len().div_ceil(MAX_COLUMNS));
            let cells = columns.map(|steps| (100.0 * ratio(latest(steps, ranks), darkest)).round() / 100.0).collect();
            HeatMapRow { label: short_name(phase, *slow.unwrap_or(&ranks[0])), is_slow: slow.is_some(), cells }
        };
        let together = ranks.len().div_ceil(MAX_ROWS);
        let rows = if together > 1 { format!(" ({together} ranks to a row)") } else { String::new() };
        let heading = format!("Lateness by {noun}{rows}: grey is on time, the reddest {} late", words::time(worst));
        Some(Self { heading, noun, steps: numbers, rows: ranks.chunks(together).map(row).collect() })
    }
}
