//! Closes the gap in the user's timestamps where the clock was set, as on a board that gets its date from the network.

use crate::base::{Duration, Span, days, words};

/// A longer gap between two timestamps is taken for the clock being set. A guess.
pub const LONGEST_GAP: Duration = days(1);

/// Rows that lie close together in time.
struct Stretch {
    /// The rows' indices in the file, sorted by start time.
    rows: Vec<usize>,
    extent: Span,
}

/// Shifts spans to close each jump of the clock. The file's last stretch is taken to have the right time, and each
/// earlier one is moved up to the next. Returns a warning if there was a jump. A lone row in the middle of the file is
/// a broken row and no jump.
pub fn close(spans: &mut [Span]) -> Option<String> {
    let last_row = spans.len().checked_sub(1)?;
    let mut stretches = stretches(spans);
    let is_at_an_end = |stretch: &Stretch| [0, last_row].contains(&stretch.rows[0]) && !stretch.extent.is_empty();
    stretches.retain(|stretch| stretch.rows.len() > 1 || is_at_an_end(stretch));
    stretches.sort_by_key(|stretch| stretch.rows.iter().min().copied());
    let mut next_start = stretches.pop()?.extent.start;
    for Stretch { rows, extent } in stretches.iter().rev() {
        let shift = next_start - extent.end;
        for row in rows {
            spans[*row] = spans[*row].shifted(shift);
        }
        next_start = extent.start + shift;
    }
    let first = stretches.first()?;
    Some(format!(
        "The clock jumps by more than a day after {}, as when it is set. The parts were laid end to end.",
        words::count(first.rows.len(), "row")
    ))
}

/// Groups the rows into stretches with no clock jump. A row during which the clock was set has no true length, and
/// belongs to no stretch.
fn stretches(spans: &[Span]) -> Vec<Stretch> {
    let is_possible = |row: &usize| (Duration::ZERO..=LONGEST_GAP).contains(&(spans[*row].end - spans[*row].start));
    let mut by_start: Vec<usize> = (0..spans.len()).filter(is_possible).collect();
    by_start.sort_by_key(|row| spans[*row].start);
    let stretch = |rows: &[usize]| Stretch {
        rows: rows.to_vec(),
        extent: rows.iter().map(|row| spans[*row]).reduce(Span::hull).unwrap_or_default(),
    };
    by_start.chunk_by(|row, next| spans[*next].start - spans[*row].end <= LONGEST_GAP).map(stretch).collect()
}
