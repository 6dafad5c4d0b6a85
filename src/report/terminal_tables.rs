//! The tables of phases and of the plan, set in columns that fit a terminal's width.

use crate::base::words::{cut, printable, time_s};
use crate::diagnosis::json::Amount;
use crate::view::phase_rows::PhaseRow;
use crate::view::plan_rows::PlanRow;
use textwrap::core::display_width;

/// The spaces between two columns.
const GAP: usize = 2;
/// A phase's label is cut to no fewer characters than this to make room for another column.
const MIN_LABEL: usize = 22;
/// A place is cut to no fewer characters than this. With less room, its column is left out.
const MIN_PLACE: usize = 14;

#[derive(Clone)]
struct Column {
    /// The heading, and then a cell for each row.
    cells: Vec<String>,
    is_figure: bool,
}

impl Column {
    fn of<R>(heading: &str, rows: &[R], cell: impl Fn(&R) -> String) -> Self {
        let cells = [heading.to_owned()].into_iter().chain(rows.iter().map(|row| printable(&cell(row))));
        Self { cells: cells.collect(), is_figure: false }
    }

    fn of_figures<R>(heading: &str, rows: &[R], cell: impl Fn(&R) -> String) -> Self {
        Self { is_figure: true, ..Self::of(heading, rows, cell) }
    }

    fn is_blank(&self) -> bool {
        self.cells[1..].iter().all(String::is_empty)
    }

    fn width(&self) -> usize {
        self.cells.iter().map(|cell| display_width(cell)).max().unwrap_or(0)
    }

    /// The column with its cells cut by `cut`, which takes the most characters to keep.
    fn narrowed(&self, width: usize, cut: fn(&str, usize) -> String) -> Self {
        // A character may be two columns wide.
        let fit = |cell: &String| (1..=width).rev().map(|most| cut(cell, most)).find(|cut| display_width(cut) <= width);
        Self { cells: self.cells.iter().map(|cell| fit(cell).unwrap_or_default()).collect(), ..*self }
    }

    /// A column of places, cut to the room that `others` leave in `width`.
    fn beside(&self, others: &[&Column], width: usize) -> Self {
        self.narrowed(width.saturating_sub(total_width(others) + GAP).max(MIN_PLACE), cut_place)
    }
}

/// Cuts a place in its middle, which keeps its line number whole.
fn cut_place(place: &str, most: usize) -> String {
    let count = place.chars().count();
    if count <= most {
        return place.to_owned();
    }
    let end = most / 2;
    cut(place, most - end).chars().chain(place.chars().skip(count - end)).collect()
}

fn total_width(columns: &[&Column]) -> usize {
    let widths = columns.iter().filter(|column| !column.is_blank()).map(|column| column.width() + GAP);
    widths.sum::<usize>().saturating_sub(GAP)
}

/// The line of headings, then a line for each row. Blank columns are left out.
fn lines(columns: &[&Column]) -> Vec<String> {
    let line = |row: usize| {
        let cell = |column: &&Column| {
            let text = &column.cells[row];
            let padding = " ".repeat(column.width() - display_width(text));
            if column.is_figure { padding + text } else { format!("{text}{padding}") }
        };
        let cells: Vec<String> = columns.iter().filter(|column| !column.is_blank()).map(cell).collect();
        cells.join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    (0..columns[0].cells.len()).map(line).collect()
}

/// The headings and the rows. As `width` shrinks, long labels are cut, and then columns go from the right.
pub fn phases(rows: &[PhaseRow], width: usize) -> Vec<String> {
    let label = Column::of("Phase", rows, |row| format!("{}{}", if row.is_child { "  " } else { "" }, row.label));
    let time = Column::of_figures("Time", rows, |row| time_s(row.time_s));
    let iterations = Column::of("Iterations", rows, |row| row.iterations.clone());
    let busy = Column::of_figures("GPU busy", rows, |row| row.busy.clone());
    let place = Column::of("Where", rows, |row| row.place.clone());
    let short_place = Column::of("Where", rows, |row| row.short_place.clone());
    let cut_place = short_place.beside(&[&label.narrowed(MIN_LABEL, cut), &time, &iterations, &busy], width);
    let choices = [
        (vec![&time, &iterations, &busy, &place], label.width()),
        (vec![&time, &iterations, &busy, &short_place], MIN_LABEL),
        (vec![&time, &iterations, &busy, &cut_place], MIN_LABEL),
        (vec![&time, &iterations, &busy], MIN_LABEL),
        (vec![&time, &busy], 0),
    ];
    let room = |others: &[&Column]| width.saturating_sub(total_width(others) + GAP);
    let fitting = choices.into_iter().find(|(others, least)| room(others) >= label.width().min(*least));
    let others = fitting.map(|(others, _)| others).unwrap_or_default();
    lines(&[&[&label.narrowed(room(&others), cut)], &others[..]].concat())
}

/// The plan as columns.
pub struct PlanTable {
    /// The headings, and then a line for each step.
    pub lines: Vec<String>,
    pub shows_places: bool,
}

/// As `width` shrinks, ranges are written tightly, and then codes and places go. `None` if the rest does not fit.
pub fn plan(rows: &[PlanRow], width: usize) -> Option<PlanTable> {
    let code = Column::of("Fix", rows, |row| format!("{} {}", row.number, row.code));
    let action = Column::of("", rows, |row| row.action.clone());
    let numbered_action = Column::of("Fix", rows, |row| format!("{} {}", row.number, row.action));
    let place = Column::of("Where", rows, |row| row.place.clone());
    let figures = |write: fn(Amount) -> String, heading: &str| {
        let after = |row: &PlanRow| if row.after == Amount::Unknown { String::new() } else { write(row.after) };
        [Column::of("Saves", rows, |row| write(row.saving)), Column::of(heading, rows, after)]
    };
    let [saving, after] = figures(|amount| amount.to_string(), "The run then takes");
    let [tight_saving, tight_after] = figures(Amount::tight, "Then takes");
    let cut_place = place.beside(&[&code, &action, &tight_saving, &tight_after], width);
    let uncoded_place = place.beside(&[&numbered_action, &tight_saving, &tight_after], width);
    let choices = [
        (vec![&code, &action, &place, &saving, &after], true),
        (vec![&code, &action, &place, &tight_saving, &tight_after], true),
        (vec![&code, &action, &cut_place, &tight_saving, &tight_after], true),
        (vec![&numbered_action, &uncoded_place, &tight_saving, &tight_after], true),
        (vec![&code, &action, &tight_saving, &tight_after], false),
        (vec![&numbered_action, &tight_saving, &tight_after], false),
    ];
    let (columns, shows_places) = choices.into_iter().find(|(columns, _)| total_width(columns) <= width)?;
    Some(PlanTable { lines: lines(&columns), shows_places })
}
