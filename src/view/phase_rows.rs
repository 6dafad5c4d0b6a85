//! The table of phases that every output shows, folded to the number of rows that it has room for.

use crate::base::words::{self, time_s};
use crate::diagnosis::json::{PhaseJson, PurposeJson, Report};
use crate::phases::PhaseKind;
use serde::Serialize;

/// A phase with less than this share of the run is a sliver, and shares a row with others. A guess.
const SLIVER: f64 = 0.01;
/// A row with less than this share of the run is left out: the others' times, at three digits, add up without it.
const ROUNDED_AWAY: f64 = 0.0005;
/// A table says nothing if one row has this share of the run. A guess.
const NEARLY_ALL: f64 = 0.97;
/// A loop, or a phase that the plan shortens, keeps its row against others up to this many times as long. A guess.
const WEIGHT_OF_WORK: f64 = 8.0;
/// Where rows are short, a phase of set-up keeps its own only with this share of the run. A guess.
const LONG_SET_UP: f64 = 0.2;
/// "750 × 6.7 ms" is written only if that product is within this share of the loop's time. A guess.
const MAX_PRODUCT_ERROR: f64 = 0.2;
/// Outside the loops, a GPU load below this share is left blank. A guess.
const MIN_SHOWN_LOAD: f64 = 0.01;
/// A row of several phases lists their labels if that takes at most this many characters. A guess.
const MAX_LISTING: usize = 26;
/// The fewest rows that a run can be folded into: two main phases, its set-up and the rest.
pub const MIN_ROWS: usize = 4;
/// The most rows in the page's table, and so the most phases in its strip.
pub const ROWS_ON_THE_PAGE: usize = 24;
/// The rows' colours, in turn. They are pale, so that dark text reads on them and none is taken for an event's.
const TINTS: [[u8; 3]; 8] = [
    [0xdc, 0xdc, 0xdc],
    [0xfa, 0xdf, 0xb0],
    [0xc5, 0xe3, 0xf6],
    [0xf0, 0xcb, 0xdf],
    [0xbf, 0xe6, 0xd2],
    [0xd6, 0xcf, 0xf2],
    [0xf3, 0xef, 0xb4],
    [0xdd, 0xc6, 0xb4],
];

/// One phase, or several that are folded together. The rows that are no children add up to the run.
#[derive(Clone, Serialize)]
pub struct PhaseRow {
    pub label: String,
    /// The indices of the row's phases in the report.
    pub members: Vec<usize>,
    /// The row is a part of the last row before it that is no child.
    pub is_child: bool,
    pub time_s: f64,
    /// "750 × 6.7 ms". This and the next three are empty where there is nothing to say.
    pub iterations: String,
    pub busy: String,
    /// "main.py:38".
    pub short_place: String,
    /// "main.py:38 in train".
    pub place: String,
    pub tint: [u8; 3],
}

/// At most `most` rows, in the order in which they begin. Empty if the table would say nothing.
pub fn rows(report: &Report, most: usize) -> Vec<PhaseRow> {
    let phases = &report.phases;
    let mut groups = fold(report, most.max(MIN_ROWS));
    groups.retain(|group| group.iter().map(|at| phases[*at].time_s).sum::<f64>() >= ROUNDED_AWAY * report.run.length_s);
    let is_nearly_all = |at: &usize| phases[*at].time_s >= NEARLY_ALL * report.run.length_s;
    if groups.len() < 2 || groups.iter().flatten().any(is_nearly_all) {
        return Vec::new();
    }
    let children = |group: &[usize]| -> Vec<usize> {
        let is_inside = |at: &usize| phases[*at].parent.is_some_and(|parent| group == [parent]);
        (0..phases.len()).filter(|at| is_inside(at) && !is_sliver(report, *at)).collect()
    };
    let has_room = groups.iter().map(|group| 1 + children(group).len()).sum::<usize>() <= most;
    let mut rows = Vec::new();
    for (group, tint) in groups.iter().zip(TINTS.into_iter().cycle()) {
        rows.push(row(phases, group, tint));
        if has_room {
            rows.extend(children(group).into_iter().map(|child| row(phases, &[child], tint)));
        }
    }
    rows
}

fn is_planned(report: &Report, phase: usize) -> bool {
    report.plan.iter().any(|step| step.phases.iter().any(|part| part.phase == phase))
}

fn is_sliver(report: &Report, phase: usize) -> bool {
    report.phases[phase].time_s < SLIVER * report.run.length_s
}

/// Groups the phases that have no parent. The least of them join the set-up or the rest, until `most` groups are left.
fn fold(report: &Report, most: usize) -> Vec<Vec<usize>> {
    let phases = &report.phases;
    let is_work = |at: usize| phases[at].kind == PhaseKind::Loop || is_planned(report, at);
    let weight = |at: usize| phases[at].time_s * if is_work(at) { WEIGHT_OF_WORK } else { 1.0 };
    let mut alone: Vec<usize> = (0..phases.len()).filter(|at| phases[*at].parent.is_none()).collect();
    alone.sort_by(|a, b| weight(*b).total_cmp(&weight(*a)));
    let mut set_up = Vec::new();
    if alone.iter().filter(|at| !is_sliver(report, **at)).count() > most {
        let is_short = |at: usize| phases[at].time_s < LONG_SET_UP * report.run.length_s;
        set_up
            .extend(alone.extract_if(.., |at| phases[*at].kind == PhaseKind::SetUp && is_short(*at) && !is_work(*at)));
    }
    let mut rest = Vec::new();
    while let Some(&least) = alone.last() {
        let count = alone.len() + usize::from(!set_up.is_empty()) + usize::from(!rest.is_empty());
        if count <= most && weight(least) >= SLIVER * report.run.length_s {
            break;
        }
        alone.pop();
        if phases[least].kind == PhaseKind::SetUp { set_up.push(least) } else { rest.push(least) }
    }
    let mut groups: Vec<Vec<usize>> = alone.into_iter().map(|at| vec![at]).collect();
    set_up.sort_unstable();
    rest.sort_unstable();
    groups.extend([set_up].into_iter().filter(|group| !group.is_empty()));
    if rest.len() == 1 {
        groups.push(std::mem::take(&mut rest));
    }
    groups.sort_unstable();
    // The rest lies all over the run, so it comes last.
    groups.extend([rest].into_iter().filter(|group| !group.is_empty()));
    groups
}

fn row(phases: &[PhaseJson], members: &[usize], tint: [u8; 3]) -> PhaseRow {
    let group: Vec<&PhaseJson> = members.iter().map(|at| &phases[*at]).collect();
    let time_s: f64 = group.iter().map(|phase| phase.time_s).sum();
    let only = if let [only] = group[..] { Some(only) } else { None };
    let worked: Option<f64> = group.iter().map(|phase| Some(phase.busy_share? * phase.time_s)).sum();
    let is_loop = only.is_some_and(|phase| phase.kind == PhaseKind::Loop);
    let busy = worked.map(|worked| worked / time_s).filter(|share| is_loop || *share >= MIN_SHOWN_LOAD);
    let label = label(&group);
    let place = only.and_then(|phase| phase.places.first()).filter(|place| place.short() != label);
    let with_function = |short: String| match place {
        Some(place) if place.line.is_some() && !place.line_begins_function && place.function != "<module>" => {
            format!("{short} in {}", place.function)
        }
        _ => short,
    };
    let short_place = place.map(|place| place.short()).unwrap_or_default();
    PhaseRow {
        label,
        members: members.to_vec(),
        is_child: group[0].parent.is_some(),
        time_s,
        iterations: only.and_then(iterations).unwrap_or_default(),
        busy: busy.map(words::percent).unwrap_or_default(),
        place: with_function(short_place.clone()),
        short_place,
        tint,
    }
}

fn label(group: &[&PhaseJson]) -> String {
    if let [only] = group {
        return only.label.clone();
    }
    if group.iter().any(|phase| phase.kind != PhaseKind::SetUp) {
        let labels: Vec<String> = group.iter().map(|phase| phase.label.clone()).collect();
        let listing = words::list(&labels, labels.len());
        return if listing.chars().count() <= MAX_LISTING { listing } else { words::count(group.len(), "other phase") };
    }
    let is_named = |phase: &&&PhaseJson| matches!(phase.purpose, PurposeJson::Imports | PurposeJson::Compiling);
    let longest = group.iter().filter(is_named).max_by(|a, b| a.time_s.total_cmp(&b.time_s));
    match longest.map(|phase| phase.purpose) {
        Some(PurposeJson::Imports) => "imports and set-up",
        Some(_) => "compiling and set-up",
        None if group.iter().any(|phase| phase.purpose == PurposeJson::Other) => "set-up",
        None => "other set-up",
    }
    .to_owned()
}

fn iterations(phase: &PhaseJson) -> Option<String> {
    let count = phase.iterations?;
    let median = phase.iteration_s?;
    let multiplies_out = (count as f64 * median - phase.time_s).abs() <= MAX_PRODUCT_ERROR * phase.time_s;
    Some(format!("{}{} {}", words::number(count), if multiplies_out { " ×" } else { ", median" }, time_s(median)))
}
