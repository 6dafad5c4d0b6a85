//! A comparison on a terminal.

use super::terminal::{Paragraph, Priority, Screen};
use crate::base::words::{self, printable};
use crate::diagnosis::compare::{Comparison, PhaseChange, ShareKind};
use anstyle::Style;

/// The width of a column of times.
const TIME_WIDTH: usize = 10;
/// A phase's label is cut to this share of the screen's width.
const LABEL_SHARE: f64 = 0.3;
/// A remark stands under its row if it would have fewer columns than this beside it.
const MIN_REMARK_WIDTH: usize = 16;
/// On a narrower screen than this, the table of phases gives only their changes.
const MIN_WIDTH_FOR_TIMES: usize = 46;

impl Screen {
    pub fn comparison(&self, comparison: &Comparison, footer: &str) -> String {
        let plain = Style::new();
        let mut paragraphs = vec![self.paragraph(Priority::Essential, &comparison.headline, "", plain.bold())];
        for line in &comparison.summary {
            paragraphs.push(self.paragraph(Priority::High, line, "", plain));
        }
        paragraphs.push(Paragraph::blank(Priority::Essential));
        let phases = comparison.shown_phases();
        paragraphs.extend(self.phase_changes(&phases));
        // Parts that name no cause and no kernel would only repeat the phases.
        if phases.is_empty() || comparison.parts.iter().any(|part| !matches!(part.kind, ShareKind::Other)) {
            for part in &comparison.parts {
                let lines =
                    self.wrap(&part.what, &format!("{:>10}  ", words::change_s(part.change_s)), &" ".repeat(12));
                paragraphs.push(Paragraph { priority: Priority::Medium, lines });
            }
        }
        for warning in &comparison.warnings {
            paragraphs.push(self.paragraph(Priority::Essential, &format!("Warning: {warning}"), "- ", plain));
        }
        self.fill(paragraphs, footer)
    }

    /// The table of phases. On a full screen, those whose change does not count give way first.
    fn phase_changes(&self, phases: &[&PhaseChange]) -> Vec<Paragraph> {
        let Some(longest) = phases.iter().map(|phase| phase.label.chars().count()).max() else { return Vec::new() };
        let width = longest.clamp("Phase".len(), (LABEL_SHARE * self.width as f64) as usize);
        let row = |label: &str, times: [&str; 3]| {
            let shown = if self.width < MIN_WIDTH_FOR_TIMES { &times[2..] } else { &times[..] };
            let columns: String = shown.iter().map(|time| format!("{time:>TIME_WIDTH$}")).collect();
            format!("  {:width$}{columns}", words::cut(&printable(label), width))
        };
        let heading = self.bold(&row("Phase", ["Before", "After", "Change"]));
        let mut paragraphs = vec![Paragraph { priority: Priority::High, lines: vec![heading] }];
        for phase in phases {
            let [before, after] = [&phase.before, &phase.after]
                .map(|side| side.as_ref().map_or("–".to_owned(), |side| words::time_s(side.time_s)));
            let figures = row(&phase.label, [&before, &after, &words::change_s(phase.change_s)]);
            let indent = figures.chars().count() + 2;
            let lines = if phase.remark.is_empty() {
                vec![figures]
            } else if indent + MIN_REMARK_WIDTH <= self.width {
                self.wrap(&phase.remark, &format!("{figures}  "), &" ".repeat(indent))
            } else {
                [vec![figures], self.wrap(&phase.remark, "    ", "    ")].concat()
            };
            paragraphs.push(Paragraph { priority: if phase.counted { Priority::High } else { Priority::Low }, lines });
        }
        paragraphs.push(Paragraph::blank(Priority::High));
        paragraphs
    }
}
