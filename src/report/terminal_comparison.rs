//! A comparison on a terminal.

use super::terminal::{Paragraph, Priority, Screen};
use crate::base::words;
use crate::diagnosis::compare::Comparison;
use anstyle::Style;

impl Screen {
    pub fn comparison(&self, comparison: &Comparison, footer: &str) -> String {
        let plain = Style::new();
        let mut paragraphs = vec![self.paragraph(Priority::Essential, &comparison.headline, "", plain.bold())];
        for line in &comparison.summary {
            paragraphs.push(self.paragraph(Priority::High, line, "", plain));
        }
        paragraphs.push(Paragraph::blank(Priority::Essential));
        for part in &comparison.parts {
            let change = format!("{}{}", if part.change_s > 0.0 { "+" } else { "" }, words::time_s(part.change_s));
            let lines = self.wrap(&part.what, &format!("{change:>10}  "), &" ".repeat(12));
            paragraphs.push(Paragraph { priority: Priority::Medium, lines });
        }
        for warning in &comparison.warnings {
            paragraphs.push(self.paragraph(Priority::Essential, &format!("Warning: {warning}"), "- ", plain));
        }
        self.fill(paragraphs, footer)
    }
}
